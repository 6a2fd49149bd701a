//! Emits a pipelined loop, step by step as its [`Schedule`] says.

use tilecall_ir::{Inst, InstData};

use super::Lowering;
use super::ahead::Trip;
use super::control::Steps;
use super::ring::{Position, Ring, Upcoming};
use super::tiles::Tile;
use super::wgmma::{RegisterOperands, Running};
use crate::llvm::{IntPredicate, Val};
use crate::plan::{Age, Carried, Schedule, Step};

struct Loop<'a, 'c> {
    inst: Inst,
    data: &'a InstData,
    ring: Ring<'a>,
    schedule: &'a Schedule,
    steps: Steps<'c>,
}

/// What one iteration hands to the next.
#[derive(Clone)]
struct State<'c> {
    /// By [`Age`].
    positions: [Position<'c>; 2],
    /// The carried values. A deferred dot's place holds what it adds onto.
    carried: Vec<Val<'c>>,
    /// Each channel's own copies of them.
    producers: Vec<Vec<Val<'c>>>,
    /// The deferred dot's `a`. There is none before the first iteration.
    deferred: Option<Vec<Val<'c>>>,
}

impl<'c> State<'c> {
    fn flattened(&self) -> Vec<Val<'c>> {
        self.clone().values().map(|value| *value).collect()
    }

    fn with(&self, values: &[Val<'c>]) -> Self {
        let mut state = self.clone();
        state.values().zip(values).for_each(|(place, value)| *place = *value);
        state
    }

    fn values(&mut self) -> impl Iterator<Item = &mut Val<'c>> {
        let positions = self.positions.iter_mut().flat_map(|at| [&mut at.slot, &mut at.phase]);
        let lists = self.producers.iter_mut().chain(&mut self.deferred).flatten();
        positions.chain(&mut self.carried).chain(lists)
    }
}

struct Iteration<'c> {
    state: State<'c>,
    upcoming: Upcoming<'c>,
    has_previous: Val<'c>,
    running: Option<Running<'c>>,
    running_deferred: Option<Running<'c>>,
}

impl<'a, 'c> Lowering<'a, 'c> {
    pub(super) fn pipelined(&mut self, inst: Inst, steps: Steps<'c>) -> Vec<Val<'c>> {
        let (data, schedule) = (&self.kernel[inst], &self.plan.schedules[&inst]);
        let carried = self.read_all(&data.args[3..], &data.results);
        self.hoist_conversions(inst);
        let started = self.started.take();
        let ring = started.as_ref().map_or_else(|| self.ring(inst), |started| started.ring.clone());
        let looped = Loop { inst, data, ring, schedule, steps };
        let ring = &looped.ring;
        let producers = match &started {
            Some(started) => {
                self.prepare_addresses(ring);
                started.producers.clone()
            }
            None => self.open_ring(ring, steps, &data.args[3..]),
        };
        self.stage_postponed();
        // With `cp.async`, every iteration starts with a barrier anyway.
        if ring.pipeline.is_bulk() {
            self.settle_shared_writes();
        }
        let state =
            State { positions: self.first_positions(ring), carried, producers, deferred: None };
        let carried = match schedule.deferred {
            Some(second) => self.branch(self.f.is_nonzero(steps.trips), |this, runs| match runs {
                true => this.deferring(&looped, second, &state),
                false => state.carried.clone(),
            }),
            None => {
                let mut carried = self.iterations(&looped, steps, &state).carried;
                for dot in &schedule.overlapping {
                    let regs = &mut carried[self.carried_range(data, dot.position)];
                    regs.copy_from_slice(&self.await_wgmma(0, regs));
                }
                carried
            }
        };
        self.close_ring(ring);
        match started {
            Some(started) => self.restart_ring(started),
            None => self.release(ring.buffer),
        }
        carried
    }

    pub(super) fn carried_range(
        &self,
        looped: &InstData,
        position: usize,
    ) -> std::ops::Range<usize> {
        let size = |at: usize| self.plan.layout(self.kernel, looped.results[at]).len();
        let start = (0..position).map(size).sum();
        start..start + size(position)
    }

    fn iterations(&mut self, looped: &Loop, steps: Steps<'c>, state: &State<'c>) -> State<'c> {
        let last = self.repeat(steps, &state.flattened(), |this, index, left, values| {
            let has_previous = match state.deferred {
                Some(_) => this.f.bool(true),
                None => this.f.compare(IntPredicate::NE, left, steps.trips),
            };
            let upcoming = this.upcoming(&looped.ring, steps, index, left);
            let state = state.with(values);
            let steps = Steps { start: index, trips: left, ..steps };
            this.prefetch(&Trip { looped: looped.inst, steps, carried: state.carried.clone() });
            this.iteration(looped, (index, upcoming, has_previous), state).flattened()
        });
        state.with(&last)
    }

    /// Runs a loop of at least one trip, whose first has no deferred dot before it.
    fn deferring(
        &mut self,
        looped: &Loop<'a, 'c>,
        second: Carried,
        state: &State<'c>,
    ) -> Vec<Val<'c>> {
        let (steps, ring) = (looped.steps, &looped.ring);
        let first =
            (steps.start, self.upcoming(ring, steps, steps.start, steps.trips), self.f.bool(false));
        let state = self.scoped(|this| this.iteration(looped, first, state.clone()));
        let (start, trips) = (
            self.f.add(steps.start, steps.step),
            self.f.sub(steps.trips, self.f.like(steps.trips, 1)),
        );
        let mut state = self.iterations(looped, Steps { start, trips, ..steps }, &state);

