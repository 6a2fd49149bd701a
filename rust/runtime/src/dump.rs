//! Writes each GPU compilation's IR and PTX into `TILECALL_DUMP_DIR`, if that is set.

use std::fs;
use std::path::PathBuf;

use tilecall_codegen::GpuOptions;
use tilecall_ir::LaunchFacts;

use crate::environment::path_setting;
use crate::{Digest, Error, Program, files};

/// The files' path, without an extension.
pub struct Dump(PathBuf);

/// Writes the IR at once, so that it is there even if the compilation fails.
pub fn begin(
    program: &Program,
    facts: &LaunchFacts,
    options: &GpuOptions,
) -> Result<Option<Dump>, Error> {
    let Some(directory) = path_setting("TILECALL_DUMP_DIR") else {
        return Ok(None);
    };
    let text = format!("// {options:?}\n// {facts:?}\n{}", program.kernel());
    let digest = Digest::of(text.as_bytes()).to_string();
    let plain = program.name().chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' });
    let name =
        format!("{}-{}-{}", String::from_iter(plain.take(64)), options.target, &digest[..16]);
    let dump = Dump(directory.join(name));
    dump.write("ir", &text)?;
    Ok(Some(dump))
}

impl Dump {
    /// The file appears whole or not at all.
    pub fn write(&self, extension: &str, text: &str) -> Result<(), Error> {
        let path = self.0.with_extension(extension);
        (self.0.parent().map_or(Ok(()), fs::create_dir_all))
            .and_then(|()| files::replace(&path, files::ORDINARY, text.as_bytes()))
            .map_err(|error| {
                let path = path.display();
                Error::Invalid(format!(
                    "TILECALL_DUMP_DIR is set, and {path} cannot be written: {error}"
                ))
            })
    }
}
