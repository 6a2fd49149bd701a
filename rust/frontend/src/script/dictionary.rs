//! Dicts and configurations.

use tilecall_ir::{DEFAULT_STAGES, DEFAULT_WARPS};

use super::bindings::Bound;
use super::reason::{KEY_ERROR, Reason};
use super::values::{downcast, host, known, method};
use crate::{Constant, HostError, HostObject, Sequence};

const CONFIG_PARAMETERS: [&str; 5] = ["kwargs", "num_warps", "num_stages", "num_ctas", "maxnreg"];

pub type Items = Vec<(String, Constant)>;

/// A dict with strings for keys, or a `Config`, whose options count among its items.
#[derive(Clone)]
pub struct Dictionary {
    pub items: Items,
    /// For a `Config`, how many items come before its options.
    pub kwargs: Option<usize>,
}

/// A Python dict, as a heuristic takes its arguments.
pub fn dictionary(items: Vec<(String, Constant)>) -> Constant {
    host(Dictionary { items, kwargs: None })
}

impl Dictionary {
    pub fn get(&self, key: &str) -> Option<&Constant> {
        self.items.iter().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    pub fn from_items(items: impl IntoIterator<Item = (String, Constant)>) -> Self {
        let mut dictionary = Self { items: Vec::new(), kwargs: None };
        for (key, value) in items {
            match dictionary.items.iter_mut().find(|(name, _)| *name == key) {
                Some(earlier) => earlier.1 = value,
                None => dictionary.items.push((key, value)),
            }
        }
        dictionary
    }

    fn call_method(&self, name: &str, args: &[Constant]) -> Bound {
        let found = if let [Constant::Str(key), ..] = args { self.get(key) } else { None };
        let each = |item: fn(Constant, &Constant) -> Bound| {
            let items = self.items.iter().map(|(key, value)| item(key.as_str().into(), value));
            items.collect::<Result<_, _>>().map(|items| Constant::Sequence(Sequence::View, items))
        };
        match (name, args) {
            ("__getitem__", [Constant::Str(key)]) => known(found.ok_or_else(|| {
                Reason::raising(KEY_ERROR, format!("there is no value for `{key}`"))
            })?),
            ("__contains__", [_]) => Ok(found.is_some().into()),
            ("get", [_] | [_, _]) => known(found.or(args.get(1)).unwrap_or(&Constant::None)),
            ("copy", []) => Ok(host(self.clone())),
            ("keys", []) => each(|key, _| Ok(key)),
            ("values", []) => each(|_, value| known(value)),
            ("items", []) => each(|key, value| Ok(Constant::Tuple(vec![key, known(value)?]))),
            _ => Err(format!("a dict's `{name}` cannot take these arguments").into()),
        }
    }
}

impl HostObject for Dictionary {
    fn describe(&self) -> String {
        if self.kwargs.is_some() { "a Config" } else { "a dict" }.into()
    }

    fn attribute(&self, name: &str) -> Result<Option<Constant>, HostError> {
        const METHODS: [&str; 7] =
            ["__getitem__", "__contains__", "copy", "get", "keys", "values", "items"];
        if let Some(kwargs) = self.kwargs {
            return Ok(match name {
                "kwargs" => Some(dictionary(self.items[..kwargs].to_vec())),
                _ if CONFIG_PARAMETERS.contains(&name) => {
                    Some(self.get(name).cloned().unwrap_or(Constant::None))
                }
                _ => None,
            });
        }
        Ok(METHODS.into_iter().find(|own| *own == name).map(|name| {
            let dictionary = self.clone();
            method(name, move |args| dictionary.call_method(name, args))
        }))
    }

    fn equals(&self, other: &Constant) -> Result<bool, HostError> {
        match downcast::<Self>(other) {
            Some(_) => Err("dicts cannot be compared without Python".into()),
            None => Ok(false),
        }
    }

    fn is_true(&self) -> Result<bool, HostError> {
        Ok(self.kwargs.is_some() || !self.items.is_empty())
    }
}

/// A call of `Config`.
pub fn config(args: &[Constant], keywords: &[(String, Constant)]) -> Result<Dictionary, Reason> {
    let mut items: Items = Vec::new();
    let defaults = [("num_warps", DEFAULT_WARPS), ("num_stages", DEFAULT_STAGES), ("num_ctas", 1)];
    let mut options =
        Items::from(defaults.map(|(name, value)| (name.to_owned(), Constant::Int(value.into()))));
    let names = CONFIG_PARAMETERS.into_iter().chain(std::iter::repeat("pre_hook"));
    let keywords = keywords.iter().map(|(name, value)| (name.as_str(), value));
    for (name, value) in names.zip(args).chain(keywords) {
        match (name, downcast::<Dictionary>(value)) {
            _ if matches!(value, Constant::None) => {}
            ("kwargs", Some(values)) => items.clone_from(&values.items),
            _ if CONFIG_PARAMETERS[1..].contains(&name) => {
                options.push((name.into(), value.clone()))
            }
            _ => return Err(format!("the `{name}` of a `Config` needs Python").into()),
        }
    }
    items.iter().try_for_each(|(_, value)| known(value).map(drop))?;
    options.retain(|(name, _)| items.iter().all(|(own, _)| own != name));
    let kwargs = Some(items.len());
    Ok(Dictionary { kwargs, ..Dictionary::from_items(items.into_iter().chain(options)) })
}

pub fn items_of(dict: &Constant) -> Result<Items, Reason> {
    let dict = downcast::<Dictionary>(dict).filter(|it| it.kwargs.is_none());
    Ok(dict.ok_or("a dict is needed here")?.items.clone())
}
