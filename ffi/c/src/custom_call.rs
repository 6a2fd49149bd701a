//! `tilecall_custom_call`: the parts of a `stablehlo.custom_call`, as strings that C can borrow.

use std::ffi::{CString, c_char};
use std::mem::MaybeUninit;
use std::ptr::null;
use std::sync::OnceLock;

use tilecall::xla::{self, DynamicCall};
use tilecall::{Resolved, Shape};

use crate::boundary::{Code, Failure, Out, Result, Status, c_string, items, make};

pub struct CustomCall {
    target: CString,
    attributes: Vec<(CString, CString)>,
    backend_config: CString,
    module: CString,
    aliases: Vec<(usize, usize)>,
    /// A call with dynamic lengths has none of these.
    resolved: Option<Resolved>,
    operands: Vec<Array>,
    results: Vec<Array>,
    json: OnceLock<CString>,
}

/// `tilecall_array`, followed by what it points to.
#[repr(C)]
pub struct Array {
    name: Text,
    dtype: Text,
    dims: *const i64,
    rank: usize,
    owned: ([CString; 2], Vec<i64>),
}

impl Array {
    fn new((name, shape): (&str, &Shape)) -> Self {
        let texts = [name, &shape.dtype().to_string()].map(c_string);
        let dims = Vec::from_iter(shape.dims().iter().map(|&length| length as i64));
        let (name, dtype) = (texts[0].as_ptr(), texts[1].as_ptr());
        Self { name, dtype, dims: dims.as_ptr(), rank: dims.len(), owned: (texts, dims) }
    }
}

impl CustomCall {
    pub fn new(resolved: &Resolved) -> Result<Self> {
        let custom = resolved.custom_call()?;
        Ok(Self {
            resolved: Some(resolved.clone()),
            operands: resolved.inputs().map(Array::new).collect(),
            results: resolved.outputs().map(Array::new).collect(),
            ..Self::of_parts(&custom, &custom.module())
        })
    }

    pub fn dynamic(call: &DynamicCall) -> Self {
        Self::of_parts(call.custom_call(), &call.module())
    }

    fn of_parts(custom: &xla::CustomCall, module: &str) -> Self {
        Self {
            target: c_string(custom.target()),
            attributes: custom
                .attributes()
                .map(|(name, it)| (c_string(name), c_string(it)))
                .collect(),
            backend_config: c_string(&custom.backend_config()),
            module: c_string(module),
            aliases: custom.aliases().collect(),
            resolved: None,
            operands: Vec::new(),
            results: Vec::new(),
            json: OnceLock::new(),
        }
    }

    pub fn resolved(&self) -> Result<&Resolved> {
        let problem =
            "the call has dynamic lengths, so only an XLA program runs it; prepare it instead";
        self.resolved.as_ref().ok_or_else(|| Failure::new(Code::Invalid, problem))
    }

    /// The result that shares an operand's memory.
    pub fn alias_of(&self, operand: usize) -> Option<usize> {
        self.aliases.iter().find(|alias| alias.0 == operand).map(|alias| alias.1)
    }
}

type Text = *const c_char;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecall_custom_call_load(
    json: Text,
    size: usize,
    out: Out<CustomCall>,
) -> Status {
    make(out, || {
        // SAFETY: the caller vouches for the bytes.
        let resolved = serde_json::from_slice(unsafe { items("json", json.cast(), size) }?);
        let unreadable =
            |error| Failure::new(Code::Description, format!("cannot load the call: {error}"));
        CustomCall::new(&resolved.map_err(unreadable)?)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn tilecall_custom_call_free(_: Option<Box<CustomCall>>) {}

#[unsafe(no_mangle)]
pub extern "C" fn tilecall_custom_call_target(call: Option<&CustomCall>) -> Text {
    call.map_or(null(), |call| call.target.as_ptr())
}

#[unsafe(no_mangle)]
pub extern "C" fn tilecall_custom_call_backend_config(call: Option<&CustomCall>) -> Text {
    call.map_or(null(), |call| call.backend_config.as_ptr())
}

#[unsafe(no_mangle)]
pub extern "C" fn tilecall_custom_call_module(call: Option<&CustomCall>) -> Text {
    call.map_or(null(), |call| call.module.as_ptr())
}

#[unsafe(no_mangle)]
pub extern "C" fn tilecall_custom_call_json(call: Option<&CustomCall>) -> Text {
    let Some(CustomCall { resolved: Some(resolved), json, .. }) = call else { return null() };
    // A saved call has only strings and integers, so serialising it cannot fail.
    json.get_or_init(|| c_string(&serde_json::to_string(resolved).unwrap_or_default())).as_ptr()
}

#[unsafe(no_mangle)]
pub extern "C" fn tilecall_custom_call_operand(
    call: Option<&CustomCall>,
    index: usize,
) -> Option<&Array> {
    call?.operands.get(index)
}

#[unsafe(no_mangle)]
pub extern "C" fn tilecall_custom_call_result(
    call: Option<&CustomCall>,
    index: usize,
) -> Option<&Array> {
    call?.results.get(index)
}

#[unsafe(no_mangle)]
pub extern "C" fn tilecall_custom_call_attribute(
    call: Option<&CustomCall>,
    index: usize,
    name: Option<&mut MaybeUninit<Text>>,
    value: Option<&mut MaybeUninit<Text>>,
) -> bool {
    let found = call.and_then(|call| call.attributes.get(index));
    give(found.map(|(name, value)| (name.as_ptr(), value.as_ptr())), name, value)
}

#[unsafe(no_mangle)]
pub extern "C" fn tilecall_custom_call_alias(
    call: Option<&CustomCall>,
    index: usize,
    operand: Option<&mut MaybeUninit<usize>>,
    result: Option<&mut MaybeUninit<usize>>,
) -> bool {
    give(call.and_then(|call| call.aliases.get(index).copied()), operand, result)
}

/// Says whether there is a pair, and writes the halves that have somewhere to go.
fn give<T>(
    pair: Option<(T, T)>,
    first: Option<&mut MaybeUninit<T>>,
    second: Option<&mut MaybeUninit<T>>,
) -> bool {
    let Some(pair) = pair else { return false };
    for (out, value) in [(first, pair.0), (second, pair.1)] {
        if let Some(out) = out {
            out.write(value);
        }
    }
    true
}
