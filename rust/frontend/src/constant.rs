//! Compile-time values, as they cross between the host and the front end.

use std::fmt;
use std::sync::Arc;

use tilecall_ir::{DType, Type};

use crate::{Builtin, Function, HostError, Module};

/// A value that is known while compiling. `True`, `1` and `1.0` are three different constants.
#[derive(Clone, Debug)]
pub enum Constant {
    None,
    Bool(bool),
    Int(i128),
    Float(f64),
    Str(String),
    /// A dtype (a scalar number type), a `tl.pointer_type` (a scalar pointer type) or a
    /// `tl.block_type` (a tile type).
    Type(Type),
    Tuple(Vec<Constant>),
    /// One of Python's other sequences. Only host code tells it from a tuple.
    Sequence(Sequence, Vec<Constant>),
    /// An instance of a named tuple class, with one item for each field.
    NamedTuple(Arc<Fields>, Vec<Constant>),
    /// A named tuple class, which a kernel may call on run-time values.
    NamedTupleClass(Arc<Fields>),
    /// Something that the language provides, such as `tl.load`. See [`Constant::from_path`].
    Builtin(Builtin),
    Module(Module),
    /// `tl.constexpr(value)`.
    Constexpr(Box<Constant>),
    /// A jit function or a lambda. Calls to it are compiled.
    Function(Function),
    /// Anything else: a user's module, an enum member, a `constexpr_function`.
    Host(Arc<dyn HostObject>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Sequence {
    List,
    /// Such as a generator or a `zip`, with the items that it would give now.
    Iterator,
    /// A dict's keys, values or items, as they are now.
    View,
}

/// The name and fields of a named tuple class.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fields {
    pub class: String,
    pub names: Vec<String>,
}

/// A class marked `aggregate`, which is a record of tiles and constants, or an instance of one.
pub enum Aggregate {
    Class(AggregateClass),
    /// An instance that the host made, with a value for each field.
    Instance {
        class: Arc<dyn HostObject>,
        values: Vec<Constant>,
    },
}

pub struct AggregateClass {
    pub name: String,
    pub fields: Vec<AggregateField>,
    /// The author's `__init__`. Without one, the arguments are the fields.
    pub initializer: Option<Constant>,
    /// The attributes that take the instance as their first argument.
    pub methods: Vec<String>,
    pub properties: Vec<String>,
}

pub struct AggregateField {
    pub name: String,
    pub annotation: Constant,
    pub default: Option<Constant>,
}

/// An object that only the host understands. An implementation that caches compiled kernels should
/// record each answer, as it does those of its [`crate::Scope`].
pub trait HostObject: Send + Sync + std::any::Any {
    /// The object as Python's `str` shows it.
    fn describe(&self) -> String;

    /// `object.name`, or `None` if there is no such attribute.
    fn attribute(&self, _name: &str) -> Result<Option<Constant>, HostError> {
        Ok(None)
    }

    /// The attributes to suggest when one is misspelled.
    fn attribute_names(&self) -> Vec<String> {
        Vec::new()
    }

    /// `object(*args, **keywords)`. Only calls whose arguments are all constant get here.
    fn call(
        &self,
        _args: &[Constant],
        _keywords: &[(String, Constant)],
    ) -> Result<Constant, HostError> {
        Err(format!("{} cannot be called in a kernel", self.describe()).into())
    }

    /// The object as a function to compile, for a call that the host cannot make. A lambda has one,
    /// and so has a function that is marked `tl.core.builtin`. Any function has one
    /// `as_plain_python`: for a call from such a function, or as a method of an aggregate.
    fn function(&self, _as_plain_python: bool) -> Result<Option<Function>, HostError> {
        Ok(None)
    }

    fn aggregate(&self) -> Option<&Aggregate> {
        None
    }

    /// The number type that it names, as a dtype of NumPy's or JAX's does.
    fn dtype(&self) -> Option<tilecall_ir::DType> {
        None
    }

    /// Whether it is a module or can be called, and so could never be taken for a number.
    fn is_code(&self) -> bool {
        false
    }

    /// `isinstance(instance, object)`, or `None` if the object is no class.
    fn has_instance(&self, _instance: &Constant) -> Result<Option<bool>, HostError> {
        Ok(None)
    }

    /// `object == other`. To recognise its own kind, an implementation can upcast a
    /// [`Constant::Host`] to `dyn Any`.
    fn equals(&self, other: &Constant) -> Result<bool, HostError>;

    /// The result of an operator such as `//` or `<`, or of `min`, `max` or `next_power_of_2`, on
    /// operands that include the object. For `isinstance` it is any constant of the same class. Only
    /// an object that stands for a number which the host is tracing has an answer.
    fn operate(&self, _name: &str, _operands: &[Constant]) -> Result<Option<Constant>, HostError> {
        Ok(None)
    }

    /// How `object` compares with `other`, if the two have an order.
    fn order(&self, _other: &Constant) -> Result<Option<std::cmp::Ordering>, HostError> {
        Ok(None)
    }

    /// `bool(object)`.
    fn is_true(&self) -> Result<bool, HostError> {
        Ok(true)
    }
}

impl Constant {
    pub fn list(items: Vec<Self>) -> Self {
        Self::Sequence(Sequence::List, items)
    }

    /// Those of a tuple without fields, or of another sequence.
    pub fn items(&self) -> Option<&[Self]> {
        match self {
            Self::Tuple(items) | Self::Sequence(_, items) => Some(items),
            _ => None,
        }
    }

    /// A sequence of this one's kind.
    pub fn with_items(&self, items: Vec<Self>) -> Self {
        match *self {
            Self::Sequence(kind, _) => Self::Sequence(kind, items),
            _ => Self::Tuple(items),
        }
    }

    /// Whether its items depend on when they are asked for.
    pub(crate) fn is_lazy(&self) -> bool {
        matches!(self, Self::Sequence(Sequence::Iterator | Sequence::View, _))
    }

    /// What a dotted path names: a module (`tl.extra.libdevice`), a function (`tl.load`,
    /// `tilecall.cdiv`, `math.log2`, `builtins.min`), a dtype (`tl.float32`) or another member
    /// (`tl.constexpr`, `tl.PropagateNan.ALL`). It is a [`Module::path`], alone or followed by one
    /// of that module's [`Module::names`].
    pub fn from_path(path: &str) -> Option<Self> {
        if let Some(module) = Module::from_path(path) {
            return Some(Self::Module(module));
        }
        let (module, name) = path.rsplit_once('.')?;
        Module::from_path(module)?.member(name)
    }
}

impl fmt::Debug for dyn HostObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.describe())
    }
}

macro_rules! constant_from {
    ($($source:ty => $make:expr),* $(,)?) => {$(
        impl From<$source> for Constant {
            fn from(value: $source) -> Self {
                $make(value)
            }
        }
    )*};
}

constant_from! {
    bool => Self::Bool,
    i32 => |value| Self::Int(i128::from(value)),
    u32 => |value| Self::Int(i128::from(value)),
    i64 => |value| Self::Int(i128::from(value)),
    f64 => Self::Float,
    &str => |value| Self::Str(String::from(value)),
    DType => |value| Self::Type(Type::scalar(value)),
    Function => Self::Function,
}
