//! Makes plans from a signature.
//!
//! A plan starts as the ordinary [`Call`] for one launch's numbers, which gives its program and any
//! error. The call's expressions then run again on [traced](super::tracer) numbers, to find the
//! formulas and guards that make the plan serve other launches. If they cannot be traced, the plan
//! serves only those numbers.

use std::sync::Arc;

use tilecall_frontend::Constant;
use tilecall_runtime::policy::{Field, Term};
use tilecall_runtime::{Binding, Candidate, Shortcuts};

use super::arguments::slots_for;
use super::declare::{self, whole};
use super::formula::Formula;
use super::interface::{DeclaredArray, Interface, Kind, Role};
use super::plan::{ArgumentSource, Key, Plan, Recipe, Varying};
use super::tracer::{Notes, Strides, Tracer, Traces, formula_of, integer_of};
use super::{Prepared, arguments};
use crate::args::Entry;
use crate::resolve::{self, CallFront, is_option};
use crate::value::is_same;
use crate::{Args, Call, Config, Error, ErrorKind, Result, Shape, Signature, Value};

/// The integers that a signature is tried with, before any launch.
const SAMPLES: [i128; 3] = [16, 4096, 1];

pub struct Planner {
    pub signature: Signature,
    pub interface: Arc<Interface>,
    configs: Vec<Config>,
    /// What the tuner calls each configuration.
    pub labels: Vec<String>,
}

/// A plan, or why none could be made.
pub struct Draft {
    pub plan: Result<Plan>,
    /// The first guard.
    pub test: Option<Formula>,
    /// Why the plan serves only one launch's numbers, if so.
    pub untraced: Option<Error>,
}

/// What one run of the expressions gives.
struct Run {
    call: Call,
    args: Args,
    grid: Option<Constant>,
    blocks: Constant,
    /// The rest is then of a configuration that was kept.
    is_pruned: bool,
    tracer: Arc<Tracer>,
}

impl Planner {
    pub fn new(signature: &Signature) -> Result<Self> {
        // Which of them the kernel's `early_config_prune` keeps depends on the launch.
        let Call { kernel, configs, .. } = &signature.call;
        let unpruned = configs.clone().unwrap_or_else(|| kernel.configs());
        let unpruned = signature.call.clone().configs(unpruned);
        let front = CallFront::new(&unpruned, &[]);
        let (configs, mut field) = (front.configs()?, Field::new(Vec::new()));
        configs.iter().try_for_each(|config| field.add(&front, config.clone(), Ok(())))?;
        Ok(Self {
            signature: signature.clone(),
            interface: Arc::new(declare::interface(signature, &configs)?),
            labels: field.candidates.into_iter().map(|candidate| candidate.label).collect(),
            configs,
        })
    }

    pub fn prepare(self) -> Result<Prepared> {
        let plans = self.try_samples(|slots| {
            let first_plans = (0..self.configs.len()).map(|config| {
                let Draft { plan, test, .. } = self.draft(config, slots, Strides::Any)?;
                // Other numbers would give the kernel other constants.
                let is_sample_to_blame =
                    |it: &Error| test.is_some() && it.kind() == ErrorKind::Compile;
                plan.map(Some)
                    .or_else(|it| if is_sample_to_blame(&it) { Ok(None) } else { Err(it) })
            });
            first_plans.collect::<Result<Vec<_>>>()
        })?;
        let ruled_out = plans.iter().map(|plan| {
            plan.as_ref().filter(|plan| plan.guards.is_empty())?.recipe.as_ref().err().cloned()
        });
        if let Some(mut reasons) = ruled_out.collect::<Option<Vec<_>>>() {
            return Err(reasons.swap_remove(0));
        }
        let (interface, labels) = (self.interface.clone(), self.labels.clone());
        let warned = std::sync::Once::new();
        let plan = move |config, slots: &[i128]| {
            let Draft { plan, untraced, .. } = self.draft(config, slots, Strides::Any)?;
            if let Some(reason) = untraced {
                let name = &self.interface.name;
                warned.call_once(|| {
                    tracing::warn!("call `{name}` is slow for each new set of numbers: {reason}");
                });
            }
            plan
        };
        Ok(Prepared::new(interface, labels.into_iter().zip(plans), Box::new(plan)))
    }

    /// What `work` first gives for some made-up launch, or else its first error.
    pub fn try_samples<T>(&self, work: impl Fn(&[i128]) -> Result<T>) -> Result<T> {
        let attempt = |integer| work(&arguments::sample(&self.interface, integer)?);
        attempt(SAMPLES[0]).or_else(|error| match error.kind() {
            ErrorKind::Invalid => SAMPLES[1..].iter().find_map(|&it| attempt(it).ok()).ok_or(error),
            _ => Err(error),
        })
    }

