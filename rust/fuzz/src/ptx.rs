//! A case's PTX: compiled, assembled and emulated.

use std::cell::Cell;
use std::path::Path;
use std::process::Command;

use tilecall_codegen::{
    CompileError, GpuKernel, GpuOptions, LaunchParam, Optimisation, Target, TensorMap, compile_gpu,
};
use tilecall_emulator::{Module, Region, Schedule};
use tilecall_runtime as runtime;

use crate::case::{Arg, Case};
use crate::memory::Memory;
use crate::verdict::{Failure, Outcome};

/// Far more warp instructions than any case needs.
const STEP_LIMIT: u64 = 50_000_000;

/// The code that the emulator runs for a case.
pub fn compile(case: &Case, target: Target) -> Result<GpuKernel, CompileError> {
    let (facts, options) = (case.facts(), case.options(target));
    let compile =
        |options| compile_gpu(&case.kernel, &facts, &options, &|| runtime::libdevice_bytes());
    let code = compile(options.clone())?;
    let placed = Memory::new(case).placed();
    let argument = |position| case.argument(position, |buffer| placed[buffer].address);
    if code.windows.iter().all(|window| window.map(0, argument).is_some()) {
        return Ok(code);
    }
    compile(GpuOptions { disabled: options.disabled.with(Optimisation::Tma), ..options })
}

/// The memory afterwards, and how many lines were printed.
pub fn emulate<'a>(
    case: &'a Case,
    code: &GpuKernel,
    schedule: Schedule,
) -> Outcome<(Memory<'a>, usize)> {
    let module = Module::parse(&code.ptx)
        .map_err(|error| Failure::from_message("the emulator refuses", error))?;

    let mut memory = Memory::new(case);
    let placed = memory.placed();
    let regions = placed.iter().map(|at| {
        let start = std::ptr::with_exposed_provenance_mut(at.extent.start as usize);
        // SAFETY: `memory` owns the extent, and is not used until the launch ends.
        unsafe { Region::from_raw(start, (at.extent.end - at.extent.start) as usize, at.writable) }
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
                let ty = case.kernel.ty(case.kernel.params()[position].value);
                (bits, ty.element.storage().bytes())
            }
            LaunchParam::TensorMap(at) => {
                let map = code.windows[at]
                    .map(anchor(), |at| case.argument(at, |buffer| placed[buffer].address))
                    .map(runtime::emulated_tensor_map);
                return map.expect("code that suits the case").expect("a valid map").to_vec();
            }
            LaunchParam::Anchor => (anchor(), 8),
            LaunchParam::GridOffset(_) => (0, 4),
            LaunchParam::GridLength(axis) | LaunchParam::PartLength(axis) => {
                (case.grid[usize::from(axis)].into(), 4)
            }
        };
        bits.to_le_bytes()[..bytes as usize].to_vec()
    });
    let (params, lines) = (params.collect::<Vec<_>>(), Cell::new(0));
    let grid = code.grid_of_blocks(case.grid, runtime::EMULATED_MULTIPROCESSORS);
    let launch = tilecall_emulator::Launch {
        shared_bytes: code.shared_bytes,
        params: &params.iter().map(Vec::as_slice).collect::<Vec<_>>(),
        memory: &regions.collect::<Vec<_>>(),
        schedule,
        print: Some(&|text| lines.set(lines.get() + text.lines().count())),
        step_limit: STEP_LIMIT,
        ..tilecall_emulator::Launch::new(&code.entry, grid, code.threads)
    };
    module
        .launch(&launch)
        .map_err(|fault| Failure::new(format!("the emulator reports {:?}", fault.kind), fault))?;
    Ok((memory, lines.get()))
}

pub fn assemble(ptxas: &Path, ptx: &str, target: Target) -> Outcome {
    let file = std::env::temp_dir().join(format!("tilecall-fuzz-{}.ptx", std::process::id()));
    let arch = format!("-arch={}", target.architecture());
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
