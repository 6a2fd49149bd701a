//! Takes the value from each name that host code may have changed without our seeing how.
//!
//! Values here are copies, and Python's lists and dicts are shared. So when one changes, any equal
//! one may be the same object, and whatever holds it loses its value too. Code that is in none of
//! the files may change whatever list, dict or module it is handed, at any later time.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Weak};

use ruff_python_ast::Stmt;
use ruff_python_ast::name::Name;
use rustc_hash::{FxHashMap, FxHashSet};
use tilecall_ir::limits::with_enough_stack;

use super::bindings::Bindings;
use super::calls::{count_items, first_unchecked_call};
use super::decorators::Decorated;
use super::definitions::Context;
use super::dictionary::Dictionary;
use super::effects::{Change, Effects, Escape, Reach};
use super::environment::Environ;
use super::imports::{Importer, file_of};
use super::known::Known;
use super::library::Library;
use super::reader::Reader;
use super::reason::Reason;
use super::values::{Plain, downcast, lock, parts};
use crate::syntax::Assigned;
use crate::{Constant, Function};

/// Python's builtins that keep nothing of their arguments.
const INSPECTING: &str = "abs all any bool float format hash id int isinstance len print range repr \
    round str type";
/// Python's builtins that keep only their arguments' items.
const COPYING: &str = "dict enumerate frozenset list max min reversed set sorted sum tuple zip";

/// Whether the path names a builtin that keeps no more than its arguments' items.
pub fn keeps_no_argument(callee: &[Name]) -> bool {
    let mut builtins = INSPECTING.split(' ').chain(COPYING.split(' '));
    matches!(callee, [name] if builtins.any(|it| it == name))
}

/// Equal lists or dicts have equal fingerprints.
pub type Fingerprints = FxHashSet<u64>;

/// The value's fingerprint. Those of the lists and dicts inside it are added to `inside`.
pub fn fingerprint(value: &Constant, inside: &mut Fingerprints) -> u64 {
    let (mut hasher, parts) = (DefaultHasher::new(), parts(value));
    count_items(parts.len());
    for (key, part) in parts {
        let own = fingerprint(part, inside);
        inside.extend(is_mutable(part).then_some(own));
        (key, own).hash(&mut hasher);
    }
    match value {
        Constant::Tuple(_) => {}
        Constant::Sequence(kind, _) => kind.hash(&mut hasher),
        Constant::Int(number) => number.hash(&mut hasher),
        _ => format!("{value:?}").hash(&mut hasher),
    }
    hasher.finish()
}

/// Whether the value is, or holds, one of these lists or dicts.
pub fn holds_any(value: &Constant, objects: &Fingerprints) -> bool {
    let mut inside = Fingerprints::default();
    (is_mutable(value) || !parts(value).is_empty())
        && (objects.contains(&fingerprint(value, &mut inside)) || !inside.is_disjoint(objects))
}

/// Whether it is a list or a dict, or a tuple through which one can be reached.
pub fn is_mutable(value: &Constant) -> bool {
    fn is_changeable(value: &Constant) -> bool {
        matches!(value, Constant::Sequence(..)) || downcast::<Dictionary>(value).is_some()
    }
    fn holds_changeable(value: &Constant) -> bool {
        parts(value).into_iter().any(|(_, part)| {
            is_changeable(part) || downcast::<Environ>(part).is_some() || holds_changeable(part)
        })
    }
    is_changeable(value) || matches!(value, Constant::Tuple(_)) && holds_changeable(value)
}

pub struct Forgetter<'a> {
    /// The names that are being bound, and then those of every file that has been read.
    scopes: Vec<Arc<Bindings>>,
    importer: Option<&'a Importer>,
    context: &'a Context,
    reason: &'a Reason,
    changed: Fingerprints,
    /// By scope and line, the functions that have been looked into, with whether each may change
    /// its arguments.
    functions: FxHashMap<(usize, u32), bool>,
}

