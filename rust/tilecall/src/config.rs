//! Configurations.

use std::fmt;

use crate::Value;

/// Values for some of a kernel's parameters and options: one candidate for the tuner.
///
/// ```
/// let config = tilecall::Config::new().set("BLOCK", 512).set("num_warps", 8);
/// assert_eq!(config.to_string(), "BLOCK=512, num_warps=8");
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    values: Vec<(String, Value)>,
}

impl Config {
    /// A configuration that sets nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives a parameter or an [option](crate::Call::set) a value, in place of any that it had.
    #[must_use]
    pub fn set(mut self, name: &str, value: impl Into<Value>) -> Self {
        match self.values.iter_mut().find(|(own, _)| own == name) {
            Some((_, earlier)) => *earlier = value.into(),
            None => self.values.push((name.to_owned(), value.into())),
        }
        self
    }

    /// The value that it gives `name`.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.iter().find(|(own, _)| *own == name).map(|(_, value)| value)
    }

    /// Its names and values, in the order that they were set.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.values.iter().map(|(name, value)| (name.as_str(), value))
    }
}

impl fmt::Display for Config {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let values: Vec<_> = self.iter().map(|(name, value)| format!("{name}={value}")).collect();
        out.write_str(&values.join(", "))
    }
}

impl<N: AsRef<str>, V: Into<Value>> FromIterator<(N, V)> for Config {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(values: I) -> Self {
        let add = |config: Self, (name, value): (N, V)| config.set(name.as_ref(), value);
        values.into_iter().fold(Self::new(), add)
    }
}
