//! The gradient of rows that programs own, from which each also gathers one element, as a
//! cross-entropy does at its label.
//!
//! The gathered element's adjoint joins the row's in registers, before that is rounded. Nothing
//! proves that the element lies in the program's own row, so a second kernel adds those that do not.

use rustc_hash::FxHashSet;
use tilecall_ir::{AtomicOp, BinaryOp, Block, Comparison, DType, Inst, Kernel, Op, Value};

use super::{Gradient, Sink, passes, sources};
use crate::draft::Draft;
use crate::footprint::{Cover, Touch};
use crate::launch::Launch;
use crate::plan::{Plan, Step};
use crate::reverse::Problem;
use crate::structure::{Structure, needed_in};

pub(crate) struct Rows {
    gather: Inst,
    /// How many of the branches around the gather are not around the row's loads.
    own_branches: usize,
    width: u64,
}

impl Rows {
    pub(super) fn find(problem: Problem, array: usize, loads: &[Inst]) -> Option<Self> {
        let Problem { subject, footprint, .. } = problem;
        let (kernel, structure) = (&subject.kernel, &subject.structure);
        let it = &subject.launch.arrays[array];
        let (owned, gathers): (Vec<Inst>, Vec<Inst>) =
            loads.iter().partition(|&&site| footprint.touches(array, &[site]).is_some());
        let &[gather] = &gathers[..] else { return None };
        let pointer = kernel[gather].access().pointer;
        let mut insts = sources(kernel, &[pointer], Op::is_pure)
            .into_iter()
            .filter_map(|it| kernel.producer(it));
        let fits = kernel.ty(pointer).is_scalar()
            && !structure.repeats(kernel, structure.home(gather))
            && insts.any(|inst| matches!(inst.op, Op::ProgramId(_)))
            && !it.dtype.is_fp8();
        fits.then_some(())?;

        // A program loads all of its row or none of it, and gathers only in the first case.
        let outside_loops = |site: Inst| {
            let mut blocks = structure.outwards(structure.home(site));
            blocks.find(|&it| structure.owner(it).is_none_or(|it| kernel[it].op == Op::If))
        };
        let home = outside_loops(*owned.first()?)?;
        owned.iter().all(|&site| outside_loops(site) == Some(home)).then_some(())?;
        let own_branches = structure.outwards(structure.home(gather)).position(|it| it == home)?;

        let width = it.elements?.checked_div(subject.launch.programs()?)?;
        let mut cover = Cover::new(it.elements)?;
        let is_own = footprint.touches(array, &owned)?.map(Touch::if_reached).all(|touch| {
            let (first, (low, high)) =
                (i128::from(touch.program) * i128::from(width), touch.range());
            first <= low && high < first + i128::from(width) && cover.insert(&touch)
        });
        (is_own && cover.is_full()).then_some(Self { gather, own_branches, width })
    }

