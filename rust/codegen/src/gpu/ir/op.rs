//! The operations of the scheduled IR, and what each one means.
//!
//! Each variant lists `(operands) -> results`. A tile operand is read at the indices of the
//! operation's own layout, and so needs only that layout's threads. Where it lacks one of that
//! layout's register bits, it is the same along that bit. A scalar serves any layout.

use serde::{Deserialize, Serialize};
use tilecall_ir::{
    AtomicOp, BinaryOp, CacheModifier, Clock, Comparison, DType, Eviction, InlineAsm, MemoryScope,
    Rounding, UnaryOp,
};

use crate::layout::{BitMatrix, DotShape, LANE_BITS, Layout, WARP_GROUP_BITS};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Op {
    /// `() -> scalar`: the number with these bits.
    Const(u64),
    /// `() -> x`: a placeholder, for a value that no path which takes it will use.
    Undefined,
    /// `() -> i32`: each element's index, plus this.
    Iota(i32),
    /// `() -> i32`: the program's place along a grid axis, once the programs are put in `order`.
    BlockId {
        axis: u8,
        order: Option<BlockOrder>,
    },
    /// `() -> i32`: the length of the grid's first axis.
    GridWidth,
    /// `() -> u64`: how many programs the launch has.
    GridSize,
    /// `(start, stop, step) -> unsigned`: the length of that range.
    Trips,
    /// `(counter, limit) -> u32`: how many of `length` steps of one keep the counter below the limit.
    CountBelow {
        length: u32,
        #[serde(default)]
        inclusive: bool,
    },

    /// This and the next eight are elementwise, as in the tile IR.
    Unary(UnaryOp),
    /// Elements that differ in the index bit `pair` go together where one instruction does two.
    Binary {
        op: BinaryOp,
        #[serde(default)]
        fuse: bool,
        pair: Option<u32>,
    },
    Compare(Comparison),
    Fma,
    Select,
    /// An integer operand is known to be within `range`.
    Cast {
        rounding: Rounding,
        pair: Option<u32>,
        range: Option<[i32; 2]>,
    },
    Bitcast,
    /// `(address, count) -> address`, for elements of this many bytes.
    Offset(u32),
    /// `(words, shifts) -> x`: `((words >> shifts) & 15) - zero`, as 16-bit floats. The operands lack
    /// the index bit `pair`, along which a shift that is a multiple of 8 grows by 4.
    Nibbles {
        pair: u32,
        zero: u32,
    },
    Libdevice(String),
    Asm(InlineAsm),

    /// `(x) -> x'`: element `i` is the operand's `map(i) | start`, which the same thread holds.
    Pick {
        map: BitMatrix,
        start: u32,
    },
    /// `(a, b) -> x`: element `i` is `map(i)` of `b` if `i` has the bit `second`, and else of `a`.
    Concat {
        map: BitMatrix,
        second: u32,
    },
    /// `(parts...) -> x`: partial layouts put together.
    Join,
    /// `(x) -> x'`: threads that held the same elements keep different ones.
    Keep,
    /// `(x) -> x'`: a change of layout within each warp.
    Shuffle,
    /// `(x) -> u32`: the elements along these index bits, in one word each.
    Pack(u32),
    /// `(table, positions) -> x`: a gather by shuffles.
    LaneGather(Lookup),

    /// `(tiles...) -> tiles...`: combines along the register and lane bits of `axis`, and leaves
    /// those out of the layout. The block maps scalars `(a..., b...) -> c...`.
    Reduce {
        axis: u32,
        #[serde(default)]
        fuse: bool,
    },
    /// `(tiles..., scratch...) -> tiles...`, with a block as for `Reduce`. Warps exchange their
    /// totals through the scratch buffers, of which each tile has none, one, or two that take turns.
    Scan {
        axis: u32,
        #[serde(default)]
        reverse: bool,
    },
    /// `(x, scratch...) -> x'`, with scratch buffers as for `Scan`.
    Sort {
        axis: u32,
        #[serde(default)]
        descending: bool,
    },

    /// `(addresses, mask, other) -> x`. A volatile load is made by one of the threads that share
    /// an element, and only that thread has its result.
    Load {
        #[serde(flatten)]
        access: Access,
        #[serde(flatten)]
        caching: Caching,
    },
    /// `(addresses, mask, x) -> ()`
    Store {
        #[serde(flatten)]
        access: Access,
        #[serde(flatten)]
        caching: Caching,
    },
    /// `(addresses, mask, x, expected?) -> old?`: relaxed, by one of the threads that share an element.
    Atomic {
        #[serde(flatten)]
        access: Access,
        op: AtomicOp,
        scope: MemoryScope,
    },
    /// `(addresses, mask) -> ()`: asks L2 for these lines.
    Prefetch(Access),
    /// `() -> ()`: orders the accesses of the threads that own `layout`'s elements. One that
    /// `publishes` must cover what every other thread has done.
    Fence {
        layout: Layout,
        scope: MemoryScope,
        #[serde(default)]
        publishes: bool,
    },
    /// `() -> ()`: all the program's threads meet.
    Barrier,
    /// `() -> ()`: the threads of each block of a cluster meet among themselves.
    BlockBarrier,
    /// `() -> ()`: the threads of two paired blocks meet, apart from those that have ended.
    PairBarrier,
    /// `() -> ()`: a warp group waits until the program's other one has passed it the turn.
    TakeTurn,
    /// `() -> ()`
    PassTurn,
    /// `() -> ()`: tells the cluster that this block has started.
    Announce,
    /// `() -> ()`: waits for every block's `Announce`. Only then does their shared memory exist.
    AwaitPeers,
    /// `() -> ()`: orders ordinary accesses with those of `wgmma` and the copy engine.
    ProxyFence(Space),

    /// `() -> shared`: a new buffer, which lives until its last use.
    Alloc {
        at: Option<u32>,
    },
    /// `(shared) -> shared`: the same bytes under other indices.
    View,
    /// `(shared, x) -> ()`: each block writes what it holds to its own copy of the buffer, by
    /// `stmatrix` if `matrix`.
    SharedStore {
        layout: Layout,
        #[serde(default)]
        matrix: bool,
    },
    /// `(shared, x) -> ()`: a store to the copies in all the blocks whose threads' ids differ from
    /// this one's only in the bits `peers`. Of those that hold one element, the first sends it.
    Multicast {
        layout: Layout,
        peers: u32,
    },
    /// `(signals) -> ()`: makes an inbox of an mbarrier, which expects this many bytes, once.
    OpenInbox(u32),
    /// `(shared, x, signals) -> ()`: a `Multicast` whose bytes each block's inbox counts.
    Send {
        layout: Layout,
        peers: u32,
    },
    /// `(signals, shared) -> ()`: waits until the inbox has all its bytes.
    Receive,
    /// `(shared, index?) -> x`: by `ldmatrix` if `matrix`. The run-time index, which has only the
    /// bits `moved`, is added to each element's. The result's registers are best filled along the
    /// index bits `first` before any other.
    SharedLoad {
        moved: Option<u32>,
        first: Option<[u32; 2]>,
        #[serde(default)]
        matrix: bool,
    },
    /// `(shared, positions) -> x`
    SharedGather(Lookup),
    /// `(shared, positions, x) -> ()`
    SharedScatter(Lookup),
    /// `(shared, values, mask) -> ()`: adds one to each unmasked value's counter, if there is one.
    SharedCount,

    /// `(a, b, acc) -> acc'`: scalar multiply-adds over the first `depth` positions along `k`.
    FmaDot {
        #[serde(flatten)]
        shape: DotShape,
        depth: u32,
    },
    /// `(a, b, acc) -> acc'`: `mma.sync` on packed operands, for one step along `k`. If it
    /// `promotes`, each product starts from zero and is then added.
    Mma {
        #[serde(flatten)]
        product: Product,
        #[serde(default)]
        promotes: bool,
    },
    /// `(a, b, acc?) -> in flight`: starts `wgmma`s of `width` columns. `a` is packed or shared, and
    /// `b` shared. `acc` may be in flight itself; without one the sum starts from zero.
    Issue {
        #[serde(flatten)]
        product: Product,
        width: u32,
        /// Whether its matrix descriptors may be made ahead of it, and so before its loop.
        #[serde(default)]
        early: bool,
    },
    /// `(in flight, operands...) -> x?`: waits for all but the `pending` latest issues. That ends
    /// the dot's reads of these operands.
    Await {
        pending: u32,
    },

    /// `(addresses, mask) -> shared`: a load that is to be copied ahead by `cp.async`. This and
    /// the next stand in the body of a loop until it is pipelined.
    FetchAsync(Access),
    /// `(map, coordinates...) -> shared`: a load that the copy engine is to fetch ahead, together
    /// with the others of its channel. For a `dense` window, whose panels have these columns and
    /// rows, `Locate`'s operands stand in place of the coordinates, with the array for the anchor.
    FetchTensor {
        channel: u32,
        reach: Reach,
        dense: Option<[u32; 2]>,
    },
    /// `(anchor, first, below, columns, rows) -> coordinates...`: for each panel of `columns` by
    /// `rows`, the four that place a [window](crate::tensor_map) on a tile. The operands are the
    /// addresses of the tile's first two rows, and how much of it is unmasked.
    Locate {
        columns: u32,
        rows: u32,
        element_bytes: u32,
    },
    /// `() -> ring`: a buffer of several slots.
    Ring {
        stages: u32,
        slot_bytes: u32,
        at: Option<u32>,
    },
    /// `(ring) -> ()`: the ring's memory is written from here on. With `fence`, the copy engine
    /// writes it, and nothing else orders that after the memory's earlier uses.
    Open {
        #[serde(default)]
        fence: bool,
    },
    /// `(ring) -> ()`: this warp has read its last slot.
    Close,
    /// `(ring, slot) -> vacant`: the tile this far into a slot.
    Slot(u32),
    /// `(vacant, addresses, mask) -> ()`: starts `cp.async`s. What is masked off becomes zero, and
    /// must come last in its vector.
    CopyAsync(Access),
    /// `() -> ()`: closes a group of `cp.async`s.
    Commit,
    /// `(vacant...) -> shared...`: waits for all but the `pending` latest groups, and then for
    /// every other thread to have done so. `fence` shows the tiles to `wgmma`.
    AwaitCopies {
        pending: u32,
        #[serde(default)]
        fence: bool,
    },
    /// `() -> signals`: for each slot of a channel, the mbarriers `full` and `empty`. `full`
    /// expects an arrival from each of its `fillers`, or else one.
    Signals {
        stages: u32,
        at: Option<u32>,
        fillers: Option<u32>,
    },
    /// `(signals) -> ()`: `empty` expects this many arrivals.
    InitSignals(u32),
    /// `(signals) -> ()`
    DropSignals,
    /// `(signals, slot, phase) -> ()`: waits until every warp has released the slot.
    AwaitEmpty,
    /// `(signals, slot, (vacant, map, coordinates...)...) -> ()`: one lane starts the copies, whose
    /// bytes are counted on `full`. `dense` has an entry for each tile, as in `FetchTensor`. In a
    /// `multicast`, each tile's operands end with this block's duty: 0 to copy it for itself, and 1
    /// or 2 to copy its even or its odd panels for both blocks of a pair.
    CopyTensor {
        reach: Reach,
        dense: Option<Vec<[u32; 2]>>,
        #[serde(default)]
        multicast: bool,
    },
    /// `(signals, slot, phase, vacant...) -> shared...`: waits until the tiles have landed.
    /// `fence` shows `wgmma` what `cp.async` wrote.
    AwaitFull {
        #[serde(default)]
        fence: bool,
    },
    /// `(signals, slot) -> ()`: each thread arrives on `full`, as soon as its `cp.async`s have landed.
    TrackCopies,
    /// `(signals, slot) -> ()`: one lane arrives on `full` in the other block of a pair.
    TellPartner,
    /// `(signals, slot, condition, shared...) -> ()`: if the condition holds, each warp arrives
    /// on `empty`. `fence` puts its threads' own reads before the copy engine's next write. If it
    /// is `paired`, each warp arrives in the partner's block as well.
    Release {
        #[serde(default)]
        fence: bool,
        #[serde(default)]
        paired: bool,
    },
    /// `(ring, shared...) -> ()`: this thread has done with tiles that `cp.async` filled. A barrier
    /// must come before the slot is filled again: the next `AwaitCopies`, or this if it `meets`.
    Vacate {
        #[serde(default)]
        meets: bool,
    },

    /// `(shared, x, map, anchor, first, below, columns, rows) -> ()`: each warp puts its boxes of
    /// `x` in the buffer, and starts their copies to global memory. The last five are as in `Locate`.
    StoreTensor {
        #[serde(flatten)]
        boxes: Boxes,
        reach: Reach,
    },
    /// `(shared) -> ()`: each warp waits until its tensor stores have read their buffers. With
    /// `writes`, it waits until they have written that memory too.
    AwaitStores {
        writes: Option<Reach>,
    },

    /// `(program ids..., x?) -> ()`
    Print {
        label: String,
        shape: Vec<u32>,
        #[serde(default)]
        hex: bool,
    },
    /// `(condition) -> ()`
    Assert(String),
    /// `() -> i64`: each thread's own reading.
    Clock(Clock),
    /// `(x) -> x`, though `ptxas` cannot tell what the scalar is.
    Opaque,
    /// `(x) -> x`, though `ptxas` must take it for new each time.
    Refresh,
    /// `() -> ()`: what the rest of the block works out from the thread's id does not leave its loop.
    RenewId,
    /// `(x?) -> x?`, though `ptxas` moves no arithmetic, no load and no dot past it.
    Pin,

    /// `(start, step, trips, carried...) -> carried...`, with the block `(index, trips left,
    /// carried...) -> carried...`. Its fetches are to get a ring of `stages` slots. It is `short` if
    /// it is known to run twice at most.
    For {
        stages: Option<u32>,
        #[serde(default)]
        short: bool,
    },
    /// `(goes on, carried...) -> carried...`, with the block `(carried...) -> (goes on, carried...)`.
    While {
        stages: Option<u32>,
    },
    /// `(condition) -> results...`, with two blocks `() -> results...`.
    If,
    /// `(condition, otherwise...) -> results...`, with one block `() -> results...`. If it has
    /// `warps`, those from the first to before the second run it, and the others take `otherwise`.
    When {
        warps: Option<[u32; 2]>,
    },
    /// `() -> ()`, with one block `() -> ()`. The launch has warps beyond the program's, which run
    /// all that comes before this, then the block, and then end.
    Producer(ProducerWarps),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProducerWarps {
    /// One, or a warp group.
    pub warps: u32,
    /// What each of their threads, and each of the program's, is to have from then on.
    pub registers: Option<[u32; 2]>,
}

impl ProducerWarps {
    /// Only a whole warp group can give up registers.
    pub fn threads(&self) -> u32 {
        (self.warps << LANE_BITS).max(self.registers.map_or(0, |_| 1 << WARP_GROUP_BITS))
    }
}

/// Sets of kernel parameters, as bits: two accesses can touch one address only if theirs meet.
/// Memory that nothing writes while the kernel runs has none.
pub type Reach = u32;

/// How an operation goes through global memory. The masks are sets of index bits.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Access {
    pub layout: Layout,
    pub element_bytes: u32,
    /// What one instruction covers. Where the mask varies along these, it turns on a prefix.
    pub vector: u32,
    /// Along these only the first address is read, and the others follow it.
    pub contiguous: u32,
    /// Likewise along each index bit that has a distance here, in bytes.
    pub distances: Option<BitMatrix>,
    /// Whether no two elements have one address.
    #[serde(default)]
    pub distinct: bool,
    /// Accesses with the same number give any one address to the same thread, in any iteration.
    pub owners: Option<u32>,
    pub reach: Reach,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Caching {
    pub cache: Option<CacheModifier>,
    pub eviction: Option<Eviction>,
    pub volatile: bool,
    /// Whether `ptxas` must leave the load above the next barrier, though nothing writes its memory.
    pub pinned: bool,
}

/// How a tile is cut for tensor stores: into boxes of `columns` by `rows`, each within one warp.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Boxes {
    pub layout: Layout,
    /// Whether `stmatrix` fills the buffer.
    #[serde(default)]
    pub matrix: bool,
    /// The index bits that count the columns. The others count the rows.
    pub inner: u32,
    pub columns: u32,
    pub rows: u32,
}

