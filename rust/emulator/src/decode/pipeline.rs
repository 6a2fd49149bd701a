//! Mbarriers, bulk tensor copies, and the other instructions of a warp-specialised pipeline.

use super::{Decoder, UNKNOWN};
use crate::parse::{Operand, Result};
use crate::program::{MbarrierAction, Op, Space, TensorCopy};
use crate::types::Type;

impl Decoder<'_, '_> {
    fn mbarrier_space(&mut self) -> Result<Space> {
        self.require_all(&["b64"])?;
        Ok(self.shared_space())
    }

    /// Takes an order and a scope, which come together or not at all.
    fn order_and_scope(&mut self, order: &str) -> Result<()> {
        if self.take(order) != self.take_any(&["cta", "cluster"]).is_some() {
            return Err(format!("`.{order}` and a scope go together"));
        }
        Ok(())
    }

    pub(super) fn mbarrier(&mut self) -> Result<()> {
        let names = ["init", "inval", "arrive", "expect_tx", "test_wait", "try_wait"];
        let name = self.take_any(&names).ok_or(UNKNOWN)?;
        let in_cluster = name == "arrive" && self.take("shared::cluster");
        if in_cluster && !matches!(self.peek(), Some(Operand::Name("_"))) {
            return Err("an arrival in `.shared::cluster` returns no state: expected `_`".into());
        }
        let space = self.mbarrier_space()?;
        let space = if in_cluster { Space::Shared } else { space };
        self.needs(in_cluster || matches!(name, "expect_tx" | "try_wait"), 90)?;
        let returns = matches!(name, "arrive" | "test_wait" | "try_wait");
        let dst = if returns { self.destination()? } else { self.temporary() };
        let address = self.address(space)?;
        let action = match name {
            "init" => MbarrierAction::Init { count: self.source(Type::B32)? },
            "inval" => MbarrierAction::Invalidate,
            "expect_tx" => {
                self.order_and_scope("relaxed")?;
                MbarrierAction::Expect { bytes: self.source(Type::B32)? }
            }
            "arrive" => {
                self.order_and_scope("release")?;
                self.needs(self.peek().is_some(), 90)?;
                let (mut count, mut bytes) = (self.constant(1), self.constant(0));
                if self.take("expect_tx") {
                    bytes = self.source(Type::B32)?;
                } else if self.peek().is_some() {
                    count = self.source(Type::B32)?;
                }
                if in_cluster {
                    self.emit(Op::ArriveInCluster { address, count, bytes, state: dst });
                    return Ok(());
                }
                MbarrierAction::Arrive { state: dst, count, bytes }
            }
            _ => {
                self.order_and_scope("acquire")?;
                let (is_parity, phase) = (self.take("parity"), self.source(Type::B64)?);
                if name == "try_wait" && self.peek().is_some() {
                    self.source(Type::B32)?;
                }
                MbarrierAction::Wait { dst, phase, is_parity }
            }
        };
        self.emit(Op::Mbarrier(address, action));
        Ok(())
    }

    /// What follows `cp.async.mbarrier`.
    pub(super) fn arrive_after_copies(&mut self) -> Result<Op> {
        self.require_all(&["arrive"])?;
        let (increments, space) = (!self.take("noinc"), self.mbarrier_space()?);
        Ok(Op::Mbarrier(self.address(space)?, MbarrierAction::ArriveAfterCopies { increments }))
    }

    /// What follows `cp.async.bulk`.
    pub(super) fn bulk_copy(&mut self) -> Result<Op> {
        self.needs(true, 90)?;
        Ok(match self.take_any(&["commit_group", "wait_group", "tensor"]).ok_or(UNKNOWN)? {
            "commit_group" => Op::BulkCommit,
            "wait_group" => {
                Op::BulkWait { only_reads: self.take("read"), pending: self.literal()? as u32 }
            }
            _ => Op::CopyTensor(Box::new(self.tensor_copy()?)),
        })
    }

    fn tensor_copy(&mut self) -> Result<TensorCopy> {
        let rank = self.require_any(&["1d", "2d", "3d", "4d", "5d"])?;
        self.take("tile");
        let spaces = ["global", "shared::cta", "shared::cluster"];
        let (to, from) = (self.require_any(&spaces)?, self.require_any(&spaces)?);
        let multicasts = to == "shared::cluster" && self.take("multicast::cluster");
        let loads = match (to, from) {
            ("shared::cta" | "shared::cluster", "global") => true,
            ("global", "shared::cta") => false,
            _ => return Err("there is no copy between these spaces".into()),
        };
        self.require_all(&[if loads { "mbarrier::complete_tx::bytes" } else { "bulk_group" }])?;
        self.cache_policy()?;
        let target = loads.then(|| self.address(Space::Shared)).transpose()?;
        let Operand::Tensor(map, coordinates) = self.operand()? else {
            return Err("expected `[map, {coordinates}]`".into());
        };
        if format!("{}d", coordinates.len()) != rank {
            return Err(format!("`.{rank}` does not take {} coordinates", coordinates.len()));
        }
        let map = self.address_of(*map, Space::Generic)?;
        let coordinates =
            coordinates.iter().map(|it| self.readable(it, Type::B32)).collect::<Result<_>>()?;
        let last = self.address(Space::Shared)?;
        Ok(TensorCopy {
            map,
            coordinates,
            shared: target.unwrap_or(last),
            mbarrier: loads.then_some(last),
            multicast: multicasts.then(|| self.source(Type::Bits(16))).transpose()?,
        })
    }

    pub(super) fn set_registers(&mut self) -> Result<()> {
        self.require_all(&["sync", "aligned", "u32"])?;
        self.needs_sm_90a()?;
        let (increases, count) = (self.require_any(&["inc", "dec"])? == "inc", self.literal()?);
        if !(24..=256).contains(&count) || count % 8 != 0 {
            return Err(format!("{count} is not a multiple of 8 from 24 to 256"));
        }
        self.emit(Op::SetRegisters { count: count as u32, increases });
        Ok(())
    }

    /// Launches run one after another, so there is nothing to wait for.
    pub(super) fn grid_dependency(&mut self) -> Result<()> {
        self.needs(true, 90)?;
        self.require_any(&["wait", "launch_dependents"])?;
        self.emit(Op::Nothing);
        Ok(())
    }
}