        let running = self.issue_deferred(looped, second, &state);
        let range = self.carried_range(looped.data, second.position);
        state.carried[range].copy_from_slice(&self.finish_wgmma(running, 0).regs);
        state.carried
    }

    fn upcoming(
        &self,
        ring: &Ring,
        steps: Steps<'c>,
        index: Val<'c>,
        left: Val<'c>,
    ) -> Upcoming<'c> {
        let (f, lead) = (&self.f, self.f.like(left, i64::from(ring.pipeline.stages - 1)));
        let exists = f.compare(IntPredicate::UGT, left, lead);
        Upcoming { exists, index: f.add(index, f.mul(steps.step, lead)) }
    }

    fn iteration(
        &mut self,
        looped: &Loop,
        (index, upcoming, has_previous): (Val<'c>, Upcoming<'c>, Val<'c>),
        state: State<'c>,
    ) -> State<'c> {
        let (ring, schedule, now) = (&looped.ring, looped.schedule, state.positions[0]);
        let body = &self.kernel[ring.body];
        self.define_all(&body.params, &[&[index], &state.carried[..]].concat());
        self.show_slot(ring, now.slot);
        let mut it =
            Iteration { state, upcoming, has_previous, running: None, running_deferred: None };
        for &step in &schedule.opening {
            self.ring_step(looped, step, &mut it);
        }
        let insts: Vec<Inst> = schedule.insts.iter().map(|(inst, _)| *inst).collect();
        let mut lists = schedule.insts.iter().map(|(_, steps)| steps);
        self.sequence(ring.body, &insts, |this, inst| {
            for &step in lists.next().into_iter().flatten() {
                this.step(looped, inst, step, &mut it);
            }
        });
        let carried = self.read_all(&body.yields, &looped.data.results);
        State { positions: [self.next_position(ring, now), now], carried, ..it.state }
    }

    fn step(&mut self, looped: &Loop, inst: Inst, step: Step, it: &mut Iteration<'c>) {
        let (kernel, schedule) = (self.kernel, looped.schedule);
        match step {
            Step::Run => self.inst(inst),
            Step::Issue => {
                let operands = self.register_operands(inst);
                it.running = Some(self.issue_wgmma(inst, &operands));
                if let Some(second) = schedule.deferred.filter(|_| it.state.deferred.is_some()) {
                    it.running_deferred = Some(self.issue_deferred(looped, second, &it.state));
                }
            }
            Step::Finish | Step::Leave => {
                let running = it.running.take().expect("an issued dot");
                let tile = match step {
                    Step::Leave => running.accumulator,
                    _ => self.finish_wgmma(running, it.running_deferred.is_some().into()),
                };
                self.define(kernel[inst].results[0], tile);
            }
            Step::AwaitPrevious => drop(self.await_wgmma(1, &[])),
            Step::FinishDeferred => {
                if let Some((second, running)) = schedule.deferred.zip(it.running_deferred.take()) {
                    let tile = self.finish_wgmma(running, 0);
                    self.define(kernel[looped.ring.body].params[1 + second.position], tile);
                }
            }
            Step::Defer => {
                let RegisterOperands { a, accumulator } = self.register_operands(inst);
                it.state.deferred = Some(a);
                self.define(kernel[inst].results[0], accumulator);
            }
            Step::Acquire(_) | Step::Release(..) | Step::Refill(_) => {
                self.ring_step(looped, step, it)
            }
        }
    }

    fn ring_step(&mut self, looped: &Loop, step: Step, it: &mut Iteration<'c>) {
        let (ring, positions) = (&looped.ring, it.state.positions);
        let exists = |age: Age| if age == Age::Now { self.f.bool(true) } else { it.has_previous };
        match step {
            Step::Release(_, age) if self.f.known(exists(age)) == Some(0) => {}
            Step::Acquire(channel) => self.acquire(ring, channel, positions[Age::Now as usize]),
            Step::Release(channel, age) if ring.pipeline.is_bulk() => {
                if looped.schedule.is_loaded_from[channel] {
                    self.fence_for_wgmma();
                }
                self.release_slot(ring, channel, positions[age as usize].slot, exists(age));
            }
            // The barrier of the next acquisition serves for a slot that is released in time.
            Step::Release(_, Age::Now) => {}
            Step::Release(_, Age::Previous) => self.barrier(),
            Step::Refill(channel) => {
                let Position { slot, phase } = positions[Age::Previous as usize];
                let producer = &mut it.state.producers[channel];
                // The producer must not see this iteration's values, only its own.
                let consumer = self.scopes.pop();
                *producer = self.fill(ring, channel, it.upcoming, (slot, Some(phase)), producer);
                self.scopes.extend(consumer);
            }
            _ => unreachable!("{step:?} concerns an instruction"),
        }
    }

    fn issue_deferred(&mut self, looped: &Loop, second: Carried, state: &State<'c>) -> Running<'c> {
        let regs = &state.carried[self.carried_range(looped.data, second.position)];
        let accumulator = Tile::new(self.plan.working_layout(second.dot), regs);
        let operands =
            RegisterOperands { a: state.deferred.clone().unwrap_or_default(), accumulator };
        self.scoped(|this| {
            this.show_slot(&looped.ring, state.positions[Age::Previous as usize].slot);
            this.issue_wgmma(second.dot, &operands)
        })
    }
}
