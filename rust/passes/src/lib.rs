//! Simplification and analyses of the tile IR, shared by the compiling back ends.

mod assembly;
mod batch;
pub mod bits;
mod effects;
mod fence;
mod index;
mod liveness;
mod moves;
mod origins;
mod predication;
mod prologue;
mod simplify;
mod speculation;
mod split;
mod structure;
mod waits;
mod widen;

pub use assembly::{AssemblyError, expand_assembly};
pub use batch::{BatchedPointer, batch, one_example};
pub use effects::{Effects, MemoryUse};
pub use fence::{accesses_through, confine};
pub use index::{AxisFacts, IndexAnalysis};
pub use moves::{
    UnitSteps, axis_bits, bits_of, constant_bits, depth_of, index_bits, operand_map, source_axis,
};
pub use origins::{Origins, PointerOrigins, flows};
pub use predication::{Predicated, may_reread_arguments, predicate_foreign_writes};
pub use prologue::{guard, load_arguments, offset_pointers};
pub use simplify::{hoist_invariants, remove_dead, simplify};
pub use speculation::{Claim, ClaimChecker, Region, Speculations, stays_within};
pub use split::{Obstacle, Split, split};
pub use structure::{Structure, Users, has_inner_loop, known_trips, producers, users, with_nested};
pub use waits::Waits;
pub use widen::{LONG_ARRAY_ELEMENTS, widen_offsets};
