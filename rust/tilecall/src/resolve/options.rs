//! The options that steer the compilers.

use tilecall_frontend::{self as frontend, Constant};
use tilecall_runtime::{self as runtime, SettingValue, Settings};

use crate::args::Entry;
use crate::{Args, Error, Result, Value};

/// Only a call that is resolved apart from any device needs to be told this.
const CAPABILITY: &str = "compute_capability";

pub fn is_option(name: &str) -> bool {
    name == CAPABILITY || Settings::is_name(name)
}

pub fn options(args: &Args) -> Result<(frontend::Options, runtime::Options)> {
    let mut settings = Settings { debug: args.kernel.definition().debug, ..Settings::default() };
    let mut capability = args.kernel.definition().capability;
    let mut triton_options = Vec::new();
    for (name, entry) in args.entries.iter().filter(|(name, _)| is_option(name)) {
        // An array may have such a name by chance.
        let Entry::Value(value) = entry else { continue };
        let given = GivenOption(value);
        let refuse = |wanted| Error::invalid(format!("`{name}` must be {wanted}, not {value}"));
        if Settings::TRITON_NAMES.contains(&name.as_str()) {
            triton_options.extend(args.kernel.parameter(name).is_none().then_some((name, value)));
        } else if name != CAPABILITY {
            settings.set(name, &given).map_err(refuse)?;
        } else if given.is_none() {
            capability = None;
        } else {
            let number = given.count().filter(|number| (10..10_000).contains(number));
            capability = Some(number.ok_or_else(|| refuse("like 90"))?);
        }
    }
    for (name, value) in triton_options {
        settings.set_triton_option(name, &GivenOption(value)).map_err(|supported| {
            Error::invalid(format!("`{name}={value}` is not supported, only {supported}"))
        })?;
    }
    let frontend = frontend::Options {
        debug: settings.debug,
        overflow_checks: !settings.allows_overflow,
        dot_precision: settings.precision.unwrap_or(frontend::Options::default().dot_precision),
        fp8_run: settings.fp8_run,
        capability,
        num_warps: settings.options.num_warps,
    };
    Ok((frontend, settings.options))
}

struct GivenOption<'a>(&'a Value);

impl SettingValue for GivenOption<'_> {
    fn is_none(&self) -> bool {
        matches!(self.0.constant, Constant::None)
    }

    fn count(&self) -> Option<u32> {
        self.0.as_int()?.try_into().ok()
    }

    fn flag(&self) -> Option<bool> {
        self.0.as_int().map(|flag| flag != 0)
    }

    fn word(&self) -> Option<&str> {
        self.0.as_str()
    }
}
