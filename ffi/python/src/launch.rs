//! Eager launches, and the prepared launches that tuning, `warmup` and `tilecall.call` start from.

use std::sync::{Arc, Mutex, PoisonError};

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyTuple};
use pyo3::{PyTraverseError, PyVisit};
use smallvec::SmallVec;
use tilecall_runtime::{Arg, Backend, Binding, Buffer, Launch, Options, Stream, Target};

use crate::arguments::{Arguments, Leaf, Leaves};
use crate::errors::{detached, from_runtime};
use crate::function::{Function, Specialization};
use crate::grid;
use crate::shortcut::{Route, Shortcut};
use crate::signature::{Settings, Values};

/// What a launch is prepared for.
#[derive(Clone, Copy)]
enum Purpose {
    /// To run now, and probably again.
    Eager,
    /// To run where its arrays are. With none, it is compiled for this GPU, if one is named.
    Run(Option<u32>),
    /// To generate code for this GPU.
    Compile(Target),
    /// To be described to XLA, with the compute capability that the kernel is told of.
    Describe(Option<u32>),
}

/// A launch with everything resolved. It is valid while its arguments live.
#[derive(Clone)]
pub struct Plan {
    pub specialization: Arc<Specialization>,
    pub settings: Settings,
    pub grid: [u32; 3],
    pub leaves: Leaves,
    /// Only a plan that can run has one.
    pub backend: Option<Backend>,
}

impl Plan {
    /// Plans a launch, runs it, and shows the plan to `then`.
    fn run_eagerly<'py, T>(
        kernel: &Bound<'py, PyAny>,
        grid: &Bound<'py, PyAny>,
        args: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
        then: fn(&Self) -> T,
    ) -> PyResult<T> {
        let (py, function) = (kernel.py(), Function::of(kernel)?);
        let Function { signature, namespaces, shortcuts, .. } = function.get();
        // SAFETY: the caller holds the arguments.
        let run = |plan: &Self| unsafe { plan.run(py) }.map(|()| then(plan));
        let the_long_way = |grid: &Bound<'py, PyAny>| {
            run(&Self::new(kernel, grid, args, keywords, Purpose::Eager)?)
        };

        let mut leaves = Leaves::new();
        let Some(route) = shortcuts.find(args, keywords, &mut leaves)? else {
            return the_long_way(grid);
        };
        let Route { specialization, settings, backend } = route;
        let mut values = Values::new();
        if grid.is_callable() {
            signature.bind(args, keywords, namespaces.defaults.bind(py), &mut values)?;
        }
        let grid = grid::evaluate(grid, signature, &values, keywords)?;
        if specialization.is_current(py)? {
            return run(&Self { specialization, settings, grid, leaves, backend: Some(backend) });
        }
        shortcuts.clear();
        the_long_way(PyTuple::new(py, grid)?.as_any())
    }

    fn new<'py>(
        kernel: &Bound<'py, PyAny>,
        grid: &Bound<'py, PyAny>,
        args: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
        purpose: Purpose,
    ) -> PyResult<Self> {
        let (py, function) = (kernel.py(), Function::of(kernel)?);
        let Function { signature, namespaces, shortcuts, .. } = function.get();
        let mut values = Values::new();
        let settings = signature.bind(args, keywords, namespaces.defaults.bind(py), &mut values)?;
        let mut arguments = Arguments::new(signature, matches!(purpose, Purpose::Describe(_)));
        for (parameter, value) in signature.parameters.iter().zip(&values) {
            arguments.add(parameter, value)?;
        }
        let grid = grid::evaluate(grid, signature, &values, keywords)?;
        let (backend, capability) = match purpose {
            Purpose::Eager | Purpose::Run(_) => {
                let backend = match purpose {
                    Purpose::Run(Some(device)) if !arguments.has_memory() => {
                        Backend::CudaOnHost { device }
                    }
                    _ => arguments.backend(py)?,
                };
                (Some(backend), gpu_of(py, backend)?.map(|gpu| gpu.capability))
            }
            Purpose::Compile(target) => (None, Some(Gpu::of(target).capability)),
            Purpose::Describe(capability) => (None, capability),
        };
        let mut options = tilecall_frontend::Options {
            debug: settings.debug,
            capability,
            num_warps: settings.options.num_warps,
            ..Default::default()
        };
        options.dot_precision = settings.precision.map_or(options.dot_precision, |(_, it)| it);
        let specialization = Function::specialize(&function, kernel, &mut arguments, &options)?;
        let leaves = std::mem::take(&mut arguments.leaves);
        let plan = Self { specialization, settings, grid, leaves, backend };
        if let Purpose::Eager = purpose {
            shortcuts.add(|| {
                Shortcut::new(signature, (args, keywords), (&values, &arguments.elements()?), &plan)
            });
        }
        Ok(plan)
    }

    pub fn args(&self) -> Vec<Arg> {
        self.leaves.iter().map(|leaf| leaf.arg()).collect()
    }

    pub fn launch<'a>(&'a self, args: &'a [Arg], zeroed: &'a [Buffer]) -> Launch<'a> {
        let program = &self.specialization.program;
        Launch { program, options: self.settings.options, grid: self.grid, args, zeroed }
    }

    /// The back end, once it is certain that every pointer has memory behind it.
    fn runnable(&self) -> PyResult<Backend> {
        let is_real = !self.leaves.iter().any(|leaf| matches!(leaf, Leaf::Slot(_)));
        let backend = self.backend.filter(|_| is_real);
        backend.ok_or_else(|| PyTypeError::new_err("a launch needs real arrays"))
    }

    /// # Safety
    /// The arguments that the plan was made from must be alive.
    unsafe fn run(&self, py: Python<'_>) -> PyResult<()> {
        let (backend, mut args) = (self.runnable()?, SmallVec::<[Arg; 16]>::new());
        self.leaves.iter().for_each(|leaf| args.push(leaf.arg()));
        let launch = self.launch(&args, &[]);
        // SAFETY: each extent is what its array reports, on the device that `backend` works on. A GPU
        // array's library frees its memory in the order of the current stream, which this launch is
        // queued on.
        crate::console::attended(py, || unsafe { launch.run(backend) })
    }

    /// The ordinal of the GPU that it runs on.
    fn device(&self) -> Option<u32> {
        match self.backend? {
            Backend::Cuda(stream) => stream.device,
            Backend::CudaOnHost { device } => Some(device),
            _ => None,
        }
    }

    /// The buffers that were passed for these parameters, in tuples too.
    pub fn buffers(&self, names: &[String]) -> Vec<Buffer> {
        let params = self.specialization.program.kernel().params().iter().zip(&self.leaves);
        let named = params.filter(|(param, _)| {
            let argument = param.name.split(['[', '.']).next();
            names.iter().any(|name| Some(name.as_str()) == argument)
        });
        named
            .filter_map(|(_, leaf)| if let Leaf::Buffer(b) = leaf { Some(*b) } else { None })
            .collect()
    }
}

