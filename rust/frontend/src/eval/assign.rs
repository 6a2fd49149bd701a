//! Assignment. Everything is a value, so assigning to an item rebinds the name that holds it.

use ruff_python_ast::name::Name;
use ruff_python_ast::{self as ast, Expr};
use ruff_text_size::Ranged;

use super::Evaluator;
use super::scope::Binding;
use crate::Error;
use crate::error::Result;
use crate::object::Object;

/// `name[first][second]...`, with the subscripts evaluated.
struct Place<'a> {
    name: &'a Name,
    subscripts: Vec<Object>,
}

impl Evaluator {
    /// Plain assignment, which turns numbers into run-time scalars.
    pub(super) fn assign(&mut self, target: &Expr, value: &Object) -> Result<()> {
        let is_announced =
            target.as_name_expr().is_some_and(|it| self.activation().announced.contains(&it.id));
        if matches!(value, Object::Str(_)) && !is_announced && !self.in_plain_python() {
            let remedy = "declare the variable as `NAME: tl.constexpr = ...`";
            return Err(Error::invalid(
                "a string cannot be assigned to a run-time variable",
                remedy,
            ));
        }
        self.assign_part(target, value)
    }

    fn assign_part(&mut self, target: &Expr, value: &Object) -> Result<()> {
        let value = match target {
            Expr::Tuple(ast::ExprTuple { elts, .. }) | Expr::List(ast::ExprList { elts, .. }) => {
                return self.at(target.range(), |this| this.unpack(elts, value, Self::assign_part));
            }
            Expr::Name(name) if self.activation().announced.remove(&name.id) => {
                value.clone().wrapped()
            }
            // An item takes the type of its tile, so the number must get there as it is.
            Expr::Subscript(_) => self.plain_integer(value)?,
            _ => self.plain_integer(value).and_then(|value| self.decay(&value))?,
        };
        self.store(target, &value)
    }

    /// Binds `value`, as it is, to a name, an item or a tuple of those.
    pub(super) fn store(&mut self, target: &Expr, value: &Object) -> Result<()> {
        self.at(target.range(), |this| match target {
            Expr::Tuple(ast::ExprTuple { elts, .. }) | Expr::List(ast::ExprList { elts, .. }) => {
                this.unpack(elts, value, Self::store)
            }
            Expr::Starred(starred) => this.store(&starred.value, value),
            Expr::Attribute(field) => this.set_field(field, value),
            _ => {
                let place = this.place(target)?;
                this.write(&place, value)
            }
        })
    }

    fn unpack(
        &mut self,
        targets: &[Expr],
        value: &Object,
        bind: fn(&mut Self, &Expr, &Object) -> Result<()>,
    ) -> Result<()> {
        let mut items = value.items().unwrap_or_default().to_vec();
        if let Some(star) = targets.iter().position(Expr::is_starred_expr)
            && let Some(extra) = (items.len() + 1).checked_sub(targets.len())
        {
            let rest =
                self.sequence(crate::Sequence::List, items.drain(star..star + extra).collect())?;
            items.insert(star, rest);
        }
        if value.items().is_none() || items.len() != targets.len() {
            let message =
                format!("cannot unpack {} into {} targets", self.ir.describe(value), targets.len());
            return Err(Error::invalid(message, "give a tuple with one item for each target"));
        }
        targets.iter().zip(&items).try_for_each(|(target, item)| bind(self, target, item))
    }

    pub(super) fn augment(&mut self, statement: &ast::StmtAugAssign) -> Result<()> {
        let place = self.place(&statement.target)?;
        let mut old = self.at(statement.target.range(), |this| this.lookup(place.name))?;
        for subscript in &place.subscripts {
            old = self.item(&old, subscript)?;
        }
        let operand = self.eval(&statement.value)?;
        let new = self.binary(statement.op, &old, &operand)?;
        self.charge(new.weight())?;
        let new = self.decay(&new)?;
        self.write(&place, &new)
    }

    pub(super) fn annotated_assign(&mut self, statement: &ast::StmtAnnAssign) -> Result<()> {
        let Some(value) = &statement.value else {
            if let Expr::Name(target) = &*statement.target
                && self.means_constexpr(&statement.annotation)
            {
                self.activation().announced.insert(target.id.clone());
            }
            return Ok(());
        };
        let value = self.eval(value)?;
        let (Expr::Name(target), true) =
            (&*statement.target, self.means_constexpr(&statement.annotation))
        else {
            return self.assign(&statement.target, &value);
        };
        // An unrolled loop runs one declaration many times, which is not declaring it twice.
        let activation = self.activation();
        let bound = matches!(activation.path.variables.get(&target.id), Some(Binding::Bound(_)));
        let earlier = activation.declared.insert(target.id.clone(), statement.start());
        if bound && earlier != Some(statement.start()) {
            let message =
                format!("`{}` is already defined, so it cannot be declared constexpr", target.id);
            return Err(Error::invalid(message, "give the new constant another name"));
        }
        self.bind(&target.id, value.wrapped());
        Ok(())
    }

    fn place<'a>(&mut self, target: &'a Expr) -> Result<Place<'a>> {
        match target {
            Expr::Name(name) => Ok(Place { name: &name.id, subscripts: Vec::new() }),
            Expr::Subscript(subscript) => {
                let mut place = self.place(&subscript.value)?;
                place.subscripts.push(self.eval(&subscript.slice)?);
                Ok(place)
            }
            _ => Err(Error::unsupported(
                "assigning to this",
                "assign to a variable, or to an item of one",
            )),
        }
    }

    fn write(&mut self, place: &Place, value: &Object) -> Result<()> {
        let value = match place.subscripts[..] {
            [] => value.clone(),
            _ => {
                let whole = self.lookup(place.name)?;
                self.charge(whole.weight())?;
                self.replaced(&whole, &place.subscripts, value)?
            }
        };
        self.bind(place.name, value);
        Ok(())
    }

    /// `whole`, with `value` in the place that `subscripts` lead to.
    fn replaced(
        &mut self,
        whole: &Object,
        subscripts: &[Object],
        value: &Object,
    ) -> Result<Object> {
        let index = &subscripts[0];
        let mut value = value.clone();
        if subscripts.len() > 1 {
            let part = self.item(whole, index)?;
            value = self.replaced(&part, &subscripts[1..], &value)?;
        }
        match whole {
            &Object::Tensor(tile) => Ok(self.ir.with_subscript(tile, index, &value)?.into()),
            Object::Tuple(tuple) => {
                let mut items = tuple.items.clone();
                items[self.tuple_position(index, tuple.items.len())?] = self.decay(&value)?;
                Object::named_tuple(tuple.fields.clone(), items)
            }
            _ => {
                let message = format!("cannot assign to an item of {}", self.ir.describe(whole));
                Err(Error::invalid(message, "only tiles and tuples have items"))
            }
        }
    }
}
