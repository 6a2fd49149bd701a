//! Everything that touches LLVM: a terse way to build one function, and the way from there to PTX.
//! [`simd`] and [`jit`] are the same for the host.

mod asm;
mod function;
pub mod jit;
mod libdevice;
mod ptx;
pub mod simd;

pub use asm::{Effects, operands};
pub use function::{Function, Ty, Val};
pub use inkwell::context::Context;
pub use inkwell::values::InstructionOpcode as Opcode;
pub use inkwell::{FloatPredicate, IntPredicate};
pub use ptx::to_ptx;
