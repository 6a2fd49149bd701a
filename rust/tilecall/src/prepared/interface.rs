//! What a launch gives a prepared kernel: arrays and numbers, each with a name.
//!
//! A launch's numbers are kept in *slots*. The named ones come first. Then each array that has a
//! shape has a slot for each length, and one for each stride.

use tilecall_frontend::Constant;

use super::formula::Formula;
use super::tracer::Strides;
use crate::{DType, Error, Padding, Result};

pub struct Interface {
    /// The call's, for messages.
    pub name: String,
    pub numbers: Vec<Number>,
    pub arrays: Vec<DeclaredArray>,
    pub slots: usize,
}

pub struct Number {
    pub name: String,
    pub kind: Kind,
    /// The type that it was declared with.
    pub dtype: Option<DType>,
}

/// A slot holds an integer as it is, a float as the bits of an `f64`, and a bool as 1 or 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Integer,
    Float,
    Bool,
}

impl Kind {
    pub fn constant(self, slot: i128) -> Constant {
        match self {
            Self::Integer => Constant::Int(slot),
            Self::Float => Constant::Float(f64::from_bits(slot as u64)),
            Self::Bool => Constant::Bool(slot != 0),
        }
    }

    /// `None` for a value of another kind. As in Python, an integer will do for a float.
    #[inline]
    pub fn slot(self, value: &Constant) -> Option<i128> {
        const INTEGERS: std::ops::RangeInclusive<i128> = i64::MIN as i128..=u64::MAX as i128;
        match (self, value) {
            (Self::Integer, &Constant::Int(value)) if INTEGERS.contains(&value) => Some(value),
            (Self::Float, &Constant::Float(value)) => Some(value.to_bits().into()),
            (Self::Float, &Constant::Int(value)) => Some((value as f64).to_bits().into()),
            (Self::Bool, &Constant::Bool(value)) => Some(value.into()),
            (Self::Bool, &Constant::Int(value @ (0 | 1))) => Some(value),
            _ => None,
        }
    }
}

#[derive(Clone)]
pub struct DeclaredArray {
    pub name: String,
    pub dtype: DType,
    pub role: Role,
    pub is_zeroed: bool,
    /// Present if the array is passed as a tensor descriptor.
    pub padding: Option<Padding>,
    pub shape: Option<Vec<Formula>>,
    /// The slot of its first length.
    pub first_slot: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Input,
    Output,
    InPlace,
}

impl DeclaredArray {
    pub fn is_input(&self) -> bool {
        self.role != Role::Output
    }

    pub fn is_output(&self) -> bool {
        self.role != Role::Input
    }

    pub fn require_shape(&self) -> Result<()> {
        let refusal = || Error::invalid(format!("`{}` needs a shape", self.name));
        self.shape.as_ref().map(drop).ok_or_else(refusal)
    }

    /// None for an array with no shape.
    #[inline]
    pub fn lengths(&self) -> &[Formula] {
        self.shape.as_deref().unwrap_or_default()
    }

    #[inline]
    pub fn stride_slot(&self, axis: usize) -> usize {
        self.first_slot + self.lengths().len() + axis
    }

    pub fn stride(&self, axis: usize, strides: Strides) -> Formula {
        match strides {
            Strides::Any => Formula::Slot(self.stride_slot(axis)),
            Strides::Dense => Formula::product(&self.lengths()[axis + 1..]),
        }
    }

    /// Its lengths and its strides, once a launch has settled them.
    #[inline]
    pub fn layout<'a>(&self, slots: &'a [i128]) -> (&'a [i128], &'a [i128]) {
        let rank = self.lengths().len();
        slots[self.first_slot..][..2 * rank].split_at(rank)
    }
}

impl Interface {
    pub fn inputs(&self) -> impl Iterator<Item = &DeclaredArray> {
        self.arrays.iter().filter(|array| array.is_input())
    }

    pub fn outputs(&self) -> impl Iterator<Item = &DeclaredArray> {
        self.arrays.iter().filter(|array| array.is_output())
    }

    /// A formula as Python would write it.
    pub fn text(&self, formula: &Formula) -> String {
        formula.text(&|slot| match self.numbers.get(slot) {
            Some(number) => number.name.clone(),
            None => {
                let mut shaped = self.arrays.iter().filter(|it| !it.lengths().is_empty());
                let array = shaped.rfind(|it| it.first_slot <= slot).expect("it is a stride");
                format!("{}.stride({})", array.name, slot - array.stride_slot(0))
            }
        })
    }
}
