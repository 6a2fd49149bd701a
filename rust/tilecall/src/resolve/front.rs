//! A call, as the runtime's launch policy sees it.

use tilecall_frontend::{Constant, Decorated};
use tilecall_runtime::policy::{self, Fields, Front, Refusal, Rules, Term, UNDECIDED, numpy_name};

use super::options::is_option;
use crate::args::Entry;
use crate::call::Bucket;
use crate::error::list;
use crate::{Args, Call, Config, Error, Result, Shape, Value};

pub struct CallFront<'a> {
    call: &'a Call,
    inputs: &'a [Shape],
    /// For a key, the arguments as they reach the tuner. Before that there are only the call's values.
    args: Option<Args>,
}

/// An argument, with its value unless it has arrays.
pub struct GivenArgument(Term, Option<Value>);

impl GivenArgument {
    fn value(value: &Value) -> Self {
        Self(Term::Atom(value.to_string()), Some(value.clone()))
    }

    fn entry(entry: &Entry) -> Self {
        match entry {
            Entry::Value(value) => Self::value(value),
            Entry::Array(shape, _) => {
                let dtype = numpy_name(shape.dtype().to_ir()).to_owned();
                Self(
                    Term::Array {
                        dtype,
                        shape: shape.dims().iter().map(usize::to_string).collect(),
                    },
                    None,
                )
            }
        }
    }
}

impl<'a> CallFront<'a> {
    pub fn new(call: &'a Call, inputs: &'a [Shape]) -> Self {
        Self { call, inputs, args: None }
    }

    /// At least one, each with the call's own values in place of any that it had.
    pub fn configs(&self) -> Result<Vec<Config>> {
        let all = self.call.configs.clone().unwrap_or_else(|| self.call.kernel.configs());
        let mut configs = Vec::new();
        for config in policy::select(self, all, &mut Vec::new())? {
            let given = |(name, own)| (name, self.call.values.get(name).unwrap_or(own).clone());
            let config: Config = config.iter().map(given).collect();
            if !configs.contains(&config) {
                configs.push(config);
            }
        }
        Ok(if configs.is_empty() { vec![Config::new()] } else { configs })
    }

    /// `args` are those of any of the `configs`.
    pub fn key(&self, configs: &[Config], args: &Args) -> Result<Fields> {
        let (call, mut args) = (self.call, args.clone());
        let is_tuned = |name: &str| configs.iter().any(|config| config.get(name).is_some());
        let definition = call.kernel.definition();
        let mut undecided = Vec::new();
        let names = match (&call.key, &definition.autotune) {
            (Some(names), _) => {
                let mut unknown = names.iter().filter(|name| args.shape(name).is_err());
                unknown
                    .try_for_each(|name| args.value(name).map(drop))
                    .map_err(|it| it.about("the tuning key"))?;
                names.clone()
            }
            (None, Some(autotune)) => {
                args.entries.retain(|(name, _)| reaches_tuner(call, configs, name));
                let computed = definition.heuristics.iter().map(|(name, _)| name);
                let inner = computed.rev().take(autotune.inner_heuristics);
                undecided.extend(inner.filter(|name| !reaches_tuner(call, configs, name)));
                autotune.key.clone()
            }
            (None, None) => shapes_and_integers(&args),
        };
        let passed = call.values.iter().map(|(name, _)| name).filter(|name| is_tuned(name));
        let passed = Vec::from_iter(passed.map(str::to_owned));
        let parameters = Vec::from_iter(call.kernel.parameters().iter().map(|it| it.name.clone()));
        self.put_in_buckets(&names, &mut args)?;
        let mut key =
            policy::key(&Self { args: Some(args), ..*self }, &names, &passed, &parameters)?;
        for (_, term) in key.0.iter_mut().filter(|(name, _)| undecided.contains(&name)) {
            *term = Term::Atom(format!("{term}{UNDECIDED}"));
        }
        Ok(key)
    }

