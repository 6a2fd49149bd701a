//! Calls of host functions, and the limits on how long host code runs.

use std::cell::Cell;

use tilecall_ir::limits::{CALL_DEPTH as MAX_CALL_DEPTH, HOST_STATEMENTS, with_enough_stack};

use super::bindings::{Bindings, Bound};
use super::definitions::Context;
use super::dictionary::{Items, dictionary};
use super::forget::{Fingerprints, fingerprint, holds_any};
use super::functions::{is_generator, own_names};
use super::known::{Known, arguments};
use super::reader::Reader;
use super::reason::Reason;
use super::sources::{Sources, Time};
use super::values::{Partial, Plain, downcast, known, lock, not_lazy, within_limits};
use crate::error::Exhausted;
use crate::eval::Arguments;
use crate::object::Object;
use crate::syntax::Passing;
use crate::{Constant, Function, HostError, Source};

const ITEMS_PER_STATEMENT: usize = 64;
const BYTES_PER_STATEMENT: usize = 1024;

thread_local! {
    static CALL_DEPTH: Cell<usize> = const { Cell::new(0) };
    static STATEMENTS: Cell<usize> = const { Cell::new(0) };
    /// While a kernel is compiled, the compute capability that it is for.
    static COMPILING_FOR: Cell<Option<Option<u32>>> = const { Cell::new(None) };
    static HAS_ASKED_FOR_TARGET: Cell<bool> = const { Cell::new(false) };
}

/// Calls any function of the host's. A keyword may be unknown, if the callee can do without it.
pub fn apply(callee: &Constant, args: &[Constant], keywords: &[(String, Constant)]) -> Bound {
    let Constant::Host(object) = callee else { return Err("this call needs Python".into()) };
    let takes_unknowns = downcast::<Plain>(callee).is_some()
        || downcast::<Partial>(callee).is_some()
        || downcast::<Known>(callee).is_some_and(|it| it.takes_unknown_keywords());
    count_items(keywords.len() * keywords.len());
    for (at, (name, value)) in keywords.iter().enumerate() {
        if keywords[..at].iter().any(|(earlier, _)| earlier == name) {
            return Err(format!("`{}` got `{name}` twice", object.describe()).into());
        }
        if !takes_unknowns {
            known(value)?;
        }
    }
    Ok(with_enough_stack(|| object.call(args, keywords))?)
}

/// Calls a function as Python would.
pub fn call(plain: &Plain, args: &[Constant], keywords: &[(String, Constant)]) -> Bound {
    let Plain { function, captured, context, .. } = plain;
    let code = function.host_code()?;
    // A long function is searched whole, even if it returns at once.
    STATEMENTS.set(STATEMENTS.get() + code.text.text.len() / BYTES_PER_STATEMENT);
    if is_generator(&code) {
        return Err(format!("`{}` has a `yield`, which needs Python", code.name).into());
    }
    let signature: Vec<_> = code.parameters.iter().map(|it| (it.name.as_str(), it.kind)).collect();
    let is_named = |(keyword, _): &(String, Constant)| {
        let by_name = [Passing::Either, Passing::Keyword].map(|kind| (keyword.as_str(), kind));
        code.keywords.is_none() || by_name.iter().any(|it| signature.contains(it))
    };
    let (named, others): (Items, Items) = keywords.iter().cloned().partition(is_named);
    let given = arguments(args, &named)?.bind(&code.name, &signature)?;
    let mut variables = captured.clone();
    for (formal, given) in code.parameters.iter().zip(given) {
        let value = match given.as_ref().and_then(Object::to_constant) {
            None => function.default(&formal.name)?,
            given => given,
        };
        let value =
            value.ok_or_else(|| Arguments::missing(&code.name, &formal.name, &signature))?;
        variables.push((formal.name.to_string(), value));
    }
    if args.iter().any(Constant::is_lazy) {
        variables.iter().try_for_each(|(_, value)| within_limits(value.clone()).map(drop))?;
    }
    let locals = Bindings::new(Some(function.scope().clone()));
    variables.iter().for_each(|(name, value)| locals.bind(name, known(value)));
    // Python never looks outside a function for a name that it assigns.
    for name in own_names(&code) {
        locals.bind(&name, Err("it is read before it is assigned".into()));
    }
    if let Some((name, _)) = &code.keywords {
        locals.bind(name, Ok(dictionary(others.clone())));
        locals.set_alone(name, true);
    }
    let arguments = Vec::from_iter(variables.into_iter().chain(others).map(|(_, value)| value));
    let run = || {
        deeper(|| {
            let locals = locals;
            let mut reader = Reader::new(&code.text, &locals, context);
            reader.call = Some(CallFrame { function, arguments: &arguments });
            reader.result(&code.body)
        })
    };
    if !plain.is_cached {
        return run();
    }
    let (result, sources) = Sources::of(run);
    let result = not_lazy(result?)?;
    if holds_any(&result, &lock(&context.changed)) {
        return Err(format!("what `{}` has cached may have been changed", code.name).into());
    }
    let Source { file, first_line, .. } = function.source();
    let mut unchecked =
        lock(&context.unchecked_calls).get(&(file.to_string(), *first_line)).copied();
    let mut differs = false;
    if arguments.iter().all(is_data) {
        let key = format!("{file}:{first_line} {:?} {arguments:?}", capability(context));
        let own = fingerprint(&result, &mut Fingerprints::default());
        differs = *lock(&context.cached).entry(key).or_insert(own) != own;
    } else {
        unchecked = Some(first_unchecked_call(plain));
    }
    if differs || unchecked.is_some_and(|time| sources.have_changed_since(time)) {
        return Err(format!("`{}` may have cached another result", code.name).into());
    }
    Ok(result)
}

