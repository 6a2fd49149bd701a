//! The names of a file, or of one call of a host function.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, Weak};

use super::calls::note_target_query;
use super::definitions::{Context, is_dotted_name};
use super::known::Known;
use super::reason::{Reason, Remedy};
use super::sources::{Sources, Time, Variables};
use super::values::{LAZY, lock, map_functions};
use crate::{Constant, Function, HostError, Module, Scope};

/// A value, or why there is none.
pub type Bound = Result<Constant, Reason>;

pub struct Bindings {
    own: Weak<Self>,
    /// Functions whose scope this is are stored with [`DETACHED`], or they would keep it alive.
    names: Mutex<BTreeMap<String, Slot>>,
    /// Each iterator or view that is unused.
    lazy: Mutex<BTreeMap<String, Lazy>>,
    outer: Option<Arc<dyn Scope>>,
    file: Option<File>,
}

struct File {
    /// What a definition can call it.
    module: String,
    /// The definition of each name that has one. No statement changes such a name.
    defined: BTreeMap<String, String>,
    context: Arc<Context>,
}

struct Slot {
    bound: Bound,
    /// Whether its object was made for it, and no expression has had it since.
    is_alone: bool,
    /// Whether its object was made for it, so that no other file can have had it first.
    is_own: bool,
    /// When it last replaced another value of the name.
    changed: Time,
}

struct Lazy {
    items: Constant,
    sources: Sources,
    made: Time,
}

static DETACHED: LazyLock<Arc<dyn Scope>> = LazyLock::new(|| Bindings::new(None));

impl Bindings {
    pub fn new(outer: Option<Arc<dyn Scope>>) -> Arc<Self> {
        Arc::new_cyclic(|own| Self {
            own: own.clone(),
            names: Mutex::default(),
            lazy: Mutex::default(),
            outer,
            file: None,
        })
    }

    pub fn of_file(path: &Path, module: &str, context: &Arc<Context>) -> Arc<Self> {
        let (module, context) = (module.to_owned(), context.clone());
        let file = Some(File { module, defined: context.names_in(path), context });
        Arc::new_cyclic(|own| Self {
            own: own.clone(),
            names: Mutex::default(),
            lazy: Mutex::default(),
            outer: None,
            file,
        })
    }

    fn defined(&self, name: &str) -> Option<Constant> {
        let file = self.file.as_ref()?;
        file.context.name(file.defined.get(name)?)
    }

    pub fn bind(&self, name: &str, bound: Bound) {
        self.bind_from(name, bound, Sources::default());
    }

    /// An iterator or a view has no value, except for [`Self::take_lazy`]. `sources` are what it read.
    pub fn bind_from(&self, name: &str, bound: Bound, sources: Sources) {
        let bound = self.defined(name).map_or(bound, Ok);
        let mut bound = bound.map(|value| moved(&value, &self.scope(), &DETACHED));
        lock(&self.lazy).remove(name);
        if bound.as_ref().is_ok_and(Constant::is_lazy)
            && let Ok(items) = std::mem::replace(&mut bound, Err(LAZY.into()))
        {
            lock(&self.lazy).insert(name.to_owned(), Lazy { items, sources, made: Time::now() });
        }
        let bound = bound.map_err(|reason| match &self.file {
            Some(File { module, .. }) if is_dotted_name(module) => {
                reason.or_define(Remedy::Name(format!("{module}.{name}")))
            }
            Some(_) => reason.or_define(Remedy::Name(name.to_owned())),
            None => reason,
        });
        self.put(name, bound);
    }

    /// For a name that stands in one place of one expression, and so may be an iterator's.
    pub fn bind_once(&self, name: &str, value: Constant) {
        self.put(name, Ok(value));
    }

    fn put(&self, name: &str, bound: Bound) {
        let mut names = self.names();
        let is_builtin =
            || Known::in_builtins(name).is_some() || Module::PythonBuiltins.member(name).is_some();
        let changed = if names.contains_key(name) || self.file.is_some() && is_builtin() {
            Time::now()
        } else {
            Time::default()
        };
        names.insert(name.to_owned(), Slot { bound, is_alone: false, is_own: false, changed });
    }

    /// The items of an iterator or a view, unless it was used or what it reads has changed.
    pub fn take_lazy(&self, name: &str) -> Option<Constant> {
        let Lazy { items, sources, made } = lock(&self.lazy).remove(name)?;
        sources.note_all();
        (!sources.have_changed_since(made)).then(|| moved(&items, &DETACHED, &self.scope()))
    }

    pub fn forget_lazy(&self) {
        lock(&self.lazy).clear();
    }

    pub fn set_alone(&self, name: &str, is_alone: bool) {
        if let Some(slot) = self.names().get_mut(name) {
            slot.is_alone = is_alone;
            slot.is_own |= is_alone;
        }
    }

    /// Whether nothing else can hold the object that the name is bound to.
    pub fn is_alone(&self, name: &str) -> bool {
        self.names().get(name).is_some_and(|slot| slot.is_alone)
    }

    pub fn is_own(&self, name: &str) -> bool {
        self.names().get(name).is_some_and(|slot| slot.is_own)
    }

    /// What the name is bound to here, leaving aside the outer scope.
    pub fn get(&self, name: &str) -> Option<Bound> {
        let bound = self.names().get(name).map(|slot| slot.bound.clone());
        let bound = bound.or_else(|| self.defined(name).map(Ok))?;
        Some(bound.map(|value| moved(&value, &DETACHED, &self.scope())))
    }

    pub fn all(&self) -> Vec<(String, Bound)> {
        let names: Vec<String> = self.names().keys().cloned().collect();
        names.into_iter().filter_map(|name| self.get(&name).map(|bound| (name, bound))).collect()
    }

    pub fn scope(&self) -> Arc<dyn Scope> {
        self.shared()
    }

    pub fn shared(&self) -> Arc<Self> {
        self.own.upgrade().expect("bindings exist only in an `Arc`")
    }

    fn names(&self) -> MutexGuard<'_, BTreeMap<String, Slot>> {
        lock(&self.names)
    }
}

impl Variables for Bindings {
    fn changed(&self, name: &str) -> Time {
        self.names().get(name).map_or_else(Time::default, |slot| slot.changed)
    }
}

impl Scope for Bindings {
    fn lookup(&self, name: &str) -> Result<Option<Constant>, HostError> {
        self.set_alone(name, false);
        Sources::note(&self.shared(), name);
        match (self.get(name), &self.outer) {
            (None, Some(outer)) => outer.lookup(name),
            (None, None)
                if let Some(file) = &self.file
                    && let Some(reason) = file.context.patch_of(&format!("builtins.{name}")) =>
            {
                Err(reason.of_name(name).into())
            }
            (bound, _) => Ok(bound.transpose().map_err(|reason| reason.of_name(name))?),
        }
    }

    fn names(&self) -> Vec<String> {
        let outer = self.outer.iter().flat_map(|outer| outer.names());
        Self::names(self).keys().cloned().chain(outer).collect()
    }

    fn note_target_query(&self) {
        note_target_query();
    }
}

/// Gives the scope `to` to each function in `value` that has the scope `from`.
fn moved(value: &Constant, from: &Arc<dyn Scope>, to: &Arc<dyn Scope>) -> Constant {
    map_functions(value, &|function| {
        let scope = if Arc::ptr_eq(function.scope(), from) { to } else { function.scope() };
        let defaults = function.defaults.iter().map(|(name, default)| {
            (name.clone(), default.clone().map(|value| moved(&value, from, to)))
        });
        Function { scope: scope.clone(), defaults: defaults.collect(), ..function.clone() }
    })
}
