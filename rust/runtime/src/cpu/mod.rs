//! Runs compiled programs on every core.
//!
//! Workers claim runs of programs, in order, from one counter. The caller is a worker too, and
//! calls for help only once the launch has shown itself long enough to be worth waking a thread.

mod examples;
mod strays;
mod waiting;
mod worker;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use smallvec::SmallVec;
use tilecall_codegen::{CpuArgument, CpuFault, Processor};
use tilecall_interp::{Fault, RunError, Trace};
use tilecall_ir::{Kernel, Span};

pub use self::examples::{Examples, Part};
use self::strays::StrayLoads;
pub use self::strays::StrayWarning;
use self::waiting::WorkerCounts;
use crate::kernels::{self, CpuCode};
use crate::threads::{catch_panic, lock};
use crate::tuner::foreign::Journal;
use crate::{Arg, Error, Launch, host, interpret};

/// One launch, as its workers share it. Programs are numbered with axis 0 changing fastest.
struct Job<'a> {
    launch: &'a Launch<'a>,
    code: &'a CpuCode,
    args: SmallVec<[CpuArgument; 16]>,
    examples: Option<&'a Examples>,
    stray_loads: StrayLoads,
    /// A tuner's trial has one.
    journal: Option<Arc<Journal>>,
    /// A load has strayed, and the caller is to be warned.
    has_strayed: AtomicBool,
    counts: WorkerCounts,
    programs: u64,
    next: AtomicU64,
    /// No program from this one on is to start. It drops when one fails.
    end: AtomicU64,
    /// The error of the program at `end`.
    error: Mutex<Option<Error>>,
}

/// # Safety
/// As for [`Launch::run`], and the launch must have been checked. Any `examples` must lie inside
/// its buffers.
pub unsafe fn run(
    launch: &Launch,
    processor: Processor,
    examples: Option<&Examples>,
) -> Result<(), Error> {
    let programs = launch.grid.iter().map(|&length| u128::from(length)).product::<u128>();
    let programs = i64::try_from(programs).map_err(|_| {
        Error::Invalid(format!("the grid {:?} has too many programs for a CPU", launch.grid))
    })? as u64;
    let launch = &launch.with_fitting_offsets();
    let stray_loads = StrayLoads::from_env()?;
    let code = (programs > 0).then(|| kernels::cpu_code(launch, processor)).transpose()?;
    // SAFETY: the caller vouches for the buffers.
    unsafe { host::zero(launch) };
    let Some(code) = &code else { return Ok(()) };
    let args = launch.args.iter().zip(launch.program.params()).map(|(arg, param)| match arg {
        Arg::Scalar(_) => CpuArgument::scalar(param.bits(arg)),
        Arg::Buffer(it) => CpuArgument::buffer(it.address, it.extent(), it.access.is_writable()),
    });
    let args = args.collect();
    let next = AtomicU64::new(0);
    let end = AtomicU64::new(programs);
    let job = Job {
        launch,
        code,
        args,
        examples,
        stray_loads,
        journal: Journal::current(),
        has_strayed: AtomicBool::new(false),
        counts: WorkerCounts::default(),
        programs,
        next,
        end,
        error: Mutex::new(None),
    };
    catch_panic(|| {
        // SAFETY: the code was compiled for these arguments, which the caller vouches for.
        unsafe { worker::lead(&job) };
        if job.has_strayed.load(Ordering::Relaxed) {
            code.stray_warning.give();
        }
        lock(&job.error).take().map_or(Ok(()), Err)
    })
}

impl Job<'_> {
    /// Of several errors, the earliest program's is kept.
    fn fail(&self, program: u64, error: Error) {
        let mut kept = lock(&self.error);
        if program < self.end.fetch_min(program, Ordering::Relaxed) {
            *kept = Some(error);
        }
    }

    fn has_failed(&self) -> bool {
        self.end.load(Ordering::Relaxed) < self.programs
    }

    fn describe(&self, CpuFault { kind, lane, span }: CpuFault, program: [u32; 3]) -> Error {
        let kernel = self.launch.program.kernel();
        let trace = Trace::of(kernel, same_place(self.code.program.kernel(), span, kernel));
        let mut fault = Fault { kind, kernel: kernel.name.clone(), program, lane, trace };
        let remark = self.examples.map(|examples| examples.localise(&mut fault));
        let error = interpret::interpreter_error(RunError::Fault(Box::new(fault)));
        error.with_remark(&remark.unwrap_or_default())
    }
}

/// Kernels that differ only in their source lines share code, which knows the first one's.
fn same_place(compiled: &Kernel, span: Option<Span>, launched: &Kernel) -> Option<Span> {
    let pairs = compiled.walk(Kernel::BODY).into_iter().zip(launched.walk(Kernel::BODY));
    let on_the_line = pairs.filter(|&(inst, _)| compiled[inst].span == span);
    on_the_line
        .max_by_key(|&(inst, _)| !compiled[inst].op.is_pure())
        .and_then(|it| launched[it.1].span)
}
