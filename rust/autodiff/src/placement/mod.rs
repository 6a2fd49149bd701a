//! Chooses how each array's cotangent is read and how its gradient is written.
//!
//! | the loads of an array touch | its gradient is |
//! | --- | --- |
//! | no element twice | stored by its owner |
//! | that, and one gathered element of the program's own row | merged in registers: `rows` |
//! | the same elements in every program | summed over several programs' work: `shared` |
//! | the same tiles in groups of programs and iterations | summed by a second kernel: `regrid` |
//! | known elements of a small array | summed in a row for each program: `shared` |
//! | the same tiles in groups, and some tiles may overlap | summed by `regrid`, with atomics for each tile |
//! | anything else | added with atomics, in `f32` or `f64` |

mod early;
mod passes;
mod regrid;
mod rows;
mod shared;

use rustc_hash::FxHashSet;
use tilecall_ir::{Block, Inst, InstData, Kernel, Op, Value};

use self::regrid::Groups;
use self::rows::Rows;
use self::shared::Shared;
use crate::activity::Activity;
use crate::draft::{Draft, wide};
use crate::footprint::{Cover, Footprint};
use crate::launch::{Launch, Subject};
use crate::plan::{Plan, Source, line_of};
use crate::reverse::Problem;

/// What the backward kernel does about the accesses to one array.
pub(crate) struct Route {
    /// Whether a load can be repeated on the input, and so needs no tape.
    pub can_reload: bool,
    pub cotangent: Cotangent,
    /// The buffer that the adjoints of loads go to, and how.
    pub gradient: Option<(usize, Placement)>,
}

/// The buffer that the adjoints of stores come from.
#[derive(Clone, Copy)]
pub(crate) enum Cotangent {
    None,
    Read(usize),
    /// A buffer with the adjoint of what the array holds at each moment, as programs run backwards.
    Consumed {
        buffer: usize,
        /// Whether several programs or lanes may store to one element.
        is_contended: bool,
    },
}

pub(crate) enum Placement {
    Owned,
    Rows(Rows),
    Shared(Shared),
    Regridded(Groups),
    Atomic,
}

/// The adjoint of a load, which is yet to be written. Its values are the backward kernel's.
#[derive(Clone)]
pub(crate) struct Sink {
    pub array: usize,
    pub site: Inst,
    pub block: Block,
    /// Into the gradient.
    pub pointer: Value,
    pub mask: Value,
    pub adjoint: Value,
    pub loaded: Value,
    /// Whether a loop around it runs backwards.
    pub is_reversed: bool,
    /// Whether the pointer, the mask and the adjoint are transposed from what was loaded.
    pub is_turned: bool,
}

impl Route {
    /// Whether the adjoints of the accesses must happen in the reverse of their order.
    pub fn is_ordered(&self) -> bool {
        matches!(self.cotangent, Cotangent::Consumed { .. })
    }
}

/// Every access of an array that is written, and the active loads of the others.
pub(crate) fn sites_to_follow(subject: &Subject, activity: &Activity) -> FxHashSet<Inst> {
    let is_followed = |&inst: &Inst| {
        let inst = &subject.kernel[inst];
        subject
            .array_of(inst)
            .is_some_and(|it| subject.written[it] || activity.has_inst(subject, inst))
    };
    subject.kernel.walk(Kernel::BODY).into_iter().filter(is_followed).collect()
}

/// The route of each array. The gradients of the `unmoved` ones stay in the backward kernel.
pub(crate) fn routes(problem: Problem, unmoved: &[usize], plan: &mut Plan) -> Vec<Route> {
    let arrays = 0..problem.subject.launch.arrays.len();
    arrays.map(|array| route(problem, array, !unmoved.contains(&array), plan)).collect()
}

