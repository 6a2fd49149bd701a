//! Runs Python expressions on numbers that record what is done with them.
//!
//! Each number has the value of one launch, and a [`Formula`] for any launch. Arithmetic makes
//! formulas. A test takes its answer from the one launch, and leaves a *guard*: what was found holds
//! for every launch that gives the same answers. `n % 128 == 0 and n > 0` leaves one or two.

use std::any::Any;
use std::sync::{Arc, Mutex, PoisonError};

use tilecall_frontend::{Constant, HostError, HostObject};

use super::formula::{Formula, Operation};
use super::interface::{DeclaredArray, Kind};
use crate::DType;
use crate::array_object::{Layout, array_object};

/// A loop could otherwise make a formula that takes for ever to evaluate.
const MOST_OPERATIONS: usize = 256;

/// Which of a launch's numbers are traced. The others are constants, each with a guard on its value.
#[derive(Clone, Copy, PartialEq)]
pub enum Traces {
    Nothing,
    Integers,
    /// A float can only be passed on.
    IntegersAndFloats,
}

/// Which strides arrays may have.
#[derive(Clone, Copy, PartialEq)]
pub enum Strides {
    Any,
    Dense,
}

pub struct Tracer {
    slots: Vec<i128>,
    traces: Traces,
    notes: Mutex<Notes>,
}

#[derive(Default)]
pub struct Notes {
    /// Each formula must have that value.
    pub guards: Vec<(Formula, i128)>,
    /// The slots of the strides that were asked for.
    pub strides: Vec<usize>,
    /// Something was done to a number that no formula or guard follows.
    is_untraceable: bool,
}

impl Tracer {
    pub fn new(slots: &[i128], traces: Traces) -> Arc<Self> {
        Arc::new(Self { slots: slots.to_vec(), traces, notes: Mutex::default() })
    }

    pub fn take_notes(&self) -> Notes {
        self.note(std::mem::take)
    }

    pub fn is_untraceable(&self) -> bool {
        self.note(|notes| notes.is_untraceable)
    }

    pub fn slot(self: &Arc<Self>, slot: usize, kind: Kind) -> Constant {
        let is_traced = match kind {
            Kind::Integer => self.traces != Traces::Nothing,
            Kind::Float => self.traces == Traces::IntegersAndFloats,
            Kind::Bool => false,
        };
        if is_traced {
            return self.traced(Formula::Slot(slot), kind);
        }
        self.guard(Formula::Slot(slot), self.slots[slot]);
        kind.constant(self.slots[slot])
    }

    /// What Python code sees of an array.
    pub fn array(self: &Arc<Self>, array: &DeclaredArray, strides: Strides) -> Constant {
        array_object(TracedArray { tracer: self.clone(), array: array.clone(), strides })
    }

    /// The value in the launch that is traced.
    pub fn value(&self, constant: &Constant) -> Option<Constant> {
        self.replace(constant, &|_, _| ())
    }

    /// As [`Self::value`], with guards that keep it so.
    pub fn fix(&self, constant: &Constant) -> Option<Constant> {
        self.replace(constant, &|formula, value| self.guard(formula.clone(), value))
    }

    fn replace(&self, constant: &Constant, visit: &dyn Fn(&Formula, i128)) -> Option<Constant> {
        match (constant, formula_of(constant)) {
            (Constant::Tuple(items) | Constant::Sequence(_, items), _) => {
                let items = items.iter().map(|item| self.replace(item, visit));
                items.collect::<Option<_>>().map(|items| constant.with_items(items))
            }
            (_, Some((formula, kind))) => {
                let value = formula.evaluate(&self.slots)?;
                visit(formula, value);
                Some(kind.constant(value))
            }
            _ => Some(constant.clone()),
        }
    }

    fn integer(self: &Arc<Self>, formula: Formula) -> Result<Constant, String> {
        match formula {
            Formula::Number(number) => Ok(Constant::Int(number)),
            _ if self.traces == Traces::Nothing => self.decide(formula).map(Constant::Int),
            _ if formula.operations() > MOST_OPERATIONS => Err("it has too many steps".into()),
            _ => Ok(self.traced(formula, Kind::Integer)),
        }
    }

    fn traced(self: &Arc<Self>, formula: Formula, kind: Kind) -> Constant {
        Constant::Host(Arc::new(Traced { formula, kind, tracer: self.clone() }))
    }

    fn decide(&self, formula: Formula) -> Result<i128, String> {
        let value = formula.evaluate(&self.slots).ok_or("it divides by zero, or is too large")?;
        self.guard(formula, value);
        Ok(value)
    }

    fn holds(&self, comparison: Operation, a: Formula, b: Formula) -> Result<bool, String> {
        Ok(self.decide(Formula::new(comparison, a, b))? != 0)
    }

    fn guard(&self, formula: Formula, value: i128) {
        let guard = (formula, value);
        self.note(|notes| {
            if !notes.guards.contains(&guard) {
                notes.guards.push(guard);
            }
        });
    }

