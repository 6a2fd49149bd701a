//! `os.environ`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use super::bindings::Bound;
use super::reason::{KEY_ERROR, Reason, Remedy};
use super::sources::{Sources, Time, Variables};
use super::values::{lock, method};
use crate::{Constant, HostError, HostObject};

/// A copy of the process's variables. What host code does to it never reaches the process.
#[derive(Default)]
pub struct Environment {
    /// The caller's, which skipped code does not change.
    defined: BTreeSet<String>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    values: BTreeMap<String, Result<String, Reason>>,
    /// Why any variable that is not in `values` may be set after all.
    others: Option<Reason>,
    /// The variables that no later statement gives a value. `None` stands for all.
    lost: BTreeSet<Option<String>>,
    read: BTreeSet<String>,
    changed: BTreeMap<String, Time>,
    /// When any variable may last have changed.
    any_changed: Time,
}

impl Environment {
    pub fn new(
        defined: BTreeMap<String, String>,
        inherited: BTreeMap<String, Option<String>>,
    ) -> Self {
        let text = |(name, value): (_, Option<_>)| (name, value.ok_or("it is not UTF-8".into()));
        let names = defined.keys().cloned().collect();
        let defined = defined.into_iter().map(|(name, value)| (name, Ok(value)));
        let values = inherited.into_iter().map(text).chain(defined).collect();
        Self { defined: names, state: Mutex::new(State { values, ..State::default() }) }
    }

    pub fn get(self: &Arc<Self>, name: &str) -> Result<Option<String>, Reason> {
        Sources::note(self, name);
        let mut state = lock(&self.state);
        state.read.insert(name.to_owned());
        let value = state.values.get(name).cloned();
        value.or_else(|| state.others.clone().map(Err)).transpose().map_err(|reason| {
            let unknown = format!("the environment variable `{name}` is unknown: {}", reason.text);
            Reason::from(unknown).or_define(Remedy::Variable(name.to_owned()))
        })
    }

    /// `os.getenv(name, default)`
    pub fn get_or(self: &Arc<Self>, name: &str, default: Option<&Constant>) -> Bound {
        Ok(self.get(name)?.map(Constant::Str).or(default.cloned()).unwrap_or(Constant::None))
    }

    pub fn set(&self, name: &str, value: &str) {
        let mut state = lock(&self.state);
        state.changed.insert(name.to_owned(), Time::now());
        let is_lost = state.lost.contains(&None) || state.lost.contains(&Some(name.to_owned()));
        if !is_lost || self.defined.contains(name) {
            state.values.insert(name.to_owned(), Ok(value.to_owned()));
        }
    }

    /// As [`Self::forget`], for code that may be read later, out of Python's order.
    pub fn forget_for_good(&self, name: Option<&str>, reason: &Reason) {
        self.forget(name, reason);
        lock(&self.state).lost.insert(name.map(str::to_owned));
    }

    /// For skipped code that may have changed this variable, or else any.
    pub fn forget(&self, name: Option<&str>, reason: &Reason) {
        let mut state = lock(&self.state);
        match name {
            Some(name) if self.defined.contains(name) => {}
            Some(name) => {
                state.changed.insert(name.to_owned(), Time::now());
                state.values.insert(name.to_owned(), Err(reason.clone()));
            }
            None => {
                state.any_changed = Time::now();
                state.values.retain(|name, _| self.defined.contains(name));
                state.others = Some(reason.clone());
            }
        }
    }

    /// The names of the variables that have been read, sorted.
    pub fn read(&self) -> Vec<String> {
        lock(&self.state).read.iter().cloned().collect()
    }

    fn call_method(self: &Arc<Self>, method: &str, args: &[Constant]) -> Bound {
        match (method, args) {
            ("get", [Constant::Str(name)] | [Constant::Str(name), _]) => {
                self.get_or(name, args.get(1))
            }
            ("__contains__", [Constant::Str(name)]) => Ok(self.get(name)?.is_some().into()),
            ("__getitem__", [Constant::Str(name)]) => {
                self.get(name)?.map(Constant::Str).ok_or_else(|| {
                    let unset = format!("the environment variable `{name}` is not set");
                    Reason::raising(KEY_ERROR, unset).or_define(Remedy::Variable(name.clone()))
                })
            }
            _ => Err(format!("`os.environ.{method}` cannot take these arguments").into()),
        }
    }
}

impl Variables for Environment {
    fn changed(&self, name: &str) -> Time {
        let state = lock(&self.state);
        let any = if self.defined.contains(name) { Time::default() } else { state.any_changed };
        state.changed.get(name).map_or(any, |&own| own.max(any))
    }
}

/// The object that host code has.
pub struct Environ(pub Arc<Environment>);

impl HostObject for Environ {
    fn describe(&self) -> String {
        "os.environ".into()
    }

    fn attribute(&self, name: &str) -> Result<Option<Constant>, HostError> {
        if !["get", "__contains__", "__getitem__"].contains(&name) {
            return Err(format!("`os.environ.{name}` needs Python").into());
        }
        let (environment, called) = (self.0.clone(), name.to_owned());
        Ok(Some(method(name, move |args| environment.call_method(&called, args))))
    }

    fn equals(&self, _: &Constant) -> Result<bool, HostError> {
        Err("comparing `os.environ` needs Python".into())
    }
}