/// How the index of a tile of positions, and a position in it, find an element of a table.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lookup {
    /// To the table's index, with 0 along the axis.
    pub others: BitMatrix,
    /// From a position to the table's index bits along the axis. Higher bits drop out: they wrap.
    pub along: BitMatrix,
}

/// The part of a dot from `from` to before `to` along `k`, on tensor cores.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Product {
    #[serde(flatten)]
    pub shape: DotShape,
    pub from: u32,
    pub to: u32,
    /// From this column on, `b` is zero.
    pub columns: Option<u32>,
    pub a: Factor,
    pub b: Factor,
}

impl Product {
    /// How many of `width` columns from the `n`th on are computed.
    pub fn computed(&self, n: u32, width: u32) -> u32 {
        self.columns.map_or(width, |columns| columns.saturating_sub(n).min(width))
    }
}

/// What tensor cores multiply, by PTX's names.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Factor {
    F16,
    Bf16,
    Tf32,
    F64,
    E4m3,
    E5m2,
    S8,
    U8,
}

impl Factor {
    /// Every tensor-core instruction takes this much of the `k` axis.
    pub const STEP_BYTES: u32 = 32;
    /// The bits of an `f32` that `tf32` has.
    pub const TF32_BITS: u32 = !0x1fff;

    pub fn of(dtype: DType) -> Self {
        match dtype {
            DType::F16 => Self::F16,
            DType::BF16 => Self::Bf16,
            DType::F32 => Self::Tf32,
            DType::F64 => Self::F64,
            DType::F8E4M3 => Self::E4m3,
            DType::F8E5M2 => Self::E5m2,
            DType::I8 => Self::S8,
            DType::U8 => Self::U8,
            _ => unreachable!("tensor cores take no {dtype}"),
        }
    }

