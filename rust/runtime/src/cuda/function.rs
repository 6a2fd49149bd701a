//! A kernel's machine code, loaded into contexts.

use std::ffi::CString;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use cudarc::driver::sys::{CUfunction, CUfunction_attribute};
use tilecall_codegen::GpuKernel;

use super::assemble::assemble;
use super::context::{Context, Current};
use super::driver::{Relaxed, cu, version};
use super::retired::StreamId;
use crate::Error;
use crate::compile::cubin;
use crate::process::begin_making;
use crate::threads::{lock, on_large_stack};

/// What the driver has made of one kernel's PTX.
#[derive(Default)]
pub struct Loaded {
    /// By compute capability. Locked while the assembler runs, so that it runs once.
    images: Mutex<Vec<(u32, Arc<[u8]>)>>,
    /// One per context.
    functions: Mutex<Vec<Arc<Function>>>,
}

/// An entry point in one context. When dropped, its module is retired.
pub struct Function {
    context: &'static Context,
    module: usize,
    handle: usize,
    pub kernel: Arc<GpuKernel>,
    /// A graph may replay it at any time, and nobody says when a graph is freed.
    captured: AtomicBool,
    /// Where it has been launched.
    streams: Mutex<Vec<StreamId>>,
    /// One of `streams`, to spare most launches the lock.
    last_stream: AtomicUsize,
}

impl Loaded {
    pub(super) fn find(&self, context: &Context) -> Option<Arc<Function>> {
        lock(&self.functions).iter().find(|function| function.context.id == context.id).cloned()
    }

    /// # Safety
    /// The context must be alive.
    pub(super) unsafe fn load(
        &self,
        name: &str,
        kernel: &Arc<GpuKernel>,
        context: &'static Context,
    ) -> Result<Arc<Function>, Error> {
        let _making = begin_making()?;
        on_large_stack(|| {
            // SAFETY: the caller vouches for the context.
            let _current = unsafe { Current::new(context.handle()) }?;
            let _relaxed = Relaxed::new()?;
            let image = self.image(name, kernel, context.device.capability)?;
            if let Some(function) = self.find(context) {
                return Ok(function);
            }
            // Loading can wait for the device, so no lock is held. `find` takes the first of any
            // duplicates.
            let function = Arc::new(Function::load(name, kernel, &image, context)?);
            lock(&self.functions).push(function.clone());
            Ok(function)
        })
    }

    fn image(&self, name: &str, kernel: &GpuKernel, capability: u32) -> Result<Arc<[u8]>, Error> {
        let mut images = lock(&self.images);
        if let Some((_, image)) = images.iter().find(|(known, _)| *known == capability) {
            return Ok(image.clone());
        }
        let assemble = || assemble(name, &kernel.ptx, kernel.threads);
        let image: Arc<[u8]> = cubin(name, &kernel.ptx, capability, version()?, assemble)?.into();
        images.push((capability, image.clone()));
        Ok(image)
    }
}

impl Function {
    /// `context` must be current.
    fn load(
        name: &str,
        kernel: &Arc<GpuKernel>,
        image: &[u8],
        context: &'static Context,
    ) -> Result<Self, Error> {
        let entry = CString::new(kernel.entry.as_str())
            .map_err(|_| Error::Internal("an entry point's name holds a zero byte".into()))?;
        let (mut module, mut handle) = (null_mut(), null_mut());
        // SAFETY: the image is the linker's whole output or a C string, and the driver copies it.
        unsafe { cu!(cuModuleLoadData(&mut module, image.as_ptr().cast())) }?;
        let mut function = Self {
            context,
            module: module as usize,
            handle: 0,
            kernel: kernel.clone(),
            captured: AtomicBool::new(false),
            streams: Mutex::default(),
            last_stream: AtomicUsize::new(StreamId::MAX),
        };
        // SAFETY: the module was just loaded, and the name ends with a zero.
        unsafe { cu!(cuModuleGetFunction(&mut handle, module, entry.as_ptr())) }?;
        function.handle = handle as usize;
        function.reserve_resources(name)?;
        Ok(function)
    }

    /// Finds out now what a launch would be refused for, and lifts the default limit of 48 KiB on
    /// shared memory.
    fn reserve_resources(&self, name: &str) -> Result<(), Error> {
        use CUfunction_attribute::*;
        let attribute = |attribute| self.attribute(attribute);
        let refuse = |reason| Err(Error::Resources { kernel: name.to_owned(), reason });
        let GpuKernel { threads, shared_bytes, .. } = *self.kernel;

        let most_threads = attribute(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?;
        if threads > most_threads {
            let registers = attribute(CU_FUNC_ATTRIBUTE_NUM_REGS)?;
            return refuse(format!(
                "it needs {threads} threads of {registers} registers each, and the GPU has \
                 registers for {most_threads}; use fewer warps or smaller blocks"
            ));
        }
        let needed = shared_bytes + attribute(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?;
        let available = self.context.device.shared_limit;
        if needed > available {
            return refuse(format!(
                "it needs {needed} bytes of shared memory and the GPU has {available}; \
                 use smaller blocks"
            ));
        }
        let limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        if shared_bytes > attribute(limit)? {
            // SAFETY: the function is loaded.
            unsafe { cu!(cuFuncSetAttribute(self.handle(), limit, shared_bytes as i32)) }?;
        }
        Ok(())
    }

    /// Each thread's registers, and its bytes of local memory.
    pub fn thread_resources(&self) -> Result<(u32, u32), Error> {
        use CUfunction_attribute::*;
        let registers = self.attribute(CU_FUNC_ATTRIBUTE_NUM_REGS)?;
        Ok((registers, self.attribute(CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)?))
    }

    fn attribute(&self, attribute: CUfunction_attribute) -> Result<u32, Error> {
        let mut value = 0;
        // SAFETY: the function is loaded, and the pointer is to a local.
        unsafe { cu!(cuFuncGetAttribute(&mut value, attribute, self.handle())) }?;
        Ok(value as u32)
    }

    pub(super) fn handle(&self) -> CUfunction {
        self.handle as CUfunction
    }

    pub(super) fn keep_for_ever(&self) {
        self.captured.store(true, Ordering::Relaxed);
    }

    /// Notes a launch, and says whether it is the first on that stream.
    pub(super) fn note_stream(&self, stream: StreamId) -> bool {
        if self.last_stream.load(Ordering::Relaxed) == stream {
            return false;
        }
        let mut streams = lock(&self.streams);
        self.last_stream.store(stream, Ordering::Relaxed);
        let is_new = !streams.contains(&stream);
        if is_new {
            streams.push(stream);
        }
        is_new
    }
}

impl Drop for Function {
    fn drop(&mut self) {
        if !*self.captured.get_mut() {
            self.context.retired.add(self.module, std::mem::take(&mut lock(&self.streams)));
        }
    }
}
