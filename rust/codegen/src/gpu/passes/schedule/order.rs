//! A block's instructions with their dependences, and the one move that reorders them: sinking an
//! instruction, with all that depends on it, below those that do not.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::gpu::ir::{Block, Inst, Op, Reach, Roots, Type, Types, Value};

/// What two instructions can contend for, apart from values and global memory.
#[derive(Clone, Copy, PartialEq)]
enum Resource {
    /// A buffer, a tile in a slot, or a channel's `empty` mbarriers.
    Memory(Value),
    /// The count of `cp.async` groups.
    Groups,
    /// The slots that `cp.async` fills.
    Slots,
    /// The registers that this value will be in.
    Registers(Value),
}

#[derive(Clone, Default)]
struct Footprint {
    uses: Vec<Value>,
    reads: Vec<Resource>,
    writes: Vec<Resource>,
    loads: Reach,
    stores: Reach,
    /// Nothing moves past it.
    is_fixed: bool,
}

/// Instructions keep their numbers, and a sequence of those is an order.
pub struct Graph<'a> {
    pub types: &'a Types,
    pub block: &'a Block,
    pub roots: Roots,
    footprints: Vec<Footprint>,
    definitions: FxHashMap<Value, usize>,
}

pub type Order = Vec<usize>;

impl<'a> Graph<'a> {
    pub fn new(types: &'a Types, block: &'a Block) -> Self {
        let roots = Roots::new(block);
        let footprints = block.insts.iter().map(|inst| footprint(types, &roots, inst)).collect();
        let mut graph = Self { types, block, roots, footprints, definitions: block.definitions() };
        graph.pin_operand_registers();
        graph
    }

    /// A dot from the iteration before reads its `a` until its wait. This iteration's goes into the
    /// same registers, so whatever fills them comes after that wait.
    fn pin_operand_registers(&mut self) {
        let (block, types) = (self.block, self.types);
        let carried = block.params.iter().rev().zip(block.yields.iter().rev());
        for (&param, &next) in
            carried.filter(|(param, _)| matches!(types[**param], Type::Registers(..)))
        {
            let waits = |inst: &Inst| inst.op.is_await() && inst.args[1..].contains(&param);
            let Some(wait) = block.insts.iter().position(waits) else { continue };
            self.footprints[wait].reads.push(Resource::Registers(param));
            let mut filled = vec![next];
            while let Some(value) = filled.pop() {
                let Some(&at) = self.definitions.get(&value) else { continue };
                let inst = &block.insts[at];
                if !inst.op.is_await() {
                    self.footprints[at].writes.push(Resource::Registers(param));
                }
                // These operations may only rename registers, which their operands' makers then fill.
                if matches!(
                    inst.op,
                    Op::Pack(_)
                        | Op::Pick { .. }
                        | Op::Concat { .. }
                        | Op::Join
                        | Op::Bitcast
                        | Op::Keep
                ) {
                    filled.extend(&inst.args);
                }
            }
        }
    }

    pub fn inst(&self, number: usize) -> &'a Inst {
        &self.block.insts[number]
    }

    pub fn as_written(&self) -> Order {
        (0..self.block.insts.len()).collect()
    }

    /// The instruction of the block proper that gives `value`.
    pub fn definition(&self, value: Value) -> Option<usize> {
        self.definitions.get(&value).copied()
    }

    /// Moves the instruction `number` down to just before the first that `stops` it, or as far as
    /// it can go. Those on the way that depend on it go along.
    pub fn sink(&self, order: &[usize], number: usize, stops: impl Fn(usize) -> bool) -> Order {
        let start = place(order, number);
        let (mut sunk, mut passed) = (Sunk::default(), order[..start].to_vec());
        sunk.add(self, number);
        let mut rest = order[start + 1..].iter().copied().peekable();
        while let Some(next) = rest.next_if(|&next| !stops(next) && !self.footprints[next].is_fixed)
        {
            match sunk.holds_up(&self.footprints[next]) {
                true => sunk.add(self, next),
                false => passed.push(next),
            }
        }
        passed.into_iter().chain(sunk.numbers).chain(rest).collect()
    }

    /// The most registers that a thread's tiles take where a dot is issued or awaited. Between
    /// such points `ptxas` interleaves the arithmetic as it likes, and needs little more.
    pub fn registers(&self, order: &[usize]) -> u32 {
        let words = |value: &Value| {
            self.types[*value]
                .layout()
                .filter(|it| it.len() > 1)
                .map_or(0, |_| self.types[*value].words())
        };
        let own = self.block.own_values();
        let args = self.block.insts.iter().flat_map(|inst| inst.args.iter().copied());
        // What comes from outside a loop stays throughout.
        let outer = args.filter(|arg| !own.contains(arg) && !self.block.params.is_empty());
        let mut live: FxHashSet<Value> = self.block.yields.iter().copied().chain(outer).collect();
        let mut peak = 0;
        for &number in order.iter().rev() {
            let inst = self.inst(number);
            live.retain(|value| !inst.results.contains(value));
            let uses = self.footprints[number].uses.iter();
            live.extend(uses.filter(|used| inst.blocks.is_empty() || own.contains(used)));
            if inst.op.is_await() {
                // A wait that gives nothing names an accumulator that a later dot has taken over.
                let twice = inst.args.first().filter(|_| inst.results.is_empty()).map_or(0, words);
                peak = peak.max(live.iter().map(words).sum::<u32>() - twice);
            }
        }
        peak
    }
}

