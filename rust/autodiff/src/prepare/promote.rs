//! Keeps in registers what a program stores and then loads from the same place.
//!
//! A value that is read back needs a tape, and hides from `shift` what it was computed from. Here a
//! load takes the value of the store before it. A tile that a loop updates in place becomes a carried
//! value, which is loaded before the loop and stored after it.

use rustc_hash::{FxHashMap, FxHashSet};
use tilecall_ir::{BinaryOp, Comparison, Inst, InstData, Kernel, Op, Value};
use tilecall_passes::remove_dead;

use crate::draft::Draft;
use crate::footprint::{Footprint, Touch};
use crate::launch::Subject;
use crate::rewrite::{Copier, Rewrite};
use crate::structure::for_loop;

pub(super) fn with_scratch_in_registers(subject: Subject<'_>) -> Subject<'_> {
    let stores = stores_that_are_read_back(&subject);
    if stores.is_empty() {
        return subject;
    }
    let copier = Copier::new(&subject.kernel, Draft::of(&subject));
    let (latest, postponed) = (FxHashMap::default(), FxHashSet::default());
    let mut pass = Promote { subject: &subject, copier, stores, latest, postponed };
    pass.inline(Kernel::BODY);
    let kernel = remove_dead(&pass.copier.out.kernel);
    Subject::new(subject.launch, kernel)
}

/// The stores whose pointer a load has too, and whose lanes do not overwrite each other.
fn stores_that_are_read_back(subject: &Subject) -> FxHashSet<Inst> {
    let kernel = &subject.kernel;
    let loads = subject.insts().filter(|inst| matches!(inst.op, Op::Load(_)));
    let loaded = FxHashSet::from_iter(loads.map(|inst| inst.access().pointer));
    let mut stores = FxHashSet::from_iter(kernel.walk(Kernel::BODY));
    stores.retain(|&it| {
        matches!(kernel[it].op, Op::Store(_)) && loaded.contains(&kernel[it].access().pointer)
    });
    if stores.is_empty() {
        return stores;
    }
    let footprint = Footprint::new(subject, stores.clone());
    stores.retain(|&site| {
        let sites = [site];
        let touches = subject.array_of(&kernel[site]).and_then(|it| footprint.touches(it, &sites));
        touches.is_some_and(|mut touches| touches.all(Touch::has_distinct_lanes))
    });
    stores
}

struct Promote<'a> {
    subject: &'a Subject<'a>,
    copier: Copier<'a>,
    stores: FxHashSet<Inst>,
    /// For an array, the source's store that last wrote it, and the draft's value that is now there.
    latest: FxHashMap<usize, (Inst, Value)>,
    /// The stores that happen only once their loop has ended.
    postponed: FxHashSet<Inst>,
}

