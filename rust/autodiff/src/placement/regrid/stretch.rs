//! Lets one program own the tiles of several successive iterations.
//!
//! A matmul's tiles are short along the axis that it sums over, and a gradient with such tiles reads
//! its operands too often. They are made longer by lengthening their ranges. That is right if moving
//! on by an iteration does to every value what moving on by a tile's length does to it:
//!
//! ```text
//! value(trip + 1, lane) = value(trip, lane + length) + drift
//! ```
//!
//! Sums and multiples of integers may drift, as long as the drifts cancel before anything else
//! uses them.

use rustc_hash::{FxHashMap, FxHashSet};
use tilecall_ir::{BinaryOp, Definition, InstData, Kernel, Op, Value};

use super::groups::Region;
use super::view::View;
use super::{has_more_dots, is_crowded};
use crate::launch::Launch;
use crate::numbers::number;
use crate::placement::Sink;
use crate::structure::{Structure, is_move};

/// The most that an axis is stretched to. It is half that if other dots' results need registers too.
const LENGTH: u32 = 256;
/// The most elements of a program's sums.
const ELEMENTS: usize = 1 << 15;
/// Long groups are not merged into fewer than this, which keep a GPU busy.
const PROGRAMS: usize = 128;
const SHORT_GROUP: usize = 4;

pub(super) struct Stretch<'a> {
    pub launch: &'a Launch,
    pub kernel: &'a Kernel,
    pub structure: &'a Structure,
}

impl Stretch<'_> {
    /// The stretched view of the sinks, which are by region, and the groups that are then left.
    pub fn find(&self, sinks: &[Vec<&Sink>], regions: &[Region]) -> Option<(View, Vec<Region>)> {
        let (kernel, all) = (self.kernel, || sinks.iter().flatten());
        let ty = kernel.ty(all().next()?.adjoint);
        let is_product = |sink: &&Sink| {
            let is_dot = kernel.producer(sink.adjoint).is_some_and(|it| it.as_dot().is_some());
            is_dot && kernel.ty(sink.adjoint) == ty && ty.rank() == 2
        };
        (all().all(is_product) && !is_crowded(kernel, &sinks[0])).then_some(())?;
        let length = if has_more_dots(kernel, &sinks[0]) { LENGTH / 2 } else { LENGTH };
        let options = [8, 4, 2].into_iter().flat_map(|times| [(0, times), (1, times)]);
        let mut options = options.filter(|&(axis, times)| {
            (2..=length / times).contains(&ty.shape[axis])
                && ty.size() * times as usize * sinks[0].len() <= ELEMENTS
        });
        options.find_map(|(axis, times)| {
            let view = View { stretch: Some((axis, times)), ..View::default() };
            let mut known = FxHashMap::default();
            let mut values = all().flat_map(|sink| {
                let own = [sink.pointer, sink.mask, sink.adjoint].map(|value| (value, view));
                own.into_iter().chain([(sink.loaded, view.of_loaded(sink))])
            });
            values
                .all(|(value, view)| self.drift(value, view, &mut known) == Some(0))
                .then_some(())?;
            Some((view, merged(regions, times)?))
        })
    }

    fn drift(
        &self,
        value: Value,
        view: View,
        known: &mut FxHashMap<(Value, View), Option<i64>>,
    ) -> Option<i64> {
        if let Some(&drift) = known.get(&(value, view)) {
            return drift;
        }
        let (kernel, block) = (self.kernel, self.structure.block_of(self.kernel, value));
        let drift = match kernel.definition(value) {
            _ if !self.structure.repeats(kernel, block) && view.stretch.is_none() => Some(0),
            Definition::Result(inst, _) if kernel[inst].blocks.is_empty() => {
                self.drift_of(&kernel[inst], View { is_transposed: false, ..view }, known)
            }
            Definition::Param(_, 0) => {
                self.integer(kernel.as_for(self.structure.owner(block)?)?.step)
            }
            _ => None,
        };
        known.insert((value, view), drift);
        drift
    }

    fn drift_of(
        &self,
        inst: &InstData,
        view: View,
        known: &mut FxHashMap<(Value, View), Option<i64>>,
    ) -> Option<i64> {
        let kernel = self.kernel;
        let drifts = inst.args.iter().enumerate().map(|(position, &arg)| {
            self.drift(arg, view.of_operand(kernel, inst, position)?, known)
        });
        let drifts = drifts.collect::<Option<Vec<i64>>>()?;
        let ty = kernel.ty(inst.result());
        let is_wide = ty.element.storage().is_int() && ty.element.storage().bits() >= 32;
        match (&inst.op, &drifts[..]) {
            (Op::Arange { .. }, _) if view.stretch.is_some() => Some(-i64::from(ty.shape[0])),
            _ if drifts.iter().all(|&drift| drift == 0) => Some(0),
            (Op::Compare(_), &[a, b]) if a == b => Some(0),
            _ if !is_wide => None,
            (op, &[drift]) if is_move(inst) || matches!(op, Op::Cast(_) | Op::Hint(..)) => {
                Some(drift)
            }
            (Op::AddPtr | Op::Binary(BinaryOp::Add), &[a, b]) => a.checked_add(b),
            (Op::Binary(BinaryOp::Sub), &[a, b]) => a.checked_sub(b),
            (Op::Binary(BinaryOp::Mul), &[a, 0]) => a.checked_mul(self.integer(inst.sides()[1])?),
            (Op::Binary(BinaryOp::Mul), &[0, b]) => b.checked_mul(self.integer(inst.sides()[0])?),
            (Op::Binary(BinaryOp::Div), _) if self.is_trip(inst) => Some(1),
            _ => None,
        }
    }

    fn integer(&self, value: Value) -> Option<i64> {
        number(self.launch, self.kernel, value).map(|it| it as i64)
    }

    /// Whether a division is `(index - start) / step`.
    fn is_trip(&self, division: &InstData) -> bool {
        let block = self.structure.block_of(self.kernel, division.result());
        let it = self.structure.around(block).find_map(|inst| self.kernel.as_for(inst));
        let [dividend, divisor] = division.sides();
        it.zip(self.kernel.producer(dividend)).is_some_and(|(it, distance)| {
            distance.op == Op::Binary(BinaryOp::Sub)
                && distance.sides() == [it.index, it.start]
                && divisor == it.step
        })
    }
}

/// The groups that begin a run of this many, if each is followed by the same programs' next trips.
fn merged(regions: &[Region], times: u32) -> Option<Vec<Region>> {
    let groups = regions[0].members.len();
    let later = |group: usize, trips: u32| {
        let members =
            |region: &Region| region.members[group].iter().map(|it| it + trips as i32).collect();
        regions.iter().map(members).collect::<Vec<Vec<i32>>>()
    };
    let all = FxHashSet::from_iter((0..groups).map(|group| later(group, 0)));
    let begins_run = |&group: &usize| {
        regions.iter().all(|region| {
            let mut trips =
                region.members[group].iter().map(|&member| member as u32 % region.trips);
            trips.all(|trip| trip % times == 0 && trip + times <= region.trips)
        })
    };
    let firsts = Vec::from_iter((0..groups).filter(begins_run));
    let is_run = |&first: &usize| (1..times).all(|trips| all.contains(&later(first, trips)));
    let are_short = regions.iter().flat_map(|it| &it.members).all(|it| it.len() <= SHORT_GROUP);
    let fits = firsts.len() * times as usize == groups && (firsts.len() >= PROGRAMS || are_short);
    (fits && firsts.iter().all(is_run)).then(|| regions.iter().map(|it| it.only(&firsts)).collect())
}
