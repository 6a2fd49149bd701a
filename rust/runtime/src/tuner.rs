//! Picks the fastest of several launches.

use std::sync::Arc;
use std::time::Duration;

use crate::{Backend, Digest, Error, Launch};

/// One configuration to try.
#[derive(Clone, Copy, Debug)]
pub struct Contender<'a> {
    /// Names the configuration, in the same way for every launch with one tuning key.
    pub config: &'a str,
    pub launch: Launch<'a>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trial {
    pub config: String,
    /// The time of one launch, or why the configuration was skipped.
    pub outcome: Result<Duration, String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tuning {
    /// The `config` of the fastest.
    pub winner: String,
    pub trials: Vec<Trial>,
}

/// What [`tune`] found for this key on this model of device, if it is still remembered.
///
/// # Safety
/// The stream must be alive.
pub unsafe fn tuned(_key: Digest, _backend: Backend) -> Result<Option<Arc<Tuning>>, Error> {
    Ok(None)
}

/// Times the contenders, unless one of them is already remembered as the winner for `key`, and
/// returns the winner's position. Every buffer is left as it was: the caller then runs the winner.
///
/// The key stands for the kernel, its configurations, the argument types and the values that the
/// user tunes on.
///
/// # Safety
/// As for [`Launch::run`], for each contender.
pub unsafe fn tune(
    _key: Digest,
    _contenders: &[Contender<'_>],
    _backend: Backend,
) -> Result<(usize, Arc<Tuning>), Error> {
    Err(Error::Internal("tuning is not implemented".into()))
}
