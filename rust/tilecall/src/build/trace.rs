//! The source of the function that this thread is building.
//!
//! Writing source, not IR, gives built kernels the front end's rules and errors, and lets one trace
//! serve every shape. Nothing here fails on the spot: the first mistake is kept for the end.

use std::cell::RefCell;
use std::fmt::{self, Display};
use std::panic::Location;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tilecall_frontend::{Constant, Function, HostError, Module, Scope, Source};

use crate::{Error, Result};

thread_local! {
    static TRACE: RefCell<Option<Trace>> = const { RefCell::new(None) };
}

#[derive(Default)]
struct Trace {
    parameters: Vec<(String, String)>,
    body: String,
    /// The blocks that are being written, outermost first.
    open: Vec<u64>,
    variables: u32,
    constants: Vec<Constant>,
    /// Whether the line that is being formatted names a variable that is out of sight.
    has_stray: bool,
    mistake: Option<String>,
}

/// A variable. It displays as its name, and reports it if its block has ended.
#[derive(Clone, Copy)]
pub struct Var {
    block: u64,
    number: u32,
}

impl Display for Var {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        with(|trace| trace.has_stray |= !trace.open.contains(&self.block));
        write!(out, "_{}", self.number)
    }
}

/// Outside any trace nothing happens. A variable made there is a stray in every trace.
fn with<T>(work: impl FnOnce(&mut Trace) -> T) -> Option<T> {
    TRACE.with_borrow_mut(|trace| trace.as_mut().map(work))
}

fn new_block() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

pub fn function(name: &str, body: impl FnOnce()) -> Result<Function> {
    /// The trace that was interrupted, which comes back even if `body` panics.
    struct Outer(Option<Trace>);

    impl Drop for Outer {
        fn drop(&mut self) {
            TRACE.set(self.0.take());
        }
    }

    let _outer = Outer(TRACE.replace(Some(Trace { open: vec![new_block()], ..Trace::default() })));
    body();
    let Trace { parameters, body, constants, mistake, .. } =
        TRACE.take().expect("it was set above");
    if let Some(mistake) = mistake {
        return Err(Error::invalid(format!("building `{name}`: {mistake}")));
    }
    let parameters: Vec<_> = parameters.into_iter().map(|(name, ty)| name + &ty).collect();
    let body = if body.is_empty() { "    pass\n" } else { &body };
    let text = format!("def {name}({}):\n{body}", parameters.join(", "));
    let source = Source { text, file: format!("<{name}>"), first_line: 1 };
    Ok(Function::new(source, Arc::new(Globals(constants))))
}

pub fn is_identifier(name: &str) -> bool {
    let starts_well = name.starts_with(|first: char| first.is_alphabetic() || first == '_');
    starts_well && name.chars().all(|letter| letter.is_alphanumeric() || letter == '_')
}

pub fn parameter(name: &str, annotation: &str) {
    with(|trace| {
        let problem = match name {
            _ if !is_identifier(name) => Some("is not an identifier"),
            _ if name == "tl" || name.starts_with('_') => Some("is kept for the builder's use"),
            _ if trace.parameters.iter().any(|(own, _)| own == name) => Some("is taken"),
            _ => None,
        };
        if let Some(problem) = problem {
            trace.mistake.get_or_insert(format!("the parameter name `{name}` {problem}"));
        }
        trace.parameters.push((name.to_owned(), annotation.to_owned()));
    });
}

/// A global's name for `value`.
pub fn constant(value: Constant) -> String {
    let position = with(|trace| {
        trace.constants.push(value);
        trace.constants.len() - 1
    });
    format!("_c{}", position.unwrap_or_default())
}

pub fn variable() -> Var {
    let made = with(|trace| {
        trace.variables += 1;
        Var { block: *trace.open.last().expect("the body is open"), number: trace.variables }
    });
    made.unwrap_or(Var { block: 0, number: 0 })
}

#[track_caller]
pub fn assign(expression: impl Display) -> Var {
    let var = variable();
    statement(format_args!("{var} = {expression}"));
    var
}

/// Errors quote the line, so it ends with the place in Rust that asked for it.
#[track_caller]
pub fn statement(text: impl Display) {
    let (text, caller) = (text.to_string(), Location::caller());
    let file = Path::new(caller.file()).file_name().unwrap_or_default().display();
    let place = format!("{file}:{}", caller.line());
    with(|trace| {
        if std::mem::take(&mut trace.has_stray) {
            let problem = "a tile is used outside the kernel, closure, loop or branch that made it";
            trace.mistake.get_or_insert(format!("at {place}, {problem}"));
        }
        trace.body += &format!("{}{text}  # {place}\n", "    ".repeat(trace.open.len()));
    });
}

/// A compound statement. Its header and its body get `count` variables that belong to it.
#[track_caller]
pub fn block(count: usize, header: impl FnOnce(&[Var]) -> String, body: impl FnOnce(&[Var])) {
    let block = new_block();
    with(|trace| trace.open.push(block));
    let vars: Vec<Var> = (0..count).map(|_| variable()).collect();
    let header = header(&vars);
    with(|trace| trace.open.pop());
    statement(header);

    let start = with(|trace| {
        trace.open.push(block);
        trace.body.len()
    });
    body(&vars);
    if start == with(|trace| trace.body.len()) {
        statement("pass");
    }
    with(|trace| trace.open.pop());
}

struct Globals(Vec<Constant>);

impl Scope for Globals {
    fn lookup(&self, name: &str) -> Result<Option<Constant>, HostError> {
        let constant = || self.0.get(name.strip_prefix("_c")?.parse::<usize>().ok()?).cloned();
        Ok(if name == "tl" { Some(Constant::Module(Module::Language)) } else { constant() })
    }
}
