//! Writes files that appear whole or not at all.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// Permissions for a new file, before the umask.
pub const PRIVATE: u32 = 0o600;
pub const ORDINARY: u32 = 0o666;

/// Writes beside `path`, then renames. A writer that is killed leaves a `.partial` file.
pub fn replace(path: &Path, permissions: u32, bytes: &[u8]) -> io::Result<()> {
    // Process numbers repeat across containers, and a forked process inherits the random state.
    let unique = RandomState::new().hash_one(std::process::id());
    let partial = path.with_extension(format!("{unique:016x}.partial"));
    let mut file = File::options().write(true).create_new(true).mode(permissions).open(&partial)?;
    let written = file.write_all(bytes).and_then(|()| fs::rename(&partial, path));
    written.inspect_err(|_| drop(fs::remove_file(&partial)))
}