impl<'a> Forgetter<'a> {
    pub fn new(reader: &Reader<'a>, reason: &'a Reason) -> Self {
        let Reader { bindings, importer, context, .. } = *reader;
        let files = importer.into_iter().flat_map(Importer::scopes);
        let scopes = [bindings.shared()].into_iter().chain(files).collect();
        Self {
            scopes,
            importer,
            context,
            reason,
            changed: Default::default(),
            functions: Default::default(),
        }
    }

    /// For what a file that is not read does.
    pub fn of_every_file(importer: &'a Importer, reason: &'a Reason) -> Self {
        let context = &*importer.context;
        let scopes = lock(&context.files).iter().filter_map(Weak::upgrade).collect();
        let (changed, functions) = Default::default();
        Self { scopes, importer: Some(importer), context, reason, changed, functions }
    }

    /// No file's name of this spelling has a value from now on. Following each import of it would mean
    /// reading the files on the way.
    pub fn lose_for_good(mut self, name: &str) {
        lock(&self.context.overwritten).insert(name.to_owned(), self.reason.clone());
        for scope in self.scopes.clone() {
            let Some(Ok(value)) = scope.get(name) else { continue };
            let own = fingerprint(&value, &mut self.changed);
            self.changed.extend((is_mutable(&value) && !scope.is_alone(name)).then_some(own));
            self.lose(&scope, name);
        }
        self.lose_holders();
    }

    /// For a file's name that unread code uses, or hands on.
    pub fn allow_for_use(mut self, file: &Arc<Bindings>, name: &str, reach: Reach) {
        let Some(Ok(value)) = file.get(name) else { return };
        self.call_all(&value);
        if reach != Reach::Nothing {
            let (path, is_whole) = (vec![Name::new(name)], reach == Reach::Whole);
            self.escape(file, &Escape { path, is_whole });
        }
        self.lose_holders();
    }

    /// For statements that did not run.
    pub fn skip(mut self, body: &[Stmt]) {
        let (file, effects) = (self.scopes[0].clone(), Effects::of(body));
        let escapes = self.escapes(&file, &effects);
        file.forget_lazy();
        effects.patched.iter().for_each(|path| self.patch(&file, path));
        effects.changed.iter().for_each(|change| self.change(&file, change));
        escapes.iter().for_each(|escape| self.escape(&file, escape));
        // An assignment to `os.environ[name]` leaves the module and the object what they are.
        let is_environment = |name: &Name| {
            file.get(name).and_then(Result::ok).is_some_and(|value| {
                downcast::<Environ>(&value).is_some()
                    || downcast::<Library>(&value).is_some_and(|module| module.path == "os")
            })
        };
        let assigned = Assigned::in_body(body).into_iter();
        let assigned = assigned.filter(|name| name != "*" && !is_environment(name));
        assigned.chain(effects.bound).for_each(|name| self.lose(&file, &name));
        if let Some(importer) = self.importer {
            let imported = effects.stars.iter().flat_map(|import| importer.members(import));
            imported.for_each(|(name, ..)| self.lose(&file, &name));
            let mut unread = effects.stars.iter().filter_map(|import| importer.unread_star(import));
            if unread.any(|reason| reason.exception.is_none()) {
                self.lose_data(&file);
            }
        }
        self.lose_holders();
    }

    /// For a list or a dict that is about to change.
    pub fn part_from(mut self, object: &Constant) {
        self.changed.insert(fingerprint(object, &mut Fingerprints::default()));
        self.lose_holders();
    }

