//! Why a load, a store, a dot or a loop missed a fast path, and what would mend it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Site;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Remark {
    pub site: Site,
    pub missed: Missed,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Missed {
    WideLoad { bytes: u32 },
    WideStore { bytes: u32 },
    WideAtomic { bytes: u32, most: u32 },
    Pipeline,
    TensorCopy,
    TensorStore,
    TensorCores,
    Wgmma,
    DirectOperand,
    Overlap,
    Stages { asked: u32, given: u32 },
    Producer,
    Cluster,
}

impl Missed {
    /// The kind of instruction that it is about.
    pub fn subject(self) -> &'static str {
        match self {
            Self::WideLoad { .. } | Self::Pipeline | Self::TensorCopy => "load",
            Self::WideStore { .. } | Self::TensorStore => "store",
            Self::WideAtomic { .. } => "atomic",
            Self::TensorCores | Self::Wgmma | Self::DirectOperand | Self::Overlap => "dot",
            Self::Stages { .. } | Self::Producer => "loop",
            Self::Cluster => "program",
        }
    }
}

impl fmt::Display for Missed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "this {} ", self.subject())?;
        match *self {
            Self::WideLoad { bytes: 1 } | Self::WideStore { bytes: 1 } => {
                f.write_str("moves 1 byte at a time, not 16")
            }
            Self::WideLoad { bytes } | Self::WideStore { bytes } => {
                write!(f, "moves {bytes} bytes at a time, not 16")
            }
            Self::WideAtomic { bytes, most } => {
                write!(f, "adds {bytes} bytes at a time, not {most}")
            }
            Self::Pipeline => f.write_str("is not pipelined"),
            Self::TensorCopy => f.write_str("uses cp.async, not a tensor copy"),
            Self::TensorStore => f.write_str("is not a tensor copy"),
            Self::TensorCores => f.write_str("does not use tensor cores"),
            Self::Wgmma => f.write_str("uses mma.sync, not wgmma"),
            Self::DirectOperand => {
                f.write_str("writes an operand to shared memory in every iteration")
            }
            Self::Overlap => f.write_str("is awaited with no other work under way"),
            Self::Stages { asked, given } => write!(f, "has {given} of its {asked} stages"),
            Self::Producer => f.write_str("has no extra warps to make its copies"),
            Self::Cluster => f.write_str("is not spread over several blocks"),
        }
    }
}

macro_rules! causes {
    ($($name:ident: $why:literal, $remedy:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum Cause {
            $($name),*
        }

        impl Cause {
            pub fn why(self) -> &'static str {
                match self {
                    $(Self::$name => $why),*
                }
            }

            pub fn remedy(self) -> &'static str {
                match self {
                    $(Self::$name => $remedy),*
                }
            }
        }
    };
}

