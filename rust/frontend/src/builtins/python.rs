//! What Python itself offers a kernel, and the host's helpers. On constants they give constants.

use std::rc::Rc;

use ruff_python_ast::Operator;
use tilecall_ir::{BinaryOp, Comparison};

use super::{BuiltinCall, Table};
use crate::emit::WindowKind;
use crate::error::Result;
use crate::eval::{Evaluator, class_of};
use crate::object::{Object, Range};
use crate::{Constant, Error, Module, Sequence, fold, format};

pub const BUILTINS: Table = &[
    ("abs(x)", |c| match c.get("x") {
        Object::Float(x) => Ok(Object::Float(x.abs())),
        Object::Tensor(x) => Ok(c.ir.abs(x)?.into()),
        _ => c.int("x")?.checked_abs().map(Object::Int).ok_or_else(fold::overflow),
    }),
    ("min(*values, propagate_nan=)", |c| extremum(c, BinaryOp::Min, Comparison::Lt)),
    ("max(*values, propagate_nan=)", |c| extremum(c, BinaryOp::Max, Comparison::Gt)),
    ("bool(x)", |c| constant(c).and_then(|_| c.flag("x")).map(Object::Bool)),
    ("int(x, base=)", int),
    ("float(x)", |c| match constant(c)? {
        Object::Str(text) => text.trim().parse().map(Object::Float).map_err(|_| not_a_number(c)),
        _ => number(c, "x").map(Object::Float),
    }),
    ("str(x)", |c| constant(c).and_then(|x| Object::string(&format::str(&c.ir.kernel, &x)))),
    ("len(items)", |c| match c.get("items") {
        Object::Str(text) => Ok(Object::Int(text.chars().count() as i128)),
        items => Ok(Object::Int(c.iterate(&items)?.len() as i128)),
    }),
    ("tuple(items=)", |c| Object::tuple(items_if_any(c)?)),
    ("list(items=)", |c| items_if_any(c).and_then(|items| c.sequence(Sequence::List, items))),
    // Python's `range` takes the options of `tl.range`, since Triton lets them pass here.
    ("range", |c| range(c, false)),
    ("zip(*iterables)", |c| {
        let iterables = c.get("iterables");
        let columns = iterables.one_or_many().iter().map(|iterable| c.iterate(iterable));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        zip(c, &columns)
    }),
    ("enumerate(items, start=)", |c| {
        let items = items(c)?;
        let start = c.optional("start", BuiltinCall::int)?.unwrap_or(0);
        let positions = (0..items.len() as i128).map(|at| Object::Int(start.saturating_add(at)));
        zip(c, &[positions.collect(), items])
    }),
    ("reversed(items)", |c| {
        let items = items(c)?.into_iter().rev().collect();
        c.sequence(Sequence::Iterator, items)
    }),
    ("all(items)", |c| Ok(Object::Bool(!truths(c)?.contains(&false)))),
    ("any(items)", |c| Ok(Object::Bool(truths(c)?.contains(&true)))),
    ("NotImplemented(*args)", super::not_callable),
    ("isinstance(x, class)", |c| {
        let found = is_instance(c, &c.get("x"), &c.get("class"))?.map(Object::Bool);
        found.ok_or_else(|| c.wrong("class", "a class", "give one such as `int` or `tl.tensor`"))
    }),
    ("hasattr(x, name)", |c| {
        let (x, name) = (c.get("x"), c.string("name")?);
        Ok(Object::Bool(attribute_if_any(c, &x, &name)?.is_some()))
    }),
    ("getattr(x, name, *default)", |c| {
        let (x, name) = (c.get("x"), c.string("name")?);
        match c.get("default").one_or_many().first() {
            Some(default) => Ok(attribute_if_any(c, &x, &name)?.unwrap_or_else(|| default.clone())),
            None => c.attribute(&x, &name),
        }
    }),
    ("breakpoint()", super::console::breakpoint),
    ("print(*args, hex=)", super::console::print),
];