    /// What some code lets escape, in its own names. What its callees do to their files' names is
    /// done here.
    fn escapes(&mut self, file: &Arc<Bindings>, effects: &Effects) -> Vec<Escape> {
        for value in effects.read.iter().filter_map(|path| value_at(file, path)) {
            self.call_all(&value);
        }
        let mut escapes = effects.escapes.clone();
        for (callee, passed) in &effects.calls {
            let is_builtin = |names: &str| matches!(&callee[..], [name] if file.get(name).is_none() && names.split(' ').any(|it| it == name));
            let keeps_nothing = match function_at(file, callee) {
                Some(function) => !self.call(&function),
                None => is_builtin(INSPECTING) || is_ours(file, callee),
            };
            let whole = !is_builtin(COPYING);
            let kept = passed.iter().filter(|_| !keeps_nothing).cloned();
            escapes.extend(kept.map(|it| Escape { is_whole: it.is_whole && whole, ..it }));
        }
        if effects.is_unbounded {
            self.lose_data(file);
        }
        // An import in the skipped code itself has given its name no value to follow.
        let is_environ = |path: &[Name]| {
            effects.may_be_environ(path) && !matches!(file.get(&path[0]), Some(Ok(_)))
        };
        for change in effects.changed.iter().filter(|it| is_environ(&it.path)) {
            self.context.environment.forget(change.key.as_deref(), self.reason);
        }
        if effects.loads_dotenv() || escapes.iter().any(|it| it.is_whole && is_environ(&it.path)) {
            self.context.environment.forget(None, self.reason);
        }
        escapes
    }

    pub fn lose_data(&self, file: &Bindings) {
        let is_data = |value: &Constant| {
            use Constant::*;
            is_mutable(value) || !matches!(value, Module(_) | Builtin(_) | Function(_) | Host(_))
        };
        let data = file.all().into_iter().filter(|it| it.1.as_ref().is_ok_and(is_data));
        data.for_each(|(name, _)| self.lose(file, &name));
    }

    /// Allows for a call of each function that is, or is in, the value.
    fn call_all(&mut self, value: &Constant) {
        if let Some(plain) = downcast::<Plain>(value) {
            if plain.is_cached {
                first_unchecked_call(plain);
            }
            self.call(&plain.function);
        }
        parts(value).into_iter().for_each(|(_, part)| self.call_all(part));
    }

    /// Allows for a call, and says whether it may change or keep its arguments.
    fn call(&mut self, function: &Function) -> bool {
        let file = self.scopes.iter().position(|it| Arc::ptr_eq(&it.scope(), function.scope()));
        let (Some(file), Ok(code)) = (file, function.host_code()) else { return true };
        let key = (file, function.source().first_line);
        if let Some(&known) = self.functions.get(&key) {
            return known;
        }
        // A function that calls itself gets this answer meanwhile.
        self.functions.insert(key, true);
        let file = self.scopes[file].clone();
        let effects = Effects::of(&code.body);
        count_items(code.text.text.len());
        let changed = &effects.changed;
        let escapes = with_enough_stack(|| self.escapes(&file, &effects));
        let is_local = |name: &Name| code.has_parameter(name) || effects.bound.contains(name);
        changed.iter().filter(|it| !is_local(&it.path[0])).for_each(|it| self.change(&file, it));
        escapes.iter().filter(|it| !is_local(&it.path[0])).for_each(|it| self.escape(&file, it));
        effects.patched.iter().filter(|it| !is_local(&it[0])).for_each(|it| self.patch(&file, it));
        effects.globals.iter().for_each(|name| self.lose(&file, name));
        let mut paths = changed.iter().map(|it| &it.path).chain(escapes.iter().map(|it| &it.path));
        let changes_arguments = paths.any(|path| code.has_parameter(&path[0]));
        self.functions.insert(key, changes_arguments);
        changes_arguments
    }

    fn escape(&mut self, file: &Arc<Bindings>, Escape { path, is_whole }: &Escape) {
        if *is_whole {
            self.change_environment(file, path, None);
        }
        let (owner, name) = owner(file, path);
        let Some(Ok(value)) = owner.get(name) else { return };
        if let Constant::Host(module) = &value
            && let Some(module) = file_of(&**module)
        {
            return self.lose_data(&module);
        }
        if is_mutable(&value) && *is_whole {
            self.change(file, &Change { path: path.clone(), key: None });
        } else {
            fingerprint(&value, &mut self.changed);
        }
    }

    /// If the path leads to `os.environ`, the variable `key`, or else every one, loses its value.
    fn change_environment(&self, file: &Arc<Bindings>, path: &[Name], key: Option<&str>) {
        let mut value = file.get(&path[0]).and_then(Result::ok);
        for member in &path[1..] {
            let Some(Constant::Host(object)) = &value else { return };
            value = object.attribute(member).ok().flatten();
        }
        if let Some(Environ(environment)) = value.as_ref().and_then(downcast) {
            environment.forget(key, self.reason);
        }
    }

