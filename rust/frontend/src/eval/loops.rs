//! Loops.
//!
//! The syntax tree says which variables a body may assign. Each of their run-time values gets a
//! parameter of a draft block, and the body is compiled into it once. Only then is it known which
//! of them really change, and whether a `break` or a `return` is on a branch that was taken. So the
//! draft is moved into its final block afterwards: a `For` if nothing leaves early, else a `While`.

use std::collections::BTreeSet;
use std::rc::Rc;

use ruff_python_ast::name::Name;
use ruff_python_ast::{self as ast, Stmt};
use ruff_text_size::{Ranged, TextRange};
use rustc_hash::FxHashMap;
use tilecall_ir::{BinaryOp, Block, Comparison, DType, Inst, Kernel, Op, Type, UnaryOp, Value};

use super::Evaluator;
use super::branch::{self, Arm, DEFINE_IT_FIRST, KEEP_THE_TYPE};
use super::expr::Condition;
use super::scope::{Binding, Cause, FinishedLoop, Flag, Loss, Path, Variables};
use super::stmt::End;
use crate::emit::Emitter;
use crate::error::Result;
use crate::object::{Object, Range};
use crate::syntax::Assigned;
use crate::{Error, limits, typing};

/// A value that goes round the loop.
#[derive(Clone, Copy)]
struct Carried {
    start: Value,
    /// What stands for it in the draft.
    param: Value,
    next: Value,
}

struct Draft {
    body: Arm,
    /// The test of a `while`.
    test: Option<(Block, Value)>,
    line: u32,
    /// The variables that the body may assign: each as it is before the loop, and inside.
    assigned: Vec<(Name, Object, Object)>,
    carried: Vec<Carried>,
    /// Parameters whose value never changes, and that value.
    fixed: FxHashMap<Value, Value>,
    /// The other variables, as they are after the loop.
    after: Variables,
}

/// The scalars of a `range`, in the type that it counts in.
#[derive(Clone, Copy)]
struct Bounds {
    start: Value,
    stop: Value,
    step: Value,
}

impl Evaluator {
    pub(super) fn for_loop(&mut self, statement: &ast::StmtFor) -> Result<()> {
        match self.eval(&statement.iter)? {
            Object::Range(range) if !range.unrolled && !self.in_plain_python() => {
                self.counted(statement, &range)
            }
            iterable => {
                let items = self.at(statement.iter.range(), |this| this.iterate(&iterable))?;
                self.unrolled(statement.range(), items, |this, item| {
                    this.store(&statement.target, &item)?;
                    this.iteration(&statement.body)
                })
            }
        }
    }

    fn iteration(&mut self, body: &[Stmt]) -> Result<()> {
        self.activation().loops += 1;
        let result = self.run(body, End::Continue);
        self.activation().loops -= 1;
        result
    }

    /// Whether the loop is over early.
    fn stopped(ir: &mut Emitter, path: &Path) -> Flag {
        match (path.broke, path.returned) {
            (Flag::Yes, _) | (_, Flag::Yes) => Flag::Yes,
            (Flag::No, flag) | (flag, Flag::No) => flag,
            (Flag::When(a), Flag::When(b)) => Flag::When(ir.binary(BinaryOp::Or, a, b)),
        }
    }

    /// Compiles `iteration` for each item, on the paths that are still in the loop.
    fn unrolled<T>(
        &mut self,
        at: TextRange,
        items: impl IntoIterator<Item = T>,
        mut iteration: impl FnMut(&mut Self, T) -> Result<()>,
    ) -> Result<()> {
        for item in items {
            self.unless_left(at, |this| iteration(this, item))?;
            let path = &mut self.activations[self.current].path;
            path.left = Self::stopped(&mut self.ir, path);
            if path.left == Flag::Yes {
                break;
            }
        }
        let path = self.path();
        (path.left, path.broke) = (path.returned, Flag::No);
        Ok(())
    }

    /// A `while` of plain Python, whose constants change as it goes round.
    fn unrolled_while(&mut self, statement: &ast::StmtWhile) -> Result<()> {
        self.unrolled(statement.range(), 0.., |this, done: usize| {
            match this.condition(&statement.test)? {
                Condition::Constant(true) if done == limits::UNROLLED_ITERATIONS => {
                    let message = format!("cannot unroll more than {done} iterations");
                    Err(Error::limit(message, "move the loop into a jit function"))
                }
                Condition::Constant(true) => this.iteration(&statement.body),
                Condition::Constant(false) => {
                    this.path().broke = Flag::Yes;
                    Ok(())
                }
                Condition::RunTime(_) => {
                    let message = "the test of this loop is constant only at first";
                    Err(Error::invalid(message, "move the loop into a jit function"))
                }
            }
        })
    }

