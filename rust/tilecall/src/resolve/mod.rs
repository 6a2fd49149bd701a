//! Runs a call's closures and the front end, for each configuration.

mod arguments;
mod front;
mod options;
mod passing;
mod pruning;

use tilecall_runtime::policy::Field;
use tilecall_runtime::{self as runtime, Alias, Binding, Candidate};

pub(crate) use self::arguments::arguments;
pub(crate) use self::front::{CallFront, bucketed};
pub(crate) use self::options::is_option;
use self::options::options;
use self::passing::pass;
use crate::args::Entry;
use crate::call::Step;
use crate::error::list;
use crate::resolved::NamedShape;
use crate::{Args, Call, Error, Resolved, Result, Shape};

pub(crate) fn resolve(call: &Call, inputs: &[Shape]) -> Result<Resolved> {
    if inputs.len() != call.inputs.len() {
        let (names, given) = (list(&call.inputs), inputs.len());
        return Err(Error::invalid(format!("it takes the shapes of {names}, and got {given}")));
    }
    let (mut field, mut first, mut failure) = (Field::new(Vec::new()), None, None);
    let front = CallFront::new(call, inputs);
    let configs = front.configs()?;
    for config in &configs {
        let in_config = |error: Error| match configs.len() {
            1 => error,
            _ => error.about(format_args!("with {config}")),
        };
        let args = arguments(call, inputs, config).map_err(in_config)?;
        match candidate(call, &args).map_err(in_config)? {
            Ok(candidate) => field.add(&front, config.clone(), Ok(candidate))?,
            Err(assertion) => {
                failure.get_or_insert(in_config(assertion));
                continue;
            }
        }
        runtime::CallDescription::check_room(field.candidates.iter().map(|it| &it.launch.program))
            .map_err(Error::from_runtime)?;
        if outputs(call, &args)? != outputs(call, first.get_or_insert_with(|| args.clone()))? {
            return Err(Error::invalid("the shapes of its outputs depend on the configuration"));
        }
    }
    let Some(args) = first else { return Err(failure.expect("there is always a configuration")) };
    let labelled =
        field.candidates.into_iter().map(|it| Candidate { config: it.label, ..it.launch });
    let mut candidates = Vec::from_iter(labelled);

    let outputs = outputs(call, &args)?;
    let named = call.inputs.iter().zip(inputs);
    let inputs = Vec::from_iter(
        named.map(|(name, it)| NamedShape { name: name.clone(), shape: it.clone() }),
    );
    let aliases = inputs.iter().enumerate().filter_map(|(operand, input)| {
        Some(Alias { operand, result: outputs.iter().position(|it| it.name == input.name)? })
    });
    let types = |arrays: &[NamedShape]| arrays.iter().map(|it| it.shape.buffer_type()).collect();
    let operands: Vec<_> = types(&inputs);
    let loaded = candidates.iter_mut().try_for_each(|candidate| candidate.load_numbers(&operands));
    loaded.map_err(Error::from_runtime)?;
    let key = (candidates.len() > 1).then(|| front.key(&configs, &args)).transpose()?;
    let mut described = runtime::CallDescription {
        name: call.name.clone(),
        metadata: Vec::new(),
        tuning_key: key.map(|key| key.to_string()),
        operands,
        results: types(&outputs),
        aliases: aliases.collect(),
        batch: Vec::new(),
        candidates,
    };
    described.zero_accumulated_results();
    Resolved::new(described, inputs, outputs)
}

fn outputs(call: &Call, args: &Args) -> Result<Vec<NamedShape>> {
    let outputs = call.steps.iter().filter(|(_, step)| !matches!(step, Step::Heuristic(_)));
    outputs
        .map(|(name, _)| Ok(NamedShape { name: name.clone(), shape: args.shape(name)?.clone() }))
        .collect()
}

/// The inner error rules out only this configuration: a failed `tl.static_assert`, or too many warps.
pub(crate) fn candidate(call: &Call, args: &Args) -> Result<Result<Candidate>> {
    let ((frontend, options), (arguments, bindings)) = (options(args)?, pass(call, args)?);
    if let Err(unfit) = options.check(call.kernel.name()) {
        return Ok(Err(Error::from_runtime(unfit)));
    }
    let program = match call.kernel.specialize(arguments, frontend)? {
        Ok(program) => program,
        Err(assertion) => return Ok(Err(assertion)),
    };
    let bindings = bindings.for_program(&program);
    let (grid, zeroed) = (grid(call, args)?, zeroed(call, args)?);
    let candidate = Candidate { config: String::new(), program, options, grid, bindings, zeroed };
    protect_inputs(call, &candidate)?;
    Ok(Ok(candidate))
}

/// On a GPU nothing would notice the store, and XLA may have other uses for the array.
fn protect_inputs(call: &Call, candidate: &Candidate) -> Result<()> {
    let mut written = candidate.written_operands().map(|index| &call.inputs[index]);
    match written.find(|name| !call.has_step(name)) {
        Some(name) => Err(Error::invalid(format!(
            "the kernel writes to the input `{name}`; update it in place, or make it an output"
        ))),
        None => Ok(()),
    }
}

fn grid(call: &Call, args: &Args) -> Result<[u32; 3]> {
    let rule = call.grid.as_ref().ok_or_else(|| Error::invalid("it has no grid"))?;
    grid_of(&rule(args).map_err(|error| error.about("computing the grid"))?)
}

pub(crate) fn grid_of(lengths: &[usize]) -> Result<[u32; 3]> {
    let refusal = || format!("the grid {lengths:?} must have 1 to 3 lengths, each below 2^31");
    let mut grid = [1; 3];
    for (axis, &length) in lengths.iter().enumerate() {
        match (grid.get_mut(axis), i32::try_from(length)) {
            (Some(own), Ok(length)) => *own = length.cast_unsigned(),
            (None, Ok(1)) => {}
            _ => return Err(Error::invalid(refusal())),
        }
    }
    if lengths.is_empty() { Err(Error::invalid(refusal())) } else { Ok(grid) }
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
