//! The scheduled IR: one program of a grid, with every decision about the GPU spelt out.
//!
//! It stays at the level of tiles, in SSA form with structured control flow. Unlike in the tile IR
//! a value has a *place*: registers with a layout, or shared memory with one. Conversions, copies,
//! waits, releases, barriers and fences are operations, and a region may name the warps that run it.
//!
//! ```text
//! %9: vacant fp16 #1 = slot 0 %ring, %slot
//! %10: shared fp16 #1 = await_full %signals, %slot, %phase, %9
//! %11: flight fp32 #0 = issue {…} %q, %10
//! %12: fp32 #0 = await {pending=0} %11, %10
//! release %signals, %slot, %true, %10
//! ```
//!
//! Types carry much of the protocol. Only a wait turns a vacant slot into a tile that can be read,
//! and only a wait turns an accumulator in flight into registers.

mod buffers;
mod build;
mod op;
mod parse;
mod print;
mod verify;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use tilecall_ir::DType;

pub use self::buffers::{Buffer, Roots, SHARED_ALIGNMENT, alignment_for, buffers};
pub use self::build::Builder;
pub use self::op::{
    Access, BlockOrder, Boxes, Caching, Factor, Lookup, Op, ProducerWarps, Product, Reach, Space,
};
pub use self::parse::parse;
pub use self::verify::{issues_since, verify};
use crate::layout::{LANE_BITS, Layout, SharedLayout};
use crate::{LaunchParam, Site, Window};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(u32);

impl Value {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

pub type Values = SmallVec<[Value; 4]>;

/// Addresses are `u64`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Type {
    Registers(DType, Layout),
    /// An accumulator that `wgmma` may still be writing. Registers can stand for one.
    InFlight(DType, Layout),
    Shared(DType, SharedLayout),
    /// A tile in a ring's slot that has not been waited for.
    Vacant(DType, SharedLayout),
    Ring,
    Signals,
    TensorMap,
}

impl Type {
    pub fn dtype(&self) -> Option<DType> {
        match *self {
            Self::Registers(dtype, _) | Self::InFlight(dtype, _) => Some(dtype),
            Self::Shared(dtype, _) | Self::Vacant(dtype, _) => Some(dtype),
            Self::Ring | Self::Signals | Self::TensorMap => None,
        }
    }

    pub fn layout(&self) -> Option<Layout> {
        match *self {
            Self::Registers(_, layout) | Self::InFlight(_, layout) => Some(layout),
            _ => None,
        }
    }

    pub fn arrangement(&self) -> Option<SharedLayout> {
        match *self {
            Self::Shared(_, layout) | Self::Vacant(_, layout) => Some(layout),
            _ => None,
        }
    }

    /// Whether every thread has the same for it.
    pub fn is_uniform(&self) -> bool {
        self.layout().is_none_or(|layout| layout.threads.support() == 0)
    }

    /// How many 32-bit registers of a thread it takes. Conditions have registers of their own.
    pub fn words(&self) -> u32 {
        match (self.dtype(), self.layout()) {
            (Some(DType::Bool), _) => 0,
            (Some(dtype), Some(layout)) => (layout.len() as u32 * dtype.bytes()).div_ceil(4),
            _ => 0,
        }
    }
}

/// The type of every value of a function.
#[derive(Clone, Debug)]
pub struct Types {
    /// The width of a thread id, which counts through all the program's blocks.
    pub thread_bits: u32,
    /// The bits of a thread id that give its block's rank in the cluster. They are the highest.
    pub rank_mask: u32,
    types: Vec<Type>,
}

impl Types {
    /// For so many blocks, of so many warps each.
    pub fn new(blocks: u32, warps: u32) -> Self {
        let thread_bits = LANE_BITS + (blocks * warps).ilog2();
        Self { thread_bits, rank_mask: (blocks - 1) * (warps << LANE_BITS), types: Vec::new() }
    }

    pub fn blocks(&self) -> u32 {
        1 << self.rank_mask.count_ones()
    }

    pub fn block_threads(&self) -> u32 {
        (1 << self.thread_bits) / self.blocks()
    }

    /// Of one block.
    pub fn warps(&self) -> u32 {
        self.block_threads() >> LANE_BITS
    }

