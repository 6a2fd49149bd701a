//! Python's operators on constants. Integers have 128 bits; a result that needs more is refused.

use std::cmp::Ordering;

use ruff_python_ast::{Operator, UnaryOp};
use tilecall_ir::Comparison;

use crate::error::Result;
use crate::object::Object;
use crate::{Error, limits};

pub fn overflow() -> Error {
    Error::limit("this constant needs more than 128 bits", "keep integer constants below 2**127")
}

fn division_by_zero() -> Error {
    Error::invalid("division by zero in a constant expression", "guard it with an `if`")
}

/// The host's result, if it is tracing one of the operands: see [`crate::HostObject::operate`].
pub fn traced(name: &str, operands: &[&Object]) -> Result<Option<Object>> {
    let host = operands.iter().find_map(|operand| match operand {
        Object::Host { object, .. } => Some(object),
        _ => None,
    });
    let constants = || operands.iter().map(|it| it.to_constant()).collect::<Option<Vec<_>>>();
    let Some((host, constants)) = host.and_then(|host| Some((host, constants()?))) else {
        return Ok(None);
    };
    let result = host.operate(name, &constants).map_err(Error::host)?;
    result.as_ref().map(Object::from_constant).transpose()
}

/// `a op b`, or `None` if the operator does not take such operands.
pub fn binary(op: Operator, a: &Object, b: &Object) -> Result<Option<Object>> {
    use Operator::*;
    if let (Object::Bool(a), BitAnd | BitOr | BitXor, Object::Bool(b)) = (a, op, b) {
        let bits = integers(op, (*a).into(), (*b).into())?;
        return Ok(bits.map(|bits| Object::Bool(bits != 0)));
    }
    if let (Some(a), Some(b)) = (a.as_int(), b.as_int())
        && op != Div
        && (op != Pow || b >= 0)
    {
        return Ok(integers(op, a, b)?.map(Object::Int));
    }
    if let (Some(a), Some(b)) = (a.as_float(), b.as_float()) {
        return Ok(floats(op, a, b)?.map(Object::Float));
    }
    let joined = match (a, op, b) {
        (Object::Str(a), Add, Object::Str(b)) => Object::string(&format!("{a}{b}")),
        (Object::Tuple(a), Add, Object::Tuple(b)) if a.kind == b.kind => {
            Object::sequence(a.kind, [&a.items[..], &b.items].concat())
        }
        (Object::Str(text), Mult, Object::Int(count))
        | (Object::Int(count), Mult, Object::Str(text)) => {
            Object::string(&text.repeat(repeats(*count, text.len(), limits::STRING_BYTES)))
        }
        (Object::Tuple(tuple), Mult, Object::Int(count))
        | (Object::Int(count), Mult, Object::Tuple(tuple)) => {
            let length = tuple.items.len();
            let total = length * repeats(*count, length, limits::TUPLE_ITEMS);
            Object::sequence(tuple.kind, tuple.items.iter().cycle().take(total).cloned().collect())
        }
        _ => return traced(op.as_str(), &[a, b]),
    };
    joined.map(Some)
}

/// `count`, cut down to the fewest repeats of `length` that pass `limit`.
fn repeats(count: i128, length: usize, limit: usize) -> usize {
    count.clamp(0, (limit / length.max(1) + 1) as i128) as usize
}

/// Python's `divmod(a, b)`. `None` if it divides by zero, or needs more than 128 bits.
pub fn divmod(a: i128, b: i128) -> Option<(i128, i128)> {
    let quotient = a.checked_div(b)?;
    let rest = a % b;
    let rounded_up = rest != 0 && (rest < 0) != (b < 0);
    Some(if rounded_up { (quotient - 1, rest + b) } else { (quotient, rest) })
}

fn floor_divide(a: i128, b: i128) -> Result<(i128, i128)> {
    divmod(a, b).ok_or_else(|| if b == 0 { division_by_zero() } else { overflow() })
}

fn integers(op: Operator, a: i128, b: i128) -> Result<Option<i128>> {
    use Operator::*;
    let result = match op {
        Add => a.checked_add(b),
        Sub => a.checked_sub(b),
        Mult => a.checked_mul(b),
        FloorDiv => Some(floor_divide(a, b)?.0),
        Mod => Some(floor_divide(a, b)?.1),
        // Past 128 only the exponent's parity matters: every base but -1, 0 and 1 overflows.
        Pow => a.checked_pow(b.min(128 + b % 2) as u32),
        LShift | RShift if b < 0 => {
            return Err(Error::invalid("a shift by a negative amount", "shift the other way"));
        }
        LShift if a == 0 => Some(0),
        LShift => 2i128.checked_pow(b.min(128) as u32).and_then(|power| a.checked_mul(power)),
        RShift => Some(a >> b.min(127)),
        BitAnd => Some(a & b),
        BitOr => Some(a | b),
        BitXor => Some(a ^ b),
        Div | MatMult => return Ok(None),
    };
    result.map(Some).ok_or_else(overflow)
}

