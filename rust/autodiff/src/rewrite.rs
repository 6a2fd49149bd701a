//! Copies instructions from a kernel into a draft, for passes that change some on the way.

use rustc_hash::FxHashMap;
use tilecall_ir::{Block, DType, Inst, InstData, Kernel, Value, Values};

use crate::draft::Draft;
use crate::structure::{Structure, for_loop};

/// The kernel being read, the draft, and which new value stands for each old one.
pub(crate) struct Copier<'a> {
    pub source: &'a Kernel,
    pub out: Draft,
    pub values: FxHashMap<Value, Value>,
}

impl<'a> Copier<'a> {
    pub fn new(source: &'a Kernel, out: Draft) -> Self {
        Self { source, out, values: FxHashMap::default() }
    }

    /// A value that was never bound stands for itself, as a draft's parameters do.
    pub fn get(&self, old: Value) -> Value {
        self.values.get(&old).copied().unwrap_or(old)
    }

    pub fn get_all(&self, old: &[Value]) -> Values {
        old.iter().map(|&value| self.get(value)).collect()
    }

    pub fn bind(&mut self, old: Value, new: Value) {
        self.values.insert(old, new);
    }

    pub fn bind_all(&mut self, old: &[Value], new: &[Value]) {
        self.values.extend(old.iter().copied().zip(new.iter().copied()));
    }

    /// Emits `inst` with these blocks, and binds its results.
    pub fn emit(&mut self, inst: &InstData, blocks: &[Block]) {
        let types = Vec::from_iter(inst.results.iter().map(|&it| self.source.ty(it).clone()));
        let args = self.get_all(&inst.args);
        self.out.span = inst.span;
        let results = self.out.inst(inst.op.clone(), &args, blocks, &types);
        self.bind_all(&inst.results, &results);
    }

    /// Computes a value here and now, from the values for which `is_given` holds. All that lies
    /// between must be pure.
    pub fn recompute(&mut self, value: Value, is_given: &dyn Fn(Value) -> bool) -> Value {
        let mut needed = Vec::new();
        let mut pending = vec![(value, false)];
        let mut seen = rustc_hash::FxHashSet::default();
        while let Some((value, is_ready)) = pending.pop() {
            let Some(inst) = self.source.producer(value).filter(|_| !is_given(value)) else {
                continue;
            };
            if is_ready {
                needed.push(inst);
            } else if seen.insert(value) {
                pending.push((value, true));
                pending.extend(inst.args.iter().map(|&arg| (arg, false)));
            }
        }
        needed.into_iter().for_each(|inst| self.emit(inst, &[]));
        self.get(value)
    }

    /// What a slot of a `for` loop holds after this many iterations, if it is an induction variable.
    pub fn advanced(
        &mut self,
        structure: &Structure,
        id: Inst,
        slot: usize,
        trips: Value,
    ) -> Option<Value> {
        let kernel = self.source;
        let it = for_loop(kernel, id);
        let induction = structure.induction(kernel, id, slot)?;
        // A step may use carried values that never change.
        let inits = self.get_all(it.inits);
        self.bind_all(it.carried, &inits);
        let mut value = inits[slot];
        for (op, step) in induction.steps {
            let step = self.recompute(step, &|it| !structure.is_inside(kernel, it, id));
            let out = &mut self.out;
            let number = out.ty(value).element.number();
            let [step, trips] = [step, trips].map(|it| out.cast(it, number.unwrap_or(DType::I64)));
            let shape = out.shape(step);
            let trips = out.broadcast(trips, &shape);
            let distance = out.mul(step, trips);
            value = match number {
                Some(_) => out.binary(op, value, distance),
                None => out.add_ptr(value, distance),
            };
        }
        Some(value)
    }
}

pub(crate) trait Rewrite<'a> {
    fn copier(&mut self) -> &mut Copier<'a>;

    /// Emits what replaces `inst`, and binds its results.
    fn inst(&mut self, inst: Inst) {
        self.copy(inst);
    }

    /// Called once the parameters of a block's copy are bound.
    fn enter(&mut self, _block: Block) {}

    /// Rewrites the instructions of `block` into the current block, and gives what it yields.
    fn inline(&mut self, block: Block) -> Values {
        let source = self.copier().source;
        for &inst in &source[block].insts {
            self.copier().out.span = source[inst].span;
            self.inst(inst);
        }
        self.copier().get_all(&source[block].yields)
    }

    fn copy_block(&mut self, block: Block) -> Block {
        let source = self.copier().source;
        let params = &source[block].params;
        let types = Vec::from_iter(params.iter().map(|&it| source.ty(it).clone()));
        let open = self.copier().out.open(&types);
        self.copier().bind_all(params, &open.params);
        self.enter(block);
        let yields = self.inline(block);
        self.copier().out.close(open, &yields)
    }

    /// Emits `inst` as it is, but for the instructions in its blocks.
    fn copy(&mut self, inst: Inst) {
        let inst = &self.copier().source[inst];
        let blocks = Vec::from_iter(inst.blocks.iter().map(|&block| self.copy_block(block)));
        self.copier().emit(inst, &blocks);
    }
}

impl<'a> Rewrite<'a> for Copier<'a> {
    fn copier(&mut self) -> &mut Self {
        self
    }
}
