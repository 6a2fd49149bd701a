//! `tilecall_call`: a kernel and its arguments, given one at a time.

use std::ffi::{c_char, c_int, c_void};
use std::sync::Arc;

use tilecall::{Config, DType, Kernel, Prepared, Shape, Signature, Source, Value, bf16, f16};

use crate::boundary::{
    Code, Failure, Out, Result, Status, guard, items, make, path, present, source_text, text,
};
use crate::custom_call::CustomCall;
use crate::source::Parameter;

/// C's `tilecall_call`. It is built both as a call and as a signature, since it may become either.
#[derive(Clone)]
pub struct CallHandle {
    kernel: Kernel,
    pub parameters: Arc<[Parameter]>,
    /// `None` once it has been told what only a signature can be.
    call: Option<tilecall::Call>,
    signature: Signature,
    has_dynamic_array: bool,
    inputs: Vec<Shape>,
    configs: Vec<Config>,
}

impl CallHandle {
    pub fn new(source: &Source, kernel: &str) -> Result<Self> {
        let kernel = source.kernel(kernel)?;
        Ok(Self {
            parameters: Parameter::all_of(&kernel),
            call: Some(tilecall::Call::new(&kernel)),
            signature: Signature::new(&kernel),
            has_dynamic_array: false,
            kernel,
            inputs: Vec::new(),
            configs: Vec::new(),
        })
    }

    fn change(
        &mut self,
        call: impl FnOnce(tilecall::Call) -> tilecall::Call,
        signature: impl FnOnce(Signature) -> Signature,
    ) {
        self.call = self.call.take().map(call);
        self.signature = signature(self.signature.clone());
    }

    fn change_signature(&mut self, change: impl FnOnce(Signature) -> Signature) {
        self.call = None;
        self.signature = change(self.signature.clone());
    }

    fn set(&mut self, name: &str, value: Value) {
        self.change(|it| it.set(name, value.clone()), |it| it.set(name, value.clone()));
    }
}