    /// The call that [`Signature::resolve`] resolves.
    pub fn call_for(&self, inputs: &[Shape]) -> Result<Call> {
        self.interface.arrays.iter().try_for_each(DeclaredArray::require_shape)?;
        let slots = slots_for(&self.interface, &Vec::from_iter(inputs.iter().map(Shape::dims)))?;
        for (array, shape) in self.interface.inputs().zip(inputs) {
            if array.dtype != shape.dtype() {
                let DeclaredArray { name, dtype, .. } = array;
                return Err(Error::invalid(format!("`{name}` holds {dtype}, and got {shape}")));
            }
        }
        arguments::require_numbers(&self.interface, &slots, "`set` it in the signature")?;
        let call = self.call(&Tracer::new(&slots, Traces::Nothing), &slots, Strides::Dense);
        let grid = self.signature.grid.clone().ok_or_else(|| Error::invalid("it has no grid"))?;
        Ok(call.grid(move |args| args.evaluate_sizes(&grid)))
    }

    /// The outer error is from an expression.
    pub fn draft(&self, config: usize, slots: &[i128], strides: Strides) -> Result<Draft> {
        let in_config = |error: Error| match self.configs.len() {
            1 => error,
            _ => error.about(format_args!("with {}", self.configs[config])),
        };
        let run = |traces, plain| self.run(config, slots, traces, strides, plain);
        let plain = run(Traces::Nothing, None).map_err(in_config)?;
        let traced = run(Traces::IntegersAndFloats, Some(&plain))
            .or_else(|_| run(Traces::Integers, Some(&plain)));
        let general = traced.as_ref().unwrap_or(&plain);
        let key = match (config, self.configs.len()) {
            (0, 2..) => self.key(&plain, general, slots)?,
            _ => Key::default(),
        };
        let Notes { guards, strides: told, .. } = general.tracer.take_notes();
        let test = guards.first().map(|(formula, _)| formula.clone());
        let candidate = match plain.is_pruned {
            true => Ok(Err(Error::invalid("`early_config_prune` left it out"))),
            false => resolve::candidate(&plain.call, &plain.args),
        };
        let plan = candidate.and_then(|candidate| {
            let recipe = match candidate {
                Ok(candidate) => Ok(self.recipe(candidate, general, told, strides)?),
                Err(reason) => Err(in_config(reason)),
            };
            Ok(Plan { guards, key, recipe })
        });
        Ok(Draft { plan: plan.map_err(in_config), test, untraced: traced.err() })
    }

    /// A traced run must agree with the `plain` one, whose numbers are constants.
    fn run(
        &self,
        config: usize,
        slots: &[i128],
        traces: Traces,
        strides: Strides,
        plain: Option<&Run>,
    ) -> Result<Run> {
        let tracer = Tracer::new(slots, traces);
        let mut call = self.call(&tracer, slots, strides);
        call.extras.heuristics = plain.map(|plain| plain.args.computed.clone());
        let inputs = Vec::from_iter(self.interface.inputs().map(|it| stand_in(it, slots, strides)));
        let other = self.in_place_of_pruned(config, &call, &inputs)?;
        let values = other.as_ref().unwrap_or(&self.configs[config]);
        let mut args = resolve::arguments(&call, &inputs, values)?;

        let evaluate = |what: &str, text: &str| {
            let value =
                args.evaluate(text).map_err(|it| it.about(format_args!("computing {what}")))?;
            let is_sizes = items(&value.constant).iter().all(|it| integer_of(it).is_some());
            let refusal =
                || Error::invalid(format!("`{text}` must be made of sizes, and is {value}"));
            is_sizes.then(|| value.constant.clone()).ok_or_else(refusal)
        };
        let grid =
            self.signature.grid.as_ref().map(|text| evaluate("the grid", text)).transpose()?;
        let blocks = self.signature.descriptors.iter().map(|(.., text)| evaluate("a block", text));
        let blocks = Constant::Tuple(blocks.collect::<Result<_>>()?);

        let untraceable = || Error::invalid("an expression does more than arithmetic and tests");
        let blocks = tracer.fix(&blocks).ok_or_else(untraceable)?;
        for (name, entry) in &mut args.entries {
            let parameter = call.kernel.parameter(whole(name));
            if let Entry::Value(value) = entry
                && (is_option(name) || parameter.is_some_and(|it| it.is_constexpr))
            {
                value.constant = tracer.fix(&value.constant).ok_or_else(untraceable)?;
            }
        }
        let run = Run { call, args, grid, blocks, is_pruned: other.is_some(), tracer };
        match plain.is_none_or(|plain| run.agrees_with(plain)) {
            true => Ok(run),
            false => Err(untraceable()),
        }
    }

