//! Gives all of a kernel's copies to warps of their own, beside the program's.
//!
//! That *producer* runs a copy of the kernel that has only the fetches, their addresses and the
//! loops round them. Nothing holds it back but a full ring, so it runs on into the next loop, or the
//! next tile, while the program's warps finish this one. Those only wait for slots and release them.
//! One warp is enough for tensor copies, and `cp.async` gets a warp group.
//!
//! A ring therefore lasts from the kernel's start, and its position is carried through all the
//! control flow round its loops.

use tilecall_ir::BinaryOp;

use super::dead;
use super::ring::{self, Position, Ring, Shape};
use super::slice::first;
use crate::gpu::ir::{
    Block, Builder, Inst, Op, ProducerWarps, Reach, Renaming, Roots, ScheduledKernel, Type, Types,
    Value, Values,
};
use crate::gpu::remarks::Cause;
use crate::layout::{GROUP_WARPS, Layout, WARP_GROUP_BITS};
use crate::{GpuOptions, Optimisation};

/// A ring, for all the loops of its shape.
struct Lasting {
    shape: Shape,
    buffer: Value,
    signals: Vec<Option<Value>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Producer { warps: u32, leads: bool },
    Consumer,
}

/// What a producer would take.
#[derive(Clone, Copy)]
pub struct Needs {
    pub warps: u32,
    /// The most registers that one loop's addresses have in a thread.
    pub address_words: u32,
    /// What keeps other warps from making all the copies by themselves, at any time.
    pub obstacle: Option<Cause>,
}

fn obstacle_in(inst: &Inst) -> Option<Cause> {
    let if_written = |reach: Reach| (reach != 0).then_some(Cause::WrittenOperand);
    match inst.op {
        Op::FetchTensor { reach, .. } => if_written(reach),
        Op::FetchAsync(access) => if_written(access.reach),
        Op::Load { access, caching } if !caching.volatile => if_written(access.reach),
        Op::For { .. } | Op::While { .. } | Op::If | Op::When { .. } | Op::Shuffle => None,
        Op::Asm(_) => Some(Cause::SharedAddresses),
        ref op => (!op.is_pure()).then_some(Cause::SharedAddresses),
    }
}

/// If the kernel has any copies, and none through a dense window.
pub fn needs(function: &ScheduledKernel) -> Option<Needs> {
    let (slice, types) = (fetches_alone(function), &function.types);
    let is_dense = |inst: &Inst| matches!(inst.op, Op::FetchTensor { dense: Some(_), .. });
    (!slice.insts.is_empty() && !slice.any(&is_dense)).then_some(())?;
    // An assertion may be what keeps a fetch in bounds.
    let asserts = function.body.any(&|inst| matches!(inst.op, Op::Assert(_)));
    let mut obstacle = asserts.then_some(Cause::Asserts);
    slice.walk(&mut |inst| obstacle = obstacle.or(obstacle_in(inst)));
    let is_async = |inst: &&Inst| matches!(inst.op, Op::FetchAsync(_));
    let is_wide = slice.any(&|inst| {
        is_async(&inst) || inst.results.iter().any(|&result| !types[result].is_uniform())
    });
    let mut address_words = 0;
    slice.walk(&mut |inst| {
        let fetches = inst.blocks.iter().flat_map(|body| &body.insts).filter(is_async);
        address_words = address_words.max(fetches.map(|it| types[it.args[0]].words()).sum());
    });
    let address_words = address_words * types.warps() / GROUP_WARPS;
    Some(Needs { warps: if is_wide { GROUP_WARPS } else { 1 }, address_words, obstacle })
}

/// Gives the first warp group's threads what those of the others would have, in more registers.
fn fold_groups(types: &mut Types, block: &mut Block) {
    let fold = |layout: &mut Layout| {
        let (own, others) = layout.threads.split_at(WARP_GROUP_BITS as usize);
        layout.regs |= others.iter().sum::<u32>();
        layout.threads = own.iter().copied().chain(others.iter().map(|_| 0)).collect();
    };
    block.bottom_up(&mut |block| {
        for value in block.own_values() {
            if let Type::Registers(_, layout) = &mut types[value] {
                fold(layout);
            }
        }
        for inst in &mut block.insts {
            if let Op::Load { access, .. } | Op::CopyAsync(access) = &mut inst.op {
                fold(&mut access.layout);
            }
        }
    });
}

fn fetches_alone(function: &ScheduledKernel) -> Block {
    let mut slice = Block { params: Values::new(), ..function.body.clone() };
    dead::keep_only(&function.types, &mut slice, Op::is_fetch);
    slice
}

/// The tiles that only the last of a loop's dots reads, which the scheduler may defer.
fn kept_longer(body: &Block) -> Vec<Value> {
    let (roots, mut tiles) = (Roots::new(body), Vec::new());
    body.walk(&mut |looped| {
        let insts = looped.blocks.iter().flat_map(|body| &body.insts);
        if let [_, .., last] = Vec::from_iter(insts.filter(|inst| inst.op.is_issue()))[..] {
            tiles.extend(last.args.iter().map(|&operand| roots.of(operand)));
        }
    });
    tiles
}

