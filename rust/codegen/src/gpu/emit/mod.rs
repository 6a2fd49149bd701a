//! Emits the scalar code that every thread runs, one operation of the scheduled IR at a time.
//! It only picks instructions: layouts, addresses, waits and barriers are in the IR by now, except
//! for the barriers between the steps of a scan or a sort.

mod arithmetic;
mod assembly;
mod atomic;
mod cast;
mod cluster;
mod control;
mod debug;
mod dense;
mod dequantise;
mod exchange;
mod fp8;
mod gather;
mod global;
mod grid;
mod mma;
mod reduce;
mod ring;
mod roles;
mod scan;
mod shared;
mod sort;
mod stores;
mod tensor;
mod threads;
mod tile;
mod wgmma;
mod words;

use std::rc::Rc;

use rustc_hash::FxHashMap;
use tilecall_ir::DType;

use self::exchange::Scratch;
use self::reduce::Combiner;
use self::ring::Signal;
use self::shared::SharedTile;
use self::threads::Thread;
use self::tile::Tile;
use self::wgmma::Left;
use super::Capabilities;
use super::ir::{self, Block, Inst, Op, SHARED_ALIGNMENT, Space, Types, Value};
use super::sites::MARKER;
use crate::llvm::{Context, Effects, FunctionBuilder, Parameter, Val};
use crate::{LaunchParam, Site};

/// What a kernel's author wrote and the back end cannot compile, and where.
pub type Refusal = (String, Option<Site>);

pub fn emit<'c>(
    context: &'c Context,
    function: &ir::ScheduledKernel,
    entry: &str,
    capabilities: Capabilities,
) -> Result<FunctionBuilder<'c>, Refusal> {
    let (types, params) = (&function.types, &function.body.params);
    let parameter = |&param: &Value| match types[param].dtype() {
        Some(dtype) => Parameter::Number(words::in_memory(dtype)),
        None => Parameter::TensorMap,
    };
    let f = FunctionBuilder::new(context, entry, &Vec::from_iter(params.iter().map(parameter)));
    f.set_preamble(&format!(".extern .shared .align {SHARED_ALIGNMENT} .b8 shared_memory[];"));
    let f = Thread::new(f, capabilities, types);
    let argument = |((&param, kind), given): ((&Value, &LaunchParam), Val<'c>)| match kind {
        LaunchParam::TensorMap(_) => f.address_of(given),
        _ => words::out_of_memory_form(&f, given, types.dtype(param)),
    };
    let arguments: Vec<Val> =
        params.iter().zip(&function.params).zip(f.params()).map(argument).collect();
    let mut emitter = Emitter {
        f: &f,
        name: &function.name,
        types,
        regs: vec![Rc::default(); types.count()],
        pitches: FxHashMap::default(),
        fillers: FxHashMap::default(),
        first_warp: 0,
        site: None,
        marks_sites: true,
        refusal: None,
    };
    emitter.block(&function.body, &arguments);
    f.finish();
    let refusal = emitter.refusal;
    refusal.map_or(Ok(f.into_function()), Err)
}

