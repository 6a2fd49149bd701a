//! NVIDIA's assembler, which alone knows how many registers some PTX takes.

use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;
use std::{env, fs};

use crate::Result;

pub const MISSING: &str =
    "ptxas was not found; run `pip install nvidia-cuda-nvcc`, or set TILECALL_PTXAS to it";

pub struct Assembled {
    pub cubin: Vec<u8>,
    pub registers: u32,
    pub spilled_bytes: u32,
}

/// The one that `TILECALL_PTXAS` names, or else that on the path or beside libdevice.
pub fn find() -> Option<PathBuf> {
    if let Some(path) = env::var_os("TILECALL_PTXAS").filter(|path| !path.is_empty()) {
        return Some(path.into());
    }
    let libdevice = tilecall_runtime::libdevice_path();
    let toolkit = libdevice.as_deref().and_then(|path| path.ancestors().nth(3));
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(toolkit.map(|toolkit| toolkit.join("bin")));
    folders.map(|folder| folder.join("ptxas")).find(|path| path.is_file())
}

/// `None` if there is no assembler.
pub fn assemble(ptx: &str, gpu: &str) -> Result<Option<Assembled>> {
    let Some(ptxas) = find() else { return Ok(None) };
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
    let folder = env::temp_dir().join(format!("tilecall-{}-{now}", std::process::id()));
    (fs::DirBuilder::new().mode(0o700).create(&folder))
        .map_err(|error| format!("cannot make {}: {error}", folder.display()))?;
    let assembled = assemble_in(&folder, &ptxas, ptx, gpu);
    let _ = fs::remove_dir_all(&folder);
    assembled.map(Some).map_err(|error| format!("{}: {error}", ptxas.display()).into())
}

fn assemble_in(folder: &Path, ptxas: &Path, ptx: &str, gpu: &str) -> Result<Assembled> {
    let (source, cubin) = (folder.join("kernel.ptx"), folder.join("kernel.cubin"));
    fs::write(&source, ptx)?;
    let mut command = Command::new(ptxas);
    command.args(["--verbose", "--gpu-name", gpu]);
    let ran = command.arg("--output-file").args([&cubin, &source]).output()?;
    let log = String::from_utf8_lossy(&ran.stderr);
    let figure = |unit: &str| log.split_once(unit)?.0.split_whitespace().last()?.parse().ok();
    let registers = figure(" registers").filter(|_| ran.status.success());
    Ok(Assembled {
        registers: registers.ok_or_else(|| log.trim().to_owned())?,
        spilled_bytes: figure(" bytes spill stores").unwrap_or(0),
        cubin: fs::read(cubin)?,
    })
}
