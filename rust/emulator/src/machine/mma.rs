//! Matrix products, and how their operands lie in the lanes of a warp.
//!
//! The layouts are those of the PTX manual's "Matrix Fragments" sections. All shapes follow one
//! scheme: a lane belongs to a *group* (`lane / 4`), which picks a row of A and D and a column of B,
//! and its place in the group (`lane % 4`) picks a run of elements along the other axis.

use super::registers::{Origin, Registers, Taint};
use super::step::Step;
use super::stop::Result;
use crate::program::{Lanes, Mma, Product, Reg};
use crate::softfloat::{Format, Rounding};
use crate::types::{Type, ones};

#[derive(Clone, Copy)]
pub enum Role {
    A,
    B,
    Accumulator,
}

/// How many elements a register holds.
fn packing(ty: Type) -> usize {
    (4 / ty.bytes()).max(1)
}

impl Role {
    /// The row and the column of element `slot` of a lane's register number `register`.
    #[inline(always)]
    fn position(self, packing: usize, lane: usize, register: usize, slot: usize) -> (usize, usize) {
        let (group, member) = (lane / 4, lane % 4);
        match self {
            Self::A => (group + 8 * (register % 2), (4 * (register / 2) + member) * packing + slot),
            Self::B => ((4 * register + member) * packing + slot, group),
            Self::Accumulator => {
                let index = register * packing + slot;
                (group + 8 * (index / 2 % 2), 8 * (index / 4) + 2 * member + index % 2)
            }
        }
    }
}

/// The values of the elements in the low bits. Every element type fits an `f64` exactly.
#[inline]
pub fn element_values<const N: usize>(ty: Type, bits: [u64; N]) -> [f64; N] {
    // The common formats get loops of their own, with no choice inside.
    match ty {
        Type::F32 => bits.map(|bits| Format::F32.decode(bits)),
        Type::Float(Format::F16) => bits.map(|bits| Format::F16.decode(bits)),
        Type::Float(format) => bits.map(|bits| format.decode(bits)),
        _ => bits.map(|bits| ty.int().extend(bits) as i64 as f64),
    }
}

pub struct Matrix {
    columns: usize,
    values: Vec<f64>,
    /// Empty while every element is defined.
    undefined: Vec<Option<Origin>>,
}

impl Matrix {
    pub fn zeros(rows: usize, columns: usize) -> Self {
        Self { columns, values: vec![0.0; rows * columns], undefined: Vec::new() }
    }

    #[inline]
    pub fn set(&mut self, (row, column): (usize, usize), value: f64) {
        self.values[row * self.columns + column] = value;
    }

    pub fn taint(&mut self, (row, column): (usize, usize), origin: Origin) {
        self.undefined.resize(self.values.len(), None);
        self.undefined[row * self.columns + column] = Some(origin);
    }

    #[inline]
    fn origin(&self, (row, column): (usize, usize)) -> Option<Origin> {
        *self.undefined.get(row * self.columns + column)?
    }

    pub fn negate(&mut self) {
        self.values.iter_mut().for_each(|value| *value = -*value);
    }

    /// Collects an operand from the lanes, without checking that its registers may be read.
    pub fn gather(registers: &Registers<'_>, regs: &[Reg], product: Product, role: Role) -> Self {
        let Product { m, n, k, .. } = product;
        let (mut matrix, ty) = match role {
            Role::A => (Self::zeros(m, k), product.a),
            Role::B => (Self::zeros(k, n), product.b),
            Role::Accumulator => (Self::zeros(m, n), product.c),
        };
        let (packing, element) = (packing(ty), ty.int());
        for (register, &reg) in regs.iter().enumerate() {
            for slot in 0..packing {
                let shift = slot as u32 * element.bits;
                let position = |lane| role.position(packing, lane, register, slot);
                let values = element_values(ty, registers.peek(reg).map(|bits| bits >> shift));
                (0..32).for_each(|lane| matrix.set(position(lane), values[lane]));
                for lane in ones(registers.undefined_lanes(reg, u32::MAX)) {
                    if registers.undefined_bits(reg, lane) >> shift & element.mask != 0 {
                        matrix.taint(position(lane), registers.origin(reg));
                    }
                }
            }
        }
        matrix
    }

    /// What the lanes hold in register number `register` of the result.
    pub fn fragment(&self, product: Product, register: usize) -> (Lanes, Option<Box<Taint>>) {
        let (packing, element) = (packing(product.d), product.d.int());
        let (mut values, mut taint) = ([0; 32], None);
        for slot in 0..packing {
            let shift = slot as u32 * element.bits;
            for (lane, packed) in values.iter_mut().enumerate() {
                let (row, column) = Role::Accumulator.position(packing, lane, register, slot);
                let value = self.values[row * self.columns + column];
                *packed |= match product.d {
                    Type::Float(format) => format.encode(value, Rounding::NearestEven) << shift,
                    _ if product.saturates => value as i32 as u64,
                    _ => value as i64 as u64,
                };
                if let Some(origin) = self.origin((row, column)) {
                    Taint::add(&mut taint, lane, element.mask << shift, origin);
                }
            }
        }
        (values, taint)
    }

    /// Adds `a * b`. Products of narrow types are exact, and their sum is rounded only at the end.
    pub fn accumulate(&mut self, product: Product, a: &Self, b: &Self) {
        let Product { m, n, k, .. } = product;
        for (sums, factors) in self.values.chunks_exact_mut(n).zip(a.values.chunks_exact(k)) {
            for (&factor, row) in factors.iter().zip(b.values.chunks_exact(n)) {
                let terms = sums.iter_mut().zip(row);
                if product.a == Type::F64 {
                    terms.for_each(|(sum, &other)| *sum = factor.mul_add(other, *sum));
                } else {
                    terms.for_each(|(sum, &other)| *sum += factor * other);
                }
            }
        }
        if a.undefined.is_empty() && b.undefined.is_empty() {
            return;
        }
        for row in 0..m {
            if let Some(origin) = (0..k).find_map(|inner| a.origin((row, inner))) {
                (0..n).for_each(|column| self.taint((row, column), origin));
            }
        }
        for column in 0..n {
            if let Some(origin) = (0..k).find_map(|inner| b.origin((inner, column))) {
                (0..m).for_each(|row| self.taint((row, column), origin));
            }
        }
    }
}

impl Step<'_, '_> {
    pub fn mma(&mut self, mma: &Mma) -> Result<()> {
        let (registers, product) = (&self.warp.registers, mma.product);
        mma.a
            .iter()
            .chain(&mma.b)
            .chain(&mma.c)
            .try_for_each(|&reg| registers.read(reg).map(drop))?;
        let a = Matrix::gather(registers, &mma.a, product, Role::A);
        let b = Matrix::gather(registers, &mma.b, product, Role::B);
        let mut sums = Matrix::gather(registers, &mma.c, product, Role::Accumulator);
        sums.accumulate(product, &a, &b);
        mma.d.iter().enumerate().try_for_each(|(register, &reg)| {
            let (values, taint) = sums.fragment(product, register);
            self.write(reg, &values, taint.as_deref())
        })
    }
}
