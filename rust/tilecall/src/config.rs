//! Configurations, and the options that steer the compilers.

use std::fmt;

use tilecall_frontend as frontend;
use tilecall_ir::DotPrecision;
use tilecall_runtime as runtime;

use crate::{Error, Result, Value};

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

#[derive(Default)]
pub(crate) struct Options {
    pub frontend: frontend::Options,
    pub runtime: runtime::Options,
}

impl Options {
    pub const NAMES: [&str; 8] = [
        "num_warps",
        "num_stages",
        "num_ctas",
        "maxnreg",
        "enable_fp_fusion",
        "debug",
        "default_dot_input_precision",
        "compute_capability",
    ];

    /// `name` is one of [`Self::NAMES`]. `None` leaves the default.
    pub fn set(&mut self, name: &str, value: &Value) -> Result<()> {
        let refuse = |wanted| Error::invalid(format!("`{name}` must be {wanted}, not {value}"));
        let count = |wanted, is_valid: fn(u32) -> bool| {
            let count = value.as_int().and_then(|count| u32::try_from(count).ok());
            count.filter(|&count| is_valid(count)).ok_or_else(|| refuse(wanted))
        };
        let flag = || count("true or false", |flag| flag < 2).map(|flag| flag == 1);
        match name {
            _ if *value == Value::NONE => {}
            "num_warps" => {
                let warps =
                    count("a power of two up to 32", |it| it.is_power_of_two() && it <= 32)?;
                (self.frontend.num_warps, self.runtime.num_warps) = (warps, warps);
            }
            "num_stages" => self.runtime.num_stages = count("a count", |_| true)?.max(1),
            "num_ctas" => drop(count("1", |ctas| ctas == 1)?),
            "maxnreg" => {
                let registers = count("from 1 to 256", |it| (1..=256).contains(&it))?;
                self.runtime.max_registers = Some(registers);
            }
            "enable_fp_fusion" => self.runtime.fp_fusion = flag()?,
            "debug" => self.frontend.debug |= flag()?,
            "compute_capability" => {
                self.frontend.capability = Some(count("like 90", |capability| capability >= 80)?);
            }
            _ => {
                self.frontend.dot_precision = match value.as_str() {
                    Some("tf32") => DotPrecision::Tf32,
                    Some("tf32x3") => DotPrecision::Tf32x3,
                    Some("ieee") => DotPrecision::Ieee,
                    _ => return Err(refuse("'tf32', 'tf32x3' or 'ieee'")),
                };
            }
        }
        Ok(())
    }
}
