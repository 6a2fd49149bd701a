//! Python files, read with no Python.

use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use tilecall_frontend::{Files, Script};

use crate::{Definitions, Error, Kernel, Problem, Result, Verdict};

/// The jit functions of a Python file, written for Triton or for tilecall.
///
/// The file's statements run as far as they compute on constants: assignments, `if`, `for`,
/// comprehensions and calls of simple functions. That is enough for most `autotune` lists and
/// `heuristics`. The rest is skipped, and a name that it binds is an error only where it is used.
/// [`Definitions`] give such names their values.
///
/// ```
/// let source = tilecall::Source::parse("fill.py", "
/// import torch, triton
///
/// DEVICE = torch.device('cuda')
///
/// @triton.autotune([triton.Config({'BLOCK': 2**k}) for k in range(5, 8)], key=[])
/// @triton.jit
/// def fill(out, BLOCK: triton.language.constexpr):
///     pass
/// ")?;
/// assert_eq!(source.kernel_names(), ["fill"]);
/// assert_eq!(source.kernel("fill")?.configs().len(), 3);
/// assert_eq!(source.unevaluated()[0].0, "DEVICE");
/// # Ok::<(), tilecall::Error>(())
/// ```
#[derive(Clone)]
pub struct Source(Script);

impl Source {
    /// Reads text that imports no other file. `name` stands for it in errors.
    pub fn parse(name: &str, text: &str) -> Result<Self> {
        Self::parse_with(name, text, &Definitions::new())
    }

    /// As [`Source::parse`]. The text can import the modules that are defined.
    pub fn parse_with(name: &str, text: &str, definitions: &Definitions) -> Result<Self> {
        let script = Script::of_text(name, text, definitions.context()?, FILES);
        script.map(Self).map_err(Error::from_frontend)
    }

    /// Reads a file, and those that it imports from its own folder or package.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path, &Definitions::new())
    }

    /// As [`Source::open`], with definitions.
    pub fn open_with(path: impl AsRef<Path>, definitions: &Definitions) -> Result<Self> {
        let given = path.as_ref();
        let unreadable = |error| Error::unreadable(given, &error);
        let (text, path) = (read(given).map_err(unreadable)?, located(given).map_err(unreadable)?);
        let script = Script::of_file(&path, &text, definitions.context()?, FILES);
        script.map(Self).map_err(Error::from_frontend)
    }

    /// The jit function that the file defines or imports under this name.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        Kernel::new(self.0.kernel(name).map_err(Error::from_frontend)?)
    }

    /// The names of the jit functions, sorted.
    pub fn kernel_names(&self) -> Vec<String> {
        self.0.kernels()
    }

    /// The file's names that only Python could give a value, sorted, each with the reason. See also
    /// [`Kernel::unevaluated`].
    pub fn unevaluated(&self) -> Vec<(String, String)> {
        self.0.unevaluated().into_iter().map(|(name, reason)| (name, reason.text)).collect()
    }

    /// One for each jit function, sorted by name. That includes those which the file would define if
    /// more of it had a value.
    pub fn verdicts(&self) -> Vec<Verdict> {
        let found = self.0.kernels().into_iter().filter_map(|name| {
            let definition = self.0.kernel(&name).ok()?;
            let problems = definition.needs().into_iter().map(Problem::of).collect();
            Some(Verdict { name, problems, kernel: Kernel::new(definition).ok() })
        });
        let lost = self.0.lost_kernels().into_iter().map(|(name, reason)| Verdict {
            name,
            kernel: None,
            problems: vec![Problem::of(reason)],
        });
        let mut verdicts = Vec::from_iter(found.chain(lost));
        verdicts.sort_by(|a, b| a.name.cmp(&b.name));
        verdicts
    }

    /// The environment variables that host code has read so far, sorted. A build script should
    /// watch them.
    pub fn variables_read(&self) -> Vec<String> {
        self.0.variables_read()
    }

    /// The names and modules that were defined and that nothing has asked for so far, which may be
    /// misspelled.
    pub fn unused_definitions(&self) -> Vec<String> {
        self.0.unused_definitions()
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Source").field(&self.kernel_names()).finish()
    }
}

const FILES: Files = Files { read: import, exists: Path::is_file, list };

/// A link may lead back to the folder, so none to a folder is followed.
fn list(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut paths = Vec::from_iter(entries.filter(|path| !(path.is_symlink() && path.is_dir())));
    paths.sort();
    paths
}

fn import(path: &Path) -> Option<Result<String, String>> {
    path.is_file().then(|| read(path).map_err(|it| Error::unreadable(path, &it).to_string()))
}

fn read(path: &Path) -> io::Result<String> {
    use io::Read;
    // The parser refuses far less than this, so a device that never ends is no trap.
    const MOST_BYTES: u64 = 64 << 20;
    io::read_to_string(fs::File::open(path)?.take(MOST_BYTES))
}

/// Relative imports climb from the file's folder, so its path must have no `..`.
fn located(file: &Path) -> io::Result<PathBuf> {
    let file = std::path::absolute(file)?;
    match (file.parent(), file.file_name()) {
        (Some(folder), Some(name)) => Ok(folder.canonicalize()?.join(name)),
        _ => Ok(file),
    }
}
