//! Asks L2 for the tiles of a loop's next iteration: see [`crate::plan::Prefetch`].

use tilecall_ir::{DType, Inst};

use super::Lowering;
use crate::llvm::{IntPredicate, Val};

impl<'c> Lowering<'_, 'c> {
    /// Call this before an iteration defines anything. `left` counts that iteration too.
    pub(super) fn prefetch(
        &mut self,
        looped: Inst,
        [index, step, left]: [Val<'c>; 3],
        carried: &[Val<'c>],
    ) {
        let Some(prefetch) = self.plan.prefetches.get(&looped) else { return };
        let (data, slice) = (&self.kernel[looped], &prefetch.slice);
        let body = &self.kernel[data.blocks[0]];
        let (params, yields) = (slice.pick(&body.params[1..]), slice.pick(&body.yields));
        let enter = |this: &mut Self, index: Val<'c>, state: &[Val<'c>]| {
            this.define_scalar(body.params[0], index);
            this.define_all(&params, state);
            slice.insts.iter().for_each(|&inst| this.inst(inst));
        };
        let own = slice.carried.iter().map(|&at| &carried[self.carried_range(data, at)]);
        let state: Vec<Val> = own.flatten().copied().collect();
        let mut is_due = self.f.compare(IntPredicate::UGT, left, self.f.like(left, 1));
        if let Some(most) = prefetch.most_programs {
            let most = self.f.constant(DType::U64, most);
            is_due = self.f.both(is_due, self.f.compare(IntPredicate::ULE, self.grid_size(), most));
        }
        self.only_if(is_due, |this| {
            let next = this.scoped(|this| {
                enter(this, index, &state);
                this.read_all(&yields, &params)
            });
            enter(this, this.f.add(index, step), &next);
            for &(load, layout) in &prefetch.loads {
                let owns = this.owns(&layout);
                for piece in this.vectors(load, layout, 0) {
                    let ((address, offset), f) = (piece.address, &this.f);
                    let text = format!("prefetch.global.L2 [$0+{offset}];");
                    f.guarded(f.both(owns, piece.mask), &text, &[], &[address]);
                }
            }
        });
    }
}