    /// What the key holds in place of an integer of this name, or of each length of an array.
    pub fn bucket(&self, name: &str) -> Option<&'a Bucket> {
        let Call { buckets, extras, kernel, .. } = self.call;
        let is_constant = kernel.parameter(name).map_or(is_option(name), |it| it.is_constexpr);
        let own = buckets.iter().rfind(|(own, _)| own == name).map(|(_, bucket)| bucket);
        own.or(extras.bucket.as_ref().filter(|_| !is_constant))
    }

    fn put_in_buckets(&self, key: &[String], args: &mut Args) -> Result<()> {
        for (name, _) in &self.call.buckets {
            let problem = match args.entry(name) {
                _ if !key.contains(name) => format!("the tuning key has only {}", list(key)),
                Some(Entry::Value(value)) if value.as_int().is_none() => format!("it is {value}"),
                _ => continue,
            };
            return Err(Error::invalid(format!("`{name}` has a bucket, and {problem}")));
        }
        for (name, entry) in args.entries.iter_mut().filter(|(name, _)| key.contains(name)) {
            match (self.bucket(name), entry) {
                (Some(bucket), Entry::Array(shape, _)) => {
                    let dims = Vec::from_iter(shape.dims().iter().map(|&length| bucket(length)));
                    *shape = Shape::new(shape.dtype(), dims);
                }
                (Some(bucket), Entry::Value(Value { constant: Constant::Int(value), .. })) => {
                    *value = bucketed(bucket, *value);
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// A negative number keeps its sign.
pub fn bucketed(bucket: &Bucket, value: i128) -> i128 {
    let Ok(magnitude) = usize::try_from(value.unsigned_abs()) else { return value };
    let rounded = bucket(magnitude) as i128;
    if value < 0 { -rounded } else { rounded }
}

/// In Python `autotune` has yet to see what it tunes, and what the heuristics inside it compute.
pub fn reaches_tuner(call: &Call, configs: &[Config], name: &str) -> bool {
    let Decorated { heuristics, autotune, .. } = call.kernel.definition();
    let mut inner =
        heuristics.iter().rev().take(autotune.as_ref().map_or(0, |it| it.inner_heuristics));
    let comes_later = configs.iter().any(|config| config.get(name).is_some())
        || inner.any(|(own, _)| own == name);
    !comes_later || call.values.get(name).is_some() || call.has_step(name)
}

fn shapes_and_integers(args: &Args) -> Vec<String> {
    let is_run_time = |name: &str| args.kernel.parameter(name).is_some_and(|it| !it.is_constexpr);
    let matters = |(name, entry): &&(String, Entry)| match entry {
        Entry::Array(..) => true,
        Entry::Value(value) => value.as_int().is_some() && is_run_time(name),
    };
    args.entries.iter().filter(matters).map(|(name, _)| name.clone()).collect()
}

impl Front for CallFront<'_> {
    type Value = GivenArgument;
    type Config = Config;
    type Error = Error;

    fn rules(&self) -> Rules {
        Rules::NATIVE
    }

    fn given(&self, name: &str) -> Option<GivenArgument> {
        let Some(args) = &self.args else {
            return self.call.values.get(name).map(GivenArgument::value);
        };
        args.entry(name).map(GivenArgument::entry).or_else(|| {
            let items = Vec::from_iter(
                args.items(name).into_iter().map(|item| GivenArgument::entry(item).0),
            );
            (!items.is_empty()).then_some(GivenArgument(Term::Tuple(items), None))
        })
    }

    fn default(&self, parameter: &str) -> Option<GivenArgument> {
        self.args.as_ref()?.default(parameter).map(GivenArgument::value)
    }

    fn values(&self, config: &Config) -> Result<Vec<(String, GivenArgument)>> {
        Ok(config
            .iter()
            .map(|(name, value)| (name.to_owned(), GivenArgument::value(value)))
            .collect())
    }

    fn term(&self, value: &GivenArgument) -> Result<Term> {
        Ok(value.0.clone())
    }

    fn are_equal(&self, a: &GivenArgument, b: &GivenArgument) -> Result<bool> {
        Ok(a.1 == b.1)
    }

    fn prune(&self, configs: &[Config]) -> Result<Option<Vec<Config>>> {
        super::pruning::prune(self.call, self.inputs, configs)
    }

    fn refuse(&self, refusal: Refusal) -> Error {
        Error::invalid(refusal.about(self.call.kernel.name()))
    }
}