/// Notes a call of a cached function whose result cannot be held against later ones, and gives the
/// time of the first.
pub fn first_unchecked_call(plain: &Plain) -> Time {
    let Source { file, first_line, .. } = plain.function.source();
    let mut calls = lock(&plain.context.unchecked_calls);
    *calls.entry((file.to_string(), *first_line)).or_insert_with(Time::now)
}

/// Whether its text tells it from every other value.
fn is_data(value: &Constant) -> bool {
    match value {
        Constant::Tuple(items) | Constant::Sequence(_, items) | Constant::NamedTuple(_, items) => {
            items.iter().all(is_data)
        }
        _ => !matches!(value, Constant::Host(_) | Constant::Function(_)),
    }
}

/// What the kernel's evaluator is told when a call fails.
pub fn host_error(reason: Reason) -> HostError {
    if is_exhausted() { Exhausted(reason.text).into() } else { reason.into() }
}

/// Host code that a kernel calls meanwhile hears of this target, and not of its file's.
pub fn compiling_for<T>(capability: Option<u32>, compile: impl FnOnce() -> T) -> T {
    struct Restore(Option<Option<u32>>);

    impl Drop for Restore {
        fn drop(&mut self) {
            COMPILING_FOR.set(self.0);
        }
    }

    let _outer = Restore(COMPILING_FOR.replace(Some(capability)));
    compile()
}

/// What `tl.target_info` reports to host code.
pub fn capability(context: &Context) -> Option<u32> {
    COMPILING_FOR.get().unwrap_or(context.capability())
}

pub fn note_target_query() {
    HAS_ASKED_FOR_TARGET.set(true);
}

/// Also says whether `work` asked `tl.target_info` while there was no target to report.
pub fn watching_target<T>(context: &Context, work: impl FnOnce() -> T) -> (T, bool) {
    let outer = HAS_ASKED_FOR_TARGET.replace(false);
    let result = work();
    let has_target = context.target.is_some() || COMPILING_FOR.get().is_some();
    (result, HAS_ASKED_FOR_TARGET.replace(outer) && !has_target)
}

/// The call whose statements are running.
#[derive(Clone, Copy)]
pub struct CallFrame<'a> {
    pub function: &'a Function,
    /// All that it was handed, or has captured.
    pub arguments: &'a [Constant],
}

pub fn count_statement() -> Result<(), Reason> {
    STATEMENTS.set(STATEMENTS.get() + 1);
    if is_exhausted() {
        Err(format!("it takes more than {HOST_STATEMENTS} statements").into())
    } else {
        Ok(())
    }
}

/// Allows for a look at each item of a list, or each byte of a function. The next statement fails if that was too much.
pub fn count_items(items: usize) {
    STATEMENTS.set(STATEMENTS.get() + items.div_ceil(ITEMS_PER_STATEMENT));
}

/// The statements that have run since a file's own last began. An imported file's are its importer's.
pub fn take_count() -> usize {
    if CALL_DEPTH.get() == 0 { STATEMENTS.take() } else { 0 }
}

pub fn is_exhausted() -> bool {
    STATEMENTS.get() > HOST_STATEMENTS
}

pub fn deeper<T>(work: impl FnOnce() -> Result<T, Reason>) -> Result<T, Reason> {
    struct Restore(usize);

    impl Drop for Restore {
        fn drop(&mut self) {
            CALL_DEPTH.set(self.0);
        }
    }

    let outer = Restore(CALL_DEPTH.replace(CALL_DEPTH.get() + 1));
    match outer.0 {
        0 => STATEMENTS.set(0),
        MAX_CALL_DEPTH.. => {
            return Err(format!("calls are nested more than {MAX_CALL_DEPTH} deep").into());
        }
        _ => {}
    }
    work()
}
