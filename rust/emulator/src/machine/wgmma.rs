//! `wgmma`: matrix descriptors, and what an unfinished product owns.
//!
//! Each warp computes its 16 rows as it issues the instruction. Until it waits, it owns the shared
//! memory that it read and the registers that it named, so no program that passes the checks can
//! tell when the product really ran.

use std::collections::VecDeque;

use super::history::Who;
use super::memory::{Place, Request};
use super::mma::{Matrix, Role, decode_elements};
use super::registers::{Origin, Ticket};
use super::step::Step;
use super::stop::{Result, Stop};
use crate::FaultKind::{BadOperand, Divergence, MissingFence};
use crate::program::{Described, Product, Reg, Space, Wgmma, WgmmaA};
use crate::tensor_map::swizzled;

/// A matrix descriptor, as the PTX manual's "Shared Memory Matrix Layout" defines it.
///
/// A matrix is made of atoms of 8 rows, each `row_bytes` long. A row runs along the major axis.
#[derive(Clone, Copy)]
struct Descriptor {
    start: u64,
    leading: u64,
    stride: u64,
    /// 16 without swizzling.
    row_bytes: u64,
}

impl Descriptor {
    fn decode(bits: u64) -> Result<Self> {
        const FIELDS: u64 = 0x3fff | 0x3fff << 16 | 0x3fff << 32 | 3 << 62;
        if bits & !FIELDS != 0 {
            let what = match bits >> 49 & 7 {
                0 => "sets reserved bits",
                _ => "has a base offset, which the emulator does not model",
            };
            return Err(Stop::new(BadOperand, format!("the descriptor {bits:#018x} {what}")));
        }
        let [start, leading, stride] = [0, 16, 32].map(|at| (bits >> at & 0x3fff) << 4);
        Ok(Self { start, leading, stride, row_bytes: [16, 128, 64, 32][(bits >> 62) as usize] })
    }

    /// The address of the 16 bytes that are `byte` along the major axis, at `index` of the other.
    fn address(self, transposed: bool, index: u64, byte: u64) -> u64 {
        // Only an MN-major matrix without swizzling has the two offsets the other way round.
        let (along_major, along_minor) = match (transposed, self.row_bytes) {
            (true, 16) => (self.stride, self.leading),
            _ => (self.leading, self.stride),
        };
        let atom = index / 8 * along_minor + byte / self.row_bytes * along_major;
        let plain = self.start + atom + index % 8 * self.row_bytes + byte % self.row_bytes;
        swizzled(plain, self.row_bytes)
    }
}

struct Pending {
    ticket: Ticket,
    product: Product,
    /// How many groups the warp had committed before it.
    group: u32,
    /// The 16-byte pieces of shared memory that it reads.
    pieces: Vec<Place>,
}

#[derive(Default)]
struct Queue {
    pending: VecDeque<Pending>,
    issued: u32,
    committed: u32,
}

/// One `wgmma` as the first warp of its warpgroup issued it.
#[derive(Clone, Copy)]
struct Issue {
    pc: u32,
    warp: usize,
    descriptors: [u64; 2],
}

#[derive(Default)]
pub struct Products {
    warps: Vec<Queue>,
    warpgroups: Vec<Vec<Issue>>,
}

impl Products {
    pub fn new(warps: usize) -> Self {
        let warpgroups = vec![Vec::new(); warps / 4];
        Self { warps: (0..warps).map(|_| Queue::default()).collect(), warpgroups }
    }

    pub fn commit(&mut self, warp: usize) {
        self.warps[warp].committed += 1;
    }

    /// The instruction and a thread of an unfinished product that reads `place`.
    pub fn reader_of(&self, place: Place) -> Option<(u32, usize)> {
        let reads = |pending: &&Pending| {
            pending.pieces.iter().any(|piece| piece.address / 16 == place.address / 16)
        };
        self.warps.iter().enumerate().find_map(|(warp, queue)| {
            queue.pending.iter().find(reads).map(|pending| (pending.ticket.pc, 32 * warp))
        })
    }

