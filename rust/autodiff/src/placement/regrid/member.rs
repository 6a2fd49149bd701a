//! Computes the backward kernel's values for one member of a group.
//!
//! What the forward kernel had as rows is now summed over. So a member is computed transposed, and
//! then a dot can take the weights of an attention straight from the registers of the dot before it.
//! It is also cut into parts along that axis, whose length was chosen for another purpose.

use tilecall_ir::{BinaryOp, DType, Definition, Inst, InstData, Kernel, Op, Value};

use super::Regrid;
use super::view::View;
use crate::placement::sources;
use crate::plan::{Size, Source};
use crate::rewrite::Rewrite;
use crate::structure::{is_float, is_move};

#[derive(Clone, Copy)]
pub(super) struct Member {
    pub program: Value,
    pub ids: [Value; 3],
    pub trip: Value,
    pub part: Value,
}

impl Regrid<'_> {
    /// What a value of the backward kernel is for the current member.
    pub(super) fn need(&mut self, value: Value) -> Option<Value> {
        if !self.copier.values.contains_key(&value) {
            let given = self.views.get(&(value, View::default())).copied();
            let new = given.or_else(|| self.compute(value))?;
            self.copier.bind(value, new);
        }
        Some(self.copier.get(value))
    }

    fn compute(&mut self, value: Value) -> Option<Value> {
        let (source, member) = (self.copier.source, self.member?);
        let id = match source.definition(value) {
            Definition::Result(inst, _) => inst,
            Definition::Param(Kernel::BODY, _) => return Some(value),
            Definition::Param(block, position) => {
                let it = source.as_for(self.structure.owner(block)?).filter(|_| position == 0)?;
                let (start, step) = (self.need(it.start)?, self.need(it.step)?);
                let out = &mut self.copier.out;
                let trip = out.cast(member.trip, source.ty(value).element.storage());
                let distance = out.mul(trip, step);
                return Some(out.add(start, distance));
            }
        };
        match source[id].op {
            Op::ProgramId(axis) => return Some(member.ids[usize::from(axis)]),
            Op::NumPrograms(axis) => {
                return Some(
                    self.copier.out.constant(DType::I32, self.grid[usize::from(axis)].into()),
                );
            }
            _ if self.is_stashed(id, value) => return self.stashed(id, value, None),
            Op::Permute(ref order) if order[..] == [1, 0] => {
                return self
                    .view(source[id].operand(), View { is_transposed: true, ..View::default() });
            }
            _ => {}
        }
        let mut inner = source[id].blocks.iter().flat_map(|&block| source.walk(block));
        let is_fixed =
            |op: &Op| !op.has_effect() && !matches!(op, Op::ProgramId(_) | Op::NumPrograms(_));
        inner.all(|inst| is_fixed(&source[inst].op)).then_some(())?;
        for operand in source[id].args.iter().copied().chain(self.structure.captured(source, id)) {
            self.need(operand)?;
        }
        self.copier.copy(id);
        Some(self.copier.get(value))
    }

    /// `sum` plus the current part of a dot.
    pub(super) fn add_part(
        &mut self,
        dot: &InstData,
        view: View,
        length: u32,
        sum: Value,
    ) -> Option<Value> {
        let factors = dot.dot();
        let [a, b] = [(0, factors.a), (1, factors.b)].map(|(side, factor)| {
            let view = view.of_operand(self.copier.source, dot, side)?;
            self.view(factor, View { cut: Some((1 - side, length)), ..view })
        });
        let ty = self.copier.out.ty(sum).clone();
        Some(self.copier.out.value(dot.op.clone(), &[a?, b?, sum], ty))
    }

    /// A value in some view, which is pushed back as far as the loads and the ranges.
    pub(super) fn view(&mut self, value: Value, view: View) -> Option<Value> {
        let view = view.fitted(&self.copier.source.ty(value).shape);
        if view == View::default() {
            return self.need(value);
        }
        if let Some(&known) = self.views.get(&(value, view)) {
            return Some(known);
        }
        let new = match self.push_view(value, view) {
            Some(new) => new,
            None if view.is_transposed => {
                let upright = self.view(value, View { is_transposed: false, ..view })?;
                self.copier.out.transpose(upright)
            }
            None => return None,
        };
        self.views.insert((value, view), new);
        Some(new)
    }

    fn push_view(&mut self, value: Value, view: View) -> Option<Value> {
        let source = self.copier.source;
        let Definition::Result(id, _) = source.definition(value) else { return None };
        let (inst, ty) = (&source[id], source.ty(value));
        let ty = ty.with_shape(&view.shape(&ty.shape));
        let is_load = matches!(inst.op, Op::Load(_)) || self.is_stashed(id, value);
        match &inst.op {
            _ if is_load && view.is_transposed => return None,
            _ if self.is_stashed(id, value) => {
                return view.stretch.is_none().then(|| self.stashed(id, value, view.cut))?;
            }
            Op::Arange { start } => {
                let range = self.copier.out.arange(*start, ty.shape[0]);
                return if view.cut.is_some() { self.in_part(range) } else { Some(range) };
            }
            _ if inst.args.is_empty() || self.finds_ties(inst) => return None,
            _ => {}
        }
        let args = inst.args.iter().enumerate();
        let args =
            args.map(|(position, &arg)| self.view(arg, view.of_operand(source, inst, position)?));
        let mut args = args.collect::<Option<Vec<_>>>()?;
        match inst.op {
            Op::Hint(..) | Op::Permute(_) => return Some(args[0]),
            Op::Dot(_) if view.is_transposed => args.swap(0, 1),
            _ => {}
        }
        self.copier.out.span = inst.span;
        Some(self.copier.out.value(inst.op.clone(), &args, ty))
    }

    /// Whether `inst` tells the elements that equal their row's extreme. The reduction has no view,
    /// and the same elements in another view may be rounded otherwise.
    fn finds_ties(&self, inst: &InstData) -> bool {
        let source = self.copier.source;
        let is_extreme = |&arg: &Value| {
            let moved = sources(source, &[arg], |op| {
                matches!(op, Op::Broadcast | Op::Reshape | Op::Cast(_))
            });
            moved
                .into_iter()
                .filter_map(|it| source.producer(it))
                .any(|it| matches!(it.op, Op::Reduce { .. }))
        };
        matches!(inst.op, Op::Compare(_))
            && inst.args.iter().all(|&arg| is_float(source, arg) && source.constant(arg).is_none())
            && inst.args.iter().any(is_extreme)
    }

    /// Moves positions from the first part to the current one.
    fn in_part(&mut self, positions: Value) -> Option<Value> {
        let (part, out) = (self.member?.part, &mut self.copier.out);
        let shape = out.shape(positions);
        let first = out.with(BinaryOp::Mul, part, shape[0].into());
        let first = out.broadcast(first, &shape);
        Some(out.add(first, positions))
    }

    fn is_stashed(&self, inst: Inst, value: Value) -> bool {
        let source = self.copier.source;
        !self.structure.repeats(source, self.structure.home(inst)) && !is_cheap(source, value)
    }

    fn stashed(&mut self, inst: Inst, value: Value, cut: Option<(usize, u32)>) -> Option<Value> {
        let ty = self.copier.source.ty(value);
        let (dtype, grid, plan) = (ty.element.number()?, self.grid, &mut *self.plan);
        let buffer = *self.stashes.entry(value).or_insert_with(|| {
            let elements = grid.iter().map(|&it| u64::from(it)).product::<u64>() * ty.size() as u64;
            let name = format!("stash.{}", plan.buffers.len());
            let buffer = plan.add(name, dtype, Size::Elements(elements), Source::Nothing);
            self.backward.insert(self.structure.home(inst), Some(inst), |out| {
                let start = out.pointer_to(plan, buffer);
                let program = out.program_number(grid);
                let pointers = out.tile_pointers(start, program, &ty.shape);
                let mask = out.all_lanes(pointers);
                out.store(pointers, value, mask);
            });
            buffer
        });
        let (member, out) = (self.member?, &mut self.copier.out);
        let start = out.pointer_to(plan, buffer);
        let program = out.cast(member.program, DType::I64);
        let stride =
            cut.map_or(0, |(axis, length)| length * ty.shape[axis + 1..].iter().product::<u32>());
        let offset = out.with(BinaryOp::Mul, member.part, stride.into());
        let start = out.add_ptr(start, offset);
        let part = View { cut, ..View::default() };
        let pointers = out.part_pointers(start, program, &ty.shape, &part.shape(&ty.shape));
        let mask = out.all_lanes(pointers);
        Some(out.load(pointers, mask))
    }
}

/// Whether it is no dearer to make a value again from its operands than to load it from a stash.
fn is_cheap(kernel: &Kernel, value: Value) -> bool {
    let Some(inst) = kernel.producer(value) else { return true };
    match inst.op {
        _ if !inst.blocks.is_empty() => false,
        Op::Load(_) => true,
        _ if is_move(inst) || !is_float(kernel, value) => true,
        _ => sources(kernel, &[value], Op::is_pure).into_iter().all(|it| {
            kernel.producer(it).is_none_or(|inst| inst.op.is_pure() && inst.blocks.is_empty())
        }),
    }
}
