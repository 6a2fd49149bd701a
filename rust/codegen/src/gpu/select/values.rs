//! What each value of the tile IR is at the current point, and reading one in a given layout.

use rustc_hash::FxHashMap;
use tilecall_ir::{self as tile, BinaryOp, DType, InstData};
use tilecall_passes::{bits_of, constant_bits, operand_map};

use super::plan::{Analyses, Owners, Plan};
use super::{division, moves, nibbles};
use crate::gpu::ir::{Block, Builder, Op, Type, Value, Values};
use crate::gpu::remarks::{Cause, Missed, Remark};
use crate::gpu::sites::Numbering;
use crate::layout::{BitMatrix, Distance, Layout, axis_bits, each_bit};
use crate::{LaunchParam, Site, Window};

pub struct Selector<'a> {
    pub cx: &'a Analyses<'a>,
    pub plan: &'a Plan,
    pub b: Builder<'a>,
    pub fp_fusion: bool,
    pub params: Vec<(LaunchParam, Value)>,
    pub windows: Vec<Window>,
    pub remarks: Vec<Remark>,
    /// By their numbers.
    pub owners: Vec<Owners>,
    numbering: Numbering,
    scopes: Vec<Scope>,
}

/// What one block has made, which is out of sight after it.
#[derive(Default)]
struct Scope {
    /// In exactly their planned layouts.
    held: FxHashMap<tile::Value, Value>,
    /// Evaluated views and converted copies, each with the layout that it serves.
    derived: FxHashMap<tile::Value, Vec<(Layout, Value)>>,
    shared: FxHashMap<tile::Value, Value>,
}

impl<'a> Selector<'a> {
    pub fn new(
        cx: &'a Analyses<'a>,
        plan: &'a Plan,
        b: Builder<'a>,
        numbering: Numbering,
        fp_fusion: bool,
    ) -> Self {
        let (params, windows, remarks, owners) = Default::default();
        let scopes = vec![Scope::default()];
        Self { cx, plan, b, fp_fusion, params, windows, remarks, owners, numbering, scopes }
    }

    pub fn site(&self, inst: tile::Inst) -> Option<Site> {
        self.numbering.site(self.cx.kernel[inst].span)
    }

    pub fn remark(&mut self, inst: tile::Inst, missed: Missed, cause: Cause) {
        self.remarks.extend(self.site(inst).map(|site| Remark { site, missed, cause }));
    }

    /// A parameter of the entry point, which is added if it is new.
    pub fn param(&mut self, param: LaunchParam, ty: Type) -> Value {
        let known = self.params.iter().find(|(other, _)| *other == param).map(|&(_, value)| value);
        known.unwrap_or_else(|| {
            self.params.push((param, self.b.types.add(ty)));
            self.params[self.params.len() - 1].1
        })
    }

    /// Pointers count as `U64`.
    pub fn dtype(&self, value: tile::Value) -> DType {
        self.cx.kernel.ty(value).element.storage()
    }

    /// The layout that a held tile is in.
    pub fn layout(&self, value: tile::Value) -> Layout {
        self.plan.layout(self.cx.kernel, value)
    }

    pub fn types(&self, values: &[tile::Value]) -> Vec<Type> {
        values.iter().map(|&value| Type::Registers(self.dtype(value), self.layout(value))).collect()
    }

    fn scope(&mut self) -> &mut Scope {
        self.scopes.last_mut().expect("the kernel's own scope")
    }

    /// Forgets afterwards whatever `inner` defines.
    pub fn scoped<T>(&mut self, inner: impl FnOnce(&mut Self) -> T) -> T {
        self.scopes.push(Scope::default());
        let result = inner(self);
        self.scopes.pop();
        result
    }

    /// As [`Builder::block`].
    pub fn block(
        &mut self,
        params: &[Type],
        fill: impl FnOnce(&mut Self, &[Value]) -> Values,
    ) -> Block {
        let params: Values = params.iter().map(|&ty| self.b.types.add(ty)).collect();
        let outer = std::mem::take(&mut self.b.insts);
        let yields = self.scoped(|s| fill(s, &params));
        Block { params, insts: std::mem::replace(&mut self.b.insts, outer), yields }
    }

