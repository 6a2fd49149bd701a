//! Selects loads, stores, atomics and fetches.

use tilecall_ir::{
    AtomicOp, BinaryOp, Comparison, DType, Inst, MemoryHints, MemoryOrder, MemoryScope,
};
use tilecall_passes::bits_of;

use super::moves;
use super::plan::{BlockCopy, Bound, Bounds, Fetch, Owners, Prefetch};
use super::values::Selector;
use crate::gpu::ir::{Access, Caching, Op, Type, Value, Values};
use crate::gpu::remarks::Missed;
use crate::layout::{BitMatrix, Layout, VECTOR_BYTES, lowest_bits};
use crate::{LaunchParam, Optimisation, Window};

/// An instruction adds a constant of up to twice this to its address for nothing.
const LONGEST_DISTANCE: u32 = 4 << 20;

fn access(s: &Selector, inst: Inst, layout: Layout, vector: u32) -> Access {
    let (known, reach) = (&s.cx.accesses[&inst], s.cx.reach(s.cx.kernel[inst].access().pointer));
    Access {
        layout,
        element_bytes: known.element_bytes,
        vector,
        contiguous: known.contiguous,
        distances: Some(distances(s, inst, layout)).filter(|all| all.support() != 0),
        distinct: known.distinct && reach != 0,
        owners: None,
        reach,
    }
}

/// For a load or a store that is made where it stands.
fn plain_access(s: &mut Selector, inst: Inst, layout: Layout) -> Access {
    let mut access = access(s, inst, layout, s.cx.accesses[&inst].vector_in(&layout));
    if access.reach != 0
        && s.cx.allows(Optimisation::Owners)
        && let Some(rule) = Owners::new(s.cx, inst, &layout)
    {
        let number = s.owners.iter().take_while(|&known| *known != rule).count();
        s.owners.extend((number == s.owners.len()).then_some(rule));
        access.owners = Some(number as u32);
    }
    access
}

/// For each index bit, the constant that it adds to an address, or else zero. Only register bits
/// outside the contiguous run count.
fn distances(s: &Selector, inst: Inst, layout: Layout) -> BitMatrix {
    let pointer = s.cx.kernel[inst].access().pointer;
    let wanted = layout.regs & !s.cx.accesses[&inst].contiguous;
    let distance = |position: u32| {
        let step =
            s.cx.index.step_of_bit(pointer, position).filter(|_| wanted >> position & 1 == 1);
        step.and_then(|step| u32::try_from(step).ok()).filter(|&step| step <= LONGEST_DISTANCE)
    };
    (0..bits_of(s.cx.kernel, pointer)).map(|position| distance(position).unwrap_or(0)).collect()
}

/// Only those that are no constant distance from another.
fn addresses(s: &mut Selector, inst: Inst, layout: Layout) -> Value {
    let distances = distances(s, inst, layout);
    let fixed: u32 = distances.iter().zip(0..).map(|(&by, at)| u32::from(by != 0) << at).sum();
    let implied = fixed | s.cx.accesses[&inst].contiguous;
    s.read(s.cx.kernel[inst].access().pointer, layout.without(implied))
}

/// One for each constant run.
fn mask(s: &mut Selector, inst: Inst, layout: Layout) -> Value {
    s.read(s.cx.kernel[inst].access().mask, layout.without(s.cx.accesses[&inst].same_mask))
}

fn caching(MemoryHints { cache, eviction, volatile }: MemoryHints) -> Caching {
    Caching { cache, eviction, volatile, pinned: false }
}

/// An access is remarked on only if each thread has enough of the tile for a wider one.
fn remark_if_narrow(s: &mut Selector, inst: Inst, [bytes, most]: [u32; 2], missed: Missed) {
    let (known, pointer) = (s.cx.accesses[&inst], s.cx.kernel[inst].access().pointer);
    let distinct = bits_of(s.cx.kernel, pointer) - known.repeated.count_ones();
    let share = (known.element_bytes << distinct) >> s.cx.thread_bits;
    if bytes < most.min(share) {
        s.remark(inst, missed, known.narrowness);
    }
}

