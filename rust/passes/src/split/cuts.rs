//! Which halves of each value a half of the program needs.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tilecall_ir::{Definition, Inst, InstData, Kernel, Op, Value};

use super::order::releases;
use super::{Obstacle, Refusal};
use crate::simplify::slots;

/// How much of a value a half of the program holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cut {
    Whole,
    /// Its own half of this axis.
    Along(usize),
}

pub struct Cuts<'a> {
    kernel: &'a Kernel,
    least: u32,
    /// The result of a loop or a branch that each carried parameter stands for.
    slots: FxHashMap<Value, Value>,
    /// What each such result is made from.
    sources: FxHashMap<Value, Vec<Value>>,
    /// The cuts in which each value is needed, under its [`Self::owner`].
    needed: Vec<SmallVec<[Cut; 2]>>,
    effects: FxHashMap<Inst, Cut>,
}

impl<'a> Cuts<'a> {
    /// Cuts `dot` along `axis`, and everything else to suit. No dot is left whole, or cut two ways.
    pub fn find(kernel: &'a Kernel, dot: Inst, axis: usize, least: u32) -> Result<Self, Refusal> {
        let mut cuts = Self {
            kernel,
            least,
            slots: FxHashMap::default(),
            sources: FxHashMap::default(),
            needed: vec![SmallVec::new(); kernel.value_count()],
            effects: FxHashMap::default(),
        };
        let insts = kernel.walk(Kernel::BODY);
        for slot in insts.iter().flat_map(|&inst| slots(kernel, &kernel[inst])) {
            cuts.slots.extend(slot.params.iter().map(|&param| (param, slot.result)));
            cuts.sources.insert(slot.result, slot.initial.into_iter().chain(slot.yields).collect());
        }
        cuts.need(vec![(kernel[dot].result(), Cut::Along(axis))], &mut Vec::new())?;
        // Both halves have every scalar, so they take the same branches.
        let computed = insts.iter().filter(|&&inst| !kernel[inst].op.has_effect());
        let results = computed.flat_map(|&inst| &kernel[inst].results);
        let scalars = results.filter(|&&value| kernel.ty(value).is_scalar());
        cuts.need(scalars.map(|&value| (value, Cut::Whole)).collect(), &mut Vec::new())?;
        for inst in insts.into_iter().filter(|&inst| kernel[inst].op.has_effect()) {
            cuts.cut_effect(inst)?;
        }
        Ok(cuts)
    }

    pub fn of_value(&self, value: Value) -> &[Cut] {
        &self.needed[self.owner(value).index()]
    }

    /// The cuts in which an instruction that is no loop or branch is made.
    pub fn of_inst(&self, inst: Inst) -> &[Cut] {
        match self.effects.get(&inst) {
            Some(cut) => std::slice::from_ref(cut),
            None => self.kernel[inst].results.first().map_or(&[], |&it| self.of_value(it)),
        }
    }

    /// Values that are cut together have one owner.
    fn owner(&self, value: Value) -> Value {
        match self.kernel.producer(value) {
            Some(inst) if !inst.op.is_control() => inst.result(),
            _ => *self.slots.get(&value).unwrap_or(&value),
        }
    }

    /// Takes the cut that adds the fewest elements to those that are needed already.
    fn cut_effect(&mut self, inst: Inst) -> Result<(), Refusal> {
        let (kernel, data) = (self.kernel, &self.kernel[inst]);
        let shape = data.args.first().map_or(&[][..], |&arg| &kernel.ty(arg).shape);
        let axes = (0..shape.len()).filter(|&axis| shape[axis] > 1).map(Cut::Along);
        // One half cannot vouch for the other's loads.
        let choices = axes.chain((!releases(data)).then_some(Cut::Whole));
        let operands = |cut| data.args.iter().map(|&arg| (arg, cut)).collect();
        let trial = |cut| {
            let mut added = Vec::new();
            let outcome = self.need(operands(cut), &mut added);
            let mut elements = 0;
            for value in added {
                let is_whole = self.needed[value.index()].pop() == Some(Cut::Whole);
                elements += kernel.ty(value).size() << u32::from(is_whole);
            }
            outcome.map(|()| (elements, cut))
        };
        let cheapest = choices.map(trial).min_by_key(|it| it.map_or(usize::MAX, |(cost, _)| cost));
        let (_, cut) = cheapest.unwrap_or(Err((data.span, Obstacle::Signal)))?;
        self.effects.insert(inst, cut);
        self.need(operands(cut), &mut Vec::new())
    }

