//! Python files, read with no Python.

use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use tilecall_frontend::Script;

use crate::{Error, Kernel, Result};

/// The jit functions of a Python file, written for Triton or for tilecall.
///
/// The file's statements run as far as they compute on constants: assignments, `if`, `for`,
/// comprehensions and calls of simple functions. That is enough for most `autotune` lists and
/// `heuristics`. The rest is skipped, and a name that it binds is an error only where it is used.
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
        Script::new(name, text).map(Self).map_err(Error::from_frontend)
    }

    /// Reads a file, and those that it imports from its own folder or package.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let given = path.as_ref();
        let unreadable = |error| Error::unreadable(given, &error);
        let (text, path) = (read(given).map_err(unreadable)?, located(given).map_err(unreadable)?);
        let import = |path: &Path| {
            path.is_file()
                .then(|| read(path).map_err(|it| Error::unreadable(path, &it).to_string()))
        };
        let script = Script::with_imports(&path.to_string_lossy(), &text, &import);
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
        self.0.unevaluated()
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Source").field(&self.kernel_names()).finish()
    }
}

fn read(path: &Path) -> io::Result<String> {
    use io::Read;
    // The parser refuses far less than this, so a device that never ends is no trap.
    const MOST_BYTES: u64 = 64 << 20;
    let mut bytes = Vec::new();
    fs::File::open(path)?.take(MOST_BYTES).read_to_end(&mut bytes)?;
    if bytes.contains(&0) {
        return Err(io::Error::other("it is not text, or is UTF-16; save it as UTF-8"));
    }
    // Other encodings differ only in comments and strings.
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Relative imports climb from the file's folder, so its path must have no `..`.
fn located(file: &Path) -> io::Result<PathBuf> {
    let file = std::path::absolute(file)?;
    match (file.parent(), file.file_name()) {
        (Some(folder), Some(name)) => Ok(folder.canonicalize()?.join(name)),
        _ => Ok(file),
    }
}
