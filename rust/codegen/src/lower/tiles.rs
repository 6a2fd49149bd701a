//! What each IR value is at the current point, and reading one in a given layout.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use tilecall_ir::{Block, InstData, Op, Value};

use super::Lowering;
use super::shared::SharedTile;
use crate::layout::{Distance, Layout, axis_bits};
use crate::llvm::Val;
use crate::plan::{bits_of, constant_bits, operand_map};

/// One thread's registers of a tile.
#[derive(Clone)]
pub struct Tile<'c> {
    pub layout: Layout,
    pub regs: Rc<[Val<'c>]>,
}

impl<'c> Tile<'c> {
    pub fn new(layout: Layout, regs: impl Into<Rc<[Val<'c>]>>) -> Self {
        Self { layout, regs: regs.into() }
    }

    /// Makes each register from the index of its element in thread 0.
    pub fn from_fn(layout: Layout, element: impl FnMut(u32) -> Val<'c>) -> Self {
        Self { layout, regs: layout.indices().map(element).collect() }
    }

    pub fn at(&self, index: u32) -> Val<'c> {
        self.regs[self.layout.register(index)]
    }

    pub fn map(&self, change: impl FnMut(Val<'c>) -> Val<'c>) -> Self {
        Self { layout: self.layout, regs: self.regs.iter().copied().map(change).collect() }
    }

    pub fn part(&self, layout: Layout) -> Self {
        if layout == self.layout {
            self.clone()
        } else {
            Self::from_fn(layout, |index| self.at(index))
        }
    }
}

/// What one LLVM region has made. Its code does not dominate what follows it, so nor does this.
#[derive(Default)]
pub struct Scope<'c> {
    held: FxHashMap<Value, Tile<'c>>,
    /// Evaluated views and converted copies.
    derived: FxHashMap<Value, Vec<Tile<'c>>>,
    pub shared: FxHashMap<Value, SharedTile<'c>>,
}

