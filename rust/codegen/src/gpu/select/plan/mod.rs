//! What is decided on the tile IR, before any instruction is selected: the unit for each dot, the
//! kind of copy for each load, a layout for each held tile, and which tiles stay in shared memory.

mod access;
mod analyses;
mod assign;
mod blocks;
mod bounds;
mod constraints;
mod copies;
mod cost;
mod dots;
mod loops;
mod order;
mod owners;
mod padding;
mod pairs;
mod prefetch;
mod stores;
mod strides;
mod views;
mod warps;

use rustc_hash::FxHashMap;
use tilecall_ir::{Inst, Kernel, Op, Value};
use tilecall_passes::{bits_of, operand_map};

pub use self::access::Access;
pub use self::analyses::Analyses;
use self::assign::{Node, access_choice, default_layout};
pub use self::blocks::BlockCopy;
pub use self::bounds::{Bound, Bounds};
use self::copies::Pipeline;
pub use self::copies::{Fetch, Misses};
pub use self::dots::{Dot, Unit};
use self::loops::Loop;
pub use self::loops::has_short_test;
pub use self::owners::Owners;
pub use self::prefetch::Prefetch;
pub use self::stores::TensorStore;
use self::strides::Strides;
pub use self::warps::{names_threads, peak_words, programs_to_keep, warps_that_fit};
use crate::Optimisation;
use crate::gpu::Budget;
use crate::gpu::ir::BlockOrder;
use crate::gpu::remarks::Missed;
use crate::gpu::roles::Roles;
use crate::layout::{LANE_BITS, Layout, SharedLayout, Side};

/// A thread that would work out fewer masks than this gains nothing by a test and a branch.
const LEAST_SAVED_MASKS: usize = 8;
/// A larger operand is staged only just before its dot, so that its buffer is soon free.
const MOST_REUSED_BYTES: u32 = 8 << 10;

/// By the loads' results.
type Fetched = FxHashMap<Value, Fetch>;

pub struct Plan {
    thread_bits: u32,
    layouts: FxHashMap<Node, Layout>,
    pub dots: FxHashMap<Inst, Dot>,
    /// Of each loop that fetches ahead.
    pub stages: FxHashMap<Inst, u32>,
    pub fetched: Fetched,
    pub stores: FxHashMap<Inst, TensorStore>,
    pub prefetches: FxHashMap<Inst, Prefetch>,
    /// Loads that test once whether their whole tile is unmasked, and then need no masks.
    pub interiors: FxHashMap<Inst, Bounds>,
    pub order: Option<BlockOrder>,
    /// Held tiles that are put in shared memory as soon as they are made.
    pub staged: FxHashMap<Value, SharedLayout>,
    /// The staged tiles that stay in shared memory throughout a loop, or for several uses.
    pub resident: Vec<Value>,
    /// For each loop, the conversions of outer tiles that are done before it.
    pub hoisted: FxHashMap<Inst, Vec<(Value, Layout)>>,
    pub misses: Misses,
}

impl Plan {
    pub fn new(cx: &Analyses, default_stages: u32, budget: Budget) -> Self {
        let (kernel, insts) = (cx.kernel, cx.kernel.walk(Kernel::BODY));
        let dots = insts.iter().filter_map(|&inst| Some((inst, Dot::new(cx, inst)?))).collect();
        let (mut stages, mut fetched, mut prefetches, mut misses): (
            FxHashMap<_, _>,
            Fetched,
            FxHashMap<_, _>,
            _,
        ) = Default::default();
        for looped in insts.iter().filter_map(|&inst| Loop::new(kernel, inst)) {
            if let Some(pipeline) = Pipeline::new(cx, &looped, default_stages, budget, &mut misses)
            {
                stages.insert(looped.inst, pipeline.stages);
                let fetches = pipeline.fetches.into_iter();
                fetched.extend(fetches.map(|fetch| (kernel[fetch.load].result(), fetch)));
            }
            prefetches.extend(Prefetch::new(cx, &looped, &fetched).map(|it| (looped.inst, it)));
        }
        let mut plan = Self {
            thread_bits: cx.thread_bits,
            layouts: constraints::assign_layouts(cx, &dots, &fetched),
            dots,
            stages,
            fetched,
            stores: FxHashMap::default(),
            prefetches,
            interiors: FxHashMap::default(),
            order: order::block_order(cx),
            staged: FxHashMap::default(),
            resident: Vec::new(),
            hoisted: FxHashMap::default(),
            misses,
        };
        for &inst in &insts {
            plan.stage_operands(cx, inst);
        }
        plan.evict(budget.evicted);
        let persists = matches!(budget.roles, Roles::Persistent { .. });
        for (store, copy) in stores::tensor_stores(cx, &plan, &insts, persists) {
            match copy {
                Ok(copy) => drop(plan.stores.insert(store, copy)),
                Err(cause) => plan.misses.push((store, Missed::TensorStore, cause)),
            }
        }
        for &inst in &insts {
            plan.coalesce(cx, inst);
            plan.hoist_conversions(cx, inst);
        }
        plan.find_interiors(cx, &insts);
        plan
    }

    /// The layout that a held tile is in.
    pub fn layout(&self, kernel: &Kernel, value: Value) -> Layout {
        let assigned = self.layouts.get(&Node::Value(value)).copied();
        assigned.unwrap_or_else(|| default_layout(bits_of(kernel, value), self.thread_bits))
    }

    /// The layout that an instruction works in.
    pub fn working_layout(&self, inst: Inst) -> Layout {
        *self
            .layouts
            .get(&Node::Operand(inst, 2))
            .unwrap_or_else(|| &self.layouts[&Node::Inst(inst)])
    }