    /// Numbers a `wgmma`, which must be the one that the rest of the warpgroup issues.
    fn issue(&mut self, issue: Issue) -> Result<Ticket> {
        let Some(issues) = self.warpgroups.get_mut(issue.warp / 4) else {
            return Err(Stop::new(Divergence, "a wgmma needs all four warps of a warpgroup"));
        };
        let issued = &mut self.warps[issue.warp].issued;
        match issues.get(*issued as usize) {
            None => issues.push(issue),
            Some(first) if (first.pc, first.descriptors) == (issue.pc, issue.descriptors) => {}
            Some(first) => {
                let mut message = "the warps of a warpgroup issue different wgmmas".to_owned();
                if first.pc == issue.pc {
                    let (ours, theirs) = (issue.descriptors, first.descriptors);
                    message +=
                        &format!(": the descriptors of A and B are {ours:x?} and {theirs:x?}");
                }
                let stop = Stop::new(Divergence, message);
                return Err(stop.related("the other warp", first.pc, Some(32 * first.warp)));
            }
        }
        *issued += 1;
        Ok(Ticket { number: *issued, pc: issue.pc })
    }

    /// Checks, at the end of a block, that no warp left out a `wgmma` of its warpgroup.
    pub fn check_finished(&self) -> Result<()> {
        for (warp, queue) in self.warps.iter().enumerate() {
            let issues = self.warpgroups.get(warp / 4);
            if let Some(missed) = issues.and_then(|issues| issues.get(queue.issued as usize)) {
                let message = format!("warp {warp} never issued this wgmma of its warpgroup");
                return Err(Stop::new(Divergence, message).at(missed.pc, missed.warp, 1));
            }
        }
        Ok(())
    }
}

impl Step<'_, '_> {
    pub fn wgmma(&mut self, wgmma: &Wgmma) -> Result<()> {
        let (product, warp) = (wgmma.product, self.warp.index);
        let uniform = |reg, bits, what| self.warp.registers.read_uniform(reg, u32::MAX, bits, what);
        let accumulates = uniform(wgmma.accumulates, 1, "scale-d")? == 1;
        let b_bits = uniform(wgmma.b.descriptor, 64, "the descriptor of B")?;
        let (a_bits, a_regs) = match &wgmma.a {
            WgmmaA::Shared(a) => (uniform(a.descriptor, 64, "the descriptor of A")?, &[][..]),
            WgmmaA::Registers(regs) => (0, &regs[..]),
        };
        self.check_registers(wgmma, a_regs)?;
        let issue = Issue { pc: self.pc, warp, descriptors: [a_bits, b_bits] };
        let ticket = self.block.products.issue(issue)?;

        let mut pieces = Vec::with_capacity(2 * (product.m + product.n));
        let mut a = match wgmma.a {
            WgmmaA::Shared(a) => self.borrow(a, a_bits, product, Role::A, &mut pieces)?,
            WgmmaA::Registers(_) => Matrix::gather(&self.warp.registers, a_regs, product, Role::A),
        };
        if wgmma.negated {
            a.negate();
        }
        let b = self.borrow(wgmma.b, b_bits, product, Role::B, &mut pieces)?;
        let registers = &mut self.warp.registers;
        let mut sums = match accumulates {
            true => Matrix::gather(registers, &wgmma.d, product, Role::Accumulator),
            false => Matrix::zeros(product.m, product.n),
        };
        sums.accumulate(product, &a, &b);
        for (register, &reg) in wgmma.d.iter().enumerate() {
            let (values, taint) = sums.fragment(product, register);
            registers.assign(reg, u32::MAX, &values, taint.as_deref());
            let state = registers.state_mut(reg);
            (state.result_of, state.named_by, state.epoch) = (ticket, ticket, 0);
        }
        a_regs.iter().for_each(|&reg| registers.state_mut(reg).named_by = ticket);
        let queue = &mut self.block.products.warps[warp];
        queue.pending.push_back(Pending { ticket, product, group: queue.committed, pieces });
        Ok(())
    }

