//! What is known about a kernel, whatever is decided.

use rustc_hash::FxHashMap;
use tilecall_ir::{Inst, Kernel, LaunchFacts, Op, Value};
use tilecall_passes::{IndexAnalysis, Origins, PointerOrigins, Structure, UnitSteps};

use super::access::Access;
use super::pairs::pairs;
use super::views::Views;
use crate::gpu::Capabilities;
use crate::gpu::ir::Reach;
use crate::layout::LANE_BITS;
use crate::{GpuOptions, Optimisation, Optimisations};

pub struct Analyses<'a> {
    pub kernel: &'a Kernel,
    pub capabilities: Capabilities,
    /// The width of a thread id, which counts through all the program's blocks.
    pub thread_bits: u32,
    pub blocks: u32,
    /// How many a thread can have.
    pub registers: u32,
    pub grid_limit: u32,
    disabled: Optimisations,
    pub index: IndexAnalysis,
    pub origins: PointerOrigins,
    pub structure: Structure,
    pub views: Views,
    pub accesses: FxHashMap<Inst, Access>,
    pub pairs: FxHashMap<Value, u32>,
    disjoint: bool,
    /// Whether the kernel may wait for data that something outside the launch writes meanwhile.
    pub awaits_others: bool,
}

impl<'a> Analyses<'a> {
    pub fn new(kernel: &'a Kernel, facts: &LaunchFacts, options: &GpuOptions) -> Self {
        let (index, steps) = (IndexAnalysis::new(kernel, facts), UnitSteps::new(kernel));
        let accesses = (kernel.walk(Kernel::BODY).into_iter())
            .filter(|&inst| kernel[inst].as_access().is_some())
            .map(|inst| {
                (inst, Access::new(kernel, &index, &steps, &kernel[inst], options.disabled))
            })
            .collect();
        let structure = Structure::new(kernel);
        let observes = |inst: Inst| observes_others(kernel, &structure, inst);
        let thread_bits = LANE_BITS + (options.num_warps * options.num_ctas).ilog2();
        Self {
            awaits_others: kernel.walk(Kernel::BODY).into_iter().any(observes),
            kernel,
            capabilities: options.capabilities(),
            thread_bits,
            blocks: options.num_ctas,
            registers: options.registers(),
            grid_limit: facts.grid_limit,
            disabled: options.disabled,
            index,
            origins: PointerOrigins::new(kernel),
            structure,
            views: Views::new(kernel),
            pairs: pairs(kernel, &accesses),
            accesses,
            disjoint: facts.disjoint,
        }
    }

    pub fn allows(&self, optimisation: Optimisation) -> bool {
        !self.disabled.contains(optimisation)
    }

    /// Whether `inst` is a reason for [`Self::awaits_others`].
    pub fn observes_others(&self, inst: Inst) -> bool {
        observes_others(self.kernel, &self.structure, inst)
    }

    /// Whether two sets of pointers, at least one of them written through, may reach one address.
    pub fn may_overlap(&self, a: &Origins, b: &Origins) -> bool {
        a.may_overlap(b, self.disjoint)
    }

    /// Whether nothing writes what `pointer` reaches while the kernel runs.
    pub fn is_read_only(&self, pointer: Value) -> bool {
        !self.awaits_others && !self.may_overlap(self.origins.of(pointer), self.origins.written())
    }

    /// What an access through `pointer` can touch, of the memory that may change meanwhile.
    pub fn reach(&self, pointer: Value) -> Reach {
        let origins = self.origins.of(pointer);
        let params = (0..self.kernel.params().len()).filter(|&at| origins.may_be(at));
        match self.is_read_only(pointer) {
            true => 0,
            false if origins.is_unknown() || !self.disjoint => Reach::MAX,
            false => params.fold(0, |reach, at| reach | 1 << (at as u32 % Reach::BITS)),
        }
    }

    /// Whether reading `value` reads no held tile, only scalars and ranges.
    pub fn holds_nothing(&self, value: Value) -> bool {
        self.views.sources(self.kernel, value).is_empty()
    }

    /// Whether `inst` does nothing where it stands, because its result is a view.
    pub fn makes_view(&self, inst: Inst) -> bool {
        self.kernel[inst].results.first().is_some_and(|&result| self.views.is_view(result))
    }

    /// The held tiles that `inst` and its blocks read.
    pub fn held_uses(&self, inst: Inst) -> impl Iterator<Item = Value> {
        let sources = self.kernel.uses(inst).flat_map(|arg| self.views.sources(self.kernel, arg));
        sources.map(|source| source.value)
    }
}

fn observes_others(kernel: &Kernel, structure: &Structure, inst: Inst) -> bool {
    match kernel[inst].op {
        Op::Load(hints) => hints.volatile,
        Op::Atomic { .. } => structure.use_count(kernel[inst].result()) > 0,
        Op::InlineAsm(ref asm) => !asm.pure,
        _ => false,
    }
}