fn route(problem: Problem, array: usize, may_move: bool, plan: &mut Plan) -> Route {
    let Problem { subject, activity, footprint, inputs, outputs, .. } = problem;
    let (kernel, dtype) = (&subject.kernel, subject.launch.arrays[array].dtype);
    let mut sites = kernel.walk(Kernel::BODY);
    sites.retain(|&inst| subject.array_of(&kernel[inst]) == Some(array));
    let (mut loads, writes): (Vec<Inst>, Vec<Inst>) =
        sites.iter().partition(|&&inst| matches!(kernel[inst].op, Op::Load(_)));
    let loads_come_first =
        loads.is_empty() || writes.is_empty() || footprint.loads_come_first(subject, array, &sites);
    let can_reload =
        writes.is_empty() || (loads_come_first && subject.launch.arrays[array].is_input);
    if !activity.has_array(array) {
        return Route { can_reload, cotangent: Cotangent::None, gradient: None };
    }
    loads.retain(|&inst| activity.has(kernel[inst].result()));

    // An array that is first read and then wholly replaced is as good as two.
    let (is_wanted, is_seeded) = (inputs.contains(&array), outputs.contains(&array));
    let stores = writes.iter().filter(|&&inst| matches!(kernel[inst].op, Op::Store(_))).count();
    let is_separable = (loads.is_empty() || loads_come_first)
        && match stores {
            0 => !(is_wanted && is_seeded),
            _ if stores < writes.len() => false,
            _ => footprint
                .disjoint(subject, array, &writes)
                .is_some_and(|it| !is_wanted || it.is_full()),
        };
    let seed = is_seeded.then(|| plan.beside(array, "cotangent", dtype, Source::Seed(array)));
    if is_separable {
        let gradient =
            (is_wanted && !loads.is_empty()).then(|| place(problem, array, &loads, may_move, plan));
        return Route {
            can_reload,
            cotangent: seed.map_or(Cotangent::None, Cotangent::Read),
            gradient,
        };
    }
    let adjoint = match seed {
        Some(seed) => passes::convert(subject.launch, array, seed, wide(dtype), plan),
        None => plan.beside(array, "adjoint", wide(dtype), Source::Zeros),
    };
    let is_contended = stores > 0 && !footprint.are_private(subject, array, &writes);
    if let Some(&site) = writes.first().filter(|_| is_contended || !loads.is_empty()) {
        let (name, line) = (&subject.launch.arrays[array].name, line_of(kernel, &kernel[site]));
        plan.remarks.push(format!(
            "atomics take the cotangent of `{name}`, since {line} may write an element that is read \
             or written elsewhere, or may leave one as it was"
        ));
    }
    Route {
        can_reload,
        cotangent: Cotangent::Consumed { buffer: adjoint, is_contended },
        gradient: Some((adjoint, Placement::Atomic)),
    }
}

fn place(
    problem: Problem,
    array: usize,
    loads: &[Inst],
    may_move: bool,
    plan: &mut Plan,
) -> (usize, Placement) {
    let Problem { subject, footprint, .. } = problem;
    let it = &subject.launch.arrays[array];
    let mut overlapping = None;
    let mut moved = || {
        let rows = || Rows::find(problem, array, loads).map(|it| (Placement::Rows(it), true));
        let shared = || Shared::find(problem, array, loads).map(|it| (Placement::Shared(it), true));
        rows().or_else(shared).or_else(|| {
            let (groups, is_full) = Groups::find(problem, array, loads)?;
            if groups.overlap {
                overlapping = Some(Placement::Regridded(groups));
                return None;
            }
            Some((Placement::Regridded(groups), is_full))
        })
    };
    let owned =
        footprint.disjoint(subject, array, loads).map(|it| (Placement::Owned, it.is_full()));
    let in_memory =
        || Shared::in_memory(problem, array, loads).map(|it| (Placement::Shared(it), true));
    let found = owned.or_else(|| may_move.then(&mut moved)?).or_else(in_memory);
    if let Some((placement, is_full)) = found {
        let source = if is_full { Source::Nothing } else { Source::Zeros };
        return (plan.beside(array, "gradient", it.dtype, source), placement);
    }
    let line = line_of(&subject.kernel, &subject.kernel[loads[0]]);
    let why = match overlapping {
        Some(_) => "reads tiles that may overlap",
        None => "may read an element that is also read elsewhere",
    };
    plan.remarks.push(format!("atomics add up the gradient of `{}`, since {line} {why}", it.name));
    let buffer = plan.beside(array, "gradient", wide(it.dtype), Source::Zeros);
    (buffer, overlapping.unwrap_or(Placement::Atomic))
}

