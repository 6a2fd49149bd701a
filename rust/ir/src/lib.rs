//! The tile IR: what the front end produces and every back end consumes.
//!
//! A [`Kernel`] is one program of a grid, in SSA form with structured control flow. Its values are
//! scalars and tiles of numbers or pointers. Nothing is implicit: operands of an elementwise
//! operation have one shape, and conversions are instructions. The IR carries no layouts; the
//! documentation of [`Op`] says what each operation means, and the interpreter is its reference.

mod builder;
mod facts;
mod float_mode;
mod kernel;
pub mod limits;
mod op;
mod operands;
mod print;
mod types;
mod verify;

pub use builder::Builder;
pub use facts::{ArgFacts, DEFAULT_STAGES, DEFAULT_WARPS, LaunchFacts};
pub use float_mode::ExactFloats;
pub use kernel::{
    Block, BlockData, Definition, Inst, InstData, Kernel, Location, Param, Span, Value, Values,
};
pub use op::{
    AtomicOp, BinaryOp, CacheModifier, Clock, Comparison, DotPrecision, Eviction, Hint, InlineAsm,
    MemoryHints, MemoryOrder, MemoryScope, Op, Probe, Rounding, UnaryOp,
};
pub use operands::{
    AccessOperands, DotOperands, ForOperands, HistogramOperands, LookupOperands, OffsetOperands,
};
pub use types::{DType, Element, MAX_TILE_ELEMENTS, Shape, Type};
pub use verify::{VerifyError, verify};