    fn change(&mut self, file: &Arc<Bindings>, Change { path, key }: &Change) {
        self.change_environment(file, path, key.as_deref());
        let (owner, name) = owner(file, path);
        let Some(Ok(value)) = owner.get(name) else { return };
        if is_mutable(&value) {
            let own = fingerprint(&value, &mut self.changed);
            self.changed.extend((!owner.is_alone(name)).then_some(own));
        }
        // A member of another file may have been assigned, whatever it is.
        if is_mutable(&value) || !Arc::ptr_eq(&owner, file) {
            self.lose(&owner, name);
        }
    }

    /// A module outside the files is one object, under whatever name any file has it.
    fn patch(&self, file: &Bindings, path: &[Name]) {
        if let Some(Ok(root)) = file.get(&path[0]) {
            self.patch_from(root, &path[1..]);
        }
    }

    pub fn patch_from(&self, root: Constant, path: &[Name]) {
        let [way @ .., name] = path else { return };
        let module = way.iter().try_fold(root, |outer, name| match outer {
            Constant::Module(module) => module.member(name),
            Constant::Host(object) => object.attribute(name).ok()?,
            _ => None,
        });
        let module = match &module {
            Some(Constant::Module(module)) if module.member(name).is_some() => {
                module.path().to_string()
            }
            Some(other) if let Some(library) = downcast::<Library>(other) => library.path.clone(),
            _ => return,
        };
        lock(&self.context.patched).insert(format!("{module}.{name}"), self.reason.clone());
        for scope in &self.scopes {
            for (name, value) in scope.all() {
                if value.is_ok_and(|it| self.context.patch_in(&it).is_some()) {
                    self.lose(scope, &name);
                }
            }
        }
    }

    fn lose_holders(&self) {
        lock(&self.context.changed).extend(&self.changed);
        for scope in self.scopes.iter().filter(|_| !self.changed.is_empty()) {
            for (name, value) in scope.all() {
                if value.is_ok_and(|it| holds_any(&it, &self.changed)) {
                    self.lose(scope, &name);
                }
            }
        }
    }

    fn lose(&self, scope: &Bindings, name: &str) {
        scope.bind(name, Err(self.reason.clone()));
    }
}

/// Follows a path through modules, to the file and the name that it ends at.
fn owner<'p>(file: &Arc<Bindings>, path: &'p [Name]) -> (Arc<Bindings>, &'p Name) {
    let (mut owner, mut name) = (file.clone(), &path[0]);
    let mut value = file.get(name).and_then(Result::ok);
    for member in &path[1..] {
        let Some(Constant::Host(module)) = &value else { break };
        if let Some(file) = file_of(&**module) {
            (owner, name) = (file, member);
        }
        value = module.attribute(member).ok().flatten();
    }
    (owner, name)
}

/// Whether a path leads to a kernel or to a function of tilecall's, which change no argument.
fn is_ours(file: &Arc<Bindings>, path: &[Name]) -> bool {
    value_at(file, path).is_some_and(|value| {
        matches!(value, Constant::Module(_) | Constant::Builtin(_))
            || Decorated::of(&value).is_some()
            || downcast::<Known>(&value).is_some_and(|known| *known != Known::Partial)
            || downcast::<Library>(&value)
                .is_some_and(|it| matches!(&*it.path, "triton" | "tilecall"))
    })
}

/// As far as the path leads through files.
fn value_at(file: &Arc<Bindings>, path: &[Name]) -> Option<Constant> {
    let (owner, name) = owner(file, path);
    owner.get(name)?.ok()
}

/// A closure may change what it has captured, so nothing is known of a call of one.
fn function_at(file: &Arc<Bindings>, path: &[Name]) -> Option<Function> {
    let value = value_at(file, path)?;
    Some(downcast::<Plain>(&value).filter(|it| it.captured.is_empty())?.function.clone())
}
