//! Expressions.

use ruff_python_ast::{self as ast, BoolOp, CmpOp, Expr};
use ruff_text_size::Ranged;
use tilecall_ir::{BinaryOp, DType, Value};

use super::Evaluator;
use crate::error::Result;
use crate::fold::{self, Steps};
use crate::object::Object;
use crate::syntax::Code;
use crate::{Error, Sequence, limits};

/// What a test came to.
#[derive(Clone, Copy)]
pub enum Condition {
    Constant(bool),
    /// A scalar `i1`.
    RunTime(Value),
}

impl Evaluator {
    pub(super) fn eval(&mut self, expr: &Expr) -> Result<Object> {
        let object = self.eval_iterable(expr)?;
        self.not_lazy(expr, object)
    }

    /// As [`Self::eval`], where an iterator or a view will do.
    pub(super) fn eval_iterable(&mut self, expr: &Expr) -> Result<Object> {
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
            Expr::Tuple(tuple) => Object::tuple(self.eval_all(&tuple.elts, Self::eval)?),
            Expr::List(list) => {
                let items = self.eval_all(&list.elts, Self::eval)?;
                self.sequence(Sequence::List, items)
            }
            Expr::ListComp(it) => self.comprehension(Sequence::List, &it.elt, &it.generators),
            Expr::Generator(it) => self.comprehension(Sequence::Iterator, &it.elt, &it.generators),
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
            Expr::Call(call) => self.call_expr(call, true),
            Expr::Lambda(lambda) => {
                let code = Code::of_lambda(&self.activation().text, lambda)?.for_a_kernel()?;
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
                    let is_searched =
                        matches!(op, CmpOp::In | CmpOp::NotIn) && chain.ops.len() == 1;
                    let right =
                        if is_searched { this.eval_iterable(right) } else { this.eval(right) };
                    Some(right.and_then(|right| {
                        this.compare(op, &std::mem::replace(&mut left, right.clone()), &right)
                    }))
                })
            }
            Expr::If(choice) => match self.condition(&choice.test)? {
                Condition::Constant(true) => self.eval_iterable(&choice.body),
                Condition::Constant(false) => self.eval_iterable(&choice.orelse),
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
    pub(super) fn eval_all(
        &mut self,
        exprs: &[Expr],
        mut eval: impl FnMut(&mut Self, &Expr) -> Result<Object>,
    ) -> Result<Vec<Object>> {
        let mut items = Vec::new();
        for expr in exprs {
            match expr {
                Expr::Starred(starred) => {
                    let spread = self.eval_iterable(&starred.value)?;
                    items.extend(self.at(expr.range(), |this| this.iterate(&spread))?);
                }
                _ => items.push(eval(self, expr)?),
            }
        }
        Ok(items)
    }

    /// The items of a tuple or of a constant range.
    pub fn iterate(&mut self, iterable: &Object) -> Result<Vec<Object>> {
        let constant_bounds = match iterable {
            Object::Tuple(tuple) => return Ok(tuple.items.clone()),
            Object::ValueType(ty) if let Some(types) = ty.item_types() => {
                return self.iterate(types);
            }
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
            let count = steps.count;
            let limit = limits::UNROLLED_ITERATIONS;
            let message = format!("cannot unroll {count} iterations; the limit is {limit}");
            return Err(Error::limit(message, "loop over `range`, which is not unrolled"));
        }
        self.charge(steps.count as usize)?;
        Ok(steps.iter().map(Object::Int).collect())
    }

    fn comprehension(
        &mut self,
        kind: Sequence,
        item: &Expr,
        clauses: &[ast::Comprehension],
    ) -> Result<Object> {
        let outer = self.activation();
        let (name, text, scope) = (outer.name.clone(), outer.text.clone(), outer.scope.clone());
        let call_site = outer.call_site;
        let mut items = Vec::new();
        self.activate(&name, &text, &scope, Some(self.current), |this| {
            this.activation().call_site = call_site;
            this.activation().in_comprehension = true;
            this.comprehend(item, clauses, &mut items)
        })?;
        self.sequence(kind, items)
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
        let iterable = self.eval_iterable(&clause.iter)?;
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
        let (decisive, combine, method) = match op {
            BoolOp::Or => (true, BinaryOp::Or, "logical_or"),
            BoolOp::And => (false, BinaryOp::And, "logical_and"),
        };
        let mut run_time = None;
        let mut last = Object::None;
        while let Some(operand) = next(self) {
            last = operand?;
            let is_run_time = match &last {
                Object::Tensor(_) | Object::Encoded(..) => true,
                Object::Instance(instance) => instance.has_method(method),
                _ => false,
            };
            run_time = match run_time {
                _ if !is_run_time && fold::truth(&last)? == Some(decisive) => return Ok(last),
                so_far if !is_run_time => so_far,
                None => Some(last.clone()),
                Some(so_far)
                    if let Some(result) = self.overloaded([method; 2], &so_far, &last)? =>
                {
                    Some(result)
                }
                Some(so_far) => {
                    let (a, b) = (self.ir.tensor(&so_far)?, self.ir.tensor(&last)?);
                    Some(self.ir.logical(combine, a, b)?.into())
                }
            };
        }
        Ok(run_time.unwrap_or(last))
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
