//! Gives each iteration of a persistent kernel's loop over tiles a program of its own.
//!
//! The loops inside are then the outermost. So what they end with is saved, and their loads can be
//! regridded, as in a kernel with one tile for each program.

use tilecall_ir::{BinaryOp, Comparison, DType, Inst, Kernel, Op, Type, Value};
use tilecall_passes::remove_dead;

use crate::draft::Draft;
use crate::footprint::Footprint;
use crate::launch::{Launch, Subject};
use crate::rewrite::{Copier, Rewrite};
use crate::structure::for_loop;

/// A launch with the same results, if the kernel is one loop of loops whose iterations are independent.
pub(crate) fn with_a_program_for_each_tile(subject: &Subject) -> Option<Launch> {
    let (launch, tiles) = (subject.launch, loop_over_tiles(subject)?);
    let (grid, programs) = (launch.grid?, launch.programs().filter(|&it| it > 0)?);
    let trips = most_independent_trips(subject, tiles)?;
    let all = i32::try_from(programs.checked_mul(trips)?).ok()?;

    let mut out = Draft::of(subject);
    let number = out.value(Op::ProgramId(0), &[], Type::scalar(DType::I32));
    let [trip, program] =
        [BinaryOp::Div, BinaryOp::Rem].map(|op| out.with(op, number, programs as i64));
    let (ids, lengths) = (out.program_ids(program, grid), out.grid_lengths(grid));
    let mut copier = Copier::new(&subject.kernel, out);
    for &inst in &subject.kernel[Kernel::BODY].insts {
        copier.out.span = subject.kernel[inst].span;
        match inst == tiles {
            true => one_iteration(subject, &mut copier, tiles, trip),
            false => copier.copy(inst),
        }
    }
    let mut insts = copier.out.kernel.walk(Kernel::BODY);
    insts.retain(|&inst| copier.out.kernel[inst].results[..] != [number]);
    copier.out.replace_grid(&insts, ids, lengths);
    let kernel = remove_dead(&copier.out.kernel);
    Some(Launch { kernel, grid: Some([all as u32, 1, 1]), ..launch.clone() })
}

/// A loop that has all the kernel's effects and other loops, and carries only induction variables.
fn loop_over_tiles(subject: &Subject) -> Option<Inst> {
    let Subject { kernel, structure, .. } = subject;
    let id = *kernel[Kernel::BODY].insts.iter().find(|&&it| kernel.as_for(it).is_some())?;
    let inner = kernel.walk(kernel[id].blocks[0]);
    let counts = |&&inst: &&Inst| {
        let op = &kernel[inst].op;
        op.is_loop() || matches!(op, Op::Store(_) | Op::Atomic { .. } | Op::Print { .. })
    };
    let fits = inner.iter().any(|&inst| kernel[inst].op.is_loop())
        && kernel.walk(Kernel::BODY).iter().filter(counts).count()
            == 1 + inner.iter().filter(counts).count()
        && kernel[id].results.iter().enumerate().all(|(slot, &result)| {
            structure.uses(result) == 0 && structure.induction(kernel, id, slot).is_some()
        });
    fits.then_some(id)
}

/// The most iterations of a program, unless one may see or overwrite what another stores.
fn most_independent_trips(subject: &Subject, tiles: Inst) -> Option<u64> {
    let kernel = &subject.kernel;
    let mut read = kernel[Kernel::BODY].insts.iter().flat_map(|&it| subject.arrays_read_by(it));
    read.all(|array| !subject.written[array]).then_some(())?;
    let writes = Vec::from_iter(subject.accesses_in(tiles).filter(|&(_, it)| subject.written[it]));
    let footprint = Footprint::new(subject, writes.iter().map(|&(site, _)| site).collect());
    let are_apart = (0..subject.written.len()).all(|array| {
        let sites = Vec::from_iter(writes.iter().filter(|it| it.1 == array).map(|it| it.0));
        sites.iter().all(|&site| matches!(kernel[site].op, Op::Atomic { .. }))
            || footprint.disjoint(subject, array, &sites).is_some()
    });
    footprint.most_trips(tiles).filter(|&trips| trips > 0 && are_apart)
}

/// Emits the iteration with this number, for a program that has so many.
fn one_iteration(subject: &Subject, copier: &mut Copier, tiles: Inst, trip: Value) {
    let Subject { kernel, structure, .. } = subject;
    let it = for_loop(kernel, tiles);
    let bounds @ [start, _, step] = [it.start, it.stop, it.step].map(|it| copier.get(it));
    let out = &mut copier.out;
    let trip = out.cast(trip, kernel.ty(it.index).element.storage());
    let (count, distance) = (out.trip_count(bounds), out.mul(trip, step));
    let runs = out.compare(Comparison::Lt, trip, count);
    let index = out.add(start, distance);
    let carried = (0..it.carried.len())
        .map(|slot| copier.advanced(structure, tiles, slot, trip).expect("an induction variable"));
    let params = Vec::from_iter([index].into_iter().chain(carried));
    copier.bind_all(&kernel[it.body].params, &params);
    let arms = [true, false].map(|is_taken| {
        let open = copier.out.open(&[]);
        if is_taken {
            copier.inline(it.body);
        }
        copier.out.close(open, &[])
    });
    copier.out.inst(Op::If, &[runs], &arms, &[]);
}
