//! Makes a cluster of two [persistent](super::persist) blocks that run parts of the same programs, so
//! that they fetch a common tile once.
//!
//! Before every loop, each producer also works out its partner's addresses. Where they agree, each
//! copies every other panel into both blocks' rings. A slot is then empty only once the warps of both
//! have released it. And it is full only once both producers have seen that, so that neither block
//! gets a phase ahead.

use rustc_hash::FxHashSet;
use tilecall_ir::{BinaryOp, Comparison, DType};

use super::slice::{Slice, first, only_computes};
use crate::gpu::ir::{Builder, Inst, Op, Renaming, ScheduledKernel, Type, Value, Values};
use crate::layout::BitMatrix;

/// The kernel must be persistent, and its programs must have an even number of parts.
pub fn run(function: &mut ScheduledKernel) {
    // Only one warp's addresses are scalars, which can be compared.
    if function.producer().is_some_and(|producer| producer.warps > 1) {
        return;
    }
    let ScheduledKernel { types, body, .. } = function;
    let is_producer = |inst: &Inst| matches!(inst.op, Op::Producer(_));
    let producer = body.insts.iter().position(is_producer).expect("a producer");
    let (word, mut b) = (types.scalar(DType::I32), Builder::new(types, None));
    let own = b.value(Op::BlockId { axis: 0, order: None }, &[], word);
    let (partner, rank) =
        (b.binary_with(BinaryOp::Xor, own, 1), b.binary_with(BinaryOp::And, own, 1));
    let mut block = body.insts[producer].blocks[0].clone();
    let mut twin =
        Twin { rank, partner, renaming: <_>::default(), unknown: <_>::default(), shares: false };
    twin.insts(&mut b, std::mem::take(&mut block.insts), true);
    if !twin.shares {
        return;
    }
    block.insts = b.insts;
    body.insts[producer].blocks[0] = block;
    body.bottom_up(&mut |block| {
        for mut inst in std::mem::take(&mut block.insts) {
            let mut after = None;
            match &mut inst.op {
                Op::Signals { fillers, .. } => *fillers = Some(2),
                Op::InitSignals(arrivals) => *arrivals *= 2,
                Op::Release { paired, .. } => *paired = true,
                Op::CopyTensor { .. } => {
                    let args = inst.args[..2].into();
                    after = Some(Inst { args, ..Inst::bare(Op::TellPartner, inst.site) });
                }
                _ => {}
            }
            block.insts.extend(std::iter::once(inst).chain(after));
        }
    });
    let start = body.insts.iter().position(|inst| inst.op == Op::Barrier).expect("a first barrier");
    body.insts[start].op = Op::PairBarrier;
    // The partner's warps arrive on this block's mbarriers until they end.
    body.insts.push(Inst::bare(Op::PairBarrier, None));
}

/// Works out the partner's values beside the producer's own.
struct Twin {
    /// The block's own, in its pair.
    rank: Value,
    /// The partner's place in the launch.
    partner: Value,
    /// Leads to the partner's values.
    renaming: Renaming,
    /// The values that the partner may have otherwise, and that are not worked out for it.
    unknown: FxHashSet<Value>,
    shares: bool,
}

impl Twin {
    /// Among the `outermost` instructions is the loop over programs.
    fn insts(&mut self, b: &mut Builder, insts: Vec<Inst>, outermost: bool) {
        for mut inst in insts {
            b.site = inst.site;
            let is_known = !inst.uses().iter().any(|used| self.unknown.contains(used));
            match inst.op {
                Op::BlockId { axis: 0, .. } => self.renaming.bind(&inst.results, &[self.partner]),
                Op::While { .. } if outermost => self.programs(b, &mut inst),
                _ if is_known && only_computes(&inst, |_| true) => {
                    b.repeat_inst(&inst, &mut self.renaming)
                }
                _ => {
                    matches!(inst.op, Op::For { .. }).then(|| self.share(b, &mut inst));
                    self.unknown.extend(&inst.results);
                }
            }
            b.insts.push(inst);
        }
    }