impl<'c> Lowering<'_, 'c> {
    pub(super) fn scope(&mut self) -> &mut Scope<'c> {
        self.scopes.last_mut().expect("the kernel's own scope")
    }

    pub(super) fn scoped<T>(&mut self, inner: impl FnOnce(&mut Self) -> T) -> T {
        self.scopes.push(Scope::default());
        let result = inner(self);
        self.scopes.pop();
        result
    }

    /// Sets a value from a tile in any whole layout.
    pub(super) fn define(&mut self, value: Value, tile: Tile<'c>) {
        let planned = self.plan.layout(self.kernel, value);
        let tile = self.convert(&tile, self.dtype(value), planned);
        self.scope().held.insert(value, tile);
    }

    pub(super) fn define_scalar(&mut self, value: Value, scalar: Val<'c>) {
        self.define(value, Tile::new(self.uniform(), [scalar]));
    }

    /// Sets values from their registers end to end, in their planned layouts.
    pub(super) fn define_all(&mut self, values: &[Value], mut regs: &[Val<'c>]) {
        for &value in values {
            let layout = self.plan.layout(self.kernel, value);
            let (own, rest) = regs.split_at(layout.len());
            self.define(value, Tile::new(layout, own));
            regs = rest;
        }
    }

    /// The registers of `values` end to end, each in the layout of its counterpart in `like`.
    pub(super) fn read_all(&mut self, values: &[Value], like: &[Value]) -> Vec<Val<'c>> {
        let mut regs = Vec::new();
        for (&value, &like) in values.iter().zip(like) {
            regs.extend_from_slice(&self.read(value, self.plan.layout(self.kernel, like)).regs);
        }
        regs
    }

    /// The layout of a single element.
    pub(super) fn uniform(&self) -> Layout {
        Layout::dealt([], 0, self.cx.thread_bits)
    }

    pub(super) fn scalar(&mut self, value: Value) -> Val<'c> {
        self.read(value, self.uniform()).regs[0]
    }

    pub(super) fn held(&self, value: Value) -> Option<&Tile<'c>> {
        self.scopes.iter().rev().find_map(|scope| scope.held.get(&value))
    }

    pub(super) fn shared(&self, value: Value) -> Option<SharedTile<'c>> {
        self.scopes.iter().rev().find_map(|scope| scope.shared.get(&value)).copied()
    }

    /// Reads a value in a layout that it is cheap in.
    pub(super) fn read_anyhow(&mut self, value: Value) -> Tile<'c> {
        let layout = match self.cx.views.sources(self.kernel, value)[..] {
            [source]
                if source.map.len() as u32 == bits_of(self.kernel, source.value)
                    && !source.map.contains(&0) =>
            {
                let back = source.map.transposed(source.map.len() as u32);
                self.plan.layout(self.kernel, source.value).through(&back)
            }
            _ => self.plan.layout(self.kernel, value),
        };
        self.read(value, layout)
    }

    pub(super) fn read(&mut self, value: Value, layout: Layout) -> Tile<'c> {
        let held = self.held(value).cloned();
        let derived = self.scopes.iter().filter_map(|scope| scope.derived.get(&value)).flatten();
        if let Some(tile) = held.iter().chain(derived).find(|tile| tile.layout.covers(&layout)) {
            return tile.part(layout);
        }
        let dtype = self.dtype(value);
        let tile = match (held, self.shared(value)) {
            (Some(held), shared)
                if shared.is_none() || held.layout.distance(&layout) == Distance::Thread =>
            {
                self.convert(&held, dtype, layout)
            }
            (_, Some(shared)) => self.load_shared(&shared, dtype, layout),
            _ => {
                assert!(self.cx.views.is_view(value), "a value is read before it is made");
                self.evaluate(self.kernel.producer(value).expect("a view's instruction"), layout)
            }
        };
        self.scope().derived.entry(value).or_default().push(tile.clone());
        tile
    }

    /// Evaluates now the parts of a view that do not depend on the loop `body`. LLVM would not move
    /// assembly, such as a division, out of the condition under which a pipeline's copies are made.
    pub(super) fn evaluate_outside(&mut self, body: Block, value: Value, layout: Layout) {
        let (kernel, mut seen) = (self.kernel, FxHashSet::default());
        let mut pending = vec![(value, layout)];
        while let Some((value, layout)) = pending.pop() {
            let is_new = self.cx.views.is_view(value) && seen.insert((value, layout));
            let Some(inst) = kernel.producer(value).filter(|_| is_new) else { continue };
            let is_inside = self.cx.structure.defining_block(kernel, value) == body;
            if !is_inside && self.cx.holds_nothing(value) {
                self.read(value, layout);
            } else if !matches!(inst.op, Op::Slice { .. } | Op::Concat { .. }) {
                let distinct = || layout.without(constant_bits(kernel, &self.cx.index, value));
                let wanted =
                    operand_map(kernel, inst).map_or_else(distinct, |map| layout.through(&map));
                pending.extend(inst.args.iter().map(|&arg| (arg, wanted)));
            }
        }
    }

    /// Works out a range, a change of shape or an elementwise instruction in any layout.
    pub(super) fn evaluate(&mut self, inst: &InstData, layout: Layout) -> Tile<'c> {
        if let Op::Arange { start } = inst.op {
            let first = self.thread_image(&layout.threads);
            return Tile::from_fn(layout, |index| {
                self.f.add_const(first, index.wrapping_add(start as u32))
            });
        }
        let Some(map) = operand_map(self.kernel, inst) else {
            let distinct =
                layout.without(constant_bits(self.kernel, &self.cx.index, inst.results[0]));
            let args: Vec<Tile> = inst.args.iter().map(|&arg| self.read(arg, distinct)).collect();
            return Tile::new(distinct, self.elementwise(inst, &args, distinct)).part(layout);
        };
        let (shape, mut wanted) = (&self.kernel.ty(inst.args[0]).shape, layout.through(&map));
        if let Op::Slice { axis, start } = inst.op {
            wanted.origin |= start << axis_bits(shape, axis.into()).trailing_zeros().min(31);
        }
        let Op::Concat { axis } = inst.op else {
            let source = self.read(inst.args[0], wanted);
            return Tile::from_fn(layout, |index| source.at(map.apply(index)));
        };
        let second = 1 << axis_bits(&self.kernel.ty(inst.results[0]).shape, axis.into()).ilog2();
        let halves = [0, 1].map(|half| self.read(inst.args[half], wanted));
        let by_thread = self.thread_has(layout.thread_bits_of(second));
        Tile::from_fn(layout, |index| {
            let [first, last] = halves.each_ref().map(|half| half.at(map.apply(index)));
            if index & second != 0 { last } else { self.f.select(by_thread, last, first) }
        })
    }
}
