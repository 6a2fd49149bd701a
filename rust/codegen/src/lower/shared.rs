//! Shared memory: where buffers go, and moving tiles in and out of them.

use std::ops::Range;

use tilecall_ir::{DType, Value};

use super::sync::Kind;
use super::tiles::Tile;
use super::words::Words;
use super::{Lowering, SHARED_ALIGNMENT};
use crate::Target;
use crate::layout::{
    BitMatrix, Direction, Instruction, Layout, SharedLayout, Transfer, VECTOR_BYTES, subsets,
};
use crate::llvm::{Effects, Val, operands};

/// A buffer up to this size takes fresh space if reusing the old would cost a barrier.
const SMALL_BYTES: u32 = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Buffer {
    pub start: u32,
    pub bytes: u32,
}

impl Buffer {
    pub fn range(&self) -> Range<u32> {
        self.start..self.start.saturating_add(self.bytes)
    }
}

#[derive(Default)]
pub struct Allocator {
    live: Vec<Buffer>,
    pub peak: u32,
}

impl Allocator {
    /// The most that can be had without raising the peak.
    pub fn largest_gap(&self) -> u32 {
        let end = self.live.iter().map(|buffer| buffer.range().end).max().unwrap_or(0);
        self.peak.saturating_sub(end.next_multiple_of(SHARED_ALIGNMENT))
    }
}

#[derive(Clone, Copy)]
pub struct SharedTile<'c> {
    pub address: Val<'c>,
    pub layout: SharedLayout,
    /// Absent where the accesses are ordered by other means, as in a pipeline's slots.
    pub buffer: Option<Buffer>,
}

impl SharedTile<'_> {
    pub fn viewed(&self, map: &BitMatrix) -> Self {
        Self { layout: self.layout.viewed(map), ..*self }
    }
}

/// A run-time address, and a constant that the instruction adds to it.
pub type Address<'c> = (Val<'c>, u32);

pub fn alignment_for(bytes: u32) -> u32 {
    bytes.clamp(VECTOR_BYTES, SHARED_ALIGNMENT).next_power_of_two()
}

