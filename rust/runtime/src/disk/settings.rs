//! Which cache the process uses.

use std::env;
use std::path::PathBuf;

use super::DiskCache;
use crate::Error;
use crate::environment::{path_setting, setting};
use crate::process::Shared;

const DEFAULT_LIMIT: u64 = 1 << 30;

static CHOSEN: Shared<Option<DiskCache>> = Shared::new(None);

/// Makes the process use this cache, whatever the environment says.
pub fn set_disk_cache(cache: DiskCache) {
    *CHOSEN.lock() = Some(cache);
}

impl DiskCache {
    pub const OFF: Self = Self { directory: PathBuf::new(), limit: 0 };

    /// What [`set_disk_cache`] was given, or else `TILECALL_CACHE_DIR` and `TILECALL_CACHE_SIZE`.
    pub fn current() -> Result<Self, Error> {
        if let Some(chosen) = CHOSEN.lock().clone() {
            return Ok(chosen);
        }
        let limit = setting("TILECALL_CACHE_SIZE").map_or(Ok(DEFAULT_LIMIT), |text| {
            parse_size(&text).ok_or_else(|| {
                Error::Invalid(format!(
                    "TILECALL_CACHE_SIZE is `{text}`; use a size such as 500M or 2G, or 0 for no \
                     disk cache"
                ))
            })
        })?;
        Ok(directory().map_or(Self::OFF, |directory| Self { directory, limit }))
    }
}

fn directory() -> Option<PathBuf> {
    match path_setting("TILECALL_CACHE_DIR") {
        // No shell has expanded what `os.environ` or a container's settings hold.
        Some(given) => match given.strip_prefix("~") {
            Ok(rest) => Some(env::home_dir()?.join(rest)),
            Err(_) => Some(given),
        },
        None => (path_setting("XDG_CACHE_HOME").filter(|path| path.is_absolute()))
            .or_else(|| Some(env::home_dir()?.join(".cache")))
            .map(|caches| caches.join("tilecall")),
    }
}

fn parse_size(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let shift = match unit.trim().to_ascii_uppercase().as_str() {
        "" | "B" => 0,
        "K" | "KB" | "KIB" => 10,
        "M" | "MB" | "MIB" => 20,
        "G" | "GB" | "GIB" => 30,
        _ => return None,
    };
    let number: f64 = number.trim().parse().ok().filter(|&number| number >= 0.0)?;
    Some((number * f64::from(1 << shift)) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_have_units() {
        let sizes = ["0", "4096", "64k", "500 MB", "1.5GiB"].map(parse_size);
        assert_eq!(sizes, [0, 4096, 65_536, 524_288_000, 1_610_612_736].map(Some));
        assert_eq!(["off", "-1", "1X", "G", "1,5G"].map(parse_size), [None; 5]);
    }
}
