//! What a file that is not read calls, or hands to other code, of the names that it imports.
//!
//! Code that is handed a list, a dict or a module may change it, and a function may change its own
//! file's. Names go by their spelling, since following each import would mean reading the files on the way.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ruff_python_ast::name::Name;

use super::bindings::Bindings;
use super::effects::{Effects, Escape, Reach};
use super::forget::{Forgetter, keeps_no_argument};
use super::imports::Importer;
use super::origins::Imports;
use super::reason::Reason;

#[derive(Default)]
pub struct Uses {
    /// How much of each name's value is handed on.
    names: BTreeMap<String, (Reach, Reason)>,
    /// The names that each alias may stand for.
    aliases: BTreeMap<String, BTreeSet<Name>>,
    /// The files whose modules are handed on.
    modules: BTreeMap<PathBuf, Reason>,
}

impl Importer {
    pub fn note_uses(&self, file: &Path, imports: &Imports, effects: &Effects) {
        let reach = |it: &Escape| if it.is_whole { Reach::Whole } else { Reach::Items };
        let is_callee = |path: &Vec<Name>| effects.calls.iter().any(|(callee, _)| callee == path);
        for path in &effects.read {
            self.note_use(file, imports, path, Reach::Nothing);
        }
        for escape in effects.escapes.iter().filter(|it| !is_callee(&it.path)) {
            self.note_use(file, imports, &escape.path, reach(escape));
        }
        for (callee, passed) in &effects.calls {
            let is_ours = |(level, path): &(u32, Vec<Name>)| {
                *level == 0 && matches!(path[0].as_str(), "triton" | "tilecall")
            };
            let most = match keeps_no_argument(callee) {
                _ if imports.origins(callee).iter().any(is_ours) => continue,
                true => Reach::Items,
                false => Reach::Whole,
            };
            passed
                .iter()
                .for_each(|it| self.note_use(file, imports, &it.path, reach(it).min(most)));
        }
    }

    /// Other files can import a renamed member, and use it under a spelling that no read file has.
    pub fn note_aliases(&self, file: &Path, imports: &Imports) {
        for alias in imports.aliases() {
            for (level, path) in imports.origins(std::slice::from_ref(alias)) {
                let Some((_, length)) = self.last_file(file, level, &path) else { continue };
                let Some(name) = path[length..].last() else { continue };
                let mut uses = self.uses.borrow_mut();
                uses.aliases.entry(alias.to_string()).or_default().insert(name.clone());
                let earlier = uses.names.get(alias.as_str()).map(|&(reach, _)| reach);
                drop(uses);
                earlier.into_iter().for_each(|reach| self.note_name(file, name, reach));
            }
        }
    }

    fn note_use(&self, file: &Path, imports: &Imports, path: &[Name], reach: Reach) {
        for (level, path) in imports.origins(path) {
            let Some((module, length)) = self.last_file(file, level, &path) else { continue };
            match path[length..].split_last() {
                Some((name, way)) => {
                    way.iter().for_each(|name| self.note_name(file, name, Reach::Nothing));
                    self.note_name(file, name, reach);
                }
                None if reach == Reach::Whole => self.note_module(file, module),
                None => {}
            }
        }
    }

    pub fn note_name(&self, user: &Path, name: &str, reach: Reach) {
        if self.uses.borrow().names.get(name).is_some_and(|(known, _)| *known >= reach) {
            return;
        }
        let reason = Reason::from(format!("{} may change it through `{name}`", user.display()));
        self.uses.borrow_mut().names.insert(name.to_owned(), (reach, reason));
        self.scopes().iter().for_each(|scope| self.allow_for_use(scope, name));
        let originals = self.uses.borrow().aliases.get(name).cloned();
        originals.iter().flatten().for_each(|original| self.note_name(user, original, reach));
    }

    fn note_module(&self, user: &Path, module: PathBuf) {
        let reason = Reason::from(format!("{} hands its module to other code", user.display()));
        if let Some(scope) = self.scope_of(&module) {
            Forgetter::of_every_file(self, &reason).lose_data(&scope);
        }
        self.uses.borrow_mut().modules.insert(module, reason);
    }

    /// For a file that has just been read to its end.
    pub fn allow_for_uses_of(&self, file: &Path, scope: &Arc<Bindings>) {
        scope.all().iter().for_each(|(name, _)| self.allow_for_use(scope, name));
        if let Some(reason) = self.uses.borrow().modules.get(file) {
            Forgetter::of_every_file(self, reason).lose_data(scope);
        }
    }

    fn allow_for_use(&self, scope: &Arc<Bindings>, name: &str) {
        let known = scope.get(name).and_then(|_| self.uses.borrow().names.get(name).cloned());
        if let Some((reach, reason)) = known {
            Forgetter::of_every_file(self, &reason).allow_for_use(scope, name, reach);
        }
    }
}
