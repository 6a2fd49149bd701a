//! Registers the handlers with a PJRT plugin, through the extensions that it lists.
//!
//! These are the beginnings of PJRT's structs. Each starts with its size and only ever grows, so a
//! plugin reads no more of ours than it knows, and we read no more of its than it has.

use std::ffi::{c_int, c_void};
use std::mem::offset_of;
use std::ptr::NonNull;

use super::{Handler, handlers};
use crate::{Error, ErrorKind, Result};

const MAJOR_VERSION: c_int = 0;
const GPU_CUSTOM_CALL_EXTENSION: c_int = 0;
const FFI_EXTENSION: c_int = 5;
const TYPED_FFI: c_int = 1;

type Failure = *mut c_void;

#[repr(C)]
struct Api {
    struct_size: usize,
    extensions: *const Extension,
    version_struct_size: usize,
    version_extensions: *const Extension,
    major_version: c_int,
    minor_version: c_int,
    destroy_error: unsafe extern "C" fn(*mut ErrorArgs),
    error_message: unsafe extern "C" fn(*mut ErrorArgs),
}

/// Destroying an error takes the first three fields.
#[repr(C)]
struct ErrorArgs {
    struct_size: usize,
    extensions: *const Extension,
    error: Failure,
    message: *const u8,
    message_size: usize,
}

#[repr(C)]
struct Extension {
    struct_size: usize,
    kind: c_int,
    next: *const Extension,
}

#[repr(C)]
struct GpuExtension {
    base: Extension,
    register: Option<unsafe extern "C" fn(*mut GpuArgs) -> Failure>,
}

#[repr(C)]
struct GpuArgs {
    struct_size: usize,
    target: *const u8,
    target_size: usize,
    api_version: c_int,
    /// Instantiate, prepare, initialize and execute.
    stages: [Option<NonNull<c_void>>; 4],
    /// The traits and the record stage of later versions, and room for more. Zero means none.
    optional: [usize; 8],
}

#[repr(C)]
struct FfiExtension {
    base: Extension,
    unused: [usize; 2],
    register: Option<unsafe extern "C" fn(*mut FfiArgs) -> Failure>,
}

#[repr(C)]
struct FfiArgs {
    struct_size: usize,
    target: *const u8,
    target_size: usize,
    execute: *mut c_void,
    platform: *const u8,
    platform_size: usize,
    traits: u32,
    padding: u32,
}

/// Registers tilecall's handlers with a PJRT plugin for CUDA or for the CPU. Do so before compiling
/// a program that has its calls. Doing it again is harmless.
///
/// # Safety
/// `api` must be null, or what the plugin's `GetPjrtApi` returned.
pub unsafe fn register(api: *const c_void) -> Result<()> {
    // SAFETY: the caller vouches for the table, whose beginning is the same in every version.
    let Some(api) = (unsafe { api.cast::<Api>().as_ref() }) else {
        return Err(Error::invalid("the PJRT API is a null pointer"));
    };
    let (major, minor) = (api.major_version, api.minor_version);
    let refuse = |problem: &str| {
        Error::new(
            ErrorKind::Unavailable,
            format!("the plugin, of PJRT {major}.{minor}, {problem}"),
        )
    };
    if major != MAJOR_VERSION {
        return Err(refuse("is too new for this tilecall"));
    }
    // SAFETY: those are the layouts of the extensions of these kinds.
    let (gpu, ffi) = unsafe {
        (
            api.extension::<GpuExtension>(GPU_CUSTOM_CALL_EXTENSION).and_then(|it| it.register),
            api.extension::<FfiExtension>(FFI_EXTENSION).and_then(|it| it.register),
        )
    };
    let platform = if gpu.is_some() { "CUDA" } else { "Host" };
    for handler in handlers().iter().filter(|handler| handler.platform == platform) {
        // SAFETY: the plugin copies the strings, and an error is its own.
        let failure = unsafe {
            api.take_message(match (gpu, ffi) {
                (Some(register), _) => register(&mut GpuArgs::new(handler)),
                (None, Some(register)) => register(&mut FfiArgs::new(handler)),
                (None, None) => return Err(refuse("has no extension for registering handlers")),
            })
        };
        if let Some(message) = failure {
            return Err(refuse(&format!("refused the target `{}`: {message}", handler.target)));
        }
    }
    Ok(())
}

impl Api {
    /// # Safety
    /// `T` must be the beginning of the extension of that kind.
    unsafe fn extension<T>(&self, kind: c_int) -> Option<&T> {
        let mut next = self.extensions;
        // SAFETY: the list is the plugin's, and only an extension that is long enough is read as `T`.
        unsafe {
            while let Some(extension) = next.as_ref() {
                if extension.kind == kind && extension.struct_size >= size_of::<T>() {
                    return next.cast::<T>().as_ref();
                }
                next = extension.next;
            }
        }
        None
    }

    /// # Safety
    /// `error` must be null, or an error of this plugin's that is not used again.
    unsafe fn take_message(&self, error: Failure) -> Option<String> {
        NonNull::new(error)?;
        let struct_size = size_of::<ErrorArgs>();
        let extensions = std::ptr::null();
        let mut args =
            ErrorArgs { struct_size, extensions, error, message: "".as_ptr(), message_size: 0 };
        // SAFETY: the message lives as long as the error, and is copied first.
        unsafe {
            (self.error_message)(&mut args);
            let message = std::slice::from_raw_parts(args.message, args.message_size);
            let message = String::from_utf8_lossy(message).into_owned();
            args.struct_size = offset_of!(ErrorArgs, message);
            (self.destroy_error)(&mut args);
            Some(message)
        }
    }
}

impl GpuArgs {
    fn new(handler: &Handler) -> Self {
        let Handler { instantiate, prepare, initialize, execute, .. } = *handler;
        let stages = [instantiate, prepare, initialize, Some(execute)];
        Self {
            struct_size: size_of::<Self>(),
            target: handler.target.as_ptr(),
            target_size: handler.target.len(),
            api_version: TYPED_FFI,
            stages,
            optional: [0; _],
        }
    }
}

impl FfiArgs {
    fn new(handler: &Handler) -> Self {
        Self {
            // An early, longer layout has other fields. Its plugins refuse this size.
            struct_size: offset_of!(Self, padding),
            target: handler.target.as_ptr(),
            target_size: handler.target.len(),
            execute: handler.execute.as_ptr(),
            platform: handler.platform.as_ptr(),
            platform_size: handler.platform.len(),
            traits: 0,
            padding: 0,
        }
    }
}
