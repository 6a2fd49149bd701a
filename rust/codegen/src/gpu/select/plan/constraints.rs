//! States what each instruction wants of layouts, for [`super::assign`] to settle.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};
use tilecall_ir::{Inst, Kernel, Op, Value};
use tilecall_passes::bits_of;

use super::assign::{Groups, Link, Node, Work};
use super::dots::{Dot, Unit};
use super::views::Source;
use super::{Analyses, Fetched};
use crate::layout::{BitMatrix, Direction, Layout, Side, axis_bits};

struct Constraints<'a> {
    cx: &'a Analyses<'a>,
    groups: Groups,
    dots: &'a FxHashMap<Inst, Dot>,
    fetched: &'a Fetched,
}

pub fn assign_layouts(
    cx: &Analyses,
    dots: &FxHashMap<Inst, Dot>,
    fetched: &Fetched,
) -> FxHashMap<Node, Layout> {
    let mut constraints = Constraints { cx, groups: Groups::new(cx.thread_bits), dots, fetched };
    let insts = cx.kernel.walk(Kernel::BODY);
    for &inst in &insts {
        constraints.state(inst);
    }
    let mut dots: Vec<(Inst, Dot)> =
        insts.iter().filter_map(|inst| Some((*inst, *dots.get(inst)?))).collect();
    dots.sort_by_key(|(inst, dot)| (Reverse(constraints.frequency(*inst)), dot.unit == Unit::Fma));
    constraints.pin_dots(&dots);
    for &inst in &insts {
        constraints.pin_copy(inst);
    }
    constraints.groups.solve()
}