pub fn load(s: &mut Selector, inst: Inst, hints: MemoryHints) {
    let (data, layout) = (&s.cx.kernel[inst], s.plan.working_layout(inst));
    let (known, fetch) = (s.cx.accesses[&inst], s.plan.fetched.get(&data.result()));
    let bytes = if fetch.is_some() { known.copied_bytes() } else { known.vector_bytes() };
    remark_if_narrow(s, inst, [bytes, VECTOR_BYTES], Missed::WideLoad { bytes });
    if let Some(fetch) = fetch {
        let shared = self::fetch(s, fetch, layout);
        return s.define_shared(data.result(), shared);
    }
    s.read(data.access().value, layout);
    let ty = Type::Registers(s.dtype(data.result()), layout);
    let load = |s: &mut Selector, is_masked: bool| plain_load(s, inst, hints, layout, is_masked);
    let mut tile = match s.plan.interiors.get(&inst) {
        Some(bounds) => {
            let live = live_lengths(s, bounds);
            let [wide, tall] = [0, 1]
                .map(|axis| s.b.compare_with(Comparison::Eq, live[axis], bounds.lengths[axis]));
            let is_inside = s.b.binary(BinaryOp::And, wide, tall);
            let arms =
                [false, true].map(|is_masked| s.block(&[], |s, _| [load(s, is_masked)][..].into()));
            s.b.inst(Op::If, &[is_inside], arms.into(), &[ty])[0]
        }
        None => load(s, true),
    };
    // A value that changes under us is read once, or threads could take different branches.
    if hints.volatile && layout.replicas() != 0 {
        tile = moves::broadcast_from_owners(s, tile);
    }
    s.define(data.result(), tile);
}

pub fn plain_load(
    s: &mut Selector,
    inst: Inst,
    hints: MemoryHints,
    layout: Layout,
    is_masked: bool,
) -> Value {
    let data = &s.cx.kernel[inst];
    let (other, addresses) = (s.read(data.access().value, layout), addresses(s, inst, layout));
    let mask = if is_masked { mask(s, inst, layout) } else { s.b.bool(true) };
    let access = plain_access(s, inst, layout);
    let ty = Type::Registers(s.dtype(data.result()), layout);
    s.b.value(Op::Load { access, caching: caching(hints) }, &[addresses, mask, other], ty)
}

fn fetch(s: &mut Selector, fetch: &Fetch, layout: Layout) -> Value {
    let (load, ty) =
        (fetch.load, Type::Shared(s.dtype(s.cx.kernel[fetch.load].result()), fetch.layout));
    let access = access(s, load, layout, s.cx.accesses[&load].copied);
    match &fetch.block {
        Some((block, channel)) => {
            let args = locate(s, load, block);
            let dense = block.window.array.map(|_| [block.window.columns, block.window.rows]);
            s.b.value(Op::FetchTensor { channel: *channel, reach: access.reach, dense }, &args, ty)
        }
        None => {
            let args = [addresses(s, load, layout), mask(s, load, layout)];
            s.b.value(Op::FetchAsync(access), &args, ty)
        }
    }
}

/// A tensor copy's map and coordinates.
fn locate(s: &mut Selector, load: Inst, block: &BlockCopy) -> Values {
    let (window, pointer) = (&block.window, s.cx.kernel[load].access().pointer);
    let [live_columns, live_rows] = live_lengths(s, &block.bounds);
    let [first, below] = [0, lowest_bits(block.rows, 1)].map(|index| s.element(pointer, index));
    let start = window.array.map_or(LaunchParam::Anchor, LaunchParam::Argument);
    let args =
        [s.param(start, s.b.types.scalar(DType::U64)), first, below, live_columns, live_rows];
    let map = tensor_map(s, window);
    if window.array.is_some() {
        return std::iter::once(map).chain(args).collect();
    }

    let (columns, rows, element_bytes) = (window.columns, window.rows, window.element_bytes);
    let panels = block.layout.bytes() / (columns * rows * element_bytes);
    let types = vec![s.b.types.scalar(DType::U32); 4 * panels as usize];
    let coordinates =
        s.b.inst(Op::Locate { columns, rows, element_bytes }, &args, Vec::new(), &types);
    std::iter::once(map).chain(coordinates).collect()
}

pub fn tensor_map(s: &mut Selector, window: &Window) -> Value {
    let known = s.windows.iter().position(|known| known == window);
    s.windows.extend(known.is_none().then(|| window.clone()));
    s.param(LaunchParam::TensorMap(known.unwrap_or(s.windows.len() - 1)), Type::TensorMap)
}

