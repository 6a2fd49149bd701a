//! Loops and branches: the kernel's own, and those that walk over tiles.

use std::mem::offset_of;
use std::ops::Range;

use tilecall_ir::{Block, Definition, Inst, InstData, Value};

use super::lower::{Known, Lowering, Place};
use super::prefetch::Progress;
use super::run::{CANCELLED, FUEL, Frame, Request};
use crate::llvm::simd::{Kind, Label, V};

const MOST_LOOPS_IN_A_ROW: u32 = 16;

pub type Carried<'e> = Vec<V<'e>>;

/// A loop over a tile, whose body is being emitted.
pub struct OpenLoop<'e> {
    pub counter: V<'e>,
    /// The block before it, which is left open for what the body finds that it can do once.
    preheader: Label,
    known: Known<'e>,
}

/// Gives the values that a branch or an iteration ends with.
type Arm<'a, 'e> = &'a mut dyn FnMut(&mut Lowering<'e>) -> Vec<V<'e>>;
type Iteration<'a, 'e> = &'a mut dyn FnMut(&mut Lowering<'e>, V<'e>, &[V<'e>]) -> Vec<V<'e>>;

impl<'e> Lowering<'e> {
    /// Emits code that may be skipped, so that nothing after it relies on what it computes.
    fn scoped<T>(&mut self, emit: impl FnOnce(&mut Self) -> T) -> T {
        let known = self.known.clone();
        let result = emit(self);
        self.known = known;
        result
    }

    /// A loop over a constant range, with a 64-bit counter, that carries `state`.
    pub fn repeat(
        &mut self,
        range: Range<u32>,
        state: &[V<'e>],
        body: Iteration<'_, 'e>,
    ) -> Vec<V<'e>> {
        let [start, end] = [range.start, range.end].map(|it| self.e.int(64, it.into()));
        self.repeat_between(start..end, state, body)
    }

    /// A loop over any range, which may be empty.
    pub fn repeat_between(
        &mut self,
        Range { start, end }: Range<V<'e>>,
        state: &[V<'e>],
        body: Iteration<'_, 'e>,
    ) -> Vec<V<'e>> {
        match start.as_constant().zip(end.as_constant()) {
            Some((start, end)) if end <= start => state.to_vec(),
            Some((first, end)) if end == first + 1 => body(self, start, state),
            Some(_) => self.repeat_at_least_once(start..end, state, body),
            None => self.either(
                start.below(end),
                &mut |this| this.repeat_at_least_once(start..end, state, body),
                &mut |_| state.to_vec(),
            ),
        }
    }

    fn repeat_at_least_once(
        &mut self,
        Range { start, end }: Range<V<'e>>,
        state: &[V<'e>],
        body: Iteration<'_, 'e>,
    ) -> Vec<V<'e>> {
        let e = self.e;
        self.loops_in_a_row += 1;
        let (preheader, entry, top, after) = (e.here(), e.label(), e.label(), e.label());
        e.enter(entry);
        e.jump(top);
        e.enter(top);
        let (counter, state) = (e.phis(&[start], entry), e.phis(state, entry));
        self.loops.push(OpenLoop { counter: counter[0], preheader, known: self.known.clone() });
        let next = self.scoped(|this| body(this, counter[0], &state));
        let count = counter[0] + 1;
        e.add_incoming(&counter, &[count], e.here());
        e.add_incoming(&state, &next, e.here());
        e.branch(count.below(end), top, after);
        e.enter(self.loops.pop().expect("the loop is open").preheader);
        e.jump(entry);
        e.enter(after);
        next
    }

    /// Emits code before the innermost loop over a tile. It must use nothing from that loop.
    pub fn before_loop<T>(&mut self, emit: impl FnOnce(&mut Self) -> T) -> T {
        let inside = self.e.here();
        let mut open = self.loops.pop().expect("a loop is open");
        self.e.enter(open.preheader);
        std::mem::swap(&mut self.known, &mut open.known);
        let result = emit(self);
        std::mem::swap(&mut self.known, &mut open.known);
        self.loops.push(OpenLoop { preheader: self.e.here(), ..open });
        self.e.enter(inside);
        result
    }

