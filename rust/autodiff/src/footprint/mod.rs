//! What each program of a launch touches, and how often its loops run.
//!
//! The launch's integer arithmetic is simply run, for every program and iteration. A tile is kept
//! in closed form, as a base and strides, so the work does not grow with the block. An affine
//! analysis would be quicker, but it could not follow a grouped order of programs, a triangular
//! loop or a branch. Whatever depends on loaded values is unknown, but for its name (`names`).

mod cover;
mod names;
mod value;

use rustc_hash::{FxHashMap, FxHashSet};
use tilecall_ir::{Block, Inst, InstData, Kernel, Op, Value};

pub(crate) use self::cover::Cover;
use self::names::Names;
use self::value::RANK;
pub(crate) use self::value::{Affine, Known, Mask, evaluate, lengths};
use crate::launch::{Arg, Subject};
use crate::structure::{for_loop, is_float};

/// A launch that takes more instructions is not followed, and one with more touches lists none.
const MOST_WORK: u64 = 1 << 27;
const MOST_TOUCHES: usize = 1 << 22;

/// One execution of an access, with some lane that may be on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Touch {
    pub site: Inst,
    pub program: u32,
    /// Of the innermost loop.
    pub trip: u32,
    pub address: Affine,
    /// What stands for an address that has no closed form.
    pub name: Option<u32>,
    pub mask: Mask,
    /// Whether the mask is exact, if the branches around the access are taken.
    has_exact_lanes: bool,
}

impl Touch {
    /// The touch, given that the branches around the access are taken.
    pub fn if_reached(&self) -> Self {
        Self { mask: Mask { is_exact: self.has_exact_lanes, ..self.mask }, ..*self }
    }

    /// Whether no two lanes share an element, because each stride steps over the shorter ones.
    pub fn has_distinct_lanes(&self) -> bool {
        let Self { address, mask, .. } = self;
        let mut axes: [_; RANK] = std::array::from_fn(|axis| {
            (i128::from(address.strides[axis]).abs(), mask.ends[axis] - mask.starts[axis] - 1)
        });
        axes.sort();
        let mut long = axes.into_iter().filter(|&(_, steps)| steps > 0);
        let reach = long.try_fold(0, |reach, (stride, steps)| {
            (stride > reach).then_some(reach + stride * i128::from(steps))
        });
        reach.is_some()
    }

    /// The least and the greatest element.
    pub fn range(&self) -> (i128, i128) {
        let Self { address, mask, .. } = self;
        let mut range = (i128::from(address.base), i128::from(address.base));
        for axis in 0..RANK {
            let ends = [mask.starts[axis], mask.ends[axis] - 1];
            let [a, b] = ends.map(|it| i128::from(it) * i128::from(address.strides[axis]));
            range = (range.0 + a.min(b), range.1 + a.max(b));
        }
        range
    }
}

#[derive(Default)]
pub(crate) struct Footprint {
    /// By array, in the order of the programs and of their instructions.
    touches: FxHashMap<usize, Vec<Touch>>,
    /// The accesses whose touches are all listed.
    listed: FxHashSet<Inst>,
    /// The accesses that have touches with a name.
    named: FxHashSet<Inst>,
    /// The most iterations of each `for` loop whose bounds are always known.
    trips: FxHashMap<Inst, u64>,
}

impl Footprint {
    /// Follows these accesses.
    pub fn new(subject: &Subject, sites: FxHashSet<Inst>) -> Self {
        let kernel = &subject.kernel;
        let loops = kernel.walk(Kernel::BODY).into_iter().filter(|&it| kernel.as_for(it).is_some());
        let trips = loops.map(|inst| (inst, 0)).collect();
        let mut run = Run {
            subject,
            names: Names::new(subject, &sites),
            footprint: Self { listed: sites, trips, ..Self::default() },
            values: known_arguments(subject),
            ids: [0; 3],
            program: 0,
            trip: 0,
            certainty: Certainty::Once,
            work: 0,
            touches: 0,
        };
        run.grid().map(|()| run.footprint).unwrap_or_default()
    }

    pub fn most_trips(&self, inst: Inst) -> Option<u64> {
        self.trips.get(&inst).copied()
    }

    /// Every touch of these accesses of one array, if all are known.
    pub fn touches(&self, array: usize, sites: &[Inst]) -> Option<impl Iterator<Item = &Touch>> {
        self.tiles(array, sites).filter(|_| !sites.iter().any(|site| self.named.contains(site)))
    }

    /// The same, if each has an address or a name.
    pub fn tiles(&self, array: usize, sites: &[Inst]) -> Option<impl Iterator<Item = &Touch>> {
        let all = self.touches.get(&array).into_iter().flatten();
        let is_known = sites.iter().all(|site| self.listed.contains(site));
        is_known.then(|| all.filter(|touch| sites.contains(&touch.site)))
    }

    /// Whether no lane of an access can lie outside its array.
    pub fn stays_inside(&self, subject: &Subject, array: usize, site: Inst) -> bool {
        let (sites, elements) = ([site], subject.launch.arrays[array].elements);
        self.touches(array, &sites).zip(elements).is_some_and(|(touches, elements)| {
            touches.map(Touch::range).all(|(low, high)| low >= 0 && high < elements.into())
        })
    }

