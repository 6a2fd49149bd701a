//! What an expression evaluates to: a constant, a value of the IR, or a structure of both.

use std::rc::Rc;
use std::sync::Arc;

use tilecall_ir::{Shape, Type, Value};

use crate::builtins::{Encoding, Method};
use crate::emit::Window;
use crate::error::Result;
use crate::eval::{Closure, Instance, ValueType};
use crate::{
    Aggregate, Builtin, Constant, Error, Fields, Function, HostObject, Module, Sequence, limits,
};

#[derive(Clone)]
pub enum Object {
    None,
    Ellipsis,
    Bool(bool),
    Int(i128),
    Float(f64),
    Str(Rc<str>),
    Type(Type),
    /// The type of a block pointer to this tile type.
    BlockPointerType(Type),
    ValueType(Rc<ValueType>),
    Tuple(Rc<Tuple>),
    TupleClass(Arc<Fields>),
    /// Keys and values, all constant.
    Dict(Rc<[[Object; 2]]>),
    /// An instance of an aggregate class.
    Instance(Rc<Instance>),
    /// `start:stop:step`
    Slice(Rc<[Object; 3]>),
    Range(Rc<Range>),
    Module(Module),
    Builtin(Builtin),
    Method(Rc<Method>),
    Function(Function),
    Closure(Rc<Closure>),
    /// Of a `wrapped` object, `.value` is the object and not its attribute, as for any
    /// `tl.constexpr`. Other constants have no such attribute, so they need no flag.
    Host {
        object: Arc<dyn HostObject>,
        wrapped: bool,
    },
    /// A run-time scalar or tile.
    Tensor(Value),
    /// A block pointer or a tensor descriptor.
    Window(Rc<Window>),
    /// A run-time value of a type that the IR lacks, as the bits that stand for it.
    Encoded(Value, Encoding),
    EncodedType(Encoding, Shape),
}

pub struct Tuple {
    pub items: Vec<Object>,
    pub fields: Option<Arc<Fields>>,
    /// What it is instead of a tuple. Only host code has others.
    pub kind: Option<Sequence>,
    weight: usize,
    depth: usize,
}

pub struct Range {
    /// Start, stop and step.
    pub bounds: [Object; 3],
    pub unrolled: bool,
    pub num_stages: Option<u32>,
}

impl Object {
    pub fn tuple(items: Vec<Object>) -> Result<Self> {
        Self::named_tuple(None, items)
    }

    pub fn named_tuple(fields: Option<Arc<Fields>>, items: Vec<Object>) -> Result<Self> {
        Self::of_items(fields, None, items)
    }

    pub fn sequence(kind: Option<Sequence>, items: Vec<Object>) -> Result<Self> {
        Self::of_items(None, kind, items)
    }

    fn of_items(
        fields: Option<Arc<Fields>>,
        kind: Option<Sequence>,
        items: Vec<Object>,
    ) -> Result<Self> {
        let weight = items.iter().map(Self::weight).sum::<usize>();
        let depth = 1 + items.iter().map(Self::depth).max().unwrap_or(0);
        if weight > limits::TUPLE_ITEMS || depth > limits::TUPLE_DEPTH {
            return Err(Self::tuple_too_large());
        }
        if let Some(Fields { class, names }) = fields.as_deref()
            && names.len() != items.len()
        {
            let message = format!("`{class}` has {} fields, not {}", names.len(), items.len());
            return Err(Error::invalid(message, "give one item for each field"));
        }
        Ok(Self::Tuple(Rc::new(Tuple { items, fields, kind, weight, depth })))
    }

    fn depth(&self) -> usize {
        match self {
            Self::Tuple(tuple) => tuple.depth,
            Self::Instance(instance) => instance.state.depth(),
            Self::ValueType(ty) => ty.state.depth(),
            Self::Method(method) => 1 + method.receiver.depth(),
            Self::Dict(entries) => 1 + entries.iter().flatten().map(Self::depth).max().unwrap_or(0),
            _ => 0,
        }
    }

    pub fn dict(entries: Vec<[Object; 2]>) -> Result<Self> {
        // A tuple of the same items checks the limits.
        let all = Self::tuple(entries.concat())?;
        if !all.values().is_empty() || all.hides_values() {
            return Err(Error::unsupported("a dict of run-time values", "use a named tuple"));
        }
        Ok(Self::Dict(entries.into()))
    }

    /// A named tuple of a class of its own.
    pub fn record<'a>(
        class: &str,
        fields: impl IntoIterator<Item = (&'a str, Self)>,
    ) -> Result<Self> {
        let (names, items) = fields.into_iter().map(|(name, item)| (name.to_owned(), item)).unzip();
        Self::named_tuple(Some(Arc::new(Fields { class: class.into(), names })), items)
    }

    pub fn tuple_too_large() -> Error {
        let (items, depth) = (limits::TUPLE_ITEMS, limits::TUPLE_DEPTH);
        let message = format!("a tuple may hold {items} items, nested {depth} deep");
        Error::limit(message, "use a tile, or an array in memory")
    }