    /// If the kernel's `early_config_prune` leaves a configuration out, one that it keeps.
    fn in_place_of_pruned(
        &self,
        config: usize,
        call: &Call,
        inputs: &[Shape],
    ) -> Result<Option<Config>> {
        if !call.kernel.definition().autotune.as_ref().is_some_and(|it| it.prunes()) {
            return Ok(None);
        }
        let kept = CallFront::new(call, inputs).configs()?;
        if let Some(new) = kept.iter().find(|it| !self.configs.contains(it)) {
            let remedy = "give the signature configurations";
            return Err(Error::invalid(format!("`early_config_prune` makes up `{new}`; {remedy}")));
        }
        Ok((!kept.contains(&self.configs[config])).then(|| kept[0].clone()))
    }

    /// The call for these numbers. Its grid is a stand-in.
    fn call(&self, tracer: &Arc<Tracer>, slots: &[i128], strides: Strides) -> Call {
        let Signature { call: base, scalars, heuristics, descriptors, .. } = &self.signature;
        let dtype_of = |name: &str| scalars.iter().find(|it| it.0 == name).map(|it| it.1);
        let typed = |value: Value, dtype| if let Some(it) = dtype { value.to(it) } else { value };
        let mut call = base.clone().grid(|_| Ok([1]));
        for (name, value) in base.values.iter() {
            call = call.set(name, typed(value.clone(), dtype_of(name)));
        }
        for (slot, number) in self.interface.numbers.iter().enumerate() {
            let value = typed(Value::new(tracer.slot(slot, number.kind)), number.dtype);
            match base.kernel.parameter(whole(&number.name)) {
                Some(_) => call = call.set(&number.name, value),
                None => call.extras.lengths = call.extras.lengths.set(&number.name, value),
            }
        }
        for array in &self.interface.arrays {
            let (name, shape) = (&array.name, stand_in(array, slots, strides));
            call = match array.role {
                Role::Input => call.input(name),
                Role::Output => call.output(name, move |_| Ok(shape.clone())),
                Role::InPlace => call.in_place(name),
            };
            call.extras.arrays.push((name.clone(), tracer.array(array, strides)));
        }
        for (name, text) in heuristics.clone() {
            let dtype = dtype_of(&name);
            call = call.heuristic(&name, move |args| Ok(typed(args.evaluate(&text)?, dtype)));
        }
        for (name, padding, block) in descriptors.clone() {
            call = call.descriptor(&name, padding, move |args| args.evaluate_sizes(&block));
        }
        call
    }

    fn key(&self, plain: &Run, general: &Run, slots: &[i128]) -> Result<Key> {
        let front = CallFront::new(&plain.call, &[]);
        let fields = front.key(&self.configs, &plain.args)?;
        let mut varying = Vec::new();
        for (field, (name, term)) in fields.0.iter().enumerate() {
            let each = |formulas| Varying { field, formulas, bucket: front.bucket(name).cloned() };
            match (term, general.args.entry(name)) {
                (Term::Array { .. }, _) => {
                    let array = self.interface.arrays.iter().find(|array| array.name == *name);
                    varying.extend(array.map(|array| each(array.lengths().to_vec())));
                }
                (Term::Atom(text), Some(Entry::Value(value)))
                    if let Some((formula, Kind::Integer)) = formula_of(&value.constant) =>
                {
                    // The key has no value for what is computed only after the tuner.
                    let one = each(vec![formula.clone()]);
                    varying.extend((one.value(formula, slots).to_string() == *text).then_some(one));
                }
                (_, Some(Entry::Value(value))) => drop(general.tracer.fix(&value.constant)),
                _ => {}
            }
        }
        Ok(Key::new(fields, varying))
    }

