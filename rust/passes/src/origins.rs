//! Which kernel parameters each pointer may have been derived from.

use smallvec::SmallVec;
use tilecall_ir::{InstData, Kernel, Op, Value};

/// A set of parameters.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origins {
    /// Positions in ascending order.
    params: SmallVec<[usize; 2]>,
    unknown: bool,
}

impl Origins {
    pub fn new(params: impl IntoIterator<Item = usize>, unknown: bool) -> Self {
        let mut params = SmallVec::from_iter(params);
        params.sort_unstable();
        params.dedup();
        Self { params, unknown }
    }

    fn anywhere() -> Self {
        Self { unknown: true, ..Self::default() }
    }

    /// Whether the pointer may have been made from an integer, and so may point anywhere.
    pub fn is_unknown(&self) -> bool {
        self.unknown
    }

    /// Whether the two may share a parameter. An unknown origin meets every non-empty set.
    pub fn meets(&self, other: &Self) -> bool {
        (self.unknown && !other.is_empty()) || self.params.iter().any(|&param| other.may_be(param))
    }

    /// Whether two sets of pointers, at least one of them written through, may reach one address.
    /// `disjoint` is the launch's fact.
    pub fn may_overlap(&self, other: &Self, disjoint: bool) -> bool {
        self.meets(other) || !(disjoint || self.is_empty() || other.is_empty())
    }

    /// Whether the parameter at this position is in the set, or the origin is unknown.
    pub fn may_be(&self, param: usize) -> bool {
        self.unknown || self.params.binary_search(&param).is_ok()
    }

    /// The parameters that are known to be in the set.
    pub fn params(&self) -> &[usize] {
        &self.params
    }

    pub fn is_empty(&self) -> bool {
        !self.unknown && self.params.is_empty()
    }

    /// Adds `other`'s parameters, and says whether any was new.
    pub fn merge(&mut self, other: &Self) -> bool {
        let before = (self.unknown, self.params.len());
        self.unknown |= other.unknown;
        for &param in &other.params {
            if let Err(position) = self.params.binary_search(&param) {
                self.params.insert(position, param);
            }
        }
        before != (self.unknown, self.params.len())
    }
}

pub struct PointerOrigins {
    values: Vec<Origins>,
    written: Origins,
}

impl PointerOrigins {
    pub fn new(kernel: &Kernel) -> Self {
        let is_pointer = |value: &Value| kernel.ty(*value).element.pointee().is_some();
        let mut values = vec![Origins::default(); kernel.value_count()];
        let mut successors = vec![SmallVec::<[Value; 2]>::new(); kernel.value_count()];
        let mut pending = Vec::new();
        for (position, param) in kernel.params().iter().enumerate() {
            if is_pointer(&param.value) {
                values[param.value.index()].params.push(position);
                pending.push(param.value);
            }
        }
        let insts = kernel.walk(Kernel::BODY);
        for inst in insts.iter().map(|&inst| &kernel[inst]) {
            let conjures = match inst.op {
                Op::Bitcast => !is_pointer(&inst.operand()),
                Op::InlineAsm(_) => true,
                _ => false,
            };
            for &result in inst.results.iter().filter(|result| conjures && is_pointer(result)) {
                values[result.index()] = Origins::anywhere();
                pending.push(result);
            }
            for (from, to) in flows(kernel, inst).into_iter().filter(|(_, to)| is_pointer(to)) {
                successors[from.index()].push(to);
            }
        }
        while let Some(from) = pending.pop() {
            let origins = values[from.index()].clone();
            let successors = successors[from.index()].iter();
            pending.extend(successors.filter(|to| values[to.index()].merge(&origins)));
        }

        let mut written = Origins::default();
        for inst in insts.iter().map(|&inst| &kernel[inst]) {
            match &inst.op {
                Op::Store(_) | Op::Atomic { .. } => {
                    written.merge(&values[inst.access().pointer.index()])
                }
                // Assembly can make an address of any integer, or of nothing.
                Op::InlineAsm(asm) if !asm.pure => written.merge(&Origins::anywhere()),
                _ => continue,
            };
        }
        Self { values, written }
    }

    /// Empty for a value that is not a pointer.
    pub fn of(&self, pointer: Value) -> &Origins {
        &self.values[pointer.index()]
    }

    /// Everything that a store, an atomic or impure inline assembly may write through.
    pub fn written(&self) -> &Origins {
        &self.written
    }
}

/// The pairs of values between which `inst` may pass an element on.
pub fn flows(kernel: &Kernel, inst: &InstData) -> Vec<(Value, Value)> {
    let mut pairs = Vec::new();
    let mut link = |from: &[Value], to: &[Value]| {
        pairs.extend(from.iter().copied().zip(to.iter().copied()));
    };
    let block = |position: usize| &kernel[inst.blocks[position]];
    match inst.op {
        Op::If => (0..2).for_each(|arm| link(&block(arm).yields, &inst.results)),
        Op::For { .. } => {
            let carried = &block(0).params[1..];
            link(inst.inits(), carried);
            link(&block(0).yields, carried);
            link(carried, &inst.results);
        }
        Op::While => {
            let carried = &block(1).params;
            link(&inst.args, carried);
            link(&block(1).yields, carried);
            link(carried, &block(0).params);
            link(carried, &inst.results);
        }
        Op::Reduce { .. } | Op::Scan { .. } => {
            link(&inst.args, &inst.results);
            link(&block(0).yields, &inst.results);
            block(0).params.chunks(inst.args.len()).for_each(|side| link(&inst.results, side));
        }
        _ => inst.args.iter().for_each(|&arg| link(&[arg], &inst.results)),
    }
    pairs
}
