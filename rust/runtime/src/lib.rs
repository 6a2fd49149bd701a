//! Runs kernels: launches, the kernel cache, the tuner and the call descriptions that XLA carries.
//!
//! A [`Program`] is a verified kernel. A [`Launch`] gives it options, a grid and arguments, and runs
//! on the [`Backend`] that the caller picks, compiling on first use. [`tune`] picks the fastest of
//! several launches. A [`CallDescription`] is a set of launches as plain data, with XLA's buffers as arguments.
//!
//! Everything here may be called from any thread.

mod args;
mod backend;
mod bundle;
mod cache;
mod call;
mod compile;
mod counters;
mod cpu;
mod cuda;
mod debugger;
mod destination;
mod disk;
mod dump;
#[cfg(feature = "emulator")]
mod emulate;
mod environment;
mod error;
mod explain;
mod files;
mod host;
mod interpret;
mod interrupt;
mod kernels;
mod launch;
mod libdevice;
mod log;
mod lru;
mod parts;
pub mod policy;
mod pool;
mod process;
mod program;
mod relocation;
mod settings;
mod threads;
mod triton_options;
mod tuner;
mod warnings;

pub use args::{Access, Arg, Buffer};
pub use backend::{Backend, Stream, parse_target};
pub use bundle::{BundleTarget, Recipe, forget_bundles, load_bundle};
pub use cache::CacheInfo;
pub use call::{
    Alias, BatchAxis, Binding, BufferType, CallBuffer, CallDescription, CallTemplate, Candidate,
    Derivative, DerivedArray, DerivedStep, Invocation, Mode, Origin, Placeholder,
    PlaceholderTarget,
};
pub use compile::locate;
pub use cuda::{
    DeviceAttribute, DeviceInfo, Recordings, Shortcuts, device_attribute, device_count,
    device_info, device_of, devices_in_use, driver_version, pinned_on,
};
pub use debugger::with_console;
pub use destination::{Choices, Destination};
pub use disk::{CacheEntry, CacheKind, CacheLabel, DiskCache, set_disk_cache};
#[cfg(feature = "emulator")]
pub use emulate::{EMULATED_MULTIPROCESSORS, emulated_tensor_map};
pub use error::Error;
pub use explain::Inspection;
pub use interrupt::{interruptible, set_default_interruption};
pub use kernels::{cache_info, limit_caches};
pub use launch::{Launch, Options, grid_of};
pub use libdevice::{
    add_libdevice_root, bytes as libdevice_bytes, path as libdevice_path, set_libdevice,
};
pub use log::LineLog;
pub use lru::Lru;
pub use pool::{Pool, Task, with_pool};
pub use process::prepare_for_exit;
pub use program::Program;
pub use settings::{SettingValue, Settings};
pub use threads::on_large_stack;
pub use tilecall_codegen::{CompileError, GpuKernel, Processor, Target};
pub use tilecall_formats::Digest;
pub use tilecall_formats::winners::Winner;
pub use tilecall_interp::{Event, Tile};
pub use tuner::{
    CandidateLaunch, Choice, Elements, Pinned, Search, Trial, Tuner, Tuning, device_name, epoch,
    has_pins, load_all, load_winners, pin, recall_own_trials, record_own_trials, save_winners,
    time, total_time, tune, tunings, undoing, unpin_all, with_elements_kept, with_gaps_untouched,
};
pub use warnings::collect_warnings;

/// Forgets the compiled kernels and tuning results that are in memory, and resets the counters.
/// Pins and the [`DiskCache`] stay.
pub fn clear_caches() {
    kernels::clear();
    tuner::clear();
    counters::reset();
}
