//! Runs a call's closures and the front end, for each configuration.

use tilecall_frontend::{self as frontend, Argument, Constant, Number};
use tilecall_ir::Element;
use tilecall_runtime::{self as runtime, Alias, Binding, BufferType, Candidate};

use crate::args::Entry;
use crate::call::Step;
use crate::config::Options;
use crate::resolved::Array;
use crate::{Args, Call, Config, DType, Error, Parameter, Resolved, Result, Shape, Value};

pub(crate) fn resolve(call: &Call, inputs: &[Shape]) -> Result<Resolved> {
    if inputs.len() != call.inputs.len() {
        let (names, given) = (list(&call.inputs), inputs.len());
        return Err(Error::invalid(format!("it takes the shapes of {names}, and got {given}")));
    }
    let (mut candidates, mut first, mut failure) = (Vec::new(), None, None);
    let configs = configs(call);
    for config in &configs {
        let in_config = |error: Error| match configs.len() {
            1 => error,
            _ => error.about(format_args!("with {config}")),
        };
        let args = arguments(call, inputs, config).map_err(in_config)?;
        match candidate(call, &args, label(config, &candidates)).map_err(in_config)? {
            Ok(candidate) => candidates.push(candidate),
            Err(assertion) => {
                failure.get_or_insert(in_config(assertion));
                continue;
            }
        }
        if outputs(call, &args)? != outputs(call, first.get_or_insert_with(|| args.clone()))? {
            return Err(Error::invalid("the shapes of its outputs depend on the configuration"));
        }
    }
    let Some(args) = first else { return Err(failure.expect("there is always a configuration")) };

    let outputs = outputs(call, &args)?;
    let named = call.inputs.iter().zip(inputs);
    let inputs =
        Vec::from_iter(named.map(|(name, it)| Array { name: name.clone(), shape: it.clone() }));
    let aliases = inputs.iter().enumerate().filter_map(|(operand, input)| {
        Some(Alias { operand, result: outputs.iter().position(|it| it.name == input.name)? })
    });
    let types = |arrays: &[Array]| arrays.iter().map(|it| buffer_type(&it.shape)).collect();
    let operands: Vec<_> = types(&inputs);
    let loaded = candidates.iter_mut().try_for_each(|candidate| candidate.load_numbers(&operands));
    loaded.map_err(Error::from_runtime)?;
    let described = runtime::Call {
        name: call.name.clone(),
        metadata: Vec::new(),
        tuning_key: (candidates.len() > 1).then(|| tuning_key(call, &args)).transpose()?,
        operands,
        results: types(&outputs),
        aliases: aliases.collect(),
        batch: Vec::new(),
        candidates,
    };
    Resolved::new(described, inputs, outputs)
}

pub(crate) fn buffer_type(shape: &Shape) -> BufferType {
    BufferType { dtype: shape.dtype().to_ir(), elements: shape.elements() as u64 }
}

/// At least one, each agreeing with the call's own values.
fn configs(call: &Call) -> Vec<Config> {
    let mut all = call.configs.clone().unwrap_or_else(|| call.kernel.configs());
    let agrees = |config: &Config| {
        call.values.iter().all(|(name, value)| config.get(name).is_none_or(|own| own == value))
    };
    if all.iter().any(agrees) {
        all.retain(agrees);
    }
    let mut configs = Vec::new();
    for config in all {
        let given = |(name, own)| (name, call.values.get(name).unwrap_or(own).clone());
        let config = config.iter().map(given).fold(Config::new(), |it, (k, v)| it.set(k, v));
        if !configs.contains(&config) {
            configs.push(config);
        }
    }
    if configs.is_empty() { vec![Config::new()] } else { configs }
}

/// Different functions can print alike.
fn label(config: &Config, earlier: &[Candidate]) -> String {
    let text = config.to_string();
    let is_taken = earlier.iter().any(|candidate| candidate.config == text);
    if is_taken { format!("{text} #{}", earlier.len()) } else { text }
}

fn arguments(call: &Call, inputs: &[Shape], config: &Config) -> Result<Args> {
    let mut args = Args { kernel: call.kernel.clone(), entries: Vec::new() };
    for (index, (name, shape)) in call.inputs.iter().zip(inputs).enumerate() {
        add(&mut args, name, Entry::Array(shape.clone(), Binding::Operand(index)))?;
    }
    let tuned = config.iter().filter(|(name, _)| call.values.get(name).is_none());
    for (name, value) in call.values.iter().chain(tuned) {
        add(&mut args, name, Entry::Value(value.clone()))?;
    }
    let mut results = 0..;
    for (name, step) in &call.steps {
        let about = |error: Error| error.about(format_args!("computing `{name}`"));
        let entry = match step {
            Step::Heuristic(value) => Entry::Value(value(&args).map_err(about)?),
            Step::Output(shape) => {
                Entry::Array(shape(&args).map_err(about)?, Binding::Result(results.start))
            }
            Step::InPlace => {
                results.next();
                continue;
            }
        };
        if let Entry::Array(..) = entry {
            results.next();
        }
        add(&mut args, name, entry)?;
    }
    for (name, heuristic) in &call.kernel.definition().heuristics {
        if let (None, Constant::Host(heuristic)) = (args.entry(name), heuristic) {
            let value = heuristic.call(&[frontend::dictionary(args.constants())], &[]);
            let value = value.map_err(|reason| {
                Error::invalid(format!(
                    "the heuristic for `{name}`: {reason}; give `{name}` a value"
                ))
            })?;
            add(&mut args, name, Entry::Value(Value::new(value)))?;
        }
    }
    Ok(args)
}

