//! Every decision about a kernel that is taken before any code is emitted.

mod access;
mod analyses;
mod assembler;
mod assign;
mod blocks;
mod bounds;
mod constraints;
mod cost;
mod dots;
mod head_start;
mod order;
mod pairs;
mod pipeline;
mod prefetch;
mod savings;
mod schedule;
mod slice;
mod strides;
mod structure;
mod views;

use rustc_hash::{FxHashMap, FxHashSet};
use tilecall_ir::{Inst, Kernel, Op, Value};

pub use self::access::{Access, UnitSteps, constant_bits, mask_of};
pub use self::analyses::Analyses;
use self::assign::{Node, access_choice, default_layout};
pub use self::bounds::{Bound, Bounds};
pub use self::dots::{Dot, K_STEP_BYTES, Side, Unit, WARP_GROUP_BITS};
pub use self::head_start::HeadStart;
pub use self::order::Imbalance;
pub use self::pipeline::{Channel, Fetch, Pipeline};
pub use self::prefetch::Prefetch;
pub use self::savings::Savings;
pub use self::schedule::{Age, Carried, Schedule, Step};
pub use self::slice::Slice;
use self::strides::Strides;
pub use self::structure::Structure;
pub use self::views::{bits_of, depth_of, operand_map};
use crate::Optimisation;
use crate::layout::{LANE_BITS, Layout, SharedLayout};

/// A thread that would work out fewer masks than this gains nothing by a test and a branch.
const LEAST_SAVED_MASKS: usize = 8;

/// The results of loads that arrive in shared memory, and how each is arranged there.
type Fetched = FxHashMap<Value, SharedLayout>;

pub struct Plan {
    thread_bits: u32,
    layouts: FxHashMap<Node, Layout>,
    pub dots: FxHashMap<Inst, Dot>,
    /// The dots whose `a` is made to look new in each iteration.
    pub stirred: FxHashSet<Inst>,
    /// The branches and loops whose conditions `ptxas` must not see through.
    pub veiled: FxHashSet<Inst>,
    pub pipelines: FxHashMap<Inst, Pipeline>,
    pub schedules: FxHashMap<Inst, Schedule>,
    /// By the outer loop.
    pub head_starts: FxHashMap<Inst, HeadStart>,
    pub prefetches: FxHashMap<Inst, Prefetch>,
    /// Loads that test once whether their whole tile is unmasked, and then need no masks.
    pub interiors: FxHashMap<Inst, Bounds>,
    pub imbalance: Option<Imbalance>,
    /// Held tiles that are put in shared memory as soon as they are made.
    pub staged: FxHashMap<Value, SharedLayout>,
    /// Those of them that stay there throughout a loop.
    resident: Vec<Value>,
    /// Whether a pipelined loop may start its copies before they are staged.
    pub postpones_staging: bool,
    /// For each loop, the conversions of outer tiles that are done before it.
    pub hoisted: FxHashMap<Inst, Vec<(Value, Layout)>>,
}

