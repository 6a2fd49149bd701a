//! A context and a module in which LLVM's failures are errors, and not the end of the process.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, c_char, c_void};
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr::null_mut;
use std::sync::Once;

use inkwell::llvm_sys::LLVMDiagnosticSeverity::LLVMDSError;
use inkwell::llvm_sys::core::*;
use inkwell::llvm_sys::error::LLVMErrorRef;
use inkwell::llvm_sys::prelude::{LLVMDiagnosticInfoRef, LLVMMemoryBufferRef, LLVMModuleRef};
use inkwell::llvm_sys::support::LLVMParseCommandLineOptions;
use inkwell::llvm_sys::target_machine::{LLVMCodeGenFileType, LLVMTargetMachineRef};
use inkwell::llvm_sys::transforms::pass_builder::LLVMPassBuilderOptionsRef;
use inkwell::passes::PassBuilderOptions;
use inkwell::targets::TargetMachine;

use crate::CompileError;

/// Why LLVM did not return from a call, if it did not. As in `guard.cc`.
#[repr(C)]
struct Abandoned {
    happened: bool,
    lacks_memory: bool,
    reason: [u8; 512],
}

unsafe extern "C" {
    safe fn tilecall_llvm_install_handlers();
    fn tilecall_llvm_run_passes(
        abandoned: &mut Abandoned,
        module: LLVMModuleRef,
        passes: *const c_char,
        machine: LLVMTargetMachineRef,
        options: LLVMPassBuilderOptionsRef,
        error: &mut LLVMErrorRef,
    );
    fn tilecall_llvm_emit(
        abandoned: &mut Abandoned,
        machine: LLVMTargetMachineRef,
        module: LLVMModuleRef,
        kind: LLVMCodeGenFileType,
        error: &mut *mut c_char,
        buffer: &mut LLVMMemoryBufferRef,
    );
}

/// Where one kernel is compiled.
pub struct Context {
    inner: ManuallyDrop<inkwell::context::Context>,
    /// What LLVM has complained of, such as a user's assembly.
    errors: Box<RefCell<Vec<String>>>,
    /// LLVM left a call halfway, so its data may point into frames that are gone.
    is_abandoned: Cell<bool>,
}

/// The first call sets LLVM's global options and handlers.
pub fn new_context() -> Context {
    static CONFIGURED: Once = Once::new();
    CONFIGURED.call_once(|| {
        tilecall_llvm_install_handlers();
        // Straight-line strength reduction can take seconds on unrolled code, and shortens no SASS.
        // Reassociation takes exponential time on a network of minima and maxima, such as a sort.
        let words = [c"tilecall".as_ptr(), c"-opt-disable=slsr,nary-reassociate".as_ptr()];
        // SAFETY: the strings are static, and nothing compiles before this has returned.
        unsafe { LLVMParseCommandLineOptions(2, words.as_ptr(), c"".as_ptr()) };
    });
    let inner = ManuallyDrop::new(inkwell::context::Context::create());
    let context = Context { inner, errors: Box::default(), is_abandoned: Cell::new(false) };
    let errors = (&raw const *context.errors).cast_mut().cast();
    // SAFETY: the box is dropped after the context.
    unsafe { LLVMContextSetDiagnosticHandler(context.raw(), Some(collect), errors) };
    context
}

/// Without a handler, LLVM ends the process on an error.
extern "C" fn collect(diagnostic: LLVMDiagnosticInfoRef, errors: *mut c_void) {
    // SAFETY: LLVM passes a live diagnostic, and the list that `new_context` registered.
    unsafe {
        if LLVMGetDiagInfoSeverity(diagnostic) == LLVMDSError {
            let text = take_message(LLVMGetDiagInfoDescription(diagnostic));
            (*errors.cast::<RefCell<Vec<String>>>()).borrow_mut().push(text);
        }
    }
}

/// # Safety
/// `message` must be a string that LLVM has handed over.
unsafe fn take_message(message: *mut c_char) -> String {
    // SAFETY: the message is freed after it is copied.
    unsafe {
        let text = CStr::from_ptr(message).to_string_lossy().into_owned();
        LLVMDisposeMessage(message);
        text
    }
}

impl Deref for Context {
    type Target = inkwell::context::Context;

