//! Loads the simulated driver, and stands in for a framework that owns streams and arrays.

use std::ffi::{CStr, OsStr, c_char};
use std::path::Path;
use std::process::Command;
use std::ptr::null_mut;
use std::sync::{LazyLock, Mutex, MutexGuard};

use cudarc::driver::sys::{self, CUcontext, CUstream, CUstreamCaptureMode};
use libloading::Library;
use tilecall_emulator::{Launch, Module, Region};
use tilecall_runtime::{
    Access, Arg, Backend, Buffer, DiskCache, Stream, clear_caches, forget_bundles, set_disk_cache,
    unpin_all,
};

use crate::common::Arrays;

/// Once it is loaded, its name makes it the `libcuda.so.1` that the runtime finds. `cudarc` looks for
/// `libcuda.so` first, so an empty library of that name leads to it.
static DRIVER: LazyLock<Library> = LazyLock::new(|| {
    let build = |name: &str, inputs: &[&OsStr]| {
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("simulated-{name}"));
        let mut compiler = Command::new("c++");
        compiler.args([
            "-std=c++17",
            "-shared",
            "-fPIC",
            &format!("-Wl,--no-as-needed,-soname,{name}"),
        ]);
        assert!(compiler.arg("-o").arg(&path).args(inputs).status().unwrap().success());
        path
    };
    let library = build("libcuda.so.1", &["../runtime/tests/simulated_gpu/driver.cc".as_ref()]);
    let alias = build("libcuda.so", &[library.as_ref()]);
    type SetRunner = unsafe extern "C" fn(unsafe extern "C" fn(&Kernel));
    // SAFETY: the library is ours, and that is the function's type.
    unsafe {
        let driver = Library::new(library).unwrap();
        std::mem::forget(Library::new(alias).unwrap());
        driver.get::<SetRunner>("set_runner").unwrap()(emulate);
        driver
    }
});

#[repr(C)]
struct Kernel {
    ptx: *const c_char,
    entry: *const c_char,
    grid: [u32; 3],
    threads: u32,
    shared_bytes: u32,
    params: *const [u64; 2],
    param_count: usize,
    memory: *const [u64; 2],
    memory_count: usize,
}

unsafe extern "C" fn emulate(kernel: &Kernel) {
    // SAFETY: the driver passes its own strings, lists and allocations.
    let ([ptx, entry], params, memory) = unsafe {
        let memory = std::slice::from_raw_parts(kernel.memory, kernel.memory_count).iter();
        (
            [kernel.ptx, kernel.entry].map(|text| CStr::from_ptr(text).to_str().unwrap()),
            std::slice::from_raw_parts(kernel.params, kernel.param_count),
            Vec::from_iter(memory.map(|&[at, bytes]| Region::from_raw(at as _, bytes as _, true))),
        )
    };
    let params = params.iter().map(|[bits, bytes]| &bytemuck::bytes_of(bits)[..*bytes as usize]);
    let launch = Launch {
        shared_bytes: kernel.shared_bytes,
        params: &Vec::from_iter(params),
        memory: &memory,
        ..Launch::new(entry, kernel.grid, kernel.threads)
    };
    Module::parse(ptx).unwrap().launch(&launch).unwrap();
}

/// The driver and the caches belong to the process, so tests take turns.
pub fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    LazyLock::force(&DRIVER);
    set_disk_cache(DiskCache::OFF);
    unpin_all();
    forget_bundles();
    clear_caches();
    turn
}

/// How many PTX texts have been `assembled`, how many `flushes` of the L2 cache there have been, how
/// many `threads` have used a context, or how many `modules` or `allocations` exist. Likewise the
/// `cooperative` launches, the `refused_maps`, and the `device_waits` of freeing and unloading.
pub fn count(what: &str) -> i32 {
    // SAFETY: that is the type of each counter.
    unsafe { DRIVER.get::<extern "C" fn() -> i32>(format!("count_{what}").as_str()) }.unwrap()()
}

pub fn fail_next_launch(status: i32) {
    // SAFETY: that is the function's type.
    unsafe { DRIVER.get::<extern "C" fn(i32)>("fail_next_launch") }.unwrap()(status);
}