impl<'c> Lowering<'_, 'c> {
    /// Takes the first gap that fits.
    pub(super) fn allocate(&mut self, bytes: u32) -> Buffer {
        let mut taken: Vec<Range<u32>> = self.allocator.live.iter().map(Buffer::range).collect();
        if bytes <= SMALL_BYTES {
            taken.extend(
                self.hazards
                    .pending
                    .shared_ranges()
                    .filter(|range| range.len() as u32 <= SMALL_BYTES),
            );
        }
        taken.sort_by_key(|range| range.start);
        let mut buffer = Buffer { start: 0, bytes };
        for range in taken {
            if range.start < buffer.range().end {
                buffer.start = buffer.start.max(range.end.next_multiple_of(alignment_for(bytes)));
            }
        }
        self.allocator.peak = self.allocator.peak.max(buffer.range().end);
        self.allocator.live.push(buffer);
        buffer
    }

    pub(super) fn release(&mut self, buffer: Buffer) {
        self.allocator.live.retain(|live| *live != buffer);
        self.after_shared_reads(buffer.range());
    }

    pub(super) fn allocate_tile(&mut self, layout: SharedLayout) -> SharedTile<'c> {
        let buffer = self.allocate(layout.bytes());
        SharedTile {
            address: self.f.add_const(self.shared_base, buffer.start),
            layout,
            buffer: Some(buffer),
        }
    }

    pub(super) fn release_tile(&mut self, tile: &SharedTile<'c>) {
        tile.buffer.into_iter().for_each(|buffer| self.release(buffer));
    }

    pub(super) fn before_tile(&mut self, tile: &SharedTile<'c>, kind: Kind) {
        tile.buffer.into_iter().for_each(|buffer| self.before_shared(buffer.range(), kind));
    }

    /// Copies a value into a new buffer, where `wgmma` may read it too.
    pub(super) fn stage(&mut self, value: Value, layout: SharedLayout) -> SharedTile<'c> {
        let tile = self.read_anyhow(value);
        let shared = self.allocate_tile(layout);
        self.store_shared(&tile, self.dtype(value), &shared);
        self.fence_for_wgmma();
        shared
    }

    /// The copy of a value that is already in shared memory, if there is one.
    pub(super) fn staged(&self, value: Value) -> Option<SharedTile<'c>> {
        let source = self.cx.views.rearranged(self.kernel, value)?;
        Some(self.shared(source.value)?.viewed(&source.map))
    }

    /// The address of each element that differs from a thread's own by a constant index.
    ///
    /// Offsets combine by XOR, but where their bits are disjoint that is an addition, which the
    /// instruction does for free. So only the swizzled bits cost a register.
    pub(super) fn addresses(
        &self,
        shared: &SharedTile<'c>,
        threads: &BitMatrix,
        moved: Option<(u32, Val<'c>)>,
    ) -> impl Fn(u32) -> Address<'c> {
        let (f, offsets, base) = (&self.f, shared.layout.offsets, shared.address);
        let (mut own, mut varying) =
            (self.thread_image(&threads.then(&offsets)), threads.then(&offsets).support());
        if let Some((bits, index)) = moved {
            let along: BitMatrix =
                offsets.iter().zip(0..).map(|(&at, bit)| at * (bits >> bit & 1)).collect();
            (own, varying) = (f.xor(own, self.image(&along, index)), varying | along.support());
        }
        move |index| {
            let offset = offsets.apply(index);
            (f.add(base, f.xor(own, f.u32(offset & varying))), offset & !varying)
        }
    }

    pub(super) fn store_shared(&mut self, tile: &Tile<'c>, dtype: DType, shared: &SharedTile<'c>) {
        self.before_tile(shared, Kind::Write);
        let stmatrix = self.options.target == Target::Sm90;
        let transfer = Transfer::new(&tile.layout, &shared.layout, Direction::Store { stmatrix });
        let (owns, address_of) =
            (self.owns(&tile.layout), self.addresses(shared, &transfer.addressed, None));
        let count = 1 << transfer.packed.len();
        let name = name("st", &transfer, Words::new(dtype, count as usize));
        for first in subsets(transfer.repeats).map(|first| first | tile.layout.origin) {
            let elements: Vec<Val> =
                (0..count).map(|at| tile.at(first | transfer.packed.apply(at))).collect();
            let (words, (address, offset)) = (self.pack(&elements, dtype), address_of(first));
            let text = format!("{name} [$0+{offset}], {};", operands(1..1 + words.len()));
            self.f.guarded(owns, &text, &[], &[&[address], &words[..]].concat());
        }
    }

    pub(super) fn load_shared(
        &mut self,
        shared: &SharedTile<'c>,
        dtype: DType,
        layout: Layout,
    ) -> Tile<'c> {
        self.load_shared_moved(shared, dtype, layout, None)
    }

    /// Loads a part whose origin is moved by a run-time index, which has only the given bits.
    pub(super) fn load_shared_moved(
        &mut self,
        shared: &SharedTile<'c>,
        dtype: DType,
        layout: Layout,
        moved: Option<(u32, Val<'c>)>,
    ) -> Tile<'c> {
        self.before_tile(shared, Kind::Read);
        let transfer = Transfer::new(&layout, &shared.layout, Direction::Load);
        let address_of = self.addresses(shared, &transfer.addressed, moved);
        let words = Words::new(dtype, 1 << transfer.packed.len());
        let (name, types) = (name("ld", &transfer, words), self.word_types(words));
        let mut regs = vec![self.f.constant(dtype, 0); layout.len()];
        for first in subsets(transfer.repeats).map(|first| first | layout.origin) {
            let (address, offset) = address_of(first);
            let text = format!("{name} {}, [${}+{offset}];", operands(0..words.count), words.count);
            let loaded = self.f.asm(&text, Effects::Ordered, &types, &[address]);
            for (element, at) in self.unpack(&loaded, words).into_iter().zip(0..) {
                regs[layout.register(first | transfer.packed.apply(at))] = element;
            }
        }
        Tile::new(layout, regs)
    }
}

/// `verb` is `ld` or `st`.
fn name(verb: &str, transfer: &Transfer, words: Words) -> String {
    match transfer.instruction {
        Instruction::Vector => format!("{verb}.shared{}", words.suffix()),
        Instruction::Matrix { transposed } => {
            let trans = if transposed { ".trans" } else { "" };
            format!("{verb}matrix.sync.aligned.m8n8.x{}{trans}.shared.b16", words.count)
        }
    }
}
