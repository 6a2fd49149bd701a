//! The operations, and what each one means.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

/// What an instruction does. Operands, results and blocks live in [`crate::InstData`]; each
/// variant lists them as `(operands) -> results`. Result types say what attributes do not.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// `() -> scalar`: the number with these bits, zero-extended.
    Const(u64),
    /// `() -> i32`: this program's position along a grid axis (0 to 2).
    ProgramId(u8),
    /// `() -> i32`: the length of a grid axis.
    NumPrograms(u8),
    /// `() -> i32[n]`: `start, start + 1, ...`.
    Arange { start: i32 },

    /// `(x) -> x'`
    Unary(UnaryOp),
    /// `(a, b) -> c`, all of one type.
    Binary(BinaryOp),
    /// `(a, b) -> i1`. Pointers and bools compare unsigned. With a NaN, only `Ne` holds.
    Compare(Comparison),
    /// `(a, b, c) -> a * b + c` on floats, rounded once.
    Fma,
    /// `(condition, a, b) -> a or b`, elementwise; all of one shape.
    Select,
    /// `(x) -> x'`: the same number in another type, rounded once.
    ///
    /// Integers wrap. Float to integer truncates and saturates, with NaN as 0. To `Bool` tests
    /// for non-zero. To fp8 saturates at the largest finite value, infinities included; fp64 and
    /// integers go to fp8 by way of fp32.
    Cast(Rounding),
    /// `(x) -> x'`: the same bits as another type of equal width. Pointers are 64 bits wide.
    Bitcast,
    /// `(pointer, offset) -> pointer`, of one shape. The integer offset counts elements, and is
    /// extended to 64 bits by its own signedness.
    AddPtr,
    /// `(args...) -> x`: a pure libdevice function such as `__nv_tanhf`, applied elementwise.
    Libdevice(String),
    /// `(args...) -> results...`, all of one shape: PTX, applied to groups of elements.
    InlineAsm(InlineAsm),

    /// `(x) -> tile`: repeats a scalar, or the axes of length 1 of a tile of the same rank.
    Broadcast,
    /// `(x) -> x'`: the same elements in row-major order. A scalar counts as one element.
    Reshape,
    /// `(x) -> x'`, where axis `i` of the result is axis `order[i]` of `x`.
    Permute(SmallVec<[u8; 4]>),
    /// `(x) -> part`: from `start` along `axis`. `start` is a multiple of the part's length.
    Slice { axis: u8, start: u32 },
    /// `(a, b) -> tile`: two tiles of one type, end to end along `axis`.
    Concat { axis: u8 },
    /// `(source, index) -> tile`, as NumPy's `take_along_axis`. The result has the shape of the
    /// `i32` index, which is the source's except along `axis`. Indices wrap.
    Gather { axis: u8 },
    /// `(target, index, values) -> target'`, as NumPy's `put_along_axis`. Shapes and indices are
    /// as in `Gather`. Which of several values with one index wins is unspecified.
    Scatter { axis: u8 },

    /// `(tiles...) -> tiles...` without `axis`. The one block combines scalars, `(a..., b...) ->
    /// c...`, and is pure, associative and commutative: the order is unspecified.
    Reduce { axis: u8 },
    /// `(tiles...) -> tiles...`: inclusive prefixes along `axis`. The block is as in `Reduce` but
    /// need not commute: `a` is the part that comes first in the direction of the scan.
    Scan { axis: u8, reverse: bool },
    /// `(x) -> x'`, sorted along the last axis. Floats take IEEE's total order, with every NaN
    /// as one NaN above infinity. Not for bools or fp8.
    Sort { descending: bool },
    /// `(values: i32[n], mask: i1[n]) -> i32[bins]`: counts of the unmasked values in `0..bins`.
    Histogram,
    /// `(a: [m, k], b: [k, n], acc: [m, n]) -> acc + a @ b`, with one optional leading batch axis.
    ///
    /// `i8` and `u8` accumulate in `i32`; `f64` in `f64`; other floats in `f32`; `f16` and fp8 also
    /// in `f16`. `a` and `b` have one element type, except that fp8 kinds may mix.
    ///
    /// The order of the sum is unspecified. `x + Dot(a, b, 0)` may be fused into `Dot(a, b, x)`,
    /// also where the dot is in `f16` and is widened to be added. A scalar factor of `a` or `b` may act
    /// as if it were applied after the sum, and so leave a masked-off element zero.
    Dot(DotPrecision),

    /// `(pointer, mask, other) -> x`, of one shape. A masked-off lane touches no memory.
    Load(MemoryHints),
    /// `(pointer, value, mask) -> ()`. Which of several lanes with one address wins is unspecified.
    Store(MemoryHints),
    /// `(pointer, value, mask) -> old`, or `(pointer, value, mask, expected) -> old` for
    /// [`AtomicOp::CompareExchange`]. Each unmasked lane acts once; the others give 0.
    Atomic { op: AtomicOp, order: MemoryOrder, scope: MemoryScope },
    /// `() -> ()`: this program's earlier accesses happen before its later ones. Its accesses
    /// through one pointer argument happen in program order even with no `Barrier`.
    Barrier,
    /// `() -> ()`: a `Barrier` that the programs in its scope can rely on too. After a volatile load
    /// it acquires, and before a volatile store it releases.
    Fence(MemoryScope),

    /// `(x) -> x`, with the author's promise about it: one power of two per axis (one for a
    /// scalar), in the terms of the index analysis. A promise may widen an access to an aligned
    /// vector. True or false, it changes nothing else.
    Hint(Hint, SmallVec<[u32; 4]>),
    /// `(condition: i1) -> ()`: the author's promise that a scalar is true, which counts as a hint.
    Assume,
    /// `(condition) -> ()`: fails the launch with this message if any element is false.
    Assert(String),
    /// `(values...) -> ()`: prints one line per element of each value, or the prefix alone.
    Print { prefix: String, hex: bool },
    /// `() -> i64`
    Clock(Clock),
    /// `(values...) -> ()`: work for a debugger. It counts as no effect, so compilers drop it.
    Probe(Probe),

    /// `(start, stop, step, carried...) -> carried...`, with the block `(index, carried...) ->
    /// carried...`. The bounds are scalars of one 32- or 64-bit integer type. It visits what
    /// Python's `range` does, without overflow; a zero step visits nothing.
    For { num_stages: Option<u32> },
    /// `(carried...) -> carried...`. The first block maps `(carried...) -> (i1)`; while that is
    /// true the second maps `(carried...) -> carried...`.
    While,
    /// `(condition: i1) -> results...`: runs the first block or the second, each `() -> results...`.
    If,
}

