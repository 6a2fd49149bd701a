//! The part of a loop's body that works out where some of its loads read.

use rustc_hash::FxHashSet;
use tilecall_ir::{Block, Definition, Inst, Op, Value};

use super::Analyses;
use super::structure::all_uses;
use super::views::bits_of;

pub struct Slice {
    /// In the body's order.
    pub insts: Vec<Inst>,
    /// The positions, among the loop's carried values, of those that it needs.
    pub carried: Vec<usize>,
}

impl Slice {
    /// What the pointers and masks of `loads` need from `body`.
    pub fn new(cx: &Analyses, body: Block, loads: &[Inst]) -> Self {
        Self::for_values(cx, body, loads.iter().flat_map(|&load| &cx.kernel[load].args[..2]))
    }

    /// What `values` need from `body`, in this and earlier iterations.
    pub fn for_values<'v>(
        cx: &Analyses,
        body: Block,
        values: impl IntoIterator<Item = &'v Value>,
    ) -> Self {
        let (kernel, mut needed, mut carried) = (cx.kernel, FxHashSet::default(), Vec::new());
        let mut pending: Vec<Value> = values.into_iter().copied().collect();
        while let Some(value) = pending.pop() {
            match kernel.definition(value) {
                Definition::Result(inst, _)
                    if cx.structure.block_of(inst) == body && needed.insert(inst) =>
                {
                    pending.extend(all_uses(kernel, inst));
                }
                Definition::Param(block, at @ 1..)
                    if block == body && !carried.contains(&(at - 1)) =>
                {
                    carried.push(at - 1);
                    pending.push(kernel[body].yields[at - 1]);
                }
                _ => {}
            }
        }
        let mut insts: Vec<Inst> = needed.into_iter().collect();
        insts.sort_by_key(|&inst| cx.structure.position(inst));
        Self { insts, carried }
    }

    /// Whether it only computes scalars and views, so that running it again costs next to nothing.
    /// A load counts if `may_load` says so.
    pub fn is_light(&self, cx: &Analyses, body: Block, may_load: impl Fn(Value) -> bool) -> bool {
        let kernel = cx.kernel;
        let is_scalar = |&value: &Value| bits_of(kernel, value) == 0;
        let is_light = |&inst: &Inst| {
            let data = &kernel[inst];
            let is_steady = match data.op {
                Op::Load(_) => may_load(data.args[0]),
                _ => data.op.is_elementwise(),
            };
            cx.makes_view(inst) || (is_steady && data.results.iter().all(is_scalar))
        };
        self.insts.iter().all(is_light)
            && self.pick(&kernel[body].params[1..]).iter().all(is_scalar)
    }

    /// Its carried values among `all` of the loop's.
    pub fn pick(&self, all: &[Value]) -> Vec<Value> {
        self.carried.iter().map(|&at| all[at]).collect()
    }
}
