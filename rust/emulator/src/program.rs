//! A module, decoded for execution.
//!
//! Every operand is a register: constants and special registers get read-only ones. A register
//! has 64 bits in each lane, and the bits above an instruction's type are ignored. There is no
//! recursion, so each function's registers, `.local` and `.param` variables have fixed places.

use crate::types::{Int, Type};

/// One value for each lane of a warp.
pub type Lanes = [u64; 32];

/// Generic addresses of what is not host memory. No host address is this high.
pub mod window {
    pub const SIZE: u64 = 1 << 32;
    pub const SHARED: u64 = 0x7ff1 << 48;
    pub const LOCAL: u64 = 0x7ff2 << 48;
    pub const VARIABLES: u64 = 0x7ff3 << 48;
    pub const PARAMS: u64 = 0x7ff4 << 48;
    /// Variables and parameters lie this far apart, so that an overrun hits nothing.
    pub const SPACING: u64 = 1 << 24;
}

/// The driver keeps the first kilobyte of a block's shared memory.
pub const SHARED_START: u32 = 1024;

/// Above these bits, an address from `mapa` has its block's rank plus one.
pub const PEER_SHIFT: u32 = 24;

/// A program counter fits in this many bits.
pub const PC_BITS: u32 = 19;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reg(pub u32);

/// An index into [`Program::labels`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label(pub u32);

/// What a read-only register holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fixed {
    Constant(u64),
    Thread(usize),
    Threads(usize),
    Block(usize),
    Blocks(usize),
    Cluster(usize),
    Clusters(usize),
    /// The block's place in its cluster.
    Rank,
    Lane,
    Warp,
    Multiprocessor,
    /// The lanes below, at and above this one, as selected.
    LaneMask([bool; 3]),
    DynamicSharedStart,
    DynamicSharedBytes,
}

#[derive(Default)]
pub struct Program {
    pub source: String,
    /// The compute capability of the `.target`, such as 86.
    pub capability: u32,
    /// Whether it has instructions with which warps take different roles.
    pub has_roles: bool,
    /// Whether it has instructions that can signal another block's mbarrier, but for `st.async`.
    pub signals_peers: bool,
    pub code: Vec<Instruction>,
    /// The position in `code` of each label.
    pub labels: Vec<u32>,
    pub register_names: Vec<Box<str>>,
    pub fixed: Vec<(Reg, Fixed)>,
    pub entries: Vec<Entry>,
    pub variables: Vec<Variable>,
    pub dynamic_shared_start: u32,
    /// The bytes of local memory that a thread has.
    pub local_bytes: u32,
}

pub struct Entry {
    pub name: String,
    pub start: u32,
    pub params: Vec<Param>,
    pub required_threads: Option<[u32; 3]>,
    pub max_threads: Option<[u32; 3]>,
    pub max_registers: Option<u32>,
    pub min_blocks: Option<u32>,
    /// The blocks of a cluster, all along x.
    pub cluster_blocks: u32,
}

pub struct Param {
    pub name: String,
    pub bytes: usize,
    pub address: u64,
}

/// A `.global` or `.const` variable.
pub struct Variable {
    pub name: String,
    pub bytes: Vec<u8>,
    pub writable: bool,
}

pub struct Instruction {
    pub op: Op,
    pub guard: Option<Guard>,
    pub line: u32,
}

#[derive(Clone, Copy)]
pub struct Guard {
    pub predicate: Reg,
    pub negated: bool,
}

/// Computes all lanes of a result from up to four sources. Idle lanes hold anything, so it must
/// not panic on any input.
pub type Kernel = Box<dyn Fn(&mut Lanes, [&Lanes; 4]) + Send + Sync>;

/// Which bits of a result an undefined bit of a source makes undefined.
#[derive(Clone, Copy)]
pub enum Spread {
    /// The bits that change with the undefined one. For instructions that only move and mask bits.
    Bitwise,
    /// The bit in the same position and the higher ones, as a carry goes.
    Upward,
    /// The bits of the same 16-bit half.
    Halves,
    /// All bits, if the undefined one is among this many low bits.
    Whole(u32),
}