    fn deref(&self) -> &Self::Target {
        &self.inner
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if !self.is_abandoned.get() {
            // SAFETY: nothing uses the field after this.
            unsafe { ManuallyDrop::drop(&mut self.inner) };
        }
    }
}

/// After an error from one of its own methods, a module may only be dropped.
pub struct Module<'c> {
    inner: ManuallyDrop<inkwell::module::Module<'c>>,
    context: &'c Context,
}

impl<'c> Module<'c> {
    pub fn new(context: &'c Context) -> Self {
        Self { inner: ManuallyDrop::new(context.create_module("kernel")), context }
    }

    pub fn optimise(&self, passes: &CStr, machine: &TargetMachine) -> Result<(), CompileError> {
        let (options, mut error) = (PassBuilderOptions::create(), null_mut());
        let module = self.as_mut_ptr();
        let machine = machine.as_mut_ptr();
        let options = options.as_mut_ptr();
        // SAFETY: every handle is alive, and the error is handed over.
        unsafe {
            self.guarded(|abandoned| {
                let passes = passes.as_ptr();
                tilecall_llvm_run_passes(abandoned, module, passes, machine, options, &mut error);
            })?;
            super::linker::checked(error, "the passes cannot run")
        }
    }

    pub fn emit(
        &self,
        kind: LLVMCodeGenFileType,
        machine: &TargetMachine,
    ) -> Result<Vec<u8>, CompileError> {
        let (mut error, mut buffer) = (null_mut(), null_mut());
        let (module, machine) = (self.as_mut_ptr(), machine.as_mut_ptr());
        // SAFETY: every handle is alive, and the buffer is freed after it is copied.
        unsafe {
            let outcome = self.guarded(|abandoned| {
                tilecall_llvm_emit(abandoned, machine, module, kind, &mut error, &mut buffer);
            });
            let mut code = Vec::new();
            if !buffer.is_null() {
                let (start, length) = (LLVMGetBufferStart(buffer), LLVMGetBufferSize(buffer));
                code.extend_from_slice(std::slice::from_raw_parts(start.cast(), length));
                LLVMDisposeMemoryBuffer(buffer);
            }
            match error.is_null() {
                true => outcome.map(|()| code),
                false => Err(CompileError::Internal(take_message(error))),
            }
        }
    }

    fn guarded(&self, call: impl FnOnce(&mut Abandoned)) -> Result<(), CompileError> {
        let mut abandoned = Abandoned { happened: false, lacks_memory: false, reason: [0; 512] };
        call(&mut abandoned);
        self.context.is_abandoned.set(abandoned.happened);
        let errors = self.context.errors.take();
        if abandoned.lacks_memory {
            Err(CompileError::OutOfMemory)
        } else if !errors.is_empty() {
            let what = format!("this code: {}", errors.join("; "));
            Err(CompileError::Unsupported { what, span: None })
        } else if abandoned.happened {
            let reason = CStr::from_bytes_until_nul(&abandoned.reason).unwrap_or_default();
            Err(CompileError::Internal(format!("LLVM failed: {}", reason.to_string_lossy())))
        } else {
            Ok(())
        }
    }
}

impl<'c> Deref for Module<'c> {
    type Target = inkwell::module::Module<'c>;

    fn deref(&self) -> &Self::Target {
        &self.inner
    }
}

impl Drop for Module<'_> {
    fn drop(&mut self) {
        if !self.context.is_abandoned.get() {
            // SAFETY: nothing uses the field after this.
            unsafe { ManuallyDrop::drop(&mut self.inner) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::llvm::jit;
    use crate::llvm::simd::{Emitter, V};

    fn generate(result: impl Fn(&Emitter) -> V<'_>) -> Result<Vec<u8>, CompileError> {
        let (context, (processor, features)) = (new_context(), jit::host());
        let module = Emitter::build(&context, &[], |e| e.leave(result(e)));
        jit::generate(&module, &processor, &features)
    }

    #[test]
    fn a_fatal_error_is_returned_and_the_next_kernel_compiles() {
        for _ in 0..3 {
            let error =
                generate(|e| e.intrinsic("nvvm.read.ptx.sreg.tid.x", &[], &[])).unwrap_err();
            assert!(error.to_string().contains("LLVM failed: Cannot select"), "{error}");
            assert!(jit::load(&generate(|e| e.index(7)).unwrap()).is_ok());
        }
    }
}
