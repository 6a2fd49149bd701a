//! Constant strings: their methods, and `%`. Kernels build assembly and messages with them.

use super::{BuiltinCall, Table};
use crate::error::Result;
use crate::eval::{Arguments, Evaluator};
use crate::object::Object;
use crate::{Error, Sequence, format};

pub const METHODS: Table = &[
    ("lower(self)", |c| Object::string(&c.string("self")?.to_lowercase())),
    ("upper(self)", |c| Object::string(&c.string("self")?.to_uppercase())),
    ("strip(self)", |c| Object::string(c.string("self")?.trim())),
    ("split(self, sep)", |c| {
        let (text, separator) = (c.string("self")?, c.string("sep")?);
        if separator.is_empty() {
            return Err(c.wrong("sep", "some text", "index the string to get its letters"));
        }
        c.sequence(
            Sequence::List,
            text.split(&separator).map(|part| Object::Str(part.into())).collect(),
        )
    }),
    ("join(self, items)", join),
    ("replace(self, old, new)", |c| {
        let (text, old, new) = (c.string("self")?, c.string("old")?, c.string("new")?);
        // Charged first, since the result may be far longer than any string is allowed to be.
        c.charge(text.matches(&old).count() * new.len())?;
        Object::string(&text.replace(&old, &new))
    }),
    ("find(self, sub)", |c| {
        let text = c.string("self")?;
        let found = text.find(&c.string("sub")?);
        Ok(Object::Int(found.map_or(-1, |byte| text[..byte].chars().count() as i128)))
    }),
    ("count(self, sub)", |c| {
        Ok(Object::Int(c.string("self")?.matches(&c.string("sub")?).count() as i128))
    }),
    ("startswith(self, prefix)", |c| has_affix(c, "prefix", |text, part| text.starts_with(part))),
    ("endswith(self, suffix)", |c| has_affix(c, "suffix", |text, part| text.ends_with(part))),
];

/// The strings among `items`, which are the argument `parameter`.
fn strings(call: &BuiltinCall, parameter: &str, items: &[Object]) -> Result<Vec<String>> {
    let text = |item: &Object| match item {
        Object::Str(text) => Ok(text.to_string()),
        _ => Err(call.wrong_item(parameter, item, "strings", "convert constants with `str`")),
    };
    items.iter().map(text).collect()
}

fn join(call: &mut BuiltinCall) -> Result<Object> {
    let separator = call.string("self")?;
    let items = call.get("items");
    let items = call.iterate(&items)?;
    call.charge(items.len() * separator.len())?;
    Object::string(&strings(call, "items", &items)?.join(&separator))
}

fn has_affix(
    call: &mut BuiltinCall,
    parameter: &str,
    has: fn(&str, &str) -> bool,
) -> Result<Object> {
    let text = call.string("self")?;
    let affixes = strings(call, parameter, call.get(parameter).one_or_many())?;
    Ok(Object::Bool(affixes.iter().any(|affix| has(&text, affix))))
}

/// Adds `value` to `text`, as `{:spec}` shows it, or `{!r}` if it is `quoted`.
fn append(
    evaluator: &mut Evaluator,
    text: &mut String,
    value: &Object,
    quoted: bool,
    spec: &str,
) -> Result<()> {
    if !value.values().is_empty() {
        let message = format!("cannot put {} in a string", evaluator.ir.describe(value));
        return Err(Error::invalid(message, "print run-time values with `tl.device_print`"));
    }
    evaluator.charge(value.weight())?;
    let kernel = &evaluator.ir.kernel;
    text.push_str(&match (spec, quoted) {
        ("", true) => format::repr(kernel, value),
        ("" | "s", false) => format::str(kernel, value),
        (_, true) => format::with_spec(&Object::string(&format::repr(kernel, value))?, spec)?,
        (_, false) => format::with_spec(value, spec)?,
    });
    Object::string(text).map(drop)
}

/// `str.format`. The first argument is the template.
pub fn format(evaluator: &mut Evaluator, mut given: Arguments) -> Result<Object> {
    let template = format::str(&evaluator.ir.kernel, &given.positional.remove(0));
    let mut text = String::new();
    let mut rest = &template[..];
    let mut unnumbered = 0..;
    while let Some(at) = rest.find(['{', '}']) {
        text.push_str(&rest[..at]);
        let (brace, after) = rest[at..].split_at(1);
        if let Some(after) = after.strip_prefix(brace) {
            text.push_str(brace);
            rest = after;
            continue;
        }
        let ("{", Some((field, after))) = (brace, after.split_once('}')) else {
            let message = format!("the format string has a single `{brace}`");
            return Err(Error::invalid(message, "write a literal brace twice"));
        };
        let (name, spec) = field.split_once(':').unwrap_or((field, ""));
        let (name, quoted) = match name.strip_suffix("!r") {
            Some(name) => (name, true),
            None => (name.strip_suffix("!s").filter(|_| spec.is_empty()).unwrap_or(name), false),
        };
        let position: Option<usize> =
            if name.is_empty() { unnumbered.next() } else { name.parse().ok() };
        let value = match position {
            Some(position) => given.positional.get(position),
            None => given.keywords.iter().find(|(own, _)| own == name).map(|(_, value)| value),
        };
        let value = value.ok_or_else(|| {
            let message = format!("`format` has no argument for the field `{{{field}}}`");
            Error::invalid(message, "a field holds a position, a keyword or nothing")
        })?;
        append(evaluator, &mut text, value, quoted, spec)?;
        rest = after;
    }
    Object::string(&(text + rest))
}

/// `template % values`
pub fn percent(evaluator: &mut Evaluator, template: &str, values: &Object) -> Result<Object> {
    let miscounted = |how: &str| {
        let message = format!("`%` got too {how} values for the format string");
        Error::invalid(message, "give one for each field, and write a literal `%` twice")
    };
    let mut text = String::new();
    let mut rest = template;
    let is_list = values.kind().is_some();
    let mut values =
        if is_list { std::slice::from_ref(values) } else { values.one_or_many() }.iter();
    while let Some((literal, after)) = rest.split_once('%') {
        text.push_str(literal);
        let mut tail = after.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.').chars();
        let layout = &after[..after.len() - tail.as_str().len()];
        let kind = tail.next();
        rest = tail.as_str();
        let spec = match (layout, kind) {
            ("", Some('%')) => {
                text.push('%');
                continue;
            }
            ("", Some('s' | 'r')) => String::new(),
            (_, Some('f')) => format!("{layout}f"),
            (_, Some(kind @ ('d' | 'x' | 'X'))) if !layout.contains('.') => {
                format!("{layout}{kind}")
            }
            _ => {
                let field = &after[..after.len() - rest.len()];
                let remedy = "use `%s` or `%r`, or `%d`, `%x`, `%X` or `%f` with a width";
                return Err(Error::unsupported(format_args!("the format `%{field}`"), remedy));
            }
        };
        let value = values.next().ok_or_else(|| miscounted("few"))?;
        append(evaluator, &mut text, value, kind == Some('r'), &spec)?;
    }
    if values.next().is_some() {
        return Err(miscounted("many"));
    }
    Object::string(&(text + rest))
}
