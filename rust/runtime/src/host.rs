//! The back ends that run on this thread, in the caller's memory.

use tilecall_codegen::Target;
use tilecall_interp::{Argument, Hooks, RunError};

use crate::debugger::{Settings, mapping};
use crate::interrupt::should_stop;
use crate::threads::catch_panic;
use crate::{Access, Arg, Error, Launch, kernels};

/// # Safety
/// As for [`Launch::run`], and the launch must have been checked.
pub unsafe fn interpret(launch: &Launch) -> Result<(), Error> {
    let Settings { debugger, protects_inputs } = Settings::from_env()?;
    // SAFETY: the caller vouches for the buffers.
    unsafe { zero(launch) };
    if launch.is_empty() {
        return Ok(());
    }
    kernels::admit_to_interpreter(launch.program)?;
    let args = launch.args.iter().zip(launch.program.params()).map(|(arg, param)| match arg {
        Arg::Scalar(_) => Argument::Scalar(arg.bits(param.element)),
        Arg::Buffer(buffer) => {
            let writable = match buffer.access {
                Access::Input if !protects_inputs => {
                    mapping(buffer.address).is_some_and(|(_, writable)| writable)
                }
                access => access.is_writable(),
            };
            // SAFETY: the caller vouches for the extent and the access. An input is written only
            // at the user's request, and where the memory allows it.
            let memory = unsafe {
                tilecall_interp::Buffer::from_raw(buffer.address, buffer.extent(), writable)
            };
            if buffer.access == Access::Output { memory.unwritten() } else { memory }.into()
        }
    });
    let args: Vec<Argument> = args.collect();
    catch_panic(|| {
        let hooks = Hooks { cancelled: Some(&mut should_stop), ..Hooks::default() };
        tilecall_interp::debug(launch.program.kernel(), launch.grid, &args, hooks, debugger)
            .map_err(interpreter_error)
    })
}

pub fn interpreter_error(mut error: RunError) -> Error {
    let trace = match &mut error {
        RunError::Fault(fault) => &mut fault.trace,
        RunError::Unsupported { trace, .. } => trace,
        RunError::Cancelled => return Error::Interrupted,
        _ => return Error::Invalid(error.to_string()),
    };
    let trace = std::mem::take(&mut trace.0);
    Error::Kernel { message: error.to_string(), trace }
}

/// # Safety
/// As for [`interpret`].
#[cfg(feature = "emulator")]
pub unsafe fn emulate(launch: &Launch, target: Target) -> Result<(), Error> {
    use tilecall_codegen::LaunchParam;
    use tilecall_emulator::{FaultKind, Module, Region};

    if launch.is_empty() {
        // SAFETY: the caller vouches for the buffers.
        unsafe { zero(launch) };
        return Ok(());
    }
    let (name, schedule) = (launch.program.name(), schedule()?);
    let code = kernels::gpu_code(launch, target, target.shared_limit())?;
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
    let maps = crate::parts::tensor_maps(launch, kernel).flatten().map(emulated_tensor_map);
    let maps = maps.collect::<Result<Vec<_>, Error>>()?;
    crate::parts::parts(launch.grid).try_for_each(|part| {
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
            ..tilecall_emulator::Launch::new(&kernel.entry, part.grid, kernel.threads)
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
#[cfg(feature = "emulator")]
fn schedule() -> Result<tilecall_emulator::Schedule, Error> {
    use tilecall_emulator::Completion::{Early, Late};

    let text = crate::backend::setting("TILECALL_EMULATE_SEED").unwrap_or("0".into());
    let seed = text.parse().map_err(|_| {
        Error::Invalid(format!("TILECALL_EMULATE_SEED must be a whole number, not `{text}`"))
    })?;
    Ok(tilecall_emulator::Schedule { seed, completion: if seed % 2 == 1 { Early } else { Late } })
}

/// What the emulator takes in place of the driver's encoding.
#[cfg(feature = "emulator")]
pub fn emulated_tensor_map(map: tilecall_codegen::TensorMap) -> Result<[u8; 128], Error> {
    use tilecall_emulator::{DataType, Swizzle, TensorMap};

    let types = [DataType::U8, DataType::U16, DataType::U32, DataType::U64];
    let swizzles = [Swizzle::None, Swizzle::Bytes32, Swizzle::Bytes64, Swizzle::Bytes128];
    let emulated = TensorMap {
        data_type: types[map.element_bytes.ilog2() as usize],
        global_address: map.address,
        global_dim: map.lengths.into(),
        global_strides: map.strides.into(),
        box_dim: map.block.into(),
        element_strides: map.block.map(|_| 1).into(),
        swizzle: swizzles[(map.swizzle_bytes / 16).max(1).ilog2() as usize],
    };
    emulated.encode().map_err(|error| Error::Internal(error.to_string()))
}

/// # Safety
/// None is needed: it only matches the real function.
#[cfg(not(feature = "emulator"))]
pub unsafe fn emulate(_: &Launch, _: Target) -> Result<(), Error> {
    Err(Error::Invalid("this build has no PTX emulator; `./dev setup` makes one that has".into()))
}

/// # Safety
/// The zeroed buffers must be writable host memory.
pub unsafe fn zero(launch: &Launch) {
    for buffer in launch.zeroed.iter().filter(|buffer| !buffer.is_empty()) {
        // SAFETY: the caller vouches for the extent.
        unsafe { std::ptr::write_bytes(buffer.start as *mut u8, 0, buffer.bytes()) };
    }
}
