//! Checks cases in a child process.
//!
//! LLVM aborts on what it cannot select, a compiler can loop, and after an illegal access CUDA
//! fails every call until the process ends. In a child these are failures like any other.

use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use crate::case::Case;
use crate::check::{Checks, check};
use crate::verdict::{Failure, Stage, Verdict};

/// Sets a verdict apart from whatever kernels and libraries print.
const MARKER: &str = "tilecall-fuzz verdict: ";
const PATIENCE: Duration = Duration::from_secs(120);

/// Answers requests on standard input until it closes.
pub fn serve() -> io::Result<()> {
    for request in io::stdin().lines() {
        let (token, checks): (String, Checks) = serde_json::from_str(&request?)?;
        let case: Case = token.parse().map_err(io::Error::other)?;
        let verdict = serde_json::to_string(&check(&case, &checks))?;
        writeln!(io::stdout(), "\n{MARKER}{verdict}")?;
    }
    Ok(())
}

pub struct Worker<'a> {
    /// A program that calls [`serve`] when it is given `--worker`.
    executable: &'a Path,
    process: Option<Process>,
}

struct Process {
    child: Child,
    lines: Receiver<String>,
}

impl<'a> Worker<'a> {
    pub fn new(executable: &'a Path) -> Self {
        Self { executable, process: None }
    }

    pub fn check(&mut self, case: &Case, checks: &Checks) -> io::Result<Verdict> {
        let mut process =
            self.process.take().map_or_else(|| Process::start(self.executable), Ok)?;
        let request = serde_json::to_string(&(case.token(), checks))?;
        writeln!(process.child.stdin.as_ref().expect("it is piped"), "{request}")?;
        let (deadline, mut said) = (Instant::now() + PATIENCE, String::new());
        let failure = loop {
            match process.lines.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(line) => {
                    let Some(verdict) = line.strip_prefix(MARKER) else {
                        said += &format!("{line}\n");
                        continue;
                    };
                    let verdict: Verdict = serde_json::from_str(verdict)?;
                    let spoils_context = |failure: &Failure| {
                        failure.stage == Some(Stage::Gpu)
                            && failure.summary.starts_with("the launch failed")
                    };
                    if !verdict.failure.as_ref().is_some_and(spoils_context) {
                        self.process = Some(process);
                    }
                    return Ok(verdict);
                }
                Err(RecvTimeoutError::Timeout) => {
                    break Failure::new("no verdict in two minutes", said);
                }
                Err(RecvTimeoutError::Disconnected) => {
                    let context = format!("the process died ({})", process.child.wait()?);
                    break Failure::from_message(&context, said.trim());
                }
            }
        };
        Ok(Verdict { failure: Some(failure), ..Verdict::default() })
    }
}

impl Process {
    fn start(executable: &Path) -> io::Result<Self> {
        let (output, sink) = io::pipe()?;
        let mut command = Command::new(executable);
        let child = command
            .arg("--worker")
            .stdin(Stdio::piped())
            .stdout(sink.try_clone()?)
            .stderr(sink)
            .spawn()?;
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || {
            let mut lines = BufReader::new(output).split(b'\n').map_while(Result::ok);
            lines.try_for_each(|line| sender.send(String::from_utf8_lossy(&line).into_owned()))
        });
        Ok(Self { child, lines })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // `kill` fails only if the child has ended already.
        drop(self.child.kill().and_then(|()| self.child.wait()));
    }
}
