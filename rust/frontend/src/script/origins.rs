//! Where the names of a file that is not read come from.

use std::collections::BTreeMap;

use ruff_python_ast::name::Name;
use ruff_python_ast::statement_visitor::{self, StatementVisitor};
use ruff_python_ast::{Expr, Stmt};

use super::effects::{Effects, path};
use super::names::{Path, is_dotted_name};

/// For each name that an import binds, or that is another name for one, its leading dots and its dotted path. A star's is under `*`.
#[derive(Default)]
pub struct Imports(BTreeMap<Name, Vec<(u32, Vec<Name>)>>);

impl Imports {
    pub fn of(body: &[Stmt]) -> Self {
        let mut imports = Self::default();
        imports.visit_body(body);
        for (name, paths) in body.iter().filter_map(aliasing) {
            let origins = Vec::from_iter(paths.iter().flat_map(|path| imports.origins(path)));
            if !origins.is_empty() {
                imports.0.entry(name.clone()).or_default().extend(origins);
            }
        }
        imports
    }

    /// What a dotted name may stand for, each with its leading dots.
    pub fn origins(&self, path: &[Name]) -> Vec<(u32, Vec<Name>)> {
        let (origins, rest) = match self.0.get(&path[0]) {
            Some(origins) => (Some(origins), &path[1..]),
            None => (self.0.get("*"), path),
        };
        origins
            .into_iter()
            .flatten()
            .map(|(level, start)| (*level, [start, rest].concat()))
            .collect()
    }

    /// The names that are spelled otherwise than what they stand for.
    pub fn aliases(&self) -> impl Iterator<Item = &Name> {
        let is_renamed = |name, origins: &[(u32, Vec<Name>)]| {
            origins.iter().any(|(_, path)| path.last() != Some(name))
        };
        self.0.iter().filter(move |(name, it)| *name != "*" && is_renamed(name, it)).map(|it| it.0)
    }
}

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

/// For `a = b.c if test else d`, the name `a` and the dotted names that it may become another name for.
fn aliasing(statement: &Stmt) -> Option<(&Name, Vec<Path>)> {
    fn choices(expr: &Expr) -> Vec<Path> {
        match expr {
            Expr::If(choice) => [choices(&choice.body), choices(&choice.orelse)].concat(),
            _ => Vec::from_iter(path(expr).filter(|_| is_dotted_name(expr))),
        }
    }
    let assignment = statement.as_assign_stmt()?;
    let [Expr::Name(target)] = &assignment.targets[..] else { return None };
    Some((&target.id, choices(&assignment.value)))
}

/// A top-level statement's effects. What only gets another name does not escape, since [`Imports`] follows it.
pub fn effects_beside_aliasing(statement: &Stmt) -> Effects {
    let mut effects = Effects::of(std::slice::from_ref(statement));
    for path in aliasing(statement).into_iter().flat_map(|(_, paths)| paths) {
        if let Some(at) = effects.escapes.iter().position(|it| it.is_whole && it.path == path) {
            effects.escapes.remove(at);
        }
    }
    effects
}
