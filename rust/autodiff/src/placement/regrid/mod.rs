//! The gradient of tiles that many programs load, such as a matmul's operands or attention's keys.
//!
//! The iterations of all programs that load one tile form a *group*. A second kernel has a program
//! for each group, which loops over the members, repeats what each adds to that tile's gradient,
//! and stores the sum. So the grid and the loop change places. A table lists the members, since a
//! grouped order of programs or a causal triangle has no simple inverse.
//!
//! What a member needs from outside its loop is loaded or computed again if that is cheap. The rest
//! is *stashed* by the backward kernel, once for each program.

mod groups;
mod member;
mod stretch;
mod view;

use rustc_hash::FxHashMap;
use tilecall_ir::{AtomicOp, BinaryOp, DType, Kernel, Op, Type, Value};
use tilecall_passes::hoist_invariants;

pub(crate) use self::groups::Groups;
use self::groups::Region;
use self::member::Member;
use self::stretch::Stretch;
use self::view::View;
use super::{Gradient, Sink, sources};
use crate::draft::Draft;
use crate::launch::Launch;
use crate::plan::{Plan, Size, Source, Step};
use crate::rewrite::Copier;
use crate::structure::Structure;

/// The steps that sum these gradients. Those with the same groups share one.
pub(super) fn sum_by_groups(
    launch: &Launch,
    gradients: &[(Gradient, &Groups)],
    backward: &mut Draft,
    plan: &mut Plan,
) -> Result<Vec<Step>, usize> {
    if gradients.is_empty() {
        return Ok(Vec::new());
    }
    backward.kernel = hoist_invariants(backward.kernel.clone());
    let source = backward.clone();
    let structure = &Structure::new(&source.kernel);
    let (mut steps, mut stashes) = (Vec::new(), FxHashMap::default());
    for (position, (first, groups)) in gradients.iter().enumerate() {
        let is_alike = |(_, other): &&(Gradient, &Groups)| other.regions == groups.regions;
        if gradients[..position].iter().any(|it| is_alike(&it)) {
            continue;
        }
        let grid = launch.grid.ok_or(first.array)?;
        let alike = Vec::from_iter(gradients.iter().filter(is_alike));
        let sinks = (0..groups.regions.len()).map(|region| sinks_of(&alike, region));
        let sinks = &sinks.collect::<Option<Vec<_>>>().ok_or(first.array)?;
        let overlapping = &Vec::from_iter(alike.iter().map(|(_, groups)| groups.overlap));
        for regions in &groups.in_sets() {
            let stretched =
                Stretch { launch, kernel: &source.kernel, structure }.find(sinks, regions);

            // Not every instruction can be cut or stretched.
            let plain = [true, false].map(|may_cut| (View::default(), regions, may_cut));
            let mut ways =
                stretched.iter().map(|(view, regions)| (*view, regions, true)).chain(plain);
            let name = format!("{}_backward_{}", launch.kernel.name, steps.len() + 2);
            let step = ways.find_map(|(view, regions, may_cut)| {
                let out = Draft::emptied(&source.kernel, source.args.clone());
                let (copier, stashes) = (Copier::new(&source.kernel, out), &mut stashes);
                let views = FxHashMap::default();
                let pass = Regrid {
                    grid,
                    structure,
                    copier,
                    backward,
                    plan,
                    stashes,
                    member: None,
                    views,
                };
                let out = pass.kernel(sinks, overlapping, regions, view, may_cut)?;
                Some(out.finish(name.clone(), Some([regions[0].members.len() as u32, 1, 1])))
            });
            steps.push(Step { has_own_tiles: true, ..step.ok_or(first.array)? });
        }
    }
    Ok(steps)
}

/// Transposes the sinks of one gradient, if only the second factor of each one's dot comes from
/// another dot, as for keys that are loaded transposed. Tensor cores take the first from registers.
pub(super) fn turn(sinks: Vec<&mut Sink>, out: &mut Draft) {
    let kernel = &out.kernel;
    let turnable = |sink: &&mut Sink| {
        let inst = kernel.producer(sink.adjoint)?;
        let dot = inst.as_dot().filter(|dot| kernel.constant(dot.acc) == Some(0))?;
        let is_better = !needs_dot(kernel, &[dot.a]) && needs_dot(kernel, &[dot.b]);
        (is_better && kernel.ty(dot.a).rank() == 2).then(|| inst.clone())
    };
    let Some(dots) = sinks.iter().map(turnable).collect::<Option<Vec<_>>>() else { return };
    for (sink, inst) in sinks.into_iter().zip(dots) {
        out.span = inst.span;
        out.insert(sink.block, None, |out| {
            let operands = [inst.dot().b, inst.dot().a, inst.dot().acc];
            let [a, b, like] = operands.map(|it| out.transpose(it));
            let (zeros, ty) = (out.zeros_like(like), out.ty(like).clone());
            sink.adjoint = out.value(inst.op, &[a, b, zeros], ty);
            [sink.pointer, sink.mask] = [sink.pointer, sink.mask].map(|it| out.transpose(it));
            sink.is_turned = true;
        });
    }
}

