//! What the tuner finds, and files of winners.

use std::path::Path;
use std::time::Duration;

use tilecall_runtime as runtime;

use crate::{Error, ErrorKind, Resolved, Result};

/// What the tuner found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Tuning {
    /// The call, with only its fastest configuration. It never tunes, so CUDA graphs can capture it.
    pub winner: Resolved,
    /// The name of that configuration.
    pub config: String,
    /// Every configuration that was tried.
    pub trials: Vec<Trial>,
}

/// How one configuration did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Trial {
    /// The configuration's name.
    pub config: String,
    /// The time of one launch, or why the configuration was skipped.
    pub time: Result<Duration, String>,
}

/// Pins the winners in a file from `tilecall tune --save` or from Python's `save_winners`, and
/// counts them. Calls that they apply to then run no trials.
pub fn load_winners(path: impl AsRef<Path>) -> Result<usize> {
    let path = path.as_ref();
    std::fs::metadata(path).map_err(|error| Error::unreadable(path, &error))?;
    runtime::load_winners(path, None).map_err(Error::from_runtime)
}

/// Writes the winners that this process has found or pinned to a file, and counts them.
pub fn save_winners(path: impl AsRef<Path>) -> Result<usize> {
    runtime::save_winners(path.as_ref()).map_err(|it| Error::new(ErrorKind::Io, it.to_string()))
}
