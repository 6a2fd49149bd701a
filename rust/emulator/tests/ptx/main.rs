//! Hand-written PTX, against results worked out apart from the emulator.

mod arithmetic;
mod checks;
mod control;
mod harness;
mod matrices;
mod mbarriers;
mod refusals;
mod tensors;