    pub fn either(
        &mut self,
        condition: V<'e>,
        then: Arm<'_, 'e>,
        otherwise: Arm<'_, 'e>,
    ) -> Vec<V<'e>> {
        let e = self.e;
        let (first, second, after) = (e.label(), e.label(), e.label());
        e.branch(condition, first, second);
        let mut arm = |label, emit: Arm<'_, 'e>| {
            e.enter(label);
            let values = self.scoped(emit);
            e.jump(after);
            (values, e.here())
        };
        let (a, b) = (arm(first, then), arm(second, otherwise));
        e.enter(after);
        let merged = e.phis(&a.0, a.1);
        e.add_incoming(&merged, &b.0, b.1);
        merged
    }

    /// A branch whose arms give no values.
    pub fn branch(
        &mut self,
        condition: V<'e>,
        then: &mut dyn FnMut(&mut Self),
        otherwise: &mut dyn FnMut(&mut Self),
    ) {
        let run = |this: &mut Self, arm: &mut dyn FnMut(&mut Self)| {
            arm(this);
            Vec::new()
        };
        self.either(condition, &mut |this| run(this, then), &mut |this| run(this, otherwise));
    }

    pub fn when(&mut self, condition: V<'e>, body: &mut dyn FnMut(&mut Self)) {
        self.branch(condition, body, &mut |_| {});
    }

    pub fn conditional(&mut self, inst: &InstData) {
        let (kernel, condition) = (self.kernel, self.scalar(inst.condition()));
        let buffers: Vec<Option<V>> = inst
            .results
            .iter()
            .map(|&it| (self.size(it) > 1).then(|| self.destination(it)))
            .collect();
        let arm = |this: &mut Self, block: Block| {
            this.block(block);
            let yields = kernel[block].yields.iter().zip(&buffers);
            let hand_over = |(&value, &buffer): (&Value, &Option<V<'e>>)| match buffer {
                Some(buffer) => {
                    this.copy(buffer, value);
                    buffer
                }
                None => this.scalar(value),
            };
            yields.map(hand_over).collect()
        };
        let (then, otherwise) = (inst.blocks[0], inst.blocks[1]);
        let merged = self.either(condition, &mut |it| arm(it, then), &mut |it| arm(it, otherwise));
        self.bind(&inst.results, &merged);
    }

    pub fn for_loop(&mut self, id: Inst) {
        let inst = &self.kernel[id];
        let (e, body) = (self.e, inst.blocks[0]);
        let (index, params) = self.kernel[body].params.split_first().expect("an index");
        let [start, stop, step] = inst.bounds().map(|bound| self.scalar(bound));
        // Counting the distance that is left cannot overflow, as stepping past `stop` could.
        let signed = self.dtype(*index).is_signed();
        let before = |a: V<'e>, b| if signed { a.less(b) } else { a.below(b) };
        let descends = before(step, step.like(0));
        let (low, high) = (descends.select(stop, start), descends.select(start, stop));
        let stride = descends.select(step.like(0) - step, step);
        let distance = (before(low, high) & step.differs(0)).select(high - low, 0);

        let state = self.enter_loop(inst.inits());
        let (entry, top, inside, after) = (e.here(), e.label(), e.label(), e.label());
        e.jump(top);
        e.enter(top);
        let (counters, state) = (e.phis(&[start, distance], entry), e.phis(&state, entry));
        e.branch(counters[1].differs(0), inside, after);
        e.enter(inside);
        let (is_first, is_last) = (counters[1].equals(distance), !counters[1].above(stride));
        self.progress.insert(body, Progress { is_first, is_last, store: self.store_after(id) });
        self.places.insert(*index, Place::Register(counters[0]));
        let next = self.iterate(body, params, &state);
        let stepped = [counters[0] + step, counters[1].apply("usub.sat", &[stride])];
        e.add_incoming(&counters, &stepped, e.here());
        e.add_incoming(&state, &next, e.here());
        e.jump(top);
        e.enter(after);
        self.bind(&inst.results, &state);
    }

    pub fn while_loop(&mut self, inst: &InstData, is_wait: bool) {
        let (e, kernel, test, body) = (self.e, self.kernel, inst.blocks[0], inst.blocks[1]);
        let state = self.enter_loop(&inst.args);
        let wait = is_wait.then(|| self.begin_wait());
        let (entry, top, inside, after) = (e.here(), e.label(), e.label(), e.label());
        e.jump(top);
        e.enter(top);
        let state = e.phis(&state, entry);
        self.bind(&kernel[test].params, &state);
        self.sign(&kernel[test].params);
        self.block(test);
        e.branch(self.scalar(kernel[test].yields[0]), inside, after);
        e.enter(inside);
        let next = self.iterate(body, &kernel[body].params, &state);
        if let Some(wait) = wait {
            self.end_turn(wait, inst.span);
        }
        e.add_incoming(&state, &next, e.here());
        e.jump(top);
        e.enter(after);
        if is_wait {
            self.end_wait();
        }
        self.bind(&inst.results, &state);
    }

    /// A loop's state is each carried scalar or tile's buffer, and then a spare buffer per tile.
    fn enter_loop(&mut self, initial: &[Value]) -> Vec<V<'e>> {
        let (mut state, mut spares) = (Vec::new(), Vec::new());
        for &value in initial {
            if self.size(value) == 1 {
                state.push(self.scalar(value));
                continue;
            }
            let [buffer, spare] =
                [(); 2].map(|()| self.allocate(self.dtype(value), self.size(value)));
            self.copy(buffer, value);
            state.push(buffer);
            spares.push(spare);
        }
        state.extend(spares);
        state
    }

    fn bind(&mut self, values: &[Value], state: &[V<'e>]) {
        for (&value, &held) in values.iter().zip(state) {
            let is_tile = self.size(value) > 1;
            self.places
                .insert(value, if is_tile { Place::Scratch(held) } else { Place::Register(held) });
        }
    }

    /// Each tile's next value goes into its spare buffer, and the two then change roles.
    fn iterate(&mut self, body: Block, params: &[Value], state: &[V<'e>]) -> Vec<V<'e>> {
        let (kernel, mut next) = (self.kernel, state.to_vec());
        let yields = &kernel[body].yields;
        self.bind(params, state);
        let tiles: Vec<usize> = (0..params.len()).filter(|&at| self.size(params[at]) > 1).collect();
        for (&at, spare) in tiles.iter().zip(params.len()..) {
            let Definition::Result(inst, _) = kernel.definition(yields[at]) else {
                next.swap(at, spare);
                continue;
            };
            let is_local = self.plan.structure.block_of(inst) == body;
            let accumulates = kernel[inst].as_dot().is_some_and(|dot| dot.acc == params[at])
                && self.plan.structure.use_count(params[at]) == 1;
            if !(is_local && accumulates) {
                next.swap(at, spare);
            }
            if is_local {
                self.destinations.insert(yields[at], next[at]);
            }
        }
        self.block(body);
        for (at, &value) in yields.iter().enumerate() {
            if self.size(value) == 1 {
                next[at] = self.scalar(value);
            } else if self.places.get(&value) != Some(&Place::Scratch(next[at])) {
                self.copy(next[at], value);
            }
        }
        self.known.clear();
        self.loops_in_a_row += 1;
        self.poll(self.plan.work(body));
        next
    }

    /// LLVM looks for each loop's guards behind all the loops before it, as far as a point where
    /// two paths meet. That takes quadratic time in an unrolled kernel. A poll is such a point.
    pub fn end_long_row_of_loops(&mut self) {
        if self.loops_in_a_row >= MOST_LOOPS_IN_A_ROW && self.loops.is_empty() {
            self.loops_in_a_row = 0;
            self.poll(1);
        }
    }

    /// Asks whether to stop, once enough work has passed for that to cost little.
    fn poll(&mut self, work: u64) {
        let (e, fuel) = (self.e, self.frame(offset_of!(Frame, fuel)));
        let left = fuel.load(Kind::Int(64), 1) - work;
        fuel.store(left);
        self.when(left.less(0).expect(false), &mut |this| {
            fuel.store(e.int(64, FUEL as u64));
            this.stop_if_asked(Request::Poll);
        });
    }

    pub fn stop_if_asked(&mut self, request: Request) {
        let (e, stop, resume) = (self.e, self.e.label(), self.e.label());
        e.branch(self.request(request, e.param(2)).differs(0), stop, resume);
        e.enter(stop);
        e.leave(e.index(CANCELLED));
        e.enter(resume);
    }
}
