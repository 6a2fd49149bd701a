//! Which values need a derivative: those that vary with an input, and on which an output depends.
//!
//! Arrays are nodes of the same graph as values, so a derivative may pass through memory. A
//! comparison or a rounding ends a path. A float's bits do not: the integers that are made from them
//! stay in the graph, so that bit tricks are refused and not taken for constants.

use rustc_hash::FxHashSet;
use tilecall_ir::{AtomicOp, DType, Inst, InstData, Op, UnaryOp, Value};
use tilecall_passes::Effects;

use crate::launch::{Arg, Launch, Subject};
use crate::plan::Refusal;
use crate::structure::is_float;
use crate::{Result, slopes};

pub(crate) struct Activity {
    values: usize,
    varied: Vec<bool>,
    useful: Vec<bool>,
}

/// The float outputs that may depend on these inputs.
pub fn varied_outputs(launch: &Launch, inputs: &[usize]) -> Vec<usize> {
    let subject = Subject::new(launch, launch.kernel.clone());
    let activity = Activity::new(&subject, inputs, &[], &FxHashSet::default());
    let is_opaque = untraceable_access(&subject, &activity).is_some();
    let arrays = launch.arrays.iter().enumerate();
    let outputs = arrays.filter(|(_, it)| it.is_output && it.dtype.is_float()).map(|(at, _)| at);
    outputs.filter(|&array| is_opaque || activity.varied[activity.values + array]).collect()
}

impl Activity {
    /// The `frozen` values count as constants.
    pub fn new(
        subject: &Subject,
        inputs: &[usize],
        outputs: &[usize],
        frozen: &FxHashSet<Value>,
    ) -> Self {
        let values = subject.kernel.value_count();
        let mut edges = Vec::new();
        subject.insts().for_each(|inst| add_edges(subject, inst, &mut edges));
        let frozen = FxHashSet::from_iter(frozen.iter().map(|value| value.index()));
        edges.retain(|(_, to)| !frozen.contains(to));
        let nodes = values + subject.launch.arrays.len();
        let varied = reach(nodes, &edges, inputs.iter().map(|array| values + array));
        edges.iter_mut().for_each(|(from, to)| std::mem::swap(from, to));
        let useful = reach(nodes, &edges, outputs.iter().map(|array| values + array));
        Self { values, varied, useful }
    }

    pub fn has(&self, value: Value) -> bool {
        self.varied[value.index()] && self.useful[value.index()]
    }

    pub fn has_array(&self, array: usize) -> bool {
        self.varied[self.values + array] && self.useful[self.values + array]
    }

    /// Whether `inst` itself makes an active value or changes an active array.
    pub fn has_inst(&self, subject: &Subject, inst: &InstData) -> bool {
        match inst.op {
            Op::Store(_) | Op::Atomic { .. } => {
                subject.arrays_behind(inst.access().pointer).any(|array| self.has_array(array))
            }
            _ => inst.results.iter().any(|&result| self.has(result)),
        }
    }

    /// Whether `inst`, or any instruction in its blocks, is active.
    pub fn has_any(&self, subject: &Subject, inst: Inst) -> bool {
        let kernel = &subject.kernel;
        let inner = kernel[inst].blocks.iter().flat_map(|&block| kernel.walk(block));
        inner.chain([inst]).any(|inst| self.has_inst(subject, &kernel[inst]))
    }

    /// Refuses what has no derivative, and what a second run of the kernel would not repeat.
    pub fn check(&self, subject: &Subject) -> Result {
        let refuse = |inst, reason: &str| Err(Refusal::at(&subject.kernel, inst, reason));
        if let Some(inst) = untraceable_access(subject, self) {
            let reason = "it reaches memory by an address that is made from an integer, or in \
                          assembly, so there is no telling which array that is";
            return refuse(inst, reason);
        }
        let problem =
            |inst| unrepeatable(subject, inst).or_else(|| self.underivable(subject, inst));
        match subject.insts().find_map(|inst| Some((inst, problem(inst)?))) {
            Some((inst, reason)) => refuse(inst, reason),
            None => Ok(()),
        }
    }

    fn underivable(&self, subject: &Subject, inst: &InstData) -> Option<&'static str> {
        const BITS: &str = "it computes on the bits of a float, as `atomic_max` and `atomic_min` do, and those have no derivative";
        let kernel = &subject.kernel;
        if !self.has_inst(subject, inst) {
            return None;
        }
        let is_recast = |array: usize| {
            let dtype = subject.launch.arrays[array].dtype;
            self.has_array(array) && kernel.ty(inst.access().value).element != dtype.into()
        };
        match inst.op {
            Op::InlineAsm(_) => Some("inline assembly has no derivative"),
            Op::Atomic { op, .. } if op != AtomicOp::Add => {
                Some("of the atomic operations, only `atomic_add` has a derivative")
            }
            _ if subject.array_of(inst).is_some_and(is_recast) => {
                Some("it accesses an array as another type, which has no derivative")
            }
            Op::Bitcast if kernel.ty(inst.operand()) != kernel.ty(inst.result()) => Some(BITS),
            Op::Libdevice(_) if !is_float(kernel, inst.result()) => Some(BITS),
            _ => None,
        }
    }
}

