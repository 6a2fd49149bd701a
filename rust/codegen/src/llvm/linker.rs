//! Loads machine code into this process.
//!
//! A JIT takes over 100 KiB, many times what a kernel does, so all kernels share one. They have the
//! same entry point, so each gets a library of its own. Libraries cannot be freed, and are reused.

use std::ffi::{CStr, CString, c_void};
use std::ptr::null_mut;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Mutex, PoisonError};

use inkwell::llvm_sys::core::LLVMCreateMemoryBufferWithMemoryRangeCopy;
use inkwell::llvm_sys::error::{LLVMDisposeErrorMessage, LLVMErrorRef, LLVMGetErrorMessage};
use inkwell::llvm_sys::orc2::lljit::*;
use inkwell::llvm_sys::orc2::*;

use super::simd::ENTRY;
use crate::CompileError;

/// Machine code, whose place goes to other code some time after this is dropped.
pub struct Loaded {
    pub entry: usize,
    library: usize,
    unused: Sender<usize>,
}

impl Drop for Loaded {
    /// Dropping takes no lock, so neither a fork nor the process's end can catch it in LLVM.
    fn drop(&mut self) {
        let _ = self.unused.send(self.library);
    }
}

struct Linker {
    jit: LLVMOrcLLJITRef,
    libraries: usize,
    unused: (Sender<usize>, Receiver<usize>),
}

// SAFETY: the JIT is not tied to a thread.
unsafe impl Send for Linker {}

/// `object` must come from [`super::jit::generate`], and the host's target must be initialised.
pub(super) fn load(object: &[u8]) -> Result<Loaded, CompileError> {
    static LINKER: Mutex<Option<Linker>> = Mutex::new(None);
    match &mut *LINKER.lock().unwrap_or_else(PoisonError::into_inner) {
        Some(linker) => linker.load(object),
        none => none.insert(Linker::new()?).load(object),
    }
}

impl Linker {
    fn new() -> Result<Self, CompileError> {
        let mut jit = null_mut();
        // SAFETY: a null builder asks for the defaults.
        unsafe { loading(LLVMOrcCreateLLJIT(&raw mut jit, null_mut())) }?;
        Ok(Self { jit, libraries: 0, unused: channel() })
    }

    fn load(&mut self, object: &[u8]) -> Result<Loaded, CompileError> {
        let library = self.empty_library()?;
        let unused = self.unused.0.clone();
        let mut loaded = Loaded { entry: 0, library: library as usize, unused };
        let (start, label) = (object.as_ptr().cast(), c"kernel".as_ptr());
        // SAFETY: the library is the JIT's, which owns the copy from the call that adds it.
        unsafe {
            let object = LLVMCreateMemoryBufferWithMemoryRangeCopy(start, object.len(), label);
            loading(LLVMOrcLLJITAddObjectFile(self.jit, library, object))?;
        }
        loaded.entry = self.link(library)?;
        Ok(loaded)
    }

    /// A library with no code yet, which finds the process's own symbols, such as `memcpy`.
    fn empty_library(&mut self) -> Result<LLVMOrcJITDylibRef, CompileError> {
        if let Ok(library) = self.unused.1.try_recv().map(|it| it as LLVMOrcJITDylibRef) {
            // SAFETY: its `Loaded` is gone, so its code is not running.
            return unsafe { loading(LLVMOrcJITDylibClear(library)) }.map(|()| library);
        }
        self.libraries += 1;
        let name = CString::new(self.libraries.to_string()).expect("digits");
        let mut symbols = null_mut();
        // SAFETY: the JIT is never freed, the name is new, and the library takes the generator.
        unsafe {
            let prefix = LLVMOrcLLJITGetGlobalPrefix(self.jit);
            let search = LLVMOrcCreateDynamicLibrarySearchGeneratorForProcess;
            loading(search(&raw mut symbols, prefix, None, null_mut()))?;
            let session = LLVMOrcLLJITGetExecutionSession(self.jit);
            let library = LLVMOrcExecutionSessionCreateBareJITDylib(session, name.as_ptr());
            LLVMOrcJITDylibAddGenerator(library, symbols);
            Ok(library)
        }
    }

    /// Gives the entry point's address.
    fn link(&self, library: LLVMOrcJITDylibRef) -> Result<usize, CompileError> {
        type Reply = Sender<Result<usize, CompileError>>;

        extern "C" fn answer(
            error: LLVMErrorRef,
            found: LLVMOrcCSymbolMapPairs,
            _: usize,
            reply: *mut c_void,
        ) {
            // SAFETY: this is called once, with the box below, and with an error or the one symbol.
            unsafe {
                let address = loading(error).map(|()| (*found).Sym.Address as usize);
                let _ = Box::from_raw(reply.cast::<Reply>()).send(address);
            }
        }

        let (reply, address): (Reply, _) = channel();
        let flags = LLVMOrcJITDylibLookupFlags::LLVMOrcJITDylibLookupFlagsMatchAllSymbols;
        let mut place = LLVMOrcCJITDylibSearchOrderElement { JD: library, JDLookupFlags: flags };
        // SAFETY: each list has one element, which is read before the call returns.
        unsafe {
            let mut symbol = LLVMOrcCLookupSetElement {
                Name: LLVMOrcLLJITMangleAndIntern(self.jit, ENTRY.as_ptr()),
                LookupFlags: LLVMOrcSymbolLookupFlags::LLVMOrcSymbolLookupFlagsRequiredSymbol,
            };
            let session = LLVMOrcLLJITGetExecutionSession(self.jit);
            let kind = LLVMOrcLookupKind::LLVMOrcLookupKindStatic;
            let reply = Box::into_raw(Box::new(reply)).cast();
            LLVMOrcExecutionSessionLookup(
                session,
                kind,
                &raw mut place,
                1,
                &raw mut symbol,
                1,
                answer,
                reply,
            );
        }
        address.recv().expect("a lookup is always answered")
    }
}

/// # Safety
/// `error` must be null, or an error that nothing else consumes.
unsafe fn loading(error: LLVMErrorRef) -> Result<(), CompileError> {
    // SAFETY: the caller hands the error over.
    unsafe { checked(error, "machine code cannot be loaded") }
}

/// # Safety
/// As for [`loading`].
pub(super) unsafe fn checked(error: LLVMErrorRef, what: &str) -> Result<(), CompileError> {
    if error.is_null() {
        return Ok(());
    }
    // SAFETY: the caller hands the error over, and the message is freed after it is copied.
    unsafe {
        let message = LLVMGetErrorMessage(error);
        let text = CStr::from_ptr(message).to_string_lossy().into_owned();
        LLVMDisposeErrorMessage(message);
        Err(CompileError::Internal(format!("{what}: {text}")))
    }
}