    /// Lets an access leave its group's layout where converting is cheaper than scattering.
    fn coalesce(&mut self, cx: &Analyses, inst: Inst) {
        let (kernel, data) = (cx.kernel, &cx.kernel[inst]);
        let is_copy = data.results.first().is_some_and(|result| self.fetched.contains_key(result));
        let is_copy = is_copy || self.stores.contains_key(&inst);
        if let Some(access) = cx.accesses.get(&inst).filter(|_| !is_copy) {
            let pointer = data.access().pointer;
            let pointers_are_held = !cx.views.is_view(pointer) && bits_of(kernel, pointer) > 0;
            if !pointers_are_held {
                let layout = access_choice(access, &self.working_layout(inst), self.thread_bits).0;
                self.layouts.insert(Node::Inst(inst), layout);
            }
        }
    }

    /// A mask that moves with a loop is usually true in all iterations but the last.
    fn find_interiors(&mut self, cx: &Analyses, insts: &[Inst]) {
        let (kernel, structure) = (cx.kernel, &cx.structure);
        let is_candidate = |&inst: &Inst| {
            let data = &kernel[inst];
            matches!(data.op, Op::Load(hints) if !hints.volatile)
                && !self.fetched.contains_key(&data.result())
                // Each arm works out the addresses, which must cost less than the masks.
                && cx.accesses[&inst].spacing.is_some()
                && !structure.loops_around(structure.block_of(inst)).is_empty()
                && structure.invariant_in(kernel, data.access().mask, inst).is_none()
                && self.working_layout(inst).without(cx.accesses[&inst].same_mask).len()
                    >= LEAST_SAVED_MASKS
        };
        let loads: Vec<Inst> = insts.iter().copied().filter(is_candidate).collect();
        if cx.allows(Optimisation::Interior) && !loads.is_empty() {
            let strides = Strides::new(kernel, &cx.index);
            let bounded = loads
                .into_iter()
                .filter_map(|load| Some((load, Bounds::new(cx, &strides, load).ok()?)));
            self.interiors = bounded.filter(|(_, bounds)| bounds.conditions.is_empty()).collect();
        }
    }

    fn stage_operands(&mut self, cx: &Analyses, inst: Inst) {
        let (kernel, data) = (cx.kernel, &cx.kernel[inst]);
        let mut wanted: Vec<(Value, SharedLayout)> = Vec::new();
        if let Some(dot) = self.dots.get(&inst) {
            for (&operand, side) in data.args.iter().zip([Side::A, Side::B]) {
                wanted.extend(dot.staging(cx, side, operand).map(|shared| (operand, shared)));
            }
        } else if matches!(data.op, Op::Gather { .. }) {
            let table = data.lookup().table;
            let ty = kernel.ty(table);
            let (bits, bytes) = (bits_of(kernel, table), ty.element.storage().bytes());
            // A table that one warp can hold is looked up with shuffles instead.
            if bits > LANE_BITS {
                wanted.push((table, SharedLayout::row_major(bits, bytes)));
            }
        }
        for (operand, shared) in wanted {
            let Some(source) = cx.views.rearranged(kernel, operand) else { continue };
            let is_load =
                kernel.producer(source.value).is_some_and(|p| matches!(p.op, Op::Load(_)));
            let is_invariant = cx.structure.invariant_in(kernel, source.value, inst).is_some();
            let feeds_dot = is_load && self.dots.contains_key(&inst);
            // Its other uses then read the same copy, and all wait at one barrier.
            let is_reused = self.dots.get(&inst).is_some_and(Dot::is_wgmma)
                && shared.bytes() <= MOST_REUSED_BYTES
                && cx.structure.use_count(source.value) > 1
                && kernel.producer(source.value).is_some_and(|p| p.op.is_elementwise())
                && cx.structure.defining_block(kernel, source.value) == cx.structure.block_of(inst);
            if (is_invariant || feeds_dot || is_reused) && !self.fetched.contains_key(&source.value)
            {
                let back = source.map.transposed(source.map.len() as u32);
                self.staged.entry(source.value).or_insert(shared.viewed(&back));
                if (is_invariant || is_reused) && !self.resident.contains(&source.value) {
                    self.resident.push(source.value);
                }
            }
        }
    }

    fn evict(&mut self, count: usize) {
        self.resident.sort_by_key(|value| std::cmp::Reverse(self.staged[value].bytes()));
        for value in self.resident.drain(..count.min(self.resident.len())) {
            self.staged.remove(&value);
        }
    }

    fn hoist_conversions(&mut self, cx: &Analyses, inst: Inst) {
        let kernel = cx.kernel;
        for (at, &arg) in kernel[inst].args.iter().enumerate() {
            let own = self.layouts.get(&Node::Operand(inst, at));
            let layout = match kernel[inst].op {
                Op::Dot(_) => own,
                Op::Gather { .. } | Op::Scatter { .. } if at == 0 => None,
                _ => self.layouts.get(&Node::Inst(inst)),
            };
            let Some(layout) = layout.filter(|_| operand_map(kernel, &kernel[inst]).is_none())
            else {
                continue;
            };
            for source in cx.views.sources(kernel, arg) {
                if let Some(looped) = cx.structure.invariant_in(kernel, source.value, inst) {
                    let wanted = layout.through(&source.map).whole(bits_of(kernel, source.value));
                    self.hoisted.entry(looped).or_default().push((source.value, wanted));
                }
            }
        }
    }
}
