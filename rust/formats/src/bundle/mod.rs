//! A bundle's container, guards and code, which `docs/bundle-format.md` specifies.

mod cpu;
mod gpu;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::cpu::{
    StoredAccess, StoredCheck, StoredImage, StoredImport, StoredRequest, StoredSite,
};
pub use self::gpu::{StoredCondition, StoredParam, StoredPtx, StoredTerm, StoredWindow};
use crate::winners::Winner;
use crate::{Digest, PortableKernel};

const MAGIC: &str = "tilecall-bundle";
const FORMAT: u64 = 1;

/// A `Call` is stored as a [`SavedCall`](crate::saved_call::SavedCall).
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Contents<Call> {
    pub kernels: Vec<PortableKernel>,
    pub variants: Vec<StoredVariant>,
    pub winners: Vec<Winner>,
    pub calls: Vec<Call>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredVariant {
    pub kernel: usize,
    /// The kernel with 64-bit offsets that was compiled in its place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub widened: Option<usize>,
    /// Whether it is for the launches on arrays that need those, or else for all others.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub long_arrays: bool,
    pub fp_fusion: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub fallback: bool,
    /// Any one of them suffices.
    pub guards: Vec<StoredGuard>,
    pub code: StoredCode,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StoredCode {
    Gpu(StoredPtx),
    Cpu(StoredImage),
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredGuard {
    pub grid_limit: u32,
    pub apart: Vec<usize>,
    /// The pointers that those may overlap all the same.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unused: Vec<usize>,
    pub ranges: Vec<StoredRange>,
    pub multiples: Vec<StoredMultiple>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredRange {
    pub value: usize,
    pub low: i64,
    pub high: i64,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredMultiple {
    pub value: usize,
    pub of: u64,
}

pub fn write(contents: &Contents<impl Serialize>) -> serde_json::Result<Vec<u8>> {
    let body = serde_json::to_string(contents)?;
    Ok(format!("{MAGIC} {FORMAT} {}\n{body}\n", Digest::of(body.as_bytes())).into_bytes())
}

pub enum Unreadable {
    /// The bundle was cut short or changed.
    Damaged(String),
    /// The bundle is whole, and has a format or a field that this release does not know.
    Newer(String),
}

pub fn read<Call: DeserializeOwned>(bytes: &[u8]) -> Result<(Digest, Contents<Call>), Unreadable> {
    let damaged = |problem: &str| Unreadable::Damaged(problem.into());
    // An editor or version control may have changed the ends of the two lines.
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let mut lines = bytes.splitn(2, |&byte| byte == b'\n').map(<[u8]>::trim_ascii);
    let mut header = lines.next().unwrap_or_default().split(|&byte| byte == b' ');
    if header.next() != Some(MAGIC.as_bytes()) {
        return Err(damaged(&format!("it does not begin with `{MAGIC}`")));
    }
    match header.next().and_then(|word| str::from_utf8(word).ok()?.parse::<u64>().ok()) {
        Some(FORMAT) => {}
        Some(format @ FORMAT..) => {
            let problem = format!("it has format {format}, and this one reads format {FORMAT}");
            return Err(Unreadable::Newer(problem));
        }
        _ => return Err(damaged("its first line has no format")),
    }
    let body = lines.next().unwrap_or_default();
    let digest = Digest::of(body);
    if header.next().and_then(Digest::from_hex) != Some(digest) || header.next().is_some() {
        return Err(damaged("it does not match its digest, so it was cut short or changed"));
    }
    let contents = serde_json::from_slice(body).map_err(|it| Unreadable::Newer(it.to_string()))?;
    Ok((digest, contents))
}
