//! The part of a loop's body that works out where some of its loads read.

use rustc_hash::FxHashSet;
use tilecall_ir::{Block, Definition, Inst, Value};

use super::Analyses;
use super::structure::all_uses;

pub struct Slice {
    /// In the body's order.
    pub insts: Vec<Inst>,
    /// The positions, among the loop's carried values, of those that it needs.
    pub carried: Vec<usize>,
}

impl Slice {
    /// What the pointers and masks of `loads` need from `body`, in this and earlier iterations.
    pub fn new(cx: &Analyses, body: Block, loads: &[Inst]) -> Self {
        let (kernel, mut needed, mut carried) = (cx.kernel, FxHashSet::default(), Vec::new());
        let mut pending: Vec<Value> =
            loads.iter().flat_map(|&load| kernel[load].args[..2].iter().copied()).collect();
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

    /// Its carried values among `all` of the loop's.
    pub fn pick(&self, all: &[Value]) -> Vec<Value> {
        self.carried.iter().map(|&at| all[at]).collect()
    }
}