struct Emitter<'a, 'c> {
    f: &'a Thread<'c>,
    name: &'a str,
    types: &'a Types,
    /// Of each value. One in shared memory has its address.
    regs: Vec<Rc<[Val<'c>]>>,
    /// The bytes in a slot of each ring, and the number of slots of each set of signals.
    pitches: FxHashMap<Value, u32>,
    /// What the `full` mbarriers of each set of signals expect.
    fillers: FxHashMap<Value, u32>,
    /// Of the program's warps or the producer's, whichever run the current block.
    first_warp: u32,
    /// The last that was marked.
    site: Option<Site>,
    /// A combining block is emitted for every element, and would be mostly marks.
    marks_sites: bool,
    /// The first. Emission goes on, and the code is dropped.
    refusal: Option<Refusal>,
}

impl<'c> Emitter<'_, 'c> {
    /// Takes and gives registers end to end.
    fn block(&mut self, block: &Block, params: &[Val<'c>]) -> Vec<Val<'c>> {
        self.define(&block.params, params);
        let id = self.f.id();
        self.site = None;
        for inst in &block.insts {
            self.mark(inst);
            let regs = self.inst(inst);
            self.define(&inst.results, &regs);
        }
        self.site = None;
        self.f.set_id(id);
        self.flat(&block.yields)
    }

    fn mark(&mut self, inst: &Inst) {
        let is_free = matches!(
            inst.op,
            Op::Const(_) | Op::Pick { .. } | Op::Join | Op::View | Op::Alloc { .. } | Op::Pack(_)
        );
        if let Some(site) =
            inst.site.filter(|_| self.marks_sites && !is_free && inst.site != self.site)
        {
            self.f.effect(&format!("{MARKER}{}", site.0), &[]);
            self.site = inst.site;
        }
    }

    fn define(&mut self, values: &[Value], mut regs: &[Val<'c>]) {
        for &value in values {
            let (own, rest) = regs.split_at(self.types[value].layout().map_or(1, |it| it.len()));
            self.regs[value.index()] = own.into();
            regs = rest;
        }
    }

    fn flat(&self, values: &[Value]) -> Vec<Val<'c>> {
        values.iter().flat_map(|value| self.regs[value.index()].iter().copied()).collect()
    }

    fn scalar(&self, value: Value) -> Val<'c> {
        self.regs[value.index()][0]
    }

    fn scalars<const N: usize>(&self, values: &[Value]) -> [Val<'c>; N] {
        std::array::from_fn(|at| self.scalar(values[at]))
    }

    fn tile(&self, value: Value) -> Tile<'c> {
        Tile::new(
            self.types.dtype(value),
            self.types.layout(value),
            self.regs[value.index()].clone(),
        )
    }