    /// The bounds, and the type of the index that the source sees.
    fn bounds(&mut self, range: &Range) -> Result<(Bounds, DType)> {
        if range.bounds[2].as_int() == Some(0) {
            return Err(Error::invalid("the step is zero", "give a positive or a negative step"));
        }
        let (mut scalars, mut seen, mut may_be_negative) = (Vec::new(), DType::Bool, false);
        for bound in &range.bounds {
            let value = self.ir.tensor(bound)?;
            let dtype = self.ir.int_dtype(value, "a bound of `range`")?;
            scalars.push(self.ir.scalar(value, "a bound of `range`")?);
            seen = typing::promote_integers(seen, dtype);
            may_be_negative |= dtype.is_signed() && bound.as_int().is_none_or(|bound| bound < 0);
        }
        let counted = match seen {
            _ if seen.bits() < 32 => DType::I32,
            _ if seen.is_unsigned() && may_be_negative => DType::I64,
            _ => seen,
        };
        let [start, stop, step] = [0, 1, 2].map(|at| self.ir.cast(scalars[at], counted));
        Ok((Bounds { start, stop, step }, seen))
    }

    fn counted(&mut self, statement: &ast::StmtFor, range: &Range) -> Result<()> {
        let (bounds, seen) = self.at(statement.iter.range(), |this| this.bounds(range))?;
        let mut names = Assigned::in_body(&statement.body);
        let targets = Assigned::in_expr(&statement.target);
        let index_name = statement.target.as_name_expr().filter(|it| !names.contains(&it.id));
        names.retain(|name| !targets.contains(name));
        let mut draft = self.draft(statement.range(), &names)?;
        draft.after.retain(|name, _| !targets.contains(name));
        let index = draft.param(&mut self.ir, bounds.start);
        let mut draft = self.fill(draft, |this| {
            let index = this.ir.cast(index, seen);
            this.store(&statement.target, &index.into())?;
            this.iteration(&statement.body)
        })?;

        let (ir, path) = (&mut self.ir, &draft.body.path);
        let is_plain = path.broke == Flag::No && path.returned == Flag::No && !self.per_element;
        let (inst, position) = if is_plain {
            let body = draft.finish(ir, draft.body.block, &[index], None);
            let op = Op::For { num_stages: range.num_stages };
            (self.leave_loop(draft, op, &[bounds.start, bounds.stop, bounds.step], &[body]), 0)
        } else {
            let position = draft.carried.len();
            let any = bounds.visits(ir, bounds.start, false);
            let (more, next) = ir.within(draft.body.block, |ir| {
                (bounds.visits(ir, index, true), ir.binary(BinaryOp::Add, index, bounds.step))
            });
            draft.carried.push(Carried { start: bounds.start, param: index, next });
            let going = draft.carry_exits(ir, any, Some(more))?;
            let test = ir.kernel.add_block();
            (self.leave_while(draft, test, going), position)
        };
        if let Some(name) = index_name {
            let (parent, start) = (self.ir.block, bounds.start);
            let cause = Cause::Index(FinishedLoop { inst, parent, start, position, seen });
            let lost = lost_after_loop(self.line_number(statement.range()), cause);
            self.path().variables.insert(name.id.clone(), lost);
        }
        Ok(())
    }

    /// The index of a loop's last iteration, or its start if it had none. Few kernels ask, so the
    /// loop carries it only from now on.
    pub(super) fn last_index(&mut self, finished: FinishedLoop) -> Value {
        let FinishedLoop { inst, start, position, seen, .. } = finished;
        let kernel = &mut self.ir.kernel;
        let (ty, blocks) = (kernel.ty(start).clone(), kernel[inst].blocks.clone());
        kernel[inst].args.push(start);
        for &block in &blocks {
            kernel.add_block_param(block, ty.clone());
        }
        let body = &mut kernel[blocks[blocks.len() - 1]];
        body.yields.push(body.params[position]);
        let last = kernel.add_result(inst, ty);
        self.ir.cast(last, seen)
    }

