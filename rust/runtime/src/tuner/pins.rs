//! Winners that the user has fixed.
//!
//! A pin names its kernel, key and configuration in words, so it outlives an edit to the kernel and
//! an upgrade of the compiler. Whichever configuration it names is a correct one.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::choice::outdate_choices;
use super::{Contest, Tuning};
use crate::process::Shared;

/// By [`subject`], the oldest first.
static PINS: Shared<BTreeMap<[String; 2], Vec<Winner>>> = Shared::new(BTreeMap::new());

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

    fn replaces(&self, older: &Self) -> bool {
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
    let (winners, mut all) = (Vec::from_iter(winners), PINS.lock());
    for winner in winners {
        let pins = all.entry(subject(&winner.kernel, &winner.key)).or_default();
        pins.retain(|older| !winner.replaces(older));
        pins.push(winner);
    }
    outdate_choices();
}

pub fn unpin_all() {
    PINS.lock().clear();
    outdate_choices();
}

pub(super) fn all() -> Vec<Winner> {
    PINS.lock().values().flatten().cloned().collect()
}

/// Whether a pin takes the place of this result. One of a configuration that is gone does not.
pub(super) fn overrule(tuning: &Tuning) -> bool {
    let Winner { kernel, key, device, code, config } = Winner::from(tuning);
    let configs = || tuning.trials.iter().map(|trial| &trial.config).chain([&config]);
    let overrules = |pin: &Winner| {
        (pin.device.is_none() || pin.device == device)
            && (pin.code.is_none() || pin.code == code)
            && configs().any(|config| alike(config, &pin.config))
    };
    PINS.lock().get(&subject(&kernel, &key)).is_some_and(|pins| pins.iter().any(overrules))
}

impl Contest<'_> {
    /// What is pinned for a [`crate::device_name`]. No cache has a say in it, and no device is needed.
    pub fn pinned(&self, device: &str) -> Pinned {
        let (pins, code) = (PINS.lock(), Some(self.short_code()));
        let applies = |pin: &&Winner| pin.device.as_ref().is_none_or(|its| alike(its, device));
        let positions = (pins.get(&subject(self.kernel(), self.key)).into_iter().flatten())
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
    words(a).eq(words(b))
}

/// Equal for kernels and keys that are [`alike`].
fn subject(kernel: &str, key: &str) -> [String; 2] {
    [kernel, key].map(|text| Vec::from_iter(words(text)).join(","))
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split([',', '=']).map(str::trim)
}
