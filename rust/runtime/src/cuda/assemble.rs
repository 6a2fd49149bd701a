//! PTX to machine code, by the driver's assembler.
//!
//! `cuModuleLoadData` takes PTX too, but assembles one module at a time in the whole process. The
//! linker runs on as many threads as call it. The price is that it assembles relocatable code,
//! in which `setmaxnreg` is ignored and any call, even to the assembler's own routine for a 64-bit
//! division, serialises every `wgmma`. A kernel that would suffer that takes the slow road.

use std::ffi::{CStr, CString, c_void};
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUjit_option, CUjit_target, CUjitInputType, CUlinkState};

use super::driver::cu;
use crate::Error;

const LOG_BYTES: usize = 16 << 10;

/// How the assembler words a kernel that needs more than the GPU, or `max_registers`, allows.
const OUT_OF_RESOURCES: [&str; 3] =
    ["Insufficient registers", "Register allocation failed", "uses too much"];

/// How the names of the assembler's own routines start.
const ROUTINE: &[u8] = b"__cuda_sm";

/// What to load on the device of the current context: machine code, or else the PTX itself.
pub fn assemble(name: &str, ptx: &str) -> Result<Vec<u8>, Error> {
    let _span = tracing::info_span!("assemble", kernel = name).entered();
    let text = CString::new(ptx).map_err(|_| Error::Internal("PTX holds a zero byte".into()))?;
    let mut log = vec![0u8; LOG_BYTES + 1];
    let mut options = vec![
        CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
        CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
    ];
    let mut values: Vec<*mut c_void> = vec![log.as_mut_ptr().cast(), LOG_BYTES as *mut c_void];
    // The linker wants an exact match, and the context alone would mean plain sm_90.
    if ptx.lines().any(|line| line.trim_start().starts_with(".target") && line.contains("sm_90a")) {
        options.push(CUjit_option::CU_JIT_TARGET);
        values.push(CUjit_target::CU_TARGET_COMPUTE_90A as usize as *mut c_void);
    }

    let mut state: CUlinkState = null_mut();
    // SAFETY: there is one value per option, and they and the log outlive the state, which is
    // destroyed only after its output has been copied.
    let linked = unsafe {
        cu!(cuLinkCreate_v2(
            options.len() as u32,
            options.as_mut_ptr(),
            values.as_mut_ptr(),
            &mut state
        ))?;
        let linked = link(state, &text);
        sys::cuLinkDestroy(state);
        linked
    };
    let image = linked.map_err(|error| {
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        explain(name, error, log.trim())
    })?;
    let makes_calls = || image.windows(ROUTINE.len()).any(|name| name == ROUTINE);
    Ok(if ptx.contains("wgmma.") && makes_calls() { text.into_bytes_with_nul() } else { image })
}

/// # Safety
/// The state must be alive.
unsafe fn link(state: CUlinkState, ptx: &CStr) -> Result<Vec<u8>, Error> {
    let (kind, label) = (CUjitInputType::CU_JIT_INPUT_PTX, c"kernel.ptx".as_ptr());
    let (data, bytes) = (ptx.as_ptr().cast_mut().cast(), ptx.to_bytes_with_nul().len());
    let (mut image, mut image_bytes) = (null_mut(), 0);
    // SAFETY: the driver only reads the text, and the image lives as long as the state.
    unsafe {
        cu!(cuLinkAddData_v2(state, kind, data, bytes, label, 0, null_mut(), null_mut()))?;
        cu!(cuLinkComplete(state, &mut image, &mut image_bytes))?;
        Ok(std::slice::from_raw_parts(image.cast::<u8>(), image_bytes).to_vec())
    }
}

fn explain(name: &str, error: Error, log: &str) -> Error {
    match error {
        _ if OUT_OF_RESOURCES.iter().any(|words| log.contains(words)) => {
            Error::Resources { kernel: name.to_owned(), reason: log.to_owned() }
        }
        Error::Cuda { call, code, message } => {
            Error::Cuda { call, code, message: format!("{message}, in kernel `{name}`\n{log}") }
        }
        other => other,
    }
}
