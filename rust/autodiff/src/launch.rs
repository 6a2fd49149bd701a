//! What is differentiated: a kernel, with all that is known of its launch.

use rustc_hash::FxHashSet;
use tilecall_ir::{DType, Inst, InstData, Kernel, Op, Value};
use tilecall_passes::PointerOrigins;

use crate::structure::{Structure, is_float};

/// A size or a number is absent if it is settled only when the launch runs.
#[derive(Clone, Debug)]
pub struct Launch {
    pub kernel: Kernel,
    pub grid: Option<[u32; 3]>,
    /// One for each of the kernel's parameters.
    pub args: Vec<Arg>,
    /// No two of them overlap, unless both are only read.
    pub arrays: Vec<Array>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arg {
    /// The bits of a number, in the parameter's type.
    Number(Option<u64>),
    /// A position in [`Launch::arrays`].
    Array(usize),
}

#[derive(Clone, Debug)]
pub struct Array {
    pub name: String,
    pub dtype: DType,
    pub elements: Option<u64>,
    /// Whether it starts with the caller's values.
    pub is_input: bool,
    /// Whether the caller gets what it holds at the end.
    pub is_output: bool,
}

impl Launch {
    pub(crate) fn programs(&self) -> Option<u64> {
        self.grid?.iter().try_fold(1u64, |count, &length| count.checked_mul(length.into()))
    }

    /// The bytes that a loop's tapes, or partial sums, may take: twice those of the arrays.
    pub(crate) fn budget(&self) -> u64 {
        let bytes = |array: &Array| array.elements.unwrap_or(0) * u64::from(array.dtype.bytes());
        2 * self.arrays.iter().map(bytes).sum::<u64>()
    }
}

/// A launch's kernel in some equivalent form, with the analyses that every pass needs.
pub(crate) struct Subject<'a> {
    pub launch: &'a Launch,
    pub kernel: Kernel,
    pub origins: PointerOrigins,
    pub structure: Structure,
    /// For each array, whether a store or an atomic reaches it.
    pub written: Vec<bool>,
    /// Whether a mask or a choice may drop an element that was loaded, and may be anything.
    pub drops_lanes: bool,
    /// Whether a padded lane may have an infinite adjoint, as its zero has under a square root.
    pub has_steep_padding: bool,
}

impl<'a> Subject<'a> {
    pub fn new(launch: &'a Launch, kernel: Kernel) -> Self {
        let (origins, structure) = (PointerOrigins::new(&kernel), Structure::new(&kernel));
        let mut subject = Self {
            launch,
            kernel,
            origins,
            structure,
            written: Vec::new(),
            drops_lanes: true,
            has_steep_padding: true,
        };
        let mut written = vec![false; launch.arrays.len()];
        for inst in subject.insts().filter(|it| matches!(it.op, Op::Store(_) | Op::Atomic { .. })) {
            subject.arrays_behind(inst.access().pointer).for_each(|array| written[array] = true);
        }
        subject.written = written;
        subject.drops_lanes = subject.has_masks_that_loads_lack();
        subject.has_steep_padding = subject.insts().any(|inst| subject.is_steep(inst))
            && subject.insts().any(|inst| subject.pads_floats(inst));
        subject
    }

    fn pads_floats(&self, inst: &InstData) -> bool {
        let mask = match inst.op {
            Op::Load(_) => inst.access().mask,
            Op::Select => inst.condition(),
            _ => return false,
        };
        is_float(&self.kernel, inst.result()) && self.kernel.constant(mask) != Some(1)
    }

    fn has_masks_that_loads_lack(&self) -> bool {
        let kernel = &self.kernel;
        let of_floats = |inst: &&InstData| inst.args.last().is_some_and(|&it| is_float(kernel, it));
        let loads = self.insts().filter(|inst| matches!(inst.op, Op::Load(_))).filter(of_floats);
        let loaded = FxHashSet::from_iter(loads.map(|inst| inst.access().mask));
        let masks = self.insts().filter_map(|inst| match inst.op {
            Op::Select if is_float(kernel, inst.result()) => Some(inst.condition()),
            Op::Store(_) | Op::Atomic { .. } => Some(inst.access().mask),
            _ => None,
        });
        masks.filter(|&mask| kernel.constant(mask) != Some(1)).any(|mask| {
            let is_rival = |&other: &Value| other != mask && kernel.ty(other) == kernel.ty(mask);
            !loaded.contains(&mask) || loaded.iter().any(is_rival)
        })
    }

    pub fn insts(&self) -> impl Iterator<Item = &InstData> {
        self.kernel.walk(Kernel::BODY).into_iter().map(|inst| &self.kernel[inst])
    }

    pub fn arrays_behind(&self, pointer: Value) -> impl Iterator<Item = usize> {
        let params = self.origins.of(pointer).params().iter();
        params.filter_map(|&param| match self.launch.args[param] {
            Arg::Array(array) => Some(array),
            Arg::Number(_) => None,
        })
    }

    /// The array that `inst` accesses. `prepare` leaves no access with a choice of several.
    pub fn array_of(&self, inst: &InstData) -> Option<usize> {
        self.arrays_behind(inst.as_access()?.pointer).next()
    }

    /// The accesses that an instruction is or has in its blocks, each with its array.
    pub fn accesses_in(&self, inst: Inst) -> impl Iterator<Item = (Inst, usize)> {
        let inner = self.kernel[inst].blocks.iter().flat_map(|&block| self.kernel.walk(block));
        inner.chain([inst]).filter_map(|site| Some((site, self.array_of(&self.kernel[site])?)))
    }

    pub fn arrays_read_by(&self, inst: Inst) -> Vec<usize> {
        let loads = self.accesses_in(inst).filter(|it| matches!(self.kernel[it.0].op, Op::Load(_)));
        loads.map(|(_, array)| array).collect()
    }

    pub fn arrays_written_by(&self, inst: Inst) -> Vec<usize> {
        let writes =
            self.accesses_in(inst).filter(|it| !matches!(self.kernel[it.0].op, Op::Load(_)));
        writes.map(|(_, array)| array).collect()
    }

    /// The parameter that every pointer into an array comes from.
    pub fn base(&self, array: usize) -> Value {
        let position = self.launch.args.iter().position(|&arg| arg == Arg::Array(array));
        self.kernel.params()[position.expect("an accessed array is an argument")].value
    }
}
