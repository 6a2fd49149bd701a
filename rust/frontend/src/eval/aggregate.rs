//! Classes marked `aggregate`: records of tiles and constants, with methods.
//!
//! An instance is a value, like everything else. Only `__init__` sets its fields, by rebinding
//! `self`, and what `self` is at its end is the new instance.

use std::rc::Rc;
use std::sync::Arc;

use ruff_python_ast as ast;

use super::{Arguments, Evaluator};
use crate::builtins::{Method, is_instance};
use crate::error::Result;
use crate::object::Object;
use crate::syntax::Passing;
use crate::{Aggregate, AggregateClass, AggregateField, Error, HostObject};

pub struct Instance {
    pub class: Arc<dyn HostObject>,
    /// A named tuple of the fields that are set, in the order of the class.
    pub state: Object,
}

pub fn class_of(object: &dyn HostObject) -> Option<&AggregateClass> {
    if let Aggregate::Class(class) = object.aggregate()? { Some(class) } else { None }
}

impl Instance {
    fn object(
        class: &Arc<dyn HostObject>,
        field: impl Fn(usize, &str) -> Option<Object>,
    ) -> Result<Object> {
        let empty = Self { class: class.clone(), state: Object::None };
        let AggregateClass { name, fields, .. } = empty.description();
        let fields = fields.iter().enumerate();
        let set = fields.filter_map(|(at, it)| Some((&*it.name, field(at, &it.name)?.wrapped())));
        Ok(empty.with_state(Object::record(name, set)?))
    }

    pub fn of_host(class: &Arc<dyn HostObject>, values: Vec<Object>) -> Result<Object> {
        Self::object(class, |at, _| values.get(at).cloned())
    }

    pub fn with_state(&self, state: Object) -> Object {
        Object::Instance(Rc::new(Self { class: self.class.clone(), state }))
    }

    fn description(&self) -> &AggregateClass {
        class_of(&*self.class).expect("an instance is made only of an aggregate class")
    }

    pub fn has_method(&self, name: &str) -> bool {
        self.description().methods.iter().any(|method| method == name)
    }
}

impl Evaluator {
    pub(super) fn instantiate(
        &mut self,
        host: &Arc<dyn HostObject>,
        class: &AggregateClass,
        mut arguments: Arguments,
    ) -> Result<Object> {
        let Some(initializer) = &class.initializer else {
            let parameters =
                Vec::from_iter(class.fields.iter().map(|it| (&*it.name, Passing::Either)));
            let mut values = Vec::new();
            for (field, given) in class.fields.iter().zip(arguments.bind(&class.name, &parameters)?)
            {
                let default = field.default.as_ref().map(Object::for_kernel).transpose()?;
                let missing = || Arguments::missing(&class.name, &field.name, &parameters);
                let value = given.or(default).ok_or_else(missing)?;
                self.check_field(class, field, &value)?;
                values.push(value);
            }
            return Instance::of_host(host, values);
        };
        arguments.positional.insert(0, Instance::object(host, |_, _| None)?);
        let made = self.call(&Object::for_kernel(initializer)?, arguments)?;
        let is_set =
            |name: &str| matches!(&made, Object::Instance(it) if it.state.field(name).is_some());
        match class.fields.iter().find(|field| !is_set(&field.name)) {
            Some(field) => {
                let message =
                    format!("`__init__` of `{}` did not set `{}`", class.name, field.name);
                Err(Error::invalid(message, "set each field that the class annotates"))
            }
            None => Ok(made),
        }
    }