fn floats(op: Operator, a: f64, b: f64) -> Result<Option<f64>> {
    use Operator::*;
    let modulo = || match a % b {
        0.0 => 0f64.copysign(b),
        rest if (rest < 0.0) != (b < 0.0) => rest + b,
        rest => rest,
    };
    Ok(Some(match op {
        Div | FloorDiv | Mod if b == 0.0 => return Err(division_by_zero()),
        Pow if a == 0.0 && b < 0.0 => return Err(division_by_zero()),
        Pow if a.is_finite() && b.is_finite() && !a.powf(b).is_finite() => {
            let message = format!("{a:?} ** {b:?} is not a finite real number");
            return Err(Error::invalid(message, "check the base and the exponent"));
        }
        Add => a + b,
        Sub => a - b,
        Mult => a * b,
        Div => a / b,
        FloorDiv => ((a - modulo()) / b).round().copysign(a / b),
        Mod => modulo(),
        Pow => a.powf(b),
        _ => return Ok(None),
    }))
}

/// `op x` on a number, or `None` if the operator does not take it.
pub fn unary(op: UnaryOp, x: &Object) -> Result<Option<Object>> {
    Ok(Some(match (op, x, x.as_int()) {
        (UnaryOp::UAdd, _, Some(x)) => Object::Int(x),
        (UnaryOp::USub, _, Some(x)) => Object::Int(x.checked_neg().ok_or_else(overflow)?),
        (UnaryOp::Invert, _, Some(x)) => Object::Int(!x),
        (UnaryOp::UAdd, Object::Float(x), _) => Object::Float(*x),
        (UnaryOp::USub, Object::Float(x), _) => Object::Float(-x),
        _ => return traced(op.as_str(), &[x]),
    }))
}

/// `bool(x)`, or `None` for a run-time value.
pub fn truth(x: &Object) -> Result<Option<bool>> {
    Ok(Some(match x {
        Object::Tensor(_) | Object::Encoded(..) => return Ok(None),
        Object::Dict(entries) => !entries.is_empty(),
        Object::None => false,
        Object::Bool(value) => *value,
        Object::Int(value) => *value != 0,
        Object::Float(value) => *value != 0.0,
        Object::Str(text) => !text.is_empty(),
        Object::Tuple(tuple) => !tuple.items.is_empty(),
        Object::Host { object, .. } => object.is_true().map_err(Error::host)?,
        _ => true,
    }))
}

/// How two numbers compare, exactly. `None` with a NaN.
fn order_numbers(a: &Object, b: &Object) -> Option<Ordering> {
    match (a.as_int(), b.as_int()) {
        (Some(a), Some(b)) => Some(a.cmp(&b)),
        (Some(int), None) => {
            let float = b.as_float()?;
            Some((int as f64).partial_cmp(&float)?.then(int.cmp(&(float as i128))))
        }
        (None, Some(_)) => order_numbers(b, a).map(Ordering::reverse),
        (None, None) => a.as_float()?.partial_cmp(&b.as_float()?),
    }
}

pub fn equal(a: &Object, b: &Object) -> Result<bool> {
    match (a, b) {
        _ if a.is_number() && b.is_number() => Ok(order_numbers(a, b) == Some(Ordering::Equal)),
        (Object::Tensor(_), other) | (other, Object::Tensor(_))
            if other.is_number() || matches!(other, Object::Tensor(_)) =>
        {
            let message = "this comparison needs a run-time value at compile time";
            Err(Error::invalid(message, "compare the items one by one with `==`"))
        }
        (Object::Dict(_), Object::Dict(_)) => {
            Err(Error::unsupported("comparing dicts", "compare their values"))
        }
        (Object::Tuple(a), Object::Tuple(b)) => Ok((a.kind, a.items.len())
            == (b.kind, b.items.len())
            && first_difference(&a.items, &b.items)?.is_none()),
        (Object::Host { object, .. }, Object::Type(ty))
        | (Object::Type(ty), Object::Host { object, .. })
            if let Some(dtype) = object.dtype() =>
        {
            Ok(*ty == tilecall_ir::Type::scalar(dtype))
        }
        (Object::Host { object, .. }, other) | (other, Object::Host { object, .. }) => other
            .to_constant()
            .map_or(Ok(false), |other| object.equals(&other).map_err(Error::host)),
        _ => Ok(a.is(b)),
    }
}

fn first_difference<'a>(
    a: &'a [Object],
    b: &'a [Object],
) -> Result<Option<(&'a Object, &'a Object)>> {
    for pair in a.iter().zip(b) {
        if !equal(pair.0, pair.1)? {
            return Ok(Some(pair));
        }
    }
    Ok(None)
}