    /// What a `Multicast` brings each block. Any other instruction brings none.
    pub fn received_bytes(&self, inst: &Inst) -> u32 {
        let Op::Multicast { layout, .. } = inst.op else { return 0 };
        let buffer = self.arrangement(inst.args[0]);
        buffer.element_bytes
            << (layout.threads.then(&buffer.offsets).rank() + layout.regs.count_ones())
    }

    /// The operands of a `CopyTensor` for each of its tiles.
    pub fn requests<'a>(&'a self, copy: &'a Inst) -> impl Iterator<Item = &'a [Value]> {
        copy.args[2..].chunk_by(|_, &next| !matches!(self[next], Type::Vacant(..)))
    }

    /// Whether a scan or a sort exchanges registers between blocks.
    pub fn crosses_blocks(&self, inst: &Inst) -> bool {
        matches!(inst.op, Op::Scan { axis, .. } | Op::Sort { axis, .. }
            if self.layout(inst.args[0]).thread_bits_of(axis) & self.rank_mask != 0)
    }

    /// The length of a side table indexed by [`Value::index`].
    pub fn count(&self) -> usize {
        self.types.len()
    }

    pub fn add(&mut self, ty: Type) -> Value {
        self.types.push(ty);
        Value(self.types.len() as u32 - 1)
    }

    /// A new value of the type of `value`.
    pub fn add_like(&mut self, value: Value) -> Value {
        self.add(self[value])
    }

    /// The layout of a single element.
    pub fn uniform(&self) -> Layout {
        Layout::distributed([], 0, self.thread_bits)
    }

    pub fn scalar(&self, dtype: DType) -> Type {
        Type::Registers(dtype, self.uniform())
    }

    pub fn dtype(&self, value: Value) -> DType {
        self[value].dtype().expect("a tile")
    }

    pub fn layout(&self, value: Value) -> Layout {
        self[value].layout().expect("a tile in registers")
    }

    pub fn arrangement(&self, value: Value) -> SharedLayout {
        self[value].arrangement().expect("a tile in shared memory")
    }

    pub fn is_shared(&self, value: Value) -> bool {
        matches!(self[value], Type::Shared(..))
    }
}

impl std::ops::Index<Value> for Types {
    type Output = Type;

    fn index(&self, value: Value) -> &Type {
        &self.types[value.index()]
    }
}

impl std::ops::IndexMut<Value> for Types {
    fn index_mut(&mut self, value: Value) -> &mut Type {
        &mut self.types[value.index()]
    }
}

#[derive(Clone, Debug)]
pub struct ScheduledKernel {
    pub name: String,
    /// What each of the body's parameters is given.
    pub params: Vec<LaunchParam>,
    pub windows: Vec<Window>,
    pub types: Types,
    pub body: Block,
}

impl ScheduledKernel {
    /// A parameter of the entry point, which is added if it is new.
    pub fn param(&mut self, param: LaunchParam, ty: Type) -> Value {
        let known = self.params.iter().position(|other| *other == param);
        if known.is_none() {
            self.params.push(param);
            self.body.params.push(self.types.add(ty));
        }
        self.body.params[known.unwrap_or(self.params.len() - 1)]
    }

    pub fn producer(&self) -> Option<ProducerWarps> {
        self.body.insts.iter().find_map(|inst| match inst.op {
            Op::Producer(warps) => Some(warps),
            _ => None,
        })
    }

    /// Of one block, with its producer's.
    pub fn threads(&self) -> u32 {
        self.types.block_threads() + self.producer().map_or(0, |it| it.threads())
    }

    pub fn is_paired(&self) -> bool {
        self.body.insts.iter().any(|inst| inst.op == Op::PairBarrier)
    }
}

/// What a text calls values and layouts, so that it can be printed again in its own words.
#[derive(Default)]
pub struct Names {
    values: FxHashMap<Value, String>,
    /// By their texts.
    layouts: FxHashMap<String, String>,
}

#[derive(Clone, Debug, Default)]
pub struct Block {
    pub params: Values,
    pub insts: Vec<Inst>,
    pub yields: Values,
}

#[derive(Clone, Debug)]
pub struct Inst {
    pub op: Op,
    pub args: Values,
    pub results: Values,
    pub blocks: Vec<Block>,
    /// The tile instruction that it serves.
    pub site: Option<Site>,
}

