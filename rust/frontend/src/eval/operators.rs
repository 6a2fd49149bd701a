//! Operators and subscripts, on whatever objects their operands came to.

use ruff_python_ast::{CmpOp, Operator, UnaryOp};
use tilecall_ir::Comparison;

use super::{Arguments, Evaluator};
use crate::emit::Arithmetic;
use crate::error::Result;
use crate::fold::{self, Steps};
use crate::object::Object;
use crate::{Error, builtins, format};

impl Evaluator {
    pub fn unary(&mut self, op: UnaryOp, operand: &Object) -> Result<Object> {
        let result = match (op, operand) {
            (UnaryOp::UAdd, &Object::Tensor(x)) => Some(x.into()),
            (UnaryOp::USub, &Object::Tensor(x)) => {
                let checked = self.checks_overflow();
                Some(self.ir.negate(x, checked)?.into())
            }
            (_, Object::Instance(instance)) if instance.has_method(unary_method(op)) => {
                let method = self.attribute(operand, unary_method(op))?;
                Some(self.call(&method, Arguments::default())?)
            }
            (UnaryOp::Invert, &Object::Tensor(x)) => Some(self.ir.invert(x)?.into()),
            (UnaryOp::Not, &Object::Tensor(x)) => {
                let x = self.ir.truth(x, "the operand of `not`")?;
                Some(self.ir.invert(x)?.into())
            }
            (UnaryOp::Not, _) => fold::truth(operand)?.map(|truth| Object::Bool(!truth)),
            _ => fold::unary(op, operand)?,
        };
        result.ok_or_else(|| {
            let message = format!("cannot apply `{op}` to {}", self.ir.describe(operand));
            Error::invalid(message, "`-` and `+` take numbers, and `~` integers")
        })
    }

    pub fn binary(&mut self, op: Operator, a: &Object, b: &Object) -> Result<Object> {
        let (a, b) = (&self.plain_integer(a)?, &self.plain_integer(b)?);
        match (a, op, b) {
            (Object::Instance(_), ..) | (.., Object::Instance(_)) => {
                let result = self.overloaded([op.dunder(), op.reflected_dunder()], a, b)?;
                return result.ok_or_else(|| self.bad_operands(op.as_str(), a, b));
            }
            (Object::Str(template), Operator::Mod, values) => {
                return builtins::percent(self, template, values);
            }
            (&Object::Encoded(bits, encoding), Operator::Add | Operator::Sub, offset)
            | (offset, Operator::Add, &Object::Encoded(bits, encoding))
                if encoding.is_pointer() =>
            {
                return Ok(encoding.wrap(&self.binary(op, &bits.into(), offset)?));
            }
            _ => {}
        }
        if !matches!(a, Object::Tensor(_)) && !matches!(b, Object::Tensor(_)) {
            return fold::binary(op, a, b)?.ok_or_else(|| self.bad_operands(op.as_str(), a, b));
        }
        let op = match op {
            Operator::Add => Arithmetic::Add,
            Operator::Sub => Arithmetic::Sub,
            Operator::Mult => Arithmetic::Mul,
            Operator::Div => Arithmetic::TrueDiv,
            Operator::FloorDiv => Arithmetic::FloorDiv,
            Operator::Mod => Arithmetic::Mod,
            Operator::BitAnd => Arithmetic::And,
            Operator::BitOr => Arithmetic::Or,
            Operator::BitXor => Arithmetic::Xor,
            Operator::LShift => Arithmetic::Shl,
            Operator::RShift => Arithmetic::Shr,
            Operator::Pow => {
                let remedy = "multiply, or use `tl.extra.libdevice.pow`";
                return Err(Error::unsupported("`**` on a run-time value", remedy));
            }
            Operator::MatMult => return Err(Error::unsupported("`@`", "use `tl.dot`")),
        };
        let checked = self.checks_overflow();
        let result = self.ir.arithmetic(op, [a, b], checked)?;
        let ty = self.ir.ty(result).element.storage();
        if let (Arithmetic::Shl | Arithmetic::Shr, Some(amount)) = (op, b.as_int())
            && amount >= ty.bits().into()
        {
            let name = format::dtype_name(ty);
            self.warn(&format!("a shift by {amount} exceeds the maximum bitwidth of {name}"))?;
        }
        Ok(result.into())
    }

    /// The integer that an object of the host's stands for, as a member of an `IntEnum` does.
    pub fn plain_integer(&mut self, object: &Object) -> Result<Object> {
        let method = match object {
            Object::Host { .. } => self.find_attribute(object, "__index__")?,
            _ => None,
        };
        match method {
            Some(method) => self.call(&method, Arguments::default()),
            None => Ok(object.clone()),
        }
    }

    fn bad_operands(&self, op: &str, a: &Object, b: &Object) -> Error {
        let message =
            format!("cannot apply `{op}` to {} and {}", self.ir.describe(a), self.ir.describe(b));
        Error::invalid(message, "the rules for constants are Python's")
    }