    /// Sets a value from a tile in any whole layout.
    pub fn define(&mut self, value: tile::Value, tile: Value) {
        let planned = self.layout(value);
        let held = moves::convert(self, tile, planned);
        let held = moves::exact(&mut self.b, held, planned);
        self.scope().held.insert(value, held);
        if let Some(&arrangement) = self.plan.staged.get(&value) {
            let shared = moves::stage(self, held, arrangement);
            self.define_shared(value, shared);
        }
    }

    pub fn define_all(&mut self, values: &[tile::Value], tiles: &[Value]) {
        values.iter().zip(tiles).for_each(|(&value, &tile)| self.define(value, tile));
    }

    pub fn define_shared(&mut self, value: tile::Value, shared: Value) {
        self.scope().shared.insert(value, shared);
    }

    pub fn shared(&self, value: tile::Value) -> Option<Value> {
        self.scopes.iter().rev().find_map(|scope| scope.shared.get(&value)).copied()
    }

    /// The copy in shared memory of which `value` is a mere rearrangement, if there is one.
    pub fn staged(&mut self, value: tile::Value) -> Option<Value> {
        let source = self.cx.views.rearranged(self.cx.kernel, value)?;
        let shared = self.shared(source.value)?;
        Some(moves::view(&mut self.b, shared, &source.map))
    }

    fn held(&self, value: tile::Value) -> Option<(Layout, Value)> {
        let held = self.scopes.iter().rev().find_map(|scope| scope.held.get(&value));
        held.map(|&held| (self.b.types.layout(held), held))
    }

    /// As [`Self::read`], if there is such a tile already.
    pub fn find(&self, value: tile::Value, layout: Layout) -> Option<Value> {
        let derived = self.scopes.iter().filter_map(|scope| scope.derived.get(&value)).flatten();
        let mut all = self.held(value).into_iter().chain(derived.copied());
        all.find(|(has, _)| has.covers(&layout)).map(|(_, tile)| tile)
    }

    /// A tile that serves `layout`, though it may have more registers or fewer.
    pub fn read(&mut self, value: tile::Value, layout: Layout) -> Value {
        if let Some(tile) = self.find(value, layout) {
            return tile;
        }
        let held = self.held(value);
        let tile = match (held, self.shared(value)) {
            (Some((from, held)), shared)
                if shared.is_none() || from.distance(&layout) == Distance::Thread =>
            {
                moves::convert(self, held, layout)
            }
            (_, Some(shared)) => moves::load_shared(&mut self.b, shared, layout, None),
            _ => {
                assert!(self.cx.views.is_view(value), "a value is read before it is made");
                let view = self.cx.kernel.producer(value).expect("a view's instruction");
                let user = self.b.site;
                self.b.site = self.numbering.site(view.span).or(user);
                let tile = self.evaluate(view, layout);
                self.b.site = user;
                tile
            }
        };
        self.derive(value, layout, tile);
        tile
    }

    /// Notes a copy of a value, which serves `layout`.
    pub fn derive(&mut self, value: tile::Value, layout: Layout, tile: Value) {
        self.scope().derived.entry(value).or_default().push((layout, tile));
    }

    pub fn read_exactly(&mut self, value: tile::Value, layout: Layout) -> Value {
        let tile = self.read(value, layout);
        moves::exact(&mut self.b, tile, layout)
    }

    /// Each in exactly the layout of its counterpart in `like`.
    pub fn read_all(&mut self, values: &[tile::Value], like: &[tile::Value]) -> Values {
        let pairs = values.iter().zip(like);
        pairs.map(|(&value, &like)| self.read_exactly(value, self.layout(like))).collect()
    }

    pub fn scalar(&mut self, value: tile::Value) -> Value {
        self.element(value, 0)
    }

    /// One element of a tile that is computed from scalars alone.
    pub fn element(&mut self, value: tile::Value, index: u32) -> Value {
        let uniform = self.b.types.uniform();
        let tile = self.read(value, Layout { origin: index, ..uniform });
        if self.b.types.layout(tile) == uniform {
            return tile;
        }
        self.b.moved(Op::Pick { map: BitMatrix::default(), start: index }, &[tile], uniform)
    }

