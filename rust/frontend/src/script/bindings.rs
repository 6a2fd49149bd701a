//! The names of a file, or of one call of a host function.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError, Weak};

use super::values::map_functions;
use crate::{Constant, Function, HostError, Scope};

/// A value, or why there is none.
pub type Bound = Result<Constant, String>;

pub struct Bindings {
    own: Weak<Self>,
    /// Functions whose scope this is are stored with [`DETACHED`], or they would keep it alive.
    names: Mutex<BTreeMap<String, Bound>>,
    outer: Option<Arc<dyn Scope>>,
}

static DETACHED: LazyLock<Arc<dyn Scope>> = LazyLock::new(|| Bindings::new(None));

impl Bindings {
    pub fn new(outer: Option<Arc<dyn Scope>>) -> Arc<Self> {
        Arc::new_cyclic(|own| Self { own: own.clone(), names: Mutex::default(), outer })
    }

    pub fn bind(&self, name: &str, bound: Bound) {
        let bound = bound.map(|value| moved(&value, &self.scope(), &DETACHED));
        self.names().insert(name.to_owned(), bound);
    }

    /// What the name is bound to here, leaving aside the outer scope.
    pub fn get(&self, name: &str) -> Option<Bound> {
        let bound = self.names().get(name).cloned()?;
        Some(bound.map(|value| moved(&value, &DETACHED, &self.scope())))
    }

    pub fn all(&self) -> Vec<(String, Bound)> {
        let names: Vec<String> = self.names().keys().cloned().collect();
        names.into_iter().filter_map(|name| self.get(&name).map(|bound| (name, bound))).collect()
    }

    pub fn scope(&self) -> Arc<dyn Scope> {
        self.own.upgrade().expect("bindings exist only in an `Arc`")
    }

    fn names(&self) -> MutexGuard<'_, BTreeMap<String, Bound>> {
        self.names.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Scope for Bindings {
    fn lookup(&self, name: &str) -> Result<Option<Constant>, HostError> {
        match (self.get(name), &self.outer) {
            (None, Some(outer)) => outer.lookup(name),
            (bound, _) => Ok(bound.transpose().map_err(|reason| without_value(name, &reason))?),
        }
    }

    fn names(&self) -> Vec<String> {
        let outer = self.outer.iter().flat_map(|outer| outer.names());
        Self::names(self).keys().cloned().chain(outer).collect()
    }
}

/// A reason that is itself such a message stays as it is, so that a chain names only its root.
pub fn without_value(name: &str, reason: &str) -> String {
    const PHRASE: &str = "has no value without Python";
    if reason.contains(PHRASE) { reason.to_owned() } else { format!("`{name}` {PHRASE}: {reason}") }
}

/// Gives the scope `to` to each function in `value` that has the scope `from`.
fn moved(value: &Constant, from: &Arc<dyn Scope>, to: &Arc<dyn Scope>) -> Constant {
    map_functions(value, &|function| match Arc::ptr_eq(function.scope(), from) {
        true => Function { scope: to.clone(), ..function.clone() },
        false => function.clone(),
    })
}
