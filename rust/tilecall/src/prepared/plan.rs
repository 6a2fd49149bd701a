//! How one configuration is launched, for all the numbers that pass some guards.

use std::hash::{DefaultHasher, Hash, Hasher};

use smallvec::SmallVec;
use tilecall_frontend::Number;
use tilecall_ir::DType;
use tilecall_runtime::policy::{Fields, Term};
use tilecall_runtime::{Arg, Buffer, Candidate, Shortcuts};

use super::formula::Formula;
use crate::Error;
use crate::call::Bucket;
use crate::resolve::bucketed;

pub type Arguments = SmallVec<[Arg; 32]>;
pub type KeyNumbers = SmallVec<[i128; 16]>;

pub struct Plan {
    /// Each formula must have that value.
    pub guards: Vec<(Formula, i128)>,
    /// Only the first of several configurations has one.
    pub key: Key,
    /// The error rules out this configuration alone.
    pub recipe: Result<Recipe, Error>,
}

pub struct Recipe {
    /// As it is for the launch that the plan was made from.
    pub candidate: Candidate,
    /// One for each of the program's parameters.
    pub sources: Vec<ArgumentSource>,
    pub grid: Option<Vec<Formula>>,
    /// The slots of the strides that the kernel is told. Any other must be that of a dense array.
    pub strides: Vec<usize>,
    pub shortcuts: Shortcuts,
}

pub enum ArgumentSource {
    Fixed(u64),
    /// A position among the signature's arrays.
    Array(usize),
    /// The type must hold it.
    Integer(Formula, DType),
    /// The type must be the one that Python would give it.
    Untyped(Formula, DType),
    /// A slot.
    Float(usize, DType),
}

impl Plan {
    #[inline]
    pub fn passes_guards(&self, slots: &[i128]) -> bool {
        self.guards.iter().all(|(formula, value)| formula.evaluate(slots) == Some(*value))
    }

    /// Whether this plan serves a launch. If so, `args` gets the launch's arguments.
    pub fn bind(&self, slots: &[i128], buffers: &[Buffer], args: &mut Arguments) -> bool {
        args.clear();
        if !self.passes_guards(slots) {
            return false;
        }
        for source in self.recipe.as_ref().map_or(&[][..], |recipe| &recipe.sources) {
            if source.push(slots, buffers, args).is_none() {
                return false;
            }
        }
        true
    }
}

impl ArgumentSource {
    /// Nothing if the launch's number does not suit it.
    #[inline]
    fn push(&self, slots: &[i128], buffers: &[Buffer], args: &mut Arguments) -> Option<()> {
        let bits = match *self {
            Self::Fixed(bits) => bits,
            Self::Array(position) => {
                args.push(Arg::Buffer(buffers[position]));
                return Some(());
            }
            Self::Integer(ref formula, DType::I32) | Self::Untyped(ref formula, DType::I32) => {
                i32::try_from(formula.evaluate(slots)?).ok()?.cast_unsigned().into()
            }
            Self::Integer(ref formula, dtype) => {
                Number::from_int(formula.evaluate(slots)?, Some(dtype)).ok()?.bits
            }
            Self::Untyped(ref formula, dtype) => {
                let number = Number::from_int(formula.evaluate(slots)?, None).ok()?;
                (number.dtype == dtype).then_some(number.bits)?
            }
            Self::Float(slot, dtype) => {
                Number::from_float(f64::from_bits(slots[slot] as u64), Some(dtype)).ok()?.bits
            }
        };
        args.push(Arg::Scalar(bits));
        Some(())
    }
}

/// A tuning key, some of whose numbers vary.
#[derive(Default)]
pub struct Key {
    fields: Fields,
    varying: Vec<Varying>,
    /// Of the text that does not vary.
    hash: u64,
}

/// An integer of a key, or the lengths of an array.
pub struct Varying {
    /// A position among the key's fields.
    pub field: usize,
    pub formulas: Vec<Formula>,
    pub bucket: Option<Bucket>,
}

impl Key {
    pub fn new(fields: Fields, varying: Vec<Varying>) -> Self {
        let (key, mut hasher) = (Self { fields, varying, hash: 0 }, DefaultHasher::new());
        key.text_with(|_, _| String::new()).hash(&mut hasher);
        Self { hash: hasher.finish(), ..key }
    }

    /// Equal for launches whose [`Self::text`] is equal.
    pub fn numbers(&self, slots: &[i128], numbers: &mut KeyNumbers) {
        numbers.push(self.hash.into());
        for varying in &self.varying {
            varying.formulas.iter().for_each(|it| numbers.push(varying.value(it, slots)));
        }
    }

    pub fn text(&self, slots: &[i128]) -> String {
        self.text_with(|varying, formula| varying.value(formula, slots).to_string())
    }

    pub fn text_with(&self, number: impl Fn(&Varying, &Formula) -> String) -> String {
        let mut fields = self.fields.clone();
        for varying in &self.varying {
            let numbers = varying.formulas.iter().map(|formula| number(varying, formula));
            match &mut fields.0[varying.field].1 {
                Term::Array { shape, .. } => *shape = numbers.collect(),
                term => *term = Term::Atom(numbers.collect()),
            }
        }
        fields.to_string()
    }
}

impl Varying {
    /// A formula that has no value fails the launch anyway.
    #[inline]
    pub fn value(&self, formula: &Formula, slots: &[i128]) -> i128 {
        let value = formula.evaluate(slots).unwrap_or_default();
        self.bucket.as_ref().map_or(value, |bucket| bucketed(bucket, value))
    }
}
