//! Assignments, and changes to lists, dicts and the environment.

use std::sync::Weak;

use ruff_python_ast::name::Name;
use ruff_python_ast::{self as ast, Expr};
use ruff_text_size::{Ranged, TextRange};

use super::bindings::Bound;
use super::calls::CallFrame;
use super::dictionary::{Dictionary, Items, items_of};
use super::effects::is_fresh;
use super::environment::Environ;
use super::forget::{Fingerprints, Forgetter, fingerprint, holds_any, is_mutable};
use super::reader::{Reader, constant};
use super::reason::Reason;
use super::sources::Sources;
use super::values::{downcast, host, known, lock, not_lazy, within_limits};
use crate::Constant;
use crate::object::Object;

impl Reader<'_> {
    pub(super) fn bind(&self, name: &Name, bound: Bound) -> Result<(), Reason> {
        if self.captured.borrow().contains(name) {
            return Err(format!("`{name}` is assigned after a closure has taken it").into());
        }
        let overwritten = lock(&self.context.overwritten).get(name.as_str()).cloned();
        self.bindings.bind(name, bound);
        if let (Some(reason), Some(importer)) = (overwritten, self.importer) {
            Forgetter::of_every_file(importer, &reason).lose_for_good(name);
        }
        Ok(())
    }

    pub(super) fn assign_all(&mut self, targets: &[Expr], expr: &Expr) -> Result<(), Reason> {
        if let [Expr::Subscript(item)] = targets {
            let key = self.key(&item.slice)?;
            let value = self.value_or_unknown(expr)?;
            return self.insert(&item.value, vec![(key, value)], true);
        }
        let (value, sources) = Sources::of(|| self.value(expr));
        let value = if targets.len() == 1 { value? } else { not_lazy(value?)? };
        targets.iter().try_for_each(|target| self.assign(target, &value))?;
        if let [Expr::Name(only)] = targets {
            if value.is_lazy() {
                self.bindings.bind_from(&only.id, Ok(value), sources);
            }
            self.bindings.set_alone(&only.id, is_fresh(expr));
        }
        Ok(())
    }

    pub(super) fn assign(&mut self, target: &Expr, value: &Constant) -> Result<(), Reason> {
        match (target, value) {
            (Expr::Name(name), _) => self.bind(&name.id, Ok(value.clone())),
            (
                Expr::Tuple(ast::ExprTuple { elts, .. }) | Expr::List(ast::ExprList { elts, .. }),
                Constant::Tuple(items)
                | Constant::Sequence(_, items)
                | Constant::NamedTuple(_, items),
            ) if elts.len() == items.len() => {
                elts.iter().zip(items).try_for_each(|(target, item)| self.assign(target, item))
            }
            _ => Err(self.host_code(target.range())),
        }
    }

    /// Does a call of `append`, `extend`, `update` or `setdefault`, if that is what it is.
    pub(super) fn grow(&mut self, call: &ast::ExprCall) -> Result<bool, Reason> {
        let Expr::Attribute(ast::ExprAttribute { value: target, attr, .. }) = &*call.func else {
            return Ok(false);
        };
        match (attr.as_str(), &call.arguments.args[..], &call.arguments.keywords[..]) {
            ("append", [item], []) => {
                let more = Constant::list(vec![self.value(item)?]);
                self.update(target, ast::Operator::Add, &more)?;
            }
            ("extend", [items], []) => {
                let more = Constant::list(self.items(items)?);
                self.update(target, ast::Operator::Add, &more)?;
            }
            ("update", [other], []) => {
                let more = items_of(&self.value(other)?)?;
                self.insert(target, more, true)?;
            }
            ("setdefault", [key, value], []) => {
                let entry = (self.key(key)?, self.value(value)?);
                self.insert(target, vec![entry], false)?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn key(&mut self, expr: &Expr) -> Result<String, Reason> {
        match self.value(expr)? {
            Constant::Str(key) => Ok(key),
            _ => Err(self.host_code(expr.range())),
        }
    }

    /// Puts entries in a dict or in the environment.
    fn insert(&mut self, target: &Expr, entries: Items, replaces: bool) -> Result<(), Reason> {
        let own = target.as_name_expr().and_then(|name| self.bindings.get(&name.id)?.ok());
        let object = own.or_else(|| self.dotted_value(target));
        if let Some(Environ(environment)) = object.as_ref().and_then(downcast)
            && !self.in_function()
        {
            for (name, value) in entries {
                let Constant::Str(text) = known(&value)? else {
                    return Err(self.host_code(target.range()));
                };
                if replaces || environment.get(&name)?.is_none() {
                    environment.set(&name, &text);
                }
            }
            return Ok(());
        }
        self.replace(target, |_, old| {
            let old = Dictionary::from_items(items_of(old)?);
            let new = entries.into_iter().filter(|(key, _)| replaces || old.get(key).is_none());
            within_limits(host(Dictionary::from_items(old.items.iter().cloned().chain(new))))
        })
    }

    pub(super) fn update(
        &mut self,
        target: &Expr,
        op: ast::Operator,
        operand: &Constant,
    ) -> Result<(), Reason> {
        self.replace(target, |this, old| {
            let left = Object::from_constant(old)?;
            let right = match Object::from_constant(operand)? {
                // A list takes the items of any sequence.
                Object::Tuple(more) if left.kind().is_some() => {
                    Object::sequence(left.kind(), more.items.clone())?
                }
                other => other,
            };
            let new = this.evaluator.binary(op, &left, &right)?;
            this.evaluator.charge(new.weight())?;
            constant(&new)
        })
    }

    /// Changes what one of the code's own names holds, in place if that is a list or a dict.
    fn replace(
        &mut self,
        target: &Expr,
        change: impl FnOnce(&mut Self, &Constant) -> Bound,
    ) -> Result<(), Reason> {
        let name = &target.as_name_expr().ok_or_else(|| self.host_code(target.range()))?.id;
        let old = self.bindings.get(name).ok_or_else(|| self.host_code(target.range()))?;
        let old = old.map_err(|reason| Reason { exception: None, ..reason })?;
        let new = change(self, &old)?;
        if is_mutable(&old) && !self.bindings.is_alone(name) {
            self.part_from(name, &old, target.range())?;
        }
        self.bind(name, Ok(new))?;
        self.bindings.set_alone(name, true);
        Ok(())
    }

    /// Only one name will see a list or a dict change, so any other that may have it loses its value.
    fn part_from(&self, name: &str, list: &Constant, place: TextRange) -> Result<(), Reason> {
        let line = self.text.line_number(place);
        let kind = if list.items().is_some() { "list" } else { "dict" };
        let reason = format!("line {line} changes a {kind} that another name may have").into();
        if let Some(CallFrame { function, arguments }) = self.call {
            let list = Fingerprints::from_iter([fingerprint(list, &mut Fingerprints::default())]);
            let (scope, names) = (function.scope(), function.scope().names());
            let globals = names.iter().filter_map(|name| scope.lookup(name).ok().flatten());
            let files =
                if self.bindings.is_own(name) { vec![] } else { lock(&self.context.files).clone() };
            let others = files.iter().filter_map(Weak::upgrade).flat_map(|file| file.all());
            let globals = globals.chain(others.filter_map(|(_, bound)| bound.ok()));
            if arguments.iter().cloned().chain(globals).any(|it| holds_any(&it, &list)) {
                return Err(reason);
            }
        }
        Forgetter::new(self, &reason).part_from(list);
        Ok(())
    }
}
