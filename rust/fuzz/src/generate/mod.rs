//! Random kernels that have exactly one right outcome.
//!
//! Kernels grow from their stores: [`Generator::value`] is asked for a type, picks an operation
//! that gives it, and asks for the operands. Three rules leave a compiler no freedom in the result.
//!
//! - **Floats.** Correctly rounded operations take any operands. Those whose order or fusion is
//!   open (sums, dots, products that may fuse) take [`Want::Whole`] numbers, so small that nothing
//!   rounds. Approximate functions come only just before a store, each with its error bound. The
//!   bits of a NaN are never looked at.
//! - **Addresses.** Each access gets a buffer of its own, sized from the range of its offsets.
//! - **Races.** A store's address includes the program and the iteration. Programs meet only in
//!   atomics that commute.
//!
//! Stored tokens are positions in the option lists of these modules. Append new options, and put
//! new draws after the existing ones of a node.

mod access;
mod approximate;
mod combine;
mod control;
mod data;
mod dots;
mod effects;
mod elementwise;
mod hints;
mod indices;
mod moves;
mod pipelines;
mod ragged;
mod tails;
mod values;

pub use effects::storing;
use tilecall_codegen::{Optimisation, Optimisations, Target};
use tilecall_emulator::{Completion, Schedule};
use tilecall_ir::{Block, Builder, DType, Kernel, Op, Shape, Type, Value};

use self::access::Place;
use self::control::OpenLoop;
use self::hints::Opening;
use self::indices::Bounded;
use crate::case::{Arg, Buffer, Case};
use crate::choices::Chooser;

/// What a value must be, besides its type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Want {
    /// Anything, with the same bits on every back end unless it is NaN.
    Any,
    /// Floats that are whole numbers of at most this magnitude. A zero may have either sign.
    Whole(u32),
}

/// The leaning of a statement. Some code is reached only when many choices fall one way.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Style {
    Mixed,
    /// Aligned and contiguous accesses, which are vectorised and pipelined.
    Tidy,
    /// Elementwise operations on indices and constants, for the simplifier and the analysis.
    Arithmetic,
    /// As `Tidy`, in loops that can fetch their dots' operands ahead.
    Streamed,
}

/// What a block can see.
#[derive(Clone, Default)]
struct Scope {
    values: Vec<(Value, Want)>,
    /// `i32` scalars to make addresses from.
    scalars: Vec<Bounded>,
    /// Together these tell apart every run of the block: program ids and iteration numbers.
    counters: Vec<Bounded>,
    /// Stored tiles that may be loaded and stored again.
    cells: Vec<Place>,
    /// A position in [`Generator::loops`].
    innermost: Option<usize>,
}

struct Generator {
    b: Builder,
    choose: Chooser,
    scope: Scope,
    loops: Vec<OpenLoop>,
    args: Vec<Arg>,
    buffers: Vec<Buffer>,
    threads: u32,
    fp_fusion: bool,
    /// How many more levels of operations may lie below the current value.
    depth: u32,
    /// Once it is spent, only leaves are made.
    fuel: i64,
    style: Style,
    /// The next statement is all but sure to be a loop of dots.
    streams: bool,
    wholes: Vec<(Value, u32)>,
    openings: Vec<Opening>,
}

const MAX_DEPTH: u32 = 5;