    pub fn bytes(self) -> u32 {
        match self {
            Self::F64 => 8,
            Self::Tf32 => 4,
            Self::F16 | Self::Bf16 => 2,
            Self::E4m3 | Self::E5m2 | Self::S8 | Self::U8 => 1,
        }
    }

    /// How many positions along `k` one instruction takes.
    pub fn step(self) -> u32 {
        Self::STEP_BYTES / self.bytes()
    }
}

/// The grid axis along which programs' work changes, so that the longest can be started first.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct BlockOrder {
    pub axis: u8,
    pub rises: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Space {
    Shared,
    Global,
}

impl Op {
    /// Whether it only computes its results from its operands, each thread for itself. Such an
    /// operation may be moved, repeated or dropped.
    pub fn is_pure(&self) -> bool {
        use Op::*;
        match self {
            Const(_) | Undefined | Iota(_) | BlockId { .. } | GridWidth | GridSize | Trips => true,
            CountBelow { .. } | Locate { .. } | Slot(_) | View | Opaque => true,
            Unary(_) | Binary { .. } | Compare(_) | Fma | Select | Cast { .. } | Bitcast => true,
            Offset(_) | Nibbles { .. } | Libdevice(_) | FmaDot { .. } => true,
            Pick { .. } | Concat { .. } | Join | Keep | Pack(_) => true,
            Asm(asm) => asm.pure,
            _ => false,
        }
    }

