//! Classes that derive from `enum.Enum` or `enum.IntEnum`. No other class has a value.

use std::cmp::Ordering;
use std::sync::Arc;

use ruff_python_ast::{self as ast, Expr, Stmt};
use ruff_text_size::Ranged;

use super::bindings::Bound;
use super::dictionary::Items;
use super::known::Known;
use super::names::Names;
use super::reader::Reader;
use super::reason::{KEY_ERROR, Reason, VALUE_ERROR};
use super::values::{Partial, downcast, host, is_true, method};
use crate::object::Object;
use crate::syntax::{Assigned, last_name};
use crate::{Constant, HostError, HostObject, fold};

/// A class, and its class methods.
#[derive(Clone)]
pub struct Enumeration {
    class: Arc<Class>,
    pub methods: Items,
}

struct Class {
    name: String,
    is_integer: bool,
    members: Items,
}

struct Member {
    class: Arc<Class>,
    position: usize,
}

impl Reader<'_> {
    pub(super) fn enumeration(&mut self, class: &ast::StmtClassDef) -> Bound {
        let refusal = self.host_code(class.range);
        let ([base], [], []) = (class.bases(), class.keywords(), &class.decorator_list[..]) else {
            return Err(refusal);
        };
        let is_integer = match self.dotted_value(base).as_ref().and_then(downcast) {
            Some(Known::Enum) => false,
            Some(Known::IntEnum) => true,
            _ => return Err(refusal),
        };
        let mut members = Vec::new();
        let mut methods = Vec::new();
        let own = Assigned::in_body(&class.body);
        // Names with an underscore can change how the class works.
        if own.iter().any(|name| name.starts_with('_')) {
            return Err(refusal);
        }
        for statement in &class.body {
            match statement {
                Stmt::Assign(ast::StmtAssign { targets, value, .. })
                    if let [Expr::Name(name)] = &targets[..]
                        && !Names::in_any_run(std::slice::from_ref(statement))
                            .read
                            .iter()
                            .any(|path| own.contains(&path[0])) =>
                {
                    match self.value(value)? {
                        value @ Constant::Int(_) => members.push((name.id.to_string(), value)),
                        value @ Constant::Str(_) if !is_integer => {
                            members.push((name.id.to_string(), value));
                        }
                        _ => return Err(self.host_code(statement.range())),
                    }
                }
                Stmt::FunctionDef(def) => {
                    if let [only] = &def.decorator_list[..]
                        && last_name(&only.expression) == Some("classmethod")
                    {
                        methods.push((def.name.to_string(), self.plain_function(def)?));
                    }
                }
                Stmt::Expr(docstring) if docstring.value.is_literal_expr() => {}
                _ => return Err(self.host_code(statement.range())),
            }
        }
        let class = Arc::new(Class { name: class.name.to_string(), is_integer, members });
        Ok(host(Enumeration { class, methods }))
    }
}

fn are_equal(a: &Constant, b: &Constant) -> bool {
    let objects = Object::from_constant(a).ok().zip(Object::from_constant(b).ok());
    objects.is_some_and(|(a, b)| fold::equal(&a, &b).unwrap_or(false))
}

/// Of members with one value, the first stands for all.
fn with_value(class: &Arc<Class>, value: &Constant) -> Option<Constant> {
    let position = class.members.iter().position(|(_, own)| are_equal(own, value))?;
    Some(host(Member { class: class.clone(), position }))
}

fn with_name(class: &Arc<Class>, name: &str) -> Option<Constant> {
    with_value(class, &class.members.iter().find(|(own, _)| own == name)?.1)
}

impl HostObject for Enumeration {
    fn describe(&self) -> String {
        format!("<enum '{}'>", self.class.name)
    }

    fn attribute(&self, name: &str) -> Result<Option<Constant>, HostError> {
        let class = self.class.clone();
        if name == "__getitem__" {
            return Ok(Some(method(name, move |args| match args {
                [Constant::Str(key)] => with_name(&class, key).ok_or_else(|| {
                    Reason::raising(KEY_ERROR, format!("`{}` has no member `{key}`", class.name))
                }),
                _ => Err("a member's name must be a string".into()),
            })));
        }
        let bound = |(_, callee): &(String, Constant)| {
            host(Partial {
                callee: callee.clone(),
                args: vec![host(self.clone())],
                keywords: vec![],
            })
        };
        let found = self.methods.iter().rfind(|(own, _)| own == name).map(bound);
        let found = found.or_else(|| with_name(&class, name));
        Ok(Some(found.ok_or_else(|| format!("`{}.{name}` needs Python", class.name))?))
    }

    fn call(
        &self,
        args: &[Constant],
        keywords: &[(String, Constant)],
    ) -> Result<Constant, HostError> {
        let ([value @ (Constant::Int(_) | Constant::Str(_))], []) = (args, keywords) else {
            return Err(format!("this call of `{}` needs Python", self.class.name).into());
        };
        let absent = || format!("`{}` has no member with that value", self.class.name);
        Ok(with_value(&self.class, value).ok_or_else(|| Reason::raising(VALUE_ERROR, absent()))?)
    }

    fn has_instance(&self, instance: &Constant) -> Result<Option<bool>, HostError> {
        Ok(Some(downcast::<Member>(instance).is_some_and(|it| Arc::ptr_eq(&it.class, &self.class))))
    }

    fn equals(&self, other: &Constant) -> Result<bool, HostError> {
        Ok(downcast::<Self>(other).is_some_and(|other| Arc::ptr_eq(&other.class, &self.class)))
    }
}

impl Member {
    fn value(&self) -> &Constant {
        &self.class.members[self.position].1
    }
}

impl HostObject for Member {
    fn describe(&self) -> String {
        match &self.class.members[self.position] {
            (_, Constant::Int(value)) if self.class.is_integer => value.to_string(),
            (name, _) => format!("{}.{name}", self.class.name),
        }
    }

    fn attribute(&self, name: &str) -> Result<Option<Constant>, HostError> {
        let (own, value) = self.class.members[self.position].clone();
        Ok(match name {
            "name" => Some(Constant::Str(own)),
            "value" => Some(value),
            "__index__" => self.class.is_integer.then(|| method(name, move |_| Ok(value.clone()))),
            _ => return Err(format!("`{}.{own}.{name}` needs Python", self.class.name).into()),
        })
    }

    fn order(&self, other: &Constant) -> Result<Option<Ordering>, HostError> {
        let member = downcast::<Self>(other).filter(|it| it.class.is_integer);
        Ok(match (self.value(), member.map_or(other, Self::value)) {
            (Constant::Int(a), Constant::Int(b)) if self.class.is_integer => Some(a.cmp(b)),
            _ => None,
        })
    }

    fn equals(&self, other: &Constant) -> Result<bool, HostError> {
        Ok(match downcast::<Self>(other) {
            Some(other) if Arc::ptr_eq(&other.class, &self.class) => {
                other.position == self.position
            }
            // `is` comes here too, and would differ from `==`.
            Some(other) if self.class.is_integer && other.class.is_integer => {
                return Err("comparing members of two enumerations needs Python".into());
            }
            Some(_) => false,
            None => self.class.is_integer && are_equal(self.value(), other),
        })
    }

    fn is_true(&self) -> Result<bool, HostError> {
        Ok(!self.class.is_integer || is_true(self.value())?)
    }
}
