//! Where values are defined and used, relative to the kernel's loops.

use rustc_hash::{FxHashMap, FxHashSet};
use tilecall_ir::{BinaryOp, Block, Definition, Inst, Kernel, Op, Value};

pub struct Structure {
    /// The block that lists each instruction, and where.
    homes: FxHashMap<Inst, (Block, usize)>,
    /// The loops around each block, outermost first.
    loops: FxHashMap<Block, Vec<Inst>>,
    use_counts: Vec<u32>,
}

impl Structure {
    pub fn new(kernel: &Kernel) -> Self {
        let mut structure = Self {
            homes: FxHashMap::default(),
            loops: FxHashMap::default(),
            use_counts: vec![0; kernel.value_count()],
        };
        structure.visit(kernel, Kernel::BODY, Vec::new());
        structure
    }

    fn visit(&mut self, kernel: &Kernel, block: Block, loops: Vec<Inst>) {
        let args = kernel[block].insts.iter().flat_map(|&inst| &kernel[inst].args);
        for value in args.chain(&kernel[block].yields) {
            self.use_counts[value.index()] += 1;
        }
        for (at, &inst) in kernel[block].insts.iter().enumerate() {
            self.homes.insert(inst, (block, at));
            let entered = kernel[inst].op.is_loop().then_some(inst);
            for &inner in &kernel[inst].blocks {
                self.visit(kernel, inner, loops.iter().copied().chain(entered).collect());
            }
        }
        self.loops.insert(block, loops);
    }

    pub fn use_count(&self, value: Value) -> u32 {
        self.use_counts[value.index()]
    }

    pub fn block_of(&self, inst: Inst) -> Block {
        self.homes[&inst].0
    }

    /// Within its block.
    pub fn position(&self, inst: Inst) -> usize {
        self.homes[&inst].1
    }

    pub fn defining_block(&self, kernel: &Kernel, value: Value) -> Block {
        match kernel.definition(value) {
            Definition::Result(inst, _) => self.block_of(inst),
            Definition::Param(block, _) => block,
        }
    }

    pub fn loops_around(&self, block: Block) -> &[Inst] {
        &self.loops[&block]
    }

    /// The outermost loop around `user` that `value` is defined outside of.
    pub fn invariant_in(&self, kernel: &Kernel, value: Value, user: Inst) -> Option<Inst> {
        let depth = self.loops_around(self.defining_block(kernel, value)).len();
        self.loops_around(self.block_of(user)).get(depth).copied()
    }

    /// A guess at how often a block runs.
    pub fn frequency(&self, block: Block) -> u64 {
        16u64.pow(self.loops_around(block).len().min(4) as u32)
    }
}

/// How many times a `for` with a positive step runs, if its bounds are a constant apart.
pub fn known_trips(kernel: &Kernel, looped: Inst) -> Option<u64> {
    let looped = kernel.as_for(looped)?;
    let stop = kernel.producer(looped.stop)?;
    let length = match (&stop.op, &stop.args[..]) {
        (Op::Binary(BinaryOp::Add), &[x, y]) if x == looped.start => kernel.constant(y)?,
        (Op::Const(stop), _) => stop.checked_sub(kernel.constant(looped.start)?)?,
        _ => return None,
    };
    kernel.constant(looped.step).filter(|&step| step > 0).map(|step| length.div_ceil(step))
}

/// `inst` and every instruction in its blocks.
pub fn with_nested(kernel: &Kernel, inst: Inst) -> impl Iterator<Item = Inst> {
    std::iter::once(inst).chain(kernel[inst].blocks.iter().flat_map(|&block| kernel.walk(block)))
}

pub fn has_inner_loop(kernel: &Kernel, looped: Inst) -> bool {
    with_nested(kernel, looped).skip(1).any(|inst| kernel[inst].op.is_loop())
}

pub type Users = FxHashMap<Value, Vec<Inst>>;

/// The instructions that take each value as an argument. A block that yields it is not among them.
pub fn users(kernel: &Kernel) -> Users {
    let mut users = Users::default();
    for inst in kernel.walk(Kernel::BODY) {
        kernel[inst].args.iter().for_each(|&arg| users.entry(arg).or_default().push(inst));
    }
    users
}

/// The instructions that `roots` are computed from, looking behind those that `passes` allows.
pub fn producers(
    kernel: &Kernel,
    roots: impl IntoIterator<Item = Value>,
    passes: impl Fn(Inst) -> bool,
) -> FxHashSet<Inst> {
    let mut found = FxHashSet::default();
    let mut pending: Vec<Value> = roots.into_iter().collect();
    while let Some(value) = pending.pop() {
        if let Definition::Result(inst, _) = kernel.definition(value)
            && found.insert(inst)
            && passes(inst)
        {
            pending.extend(kernel.uses(inst));
        }
    }
    found
}
