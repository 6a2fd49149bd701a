//! Version numbers, as `packaging` compares them.

use std::cmp::Ordering;

use super::bindings::Bound;
use super::reason::Reason;
use super::values::{downcast, host, method};
use crate::{Constant, HostError, HostObject};

/// A final release, such as 3.9.0. The order of the other forms is not guessed.
#[derive(Clone)]
pub struct Version {
    text: String,
    release: Vec<u64>,
    /// `torch.__version__` is a string that compares as a version, with strings too.
    is_torchs: bool,
}

impl Version {
    /// `packaging.version.Version(value)`
    pub fn parse(value: &Constant) -> Bound {
        match (value, downcast::<Self>(value)) {
            (Constant::Str(text), _) | (_, Some(Self { text, .. })) => Self::new(text).map(host),
            _ => Err("a version must be a string".into()),
        }
    }

    pub fn of_torch(text: &str) -> Bound {
        Ok(host(Self { is_torchs: true, ..Self::new(text)? }))
    }

    fn new(text: &str) -> Result<Self, Reason> {
        let number = |part: &str| part.parse().ok().filter(|_| !part.starts_with('+'));
        let release = text.split('.').map(number).collect::<Option<_>>();
        let release = release.ok_or_else(|| format!("the version `{text}` is not like `3.9.0`"))?;
        Ok(Self { text: text.to_owned(), release, is_torchs: false })
    }

    fn part(&self, position: usize) -> u64 {
        self.release.get(position).copied().unwrap_or(0)
    }
}

impl HostObject for Version {
    fn describe(&self) -> String {
        self.text.clone()
    }

    fn attribute(&self, name: &str) -> Result<Option<Constant>, HostError> {
        let part = |position| Constant::Int(self.part(position).into());
        let text = self.text.clone();
        if name == "__index__" {
            return Ok(None);
        }
        Ok(Some(match (name, self.is_torchs) {
            ("major", false) => part(0),
            ("minor", false) => part(1),
            ("micro", false) => part(2),
            ("release", false) => Constant::Tuple((0..self.release.len()).map(part).collect()),
            ("base_version" | "public", false) => Constant::Str(text),
            ("split", true) => method(name, move |args| match args {
                [Constant::Str(separator)] if !separator.is_empty() => {
                    Ok(Constant::list(text.split(separator).map(Constant::from).collect()))
                }
                _ => Err("`split` takes a separator".into()),
            }),
            _ => return Err(format!("the `{name}` of a version needs Python").into()),
        }))
    }

    fn order(&self, other: &Constant) -> Result<Option<Ordering>, HostError> {
        let other = match (other, downcast::<Self>(other)) {
            (_, Some(other)) => other.clone(),
            (Constant::Str(text), _) if self.is_torchs => Self::new(text)?,
            _ if self.is_torchs => return Err("this comparison of a version needs Python".into()),
            _ => return Ok(None),
        };
        let positions = 0..self.release.len().max(other.release.len());
        Ok(Some(positions.clone().map(|at| self.part(at)).cmp(positions.map(|at| other.part(at)))))
    }

    fn equals(&self, other: &Constant) -> Result<bool, HostError> {
        Ok(self.order(other)? == Some(Ordering::Equal))
    }
}
