//! Why a run stopped.

use std::fmt;

use tilecall_ir::{Kernel, Location, Span};

#[derive(Clone, Debug, thiserror::Error)]
pub enum RunError {
    /// Nothing has run.
    #[error("{0}")]
    Arguments(String),
    /// Nothing has run.
    #[error("the interpreter does not support {what}{trace}")]
    Unsupported { what: String, trace: Trace },
    /// Earlier instructions have had their effects; the faulting one has had none.
    #[error("{0}")]
    Fault(Box<Fault>),
    #[error("the launch was cancelled")]
    Cancelled,
}

/// A mistake that the kernel made while it ran.
#[derive(Clone, Debug)]
pub struct Fault {
    pub kind: FaultKind,
    pub kernel: String,
    pub program: [u32; 3],
    /// The position in the tile; empty for a scalar.
    pub lane: Vec<u32>,
    pub trace: Trace,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FaultKind {
    /// `offset` and `valid` count elements of the accessed type from the argument's pointer.
    #[error("out-of-bounds {access}: `{param}` at offset {offset}, {}", describe(valid))]
    OutOfBounds { access: Access, param: String, offset: i64, valid: std::ops::Range<i64> },
    #[error(
        "out-of-bounds {access}: the address {address:#x} was made from an integer \
         and is in no argument's buffer"
    )]
    Stray { access: Access, address: u64 },
    #[error("{access} to a read-only argument: `{param}` at offset {offset}")]
    ReadOnly { access: Access, param: String, offset: i64 },
    #[error("misaligned {access}: {bytes} bytes of `{param}` at byte offset {byte_offset}")]
    Misaligned { access: Access, param: String, byte_offset: i64, bytes: u32 },
    #[error("assertion failed: {0}")]
    Assertion(String),
}

fn describe(valid: &std::ops::Range<i64>) -> String {
    if valid.is_empty() {
        "and its buffer is empty".to_owned()
    } else {
        format!("and its buffer holds offsets {} to {}", valid.start, valid.end - 1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Load,
    Store,
    Atomic,
}

/// A source location, then the calls that led to it.
#[derive(Clone, Debug, Default)]
pub struct Trace(pub Vec<Location>);

impl Trace {
    pub(crate) fn of(kernel: &Kernel, span: Option<Span>) -> Self {
        let spans = std::iter::successors(span, |&span| kernel[span].caller);
        Self(spans.map(|span| kernel[span].clone()).collect())
    }
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Load => "load",
            Self::Store => "store",
            Self::Atomic => "atomic write",
        })
    }
}

impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (depth, Location { file, function, line, text, .. }) in self.0.iter().enumerate() {
            let relation = if depth == 0 { "at" } else { "called from" };
            write!(f, "\n  {relation} {file}:{line}, in {function}\n    {text}")?;
        }
        Ok(())
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [x, y, z] = self.program;
        write!(f, "{}\n  in kernel {}, program ({x}, {y}, {z})", self.kind, self.kernel)?;
        if !self.lane.is_empty() {
            write!(f, ", lane {:?}", self.lane)?;
        }
        write!(f, "{}", self.trace)
    }
}