fn unrepeatable(subject: &Subject, inst: &InstData) -> Option<&'static str> {
    let is_used = inst.results.iter().any(|&result| subject.structure.uses(result) > 0);
    match &inst.op {
        Op::Atomic { .. } if is_used => Some(
            "it uses the result of an atomic operation, as a lock or a counter does, and that \
             depends on the order of the programs",
        ),
        Op::Load(hints) if hints.volatile => (subject.array_of(inst))
            .filter(|&array| subject.written[array])
            .map(|_| "a volatile load of what the kernel writes depends on the order of the programs"),
        Op::InlineAsm(asm) if is_used && !asm.pure => {
            Some("impure inline assembly may give another result each time that it runs")
        }
        Op::Clock(_) if is_used => Some("a clock gives another result each time that it is read"),
        _ => None,
    }
}

/// An instruction that may write anywhere, or may read an array that varies or is written.
fn untraceable_access<'a>(subject: &'a Subject, activity: &Activity) -> Option<&'a InstData> {
    let effects = Effects::new(&subject.kernel, &subject.origins);
    let is_exposed = |inst: &InstData| {
        let escapes = match inst.op {
            Op::Bitcast => subject.kernel.ty(inst.result()).element.pointee().is_none(),
            _ => matches!(inst.op, Op::InlineAsm(_)),
        };
        let mut arrays = inst.args.iter().flat_map(|&arg| subject.arrays_behind(arg));
        escapes && arrays.any(|it| activity.varied[activity.values + it] || subject.written[it])
    };
    let unknown = effects.by_address();
    let has_arrays = subject.launch.args.iter().any(|arg| matches!(arg, Arg::Array(_)));
    if !has_arrays || !(unknown.writes() || (unknown.reads && subject.insts().any(is_exposed))) {
        return None;
    }
    subject.insts().find(|inst| match (&inst.op, inst.as_access()) {
        (Op::InlineAsm(asm), _) => asm.text.contains('['),
        (_, access) => access.is_some_and(|it| subject.origins.of(it.pointer).is_unknown()),
    })
}

fn reach(nodes: usize, edges: &[(usize, usize)], roots: impl Iterator<Item = usize>) -> Vec<bool> {
    let mut successors = vec![Vec::new(); nodes];
    edges.iter().for_each(|&(from, to)| successors[from].push(to));
    let (mut reached, mut pending) = (vec![false; nodes], Vec::from_iter(roots));
    while let Some(node) = pending.pop() {
        if !std::mem::replace(&mut reached[node], true) {
            pending.extend(&successors[node]);
        }
    }
    reached
}

/// A result of a loop, a reduction or a scan stands for its whole slot.
fn add_edges(subject: &Subject, inst: &InstData, edges: &mut Vec<(usize, usize)>) {
    let kernel = &subject.kernel;
    if let Some(access) = inst.as_access() {
        for array in subject.arrays_behind(access.pointer).map(|it| kernel.value_count() + it) {
            edges.extend(inst.results.iter().map(|result| (array, result.index())));
            if !matches!(inst.op, Op::Load(_)) {
                edges.push((access.value.index(), array));
            }
        }
    }
    let mut link = |from: &[Value], to: &[Value]| {
        let holds_numbers =
            |it: &Value| kernel.ty(*it).element.number().is_some_and(|it| it != DType::Bool);
        let pairs = from.iter().zip(to).filter(|(_, to)| holds_numbers(to));
        edges.extend(pairs.map(|(from, to)| (from.index(), to.index())));
    };
    let block = |position: usize| &kernel[inst.blocks[position]];
    let (args, results) = (&inst.args[..], &inst.results[..]);
    match &inst.op {
        Op::If => (0..2).for_each(|arm| link(&block(arm).yields, results)),
        Op::For { .. } => {
            link(inst.inits(), results);
            link(&block(0).yields, results);
            link(results, &block(0).params[1..]);
        }
        Op::While => {
            link(args, results);
            link(&block(1).yields, results);
            link(results, &block(1).params);
        }
        Op::Reduce { .. } | Op::Scan { .. } => {
            link(args, results);
            link(&block(0).yields, results);
            block(0).params.chunks(args.len()).for_each(|side| link(results, side));
        }
        Op::Load(_) => link(&[inst.access().value], results),
        Op::Gather { .. } | Op::Scatter { .. } => {
            let lookup = inst.lookup();
            link(&[lookup.table], results);
            link(lookup.values.as_slice(), results);
        }
        Op::Atomic { .. } | Op::Unary(UnaryOp::Floor | UnaryOp::Ceil) => {}
        Op::Cast(_) if is_float(kernel, inst.operand()) && !is_float(kernel, results[0]) => {}
        Op::Libdevice(symbol) if slopes::is_step_function(kernel, inst, symbol) => {}
        _ => {
            for (&arg, &result) in args.iter().flat_map(|it| results.iter().map(move |to| (it, to)))
            {
                link(&[arg], &[result]);
            }
        }
    }
}
