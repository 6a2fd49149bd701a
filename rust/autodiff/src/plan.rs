//! A derivative as plain data: buffers, and the launches that fill them.

use tilecall_ir::{DEFAULT_WARPS, DType, InstData, Kernel, Location};

use crate::Launch;

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// Some may be left over, with no step that uses them.
    pub buffers: Vec<Buffer>,
    /// What must run in place of the launch, before the steps.
    pub recording: Option<Recording>,
    pub steps: Vec<Step>,
    /// For each array, the buffer that ends with its derivative, unless that is zero or unwanted.
    pub derivatives: Vec<Option<usize>>,
    /// Sentences on what is slow or large.
    pub remarks: Vec<String>,
}

/// The launch's kernel, which also saves values for the steps.
#[derive(Clone, Debug)]
pub struct Recording {
    /// The tapes come after the launch's own parameters.
    pub kernel: Kernel,
    /// Absent if it is the launch's.
    pub grid: Option<[u32; 3]>,
    pub tapes: Vec<usize>,
    /// Whether each program saves its values once, and not in every iteration of a loop.
    pub is_small: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Buffer {
    pub name: String,
    pub dtype: DType,
    pub size: Size,
    pub source: Source,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    /// The shape of the array at this position.
    Like(usize),
    Elements(u64),
}

/// What a buffer holds before the first step that uses it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// What this array held before the launch.
    Input(usize),
    /// The tangent or the cotangent that the caller has for this array.
    Seed(usize),
    /// What the recording saved.
    Tape,
    Table(Vec<i32>),
    Zeros,
    Nothing,
}

#[derive(Clone, Debug)]
pub struct Step {
    pub kernel: Kernel,
    /// Absent if it is the launch's.
    pub grid: Option<[u32; 3]>,
    pub args: Vec<StepArg>,
    /// Whether its tiles are not those for which the launch's warps were chosen.
    pub(crate) has_own_tiles: bool,
}

impl Step {
    /// The launch's warps, or more if the kernel's tiles need more registers.
    pub fn warps(&self, of_launch: u32) -> u32 {
        let kernel = &self.kernel;
        let insts = Vec::from_iter(kernel.walk(Kernel::BODY).into_iter().map(|inst| &kernel[inst]));
        let floats = |inst: &&InstData| -> usize {
            let types = inst.results.iter().map(|&result| kernel.ty(result));
            types.filter(|ty| ty.element.storage().is_float()).map(|ty| ty.size()).sum()
        };
        let has_dot = insts.iter().any(|inst| inst.as_dot().is_some());
        let (per_thread, most) = if has_dot { (128, 8) } else { (32, 16) };
        let largest = insts.iter().map(floats).max().unwrap_or(0);
        // The dots of one loop have their results in registers together.
        let dots = |inst: &&InstData| -> usize {
            let inner = inst.blocks.iter().take(1).flat_map(|&block| &kernel[block].insts);
            let dots = inner.map(|&inst| &kernel[inst]).filter(|inst| inst.as_dot().is_some());
            dots.map(|dot| floats(&dot)).sum()
        };
        let together = insts.iter().map(dots).max().unwrap_or(0);
        let needed = largest.div_ceil(32 * per_thread).max(together.div_ceil(32 * 192));
        let needed = needed.next_power_of_two().min(most) as u32;
        needed.max(if self.has_own_tiles { DEFAULT_WARPS } else { of_launch })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepArg {
    /// The number that the launch has at this position.
    Number(usize),
    /// How many elements this array has, as an `i64`.
    Elements(usize),
    Buffer(usize),
}

/// Why a launch has no derivative.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub reason: String,
    /// The source line, and then its callers.
    pub trace: Vec<Location>,
}

impl Refusal {
    pub(crate) fn at(kernel: &Kernel, inst: &InstData, reason: impl Into<String>) -> Self {
        let spans = std::iter::successors(inst.span, |&span| kernel[span].caller);
        Self { reason: reason.into(), trace: spans.map(|span| kernel[span].clone()).collect() }
    }
}

impl Plan {
    /// A plan with no steps. Its first buffers stand for the launch's arrays.
    pub(crate) fn new(launch: &Launch) -> Self {
        let buffers = launch.arrays.iter().enumerate().map(|(at, array)| Buffer {
            name: array.name.clone(),
            dtype: array.dtype,
            size: Size::Like(at),
            source: if array.is_input { Source::Input(at) } else { Source::Zeros },
        });
        let derivatives = vec![None; launch.arrays.len()];
        Self { buffers: buffers.collect(), derivatives, ..Self::default() }
    }

    pub(crate) fn add(&mut self, name: String, dtype: DType, size: Size, source: Source) -> usize {
        self.buffers.push(Buffer { name, dtype, size, source });
        self.buffers.len() - 1
    }

    /// A buffer with an array's shape, named after the array and its own role.
    pub(crate) fn beside(
        &mut self,
        array: usize,
        role: &str,
        dtype: DType,
        source: Source,
    ) -> usize {
        self.add(format!("{}.{role}", self.buffers[array].name), dtype, Size::Like(array), source)
    }

    pub(crate) fn uses(&self, buffer: usize) -> bool {
        self.steps.iter().any(|step| step.args.contains(&StepArg::Buffer(buffer)))
    }
}

/// The line of `inst`, for a remark.
pub(crate) fn line_of(kernel: &Kernel, inst: &InstData) -> String {
    let place = inst.span.map(|span| &kernel[span]);
    place.map_or_else(|| kernel.name.clone(), |at| format!("{}:{}", at.file, at.line))
}
