//! Runs one case on the back ends, and compares each with the interpreter.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tilecall_codegen::{
    CompileError, CpuArgument, CpuKernel, CpuLevel, CpuOptions, Processor, Supervisor, Target,
    compile_cpu, compile_image,
};
use tilecall_emulator::Schedule;
use tilecall_ir::{Inst, InstData, Kernel, Op, verify};
use tilecall_passes::{PointerOrigins, simplify, split, widen_offsets};
use tilecall_runtime::{self as runtime, Access, Backend};

use crate::case::{Arg, Case};
use crate::interpret::{Run, check_proofs, in_parts, reference, with_analysis};
use crate::memory::{GUARD, Memory};
use crate::ptx::{assemble, compile, emulate};
use crate::verdict::{Failure, Outcome, Stage, Verdict, caught};

/// Instructions whose presence shows that a case reached one of the code generator's paths.
const LANDMARKS: [&str; 18] = [
    "wgmma.mma_async",
    "mma.sync",
    "ldmatrix",
    "stmatrix",
    "cp.async",
    "cp.async.bulk.tensor",
    "mbarrier.inval",
    "wgmma.wait_group.sync.aligned 1",
    "shfl.sync",
    "st.shared",
    ".v4.",
    "st.async",
    "bulk_group",
    ".reqnctapercluster",
    "barrier.cluster",
    "st.shared::cluster",
    "multicast::cluster",
    "bar.sync 1,",
];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checks {
    /// Run in this order, up to the first failure.
    pub stages: Vec<Stage>,
    /// An assembler that must accept whatever is emulated.
    pub ptxas: Option<PathBuf>,
}

pub fn check(case: &Case, checks: &Checks) -> Verdict {
    let mut notes = BTreeSet::new();
    let outcome = caught(|| {
        let expected = reference(case)?;
        let mut trial = Trial { case, expected, ptxas: checks.ptxas.as_deref(), notes: &mut notes };
        checks.stages.iter().try_for_each(|&stage| {
            let outcome = caught(|| match stage {
                Stage::Passes => trial.passes(),
                Stage::Emulator => case.targets.iter().try_for_each(|&(target, schedule)| {
                    caught(|| trial.emulate(target, schedule)).map_err(|failure| Failure {
                        detail: format!("{target}, {schedule:?}: {}", failure.detail),
                        summary: format!("{} ({target})", failure.summary),
                        ..failure
                    })
                }),
                Stage::Cpu => trial.cpu(Processor::Host),
                Stage::LesserCpus => {
                    trial.cpu(Processor::Narrow)?;
                    trial.cpu(Processor::Baseline)?;
                    trial.image()
                }
                Stage::Gpu => trial.gpu(),
            });
            outcome.map_err(|failure| Failure { stage: Some(stage), ..failure })
        })
    });
    Verdict { failure: outcome.err(), notes }
}

struct Trial<'a> {
    case: &'a Case,
    expected: Run<'a>,
    ptxas: Option<&'a Path>,
    notes: &'a mut BTreeSet<String>,
}

