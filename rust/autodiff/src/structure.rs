//! How a kernel's blocks nest, and what its loops carry.

use rustc_hash::{FxHashMap, FxHashSet};
use tilecall_ir::{BinaryOp, Block, Definition, ForOperands, Inst, InstData, Kernel, Op, Value};

pub(crate) struct Structure {
    homes: FxHashMap<Inst, Block>,
    owners: FxHashMap<Block, Inst>,
    uses: Vec<u32>,
}

/// A carried integer or pointer that advances by the same amounts in every iteration.
pub(crate) struct Induction {
    /// Each is `Add` or `Sub`, with a value that does not change in the loop.
    pub steps: Vec<(BinaryOp, Value)>,
}

impl Structure {
    pub fn new(kernel: &Kernel) -> Self {
        let mut homes = FxHashMap::default();
        let mut owners = FxHashMap::default();
        let mut uses = vec![0; kernel.value_count()];
        homes.extend(kernel[Kernel::BODY].insts.iter().map(|&inst| (inst, Kernel::BODY)));
        for inst in kernel.walk(Kernel::BODY) {
            kernel[inst].args.iter().for_each(|arg| uses[arg.index()] += 1);
            for &block in &kernel[inst].blocks {
                owners.insert(block, inst);
                homes.extend(kernel[block].insts.iter().map(|&inner| (inner, block)));
                kernel[block].yields.iter().for_each(|value| uses[value.index()] += 1);
            }
        }
        Self { homes, owners, uses }
    }

    pub fn uses(&self, value: Value) -> u32 {
        self.uses[value.index()]
    }

    /// The block that lists `inst`.
    pub fn home(&self, inst: Inst) -> Block {
        self.homes[&inst]
    }

    pub fn owner(&self, block: Block) -> Option<Inst> {
        self.owners.get(&block).copied()
    }

    pub fn block_of(&self, kernel: &Kernel, value: Value) -> Block {
        match kernel.definition(value) {
            Definition::Result(inst, _) => self.home(inst),
            Definition::Param(block, _) => block,
        }
    }

    /// The instructions around a block, innermost first.
    pub fn around(&self, block: Block) -> impl Iterator<Item = Inst> {
        std::iter::successors(self.owner(block), |&inst| self.owner(self.home(inst)))
    }

    /// The loops around a block, innermost first.
    pub fn loops_around(&self, kernel: &Kernel, block: Block) -> impl Iterator<Item = Inst> {
        self.around(block).filter(|&inst| kernel[inst].op != Op::If)
    }

    /// Whether a program may run a block more than once.
    pub fn repeats(&self, kernel: &Kernel, block: Block) -> bool {
        self.loops_around(kernel, block).next().is_some()
    }

    /// A block, and then the blocks around it.
    pub fn outwards(&self, block: Block) -> impl Iterator<Item = Block> {
        std::iter::successors(Some(block), |&block| Some(self.home(self.owner(block)?)))
    }

    /// Whether a program runs at most one of two instructions, since a branch chooses between them.
    pub fn exclude(&self, kernel: &Kernel, a: Inst, b: Inst) -> bool {
        self.outwards(self.home(a)).any(|arm| {
            let branch = self.owner(arm).filter(|_| !self.repeats(kernel, arm));
            let is_other_arm = |other| other != arm && self.owner(other) == branch;
            branch.is_some() && self.outwards(self.home(b)).any(is_other_arm)
        })
    }

    pub fn is_inside(&self, kernel: &Kernel, value: Value, inst: Inst) -> bool {
        self.around(self.block_of(kernel, value)).any(|outer| outer == inst)
    }

    /// The values from outside that the blocks of `inst` use.
    pub fn captured(&self, kernel: &Kernel, inst: Inst) -> Vec<Value> {
        let mut seen = FxHashSet::default();
        let inner = kernel.uses(inst).skip(kernel[inst].args.len());
        inner.filter(|&it| seen.insert(it) && !self.is_inside(kernel, it, inst)).collect()
    }

    /// Whether a value is the same in every iteration of a `for` loop, with no load in the loop.
    pub fn is_invariant(&self, kernel: &Kernel, value: Value, inst: Inst) -> bool {
        let (mut pending, mut seen) = (vec![value], FxHashSet::default());
        while let Some(value) = pending.pop() {
            if !seen.insert(value) || !self.is_inside(kernel, value, inst) {
                continue;
            }
            match kernel.producer(value) {
                Some(it) if it.op.is_pure() && it.blocks.is_empty() => pending.extend(&it.args),
                Some(_) => return false,
                None => {
                    let it = for_loop(kernel, inst);
                    if !it.carried.iter().zip(it.yields).any(|pair| pair == (&value, &value)) {
                        return false;
                    }
                }
            }
        }
        true
    }