/// Does `work` on the call and the one string that every such function takes. A failure changes
/// nothing.
///
/// # Safety
/// `name` must be null or a C string.
unsafe fn edit(
    call: Option<&mut CallHandle>,
    (label, name): (&str, *const c_char),
    work: impl FnOnce(&mut CallHandle, &str) -> Result<()>,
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
    out: Out<CallHandle>,
) -> Status {
    make(out, || {
        // SAFETY: the caller vouches for both.
        let (source, kernel) = unsafe { (source_text(source, size)?, text("kernel", kernel)?) };
        CallHandle::new(&Source::parse("<source>", source)?, kernel)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecall_call_from_file(
    file: *const c_char,
    kernel: *const c_char,
    out: Out<CallHandle>,
) -> Status {
    // SAFETY: the caller vouches for both strings.
    make(out, || unsafe {
        CallHandle::new(&Source::open(path("path", file)?)?, text("kernel", kernel)?)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn tilecall_call_copy(call: Option<&CallHandle>, out: Out<CallHandle>) -> Status {
    make(out, || present("call", call).cloned())
}

#[unsafe(no_mangle)]
pub extern "C" fn tilecall_call_free(_: Option<Box<CallHandle>>) {}

/// Each adds an array in its own way.
macro_rules! array_functions {
    ($($function:ident |$call:ident, $name:ident, $shape:ident| $body:block)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $function(
            call: Option<&mut CallHandle>,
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
        call.change(|it| it.input(name), |it| it.input(name, array.dtype()).shape(name, &lengths(&array)));
        call.inputs.push(array);
    }
    tilecall_call_in_place |call, name, array| {
        call.change(
            |it| it.in_place(name),
            |it| it.in_place(name, array.dtype()).shape(name, &lengths(&array)),
        );
        call.inputs.push(array);
    }
    tilecall_call_output |call, name, array| {
        let (dtype, lengths) = (array.dtype(), lengths(&array));
        call.change(
            |it| it.output(name, move |_| Ok(array.clone())),
            |it| it.output(name, dtype).shape(name, &lengths),
        );
    }
}

fn lengths(shape: &Shape) -> String {
    format!("{:?}", shape.dims())
}

/// # Safety
/// `start` must be null, or point to a number of that type.
unsafe fn number(dtype: DType, start: *const c_void) -> Result<Value> {
    // SAFETY: the caller vouches for the bytes.
    let bytes: &[u8] = unsafe { items("value", start.cast(), dtype.bytes()) }?;
    macro_rules! read {
        ($ty:ty) => {
            <$ty>::from_ne_bytes(bytes.try_into().expect("it has the type's size")).into()
        };
    }
    let value: Value = match dtype {
        DType::Bool => (bytes[0] != 0).into(),
        DType::I8 => read!(i8),
        DType::I16 => read!(i16),
        DType::I32 => read!(i32),
        DType::I64 => read!(i64),
        DType::U8 => read!(u8),
        DType::U16 => read!(u16),
        DType::U32 => read!(u32),
        DType::U64 => read!(u64),
        DType::F16 => read!(f16),
        DType::BF16 => read!(bf16),
        DType::F32 => read!(f32),
        DType::F64 => read!(f64),
        _ => return Err(Failure::new(Code::Invalid, format!("a scalar cannot be {dtype}"))),
    };
    Ok(value.to(dtype))
}

/// A C function that rounds a length, with its data.
struct Bucket(unsafe extern "C" fn(usize, *mut c_void) -> usize, *mut c_void);

// SAFETY: the header asks for a function that any thread may call.
unsafe impl Send for Bucket {}
// SAFETY: as above.
unsafe impl Sync for Bucket {}

impl Bucket {
    fn rule(self: &Arc<Self>) -> impl Fn(usize) -> usize + use<> {
        let bucket = self.clone();
        // SAFETY: the header asks that the function and its data outlive whatever has them.
        move |length| unsafe { (bucket.0)(length, bucket.1) }
    }
}

/// Each takes one string, and maybe more arguments.
macro_rules! functions {
    ($($function:ident($call:ident, $text:ident $(, $more:ident: $ty:ty)*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $function(
            call: Option<&mut CallHandle>,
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
    tilecall_call_array(call, name, role: c_int, dtype: *const c_char, shape: *const c_char) {
        let add = match role {
            1 => Signature::input,
            2 => Signature::output,
            3 => Signature::in_place,
            _ => return Err(Failure::new(Code::Invalid, format!("there is no role {role}"))),
        };
        let dtype = text("dtype", dtype)?.parse()?;
        let shape = (!shape.is_null()).then(|| text("shape", shape)).transpose()?;
        call.change_signature(|it| shape.into_iter().fold(add(it, name, dtype), |it, shape| it.shape(name, shape)));
        call.has_dynamic_array = true;
    }
    tilecall_call_zeroed(call, name) {
        call.change(|it| it.zeroed(name), |it| it.zeroed(name));
    }
    tilecall_call_descriptor(call, name, block: *const c_char, padding: *const c_char) {
        let block = text("block", block)?;
        let padding = text("padding", padding)?.parse()?;
        let own = block.to_owned();
        call.change(
            |it| it.descriptor(name, padding, move |args| args.evaluate_sizes(&own)),
            |it| it.descriptor(name, padding, block),
        );
    }
    tilecall_call_set_int(call, name, value: i64) {
        call.set(name, value.into());
    }
    tilecall_call_set_float(call, name, value: f64) {
        call.set(name, value.into());
    }
    tilecall_call_set_typed(call, name, dtype: *const c_char, value: *const c_void) {
        call.set(name, number(text("dtype", dtype)?.parse()?, value)?);
    }
    tilecall_call_set(call, name, expression: *const c_char) {
        call.set(name, call.kernel.evaluate(text("expression", expression)?)?);
    }
    tilecall_call_scalar(call, name, dtype: *const c_char) {
        let dtype = text("dtype", dtype)?.parse()?;
        call.change_signature(|it| it.scalar(name, dtype));
    }
    tilecall_call_unspecialized(call, name) {
        call.change_signature(|it| it.unspecialized(name));
    }
    tilecall_call_heuristic(call, name, expression: *const c_char) {
        let expression = text("expression", expression)?;
        let own = expression.to_owned();
        call.change(
            |it| it.heuristic(name, move |args| args.evaluate(&own)),
            |it| it.heuristic(name, expression),
        );
    }
    tilecall_call_grid(call, expression) {
        let own = expression.to_owned();
        call.change(|it| it.grid(move |args| args.evaluate_sizes(&own)), |it| it.grid(expression));
    }
    tilecall_call_add_config(call, values) {
        call.configs.push(call.kernel.parse_config(values)?);
        let configs = call.configs.clone();
        call.change(|it| it.configs(configs.clone()), |it| it.configs(configs.clone()));
    }
    tilecall_call_tuning_key(call, names) {
        let names = || names.split(',').map(str::trim).filter(|name| !name.is_empty());
        call.change(|it| it.tuning_key(names()), |it| it.tuning_key(names()));
    }
    tilecall_call_bucket(
        call,
        name,
        bucket: Option<unsafe extern "C" fn(usize, *mut c_void) -> usize>,
        data: *mut c_void
    ) {
        let bucket = Arc::new(Bucket(present("bucket", bucket)?, data));
        call.change(|it| it.bucket(name, bucket.rule()), |it| it.bucket(name, bucket.rule()));
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn tilecall_call_resolve(call: Option<&CallHandle>, out: Out<CustomCall>) -> Status {
    make(out, || match present("call", call)? {
        CallHandle { call: Some(call), inputs, .. } => CustomCall::new(&call.resolve(inputs)?),
        CallHandle { signature, has_dynamic_array: true, .. } => {
            Ok(CustomCall::dynamic(&signature.custom_call()?))
        }
        CallHandle { signature, inputs, .. } => CustomCall::new(&signature.resolve(inputs)?),
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn tilecall_call_prepare(call: Option<&CallHandle>, out: Out<Prepared>) -> Status {
    make(out, || Ok(present("call", call)?.signature.prepare()?))
}