    /// The elements that these accesses touch, if none is touched twice.
    pub fn disjoint(&self, subject: &Subject, array: usize, sites: &[Inst]) -> Option<Cover> {
        let mut touches = self.touches(array, sites)?;
        let mut cover = Cover::new(subject.launch.arrays[array].elements)?;
        // The two arms of a branch may touch the same tile.
        let mut uncertain = FxHashMap::<_, Vec<Inst>>::default();
        let is_disjoint = touches.all(|touch| {
            if touch.mask.is_exact {
                return cover.insert(touch);
            }
            let rivals = uncertain.entry((touch.program, touch.address, touch.mask)).or_default();
            let excludes =
                |&rival: &Inst| subject.structure.exclude(&subject.kernel, rival, touch.site);
            let is_new =
                if rivals.is_empty() { cover.insert(touch) } else { rivals.iter().all(excludes) };
            rivals.push(touch.site);
            is_new
        });
        is_disjoint.then_some(cover)
    }

    /// Whether no element is touched by two programs, or by two lanes at once.
    pub fn are_private(&self, subject: &Subject, array: usize, sites: &[Inst]) -> bool {
        let cover = Cover::new(subject.launch.arrays[array].elements);
        let (Some(touches), Some(mut cover)) = (self.touches(array, sites), cover) else {
            return false;
        };
        Vec::from_iter(touches).chunk_by(|a, b| a.program == b.program).all(|own| {
            let is_private = own.iter().all(|it| it.has_distinct_lanes() && !cover.meets(it));
            for touch in own {
                cover.insert(touch);
            }
            is_private
        })
    }

    /// Whether no load among an array's accesses can see what the kernel has written.
    pub fn loads_come_first(&self, subject: &Subject, array: usize, sites: &[Inst]) -> bool {
        let written = Cover::new(subject.launch.arrays[array].elements);
        let (Some(mut touches), Some(mut written)) = (self.touches(array, sites), written) else {
            return false;
        };
        touches.all(|touch| match subject.kernel[touch.site].op {
            Op::Load(_) => !written.meets(touch),
            _ => {
                written.insert(touch);
                true
            }
        })
    }
}

/// For each value, what is known before any instruction has run.
pub(crate) fn known_arguments(subject: &Subject) -> Vec<Known> {
    let kernel = &subject.kernel;
    let mut values = vec![Known::Nothing; kernel.value_count()];
    for (param, arg) in kernel.params().iter().zip(&subject.launch.args) {
        values[param.value.index()] = match *arg {
            Arg::Array(_) => Known::Affine(Affine::uniform(0)),
            Arg::Number(None) => Known::Nothing,
            Arg::Number(Some(bits)) => {
                Known::of_bits(kernel.ty(param.value).element.storage(), bits)
            }
        };
    }
    values
}

/// How often the instructions that are being followed really run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Certainty {
    Once,
    AtMostOnce,
    Unknown,
}

struct Run<'a> {
    subject: &'a Subject<'a>,
    footprint: Footprint,
    names: Names,
    values: Vec<Known>,
    ids: [u32; 3],
    program: u32,
    trip: u32,
    certainty: Certainty,
    work: u64,
    touches: usize,
}