    pub fn induction(&self, kernel: &Kernel, inst: Inst, slot: usize) -> Option<Induction> {
        let it = for_loop(kernel, inst);
        let (mut value, mut steps) = (it.yields[slot], Vec::new());
        while value != it.carried[slot] {
            let step = kernel.producer(value).filter(|_| !is_float(kernel, value))?;
            let is_step = |value| self.is_invariant(kernel, value, inst);
            let (op, before, by) = match (&step.op, &step.args[..]) {
                (Op::AddPtr, &[pointer, offset]) if is_step(offset) => {
                    (BinaryOp::Add, pointer, offset)
                }
                (&Op::Binary(op @ (BinaryOp::Add | BinaryOp::Sub)), &[a, b]) if is_step(b) => {
                    (op, a, b)
                }
                (&Op::Binary(op @ BinaryOp::Add), &[a, b]) if is_step(a) => (op, b, a),
                _ => return None,
            };
            steps.push((op, by));
            value = before;
        }
        Some(Induction { steps })
    }

    /// Whether the loop only adds to a carried value, and has no other use for it.
    pub fn is_sum(&self, kernel: &Kernel, inst: Inst, slot: usize) -> bool {
        let (it, iteration) = (for_loop(kernel, inst), Iteration::of(kernel, inst, slot));
        let may_skip = iteration.block != it.body;
        let mut pending =
            Vec::from_iter((self.uses(it.yields[slot]) == 1).then_some(iteration.yields[slot]));
        while let Some(value) = pending.pop() {
            if value == it.carried[slot] {
                return self.uses(value) == 1 + u32::from(may_skip);
            }
            if self.uses(value) != 1 || self.block_of(kernel, value) != iteration.block {
                continue;
            }
            match kernel.producer(value).map(|inst| (&inst.op, &inst.args[..])) {
                Some((Op::Binary(BinaryOp::Add), both)) => pending.extend(both),
                Some((Op::Binary(BinaryOp::Sub), &[sum, _])) => pending.push(sum),
                Some((Op::Dot(_) | Op::Fma, &[_, _, sum])) => pending.push(sum),
                _ => {}
            }
        }
        false
    }
}

/// What a `for` loop does in the iterations that change one of its slots.
pub(crate) struct Iteration {
    /// The body, or else one arm of a branch whose other arm leaves the slot as it is.
    pub block: Block,
    /// For each slot, what it is after such an iteration.
    pub yields: Vec<Value>,
}

impl Iteration {
    pub fn of(kernel: &Kernel, inst: Inst, slot: usize) -> Self {
        let it = for_loop(kernel, inst);
        let unless_skipped = |slot: usize| {
            let Definition::Result(branch, position) = kernel.definition(it.yields[slot]) else {
                return None;
            };
            (kernel[branch].op == Op::If && kernel[it.body].insts.contains(&branch))
                .then_some(())?;
            let arms = &kernel[branch].blocks;
            let idle =
                arms.iter().position(|&arm| kernel[arm].yields[position] == it.carried[slot])?;
            Some((arms[1 - idle], kernel[arms[1 - idle]].yields[position]))
        };
        let block = unless_skipped(slot).map_or(it.body, |(arm, _)| arm);
        let yields = it.yields.iter().enumerate().map(|(slot, &value)| {
            unless_skipped(slot).filter(|&(arm, _)| arm == block).map_or(value, |(_, inner)| inner)
        });
        Self { block, yields: yields.collect() }
    }
}

pub(crate) fn for_loop(kernel: &Kernel, inst: Inst) -> ForOperands<'_> {
    kernel.as_for(inst).expect("a `for` loop")
}

/// The values that `roots` are computed from within a block, and its instructions that do that.
pub(crate) fn needed_in(
    kernel: &Kernel,
    block: Block,
    roots: &[Value],
) -> (FxHashSet<Value>, Vec<Inst>) {
    let mut values = FxHashSet::from_iter(roots.iter().copied());
    let mut insts = Vec::new();
    for &inst in kernel[block].insts.iter().rev() {
        if kernel[inst].results.iter().any(|result| values.contains(result)) {
            values.extend(kernel.uses(inst));
            insts.push(inst);
        }
    }
    insts.reverse();
    (values, insts)
}

pub(crate) fn is_float(kernel: &Kernel, value: Value) -> bool {
    kernel.ty(value).element.storage().is_float()
}

/// Whether `inst` only changes a tile's shape or the order of its axes.
pub(crate) fn is_move(inst: &InstData) -> bool {
    matches!(inst.op, Op::Broadcast | Op::Reshape | Op::Permute(_))
}

/// The one operation with which a reduction or a scan of one tile combines its elements.
pub(crate) fn combining_op(kernel: &Kernel, inst: &InstData) -> Option<BinaryOp> {
    let block = &kernel[*inst.blocks.first()?];
    let (&[a, b], &[result]) = (&block.params[..], &block.yields[..]) else { return None };
    let combine = kernel.producer(result)?;
    match combine.op {
        Op::Binary(op) if combine.args[..] == [a, b] || combine.args[..] == [b, a] => Some(op),
        _ => None,
    }
}

pub(crate) fn is_extreme(op: BinaryOp) -> bool {
    matches!(op, BinaryOp::Max | BinaryOp::MaxNan | BinaryOp::Min | BinaryOp::MinNan)
}