pub fn generate(mut choose: Chooser) -> Case {
    let mut num_warps = choose.among(&[(3, 1), (2, 2), (8, 4), (3, 8), (1, 16)]);
    let mut num_stages = 1 + choose.weighted(&[1, 2, 3, 2]) as u32;
    let mut grid =
        [[3, 4, 2], [6, 2, 0], [12, 1, 0]].map(|weights| 1 + choose.weighted(&weights) as u32);
    let fp_fusion = choose.chance(50);
    let mut targets = vec![Target::Sm80, Target::Sm90];
    targets.extend(choose.chance(15).then_some(Target::Sm89));
    targets.extend(choose.chance(40).then_some(Target::Sm120));
    let targets = targets.into_iter().map(|target| {
        let completion = choose.among(&[(2, Completion::Late), (1, Completion::Early)]);
        (target, Schedule { seed: choose.below(26).into(), completion })
    });
    let targets = targets.collect();

    let fuel = choose.among(&[(1, 90), (2, 35), (2, 12)]);
    let streams = choose.chance(20);
    if streams {
        num_warps = choose.among(&[(5, 4), (4, 8), (2, 16)]);
        num_stages = 2 + choose.below(4);
        grid[2] = 1;
    }
    let mut generator = Generator {
        b: Builder::new(Kernel::new("fuzz")),
        choose,
        scope: Scope::default(),
        loops: Vec::new(),
        args: Vec::new(),
        buffers: Vec::new(),
        threads: 32 * num_warps,
        fp_fusion,
        depth: MAX_DEPTH,
        fuel,
        style: Style::Mixed,
        streams,
        wholes: Vec::new(),
        openings: Vec::new(),
    };
    generator.enter_grid(grid);
    generator.statements(1, if streams { 10 } else { 55 });

    generator.fill_openings();
    let num_ctas = generator.node(|g| g.choose.among(&[(5, 1), (3, 2), (1, 4), (1, 8)]));
    // The switches are drawn last, so that a new optimisation leaves tokens their meaning.
    // Few generated programs are large enough to get a producer otherwise.
    let odds = |one| if one == Optimisation::Sharing { 60 } else { 4 };
    let disabled = Optimisation::ALL.iter().filter(|(one, _)| generator.choose.chance(odds(*one)));
    let disabled = disabled.fold(Optimisations::default(), |set, &(one, _)| set.with(one));

    let Generator { b: Builder { mut kernel, .. }, choose, args, buffers, wholes, .. } = generator;
    let mut used = vec![false; kernel.value_count()];
    drop_unused(&mut kernel, Kernel::BODY, &mut used);
    // The tiles were sized for so many warps in all. A program with a dot often stays one block.
    if kernel.walk(Kernel::BODY).into_iter().all(|inst| kernel[inst].as_dot().is_none()) {
        num_warps = num_warps.div_ceil(num_ctas);
    }
    let choices = choose.finish();
    Case {
        kernel,
        grid,
        args,
        buffers,
        num_warps,
        num_ctas,
        num_stages,
        fp_fusion,
        disabled,
        targets,
        wholes,
        choices,
    }
}

/// Removes the scalars that were prepared and never picked, which would only clutter reports.
fn drop_unused(kernel: &mut Kernel, block: Block, used: &mut [bool]) {
    kernel[block].yields.iter().for_each(|value| used[value.index()] = true);
    let mut kept = Vec::new();
    for inst in std::mem::take(&mut kernel[block].insts).into_iter().rev() {
        let data = kernel[inst].clone();
        if !data.op.is_pure() || data.results.iter().any(|result| used[result.index()]) {
            data.args.iter().for_each(|arg| used[arg.index()] = true);
            data.blocks.iter().for_each(|&inner| drop_unused(kernel, inner, used));
            kept.push(inst);
        }
    }
    kept.reverse();
    kernel[block].insts = kept;
}

impl Generator {
    fn enter_grid(&mut self, grid: [u32; 3]) {
        for (axis, length) in (0..).zip(grid.map(i64::from)) {
            let [id, count] = [Op::ProgramId(axis), Op::NumPrograms(axis)]
                .map(|op| self.b.value(op, &[], Type::scalar(DType::I32)));
            let id = Bounded { value: id, low: 0, high: length - 1 };
            if length > 1 {
                self.scope.counters.push(id);
            }
            if length > 1 || axis == 0 {
                self.scope
                    .scalars
                    .extend([Bounded { value: count, low: length, high: length }, id]);
            }
        }
    }

