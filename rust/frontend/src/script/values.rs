//! The values that host code has and kernels lack.

use std::any::Any;
use std::sync::Arc;

use super::calls;
use super::decorators::Decorated;
use crate::object::Object;
use crate::{Constant, Function, HostError, HostObject, fold, limits};

const CONFIG_PARAMETERS: [&str; 5] = ["kwargs", "num_warps", "num_stages", "num_ctas", "maxnreg"];

pub type Items = Vec<(String, Constant)>;

/// A dict with strings for keys, or a `Config`, whose options count among its items.
#[derive(Clone)]
pub struct Dictionary {
    pub items: Items,
    /// For a `Config`, how many items come before its options.
    pub kwargs: Option<usize>,
}

/// A function or a lambda that is not marked `jit`.
pub struct Plain {
    pub function: Function,
    pub is_lambda: bool,
}

/// What host code may take from `tilecall`, `itertools` or Python's builtins, beside the language.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Known {
    Jit,
    Autotune,
    Heuristics,
    ConstexprFunction,
    Config,
    Dict,
    /// What `{key: value, ...}` is rewritten to call, on its keys and values in turn. The key of
    /// `**other` is [`Known::Dict`].
    DictLiteral,
    Product,
    Zip,
    Enumerate,
}

type Body = dyn Fn(&[Constant]) -> Result<Constant, String> + Send + Sync;

struct Method(String, Box<Body>);

/// A Python dict, as a heuristic takes its arguments.
pub fn dictionary(items: Vec<(String, Constant)>) -> Constant {
    host(Dictionary { items, kwargs: None })
}

/// A function of the host's, which takes no keywords.
pub fn method(
    name: &str,
    body: impl Fn(&[Constant]) -> Result<Constant, String> + Send + Sync + 'static,
) -> Constant {
    host(Method(name.to_owned(), Box::new(body)))
}

pub fn host(object: impl HostObject) -> Constant {
    Constant::Host(Arc::new(object))
}

pub fn downcast<T: HostObject>(value: &Constant) -> Option<&T> {
    let Constant::Host(object) = value else { return None };
    (&**object as &dyn Any).downcast_ref()
}

/// The same value, with `change` applied to each function in it.
pub fn map_functions(value: &Constant, change: &dyn Fn(&Function) -> Function) -> Constant {
    if let Constant::Function(function) = value {
        change(function).into()
    } else if let Constant::Tuple(items) = value {
        Constant::Tuple(items.iter().map(|item| map_functions(item, change)).collect())
    } else if let Some(&Plain { ref function, is_lambda }) = downcast(value) {
        host(Plain { function: change(function), is_lambda })
    } else if let Some(&Dictionary { ref items, kwargs }) = downcast(value) {
        host(Dictionary { items: map_items(items, change), kwargs })
    } else if let Some(kernel) = downcast::<Decorated>(value) {
        host(kernel.map_functions(change))
    } else {
        value.clone()
    }
}

pub fn map_items(items: &Items, change: &dyn Fn(&Function) -> Function) -> Items {
    items.iter().map(|(name, item)| (name.clone(), map_functions(item, change))).collect()
}

pub fn is_true(value: &Constant) -> Result<bool, String> {
    let truth = Object::from_constant(value).and_then(|object| fold::truth(&object));
    Ok(truth.map_err(|error| error.message().to_owned())? == Some(true))
}

/// Counts what `value` holds against `room`, through dicts and defaults as well as tuples.
fn fits(value: &Constant, depth: usize, room: &mut usize) -> bool {
    let Some(left) = room.checked_sub(1).filter(|_| depth < limits::TUPLE_DEPTH) else {
        return false;
    };
    *room = left;
    match (value, downcast::<Dictionary>(value)) {
        (Constant::Tuple(items), _) => items.iter().all(|item| fits(item, depth + 1, room)),
        (_, Some(dict)) => dict.items.iter().all(|(_, item)| fits(item, depth + 1, room)),
        _ => {
            let plain = || Some(downcast::<Plain>(value)?.function.clone());
            let function = plain().or_else(|| Some(Decorated::of(value)?.function));
            let defaults = function.iter().flat_map(|function| function.defaults.iter());
            defaults.flat_map(|(_, default)| default).all(|item| fits(item, depth + 1, room))
        }
    }
}

