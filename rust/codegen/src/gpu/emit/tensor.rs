//! Tensor copies of rectangular blocks: see [`crate::tensor_map`] for how one is addressed.

use tilecall_ir::DType;

use super::ring::in_one_lane;
use super::shared::SharedTile;
use super::threads::Thread;
use crate::layout::VECTOR_BYTES;
use crate::llvm::{IntPredicate, Val};
use crate::tensor_map::COORDINATE_BITS;

/// The copies that fetch one tile.
pub struct Request<'c> {
    pub to: SharedTile<'c>,
    pub map: Val<'c>,
    /// Four for each panel, left to right.
    pub coordinates: Vec<Val<'c>>,
    /// In a multicast.
    pub duty: Option<Val<'c>>,
}

/// `lengths` are a panel's columns and rows.
pub fn locate<'c>(
    f: &Thread<'c>,
    [columns, rows]: [u32; 2],
    element_bytes: u32,
    panels: u32,
    [anchor, first, below, live_columns, live_rows]: [Val<'c>; 5],
) -> Vec<Val<'c>> {
    let wide = |x| f.resize(x, DType::U64, false);
    let skipped_rows = f.sub(f.u32(rows), live_rows);
    let corner = f.sub(f.sub(first, f.mul(wide(skipped_rows), f.sub(below, first))), anchor);
    let locate = |panel: u32| {
        let missing = f.overloaded("usub.sat", &[f.u32((panel + 1) * columns), live_columns]);
        let skipped = f.overloaded("umin", &[missing, f.u32(columns)]);
        let back = wide(f.mul(skipped, f.u32(element_bytes)));
        let address = f.sub(f.add_const(corner, panel * columns * element_bytes), back);
        let [low, high] = [0, COORDINATE_BITS].map(|bits| {
            let part = f.shift(address, -((VECTOR_BYTES.ilog2() + bits) as i32));
            f.and_const(f.resize(part, DType::U32, false), (1 << COORDINATE_BITS) - 1)
        });
        [skipped, skipped_rows, low, high]
    };
    (0..panels).flat_map(locate).collect()
}

/// Starts the copies, whose bytes are counted on the mbarrier `full`.
pub fn copy<'c>(f: &Thread<'c>, requests: &[Request<'c>], full: Val<'c>) {
    let name = "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes";
    let operands = "[$0], [$1, {$2, $3, $4, $5}], [$6]";
    let bytes: u32 = requests.iter().map(|request| request.to.layout.bytes()).sum();
    in_one_lane(f, || {
        f.effect(&format!("mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], {bytes};"), &[full]);
        for Request { to, map, coordinates, duty } in requests {
            let panels = coordinates.chunks(4);
            let panel_bytes = to.layout.bytes() / panels.len() as u32;
            let start = |text: &str, first: usize, step: usize| {
                for (coordinates, panel) in panels.clone().zip(0..).skip(first).step_by(step) {
                    let target = f.add_const(to.address, panel * panel_bytes);
                    f.effect(text, &[&[target, *map], coordinates, &[full]].concat());
                }
            };
            let alone = || start(&format!("{name} {operands};"), 0, 1);
            let Some(duty) = *duty else {
                alone();
                continue;
            };
            let has = |number: usize| f.compare(IntPredicate::EQ, duty, f.u32(number as u32));
            f.only_if(has(0), alone);
            let for_both = format!("{name}.multicast::cluster {operands}, 3;");
            (0..2).for_each(|first| f.only_if(has(1 + first), || start(&for_both, first, 2)));
        }
    });
}