    pub(super) fn while_loop(&mut self, statement: &ast::StmtWhile) -> Result<()> {
        if !Assigned::in_expr(&statement.test).is_empty() {
            return Err(Error::unsupported("`:=` in the test of a `while`", "assign in the body"));
        }
        let mut draft = self.draft(statement.range(), &Assigned::in_body(&statement.body))?;
        let (test, condition) =
            self.arm(draft.body.path.clone(), |this| this.condition(&statement.test))?;
        let (mut test, mut holds) = match condition {
            Condition::Constant(false) => {
                // Whatever the test did on its way to that answer happens once.
                return self.condition(&statement.test).map(drop);
            }
            Condition::Constant(true) if self.in_plain_python() => {
                return self.unrolled_while(statement);
            }
            Condition::Constant(true) => (test.block, self.ir.constant(DType::Bool, 1)),
            Condition::RunTime(holds) => (test.block, holds),
        };
        draft.test = Some((test, holds));
        let mut draft = self.fill(draft, |this| this.iteration(&statement.body))?;
        let (ir, Path { broke, returned, .. }) = (&mut self.ir, &draft.body.path);
        let (may_break, may_return) = (*broke != Flag::No, *returned != Flag::No);
        let is_endless = matches!(condition, Condition::Constant(true)) && !may_break;
        if is_endless && !may_return && ir.block == Kernel::BODY && !can_abort(ir, draft.body.block)
        {
            let remedy = "leave it with `break` or `return`, or test a run-time value";
            return Err(Error::invalid("this loop never ends: its test is always true", remedy));
        }
        if may_break || may_return {
            // After an exit the test must not run again: it may load, or take a lock.
            let always = ir.constant(DType::Bool, 1);
            let going = draft.carry_exits(ir, always, None)?;
            let [guarded, skipped] = [(); 2].map(|()| ir.kernel.add_block());
            ir.kernel[test].yields.push(holds);
            ir.kernel[skipped].yields.push(going);
            let boolean = [Type::scalar(DType::Bool)];
            holds =
                ir.within(guarded, |ir| ir.inst(Op::If, &[going], &[test, skipped], &boolean)[0]);
            test = guarded;
        }
        self.leave_while(draft, test, holds);
        if is_endless && may_return {
            let path = self.path();
            (path.left, path.returned) = (Flag::Yes, Flag::Yes);
        }
        Ok(())
    }

    fn draft(&mut self, at: TextRange, names: &BTreeSet<Name>) -> Result<Draft> {
        let path = self.path().clone();
        self.charge(path.variables.len() + usize::from(at.len()) / 16)?;
        let mut draft = Draft {
            after: path.variables.clone(),
            body: Arm { block: self.ir.kernel.add_block(), path },
            test: None,
            line: self.line_number(at),
            assigned: Vec::new(),
            carried: Vec::new(),
            fixed: FxHashMap::default(),
        };
        for name in names {
            let Some(Binding::Bound(before)) = draft.after.remove(name) else {
                draft.forget_index(name);
                continue;
            };
            self.charge(before.weight())?;
            let inside = before.map_values(&mut |value| draft.param(&mut self.ir, value));
            draft.body.path.variables.insert(name.clone(), Binding::Bound(inside.clone()));
            draft.assigned.push((name.clone(), before, inside));
        }
        Ok(draft)
    }

