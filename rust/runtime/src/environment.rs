//! Reads environment variables. An empty one counts as unset.

use std::path::PathBuf;

pub fn setting(name: &str) -> Option<String> {
    Some(path_setting(name)?.to_string_lossy().into_owned())
}

pub fn path_setting(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}
