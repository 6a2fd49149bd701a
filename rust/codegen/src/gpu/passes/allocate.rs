//! Places the buffers in shared memory. Those that never live together may share bytes.

use std::cmp::Reverse;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::barriers;
use crate::gpu::SMALL_BUFFER_BYTES;
use crate::gpu::ir::{Buffer, Op, ScheduledKernel, Value, alignment_for, buffers};
use crate::gpu::target::resident_by_shared_memory;

/// A buffer up to this size takes fresh space too, if that costs no resident program.
const MEDIUM_BUFFER_BYTES: u32 = 8 << 10;

pub fn run(function: &mut ScheduledKernel, shared_limit: u32) {
    if buffers(function).is_empty() {
        return;
    }
    let all = with_shadows(function);
    let [tight, roomy] = [SMALL_BUFFER_BYTES, MEDIUM_BUFFER_BYTES].map(|most| place(&all, most));
    let resident =
        |placed: &[Buffer]| resident_by_shared_memory(shared_limit, shared_bytes(placed));
    let best = if resident(&roomy) >= resident(&tight).max(1) { roomy } else { tight };
    let starts: FxHashMap<Value, Option<u32>> =
        best.into_iter().map(|it| (it.value, it.at)).collect();
    function.body.bottom_up(&mut |block| {
        for inst in &mut block.insts {
            if let Op::Alloc { at } | Op::Ring { at, .. } | Op::Signals { at, .. } = &mut inst.op {
                *at = starts[&inst.results[0]];
            }
        }
    });
}

/// Heeds the shadows of the buffers of up to `most` bytes.
fn place(all: &[(Buffer, Shadow)], most: u32) -> Vec<Buffer> {
    let mut all = all.to_vec();
    all.iter_mut().filter(|(buffer, _)| buffer.bytes > most).for_each(|(_, shadow)| shadow.clear());
    let in_order = first_fit(&all);
    // A buffer that lies behind a ring and outlives it leaves a gap, which may suit no later ring.
    all.sort_by_key(|(buffer, _)| (Reverse(*buffer.life.end()), Reverse(buffer.bytes)));
    std::cmp::min_by_key(in_order, first_fit(&all), |placed| shared_bytes(placed))
}

/// How much the buffers that have been placed take.
pub fn shared_bytes(buffers: &[Buffer]) -> u32 {
    buffers.iter().filter_map(|buffer| Some(buffer.range()?.end)).max().unwrap_or(0)
}

/// Positions during which a small buffer's bytes are best left alone.
type Shadow = Vec<Range<usize>>;

/// The buffers, each with its shadow: from its start to the first barrier after its last use, of
/// those that the program needs anyway. Another that took its bytes sooner would cost one more.
fn with_shadows(function: &ScheduledKernel) -> Vec<(Buffer, Shadow)> {
    let mut trial = function.clone();
    barriers::run(&mut trial);
    let (mut meets, mut loops) = (Vec::new(), Vec::new());
    trial.body.walk(&mut |inst| {
        if inst.op.is_loop() {
            let mut end = meets.len();
            inst.walk(&mut |_| end += 1);
            loops.push(meets.len()..end);
        }
        meets.push(barriers::meets(inst));
    });
    let next_barrier =
        |from: usize| (from..meets.len()).find(|&at| meets[at]).unwrap_or(usize::MAX);
    let with_shadow = |buffer: Buffer| {
        let (start, end) =
            (*buffer.life.start(), next_barrier(buffer.life.end().saturating_add(1)));
        // With no barrier in the rest of a loop's body, it reaches into the next iteration.
        let repeated = loops.iter().filter(|body| body.contains(&start) && body.end <= end);
        let wrapped = repeated.map(|body| body.start..next_barrier(body.start));
        (buffer, std::iter::once(start..end).chain(wrapped).collect())
    };
    buffers(&trial).into_iter().map(with_shadow).collect()
}

/// Gives each buffer in turn the first gap that fits.
fn first_fit(buffers: &[(Buffer, Shadow)]) -> Vec<Buffer> {
    let mut placed: Vec<Buffer> = Vec::new();
    for (buffer, shadow) in buffers {
        let is_rival = |(other, (_, others)): &(&Buffer, &(Buffer, Shadow))| {
            let meets =
                |a: &Range<usize>| others.iter().any(|b| a.start < b.end && b.start < a.end);
            other.lives_with(buffer) || shadow.iter().any(meets)
        };
        let rivals = placed.iter().zip(buffers).filter(is_rival);
        let mut taken: Vec<_> = rivals.filter_map(|(other, _)| other.range()).collect();
        taken.sort_by_key(|range| range.start);
        let start = taken.into_iter().fold(0u32, |start, range| {
            let after = range.end.checked_next_multiple_of(alignment_for(buffer.bytes));
            let fits_before = start.saturating_add(buffer.bytes) <= range.start;
            if fits_before { start } else { start.max(after.unwrap_or(u32::MAX)) }
        });
        placed.push(Buffer { at: Some(start), ..buffer.clone() });
    }
    placed
}