    fn note<T>(&self, change: impl FnOnce(&mut Notes) -> T) -> T {
        change(&mut self.notes.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

/// The formula of a traced number. A float's is a slot.
pub fn formula_of(constant: &Constant) -> Option<(&Formula, Kind)> {
    let Constant::Host(object) = constant else { return None };
    (&**object as &dyn Any).downcast_ref::<Traced>().map(|it| (&it.formula, it.kind))
}

/// The formula of an integer, traced or not.
pub fn integer_of(constant: &Constant) -> Option<Formula> {
    match (constant, formula_of(constant)) {
        (&Constant::Int(number), _) => Some(Formula::Number(number)),
        (&Constant::Bool(flag), _) => Some(Formula::Number(flag.into())),
        (_, Some((formula, Kind::Integer))) => Some(formula.clone()),
        _ => None,
    }
}

struct Traced {
    formula: Formula,
    kind: Kind,
    tracer: Arc<Tracer>,
}

impl Traced {
    fn integer(&self) -> Result<Formula, String> {
        (self.kind == Kind::Integer)
            .then(|| self.formula.clone())
            .ok_or_else(|| self.untraced("a float"))
    }

    /// The Python code might catch the error, so it is noted too.
    fn untraced(&self, what: &str) -> String {
        self.tracer.note(|notes| notes.is_untraceable = true);
        format!("{what} has no formula")
    }
}

impl HostObject for Traced {
    fn describe(&self) -> String {
        self.tracer.note(|notes| notes.is_untraceable = true);
        "a number that varies".into()
    }

    fn operate(&self, name: &str, operands: &[Constant]) -> Result<Option<Constant>, HostError> {
        use Operation::*;
        if name == "isinstance" {
            return Ok(Some(self.kind.constant(0)));
        }
        let operands = operands.iter().map(integer_of).collect::<Option<Vec<_>>>();
        let operands =
            operands.ok_or_else(|| self.untraced(&format!("`{name}` of more than integers")))?;
        let (tracer, zero) = (&self.tracer, Formula::Number(0));
        let apply = |operation, a: &Formula, b: &Formula| {
            tracer.integer(Formula::new(operation, a.clone(), b.clone()))
        };
        let less = |a: &Formula, b: &Formula| tracer.holds(Less, a.clone(), b.clone());
        let mut binary = [Add, Subtract, Multiply, FloorDivide, Modulo, Min, Max].into_iter();
        Ok(Some(match (name, &operands[..]) {
            ("-", [a]) => apply(Subtract, &zero, a)?,
            ("next_power_of_2", [a]) => apply(NextPowerOfTwo, a, &zero)?,
            ("<", [a, b]) | (">", [b, a]) => less(a, b)?.into(),
            (">=", [a, b]) | ("<=", [b, a]) => (!less(a, b)?).into(),
            ("<<", [a, Formula::Number(by @ 0..64)]) => {
                apply(Multiply, a, &Formula::Number(1 << by))?
            }
            (">>", [a, Formula::Number(by @ 0..64)]) => {
                apply(FloorDivide, a, &Formula::Number(1 << by))?
            }
            (_, [a, b]) if let Some(it) = binary.find(|it| it.name() == name) => apply(it, a, b)?,
            _ => return Err(self.untraced(&format!("`{name}`")).into()),
        }))
    }

    fn equals(&self, other: &Constant) -> Result<bool, HostError> {
        if matches!(
            other,
            Constant::None | Constant::Str(_) | Constant::Tuple(_) | Constant::Sequence(..)
        ) {
            return Ok(false);
        }
        let other = integer_of(other).ok_or_else(|| self.untraced("`==` of more than integers"))?;
        Ok(self.tracer.holds(Operation::Equal, self.integer()?, other)?)
    }

    fn is_true(&self) -> Result<bool, HostError> {
        Ok(!self.tracer.holds(Operation::Equal, self.integer()?, Formula::Number(0))?)
    }
}

struct TracedArray {
    tracer: Arc<Tracer>,
    array: DeclaredArray,
    strides: Strides,
}

impl TracedArray {
    fn formulas(&self) -> Result<&[Formula], String> {
        let shapeless = || format!("`{}` has no shape; give it one", self.array.name);
        self.array.shape.as_deref().ok_or_else(shapeless)
    }
}

impl Layout for TracedArray {
    fn describe(&self) -> String {
        format!("the array `{}`", self.array.name)
    }

    fn dtype(&self) -> DType {
        self.array.dtype
    }

    fn lengths(&self) -> Result<Vec<Constant>, String> {
        self.formulas()?.iter().map(|length| self.tracer.integer(length.clone())).collect()
    }

    fn size(&self) -> Result<Constant, String> {
        self.tracer.integer(Formula::product(self.formulas()?))
    }

    fn stride(&self, axis: usize) -> Result<Constant, String> {
        self.tracer.note(|notes| notes.strides.push(self.array.stride_slot(axis)));
        self.tracer.integer(self.array.stride(axis, self.strides))
    }
}