    fn recipe(
        &self,
        mut candidate: Candidate,
        general: &Run,
        mut told: Vec<usize>,
        strides: Strides,
    ) -> Result<Recipe> {
        let arrays = &self.interface.arrays;
        let inputs =
            general.call.inputs.iter().map(|name| Ok(general.args.shape(name)?.buffer_type()));
        candidate
            .load_numbers(&inputs.collect::<Result<Vec<_>>>()?)
            .map_err(Error::from_runtime)?;

        // What varies, by the name of the program's parameter.
        let mut varying = Vec::new();
        for (name, entry) in &general.args.entries {
            if let Entry::Value(value) = entry {
                let annotation = general.call.kernel.parameter(whole(name)).and_then(|it| it.dtype);
                leaves(name, &value.constant, annotation.or(value.dtype).is_some(), &mut varying);
            }
        }
        for array in arrays.iter().filter(|array| array.padding.is_some()) {
            for (axis, length) in array.lengths().iter().enumerate() {
                let (name, stride) = (&array.name, array.stride(axis, strides));
                varying.push((format!("{name}.shape[{axis}]"), length.clone(), Leaf::Typed));
                varying.push((format!("{name}.strides[{axis}]"), stride, Leaf::Typed));
                told.push(array.stride_slot(axis));
            }
        }

        let position = |index, is_counted: fn(&DeclaredArray) -> bool| {
            (0..arrays.len()).filter(|&at| is_counted(&arrays[at])).nth(index).expect("it is bound")
        };
        let (kernel, mut sources) = (candidate.program.kernel(), Vec::new());
        for (at, (param, &binding)) in kernel.params().iter().zip(&candidate.bindings).enumerate() {
            let dtype = kernel.ty(param.value).element.storage();
            sources.push(match (binding, varying.iter().find(|(name, ..)| *name == param.name)) {
                (Binding::Operand(index), _) => {
                    ArgumentSource::Array(position(index, DeclaredArray::is_input))
                }
                (Binding::Result(index), _) => {
                    let position = position(index, DeclaredArray::is_output);
                    let accumulates = candidate.program.effects().needs_contents(at);
                    let needs_zeros = accumulates || candidate.zeroed.contains(&index);
                    if needs_zeros && !arrays[position].is_zeroed && strides == Strides::Any {
                        return Err(Error::invalid(format!(
                            "the kernel accumulates into the output `{}`; have it zeroed, or \
                             update it in place",
                            arrays[position].name
                        )));
                    }
                    ArgumentSource::Array(position)
                }
                (Binding::Scalar(bits), None) => ArgumentSource::Fixed(bits),
                (_, Some(&(_, Formula::Slot(slot), Leaf::Float))) => {
                    ArgumentSource::Float(slot, dtype)
                }
                (_, Some((_, formula, Leaf::Untyped))) => {
                    ArgumentSource::Untyped(formula.clone(), dtype)
                }
                (_, Some((_, formula, _))) => ArgumentSource::Integer(formula.clone(), dtype),
            });
        }
        let grid =
            general.grid.as_ref().map(|it| items(it).iter().filter_map(integer_of).collect());
        Ok(Recipe { candidate, sources, grid, strides: told, shortcuts: Shortcuts::default() })
    }
}

impl Run {
    fn agrees_with(&self, plain: &Self) -> bool {
        let same = |own, other| self.tracer.value(own).is_some_and(|own| is_same(&own, other));
        let mut entries = self.args.entries.iter().zip(&plain.args.entries);
        let are_same = entries.all(|((name, own), (other_name, other))| match (own, other) {
            (Entry::Value(own), Entry::Value(other)) => {
                name == other_name && same(&own.constant, &other.constant)
            }
            _ => name == other_name,
        });
        are_same
            && self.is_pruned == plain.is_pruned
            && self.grid.iter().zip(&plain.grid).all(|(own, other)| same(own, other))
            && same(&self.blocks, &plain.blocks)
            && !self.tracer.is_untraceable()
    }
}

/// What a number that varies is passed as.
#[derive(Clone, Copy)]
enum Leaf {
    Typed,
    Untyped,
    Float,
}

/// Adds the traced numbers of a value, with the names that the front end gives them.
fn leaves(name: &str, value: &Constant, is_typed: bool, all: &mut Vec<(String, Formula, Leaf)>) {
    if let Some(items) = value.items() {
        let items = items.iter().enumerate();
        items.for_each(|(at, item)| leaves(&format!("{name}[{at}]"), item, is_typed, all));
    } else if let Some((formula, kind)) = formula_of(value) {
        let leaf = match kind {
            Kind::Float => Leaf::Float,
            _ if is_typed => Leaf::Typed,
            _ => Leaf::Untyped,
        };
        all.push((name.to_owned(), formula.clone(), leaf));
    }
}

fn items(value: &Constant) -> &[Constant] {
    value.items().unwrap_or(std::slice::from_ref(value))
}

/// The shape that a call is told. A descriptor's rows may be padded, so a launch checks its strides.
fn stand_in(array: &DeclaredArray, slots: &[i128], strides: Strides) -> Shape {
    let mut dims = Vec::from_iter(array.layout(slots).0.iter().map(|&length| length as usize));
    if let (Some(_), Strides::Any, [_, .., last]) = (array.padding, strides, &mut dims[..]) {
        *last = last.checked_next_multiple_of(16).unwrap_or(*last);
    }
    Shape::new(array.dtype, dims)
}
