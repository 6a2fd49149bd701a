//! Classes marked `tl.core._aggregate`: records of tiles and constants, with methods.
//!
//! An instance is a value, like everything else. Only `__init__` sets its fields, by rebinding
//! `self`, and what `self` is at its end is the new instance.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use ruff_python_ast as ast;

use super::{Arguments, Evaluator};
use crate::builtins::Method;
use crate::error::Result;
use crate::object::Object;
use crate::{Error, HostObject};

pub struct Instance {
    pub class: Arc<dyn HostObject>,
    /// A named tuple of the fields, ordered by name.
    pub state: Object,
}

impl Instance {
    pub fn with_state(&self, state: Object) -> Object {
        Object::Instance(Rc::new(Self { class: self.class.clone(), state }))
    }

    fn fields(&self) -> BTreeMap<&str, Object> {
        let Object::Tuple(state) = &self.state else { return BTreeMap::new() };
        let names = state.fields.iter().flat_map(|fields| &fields.names);
        names.map(String::as_str).zip(state.items.iter().cloned()).collect()
    }
}

pub fn is_aggregate(class: &dyn HostObject) -> Result<bool> {
    Ok(class.attribute("__triton_aggregate__").map_err(Error::host)?.is_some())
}

impl Evaluator {
    pub(super) fn instantiate(
        &mut self,
        class: &Arc<dyn HostObject>,
        mut arguments: Arguments,
    ) -> Result<Object> {
        // Triton keeps the author's `__init__` at the head of this list, and nowhere else.
        let methods = self.attribute(&host(class), "hash_attrs")?;
        let initialize = self.item(&methods, &Object::Int(0))?;
        let blank =
            Instance { class: class.clone(), state: Object::record(&class.describe(), [])? };
        arguments.positional.insert(0, Object::Instance(Rc::new(blank)));
        self.call(&initialize, arguments)
    }

    /// `self.field = value`
    pub(super) fn set_field(&mut self, field: &ast::ExprAttribute, value: &Object) -> Result<()> {
        let is_initializing = &*self.activation().name == "__init__";
        let (Some(receiver), Object::Instance(instance), true) =
            (field.value.as_name_expr(), self.eval(&field.value)?, is_initializing)
        else {
            let remedy = "assign to a variable, or to an item of one";
            return Err(Error::unsupported("assigning to this", remedy));
        };
        let mut fields = instance.fields();
        fields.insert(&field.attr, value.clone().wrapped());
        let state = Object::record(&instance.class.describe(), fields)?;
        self.bind(&receiver.id, instance.with_state(state));
        Ok(())
    }

    /// A field, a method or a constant of the class.
    pub(super) fn member(&mut self, instance: &Rc<Instance>, name: &str) -> Result<Option<Object>> {
        if let Some(field) = instance.fields().remove(name) {
            return Ok(Some(field));
        }
        let Some(member) = self.find_attribute(&host(&instance.class), name)? else {
            return Ok(None);
        };
        let is_method = match member {
            Object::Host { .. } => self.find_attribute(&member, "__call__")?.is_some(),
            _ => matches!(member, Object::Function(_)),
        };
        let receiver = Object::Instance(instance.clone());
        Ok(Some(if is_method { Method::bound(receiver, member) } else { member }))
    }
}

fn host(object: &Arc<dyn HostObject>) -> Object {
    Object::Host { object: object.clone(), wrapped: false }
}