    fn tiles(&self, values: &[Value]) -> Vec<Tile<'c>> {
        values.iter().map(|&value| self.tile(value)).collect()
    }

    fn shared(&self, value: Value) -> SharedTile<'c> {
        let (dtype, layout) = (self.types.dtype(value), self.types.arrangement(value));
        SharedTile { dtype, address: self.scalar(value), layout }
    }

    /// The registers of the results.
    fn inst(&mut self, inst: &Inst) -> Vec<Val<'c>> {
        let (f, types, args) = (self.f, self.types, &inst.args[..]);
        let (dtype, layout) = (|| types.dtype(inst.result()), || types.layout(inst.result()));
        match &inst.op {
            Op::Const(bits) => vec![f.constant(dtype(), *bits)],
            Op::Undefined => match types[inst.result()].layout() {
                Some(layout) => vec![f.constant(dtype(), 0); layout.len()],
                None => vec![f.u32(0)],
            },
            Op::Iota(start) => {
                let first = f.thread_image(&layout().threads);
                let element = |index: u32| f.add_const(first, index.wrapping_add(*start as u32));
                layout().indices().map(element).collect()
            }
            Op::BlockId { axis, order } => vec![grid::position(f, *order)[usize::from(*axis)]],
            Op::GridWidth => vec![grid::lengths(f)[0]],
            Op::GridSize => vec![grid::size(f)],
            Op::Trips => vec![grid::trips(f, types.dtype(args[0]), self.scalars(args))],
            &Op::CountBelow { length, inclusive } => {
                vec![grid::count_below(
                    f,
                    types.dtype(args[0]),
                    self.scalars(args),
                    length,
                    inclusive,
                )]
            }
            Op::Unary(_)
            | Op::Binary { .. }
            | Op::Compare(_)
            | Op::Fma
            | Op::Select
            | Op::Cast { .. }
            | Op::Bitcast
            | Op::Offset(_)
            | Op::Libdevice(_) => {
                arithmetic::elementwise(f, &inst.op, &self.tiles(args), dtype(), layout())
            }
            &Op::Nibbles { pair, zero } => {
                dequantise::nibbles(f, &self.tiles(args), pair, zero, dtype(), &layout())
            }
            Op::Asm(asm) => {
                let dtypes: Vec<DType> = inst.results.iter().map(|&x| types.dtype(x)).collect();
                assembly::apply(f, asm, &self.tiles(args), &dtypes, &layout()).unwrap_or_else(
                    |problem| {
                        self.refusal
                            .get_or_insert((format!("this inline assembly: {problem}"), inst.site));
                        dtypes
                            .iter()
                            .flat_map(|&to| vec![f.constant(to, 0); layout().len()])
                            .collect()
                    },
                )
            }

            Op::Pick { map, start } => {
                let source = self.tile(args[0]);
                layout().indices().map(|index| source.at(map.apply(index) | start)).collect()
            }
            Op::Concat { map, second } => {
                tile::concat(f, &self.tiles(args), map, *second, &layout())
            }
            Op::Join => tile::join(&self.tiles(args), &layout()),
            Op::Keep => tile::keep(f, &self.tile(args[0]), &layout()),
            Op::Shuffle => tile::shuffle(f, &self.tile(args[0]), &layout()),
            Op::Pack(along) => {
                let source = self.tile(args[0]);
                layout().indices().flat_map(|index| source.words(f, index, *along)).collect()
            }
            Op::LaneGather(lookup) => {
                gather::in_warp(f, lookup, &self.tile(args[0]), &self.tile(args[1]))
            }
            Op::Reduce { .. } | Op::Scan { .. } => self.combination(inst),
            &Op::Sort { axis, descending } => {
                let mut scratch = Scratch::new(self.flat(&args[1..]), types.crosses_blocks(inst));
                sort::sort(f, &self.tile(args[0]), axis, descending, &mut scratch)
            }

            Op::Load { access, caching } => global::load(f, access, *caching, &self.tiles(args)),
            &Op::Atomic { ref access, op, scope } => {
                atomic::atomic(f, access, (op, scope), &self.tiles(args), !inst.results.is_empty())
            }
            Op::Alloc { at } => vec![self.placed(*at)],
            &Op::Ring { slot_bytes: pitch, at, .. } | &Op::Signals { stages: pitch, at, .. } => {
                self.pitches.insert(inst.result(), pitch);
                if let Op::Signals { fillers, .. } = inst.op {
                    self.fillers.insert(inst.result(), fillers.unwrap_or(1));
                }
                vec![f.u32(at.expect("a buffer that has been placed"))]
            }
            Op::Slot(offset) => {
                let [ring, slot] = self.scalars(args);
                vec![ring::address(f, f.add_const(ring, *offset), slot, self.pitches[&args[0]])]
            }
            Op::View => self.flat(args),
            &Op::SharedLoad { moved, first, matrix } => {
                let moved = moved.map(|bits| (bits, self.scalar(args[1])));
                shared::load(
                    f,
                    &self.shared(args[0]),
                    &layout(),
                    matrix,
                    &first.unwrap_or_default(),
                    moved,
                )
            }
            Op::SharedGather(lookup) => {
                gather::gather(f, lookup, &self.shared(args[0]), &self.tile(args[1]))
            }

            Op::FmaDot { shape, depth } => {
                let [a, b, acc] = [0, 1, 2].map(|at| self.tile(args[at]));
                mma::fma(f, shape, *depth, [&a, &b, &acc], &layout())
            }
            Op::Mma { product, promotes } => {
                let [a, b, acc] = [0, 1, 2].map(|at| self.tile(args[at]));
                mma::mma(f, product, *promotes, [&a, &b, &acc], &layout())
            }
            &Op::Issue { ref product, width, early } => {
                let a = match types.is_shared(args[0]) {
                    true => Left::Shared(self.shared(args[0])),
                    false => Left::Packed(self.tile(args[0])),
                };
                let (b, acc) = (self.shared(args[1]), args.get(2).map(|&acc| self.tile(acc)));
                wgmma::Issue { product, width, early, a, b, acc }.emit(f, dtype(), &layout())
            }
            Op::Await { pending } => {
                wgmma::wait(f, *pending, &self.flat(&args[..inst.results.len()]))
            }
            Op::Opaque => vec![wgmma::opaque(f, self.scalar(args[0]))],
            Op::Pin => wgmma::pin(f, &self.flat(args)),
            Op::Refresh => wgmma::refresh(f, &self.tile(args[0])).regs.to_vec(),

            &Op::Locate { columns, rows, element_bytes } => {
                let panels = inst.results.len() as u32 / 4;
                tensor::locate(f, [columns, rows], element_bytes, panels, self.scalars(args))
            }
            &Op::AwaitCopies { pending, fence } => {
                f.effect(&format!("cp.async.wait_group {pending};"), &[]);
                fence.then(|| ring::proxy_fence(f, Space::Shared));
                f.barrier();
                self.flat(args)
            }
            &Op::AwaitFull { fence } => {
                let [signals, slot, phase] = self.scalars(args);
                ring::await_phase(f, ring::mbarrier(f, signals, slot, Signal::Full), phase);
                fence.then(|| ring::proxy_fence(f, Space::Shared));
                self.flat(&args[3..])
            }
            Op::Clock(clock) => debug::clock(f, *clock),

            Op::For { .. } => control::repeat_for(f, &self.flat(args), |params| {
                self.block(&inst.blocks[0], params)
            }),
            Op::While { .. } => control::repeat_while(f, &self.flat(args), |params| {
                self.block(&inst.blocks[0], params)
            }),
            Op::If => control::branch(f, self.scalar(args[0]), |taken| {
                self.block(&inst.blocks[usize::from(!taken)], &[])
            }),
            Op::When { warps } => {
                let takes_part = warps.map_or(f.bool(true), |warps| {
                    control::is_among(f, warps.map(|it| self.first_warp + it))
                });
                control::branch(f, f.both(self.scalar(args[0]), takes_part), |taken| match taken {
                    true => self.block(&inst.blocks[0], &[]),
                    false => self.flat(&args[1..]),
                })
            }
            _ => {
                self.effect(inst);
                Vec::new()
            }
        }
    }

    /// Emits an instruction that has no results.
    fn effect(&mut self, inst: &Inst) {
        let (f, args) = (self.f, &inst.args[..]);
        match &inst.op {
            Op::Store { access, caching } => global::store(f, access, *caching, &self.tiles(args)),
            Op::Prefetch(access) => global::prefetch(f, access, &self.tiles(args)),
            Op::Fence { layout, scope, .. } => atomic::fence(f, layout, *scope),
            Op::Barrier | Op::Vacate { meets: true } => f.barrier(),
            Op::BlockBarrier => f.block_barrier(),
            Op::PairBarrier => cluster::barrier(f),
            Op::Announce => cluster::announce(f),
            Op::AwaitPeers => cluster::wait(f),
            Op::Multicast { layout, peers } | Op::Send { layout, peers } => {
                let (to, tile) = (self.shared(args[0]), self.tile(args[1]));
                let inbox = args.get(2).map(|&signals| self.scalar(signals));
                cluster::multicast(f, &to, &tile, layout, *peers, inbox)
            }
            Op::OpenInbox(bytes) => cluster::open_inbox(f, self.scalar(args[0]), *bytes),
            Op::Receive => cluster::receive(f, self.scalar(args[0])),
            Op::ProxyFence(space) => ring::proxy_fence(f, *space),
            Op::SharedStore { layout, matrix } => {
                shared::store(f, &self.shared(args[0]), &self.tile(args[1]), layout, *matrix)
            }
            Op::SharedScatter(lookup) => gather::scatter(
                f,
                lookup,
                &self.shared(args[0]),
                &self.tile(args[1]),
                &self.tile(args[2]),
            ),
            Op::SharedCount => {
                gather::count(f, &self.shared(args[0]), &self.tile(args[1]), &self.tile(args[2]))
            }

            Op::Open { .. } | Op::Close | Op::Vacate { meets: false } => {}
            Op::CopyAsync(access) => {
                global::copy_async(f, access, &self.shared(args[0]), &self.tiles(&args[1..]))
            }
            Op::TrackCopies => {
                let [signals, slot] = self.scalars(args);
                let full = ring::mbarrier(f, signals, slot, Signal::Full);
                f.effect("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [$0];", &[full])
            }
            Op::Commit => f.effect("cp.async.commit_group;", &[]),
            Op::InitSignals(arrivals) => {
                let arrivals = Some([self.fillers[&args[0]], *arrivals]);
                ring::set_signals(f, self.scalar(args[0]), self.pitches[&args[0]], arrivals)
            }
            Op::TellPartner => {
                let [signals, slot] = self.scalars(args);
                cluster::arrive_in_partner(f, ring::mbarrier(f, signals, slot, Signal::Full))
            }
            Op::DropSignals => {
                ring::set_signals(f, self.scalar(args[0]), self.pitches[&args[0]], None)
            }
            Op::AwaitEmpty => {
                let [signals, slot, phase] = self.scalars(args);
                ring::await_phase(f, ring::mbarrier(f, signals, slot, Signal::Empty), phase);
                // No lane may still be waiting when the one that copies has moved the phase on.
                f.effect("bar.warp.sync -1;", &[])
            }
            &Op::CopyTensor { ref dense, multicast, .. } => {
                let request = |list: &[Value]| {
                    let (list, duty) = list.split_at(list.len() - usize::from(multicast));
                    tensor::Request {
                        to: self.shared(list[0]),
                        map: self.scalar(list[1]),
                        coordinates: self.flat(&list[2..]),
                        duty: duty.first().map(|&duty| self.scalar(duty)),
                    }
                };
                let requests = Vec::from_iter(self.types.requests(inst).map(request));
                let [signals, slot] = self.scalars(args);
                let full = ring::mbarrier(f, signals, slot, Signal::Full);
                match dense {
                    Some(panels) => dense::copy(f, &requests, panels, full),
                    None => tensor::copy(f, &requests, full),
                }
            }
            Op::Release { fence, paired } => {
                fence.then(|| ring::proxy_fence(f, Space::Shared));
                let [signals, slot, condition] = self.scalars(args);
                let empty = ring::mbarrier(f, signals, slot, Signal::Empty);
                let arrive = if *paired { cluster::arrive_in_pair } else { ring::arrive };
                arrive(f, empty, condition)
            }
            &Op::Producer(producer) => roles::split(f, producer, || {
                self.first_warp = self.types.warps();
                self.block(&inst.blocks[0], &[]);
                self.first_warp = 0;
            }),
            Op::RenewId => f.set_id(f.update("", Effects::Ordered, &[f.id()], &[])[0]),
            Op::TakeTurn => roles::take_turn(f),
            Op::PassTurn => roles::pass_turn(f),

            Op::StoreTensor { boxes, .. } => {
                let (buffer, tile) = (self.shared(args[0]), self.tile(args[1]));
                stores::store(f, boxes, &buffer, &tile, self.scalars(&args[2..]))
            }
            Op::AwaitStores { writes } => stores::wait(f, writes.unwrap_or(0) == 0),

            Op::Print { label, shape, hex } => {
                let tile = args.get(3).map(|&x| self.tile(x));
                debug::print(f, self.scalars(args), label, tile.as_ref(), shape, *hex)
            }
            Op::Assert(message) => debug::assert(f, self.name, message, &self.tile(args[0])),
            op => unreachable!("{op:?} is left after the passes"),
        }
    }

    fn placed(&self, at: Option<u32>) -> Val<'c> {
        self.f.add_const(self.f.shared_base, at.expect("a buffer that has been placed"))
    }

    fn combination(&mut self, inst: &Inst) -> Vec<Val<'c>> {
        let (f, block) = (self.f, &inst.blocks[0]);
        let (tiles, scratch) = inst.args.split_at(inst.results.len());
        let scratch = Scratch::new(self.flat(scratch), self.types.crosses_blocks(inst));
        let tiles = self.tiles(tiles);
        let marked = std::mem::replace(&mut self.marks_sites, false);
        let mut apply = |params: &[Val<'c>]| self.block(block, params);
        let mut combiner = Combiner::new(f, block, &tiles, &mut apply);
        let results = match inst.op {
            Op::Scan { axis, reverse } => {
                scan::Scan { combiner, scratch, reverse }.run(&tiles, axis)
            }
            Op::Reduce { axis, fuse } => reduce::reduce(&mut combiner, tiles, axis, fuse),
            _ => unreachable!("only these combine"),
        };
        self.marks_sites = marked;
        results.iter().flat_map(|tile| tile.regs.iter().copied()).collect()
    }
}
