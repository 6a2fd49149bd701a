//! `tilecall_call`: a kernel and its arguments, given one at a time.

use std::ffi::c_char;

use tilecall::{Config, Kernel, Shape, Source};

use crate::boundary::{
    Code, Failure, Out, Result, Status, guard, items, make, path, present, text,
};
use crate::custom_call::CustomCall;

#[derive(Clone)]
pub struct Call {
    kernel: Kernel,
    call: tilecall::Call,
    inputs: Vec<Shape>,
    configs: Vec<Config>,
}

impl Call {
    fn new(source: &Source, kernel: &str) -> Result<Self> {
        let kernel = source.kernel(kernel)?;
        Ok(Self {
            call: tilecall::Call::new(&kernel),
            kernel,
            inputs: Vec::new(),
            configs: Vec::new(),
        })
    }

    fn change(&mut self, change: impl FnOnce(tilecall::Call) -> tilecall::Call) {
        self.call = change(self.call.clone());
    }
}

/// Does `work` on the call and the one string that every such function takes. A failure changes
/// nothing.
///
/// # Safety
/// `name` must be null or a C string.
unsafe fn edit(
    call: Option<&mut Call>,
    (label, name): (&str, *const c_char),
    work: impl FnOnce(&mut Call, &str) -> Result<()>,
) -> Status {
    // SAFETY: the caller vouches for the string.
    guard(|| work(present("call", call)?, unsafe { text(label, name) }?))
}

/// # Safety
/// `dtype` must be null or a C string, and `dims` null or `rank` integers.
unsafe fn shape(dtype: *const c_char, dims: *const i64, rank: usize) -> Result<Shape> {
    // SAFETY: the caller vouches for both.
    let (dtype, dims) = unsafe { (text("dtype", dtype)?, items("dims", dims, rank)?) };
    let lengths =
        dims.iter().map(|&length| usize::try_from(length).ok()).collect::<Option<Vec<_>>>();
    let negative =
        || Failure::new(Code::Invalid, format!("the lengths {dims:?} must not be negative"));
    Ok(Shape::new(dtype.parse()?, lengths.ok_or_else(negative)?))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecall_call_from_source(
    source: *const c_char,
    size: usize,
    kernel: *const c_char,
    out: Out<Call>,
) -> Status {
    make(out, || {
        // SAFETY: the caller vouches for both.
        let (source, kernel) =
            unsafe { (items("source", source.cast(), size)?, text("kernel", kernel)?) };
        Call::new(&Source::parse("<source>", &String::from_utf8_lossy(source))?, kernel)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecall_call_from_file(
    file: *const c_char,
    kernel: *const c_char,
    out: Out<Call>,
) -> Status {
    // SAFETY: the caller vouches for both strings.
    make(out, || unsafe { Call::new(&Source::open(path("path", file)?)?, text("kernel", kernel)?) })
}

#[unsafe(no_mangle)]
pub extern "C" fn tilecall_call_copy(call: Option<&Call>, out: Out<Call>) -> Status {
    make(out, || present("call", call).cloned())
}

#[unsafe(no_mangle)]
pub extern "C" fn tilecall_call_free(_: Option<Box<Call>>) {}

/// Each adds an array in its own way.
macro_rules! array_functions {
    ($($function:ident |$call:ident, $name:ident, $shape:ident| $body:block)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $function(
            call: Option<&mut Call>,
            name: *const c_char,
            dtype: *const c_char,
            dims: *const i64,
            rank: usize,
        ) -> Status {
            // SAFETY: the caller vouches for the strings and the lengths.
            unsafe {
                edit(call, ("name", name), |$call, $name| {
                    let $shape = shape(dtype, dims, rank)?;
                    $body
                    Ok(())
                })
            }
        }
    )*};
}

array_functions! {
    tilecall_call_input |call, name, array| {
        call.change(|it| it.input(name));
        call.inputs.push(array);
    }
    tilecall_call_in_place |call, name, array| {
        call.change(|it| it.in_place(name));
        call.inputs.push(array);
    }
    tilecall_call_output |call, name, array| {
        call.change(|it| it.output(name, move |_| Ok(array.clone())));
    }
}

/// Each takes one string, and maybe more arguments.
macro_rules! functions {
    ($($function:ident($call:ident, $text:ident $(, $more:ident: $ty:ty)*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $function(
            call: Option<&mut Call>,
            string: *const c_char,
            $($more: $ty),*
        ) -> Status {
            // SAFETY: the caller vouches for the strings.
            unsafe {
                edit(call, (stringify!($text), string), |$call, $text| {
                    $body
                    Ok(())
                })
            }
        }
    )*};
}

functions! {
    tilecall_call_zeroed(call, name) {
        call.change(|it| it.zeroed(name));
    }
    tilecall_call_descriptor(call, name, block: *const c_char, padding: *const c_char) {
        let (block, padding) = (text("block", block)?.to_owned(), text("padding", padding)?.parse()?);
        call.change(|it| it.descriptor(name, padding, move |args| args.evaluate_sizes(&block)));
    }
    tilecall_call_set_int(call, name, value: i64) {
        call.change(|it| it.set(name, value));
    }
    tilecall_call_set_float(call, name, value: f64) {
        call.change(|it| it.set(name, value));
    }
    tilecall_call_set(call, name, expression: *const c_char) {
        let value = call.kernel.evaluate(text("expression", expression)?)?;
        call.change(|it| it.set(name, value));
    }
    tilecall_call_heuristic(call, name, expression: *const c_char) {
        let expression = text("expression", expression)?.to_owned();
        call.change(|it| it.heuristic(name, move |args| args.evaluate(&expression)));
    }
    tilecall_call_grid(call, expression) {
        let expression = expression.to_owned();
        call.change(|it| it.grid(move |args| args.evaluate_sizes(&expression)));
    }
    tilecall_call_add_config(call, values) {
        call.configs.push(call.kernel.parse_config(values)?);
        let configs = call.configs.clone();
        call.change(|it| it.configs(configs));
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn tilecall_call_resolve(call: Option<&Call>, out: Out<CustomCall>) -> Status {
    make(out, || {
        let Call { call, inputs, .. } = present("call", call)?;
        CustomCall::new(&call.resolve(inputs)?)
    })
}
