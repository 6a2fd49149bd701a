//! Work for a loop's next iteration: see [`crate::plan::Prefetch`] and [`HeadStart`].

use tilecall_ir::{Block, DType, Inst};

use super::Lowering;
use super::control::Steps;
use super::ring::Ring;
use crate::llvm::{IntPredicate, Val};
use crate::plan::{HeadStart, Slice};

/// One iteration of a `for`.
#[derive(Clone)]
pub struct Trip<'c> {
    pub looped: Inst,
    /// Those that remain, from this one on.
    pub steps: Steps<'c>,
    pub carried: Vec<Val<'c>>,
}

/// A ring whose first copies were made before the iteration `trip` of the loop around it.
pub struct Started<'a, 'c> {
    pub ring: Ring<'a>,
    pub producers: Vec<Vec<Val<'c>>>,
    pub trip: Trip<'c>,
}

impl<'a, 'c> Lowering<'a, 'c> {
    /// Call this before the iteration defines anything.
    pub(super) fn prefetch(&mut self, trip: &Trip<'c>) {
        let Some(prefetch) = self.plan.prefetches.get(&trip.looped) else { return };
        let mut is_due = self.has_next(trip);
        if let Some(most) = prefetch.most_programs {
            let most = self.f.constant(DType::U64, most);
            is_due = self.f.both(is_due, self.f.compare(IntPredicate::ULE, self.grid_size(), most));
        }
        self.only_if(is_due, |this| {
            this.run_slice(&prefetch.slice, trip, true);
            for &(load, layout) in &prefetch.loads {
                let owns = this.owns(&layout);
                for piece in this.vectors(load, layout, 0) {
                    let ((address, offset), f) = (piece.address, &this.f);
                    let text = format!("prefetch.global.L2 [$0+{offset}];");
                    f.guarded(f.both(owns, piece.mask), &text, &[], &[address]);
                }
            }
        });
    }

    /// Runs a loop around one with a head start. `first` is its first iteration.
    pub(super) fn loop_with_head_start(&mut self, first: Trip<'c>) -> Vec<Val<'c>> {
        let (looped, data) = (first.looped, &self.kernel[first.looped]);
        let ring = self.ring(self.plan.head_starts[&looped].inner);
        let mut producers = self.start_ring(&ring, &first, false);
        self.prepare_loop(looped);
        let (count, state) = (first.carried.len(), [first.carried, producers.concat()].concat());
        let mut regs = self.repeat(first.steps, &state, |this, index, left, state| {
            let (carried, ahead) = state.split_at(count);
            producers.iter_mut().flatten().zip(ahead).for_each(|(place, value)| *place = *value);
            let steps = Steps { start: index, trips: left, ..first.steps };
            let trip = Trip { looped, steps, carried: carried.to_vec() };
            this.started = Some(Started { ring: ring.clone(), producers, trip });
            let next = this.run(data.blocks[0], &[&[index], carried].concat(), &data.results);
            this.settle_shared_writes();
            [next, this.started.take().expect("the next run's start").producers.concat()].concat()
        });
        self.release(ring.buffer);
        regs.truncate(count);
        regs
    }

    /// Call this in the outer loop's own scope, once the inner loop has ended.
    pub(super) fn restart_ring(&mut self, mut started: Started<'a, 'c>) {
        let current = self.scopes.pop();
        started.producers = self.start_ring(&started.ring, &started.trip, true);
        self.scopes.extend(current);
        self.started = Some(started);
    }

    /// Opens the ring for the outer iteration `trip`, or for the next, if there is such a one.
    fn start_ring(&mut self, ring: &Ring, trip: &Trip<'c>, is_next: bool) -> Vec<Vec<Val<'c>>> {
        let HeadStart { inner, slice } = &self.plan.head_starts[&trip.looped];
        let exists =
            if is_next { self.has_next(trip) } else { self.f.is_nonzero(trip.steps.trips) };
        let (args, mut producers) = (&self.kernel[*inner].args, Vec::<Vec<Val>>::new());
        let merged = self.branch(exists, |this, taken| {
            if !taken {
                return producers
                    .concat()
                    .iter()
                    .map(|x: &Val| x.get_type().const_zero())
                    .collect();
            }
            this.run_slice(slice, trip, is_next);
            let steps = this.steps(&args[..3]);
            producers = this.open_ring(ring, steps, &args[3..]);
            producers.concat()
        });
        producers.iter_mut().flatten().zip(merged).for_each(|(place, value)| *place = value);
        producers
    }

    fn has_next(&self, trip: &Trip<'c>) -> Val<'c> {
        let left = trip.steps.trips;
        self.f.compare(IntPredicate::UGT, left, self.f.like(left, 1))
    }

    /// Defines the slice's values as they are in `trip`, or in the iteration after it.
    fn run_slice(&mut self, slice: &Slice, trip: &Trip<'c>, is_next: bool) {
        let data = &self.kernel[trip.looped];
        let body = data.blocks[0];
        let own = slice.carried.iter().map(|&at| &trip.carried[self.carried_range(data, at)]);
        let (mut index, mut state): (_, Vec<Val>) =
            (trip.steps.start, own.flatten().copied().collect());
        if is_next && !state.is_empty() {
            state = self.scoped(|this| {
                this.enter_slice(slice, body, index, &state);
                this.slice_yields(slice, body)
            });
        }
        if is_next {
            index = self.f.add(index, trip.steps.step);
        }
        self.enter_slice(slice, body, index, &state);
    }

    /// Runs a slice of `body` for the iteration `index`, in which its carried values are `state`.
    pub(super) fn enter_slice(
        &mut self,
        slice: &Slice,
        body: Block,
        index: Val<'c>,
        state: &[Val<'c>],
    ) {
        let params = &self.kernel[body].params;
        self.define_scalar(params[0], index);
        self.define_all(&slice.pick(&params[1..]), state);
        slice.insts.iter().for_each(|&inst| self.inst(inst));
    }

    /// The `state` of the iteration after the one that was entered.
    pub(super) fn slice_yields(&mut self, slice: &Slice, body: Block) -> Vec<Val<'c>> {
        let body = &self.kernel[body];
        self.read_all(&slice.pick(&body.yields), &slice.pick(&body.params[1..]))
    }
}
