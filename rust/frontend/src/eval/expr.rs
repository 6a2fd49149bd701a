//! Expressions.

use std::rc::Rc;

use ruff_python_ast::{self as ast, BoolOp, CmpOp, Expr, Operator, UnaryOp};
use ruff_text_size::Ranged;
use tilecall_ir::{BinaryOp, Comparison, DType, Value};

use super::{Arguments, Evaluator};
use crate::emit::Arithmetic;
use crate::error::Result;
use crate::fold::{self, Steps};
use crate::object::Object;
use crate::syntax::Code;
use crate::{Error, builtins, format, limits};

/// What a test came to.
#[derive(Clone, Copy)]
pub enum Condition {
    Constant(bool),
    /// A scalar `i1`.
    RunTime(Value),
}

impl Evaluator {
    pub(super) fn eval(&mut self, expr: &Expr) -> Result<Object> {
        self.at(expr.range(), |this| {
            let object = this.dispatch(expr)?;
            this.charge(object.weight() - 1)?;
            Ok(object)
        })
    }

    pub(super) fn eval_or_none(&mut self, expr: Option<&Expr>) -> Result<Object> {
        expr.map_or(Ok(Object::None), |expr| self.eval(expr))
    }

    fn dispatch(&mut self, expr: &Expr) -> Result<Object> {
        let unsupported = |what: &str, remedy: &str| Err(Error::unsupported(what, remedy));
        match expr {
            Expr::NoneLiteral(_) => Ok(Object::None),
            Expr::EllipsisLiteral(_) => Ok(Object::Ellipsis),
            Expr::BooleanLiteral(literal) => Ok(Object::Bool(literal.value)),
            Expr::NumberLiteral(literal) => number(&literal.value),
            Expr::StringLiteral(literal) => Object::string(literal.value.to_str()),
            Expr::FString(string) => self.f_string(string),
            Expr::Name(name) => self.lookup(&name.id),
            Expr::Tuple(ast::ExprTuple { elts, .. }) | Expr::List(ast::ExprList { elts, .. }) => {
                Object::tuple(self.eval_all(elts)?)
            }
            Expr::ListComp(ast::ExprListComp { elt, generators, .. })
            | Expr::Generator(ast::ExprGenerator { elt, generators, .. }) => {
                self.comprehension(elt, generators)
            }
            Expr::Slice(slice) => Object::slice([
                self.eval_or_none(slice.lower.as_deref())?,
                self.eval_or_none(slice.upper.as_deref())?,
                self.eval_or_none(slice.step.as_deref())?,
            ]),
            Expr::Attribute(access) => {
                let object = self.eval(&access.value)?;
                self.attribute(&object, &access.attr)
            }
            Expr::Subscript(subscript) => {
                let (object, index) = (self.eval(&subscript.value)?, self.eval(&subscript.slice)?);
                self.item(&object, &index)
            }
            Expr::Call(call) => self.call_expr(call),
            Expr::Lambda(lambda) => {
                let code = Code::of_lambda(&self.activation().text, lambda)?;
                self.closure(code, lambda.range)
            }
            Expr::UnaryOp(unary) => {
                let operand = self.eval(&unary.operand)?;
                self.unary(unary.op, &operand)
            }
            Expr::BinOp(binary) => {
                let (a, b) = (self.eval(&binary.left)?, self.eval(&binary.right)?);
                self.binary(binary.op, &a, &b)
            }
            Expr::BoolOp(chain) => {
                let mut operands = chain.values.iter();
                self.short_circuit(chain.op, |this| {
                    operands.next().map(|operand| this.eval(operand))
                })
            }
            Expr::Compare(chain) => {
                let mut left = self.eval(&chain.left)?;
                let mut links = chain.ops.iter().zip(&chain.comparators);
                self.short_circuit(BoolOp::And, |this| {
                    let (&op, right) = links.next()?;
                    Some(this.eval(right).and_then(|right| {
                        this.compare(op, &std::mem::replace(&mut left, right.clone()), &right)
                    }))
                })
            }
            Expr::If(choice) => match self.condition(&choice.test)? {
                Condition::Constant(true) => self.eval(&choice.body),
                Condition::Constant(false) => self.eval(&choice.orelse),
                Condition::RunTime(condition) => self.choose(condition, choice),
            },
            Expr::Named(_) if self.activation().in_comprehension => {
                unsupported("`:=` in a comprehension", "use a `for` loop")
            }
            Expr::Named(named) => {
                let value = self.eval(&named.value)?;
                self.assign(&named.target, &value)?;
                self.eval(&named.target)
            }
            Expr::Dict(dict) => {
                let entry = |item: &ast::DictItem| match &item.key {
                    Some(key) => Ok([self.eval(key)?, self.eval(&item.value)?]),
                    None => Err(Error::unsupported("`**` in a dict", "write each entry")),
                };
                Object::dict(dict.items.iter().map(entry).collect::<Result<_>>()?)
            }
            Expr::DictComp(_) => unsupported("a dict comprehension", "write each entry"),
            Expr::Set(_) | Expr::SetComp(_) => unsupported("a set", "use a tuple"),
            Expr::BytesLiteral(_) | Expr::TString(_) => {
                unsupported("this kind of string", "use a plain string")
            }
            Expr::Starred(_) => unsupported("`*` here", "put it in a tuple or a call"),
            Expr::Await(_) | Expr::Yield(_) | Expr::YieldFrom(_) | Expr::IpyEscapeCommand(_) => {
                unsupported("a coroutine or a generator", "return a tuple")
            }
        }
    }

