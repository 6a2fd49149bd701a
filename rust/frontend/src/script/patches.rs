//! What a file that is not read does to the modules that it imports.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ruff_python_ast::Stmt;
use ruff_python_ast::name::Name;
use ruff_python_ast::statement_visitor::{self, StatementVisitor};
use ruff_text_size::Ranged;
use tilecall_ir::limits::with_enough_stack;

use super::effects::{CHANGING_METHODS, Effects};
use super::forget::Forgetter;
use super::imports::Importer;
use super::reason::Reason;
use crate::Constant;
use crate::syntax::Text;

/// For each name that an import binds, its leading dots and its dotted path. A star's is under `*`.
#[derive(Default)]
struct Imports(BTreeMap<Name, Vec<(u32, Vec<Name>)>>);

impl StatementVisitor<'_> for Imports {
    fn visit_stmt(&mut self, statement: &Stmt) {
        let (level, module, aliases) = match statement {
            Stmt::Import(import) => (0, None, &import.names),
            Stmt::ImportFrom(import) => (import.level, import.module.as_deref(), &import.names),
            _ => return statement_visitor::walk_stmt(self, statement),
        };
        for alias in aliases {
            // `import a.b` binds `a`.
            let own =
                alias.name.split('.').take(if alias.asname.is_some() { usize::MAX } else { 1 });
            let path = module.into_iter().flat_map(|it| it.split('.')).chain(own);
            let mut path = Vec::from_iter(path.map(Name::new));
            let Some(last) = path.last().cloned() else { continue };
            path.pop_if(|it| it == "*");
            let name = alias.asname.as_ref().map_or(last, |it| it.id.clone());
            self.0.entry(name).or_default().push((level, path));
        }
    }
}

/// A member of a module, which some code assigns or changes.
enum Patch {
    /// Of one of the files.
    Name(Name),
    /// Of a module outside them, by its root and the way from there.
    Member(Constant, Vec<Name>),
}

/// The patches of a file's function, which count once another file may call it.
pub struct Dormant {
    file: PathBuf,
    function: Name,
    patches: Vec<Patch>,
    /// How many of the searched files do not mention it.
    passed: usize,
}

impl Importer {
    /// Takes the value from each member of another module that the file assigns or changes by name.
    pub fn allow_for_patches(&self, file: &Path, source: &str) {
        let parse = || Text::new("", source.to_owned(), 1).parse().ok();
        let Some(body) = may_patch(source).then(parse).flatten() else { return };
        let mut imports = Imports::default();
        with_enough_stack(|| imports.visit_body(&body));
        for statement in &body {
            let patches = self.patches(file, &imports, statement);
            let around = [&source[..statement.start().into()], &source[statement.end().into()..]];
            match statement {
                _ if patches.is_empty() => {}
                Stmt::FunctionDef(def)
                    if def.decorator_list.is_empty()
                        && !around.iter().any(|it| it.contains(&*def.name)) =>
                {
                    let (file, function) = (file.to_owned(), def.name.id.clone());
                    self.dormant.borrow_mut().push(Dormant { file, function, patches, passed: 0 });
                }
                _ => self.apply(file, &patches),
            }
        }
    }

    /// Allows for a call of each function that one of the searched files mentions.
    pub fn allow_for_calls(&self) {
        let searched = self.texts.borrow();
        self.dormant.borrow_mut().retain_mut(|Dormant { file, function, patches, passed }| {
            let mut new = searched[std::mem::replace(passed, searched.len())..].iter();
            let is_called =
                new.any(|(other, text)| other != file && text.contains(function.as_str()));
            if is_called {
                self.apply(file, patches);
            }
            !is_called
        });
    }

    fn patches(&self, file: &Path, imports: &Imports, statement: &Stmt) -> Vec<Patch> {
        let effects = with_enough_stack(|| Effects::of(std::slice::from_ref(statement)));
        let changed = effects.changed.iter().map(|it| (&it.path, false));
        let mut patches = Vec::new();
        for (path, is_assigned) in changed.chain(effects.patched.iter().map(|it| (it, true))) {
            let (origins, rest) = match imports.0.get(&path[0]) {
                Some(origins) => (Some(origins), &path[1..]),
                None => (imports.0.get("*"), &path[..]),
            };
            for (level, start) in origins.into_iter().flatten() {
                let whole = [start, rest].concat();
                let parts = Vec::from_iter(whole.iter().map(Name::as_str));
                let is_file = |&length: &usize| {
                    let places = self.places(Some(file), *level, &parts[..length]);
                    places.iter().any(|it| (self.files.read)(it).is_some())
                };
                match (usize::from(*level == 0)..parts.len()).rfind(is_file) {
                    Some(length) => patches.push(Patch::Name(whole[length].clone())),
                    None if is_assigned
                        && *level == 0
                        && let Ok(root) = self.outside(parts[0]) =>
                    {
                        patches.push(Patch::Member(root, whole[1..].to_vec()));
                    }
                    None => {}
                }
            }
        }
        patches
    }

    fn apply(&self, file: &Path, patches: &[Patch]) {
        let reason = Reason::from(format!("{} may change it", file.display()));
        for patch in patches {
            let forgetter = Forgetter::of_every_file(self, &reason);
            match patch {
                Patch::Name(name) => forgetter.lose_for_good(name),
                Patch::Member(root, way) => forgetter.patch_from(root.clone(), way),
            }
        }
    }
}

/// Whether the file may change something that it imports, as its words tell. Few do, and parsing a
/// whole library would take far longer.
fn may_patch(source: &str) -> bool {
    let is_letter = |it: char| it.is_alphanumeric() || it == '_';
    let words = |line| str::split(line, move |it| !is_letter(it)).filter(|it| !it.is_empty());
    let (mut imported, mut is_open, mut has_star) = (Vec::new(), false, false);
    for line in source.lines().map(str::trim) {
        if is_open || line.contains("import") {
            imported.extend(words(line));
            has_star |= line.ends_with('*');
            is_open =
                (is_open || line.contains('(')) && !line.contains(')') || line.ends_with('\\');
        }
    }
    let is_imported = |word: &str| has_star || imported.contains(&word);
    let has_root = |text: &str| {
        let names = text.split_inclusive(|it| !is_letter(it));
        names.filter_map(|it| it.strip_suffix(['.', '['])).any(is_imported)
    };
    let changes = |statement: &str| {
        let head = statement.split(['=', '(']).next().unwrap_or_default();
        let assigns = statement[head.len()..].starts_with('=') || head.starts_with("del ");
        let updated = head.strip_suffix(['+', '*', '|']).map(str::trim);
        let mut callees = statement.split('(').rev().skip(1).filter_map(|it| it.rsplit_once('.'));
        assigns && (has_root(head) || updated.is_some_and(is_imported))
            || callees.any(|(_, method)| CHANGING_METHODS.contains(&method)) && has_root(statement)
    };
    let mut statements = source.lines().flat_map(|line| line.split(';')).map(str::trim);
    source.contains("setattr(") || source.contains("delattr(") || statements.any(changes)
}
