//! Tile IR to PTX, by way of a scheduled IR.
//!
//! ```text
//! tile IR ─▶ legalize ─▶ select ─▶ passes ─▶ emit ─▶ LLVM ─▶ PTX
//!                              └─ scheduled IR ─┘
//! ```

mod cluster;
mod draft;
#[cfg(feature = "llvm")]
mod emit;
mod ir;
mod legalize;
mod parts;
mod passes;
mod remarks;
mod report;
mod roles;
mod select;
mod sites;
mod target;

use tilecall_ir::{Kernel, LaunchFacts};

pub use self::cluster::MOST_BLOCKS;
use self::draft::{Budget, Draft, Scheduled};
use self::ir::ScheduledKernel;
use self::parts::Spread;
use self::passes::{
    allocate, barriers, dead, inboxes, invariants, loads, pairs, partition, persist, pipeline,
    producer, ptxas, schedule, stores, turns,
};
pub use self::remarks::{Cause, Missed, Remark};
pub use self::report::{Report, ResourceUsage};
use self::select::plan::{Analyses, Plan, programs_to_keep, warps_that_fit};
pub use self::sites::{Site, SourceMap};
use self::target::resident_by_shared_memory;
pub use self::target::{Capabilities, Maps, Target};
use crate::{CompileError, GpuOptions, size};

/// A multiprocessor has this many registers, and a thread at most 255.
pub const REGISTER_FILE: u32 = 65536;
/// A multiprocessor can give this many threads 255 registers each.
const THREADS_WITH_ALL_REGISTERS: u32 = 256;
/// What a thread needs beside its tiles' registers.
const SPARE_REGISTERS: u32 = 40;
/// A loop gets up to this many stages unasked, if they cost no resident program.
const AMPLE_STAGES: u32 = 3;
/// A buffer up to this size takes fresh space if reusing the old would cost a barrier.
const SMALL_BUFFER_BYTES: u32 = 2048;

/// Runs `finish` on the analyses of the kernel as the GPU is to run it, and on its final options.
fn analysed<T>(
    kernel: &Kernel,
    facts: &LaunchFacts,
    asked: &GpuOptions,
    finish: impl Fn(&Analyses, sites::Numbering, &GpuOptions, Spread) -> Result<T, CompileError>,
) -> Result<T, CompileError> {
    asked.check()?;
    let (kernel, numbering) = sites::numbered(kernel);
    let (split, unsplit) =
        parts::in_parts(tilecall_passes::simplify(&kernel, facts), facts, asked, numbering);
    let (facts, parts) = (&split.facts, split.parts);
    let kernel = legalize::legalize(split.kernel, facts, asked);
    let finish = |cx: &Analyses, numbering, options: &GpuOptions, refusal: Option<Remark>| {
        finish(cx, numbering, options, Spread { parts, refusal: refusal.or(unsplit) })
    };
    if let Some(versioned) = legalize::version_on_alignment(&kernel, facts, asked) {
        match with_final_options(&versioned, facts, asked, numbering, finish) {
            Err(CompileError::SharedMemory { .. } | CompileError::TooLarge(_)) => {}
            finished => return finished,
        }
    }
    with_final_options(&kernel, facts, asked, numbering, finish)
}

/// Chooses a legalized kernel's blocks, warps and stages. `finish` is told why it has no cluster.
fn with_final_options<T>(
    kernel: &Kernel,
    facts: &LaunchFacts,
    asked: &GpuOptions,
    numbering: sites::Numbering,
    finish: impl Fn(&Analyses, sites::Numbering, &GpuOptions, Option<Remark>) -> Result<T, CompileError>,
) -> Result<T, CompileError> {
    let analyse = |kernel, options: &GpuOptions| {
        tracing::debug_span!("analyse").in_scope(|| Analyses::new(kernel, facts, options))
    };
    let single = &GpuOptions { num_ctas: 1, ..asked.clone() };
    let mut cx = analyse(kernel, single);
    let spread = cluster::wanted(&cx, asked, numbering).and_then(|wanted| {
        let Some(options) = wanted else { return Ok(None) };
        let cx = analyse(kernel, &options);
        cluster::check(&cx, asked, &options, numbering).map(|()| Some((cx, options)))
    });
    let unspread = match spread {
        Ok(Some((cx, options))) => return finish(&cx, numbering, &options, None),
        Ok(None) => None,
        Err(remark) => remark,
    };
    let options = &GpuOptions { num_warps: warps_that_fit(&cx, single), ..single.clone() };
    size::check_for_gpu(kernel, options)?;
    if options != single {
        cx = analyse(kernel, options);
    }
    let exposed = legalize::expose_loads(kernel);
    if let Some((kernel, tiles)) = &exposed {
        let cx = analyse(kernel, options);
        let options = &with_ample_stages(&cx, numbering, options);
        let plan = Plan::new(&cx, options.num_stages, Budget::FULL);
        if tiles.iter().all(|tile| plan.fetched.contains_key(tile)) {
            // Without its ring, the kernel as it was written may still fit.
            match finish(&cx, numbering, options, unspread) {
                Err(CompileError::SharedMemory { .. }) => {}
                finished => return finished,
            }
        }
    }
    finish(&cx, numbering, &with_ample_stages(&cx, numbering, options), unspread)
}

