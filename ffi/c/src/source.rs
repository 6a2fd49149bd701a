//! `tilecall_source` and `tilecall_parameter`: what a file has.

use std::ffi::{CString, c_char};
use std::ptr::null;
use std::sync::Arc;

use tilecall::{Definitions, Kernel};

use crate::boundary::{Out, Status, c_string, make, path, present, source_text, text};
use crate::call::CallHandle;

pub struct Source {
    source: tilecall::Source,
    kernels: Vec<CString>,
}

impl From<tilecall::Source> for Source {
    fn from(source: tilecall::Source) -> Self {
        Self { kernels: source.kernel_names().iter().map(|it| c_string(it)).collect(), source }
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecall_source_parse(
    source: *const c_char,
    size: usize,
    definitions: Option<&Definitions>,
    out: Out<Source>,
) -> Status {
    make(out, || {
        // SAFETY: the caller vouches for the bytes.
        let source = unsafe { source_text(source, size) }?;
        Ok(tilecall::Source::parse_with(
            "<source>",
            source,
            definitions.unwrap_or(&Definitions::new()),
        )?
        .into())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecall_source_open(
    file: *const c_char,
    definitions: Option<&Definitions>,
    out: Out<Source>,
) -> Status {
    make(out, || {
        // SAFETY: the caller vouches for the string.
        let file = unsafe { path("path", file) }?;
        Ok(tilecall::Source::open_with(file, definitions.unwrap_or(&Definitions::new()))?.into())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn tilecall_source_free(_: Option<Box<Source>>) {}

#[unsafe(no_mangle)]
pub extern "C" fn tilecall_source_kernel(source: Option<&Source>, index: usize) -> *const c_char {
    source.and_then(|source| source.kernels.get(index)).map_or(null(), |name| name.as_ptr())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecall_source_call(
    source: Option<&Source>,
    kernel: *const c_char,
    out: Out<CallHandle>,
) -> Status {
    make(out, || {
        // SAFETY: the caller vouches for the string.
        CallHandle::new(&present("source", source)?.source, unsafe { text("kernel", kernel) }?)
    })
}

/// `tilecall_parameter`, followed by the strings that it points to.
#[repr(C)]
pub struct Parameter {
    /// The parameter's name, dtype and default.
    texts: [*const c_char; 3],
    is_constexpr: bool,
    is_computed: bool,
    strings: [Option<CString>; 3],
}

// SAFETY: it points only to its own strings, and never changes.
unsafe impl Send for Parameter {}
// SAFETY: as above.
unsafe impl Sync for Parameter {}

impl Parameter {
    pub fn all_of(kernel: &Kernel) -> Arc<[Self]> {
        let (configs, heuristics) = (kernel.configs(), kernel.heuristics());
        let parameters = kernel.parameters().iter().map(|parameter| {
            let name = &*parameter.name;
            let dtype = parameter.dtype.map(|dtype| dtype.to_string());
            let default = parameter.default.as_ref().map(ToString::to_string);
            let strings =
                [Some(name), dtype.as_deref(), default.as_deref()].map(|it| it.map(c_string));
            Self {
                texts: strings.each_ref().map(|it| it.as_ref().map_or(null(), |it| it.as_ptr())),
                is_constexpr: parameter.is_constexpr,
                is_computed: heuristics.contains(&name)
                    || configs.iter().any(|it| it.get(name).is_some()),
                strings,
            }
        });
        parameters.collect()
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn tilecall_call_parameter(
    call: Option<&CallHandle>,
    index: usize,
) -> Option<&Parameter> {
    call?.parameters.get(index)
}
