//! Which program a block runs: see [`crate::plan::Imbalance`] for why that is not always its own.

use tilecall_ir::DType;

use super::Lowering;
use crate::LaunchParam;
use crate::llvm::{Opcode, Val};
use crate::plan::Imbalance;

/// How many rows of the grid are started together, longest programs first. The programs of one
/// row tend to share operands, and taking every row at once would lose those from L2.
const ROWS_TOGETHER: u32 = 8;

const AXES: [&str; 3] = ["x", "y", "z"];

impl<'c> Lowering<'_, 'c> {
    pub(super) fn program_id(&self, axis: u8) -> Val<'c> {
        let block = self.position()[usize::from(axis)];
        self.hidden(LaunchParam::GridOffset(axis)).map_or(block, |by| self.f.add(block, by))
    }

    pub(super) fn num_programs(&self, axis: u8) -> Val<'c> {
        self.hidden(LaunchParam::GridLength(axis)).unwrap_or_else(|| self.f.special("nctaid.x"))
    }

    /// How many blocks the launch has.
    pub(super) fn grid_size(&self) -> Val<'c> {
        let f = &self.f;
        let length = |axis| f.resize(f.special(&format!("nctaid.{axis}")), DType::U64, false);
        let [x, y, z] = AXES.map(length);
        f.mul(x, f.mul(y, z))
    }

    /// A permutation of the launch's blocks.
    fn position(&self) -> [Val<'c>; 3] {
        let f = &self.f;
        let mut at = AXES.map(|axis| f.special(&format!("ctaid.{axis}")));
        let Some(Imbalance { axis, rises }) = self.plan.imbalance else { return at };
        let lengths = AXES.map(|axis| f.special(&format!("nctaid.{axis}")));
        if axis == 0 {
            let first_row = f.and_const(at[1], !(ROWS_TOGETHER - 1));
            let rows = f.overloaded("umin", &[f.sub(lengths[1], first_row), f.u32(ROWS_TOGETHER)]);
            let turn = f.add(f.mul(f.sub(at[1], first_row), lengths[0]), at[0]);
            at[0] = f.binary(Opcode::UDiv, turn, rows);
            at[1] = f.add(first_row, f.sub(turn, f.mul(at[0], rows)));
        }
        if rises {
            let axis = usize::from(axis);
            at[axis] = f.sub(f.sub(lengths[axis], f.u32(1)), at[axis]);
        }
        at
    }
}
