//! What becomes of a load from outside its argument.
//!
//! A GPU faults only on memory that nobody has allocated, so published kernels get away with
//! reading a little too far and discarding what they read.

use std::io::Write;

use crate::Error;
use crate::environment::setting;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum StrayLoads {
    Fail,
    /// The lanes count as masked off, and standard error gets a warning.
    Warn,
    Ignore,
}

impl StrayLoads {
    pub fn from_env() -> Result<Self, Error> {
        let skipped = setting("TILECALL_SKIP_CHECKS").unwrap_or_default();
        match setting("TILECALL_STRAY_LOADS").as_deref() {
            _ if skipped.split(',').any(|name| name.trim() == "bounds") => Ok(Self::Ignore),
            None | Some("error") => Ok(Self::Fail),
            Some("warn") => Ok(Self::Warn),
            Some(other) => Err(Error::Invalid(format!(
                "TILECALL_STRAY_LOADS is `{other}`; use `error` or `warn`"
            ))),
        }
    }

    pub fn report(self, fault: &Error) {
        if self == Self::Warn {
            let warning = format!(
                "tilecall: warning: {fault}\n  such lanes count as masked off, where a GPU would \
                 read what lies there; TILECALL_STRAY_LOADS=error makes this an error\n"
            );
            // A closed pipe is no reason to fail the kernel.
            let _ = std::io::stderr().write_all(warning.as_bytes());
        }
    }
}