/// The sink of each gradient in one region, unless that is a loop which runs backwards.
fn sinks_of<'a>(gradients: &[&(Gradient<'a>, &Groups)], region: usize) -> Option<Vec<&'a Sink>> {
    let sink = |(gradient, groups): &&(Gradient<'a>, &Groups)| {
        let mut sinks = gradient.sinks.iter().copied();
        sinks.find(|sink| sink.site == groups.sites[region] && !sink.is_reversed)
    };
    gradients.iter().map(sink).collect()
}

struct Regrid<'a> {
    grid: [u32; 3],
    structure: &'a Structure,
    /// From the backward kernel.
    copier: Copier<'a>,
    backward: &'a mut Draft,
    plan: &'a mut Plan,
    /// The buffer of each value that is stashed.
    stashes: &'a mut FxHashMap<Value, usize>,
    member: Option<Member>,
    /// What has been computed for that member, besides the values that the copier has.
    views: FxHashMap<(Value, View), Value>,
}

/// One group's members in a region: `first + stride * n`, or else what a list has there.
struct Members {
    first: Value,
    stride: Value,
    count: Value,
    list: Option<Value>,
}

impl Regrid<'_> {
    /// `sinks` is by region and then by gradient, and `view` is how their tiles are stretched.
    fn kernel(
        mut self,
        sinks: &[Vec<&Sink>],
        overlapping: &[bool],
        regions: &[Region],
        view: View,
        may_cut: bool,
    ) -> Option<Draft> {
        let source = self.copier.source;
        let members = Vec::from_iter(regions.iter().map(|region| self.members(region)));

        // Any member will do for the tile's address and its values.
        let lead = regions.iter().position(|it| it.members.iter().all(|it| !it.is_empty()))?;
        let (leads, zero) = (&sinks[lead], self.copier.out.constant(DType::I32, 0));
        self.enter(&regions[lead], &members[lead], zero, 1);
        let tiles = leads.iter().map(|sink| {
            Some([
                self.view(sink.pointer, view)?,
                self.view(sink.mask, view)?,
                self.view(sink.loaded, view.of_loaded(sink))?,
            ])
        });
        let tiles = tiles.collect::<Option<Vec<_>>>()?;
        let types = leads.iter().map(|sink| source.ty(sink.adjoint));
        let zeros = types.map(|ty| self.copier.out.zeros(&ty.with_shape(&view.shape(&ty.shape))));
        let mut sums = Vec::from_iter(zeros);

        for (position, (region, members)) in regions.iter().zip(&members).enumerate() {
            if region.members.iter().all(Vec::is_empty) {
                continue;
            }
            let (sinks, out) = (&sinks[position], &mut self.copier.out);
            let may_cut = may_cut && self.structure.repeats(source, sinks[0].block);
            let (parts, length) = parts(source, sinks).filter(|_| may_cut).unwrap_or((1, 0));
            let count = out.with(BinaryOp::Mul, members.count, parts.into());
            let bounds = [zero, count, out.constant(DType::I32, 1)];
            let open = out.open_for(bounds, &sums);
            self.enter(region, members, open.params[0], parts);
            for ((sink, lead), &[.., loaded]) in sinks.iter().zip(leads).zip(&tiles) {
                if are_padded_with_zeros(source, sink.loaded, lead.loaded) {
                    self.views.insert((sink.loaded, view.of_loaded(sink)), loaded);
                }
            }
            let mut yields = Vec::new();
            for (sink, &sum) in sinks.iter().zip(&open.params[1..]) {
                yields.push(match source.producer(sink.adjoint).filter(|_| parts > 1) {
                    Some(dot) => self.add_part(dot, view, length, sum)?,
                    None => {
                        let term = self.view(sink.adjoint, view)?;
                        self.copier.out.add(sum, term)
                    }
                });
            }
            sums = self.copier.out.close_for(open, bounds, &sums, &yields).to_vec();
        }
        for (([pointer, mask, _], sum), &overlaps) in tiles.into_iter().zip(sums).zip(overlapping) {
            if overlaps {
                self.copier.out.atomic(AtomicOp::Add, pointer, sum, mask);
            } else {
                self.copier.out.store(pointer, sum, mask);
            }
        }
        Some(self.copier.out)
    }

    fn table(&mut self, numbers: Vec<i32>) -> Value {
        let name = format!("members.{}", self.plan.buffers.len());
        let size = Size::Elements(numbers.len() as u64);
        let buffer = self.plan.add(name, DType::I32, size, Source::Table(numbers));
        self.copier.out.pointer_to(self.plan, buffer)
    }

    fn members(&mut self, region: &Region) -> Members {
        let stride = |members: &[i32]| members.get(1).map_or(0, |second| second - members[0]);
        let is_even =
            |members: &Vec<i32>| members.windows(2).all(|it| it[1] - it[0] == stride(members));
        let (are_even, mut listed) = (region.members.iter().all(is_even), 0);
        let rows = region.members.iter().flat_map(|members| {
            let count = members.len() as i32;
            listed += count;
            match are_even {
                true => [*members.first().unwrap_or(&0), stride(members), count],
                false => [listed - count, 1, count],
            }
        });
        let table = self.table(rows.collect());
        let list = (!are_even).then(|| self.table(region.members.concat()));
        let out = &mut self.copier.out;
        let group = out.value(Op::ProgramId(0), &[], Type::scalar(DType::I32));
        let row = out.with(BinaryOp::Mul, group, 3);
        let [first, stride, count] = [0, 1, 2].map(|column| {
            let position = out.with(BinaryOp::Add, row, column);
            look_up(out, table, position)
        });
        Members { first, stride, count, list }
    }

    /// Starts on the part with this number, where each of the group's members has so many.
    fn enter(&mut self, region: &Region, members: &Members, number: Value, parts: u32) {
        let out = &mut self.copier.out;
        let [number, part] =
            [BinaryOp::Div, BinaryOp::Rem].map(|op| out.with(op, number, parts.into()));
        let distance = out.mul(members.stride, number);
        let position = out.add(members.first, distance);
        let member = members.list.map_or(position, |list| look_up(out, list, position));
        // The index analysis cannot see into the table.
        let member = out.with(BinaryOp::Max, member, 0);
        let [program, trip] =
            [BinaryOp::Div, BinaryOp::Rem].map(|op| out.with(op, member, region.trips.into()));
        self.member =
            Some(Member { program, ids: out.program_ids(program, self.grid), trip, part });
        self.views.clear();
        self.copier.values.clear();
    }
}