pub fn place(order: &[usize], number: usize) -> usize {
    order.iter().position(|&other| other == number).expect("every instruction is in the order")
}

pub fn reorder(block: &mut Block, order: &[usize]) {
    let mut insts: Vec<Option<Inst>> = block.insts.drain(..).map(Some).collect();
    block.insts = order.iter().filter_map(|&number| insts[number].take()).collect();
}

/// Instructions that are on their way down, and all that they touch.
#[derive(Default)]
struct Sunk {
    numbers: Vec<usize>,
    results: FxHashSet<Value>,
    all: Footprint,
}

impl Sunk {
    fn add(&mut self, graph: &Graph, number: usize) {
        let own = &graph.footprints[number];
        self.numbers.push(number);
        self.results.extend(&graph.inst(number).results);
        self.all.reads.extend(&own.reads);
        self.all.writes.extend(&own.writes);
        self.all.loads |= own.loads;
        self.all.stores |= own.stores;
    }

    fn holds_up(&self, later: &Footprint) -> bool {
        let Footprint { reads, writes, loads, stores, .. } = &self.all;
        later.uses.iter().any(|used| self.results.contains(used))
            || later.writes.iter().any(|one| reads.contains(one) || writes.contains(one))
            || later.reads.iter().any(|one| writes.contains(one))
            || later.stores & (loads | stores) != 0
            || later.loads & stores != 0
    }
}

fn observes_others(inst: &Inst) -> bool {
    match inst.op {
        Op::Load { caching, .. } => caching.volatile,
        Op::Atomic { .. } => !inst.results.is_empty(),
        _ => false,
    }
}

fn footprint(types: &Types, roots: &Roots, inst: &Inst) -> Footprint {
    let mut all = Footprint { uses: inst.uses(), ..Footprint::default() };
    inst.walk(&mut |inner| {
        let memory = |&value: &Value| Resource::Memory(roots.of(value));
        let tiles = inner.args.iter().filter(|&&arg| types.is_shared(arg)).map(memory);
        match inner.op {
            Op::SharedLoad { .. } | Op::SharedGather(_) | Op::Issue { .. } | Op::Await { .. } => {
                all.reads.extend(tiles);
            }
            Op::Release { .. } | Op::AwaitEmpty => {
                all.writes.extend(tiles.chain([memory(&inner.args[0])]))
            }
            Op::Vacate { .. } => all.writes.extend(tiles.chain([Resource::Slots])),
            Op::CopyAsync(_) => all.writes.extend([Resource::Slots, Resource::Groups]),
            Op::Commit | Op::AwaitCopies { .. } => all.writes.push(Resource::Groups),
            Op::View => {}
            _ => all.writes.extend(tiles),
        }
        match inner.op.reach() {
            Some((reach, true)) => all.stores |= reach,
            Some((reach, false)) => all.loads |= reach,
            None => {}
        }
        // `ptxas` serialises a `wgmma` that is in flight across a call.
        let is_call = matches!(inner.op, Op::Print { .. } | Op::Assert(_));
        let orders =
            matches!(inner.op, Op::Barrier | Op::Fence { .. } | Op::ProxyFence(_) | Op::Clock(_));
        let is_nested_dot = inner.op.is_issue() && !std::ptr::eq(inner, inst);
        let is_ring_end = matches!(inner.op, Op::Open { .. } | Op::Close | Op::Producer(_));
        // Another program may wait for an earlier store before it lets this one go on.
        let is_wait = matches!(inner.op, Op::While { .. }) && inner.any(&observes_others);
        all.is_fixed |= is_call || orders || is_nested_dot || is_ring_end || is_wait;
    });
    all
}
