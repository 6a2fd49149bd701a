//! What is tuned: some launches of one kernel, for one key.

use std::sync::Arc;

use super::race::Outcome;
use super::results::Results;
use super::site::Site;
use super::{Tuner, Tuning};
use crate::{Backend, Digest, Error, Launch};

/// One configuration to try.
#[derive(Clone, Copy, Debug)]
pub struct Contender<'a> {
    /// Names the configuration, in the same way for every launch with one tuning key.
    pub config: &'a str,
    pub launch: Launch<'a>,
}

/// Contests share a winner if their keys, configurations, programs and options are equal. Their
/// arguments, grids and order may differ.
pub struct Contest<'a> {
    pub(super) key: &'a str,
    pub(super) contenders: &'a [Contender<'a>],
    /// Of everything but the key.
    pub(super) code: Digest,
}

impl<'a> Contest<'a> {
    pub fn new(key: &'a str, contenders: &'a [Contender<'a>]) -> Result<Self, Error> {
        if contenders.is_empty() {
            return Err(Error::Invalid("there is no configuration to tune".into()));
        }
        let code = |it: &Contender| (it.launch.program.digest(), it.launch.options);
        let mut codes: Vec<_> =
            contenders.iter().map(|it| Digest::of_value((it.config, code(it)))).collect();
        codes.sort();
        Ok(Self { key, contenders, code: Digest::of_value(codes) })
    }

    /// The pinned or remembered winner, for a caller that would otherwise time the contenders.
    ///
    /// # Safety
    /// The stream must be alive.
    pub unsafe fn recall(&self, backend: Backend) -> Result<Option<(usize, Arc<Tuning>)>, Error> {
        // SAFETY: the caller vouches for the stream.
        Results::new(self, &unsafe { Site::open(backend) }?, Tuner::default())?.recall()
    }

    /// Remembers such a caller's times, one for each contender, and gives the winner.
    ///
    /// # Safety
    /// The stream must be alive.
    pub unsafe fn record(&self, outcomes: Vec<Outcome>, backend: Backend) -> Result<usize, Error> {
        // SAFETY: the caller vouches for the stream.
        let site = unsafe { Site::open(backend) }?;
        Ok(Results::new(self, &site, Tuner::default())?.record(outcomes)?.0)
    }

    pub(super) fn kernel(&self) -> &'a str {
        self.contenders[0].launch.program.name()
    }

    /// As [`Tuning::code`] has it.
    pub(super) fn short_code(&self) -> String {
        self.code.to_string()[..16].to_owned()
    }
}
