//! Runs a launch in the interpreter, on this thread and in the caller's memory.

use tilecall_interp::{Argument, Hooks, RunError};
use tilecall_ir::ExactFloats;

use crate::debugger::Settings;
use crate::host::{mapping, zero};
use crate::interrupt::should_stop;
use crate::threads::catch_panic;
use crate::{Access, Arg, Error, Launch, kernels};

/// # Safety
/// As for [`Launch::run`], and the launch must have been checked.
pub unsafe fn run(launch: &Launch) -> Result<(), Error> {
    let Settings { mut debugger, protects_inputs } = Settings::from_env()?;
    // SAFETY: the caller vouches for the buffers.
    unsafe { zero(launch) };
    if launch.is_empty() {
        return Ok(());
    }
    let launch = &launch.with_fitting_offsets();
    // What still wraps on a long array does so on purpose.
    debugger.checks.overflow &= !launch.program.has_long_array(launch.args);
    kernels::admit_to_interpreter(launch.program)?;
    let args = launch.args.iter().zip(launch.program.params()).map(|(arg, param)| match arg {
        Arg::Scalar(_) => Argument::Scalar(param.bits(arg)),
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
        let _mode = ExactFloats::enter();
        let hooks = Hooks { cancelled: Some(&mut should_stop), ..Hooks::default() };
        tilecall_interp::debug(launch.program.kernel(), launch.grid, &args, hooks, debugger)
            .map_err(interpreter_error)
    })
}

pub fn interpreter_error(mut error: RunError) -> Error {
    let trace = match &mut error {
        RunError::Fault(fault) => &mut fault.trace,
        RunError::Unsupported { trace, .. } => trace,
        RunError::OutOfMemory(what) => return Error::OutOfMemory(std::mem::take(what)),
        RunError::Cancelled => return Error::Interrupted,
        _ => return Error::Invalid(error.to_string()),
    };
    let trace = std::mem::take(&mut trace.0);
    Error::Kernel { message: error.to_string(), trace }
}
