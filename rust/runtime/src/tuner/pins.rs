//! Winners that the user has fixed.
//!
//! A pin names its kernel, key and configuration in words, so it outlives an edit to the kernel and
//! an upgrade of the compiler. Whichever configuration it names is a correct one.

use std::sync::Mutex;

use serde::{Deserialize, Serialize};

use super::results::outdate_choices;
use super::{Contest, Tuning};
use crate::threads::lock;

/// The oldest first.
static PINS: Mutex<Vec<Winner>> = Mutex::new(Vec::new());

/// The configuration to use for one key. The fields are those of a [`Tuning`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Winner {
    pub kernel: String,
    pub key: String,
    /// Without one, it holds on every device that has no pin of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
    /// Only breaks ties between pins that are otherwise for the same thing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
    pub config: String,
}

impl From<&Tuning> for Winner {
    fn from(tuning: &Tuning) -> Self {
        let Tuning { kernel, key, device, code, winner, .. } = tuning.clone();
        Self { kernel, key, device: Some(device), code: Some(code), config: winner }
    }
}

impl Winner {
    pub(super) fn has_same_subject(&self, other: &Self) -> bool {
        self.kernel == other.kernel && self.device == other.device && alike(&self.key, &other.key)
    }

    pub(super) fn replaces(&self, older: &Self) -> bool {
        self.has_same_subject(older) && (self.code.is_none() || self.code == older.code)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pinned {
    Nothing,
    /// The contender at this position.
    At(usize),
    /// This configuration, which is not among the contenders.
    Absent(String),
}

/// Makes every later tuning of these keys give these winners, with no trials.
pub fn pin(winners: impl IntoIterator<Item = Winner>) {
    for winner in winners {
        let mut pins = lock(&PINS);
        pins.retain(|older| !winner.replaces(older));
        pins.push(winner);
    }
    outdate_choices();
}

pub fn unpin_all() {
    lock(&PINS).clear();
    outdate_choices();
}

pub(super) fn all() -> Vec<Winner> {
    lock(&PINS).clone()
}

impl Contest<'_> {
    /// What is pinned for a [`crate::device_name`]. No cache has a say in it, and no device is needed.
    pub fn pinned(&self, device: &str) -> Pinned {
        let (pins, code) = (lock(&PINS), Some(self.short_code()));
        let applies = |pin: &&Winner| {
            alike(&pin.kernel, self.kernel())
                && pin.device.as_ref().is_none_or(|its| alike(its, device))
                && alike(&pin.key, self.key)
        };
        let positions = pins
            .iter()
            .filter(applies)
            .map(|pin| (pin, self.contenders.iter().position(|it| alike(it.config, &pin.config))));
        // Of equals, this takes the newest.
        match positions
            .max_by_key(|(pin, at)| (at.is_some(), pin.device.is_some(), pin.code == code))
        {
            Some((_, Some(position))) => Pinned::At(position),
            Some((pin, None)) => Pinned::Absent(pin.config.clone()),
            None => Pinned::Nothing,
        }
    }
}

/// Whether two lists of settings differ only in the spaces around `=` and `,`, as people type them.
fn alike(a: &str, b: &str) -> bool {
    let words = |text| str::split(text, [',', '=']).map(str::trim);
    words(a).eq(words(b))
}
