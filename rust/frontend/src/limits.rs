//! Bounds on what is compiled, far above real use. They keep time, memory and stack finite.

pub const SOURCE_BYTES: usize = 4 << 20;
pub const TOKENS_IN_A_STATEMENT: usize = 50_000;
/// Of statements and expressions in the source. Each operator of `a + b + c` adds a level.
pub const SYNTAX_DEPTH: usize = 500;
pub const CALL_DEPTH: usize = 100;
/// Of run-time loops and branches, once calls are inlined.
pub const BLOCK_DEPTH: usize = 128;
pub const UNROLLED_ITERATIONS: usize = 1 << 16;
pub const INSTRUCTIONS: usize = 1_000_000;
/// One step is one expression evaluated, or one item of a tuple copied.
pub const STEPS: usize = 10_000_000;
/// Counting the items of nested tuples.
pub const TUPLE_ITEMS: usize = 1 << 16;
pub const TUPLE_DEPTH: usize = 64;
pub const STRING_BYTES: usize = 1 << 16;
pub const RANK: usize = 32;
