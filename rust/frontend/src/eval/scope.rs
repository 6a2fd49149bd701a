//! What names mean: locals, then those of enclosing functions, then the host's, then Python's.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use ruff_python_ast::name::Name;
use ruff_text_size::TextSize;
use rustc_hash::FxHashMap;
use tilecall_ir::{Block, Inst, Span, Value};

use super::Evaluator;
use crate::error::Result;
use crate::object::Object;
use crate::syntax::Text;
use crate::{Constant, Error, ErrorKind, Module, Scope, builtins};

/// Ordered by name, so that the IR does not depend on a hash.
pub type Variables = BTreeMap<Name, Binding>;

#[derive(Clone)]
pub enum Binding {
    Bound(Object),
    /// The variable has no one value here. Using it is an error; assigning to it is not.
    Lost(Rc<Loss>),
}

pub struct Loss {
    /// Completes a sentence that starts with the variable's name.
    pub reason: String,
    pub remedy: &'static str,
    pub cause: Cause,
}

#[derive(Clone, Copy)]
pub enum Cause {
    /// Paths that meet disagree about it, or its block has ended.
    Conflict,
    /// The name held a number or a tile in a block that has ended. Those cannot be called and are no
    /// modules, so the name may still mean a function or a module, as `max` in `max(a, b)`.
    OutOfScope,
    /// The name is the index of a loop that has ended, and that can still be made to yield it.
    Index(FinishedLoop),
}

#[derive(Clone, Copy)]
pub struct FinishedLoop {
    pub inst: Inst,
    /// The block that the loop is in.
    pub parent: Block,
    /// The first index, and where the current one is among the parameters of the body.
    pub start: Value,
    pub position: usize,
    /// The type of the index that the source sees.
    pub seen: tilecall_ir::DType,
}

impl Cause {
    /// Why a variable that held `last` is gone after its block.
    pub fn block_ended(last: &Binding) -> Self {
        match last {
            Binding::Bound(Object::Tensor(_)) => Self::OutOfScope,
            Binding::Lost(loss) if !matches!(loss.cause, Self::Conflict) => Self::OutOfScope,
            _ => Self::Conflict,
        }
    }
}

impl Loss {
    pub fn error(&self, name: &str) -> Error {
        Error::invalid(format!("`{name}` {}", self.reason), self.remedy)
    }
}

/// A fact that may be known only at run time.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Flag {
    #[default]
    No,
    Yes,
    When(Value),
}

/// The state of a function at one point of its body.
#[derive(Clone, Default)]
pub struct Path {
    pub variables: Variables,
    /// Whether a `return`, `break` or `continue` has run, so that what follows is skipped.
    pub left: Flag,
    pub broke: Flag,
    pub returned: Flag,
    /// What `return` gave. Running off the end gives nothing, which agrees with any result.
    pub result: Option<Object>,
}

/// One call of a function, or one comprehension.
pub struct Activation {
    pub name: Rc<str>,
    pub text: Arc<Text>,
    pub scope: Arc<dyn Scope>,
    /// Where a closure or a comprehension was made.
    pub enclosing: Option<usize>,
    pub call_site: Option<Span>,
    pub in_library: bool,
    pub in_comprehension: bool,
    /// Whether a closure may read its variables, even after it has returned.
    pub captured: bool,
    pub path: Path,
    /// The names that the function assigns somewhere.
    pub locals: Option<Arc<BTreeSet<Name>>>,
    /// Each read of one of those names that found a value outside the function instead.
    pub borrowed: Vec<Name>,
    /// How many loops the current statement is in.
    pub loops: usize,
    /// The statement that declared each local `tl.constexpr`.
    pub declared: FxHashMap<Name, TextSize>,
    /// The names that `NAME: tl.constexpr` has declared, until their assignment.
    pub announced: BTreeSet<Name>,
    pub spans: FxHashMap<u32, Span>,
}

impl Evaluator {
    /// Runs `body` with a fresh set of locals.
    pub(super) fn activate<T>(
        &mut self,
        name: &str,
        text: &Arc<Text>,
        scope: &Arc<dyn Scope>,
        enclosing: Option<usize>,
        body: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.activations.push(Activation {
            name: name.into(),
            text: text.clone(),
            scope: scope.clone(),
            enclosing,
            call_site: self.ir.span,
            in_library: text.file == builtins::LIBRARY_FILE,
            in_comprehension: false,
            captured: false,
            path: Path::default(),
            locals: None,
            borrowed: Vec::new(),
            loops: 0,
            declared: FxHashMap::default(),
            announced: BTreeSet::new(),
            spans: FxHashMap::default(),
        });
        let caller = std::mem::replace(&mut self.current, self.activations.len() - 1);
        // A launch can check a hint on the kernel's own parameters.
        let values = if self.ir.span.is_some() { self.ir.kernel.value_count() } else { 0 };
        let outer_values = std::mem::replace(&mut self.ir.callers_values, values);
        let result = body(self);
        self.ir.callers_values = outer_values;
        let finished = std::mem::replace(&mut self.current, caller);
        if self.activations[finished..].iter().all(|activation| !activation.captured) {
            self.activations.truncate(finished);
        } else if !self.activations[finished].captured {
            self.activations[finished].path = Path::default();
        }
        result
    }

