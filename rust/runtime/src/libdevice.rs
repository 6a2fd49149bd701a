//! Finds NVIDIA's `libdevice.10.bc`.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::environment::path_setting;
use crate::process::Shared;

const IN_TOOLKIT: &str = "nvvm/libdevice/libdevice.10.bc";

static ROOTS: Shared<Vec<PathBuf>> = Shared::new(Vec::new());
static FOUND: OnceLock<Vec<u8>> = OnceLock::new();

/// Adds a place to look for libdevice: a CUDA installation, or a Python `site-packages` that may
/// hold NVIDIA's wheels. Nothing is read until a kernel needs it.
///
/// The file that `TILECALL_LIBDEVICE` names comes first, then these places, then `CUDA_HOME`,
/// `CUDA_PATH` and the system's CUDA.
pub fn add_libdevice_root(directory: PathBuf) {
    let mut roots = ROOTS.lock();
    if !roots.contains(&directory) {
        roots.push(directory);
    }
}

/// Makes the process use this content, whatever a search would find. Says whether it does: once a
/// kernel has needed libdevice, it cannot change.
pub fn set_libdevice(content: Vec<u8>) -> bool {
    FOUND.set(content).map_or_else(|content| FOUND.get() == Some(&content), |()| true)
}

/// A failed search is made again next time, since the user may have installed the file by then.
pub fn bytes() -> Option<&'static [u8]> {
    if let Some(found) = FOUND.get() {
        return Some(found);
    }
    let found = fs::read(path()?).ok()?;
    Some(FOUND.get_or_init(|| found))
}

/// Searches for libdevice anew.
pub fn path() -> Option<PathBuf> {
    let roots = (ROOTS.lock().clone().into_iter())
        .chain(["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(path_setting))
        .chain(["/usr/local/cuda", "/usr/lib/cuda"].map(PathBuf::from));
    (path_setting("TILECALL_LIBDEVICE").into_iter())
        .chain(roots.flat_map(|root| places_under(&root)))
        .find(|path| path.is_file())
}

/// Each wheel (`nvidia/cu13`, `nvidia/cuda_nvcc`) is laid out like a toolkit.
fn places_under(root: &Path) -> Vec<PathBuf> {
    let wheels = fs::read_dir(root.join("nvidia")).into_iter().flatten().flatten();
    let mut toolkits: Vec<PathBuf> = wheels.map(|wheel| wheel.path()).collect();
    toolkits.sort();
    toolkits.push(root.to_owned());
    toolkits.iter().map(|toolkit| toolkit.join(IN_TOOLKIT)).collect()
}