pub const MATH: Table = &[
    ("ceil(x)", |c| whole(c, f64::ceil)),
    ("floor(x)", |c| whole(c, f64::floor)),
    ("trunc(x)", |c| whole(c, f64::trunc)),
    ("acos(x)", |c| real(c, f64::acos)),
    ("asin(x)", |c| real(c, f64::asin)),
    ("atan(x)", |c| real(c, f64::atan)),
    ("cosh(x)", |c| real(c, f64::cosh)),
    ("sinh(x)", |c| real(c, f64::sinh)),
    ("erf(x)", |c| real(c, libm::erf)),
    ("expm1(x)", |c| real(c, f64::exp_m1)),
    ("log1p(x)", |c| real(c, f64::ln_1p)),
    ("cos(x)", |c| real(c, f64::cos)),
    ("exp(x)", |c| real(c, f64::exp)),
    ("exp2(x)", |c| real(c, f64::exp2)),
    ("fabs(x)", |c| real(c, f64::abs)),
    ("log2(x)", |c| real(c, f64::log2)),
    ("log10(x)", |c| real(c, f64::log10)),
    ("sin(x)", |c| real(c, f64::sin)),
    ("sqrt(x)", |c| real(c, f64::sqrt)),
    ("tan(x)", |c| real(c, f64::tan)),
    ("tanh(x)", |c| real(c, f64::tanh)),
    ("log(x, base=)", |c| {
        let divisor = c.optional("base", number)?.map_or(1.0, f64::ln);
        real(c, |x| x.ln() / divisor)
    }),
    ("pow(x, y)", |c| number(c, "y").and_then(|y| real(c, |x| x.powf(y)))),
    ("copysign(x, y)", |c| number(c, "y").and_then(|y| real(c, |x| x.copysign(y)))),
    ("isqrt(x)", |c| {
        let root = c.int("x")?.checked_isqrt().map(Object::Int);
        root.ok_or_else(|| c.wrong("x", "zero or more", "guard it with an `if`"))
    }),
    ("gcd(*integers)", |c| {
        let mut divisor = 0;
        for mut other in c.ints("integers")?.into_iter().map(i128::unsigned_abs) {
            while other != 0 {
                (divisor, other) = (other, divisor % other);
            }
        }
        i128::try_from(divisor).map(Object::Int).map_err(|_| fold::overflow())
    }),
    ("prod(items)", |c| {
        let items = c.get("items");
        let items = c.iterate(&items)?;
        items
            .iter()
            .try_fold(Object::Int(1), |product, item| c.binary(Operator::Mult, &product, item))
    }),
    ("isfinite(x)", |c| Ok(Object::Bool(number(c, "x")?.is_finite()))),
    ("isinf(x)", |c| Ok(Object::Bool(number(c, "x")?.is_infinite()))),
    ("isnan(x)", |c| Ok(Object::Bool(number(c, "x")?.is_nan()))),
];

pub const TILECALL: Table = &[
    ("cdiv(x, y)", |c| {
        let (x, y) = (c.get("x"), c.get("y"));
        let sum = c.binary(Operator::Add, &x, &y)?;
        let sum = c.binary(Operator::Sub, &sum, &Object::Int(1))?;
        c.binary(Operator::FloorDiv, &sum, &y)
    }),
    ("next_power_of_2(n)", |c| {
        if let Some(power) = fold::traced("next_power_of_2", &[&c.get("n")])? {
            return Ok(power);
        }
        let n = u128::try_from(c.int("n")?).unwrap_or(0);
        let power = if n == 0 { Some(0) } else { n.checked_next_power_of_two() };
        power
            .and_then(|power| i128::try_from(power).ok())
            .map(Object::Int)
            .ok_or_else(fold::overflow)
    }),
];

/// Python's own sequences and strings have more attributes than a kernel's, and some fewer.
fn attribute_if_any(call: &mut BuiltinCall, x: &Object, name: &str) -> Result<Option<Object>> {
    if call.is_host && matches!(x, Object::Tuple(_) | Object::Str(_)) && x.field(name).is_none() {
        let what = format!("whether a sequence or a string has `{name}` needs Python");
        return Err(Error::invalid(what, "test it with `isinstance`"));
    }
    call.find_attribute(x, name)
}

/// The argument of a conversion.
fn constant(call: &mut BuiltinCall) -> Result<Object> {
    match call.get("x") {
        Object::Tensor(_) => {
            Err(call.wrong("x", "a constant", "convert run-time values with `.to(dtype)`"))
        }
        x => Ok(x),
    }
}

