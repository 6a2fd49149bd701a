//! `--signature`: the types of a kernel's run-time parameters, and what else is known of them.

use std::str::FromStr;

use tilecall::DType;

/// One item, such as `*fp16`, `*fp16:16`, `*fp16[64,32]`, `i32:16` or `i32=4096`.
#[derive(Clone, Debug)]
pub struct Item {
    pub dtype: DType,
    pub kind: Kind,
    /// Whether the number, or the address, is promised to be a multiple of 16.
    pub is_aligned: bool,
}

#[derive(Clone, Debug)]
pub enum Kind {
    /// With its lengths.
    Array(Option<Vec<usize>>),
    /// With an expression for its value.
    Number(Option<String>),
}

#[derive(Clone, Debug, Default)]
pub struct Signature(pub Vec<Item>);

impl Item {
    pub fn is_complete(&self) -> bool {
        matches!(self.kind, Kind::Array(Some(_)) | Kind::Number(Some(_)))
    }
}

impl FromStr for Signature {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut depth = 0;
        let items = text.split(|letter| {
            depth += i32::from("[(".contains(letter)) - i32::from("])".contains(letter));
            letter == ',' && depth == 0
        });
        // Triton's signatures have a word in each constant's place.
        let items = items.map(str::trim).filter(|item| !matches!(*item, "" | "constexpr"));
        items.map(str::parse).collect::<Result<_, _>>().map(Self)
    }
}

impl FromStr for Item {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (is_array, text) = text.strip_prefix('*').map_or((false, text), |rest| (true, rest));
        let (name, rest) = text.split_at(text.find([':', '[', '=']).unwrap_or(text.len()));
        let dtype = name.trim().parse::<DType>().map_err(|error| error.to_string())?;
        let is_aligned = rest.strip_prefix(':').is_some_and(|figure| figure.trim() == "16");
        let kind = match (is_array, rest.is_empty() || is_aligned) {
            (true, true) => Some(Kind::Array(None)),
            (false, true) => Some(Kind::Number(None)),
            (true, false) => lengths(rest).map(|lengths| Kind::Array(Some(lengths))),
            (false, false) => rest.strip_prefix('=').map(|value| Kind::Number(Some(value.into()))),
        };
        let forms = if is_array {
            "`:16`, or lengths like `[64,32]`"
        } else {
            "`:16`, or a value like `=100`"
        };
        let kind =
            kind.ok_or_else(|| format!("`{rest}` cannot follow `{name}`; only {forms} can"))?;
        Ok(Self { dtype, kind, is_aligned })
    }
}

fn lengths(text: &str) -> Option<Vec<usize>> {
    let inside = text.strip_prefix('[')?.strip_suffix(']')?.trim();
    inside.split_terminator(',').map(|length| length.trim().parse().ok()).collect()
}
