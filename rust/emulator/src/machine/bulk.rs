//! `cp.async.bulk.tensor`: copies of a box between a tensor map's tensor and shared memory.
//!
//! The bytes move at issue. Both ends then stay owned, by the mbarrier's phase for a load and by
//! the thread's bulk group for a store, so no program that passes the checks can tell.

use super::cell::Cell;
use super::history::Who;
use super::mbarrier::Effect;
use super::memory::{Data, Place, Request};
use super::step::Step;
use super::stop::{Result, Stop};
use crate::FaultKind::{BadOperand, Misaligned, OutOfBounds, Unfinished, Uninitialized};
use crate::lanes::ones;
use crate::program::{Address, Reg, Space, TensorCopy};
use crate::tensor_map::{Tiling, swizzled};

/// Sixteen bytes of a box.
struct Piece {
    shared: u64,
    global: u64,
    /// How many of them lie within the tensor.
    inside: usize,
}

/// The pieces of the box at `corner`, which starts at the shared address `start`.
fn pieces(tiling: &Tiling, corner: &[i64], start: u64) -> impl Iterator<Item = Piece> {
    let (inner, outer) = (tiling.axes[0], &tiling.axes[1..]);
    let row_bytes = inner.count * inner.stride;
    (0..outer.iter().map(|axis| axis.count).product()).flat_map(move |row: u64| {
        let (mut rest, mut base, mut within) = (row, tiling.address, true);
        for (axis, first) in outer.iter().zip(&corner[1..]) {
            let index = first + (rest % axis.count * axis.step) as i64;
            rest /= axis.count;
            within &= (0..axis.size).contains(&index);
            base = base.wrapping_add((index as u64).wrapping_mul(axis.stride));
        }
        (0..row_bytes).step_by(16).map(move |byte| {
            let offset = corner[0] * inner.stride as i64 + byte as i64;
            let left =
                if within && offset >= 0 { inner.size * inner.stride as i64 - offset } else { 0 };
            let plain = start + row * row_bytes + byte;
            Piece {
                shared: swizzled(plain, tiling.span),
                global: base.wrapping_add(offset as u64),
                inside: left.clamp(0, 16) as usize,
            }
        })
    })
}

struct Store {
    who: Who,
    /// How many groups its thread had committed before it.
    group: u32,
    /// Emptied when they have been read.
    sources: Vec<Place>,
    targets: Vec<Place>,
}

/// The unfinished bulk stores of a block.
#[derive(Default)]
pub struct BulkStores {
    pending: Vec<Store>,
    committed: Vec<[u32; 32]>,
}

impl BulkStores {
    pub fn new(warps: usize) -> Self {
        Self { pending: Vec::new(), committed: vec![[0; 32]; warps] }
    }

    pub fn commit(&mut self, warp: usize, lanes: u32) {
        ones(lanes).for_each(|lane| self.committed[warp][lane] += 1);
    }

    /// The instruction and the thread of a store that is still reading `place`.
    pub fn reader_of(&self, place: Place) -> Option<(u32, usize)> {
        let reads =
            |store: &&Store| store.sources.iter().any(|it| it.address / 16 == place.address / 16);
        self.pending.iter().find(reads).map(|Store { who, .. }| (who.pc, 32 * who.warp + who.lane))
    }

    pub fn check_finished(&self) -> Result<()> {
        let reading = self.pending.iter().find(|store| !store.sources.is_empty());
        reading.map_or(Ok(()), |Store { who, .. }| {
            let message = "the block ends while this bulk copy reads its shared memory; the thread \
                           needs a cp.async.bulk.commit_group and a cp.async.bulk.wait_group";
            Err(Stop::new(Unfinished, message).at(who.pc, who.warp, 1 << who.lane))
        })
    }
}

