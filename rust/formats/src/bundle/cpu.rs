//! A variant's code for a CPU.

use serde::{Deserialize, Serialize};

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredImage {
    pub level: String,
    pub entry: usize,
    pub imports: Vec<StoredImport>,
    pub scratch_bytes: usize,
    pub stack_bytes: usize,
    pub work: u64,
    pub watches_foreign_memory: bool,
    pub requests: Vec<StoredRequest>,
    pub sites: Vec<StoredSite>,
    /// In hexadecimal.
    pub image: String,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredImport {
    pub name: String,
    pub offset: usize,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum StoredRequest {
    Poll,
    Wait { location: Option<usize> },
    Clock,
    Vouch { access: StoredAccess, bytes: u64, lanes: usize },
    Function { symbol: String, dtypes: Vec<String>, lanes: usize },
    Sort { tile: String },
    Print { text: String, tile: Option<String>, hex: bool },
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredSite {
    pub check: StoredCheck,
    pub tile: String,
    pub location: Option<usize>,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum StoredCheck {
    Bounds { access: StoredAccess, params: Vec<usize>, anywhere: bool },
    Assertion { message: String },
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StoredAccess {
    Load,
    Store,
    Atomic,
}