    /// Whether it must run even if nothing uses its results or reads the buffer that it writes.
    /// Blocks are not looked into.
    pub fn has_effect(&self) -> bool {
        use Op::*;
        match self {
            Load { caching, .. } => caching.volatile,
            Asm(asm) => !asm.pure,
            Store { .. } | Atomic { .. } | Prefetch(_) | Print { .. } | Assert(_) => true,
            Fence { .. } | Barrier | ProxyFence(_) | Issue { .. } | Await { .. } => true,
            Open { .. } | Close | CopyAsync(_) | Commit | AwaitCopies { .. } => true,
            InitSignals(_) | DropSignals | AwaitEmpty | CopyTensor { .. } | AwaitFull { .. } => {
                true
            }
            Release { .. } | Vacate { .. } | BlockBarrier | Announce | AwaitPeers => true,
            StoreTensor { .. } | AwaitStores { .. } => true,
            OpenInbox(_) | Send { .. } | Receive => true,
            Producer(_) | TrackCopies | TellPartner | PairBarrier | TakeTurn | PassTurn
            | RenewId => true,
            // The loop may never end, and the program is then meant to wait.
            While { .. } => true,
            _ => false,
        }
    }

    /// Whether it writes the shared tile that is its first operand.
    pub fn writes_shared(&self) -> bool {
        use Op::*;
        matches!(self, SharedStore { .. } | Multicast { .. } | SharedScatter(_) | SharedCount)
    }

    pub fn is_loop(&self) -> bool {
        matches!(self, Op::For { .. } | Op::While { .. })
    }

    pub fn is_fetch(&self) -> bool {
        matches!(self, Op::FetchAsync(_) | Op::FetchTensor { .. })
    }

    pub fn is_issue(&self) -> bool {
        matches!(self, Op::Issue { .. })
    }

    pub fn is_await(&self) -> bool {
        matches!(self, Op::Await { .. })
    }

    /// The global memory that it reads or writes, and whether it may write it.
    pub fn reach(&self) -> Option<(Reach, bool)> {
        use Op::*;
        match self {
            Load { access, .. } | FetchAsync(access) | CopyAsync(access) => {
                Some((access.reach, false))
            }
            FetchTensor { reach, .. } | CopyTensor { reach, .. } => Some((*reach, false)),
            Store { access, .. } | Atomic { access, .. } => Some((access.reach, true)),
            StoreTensor { reach, .. } => Some((*reach, true)),
            Asm(asm) if !asm.pure => Some((Reach::MAX, true)),
            _ => None,
        }
    }
}