    pub fn string(text: &str) -> Result<Self> {
        if text.len() > limits::STRING_BYTES {
            let message = format!("a string may hold {} bytes", limits::STRING_BYTES);
            return Err(Error::limit(message, "shorten it"));
        }
        Ok(Self::Str(text.into()))
    }

    /// A slice. Its bounds hold no other objects, so that only tuples nest.
    pub fn slice(bounds: [Object; 3]) -> Result<Self> {
        if !bounds.iter().all(|bound| matches!(bound, Self::None | Self::Int(_) | Self::Bool(_))) {
            let remedy = "index with a tile instead, as in `x[start + tl.arange(0, LENGTH)]`";
            return Err(Error::invalid("the bounds of a slice must be constant integers", remedy));
        }
        Ok(Self::Slice(Rc::new(bounds)))
    }

    /// Roughly what it costs to copy, in steps.
    pub fn weight(&self) -> usize {
        match self {
            Self::Tuple(tuple) => 1 + tuple.weight,
            Self::Instance(instance) => instance.state.weight(),
            Self::ValueType(ty) => ty.state.weight(),
            Self::Dict(entries) => 1 + entries.iter().flatten().map(Self::weight).sum::<usize>(),
            Self::Str(text) => 1 + text.len() / 16,
            _ => 1,
        }
    }

    pub fn is_none(&self) -> bool {
        matches!(self, Self::None)
    }

    pub fn is_number(&self) -> bool {
        matches!(self, Self::Bool(_) | Self::Int(_) | Self::Float(_))
    }

    /// As in Python, a bool is an integer.
    pub fn as_int(&self) -> Option<i128> {
        match *self {
            Self::Bool(value) => Some(value.into()),
            Self::Int(value) => Some(value),
            _ => None,
        }
    }

    pub fn as_float(&self) -> Option<f64> {
        match *self {
            Self::Float(value) => Some(value),
            _ => self.as_int().map(|value| value as f64),
        }
    }

    pub fn items(&self) -> Option<&[Object]> {
        if let Self::Tuple(tuple) = self { Some(&tuple.items) } else { None }
    }

    pub fn kind(&self) -> Option<Sequence> {
        if let Self::Tuple(tuple) = self { tuple.kind } else { None }
    }

    /// A named tuple's item.
    pub fn field(&self, name: &str) -> Option<&Object> {
        let Self::Tuple(tuple) = self else { return None };
        tuple.items.get(tuple.fields.as_ref()?.names.iter().position(|field| field == name)?)
    }

    /// The items of a tuple, or else the object alone.
    pub fn one_or_many(&self) -> &[Object] {
        self.items().unwrap_or(std::slice::from_ref(self))
    }

    /// As a `tl.constexpr`.
    pub fn wrapped(self) -> Self {
        match self {
            Self::Host { object, .. } => Self::Host { object, wrapped: true },
            other => other,
        }
    }

