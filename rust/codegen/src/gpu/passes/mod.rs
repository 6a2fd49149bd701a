//! The passes over the scheduled IR, which [`super::draft`] runs in this order:
//!
//! | pass | does |
//! | --- | --- |
//! | [`invariants`] | loads scalars that never change before their loops |
//! | [`persist`] | makes a block run one program after another |
//! | [`ptxas`] | works round faults of NVIDIA's assembler |
//! | [`pipeline`] | turns fetches into copies that run ahead, into a ring |
//! | [`producer`] | does so in place of `pipeline`, in warps of their own |
//! | [`schedule`] | moves waits, dots and copies so that they overlap |
//! | [`stores`] | lets a loop's tensor stores go on into its next iteration |
//! | [`partition`] | gives regions to warps |
//! | [`pairs`] | has two blocks fetch a common tile once |
//! | [`inboxes`] | spares a cluster's small exchanges its barrier |
//! | [`allocate`] | places the buffers in shared memory |
//! | [`barriers`] | adds barriers and fences |
//! | [`turns`] | makes two warp groups take turns |
//! | [`loads`] | keeps the assembler from sinking loads |
//!
//! [`dead`] cleans up between them.

pub mod allocate;
pub mod barriers;
pub mod dead;
pub mod inboxes;
pub mod invariants;
pub mod loads;
pub mod pairs;
pub mod partition;
pub mod persist;
pub mod pipeline;
pub mod producer;
pub mod ptxas;
mod ring;
pub mod schedule;
mod slice;
pub mod stores;
pub mod turns;