    /// Notes these needs, and those that follow from them. `added` gets the owner of each new one.
    fn need(
        &mut self,
        mut pending: Vec<(Value, Cut)>,
        added: &mut Vec<Value>,
    ) -> Result<(), Refusal> {
        let kernel = self.kernel;
        while let Some((value, cut)) = pending.pop() {
            let value = self.owner(value);
            if self.needed[value.index()].contains(&cut) {
                continue;
            }
            if let Some(sources) = self.sources.get(&value) {
                pending.extend(sources.iter().map(|&source| (source, cut)));
            } else if let Definition::Result(inst, _) = kernel.definition(value) {
                let data = &kernel[inst];
                if data.as_dot().is_some() {
                    self.check_dot(value, cut).map_err(|obstacle| (data.span, obstacle))?;
                }
                let cuts =
                    operand_cuts(kernel, data, cut).ok_or((data.span, Obstacle::Interaction))?;
                pending.extend(data.args.iter().copied().zip(cuts));
            }
            self.needed[value.index()].push(cut);
            added.push(value);
        }
        Ok(())
    }

    fn check_dot(&self, result: Value, cut: Cut) -> Result<(), Obstacle> {
        let shape = &self.kernel.ty(result).shape;
        match cut {
            Cut::Along(axis) if self.needed[result.index()].is_empty() => {
                let is_short = axis + 2 >= shape.len() && shape[axis] < 2 * self.least;
                if is_short { Err(Obstacle::ShortAxis) } else { Ok(()) }
            }
            _ => Err(Obstacle::Interaction),
        }
    }
}

/// The cut of each operand that gives this cut of the results, unless the halves would interact.
pub fn operand_cuts(kernel: &Kernel, inst: &InstData, cut: Cut) -> Option<SmallVec<[Cut; 3]>> {
    let all = |cut| Some(SmallVec::from_elem(cut, inst.args.len()));
    let Cut::Along(axis) = cut else { return all(cut) };
    let operand = || &kernel.ty(inst.args[0]).shape;
    let result = || kernel.ty(inst.result());
    let across = |own: usize| if own == axis { None } else { all(cut) };
    match inst.op {
        Op::Arange { .. } | Op::Load(_) | Op::Store(_) | Op::Atomic { .. } | Op::Assert(_) => {
            all(cut)
        }
        Op::InlineAsm(ref asm) => all(cut).filter(|_| result().size() >= 2 * asm.pack as usize),
        Op::Broadcast if operand().get(axis).is_some_and(|&length| length > 1) => all(cut),
        Op::Broadcast => all(Cut::Whole),
        Op::Reshape => {
            // The halves are the same elements if as many come before the axis in both shapes.
            let outside = |shape: &[u32], axis: usize| shape[..axis].iter().product::<u32>();
            let is_same = |&own: &usize| {
                operand()[own] > 1 && outside(operand(), own) == outside(&result().shape, axis)
            };
            all(Cut::Along((0..operand().len()).find(is_same)?))
        }
        Op::Permute(ref order) => all(Cut::Along(order[axis].into())),
        Op::Reduce { axis: own } => all(Cut::Along(axis + usize::from(axis >= own.into()))),
        Op::Slice { axis: own, .. }
        | Op::Concat { axis: own }
        | Op::Gather { axis: own }
        | Op::Scatter { axis: own }
        | Op::Scan { axis: own, .. } => across(own.into()),
        Op::Sort { .. } => across(result().rank() - 1),
        Op::Dot(_) => Some(SmallVec::from_buf(match result().rank() - axis {
            1 => [Cut::Whole, cut, cut],
            2 => [cut, Cut::Whole, cut],
            _ => [cut; 3],
        })),
        _ => all(cut).filter(|_| inst.op.is_elementwise()),
    }
}
