//! What one thread does for a launch.

use std::cell::Cell;
use std::io::Write;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering;

use tilecall_codegen::{CpuFault, Halt, Supervisor};
use tilecall_interp::FaultKind;
use tilecall_ir::limits::{has_room, with_stack};
use tilecall_ir::{ExactFloats, Span};
use tilecall_passes::Waits;

use super::Job;
use super::strays::StrayLoads;
use super::waiting::Waiter;
use crate::pool::{FreshThreads, Team, on_pool};
use crate::threads::catch_panic;
use crate::{Error, host, interrupt};

/// The work that is claimed at once, and the least that is worth sharing: some tens of microseconds.
const GRAIN: u64 = 1 << 20;
/// Each worker should get at least this many claims, so that all finish together.
const CLAIMS_PER_WORKER: u64 = 8;
/// While many programs are left, a claim is up to this many times as long. Code that prefetches for
/// the next program guesses wrong at the end of each.
const MAX_CLAIM_GROWTH: u64 = 16;
/// A thread keeps this much scratch memory from one launch to the next.
const KEPT_SCRATCH_BYTES: usize = 8 << 20;
/// A thread has this much stack to spare, so no other is allocated.
const SMALL_STACK_BYTES: usize = 1 << 20;
const MAX_EXTRA_THREADS: u64 = Waits::MAX_PROGRAMS as u64;

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

thread_local! {
    static SCRATCH: Cell<Vec<CacheLine>> = const { Cell::new(Vec::new()) };
}

/// How programs are shared out once there are helpers. Until then each is a claim.
struct Claims {
    /// The programs in the shortest claim.
    least: u64,
    /// A claim takes one of this many parts of what is left.
    parts: u64,
}

impl Claims {
    fn length(&self, unclaimed: u64) -> u64 {
        (unclaimed / self.parts).clamp(self.least, self.least * MAX_CLAIM_GROWTH)
    }
}

struct Worker<'a> {
    job: &'a Job<'a>,
    claims: &'a OnceLock<Claims>,
    /// What the caller does now and then, besides working.
    attend: &'a mut dyn FnMut(),
    /// What the caller does when its program seems to wait for one that has not started.
    unblock: &'a mut dyn FnMut(),
    /// Present if the kernel has a wait.
    waiter: Option<Waiter<'a>>,
    /// The running program's number and position.
    program: (u64, [u32; 3]),
    /// The memory outside the arguments that programs have reached, and whether it is writable.
    mappings: Vec<(Range<u64>, bool)>,
}

/// Runs the job to its end, on this thread and any helpers.
///
/// # Safety
/// The job's code must be for its arguments, and they must be usable as they say.
pub(super) unsafe fn lead(job: &Job<'_>) {
    let kernel = &job.code.kernel;
    let claims = &OnceLock::new();
    let work = |attend: &mut dyn FnMut(), unblock: &mut dyn FnMut()| {
        let waiter = kernel.waits().then(|| Waiter::new(&job.counts));
        let (program, mappings) = Default::default();
        let mut worker = Worker { job, claims, attend, unblock, waiter, program, mappings };
        // SAFETY: the caller vouches for the job.
        if let Err(error) = catch_panic(|| unsafe { worker.work() }) {
            job.fail(0, error);
        }
    };
    let help = || work(&mut || {}, &mut || {});
    let check_interrupt = || {
        if interrupt::should_stop() {
            job.fail(0, Error::Interrupted);
        }
    };
    // Lines are printed in the order of the programs.
    let (mut may_recruit, mut team) = (job.programs > 1 && !kernel.prints(), None);
    let mut attend = || {
        check_interrupt();
        if std::mem::take(&mut may_recruit) {
            on_pool(|pool| {
                let workers = (pool.threads() as u64).clamp(1, job.programs);
                let parts = workers * CLAIMS_PER_WORKER;
                // A program must not wait for one that is behind it in its own claim.
                if !kernel.waits() {
                    let least = (job.programs / parts).min(GRAIN / kernel.work()).max(1);
                    claims.get_or_init(|| Claims { least, parts });
                }
                // SAFETY: `team` is declared after `help`, which catches its panics.
                team = Some(unsafe { Team::recruit(pool, workers as usize - 1, &help) });
            });
        }
    };
    if kernel.work().saturating_mul(job.programs) >= GRAIN {
        attend();
    }
    let (mut extra_teams, mut extra_threads) = (Vec::new(), 0);
    let mut unblock = || {
        let unclaimed = job.programs.saturating_sub(job.next.load(Ordering::Relaxed));
        let more = (extra_threads + 1).min(MAX_EXTRA_THREADS - extra_threads).min(unclaimed);
        if more > 0 {
            extra_threads += more;
            // SAFETY: as for `team`.
            extra_teams.push(unsafe { Team::recruit(&FreshThreads, more as usize, &help) });
        }
    };
    work(&mut attend, &mut unblock);
    for team in team.iter().chain(&extra_teams) {
        team.dismiss(check_interrupt);
    }
}

