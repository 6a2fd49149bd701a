//! Reductions, scans and sorts.

use tilecall_ir::{BinaryOp, Block, Comparison, DType, Op, Type, Value};

use super::combining::Combiner;
use super::math::like;
use super::{BuiltinCall, Table};
use crate::error::Result;
use crate::object::Object;
use crate::typing;

pub const FUNCTIONS: Table = &[
    ("sum", |c| {
        let x = widened(c, typing::widen_for_sum)?;
        check_overflow(c, x, BinaryOp::Add, reduce)?;
        reduce_by(c, x, BinaryOp::Add)
    }),
    ("max", |c| extremum(c, BinaryOp::Max)),
    ("min", |c| extremum(c, BinaryOp::Min)),
    ("argmax", |c| Ok(with_index(c, BinaryOp::Max)?[1].into())),
    ("argmin", |c| Ok(with_index(c, BinaryOp::Min)?[1].into())),
    ("xor_sum", |c| c.integers("input").and_then(|(x, _)| reduce_by(c, x, BinaryOp::Xor))),
    ("reduce_or", |c| c.integers("input").and_then(|(x, _)| reduce_by(c, x, BinaryOp::Or))),
    ("reduce", |c| custom(c, reduce)),
    ("cumsum", |c| scan_by(c, BinaryOp::Add)),
    ("cumprod", |c| scan_by(c, BinaryOp::Mul)),
    ("associative_scan", |c| custom(c, scan)),
    ("sort", sort),
    // Merging a bitonic sequence sorts it.
    ("bitonic_merge", sort),
    ("topk", topk),
    ("histogram", histogram),
];

/// [`reduce`] or [`scan`].
type Apply = fn(&mut BuiltinCall, &[Value], Block) -> Result<Vec<Value>>;

/// The input in the type that `dtype` asks for, or else in the one that `widen` gives.
fn widened(call: &mut BuiltinCall, widen: fn(DType) -> DType) -> Result<Value> {
    let (x, dtype) = call.numbers("input")?;
    let dtype = call.optional("dtype", BuiltinCall::dtype)?.unwrap_or(widen(dtype));
    Ok(call.ir.cast(x, dtype))
}

fn reduce(call: &mut BuiltinCall, tiles: &[Value], combine: Block) -> Result<Vec<Value>> {
    let mut kept = call.ir.shape(tiles[0]);
    let results = if call.has("axis") {
        let axis = call.axis("axis", tiles[0])?;
        kept[axis] = 1;
        call.ir.reduce(tiles, axis, combine)
    } else {
        let size = kept.iter().product();
        kept.fill(1);
        let flat: Vec<_> = tiles.iter().map(|&tile| call.ir.reshape(tile, &[size])).collect();
        call.ir.reduce(&flat, 0, combine)
    };
    let keep_dims = call.flag("keep_dims")?;
    Ok(results.into_iter().map(|x| if keep_dims { call.ir.reshape(x, &kept) } else { x }).collect())
}

fn reduce_by(call: &mut BuiltinCall, x: Value, op: BinaryOp) -> Result<Object> {
    let dtype = call.ir.dtype(x)?;
    let combine = call.ir.combiner(op, dtype);
    Ok(reduce(call, &[x], combine)?[0].into())
}

fn extremum(call: &mut BuiltinCall, op: BinaryOp) -> Result<Object> {
    if call.flag("return_indices")? {
        return Object::tuple(with_index(call, op)?.into_iter().map(Object::Tensor).collect());
    }
    let x = widened(call, typing::widen_for_extremum)?;
    reduce_by(call, x, op)
}

/// The extreme value and its index. Ties always go left, which is also right where any would do.
fn with_index(call: &mut BuiltinCall, op: BinaryOp) -> Result<Vec<Value>> {
    let (x, own) = call.numbers("input")?;
    let shape = call.ir.shape(x);
    let dtype = if own.is_fp8() { DType::F16 } else { own };
    let (x, mut kept) = (call.ir.cast(x, dtype), shape.clone());
    let (index, length) = if call.has("axis") {
        let axis = call.axis("axis", x)?;
        kept[axis] = 1;
        (call.ir.positions(&shape, axis), shape[axis])
    } else {
        kept.fill(1);
        let flat = call.ir.arange(0, shape.iter().product());
        (call.ir.reshape(flat, &shape), shape.iter().product())
    };
    // Two plain reductions take fewer instructions than one of pairs.
    let combine = call.ir.combiner(op, dtype);
    let extreme = reduce(call, &[x], combine)?[0];
    let spread = call.ir.reshape(extreme, &kept);
    let spread = call.ir.broadcast(spread, &shape);
    let is_extreme = call.ir.compare(Comparison::Eq, x, spread);
    let beyond = call.ir.int_like(length.into(), index);
    let candidates = call.ir.select(is_extreme, index, beyond);
    let combine = call.ir.combiner(BinaryOp::Min, DType::I32);
    let first = reduce(call, &[candidates], combine)?[0];
    // Where all are NaN, the first is taken.
    let first = call.ir.binary_with(BinaryOp::And, first, (length - 1).into());
    if own != DType::F8E5M2 {
        return Ok(vec![call.ir.cast(extreme, own), first]);
    }
    // A cast would make an infinity finite. This type is the upper byte of an `f16`.
    let bits = call.ir.bitcast(extreme, DType::U16);
    let upper = call.ir.binary_with(BinaryOp::Shr, bits, 8);
    let byte = call.ir.cast(upper, DType::U8);
    Ok(vec![call.ir.bitcast(byte, own), first])
}