fn not_a_number(call: &BuiltinCall) -> Error {
    call.wrong("x", "a finite number", "check how it is written")
}

fn number(call: &mut BuiltinCall, parameter: &str) -> Result<f64> {
    let remedy = "on run-time values, use the function of `tl` or `tl.extra.libdevice`";
    call.get(parameter).as_float().ok_or_else(|| call.wrong(parameter, "a constant number", remedy))
}

fn real(call: &mut BuiltinCall, function: impl Fn(f64) -> f64) -> Result<Object> {
    let x = number(call, "x")?;
    match function(x) {
        y if x.is_finite() && !y.is_finite() => {
            Err(call.wrong("x", "in the function's domain", "guard it with an `if`"))
        }
        y => Ok(Object::Float(y)),
    }
}

fn whole(call: &mut BuiltinCall, round: fn(f64) -> f64) -> Result<Object> {
    if let Some(x) = call.get("x").as_int() {
        return Ok(Object::Int(x));
    }
    match round(number(call, "x")?) {
        x if !x.is_finite() => Err(not_a_number(call)),
        x if x.abs() >= i128::MAX as f64 => Err(fold::overflow()),
        x => Ok(Object::Int(x as i128)),
    }
}

fn int(call: &mut BuiltinCall) -> Result<Object> {
    let Object::Str(text) = constant(call)? else { return whole(call, f64::trunc) };
    let radix = u32::try_from(call.optional("base", BuiltinCall::int)?.unwrap_or(10)).ok();
    radix
        .and_then(|radix| fold::parse_int(&text, radix))
        .map(Object::Int)
        .ok_or_else(|| not_a_number(call))
}

fn items_if_any(call: &mut BuiltinCall) -> Result<Vec<Object>> {
    let items = call.get("items");
    if items.is_none() { Ok(Vec::new()) } else { call.iterate(&items) }
}

fn items(call: &mut BuiltinCall) -> Result<Vec<Object>> {
    let items = call.get("items");
    call.iterate(&items)
}

fn truths(call: &mut BuiltinCall) -> Result<Vec<bool>> {
    let items = items(call)?;
    let truth =
        |item| fold::truth(item)?.ok_or_else(|| call.not_constant("items", item, "constants"));
    items.iter().map(truth).collect()
}

fn zip(call: &BuiltinCall, columns: &[Vec<Object>]) -> Result<Object> {
    let row = |at: usize| Object::tuple(columns.iter().map(|column| column[at].clone()).collect());
    call.sequence(
        Sequence::Iterator,
        (0..columns.iter().map(Vec::len).min().unwrap_or(0)).map(row).collect::<Result<_>>()?,
    )
}

pub fn range(call: &mut BuiltinCall, unrolled: bool) -> Result<Object> {
    let step = if call.has("step") { call.get("step") } else { Object::Int(1) };
    let bounds = match call.has("arg2") {
        true => [call.get("arg1"), call.get("arg2"), step],
        false => [Object::Int(0), call.get("arg1"), step],
    };
    for bound in bounds.iter().filter(|bound| bound.as_int().is_none()) {
        if unrolled || !matches!(bound, Object::Tensor(_)) {
            let wanted = if unrolled { "constant integers" } else { "integers" };
            let message = format!(
                "the bounds of `{}` must be {wanted}, not {}",
                call.name,
                call.ir.describe(bound)
            );
            let remedy = if unrolled {
                "loop over `range`, or annotate the bound with `tl.constexpr`"
            } else {
                "divide with `//`, or convert with `int`"
            };
            return Err(Error::invalid(message, remedy));
        }
    }
    let stages = call.optional("num_stages", BuiltinCall::int)?;
    let num_stages = stages.map(|stages| stages.clamp(1, u32::MAX.into()) as u32);
    Ok(Object::Range(Rc::new(Range { bounds, unrolled, num_stages })))
}

