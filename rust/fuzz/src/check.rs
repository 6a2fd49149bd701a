//! Runs one case on the back ends, and compares each with the interpreter.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Once;

use serde::{Deserialize, Serialize};
use tilecall_codegen::{
    CompileError, CpuArgument, CpuOptions, GpuKernel, GpuOptions, LaunchParam, Optimisation,
    Processor, Supervisor, Target, TensorMap, compile_cpu, compile_gpu,
};
use tilecall_emulator::{Module, Region, Schedule};

use tilecall_ir::{InstData, Kernel, Op, verify};
use tilecall_passes::{PointerOrigins, simplify};
use tilecall_runtime::{self as runtime, Access, Backend};

use crate::case::{Arg, Case};
use crate::generate::without_assembly;
use crate::interpret::{Run, check_proofs, reference, with_analysis};

use crate::memory::{GUARD, Memory};

/// Far more warp instructions than any case needs.
const STEP_LIMIT: u64 = 50_000_000;

/// Instructions whose presence shows that a case reached one of the code generator's paths.
const LANDMARKS: [&str; 11] = [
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
];

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum,
)]
pub enum Stage {
    /// The analyses, and the simplified kernel in the interpreter.
    Passes,
    /// Machine code for this processor.
    Cpu,
    /// Machine code with narrower vectors and fewer instructions.
    LesserCpus,
    /// The PTX of each of the case's targets, in the emulator.
    Emulator,
    /// The first GPU.
    Gpu,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checks {
    /// Run in this order, up to the first failure.
    pub stages: Vec<Stage>,
    /// An assembler that must accept whatever is emulated.
    pub ptxas: Option<PathBuf>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    /// Absent when the interpreter refuses the case, or the process dies.
    pub stage: Option<Stage>,
    /// Failures with one summary are taken for one kind.
    pub summary: String,
    pub detail: String,
}

impl Failure {
    pub fn new(summary: impl Into<String>, detail: impl ToString) -> Self {
        Self { stage: None, summary: summary.into(), detail: detail.to_string() }
    }

    /// Sums up a message by its first line, less the numbers, which vary from case to case.
    pub fn from_message(context: &str, message: impl ToString) -> Self {
        let message = message.to_string();
        let words = message.lines().next().unwrap_or_default().split(' ');
        let words: Vec<&str> =
            words.filter(|word| !word.contains(|c: char| c.is_ascii_digit())).take(16).collect();
        Self::new(format!("{context}: {}", words.join(" ")), message)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Verdict {
    pub failure: Option<Failure>,
    /// What ran, what could not, and what the PTX held; for counting.
    pub notes: BTreeSet<String>,
}

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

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
                    trial.cpu(Processor::Narrow).and_then(|()| trial.cpu(Processor::Baseline))
                }
                Stage::Gpu => trial.gpu(),
            });
            outcome.map_err(|failure| Failure { stage: Some(stage), ..failure })
        })
    });
    Verdict { failure: outcome.err(), notes }
}

/// The code that the emulator runs for a case.
pub fn compile(case: &Case, target: Target) -> Result<GpuKernel, CompileError> {
    let (facts, options) = (case.facts(), case.options(target));
    let compile =
        |options| compile_gpu(&case.kernel, &facts, &options, &|| runtime::libdevice_bytes());
    let code = compile(options.clone())?;
    if code.windows.iter().all(|window| window.map(0, |at| case.integer(at)).is_some()) {
        return Ok(code);
    }
    compile(GpuOptions { disabled: options.disabled.with(Optimisation::Tma), ..options })
}