pub fn within_limits(value: Constant) -> Result<Constant, String> {
    match fits(&value, 0, &mut { limits::TUPLE_ITEMS }) {
        true => Ok(value),
        false => Err(Object::tuple_too_large().message().to_owned()),
    }
}

impl Dictionary {
    pub fn get(&self, key: &str) -> Option<&Constant> {
        self.items.iter().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    fn from_items(items: impl IntoIterator<Item = (String, Constant)>) -> Self {
        let mut dictionary = Self { items: Vec::new(), kwargs: None };
        for (key, value) in items {
            match dictionary.items.iter_mut().find(|(name, _)| *name == key) {
                Some(earlier) => earlier.1 = value,
                None => dictionary.items.push((key, value)),
            }
        }
        dictionary
    }

    fn call_method(&self, name: &str, args: &[Constant]) -> Result<Constant, String> {
        let found = if let [Constant::Str(key), ..] = args { self.get(key) } else { None };
        let each = |item: fn(Constant, Constant) -> Constant| {
            let items = self.items.iter();
            Constant::Tuple(items.map(|(k, v)| item(k.as_str().into(), v.clone())).collect())
        };
        match (name, args) {
            ("__getitem__", [Constant::Str(key)]) => {
                found.cloned().ok_or_else(|| format!("there is no value for `{key}`"))
            }
            ("__contains__", [_]) => Ok(found.is_some().into()),
            ("get", [_] | [_, _]) => Ok(found.or(args.get(1)).cloned().unwrap_or(Constant::None)),
            ("keys", []) => Ok(each(|key, _| key)),
            ("values", []) => Ok(each(|_, value| value)),
            ("items", []) => Ok(each(|key, value| Constant::Tuple(vec![key, value]))),
            _ => Err(format!("a dict's `{name}` cannot take these arguments")),
        }
    }
}

impl HostObject for Dictionary {
    fn describe(&self) -> String {
        if self.kwargs.is_some() { "a Config" } else { "a dict" }.into()
    }