    /// Compiles the body, and works out what it carries.
    fn fill(
        &mut self,
        mut draft: Draft,
        body: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Draft> {
        draft.body = self.extend(draft.body, body)?.0;
        let (is_jit, ir) = (!self.in_plain_python(), &mut self.ir);
        for (name, before, inside) in std::mem::take(&mut draft.assigned) {
            let end = match draft.body.path.variables.get(&name) {
                _ if draft.body.path.returned == Flag::Yes => &inside,
                // In a jit function, only `tl.static_range` leaves one constant in the place of another.
                Some(Binding::Bound(end @ Object::Int(_)))
                    if is_jit && before.is_number() && !before.is(end) =>
                {
                    continue;
                }
                Some(Binding::Bound(end)) => end,
                // An inner loop took the name for its index, which is fine if nothing reads it.
                Some(Binding::Lost(_)) if !draft.reads(ir, &inside) => continue,
                Some(Binding::Lost(loss)) => return Err(loss.error(&name)),
                None => &inside,
            };
            let end = &ir.within(draft.body.block, |ir| ir.conform(end, &inside))?;
            if !branch::alike(ir, &inside, end, false) {
                let (old, new) = (ir.describe(&before), ir.describe(end));
                let message =
                    format!("`{name}` is {old} before this loop, but {new} at the end of its body");
                let plain = "make it a run-time value first, by assigning it before the loop";
                return Err(Error::invalid(
                    message,
                    if before.is_number() { plain } else { KEEP_THE_TYPE },
                ));
            }
            for ((start, param), next) in
                before.values().into_iter().zip(inside.values()).zip(end.values())
            {
                let same_constant =
                    ir.literal_bits(next).is_some_and(|bits| Some(bits) == ir.literal_bits(start));
                if next == param || next == start || same_constant {
                    draft.fixed.insert(param, start);
                } else {
                    draft.carried.push(Carried { start, param, next });
                }
            }
            draft.assigned.push((name, before, inside));
        }
        let [ended, conflict] =
            [Cause::OutOfScope, Cause::Conflict].map(|cause| lost_after_loop(draft.line, cause));
        let outer = &self.activations[self.current].path.variables;
        for name in draft.body.path.variables.keys() {
            // A name that was a local before the loop must not turn into a global.
            let lost = if outer.contains_key(name) { &conflict } else { &ended };
            draft.after.entry(name.clone()).or_insert_with(|| lost.clone());
        }
        Ok(draft)
    }

    fn leave_while(&mut self, draft: Draft, test: Block, holds: Value) -> Inst {
        let test = draft.finish(&mut self.ir, test, &[], Some(holds));
        let body = draft.finish(&mut self.ir, draft.body.block, &[], None);
        self.leave_loop(draft, Op::While, &[], &[test, body])
    }

    /// Appends the loop, and goes on from the state after it.
    fn leave_loop(&mut self, draft: Draft, op: Op, bounds: &[Value], blocks: &[Block]) -> Inst {
        let Draft { body, carried, fixed: mut outside, after: mut variables, assigned, .. } = draft;
        let args: Vec<_> =
            bounds.iter().copied().chain(carried.iter().map(|value| value.start)).collect();
        let types: Vec<_> = carried.iter().map(|value| self.ir.ty(value.start).clone()).collect();
        let results = self.ir.inst(op, &args, blocks, &types);
        outside.extend(carried.iter().map(|value| value.param).zip(results));
        let mut rename = |value| outside[&value];
        for (name, _, inside) in assigned {
            variables.insert(name, Binding::Bound(inside.map_values(&mut rename)));
        }
        let returned = match body.path.returned {
            Flag::When(param) => Flag::When(rename(param)),
            never => never,
        };
        let result = body.path.result.map(|result| result.map_values(&mut rename));
        *self.path() = Path { variables, left: returned, broke: Flag::No, returned, result };
        *self.ir.kernel[self.ir.block].insts.last().expect("the loop has just been appended")
    }
}

/// Whether something in `block` may end the whole program.
fn can_abort(ir: &Emitter, block: Block) -> bool {
    let mut insts = ir.kernel.walk(block).into_iter();
    insts.any(|inst| matches!(ir.kernel[inst].op, Op::Assert(_) | Op::InlineAsm(_) | Op::Probe(_)))
}

fn lost_after_loop(line: u32, cause: Cause) -> Binding {
    let reason = format!("is defined only inside the run-time loop on line {line}");
    Binding::Lost(Rc::new(Loss { reason, remedy: DEFINE_IT_FIRST, cause }))
}

impl Draft {
    fn param(&mut self, ir: &mut Emitter, like: Value) -> Value {
        let ty = ir.ty(like).clone();
        ir.kernel.add_block_param(self.body.block, ty)
    }

    /// An earlier loop's index is not carried, so a body that assigns it must not read the old one.
    fn forget_index(&mut self, name: &Name) {
        if let Some(binding) = self.body.path.variables.get_mut(name)
            && let Binding::Lost(loss) = binding
            && matches!(loss.cause, Cause::Index(_))
        {
            let (reason, remedy) = (loss.reason.clone(), loss.remedy);
            *loss = Rc::new(Loss { reason, remedy, cause: Cause::Conflict });
        }
    }