    /// The items of a tuple or the positional arguments of a call, with `*items` spread out.
    pub(super) fn eval_all(&mut self, exprs: &[Expr]) -> Result<Vec<Object>> {
        let mut items = Vec::new();
        for expr in exprs {
            match expr {
                Expr::Starred(starred) => {
                    let spread = self.eval(&starred.value)?;
                    items.extend(self.at(expr.range(), |this| this.iterate(&spread))?);
                }
                _ => items.push(self.eval(expr)?),
            }
        }
        Ok(items)
    }

    /// The items of a tuple or of a constant range.
    pub fn iterate(&mut self, iterable: &Object) -> Result<Vec<Object>> {
        let constant_bounds = match iterable {
            Object::Tuple(tuple) => return Ok(tuple.items.clone()),
            Object::Range(range) => range.bounds.each_ref().map(Object::as_int),
            _ => [None; 3],
        };
        let [Some(start), Some(stop), Some(step)] = constant_bounds else {
            let message =
                format!("cannot iterate over {} at compile time", self.ir.describe(iterable));
            return Err(Error::invalid(message, "give a tuple, or a range with constant bounds"));
        };
        let steps = Steps::of_range(start, stop, step)?;
        if steps.count > limits::UNROLLED_ITERATIONS as u128 {
            let (count, limit) = (steps.count, limits::UNROLLED_ITERATIONS);
            let message = format!("cannot unroll {count} iterations; the limit is {limit}");
            return Err(Error::limit(message, "loop over `range`, which is not unrolled"));
        }
        self.charge(steps.count as usize)?;
        Ok(steps.iter().map(Object::Int).collect())
    }

    fn comprehension(&mut self, item: &Expr, clauses: &[ast::Comprehension]) -> Result<Object> {
        let outer = self.activation();
        let (name, text, scope) = (outer.name.clone(), outer.text.clone(), outer.scope.clone());
        let call_site = outer.call_site;
        let mut items = Vec::new();
        self.activate(&name, &text, &scope, Some(self.current), |this| {
            this.activation().call_site = call_site;
            this.activation().in_comprehension = true;
            this.comprehend(item, clauses, &mut items)
        })?;
        Object::tuple(items)
    }

