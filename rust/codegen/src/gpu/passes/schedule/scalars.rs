//! Works out a persistent kernel's scalars while each tile's last dot runs.
//!
//! A tile's position takes a few divisions, each of which is a long chain. Only the producer needs
//! them early. The program's warps need them for their stores, and for the next tile.

use rustc_hash::FxHashSet;

use crate::gpu::ir::{Block, Builder, Inst, Op, Renaming, Types, Value};

/// `body` is a loop's, in a kernel with a producer.
pub fn put_beside_last_dot(types: &mut Types, body: &mut Block) -> Option<()> {
    let wait = body.insts.iter().rposition(|inst| inst.op.is_await())?;
    body.insts[..wait].last().filter(|inst| inst.op.is_loop())?;
    let is_scalar = |inst: &Inst| {
        let is_uniform = |&result: &Value| types[result] == types.scalar(types.dtype(result));
        inst.op.is_pure()
            && inst.results.iter().all(|&it| types[it].layout().is_some() && is_uniform(&it))
    };
    let mut later = body.insts.split_off(wait);
    let (mut needed, mut moved) = (FxHashSet::<Value>::default(), Vec::new());
    for inst in std::mem::take(&mut body.insts).into_iter().rev() {
        if is_scalar(&inst) && !inst.results.iter().any(|result| needed.contains(result)) {
            moved.push(inst);
        } else {
            needed.extend(inst.uses());
            body.insts.push(inst);
        }
    }
    body.insts.reverse();
    moved.reverse();
    let mut unknown = FxHashSet::<Value>::default();
    moved.extend(later.extract_if(.., |inst| {
        let is_ready = is_scalar(inst) && !inst.args.iter().any(|arg| unknown.contains(arg));
        unknown.extend(inst.results.iter().filter(|_| !is_ready));
        is_ready
    }));

    // LLVM and `ptxas` would each move them back down to their uses.
    let used = FxHashSet::from_iter(later.iter().flat_map(Inst::uses).chain(body.yields.clone()));
    let (mut b, mut pinned) = (Builder::new(types, None), Renaming::default());
    for &result in moved.iter().filter(|inst| !inst.args.is_empty()).flat_map(|inst| &inst.results)
    {
        if used.contains(&result) && b.types[result].words() > 0 {
            pinned.bind(&[result], &[b.value(Op::Pin, &[result], b.types[result])]);
        }
    }
    // The stores' addresses would otherwise take registers throughout the dots.
    b.effect(Op::RenewId, &[]);
    later.iter_mut().for_each(|inst| inst.rename(&pinned));
    body.yields = pinned.all(&body.yields);
    body.insts.extend(moved.into_iter().chain(b.insts).chain(later));
    Some(())
}
