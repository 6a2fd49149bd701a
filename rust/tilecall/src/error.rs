//! What can go wrong.

use std::path::Path;
use std::{fmt, io};

use tilecall_runtime::Error as Runtime;

/// The result of anything here that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument, a buffer, a grid, an option or a setting is wrong. Nothing was written.
    Invalid,
    /// A file cannot be read or written.
    Io,
    /// The kernel breaks a rule of the language, or uses what a back end lacks.
    Compile,
    /// A stored call is damaged, or is from a newer tilecall.
    Description,
    /// The kernel, in each of its configurations, needs more than the GPU has, or the process is
    /// out of memory.
    Resources,
    /// The kernel did something wrong while it ran on the host, such as an access out of bounds.
    Fault,
    /// The call would have to tune while a CUDA graph is being captured.
    Capture,
    /// There is no usable GPU, or an XLA plugin cannot take tilecall's handlers.
    Unavailable,
    /// The CUDA driver refused a call.
    Driver,
    /// A bug in tilecall.
    Internal,
    /// There is no compiler, and no [`Bundle`](crate::Bundle) has code for the launch. Nothing was written.
    NoVariant,
    /// A bundle was cut short or changed, or is no bundle.
    DamagedBundle,
    /// A bundle needs a newer tilecall.
    NewerBundle,
}

/// Any failure. It displays as a report, which quotes the kernel's source where that is to blame.
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    location: Option<(String, u32)>,
    unfit_layout: Option<Box<str>>,
}

impl Error {
    /// An error of the kind [`ErrorKind::Invalid`], for a [`Call`](crate::Call)'s closure to refuse
    /// its arguments with.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The file and line of the kernel's source that are to blame, if any are.
    pub fn location(&self) -> Option<(&str, u32)> {
        self.location.as_ref().map(|(file, line)| (file.as_str(), *line))
    }

    /// The array whose offset or strides a [`Prepared`](crate::Prepared) kernel cannot follow, if that
    /// is what is wrong. A dense copy of it may do. Nothing was written.
    pub fn unfit_layout(&self) -> Option<&str> {
        self.unfit_layout.as_deref()
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), location: None, unfit_layout: None }
    }

    /// The problem is worded to follow the array's name.
    pub(crate) fn unfit(array: &str, problem: impl fmt::Display) -> Self {
        Self { unfit_layout: Some(array.into()), ..Self::invalid(format!("`{array}` {problem}")) }
    }

    pub(crate) fn unreadable(path: &Path, error: &io::Error) -> Self {
        Self::new(ErrorKind::Io, format!("cannot read {}: {error}", path.display()))
    }

    pub(crate) fn about(mut self, subject: impl fmt::Display) -> Self {
        self.message = format!("{subject}: {}", self.message);
        self
    }

    pub(crate) fn from_frontend(error: tilecall_frontend::Error) -> Self {
        let location = error.frames().first().map(|it| (it.file.clone(), it.line));
        let report = error.to_string();
        let message = report.strip_prefix("error: ").unwrap_or(&report);
        Self { location, ..Self::new(ErrorKind::Compile, message) }
    }

    pub(crate) fn from_runtime(error: Runtime) -> Self {
        let (kind, trace) = match &error {
            _ if error.is_out_of_resources() => (ErrorKind::Resources, &[][..]),
            Runtime::NoCandidate { .. } | Runtime::OutOfMemory(_) => {
                (ErrorKind::Resources, &[][..])
            }
            Runtime::Invalid(_) => (ErrorKind::Invalid, &[][..]),
            Runtime::Description(_) => (ErrorKind::Description, &[][..]),
            Runtime::NoVariant { .. } => (ErrorKind::NoVariant, &[][..]),
            Runtime::DamagedBundle(_) => (ErrorKind::DamagedBundle, &[][..]),
            Runtime::NewerBundle(_) => (ErrorKind::NewerBundle, &[][..]),
            Runtime::Compile { trace, .. } | Runtime::Derivative { trace, .. } => {
                (ErrorKind::Compile, &trace[..])
            }
            Runtime::Kernel { trace, .. } => (ErrorKind::Fault, &trace[..]),
            Runtime::TuningUnderCapture { .. } => (ErrorKind::Capture, &[][..]),
            Runtime::NoGpu(_) => (ErrorKind::Unavailable, &[][..]),
            Runtime::Cuda { .. } => (ErrorKind::Driver, &[][..]),
            _ => (ErrorKind::Internal, &[][..]),
        };
        let location = trace.first().map(|it| (it.file.clone(), it.line));
        Self { location, ..Self::new(kind, error.to_string()) }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.message)
    }
}

/// `unwrap` and `main` print this, so the report keeps its lines.
impl fmt::Debug for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:?}: {self}", self.kind)
    }
}

impl std::error::Error for Error {}

/// Names, for a message.
pub(crate) fn list(names: impl IntoIterator<Item: AsRef<str>>) -> String {
    let names: Vec<_> = names.into_iter().map(|name| format!("`{}`", name.as_ref())).collect();
    if names.is_empty() { "none".into() } else { names.join(", ") }
}