    fn attribute(&self, name: &str) -> Result<Option<Constant>, HostError> {
        const METHODS: [&str; 6] =
            ["__getitem__", "__contains__", "get", "keys", "values", "items"];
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

impl HostObject for Plain {
    fn describe(&self) -> String {
        self.function.name()
    }

    fn attribute(&self, _: &str) -> Result<Option<Constant>, HostError> {
        Ok(None)
    }

    fn call(
        &self,
        args: &[Constant],
        keywords: &[(String, Constant)],
    ) -> Result<Constant, HostError> {
        Ok(calls::call(&self.function, args, keywords)?)
    }

    fn function(&self) -> Result<Option<Function>, HostError> {
        Ok(self.is_lambda.then(|| self.function.clone()))
    }

    fn equals(&self, other: &Constant) -> Result<bool, HostError> {
        Ok(downcast::<Self>(other).is_some_and(|other| other.function == self.function))
    }
}

impl HostObject for Method {
    fn describe(&self) -> String {
        self.0.clone()
    }

    fn attribute(&self, _: &str) -> Result<Option<Constant>, HostError> {
        Ok(None)
    }

    fn call(
        &self,
        args: &[Constant],
        keywords: &[(String, Constant)],
    ) -> Result<Constant, HostError> {
        match keywords {
            [] => Ok(self.1(args)?),
            _ => Err(format!("`{}` takes no keywords", self.0).into()),
        }
    }

    fn equals(&self, _: &Constant) -> Result<bool, HostError> {
        Ok(false)
    }
}

impl Known {
    pub fn in_builtins(name: &str) -> Option<Self> {
        Some(match name {
            "dict" => Self::Dict,
            "zip" => Self::Zip,
            "enumerate" => Self::Enumerate,
            _ => return None,
        })
    }

    pub fn in_tilecall(name: &str) -> Option<Self> {
        Some(match name {
            "jit" => Self::Jit,
            "autotune" => Self::Autotune,
            "heuristics" => Self::Heuristics,
            "constexpr_function" => Self::ConstexprFunction,
            "Config" => Self::Config,
            _ => return None,
        })
    }
}

impl HostObject for Known {
    fn describe(&self) -> String {
        format!("{self:?}").to_lowercase()
    }

    fn attribute(&self, _: &str) -> Result<Option<Constant>, HostError> {
        Ok(None)
    }

    fn call(
        &self,
        args: &[Constant],
        keywords: &[(String, Constant)],
    ) -> Result<Constant, HostError> {
        let value = match (self, args) {
            (Self::Config, _) => host(config(args, keywords)?),
            (Self::Dict, [] | [_]) => {
                let base = args.first().map(items_of).transpose()?.unwrap_or_default();
                host(Dictionary::from_items(base.into_iter().chain(keywords.to_vec())))
            }
            (Self::DictLiteral, _) => {
                let items = args.chunks(2).map(|pair| match pair {
                    [Constant::Str(key), value] => Ok(vec![(key.clone(), value.clone())]),
                    [key, other] if downcast(key) == Some(&Self::Dict) => items_of(other),
                    _ => Err("the keys of a dict must be strings".into()),
                });
                host(Dictionary::from_items(items.collect::<Result<Vec<_>, _>>()?.concat()))
            }
            (Self::Zip, _) if keywords.is_empty() => zip(args)?,
            (Self::Enumerate, [all @ Constant::Tuple(items)]) if keywords.is_empty() => {
                let positions = (0..items.len() as i128).map(Constant::Int).collect();
                zip(&[Constant::Tuple(positions), all.clone()])?
            }
            (Self::Product, _) if keywords.is_empty() => product(args)?,
            _ => return Err(format!("this call of `{}` needs Python", self.describe()).into()),
        };
        Ok(within_limits(value)?)
    }

    fn equals(&self, other: &Constant) -> Result<bool, HostError> {
        Ok(downcast(other) == Some(self))
    }
}

fn config(args: &[Constant], keywords: &[(String, Constant)]) -> Result<Dictionary, String> {
    let mut items: Items = Vec::new();
    let defaults = [("num_warps", 4), ("num_stages", 3), ("num_ctas", 1)];
    let mut options = Items::from(defaults.map(|(name, value)| (name.to_owned(), value.into())));
    let names = CONFIG_PARAMETERS.into_iter().chain(std::iter::repeat("pre_hook"));
    let keywords = keywords.iter().map(|(name, value)| (name.as_str(), value));
    for (name, value) in names.zip(args).chain(keywords) {
        match (name, downcast::<Dictionary>(value)) {
            _ if matches!(value, Constant::None) => {}
            ("kwargs", Some(values)) => items.clone_from(&values.items),
            _ if CONFIG_PARAMETERS[1..].contains(&name) => {
                options.push((name.into(), value.clone()))
            }
            _ => return Err(format!("the `{name}` of a `Config` needs Python")),
        }
    }
    options.retain(|(name, _)| items.iter().all(|(own, _)| own != name));
    let kwargs = Some(items.len());
    Ok(Dictionary { kwargs, ..Dictionary::from_items(items.into_iter().chain(options)) })
}

fn items_of(dict: &Constant) -> Result<Items, String> {
    let dict = downcast::<Dictionary>(dict).filter(|it| it.kwargs.is_none());
    Ok(dict.ok_or("only a dict can be merged into one without Python")?.items.clone())
}

fn zip(columns: &[Constant]) -> Result<Constant, String> {
    let columns = columns.iter().map(|column| match column {
        Constant::Tuple(items) => Ok(items),
        _ => Err("`zip` takes only lists and tuples without Python"),
    });
    let columns = columns.collect::<Result<Vec<_>, _>>()?;
    let row = |at: usize| Constant::Tuple(columns.iter().map(|it| it[at].clone()).collect());
    Ok(Constant::Tuple(
        (0..columns.iter().map(|it| it.len()).min().unwrap_or(0)).map(row).collect(),
    ))
}

fn product(factors: &[Constant]) -> Result<Constant, String> {
    let mut rows = vec![Vec::new()];
    for (done, factor) in factors.iter().enumerate() {
        let Constant::Tuple(items) = factor else {
            return Err("`product` takes only lists and tuples without Python".into());
        };
        if rows.len() * items.len() * (done + 1) > limits::TUPLE_ITEMS {
            return Err(Object::tuple_too_large().message().to_owned());
        }
        let longer =
            |row: &Vec<Constant>, item: &Constant| [&row[..], std::slice::from_ref(item)].concat();
        rows = rows.iter().flat_map(|row| items.iter().map(|item| longer(row, item))).collect();
    }
    Ok(Constant::Tuple(rows.into_iter().map(Constant::Tuple).collect()))
}