impl Step<'_, '_> {
    fn tensor_map(&mut self, map: Address, lane: usize) -> Result<Tiling> {
        let start = self.addresses(map, 1 << lane)?[lane];
        let whole = Request { align: 64, ..Request::read(Space::Generic, 128) };
        let place = self.locate(whole, start, lane)?;
        let mut words = [0; 16];
        for (word, address) in words.iter_mut().zip((start..).step_by(8)) {
            let place = self.locate(Request::read(Space::Generic, 8), address, lane)?;
            self.block.check_read(self.who(lane, false), place, 8, Cell::read_non_coherent)?;
            *word = self.block.memory.read(place, 8).bits as u64;
        }
        Tiling::decode(words).filter(|_| place.is_global()).ok_or_else(|| {
            let message = format!("{place} is not a tensor map in a parameter or in global memory");
            Stop::new(BadOperand, message).lane(lane)
        })
    }

    pub fn prefetch_tensor_map(&mut self, map: Address) -> Result<()> {
        ones(self.lanes).try_for_each(|lane| self.tensor_map(map, lane).map(drop))
    }

    pub fn copy_tensor(&mut self, copy: &TensorCopy) -> Result<()> {
        for lane in ones(self.lanes) {
            let tiling = self.tensor_map(copy.map, lane)?;
            let coordinate = |&reg| {
                let values =
                    self.warp.registers.read_defined(reg, 1 << lane, 32, "a coordinate")?;
                Ok(i64::from(values[lane] as i32))
            };
            let corner = copy.coordinates.iter().map(coordinate).collect::<Result<Vec<_>>>()?;
            check_box(&tiling, &corner).map_err(|stop| stop.lane(lane))?;
            let start = self.addresses(copy.shared, 1 << lane)?[lane];
            self.locate(Request { align: 128, ..Request::read(Space::Shared, 16) }, start, lane)?;
            let who = Who { is_async: true, ..self.who(lane, false) };
            // The manual is silent on this, but an H100 faults here if the address is not mapped.
            if copy.mbarrier.is_some() && pieces(&tiling, &corner, start).all(|at| at.inside == 0) {
                self.locate(Request::read(Space::Global, 16), tiling.address, lane)?;
            }
            let pieces = pieces(&tiling, &corner, start);
            match copy.mbarrier {
                Some(mbarrier) => {
                    let blocks = self.receivers(copy.multicast, lane)?;
                    self.load_box(who, pieces, mbarrier, blocks)?;
                }
                None if corner.iter().any(|&index| index < 0) => {
                    let message = format!("a box that is stored cannot start at {corner:?}");
                    return Err(Stop::new(BadOperand, message).lane(lane));
                }
                None => self.store_box(who, pieces)?,
            }
        }
        Ok(())
    }

    /// The mask of the blocks that a load writes to.
    fn receivers(&self, multicast: Option<Reg>, lane: usize) -> Result<u32> {
        let Some(mask) = multicast else { return Ok(1 << self.block.rank()) };
        let mask = self.warp.registers.read_defined(mask, 1 << lane, 16, "the mask of blocks")?;
        let (mask, blocks) = (u32::from(mask[lane] as u16), self.block.cluster_blocks());
        if mask == 0 || mask >> blocks != 0 {
            let message = format!("the cluster has {blocks} blocks, and the mask is {mask:#b}");
            return Err(Stop::new(OutOfBounds, message).lane(lane));
        }
        Ok(mask)
    }

    fn load_box(
        &mut self,
        who: Who,
        pieces: impl Iterator<Item = Piece>,
        mbarrier: Address,
        blocks: u32,
    ) -> Result<()> {
        let lane = who.lane;
        let address = self.addresses(mbarrier, 1 << lane)?[lane];
        let peers = blocks & !(1 << self.block.rank());
        let (mbarrier, phase) = if peers == blocks {
            (self.mbarrier_place(mbarrier, address, lane)?, None)
        } else {
            let mbarrier = self.find_mbarrier(mbarrier, address, lane)?;
            (mbarrier, Some(self.phase_for_bulk_copy(mbarrier, lane)?))
        };
        let mut copied = Vec::new();
        for Piece { shared, global, inside } in pieces {
            let mut data = Data::default();
            if inside > 0 {
                let request = Request { length: inside, ..Request::read(Space::Global, 16) };
                let from = self.locate(request, global, lane)?;
                self.block.check_read(who, from, inside, |cell, actor| {
                    cell.begin_borrow(actor)?;
                    cell.check_fenced(actor, true)?;
                    cell.end_borrow(actor, phase)
                })?;
                data = self.block.memory.read(from, inside);
            }
            let to = self.locate(Request::write(Space::Shared, 16), shared, lane)?;
            if let Some(phase) = phase {
                self.block.check_write(who, to, 16, data, |cell, actor, _| {
                    cell.begin_bulk_copy(actor, false).and_then(|()| cell.end_copy_with(phase))
                })?;
                self.block.memory.write(to, 16, data);
            }
            copied.push((to, data));
        }
        for peer in ones(peers) {
            self.signal_peer(lane, peer, mbarrier, Effect::Copy(copied.clone()))?;
        }
        phase.map_or(Ok(()), |_| self.signal_bulk_copy(mbarrier, lane, 16 * copied.len()))
    }