fn add(args: &mut Args, name: &str, entry: Entry) -> Result<()> {
    let whole = name.split_once('[').map_or(name, |(whole, _)| whole);
    let is_option = Options::NAMES.contains(&name) && matches!(entry, Entry::Value(_));
    if args.kernel.parameter(whole).is_none() && !is_option {
        let known = list(args.kernel.parameters().iter().map(|parameter| &parameter.name));
        return Err(Error::invalid(format!("there is no parameter `{name}`, only {known}")));
    }
    if args.entry(name).is_some() {
        return Err(Error::invalid(format!("`{name}` is given twice")));
    }
    args.entries.push((name.to_owned(), entry));
    Ok(())
}

fn outputs(call: &Call, args: &Args) -> Result<Vec<Array>> {
    let outputs = call.steps.iter().filter(|(_, step)| !matches!(step, Step::Heuristic(_)));
    outputs
        .map(|(name, _)| Ok(Array { name: name.clone(), shape: args.shape(name)?.clone() }))
        .collect()
}

/// The inner error is a failed `tl.static_assert`.
fn candidate(call: &Call, args: &Args, config: String) -> Result<Result<Candidate>> {
    let (kernel, mut options) = (&call.kernel, Options::default());
    options.frontend.debug = kernel.definition().debug;
    for name in Options::NAMES.into_iter().filter(|name| args.entry(name).is_some()) {
        // An array may have such a name by chance.
        args.value(name).map_or(Ok(()), |value| options.set(name, value))?;
    }
    let mut bindings = Vec::new();
    let arguments = kernel.parameters().iter().map(|it| argument(args, it, &mut bindings));
    let program = match kernel.specialize(arguments.collect::<Result<_>>()?, options.frontend)? {
        Ok(program) => program,
        Err(assertion) => return Ok(Err(assertion)),
    };
    let (grid, zeroed) = (grid(call, args)?, zeroed(call, args)?);
    Ok(Ok(Candidate { config, program, options: options.runtime, grid, bindings, zeroed }))
}

fn argument(args: &Args, parameter: &Parameter, bindings: &mut Vec<Binding>) -> Result<Argument> {
    let name = &parameter.name;
    let specialize = !args.kernel.definition().unspecialized.contains(name);
    let mut passed = |entry: &Entry| {
        Passing { parameter, specialize, bindings: &mut *bindings }
            .entry(entry)
            .map_err(|reason| Error::invalid(format!("argument `{name}`: {reason}")))
    };
    let is_item = |own: &str| own.strip_prefix(name).is_some_and(|rest| rest.starts_with('['));
    let (items, given) =
        (args.items(name), args.entries.iter().filter(|it| is_item(&it.0)).count());
    match (args.entry(name), given) {
        (Some(entry), 0) => passed(entry),
        (None, 0) => {
            passed(&Entry::Value(args.default(name).ok_or_else(|| missing(args, name))?.clone()))
        }
        (None, _) if given == items.len() => {
            items.into_iter().map(passed).collect::<Result<_>>().map(Argument::Tuple)
        }
        _ => Err(Error::invalid(format!("give `{name}` whole, or `{name}[0]` and on with no gap"))),
    }
}

fn missing(args: &Args, name: &str) -> Error {
    let reasons = args.kernel.unevaluated().iter().map(|reason| format!("; {reason}"));
    Error::invalid(format!("`{name}` has no value{}", String::from_iter(reasons)))
}

/// Turns what one parameter is given into what the front end and the launch take.
struct Passing<'a> {
    parameter: &'a Parameter,
    specialize: bool,
    bindings: &'a mut Vec<Binding>,
}