    /// Gives the decisions in `make` a node of their own.
    fn node<T>(&mut self, make: impl FnOnce(&mut Self) -> T) -> T {
        self.choose.enter();
        let made = make(self);
        self.choose.leave();
        made
    }

    /// Allows at most `depth` levels of operations in `make`.
    fn shallow<T>(&mut self, depth: u32, make: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.depth;
        self.depth = depth.min(outer.saturating_sub(1));
        let made = make(self);
        self.depth = outer;
        made
    }

    /// The weight of an option that spoils alignment or contiguity.
    fn irregular(&self, weight: u32) -> u32 {
        when(!matches!(self.style, Style::Tidy | Style::Streamed), weight)
    }

    /// `weight` in the streamed style, and `usual` in the others.
    fn streamed(&self, weight: u32, usual: u32) -> u32 {
        if self.style == Style::Streamed { weight } else { usual }
    }

    fn can_grow(&self) -> bool {
        self.depth > 0 && self.fuel > 0
    }

    /// How often the current block may run in a launch.
    fn executions(&self) -> u32 {
        self.scope.counters.iter().map(|counter| counter.high as u32 + 1).product()
    }

    /// The largest tile that keeps compiling and emulating quick.
    fn max_size(&self) -> u32 {
        (32 * self.threads).min(4096).min((1 << 16) / self.executions().next_power_of_two())
    }

    /// A length for one more axis of a tile that has `others` elements already.
    fn length(&mut self, others: u32) -> u32 {
        let weights = [2, 3, 3, 4, 6, 6, 5, 3, 2, 1, 1, 1];
        let most = (self.max_size() / others).max(1).ilog2() as usize;
        1 << self.choose.weighted(&weights[..weights.len().min(most + 1)])
    }

    fn shape(&mut self) -> Shape {
        self.node(|g| {
            let mut shape = Shape::new();
            for _ in 0..g.choose.weighted(&[2, 10, 14, 4, 1]) {
                shape.insert(0, g.length(shape.iter().product()));
            }
            shape
        })
    }

    /// A type for which `allowed` holds.
    fn dtype(&mut self, allowed: impl Fn(DType) -> bool) -> DType {
        use DType::*;
        let common = [(12, I32), (10, F32), (5, F16), (4, Bool), (4, I64), (3, BF16), (2, F64)];
        let rare =
            [(2, I8), (2, I16), (2, U32), (2, U8), (1, U16), (1, U64), (1, F8E4M3), (1, F8E5M2)];
        let options = common.into_iter().chain(rare);
        let options = options.map(|(weight, dtype)| (weight * u32::from(allowed(dtype)), dtype));
        self.choose.among(&options.collect::<Vec<_>>())
    }

    fn param(&mut self, prefix: &str, ty: Type, arg: Arg) -> Value {
        let name = format!("{prefix}{}", self.args.len());
        self.args.push(arg);
        self.b.kernel.add_param(name, ty, !self.choose.chance(self.irregular(5)))
    }

    /// A scalar that is a constant or an argument.
    fn number(&mut self, dtype: DType, bits: u64) -> Value {
        if self.choose.chance(45) {
            self.param("n", Type::scalar(dtype), Arg::Scalar(bits & dtype.mask()))
        } else {
            self.b.constant(dtype, bits)
        }
    }

    /// A constant of the same type as `like`.
    fn same(&mut self, like: Value, bits: u64) -> Value {
        let ty = self.b.ty(like).clone();
        self.b.full(ty.element.storage(), bits, &ty.shape)
    }
}

/// `weight` if `condition` holds.
fn when(condition: bool, weight: u32) -> u32 {
    if condition { weight } else { 0 }
}

fn with_length(ty: &Type, axis: usize, length: u32) -> Type {
    let mut ty = ty.clone();
    ty.shape[axis] = length;
    ty
}