    fn store_box(&mut self, who: Who, pieces: impl Iterator<Item = Piece>) -> Result<()> {
        let (lane, mut sources, mut targets) = (who.lane, Vec::new(), Vec::new());
        for Piece { shared, global, inside } in pieces {
            let from = self.locate(Request::read(Space::Shared, 16), shared, lane)?;
            self.block.check_read(who, from, 16, |cell, actor| {
                cell.begin_borrow(actor).and_then(|()| cell.check_fenced(actor, false))
            })?;
            sources.push(from);
            if inside == 0 {
                continue;
            }
            // The manual says that a store is clipped, but an H100 clips only whole pieces.
            if inside < 16 {
                let message = format!(
                    "a row of the tensor ends {inside} bytes after {global:#x}, and the hardware \
                     would write all 16"
                );
                return Err(Stop::new(Misaligned, message).lane(lane));
            }
            let data = self.block.memory.read(from, 16);
            if data.undefined != 0 {
                let message = format!("the bulk copy stores {from}, which is undefined");
                return Err(Stop::new(Uninitialized, message).lane(lane));
            }
            let to = self.locate(Request::write(Space::Global, 16), global, lane)?;
            self.block.check_write(who, to, 16, data, |cell, actor, _| {
                cell.begin_bulk_copy(actor, true)
            })?;
            self.block.memory.write(to, 16, data);
            targets.push(to);
        }
        let stores = &mut self.block.bulk_stores;
        stores.pending.push(Store {
            who,
            group: stores.committed[who.warp][lane],
            sources,
            targets,
        });
        Ok(())
    }

    /// Finishes each executing thread's committed groups but for the latest `allowed`, or only
    /// their reading.
    pub fn wait_for_bulk_stores(&mut self, allowed: u32, only_reads: bool) -> Result<()> {
        let mut pending = std::mem::take(&mut self.block.bulk_stores.pending);
        let committed = self.block.bulk_stores.committed[self.warp.index];
        for Store { who, group, sources, targets } in &mut pending {
            let is_ours = who.warp == self.warp.index && self.lanes >> who.lane & 1 == 1;
            if !is_ours || committed[who.lane] - *group <= allowed {
                continue;
            }
            for from in sources.drain(..) {
                self.block
                    .check_read(*who, from, 16, |cell, actor| cell.end_borrow(actor, None))?;
            }
            if !only_reads {
                for to in targets.drain(..) {
                    self.block.check_read(*who, to, 16, Cell::end_copy)?;
                }
            }
        }
        pending.retain(|store| !store.sources.is_empty() || !store.targets.is_empty());
        self.block.bulk_stores.pending = pending;
        Ok(())
    }
}

fn check_box(tiling: &Tiling, corner: &[i64]) -> Result<()> {
    let (rank, inner, span) = (tiling.axes.len(), tiling.axes[0], tiling.span);
    let (kind, message) = if rank != corner.len() {
        (BadOperand, format!("the tensor map has {rank} dimensions, not {}", corner.len()))
    } else if corner[0] * inner.stride as i64 % 16 != 0 {
        (Misaligned, format!("the box at {corner:?} does not start at a multiple of 16 bytes"))
    } else if span > 16 && inner.count * inner.stride != span {
        (
            BadOperand,
            format!("the emulator does not model rows narrower than their swizzle, {span}"),
        )
    } else {
        return Ok(());
    };
    Err(Stop::new(kind, message))
}
