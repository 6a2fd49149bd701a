//! Tensor copies through [dense windows](crate::tensor_map), and `cp.async` for the tiles that
//! those cannot fetch. One warp runs all of this.

use tilecall_ir::DType;

use super::control::repeat_for;
use super::ring::in_one_lane;
use super::shared::SharedTile;
use super::tensor::Request;
use super::threads::Thread;
use crate::layout::{BANK_ROW_BYTES, LANE_BITS, VECTOR_BYTES};
use crate::llvm::{IntPredicate, Val};
use crate::tensor_map::DENSE_ROWS;

const PIECE_BITS: i32 = VECTOR_BYTES.ilog2() as i32;

struct Block<'c> {
    to: SharedTile<'c>,
    map: Val<'c>,
    /// The address of the argument, and of the tile's first element.
    array: Val<'c>,
    first: Val<'c>,
    /// In bytes. The launch has made sure that it fits 32 bits.
    stride: Val<'c>,
    /// How many columns and rows are unmasked.
    live: [Val<'c>; 2],
    /// Of one panel.
    columns: u32,
    rows: u32,
}

/// `panels` has the columns and rows of each request's.
pub fn copy<'c>(f: &Thread<'c>, requests: &[Request<'c>], panels: &[[u32; 2]], full: Val<'c>) {
    let block = |(request, &[columns, rows]): (&Request<'c>, &[u32; 2])| {
        let [array, first, below, live_columns, live_rows] = request.coordinates[..] else {
            unreachable!("a dense request has five operands")
        };
        let stride = f.resize(f.sub(below, first), DType::U32, false);
        let live = [live_columns, live_rows];
        Block { to: request.to, map: request.map, array, first, stride, live, columns, rows }
    };
    // Every lane may use the barrier, which one lane has set up and waited for.
    f.effect("bar.warp.sync -1;", &[]);
    let blocks: Vec<Block> = requests.iter().zip(panels).map(block).collect();
    let places: Vec<_> = blocks.iter().map(|block| block.locate(f)).collect();
    let mut bytes = f.u32(0);
    for (block, &(fits, _)) in blocks.iter().zip(&places) {
        f.only_if(f.xor(fits, f.bool(true)), || block.copy_by_pieces(f, full));
        bytes = f.add(bytes, f.select(fits, f.u32(block.to.layout.bytes()), f.u32(0)));
    }
    f.effect("bar.warp.sync -1;", &[]);
    in_one_lane(f, || {
        f.effect("mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;", &[full, bytes]);
        for (block, &(fits, corner)) in blocks.iter().zip(&places) {
            f.only_if(fits, || block.copy_whole(f, corner, full));
        }
    });
}

impl<'c> Block<'c> {
    fn row_bytes(&self) -> u32 {
        self.to.layout.bytes() / self.rows
    }

    /// Whether the window can fetch the tile, and the column and the row that it starts at.
    fn locate(&self, f: &Thread<'c>) -> (Val<'c>, [Val<'c>; 2]) {
        let element_bytes = self.to.layout.element_bytes;
        let pieces = f.shift(f.sub(self.first, self.array), -PIECE_BITS);
        let (offset, pitch) =
            (f.resize(pieces, DType::U32, false), f.shift(self.stride, -PIECE_BITS));
        let row = f.instruction("div.u32", offset.get_type(), &[offset, pitch]);
        let piece = f.sub(offset, f.mul(row, pitch));
        let conditions = [
            f.compare(IntPredicate::ULT, pieces, f.like(pieces, i64::from(DENSE_ROWS - self.rows))),
            f.compare(
                IntPredicate::ULE,
                f.add_const(piece, self.row_bytes() / VECTOR_BYTES),
                pitch,
            ),
            f.compare(IntPredicate::EQ, self.live[0], f.u32(self.row_bytes() / element_bytes)),
            f.compare(IntPredicate::EQ, self.live[1], f.u32(self.rows)),
        ];
        let fits = conditions.into_iter().fold(f.bool(true), |all, one| f.both(all, one));
        (fits, [f.mul(piece, f.u32(VECTOR_BYTES / element_bytes)), row])
    }

    fn copy_whole(&self, f: &Thread<'c>, [column, row]: [Val<'c>; 2], full: Val<'c>) {
        let text = "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes \
            [$0], [$1, {$2, $3}], [$4];";
        let panel_bytes = self.columns * self.to.layout.element_bytes;
        for panel in 0..self.row_bytes() / panel_bytes {
            let target = f.add_const(self.to.address, panel * panel_bytes * self.rows);
            f.effect(
                text,
                &[target, self.map, f.add_const(column, panel * self.columns), row, full],
            );
        }
    }

    /// Lays the pieces out as the copy engine would. `full` then also waits for them.
    fn copy_by_pieces(&self, f: &Thread<'c>, full: Val<'c>) {
        let element_bytes = self.to.layout.element_bytes;
        let (count, panel_bytes) =
            (self.to.layout.bytes() / VECTOR_BYTES, self.columns * element_bytes);
        let lanes = 1 << LANE_BITS;
        let control = [f.and_const(f.id(), lanes - 1), f.u32(lanes), f.u32(count.div_ceil(lanes))];
        repeat_for(f, &control, |params| {
            let byte = f.shift(params[0], PIECE_BITS);
            let row = f.shift(byte, -(self.row_bytes().ilog2() as i32));
            let within = f.and_const(byte, self.row_bytes() - 1);
            let panel = f.mul(f.and_const(within, !(panel_bytes - 1)), f.u32(self.rows));
            let plain = f.add(
                f.add(panel, f.mul(row, f.u32(panel_bytes))),
                f.and_const(within, panel_bytes - 1),
            );
            let turn = f.shift(plain, PIECE_BITS - BANK_ROW_BYTES.ilog2() as i32);
            let target =
                f.add(self.to.address, f.xor(plain, f.and_const(turn, panel_bytes - VECTOR_BYTES)));

            let wide = |x| f.resize(x, DType::U64, false);
            let source =
                f.add(f.add(self.first, f.mul(wide(row), wide(self.stride))), wide(within));
            let is_live = f.both(
                f.compare(IntPredicate::ULT, within, f.mul(self.live[0], f.u32(element_bytes))),
                f.compare(IntPredicate::ULT, row, self.live[1]),
            );
            let exists = f.compare(IntPredicate::ULT, params[0], f.u32(count));
            let read = f.select(is_live, f.u32(VECTOR_BYTES), f.u32(0));
            f.guarded(
                exists,
                "cp.async.cg.shared.global [$0], [$1], 16, $2;",
                &[],
                &[target, source, read],
            );
            Vec::new()
        });
        f.effect("cp.async.mbarrier.arrive.shared::cta.b64 [$0];", &[full]);
    }
}