/// How many of a tile's first columns and rows its mask leaves on.
pub fn live_lengths(s: &mut Selector, bounds: &Bounds) -> [Value; 2] {
    let mut live = bounds.lengths.map(|length| s.b.u32(length));
    for &bound in &bounds.all {
        match bound {
            Bound::Scalar(condition) => {
                let (holds, none) = (s.element(condition, 0), s.b.u32(0));
                live[1] = s.b.select(holds, live[1], none);
            }
            Bound::Below { on_rows, counter, limit, inclusive } => {
                let (axis, args) =
                    (usize::from(on_rows), [counter, limit].map(|x| s.element(x, 0)));
                let op = Op::CountBelow { length: bounds.lengths[axis], inclusive };
                let count = s.b.value(op, &args, s.b.types.scalar(DType::U32));
                live[axis] = s.b.binary(BinaryOp::Min, live[axis], count);
            }
        }
    }
    live
}

/// Asks L2 for this iteration's tiles. The scheduler makes that the next iteration's.
pub fn prefetch(s: &mut Selector, prefetch: &Prefetch) {
    let is_due = match prefetch.most_programs {
        Some(most) => {
            let size = s.b.value(Op::GridSize, &[], s.b.types.scalar(DType::U64));
            let most = s.b.constant(DType::U64, most);
            s.b.compare(Comparison::Le, size, most)
        }
        None => s.b.bool(true),
    };
    let block = s.block(&[], |s, _| {
        for &(load, layout) in &prefetch.loads {
            let args = [addresses(s, load, layout), mask(s, load, layout)];
            s.b.effect(Op::Prefetch(access(s, load, layout, 0)), &args);
        }
        Values::new()
    });
    s.b.inst(Op::When { warps: None }, &[is_due], vec![block], &[]);
}

pub fn store(s: &mut Selector, inst: Inst, hints: MemoryHints) {
    let layout = s.plan.working_layout(inst);
    let bytes = s.cx.accesses[&inst].vector_bytes();
    remark_if_narrow(s, inst, [bytes, VECTOR_BYTES], Missed::WideStore { bytes });
    let values = s.read(s.cx.kernel[inst].access().value, layout);
    let args = [addresses(s, inst, layout), mask(s, inst, layout), values];
    let access = plain_access(s, inst, layout);
    s.b.effect(Op::Store { access, caching: caching(hints) }, &args);
}

pub fn atomic(s: &mut Selector, inst: Inst, op: AtomicOp, order: MemoryOrder, scope: MemoryScope) {
    let (cx, data, layout) = (s.cx, &s.cx.kernel[inst], s.plan.working_layout(inst));
    let (result, dtype) = (data.result(), s.dtype(data.result()));
    let vector_bits = match (dtype, cx.capabilities.wide_atomics) {
        (DType::F32, true) => 2,
        (DType::F16, _) | (DType::BF16, true) => 1,
        _ => 0,
    };
    let vector = lowest_bits(cx.accesses[&inst].vector_in(&layout), vector_bits);
    if op == AtomicOp::Add {
        let (bytes, most) = (cx.accesses[&inst].vector_bytes(), dtype.bytes() << vector_bits);
        remark_if_narrow(s, inst, [bytes, most], Missed::WideAtomic { bytes, most });
    }
    let values = s.read(data.access().value, layout);
    let mut args = vec![addresses(s, inst, layout), mask(s, inst, layout), values];
    args.extend(data.access().expected.map(|expected| s.read(expected, layout)));

    let is_read = cx.structure.use_count(result) > 0;
    let releases = matches!(order, MemoryOrder::Release | MemoryOrder::AcquireRelease);
    // A kernel that never looks at what others do cannot tell whether it acquired.
    let acquires =
        cx.awaits_others && matches!(order, MemoryOrder::Acquire | MemoryOrder::AcquireRelease);
    let returns =
        is_read || acquires || matches!(op, AtomicOp::Exchange | AtomicOp::CompareExchange);

    // Relaxed updates between two fences order as much as ordered ones, which each cost a fence.
    if releases {
        s.b.effect(Op::Fence { layout, scope, publishes: true }, &[]);
    }
    let op = Op::Atomic { access: access(s, inst, layout, vector), op, scope };
    let types = Vec::from_iter(returns.then_some(Type::Registers(dtype, layout)));
    let old = s.b.inst(op, &args, Vec::new(), &types);
    if acquires {
        s.b.effect(Op::Fence { layout, scope, publishes: false }, &[]);
    }
    if is_read && layout.replicas() != 0 {
        let old = moves::broadcast_from_owners(s, old[0]);
        return s.define(result, old);
    }
    if acquires {
        s.b.effect(Op::Barrier, &[]);
    }
    if is_read {
        s.define(result, old[0]);
    }
}
