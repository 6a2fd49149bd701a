//! Reads a key or a configuration back from a stored file, where a person may have retyped it.
//!
//! Order, spaces, quotes and the many names of a dtype or a number make no difference. Nothing fails
//! to read: what is not understood only equals itself.

use tilecall_ir::limits::TUPLE_DEPTH;
use tilecall_ir::{DEFAULT_STAGES, DEFAULT_WARPS, DType};

const NONE: &str = "None";
/// Follows a value in a key that stands in for a heuristic's, which comes after the tuner.
pub const UNDECIDED: char = '?';

/// Named values, sorted, and each in one spelling.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Meaning(Vec<(String, String)>);

impl Meaning {
    /// Of `B=2, num_warps=4`. Triton prints `B: 2`, and either may be in braces or in `Config()`.
    pub fn of(text: &str) -> Self {
        let text = text.trim();
        let text = inside(text, "{", "}").or(inside(text, "Config(", ")")).unwrap_or(text);
        // Configurations that print alike are numbered.
        let numbered = text.rsplit_once('#').filter(|(_, number)| number.parse::<u32>().is_ok());
        let field = |item: &str| {
            let (name, value) = item.split_once(['=', ':']).unwrap_or(("", item));
            (name.trim().trim_matches(['"', '\'']).to_owned(), spell(value, 0))
        };
        let mut fields =
            Vec::from_iter(items(numbered.map_or(text, |it| it.0)).into_iter().map(field));
        fields.extend(numbered.map(|(_, number)| ("#".into(), number.into())));
        fields.sort();
        Self(fields)
    }

    /// Without what goes without saying: a `None`, and an option at its default.
    pub fn canonical(&self) -> Self {
        let defaults =
            [("num_warps", DEFAULT_WARPS), ("num_stages", DEFAULT_STAGES), ("num_ctas", 1)];
        let is_said = |(name, value): &&(String, String)| {
            value != NONE && !value.parse().is_ok_and(|number| defaults.contains(&(name, number)))
        };
        Self(self.0.iter().filter(is_said).cloned().collect())
    }

    /// Whether this meaning says all that `part` does.
    pub fn includes(&self, part: &Self) -> bool {
        let is_unsaid = |name| self.0.iter().all(|(own, _)| own != name);
        part.0.iter().all(|it| self.0.contains(it) || it.1 == NONE && is_unsaid(&it.0))
    }

    /// With the other's value for each name that has `None` here.
    pub fn filled_from(&self, other: &Self) -> Self {
        let fill = |own: &(String, String)| {
            other.0.iter().find(|it| it.0 == own.0 && own.1 == NONE).unwrap_or(own).clone()
        };
        Self(self.0.iter().map(fill).collect())
    }

    /// Whether this is the meaning of `key`, but for the values that `key` leaves undecided.
    pub fn decides(&self, key: &str) -> bool {
        let undecided = items(key).into_iter().filter(|item| item.ends_with(UNDECIDED));
        let names = Vec::from_iter(undecided.filter_map(|it| Some(it.split_once('=')?.0.trim())));
        let rest = |all: &Self| {
            let mut rest = all.canonical();
            rest.0.retain(|(name, _)| !names.contains(&name.as_str()));
            rest
        };
        !names.is_empty() && rest(self) == rest(&Self::of(key))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, _)| name.as_str())
    }

    /// Whether this key has an array's shape, as it does for a call in Rust or C that names no key.
    pub fn has_shapes(&self) -> bool {
        self.0.iter().any(|(_, value)| value.starts_with("array["))
    }

    /// Whether this key cannot be one of the kernel that has the key `real`. The names that are
    /// `tuned` are only in the keys of launches that pass them.
    pub fn is_foreign_to(&self, real: &Self, is_tuned: impl Fn(&str) -> bool) -> bool {
        let ([own_pointers, own], [pointers, values]) = (self.split(), real.split());
        let lacks = |a: &Self, b: &Self| {
            let mut needed = b.0.iter().filter(|(name, value)| value != NONE && !is_tuned(name));
            needed.any(|(name, _)| a.names().all(|own| own != name))
        };
        let is_number = |text: &str| text.parse::<f64>().is_ok();
        let is_misspelt = |(name, value): &(String, String)| {
            let wants_number = values.0.iter().any(|it| it.0 == *name && is_number(&it.1));
            wants_number && !is_number(value) && value != NONE
        };
        let is_unknown = |(_, value): &(String, String)| {
            value.strip_prefix('*').is_some_and(|name| DType::from_name(name).is_none())
        };
        // An array may be `None` in another launch, so one that is missing only counts if all else fits.
        let has_other_arrays = !own_pointers.names().eq(pointers.names())
            && (own_pointers.0.is_empty() || own.canonical() == values.canonical());
        lacks(&own, &values)
            || lacks(&values, &own) && !own.has_shapes()
            || own.0.iter().any(is_misspelt)
            || own_pointers.0.iter().any(is_unknown)
            || has_other_arrays
    }

    /// The arrays' dtypes, and the values.
    fn split(&self) -> [Self; 2] {
        let is_pointer = |it: &(String, String)| it.1.trim_start_matches('(').starts_with('*');
        <[_; 2]>::from(self.0.iter().cloned().partition::<Vec<_>, _>(is_pointer)).map(Self)
    }
}

