//! A variant's code for a GPU.

use serde::{Deserialize, Serialize};

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredPtx {
    pub architecture: String,
    pub num_warps: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub num_ctas: Option<u32>,
    pub num_stages: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_registers: Option<u32>,
    pub entry: String,
    pub threads: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blocks: Option<u32>,
    pub shared_bytes: u32,
    pub params: Vec<StoredParam>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub windows: Vec<StoredWindow>,
    pub ptx: String,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StoredParam {
    Argument(usize),
    GridOffset(u8),
    GridLength(u8),
    PartLength(u8),
    TensorMap(usize),
    Anchor,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredWindow {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub array: Option<usize>,
    pub element_bytes: u32,
    pub columns: u32,
    pub rows: u32,
    pub swizzle_bytes: u32,
    pub row_stride: Vec<StoredTerm>,
    pub conditions: Vec<StoredCondition>,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredCondition {
    pub number: Vec<StoredTerm>,
    pub low: i64,
    pub high: i64,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredTerm {
    pub coefficient: i64,
    pub params: Vec<usize>,
}
