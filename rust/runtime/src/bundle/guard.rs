//! Everything that a variant's code assumes of a launch.

use tilecall_formats::bundle::{StoredGuard, StoredMultiple, StoredRange};
use tilecall_ir::{ArgFacts, Kernel, LaunchFacts, Value};
use tilecall_passes::{Claim, ClaimChecker};

use crate::{Error, Launch, Program};

/// The guard of code that was compiled for `facts`. The program must have been read from its stored
/// form, whose numbers its values then have.
pub fn describe(program: &Program, facts: &LaunchFacts) -> StoredGuard {
    // No field is left out, so that a new fact cannot be forgotten here.
    let LaunchFacts { args, grid_limit, disjoint, proven } = facts;
    let (mut ranges, mut multiples) = (Vec::new(), Vec::new());
    for (value, &ArgFacts { one, zeros, small }) in args.iter().enumerate() {
        if one {
            ranges.push(StoredRange { value, low: 1, high: 1 });
        } else if small {
            ranges.push(StoredRange { value, low: 0, high: ArgFacts::SMALL_LIMIT as i64 - 1 });
        }
        multiples.extend((zeros > 0).then(|| StoredMultiple { value, of: 1 << zeros }));
    }
    for claim in program.speculations().assumptions(program.kernel(), *proven) {
        match claim {
            Claim::Within { value, low, high } => {
                ranges.push(StoredRange { value: value.index(), low, high });
            }
            Claim::Aligned { value, zeros } => {
                multiples.push(StoredMultiple { value: value.index(), of: 1 << zeros });
            }
        }
    }
    let apart = (0..args.len()).filter(|&param| *disjoint && program.may_write(param)).collect();
    let is_pointer = |param: usize| program.params()[param].element.pointee().is_some();
    let unused = (0..args.len()).filter(|&at| is_pointer(at) && !program.may_access(at)).collect();
    StoredGuard { grid_limit: *grid_limit, apart, unused, ranges, multiples }
}

/// A stored guard, ready to be checked.
pub struct Guard {
    grid_limit: u32,
    apart: Vec<usize>,
    unused: Vec<usize>,
    /// The ranges and multiples of parameters, which need no analysis.
    ranges: Vec<StoredRange>,
    multiples: Vec<StoredMultiple>,
    others: Option<ClaimChecker>,
    /// Higher for a guard that implies another.
    pub strength: u64,
}

/// Why a guard does not hold.
pub enum Miss {
    Grid(u32),
    Overlap(usize, usize),
    Range(StoredRange),
    Multiple(StoredMultiple),
    Claim(Claim),
}

impl Guard {
    /// `program` must be as for [`describe`].
    pub fn new(stored: &StoredGuard, program: &Program) -> Result<Self, Error> {
        let StoredGuard { grid_limit, apart, unused, ranges, multiples } = stored;
        let (kernel, params) = (program.kernel(), program.params());
        let refuse = |what| Error::DamagedBundle(format!("a guard of `{}` {what}", kernel.name));
        let values = values(kernel);
        let integer = |number: usize| {
            let value = values.get(number).copied();
            let value = value.filter(|&it| !kernel.ty(it).element.storage().is_float());
            value.ok_or_else(|| refuse(format!("names value {number}, which is no integer")))
        };
        let is_pointer =
            |param: usize| params.get(param).is_some_and(|it| it.element.pointee().is_some());
        if let Some(param) = apart.iter().find(|&&param| !is_pointer(param)) {
            return Err(refuse(format!("names parameter {param}, which is no pointer")));
        }

        let mut strength = u64::from(grid_limit.leading_zeros()) + apart.len() as u64;
        let (mut claims, mut own_ranges, mut own_multiples) = (Vec::new(), Vec::new(), Vec::new());
        for &range @ StoredRange { value: number, low, high } in ranges {
            let value = integer(number)?;
            strength += 1 + u64::from(low == high);
            match number < params.len() {
                true if is_pointer(number) => return Err(refuse("bounds an address".into())),
                true => own_ranges.push(range),
                false => claims.push(Claim::Within { value, low, high }),
            }
        }
        for &multiple @ StoredMultiple { value: number, of } in multiples {
            let value = integer(number)?;
            if !of.is_power_of_two() || is_pointer(number) && of > ArgFacts::ALIGNED_BYTES {
                return Err(refuse(format!("asks for a multiple of {of}")));
            }
            strength += u64::from(of.ilog2());
            match number < params.len() {
                true => own_multiples.push(multiple),
                false => claims.push(Claim::Aligned { value, zeros: of.ilog2() }),
            }
        }
        Ok(Self {
            grid_limit: *grid_limit,
            apart: apart.clone(),
            unused: unused.clone(),
            ranges: own_ranges,
            multiples: own_multiples,
            others: (!claims.is_empty()).then(|| ClaimChecker::new(kernel, &claims)),
            strength,
        })
    }