fn inside<'a>(text: &'a str, open: &str, close: &str) -> Option<&'a str> {
    text.strip_prefix(open)?.strip_suffix(close)
}

/// Splits at the commas that are outside brackets and quotes.
fn items(text: &str) -> Vec<&str> {
    let mut depth = 0_i64;
    let mut quote = None;
    let mut is_escaped = false;
    let items = text.split(|letter| {
        match (quote, letter) {
            _ if std::mem::take(&mut is_escaped) => {}
            (Some(_), '\\') => is_escaped = true,
            (Some(open), _) => quote = (open != letter).then_some(open),
            (None, '"' | '\'') => quote = Some(letter),
            (None, '(' | '[' | '{') => depth += 1,
            (None, ')' | ']' | '}') => depth -= 1,
            (None, _) => return letter == ',' && depth == 0,
        }
        false
    });
    items.filter(|item| !item.trim().is_empty()).collect()
}

/// One spelling for each value. A word that means nothing else counts as a string.
fn spell(text: &str, depth: usize) -> String {
    let text = text.trim().trim_end_matches(UNDECIDED);
    let within = |open, close| inside(text, open, close).filter(|_| depth < TUPLE_DEPTH);
    if let Some(list) = within("(", ")").or(within("[", "]")) {
        let items = Vec::from_iter(items(list).into_iter().map(|item| spell(item, depth + 1)));
        return format!("({})", items.join(","));
    }
    if let Some(value) = within("tl.constexpr(", ")") {
        return spell(value, depth + 1);
    }
    if let Some(content) = within("'", "'").or(within("\"", "\"")) {
        return format!("'{content}'");
    }
    if let Some(name) = text.strip_prefix('*').map(str::trim) {
        return format!("*{}", dtype_named(name).map_or(name, |dtype| dtype.name()));
    }
    if let Some(dtype) = dtype_named(text) {
        return dtype.name().into();
    }
    if let Some(word) = [NONE, "True", "False"].into_iter().find(|it| it.eq_ignore_ascii_case(text))
    {
        return word.into();
    }
    let digits = text.replace('_', "");
    if let Ok(number) = digits.parse::<i128>() {
        return number.to_string();
    }
    if let Ok(number) = digits.parse::<f64>() {
        return number.to_string();
    }
    // Rust and C know a function only by its own name.
    let path = within("JITFunction(", ")");
    let word = path.and_then(|path| path.rsplit('.').next()).unwrap_or(text);
    match word.chars().all(|letter| letter.is_alphanumeric() || letter == '_') {
        true => format!("'{word}'"),
        false => word.split_whitespace().collect(),
    }
}

/// By NumPy's name, a signature's or the language's, after any module.
fn dtype_named(text: &str) -> Option<DType> {
    let name = text.rsplit('.').next()?.to_ascii_lowercase();
    let name = match name.as_str() {
        "int1" => "i1",
        "float8e4nv" => "fp8e4nv",
        "float8e5" => "fp8e5",
        other => other,
    };
    DType::from_name(name).or_else(|| DType::ALL.into_iter().find(|&it| numpy_name(it) == name))
}

/// What a key calls a dtype.
pub fn numpy_name(dtype: DType) -> &'static str {
    use DType::*;
    match dtype {
        Bool => "bool",
        I8 => "int8",
        I16 => "int16",
        I32 => "int32",
        I64 => "int64",
        U8 => "uint8",
        U16 => "uint16",
        U32 => "uint32",
        U64 => "uint64",
        F8E4M3 => "float8_e4m3fn",
        F8E5M2 => "float8_e5m2",
        F16 => "float16",
        BF16 => "bfloat16",
        F32 => "float32",
        F64 => "float64",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_values_count() {
        let canonical = |text| Meaning::of(text).canonical();
        for (a, b) in [
            ("n=4096, x=*float32", " x = *fp32 ,n=4_096,"),
            ("B=2", "B: 2, num_warps: 4, num_ctas: 1, num_stages: 3, maxnreg: None"),
            ("B=(1), T=tl.float16, M='a,b'", r#"{"T": fp16, "M": "a,b", "B": [1,]}"#),
            ("eps=1e-05, on=True, s=1.0", "Config(on=true, eps=0.00001, s=1)"),
            ("F=JITFunction(nets.relu), x=array[2, 3]", "F=relu, x=array[2,3]"),
        ] {
            assert_eq!(canonical(a), canonical(b), "{a}");
        }
        for (a, b) in [
            ("B=2", "B=2, num_warps=8"),
            ("B=2", "B=2 #1"),
            ("M='a b'", "M='ab'"),
            ("n=4", "n='4'"),
            ("t=((1, 2), 3)", "t=(1, (2, 3))"),
            ("n=9007199254740993", "n=9007199254740992"),
        ] {
            assert_ne!(canonical(a), canonical(b), "{a}");
        }
    }
}