fn look_up(out: &mut Draft, table: Value, position: Value) -> Value {
    let pointer = out.add_ptr(table, position);
    let mask = out.all_lanes(pointer);
    out.load(pointer, mask)
}

/// Whether the dots that make these adjoints get their operands from other dots, as in attention.
fn has_more_dots(kernel: &Kernel, sinks: &[&Sink]) -> bool {
    let dots = sinks.iter().filter_map(|sink| kernel.producer(sink.adjoint));
    needs_dot(kernel, &Vec::from_iter(dots.flat_map(|it| it.args.clone())))
}

fn needs_dot(kernel: &Kernel, values: &[Value]) -> bool {
    let sources = sources(kernel, values, Op::is_pure);
    sources.into_iter().filter_map(|it| kernel.producer(it)).any(|inst| inst.as_dot().is_some())
}

/// Whether the operands of all those dots might not fit the shared memory of the smaller GPUs.
fn is_crowded(kernel: &Kernel, sinks: &[&Sink]) -> bool {
    const MOST_ROW_BYTES: u32 = 256;
    let is_wide = |sink: &&Sink| {
        let ty = kernel.ty(sink.loaded);
        ty.shape.iter().any(|&length| length * ty.element.storage().bytes() > MOST_ROW_BYTES)
    };
    sinks.iter().any(is_wide) && has_more_dots(kernel, sinks)
}

/// Into how many parts the members can be cut, along the axis that their dots sum over, and the
/// length of each: enough for tensor cores, and little enough to pipeline.
fn parts(kernel: &Kernel, sinks: &[&Sink]) -> Option<(u32, u32)> {
    let length = if is_crowded(kernel, sinks) { 32 } else { 64 };
    let depth = |sink: &&Sink| {
        let dot = kernel.producer(sink.adjoint)?.as_dot()?;
        let &[_, depth] = &kernel.ty(dot.a).shape[..] else { return None };
        (kernel.constant(dot.acc) == Some(0)).then_some(depth)
    };
    let first = depth(sinks.first()?).filter(|&depth| depth > length)?;
    sinks.iter().all(|sink| depth(sink) == Some(first)).then_some((first / length, length))
}

/// Whether two loads give zero in the lanes that are masked off.
fn are_padded_with_zeros(kernel: &Kernel, a: Value, b: Value) -> bool {
    let padding = |load| {
        let mut inst = kernel.producer(kernel.producer(load)?.as_access()?.value)?;
        while matches!(inst.op, Op::Broadcast | Op::Cast(_)) {
            inst = kernel.producer(inst.operand())?;
        }
        (inst.op == Op::Const(0)).then_some(())
    };
    padding(a).and(padding(b)).is_some()
}
