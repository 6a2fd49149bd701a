//! Calls of host functions, and the limits on how long host code runs.

use std::cell::Cell;

use tilecall_ir::limits::{CALL_DEPTH as MAX_CALL_DEPTH, HOST_STATEMENTS};

use super::bindings::{Bindings, Bound};
use super::reader::{Reader, reason};
use crate::eval::Arguments;
use crate::object::Object;
use crate::{Constant, Function};

const ITEMS_PER_STATEMENT: usize = 64;

thread_local! {
    static CALL_DEPTH: Cell<usize> = const { Cell::new(0) };
    static STATEMENTS: Cell<usize> = const { Cell::new(0) };
}

/// Calls a function as Python would.
pub fn call(function: &Function, args: &[Constant], keywords: &[(String, Constant)]) -> Bound {
    let code = function.code().map_err(reason)?;
    let keyword = |(name, value): &(String, _)| Ok((name.clone(), Object::from_constant(value)?));
    let arguments = Arguments {
        positional: args
            .iter()
            .map(Object::from_constant)
            .collect::<Result<_, _>>()
            .map_err(reason)?,
        keywords: keywords.iter().map(keyword).collect::<Result<_, _>>().map_err(reason)?,
    };
    let signature: Vec<_> = code.parameters.iter().map(|it| (it.name.as_str(), it.kind)).collect();
    let given = arguments.bind(&code.name, &signature).map_err(reason)?;
    let values = code.parameters.iter().zip(given).map(|(formal, given)| {
        let value = match given.as_ref().and_then(Object::to_constant) {
            None => function.default(&formal.name).map_err(|error| error.to_string())?,
            given => given,
        };
        value.ok_or_else(|| reason(Arguments::missing(&code.name, &formal.name, &signature)))
    });
    let values = values.collect::<Result<Vec<_>, _>>()?;
    let locals = Bindings::new(Some(function.scope().clone()));
    code.parameters
        .iter()
        .zip(&values)
        .for_each(|(it, value)| locals.bind(&it.name, Ok(value.clone())));
    deeper(|| {
        Reader::of_call(&code.text, &locals, Call { function, arguments: &values })
            .result(&code.body)
    })
}

/// The call whose statements are running.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub function: &'a Function,
    pub arguments: &'a [Constant],
}

pub fn count_statement() -> Result<(), String> {
    STATEMENTS.set(STATEMENTS.get() + 1);
    if is_exhausted() {
        Err(format!("it takes more than {HOST_STATEMENTS} statements"))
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

pub fn deeper<T>(work: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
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
            return Err(format!("calls are nested more than {MAX_CALL_DEPTH} deep"));
        }
        _ => {}
    }
    work()
}