/// Makes the host take as long to queue a launch as the GPU takes for so many flushes.
pub fn set_host_lag(flushes: i32) {
    // SAFETY: that is the function's type.
    unsafe { DRIVER.get::<extern "C" fn(i32)>("set_host_lag") }.unwrap()(flushes);
}

/// Does `work` while the GPUs have no memory to give in stream order.
pub fn with_memory_full<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: that is the function's type.
    let set_full = unsafe { DRIVER.get::<extern "C" fn(bool)>("set_full") }.unwrap();
    set_full(true);
    let result = work();
    set_full(false);
    result
}

pub fn current_context() -> CUcontext {
    let mut context = null_mut();
    // SAFETY: the pointer is to a local.
    unsafe { sys::cuCtxGetCurrent(&mut context) };
    context
}

/// A new stream on one of the GPUs. Its context is current only inside these methods.
pub struct Gpu {
    context: CUcontext,
    stream: CUstream,
}

/// `Arrays` in device memory.
pub struct DeviceArrays {
    pub args: [Arg; 4],
    pub buffers: [Buffer; 3],
}

impl Gpu {
    pub fn new(device: i32) -> Self {
        let (mut gpu, mut stream) = (Self { context: null_mut(), stream: null_mut() }, null_mut());
        // SAFETY: the pointers are to locals.
        unsafe {
            sys::cuDevicePrimaryCtxRetain(&mut gpu.context, device);
            gpu.enter(|| sys::cuStreamCreate(&mut stream, 0));
        }
        Self { stream, ..gpu }
    }

    pub fn backend(&self) -> Backend {
        Backend::Cuda(Stream { handle: self.stream as usize, device: None })
    }

    pub fn enter<T>(&self, work: impl FnOnce() -> T) -> T {
        // SAFETY: the context is alive, and the pointer is to a temporary.
        unsafe {
            sys::cuCtxPushCurrent_v2(self.context);
            let outcome = work();
            sys::cuCtxPopCurrent_v2(&mut null_mut());
            outcome
        }
    }

    pub fn wait(&self) {
        // SAFETY: the stream is alive.
        self.enter(|| unsafe { sys::cuStreamSynchronize(self.stream) });
    }

    /// Captures what `work` queues, and gives a function that replays it.
    pub fn capture(&self, work: impl FnOnce()) -> impl Fn() {
        let (mut graph, mut ready) = (null_mut(), null_mut());
        // SAFETY: the stream is alive, and the pointers are to locals.
        unsafe {
            sys::cuStreamBeginCapture_v2(
                self.stream,
                CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL,
            );
            work();
            sys::cuStreamEndCapture(self.stream, &mut graph);
            sys::cuGraphInstantiateWithFlags(&mut ready, graph, 0);
            move || self.enter(|| sys::cuGraphLaunch(ready, self.stream)).result().unwrap()
        }
    }

    pub fn upload(&self, arrays: &Arrays) -> DeviceArrays {
        let buffers = [&arrays.x, &arrays.y, &arrays.total].map(|host| {
            let (mut address, bytes) = (0, size_of_val(&host[..]));
            // SAFETY: simulated device memory is host memory, of the size asked for.
            unsafe {
                self.enter(|| sys::cuMemAlloc_v2(&mut address, bytes));
                (address as *mut i32).copy_from(host.as_ptr(), host.len());
            }
            Buffer::contiguous(address, bytes as u64, Access::ReadWrite)
        });
        let [x, y, total] = buffers.map(Arg::Buffer);
        DeviceArrays { args: [x, Arg::Scalar(arrays.x.len() as u64), y, total], buffers }
    }
}

impl DeviceArrays {
    pub fn download(&self) -> Arrays {
        let [x, y, total] = self.buffers.map(|Buffer { start, end, .. }| {
            // SAFETY: simulated device memory is host memory, and is never freed by a test.
            unsafe { std::slice::from_raw_parts(start as *const i32, (end - start) as usize / 4) }
                .to_vec()
        });
        Arrays { x, y, total }
    }
}
