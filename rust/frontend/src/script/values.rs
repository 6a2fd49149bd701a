//! Functions of the host, and what applies to any of its values.

use std::any::Any;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::bindings::Bound;
use super::calls::{self, apply, host_error};
use super::decorators::Decorated;
use super::definitions::Context;
use super::dictionary::{Dictionary, Items};
use super::enums::Enumeration;
use super::reason::Reason;
use crate::object::Object;
use crate::{Constant, Function, HostError, HostObject, fold, limits};

/// A function or a lambda that is not marked `jit`.
#[derive(Clone)]
pub struct Plain {
    pub function: Function,
    pub is_lambda: bool,
    /// Whether Python would give the same object from each call.
    pub is_cached: bool,
    /// The variables that it reads of the call that made it, which no longer change.
    pub captured: Items,
    pub context: Arc<Context>,
}

/// A function with its first arguments.
pub struct Partial {
    pub callee: Constant,
    pub args: Vec<Constant>,
    pub keywords: Items,
}

/// Stands for an item of a dict, or a keyword argument, that has no value and may never be needed.
/// It must not reach an expression, where it would pass for an object that is not `None`.
struct Unknown(Reason);

/// An object of which only these attributes are known.
struct Record(&'static str, Vec<(&'static str, Constant)>);

type Body = dyn Fn(&[Constant]) -> Bound + Send + Sync;

struct Method(String, Box<Body>);

/// A function of the host's, which takes no keywords.
pub fn method(name: &str, body: impl Fn(&[Constant]) -> Bound + Send + Sync + 'static) -> Constant {
    host(Method(name.to_owned(), Box::new(body)))
}

