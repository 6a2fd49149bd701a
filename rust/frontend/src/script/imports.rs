//! `import`: the files around this one, and the modules that the caller has defined.

use std::any::Any;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ruff_python_ast::name::Name;
use ruff_python_ast::{self as ast, Stmt};
use tilecall_ir::limits::CALL_DEPTH;

use super::Script;
use super::bindings::{Bindings, Bound};
use super::definitions::Context;
use super::library::Library;
use super::patches::Dormant;
use super::reader::Reader;
use super::reason::{Reason, Remedy};
use super::sources::Sources;
use super::uses::Uses;
use super::values::{downcast, host};
use crate::{Constant, HostError, HostObject, Module, Scope};

/// How the files around the first are reached.
#[derive(Clone, Copy)]
pub struct Files {
    /// The text of the file at a path or why it cannot be read, or `None` if there is no such file.
    pub read: fn(&Path) -> Option<Result<String, String>>,
    pub exists: fn(&Path) -> bool,
    /// The paths of what is in a folder, sorted.
    pub list: fn(&Path) -> Vec<PathBuf>,
}

impl Files {
    pub const NONE: Self = Self { read: |_| None, exists: |_| false, list: |_| Vec::new() };
}

pub struct Importer {
    pub context: Arc<Context>,
    /// The first file's, which absolute imports start from. Text from no file has none.
    folder: Option<PathBuf>,
    pub files: Files,
    /// The places that have been searched for what they do to other modules.
    pub searched: RefCell<BTreeSet<PathBuf>>,
    /// The text of each file among those.
    pub texts: RefCell<Vec<(PathBuf, String)>>,
    pub dormant: RefCell<Vec<Dormant>>,
    pub uses: RefCell<Uses>,
    scripts: RefCell<BTreeMap<PathBuf, Result<Script, Reason>>>,
    /// The files that are being read, outermost first.
    open: RefCell<Vec<PathBuf>>,
}

/// An imported file, or a package with the modules that were imported from it.
#[derive(Clone)]
struct Imported {
    name: String,
    file: Option<Script>,
    members: BTreeMap<String, Constant>,
}

impl Reader<'_> {
    /// A name that cannot be imported keeps the reason. If the import `must_succeed`, that is an
    /// error too, and so is a module that Python may not find.
    pub(super) fn import(&self, statement: &Stmt, must_succeed: bool) -> Result<(), Reason> {
        // A function may run long after its file was read, when no other can be.
        let alone = Importer::new(self.context.clone(), None, Files::NONE);
        let (importer, mut failure) = (self.importer.unwrap_or(&alone), None);
        let mut bind = |name: &str, bound: Bound, import_risk: Option<Reason>| {
            let bound = import_risk.filter(|_| must_succeed).map_or(bound, Err);
            failure = failure.take().or(bound.as_ref().err().cloned());
            self.bind(&Name::new(name), bound)
        };
        let import_risk =
            |bound: &Bound| bound.as_ref().ok().and_then(downcast).and_then(Library::import_risk);
        match statement {
            Stmt::Import(import) => {
                for alias in &import.names {
                    let path: Vec<&str> = alias.name.split('.').collect();
                    let module = importer.module(0, &path);
                    let import_risk = import_risk(&module);
                    if let Some(name) = &alias.asname {
                        bind(name, module, import_risk)?;
                    } else {
                        let earlier = self.bindings.get(path[0]).and_then(Result::ok);
                        bind(path[0], importer.package(&path, 1, earlier.as_ref()), import_risk)?;
                    }
                }
            }
            Stmt::ImportFrom(import) => {
                if let Some(reason) = importer.unread_star(import) {
                    self.forget(std::slice::from_ref(statement), &reason);
                    return if must_succeed { Err(reason) } else { Ok(()) };
                }
                for (name, bound) in importer.members(import) {
                    let import_risk = import_risk(&bound);
                    bind(&name, bound, import_risk)?;
                }
            }
            _ => {}
        }
        failure.filter(|_| must_succeed).map_or(Ok(()), Err)
    }
}

impl Importer {
    /// `path` is the first file's.
    pub fn new(context: Arc<Context>, path: Option<&Path>, files: Files) -> Self {
        let folder = path.map(|path| path.parent().unwrap_or(path).to_owned());
        let open = RefCell::new(path.map(Path::to_owned).into_iter().collect());
        Self {
            context,
            folder,
            files,
            searched: RefCell::default(),
            texts: RefCell::default(),
            dormant: RefCell::default(),
            uses: RefCell::default(),
            scripts: RefCell::default(),
            open,
        }
    }

    /// Whether the file has been read, or is being read.
    pub fn has_begun(&self, file: &Path) -> bool {
        self.scripts.borrow().contains_key(file) || self.open.borrow().iter().any(|it| it == file)
    }

    /// The names of each file that has been read to its end.
    pub fn scopes(&self) -> Vec<Arc<Bindings>> {
        self.scripts.borrow().values().flatten().map(|file| file.globals.clone()).collect()
    }