#[derive(Clone, Copy)]
struct Gpu {
    capability: u32,
    target: Target,
}

impl Gpu {
    fn of(target: Target) -> Self {
        let capability = match target {
            Target::Sm80 => 80,
            Target::Sm86 => 86,
            Target::Sm89 => 89,
            Target::Sm90 => 90,
        };
        Self { capability, target }
    }
}

/// The GPU that a back end is, or emulates.
fn gpu_of(py: Python<'_>, backend: Backend) -> PyResult<Option<Gpu>> {
    static KNOWN: Mutex<Vec<(u32, Gpu)>> = Mutex::new(Vec::new());
    let known = || KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    let device = match backend {
        Backend::Cuda(Stream { device: Some(device), .. }) | Backend::CudaOnHost { device } => {
            device
        }
        Backend::Emulate(target) => return Ok(Some(Gpu::of(target))),
        _ => return Ok(None),
    };
    if let Some(&(_, gpu)) = known().iter().find(|(ordinal, _)| *ordinal == device) {
        return Ok(Some(gpu));
    }
    let info = detached(py, || tilecall_runtime::device_info(device))?;
    let gpu = Gpu { capability: info.capability, target: info.target };
    known().push((device, gpu));
    Ok(Some(gpu))
}

/// `kernel[grid](*args, **keywords)`.
#[pyfunction]
#[pyo3(signature = (kernel, grid, /, *args, **keywords))]
pub fn launch<'py>(
    kernel: &Bound<'py, PyAny>,
    grid: &Bound<'py, PyAny>,
    args: &Bound<'py, PyTuple>,
    keywords: Option<&Bound<'py, PyDict>>,
) -> PyResult<()> {
    Plan::run_eagerly(kernel, grid, args, keywords, |_| ())
}

/// `kernel[grid]`. Unlike a `functools.partial` of [`launch`], it copies no arguments.
#[pyclass(frozen, module = "tilecall._native")]
pub struct Launcher {
    kernel: Py<PyAny>,
    grid: Py<PyAny>,
}

#[pyfunction]
#[pyo3(signature = (kernel, grid, /))]
pub fn launcher(kernel: Py<PyAny>, grid: Py<PyAny>) -> Launcher {
    Launcher { kernel, grid }
}

#[pymethods]
impl Launcher {
    #[pyo3(signature = (*args, **keywords))]
    fn __call__<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<()> {
        launch(self.kernel.bind(args.py()), self.grid.bind(args.py()), args, keywords)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.kernel).and_then(|()| visit.call(&self.grid))
    }
}

/// As [`launch`], and returns what ran. The result does not keep the arrays, so it cannot run again.
#[pyfunction]
pub fn run<'py>(
    kernel: &Bound<'py, PyAny>,
    grid: &Bound<'py, PyAny>,
    args: &Bound<'py, PyTuple>,
    keywords: &Bound<'py, PyDict>,
) -> PyResult<Prepared> {
    let plan = Plan::run_eagerly(kernel, grid, args, Some(keywords), Plan::clone)?;
    Ok(Prepared { plan, target: None, arguments: None })
}