fn extremum(call: &mut BuiltinCall, op: BinaryOp, better: Comparison) -> Result<Object> {
    let values = call.get("values");
    let keep_nan = super::math::keeps_nan(call)?;
    let values = match values.one_or_many() {
        [only] => call.iterate(only)?,
        values => values.to_vec(),
    };
    let wrong = |call: &BuiltinCall| call.wrong("values", "numbers or tiles", "give two or more");
    let (first, others) = values.split_first().ok_or_else(|| wrong(call))?;
    let mut best = first.clone();
    let run_time = values.iter().any(|value| matches!(value, Object::Tensor(_)));
    let name = if op == BinaryOp::Min { "min" } else { "max" };
    for value in others {
        if run_time {
            best = call.ir.extremum(op, &best, value, keep_nan)?.into();
        } else if let Some(traced) = fold::traced(name, &[&best, value])? {
            best = traced;
        } else if fold::compare(better, value, &best)?.ok_or_else(|| wrong(call))? {
            best = value.clone();
        }
    }
    Ok(best)
}

/// `None` if `class` is not one that the front end knows.
pub fn is_instance(evaluator: &Evaluator, x: &Object, class: &Object) -> Result<Option<bool>> {
    let builtin = match class {
        Object::Tuple(classes) => {
            let answers = classes.items.iter().map(|class| is_instance(evaluator, x, class));
            let answers: Option<Vec<_>> = answers.collect::<Result<_>>()?;
            return Ok(answers.map(|answers| answers.contains(&true)));
        }
        Object::TupleClass(fields) => {
            return Ok(Some(
                matches!(x, Object::Tuple(tuple) if tuple.fields.as_ref() == Some(fields)),
            ));
        }
        Object::Host { object, .. } if class_of(&**object).is_some() => {
            let Object::Instance(instance) = x else { return Ok(Some(false)) };
            let own = Object::Host { object: instance.class.clone(), wrapped: false };
            return fold::equal(class, &own).map(Some);
        }
        Object::Host { object, .. } => {
            let ask = |constant| object.has_instance(&constant).map_err(Error::host);
            return match x {
                // Only a class that takes in anything, as `object` does, has these as instances.
                Object::Tensor(_) | Object::Encoded(..) | Object::Window(_) => {
                    Ok(ask(Constant::None)?.zip(ask(Constant::Int(0))?).map(|(a, b)| a && b))
                }
                _ => x.to_constant().map_or(Ok(None), ask),
            };
        }
        Object::Builtin(builtin)
            if matches!(builtin.module, Module::Language | Module::PythonBuiltins) =>
        {
            builtin
        }
        _ => return Ok(None),
    };
    let x = &fold::traced("isinstance", &[x])?.unwrap_or_else(|| x.clone());
    let block_pointer =
        matches!(x, Object::Window(window) if window.kind == WindowKind::BlockPointer);
    Ok(Some(match builtin.name {
        "bool" => matches!(x, Object::Bool(_)),
        "int" => x.as_int().is_some(),
        "float" => matches!(x, Object::Float(_)),
        "str" => matches!(x, Object::Str(_)),
        "tuple" if evaluator.is_host => x.items().is_some() && x.kind().is_none(),
        "list" if evaluator.is_host => x.kind() == Some(Sequence::List),
        "tuple" | "list" => x.items().is_some(),
        // In a jit function, Triton unwraps a constant before `isinstance` sees it.
        "constexpr" => evaluator.in_plain_python() && x.values().is_empty() && x.items().is_none(),
        "tensor" => matches!(x, Object::Tensor(_) | Object::Encoded(..)) || block_pointer,
        "base_value" => {
            !x.values().is_empty() || matches!(x, Object::Tuple(_) | Object::Instance(_))
        }
        "tensor_descriptor" | "tensor_descriptor_base" => {
            matches!(x, Object::Window(_)) && !block_pointer
        }
        "dtype" => {
            matches!(x, Object::Type(_) | Object::BlockPointerType(_))
                || super::Encoding::of_type(x).is_some()
        }
        "block_type" => matches!(x, Object::Type(ty) if !ty.is_scalar()),
        "pointer_type" => match x {
            Object::Type(ty) => ty.is_scalar() && ty.element.pointee().is_some(),
            Object::EncodedType(_, shape) => shape.is_empty(),
            _ => matches!(x, Object::BlockPointerType(_)),
        },
        "constexpr_type" | "tuple_type" | "tensor_descriptor_type" => {
            matches!(x, Object::ValueType(ty) if ty.class == builtin.name)
        }
        _ => return Ok(None),
    }))
}
