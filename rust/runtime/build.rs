//! Names this build of the compiler after its source, so that no other build's code is taken from
//! the disk cache. The version number would not do: it stays the same between releases.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::{fs, io};

/// Whatever stands between a kernel's IR and its launch.
const CRATES: [&str; 5] = ["ir", "passes", "interp", "codegen", "runtime"];

fn main() -> io::Result<()> {
    let mut hasher = DefaultHasher::new();
    for name in CRATES {
        let source = Path::new("..").join(name).join("src");
        println!("cargo::rerun-if-changed={}", source.display());
        hash(&source, &mut hasher)?;
    }
    println!("cargo::rustc-env=TILECALL_SOURCE_HASH={:016x}", hasher.finish());
    Ok(())
}

fn hash(folder: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    let mut paths =
        fs::read_dir(folder)?.map(|it| Ok(it?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    for path in paths {
        if path.is_dir() {
            hash(&path, hasher)?;
        } else if path.is_file() {
            (&path, fs::read(&path)?).hash(hasher);
        }
    }
    Ok(())
}
