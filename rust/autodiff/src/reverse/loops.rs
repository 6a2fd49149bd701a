//! The adjoints of loops.
//!
//! An iteration's adjoints may need its *state*: the carried values that are neither sums nor in
//! closed form. A tape of every state would give attention a memory in the square of its length. So a
//! loop that runs backwards is split into segments, and those into shorter ones, down to single
//! iterations. Each finds its first state by running on from that of the segment around it:
//!
//! ```text
//! for segment in 48, 32, 16, 0:                  a = run(first state, 0..segment)
//!     for part in segment + (12, 8, 4, 0):       b = run(a, segment..part)
//!         for trip in part + (3, 2, 1, 0):       transpose the body at run(b, part..trip)
//! ```
//!
//! These *checkpoints* are plain values, one for each level. Kept in scratch memory they would spare
//! the copies of the body, but would need a known grid, and could not be differentiated again. The
//! outermost level takes its checkpoints from a tape instead, if the budget allows one.

use tilecall_ir::{BinaryOp, Inst, Value, Values};

use super::Reverse;
use crate::Result;
use crate::rewrite::Rewrite;
use crate::structure::for_loop;

/// A segment has about this many parts, unless that would take more than so many levels.
const PARTS: u64 = 4;
const MOST_LEVELS: u32 = 4;
/// What a loop of unknown length is split for. Any length is right.
const USUAL_TRIPS: u64 = 4096;

struct Loop {
    id: Inst,
    /// The adjoint of each sum, which is the same in every iteration.
    seeds: Vec<Option<Value>>,
    /// The slots whose adjoints pass from one iteration to the one before.
    chained: Vec<usize>,
    captured: Vec<Value>,
    /// The slots of the state.
    state: Vec<usize>,
}

fn of_slots(values: &[Value], slots: &[usize]) -> Vec<Value> {
    slots.iter().map(|&slot| values[slot]).collect()
}

/// The length of each level's segments, for so many iterations. The last is 1.
fn segment_lengths(trips: u64) -> Vec<u64> {
    let levels = (1..MOST_LEVELS).find(|&it| PARTS.pow(it) >= trips).unwrap_or(MOST_LEVELS);
    let parts = (1u64..).find(|parts| parts.pow(levels) >= trips).expect("powers have no bound");
    (0..levels).rev().map(|level| parts.pow(level)).collect()
}

