//! Tensor copies of rectangular blocks: see [`crate::tensor_map`] for how one is addressed.

use tilecall_ir::{DType, Value};

use super::Lowering;
use super::shared::SharedTile;
use crate::LaunchParam;
use crate::layout::{Layout, VECTOR_BYTES, lowest_bits};
use crate::llvm::{IntPredicate, Val};
use crate::plan::{Bound, Bounds, Fetch};
use crate::tensor_map::COORDINATE_BITS;

/// The copies that fetch one tile.
pub struct Request<'c> {
    map: Val<'c>,
    /// For each panel, left to right.
    coordinates: Vec<[Val<'c>; 4]>,
}

impl<'c> Lowering<'_, 'c> {
    pub(super) fn locate_block(&mut self, fetch: &Fetch) -> Request<'c> {
        let block = fetch.block.as_ref().expect("a load of a block");
        let (window, pointer) = (&block.window, self.kernel[fetch.load].args[0]);
        let panel_bytes = window.columns * window.element_bytes;
        let panels = fetch.layout.bytes() / (panel_bytes * window.rows);
        let live = self.live_lengths(&block.bounds);
        let [first, below] = [0, lowest_bits(block.rows, 1)].map(|at| self.single(pointer, at));
        let (f, wide) = (&self.f, |x| self.f.resize(x, DType::U64, false));
        let skipped_rows = f.sub(f.u32(window.rows), live[1]);
        let corner = f.sub(first, f.mul(wide(skipped_rows), f.sub(below, first)));
        let corner = f.sub(corner, self.hidden(LaunchParam::Anchor).expect("an anchor"));
        let locate = |panel: u32| {
            let end = f.u32((panel + 1) * window.columns);
            let missing = f.overloaded("usub.sat", &[end, live[0]]);
            let skipped = f.overloaded("umin", &[missing, f.u32(window.columns)]);
            let back = wide(f.mul(skipped, f.u32(window.element_bytes)));
            let address = f.sub(f.add_const(corner, panel * panel_bytes), back);
            let [low, high] = [0, COORDINATE_BITS].map(|bits| {
                let part = f.shift(address, -((VECTOR_BYTES.ilog2() + bits) as i32));
                f.and_const(f.resize(part, DType::U32, false), (1 << COORDINATE_BITS) - 1)
            });
            [skipped, skipped_rows, low, high]
        };
        let position = self.windows.iter().position(|known| known == window);
        let map = position.and_then(|at| self.hidden(LaunchParam::TensorMap(at)));
        let map = f.address_of(map.expect("a map for every window"));
        Request { map, coordinates: (0..panels).map(locate).collect() }
    }

    /// Starts the copies, whose bytes are counted on the mbarrier `full`.
    pub(super) fn copy_block(&self, request: &Request<'c>, to: &SharedTile<'c>, full: Val<'c>) {
        let text = "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes \
            [$0], [$1, {$2, $3, $4, $5}], [$6];";
        let panel_bytes = to.layout.bytes() / request.coordinates.len() as u32;
        for (coordinates, panel) in request.coordinates.iter().zip(0..) {
            let target = self.f.add_const(to.address, panel * panel_bytes);
            self.f.effect(text, &[&[target, request.map], &coordinates[..], &[full]].concat());
        }
    }

    /// How many of a tile's first columns and rows its mask leaves on.
    pub(super) fn live_lengths(&mut self, bounds: &Bounds) -> [Val<'c>; 2] {
        let mut live = bounds.lengths.map(|length| self.f.u32(length));
        for &bound in &bounds.all {
            let (axis, count) = match bound {
                Bound::Scalar(condition) => {
                    let holds = self.single(condition, 0);
                    (1, self.f.select(holds, self.f.u32(bounds.lengths[1]), self.f.u32(0)))
                }
                Bound::Below { on_rows, counter, limit, inclusive } => {
                    let axis = usize::from(on_rows);
                    (axis, self.count_below([counter, limit], inclusive, bounds.lengths[axis]))
                }
            };
            live[axis] = self.f.overloaded("umin", &[live[axis], count]);
        }
        live
    }

    /// One element of a tile that is computed from scalars alone.
    fn single(&mut self, value: Value, index: u32) -> Val<'c> {
        self.read(value, Layout { origin: index, ..self.uniform() }).regs[0]
    }

    /// How many of `length` steps from its first element keep the counter below the limit.
    fn count_below(&mut self, pair: [Value; 2], inclusive: bool, length: u32) -> Val<'c> {
        let [counter, limit] = pair.map(|value| self.single(value, 0));
        let (f, dtype) = (&self.f, self.dtype(pair[0]));
        let starts_inside = match (dtype.is_signed(), inclusive) {
            (true, false) => IntPredicate::SLT,
            (true, true) => IntPredicate::SLE,
            (false, false) => IntPredicate::ULT,
            (false, true) => IntPredicate::ULE,
        };
        let wide = if dtype.bits() > 32 { DType::U64 } else { DType::U32 };
        let distance = f.resize(f.sub(limit, counter), wide, false);
        let most = f.like(distance, i64::from(length - u32::from(inclusive)));
        let count = f.resize(f.overloaded("umin", &[distance, most]), DType::U32, false);
        f.select(
            f.compare(starts_inside, counter, limit),
            f.add_const(count, inclusive.into()),
            f.u32(0),
        )
    }
}
