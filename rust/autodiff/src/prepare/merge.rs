//! Unrolls short loops, and merges the loads in a block that are alike.
//!
//! A norm that loops over its row three times usually has a row of one block, or of a few. Its
//! gradient then has one owner, as if the row were loaded once. Masks that the launch's numbers turn
//! on in every lane are dropped, and with them the guards of the adjoints.

use rustc_hash::FxHashMap;
use tilecall_ir::{Block, Inst, InstData, Kernel, Op, Type, Value, Values};
use tilecall_passes::remove_dead;

use crate::draft::Draft;
use crate::footprint::{Affine, Known, evaluate, known_arguments, lengths};
use crate::launch::Subject;
use crate::rewrite::{Copier, Rewrite};
use crate::structure::is_float;

/// The most that is unrolled of a row that several loops read. All of it is then in registers.
const MOST_TRIPS: usize = 16;
const MOST_ELEMENTS: usize = 8192;

pub(super) fn with_loads_merged<'a>(subject: &Subject<'a>) -> Subject<'a> {
    let copier = Copier::new(&subject.kernel, Draft::of(subject));
    let mut pass =
        Merge { subject, copier, known: FxHashMap::default(), integers: known_arguments(subject) };
    pass.inline(Kernel::BODY);
    Subject::new(subject.launch, remove_dead(&pass.copier.out.kernel))
}

struct Merge<'a> {
    subject: &'a Subject<'a>,
    copier: Copier<'a>,
    /// What each block of the draft has computed. A load counts only its pointer and its mask.
    known: FxHashMap<(Block, Op, Values, Type), Value>,
    /// The source's integers and masks that are the same in every program.
    integers: Vec<Known>,
}

impl Merge<'_> {
    /// The indices of a loop that is to be unrolled.
    fn indices(&self, id: Inst) -> Option<Vec<i64>> {
        let it = self.subject.kernel.as_for(id)?;
        let [start, stop, step] = [it.start, it.stop, it.step].map(|it| self.subject.number(it));
        let step = step.filter(|&step| step > 0.0)? as usize;
        let indices = (start? as i64..stop? as i64).step_by(step).take(MOST_TRIPS + 1);
        let indices = Vec::from_iter(indices);
        let is_short_pass =
            || (2..=MOST_TRIPS).contains(&indices.len()) && self.is_pass(id, indices.len());
        (indices.len() == 1 || is_short_pass()).then_some(indices)
    }

    /// Whether a loop is one of several simple passes over a short row.
    fn is_pass(&self, id: Inst, trips: usize) -> bool {
        let Subject { kernel, structure, launch, .. } = self.subject;
        let is_simple = kernel.walk(kernel[id].blocks[0]).into_iter().all(|inst| {
            let inst = &kernel[inst];
            let is_short = |&result: &Value| trips * kernel.ty(result).size() <= MOST_ELEMENTS;
            !inst.op.is_loop() && inst.as_dot().is_none() && inst.results.iter().all(is_short)
        });
        let block = structure.home(id);
        let own = self.subject.arrays_read_by(id);
        let others = kernel[block].insts.iter().filter(|&&it| it != id && kernel[it].op.is_loop());
        let mut arrays = others.flat_map(|&other| self.subject.arrays_read_by(other));
        is_simple
            && arrays.any(|array| own.contains(&array) && launch.arrays[array].dtype.is_float())
    }

    fn constant(&mut self, ty: &Type, number: i64) -> Value {
        let (dtype, out) = (ty.element.storage(), &mut self.copier.out);
        let bits = number as u64 & dtype.mask();
        let key = (out.block, Op::Const(bits), Values::new(), ty.clone());
        *self.known.entry(key).or_insert_with(|| out.full(dtype, bits, &ty.shape))
    }

    /// What an instruction gives, if that is a mask with every lane on, or a choice by one.
    fn fold(&mut self, inst: &InstData) -> Option<Value> {
        let (kernel, &[result]) = (self.copier.source, &inst.results[..]) else { return None };
        let is_on = |this: &Self, mask: Value| {
            let lengths = lengths(kernel.ty(mask));
            lengths.is_some_and(|it| this.integers[mask.index()].mask(it).truth(it) == Some(true))
        };
        if !is_float(kernel, result) {
            self.integers[result.index()] =
                evaluate(kernel, inst, &self.integers).unwrap_or(Known::Nothing);
        }
        match inst.op {
            _ if is_on(self, result) => Some(self.constant(kernel.ty(result), 1)),
            Op::Select if is_on(self, inst.condition()) => Some(self.copier.get(inst.chosen(true))),
            _ => None,
        }
    }
}

impl<'a> Rewrite<'a> for Merge<'a> {
    fn copier(&mut self) -> &mut Copier<'a> {
        &mut self.copier
    }

    fn inst(&mut self, id: Inst) {
        let (subject, kernel) = (self.subject, self.copier.source);
        let inst = &kernel[id];
        if let (Some(it), Some(indices)) = (kernel.as_for(id), self.indices(id)) {
            let mut carried = self.copier.get_all(it.inits);
            for index in indices {
                self.integers[it.index.index()] = Known::Affine(Affine::uniform(index));
                let index = self.constant(kernel.ty(it.index), index);
                self.copier.bind(it.index, index);
                self.copier.bind_all(it.carried, &carried);
                carried = self.inline(it.body);
            }
            return self.copier.bind_all(&inst.results, &carried);
        }
        if let Some(value) = self.fold(inst) {
            return self.copier.bind(inst.result(), value);
        }
        let args = self.copier.get_all(&inst.args);
        let is_constant = subject.array_of(inst).is_some_and(|array| !subject.written[array]);
        let constant =
            inst.as_access().filter(|_| is_constant).map(|it| it.map(|it| self.copier.get(it)));
        let (op, key) = match inst.op {
            Op::Load(hints)
                if let Some(load) = constant
                    && !hints.volatile =>
            {
                (Op::Load(Default::default()), [load.pointer, load.mask][..].into())
            }
            _ if inst.op.is_pure() && inst.blocks.is_empty() && inst.results.len() == 1 => {
                (inst.op.clone(), args.clone())
            }
            _ => return self.copy(id),
        };
        let key = (self.copier.out.block, op, key, kernel.ty(inst.result()).clone());
        let Some(&(mut earlier)) = self.known.get(&key) else {
            self.copy(id);
            self.known.insert(key, self.copier.get(inst.result()));
            return;
        };
        let out = &mut self.copier.out;
        if let Some(load) = constant
            && out.kernel.constant(load.mask) != Some(1)
            && out.kernel.producer(earlier).is_some_and(|it| it.args != args)
        {
            earlier = out.select(load.mask, earlier, load.value);
        }
        self.copier.bind(inst.result(), earlier);
    }
}