fn scan(call: &mut BuiltinCall, tiles: &[Value], combine: Block) -> Result<Vec<Value>> {
    let axis = call.optional("axis", BuiltinCall::int)?.unwrap_or(0);
    let axis = typing::axis(axis, call.ir.ty(tiles[0]).rank())? as u8;
    let op = Op::Scan { axis, reverse: call.flag("reverse")? };
    let types: Vec<_> = tiles.iter().map(|&tile| call.ir.ty(tile).clone()).collect();
    Ok(call.ir.inst(op, tiles, &[combine], &types).to_vec())
}

fn scan_by(call: &mut BuiltinCall, op: BinaryOp) -> Result<Object> {
    let x = widened(call, typing::widen_for_sum)?;
    let dtype = call.ir.dtype(x)?;
    check_overflow(call, x, op, scan)?;
    // With 8 bits of precision, a sum that runs in order would stop growing after 256 terms.
    let wide = if dtype == DType::BF16 { DType::F32 } else { dtype };
    let (x, combine) = (call.ir.cast(x, wide), call.ir.combiner(op, wide));
    let scanned = scan(call, &[x], combine)?[0];
    Ok(call.ir.cast(scanned, dtype).into())
}

/// In debug mode, asserts that the type of `x` holds what `apply` makes of it. The first product of
/// a scan that does not fit still fits in 64 bits.
fn check_overflow(call: &mut BuiltinCall, x: Value, op: BinaryOp, apply: Apply) -> Result<()> {
    let dtype = call.ir.dtype(x)?;
    if call.checks_overflow() && dtype.is_int() && dtype.bits() < 64 {
        let (wide, combine) = (call.ir.cast(x, DType::I64), call.ir.combiner(op, DType::I64));
        let exact = apply(call, &[wide], combine)?[0];
        let name = call.name.clone();
        call.ir.assert_fits(exact, dtype, &name);
    }
    Ok(())
}

/// `reduce` or `associative_scan`, as `apply` does it, with the user's function.
fn custom(call: &mut BuiltinCall, apply: Apply) -> Result<Object> {
    let tiles = call.tensors("input")?;
    if tiles.is_empty() || tiles.iter().any(|&tile| call.ir.shape(tile) != call.ir.shape(tiles[0]))
    {
        return Err(call.wrong(
            "input",
            "tiles of one shape",
            "broadcast them with `tl.broadcast`",
        ));
    }
    let combiner = Combiner::compile(call, &call.get("combine_fn"), &tiles)?;
    let operands = combiner.operands(&mut call.ir, tiles);
    let results = apply(call, &operands, combiner.block)?;
    like(&call.get("input"), combiner.checked(&mut call.ir, results))
}

fn sorted(call: &mut BuiltinCall, descending: bool) -> Result<Value> {
    let (x, dtype) = call.numbers("x")?;
    let rank = call.ir.ty(x).rank();
    if typing::axis(call.optional("dim", BuiltinCall::int)?.unwrap_or(-1), rank)? != rank - 1 {
        return Err(call.wrong("dim", "the last axis", "move that axis last with `tl.permute`"));
    }
    let keys = match dtype {
        DType::Bool => call.ir.cast(x, DType::U8),
        _ if dtype.is_fp8() => call.ir.cast(x, DType::F16),
        _ => x,
    };
    let ty = call.ir.ty(keys).clone();
    let keys = call.ir.value(Op::Sort { descending }, &[keys], ty);
    if dtype == DType::F8E5M2 {
        // An e5m2 is the upper byte of an fp16. A cast would make its infinities finite.
        let bits = call.ir.bitcast(keys, DType::U16);
        let upper = call.ir.binary_with(BinaryOp::Shr, bits, 8);
        let upper = call.ir.cast(upper, DType::U8);
        return Ok(call.ir.bitcast(upper, dtype));
    }
    Ok(call.ir.cast(keys, dtype))
}

fn sort(call: &mut BuiltinCall) -> Result<Object> {
    let descending = call.flag("descending")?;
    sorted(call, descending).map(Object::Tensor)
}

fn topk(call: &mut BuiltinCall) -> Result<Object> {
    let descending = call.optional("descending", BuiltinCall::flag)?.unwrap_or(true);
    let x = sorted(call, descending)?;
    let count = typing::shape([call.int("k")?])?[0];
    let axis = call.ir.ty(x).rank() - 1;
    if count > call.ir.ty(x).shape[axis] {
        return Err(call.wrong("k", "at most the length of the last axis", "ask for fewer"));
    }
    let top = call.ir.slice(x, axis, 0, count);
    let dtype = call.ir.dtype(x)?;
    // Triton drops the rest with `tl.max`, which widens.
    Ok(call.ir.cast(top, if top == x { dtype } else { typing::widen_for_extremum(dtype) }).into())
}

fn histogram(call: &mut BuiltinCall) -> Result<Object> {
    let ((x, dtype), bins) = (call.integers("input")?, typing::shape([call.int("num_bins")?])?);
    let mask = call.optional("mask", BuiltinCall::mask)?;
    let ir = &mut call.ir;
    let shape = ir.shape(x);
    let mut mask = match mask {
        Some(mask) => ir.expand(mask, &shape)?,
        None => ir.full(DType::Bool, 1, &shape),
    };
    if dtype.bits() == 64 {
        // Otherwise a value far out of range could wrap into a bin.
        let unsigned = ir.cast(x, DType::U64);
        let in_range = ir.compare_with(Comparison::Lt, unsigned, bins[0].into());
        mask = ir.binary(BinaryOp::And, mask, in_range);
    }
    let args =
        [ir.cast(x, DType::I32), mask].map(|tile| ir.reshape(tile, &[shape.iter().product()]));
    Ok(ir.value(Op::Histogram, &args, Type::tile(DType::I32, &bins)).into())
}
