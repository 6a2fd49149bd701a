//! Everything that touches LLVM: a terse way to build one function, and the way from there to PTX.
//! [`simd`] and [`jit`] are the same for the host.

mod asm;
mod function;
pub mod jit;
mod libdevice;
mod linker;
mod ptx;
pub mod simd;

pub use asm::{Effects, operands};
pub use function::{Function, Parameter, Ty, Val};
pub use inkwell::context::Context;
pub use inkwell::support::get_llvm_version as version;
pub use inkwell::values::InstructionOpcode as Opcode;
pub use inkwell::{FloatPredicate, IntPredicate};
pub use ptx::{to_ptx, to_text};

/// A context in which to compile one kernel. The first call sets LLVM's global options.
pub fn new_context() -> Context {
    static CONFIGURED: std::sync::Once = std::sync::Once::new();
    CONFIGURED.call_once(|| {
        // Straight-line strength reduction can take seconds on unrolled code, and shortens no SASS.
        // Reassociation takes exponential time on a network of minima and maxima, such as a sort.
        let words = [c"tilecall".as_ptr(), c"-opt-disable=slsr,nary-reassociate".as_ptr()];
        // SAFETY: the strings are static, and nothing compiles before this has returned.
        unsafe {
            inkwell::llvm_sys::support::LLVMParseCommandLineOptions(2, words.as_ptr(), c"".as_ptr())
        };
    });
    Context::create()
}