    /// Whether the two are interchangeable. Unlike `==`, it tells `1` from `1.0` and `True`.
    pub fn is(&self, other: &Self) -> bool {
        use Object::*;
        let all =
            |a: &[Self], b: &[Self]| a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.is(b));
        match (self, other) {
            (None, None) | (Ellipsis, Ellipsis) => true,
            (Bool(a), Bool(b)) => a == b,
            (Int(a), Int(b)) => a == b,
            (Float(a), Float(b)) => a.to_bits() == b.to_bits(),
            (Str(a), Str(b)) => a == b,
            (Type(a), Type(b)) | (BlockPointerType(a), BlockPointerType(b)) => a == b,
            (Tuple(a), Tuple(b)) => {
                Rc::ptr_eq(a, b)
                    || (&a.fields, a.kind) == (&b.fields, b.kind) && all(&a.items, &b.items)
            }
            (TupleClass(a), TupleClass(b)) => a == b,
            (Slice(a), Slice(b)) => all(&a[..], &b[..]),
            (Range(a), Range(b)) => Rc::ptr_eq(a, b),
            (Module(a), Module(b)) => a == b,
            (Builtin(a), Builtin(b)) => a == b,
            (Method(a), Method(b)) => Rc::ptr_eq(a, b),
            (Function(a), Function(b)) => a == b,
            (Closure(a), Closure(b)) => Rc::ptr_eq(a, b),
            (Host { object: a, .. }, Host { object: b, .. }) => Arc::ptr_eq(a, b),
            (Tensor(a), Tensor(b)) => a == b,
            (Window(a), Window(b)) => a == b,
            (Dict(a), Dict(b)) => Rc::ptr_eq(a, b) || all(a.as_flattened(), b.as_flattened()),
            (Instance(a), Instance(b)) => a.state.is(&b.state),
            (ValueType(a), ValueType(b)) => a.state.is(&b.state),
            (Encoded(a, own), Encoded(b, other)) => (a, own) == (b, other),
            (EncodedType(a, own), EncodedType(b, other)) => (a, own) == (b, other),
            _ => false,
        }
    }

    /// The same structure, with `change` applied to each item that is not itself a tuple.
    pub fn map_items(&self, change: &mut impl FnMut(&Self) -> Result<Self>) -> Result<Self> {
        let Self::Tuple(tuple) = self else { return change(self) };
        let items = tuple.items.iter().map(|item| item.map_items(change));
        Self::of_items(tuple.fields.clone(), tuple.kind, items.collect::<Result<_>>()?)
    }

    /// The same structure, with `change` applied to each run-time value in turn.
    pub fn map_values(&self, change: &mut impl FnMut(Value) -> Value) -> Self {
        match self {
            Self::Tensor(value) => Self::Tensor(change(*value)),
            Self::Window(window) => window.map_values(change).into(),
            &Self::Encoded(value, encoding) => Self::Encoded(change(value), encoding),
            Self::Instance(instance) => instance.with_state(instance.state.map_values(change)),
            Self::Tuple(tuple) => {
                let items = tuple.items.iter().map(|item| item.map_values(change)).collect();
                Self::Tuple(Rc::new(Tuple { items, fields: tuple.fields.clone(), ..**tuple }))
            }
            constant => constant.clone(),
        }
    }

    /// The object's run-time values, in the order of [`Self::map_values`].
    pub fn values(&self) -> Vec<Value> {
        let mut values = Vec::new();
        self.map_values(&mut |value| {
            values.push(value);
            value
        });
        values
    }

    /// Whether it may refer to run-time values that [`Self::values`] does not list.
    pub fn hides_values(&self) -> bool {
        match self {
            Self::Tuple(tuple) => tuple.items.iter().any(Self::hides_values),
            Self::Instance(instance) => instance.state.hides_values(),
            _ => matches!(self, Self::Closure(_) | Self::Method(_) | Self::Range(_)),
        }
    }

    /// As host code sees it.
    pub fn from_constant(constant: &Constant) -> Result<Self> {
        Self::convert(constant, true)
    }

    /// As a kernel sees it, to which every sequence is a tuple.
    pub fn for_kernel(constant: &Constant) -> Result<Self> {
        Self::convert(constant, false)
    }

    fn convert(constant: &Constant, keeps_kinds: bool) -> Result<Self> {
        let convert = |inner| Self::convert(inner, keeps_kinds);
        let all = |items: &[Constant]| {
            items.iter().map(|it| Self::convert(it, keeps_kinds)).collect::<Result<_>>()
        };
        Ok(match constant {
            Constant::None => Self::None,
            Constant::Bool(value) => Self::Bool(*value),
            Constant::Int(value) => Self::Int(*value),
            Constant::Float(value) => Self::Float(*value),
            Constant::Str(text) => Self::string(text)?,
            Constant::Type(ty) => Self::Type(ty.clone()),
            Constant::Tuple(items) => Self::tuple(all(items)?)?,
            Constant::Sequence(kind, items) => {
                Self::sequence(keeps_kinds.then_some(*kind), all(items)?)?
            }
            Constant::NamedTuple(fields, items) => {
                Self::named_tuple(Some(fields.clone()), all(items)?)?
            }
            Constant::NamedTupleClass(fields) => Self::TupleClass(fields.clone()),
            Constant::Builtin(builtin) => Self::Builtin(*builtin),
            Constant::Module(module) => Self::Module(*module),
            Constant::Constexpr(inner) => convert(inner)?.wrapped(),
            Constant::Function(function) => Self::Function(function.clone()),
            Constant::Host(object)
                if let Some(Aggregate::Instance { class, values }) = object.aggregate() =>
            {
                Instance::of_host(class, all(values)?)?
            }
            Constant::Host(object) => Self::Host { object: object.clone(), wrapped: false },
        })
    }

    /// `None` if the host has no counterpart, as for a run-time value.
    pub fn to_constant(&self) -> Option<Constant> {
        Some(match self {
            Self::None => Constant::None,
            Self::Bool(value) => Constant::Bool(*value),
            Self::Int(value) => Constant::Int(*value),
            Self::Float(value) => Constant::Float(*value),
            Self::Str(text) => Constant::Str(text.to_string()),
            Self::Type(ty) => Constant::Type(ty.clone()),
            Self::Tuple(tuple) => {
                let items = tuple.items.iter().map(Self::to_constant).collect::<Option<_>>()?;
                match (&tuple.fields, tuple.kind) {
                    (Some(fields), _) => Constant::NamedTuple(fields.clone(), items),
                    (None, Some(kind)) => Constant::Sequence(kind, items),
                    (None, None) => Constant::Tuple(items),
                }
            }
            Self::TupleClass(fields) => Constant::NamedTupleClass(fields.clone()),
            Self::Module(module) => Constant::Module(*module),
            Self::Builtin(builtin) => Constant::Builtin(*builtin),
            Self::Function(function) => Constant::Function(function.clone()),
            Self::Host { object, .. } => Constant::Host(object.clone()),
            _ => return None,
        })
    }
}

impl From<Value> for Object {
    fn from(value: Value) -> Self {
        Self::Tensor(value)
    }
}

impl From<Window> for Object {
    fn from(window: Window) -> Self {
        Self::Window(Rc::new(window))
    }
}