    /// The rules of the manual's `wgmma.fence`: one comes first of all, and one lies between any
    /// other write of an operand and the product. Only products of one shape may be chained.
    fn check_registers(&self, wgmma: &Wgmma, a_regs: &[Reg]) -> Result<()> {
        let registers = &self.warp.registers;
        if registers.epoch == 1 {
            return Err(Stop::new(MissingFence, "no wgmma.fence comes before the first wgmma"));
        }
        let pending = &self.block.products.warps[self.warp.index].pending;
        for &reg in &wgmma.d {
            let number = registers.state(reg).result_of.number;
            let earlier = pending.iter().find(|pending| pending.ticket.number == number);
            let shape = |product: Product| (product.n, product.k, product.d);
            if earlier.is_some_and(|earlier| shape(earlier.product) != shape(wgmma.product)) {
                registers.read(reg)?;
            }
        }
        a_regs.iter().try_for_each(|&reg| registers.read(reg).map(drop))?;
        let mut operands = wgmma.d.iter().chain(a_regs);
        let Some(&late) = operands.find(|&&reg| registers.state(reg).epoch == registers.epoch)
        else {
            return Ok(());
        };
        let message = format!(
            "{} was computed after the last wgmma.fence; the fence must follow every write of the \
             accumulators and of A",
            registers.name(late)
        );
        let computed_at = registers.state(late).computed_at;
        Err(Stop::new(MissingFence, message).related("the write", computed_at, None))
    }

    /// Reads this warp's rows of A, or all of B, and keeps the bytes from being overwritten.
    fn borrow(
        &mut self,
        Described { transposed, .. }: Described,
        descriptor: u64,
        product: Product,
        role: Role,
        pieces: &mut Vec<Place>,
    ) -> Result<Matrix> {
        let (descriptor, k) = (Descriptor::decode(descriptor)?, product.k);
        let is_a = matches!(role, Role::A);
        // `outer` runs along M or N.
        let (mut matrix, ty, first, count) = match is_a {
            true => (Matrix::zeros(product.m, k), product.a, 16 * (self.warp.index % 4), product.m),
            false => (Matrix::zeros(k, product.n), product.b, 0, product.n),
        };
        let (majors, minors) =
            if transposed { (first..first + count, 0..k) } else { (0..k, first..first + count) };
        let (who, element) =
            (Who { whole_warp: true, is_async: true, ..self.who(0, false) }, ty.int());
        let (bytes, run) = (ty.bytes(), 16 / ty.bytes());
        for minor in minors {
            for major in majors.clone().step_by(run) {
                let address = descriptor.address(transposed, minor as u64, (major * bytes) as u64);
                let place = self.locate(Request::read(Space::Shared, 16), address, 0)?;
                self.block.check_read(who, place, 16, |cell, actor| {
                    cell.begin_borrow(actor).and_then(|()| cell.check_fenced(actor, false))
                })?;
                pieces.push(place);
                let data = self.block.memory.read(place, 16);
                let position = |slot| {
                    let (outer, inner) =
                        if transposed { (major + slot, minor) } else { (minor, major + slot) };
                    if is_a { (outer - first, inner) } else { (inner, outer) }
                };
                let part = |bits: u128, slot| {
                    let (half, shift) = (slot * bytes / 8, 8 * (slot * bytes % 8));
                    [bits as u64, (bits >> 64) as u64][half % 2] >> shift & element.mask
                };
                let (mut bits, mut values) = ([0; 16], [0.0; 16]);
                (0..run).for_each(|slot| bits[slot] = part(data.bits, slot));
                decode_elements(ty, &bits[..run], &mut values);
                matrix.set_run(position(0), is_a != transposed, &values[..run]);
                if data.undefined != 0 {
                    for slot in (0..run).filter(|&slot| part(data.undefined, slot) != 0) {
                        matrix.taint(position(slot), Origin::Load { pc: self.pc, place });
                    }
                }
            }
        }
        Ok(matrix)
    }

    /// Finishes the warp's committed groups, but for the latest `allowed`.
    pub fn wait_for_products(&mut self, allowed: u32) -> Result<()> {
        loop {
            let Queue { pending, committed, .. } = &mut self.block.products.warps[self.warp.index];
            let Some(done) = pending.pop_front_if(|first| *committed - first.group > allowed)
            else {
                return Ok(());
            };
            self.warp.registers.finished = done.ticket.number;
            let who =
                Who { pc: done.ticket.pc, whole_warp: true, is_async: true, ..self.who(0, false) };
            for piece in done.pieces {
                self.block
                    .check_read(who, piece, 16, |cell, actor| cell.end_borrow(actor, None))?;
            }
        }
    }
}
