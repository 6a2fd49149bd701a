//! Why a module is refused, and why a launch fails.

use std::fmt;

/// PTX that is malformed, or that the emulator or the `.target` does not have.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("PTX line {line}: {message}\n    {text}")]
pub struct ParseError {
    pub line: u32,
    pub text: String,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// The launch does not fit the entry or the target.
    BadLaunch,
    OutOfBounds,
    Misaligned,
    /// A write to memory that is not writable.
    ReadOnly,
    /// An undefined value reached global memory, an address or a branch.
    Uninitialized,
    /// Two threads access one byte, one of them writing, and nothing orders them.
    Race,
    /// Memory or a register is used while an asynchronous operation owns it.
    Unfinished,
    /// A `fence.proxy.async` or a `wgmma.fence` is missing.
    MissingFence,
    /// A barrier or a warp-wide instruction is not executed by all who must.
    Divergence,
    /// A barrier gets the wrong arrivals or bytes, or one of its phases can be taken for another.
    BarrierMisuse,
    Deadlock,
    /// An operand has a value for which the instruction is not defined.
    BadOperand,
    /// The kernel called `__assertfail`.
    Assertion,
    Trap,
    StepLimit,
    Cancelled,
}

/// An instruction, as executed by one thread.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    /// The line of the PTX, from 1.
    pub line: u32,
    pub text: String,
    /// The thread's linear index in its block, where one thread is concerned.
    pub thread: Option<u32>,
}

/// What stopped a launch. Global memory keeps what was written until then.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Fault {
    pub kind: FaultKind,
    pub message: String,
    pub block: [u32; 3],
    /// Absent when no instruction is to blame.
    pub location: Option<Box<Location>>,
    /// Other instructions involved, such as the other access of a race, each with its role.
    pub related: Vec<(String, Location)>,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(thread) = self.thread {
            write!(f, "thread {thread} (warp {}, lane {}), ", thread / 32, thread % 32)?;
        }
        write!(f, "PTX line {}: {}", self.line, self.text)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        if let Some(location) = &self.location {
            let [x, y, z] = self.block;
            write!(f, "\n  in block ({x}, {y}, {z}), {location}")?;
        }
        self.related.iter().try_for_each(|(role, location)| write!(f, "\n  {role}: {location}"))
    }
}