impl Constraints<'_> {
    fn state(&mut self, inst: Inst) {
        let (kernel, data) = (self.cx.kernel, &self.cx.kernel[inst]);
        let (args, results) = (&data.args[..], &data.results[..]);
        if results
            .first()
            .is_some_and(|r| self.cx.views.is_view(*r) || self.fetched.contains_key(r))
        {
            return;
        }
        let axis = |axis: usize| axis_bits(&kernel.ty(args[0]).shape, axis);
        let node = Node::Inst(inst);
        match data.op {
            Op::Load(_) | Op::Store(_) | Op::Atomic { .. } => {
                self.together(inst, args, results, Work::Access(self.cx.accesses[&inst]));
            }
            Op::Scan { axis: along, .. } => {
                self.together(inst, args, results, Work::Scan(axis(along.into())))
            }
            Op::Sort { .. } => self.together(
                inst,
                args,
                results,
                Work::Combination(axis(kernel.ty(args[0]).rank() - 1)),
            ),
            Op::Reduce { axis: along } => {
                self.together(inst, args, &[], Work::Combination(axis(along.into())));
                let bits = bits_of(kernel, args[0]);
                let dropped = axis_bits(&kernel.ty(args[0]).shape, along.into());
                for &value in results {
                    let map = BitMatrix::dropping(bits, dropped);
                    self.link(node, Source { value, map }, true);
                }
            }
            Op::Dot(_) => {
                self.together(inst, &[data.dot().acc], results, Work::Arithmetic);
                self.stage(inst, Side::A);
                self.stage(inst, Side::B);
            }
            Op::Gather { .. } => self.together(inst, &args[1..], results, Work::Arithmetic),
            Op::Scatter { .. } => self.together(inst, &args[1..], &[], Work::Arithmetic),
            Op::Histogram => self.together(inst, args, &[], Work::Arithmetic),
            Op::For { .. } | Op::While | Op::If => self.carry(inst),
            Op::Print { .. } => {}
            _ => {
                let same_size = |arg: &&Value| {
                    results.first().is_none_or(|&r| bits_of(kernel, r) == bits_of(kernel, **arg))
                };
                let args: Vec<Value> = args.iter().filter(same_size).copied().collect();
                self.together(inst, &args, results, Work::Arithmetic);
            }
        }
    }

    /// The instruction reads `args` and makes `results`, all in one layout.
    fn together(&mut self, inst: Inst, args: &[Value], results: &[Value], work: Work) {
        let Some(&first) = args.iter().chain(results).next() else { return };
        let node = Node::Inst(inst);
        let group = self.groups.of(node, bits_of(self.cx.kernel, first));
        self.groups.add_work(group, work, self.frequency(inst));
        for &value in args.iter().chain(results) {
            self.share(node, value);
        }
    }

    /// Counts the writing of a dot's operand to shared memory, unless it arrives there fit to use.
    fn stage(&mut self, inst: Inst, side: Side) {
        let (cx, dot, operand) =
            (self.cx, self.dots[&inst], self.cx.kernel[inst].args[side as usize]);
        let (Some(shared), bits) = (dot.staging(cx, side, operand), bits_of(cx.kernel, operand))
        else {
            return;
        };
        let itself = Source { value: operand, map: BitMatrix::identity(bits) };
        let Source { value, map } = cx.views.rearranged(cx.kernel, operand).unwrap_or(itself);
        if !self.fetched.get(&value).is_some_and(|slot| dot.reads(side, &slot.layout.viewed(&map)))
        {
            self.share(Node::Value(value), value);
            let direction = Direction::Store { stmatrix: cx.capabilities.stmatrix };
            let (group, work) = (
                self.groups.of(Node::Value(value), bits),
                Work::Shared(shared, map.transposed(bits), direction),
            );
            self.groups.add_work(
                group,
                work,
                cx.structure.frequency(cx.structure.defining_block(cx.kernel, value)),
            );
        }
    }

    fn carry(&mut self, inst: Inst) {
        let (kernel, data) = (self.cx.kernel, &self.cx.kernel[inst]);
        let count = data.results.len();
        let blocks = data.blocks.iter().map(|&block| &kernel[block]);
        let mut lists: Vec<&[Value]> = blocks.clone().map(|block| &block.params[..]).collect();
        lists.extend(blocks.skip(usize::from(data.op == Op::While)).map(|block| &block.yields[..]));
        if data.op != Op::If {
            lists.push(&data.args);
        }
        // A loop's index and bounds come first, so the carried values end each list.
        for list in lists.into_iter().filter(|list| list.len() >= count) {
            for (&result, &value) in data.results.iter().zip(&list[list.len() - count..]) {
                self.share(Node::Value(result), value);
            }
        }
    }

    /// `value` is wanted in the layout of `node`.
    fn share(&mut self, node: Node, value: Value) {
        let bits = bits_of(self.cx.kernel, value);
        let group = self.groups.of(node, bits);
        for source in self.cx.views.sources(self.cx.kernel, value) {
            let whole = bits_of(self.cx.kernel, source.value) == bits;
            if whole
                && source.map == BitMatrix::identity(bits)
                && !self.fetched.contains_key(&source.value)
            {
                let other = self.groups.of(Node::Value(source.value), bits);
                self.groups.merge(group, other);
            } else {
                self.link(node, source, false);
            }
        }
    }

    fn link(&mut self, node: Node, source: Source, narrows: bool) {
        let (kernel, structure) = (self.cx.kernel, &self.cx.structure);
        let bits = bits_of(kernel, source.value);
        let large = self.groups.of(node, source.map.len() as u32);
        // Conversions are hoisted to where their tile is made.
        let frequency = structure.frequency(structure.defining_block(kernel, source.value));
        if let Some(slot) = self.fetched.get(&source.value).map(|fetch| fetch.layout) {
            self.groups.add_work(large, Work::Shared(slot, source.map, Direction::Load), frequency);
        } else if bits > 0 {
            let small = self.groups.of(Node::Value(source.value), bits);
            let element_bytes = kernel.ty(source.value).element.storage().bytes();
            let link = Link { large, small, map: source.map, narrows, element_bytes, frequency };
            self.groups.add_link(link);
        }
    }

    /// `value` is read in exactly this layout.
    fn require(&mut self, node: Node, value: Value, layout: Layout) {
        let group = self.groups.of(node, bits_of(self.cx.kernel, value));
        self.groups.pin(group, layout);
        for source in self.cx.views.sources(self.cx.kernel, value) {
            self.link(node, source, false);
        }
    }

    fn pin_dots(&mut self, dots: &[(Inst, Dot)]) {
        let kernel = self.cx.kernel;
        let (mut accumulators, mut operands) = (Vec::new(), Vec::new());
        for (inst, dot) in dots {
            accumulators.push(self.groups.of(Node::Inst(*inst), dot.shape.acc_bits()));
            let a = kernel[*inst].dot().a;
            operands.push(self.groups.of(Node::Value(a), bits_of(kernel, a)));
        }
        let follows = |at: usize| {
            let inst = dots[at].0;
            accumulators.contains(&operands[at])
                && self.cx.structure.invariant_in(kernel, kernel[inst].dot().a, inst).is_none()
        };
        // Dots that share a second operand must want it in one layout.
        let right = |at: usize| kernel[dots[at].0].dot().b;
        let is_chained = |&at: &usize| {
            follows(at) && (0..dots.len()).filter(|&other| right(other) == right(at)).all(follows)
        };
        let chained: FxHashSet<usize> = (0..dots.len())
            .filter(is_chained)
            .flat_map(|at| [operands[at], accumulators[at]])
            .collect();
        for (&(inst, dot), &group) in dots.iter().zip(&accumulators) {
            let whole_rows = chained.contains(&group) || self.groups.combines_rows(group);
            let acc = dot.accumulator(self.cx.thread_bits, whole_rows);
            self.groups.pin(group, acc);
            // The dot keeps its own layout even where another dot pinned the group first.
            let own = self.groups.of(Node::Operand(inst, 2), dot.shape.acc_bits());
            self.groups.pin(own, acc);
            for (at, side) in [Side::A, Side::B].into_iter().enumerate() {
                if let Some(layout) = dot.fragments(side, &acc) {
                    self.require(Node::Operand(inst, at), kernel[inst].args[at], layout);
                }
            }
        }
    }

    fn pin_copy(&mut self, inst: Inst) {
        let data = &self.cx.kernel[inst];
        if data.results.first().is_some_and(|result| self.fetched.contains_key(result)) {
            let layout = self.cx.accesses[&inst].for_copying(self.cx.thread_bits);
            for operand in [data.access().pointer, data.access().mask] {
                self.require(Node::Inst(inst), operand, layout);
            }
        }
    }

    fn frequency(&self, inst: Inst) -> u64 {
        self.cx.structure.frequency(self.cx.structure.block_of(inst))
    }
}
