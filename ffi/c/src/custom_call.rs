//! `tilecall_custom_call`: the parts of a `stablehlo.custom_call`, as strings that C can borrow.

use std::ffi::{CString, c_char};
use std::mem::MaybeUninit;
use std::ptr::null;

use tilecall::Resolved;

use crate::boundary::{Code, Failure, Out, Result, Status, c_string, items, make};

pub struct CustomCall {
    target: CString,
    attributes: Vec<(CString, CString)>,
    backend_config: CString,
    module: CString,
    aliases: Vec<(usize, usize)>,
}

impl CustomCall {
    pub fn new(resolved: &Resolved) -> Result<Self> {
        let custom = resolved.custom_call()?;
        Ok(Self {
            target: c_string(custom.target()),
            attributes: custom
                .attributes()
                .map(|(name, it)| (c_string(name), c_string(it)))
                .collect(),
            backend_config: c_string(&custom.backend_config()),
            module: c_string(&custom.module()),
            aliases: custom.aliases().collect(),
        })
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