impl Plan {
    pub fn new(cx: &Analyses, default_stages: u32, savings: Savings) -> Self {
        let Savings { frees_rings, packs, most_stages, evicted } = savings;
        let insts = cx.kernel.walk(Kernel::BODY);
        let dots = insts.iter().filter_map(|&inst| Some((inst, Dot::new(cx, inst)?))).collect();
        let pipelines: FxHashMap<Inst, Pipeline> = (insts.iter())
            .filter_map(|&inst| Some((inst, Pipeline::new(cx, inst, default_stages, most_stages)?)))
            .collect();
        let loads = pipelines.values().flat_map(Pipeline::fetches);
        let fetched: Fetched =
            loads.map(|fetch| (cx.kernel[fetch.load].results[0], fetch.layout)).collect();
        let mut plan = Self {
            thread_bits: cx.thread_bits,
            layouts: constraints::assign_layouts(cx, &dots, &fetched),
            stirred: assembler::stirred(cx, &dots, &fetched),
            veiled: assembler::veiled(cx, &dots),
            dots,
            head_starts: (insts.iter().filter(|_| !frees_rings))
                .filter_map(|&inst| Some((inst, HeadStart::new(cx, inst, &pipelines)?)))
                .collect(),
            pipelines,
            schedules: FxHashMap::default(),
            prefetches: (insts.iter())
                .filter_map(|&inst| Some((inst, Prefetch::new(cx, inst, &fetched)?)))
                .collect(),
            interiors: FxHashMap::default(),
            imbalance: order::imbalance(cx),
            staged: FxHashMap::default(),
            resident: Vec::new(),
            postpones_staging: !packs,
            hoisted: FxHashMap::default(),
        };
        for &inst in &insts {
            plan.coalesce(cx, inst, &fetched);
            plan.stage_operands(cx, inst, &fetched);
        }
        plan.evict(evicted);
        for &inst in &insts {
            plan.hoist_conversions(cx, inst);
        }
        plan.find_interiors(cx, &insts, &fetched);
        let schedule = |&looped: &Inst| (looped, Schedule::new(cx, &plan, looped));
        plan.schedules = plan.pipelines.keys().map(schedule).collect();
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
    fn coalesce(&mut self, cx: &Analyses, inst: Inst, fetched: &Fetched) {
        let (kernel, data) = (cx.kernel, &cx.kernel[inst]);
        let is_copy = data.results.first().is_some_and(|result| fetched.contains_key(result));
        if let Some(access) = cx.accesses.get(&inst).filter(|_| !is_copy) {
            let pointers_are_held =
                !cx.views.is_view(data.args[0]) && bits_of(kernel, data.args[0]) > 0;
            if !pointers_are_held {
                let layout = access_choice(access, &self.working_layout(inst), self.thread_bits).0;
                self.layouts.insert(Node::Inst(inst), layout);
            }
        }
    }

    /// A mask that moves with a loop is usually true in all iterations but the last.
    fn find_interiors(&mut self, cx: &Analyses, insts: &[Inst], fetched: &Fetched) {
        let (kernel, structure) = (cx.kernel, &cx.structure);
        let is_candidate = |&inst: &Inst| {
            let data = &kernel[inst];
            matches!(data.op, Op::Load(hints) if !hints.volatile)
                && !fetched.contains_key(&data.results[0])
                && !structure.loops_around(structure.block_of(inst)).is_empty()
                && structure.invariant_in(kernel, data.args[1], inst).is_none()
                && self.working_layout(inst).without(cx.accesses[&inst].same_mask).len()
                    >= LEAST_SAVED_MASKS
        };
        let loads: Vec<Inst> = insts.iter().copied().filter(is_candidate).collect();
        if cx.allows(Optimisation::Interior) && !loads.is_empty() {
            let strides = Strides::new(kernel, &cx.index);
            let bounded =
                loads.into_iter().filter_map(|load| Some((load, Bounds::new(cx, &strides, load)?)));
            self.interiors = bounded.filter(|(_, bounds)| bounds.conditions.is_empty()).collect();
        }
    }

    fn stage_operands(&mut self, cx: &Analyses, inst: Inst, fetched: &Fetched) {
        let (kernel, data) = (cx.kernel, &cx.kernel[inst]);
        let mut wanted: Vec<(Value, SharedLayout)> = Vec::new();
        if let Some(dot) = self.dots.get(&inst) {
            for (&operand, side) in data.args.iter().zip([Side::A, Side::B]) {
                wanted.extend(dot.staging(cx, side, operand).map(|shared| (operand, shared)));
            }
        } else if matches!(data.op, Op::Gather { .. }) {
            let (table, ty) = (data.args[0], kernel.ty(data.args[0]));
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
            if (is_invariant || feeds_dot) && !fetched.contains_key(&source.value) {
                let back = source.map.transposed(source.map.len() as u32);
                self.staged.entry(source.value).or_insert(shared.viewed(&back));
                if is_invariant && !self.resident.contains(&source.value) {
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