    /// The launch must have been checked, and be of the guard's kernel.
    pub fn check(&self, launch: &Launch) -> Result<(), Miss> {
        let bits = |param: usize| launch.bits(param);
        if let Some(&multiple) = self.multiples.iter().find(|it| bits(it.value) & (it.of - 1) != 0)
        {
            return Err(Miss::Multiple(multiple));
        }
        let is_outside = |it: &&StoredRange| {
            !(it.low.into()..=it.high.into()).contains(&integer(launch, it.value))
        };
        if let Some(&range) = self.ranges.iter().find(is_outside) {
            return Err(Miss::Range(range));
        }
        if launch.grid.iter().any(|&length| length > self.grid_limit) {
            return Err(Miss::Grid(self.grid_limit));
        }
        for &param in &self.apart {
            let Some(own) = launch.args[param].buffer() else { continue };
            for (other, arg) in launch.args.iter().enumerate() {
                if other != param
                    && arg.buffer().is_some_and(|it| it.overlaps(own))
                    && !self.unused.contains(&other)
                {
                    return Err(Miss::Overlap(param, other));
                }
            }
        }
        let unproven = self.others.as_ref().and_then(|it| it.unproven(launch.grid, bits));
        unproven.map_or(Ok(()), |claim| Err(Miss::Claim(claim)))
    }
}

impl Miss {
    /// `compiled` is the program that the guard was made with.
    pub fn explain(&self, launch: &Launch, compiled: &Program) -> String {
        let kernel = compiled.kernel();
        let name = |param: usize| &kernel.params()[param].name;
        let place = |value: Value| {
            let location = kernel.producer(value).and_then(|inst| inst.span).map(|it| &kernel[it]);
            location.map_or(String::new(), |it| format!(" at {}:{}", it.file, it.line))
        };
        match *self {
            Self::Grid(limit) => {
                format!(
                    "no axis of the grid to be longer than {limit}, and it is {:?}",
                    launch.grid
                )
            }
            Self::Overlap(a, b) => format!("`{}` not to overlap `{}`", name(a), name(b)),
            Self::Range(StoredRange { value, low, high }) => {
                let wanted = if low == high { low.to_string() } else { format!("{low} to {high}") };
                format!("`{}` to be {wanted}, and it is {}", name(value), integer(launch, value))
            }
            Self::Multiple(StoredMultiple { value, of }) => match launch.args[value].buffer() {
                Some(_) => format!("`{}` to be aligned to {of} bytes", name(value)),
                None => {
                    let given = integer(launch, value);
                    format!("`{}` to be a multiple of {of}, and it is {given}", name(value))
                }
            },
            Self::Claim(Claim::Within { value, low, high }) => {
                format!("an index{} to stay within {low} to {high}", place(value))
            }
            Self::Claim(Claim::Aligned { value, zeros }) => {
                format!("a hinted value{} to be a multiple of {}", place(value), 1u64 << zeros)
            }
        }
    }
}

fn integer(launch: &Launch, param: usize) -> i128 {
    let element = launch.program.params()[param].element;
    element.storage().int_value(launch.bits(param))
}

/// By their numbers.
fn values(kernel: &Kernel) -> Vec<Value> {
    let mut values = kernel[Kernel::BODY].params.to_vec();
    for inst in kernel.walk(Kernel::BODY).into_iter().map(|inst| &kernel[inst]) {
        values.extend(&inst.results);
        values.extend(inst.blocks.iter().flat_map(|&block| &kernel[block].params));
    }
    values.sort();
    values
}