    /// The loop over programs also carries the partner's position, which comes first.
    fn programs(&mut self, before: &mut Builder, looped: &mut Inst) {
        let carried = looped.carried();
        let [inits, params, yields] =
            [carried.inits, carried.params, carried.yields].map(Values::from);
        let twins: Values = params.iter().map(|&param| before.types.add_like(param)).collect();
        self.renaming.bind(&params, &twins);
        let mut b = Builder::new(before.types, None);
        self.insts(&mut b, std::mem::take(&mut looped.blocks[0].insts), false);
        looped.blocks[0].insts = b.insts;
        for at in 0..twins.len() {
            let [init, next] = [inits[at], yields[at]].map(|value| self.renaming.of(value));
            looped.carry(before.types, init, twins[at], next);
        }
    }

    /// Makes multicasts of a loop's copies.
    fn share(&mut self, before: &mut Builder, looped: &mut Inst) {
        let is_copy = |inst: &Inst| matches!(inst.op, Op::CopyTensor { .. });
        let mut agreements = Vec::new();
        for copy in looped.blocks[0].insts.iter().filter(|inst| is_copy(inst)) {
            for request in requests(before, copy) {
                agreements.push(self.agree(before, looped, &request[1..]));
            }
        }
        let (mut agreements, [_, left]) = (agreements.into_iter(), first(&looped.blocks[0].params));
        let mut b = Builder::new(before.types, looped.site);
        for mut inst in std::mem::take(&mut looped.blocks[0].insts) {
            if is_copy(&inst) {
                let mut args = Values::from(&inst.args[..2]);
                for request in requests(&b, &inst) {
                    let agrees = agreements.next().expect("one for each request");
                    args.extend(request.into_iter().chain([self.duty(&mut b, agrees, left)]));
                }
                inst.args = args;
                if let Op::CopyTensor { multicast, .. } = &mut inst.op {
                    *multicast = true;
                }
            }
            b.insts.push(inst);
        }
        looped.blocks[0].insts = b.insts;
    }

    /// Whether the partner has these values too, in every iteration of the loop.
    fn agree(&mut self, b: &mut Builder, looped: &Inst, values: &[Value]) -> Value {
        let (slice, body) = (Slice::new(looped, values.iter().copied()), &looped.blocks[0]);
        let mut inside = body.own_values();
        body.walk(&mut |inst| inside.extend(inst.blocks.iter().flat_map(|it| it.own_values())));
        let mut inputs: Vec<Value> =
            slice.insts.iter().flat_map(|&at| body.insts[at].uses()).collect();
        let carried = looped.carried();
        inputs.extend(values.iter().chain(&looped.args[..2]));
        inputs.extend([carried.inits, carried.yields].into_iter().flat_map(|it| slice.pick(it)));
        inputs.retain(|input| !inside.contains(input));
        inputs.sort_unstable();
        inputs.dedup();
        let is_comparable = |input: &Value| match b.types[*input] {
            _ if self.unknown.contains(input) => false,
            Type::Registers(dtype, layout) => !dtype.is_float() && layout.len() == 1,
            _ => self.renaming.of(*input) == *input,
        };
        if !inputs.iter().all(is_comparable) {
            return b.bool(false);
        }
        self.shares = true;
        inputs.retain(|&input| self.renaming.of(input) != input);
        inputs.into_iter().fold(b.bool(true), |all, input| {
            let [own, partners] = [input, self.renaming.of(input)].map(|value| {
                let op =
                    Op::Pick { map: BitMatrix::default(), start: b.types.layout(value).origin };
                b.moved(op, &[value], b.types.uniform())
            });
            let same = b.compare(Comparison::Eq, own, partners);
            b.binary(BinaryOp::And, all, same)
        })
    }

    /// A `CopyTensor`'s last operand for a tile, with `left` iterations to go.
    fn duty(&self, b: &mut Builder, agrees: Value, left: Value) -> Value {
        let (left, alone) = (b.cast(left, DType::I32), b.constant(DType::I32, 0));
        let turn = b.binary(BinaryOp::Xor, left, self.rank);
        let parity = b.binary_with(BinaryOp::And, turn, 1);
        let half = b.binary_with(BinaryOp::Add, parity, 1);
        b.select(agrees, half, alone)
    }
}

fn requests(b: &Builder, copy: &Inst) -> Vec<Values> {
    b.types.requests(copy).map(Values::from).collect()
}