    /// `tl.aggregate_replace(instance, **changes)`, which calls the class again.
    pub fn replace_fields(&mut self, mut given: Arguments) -> Result<Object> {
        let [Object::Instance(instance)] = &std::mem::take(&mut given.positional)[..] else {
            let message = "`tl.aggregate_replace` takes one aggregate instance, and then keywords";
            return Err(Error::invalid(message, "write `tl.aggregate_replace(x, field=value)`"));
        };
        let class = instance.description();
        for (name, _) in &given.keywords {
            field_named(class, name)?;
        }
        for (field, value) in class.fields.iter().zip(instance.state.one_or_many()) {
            if given.keywords.iter().all(|(name, _)| *name != field.name) {
                given.keywords.push((field.name.clone(), value.clone()));
            }
        }
        self.instantiate(&instance.class, class, given)
    }

    /// `self.field = value`
    pub(super) fn set_field(&mut self, field: &ast::ExprAttribute, value: &Object) -> Result<()> {
        let is_initializing = &*self.activation().name == "__init__";
        let (Some(receiver), Object::Instance(instance), true) =
            (field.value.as_name_expr(), self.eval(&field.value)?, is_initializing)
        else {
            let remedy =
                "an aggregate is immutable: make a changed copy with `tl.aggregate_replace`";
            return Err(Error::unsupported("assigning to this", remedy));
        };
        let class = instance.description();
        self.check_field(class, field_named(class, &field.attr)?, value)?;
        let changed = Instance::object(&instance.class, |_, name| {
            if name == &*field.attr { Some(value) } else { instance.state.field(name) }.cloned()
        })?;
        self.bind(&receiver.id, changed);
        Ok(())
    }

    fn check_field(
        &self,
        class: &AggregateClass,
        field: &AggregateField,
        value: &Object,
    ) -> Result<()> {
        let annotation = Object::for_kernel(&field.annotation)?;
        let fits = match annotation {
            Object::Builtin(builtin) if builtin.name == "constexpr" => value.values().is_empty(),
            _ => is_instance(self, value, &annotation)? != Some(false),
        };
        if fits {
            return Ok(());
        }
        let (wanted, got) = (self.ir.describe(&annotation), self.ir.describe(value));
        let message =
            format!("the field `{}` of `{}` is a {wanted}, and got {got}", field.name, class.name);
        Err(Error::invalid(
            message,
            "change the annotation, or convert the value, as with `tl.to_tensor`",
        ))
    }

    /// A field, a method, a property or a constant of the class.
    pub(super) fn member(&mut self, instance: &Rc<Instance>, name: &str) -> Result<Option<Object>> {
        if instance.description().fields.iter().any(|field| field.name == name) {
            return Ok(instance.state.field(name).cloned());
        }
        let class = Object::Host { object: instance.class.clone(), wrapped: false };
        let Some(member) = self.find_attribute(&class, name)? else { return Ok(None) };
        let receiver = Object::Instance(instance.clone());
        if instance.description().properties.iter().any(|property| property == name) {
            let getter = self.attribute(&member, "fget")?;
            return self.call(&getter, Arguments::positional(vec![receiver])).map(Some);
        }
        Ok(Some(if instance.has_method(name) { Method::bound(receiver, member) } else { member }))
    }

    /// Applies an operator of which an operand is an aggregate, by the first method that takes it.
    pub(super) fn overloaded(
        &mut self,
        methods: [&str; 2],
        a: &Object,
        b: &Object,
    ) -> Result<Option<Object>> {
        for (name, receiver, other) in [(methods[0], a, b), (methods[1], b, a)] {
            if matches!(receiver, Object::Instance(instance) if instance.has_method(name)) {
                match self.call_method(receiver, name, other)? {
                    Object::Builtin(builtin) if builtin.name == "NotImplemented" => {}
                    result => return Ok(Some(result)),
                }
            }
        }
        Ok(None)
    }
}

fn field_named<'a>(class: &'a AggregateClass, name: &str) -> Result<&'a AggregateField> {
    class.fields.iter().find(|field| field.name == name).ok_or_else(|| {
        let message = format!("`{}` has no field `{name}`", class.name);
        Error::unknown(
            message,
            name,
            class.fields.iter().map(|it| &it.name),
            "annotate it in the class",
        )
    })
}