impl Worker<'_> {
    /// # Safety
    /// As for [`lead`].
    unsafe fn work(&mut self) -> Result<(), Error> {
        let mut scratch = SCRATCH.take();
        let bytes = self.job.code.kernel.scratch_bytes();
        let lines = bytes.div_ceil(size_of::<CacheLine>()).max(scratch.len());
        let stack = self.job.code.kernel.stack_bytes();
        let has_stack = || stack < SMALL_STACK_BYTES || has_room(2 * stack + 4 * SMALL_STACK_BYTES);
        if scratch.try_reserve_exact(lines - scratch.len()).is_err() || !has_stack() {
            let name = self.job.launch.program.name();
            return Err(Error::OutOfMemory(format!("{bytes} bytes of tiles of kernel `{name}`")));
        }
        scratch.resize(lines, CacheLine([0; 64]));
        let _mode = ExactFloats::enter();
        with_stack(stack, || {
            // SAFETY: the caller vouches for the job, and the scratch memory is this thread's.
            unsafe { self.claim_and_run(scratch.as_mut_ptr().cast()) }
        });
        if size_of_val(&scratch[..]) <= KEPT_SCRATCH_BYTES {
            SCRATCH.set(scratch);
        }
        Ok(())
    }

    /// # Safety
    /// As for [`lead`], and `scratch` must be as the code needs it.
    unsafe fn claim_and_run(&mut self, scratch: *mut u8) {
        let Job { launch, code, examples, next, end, .. } = self.job;
        let (args, mut narrowed_for) = (&mut self.job.args.clone(), None);
        let (source, grid, mut unchecked_work) = (launch.program.kernel(), launch.grid, 0);
        let [width, height, _] = grid.map(u64::from);
        loop {
            let unclaimed = self.job.programs.saturating_sub(next.load(Ordering::Relaxed));
            let length = self.claims.get().map_or(1, |claims| claims.length(unclaimed));
            let first = next.fetch_add(length, Ordering::Relaxed);
            for number in first..first + length {
                if number >= end.load(Ordering::Relaxed) {
                    return;
                }
                let (row, x) = (number / width, number % width);
                let program = [x, row % height, row / height].map(|position| position as u32);
                if let Some(examples) = examples
                    && narrowed_for.replace(program[2]) != Some(program[2])
                {
                    examples.narrow(args, program[2]);
                }
                self.program = (number, program);
                self.advance();
                // SAFETY: the caller vouches for the job and the scratch memory.
                match unsafe { code.kernel.run(source, (program, grid), args, scratch, self) } {
                    Ok(work) => unchecked_work += work,
                    Err(Halt::Cancelled) => return,
                    Err(Halt::Fault(fault)) => {
                        return self.job.fail(number, self.job.describe(*fault, program));
                    }
                }
            }
            if unchecked_work >= GRAIN {
                unchecked_work = 0;
                (self.attend)();
            }
        }
    }
}

impl Supervisor for Worker<'_> {
    /// A failed program may hold a lock that this one waits for, so any failure stops it.
    fn should_stop(&mut self) -> bool {
        (self.attend)();
        let next = self.job.next.load(Ordering::Relaxed);
        if self.waiter.as_mut().is_some_and(|waiter| waiter.is_stalled(next)) {
            (self.unblock)();
        }
        self.job.has_failed()
    }

    fn advance(&mut self) {
        if let Some(waiter) = &mut self.waiter {
            waiter.advance();
        }
    }

    fn wait(&mut self, span: Option<Span>) -> bool {
        let (Some(waiter), job) = (&mut self.waiter, self.job) else { return false };
        if !waiter.pause() {
            return false;
        }
        let unstarted = job.programs.saturating_sub(job.next.load(Ordering::Relaxed));
        if waiter.is_deadlocked() && (unstarted > 0 || !job.code.kernel.watches_foreign_memory()) {
            let kind = FaultKind::Deadlock { waiting: waiter.running(), unstarted };
            let (number, program) = self.program;
            job.fail(number, job.describe(CpuFault { kind, lane: Vec::new(), span }, program));
        }
        self.should_stop()
    }

    fn tolerates_stray_loads(&self) -> bool {
        self.job.stray_loads != StrayLoads::Fail
    }

    fn note_stray_load(&mut self, fault: &dyn Fn() -> CpuFault) {
        if self.job.stray_loads == StrayLoads::Warn {
            self.job.code.stray_warning.note(|| self.job.describe(fault(), self.program.1));
            self.job.has_strayed.store(true, Ordering::Relaxed);
        }
    }

    fn print(&mut self, line: &str) {
        // A closed pipe is no reason to fail the kernel.
        let _ = std::io::stdout().write_all(format!("{line}\n").as_bytes());
    }

    fn before_foreign_write(&mut self, address: u64, bytes: u64) {
        if let Some(journal) = &self.job.journal {
            // SAFETY: the memory is mapped, and the launch's caller vouches for what the kernel reaches.
            unsafe { journal.save(address, bytes) };
        }
    }

    fn mapping(&mut self, address: u64) -> Option<(Range<u64>, bool)> {
        let known = self.mappings.iter().find(|(range, _)| range.contains(&address)).cloned();
        known.or_else(|| host::mapping(address).inspect(|new| self.mappings.push(new.clone())))
    }
}
