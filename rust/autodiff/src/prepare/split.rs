//! Turns an access that may reach several arrays into a masked access for each.
//!
//! Such a pointer gets a *tag* beside it: the number of its array. Its address would not do, since
//! two inputs may be the same memory.

use rustc_hash::FxHashMap;
use tilecall_ir::{BinaryOp, Block, Comparison, DType, InstData, Kernel, Op, Type, Value};
use tilecall_passes::remove_dead;

use crate::Result;
use crate::draft::Draft;
use crate::launch::Subject;
use crate::plan::Refusal;
use crate::rewrite::Copier;

pub(super) fn with_one_array_each(subject: Subject<'_>) -> Result<Subject<'_>> {
    let has_choice = |inst: &InstData| {
        inst.as_access().is_some_and(|it| subject.arrays_behind(it.pointer).count() > 1)
    };
    if !subject.insts().any(has_choice) {
        return Ok(subject);
    }
    let copier = Copier::new(&subject.kernel, Draft::of(&subject));
    let mut pass = Split { subject: &subject, copier, tags: FxHashMap::default() };
    pass.block(Kernel::BODY)?;
    Ok(Subject::new(subject.launch, remove_dead(&pass.copier.out.kernel)))
}

struct Split<'a> {
    subject: &'a Subject<'a>,
    copier: Copier<'a>,
    tags: FxHashMap<Value, Value>,
}

impl Split<'_> {
    fn has_choice(&self, pointer: Value) -> bool {
        self.subject.arrays_behind(pointer).count() > 1
    }

    fn tag_type(&self, pointer: Value) -> Type {
        self.subject.kernel.ty(pointer).with_element(DType::I32)
    }

    fn tag(&mut self, pointer: Value) -> Value {
        let array = self.subject.arrays_behind(pointer).next().map_or(u64::MAX, |it| it as u64);
        let shape = &self.subject.kernel.ty(pointer).shape;
        let constant = || self.copier.out.full(DType::I32, array, shape);
        self.tags.get(&pointer).copied().unwrap_or_else(constant)
    }

    fn block(&mut self, block: Block) -> Result {
        let kernel = &self.subject.kernel;
        for inst in kernel[block].insts.iter().map(|&inst| &kernel[inst]) {
            self.copier.out.span = inst.span;
            let is_tagged = inst.results.iter().any(|&result| self.has_choice(result));
            match inst.op {
                Op::Reduce { .. } | Op::Scan { .. } if is_tagged => {
                    let reason = "it combines pointers into different arrays";
                    return Err(Refusal::at(kernel, inst, reason));
                }
                _ if !inst.blocks.is_empty() => self.with_blocks(inst)?,
                _ if inst.as_access().is_some_and(|it| self.has_choice(it.pointer)) => {
                    self.access(inst)?
                }
                _ => {
                    self.copier.emit(inst, &[]);
                    if is_tagged {
                        let tag = self.moved_tag(inst);
                        self.tags.insert(inst.result(), tag);
                    }
                }
            }
        }
        Ok(())
    }

    fn moved_tag(&mut self, inst: &InstData) -> Value {
        if matches!(inst.op, Op::AddPtr | Op::Bitcast | Op::Hint(..) | Op::InlineAsm(_)) {
            return self.tag(inst.args[0]);
        }
        let args =
            inst.args.iter().map(|&arg| match self.subject.kernel.ty(arg).element.pointee() {
                Some(_) => self.tag(arg),
                None => self.copier.get(arg),
            });
        let (args, ty) = (Vec::from_iter(args), self.tag_type(inst.result()));
        self.copier.out.value(inst.op.clone(), &args, ty)
    }

    fn with_blocks(&mut self, inst: &InstData) -> Result {
        let kernel = &self.subject.kernel;
        let slots = inst.results.len();
        let tagged = Vec::from_iter((0..slots).filter(|&it| self.has_choice(inst.results[it])));
        // The slots are the last of a loop's operands and of its blocks' parameters.
        let of_slots = |values: &[Value]| match inst.op == Op::If && values.len() != slots {
            true => Vec::new(),
            false => Vec::from_iter(tagged.iter().map(|it| values[values.len() - slots + it])),
        };
        let types = |this: &Self, values: &[Value]| {
            let tags = of_slots(values).into_iter().map(|it| this.tag_type(it));
            Vec::from_iter(values.iter().map(|&it| kernel.ty(it).clone()).chain(tags))
        };
        let send = |this: &mut Self, values: &[Value], has_slots: bool| {
            let mut new = this.copier.get_all(values);
            if has_slots {
                new.extend(of_slots(values).into_iter().map(|it| this.tag(it)));
            }
            new
        };
        let receive = |this: &mut Self, old: &[Value], new: &[Value]| {
            this.copier.bind_all(old, new);
            this.tags.extend(of_slots(old).into_iter().zip(new[old.len()..].iter().copied()));
        };

        let args = send(self, &inst.args, inst.op != Op::If);
        let mut blocks = Vec::new();
        for (position, &block) in inst.blocks.iter().enumerate() {
            let params = types(self, &kernel[block].params);
            let open = self.copier.out.open(&params);
            receive(self, &kernel[block].params, &open.params);
            self.block(block)?;
            let yields = send(self, &kernel[block].yields, inst.op != Op::While || position == 1);
            blocks.push(self.copier.out.close(open, &yields));
        }
        let types = types(self, &inst.results);
        self.copier.out.span = inst.span;
        let results = self.copier.out.inst(inst.op.clone(), &args, &blocks, &types);
        receive(self, &inst.results, &results);
        Ok(())
    }

    fn access(&mut self, inst: &InstData) -> Result {
        let (subject, access) = (self.subject, inst.access());
        let is_load = matches!(inst.op, Op::Load(_));
        let element = subject.kernel.ty(access.pointer).element;
        let is_recast = |array| subject.kernel.ty(subject.base(array)).element != element;
        if subject.origins.of(access.pointer).is_unknown()
            || subject.arrays_behind(access.pointer).any(is_recast)
            || (!is_load && inst.results.iter().any(|&it| subject.structure.uses(it) > 0))
        {
            let reason = "there is no telling which of several arrays it accesses, and as what";
            return Err(Refusal::at(&subject.kernel, inst, reason));
        }
        let tag = self.tag(access.pointer);
        let mut part = access.map(|it| self.copier.get(it));
        let (pointer, mask) = (part.pointer, part.mask);
        let out = &mut self.copier.out;
        let (shape, types) = (out.shape(pointer), out.types(&inst.results));
        for array in subject.arrays_behind(access.pointer) {
            let is_chosen = out.is(Comparison::Eq, tag, array as i64);
            let distance = out.distance(pointer, subject.base(array));
            let start = out.broadcast(subject.base(array), &shape);
            part.pointer = out.add_ptr(start, distance);
            part.mask = out.binary(BinaryOp::And, mask, is_chosen);
            let results = out.inst(inst.op.clone(), &part.args(&inst.op), &[], &types);
            if is_load {
                part.value = results[0];
            }
        }
        if is_load {
            self.copier.bind(inst.result(), part.value);
        }
        Ok(())
    }
}