/// Resolves a launch without running it. A `target` prepares it only for [`Prepared::compile`], and
/// `for_xla` only for [`crate::xla::describe`]. `device` is the GPU to compile for if no array
/// has memory.
#[pyfunction]
#[pyo3(signature = (kernel, grid, named, *, target=None, device=None, for_xla=false, capability=None))]
pub fn prepare<'py>(
    kernel: &Bound<'py, PyAny>,
    grid: &Bound<'py, PyAny>,
    named: &Bound<'py, PyDict>,
    target: Option<&str>,
    device: Option<u32>,
    for_xla: bool,
    capability: Option<u32>,
) -> PyResult<Prepared> {
    let target = target.map(tilecall_runtime::parse_target).transpose().map_err(from_runtime)?;
    let purpose = match target {
        Some(target) => Purpose::Compile(target),
        None if for_xla => Purpose::Describe(capability),
        None => Purpose::Run(device),
    };
    let plan = Plan::new(kernel, grid, &PyTuple::empty(kernel.py()), Some(named), purpose)?;
    Ok(Prepared { plan, target, arguments: Some(named.values().unbind().into_any()) })
}

#[pyclass(frozen, module = "tilecall._native")]
pub struct Prepared {
    pub plan: Plan,
    target: Option<Target>,
    arguments: Option<Py<PyAny>>,
}

impl Prepared {
    /// The back end, once it is certain that the arrays are alive.
    pub fn runnable(&self) -> PyResult<Backend> {
        match self.arguments {
            Some(_) => self.plan.runnable(),
            None => Err(PyTypeError::new_err("the launch has let go of its arrays")),
        }
    }
}

#[pymethods]
impl Prepared {
    /// The same in every process for the same code.
    #[getter]
    fn digest(&self) -> String {
        self.plan.specialization.program.digest().to_string()
    }

    /// Whether the grid has no programs.
    #[getter]
    fn is_empty(&self) -> bool {
        self.plan.grid.contains(&0)
    }

    /// The keywords that would set the same options.
    #[getter]
    fn options<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        self.plan.settings.keywords(py)
    }

    /// Whether it would run on the CPU, compiled or interpreted.
    #[getter]
    fn is_on_cpu(&self) -> bool {
        matches!(self.plan.backend, Some(Backend::Cpu(_) | Backend::Interpret))
    }

    /// Whether it is to be described to XLA.
    #[getter]
    fn is_for_xla(&self) -> bool {
        self.plan.backend.is_none() && self.target.is_none()
    }

    /// Lets go of the arrays. The result can be compiled, and not run.
    fn without_arrays(&self) -> Self {
        Self { plan: self.plan.clone(), target: self.target, arguments: None }
    }

    /// Loads the code on its GPU, and returns each thread's registers and bytes of local memory.
    /// Off a GPU there are none.
    fn load(&self, py: Python<'_>) -> PyResult<Option<(u32, u32)>> {
        let args = self.plan.args();
        let launch = self.plan.launch(&args, &[]);
        detached(py, || self.plan.device().map(|gpu| launch.thread_resources(gpu)).transpose())
    }

    /// The tile IR, as text.
    #[getter]
    fn ir(&self) -> String {
        self.plan.specialization.program.kernel().to_string()
    }

    /// Bytes that are equal, within this process, for launches that XLA would be told the same of.
    #[getter]
    fn key<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        let Plan { specialization, settings, grid, leaves, .. } = &self.plan;
        let Options { num_warps, num_stages, fp_fusion, max_registers } = settings.options;
        let settings = [num_warps, num_stages, fp_fusion.into(), max_registers.unwrap_or(0)];
        let values = leaves.iter().map(|leaf| match *leaf {
            Leaf::Scalar(bits) | Leaf::Slot(Binding::Scalar(bits)) => bits,
            Leaf::Buffer(buffer) => buffer.address,
            Leaf::Slot(Binding::Operand(index)) => index as u64,
            Leaf::Slot(Binding::Result(index)) => !(index as u64),
        });
        let fixed = settings.iter().chain(grid).map(|&word| u64::from(word));
        let words = [specialization.serial].into_iter().chain(fixed).chain(values);
        PyBytes::new(py, &words.flat_map(u64::to_ne_bytes).collect::<Vec<_>>())
    }

    /// Compiles for the target that was asked for, or else the arrays' GPU, or else `sm_90`, and
    /// returns the target's name, the PTX, the threads and the bytes of shared memory.
    fn compile(&self, py: Python<'_>) -> PyResult<(String, String, u32, u32)> {
        let gpu = self.plan.backend.map(|backend| gpu_of(py, backend)).transpose()?.flatten();
        let target = self.target.or(gpu.map(|gpu| gpu.target)).unwrap_or(Target::Sm90);
        let args = self.plan.args();
        let launch = self.plan.launch(&args, &[]);
        let code = detached(py, || launch.compile(target))?;
        Ok((target.to_string(), code.ptx.clone(), code.threads, code.shared_bytes))
    }
}
