//! Simplification and analyses of the tile IR, shared by the compiling back ends.

mod doubts;
mod index;
mod origins;
mod simplify;

pub use doubts::Doubts;
pub use index::{AxisFacts, IndexAnalysis};
pub use origins::{Origins, PointerOrigins};
pub use simplify::simplify;