    fn comprehend(
        &mut self,
        item: &Expr,
        clauses: &[ast::Comprehension],
        items: &mut Vec<Object>,
    ) -> Result<()> {
        let Some((clause, inner)) = clauses.split_first() else {
            items.push(self.eval(item)?);
            return if items.len() > limits::TUPLE_ITEMS {
                Err(Object::tuple_too_large())
            } else {
                Ok(())
            };
        };
        let iterable = self.eval(&clause.iter)?;
        'items: for value in self.iterate(&iterable)? {
            self.store(&clause.target, &value)?;
            for test in &clause.ifs {
                match self.condition(test)? {
                    Condition::Constant(true) => {}
                    Condition::Constant(false) => continue 'items,
                    Condition::RunTime(_) => {
                        let message = "the test of a comprehension must be constant";
                        return Err(Error::invalid(
                            message,
                            "keep every item, and mask them later",
                        ));
                    }
                }
            }
            self.at(clause.range, |this| this.comprehend(item, inner, items))?;
        }
        Ok(())
    }

    pub(super) fn condition(&mut self, test: &Expr) -> Result<Condition> {
        let object = self.eval(test)?;
        self.at(test.range(), |this| {
            if let Some(truth) = fold::truth(&object)? {
                return Ok(Condition::Constant(truth));
            }
            let value = this.ir.tensor(&object)?;
            let value = this.ir.scalar(value, "a condition")?;
            Ok(Condition::RunTime(this.ir.convert(value, DType::Bool)?))
        })
    }

    /// `and` or `or` over what `next` gives. Only a constant cuts it short.
    fn short_circuit(
        &mut self,
        op: BoolOp,
        mut next: impl FnMut(&mut Self) -> Option<Result<Object>>,
    ) -> Result<Object> {
        let (decisive, combine) =
            if op == BoolOp::Or { (true, BinaryOp::Or) } else { (false, BinaryOp::And) };
        let (mut run_time, mut last) = (None, Object::None);
        while let Some(operand) = next(self) {
            last = operand?;
            match (&last, run_time) {
                (&Object::Tensor(value), None) => run_time = Some(value),
                (&Object::Tensor(value), Some(so_far)) => {
                    run_time = Some(self.ir.logical(combine, so_far, value)?);
                }
                (Object::Encoded(..), _) => return Err(self.ir.not_a_tensor(&last)),
                _ if fold::truth(&last)? == Some(decisive) => return Ok(last),
                _ => {}
            }
        }
        Ok(run_time.map_or(last, Object::Tensor))
    }

    pub fn unary(&mut self, op: UnaryOp, operand: &Object) -> Result<Object> {
        let result = match (op, operand) {
            (UnaryOp::UAdd, &Object::Tensor(x)) => Some(x.into()),
            (UnaryOp::USub, &Object::Tensor(x)) => Some(self.ir.negate(x)?.into()),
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
            (Object::Instance(_), ..) => return self.call_method(a, op.dunder(), b),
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
        Ok(self.ir.arithmetic(op, a, b)?.into())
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
                return Ok(Object::Bool(same == (op == CmpOp::Is)));
            }
            CmpOp::In | CmpOp::NotIn => {
                let found = match b {
                    Object::Host { .. } => fold::truth(&self.call_method(b, "__contains__", a)?)?,
                    Object::Range(_) => fold::contains(&Object::tuple(self.iterate(b)?)?, a)?,
                    Object::Dict(entries) => Some(fold::entry(entries, a)?.is_some()),
                    _ => fold::contains(b, a)?,
                };
                let found = found.ok_or_else(|| self.bad_operands(op.as_str(), a, b))?;
                return Ok(Object::Bool(found == (op == CmpOp::In)));
            }
        };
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

    fn call_method(&mut self, object: &Object, name: &str, argument: &Object) -> Result<Object> {
        let method = self.attribute(object, name)?;
        self.call(&method, Arguments::positional(vec![argument.clone()]))
    }

    /// `object[index]`
    pub fn item(&mut self, object: &Object, index: &Object) -> Result<Object> {
        match (object, index) {
            (&Object::Tensor(tile), _) => Ok(self.ir.subscript(tile, index)?.into()),
            (Object::Tuple(tuple), Object::Slice(bounds)) => {
                let steps = Steps::of_slice(bounds, tuple.items.len())?;
                Object::tuple(steps.iter().map(|at| tuple.items[at as usize].clone()).collect())
            }
            (Object::Tuple(tuple), _) => {
                Ok(tuple.items[self.tuple_position(index, tuple.items.len())?].clone())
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

    fn f_string(&mut self, string: &ast::ExprFString) -> Result<Object> {
        let mut text = String::new();
        for part in &string.value {
            match part {
                ast::FStringPart::Literal(literal) => text.push_str(literal),
                ast::FStringPart::FString(part) => {
                    text.push_str(&self.interpolate(&part.elements)?)
                }
            }
        }
        Object::string(&text)
    }

    fn interpolate(&mut self, elements: &ast::InterpolatedStringElements) -> Result<Rc<str>> {
        let mut text = String::new();
        for element in elements {
            let field = match element {
                ast::InterpolatedStringElement::Literal(literal) => {
                    text.push_str(&literal.value);
                    continue;
                }
                ast::InterpolatedStringElement::Interpolation(field) => field,
            };
            let value = self.eval(&field.expression)?;
            if !value.values().is_empty() {
                let message = format!("cannot put {} in an f-string", self.ir.describe(&value));
                return Err(Error::invalid(
                    message,
                    "print run-time values with `tl.device_print`",
                ));
            }
            text.push_str(field.debug_text.as_ref().map_or("", |debug| debug.as_str()));
            let quoted = match field.conversion {
                ast::ConversionFlag::None => field.debug_text.is_some(),
                conversion => conversion != ast::ConversionFlag::Str,
            };
            text.push_str(&match &field.format_spec {
                Some(spec) => format::with_spec(&value, &self.interpolate(&spec.elements)?)?,
                None if quoted => format::repr(&self.ir.kernel, &value),
                None => format::str(&self.ir.kernel, &value),
            });
            Object::string(&text)?;
        }
        Ok(text.into())
    }
}

fn number(literal: &ast::Number) -> Result<Object> {
    match literal {
        ast::Number::Float(value) => Ok(Object::Float(*value)),
        ast::Number::Int(value) => {
            // Past 64 bits the parser keeps the literal as it was written.
            fold::parse_int(&value.to_string(), 0).map(Object::Int).ok_or_else(fold::overflow)
        }
        ast::Number::Complex { .. } => {
            Err(Error::unsupported("a complex number", "keep the two parts in separate values"))
        }
    }
}
