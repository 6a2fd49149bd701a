//! What the files that Python imports, and that are not read, do to the environment and to other modules.
//!
//! Running a package's `__init__.py` would run most of a library, and often the very file that is
//! wanted. So it is read only if it stands alone, and otherwise searched, with the files that it may
//! import. So are the files that a function or skipped code imports.

use std::path::{Path, PathBuf};

use tilecall_ir::limits::with_enough_stack;

use super::definitions::{is_dotted_name, module_path};
use super::effects::Effects;
use super::forget::keeps_no_argument;
use super::imports::Importer;
use crate::syntax::Text;

impl Importer {
    /// For the packages around the first file, outermost first.
    pub fn enter_packages_around(&self, file: &Path) {
        let folders = module_path(file);
        let inits = Vec::from_iter(folders.ancestors().skip(1).map(|it| it.join("__init__.py")));
        // Beyond a folder that has none, the file may be no part of the package.
        let certain = inits.iter().take_while(|init| (self.files.exists)(init)).count();
        for (distance, init) in inits.iter().enumerate().rev() {
            self.enter_package(init, distance < certain);
        }
    }

    pub fn enter_package(&self, init: &Path, is_certain: bool) {
        self.search(vec![init.to_owned()], is_certain.then_some(init));
    }

    /// For code of `file` that is not run now, and may import others.
    pub fn allow_for_imports(&self, file: &Path, source: &str) {
        if source.contains("import") {
            self.search(self.imported_by(file, source), None);
        }
    }

    /// Python is certain to run `init` first.
    fn search(&self, mut pending: Vec<PathBuf>, init: Option<&Path>) {
        while let Some(file) = pending.pop() {
            if self.has_begun(&file) || !self.searched.borrow_mut().insert(file.clone()) {
                continue;
            }
            let Some(source) = (self.files.read)(&file) else { continue };
            let imported = source.as_ref().map_or(Vec::new(), |it| self.imported_by(&file, it));
            let written = source.clone().map_or(vec![None], written_variables);
            let is_alone = || imported.iter().all(|it| *it == file || !(self.files.exists)(it));
            if !written.is_empty() && Some(&*file) == init && is_alone() {
                let package = module_path(&file);
                let name = package.file_name().unwrap_or_default().to_string_lossy();
                if let Some(Ok(_)) = self.load(file.clone(), &name) {
                    continue;
                }
            }
            for name in written {
                let reason = format!("{} may set it when it is imported", file.display());
                self.context.environment.forget_for_good(name.as_deref(), &reason.into());
            }
            if let Ok(source) = source {
                self.allow_for_patches(&file, &source);
                self.texts.borrow_mut().push((file, source));
            }
            pending.extend(imported);
        }
        self.allow_for_calls();
    }

    /// The places of all that a file may import, with the packages on the way.
    fn imported_by(&self, file: &Path, source: &str) -> Vec<PathBuf> {
        let mut places = Vec::new();
        let mut modules = imported_modules(source);
        for name in imported_by_calls(source) {
            match name {
                Some(name) => modules.push(name.to_owned()),
                None if places.is_empty() => places = self.neighbours(file),
                None => {}
            }
        }
        for module in modules {
            let name = module.trim_start_matches('.');
            let level = (module.len() - name.len()) as u32;
            let path = Vec::from_iter(name.split('.').filter(|part| !part.is_empty()));
            for length in 1..=path.len() {
                places.extend(self.places(Some(file), level, &path[..length]));
            }
        }
        places
    }

    /// Every file of the outermost package around a file, or else of its folder.
    fn neighbours(&self, file: &Path) -> Vec<PathBuf> {
        let is_package = |folder: &Path| (self.files.exists)(&folder.join("__init__.py"));
        let top = file.ancestors().skip(1).take_while(|it| is_package(it)).last().or(file.parent());
        let mut folders = Vec::from_iter(top.map(Path::to_owned));
        let mut found = Vec::new();
        while let Some(folder) = folders.pop() {
            for path in (self.files.list)(&folder) {
                if path.extension().is_some_and(|it| it == "py") {
                    found.push(path);
                } else if is_package(&path) {
                    folders.push(path);
                }
            }
        }
        found
    }
}

/// The module of each call of `import_module` or `__import__`, where it is spelled out in full.
fn imported_by_calls(source: &str) -> impl Iterator<Item = Option<&str>> {
    let calls =
        ["import_module(", "__import__("].into_iter().flat_map(|it| source.split(it).skip(1));
    calls.map(|rest| {
        let name =
            rest.split_once(')')?.0.trim().strip_prefix(['"', '\''])?.strip_suffix(['"', '\''])?;
        is_dotted_name(name).then_some(name)
    })
}

/// Every dotted name that follows the word `import`, after its `from` if it has one. Parsing a whole
/// library would take far longer, and a name too many does no harm.
fn imported_modules(source: &str) -> Vec<String> {
    let source = source.replace("\\\r\n", " ").replace("\\\n", " ");
    let mut lines = source.lines();
    let mut modules = Vec::new();
    while let Some(line) = lines.next() {
        if !line.contains("import") {
            continue;
        }
        for statement in uncommented(line).split([';', ':']) {
            let statement = format!(" {}", statement.replace('(', " ( ").replace('\t', " "));
            let Some((before, names)) = statement.split_once(" import ") else { continue };
            let package = match before.trim().strip_prefix("from") {
                Some(package) => package.trim(),
                None if before.trim().is_empty() => "",
                None => continue,
            };
            let mut names = names.to_owned();
            while names.trim_start().starts_with('(')
                && !names.contains(')')
                && let Some(more) = lines.next()
            {
                names += uncommented(more);
            }
            let dot = if package.is_empty() || package.ends_with('.') { "" } else { "." };
            let names = names.split([',', '(', ')']).filter_map(|it| it.split_whitespace().next());
            modules.extend(names.map(|name| format!("{package}{dot}{name}")));
        }
    }
    modules.retain(|name| name.chars().all(|it| it.is_alphanumeric() || "_.*".contains(it)));
    modules
}

fn uncommented(line: &str) -> &str {
    line.split_once('#').map_or(line, |(code, _)| code)
}

/// The variables that a file or its functions may write. `None` stands for any.
fn written_variables(source: String) -> Vec<Option<String>> {
    if !source.contains("environ") && !source.contains("load_dotenv") {
        return Vec::new();
    }
    let Ok(body) = Text::new("", source, 1).parse() else { return vec![None] };
    let effects = with_enough_stack(|| Effects::of(&body));
    let changed = effects.changed.iter().filter(|it| effects.may_be_environ(&it.path));
    let calls = effects.calls.iter().filter(|(callee, _)| !keeps_no_argument(callee));
    let mut escapes = calls.flat_map(|(_, passed)| passed).chain(&effects.escapes);
    let any = escapes.any(|it| it.is_whole && effects.may_be_environ(&it.path));
    let any = any || effects.loads_dotenv();
    changed.map(|it| it.key.clone()).chain(any.then_some(None)).collect()
}