impl Promote<'_> {
    /// Whether `access` is a plain load or store of the very lanes that a store writes.
    fn has_same_lanes(&self, store: Inst, access: &InstData) -> bool {
        let own = self.subject.kernel[store].access();
        let other = access.access();
        let is_plain = matches!(access.op, Op::Load(hints) | Op::Store(hints) if !hints.volatile);
        let is_full = |mask| self.subject.kernel.constant(mask) == Some(1);
        is_plain
            && own.pointer == other.pointer
            && (own.mask == other.mask || (is_full(own.mask) && is_full(other.mask)))
    }

    /// For each array that a loop loads and then stores, always in the same place: a store of it.
    fn updated_in_place(&self, id: Inst) -> Vec<(usize, Inst)> {
        let Subject { kernel, structure, .. } = self.subject;
        let Some(it) = kernel.as_for(id) else { return Vec::new() };
        let stores = kernel[it.body].insts.iter().filter(|store| self.stores.contains(store));
        let updates = stores.filter_map(|&store| {
            let array = self.subject.array_of(&kernel[store])?;
            let access = kernel[store].access();
            let sites = self.subject.accesses_in(id).filter(|&(_, other)| other == array);
            let sites = Vec::from_iter(sites.map(|(site, _)| site));
            let is_alike = |&site: &Inst| {
                structure.home(site) == it.body && self.has_same_lanes(store, &kernel[site])
            };
            let fits = matches!(kernel[sites[0]].op, Op::Load(_))
                && sites.last() == Some(&store)
                && sites.iter().all(is_alike)
                && [access.pointer, access.mask]
                    .iter()
                    .all(|&it| structure.is_invariant(kernel, it, id));
            fits.then_some((array, store))
        });
        updates.collect()
    }

    fn carry(&mut self, id: Inst, updates: &[(usize, Inst)]) {
        let Subject { kernel, structure, .. } = self.subject;
        let it = for_loop(kernel, id);
        let bounds = [it.start, it.stop, it.step].map(|bound| self.copier.get(bound));
        let mut inits = self.copier.get_all(it.inits);
        self.copier.bind_all(it.carried, &inits);
        let count = self.copier.out.trip_count(bounds);
        let runs = self.copier.out.is(Comparison::Gt, count, 0);
        let mut places = Vec::new();
        for &(array, store) in updates {
            let access = kernel[store].access();
            let [pointer, mask] = [access.pointer, access.mask].map(|value| {
                self.copier.recompute(value, &|it| !structure.is_inside(kernel, it, id))
            });
            let out = &mut self.copier.out;
            let shape = out.shape(mask);
            let runs = out.broadcast(runs, &shape);
            let mask = out.binary(BinaryOp::And, mask, runs);
            let earlier = self.latest.remove(&array);
            let earlier = earlier.filter(|&(other, _)| self.has_same_lanes(other, &kernel[store]));
            inits.push(earlier.map_or_else(|| self.copier.out.load(pointer, mask), |it| it.1));
            places.push((pointer, mask));
            let sites = self.subject.accesses_in(id).filter(|&(_, other)| other == array);
            self.postponed.extend(sites.map(|(site, _)| site));
        }

        self.forget_what_is_written_by(id);
        let before = self.latest.clone();
        let open = self.copier.out.open_for(bounds, &inits);
        self.copier.bind_all(&kernel[it.body].params, &open.params);
        for (&(array, store), &value) in updates.iter().zip(&open.params[1 + it.carried.len()..]) {
            self.latest.insert(array, (store, value));
        }
        let mut yields = self.inline(it.body);
        yields.extend(updates.iter().map(|(array, _)| self.latest[array].1));
        self.latest = before;
        self.copier.out.span = kernel[id].span;
        let results = self.copier.out.close_for(open, bounds, &inits, &yields);
        self.copier.bind_all(&kernel[id].results, &results);
        for ((pointer, mask), &value) in places.into_iter().zip(&results[it.carried.len()..]) {
            self.copier.out.store(pointer, value, mask);
        }
    }

    fn forget_what_is_written_by(&mut self, id: Inst) {
        for array in self.subject.arrays_written_by(id) {
            self.latest.remove(&array);
        }
    }
}

impl<'a> Rewrite<'a> for Promote<'a> {
    fn copier(&mut self) -> &mut Copier<'a> {
        &mut self.copier
    }

    fn inst(&mut self, id: Inst) {
        let inst = &self.subject.kernel[id];
        let array = self.subject.array_of(inst);
        if let (Op::Load(_), Some(&(store, value))) =
            (&inst.op, array.and_then(|it| self.latest.get(&it)))
            && self.has_same_lanes(store, inst)
        {
            let access = inst.access();
            let [mask, other] = [access.mask, access.value].map(|it| self.copier.get(it));
            let is_full = self.subject.kernel.constant(access.mask) == Some(1);
            let loaded = if is_full { value } else { self.copier.out.select(mask, value, other) };
            return self.copier.bind(inst.result(), loaded);
        }
        let updates = self.updated_in_place(id);
        if !updates.is_empty() {
            return self.carry(id, &updates);
        }
        self.forget_what_is_written_by(id);
        if !self.postponed.contains(&id) {
            self.copy(id);
        }
        if let Some(array) = array.filter(|_| self.stores.contains(&id)) {
            self.latest.insert(array, (id, self.copier.get(inst.access().value)));
        }
    }

    /// What a block stores may not have been stored, once it has ended.
    fn copy_block(&mut self, block: tilecall_ir::Block) -> tilecall_ir::Block {
        let (before, params) = (self.latest.clone(), &self.subject.kernel[block].params);
        let types = Vec::from_iter(params.iter().map(|&it| self.subject.kernel.ty(it).clone()));
        let open = self.copier.out.open(&types);
        self.copier.bind_all(params, &open.params);
        let yields = self.inline(block);
        self.latest = before;
        self.copier.out.close(open, &yields)
    }
}