/// Authors ask for few stages to suit GPUs with little shared memory, which this one may have spare.
fn with_ample_stages(cx: &Analyses, numbering: sites::Numbering, asked: &GpuOptions) -> GpuOptions {
    let deeper = (asked.num_stages + 1..=AMPLE_STAGES).rev();
    let mut deeper = deeper.map(|num_stages| GpuOptions { num_stages, ..asked.clone() });
    let chosen = programs_to_keep(cx, asked).and_then(|programs| {
        deeper.find(|options| {
            let draft = Draft::new(cx, numbering, options, Budget::FULL);
            resident_by_shared_memory(options.shared_limit, draft.shared_bytes) >= programs
        })
    });
    chosen.unwrap_or_else(|| asked.clone())
}

fn schedule(
    kernel: &Kernel,
    facts: &LaunchFacts,
    options: &GpuOptions,
) -> Result<Scheduled, CompileError> {
    // Unasked, multicast has only ever cost a percent or two.
    let pairs = options.num_ctas > 1;
    analysed(kernel, facts, options, |cx, numbering, options, spread| {
        Draft::that_fits(cx, numbering, options, spread.parts, pairs)?.finish(options, spread)
    })
}

/// The scheduled IR that [`compile`] would emit.
pub fn schedule_text(
    kernel: &Kernel,
    facts: &LaunchFacts,
    options: &GpuOptions,
) -> Result<String, CompileError> {
    Ok(schedule(kernel, facts, options)?.function.to_string())
}

/// For tests: the scheduled IR before any pass has run.
pub fn selection_text(
    kernel: &Kernel,
    facts: &LaunchFacts,
    options: &GpuOptions,
) -> Result<String, CompileError> {
    analysed(kernel, facts, options, |cx, numbering, options, _| {
        let plan = Plan::new(cx, options.num_stages, Budget::FULL);
        let (mut function, _) = select::select(cx, &plan, numbering, options.fp_fusion);
        dead::run(&mut function);
        Ok(function.to_string())
    })
}

/// For tests: reads scheduled IR, runs the passes of these names, and prints it in its own words.
pub fn run_passes(text: &str, names: &[&str], options: &GpuOptions) -> Result<String, String> {
    let (mut function, labels) = ir::parse(text)?;
    for &name in names {
        match name {
            "dead" => dead::run(&mut function),
            "invariants" => invariants::run(&mut function),
            "ptxas" => ptxas::run(&mut function),
            "persist" => persist::run(&mut function, 1),
            "producer" => producer::run(&mut function, options),
            "pairs" => pairs::run(&mut function),
            "turns" => turns::run(&mut function),
            "pipeline" => pipeline::run(&mut function, options),
            "schedule" => drop(schedule::run(&mut function, options, Budget::FULL)),
            "stores" => drop(stores::run(&mut function)),
            "partition" => partition::run(&mut function),
            "inboxes" => inboxes::run(&mut function),
            "allocate" => allocate::run(&mut function, options.shared_limit),
            "barriers" => barriers::run(&mut function),
            "loads" => loads::run(&mut function, options.registers()),
            "verify" => ir::verify(&function)?,
            _ => return Err(format!("there is no pass `{name}`")),
        }
    }
    let mut text = String::new();
    function.print(&mut text, &labels).map_err(|error| error.to_string())?;
    Ok(text)
}

/// Compiles a verified kernel for launches that satisfy `facts`. Equal inputs give equal bytes.
/// `llvm_ir` receives what the PTX was printed from.
#[cfg(feature = "llvm")]
pub fn compile(
    kernel: &Kernel,
    facts: &LaunchFacts,
    options: &GpuOptions,
    libdevice: crate::Libdevice<'_>,
    llvm_ir: Option<&mut String>,
) -> Result<crate::GpuKernel, CompileError> {
    use crate::llvm;

    let Scheduled { function, shared_bytes, parts, remarks } = schedule(kernel, facts, options)?;
    let (context, entry) = (llvm::new_context(), entry_name(&function.name));
    let emitted = tracing::debug_span!("emit")
        .in_scope(|| emit::emit(&context, &function, &entry, options.capabilities()));
    let f = emitted.map_err(|(what, site)| CompileError::Unsupported {
        what,
        span: site.and_then(|site| SourceMap::new(kernel).span(site)),
    })?;
    let (threads, blocks) = (function.threads(), function.types.blocks());
    let cluster = if function.is_paired() { 2 } else { blocks };
    (cluster > 1).then(|| f.set_attribute("nvvm.cluster_dim", cluster));
    f.set_attribute("nvvm.reqntid", threads);
    options.max_registers.inspect(|&registers| f.set_attribute("nvvm.maxnreg", registers.min(255)));
    // `ptxas` cannot see dynamic shared memory, and would spill for an occupancy that it rules out.
    let resident = match function.producer() {
        Some(_) => 1,
        None => resident_by_shared_memory(options.shared_limit, shared_bytes),
    };
    if resident == 1 || resident * threads <= THREADS_WITH_ALL_REGISTERS {
        f.set_attribute("nvvm.minctasm", resident);
    }
    let ptx = llvm::to_ptx(&f, options.target, libdevice)?;
    if let Some(text) = llvm_ir {
        *text = llvm::to_text(&f);
    }
    let ScheduledKernel { params, windows, .. } = function;
    let blocks = blocks * parts;
    Ok(crate::GpuKernel { ptx, entry, params, windows, threads, blocks, shared_bytes, remarks })
}

/// A PTX identifier that clashes with nothing, whatever script the kernel's name is in.
fn entry_name(name: &str) -> String {
    let letters = name.chars().take(100).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' });
    format!("tc_{}", letters.collect::<String>())
}