impl Passing<'_> {
    fn entry(&mut self, entry: &Entry) -> Result<Argument, String> {
        match (entry, self.parameter) {
            (Entry::Array(..), Parameter { is_constexpr: true, .. }) => {
                Err("it is a `tl.constexpr`, so it cannot be an array".into())
            }
            (Entry::Array(shape, binding), Parameter { dtype: Some(dtype), .. }) => match binding {
                Binding::Operand(_) if shape.elements() == 1 => {
                    Ok(self.at_run_time(Element::Number(dtype.to_ir()), *binding))
                }
                _ => Err(format!(
                    "it is a number ({dtype}), so only an input of one element can give it"
                )),
            },
            (Entry::Array(shape, binding), _) => {
                Ok(self.at_run_time(Element::Pointer(shape.dtype().to_ir()), *binding))
            }
            (Entry::Value(value), Parameter { is_constexpr: true, .. }) => {
                Ok(Argument::Constant(value.constant.clone()))
            }
            (Entry::Value(value), Parameter { dtype, .. }) => match (*dtype, value.dtype) {
                (Some(own), Some(asked)) if own != asked => {
                    Err(format!("it has the type {own}, so it cannot be passed as {asked}"))
                }
                (own, asked) => self.value(&value.constant, own.or(asked)),
            },
        }
    }

    fn value(&mut self, value: &Constant, dtype: Option<DType>) -> Result<Argument, String> {
        let annotation = dtype.map(DType::to_ir);
        let number = match value {
            Constant::Bool(value) => Number::from_bool(*value, annotation),
            Constant::Int(value) => Number::from_int(*value, annotation),
            Constant::Float(value) => Number::from_float(*value, annotation),
            Constant::Tuple(items) => {
                let items = items.iter().map(|item| self.value(item, dtype));
                return items.collect::<Result<_, _>>().map(Argument::Tuple);
            }
            _ => return Ok(Argument::Constant(value.clone())),
        }?;
        Ok(self.at_run_time(Element::Number(number.dtype), Binding::Scalar(number.bits)))
    }

    fn at_run_time(&mut self, element: Element, binding: Binding) -> Argument {
        self.bindings.push(binding);
        Argument::Scalar { element, specialize: self.specialize }
    }
}

fn grid(call: &Call, args: &Args) -> Result<[u32; 3]> {
    let rule = call.grid.as_ref().ok_or_else(|| Error::invalid("it has no grid"))?;
    let lengths = rule(args).map_err(|error| error.about("computing the grid"))?;
    if !(1..=3).contains(&lengths.len()) || lengths.iter().any(|&it| it > i32::MAX as usize) {
        let message = format!("the grid {lengths:?} must have 1 to 3 lengths, each below 2^31");
        return Err(Error::invalid(message));
    }
    Ok(std::array::from_fn(|axis| lengths.get(axis).map_or(1, |&length| length as u32)))
}

fn zeroed(call: &Call, args: &Args) -> Result<Vec<usize>> {
    let outputs = outputs(call, args)?;
    let asked = call.zeroed.iter().map(|name| {
        let index = outputs.iter().position(|output| output.name == *name);
        index.ok_or_else(|| Error::invalid(format!("`{name}` is zeroed, and is not an output")))
    });
    // A kernel that is tuned with an array at zero counts on a fresh one starting so.
    let reset = call.kernel.definition().autotune.iter().flat_map(|it| &it.reset_to_zero);
    let reset = reset.filter_map(|name| match args.entry(name)? {
        Entry::Array(_, Binding::Result(index)) => Some(Ok(*index)),
        _ => None,
    });
    asked.chain(reset).collect()
}

fn tuning_key(call: &Call, args: &Args) -> Result<String> {
    let autotune = call.kernel.definition().autotune.as_ref().filter(|_| call.configs.is_none());
    let is_run_time = |name: &str| call.kernel.parameter(name).is_some_and(|it| !it.is_constexpr);
    let mut names: Vec<&str> = match (&call.key, autotune) {
        (Some(names), _) => names.iter().map(String::as_str).collect(),
        // Triton ignores a name that is no parameter, and published kernels have them.
        (None, Some(autotune)) => {
            autotune.key.iter().map(String::as_str).filter(|it| args.entry(it).is_some()).collect()
        }
        (None, None) => {
            let matters = |(name, entry): &&(String, Entry)| match entry {
                Entry::Array(..) => true,
                Entry::Value(value) => value.as_int().is_some() && is_run_time(name),
            };
            args.entries.iter().filter(matters).map(|(name, _)| name.as_str()).collect()
        }
    };
    let configs = configs(call);
    let is_pinned =
        |name: &&str| configs.iter().any(|it| it.get(name).is_some()) && !names.contains(name);
    let mut pinned = Vec::from_iter(call.values.iter().map(|(name, _)| name).filter(is_pinned));
    pinned.sort_unstable();
    names.extend(pinned);
    let parts = names.into_iter().map(|name| match args.shape(name) {
        Ok(shape) => Ok(format!("{name}=array{:?}", shape.dims())),
        Err(_) => {
            Ok(format!("{name}={}", args.value(name).map_err(|it| it.about("the tuning key"))?))
        }
    });
    // In Python's words, so that one file of winners serves both.
    let pointers = call.kernel.parameters().iter().filter_map(|Parameter { name, .. }| {
        Some(Ok(format!("{name}=*{}", args.shape(name).ok()?.dtype().numpy_name())))
    });
    Ok(parts.chain(pointers).collect::<Result<Vec<_>>>()?.join(", "))
}

pub(crate) fn list(names: impl IntoIterator<Item: AsRef<str>>) -> String {
    let names: Vec<_> = names.into_iter().map(|name| format!("`{}`", name.as_ref())).collect();
    if names.is_empty() { "none".into() } else { names.join(", ") }
}
