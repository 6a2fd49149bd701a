//! Runs a launch's PTX in the emulator, on this thread and in the caller's memory.

use tilecall_codegen::{LaunchParam, Target};
use tilecall_emulator::Completion::{Early, Late};
use tilecall_emulator::{DataType, FaultKind, Module, Region, Schedule, Swizzle, TensorMap};
use tilecall_ir::ExactFloats;

use crate::environment::setting;
use crate::host::zero;
use crate::interrupt::should_stop;
use crate::parts::{parts, tensor_maps};
use crate::threads::catch_panic;
use crate::{Arg, Error, Launch, kernels};

/// Few, so that persistent blocks each run several programs of a small grid.
pub const EMULATED_MULTIPROCESSORS: u32 = 2;

/// # Safety
/// As for [`Launch::run`], and the launch must have been checked.
pub unsafe fn run(launch: &Launch, target: Target) -> Result<(), Error> {
    if launch.is_empty() {
        // SAFETY: the caller vouches for the buffers.
        unsafe { zero(launch) };
        return Ok(());
    }
    if launch.options.cooperative && launch.grid != [1; 3] {
        let reason = "with `launch_cooperative_grid` all its programs must be resident at once, \
                      and the emulator runs one at a time";
        let kernel = launch.program.name().to_owned();
        return Err(Error::Resources { kernel, reason: reason.into() });
    }
    let _mode = ExactFloats::enter();
    let (name, schedule) = (launch.program.name(), schedule()?);
    let code = kernels::gpu_code(launch, target, target.shared_limit())?;
    code.explain(launch.with_fitting_offsets().program, None);
    let kernel = &code.kernel;
    let parse = || {
        Module::parse(&kernel.ptx).map_err(|error| {
            Error::Internal(format!("the emulator refused kernel `{name}`: {error}"))
        })
    };
    let module = code.emulated.get_or_init(|| catch_panic(parse)).as_ref().map_err(Error::clone)?;

    // SAFETY: the caller vouches for the buffers.
    unsafe { zero(launch) };
    let buffers = launch.args.iter().filter_map(Arg::buffer).filter(|buffer| !buffer.is_empty());
    let memory = buffers.map(|buffer| {
        let writable = buffer.access.is_writable();
        // SAFETY: the caller vouches for the extent and the access.
        unsafe { Region::from_raw(buffer.start as *mut u8, buffer.bytes(), writable) }
    });
    let memory: Vec<Region> = memory.collect();
    let maps = tensor_maps(launch, kernel).flatten().map(emulated_tensor_map);
    let maps = maps.collect::<Result<Vec<_>, Error>>()?;
    parts(launch.grid).try_for_each(|part| {
        let values: Vec<_> = kernel.params.iter().map(|&param| part.param(launch, param)).collect();
        let params = kernel.params.iter().zip(&values).map(|(param, (bits, bytes))| match *param {
            LaunchParam::TensorMap(at) => &maps[at][..],
            _ => &bytemuck::bytes_of(bits)[..*bytes],
        });
        let params: Vec<&[u8]> = params.collect();
        let run = tilecall_emulator::Launch {
            shared_bytes: kernel.shared_bytes,
            params: &params,
            memory: &memory,
            print: Some(&|text| print!("{text}")),
            cancelled: Some(&should_stop),
            schedule,
            ..tilecall_emulator::Launch::new(
                &kernel.entry,
                kernel.grid_of_blocks(part.grid, EMULATED_MULTIPROCESSORS),
                kernel.threads,
            )
        };
        catch_panic(|| {
            module.launch(&run).map(drop).map_err(|fault| match fault.kind {
                FaultKind::Cancelled => Error::Interrupted,
                _ => Error::Kernel {
                    message: format!("{fault}\n  in kernel {name}, emulating {target}"),
                    trace: Vec::new(),
                },
            })
        })
    })
}

/// The schedule that `TILECALL_EMULATE_SEED` picks. Odd seeds complete copies early.
fn schedule() -> Result<Schedule, Error> {
    let text = setting("TILECALL_EMULATE_SEED").unwrap_or("0".into());
    let seed = text.parse().map_err(|_| {
        Error::Invalid(format!("TILECALL_EMULATE_SEED must be a whole number, not `{text}`"))
    })?;
    Ok(Schedule { seed, completion: if seed % 2 == 1 { Early } else { Late } })
}

/// What the emulator takes in place of the driver's encoding.
pub fn emulated_tensor_map(map: tilecall_codegen::TensorMap) -> Result<[u8; 128], Error> {
    let types = [DataType::U8, DataType::U16, DataType::U32, DataType::U64];
    let swizzles = [Swizzle::None, Swizzle::Bytes32, Swizzle::Bytes64, Swizzle::Bytes128];
    let emulated = TensorMap {
        data_type: types[map.element_bytes.ilog2() as usize],
        global_address: map.address,
        global_dim: map.lengths[..map.rank].into(),
        global_strides: map.strides[..map.rank - 1].into(),
        box_dim: map.block[..map.rank].into(),
        element_strides: vec![1; map.rank],
        swizzle: swizzles[(map.swizzle_bytes / 16).max(1).ilog2() as usize],
    };
    emulated.encode().map_err(|error| Error::Internal(error.to_string()))
}