    /// Reads a value whole, in exactly a layout that it is cheap in.
    pub fn read_anyhow(&mut self, value: tile::Value) -> Value {
        let kernel = self.cx.kernel;
        let layout = match self.cx.views.sources(kernel, value)[..] {
            [source]
                if source.map.len() as u32 == bits_of(kernel, source.value)
                    && !source.map.contains(&0) =>
            {
                self.layout(source.value).through(&source.map.transposed(source.map.len() as u32))
            }
            _ => self.layout(value),
        };
        self.read_exactly(value, layout)
    }

    /// Works out a range, a change of shape or an elementwise instruction in any layout.
    pub fn evaluate(&mut self, inst: &InstData, layout: Layout) -> Value {
        let (kernel, dtype) = (self.cx.kernel, self.dtype(inst.result()));
        if let tile::Op::Arange { start } = inst.op {
            return self.b.value(Op::Iota(start), &[], Type::Registers(dtype, layout));
        }
        if let Some(unpacked) = nibbles::select(self, inst, layout) {
            return unpacked;
        }
        let Some(map) = operand_map(kernel, inst) else {
            let distinct = layout.without(constant_bits(kernel, &self.cx.index, inst.result()));
            let args: Values = inst.args.iter().map(|&arg| self.read(arg, distinct)).collect();
            let varying = args.iter().fold(0, |all, &arg| all | self.b.types.layout(arg).regs);
            let layout = distinct.without(!varying);
            return division::select(self, inst, &args, layout).unwrap_or_else(|| {
                self.b.value(self.elementwise(inst), &args, Type::Registers(dtype, layout))
            });
        };
        let (shape, mut wanted, mut start) =
            (&kernel.ty(inst.args[0]).shape, layout.through(&map), 0);
        if let tile::Op::Slice { axis, start: first } = inst.op {
            start = first << axis_bits(shape, axis.into()).trailing_zeros().min(31);
            wanted.origin |= start;
        }
        let args: Values = inst.args.iter().map(|&arg| self.read(arg, wanted)).collect();
        if let tile::Op::Concat { axis } = inst.op {
            let second = 1 << axis_bits(&kernel.ty(inst.result()).shape, axis.into()).ilog2();
            return self.b.moved(Op::Concat { map, second }, &args, layout);
        }
        let source = self.b.types.layout(args[0]);
        let is_same = map == BitMatrix::identity(bits_of(kernel, inst.args[0])) && start == 0;
        if is_same || source == self.b.types.uniform() {
            return args[0];
        }
        let repeats = each_bit(layout.regs).filter(|&bit| map.apply(bit) & source.regs == 0);
        self.b.moved(Op::Pick { map, start }, &args, layout.without(repeats.sum()))
    }

    fn elementwise(&self, inst: &InstData) -> Op {
        let (cx, result) = (self.cx, inst.result());
        let (pair, to) = (cx.pairs.get(&result).copied(), self.dtype(result));
        match &inst.op {
            &tile::Op::Unary(op) => Op::Unary(op),
            // A view is worked out anew for each layout, and must come out the same in all. So a
            // sum that is one takes in no product: which one, if any, would depend on the layout.
            &tile::Op::Binary(op) => {
                let is_held_sum =
                    matches!(op, BinaryOp::Add | BinaryOp::Sub) && !cx.views.is_view(result);
                let fuse = self.fp_fusion && to.is_float() && (op == BinaryOp::Mul || is_held_sum);
                Op::Binary { op, fuse, pair: pair.filter(|_| to.is_float() && to.bits() == 16) }
            }
            &tile::Op::Compare(comparison) => Op::Compare(comparison),
            tile::Op::Fma => Op::Fma,
            tile::Op::Select => Op::Select,
            &tile::Op::Cast(rounding) => {
                let (x, bound) = (inst.operand(), |bound: &i128| i32::try_from(*bound).ok());
                let range = (self.dtype(x).is_int() && to.is_float()).then(|| cx.index.range(x));
                let range =
                    range.and_then(|range| Some([bound(range.start())?, bound(range.end())?]));
                Op::Cast { rounding, pair, range }
            }
            tile::Op::Bitcast => Op::Bitcast,
            tile::Op::AddPtr => {
                Op::Offset(cx.kernel.ty(result).element.pointee().expect("a pointer").bytes())
            }
            tile::Op::Libdevice(symbol) => Op::Libdevice(symbol.clone()),
            tile::Op::InlineAsm(asm) => Op::Asm(asm.clone()),
            op => unreachable!("{op} is not elementwise"),
        }
    }
}