    /// Keeps the current locals for a closure, and says where they are.
    pub(super) fn capture(&mut self) -> usize {
        for index in self.visible().collect::<Vec<_>>() {
            self.activations[index].captured = true;
        }
        self.current
    }

    /// The activations whose locals are in sight, innermost first.
    fn visible(&self) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(self.current), |&index| self.activations[index].enclosing)
    }

    pub(super) fn bind(&mut self, name: &Name, object: Object) {
        self.path().variables.insert(name.clone(), Binding::Bound(object));
    }

    pub(super) fn lookup(&mut self, name: &Name) -> Result<Object> {
        // The innermost function that assigns the name, but has not done so on this path.
        let mut unassigned = None;
        let mut local = None;
        for index in self.visible() {
            let activation = &self.activations[index];
            local = activation.path.variables.get(name).cloned();
            if local.is_some() {
                break;
            }
            let assigns = activation.locals.as_ref().is_some_and(|locals| locals.contains(name));
            unassigned = unassigned.or(assigns.then_some(index));
        }
        let object = match local {
            Some(Binding::Bound(object)) => object,
            Some(Binding::Lost(loss)) => return self.lost(name, &loss),
            None => match self.global(name)? {
                Global { is_plain_data: true, .. } if unassigned.is_some() => {
                    return Err(read_before_assignment(name));
                }
                global => global.object,
            },
        };
        if let Some(index) = unassigned.filter(|_| !is_code(&object)) {
            self.activations[index].borrowed.push(name.clone());
        }
        Ok(object)
    }

    fn lost(&mut self, name: &Name, loss: &Loss) -> Result<Object> {
        match loss.cause {
            Cause::OutOfScope => match self.global(name) {
                Ok(Global { object, .. }) if is_code(&object) => Ok(object),
                _ => Err(loss.error(name)),
            },
            Cause::Index(finished) if self.open_blocks.contains(&finished.parent) => {
                Ok(self.last_index(finished).into())
            }
            _ => Err(loss.error(name)),
        }
    }

    /// The variables that are in sight and have a value.
    pub fn locals(&self) -> BTreeMap<Name, Object> {
        let mut bindings = BTreeMap::new();
        for (name, binding) in self.visible().flat_map(|at| &self.activations[at].path.variables) {
            bindings.entry(name).or_insert(binding);
        }
        let bound =
            |(name, binding): (&Name, &Binding)| Some((name.clone(), binding.object()?.clone()));
        bindings.into_iter().filter_map(bound).collect()
    }

    /// For a scope whose answers have changed.
    pub fn forget_globals(&mut self) {
        self.globals.clear();
    }

    fn global(&mut self, name: &str) -> Result<Global> {
        let scope = self.activation().scope.clone();
        let address = Arc::as_ptr(&scope).addr();
        let (_, known) =
            self.globals.entry(address).or_insert_with(|| (scope.clone(), Default::default()));
        if let Some(global) = known.get(name) {
            return Ok(global.clone());
        }
        let found = scope.lookup(name).map_err(Error::host)?;
        let Some(constant) = found.or_else(|| Module::PythonBuiltins.member(name)) else {
            let locals =
                self.visible().flat_map(|index| self.activations[index].path.variables.keys());
            let builtins = Module::PythonBuiltins.names().into_iter().map(String::from);
            let known = locals.map(Name::to_string).chain(scope.names()).chain(builtins);
            let message = format!("the name `{name}` is not defined");
            return Err(match Module::Language.member(name) {
                Some(_) => {
                    Error::new(ErrorKind::Name, message, format!("did you mean `tl.{name}`?"))
                }
                None => {
                    Error::unknown(message, name, known, "define it, or pass it as an argument")
                }
            });
        };
        let object = if self.is_host {
            Object::from_constant(&constant)
        } else {
            Object::for_kernel(&constant)
        }?;
        let is_plain_data =
            !matches!(constant, Constant::Constexpr(_) | Constant::Type(_)) && !is_code(&object);
        Ok(known.entry(name.into()).or_insert(Global { object, is_plain_data }).clone())
    }
}

#[derive(Clone)]
pub struct Global {
    object: Object,
    /// Whether it is a value that is no `tl.constexpr`. Triton lets a local hide only the others.
    is_plain_data: bool,
}

fn is_code(object: &Object) -> bool {
    match object {
        Object::Host { object, .. } => object.is_code(),
        _ => matches!(object, Object::Module(_) | Object::Builtin(_) | Object::Function(_)),
    }
}

pub fn read_before_assignment(name: &str) -> Error {
    let message = format!("the local variable `{name}` is read before it is assigned");
    Error::invalid(message, "give the local another name than the variable outside")
}