pub fn record(
    description: &'static str,
    attributes: impl IntoIterator<Item = (&'static str, Constant)>,
) -> Constant {
    host(Record(description, attributes.into_iter().collect()))
}

pub fn unknown(reason: Reason) -> Constant {
    host(Unknown(Reason { exception: None, ..reason }))
}

/// The value, unless it is [`unknown`].
pub fn known(value: &Constant) -> Bound {
    downcast(value).map_or_else(|| Ok(value.clone()), |Unknown(reason)| Err(reason.clone()))
}

pub fn host(object: impl HostObject) -> Constant {
    Constant::Host(Arc::new(object))
}

pub fn downcast<T: HostObject>(value: &Constant) -> Option<&T> {
    let Constant::Host(object) = value else { return None };
    (&**object as &dyn Any).downcast_ref()
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The same value, with `change` applied to each function in it.
pub fn map_functions(value: &Constant, change: &dyn Fn(&Function) -> Function) -> Constant {
    let all = |items: &[Constant]| items.iter().map(|item| map_functions(item, change)).collect();
    if let Constant::Function(function) = value {
        change(function).into()
    } else if let Some(items) = value.items() {
        value.with_items(all(items))
    } else if let Some(plain) = downcast::<Plain>(value) {
        let captured = map_items(&plain.captured, change);
        host(Plain { function: change(&plain.function), captured, ..plain.clone() })
    } else if let Some(&Dictionary { ref items, kwargs }) = downcast(value) {
        host(Dictionary { items: map_items(items, change), kwargs })
    } else if let Some(Partial { callee, args, keywords }) = downcast(value) {
        let callee = map_functions(callee, change);
        host(Partial { callee, args: all(args), keywords: map_items(keywords, change) })
    } else if let Some(class) = downcast::<Enumeration>(value) {
        let mut mapped = class.clone();
        mapped.methods = map_items(&class.methods, change);
        host(mapped)
    } else if let Some(kernel) = downcast::<Decorated>(value) {
        host(kernel.map_functions(change))
    } else {
        value.clone()
    }
}

pub fn map_items(items: &Items, change: &dyn Fn(&Function) -> Function) -> Items {
    items.iter().map(|(name, item)| (name.clone(), map_functions(item, change))).collect()
}

/// What a list, a dict or a function of the host's holds, each with its name if it has one.
pub fn parts(value: &Constant) -> Vec<(&str, &Constant)> {
    fn named(items: &Items) -> impl Iterator<Item = (&str, &Constant)> {
        items.iter().map(|(name, item)| (name.as_str(), item))
    }
    if let Some(items) = value.items() {
        items.iter().map(|item| ("", item)).collect()
    } else if let Some(Dictionary { items, .. }) = downcast(value) {
        named(items).collect()
    } else if let Some(Plain { function, captured, .. }) = downcast(value) {
        named(captured).chain(defaults(function)).collect()
    } else if let Some(Partial { callee, args, keywords }) = downcast(value) {
        [callee].into_iter().chain(args).map(|item| ("", item)).chain(named(keywords)).collect()
    } else {
        Vec::new()
    }
}

fn defaults(function: &Function) -> impl Iterator<Item = (&str, &Constant)> {
    function.defaults.iter().filter_map(|(name, it)| Some((name.as_str(), it.as_ref().ok()?)))
}

pub fn is_true(value: &Constant) -> Result<bool, Reason> {
    if value.is_lazy() {
        return Err(LAZY.into());
    }
    Ok(fold::truth(&Object::from_constant(value)?)? == Some(true))
}

pub const LAZY: &str = "an iterator or a view can be used once, and at once; make it a list";

/// The value, or a list of its items if it is an iterator or a view.
pub fn taken(value: Constant) -> Constant {
    match value {
        Constant::Sequence(_, items) => Constant::list(items),
        other => other,
    }
}

pub fn not_lazy(value: Constant) -> Bound {
    if value.is_lazy() { Err(LAZY.into()) } else { Ok(value) }
}

/// Counts what `value` holds against `room`, through dicts and defaults as well as tuples.
fn check_parts(value: &Constant, depth: usize, room: &mut usize) -> Result<(), Reason> {
    let left = room.checked_sub(1).filter(|_| depth < limits::TUPLE_DEPTH);
    let left = left.ok_or_else(Object::tuple_too_large)?;
    // Inside another value it could be used again.
    if depth > 0 && value.is_lazy() {
        return Err(LAZY.into());
    }
    *room = left;
    let kernel = Decorated::of(value);
    let inside = kernel.iter().flat_map(|it| {
        defaults(&it.function).map(|(_, default)| default).chain(it.host_functions())
    });
    let mut all = parts(value).into_iter().map(|it| it.1).chain(inside);
    all.try_for_each(|item| check_parts(item, depth + 1, room))
}

pub fn within_limits(value: Constant) -> Bound {
    check_parts(&value, 0, &mut { limits::TUPLE_ITEMS }).map(|()| value)
}

impl HostObject for Plain {
    fn describe(&self) -> String {
        self.function.name()
    }

    fn call(
        &self,
        args: &[Constant],
        keywords: &[(String, Constant)],
    ) -> Result<Constant, HostError> {
        calls::call(self, args, keywords).map_err(host_error)
    }

    fn function(&self, _: bool) -> Result<Option<Function>, HostError> {
        Ok((self.is_lambda && self.captured.is_empty()).then(|| self.function.clone()))
    }

    fn equals(&self, other: &Constant) -> Result<bool, HostError> {
        match downcast::<Self>(other).filter(|other| other.function == self.function) {
            Some(_) if !self.captured.is_empty() => Err("comparing closures needs Python".into()),
            same => Ok(same.is_some()),
        }
    }
}

impl HostObject for Partial {
    fn describe(&self) -> String {
        "a partial function".into()
    }

    fn call(
        &self,
        args: &[Constant],
        keywords: &[(String, Constant)],
    ) -> Result<Constant, HostError> {
        let keywords = Dictionary::from_items(self.keywords.iter().chain(keywords).cloned());
        apply(&self.callee, &[&self.args, args].concat(), &keywords.items).map_err(host_error)
    }

    fn equals(&self, other: &Constant) -> Result<bool, HostError> {
        match downcast::<Self>(other) {
            Some(_) => Err("comparing partial functions needs Python".into()),
            None => Ok(false),
        }
    }
}

impl HostObject for Unknown {
    fn describe(&self) -> String {
        "an unknown value".into()
    }

    fn equals(&self, _: &Constant) -> Result<bool, HostError> {
        Err(self.0.clone().into())
    }
}

impl HostObject for Record {
    fn describe(&self) -> String {
        self.0.into()
    }

    fn attribute(&self, name: &str) -> Result<Option<Constant>, HostError> {
        let found = self.1.iter().find(|(own, _)| *own == name).map(|(_, value)| value.clone());
        Ok(Some(found.ok_or_else(|| format!("`{name}` of {} needs Python", self.0))?))
    }

    fn equals(&self, other: &Constant) -> Result<bool, HostError> {
        match other {
            Constant::None => Ok(false),
            _ => Err(format!("comparing {} needs Python", self.0).into()),
        }
    }
}

impl HostObject for Method {
    fn describe(&self) -> String {
        self.0.clone()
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
