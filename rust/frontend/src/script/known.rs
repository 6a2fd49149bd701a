//! The functions that host code can call and kernels cannot.

use std::cmp::Ordering;
use std::sync::Arc;

use ruff_python_ast::Operator;
use tilecall_ir::Comparison;

use super::bindings::Bound;
use super::calls::{apply, count_items, host_error};
use super::decorators;
use super::dictionary::{Dictionary, Items, config, items_of};
use super::reason::Reason;
use super::values::{Partial, Plain, downcast, host, within_limits};
use crate::eval::Arguments;
use crate::object::Object;
use crate::syntax::Passing;
use crate::{Constant, HostError, HostObject, Scope, Sequence, fold, limits};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Known {
    Jit,
    Autotune,
    /// What `autotune(...)` is: it takes the kernel, and those arguments by name.
    Autotuned,
    Heuristics,
    /// What `heuristics(...)` is, as `Autotuned` is for `autotune(...)`.
    WithHeuristics,
    ConstexprFunction,
    Config,
    Dict,
    /// What `{key: value, ...}` is rewritten to call, on its keys and values in turn. The key of
    /// `**other` is [`Known::Dict`].
    DictLiteral,
    /// What `f(a, **b)` is rewritten to call: on `f`, `(a,)` and a dict for each keyword or `**`.
    Apply,
    Product,
    Sorted,
    Sum,
    Partial,
    /// `functools.cache` and `lru_cache`, with or without arguments.
    Cache,
    /// What `functools.wraps(f)` is.
    Wraps,
    /// A function that only writes a message.
    Log,
    Enum,
    IntEnum,
    Tensor,
}

