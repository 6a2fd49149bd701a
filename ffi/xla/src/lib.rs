//! The bridge between XLA's FFI handlers and the runtime.
