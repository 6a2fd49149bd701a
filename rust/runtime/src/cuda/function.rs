//! A kernel's machine code, loaded into contexts.

use std::ffi::CString;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use tilecall_codegen::GpuKernel;

use super::api::CUfunction;
use super::assemble::assemble;
use super::context::{Context, Current};
use super::driver::{Relaxed, cu, version};
use super::retired::StreamId;
use crate::Error;
use crate::compile::cubin;
use crate::process::begin_making;
use crate::threads::{lock, on_large_stack};

/// Values of `CUfunction_attribute`.
#[derive(Clone, Copy)]
enum Attribute {
    MostThreads = 0,
    StaticSharedBytes = 1,
    LocalBytes = 3,
    Registers = 4,
    MostDynamicSharedBytes = 8,
}

/// What the driver has made of one kernel's PTX.
#[derive(Default)]
pub struct Loaded {
    /// By compute capability. Locked while the assembler runs, so that it runs once.
    images: Mutex<Vec<(u32, Arc<[u8]>)>>,
    /// One per context.
    functions: Mutex<Vec<Arc<LoadedFunction>>>,
}

/// An entry point in one context. When dropped, its module is retired.
pub struct LoadedFunction {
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
    /// The driver refused one of its tensor maps, so launches take the code that needs none.
    maps_refused: AtomicBool,
    /// How many of its programs the GPU holds at once. Found by the first cooperative launch.
    resident: OnceLock<u64>,
}

impl Loaded {
    pub(super) fn find(&self, context: &Context) -> Option<Arc<LoadedFunction>> {
        lock(&self.functions).iter().find(|function| function.context.id == context.id).cloned()
    }

    /// # Safety
    /// The context must be alive.
    pub(super) unsafe fn load(
        &self,
        name: &str,
        kernel: &Arc<GpuKernel>,
        context: &'static Context,
    ) -> Result<Arc<LoadedFunction>, Error> {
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
            let function = Arc::new(LoadedFunction::load(name, kernel, &image, context)?);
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

impl LoadedFunction {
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
            maps_refused: AtomicBool::new(false),
            resident: OnceLock::new(),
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
        use Attribute::*;
        let attribute = |attribute| self.attribute(attribute);
        let refuse = |reason| Err(Error::Resources { kernel: name.to_owned(), reason });
        let GpuKernel { threads, shared_bytes, .. } = *self.kernel;

        let most_threads = attribute(MostThreads)?;
        if threads > most_threads {
            let registers = attribute(Registers)?;
            return refuse(format!(
                "it needs {threads} threads of {registers} registers each, and the GPU has \
                 registers for {most_threads}; use fewer warps or smaller blocks"
            ));
        }
        let needed = shared_bytes + attribute(StaticSharedBytes)?;
        let available = self.context.device.shared_limit;
        if needed > available {
            return refuse(format!(
                "it needs {needed} bytes of shared memory and the GPU has {available}; \
                 use smaller blocks"
            ));
        }
        if shared_bytes > attribute(MostDynamicSharedBytes)? {
            let limit = MostDynamicSharedBytes as u32;
            // SAFETY: the function is loaded.
            unsafe { cu!(cuFuncSetAttribute(self.handle(), limit, shared_bytes as i32)) }?;
        }
        Ok(())
    }

    /// A program gets several blocks, or a persistent one, only if it cannot observe another. None of
    /// those needs the rest of its grid to be resident.
    pub(super) fn may_wait(&self) -> bool {
        self.kernel.blocks == 1 && !self.kernel.is_persistent()
    }

    /// Refuses a cooperative grid whose programs cannot all run at once. The context must be current.
    pub(super) fn check_resident(&self, name: &str, grid: [u32; 3]) -> Result<(), Error> {
        let resident = match self.resident.get() {
            Some(&resident) => resident,
            None => self.count_resident().inspect(|&count| _ = self.resident.set(count))?,
        };
        let programs: u128 = grid.into_iter().map(u128::from).product();
        if programs <= resident.into() {
            return Ok(());
        }
        let reason = format!(
            "with `launch_cooperative_grid` its {programs} programs must all be resident at once, \
             and there is room for {resident}; use a smaller grid, or fewer warps or stages"
        );
        Err(Error::Resources { kernel: name.to_owned(), reason })
    }

    fn count_resident(&self) -> Result<u64, Error> {
        let GpuKernel { threads, shared_bytes, .. } = *self.kernel;
        let mut each = 0;
        // SAFETY: the function is loaded, and the pointer is to a local.
        unsafe {
            cu!(cuOccupancyMaxActiveBlocksPerMultiprocessor(
                &mut each,
                self.handle(),
                threads as i32,
                shared_bytes as usize
            ))
        }?;
        Ok(each as u64 * u64::from(self.context.device.multiprocessors))
    }

    pub(super) fn refuse_maps(&self) {
        self.maps_refused.store(true, Ordering::Relaxed);
    }

    pub(super) fn are_maps_refused(&self) -> bool {
        self.maps_refused.load(Ordering::Relaxed)
    }

    /// Each thread's registers, and its bytes of local memory.
    pub fn thread_resources(&self) -> Result<(u32, u32), Error> {
        use Attribute::*;
        let registers = self.attribute(Registers)?;
        Ok((registers, self.attribute(LocalBytes)?))
    }

    fn attribute(&self, attribute: Attribute) -> Result<u32, Error> {
        let mut value = 0;
        // SAFETY: the function is loaded, and the pointer is to a local.
        unsafe { cu!(cuFuncGetAttribute(&mut value, attribute as u32, self.handle())) }?;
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

impl Drop for LoadedFunction {
    fn drop(&mut self) {
        if !*self.captured.get_mut() {
            self.context.retired.add(self.module, std::mem::take(&mut lock(&self.streams)));
        }
    }
}