impl Reverse<'_> {
    pub(super) fn for_loop(&mut self, id: Inst) -> Result {
        let subject = self.problem.subject;
        let (kernel, structure) = (&subject.kernel, &subject.structure);
        let (it, results) = (for_loop(kernel, id), &kernel[id].results);
        let (mut sums, others): (Vec<usize>, Vec<usize>) =
            (0..results.len()).partition(|&slot| structure.is_sum(kernel, id, slot));
        sums.retain(|&slot| self.is_active(results[slot]));
        let (mut chained, mut state) = (others.clone(), others);
        chained.retain(|&slot| self.is_active(results[slot]));
        state.retain(|&slot| structure.induction(kernel, id, slot).is_none());
        let mut seeds = vec![None; results.len()];
        sums.iter().for_each(|&slot| seeds[slot] = Some(self.take_or_zeros(results[slot])));
        let captured = self.captured(id);
        let before = self.take_all(&[of_slots(results, &chained), captured.clone()].concat());

        let is_ordered = !chained.is_empty()
            || subject.accesses_in(id).any(|(_, array)| self.routes[array].is_ordered());
        let interval = self.tapes.interval(id, &of_slots(it.carried, &state));
        let walk = Loop { id, seeds, chained, captured, state };
        let earlier_sinks = self.sinks.len();
        let after = match is_ordered {
            true => self.backwards(&walk, interval, &before)?,
            false => self.forwards(&walk, interval == Some(1), &before)?,
        };
        self.sinks[earlier_sinks..].iter_mut().for_each(|sink| sink.is_reversed |= is_ordered);

        self.set_all(&walk.captured, &after[walk.chained.len()..]);
        for (&slot, &adjoint) in walk.chained.iter().zip(&after) {
            self.add_adjoint(it.inits[slot], adjoint);
        }
        for slot in sums {
            self.adjoints.remove(&it.carried[slot]);
            walk.seeds[slot].iter().for_each(|&adjoint| self.add_adjoint(it.inits[slot], adjoint));
        }
        Ok(())
    }

    /// A loop whose active slots are sums, and whose accesses do not depend on each other, keeps its
    /// own order and bounds. So it can carry its state, but only with a tape can it be regridded.
    fn forwards(&mut self, walk: &Loop, is_taped: bool, adjoints: &[Value]) -> Result<Values> {
        let (kernel, bounds) = (self.copier.source, self.bounds(walk.id));
        let it = for_loop(kernel, walk.id);
        let kept = if is_taped { &[][..] } else { &walk.state };
        let inits = [adjoints, &self.copier.get_all(&of_slots(it.inits, kept))].concat();
        let open = self.copier.out.open_for(bounds, &inits);
        let (index, (own, state)) = (open.params[0], open.params[1..].split_at(adjoints.len()));
        let state = if is_taped { self.saved_state(walk, index, 1) } else { state.into() };
        let mut yields = self.iteration(walk, index, &state, own)?;
        yields.extend(self.copier.get_all(&of_slots(it.yields, kept)));
        self.copier.out.span = kernel[walk.id].span;
        Ok(self.copier.out.close_for(open, bounds, &inits, &yields)[..adjoints.len()].into())
    }

    /// `interval` is how far apart a tape's checkpoints are, if there is one.
    fn backwards(
        &mut self,
        walk: &Loop,
        interval: Option<u64>,
        adjoints: &[Value],
    ) -> Result<Values> {
        let bounds = self.bounds(walk.id);
        let all = [self.copier.out.zeros_like(bounds[0]), self.copier.out.trip_count(bounds)];
        let Some(interval) = interval else {
            let trips = self.problem.footprint.most_trips(walk.id).unwrap_or(USUAL_TRIPS);
            let inits = for_loop(self.copier.source, walk.id).inits;
            let state = self.copier.get_all(&of_slots(inits, &walk.state));
            return self.segments(walk, &segment_lengths(trips), all, Some(&state), adjoints);
        };
        let mut lengths = [vec![interval], segment_lengths(interval)].concat();
        lengths.dedup();
        self.segments(walk, &lengths, all, None, adjoints)
    }

    /// Transposes the iterations from number `first` to before `end`, last first. `state` is that of
    /// the first, unless each segment's is on a tape.
    fn segments(
        &mut self,
        walk: &Loop,
        lengths: &[u64],
        [first, end]: [Value; 2],
        state: Option<&[Value]>,
        adjoints: &[Value],
    ) -> Result<Values> {
        let (out, shorter) = (&mut self.copier.out, &lengths[1..]);
        let [zero, one, length] = [0, 1, lengths[0]].map(|it| out.integer_like(first, it as i64));
        let count = out.trip_count([first, end, length]);
        let open = out.open_for([zero, count, one], adjoints);
        let last = out.binary(BinaryOp::Sub, count, one);
        let earlier = out.binary(BinaryOp::Sub, last, open.params[0]);
        let skipped = out.mul(earlier, length);
        let trip = out.add(first, skipped);
        let index = self.index(walk, trip);
        let state = match state {
            Some(state) => self.rerun(walk, [first, trip, one], state),
            None => self.saved_state(walk, index, lengths[0]),
        };
        let yields = if shorter.is_empty() {
            self.iteration(walk, index, &state, &open.params[1..])?
        } else {
            let out = &mut self.copier.out;
            let left = out.binary(BinaryOp::Sub, end, trip);
            let taken = out.binary(BinaryOp::Min, left, length);
            let segment = [trip, out.add(trip, taken)];
            self.segments(walk, shorter, segment, Some(&state), &open.params[1..])?
        };
        // A remark is made for a loop that has one of its own line inside, as only a rerun should be.
        self.copier.out.span = self.copier.source[walk.id].span.filter(|_| shorter.is_empty());
        Ok(self.copier.out.close_for(open, [zero, count, one], adjoints, &yields))
    }

    /// The index of the iteration with this number.
    fn index(&mut self, walk: &Loop, trip: Value) -> Value {
        let [start, _, step] = self.bounds(walk.id);
        let distance = self.copier.out.mul(trip, step);
        self.copier.out.add(start, distance)
    }

    fn saved_state(&mut self, walk: &Loop, index: Value, interval: u64) -> Values {
        let it = for_loop(self.copier.source, walk.id);
        self.copier.bind(it.index, index);
        let load =
            |value| self.tapes.load_checkpoint(&mut self.copier, &mut self.plan, value, interval);
        let state = of_slots(it.carried, &walk.state).into_iter().map(load);
        state.collect::<Option<_>>().expect("the interval is one that fits")
    }

    /// The state after the iterations with this range of numbers.
    fn rerun(&mut self, walk: &Loop, trips: [Value; 3], state: &[Value]) -> Values {
        let source = self.copier.source;
        let open = self.copier.out.open_for(trips, state);
        let index = self.index(walk, open.params[0]);
        self.enter_iteration(walk.id, index, &walk.state, &open.params[1..]);
        let yields = of_slots(&self.inline(for_loop(source, walk.id).body), &walk.state);
        self.copier.out.span = source[walk.id].span;
        self.copier.out.close_for(open, trips, state, &yields)
    }

    /// Passes the adjoints of the chained slots and of the captured values through one iteration.
    fn iteration(
        &mut self,
        walk: &Loop,
        index: Value,
        state: &[Value],
        adjoints: &[Value],
    ) -> Result<Values> {
        let it = for_loop(self.copier.source, walk.id);
        let (of_chained, of_captured) = adjoints.split_at(walk.chained.len());
        let mut seeds = walk.seeds.clone();
        walk.chained.iter().zip(of_chained).for_each(|(&slot, &it)| seeds[slot] = Some(it));
        self.set_all(&walk.captured, of_captured);
        self.enter_iteration(walk.id, index, &walk.state, state);
        self.block(it.body, &seeds)?;
        Ok(self.take_all(&[of_slots(it.carried, &walk.chained), walk.captured.clone()].concat()))
    }
}
