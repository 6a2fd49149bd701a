//! The facts that a launch may have when some of its integers take other values.

use tilecall_ir::{ArgFacts, LaunchFacts};

use crate::{Arg, Error, Launch};

/// Each doubles or triples the variants.
const MOST_VARYING: usize = 4;

/// The positions of the kernel's integer parameters that have one of these names.
pub fn positions(launch: &Launch, names: &[String]) -> Vec<usize> {
    let params = launch.program.kernel().params().iter().zip(launch.program.params());
    let named = params.enumerate().filter(|(_, (param, used))| {
        names.contains(&param.name) && used.element.number().is_some_and(|dtype| dtype.is_int())
    });
    named.map(|(position, _)| position).collect()
}

/// The launch's own facts, and then those for each alignment of the `varying` integers, with a grid
/// like its own and with one of any length.
pub fn facts(
    launch: &Launch,
    varying: &[String],
    facts_of: impl Fn(&Launch) -> LaunchFacts,
) -> Result<Vec<LaunchFacts>, Error> {
    let mut all = vec![facts_of(launch)];
    let positions = positions(launch, varying);
    if positions.is_empty() {
        return Ok(all);
    }
    if positions.len() > MOST_VARYING {
        return Err(Error::Invalid(format!(
            "{} parameters of kernel `{}` vary, and the limit is {MOST_VARYING}; bundle a call for \
             each case instead",
            positions.len(),
            launch.program.name()
        )));
    }
    let mut cases = vec![launch.args.to_vec()];
    for position in positions {
        let bits = launch.bits(position);
        let unit = 1 << ArgFacts::ALIGNED;
        let aligned = (bits & !(unit - 1)).max(unit);
        let values = (0..=ArgFacts::ALIGNED).map(|zeros| aligned + (1 << zeros) % unit);
        let with = |(mut args, value): (Vec<Arg>, u64)| {
            args[position] = Arg::Scalar(value);
            args
        };
        let pairs = cases.iter().flat_map(|args| values.clone().map(|value| (args.clone(), value)));
        cases = pairs.map(with).collect();
    }
    // Along an axis of one program, every hint about its number would hold.
    let grid = launch.grid.map(|length| length.max(2));
    for args in &cases {
        let short = facts_of(&Launch { args, grid, ..*launch });
        for facts in [LaunchFacts { grid_limit: i32::MAX as u32, ..short.clone() }, short] {
            if !all.contains(&facts) {
                all.push(facts);
            }
        }
    }
    Ok(all)
}