pub enum Op {
    Compute {
        dst: Reg,
        srcs: [Reg; 4],
        spread: Spread,
        kernel: Kernel,
    },
    Move {
        dst: Reg,
        src: Reg,
    },
    Clock {
        dst: Reg,
    },
    Load(Box<Transfer>),
    Store(Box<Transfer>),
    /// To the shared memory of any block of the cluster. An `st.async` names an mbarrier there.
    ClusterStore(Box<Transfer>, Option<Address>),
    Atomic(Box<Atomic>),
    /// Passes an argument or a result between places in local memory.
    Pass {
        from: u32,
        to: u32,
        bytes: u32,
    },
    Fence,
    ProxyFence {
        shared: bool,
        global: bool,
    },
    MbarrierInitFence,
    Mbarrier(Address, MbarrierAction),
    /// At an mbarrier of any block of the cluster. Nothing reads `state`.
    ArriveInCluster {
        address: Address,
        count: Reg,
        bytes: Reg,
        state: Reg,
    },
    CopyTensor(Box<TensorCopy>),
    PrefetchTensorMap(Address),
    BulkCommit,
    BulkWait {
        pending: u32,
        only_reads: bool,
    },
    SetRegisters {
        count: u32,
        increases: bool,
    },
    Copy(Box<AsyncCopy>),
    CopyCommit,
    CopyWait {
        pending: u32,
    },
    Branch(Label),
    BranchIndexed {
        index: Reg,
        labels: Box<[Label]>,
    },
    /// Branches to the label whose number is in `link`.
    Return {
        link: Reg,
    },
    Exit,
    Trap,
    /// `vprintf`, given the local addresses of its parameters and result.
    Print {
        format: u32,
        arguments: u32,
        result: Option<u32>,
    },
    /// `__assertfail`, given the local addresses of its parameters.
    AssertFail {
        message: u32,
        file: u32,
        line: u32,
        function: u32,
    },
    Barrier(Barrier),
    ClusterArrive {
        releases: bool,
        aligned: bool,
    },
    ClusterWait {
        aligned: bool,
    },
    WarpSync {
        members: Reg,
    },
    ActiveMask {
        dst: Reg,
    },
    Shuffle(Shuffle),
    Reduce {
        dst: Reg,
        src: Reg,
        members: Reg,
        reduction: Reduction,
    },
    LoadMatrix(Box<MatrixTransfer>),
    StoreMatrix(Box<MatrixTransfer>),
    Mma(Box<Mma>),
    Wgmma(Box<Wgmma>),
    WgmmaFence,
    WgmmaCommit,
    WgmmaWait {
        pending: u32,
    },
    Nothing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Generic,
    Global,
    Shared,
    Local,
}