/// Each method gives nothing once there has been too much work.
impl Run<'_> {
    fn grid(&mut self) -> Option<()> {
        let launch = self.subject.launch;
        let programs = launch.programs().filter(|&count| count <= MOST_TOUCHES as u64)?;
        let [x, y, _] = launch.grid?;
        for program in 0..programs as u32 {
            (self.program, self.ids) = (program, [program % x, program / x % y, program / x / y]);
            self.block(Kernel::BODY)?;
        }
        Some(())
    }

    fn get(&self, values: &[Value]) -> Vec<Known> {
        values.iter().map(|value| self.values[value.index()]).collect()
    }

    fn set(&mut self, values: &[Value], known: impl IntoIterator<Item = Known>) {
        values.iter().zip(known).for_each(|(value, known)| self.values[value.index()] = known);
    }

    fn forget(&mut self, values: &[Value]) {
        self.set(values, std::iter::repeat(Known::Nothing));
    }

    fn block(&mut self, block: Block) -> Option<()> {
        let kernel = &self.subject.kernel;
        self.work += kernel[block].insts.len() as u64 + 1;
        (self.work <= MOST_WORK).then_some(())?;
        for &id in &kernel[block].insts {
            let inst = &kernel[id];
            let number = |it: u32| [Known::Affine(Affine::uniform(it.into()))];
            match inst.op {
                Op::For { .. } => self.for_loop(id)?,
                Op::While => self.while_loop(inst)?,
                Op::If => self.branch(inst)?,
                Op::Load(_) | Op::Store(_) | Op::Atomic { .. } => self.access(id),
                Op::ProgramId(axis) => self.set(&inst.results, number(self.ids[usize::from(axis)])),
                Op::NumPrograms(axis) => {
                    self.set(&inst.results, number(self.subject.launch.grid?[usize::from(axis)]))
                }
                _ if inst.results.len() != 1 || is_float(kernel, inst.result()) => {}
                _ => {
                    let known = evaluate(kernel, inst, &self.values);
                    let known = known.filter(|&it| it != Known::Nothing);
                    self.values[inst.result().index()] = known.unwrap_or_else(|| self.name(id));
                }
            }
        }
        Some(())
    }

    fn uncertain(&mut self, certainty: Certainty, block: Block) -> Option<()> {
        let outer = self.certainty;
        self.certainty = outer.max(certainty);
        self.forget(&self.subject.kernel[block].params);
        self.block(block)?;
        self.certainty = outer;
        Some(())
    }

    fn truth(&self, condition: Value) -> Option<bool> {
        self.values[condition.index()].mask([1; RANK]).truth([1; RANK])
    }

    fn branch(&mut self, inst: &InstData) -> Option<()> {
        let Some(holds) = self.truth(inst.condition()) else {
            self.forget(&inst.results);
            return inst
                .blocks
                .iter()
                .try_for_each(|&it| self.uncertain(Certainty::AtMostOnce, it));
        };
        let arm = inst.blocks[usize::from(!holds)];
        self.block(arm)?;
        self.set(&inst.results, self.get(&self.subject.kernel[arm].yields));
        Some(())
    }

    fn for_loop(&mut self, inst: Inst) -> Option<()> {
        let kernel = &self.subject.kernel;
        let it = for_loop(kernel, inst);
        let bounds = [it.start, it.stop, it.step].map(|it| self.values[it.index()].number());
        let [Some(start), Some(stop), Some(step)] = bounds.map(|it| it.map(i128::from)) else {
            self.footprint.trips.remove(&inst);
            self.forget(&kernel[inst].results);
            return self.uncertain(Certainty::Unknown, it.body);
        };
        let count = match step {
            0 => 0,
            _ => u32::try_from(((stop - start + step - step.signum()) / step).max(0)).ok()?,
        };
        self.footprint.trips.entry(inst).and_modify(|most| *most = (*most).max(count.into()));
        let (outer, mut carried) = (self.trip, self.get(it.inits));
        for trip in 0..count {
            let index = Affine::uniform((start + step * i128::from(trip)) as i64);
            self.trip = trip;
            self.set(&[it.index], [Known::Affine(index)]);
            self.set(it.carried, carried);
            self.block(it.body)?;
            carried = self.get(it.yields);
        }
        self.trip = outer;
        self.set(&kernel[inst].results, carried);
        Some(())
    }

    fn while_loop(&mut self, inst: &InstData) -> Option<()> {
        let kernel = &self.subject.kernel;
        let (test, body) = (inst.blocks[0], inst.blocks[1]);
        let mut carried = self.get(&inst.args);
        loop {
            self.set(&kernel[test].params, carried.iter().copied());
            self.block(test)?;
            match self.truth(kernel[test].yields[0]) {
                Some(true) => self.set(&kernel[body].params, carried),
                Some(false) => {
                    self.set(&inst.results, carried);
                    return Some(());
                }
                None => {
                    self.forget(&inst.results);
                    self.uncertain(Certainty::Unknown, test)?;
                    return self.uncertain(Certainty::Unknown, body);
                }
            }
            self.block(body)?;
            carried = self.get(&kernel[body].yields);
        }
    }

    fn name(&mut self, inst: Inst) -> Known {
        self.names.of(&self.subject.kernel, inst, &self.values).map_or(Known::Nothing, Known::Named)
    }

    fn access(&mut self, site: Inst) {
        if let [result] = self.subject.kernel[site].results[..] {
            self.values[result.index()] = self.name(site);
        }
        if self.footprint.listed.contains(&site) && self.touch(site).is_none() {
            self.footprint.listed.remove(&site);
        }
        if self.touches > MOST_TOUCHES {
            self.footprint.listed.clear();
        }
    }

    /// Gives nothing if the touch is unknown.
    fn touch(&mut self, site: Inst) -> Option<()> {
        let inst = &self.subject.kernel[site];
        let access = inst.access();
        let lengths = lengths(self.subject.kernel.ty(access.pointer))?;
        let mut mask = self.values[access.mask.index()].mask(lengths);
        if mask.is_empty() {
            return Some(());
        }
        let (address, name) = match self.values[access.pointer.index()] {
            Known::Named(name) => (Affine::uniform(0), Some(name)),
            pointer => (pointer.affine()?, None),
        };
        self.footprint.named.extend(name.map(|_| site));
        (self.certainty != Certainty::Unknown).then_some(())?;
        let has_exact_lanes = mask.is_exact;
        mask.is_exact &= self.certainty == Certainty::Once;
        let touch = Touch {
            site,
            program: self.program,
            trip: self.trip,
            address,
            name,
            mask,
            has_exact_lanes,
        };
        self.footprint.touches.entry(self.subject.array_of(inst)?).or_default().push(touch);
        self.touches += 1;
        Some(())
    }
}