/// `a comparison b`, or `None` if such operands have no order.
pub fn compare(comparison: Comparison, a: &Object, b: &Object) -> Result<Option<bool>> {
    let (name, holds): (_, fn(Ordering) -> bool) = match comparison {
        Comparison::Eq => return equal(a, b).map(Some),
        Comparison::Ne => return equal(a, b).map(|equal| Some(!equal)),
        Comparison::Lt => ("<", Ordering::is_lt),
        Comparison::Le => ("<=", Ordering::is_le),
        Comparison::Gt => (">", Ordering::is_gt),
        Comparison::Ge => (">=", Ordering::is_ge),
    };
    Ok(match (a, b) {
        _ if a.is_number() && b.is_number() => Some(order_numbers(a, b).is_some_and(holds)),
        (Object::Str(a), Object::Str(b)) => Some(holds(a.cmp(b))),
        (Object::Tuple(a), Object::Tuple(b)) if a.kind == b.kind => {
            match first_difference(&a.items, &b.items)? {
                Some((a, b)) => compare(comparison, a, b)?,
                None => Some(holds(a.items.len().cmp(&b.items.len()))),
            }
        }
        (Object::Host { object, .. }, other) | (other, Object::Host { object, .. })
            if let Some(other) = other.to_constant()
                && let Some(order) = object.order(&other).map_err(Error::host)? =>
        {
            Some(holds(if matches!(a, Object::Host { .. }) { order } else { order.reverse() }))
        }
        _ => traced(name, &[a, b])?.map(|answer| matches!(answer, Object::Bool(true))),
    })
}

/// `item in container`, or `None` if it is no container of such items.
pub fn contains(container: &Object, item: &Object) -> Result<Option<bool>> {
    match (container, item) {
        (Object::Str(text), Object::Str(part)) => Ok(Some(text.contains(&**part))),
        (Object::Tuple(tuple), _) => {
            for candidate in &tuple.items {
                if equal(candidate, item)? {
                    return Ok(Some(true));
                }
            }
            Ok(Some(false))
        }
        _ => Ok(None),
    }
}

/// The position that `index` names among `length`, where a negative one counts from the end.
pub fn position(index: i128, length: usize) -> Option<usize> {
    let from_start = if index < 0 { index + length as i128 } else { index };
    usize::try_from(from_start).ok().filter(|&position| position < length)
}

/// The integers `start, start + step, ...` that a constant range or slice visits.
#[derive(Clone, Copy)]
pub struct Steps {
    pub start: i128,
    pub step: i128,
    pub count: u128,
}

impl Steps {
    pub fn of_range(start: i128, stop: i128, step: i128) -> Result<Self> {
        if step == 0 {
            return Err(Error::invalid("the step is zero", "give a positive or a negative step"));
        }
        let distance = if (step > 0) == (start < stop) { stop.abs_diff(start) } else { 0 };
        Ok(Self { start, step, count: distance.div_ceil(step.unsigned_abs()) })
    }

    pub fn of_slice(bounds: &[Object; 3], length: usize) -> Result<Self> {
        let length = length as i128;
        let step = bounds[2].as_int().unwrap_or(1);
        let (first, last) = if step > 0 { (0, length) } else { (length - 1, -1) };
        let clip = |bound: &Object| {
            let bound = bound.as_int()?;
            let from_start = if bound < 0 { bound + length } else { bound };
            Some(from_start.clamp(first.min(last), first.max(last)))
        };
        Self::of_range(clip(&bounds[0]).unwrap_or(first), clip(&bounds[1]).unwrap_or(last), step)
    }

    pub fn iter(self) -> impl Iterator<Item = i128> {
        (0..self.count).map(move |at| self.start.wrapping_add(self.step.wrapping_mul(at as i128)))
    }
}

/// `int(text, radix)`, where radix 0 reads the prefix of a literal.
pub fn parse_int(text: &str, radix: u32) -> Option<i128> {
    let text = text.trim().replace('_', "").to_lowercase();
    let (negative, digits) =
        text.strip_prefix('-').map_or((false, &text[..]), |digits| (true, digits));
    let mut prefixes = [("0x", 16), ("0o", 8), ("0b", 2)]
        .into_iter()
        .filter(|(_, own)| [0, *own].contains(&radix));
    let prefixed = prefixes.find_map(|(prefix, radix)| Some((digits.strip_prefix(prefix)?, radix)));
    let (digits, radix) = prefixed.unwrap_or((digits, if radix == 0 { 10 } else { radix }));
    let magnitude = (2..=36).contains(&radix).then(|| u128::from_str_radix(digits, radix))?.ok()?;
    i128::try_from(magnitude).ok().map(|magnitude| if negative { -magnitude } else { magnitude })
}

/// The value for `key`. As in Python, the last of equal keys counts.
pub fn entry<'a>(entries: &'a [[Object; 2]], key: &Object) -> Result<Option<&'a Object>> {
    if !key.values().is_empty() {
        return Err(Error::invalid("the key of a dict must be constant", "choose with `tl.where`"));
    }
    for [own, value] in entries.iter().rev() {
        if equal(own, key)? {
            return Ok(Some(value));
        }
    }
    Ok(None)
}