causes! {
    Disabled: "TILECALL_DISABLE switches that off", "unset TILECALL_DISABLE";

    NotAdjacent: "its addresses are not known to be adjacent and rising along any axis",
        "give the array a last stride of 1, or vouch for indices that are adjacent with both `tl.multiple_of` and `tl.max_contiguous`";
    NotAligned: "its rows are not known to start at multiples of 16 bytes",
        "pad the strides to 16 bytes and align the array, or vouch for offsets that are aligned with `tl.multiple_of`";
    MaskVaries: "its mask may change within 16 bytes",
        "make the mask an upper bound at a multiple of 16 bytes, or take the last, partial tile out of the loop";
    ShortRows: "its runs of adjacent elements are shorter than 16 bytes",
        "make the block wider along the axis of adjacent elements";

    OneStage: "the loop has a single stage", "set `num_stages` to 2 or more";
    UnderBranch: "it is under an `if` that cannot be decided an iteration early",
        "load before the `if`, with the condition in the mask, and load what the condition needs before the loop";
    InnerLoop: "an inner loop has a dot or stages of its own",
        "move the load into the innermost loop, or unroll that with `tl.static_range`";
    Volatile: "it is volatile", "drop `volatile=True` unless the load polls";
    Overwritten: "a store or an atomic in the loop may change what it reads",
        "write to another array, which must not overlap this one";
    Synchronised: "the loop has a barrier, an atomic, a volatile access or assembly that it may not move above",
        "move that out of the loop";
    LateAddress: "its address or mask depends on a dot, an atomic or memory that the loop changes",
        "compute them from the loop's index and from arrays that the loop only reads";
    LateExit: "whether the loop goes on is not known an iteration early",
        "load its bound before the loop, or use a `for` with a mask in place of the test";
    Filler: "its masked-off lanes must read something other than zero",
        "load with `other=0`, and apply `tl.where` afterwards";

    Gathered: "its addresses or its mask come from a loaded tile",
        "compute them from scalars and `tl.arange`; a gather is pipelined as it is";
    UnknownStride: "its rows are not a fixed stride apart that the launch knows",
        "pass the stride as an argument, and mask the edges in place of `%`";
    MayWrap: "its indices are not known to stay clear of overflow",
        "compute them from the index of a `for`, and give `tilecall explain` a whole launch";
    OddMask: "its mask is not just upper bounds on its rows and columns",
        "mask with `index < limit` on each axis";
    OddShape: "it has fewer than 8 or more than 256 rows", "use a block of 8 to 256 rows";
    UnknownArray: "it may point into more than one array", "load from each array apart";
    SmallTile: "the loop's warps meet at a barrier anyway, and a tensor copy then pays only for a larger tile",
        "let every load of the loop read a block, and every dot take a loaded second operand";
    NoMap: "no tensor map holds this launch's strides, or tensor copies are switched off",
        "give every array a positive row stride, on Blackwell no less than its block's width, and leave `tma` out of TILECALL_DISABLE";
    NoWgmma: "on this GPU tensor copies pay only beside wgmma", "let the loop's dots use wgmma";

    Publishes: "the kernel has an atomic or a fence, or may wait for another program",
        "move that to another kernel";
    CacheHints: "it has cache hints, or is volatile", "leave those out";
    OtherAccess: "another access may touch the same array", "write an array that nothing else in the kernel uses";
    NoBoxes: "no single warp holds 8 adjacent rows of it", "store a dot's result as it is, with 16 rows or more for each warp";

    ExactFloat32: "it asks for IEEE float32 products",
        "use `input_precision=\"tf32\"` or `\"tf32x3\"`, or 16-bit operands";
    ShortDepth: "its inner axis has fewer than 32 bytes", "make the block longer along that axis";
    FewRows: "it has fewer than 64 rows, or fewer than 8 columns",
        "use a block of 64 rows or more, or transpose the product";
    Batched: "it has a batch axis", "give each program one matrix, through the grid";
    FewWarps: "the program has fewer than 4 warps", "set `num_warps` to 4 or more";
    Computed: "wgmma reads its second operand from shared memory, and that one is computed, padded or split in registers",
        "put second an operand that is used as it is loaded, with `other=0` and without `\"tf32x3\"`";
    NeedsTranspose: "wgmma can transpose only 16-bit operands",
        "store both operands with the inner axis of the product innermost";
    ResultNeeded: "all the loop's other work needs its result, or there are too few registers",
        "give each iteration one product, as `tl.dot(a, b, acc)`, or use blocks so small that two programs share a multiprocessor";

    Asserts: "the kernel has an assertion, which the copies may not pass",
        "run without `debug`, or take the assertion out";
    WrittenOperand: "the kernel may write what the copies or their addresses read",
        "write to another array, which must not overlap that one";
    SharedAddresses: "their addresses or masks need a reduction, a transpose, an atomic, assembly or a volatile load",
        "compute those by plain arithmetic, from scalars and from loaded indices";
    RegisterLimit: "`maxnreg` is set", "leave `maxnreg` out";
    FewRegisters: "the program's warps cannot spare the registers", "use smaller blocks";

    Interaction: "neither its dots' rows nor their columns are independent of each other",
        "use smaller blocks, and leave `num_ctas` at 1";
    SmallParts: "a block would have fewer than 64 of a dot's rows or columns",
        "use larger blocks, or leave `num_ctas` at 1";
    OrderedAccesses: "it has a dot, and an access that must follow or precede one of its writes",
        "write each array once, outside loops, and read none of those; give atomics `sem=\"relaxed\"`";
    Signals: "it has a dot, and may wait for another program or signal one",
        "do without volatile accesses, impure assembly and atomics' results; give atomics `sem=\"relaxed\"`";
    Observable: "it has a dot, and prints or reads a clock", "take that out";
    SharedUpdate: "it scatters into a tile or counts a histogram", "use smaller blocks, in a loop";
    NamesThreads: "its assembly may read a thread's or a block's number", "use smaller blocks, in a loop";
    AwaitsOthers: "it may wait for another program, so that all must stay resident",
        "use smaller blocks in a loop, or do without volatile loads, impure assembly and atomics' results";
    LongGrid: "its grid is not known to be short enough",
        "keep each axis to 1,048,576 programs, and give `tilecall explain` a whole launch";
    Traffic: "its blocks would have to send each other large tiles",
        "use smaller blocks, or keep each element at its place along the long axis";
    Spread: "its program is spread over a cluster of blocks", "use smaller blocks, and leave `num_ctas` at 1";

    SharedMemory: "more would not fit in shared memory", "use smaller blocks or fewer stages";
}
