//! Which held tiles are computed in the loop of the reduction that follows them.
//!
//! A softmax holds its exponentials, and sums them. One loop can do both, and so saves a pass over
//! scratch memory. Until that loop, such a tile counts as deferred. That is right so long as nothing
//! in between writes memory, and costs nothing so long as nothing in between asks for its elements.

use rustc_hash::{FxHashMap, FxHashSet};
use tilecall_ir::{Block, Inst, InstData, Kernel, Op, Value};
use tilecall_passes::axis_bits;

use super::plan::CpuPlan;
use super::rows::row_bits;

/// Each lengthens the chain of values that is evaluated recursively.
const MAX_TILES: usize = 3;

#[derive(Default)]
pub struct Fusion {
    by_reduction: FxHashMap<Inst, Vec<Value>>,
    tiles: FxHashSet<Value>,
}

impl Fusion {
    pub fn new(plan: &CpuPlan<'_>) -> Self {
        let mut fusion = Self::default();
        fusion.visit(plan, Kernel::BODY);
        fusion
    }

    pub fn has(&self, tile: Value) -> bool {
        self.tiles.contains(&tile)
    }

    pub fn tiles_of(&self, reduction: Inst) -> &[Value] {
        self.by_reduction.get(&reduction).map_or(&[], |tiles| tiles)
    }

    fn visit(&mut self, plan: &CpuPlan<'_>, block: Block) {
        let kernel = plan.kernel;
        let shape = |value: Value| &kernel.ty(value).shape;
        // The latest held tiles, and with them whatever is deferred and made from them.
        let mut tiles = Vec::<Value>::new();
        let mut derived = FxHashSet::default();
        for &id in &kernel[block].insts {
            let inst = &kernel[id];
            let is_derived = inst.args.iter().any(|arg| derived.contains(arg));
            let is_load = matches!(inst.op, Op::Load(hints) if !hints.volatile);
            let is_pointwise = is_load || inst.op.is_elementwise();
            let result =
                inst.results.first().copied().filter(|_| is_load || plan.is_computed(inst));
            match result {
                Some(it) if !is_derived && (plan.is_deferred(it) || kernel.ty(it).size() == 1) => {}
                Some(it) if is_pointwise && plan.is_deferred(it) => _ = derived.insert(it),
                Some(it) if is_pointwise && can_wait(plan, inst) => {
                    if tiles.len() == MAX_TILES || tiles.iter().any(|&x| shape(x) != shape(it)) {
                        (tiles, derived) = Default::default();
                    }
                    tiles.push(it);
                    derived.insert(it);
                }
                _ => {
                    if is_derived && walks_along_rows(plan, inst) {
                        self.tiles.extend(&tiles);
                        self.by_reduction.insert(id, tiles);
                    }
                    (tiles, derived) = Default::default();
                }
            }
            if inst.op.is_control() {
                inst.blocks.iter().for_each(|&inner| self.visit(plan, inner));
            }
        }
    }
}

/// A load across rows is quicker by itself, in squares, and a wait reads its tiles at once.
fn can_wait(plan: &CpuPlan<'_>, inst: &InstData) -> bool {
    let reads_across = matches!(inst.op, Op::Load(_)) && plan.grain_of_result(inst) != Some(1);
    !reads_across && !plan.waits.steers(inst.result())
}

fn walks_along_rows(plan: &CpuPlan<'_>, inst: &InstData) -> bool {
    let Op::Reduce { axis } = inst.op else { return false };
    let shape = &plan.kernel.ty(inst.combined()).shape;
    axis_bits(shape, axis.into()) == row_bits(shape) && plan.is_arithmetic(inst.blocks[0])
}
