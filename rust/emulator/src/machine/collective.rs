//! Instructions that the lanes of a warp execute together.

use super::registers::{Origin, Taint};
use super::step::Step;
use super::stop::{Result, Stop};
use crate::FaultKind::Divergence;
use crate::lanes::ones;
use crate::program::{Barrier, Op, Reduction, Reg, Shuffle, ShuffleMode};

impl Step<'_, '_> {
    /// Whether all the lanes that `op` needs are executing it. If not, they may yet arrive.
    #[inline]
    pub fn has_met(&self, op: &Op, path: u32) -> Result<bool> {
        let needed = match op {
            Op::WarpSync { members }
            | Op::Reduce { members, .. }
            | Op::Shuffle(Shuffle { members, .. }) => self.members(*members)?,
            Op::Barrier(Barrier { aligned: false, .. })
            | Op::ClusterArrive { aligned: false, .. }
            | Op::ClusterWait { aligned: false } => self.warp.live,
            Op::Barrier(_) | Op::ClusterArrive { .. } | Op::ClusterWait { .. } => self.warp.present,
            Op::LoadMatrix(_)
            | Op::StoreMatrix(_)
            | Op::Mma(_)
            | Op::Wgmma(_)
            | Op::SetRegisters { .. }
            | Op::WgmmaFence
            | Op::WgmmaCommit
            | Op::WgmmaWait { .. } => u32::MAX,
            _ => return Ok(true),
        };
        let missing = needed & !self.lanes;
        let (lost, why) = match (missing & !self.warp.live, missing & path) {
            (0, 0) => return Ok(missing == 0),
            (0, guarded) => (guarded, "their guard is false"),
            (gone, _) => (gone, "they have exited, or the block does not have them"),
        };
        let message = format!("the instruction needs lanes {lost:#010x} of the warp, but {why}");
        Err(Stop::new(Divergence, message))
    }

    /// The live lanes that the executing lanes name in their member masks.
    fn members(&self, reg: Reg) -> Result<u32> {
        let masks = self.warp.registers.read_defined(reg, self.lanes, 32, "the member mask")?;
        let mut all = 0;
        for lane in ones(self.lanes) {
            let mask = masks[lane] as u32;
            if mask >> lane & 1 == 0 {
                let message = format!("the member mask {mask:#010x} leaves out its own lane");
                return Err(Stop::new(Divergence, message).lane(lane));
            }
            all |= mask;
        }
        Ok(all & self.warp.live)
    }

    /// The executing lanes, in the groups that their member masks make.
    fn groups(&self, members: Reg) -> impl Iterator<Item = u32> + use<> {
        let (masks, mut rest) = (*self.warp.registers.peek(members), self.lanes);
        std::iter::from_fn(move || {
            let group = masks[ones(rest).next()?] as u32 & rest;
            rest &= !group;
            Some(group)
        })
    }

    pub fn synchronise_warp(&mut self, members: Reg) {
        for group in self.groups(members) {
            if group == self.warp.live {
                self.block.order.synchronise_warp(self.warp.index);
            } else {
                self.block.order.synchronise_lanes(self.warp.index, group);
            }
        }
    }

    pub fn shuffle(&mut self, shuffle: Shuffle) -> Result<()> {
        let (registers, lanes) = (&self.warp.registers, self.lanes);
        let sources = registers.read(shuffle.src)?;
        let selectors = registers.read_defined(shuffle.lane, lanes, 5, "the lane to read")?;
        let clamps = registers.read_defined(shuffle.clamp, lanes, 13, "the clamp")?;
        let masks = registers.peek(shuffle.members);
        let (mut values, mut in_range, mut taint) = ([0; 32], [0; 32], None);
        for lane in ones(lanes) {
            let (own, selector) = (lane as i32, selectors[lane] as i32 & 31);
            let (clamp, segment) = (clamps[lane] as i32 & 31, (clamps[lane] >> 8) as i32 & 31);
            let bound = own & segment | clamp & !segment;
            let wanted = match shuffle.mode {
                ShuffleMode::Up => own - selector,
                ShuffleMode::Down => own + selector,
                ShuffleMode::Butterfly => own ^ selector,
                ShuffleMode::Index => own & segment | selector & !segment,
            };
            let is_up = matches!(shuffle.mode, ShuffleMode::Up);
            let valid = if is_up { wanted >= bound } else { wanted <= bound };
            let from = if valid { wanted as usize } else { lane };
            (values[lane], in_range[lane]) = (sources[from], valid.into());
            if (masks[lane] as u32 & lanes) >> from & 1 == 0 {
                Taint::add(&mut taint, lane, u64::MAX, Origin::Shuffle { pc: self.pc });
            } else if let bits @ 1.. = registers.undefined_bits(shuffle.src, from) {
                Taint::add(&mut taint, lane, bits, registers.origin(shuffle.src));
            }
        }
        self.write(shuffle.dst, &values, taint.as_deref())?;
        shuffle.in_range.map_or(Ok(()), |dst| self.write(dst, &in_range, None))
    }

    pub fn reduce(&mut self, dst: Reg, src: Reg, members: Reg, reduction: Reduction) -> Result<()> {
        let registers = &self.warp.registers;
        let sources = registers.read(src)?;
        let (mut values, mut taint) = ([0; 32], None);
        for group in self.groups(members) {
            let inputs = || ones(group).map(|lane| sources[lane]);
            let result = match reduction {
                Reduction::Add => inputs().reduce(u64::wrapping_add),
                Reduction::Min(int) => inputs().reduce(|a, b| int.min(a, b)),
                Reduction::Max(int) => inputs().reduce(|a, b| int.max(a, b)),
                Reduction::And => inputs().reduce(|a, b| a & b),
                Reduction::Or => inputs().reduce(|a, b| a | b),
                Reduction::Xor => inputs().reduce(|a, b| a ^ b),
                Reduction::Uniform => Some((inputs().min() == inputs().max()).into()),
                Reduction::Ballot => Some(ones(group).map(|lane| sources[lane] << lane).sum()),
                Reduction::Leader => inputs().next(),
            };
            let undefined = match (reduction, registers.undefined_lanes(src, group)) {
                (Reduction::Ballot, lanes) | (_, lanes @ 0) => lanes.into(),
                _ => u64::MAX,
            };
            for lane in ones(group) {
                values[lane] = result.unwrap_or_default();
                if undefined != 0 {
                    Taint::add(&mut taint, lane, undefined, registers.origin(src));
                }
            }
        }
        self.write(dst, &values, taint.as_deref())
    }
}