    pub fn compare(&mut self, op: CmpOp, a: &Object, b: &Object) -> Result<Object> {
        let comparison = match op {
            CmpOp::Eq => Comparison::Eq,
            CmpOp::NotEq => Comparison::Ne,
            CmpOp::Lt => Comparison::Lt,
            CmpOp::LtE => Comparison::Le,
            CmpOp::Gt => Comparison::Gt,
            CmpOp::GtE => Comparison::Ge,
            CmpOp::Is | CmpOp::IsNot => {
                // The host may wrap one object twice, so only it can tell.
                let hosts = matches!((a, b), (Object::Host { .. }, Object::Host { .. }));
                let same = a.is(b) || hosts && fold::equal(a, b)?;
                if same && self.is_host && a.items().is_some() {
                    return Err(Error::invalid(
                        "`is` between equal sequences needs Python",
                        "compare with `==`",
                    ));
                }
                return Ok(Object::Bool(same == (op == CmpOp::Is)));
            }
            CmpOp::In | CmpOp::NotIn => {
                let found = match b {
                    Object::Host { .. } | Object::Instance(_) => {
                        fold::truth(&self.call_method(b, "__contains__", a)?)?
                    }
                    Object::Range(_) => fold::contains(&Object::tuple(self.iterate(b)?)?, a)?,
                    Object::Dict(entries) => Some(fold::entry(entries, a)?.is_some()),
                    _ => fold::contains(b, a)?,
                };
                let found = found.ok_or_else(|| self.bad_operands(op.as_str(), a, b))?;
                return Ok(Object::Bool(found == (op == CmpOp::In)));
            }
        };
        if let Some(result) = self.overloaded(comparison_methods(comparison), a, b)? {
            return Ok(result);
        }
        let (a, b) = match comparison {
            Comparison::Eq | Comparison::Ne if a.values().is_empty() && b.values().is_empty() => {
                (a, b)
            }
            _ => (&self.plain_integer(a)?, &self.plain_integer(b)?),
        };
        let run_time = |object: &Object| matches!(object, Object::Tensor(_) | Object::Encoded(..));
        if (run_time(a) || run_time(b)) && !a.is_none() && !b.is_none() {
            return Ok(self.ir.comparison(comparison, a, b)?.into());
        }
        let holds = fold::compare(comparison, a, b)?;
        holds.map(Object::Bool).ok_or_else(|| self.bad_operands(op.as_str(), a, b))
    }

    pub(super) fn call_method(
        &mut self,
        object: &Object,
        name: &str,
        argument: &Object,
    ) -> Result<Object> {
        let method = self.attribute(object, name)?;
        self.call(&method, Arguments::positional(vec![argument.clone()]))
    }

    /// `object[index]`
    pub fn item(&mut self, object: &Object, index: &Object) -> Result<Object> {
        match (object, index) {
            (&Object::Tensor(tile), _) => Ok(self.ir.subscript(tile, index)?.into()),
            (Object::Tuple(tuple), Object::Slice(bounds)) => {
                let steps = Steps::of_slice(bounds, tuple.items.len())?;
                Object::sequence(
                    tuple.kind,
                    steps.iter().map(|at| tuple.items[at as usize].clone()).collect(),
                )
            }
            (Object::Tuple(tuple), _) => {
                Ok(tuple.items[self.tuple_position(index, tuple.items.len())?].clone())
            }
            (Object::ValueType(ty), _) if let Some(types) = ty.item_types() => {
                self.item(types, index)
            }
            (Object::Str(text), _) => {
                self.charge(text.len())?;
                let letter = |letter: char| Object::Str(letter.to_string().into());
                let picked =
                    self.item(&Object::tuple(text.chars().map(letter).collect())?, index)?;
                let letters =
                    picked.one_or_many().iter().map(|it| format::str(&self.ir.kernel, it));
                Object::string(&letters.collect::<String>())
            }
            (Object::Host { .. } | Object::Instance(_), _) => {
                self.call_method(object, "__getitem__", index)
            }
            (&Object::Encoded(bits, encoding), _) => {
                Ok(Object::Encoded(self.ir.subscript(bits, index)?, encoding))
            }
            (Object::Dict(entries), _) => fold::entry(entries, index)?.cloned().ok_or_else(|| {
                let message = format!("the dict has no entry for {}", self.ir.describe(index));
                Error::invalid(message, "add one, or test for it with `in`")
            }),
            _ if object.is_number() => {
                let scalar = self.ir.tensor(object)?;
                Ok(self.ir.subscript(scalar, index)?.into())
            }
            _ => {
                let message = format!("cannot index {}", self.ir.describe(object));
                Err(Error::invalid(message, "only tiles and tuples take subscripts"))
            }
        }
    }

    pub(super) fn tuple_position(&self, index: &Object, length: usize) -> Result<usize> {
        let Some(index) = index.as_int() else {
            let message =
                format!("a tuple's index must be a constant, not {}", self.ir.describe(index));
            return Err(Error::invalid(message, "loop with `tl.static_range`"));
        };
        fold::position(index, length).ok_or_else(|| {
            let message = format!("index {index} is out of range for a tuple of {length} items");
            Error::invalid(message, "indices count from 0, or from -1 at the end")
        })
    }
}

fn unary_method(op: UnaryOp) -> &'static str {
    match op {
        UnaryOp::Invert => "__invert__",
        UnaryOp::Not => "__not__",
        UnaryOp::UAdd => "__pos__",
        UnaryOp::USub => "__neg__",
    }
}

/// The method of the left operand, and that of the right.
fn comparison_methods(comparison: Comparison) -> [&'static str; 2] {
    match comparison {
        Comparison::Eq => ["__eq__", "__eq__"],
        Comparison::Ne => ["__ne__", "__ne__"],
        Comparison::Lt => ["__lt__", "__gt__"],
        Comparison::Le => ["__le__", "__ge__"],
        Comparison::Gt => ["__gt__", "__lt__"],
        Comparison::Ge => ["__ge__", "__le__"],
    }
}
