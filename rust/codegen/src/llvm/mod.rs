//! Everything that touches LLVM: a terse way to build one function, and the way from there to PTX.

mod asm;
mod function;
mod libdevice;
mod ptx;

pub use asm::{Effects, operands};
pub use function::{Function, Ty, Val};
pub use inkwell::context::Context;
pub use inkwell::values::InstructionOpcode as Opcode;
pub use inkwell::{FloatPredicate, IntPredicate};
pub use ptx::to_ptx;