    /// The names of one file, if it has been read to its end.
    pub fn scope_of(&self, file: &Path) -> Option<Arc<Bindings>> {
        Some(self.scripts.borrow().get(file)?.as_ref().ok()?.globals.clone())
    }

    /// Why the names of a `from module import *` are not known, if they are not. Unless it is sure to
    /// raise an exception, it may then replace any.
    pub fn unread_star(&self, import: &ast::StmtImportFrom) -> Option<Reason> {
        let path = import.names.iter().any(|it| &*it.name == "*").then(|| path_of(import))?;
        let reason = match self.module(import.level, &path) {
            Ok(module) => downcast(&module).and_then(Library::import_risk)?,
            Err(reason) => reason,
        };
        let prefix = format_args!("`from {} import *` may replace it", path.join("."));
        Some(Reason { remedy: None, ..reason }.after(prefix))
    }

    /// What `from a.b import c, d` binds.
    pub fn members(&self, import: &ast::StmtImportFrom) -> Vec<(String, Bound)> {
        let path = path_of(import);
        let module = self.module(import.level, &path);
        let imported = module.as_ref().ok().and_then(downcast::<Imported>);
        let mut members = Vec::new();
        for alias in &import.names {
            if &*alias.name == "*" {
                members.extend(module.iter().flat_map(public_members));
                continue;
            }
            let submodule = || self.file(import.level, &[&path[..], &[&alias.name]].concat());
            let found = imported.and_then(|it| it.get(&alias.name)).or_else(submodule);
            let bound = found.unwrap_or_else(|| {
                let module = module.clone()?;
                let dotted = format!("{}.{}", path.join("."), alias.name);
                let own = || member(&module, &alias.name);
                match import.level {
                    0 => self.context.name(&dotted).map_or_else(own, Ok),
                    _ => own(),
                }
                .map_err(|reason| {
                    reason.or_define(Remedy::Name(dotted.trim_start_matches('.').into()))
                })
            });
            members.push((alias.asname.as_ref().unwrap_or(&alias.name).to_string(), bound));
        }
        members
    }

    /// The first `length` parts of `path`, with the rest inside, beside what `earlier` had.
    fn package(&self, path: &[&str], length: usize, earlier: Option<&Constant>) -> Bound {
        let name = path[..length].join(".");
        let earlier = earlier.and_then(downcast::<Imported>).filter(|it| it.name == name);
        let own =
            earlier.map_or_else(|| self.module(0, &path[..length]), |it| Ok(host(it.clone())));
        let Some(&next) = path.get(length) else { return own };
        let imported = own.as_ref().ok().and_then(downcast::<Imported>);
        let member =
            self.package(path, length + 1, imported.and_then(|it| it.members.get(next)))?;
        if imported.is_none() && downcast::<Imported>(&member).is_none() && own.is_ok() {
            return own;
        }
        let folder = || Imported { name, file: None, members: BTreeMap::new() };
        let mut package = imported.cloned().unwrap_or_else(folder);
        package.members.insert(next.to_owned(), member);
        Ok(host(package))
    }

    /// There may be `level` dots before the path.
    fn module(&self, level: u32, path: &[&str]) -> Bound {
        let name = path.join(".");
        self.file(level, path).unwrap_or_else(|| match level {
            0 => self.outside(&name),
            _ => Err(format!("`.{name}` is not in a file beside this one").into()),
        })
    }

    /// A module that is in none of the files.
    pub fn outside(&self, name: &str) -> Bound {
        Library::provided(&self.context, name)
            .unwrap_or_else(|| Ok(Library::named(&self.context, name)))
    }

    fn file(&self, level: u32, path: &[&str]) -> Option<Bound> {
        let (name, importing) = (path.join("."), self.open.borrow().last().cloned());
        let places = |path| self.places(importing.as_deref(), level, path);
        for length in 1..path.len() {
            let first = places(&path[..length]).into_iter().find(|it| (self.files.exists)(it));
            first.iter().for_each(|init| self.enter_package(init, true));
        }
        let file = places(path).into_iter().find_map(|file| self.load(file, &name))?;
        Some(file.map(|file| host(Imported { name, file: Some(file), members: BTreeMap::new() })))
    }

    /// Where a module's file may be, in the order of the search.
    pub fn places(&self, importing: Option<&Path>, level: u32, path: &[&str]) -> Vec<PathBuf> {
        let name = path.join(".");
        let within = |root: &Path, path: &[&str]| {
            let package = root.join(path.join("/"));
            let alone = (!path.is_empty()).then(|| package.with_extension("py"));
            Vec::from_iter([package.join("__init__.py")].into_iter().chain(alone))
        };
        match (level == 0).then(|| self.context.module(path)).flatten() {
            Some((place, [])) => vec![place.to_owned(), place.join("__init__.py")],
            Some((folder, rest)) => within(folder, rest),
            None if level == 0 && Library::provided(&self.context, &name).is_some() => Vec::new(),
            None => self
                .roots(importing, level, path)
                .iter()
                .flat_map(|root| within(root, path))
                .collect(),
        }
    }