/// Turns a panic into a failure that is named after its place.
fn caught<T>(run: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    thread_local!(static PLACE: RefCell<String> = RefCell::default());
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            PLACE.set(info.location().map(ToString::to_string).unwrap_or_default());
            report(info);
        }));
    });
    panic::catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|payload| {
        Err(Failure::new(
            format!("panic at {}", PLACE.take()),
            runtime::Error::from_panic(&*payload),
        ))
    })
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
        self.compare(&run.memory, "simplified")
    }

    /// Notes a refusal that is the machine's fault or the case's, and not the compiler's.
    fn excuse(&mut self, error: &CompileError, what: &str) -> Outcome {
        let reason = match error {
            CompileError::SharedMemory { .. } => "too little shared memory",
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
        if let Some(ptxas) = self.ptxas {
            assemble(ptxas, &code.ptx, target)?;
        }
        let module = Module::parse(&code.ptx)
            .map_err(|error| Failure::from_message("the emulator refuses", error))?;

        let mut memory = Memory::new(case);
        let placed = memory.placed();
        let regions = placed.iter().map(|at| {
            let start = std::ptr::with_exposed_provenance_mut(at.extent.start as usize);
            // SAFETY: `memory` owns the extent, and is not used until the launch ends.
            unsafe {
                Region::from_raw(start, (at.extent.end - at.extent.start) as usize, at.writable)
            }
        });
        let extents = || placed.iter().map(|at| at.extent.clone());
        let anchor = || TensorMap::anchor(extents()).expect("a buffer as large as a tile's row");
        let params = code.params.iter().map(|&param| {
            let (bits, bytes) = match param {
                LaunchParam::Argument(position) => {
                    let bits = match case.args[position] {
                        Arg::Scalar(bits) => bits,
                        Arg::Pointer(buffer) => placed[buffer].address,
                    };
                    (
                        bits,
                        case.kernel
                            .ty(case.kernel.params()[position].value)
                            .element
                            .storage()
                            .bytes(),
                    )
                }
                LaunchParam::TensorMap(at) => {
                    let map = code.windows[at]
                        .map(anchor(), |at| case.integer(at))
                        .map(runtime::emulated_tensor_map);
                    return map.expect("code that suits the case").expect("a valid map").to_vec();
                }
                LaunchParam::Anchor => (anchor(), 8),
                LaunchParam::GridOffset(_) => (0, 4),
                LaunchParam::GridLength(axis) => (case.grid[usize::from(axis)].into(), 4),
            };
            bits.to_le_bytes()[..bytes as usize].to_vec()
        });
        let (params, lines) = (params.collect::<Vec<_>>(), Cell::new(0));
        let launch = tilecall_emulator::Launch {
            shared_bytes: code.shared_bytes,
            params: &params.iter().map(Vec::as_slice).collect::<Vec<_>>(),
            memory: &regions.collect::<Vec<_>>(),
            schedule,
            print: Some(&|text| lines.set(lines.get() + text.lines().count())),
            step_limit: STEP_LIMIT,
            ..tilecall_emulator::Launch::new(&code.entry, case.grid, code.threads)
        };
        module.launch(&launch).map_err(|fault| {
            Failure::new(format!("the emulator reports {:?}", fault.kind), fault)
        })?;
        if lines.get() != self.expected.printed.len() {
            let detail = format!("{} lines, expected {}", lines.get(), self.expected.printed.len());
            return Err(Failure::new("wrong prints", detail));
        }
        self.compare(&memory, &what)
    }

    fn cpu(&mut self, processor: Processor) -> Outcome {
        let (case, what) = (self.case, format!("CPU ({processor:?})"));
        let (kernel, grid) = (without_assembly(&case.kernel), case.grid);
        let options = CpuOptions { processor, fp_fusion: case.fp_fusion };
        let code = compile_cpu(&kernel, &case.facts(), options)
            .map_err(|error| Failure::from_message("does not compile", error))?;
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
            unsafe { code.run(&kernel, (program, grid), &args, scratch, &mut printed) }
                .map_err(|halt| Failure::new(format!("{what} stopped"), format!("{halt:?}")))?;
        }
        if printed.0 != self.expected.printed {
            return Err(Failure::new("wrong prints", printed.0.join("\n")));
        }
        self.compare(&memory, &what).map_err(|failure| Failure {
            summary: format!("{}: {what}", failure.summary),
            ..failure
        })
    }

    fn gpu(&mut self) -> Outcome {
        let Case { ref kernel, num_warps, num_stages, fp_fusion, grid, .. } = *self.case;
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
            let options =
                runtime::Options { num_warps, num_stages, fp_fusion, ..Default::default() };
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

fn assemble(ptxas: &Path, ptx: &str, target: Target) -> Outcome {
    let file = std::env::temp_dir().join(format!("tilecall-fuzz-{}.ptx", std::process::id()));
    let arch = format!("-arch={target}{}", if target == Target::Sm90 { "a" } else { "" });
    let output = std::fs::write(&file, ptx).and_then(|()| {
        let output =
            Command::new(ptxas).args([&arch, "-O0", "-o", "/dev/null"]).arg(&file).output();
        std::fs::remove_file(&file).and(output)
    });
    match output {
        Ok(output) if output.status.success() => Ok(()),
        Ok(output) => {
            Err(Failure::from_message("ptxas refuses", String::from_utf8_lossy(&output.stderr)))
        }
        Err(error) => Err(Failure::new("ptxas cannot be run", error)),
    }
}
