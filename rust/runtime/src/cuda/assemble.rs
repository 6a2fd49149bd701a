//! PTX to machine code, by the driver's assembler.
//!
//! `cuModuleLoadData` takes PTX too, but assembles one module at a time in the whole process. The
//! linker runs on as many threads as call it. The price is that it assembles relocatable code,
//! in which `setmaxnreg` is ignored and any call, even to the assembler's own routine for a 64-bit
//! division, serialises every `wgmma`. A kernel that would suffer that takes the slow road.
//!
//! Relocatable code also treats a stated block size as leave to take every register that one block
//! can have, which often halves the programs per multiprocessor. So the size is withheld at first.

use std::ffi::{CStr, CString, c_void};
use std::ptr::null_mut;

use super::api::CUlinkState;
use super::driver::{cu, status};
use crate::Error;

const LOG_BYTES: usize = 16 << 10;

// Values of `CUjit_option`, `CUjit_target` and `CUjitInputType`.
const INFO_LOG: u32 = 3;
const INFO_LOG_BYTES: u32 = 4;
const ERROR_LOG: u32 = 5;
const ERROR_LOG_BYTES: u32 = 6;
const TARGET: u32 = 9;
const LOG_VERBOSE: u32 = 12;
const LINE_INFO: u32 = 13;
/// Added to a compute capability, for code that only that one chip runs.
const ACCELERATED: usize = 0x10000;
const INPUT_PTX: u32 = 1;

/// A multiprocessor has this many, and gives them to threads in multiples of the granule.
const REGISTERS: u32 = 65536;
const REGISTER_GRANULE: u32 = 8;
const MOST_REGISTERS: u32 = 255;

/// How the assembler words a kernel that needs more than the GPU, or `max_registers`, allows.
const OUT_OF_RESOURCES: [&str; 3] =
    ["Insufficient registers", "Register allocation failed", "uses too much"];

/// How the names of the assembler's own routines start.
const ROUTINE: &[u8] = b"__cuda_sm";

/// What to load on the device of the current context: machine code, or else the PTX itself.
pub fn assemble(name: &str, ptx: &str, threads: u32) -> Result<Vec<u8>, Error> {
    let _span = tracing::info_span!("assemble", kernel = name).entered();
    if ptx.contains("setmaxnreg.") {
        return Ok(c_string(ptx)?.into_bytes_with_nul());
    }
    let directive = |name: &str| ptx.lines().find(|line| line.starts_with(name));
    let mut thrifty = None;
    if let (Some(size), None) = (directive(".reqntid"), directive(".minnctapersm")) {
        let (image, registers) = link_with_log(name, &ptx.replacen(size, "", 1))?;
        let fits = registers.next_multiple_of(REGISTER_GRANULE) * threads <= REGISTERS;
        thrifty = fits.then_some(image);
    }
    let image = thrifty.map_or_else(|| link_with_log(name, ptx).map(|(image, _)| image), Ok)?;
    let makes_calls = || image.windows(ROUTINE.len()).any(|name| name == ROUTINE);
    Ok(if ptx.contains("wgmma.") && makes_calls() {
        c_string(ptx)?.into_bytes_with_nul()
    } else {
        image
    })
}

fn c_string(ptx: &str) -> Result<CString, Error> {
    CString::new(ptx).map_err(|_| Error::Internal("PTX holds a zero byte".into()))
}

/// Gives the machine code, and how many registers a thread of it needs at most.
fn link_with_log(name: &str, ptx: &str) -> Result<(Vec<u8>, u32), Error> {
    let text = c_string(ptx)?;
    let (mut log, mut report) = (vec![0u8; LOG_BYTES + 1], vec![0u8; LOG_BYTES + 1]);
    let mut options =
        vec![ERROR_LOG, ERROR_LOG_BYTES, INFO_LOG, INFO_LOG_BYTES, LOG_VERBOSE, LINE_INFO];
    let [size, on] = [LOG_BYTES, 1].map(std::ptr::without_provenance_mut::<c_void>);
    let mut values = vec![log.as_mut_ptr().cast(), size, report.as_mut_ptr().cast(), size, on, on];
    // The linker wants an exact match, and the context alone would mean plain sm_90.
    let target = ptx.lines().find_map(|line| line.strip_prefix(".target sm_"));
    if let Some(Ok(capability)) =
        target.and_then(|it| it.strip_suffix('a')).map(str::parse::<usize>)
    {
        options.push(TARGET);
        values.push(std::ptr::without_provenance_mut(ACCELERATED + capability));
    }

    let mut state: CUlinkState = null_mut();
    // SAFETY: there is one value per option, and they and the logs outlive the state, which is
    // destroyed only after its output has been copied.
    let linked = unsafe {
        cu!(cuLinkCreate_v2(
            options.len() as u32,
            options.as_mut_ptr(),
            values.as_mut_ptr(),
            &mut state
        ))?;
        let linked = link(state, &text);
        status!(cuLinkDestroy(state));
        linked
    };
    let image = linked.map_err(|error| {
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        explain(name, error, log.trim())
    })?;
    Ok((image, registers_in(&String::from_utf8_lossy(&report))))
}

/// The most that the report gives as "Used 40 registers", or else the most that there can be.
fn registers_in(report: &str) -> u32 {
    let words: Vec<&str> = report.split_whitespace().collect();
    let counts = words.windows(2).filter(|pair| pair[1].starts_with("registers"));
    counts.filter_map(|pair| pair[0].parse().ok()).max().unwrap_or(MOST_REGISTERS)
}

/// # Safety
/// The state must be alive.
unsafe fn link(state: CUlinkState, ptx: &CStr) -> Result<Vec<u8>, Error> {
    let label = c"kernel.ptx".as_ptr();
    let data = ptx.as_ptr().cast_mut().cast();
    let bytes = ptx.to_bytes_with_nul().len();
    let (mut image, mut image_bytes) = (null_mut(), 0);
    // SAFETY: the driver only reads the text, and the image lives as long as the state.
    unsafe {
        cu!(cuLinkAddData_v2(state, INPUT_PTX, data, bytes, label, 0, null_mut(), null_mut()))?;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn registers_are_read_from_the_report() {
        let report =
            "ptxas info : Used 40 registers, used 1 barriers\ninfo : used 56 registers, 0 stack";
        assert_eq!([registers_in(report), registers_in("")], [56, 255]);
    }
}