impl Trial<'_> {
    fn compare(&mut self, memory: &Memory<'_>, what: &str) -> Outcome {
        memory
            .compare(&self.expected.memory)
            .map_err(|detail| Failure::new("wrong result", detail))?;
        self.notes.insert(format!("agrees: {what}"));
        Ok(())
    }

    fn passes(&mut self) -> Outcome {
        with_analysis(self.case, &self.case.kernel)?;
        if check_proofs(self.case)? > 0 {
            self.notes.insert("the launch proves a range".into());
        }
        if let Some(wide) = widen_offsets(&self.case.kernel) {
            verify(&wide).map_err(|error| Failure::new("the widened kernel is invalid", error))?;
        }
        let simple = simplify(&self.case.kernel, &self.case.facts());
        self.simplified(&simple).map_err(|failure| Failure {
            summary: format!("after simplifying, {}", failure.summary),
            detail: format!("{}\nsimplified, the kernel is\n{simple}", failure.detail),
            ..failure
        })
    }

    fn simplified(&mut self, simple: &Kernel) -> Outcome {
        let case = self.case;
        verify(simple).map_err(|error| Failure::new("the kernel is invalid", error))?;
        let run = with_analysis(case, simple)?;
        if run.printed != self.expected.printed {
            return Err(Failure::new("wrong prints", run.printed.join("\n")));
        }
        let origins = PointerOrigins::new(simple);
        for (position, buffer) in case.buffers.iter().enumerate() {
            let may_write = case.params_of(position).any(|param| origins.written().may_be(param));
            if !may_write && run.memory.bytes(position) != buffer.bytes {
                return Err(Failure::new(
                    "a write that the origins miss",
                    format!("buffer {position}"),
                ));
            }
        }
        self.compare(&run.memory, "simplified")?;
        // With parts of any size, far more kernels are split than a GPU would.
        let Ok(split) = split(simple, &case.facts(), case.num_ctas.max(2), 1) else {
            return Ok(());
        };
        verify(&split.kernel)
            .map_err(|error| Failure::new("the split kernel is invalid", error))?;
        let outcome = in_parts(case, &split).and_then(|run| self.compare(&run.memory, "split"));
        outcome.map_err(|failure| Failure {
            summary: format!("in parts, {}", failure.summary),
            detail: format!(
                "{}\nin {} parts, it is\n{}",
                failure.detail, split.parts, split.kernel
            ),
            ..failure
        })
    }

    /// Notes a refusal that is the machine's fault or the case's, and not the compiler's.
    fn excuse(&mut self, error: &CompileError, what: &str) -> Outcome {
        let reason = match error {
            CompileError::SharedMemory { .. } => "too little shared memory",
            CompileError::TooLarge(_) => "too large",
            CompileError::NoLibdevice { .. } => "no libdevice",
            _ => return Err(Failure::from_message("does not compile", error)),
        };
        self.notes.insert(format!("skipped: {what}, {reason}"));
        Ok(())
    }

    fn emulate(&mut self, target: Target, schedule: Schedule) -> Outcome {
        let (case, what) = (self.case, format!("emulated {target}"));
        let code = match compile(case, target) {
            Ok(code) => code,
            Err(error) => return self.excuse(&error, &what),
        };
        let landmarks = LANDMARKS.iter().filter(|&landmark| code.ptx.contains(landmark));
        self.notes.extend(landmarks.map(|landmark| format!("PTX has {landmark}")));
        let is_dot = |inst: Inst| case.kernel[inst].as_dot().is_some();
        if code.blocks > 1 && case.kernel.walk(Kernel::BODY).into_iter().any(is_dot) {
            self.notes.insert("a program with dots is split".into());
        }
        if let Some(ptxas) = self.ptxas {
            assemble(ptxas, &code.ptx, target)?;
        }
        let (memory, lines) = emulate(case, &code, schedule)?;
        if lines != self.expected.printed.len() {
            let detail = format!("{lines} lines, expected {}", self.expected.printed.len());
            return Err(Failure::new("wrong prints", detail));
        }
        self.compare(&memory, &what)
    }

    fn cpu(&mut self, processor: Processor) -> Outcome {
        let (case, what) = (self.case, format!("CPU ({processor:?})"));
        let options = CpuOptions { processor, fp_fusion: case.fp_fusion };
        let code = compile_cpu(&case.kernel, &case.facts(), options)
            .map_err(|error| Failure::from_message("does not compile", error))?;
        self.run_natively(&code, &what)
    }

    /// As a bundle stores it, at one of the levels that this machine has.
    fn image(&mut self) -> Outcome {
        let (case, highest) = (self.case, CpuLevel::highest(Processor::Host));
        let Some(highest) = highest else { return Ok(()) };
        let level = CpuLevel::ALL[case.kernel.inst_count() % CpuLevel::ALL.len()].min(highest);
        let image = compile_image(&case.kernel, &case.facts(), level, case.fp_fusion)
            .map_err(|error| Failure::from_message("does not compile", error))?;
        // SAFETY: it was just made, for a level that this machine has.
        let code = unsafe { image.load() }.map_err(|error| Failure::new("does not load", error))?;
        self.run_natively(&code, &format!("CPU ({level})"))
    }

    fn run_natively(&mut self, code: &CpuKernel, what: &str) -> Outcome {
        let case = self.case;
        let (kernel, grid) = (&case.kernel, case.grid);
        let (mut memory, mut printed) = (Memory::new(case), Printed::default());
        let placed = memory.placed();
        let args = case.args.iter().map(|&arg| match arg {
            Arg::Scalar(bits) => CpuArgument::scalar(bits),
            Arg::Pointer(buffer) => {
                let at = &placed[buffer];
                CpuArgument::buffer(at.address, at.extent.clone(), at.writable)
            }
        });
        let args: Vec<_> = args.collect();
        let mut scratch = vec![0xa5a5_a5a5_a5a5_a5a5_u64; code.scratch_bytes().div_ceil(8)];
        let scratch = scratch.as_mut_ptr().cast();
        for number in 0..grid.iter().product() {
            let program =
                [number % grid[0], number / grid[0] % grid[1], number / grid[0] / grid[1]];
            // SAFETY: `memory` owns the extents, and the code was compiled for the case's facts.
            unsafe { code.run(kernel, (program, grid), &args, scratch, &mut printed) }
                .map_err(|halt| Failure::new(format!("{what} stopped"), format!("{halt:?}")))?;
        }
        if printed.0 != self.expected.printed {
            return Err(Failure::new("wrong prints", printed.0.join("\n")));
        }
        self.compare(&memory, what).map_err(|failure| Failure {
            summary: format!("{}: {what}", failure.summary),
            ..failure
        })
    }

    fn gpu(&mut self) -> Outcome {
        let Case { ref kernel, num_warps, num_ctas, num_stages, fp_fusion, grid, .. } = *self.case;
        let makes_pointer = |inst: &InstData| {
            inst.op == Op::Bitcast && kernel.ty(inst.results[0]).element.pointee().is_some()
        };
        if kernel.walk(Kernel::BODY).into_iter().any(|inst| makes_pointer(&kernel[inst])) {
            // The runtime does not copy host memory to a GPU for such a kernel.
            self.notes.insert("skipped: GPU, a pointer is made from an integer".into());
            return Ok(());
        }
        let mut memory = Memory::new(self.case);
        let placed = memory.placed();
        let args = self.case.args.iter().map(|&arg| match arg {
            Arg::Scalar(bits) => runtime::Arg::Scalar(bits),
            // The guards make the trip too, and so show a stray write.
            Arg::Pointer(buffer) => runtime::Arg::Buffer(runtime::Buffer {
                address: placed[buffer].address,
                start: placed[buffer].extent.start - GUARD,
                end: placed[buffer].extent.end + GUARD,
                access: Access::ReadWrite,
            }),
        });
        let outcome = runtime::Program::new(kernel.clone()).and_then(|program| {
            let options = runtime::Options {
                num_warps,
                num_ctas,
                num_stages,
                fp_fusion,
                ..Default::default()
            };
            let args = &args.collect::<Vec<_>>();
            let launch = runtime::Launch { program: &program, options, grid, args, zeroed: &[] };
            // SAFETY: `memory` owns these host extents, and is not used until the launch ends.
            unsafe { launch.run(Backend::CudaOnHost { device: 0 }) }
        });
        match outcome {
            Ok(()) => self.compare(&memory, "GPU"),
            Err(runtime::Error::Compile { error, .. }) => self.excuse(&error, "GPU"),
            Err(error) => Err(Failure::from_message("the launch failed", error)),
        }
    }
}

#[derive(Default)]
struct Printed(Vec<String>);

impl Supervisor for Printed {
    fn should_stop(&mut self) -> bool {
        false
    }

    fn print(&mut self, line: &str) {
        self.0.push(line.to_owned());
    }

    fn mapping(&mut self, _: u64) -> Option<(std::ops::Range<u64>, bool)> {
        None
    }
}