/// Writes the sinks, and adds the backward kernel and all that follows it to the plan. Fails with
/// an array whose placement turns out to be impossible.
pub(crate) fn finish(
    problem: Problem,
    routes: &[Route],
    mut backward: Draft,
    sinks: &[Sink],
    plan: &mut Plan,
) -> Result<(), usize> {
    let launch = problem.subject.launch;
    let mut sinks = sinks.to_vec();
    for (array, route) in routes.iter().enumerate() {
        if let Some((_, Placement::Regridded(_))) = route.gradient {
            regrid::turn(sinks.iter_mut().filter(|it| it.array == array).collect(), &mut backward);
        }
    }
    let placed = routes.iter().enumerate().filter_map(|(array, route)| {
        let (buffer, placement) = route.gradient.as_ref()?;
        let sinks = Vec::from_iter(sinks.iter().filter(|sink| sink.array == array));
        Some((Gradient { array, buffer: *buffer, sinks }, placement))
    });
    let (mut regridded, mut shared, mut later) = (Vec::new(), Vec::new(), Vec::new());
    let has_order = routes.iter().any(Route::is_ordered);
    let plain = backward.clone();
    for (gradient, placement) in placed {
        match placement {
            Placement::Rows(_) | Placement::Regridded(_) if has_order => return Err(gradient.array),
            Placement::Rows(rows) => {
                let strays = rows.merge(launch, &gradient, &mut backward, &plain, plan);
                later.push(strays.ok_or(gradient.array)?);
            }
            Placement::Regridded(groups) => regridded.push((gradient, groups)),
            Placement::Shared(it) => shared.push((gradient, it)),
            Placement::Owned | Placement::Atomic => {}
        }
    }
    later.extend(regrid::sum_by_groups(launch, &regridded, &mut backward, plan)?);
    let grid = shared::sum_over_programs(launch, &shared, &mut backward, plan, &mut later);
    let mut backward = backward.finish(format!("{}_backward", launch.kernel.name), grid);
    early::load_before_reductions(&mut backward.kernel);
    plan.remarks.extend(reruns(&backward.kernel));
    let has_work =
        |kernel: &Kernel| kernel.walk(Kernel::BODY).iter().any(|&it| kernel[it].op.has_effect());
    plan.steps.extend([backward].into_iter().chain(later).filter(|step| has_work(&step.kernel)));

    for &array in problem.inputs {
        if let Some((buffer, _)) = routes[array].gradient {
            let dtype = launch.arrays[array].dtype;
            plan.derivatives[array] = Some(passes::convert(launch, array, buffer, dtype, plan));
        }
    }
    Ok(())
}

/// A remark for each loop that has a copy of itself inside.
fn reruns(kernel: &Kernel) -> Vec<String> {
    let loops = |block| {
        let insts = kernel.walk(block).into_iter().map(|inst| &kernel[inst]);
        insts.filter(|inst| matches!(inst.op, Op::For { .. }) && inst.span.is_some())
    };
    let has_copy = |outer: &&InstData| loops(outer.blocks[0]).any(|inner| inner.span == outer.span);
    let remark = |inst| {
        let line = line_of(kernel, inst);
        format!("{line} runs again from checkpoints, since no small tape can hold what it carries")
    };
    loops(Kernel::BODY).filter(has_copy).map(remark).collect()
}

/// An array's gradient, with all that goes into it.
struct Gradient<'a> {
    array: usize,
    buffer: usize,
    sinks: Vec<&'a Sink>,
}

impl Draft {
    /// Emits instructions after one of a block's, or else at its end.
    fn insert<T>(
        &mut self,
        block: Block,
        after: Option<Inst>,
        emit: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let insts = &mut self.kernel[block].insts;
        let position = insts.iter().position(|&it| Some(it) == after);
        let rest = insts.split_off(position.map_or(insts.len(), |it| it + 1));
        let outer = std::mem::replace(&mut self.block, block);
        let result = emit(self);
        self.block = outer;
        self.kernel[block].insts.extend(rest);
        result
    }
}

/// The values that `roots` are computed from, and the roots, looking through the instructions for
/// which `enters` holds.
fn sources(kernel: &Kernel, roots: &[Value], enters: impl Fn(&Op) -> bool) -> FxHashSet<Value> {
    let (mut pending, mut seen) = (roots.to_vec(), FxHashSet::default());
    while let Some(value) = pending.pop() {
        if let Some(inst) =
            kernel.producer(value).filter(|inst| seen.insert(value) && enters(&inst.op))
        {
            pending.extend(&inst.args);
        }
    }
    seen
}

/// Whether the launch surely writes every element of the outputs that it does not update. Otherwise
/// its configuration may decide which ones it writes, as with a row of partial sums for each block.
pub fn fills_outputs(launch: &Launch) -> bool {
    let subject = &Subject::new(launch, launch.kernel.clone());
    let kernel = &subject.kernel;
    let mut writes = kernel.walk(Kernel::BODY);
    writes.retain(|&inst| matches!(kernel[inst].op, Op::Store(_) | Op::Atomic { .. }));
    let footprint = Footprint::new(subject, writes.iter().copied().collect());
    let is_filled = |array: usize| {
        let mut cover = Cover::new(launch.arrays[array].elements)?;
        for touch in footprint.touches(array, &writes)? {
            cover.insert(touch);
        }
        cover.is_full().then_some(())
    };
    let mut arrays = launch.arrays.iter().enumerate();
    arrays.all(|(array, it)| it.is_input || !it.dtype.is_float() || is_filled(array).is_some())
}