    /// Whether an iteration may use the value that `object` has at its start.
    fn reads(&self, ir: &Emitter, object: &Object) -> bool {
        let (kernel, path) = (&ir.kernel, &self.body.path);
        let blocks = [self.body.block].into_iter().chain(self.test.map(|(block, _)| block));
        let operands =
            blocks.flat_map(|block| &kernel[block].insts).flat_map(|&it| kernel.uses(it));
        let kept = path.variables.values().filter_map(Binding::object).chain(&path.result);
        let flags = [path.broke, path.returned].into_iter().filter_map(|flag| match flag {
            Flag::When(value) => Some(value),
            _ => None,
        });
        let tests = flags.chain(self.test.map(|(_, holds)| holds));
        let params = object.values();
        let mut used = operands.chain(kept.flat_map(Object::values)).chain(tests);
        !matches!(object, Object::Tensor(_)) || used.any(|value| params.contains(&value))
    }

    fn carry(&mut self, ir: &mut Emitter, start: Value, next: Value) -> Value {
        let param = self.param(ir, start);
        self.carried.push(Carried { start, param, next });
        param
    }

    /// Carries what an early exit needs, leaving the path's flag and result as parameters. Returns
    /// the parameter that is `first` at the start, and then whether `more` holds and nothing left.
    fn carry_exits(
        &mut self,
        ir: &mut Emitter,
        first: Value,
        more: Option<Value>,
    ) -> Result<Value> {
        let block = self.body.block;
        let going = ir.within(block, |ir| {
            let stopped = Evaluator::stopped(ir, &self.body.path).value(ir);
            let going = ir.unary(UnaryOp::Not, stopped);
            more.map_or(going, |more| ir.binary(BinaryOp::And, going, more))
        });
        if self.body.path.returned != Flag::No {
            let returned = ir.within(block, |ir| self.body.path.returned.value(ir));
            let never = Flag::No.value(ir);
            self.body.path.returned = Flag::When(self.carry(ir, never, returned));
        }
        if let Some(result) = self.body.path.result.take() {
            if result.hides_values() {
                return Err(branch::differing_results(ir, &result, &Object::None));
            }
            self.body.path.result = Some(result.map_values(&mut |next| {
                let ty = ir.ty(next).clone();
                let start = ir.zeros(&ty);
                self.carry(ir, start, next)
            }));
        }
        Ok(self.carry(ir, first, going))
    }

    /// Moves a draft's instructions into a block whose parameters are `leading` and what is
    /// carried. It yields `only`, or else the next carried values.
    fn finish(
        &self,
        ir: &mut Emitter,
        draft: Block,
        leading: &[Value],
        only: Option<Value>,
    ) -> Block {
        let kernel = &mut ir.kernel;
        let (block, mut renamed) = (kernel.add_block(), self.fixed.clone());
        for param in leading.iter().copied().chain(self.carried.iter().map(|value| value.param)) {
            renamed.insert(param, kernel.add_block_param(block, kernel.ty(param).clone()));
        }
        kernel[block].insts = std::mem::take(&mut kernel[draft].insts);
        kernel[block].yields = match only {
            Some(value) => [value][..].into(),
            None => self.carried.iter().map(|value| value.next).collect(),
        };
        kernel.replace_uses(block, |value| renamed.get(&value).copied().unwrap_or(value));
        block
    }
}

impl Bounds {
    /// Whether the range visits `index` or, with `after`, the index that follows it. The distance
    /// to the end is compared unsigned, so that nothing overflows.
    fn visits(self, ir: &mut Emitter, index: Value, after: bool) -> Value {
        let bits = ir.ty(index).element.storage().bits();
        let unsigned = if bits == 32 { DType::U32 } else { DType::U64 };
        let zero = ir.int_like(0, index);
        let [upward, downward] =
            [(index, self.stop, zero, self.step), (self.stop, index, self.step, zero)].map(
                |(low, high, step_low, step_high)| {
                    let room = if after {
                        let [distance, stride] =
                            [(high, low), (step_high, step_low)].map(|(a, b)| {
                                let difference = ir.binary(BinaryOp::Sub, a, b);
                                ir.cast(difference, unsigned)
                            });
                        ir.compare(Comparison::Lt, stride, distance)
                    } else {
                        ir.compare(Comparison::Lt, low, high)
                    };
                    let direction = ir.compare(Comparison::Lt, step_low, step_high);
                    ir.binary(BinaryOp::And, direction, room)
                },
            );
        ir.binary(BinaryOp::Or, upward, downward)
    }
}
