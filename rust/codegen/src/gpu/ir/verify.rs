//! Checks what emission takes on trust: scopes, places, and the protocols of dots, slots and buffers.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Block, Inst, Op, Roots, ScheduledKernel, Type, Types, Value, alignment_for, buffers};
use crate::layout::{LANE_BITS, Layout, Transfer, WARP_GROUP_BITS};

type Check = Result<(), String>;

fn require(holds: bool, problem: &str) -> Check {
    if holds { Ok(()) } else { Err(problem.into()) }
}

/// Of a function that has been through all the passes, or all but the last two.
pub fn verify(function: &ScheduledKernel) -> Check {
    let mut arrivals = FxHashMap::default();
    function.body.walk(&mut |inst| {
        if let (&Op::InitSignals(count), &[signals]) = (&inst.op, &inst.args[..]) {
            arrivals.insert(signals, count);
        }
    });
    let (types, roots) = (&function.types, Roots::new(&function.body));
    let visible = vec![false; types.count()];
    Verifier { types, roots, arrivals, visible, warps: types.warps() }.block(&function.body)?;

    let mut all = buffers(function);
    all.retain(|buffer| buffer.at.is_some());
    for (at, buffer) in all.iter().enumerate() {
        let is_aligned = buffer.at.is_some_and(|start| start % alignment_for(buffer.bytes) == 0);
        require(is_aligned, "a buffer is not aligned")?;
        let mut later = all[at + 1..].iter().take_while(|other| other.lives_with(buffer));
        require(!later.any(|other| other.overlaps(buffer)), "two live buffers overlap")?;
    }
    Ok(())
}

/// How many dots have been issued since the one that the wait at this position is for.
pub fn issues_since(block: &Block, wait: usize) -> u32 {
    let count = |insts: &[Inst]| insts.iter().filter(|inst| inst.op.is_issue()).count() as u32;
    let issue_of = |value: Value| {
        block.insts.iter().position(|inst| inst.op.is_issue() && inst.result() == value)
    };
    let running = block.insts[wait].args[0];
    let mut carried = block.params.iter().rev().zip(block.yields.iter().rev());
    let previous =
        carried.find(|(param, _)| **param == running).and_then(|(_, &next)| issue_of(next));
    match (issue_of(running), previous) {
        (Some(issue), _) => count(&block.insts[issue + 1..wait]),
        (_, Some(issue)) => count(&block.insts[issue + 1..]) + count(&block.insts[..wait]),
        _ => 0,
    }
}

struct Verifier<'a> {
    types: &'a Types,
    roots: Roots,
    /// What each channel's `empty` mbarriers expect.
    arrivals: FxHashMap<Value, u32>,
    visible: Vec<bool>,
    /// How many run the current block.
    warps: u32,
}