    /// Stores the rows in `backward`, and gives the step for the strays. `plain` is the backward
    /// kernel before any sink was written.
    pub(super) fn merge(
        &self,
        launch: &Launch,
        gradient: &Gradient,
        backward: &mut Draft,
        plain: &Draft,
        plan: &Plan,
    ) -> Option<Step> {
        let (gathers, rows): (Vec<&Sink>, Vec<&Sink>) =
            gradient.sinks.iter().partition(|sink| sink.site == self.gather);
        let (gather, grid) = (*gathers.first()?, launch.grid?);
        let structure = Structure::new(&backward.kernel);
        let blocks = Vec::from_iter(structure.outwards(gather.block));
        let (inner, outer) = blocks.split_at(self.own_branches);
        let start = backward.pointer_to(plan, gradient.buffer);

        let mut gathered = backward.insert(gather.block, None, |out| {
            [out.offset(gather.pointer, start), out.only_where(gather.mask, gather.adjoint)]
        });
        for &arm in inner {
            let branch = structure.owner(arm)?;
            gathered = gathered.map(|value| export(backward, branch, arm, value));
        }
        compute_first(&mut backward.kernel, outer[0], &gathered, |kernel, inst| {
            let holds = |sink: &&Sink| structure.around(sink.block).any(|it| it == inst);
            !kernel[inst].op.is_loop() && !rows.iter().any(holds)
        })?;
        for sink in &rows {
            backward.insert(sink.block, None, |out| {
                let (own, shape) = (out.offset(sink.pointer, start), out.shape(sink.pointer));
                let [offset, term] = gathered.map(|it| out.broadcast(it, &shape));
                let is_gathered = out.compare(Comparison::Eq, own, offset);
                let term = out.only_where(is_gathered, term);
                let sum = out.add(sink.adjoint, term);
                out.store(sink.pointer, sum, sink.mask);
            });
        }
        for (&arm, branch) in outer.iter().filter_map(|arm| Some((arm, structure.owner(*arm)?))) {
            let skipping = other_arm(&backward.kernel, branch, arm);
            backward.insert(skipping, None, |out| {
                let first = self.first(out, grid);
                let row = out.add_ptr(start, first);
                passes::clear(out, row, self.width);
            });
        }
        Some(self.strays(launch, grid, gradient, gather, plain.clone(), plan))
    }

    /// Where this program's row begins.
    fn first(&self, out: &mut Draft, grid: [u32; 3]) -> Value {
        let program = out.program_number(grid);
        out.with(BinaryOp::Mul, program, self.width as i64)
    }

    fn strays(
        &self,
        launch: &Launch,
        grid: [u32; 3],
        gradient: &Gradient,
        gather: &Sink,
        mut out: Draft,
        plan: &Plan,
    ) -> Step {
        let insts = out.kernel.walk(Kernel::BODY);
        let effects =
            FxHashSet::from_iter(insts.iter().filter(|&&it| out.kernel[it].op.has_effect()));
        let blocks = Vec::from_iter(insts.iter().flat_map(|&it| out.kernel[it].blocks.clone()));
        for block in blocks.into_iter().chain([Kernel::BODY]) {
            out.kernel[block].insts.retain(|inst| !effects.contains(inst));
        }
        let start = out.pointer_to(plan, gradient.buffer);
        out.insert(gather.block, None, |out| {
            let offset = out.offset(gather.pointer, start);
            let first = self.first(out, grid);
            let column = out.binary(BinaryOp::Sub, offset, first);
            let column = out.cast(column, DType::U64);
            let is_stray = out.is(Comparison::Ge, column, self.width as i64);
            let mask = out.binary(BinaryOp::And, gather.mask, is_stray);
            let term = out.cast(gather.adjoint, launch.arrays[gradient.array].dtype);
            out.atomic(AtomicOp::Add, gather.pointer, term, mask);
        });
        out.finish(format!("{}_strays", launch.kernel.name), None)
    }
}

fn other_arm(kernel: &Kernel, branch: Inst, arm: Block) -> Block {
    let arms = &kernel[branch].blocks;
    arms[usize::from(arms[0] == arm)]
}

/// A new result of a branch, which is `value` if `arm` runs, and otherwise zero.
fn export(out: &mut Draft, branch: Inst, arm: Block, value: Value) -> Value {
    let other = other_arm(&out.kernel, branch, arm);
    let zero = out.insert(other, None, |out| out.zeros_like(value));
    out.kernel[arm].yields.push(value);
    out.kernel[other].yields.push(zero);
    let ty = out.ty(value).clone();
    out.kernel.add_result(branch, ty)
}

/// Moves all that `values` are computed from to the front of a block, if it can be moved.
fn compute_first(
    kernel: &mut Kernel,
    block: Block,
    values: &[Value],
    can_move: impl Fn(&Kernel, Inst) -> bool,
) -> Option<()> {
    let (_, first) = needed_in(kernel, block, values);
    first.iter().all(|&inst| can_move(kernel, inst)).then_some(())?;
    let insts = &mut kernel[block].insts;
    insts.retain(|inst| !first.contains(inst));
    insts.splice(..0, first);
    Some(())
}
