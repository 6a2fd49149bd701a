//! A checking PTX emulator, for tests.

mod error;
mod launch;

pub use error::{Fault, FaultKind, ParseError, Site};
pub use launch::{Completion, Launch, Region, Schedule, Stats};

/// A parsed PTX module. It can be shared between threads and launched many times.
#[derive(Debug)]
pub struct Module {}

impl Module {
    /// Parses and decodes `ptx`, refusing whatever the emulator or the `.target` does not have.
    pub fn parse(_ptx: &str) -> Result<Self, ParseError> {
        let message = "the emulator cannot decode instructions yet".into();
        Err(ParseError { line: 1, text: String::new(), message })
    }

    /// Runs the blocks of the grid one after another, up to the first fault.
    pub fn launch(&self, launch: &Launch<'_>) -> Result<Stats, Fault> {
        let _ = launch.memory.iter().map(|region| (region.len, region.writable));
        unreachable!("no module parses yet")
    }
}
