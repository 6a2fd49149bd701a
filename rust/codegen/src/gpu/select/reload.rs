//! Loads a few indices again in the layout of the copies that they steer, in place of converting them.
//!
//! The conversion would go through shared memory, behind a barrier. A producer warp group could
//! then not work out its addresses by itself.

use tilecall_ir::{self as tile, Definition, Op};

use super::memory;
use super::values::Selector;
use crate::Optimisation;
use crate::layout::{Distance, Layout};

/// The most elements that a thread loads, and the longest chain of instructions that it repeats.
const MOST_ELEMENTS: usize = 8;
const MOST_DEPTH: u32 = 6;

/// Makes a held tile available in `layout`, if that is cheaper so. Otherwise it is left to convert.
pub fn offer(s: &mut Selector, value: tile::Value, layout: Layout) {
    let is_far = s.layout(value).distance(&layout) == Distance::Program;
    let pays = is_far && layout.len() <= MOST_ELEMENTS && s.cx.allows(Optimisation::Reload);
    if pays && can_repeat(s, value, MOST_DEPTH) {
        repeat(s, value, layout);
    }
}

fn can_repeat(s: &Selector, value: tile::Value, depth: u32) -> bool {
    let (cx, kernel) = (s.cx, s.cx.kernel);
    let Some(data) = kernel.producer(value).filter(|_| depth > 0) else { return false };
    let gives_the_same = match data.op {
        Op::Load(hints) => !hints.volatile && cx.is_read_only(data.access().pointer),
        Op::Binary(_) | Op::Compare(_) | Op::Select | Op::Cast(_) | Op::AddPtr => true,
        _ => false,
    };
    let mut sources = data.args.iter().flat_map(|&arg| cx.views.sources(kernel, arg));
    gives_the_same
        && !s.dtype(value).is_float()
        && !s.plan.fetched.contains_key(&value)
        && sources.all(|source| can_repeat(s, source.value, depth - 1))
}

fn repeat(s: &mut Selector, value: tile::Value, layout: Layout) {
    let (cx, kernel) = (s.cx, s.cx.kernel);
    let Definition::Result(inst, _) = kernel.definition(value) else { return };
    if s.find(value, layout).is_some() {
        return;
    }
    for source in kernel[inst].args.iter().flat_map(|&arg| cx.views.sources(kernel, arg)) {
        repeat(s, source.value, layout.through(&source.map));
    }
    let tile = match kernel[inst].op {
        Op::Load(hints) => memory::plain_load(s, inst, hints, layout, true),
        _ => s.evaluate(&kernel[inst], layout),
    };
    s.derive(value, layout, tile);
}