impl Op {
    /// Whether each result element depends only on the operands' elements at the same position.
    pub fn is_elementwise(&self) -> bool {
        use Op::*;
        match self {
            Unary(_) | Binary(_) | Compare(_) | Fma | Select | Cast(_) | Bitcast | AddPtr
            | Libdevice(_) | Hint(..) => true,
            InlineAsm(asm) => asm.pure && asm.pack == 1,
            _ => false,
        }
    }

    /// Whether running it matters even if its results are unused. Blocks are not looked into.
    pub fn has_effect(&self) -> bool {
        use Op::*;
        match self {
            Store(_) | Atomic { .. } | Barrier | Fence(_) | Assume | Assert(_) | Print { .. } => {
                true
            }
            Load(hints) => hints.volatile,
            InlineAsm(asm) => !asm.pure,
            _ => false,
        }
    }

    /// Whether it may be repeated, moved or merged freely. Control flow never counts as pure.
    pub fn is_pure(&self) -> bool {
        !self.has_effect() && !self.is_control() && !matches!(self, Op::Load(_) | Op::Clock(_))
    }

    pub fn is_loop(&self) -> bool {
        matches!(self, Op::For { .. } | Op::While)
    }

    /// Whether it is a loop or a branch.
    pub fn is_control(&self) -> bool {
        matches!(self, Op::For { .. } | Op::While | Op::If)
    }
}

/// No arithmetic takes fp8. From `Sqrt` on, the operand is `f32` or `f64`, and on `f32` only
/// `SqrtExact` is correctly rounded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UnaryOp {
    /// Bitwise, on integers and bools.
    Not,
    /// On signed integers (the minimum wraps) and floats.
    Abs,
    Floor,
    Ceil,
    Sqrt,
    SqrtExact,
    Rsqrt,
    Exp,
    Exp2,
    Log,
    Log2,
    Sin,
    Cos,
    Erf,
}

