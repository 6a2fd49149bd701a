//! Hand-written PTX, against results worked out apart from the emulator.

mod arithmetic;
mod checks;
mod clusters;
mod control;
mod harness;
mod matrices;
mod mbarriers;
mod multicast;
mod refusals;
mod tensors;
