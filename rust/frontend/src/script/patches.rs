//! What a file that is not read does to the modules that it imports.

use std::path::{Path, PathBuf};

use ruff_python_ast::Stmt;
use ruff_python_ast::name::Name;
use ruff_text_size::Ranged;
use tilecall_ir::limits::with_enough_stack;

use super::effects::{Effects, Reach};
use super::forget::Forgetter;
use super::imports::Importer;
use super::origins::{Imports, effects_beside_aliasing};
use super::reason::Reason;
use crate::Constant;
use crate::syntax::Text;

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
        let Ok(body) = Text::new("", source.to_owned(), 1).parse() else { return };
        let imports = with_enough_stack(|| Imports::of(&body));
        self.note_aliases(file, &imports);
        for statement in &body {
            let effects = with_enough_stack(|| effects_beside_aliasing(statement));
            self.note_uses(file, &imports, &effects);
            let patches = self.patches(file, &imports, &effects);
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

    fn patches(&self, file: &Path, imports: &Imports, effects: &Effects) -> Vec<Patch> {
        let changed = effects.changed.iter().map(|it| (&it.path, false));
        let mut patches = Vec::new();
        for (path, is_assigned) in changed.chain(effects.patched.iter().map(|it| (it, true))) {
            for (level, whole) in imports.origins(path) {
                match self.last_file(file, level, &whole[..whole.len().saturating_sub(1)]) {
                    // That file may have its member from another, so each name on the way counts.
                    Some((_, length)) => {
                        patches.extend(whole[length..].iter().cloned().map(Patch::Name));
                    }
                    None if is_assigned
                        && level == 0
                        && let Ok(root) = self.outside(&whole[0]) =>
                    {
                        patches.push(Patch::Member(root, whole[1..].to_vec()));
                    }
                    None => {}
                }
            }
        }
        patches
    }

    /// The file of the longest start of a dotted path that has one, and that start's length.
    pub fn last_file(
        &self,
        importing: &Path,
        level: u32,
        path: &[Name],
    ) -> Option<(PathBuf, usize)> {
        let parts = Vec::from_iter(path.iter().map(Name::as_str));
        (usize::from(level == 0)..=parts.len()).rev().find_map(|length| {
            let mut places = self.places(Some(importing), level, &parts[..length]).into_iter();
            Some((places.find(|it| (self.files.exists)(it))?, length))
        })
    }

    fn apply(&self, file: &Path, patches: &[Patch]) {
        let reason = Reason::from(format!("{} may change it", file.display()));
        for patch in patches {
            let forgetter = Forgetter::of_every_file(self, &reason);
            match patch {
                Patch::Name(name) => {
                    forgetter.lose_for_good(name);
                    self.note_name(file, name, Reach::Whole);
                }
                Patch::Member(root, way) => forgetter.patch_from(root.clone(), way),
            }
        }
    }
}