impl Known {
    pub fn in_builtins(name: &str) -> Option<Self> {
        Some(match name {
            "dict" => Self::Dict,
            "print" => Self::Log,
            "sorted" => Self::Sorted,
            "sum" => Self::Sum,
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

    /// Whether it can do without the values of some keywords, or only hands them on.
    pub fn takes_unknown_keywords(self) -> bool {
        use Known::*;
        matches!(self, Jit | Autotune | Autotuned | Dict | Partial)
    }

    fn result(self, args: &[Constant], keywords: &[(String, Constant)]) -> Bound {
        let partial = |callee: Constant, args: &[Constant], keywords: Items| {
            host(Partial { callee, args: args.to_vec(), keywords })
        };
        Ok(match (self, args) {
            (Self::Jit, []) => partial(host(self), &[], keywords.to_vec()),
            (Self::Jit, [function]) => decorators::jit(function, keywords)?,
            (Self::Autotune, _) => {
                let named = bind("autotune", decorators::AUTOTUNE_PARAMETERS, args, keywords)?;
                partial(host(Self::Autotuned), &[], named)
            }
            (Self::Autotuned, [kernel]) => decorators::autotune(kernel, keywords)?,
            (Self::Heuristics, _) => {
                let named = bind("heuristics", "values", args, keywords)?;
                partial(host(Self::WithHeuristics), &[], named)
            }
            (Self::WithHeuristics, [kernel]) => decorators::heuristics(kernel, keywords)?,
            (Self::ConstexprFunction | Self::Cache | Self::Wraps, [function])
                if let Some(plain) = downcast::<Plain>(function) =>
            {
                host(Plain { is_cached: plain.is_cached || self == Self::Cache, ..plain.clone() })
            }
            (Self::Cache, [] | [Constant::None | Constant::Int(_)]) => host(self),
            (Self::Partial, [callee, args @ ..]) => {
                partial(callee.clone(), args, keywords.to_vec())
            }
            (Self::Log, _) => Constant::None,
            (Self::Config, _) => host(config(args, keywords)?),
            (Self::Dict, [] | [_]) => {
                let base = args.first().map(pairs).transpose()?.unwrap_or_default();
                host(Dictionary::from_items(base.into_iter().chain(keywords.to_vec())))
            }
            (Self::DictLiteral, _) => {
                let items = args.chunks(2).map(|pair| match pair {
                    [Constant::Str(key), value] => Ok(vec![(key.clone(), value.clone())]),
                    [key, other] if downcast(key) == Some(&Self::Dict) => items_of(other),
                    _ => Err(STRING_KEYS.into()),
                });
                host(Dictionary::from_items(items.collect::<Result<Vec<_>, _>>()?.concat()))
            }
            (Self::Apply, [callee, Constant::Tuple(args), dicts @ ..]) => {
                let dicts = dicts.iter().map(items_of).collect::<Result<Vec<_>, _>>()?;
                apply(callee, args, &dicts.concat())?
            }
            (Self::Product, _) if keywords.is_empty() => product(args)?,
            (Self::Sorted, [only])
                if let Some(items) = only.items()
                    && keywords.is_empty() =>
            {
                sorted(items)?
            }
            (Self::Sum, [only])
                if let Some(items) = only.items()
                    && keywords.is_empty() =>
            {
                sum(items)?
            }
            _ => return Err(format!("this call of `{}` needs Python", self.describe()).into()),
        })
    }
}

impl HostObject for Known {
    fn describe(&self) -> String {
        format!("{self:?}").to_lowercase()
    }

    fn call(
        &self,
        args: &[Constant],
        keywords: &[(String, Constant)],
    ) -> Result<Constant, HostError> {
        self.result(args, keywords).and_then(within_limits).map_err(host_error)
    }

    fn has_instance(&self, instance: &Constant) -> Result<Option<bool>, HostError> {
        Ok(match (self, instance) {
            (Self::Dict, _) => Some(items_of(instance).is_ok()),
            // A call's arrays stand for PyTorch's tensors.
            (Self::Tensor, Constant::Host(object)) => Some(object.attribute("numel")?.is_some()),
            (Self::Tensor, _) => Some(false),
            _ => None,
        })
    }

    fn equals(&self, other: &Constant) -> Result<bool, HostError> {
        Ok(downcast(other) == Some(self))
    }
}

/// A scope, with the builtins that only host code has.
pub struct WithBuiltins(pub Arc<dyn Scope>);

impl Scope for WithBuiltins {
    fn lookup(&self, name: &str) -> Result<Option<Constant>, HostError> {
        Ok(self.0.lookup(name)?.or_else(|| Known::in_builtins(name).map(host)))
    }

    fn names(&self) -> Vec<String> {
        self.0.names()
    }
}

/// Each of the `parameters`, with its argument. One that ends in `=` is `None` if it is not given.
pub fn bind(
    function: &str,
    parameters: &str,
    args: &[Constant],
    keywords: &[(String, Constant)],
) -> Result<Items, Reason> {
    let declared = parameters.split_whitespace();
    let signature =
        Vec::from_iter(declared.clone().map(|it| (it.trim_end_matches('='), Passing::Either)));
    let given = arguments(args, keywords)?.bind(function, &signature)?;
    let named = declared.zip(&signature).zip(given).map(|((declared, &(name, _)), given)| {
        let default = declared.ends_with('=').then_some(Constant::None);
        let value = given.as_ref().and_then(Object::to_constant).or(default);
        Ok((name.to_owned(), value.ok_or_else(|| Arguments::missing(function, name, &signature))?))
    });
    named.collect()
}

pub fn arguments(args: &[Constant], keywords: &[(String, Constant)]) -> Result<Arguments, Reason> {
    let keyword = |(name, value): &(String, _)| Ok((name.clone(), Object::from_constant(value)?));
    Ok(Arguments {
        positional: args.iter().map(Object::from_constant).collect::<Result<_, _>>()?,
        keywords: keywords.iter().map(keyword).collect::<Result<_, Reason>>()?,
    })
}

const STRING_KEYS: &str = "the keys of a dict must be strings";

/// What `dict` takes.
fn pairs(value: &Constant) -> Result<Items, Reason> {
    let Some(items) = value.items() else { return items_of(value) };
    let pair = |item: &Constant| match item.items() {
        Some([Constant::Str(key), value]) => Ok((key.clone(), value.clone())),
        _ => Err(STRING_KEYS.into()),
    };
    items.iter().map(pair).collect()
}

/// Only of integers: Python adds floats with a compensation that depends on its release.
fn sum(items: &[Constant]) -> Bound {
    let mut total = Object::Int(0);
    for item in items {
        let next = fold::binary(Operator::Add, &total, &Object::from_constant(item)?)?;
        total = next.filter(|it| it.as_int().is_some()).ok_or("this `sum` needs Python")?;
    }
    Ok(total.to_constant().expect("it is an integer"))
}

fn sorted(items: &[Constant]) -> Bound {
    let mut sorted: Vec<(Object, Constant)> = Vec::new();
    count_items(items.len() * items.len() / 64);
    for item in items {
        let (object, mut is_ordered) = (Object::from_constant(item)?, true);
        let position = sorted.binary_search_by(|(other, _)| {
            let holds = |comparison| fold::compare(comparison, other, &object).ok().flatten();
            match (holds(Comparison::Le), holds(Comparison::Gt)) {
                (Some(true), _) => Ordering::Less,
                (_, greater) => {
                    is_ordered &= greater == Some(true);
                    Ordering::Greater
                }
            }
        });
        if !is_ordered {
            return Err("the items of `sorted` have no order".into());
        }
        sorted.insert(position.unwrap_or_else(|at| at), (object, item.clone()));
    }
    Ok(Constant::list(sorted.into_iter().map(|(_, item)| item).collect()))
}

fn product(factors: &[Constant]) -> Bound {
    let mut rows = vec![Vec::new()];
    for (done, factor) in factors.iter().enumerate() {
        let Some(items) = factor.items() else {
            return Err("`product` takes only lists and tuples without Python".into());
        };
        if rows.len() * items.len() * (done + 1) > limits::TUPLE_ITEMS {
            return Err(Object::tuple_too_large().into());
        }
        let longer =
            |row: &Vec<Constant>, item: &Constant| [&row[..], std::slice::from_ref(item)].concat();
        rows = rows.iter().flat_map(|row| items.iter().map(|item| longer(row, item))).collect();
    }
    Ok(Constant::Sequence(Sequence::Iterator, rows.into_iter().map(Constant::Tuple).collect()))
}
