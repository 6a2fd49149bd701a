//! Lets a pipelined loop that runs again and again start its next run's copies early.
//!
//! A persistent matmul loops over tiles, and within each over `k`. Were the ring to fill only as a
//! tile starts, the tensor cores would wait for memory each time. Instead the next tile's first
//! copies are made as soon as the inner loop ends, and land while the results are stored.
//!
//! That is done if
//! - the loop is in the body proper of a `for`, which holds no other pipelined loop;
//! - its bounds, pointers and masks come from scalars alone, and it fetches only memory that the
//!   kernel never writes; and
//! - keeping the ring throughout does not leave a program alone on its multiprocessor.

use rustc_hash::FxHashMap;
use tilecall_ir::{Inst, Value};

use super::slice::Slice;
use super::structure::{all_uses, for_body, with_nested};
use super::{Analyses, Pipeline};
use crate::Optimisation;

/// About what the rest of the body needs, which can then no longer have the ring's memory.
const OTHER_BYTES: u64 = 34 << 10;

pub struct HeadStart {
    /// The pipelined loop.
    pub inner: Inst,
    /// What its first copies need from the outer loop's body.
    pub slice: Slice,
}

impl HeadStart {
    pub fn new(cx: &Analyses, outer: Inst, pipelines: &FxHashMap<Inst, Pipeline>) -> Option<Self> {
        let (kernel, body) = (cx.kernel, for_body(cx.kernel, outer)?);
        let mut pipelined = kernel.walk(body);
        pipelined.retain(|inst| pipelines.contains_key(inst));
        let [inner] = pipelined[..] else { return None };
        let (pipeline, data) = (&pipelines[&inner], &kernel[inner]);

        let mut needed: Vec<Value> = data.args[..3].to_vec();
        let mut copying: Vec<Inst> = pipeline.fetches().map(|fetch| fetch.load).collect();
        for channel in &pipeline.channels {
            needed.extend(channel.producer.pick(&data.args[3..]));
            needed.extend(channel.producer.pick(&kernel[data.blocks[0]].yields));
            copying.extend(&channel.producer.insts);
        }
        needed.extend(copying.iter().flat_map(|&inst| all_uses(kernel, inst)));
        let slice = Slice::for_values(cx, body, &needed);
        let is_legal = cx.structure.block_of(inner) == body
            && copying
                .iter()
                .flat_map(|&inst| with_nested(kernel, inst))
                .all(|inst| cx.is_steady(inst))
            && needed.iter().all(|&value| cx.holds_nothing(value))
            && slice.is_light(cx, body, |pointer| cx.is_read_only(pointer));

        let ring = pipeline.bytes();
        let is_free = cx.fits_twice(ring) == cx.fits_twice(ring + OTHER_BYTES);
        (is_legal && is_free && cx.allows(Optimisation::HeadStart)).then_some(Self { inner, slice })
    }
}