impl Verifier<'_> {
    fn block(&mut self, block: &Block) -> Check {
        block.params.iter().for_each(|param| self.visible[param.index()] = true);
        let mut protocol = Protocol::default();
        for (at, inst) in block.insts.iter().enumerate() {
            let checked = self.inst(inst).and_then(|()| protocol.step(self, block, at));
            checked.map_err(|problem| match problem.contains(", in ") {
                true => problem,
                false => format!("{problem}, in `{}`", inst.op.name()),
            })?;
            inst.results.iter().for_each(|result| self.visible[result.index()] = true);
        }
        require(self.sees(&block.yields), "a block yields a value that is out of sight")?;
        let is_lost = |running: &Value| !block.yields.contains(running);
        require(!protocol.running.iter().any(is_lost), "a dot is never awaited")?;
        block.own_values().iter().for_each(|value| self.visible[value.index()] = false);
        Ok(())
    }

    fn sees(&self, values: &[Value]) -> bool {
        values.iter().all(|value| self.visible[value.index()])
    }

    fn inst(&mut self, inst: &Inst) -> Check {
        require(self.sees(&inst.args), "an operand is out of sight")?;
        self.places(inst)?;
        self.threads(inst)?;
        let everyone = self.warps;
        if let Op::When { warps: Some([first, end]) } = inst.op {
            require(first < end && end <= everyone, "there are no such warps")?;
            self.warps = end - first;
        }
        if let Op::Producer(producer) = inst.op {
            self.warps = producer.warps;
        }
        inst.blocks.iter().try_for_each(|block| self.block(block))?;
        self.warps = everyone;
        match inst.op {
            Op::Multicast { peers, .. } | Op::Send { peers, .. } => require(
                peers != 0 && peers & !self.types.rank_mask == 0,
                "the program has no such blocks",
            ),
            Op::Barrier
            | Op::BlockBarrier
            | Op::PairBarrier
            | Op::AwaitCopies { .. }
            | Op::Vacate { meets: true } => {
                require(everyone == self.types.warps(), "only some warps reach a barrier")
            }
            Op::Release { paired, .. } => require(
                self.arrivals.get(&inst.args[0]) == Some(&(everyone << u32::from(paired))),
                "the warps that release a slot are not as many as its mbarrier expects",
            ),
            Op::TrackCopies => require(
                everyone << LANE_BITS == 1 << WARP_GROUP_BITS,
                "an mbarrier expects one warp group's threads",
            ),
            Op::CopyTensor { .. } | Op::InitSignals(_) => {
                require(everyone == 1, "several warps do what an mbarrier expects of one")
            }
            Op::For { .. } | Op::While { .. } | Op::If | Op::When { .. } => {
                self.passed_values(inst)
            }
            _ => Ok(()),
        }
    }

    /// An accumulator in flight, or a slot that has not been awaited, serves only a few operations.
    fn places(&self, inst: &Inst) -> Check {
        for (at, &arg) in inst.args.iter().enumerate() {
            match (self.types[arg], &inst.op, at) {
                (Type::InFlight(..), Op::Issue { .. }, 2)
                | (Type::InFlight(..), Op::Await { .. }, 0) => {}
                (Type::InFlight(..), op, _) => {
                    require(op.is_loop(), "an accumulator is touched while it is in flight")?
                }
                (Type::Vacant(..), Op::CopyAsync(_) | Op::CopyTensor { .. }, _) => {}
                (Type::Vacant(..), Op::AwaitCopies { .. } | Op::AwaitFull { .. }, _) => {}
                (Type::Vacant(..), ..) => return Err("a slot is read before its wait".into()),
                _ => {}
            }
        }
        let transfer = match inst.op {
            Op::SharedStore { layout, matrix } => Some((layout, matrix)),
            Op::StoreTensor { boxes, .. } => Some((boxes.layout, boxes.matrix)),
            Op::Multicast { layout, .. } | Op::Send { layout, .. } => Some((layout, false)),
            Op::SharedLoad { matrix, .. } => self.own_layout(inst).map(|layout| (layout, matrix)),
            _ => return Ok(()),
        };
        let shared = inst.args.first().and_then(|&arg| self.types[arg].arrangement());
        let fits =
            |((layout, matrix), shared)| Transfer::of_kind(&layout, &shared, matrix, &[]).is_some();
        require(
            transfer.zip(shared).is_some_and(fits),
            "no such instruction moves between these layouts",
        )
    }

    fn own_layout(&self, inst: &Inst) -> Option<Layout> {
        self.types[*inst.results.first()?].layout()
    }

    /// Operands that are read where they lie must be spread over the threads as the operation is.
    fn threads(&self, inst: &Inst) -> Check {
        use Op::*;
        let wanted = match &inst.op {
            Load { access, .. } | Store { access, .. } | Atomic { access, .. } => {
                Some(access.layout)
            }
            Prefetch(access) | CopyAsync(access) | FetchAsync(access) => Some(access.layout),
            SharedStore { layout, .. } | Multicast { layout, .. } | Send { layout, .. } => {
                Some(*layout)
            }
            StoreTensor { boxes, .. } => Some(boxes.layout),
            Unary(_) | Binary { .. } | Compare(_) | Fma | Select | Cast { .. } | Bitcast => {
                self.own_layout(inst)
            }
            Offset(_) | Libdevice(_) | Asm(_) | Join | Pack(_) => self.own_layout(inst),
            _ => None,
        };
        let Some(wanted) = wanted else { return Ok(()) };
        let serves = |layout: Layout| {
            layout.threads == wanted.threads || layout.threads.support() | layout.regs == 0
        };
        let mut layouts = inst.args.iter().filter_map(|&arg| self.types[arg].layout());
        require(layouts.all(serves), "an operand is in other threads")
    }

    fn passed_values(&self, inst: &Inst) -> Check {
        let count = inst.results.len();
        let agrees = |list: &[Value]| {
            let same =
                |(&given, &result): (&Value, &Value)| match (self.types[given], self.types[result])
                {
                    (Type::Registers(a, from), Type::InFlight(b, to)) => (a, from) == (b, to),
                    (given, result) => given == result,
                };
            list.len() >= count && list[list.len() - count..].iter().zip(&inst.results).all(same)
        };
        let blocks = inst.blocks.iter();
        let fits = blocks.clone().all(|block| agrees(&block.yields))
            && (inst.op == Op::If || agrees(&inst.args))
            && (!inst.op.is_loop() || blocks.clone().all(|block| agrees(&block.params)));
        require(fits, "the values that it passes on differ in type")
    }
}

/// Where one block's dots and slots stand.
#[derive(Default)]
struct Protocol {
    /// Accumulators that no wait and no later dot has taken yet.
    running: Vec<Value>,
    /// The shared tiles that dots are reading.
    borrowed: Vec<Value>,
    released: FxHashSet<Value>,
}

impl Protocol {
    fn step(&mut self, verifier: &Verifier, block: &Block, at: usize) -> Check {
        let (inst, types) = (&block.insts[at], verifier.types);
        let tiles = |values: &[Value]| -> Vec<Value> {
            values.iter().filter(|&&x| types.is_shared(x)).map(|&x| verifier.roots.of(x)).collect()
        };
        if !self.released.is_empty() {
            let is_gone = tiles(&inst.uses()).iter().any(|tile| self.released.contains(tile));
            require(!is_gone, "a slot is read after its release")?;
        }
        let own = tiles(&inst.args);
        self.running.retain(|running| !inst.args.contains(running));
        self.running
            .extend(inst.results.iter().filter(|&&x| matches!(types[x], Type::InFlight(..))));
        match inst.op {
            Op::Issue { .. } => self.borrowed.extend(own),
            Op::Await { pending } => {
                for tile in own {
                    let at = self.borrowed.iter().position(|&other| other == tile);
                    at.map(|at| self.borrowed.remove(at));
                }
                return require(
                    pending <= issues_since(block, at),
                    "the wait leaves its own dot running",
                );
            }
            ref op
                if op.writes_shared() || matches!(op, Op::Release { .. } | Op::Vacate { .. }) =>
            {
                let is_read = own.iter().any(|tile| self.borrowed.contains(tile));
                self.released.extend(own.iter().filter(|_| !op.writes_shared()));
                return require(!is_read, "a dot in flight still reads the tile");
            }
            _ => {}
        }
        Ok(())
    }
}