/// The kernel must have [`needs`], with no obstacle.
pub fn run(function: &mut ScheduledKernel, options: &GpuOptions) {
    let warps = needs(function).expect("a kernel that suits a producer").warps;
    let (mut slice, kept_longer) = (fetches_alone(function), &kept_longer(&function.body));
    let ScheduledKernel { types, body, .. } = function;
    let (mut b, mut rings) = (Builder::new(types, None), Vec::<Lasting>::new());
    body.walk(&mut |inst| {
        let Some(stages) = ring::stages(inst) else { return };
        let shape = Shape::new(b.types, inst, stages, &ring::channels(inst, kept_longer), true);
        if rings.iter().all(|it| it.shape != shape) {
            b.site = inst.site;
            let signals = shape.signals(&mut b, true, true);
            rings.push(Lasting { buffer: shape.allocate(&mut b), shape, signals });
        }
    });
    b.site = None;
    b.effect(Op::Barrier, &[]);
    let (start, rings) = (vec![[b.u32(0); 2]; rings.len()], &rings);

    let role = Role::Producer { warps, leads: !options.disabled.contains(Optimisation::Lead) };
    Rewriter { rings, kept_longer, role }.block(b.types, &mut slice, &start);
    let mut own = b.block(&[], |b, _| {
        let mut renaming = Renaming::default();
        slice.insts.iter().for_each(|inst| b.repeat_inst(inst, &mut renaming));
        Values::new()
    });
    fold_groups(b.types, &mut own);
    b.inst(Op::Producer(ProducerWarps { warps, registers: None }), &[], vec![own], &[]);
    Rewriter { rings, kept_longer, role: Role::Consumer }.block(b.types, body, &start);
    body.insts.splice(0..0, b.insts);
}

struct Rewriter<'a> {
    rings: &'a [Lasting],
    kept_longer: &'a [Value],
    role: Role,
}

impl Rewriter<'_> {
    /// Takes and gives the position of each ring.
    fn block(&self, types: &mut Types, block: &mut Block, start: &[Position]) -> Vec<Position> {
        let (mut b, mut now) = (Builder::new(types, None), start.to_vec());
        for mut inst in std::mem::take(&mut block.insts) {
            b.site = inst.site;
            match ring::take_stages(&mut inst) {
                Some(stages) => self.looped(&mut b, inst, stages, &mut now),
                None => {
                    if inst.any(&|inner| inner.op.is_fetch()) {
                        now = self.pass_through(b.types, &mut inst, &now);
                    }
                    b.insts.push(inst);
                }
            }
        }
        block.insts = b.insts;
        now
    }

    /// For a branch or an outer loop.
    fn pass_through(&self, types: &mut Types, inst: &mut Inst, now: &[Position]) -> Vec<Position> {
        let mut fresh = || Vec::from_iter(now.iter().map(|it| it.map(|x| types.add_like(x))));
        let (results, params) = (fresh(), fresh());
        let is_loop = inst.op.is_loop();
        for block in &mut inst.blocks {
            let end = self.block(types, block, if is_loop { &params } else { now });
            block.params.extend(params.iter().flatten().copied().filter(|_| is_loop));
            block.yields.extend(end.into_iter().flatten());
        }
        if inst.op != Op::If {
            inst.args.extend(now.iter().flatten().copied());
        }
        inst.results.extend(results.iter().flatten().copied());
        results
    }

    fn looped(&self, before: &mut Builder, mut looped: Inst, stages: u32, all: &mut [Position]) {
        if let Role::Producer { leads, .. } = self.role {
            ring::prepare_addresses(before, &mut looped, leads);
        }
        let channels = ring::channels(&looped, self.kept_longer);
        let shape = Shape::new(before.types, &looped, stages, &channels, true);
        let number = self.rings.iter().position(|it| it.shape == shape).expect("a ring for each");
        let (Lasting { buffer, signals, .. }, start) = (&self.rings[number], all[number]);
        let ring = Ring::new(&looped, &shape, channels, *buffer, signals);

        let now = start.map(|init| before.types.add_like(init));
        let mut b = Builder::new(before.types, looped.site);
        match self.role {
            Role::Producer { warps, .. } => produce(&mut b, &ring, now, warps),
            Role::Consumer => ring.consume(&mut b, now),
        }
        let next = ring.next(&mut b, now);
        looped.blocks[0].insts = b.insts;
        let ends = (0..2).map(|at| looped.carry(before.types, start[at], now[at], next[at]));
        all[number] = first(&Values::from_iter(ends));
        before.insts.push(looped);
        if self.role == Role::Consumer {
            before.effect(Op::Close, &[*buffer]);
        }
    }
}

/// Appends the body, with each channel's copies in place of its last fetch.
fn produce(b: &mut Builder, ring: &Ring, [slot, phase]: Position, warps: u32) {
    // A new mbarrier counts as having ended the phase before its first.
    let (insts, released) = (&ring.body().insts, b.binary_with(BinaryOp::Xor, phase, 1));
    for (at, inst) in insts.iter().enumerate() {
        b.site = inst.site;
        b.insts.extend((!inst.op.is_fetch()).then(|| inst.clone()));
        let Some(channel) = ring.channels.iter().find(|it| it.fetches.last() == Some(&at)) else {
            continue;
        };
        let request = |&fetch: &usize| {
            [&[ring.vacant(b, channel, fetch, slot)], &insts[fetch].args[..]].concat()
        };
        let requests = Vec::from_iter(channel.fetches.iter().map(request));
        let copy =
            |b: &mut Builder| ring.copy(b, channel, (slot, Some(released)), &requests.concat());
        match channel.signals.filter(|_| !channel.is_tensor) {
            Some(signals) => {
                b.effect(Op::AwaitEmpty, &[signals, slot, released]);
                for (&fetch, request) in channel.fetches.iter().zip(&requests) {
                    let Op::FetchAsync(access) = insts[fetch].op else { continue };
                    b.site = insts[fetch].site;
                    b.effect(Op::CopyAsync(access), request);
                }
                b.effect(Op::TrackCopies, &[signals, slot]);
            }
            None if warps > 1 => b.in_warps([0, 1], copy),
            None => copy(b),
        }
    }
    b.site = ring.looped.site;
}
