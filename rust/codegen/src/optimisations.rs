//! The GPU optimisations that can be switched off, to find which one a fault comes from.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Optimisation {
    /// Loads and stores of several elements at once.
    Vectors,
    /// Hopper's asynchronous dots, in place of `mma.sync`.
    Wgmma,
    /// Fetching a loop's operands ahead of time.
    Pipeline,
    /// Fetching them with tensor copies, in place of `cp.async`.
    Tma,
    /// Leaving a dot in flight while other work goes on.
    Overlap,
    /// Issuing a loop's second dot together with the next iteration's first.
    Defer,
    /// Starting the programs with the longest loops first.
    Order,
    /// Loading without masks where a whole tile is inside its bounds.
    Interior,
    /// Asking L2 for the tiles of a loop's next iteration.
    Prefetch,
    /// Starting a repeated loop's copies before the end of its previous run's work.
    HeadStart,
    /// Loading a copy's indices one iteration before it.
    Lead,
    /// All that only Hopper has. Without it, a Hopper GPU runs the plan that newer GPUs get.
    Hopper,
    /// Dividing by multiplying with a shared inverse, and dividing or comparing in 32 bits where
    /// integers are proven to fit.
    Division,
    /// More warps than were asked for, where tiles would spill.
    Warps,
    /// Transposing a product whose second operand is computed, or that has few rows.
    Transpose,
    /// Loading a scalar that never changes before its loop.
    Invariants,
    /// One barrier for several exchanges between warps.
    Exchanges,
    /// Reordering a dot's columns, so that bytes or words along them are read together.
    Columns,
    /// Skipping a mask on a dot's result where it turns nothing off.
    Masks,
    /// Scaling a maximum in place of every score, and a shorter `exp` for a dot's weights.
    Scores,
    /// More stages than were asked for, where they cost no resident program that is needed.
    Stages,
    /// Leaving out of a dot the zeros that pad its operands to a power of two.
    Padding,
    /// Vector accesses under a mask that may end inside a vector.
    Edges,
    /// No barrier between accesses that give each address to the same thread.
    Owners,
    /// Converting both 4-bit numbers of a byte at once.
    Nibbles,
    /// Spreading a program over several blocks.
    Cluster,
    /// Storing a dot's result with tensor copies.
    Stores,
    /// Exchanges between a cluster's blocks that do without its barrier.
    Inboxes,
    /// Keeping a running sum of exponentials in each thread until its loop ends.
    Sums,
    /// A warp of its own for a kernel's tensor copies.
    Producer,
    /// A warp group of its own, where the copies use `cp.async`.
    Copiers,
    /// Loading a gather's indices again, in place of moving them between warps.
    Reload,
    /// Blocks that run one program after another.
    Persist,
    /// Fetching a tile once for two of the blocks that `num_ctas` asks for.
    Multicast,
    /// Warp groups that take turns to issue their dots.
    Turns,
    /// Doing without a producer where programs share a multiprocessor, or have time to copy.
    Sharing,
    /// A second version of the code after a loaded pointer, offset or stride, for when that is aligned.
    Versions,
    /// Nesting a branch in the one before it, which its condition implies.
    Branches,
    /// Adding a pointer's smaller offsets first.
    Offsets,
    /// Multiplying 16-bit floats as they are, where a kernel widens them for a `tf32` dot.
    Halves,
}

impl Optimisation {
    pub const ALL: &[(Self, &str)] = &[
        (Self::Vectors, "vectors"),
        (Self::Wgmma, "wgmma"),
        (Self::Pipeline, "pipeline"),
        (Self::Tma, "tma"),
        (Self::Overlap, "overlap"),
        (Self::Defer, "defer"),
        (Self::Order, "order"),
        (Self::Interior, "interior"),
        (Self::Prefetch, "prefetch"),
        (Self::HeadStart, "head-start"),
        (Self::Lead, "lead"),
        (Self::Hopper, "hopper"),
        (Self::Division, "division"),
        (Self::Warps, "warps"),
        (Self::Transpose, "transpose"),
        (Self::Invariants, "invariants"),
        (Self::Exchanges, "exchanges"),
        (Self::Columns, "columns"),
        (Self::Masks, "masks"),
        (Self::Scores, "scores"),
        (Self::Stages, "stages"),
        (Self::Padding, "padding"),
        (Self::Edges, "edges"),
        (Self::Owners, "owners"),
        (Self::Nibbles, "nibbles"),
        (Self::Cluster, "cluster"),
        (Self::Stores, "stores"),
        (Self::Inboxes, "inboxes"),
        (Self::Sums, "sums"),
        (Self::Producer, "producer"),
        (Self::Copiers, "copiers"),
        (Self::Reload, "reload"),
        (Self::Persist, "persist"),
        (Self::Multicast, "multicast"),
        (Self::Turns, "turns"),
        (Self::Sharing, "sharing"),
        (Self::Versions, "versions"),
        (Self::Branches, "branches"),
        (Self::Offsets, "offsets"),
        (Self::Halves, "halves"),
    ];
}

/// A set of optimisations. Its text is their names, with commas.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Optimisations(u64);

impl Optimisations {
    pub fn with(self, one: Optimisation) -> Self {
        Self(self.0 | 1 << one as u32)
    }

    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn contains(self, one: Optimisation) -> bool {
        self.with(one) == self
    }
}

impl FromStr for Optimisations {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut names = text.split(',').map(str::trim).filter(|name| !name.is_empty());
        names.try_fold(Self::default(), |set, name| {
            match Optimisation::ALL.iter().find(|(_, known)| *known == name) {
                Some(&(one, _)) => Ok(set.with(one)),
                None => {
                    let known = Vec::from_iter(Optimisation::ALL.iter().map(|it| it.1)).join(", ");
                    Err(format!("`{name}` is no optimisation; there are {known}"))
                }
            }
        })
    }
}

impl fmt::Debug for Optimisations {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let members = Optimisation::ALL.iter().filter(|(one, _)| self.contains(*one));
        f.debug_set().entries(members.map(|(_, name)| name)).finish()
    }
}