/// Integers wrap. Bools take only `And`, `Or` and `Xor`; fp8 takes nothing. A back end may fuse a
/// float `Mul` into the `Add` or `Sub` that uses it, unless its options say not to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BinaryOp {
    Add,
    Sub,
    Mul,
    /// Integers truncate; a zero divisor or an overflow gives an unspecified value and no trap.
    /// Floats are `f32` (within 2 ulp) or `f64`.
    Div,
    /// Correctly rounded, on `f32` and `f64`.
    DivExact,
    /// Takes the dividend's sign. Types and unspecified values are as in `Div`.
    Rem,
    /// The upper half of the full product of unsigned 32- or 64-bit integers.
    MulHigh,
    And,
    Or,
    Xor,
    /// The amount is read as unsigned; from the width up, every bit is shifted out.
    Shl,
    /// Arithmetic on signed types. The amount is as in `Shl`.
    Shr,
    /// On floats, a number is preferred to NaN, and -0.0 is below 0.0.
    Min,
    Max,
    /// On floats only: NaN if either side is.
    MinNan,
    MaxNan,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Comparison {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rounding {
    NearestEven,
    /// Only from `f32` to `f16`, `bf16` or fp8, and from `f64` to `f32`.
    TowardZero,
}

/// The least precision that a dot may have. `Tf32` and `Tf32x3` are for `f32` tiles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DotPrecision {
    /// For fp8 tiles, this stands for `Fp8` with a run of [`Self::USUAL_FP8_RUN`].
    Ieee,
    /// Operands may be cut to 10 fraction bits.
    Tf32,
    /// Each operand may be split into two such parts, and the smallest product dropped.
    Tf32x3,
    /// Tensor cores sum fp8 products in about 14 bits. At most `run` products may be summed so
    /// before they join the accumulator. From [`Self::ENDLESS_FP8_RUN`] on, the accumulator
    /// itself may be kept so.
    Fp8 { run: u32 },
}

impl DotPrecision {
    pub const USUAL_FP8_RUN: u32 = 128;
    pub const ENDLESS_FP8_RUN: u32 = 1 << 30;

    /// For a dot of fp8 tiles, how many products may be summed in few bits, if there is a limit.
    pub fn fp8_run(self) -> Option<u32> {
        match self {
            Self::Fp8 { run } => (run < Self::ENDLESS_FP8_RUN).then_some(run),
            _ => Some(Self::USUAL_FP8_RUN),
        }
    }
}

/// Advice on caching. Only `volatile` changes what an access means: it is never merged or moved,
/// and is a relaxed atomic access of each element.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct MemoryHints {
    pub cache: Option<CacheModifier>,
    pub eviction: Option<Eviction>,
    pub volatile: bool,
}

/// PTX's cache operators. Loads take `Ca`, `Cg`, `Cs` and `Cv`; stores `Wb`, `Cg`, `Cs` and `Wt`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CacheModifier {
    Ca,
    Cg,
    Cs,
    Cv,
    Wb,
    Wt,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Eviction {
    First,
    Last,
}

/// All take 32- and 64-bit integers. `Add` also takes `f16`, `bf16`, `f32` and `f64`, and
/// `CompareExchange` 16-bit integers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AtomicOp {
    Add,
    Min,
    Max,
    And,
    Or,
    Xor,
    Exchange,
    CompareExchange,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MemoryOrder {
    Relaxed,
    Acquire,
    Release,
    AcquireRelease,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MemoryScope {
    Program,
    Device,
    System,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Hint {
    /// The first element of each contiguous run is a multiple of this (in bytes, for pointers).
    MultipleOf,
    /// Aligned runs of this length count up by one.
    Contiguous,
    /// Aligned runs of this length hold one value.
    Constant,
    /// Every element of an integer is in `low..=high`. This one has no figures and no author: the
    /// simplifier adds it for what a launch has proven.
    Within { low: i64, high: i64 },
    /// A scalar is a multiple of this. The simplifier makes it of a `MultipleOf` that a launch has
    /// proven.
    Divisible,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Clock {
    Nanoseconds,
    Cycles,
}

/// The strings are Python literals, in which each `...` stands for the next operand.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Probe {
    /// The one operand holds integers that index an axis, and should be in `-length..length`.
    Index { length: u32 },
    /// Shows a tuple as Python's `print` would, in place of the `Print` that comes next.
    Print(String),
    /// Pauses, with a dictionary of the variables.
    Breakpoint(String),
}

/// Elements narrower than 32 bits are packed into 32-bit registers, `pack` elements per use.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct InlineAsm {
    pub text: String,
    pub constraints: String,
    pub pack: u32,
    pub pure: bool,
}