/// From values to those that replace them. Any other value stands for itself.
#[derive(Clone, Default)]
pub struct Renaming(FxHashMap<Value, Value>);

impl Renaming {
    pub fn of(&self, value: Value) -> Value {
        self.0.get(&value).copied().unwrap_or(value)
    }

    pub fn all(&self, values: &[Value]) -> Values {
        values.iter().map(|&value| self.of(value)).collect()
    }

    pub fn bind(&mut self, old: &[Value], new: &[Value]) {
        self.0.extend(old.iter().copied().zip(new.iter().copied()));
    }

    pub fn new(old: &[Value], new: &[Value]) -> Self {
        let mut renaming = Self::default();
        renaming.bind(old, new);
        renaming
    }
}

impl Block {
    /// Visits every instruction in order, each before its own blocks.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Inst)) {
        self.insts.iter().for_each(|inst| inst.walk(visit));
    }

    /// Whether any instruction here or below passes the test.
    pub fn any(&self, test: &impl Fn(&Inst) -> bool) -> bool {
        self.insts.iter().any(|inst| inst.any(test))
    }

    /// Visits every block below this one, innermost first, and then this one.
    pub fn bottom_up(&mut self, visit: &mut impl FnMut(&mut Block)) {
        let inner = self.insts.iter_mut().flat_map(|inst| &mut inst.blocks);
        inner.for_each(|block| block.bottom_up(visit));
        visit(self);
    }

    /// Replaces each value that is used here or below.
    pub fn rename(&mut self, renaming: &Renaming) {
        self.insts.iter_mut().for_each(|inst| inst.rename(renaming));
        self.yields = renaming.all(&self.yields);
    }

    /// The position of the instruction that gives each value of the block proper.
    pub fn definitions(&self) -> FxHashMap<Value, usize> {
        let numbered = self.insts.iter().enumerate();
        numbered.flat_map(|(at, inst)| inst.results.iter().map(move |&value| (value, at))).collect()
    }

    /// Its parameters and its instructions' results.
    pub fn own_values(&self) -> FxHashSet<Value> {
        let results = self.insts.iter().flat_map(|inst| &inst.results);
        results.chain(&self.params).copied().collect()
    }
}

impl Inst {
    /// With no operands and no results.
    pub fn bare(op: Op, site: Option<Site>) -> Self {
        Self { op, args: Values::new(), results: Values::new(), blocks: Vec::new(), site }
    }

    pub fn result(&self) -> Value {
        self.results[0]
    }

    /// Visits it and all that is in its blocks.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Inst)) {
        visit(self);
        self.blocks.iter().for_each(|block| block.walk(visit));
    }

    /// Whether it, or anything in its blocks, passes the test.
    pub fn any(&self, test: &impl Fn(&Inst) -> bool) -> bool {
        test(self) || self.blocks.iter().any(|block| block.any(test))
    }

    /// Each use of a value by it, or inside its blocks.
    pub fn uses(&self) -> Vec<Value> {
        let mut uses = Vec::new();
        self.walk(&mut |inst| {
            uses.extend(inst.args.iter().chain(inst.blocks.iter().flat_map(|block| &block.yields)))
        });
        uses
    }

    pub fn rename(&mut self, renaming: &Renaming) {
        self.args = renaming.all(&self.args);
        self.blocks.iter_mut().for_each(|block| block.rename(renaming));
    }

    /// A loop's carried values, each list in the same order.
    pub fn carried(&self) -> Carried<'_> {
        let (count, body) = (self.results.len(), &self.blocks[0]);
        let [inits, params, yields] =
            [&self.args, &body.params, &body.yields].map(|list| &list[list.len() - count..]);
        Carried { inits, params, yields }
    }

    /// Makes a loop carry one more value, which its body knows as `param`. Returns the new result.
    pub fn carry(&mut self, types: &mut Types, init: Value, param: Value, next: Value) -> Value {
        self.args.push(init);
        self.blocks[0].params.push(param);
        self.blocks[0].yields.push(next);
        self.results.push(types.add_like(param));
        self.results[self.results.len() - 1]
    }
}

#[derive(Clone, Copy)]
pub struct Carried<'a> {
    pub inits: &'a [Value],
    pub params: &'a [Value],
    pub yields: &'a [Value],
}
