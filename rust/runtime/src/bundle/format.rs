//! Converts compiled code to and from its stored form, which is in [`tilecall_formats::bundle`].

mod cpu;
mod gpu;

use tilecall_formats::bundle::Unreadable;

pub use self::cpu::{read_image, write_image};
pub use self::gpu::{Architecture, read_ptx, write_ptx};
use crate::Error;

impl From<Unreadable> for Error {
    fn from(unreadable: Unreadable) -> Self {
        match unreadable {
            Unreadable::Damaged(problem) => Self::DamagedBundle(problem),
            Unreadable::Newer(problem) => Self::NewerBundle(problem),
        }
    }
}

/// What matches its digest and cannot be understood was written so on purpose.
pub fn unknown(problem: impl ToString) -> Error {
    Error::NewerBundle(problem.to_string())
}

/// The item at a position that the bundle gives.
pub fn item<'a, T>(table: &'a [T], position: usize, kind: &str) -> Result<&'a T, Error> {
    table.get(position).ok_or_else(|| Error::DamagedBundle(format!("it has no {kind} {position}")))
}