    /// The folders that a module's path may start from.
    fn roots(&self, importing: Option<&Path>, level: u32, path: &[&str]) -> Vec<PathBuf> {
        if level > 0 {
            let folder = importing.and_then(|file| file.ancestors().nth(level as usize));
            return folder.map(Path::to_owned).into_iter().collect();
        }
        let Some(folder) = &self.folder else { return Vec::new() };
        // A file inside a package may name that package.
        let is_top = |folder: &&Path| folder.file_name() == path.first().map(|top| top.as_ref());
        let around = folder.ancestors().filter(is_top).filter_map(Path::parent);
        [&**folder].into_iter().chain(around).map(Path::to_owned).collect()
    }

    pub fn load(&self, path: PathBuf, module: &str) -> Option<Result<Script, Reason>> {
        let name = path.to_string_lossy().into_owned();
        if let Some(known) = self.scripts.borrow().get(&path) {
            return Some(known.clone());
        }
        if self.open.borrow().contains(&path) {
            return Some(Err(format!("{name} imports itself").into()));
        }
        let source = (self.files.read)(&path)?;
        if self.open.borrow().len() > CALL_DEPTH {
            return Some(Err(format!("imports are nested more than {CALL_DEPTH} deep").into()));
        }
        self.open.borrow_mut().push(path.clone());
        let script = source.and_then(|source| {
            Script::read(&name, module, &source, self).map_err(|error| {
                let line = error.frames().first().map_or(1, |frame| frame.line);
                format!("{name}:{line}: {}", error.message())
            })
        });
        self.open.borrow_mut().pop();
        let script = script.map_err(Reason::from);
        self.scripts.borrow_mut().insert(path, script.clone());
        Some(script)
    }
}

fn path_of(import: &ast::StmtImportFrom) -> Vec<&str> {
    let module = import.module.as_deref().unwrap_or_default();
    module.split('.').filter(|part| !part.is_empty()).collect()
}

fn member(module: &Constant, name: &str) -> Bound {
    let (found, module) = match module {
        Constant::Module(module) => (module.member(name), format!("`{}`", module.path())),
        Constant::Host(object) => (object.attribute(name)?, object.describe()),
        _ => (None, "its module".into()),
    };
    Ok(found.ok_or_else(|| format!("{module} has no `{name}`"))?)
}

/// What `from module import *` binds.
fn public_members(module: &Constant) -> Vec<(String, Bound)> {
    let mut members = Vec::new();
    let is_ours = |library: &Library| matches!(&*library.path, "triton" | "tilecall");
    let ours = downcast(module).is_some_and(is_ours).then_some(Constant::Module(Module::Tilecall));
    if let &Constant::Module(module) = ours.as_ref().unwrap_or(module) {
        let member = |name: &str| Some((name.to_owned(), Ok(module.member(name)?)));
        members.extend(module.names().into_iter().filter_map(member));
    }
    if let Some(Imported { file: Some(file), .. }) = downcast(module) {
        members = file.globals.all();
        if let Some(Ok(Constant::Tuple(listed) | Constant::Sequence(_, listed))) =
            file.globals.get("__all__")
        {
            let is =
                |item: &Constant, name: &str| matches!(item, Constant::Str(own) if own == name);
            members.retain(|(name, _)| listed.iter().any(|item| is(item, name)));
            return members;
        }
    }
    members.retain(|(name, _)| !name.starts_with('_'));
    members
}

/// The names of the file that a module stands for.
pub fn file_of(module: &dyn HostObject) -> Option<Arc<Bindings>> {
    Some((module as &dyn Any).downcast_ref::<Imported>()?.file.as_ref()?.globals.clone())
}

impl Imported {
    fn get(&self, name: &str) -> Option<Bound> {
        let own = || {
            let globals = &self.file.as_ref()?.globals;
            Sources::note(globals, name);
            globals.set_alone(name, false);
            globals.get(name)
        };
        let bound = self.members.get(name).cloned().map(Ok).or_else(own)?;
        Some(bound.map_err(|reason| reason.of_name(name)))
    }
}

impl HostObject for Imported {
    fn describe(&self) -> String {
        format!("the module {}", self.name)
    }

    fn attribute(&self, name: &str) -> Result<Option<Constant>, HostError> {
        Ok(self.get(name).transpose()?)
    }

    fn attribute_names(&self) -> Vec<String> {
        self.file.iter().flat_map(|file| Scope::names(&*file.globals)).collect()
    }

    fn equals(&self, other: &Constant) -> Result<bool, HostError> {
        Ok(downcast::<Self>(other).is_some_and(|other| other.name == self.name))
    }
}

/// A scope, with the names that an expression may use without importing them.
pub struct Prelude(pub Arc<dyn Scope>);

impl Scope for Prelude {
    fn lookup(&self, name: &str) -> Result<Option<Constant>, HostError> {
        Ok(match name {
            // A file's own functions of these names are for kernels, and give no constant.
            "cdiv" | "next_power_of_2" => Module::Tilecall.member(name),
            _ => self
                .0
                .lookup(name)?
                .or((name == "tl").then_some(Constant::Module(Module::Language))),
        })
    }

    fn names(&self) -> Vec<String> {
        self.0.names()
    }
}