#[derive(Clone, Copy)]
pub struct Address {
    pub space: Space,
    pub base: Reg,
    pub offset: u64,
    /// The bits of the base register.
    pub mask: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Semantics {
    /// Volatile or atomic. Two strong accesses do not race.
    pub strong: bool,
    pub acquire: bool,
    pub release: bool,
    /// Through the read-only cache, which does not see this kernel's writes.
    pub non_coherent: bool,
}

pub struct Transfer {
    pub address: Address,
    pub element: Int,
    pub regs: Vec<Reg>,
    pub semantics: Semantics,
}

/// An element's new value, from the old one, the two operands, and whether it is in global memory.
pub type Update = Box<dyn Fn(u64, u64, u64, bool) -> u64 + Send + Sync>;

pub struct Atomic {
    /// Its registers are the first operand.
    pub transfer: Transfer,
    /// The value that `cas` stores.
    pub swap: Reg,
    /// Empty for `red`.
    pub dsts: Vec<Reg>,
    /// Whether the old value has no bearing on the new one.
    pub overwrites: bool,
    pub update: Update,
}

pub struct AsyncCopy {
    pub to: Address,
    pub from: Address,
    pub bytes: usize,
    /// How many of the bytes are read. The rest are zero.
    pub source_bytes: Reg,
}

pub struct TensorCopy {
    pub map: Address,
    pub coordinates: Vec<Reg>,
    pub shared: Address,
    /// Present for a copy to shared memory, and absent for one from it.
    pub mbarrier: Option<Address>,
    /// The mask of the blocks that get the box and the signal, each at the same addresses.
    pub multicast: Option<Reg>,
}

#[derive(Clone, Copy)]
pub enum MbarrierAction {
    Init {
        count: Reg,
    },
    Invalidate,
    Arrive {
        state: Reg,
        count: Reg,
        bytes: Reg,
    },
    Expect {
        bytes: Reg,
    },
    ArriveAfterCopies {
        increments: bool,
    },
    /// `phase` is a parity, or the state that an arrival returned.
    Wait {
        dst: Reg,
        phase: Reg,
        is_parity: bool,
    },
}

#[derive(Clone, Copy)]
pub struct Barrier {
    pub id: Reg,
    /// Absent when the whole block takes part.
    pub threads: Option<Reg>,
    pub waits: bool,
    pub aligned: bool,
}

#[derive(Clone, Copy)]
pub enum ShuffleMode {
    Up,
    Down,
    Butterfly,
    Index,
}

#[derive(Clone, Copy)]
pub struct Shuffle {
    pub mode: ShuffleMode,
    pub dst: Reg,
    pub in_range: Option<Reg>,
    pub src: Reg,
    pub lane: Reg,
    pub clamp: Reg,
    pub members: Reg,
}

/// What `vote`, `redux` and `elect` make of their member lanes.
#[derive(Clone, Copy)]
pub enum Reduction {
    Add,
    Min(Int),
    Max(Int),
    And,
    Or,
    Xor,
    Uniform,
    Ballot,
    Leader,
}

pub struct MatrixTransfer {
    pub address: Address,
    /// One for each 8 by 8 matrix.
    pub regs: Vec<Reg>,
    pub transposed: bool,
}

/// One warp's `D = A * B + C`, where A is `m` by `k` and B is `k` by `n`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Product {
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub a: Type,
    pub b: Type,
    pub c: Type,
    pub d: Type,
    pub saturates: bool,
    /// Whether the sum is cut to the few bits that tensor cores keep for fp8.
    pub is_short: bool,
}

pub struct Mma {
    pub product: Product,
    pub d: Vec<Reg>,
    pub a: Vec<Reg>,
    pub b: Vec<Reg>,
    pub c: Vec<Reg>,
}

/// A matrix in shared memory.
#[derive(Clone, Copy)]
pub struct Described {
    pub descriptor: Reg,
    /// Whether consecutive elements run along M or N, and not along K.
    pub transposed: bool,
}

pub enum WgmmaA {
    Registers(Vec<Reg>),
    Shared(Described),
}

pub struct Wgmma {
    pub product: Product,
    pub d: Vec<Reg>,
    pub a: WgmmaA,
    pub b: Described,
    /// The predicate `scale-d`.
    pub accumulates: Reg,
    pub negated: bool,
}

/// A line of PTX as errors quote it: on one line, and without the middle of long register lists.
pub fn quote(source: &str, line: u32) -> String {
    let text = source.lines().nth((line as usize).saturating_sub(1)).unwrap_or_default();
    let words: Vec<_> = text.split_whitespace().collect();
    let text: Vec<char> = words.join(" ").chars().collect();
    if text.len() <= 200 {
        return text.iter().collect();
    }
    let (head, tail) = (&text[..100], &text[text.len() - 90..]);
    format!("{} ... {}", String::from_iter(head), String::from_iter(tail))
}
