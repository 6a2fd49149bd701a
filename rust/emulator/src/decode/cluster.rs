//! The barrier of a cluster, and addresses in its blocks' shared memory.

use super::{Decoder, binary};
use crate::parse::Result;
use crate::program::{Op, PEER_SHIFT, Spread};
use crate::types::Type;

impl Decoder<'_, '_> {
    /// What follows `barrier.cluster`.
    pub(super) fn cluster_barrier(&mut self) -> Result<()> {
        self.needs(true, 90)?;
        let aligned = self.take("aligned");
        let op = if self.require_any(&["arrive", "wait"])? == "arrive" {
            Op::ClusterArrive {
                releases: self.take_any(&["release", "relaxed"]) != Some("relaxed"),
                aligned,
            }
        } else {
            self.take("acquire");
            Op::ClusterWait { aligned }
        };
        self.emit(op);
        Ok(())
    }

    pub(super) fn map_address(&mut self) -> Result<()> {
        self.needs(true, 90)?;
        self.require_all(&["shared::cluster", "u32"])?;
        let map = |address: u64, rank: u64| {
            (address % (1 << PEER_SHIFT)) | ((u64::from(rank as u32) + 1).min(0xff) << PEER_SHIFT)
        };
        self.compute(&[Type::B32; 2], Spread::Whole(32), binary(map))
    }
}
