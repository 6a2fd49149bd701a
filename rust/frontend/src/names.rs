//! The modules that the language provides, and their members.

use std::fmt;

use tilecall_ir::{DType, Element, MAX_TILE_ELEMENTS, Type};

use crate::{Constant, Error, ErrorKind, builtins, format};

/// A namespace that the front end resolves itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Module {
    Tilecall,
    Language,
    Math,
    Extra,
    Libdevice,
    Cuda,
    TargetInfo,
    PropagateNan,
    PythonMath,
    PythonBuiltins,
}

/// A function or class that the language provides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Builtin {
    pub(crate) module: Module,
    pub(crate) name: &'static str,
}

impl Builtin {
    /// A path that [`Constant::from_path`] turns back into this.
    pub fn path(self) -> String {
        format!("{}.{}", self.module.path(), self.name)
    }

    pub(crate) fn is(self, module: Module, name: &str) -> bool {
        self.module == module && self.name == name
    }
}

/// As a kernel would write it.
impl fmt::Display for Builtin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.module {
            Module::PythonBuiltins => f.write_str(self.name),
            _ => f.write_str(&self.path()),
        }
    }
}

/// The members of `tl` that `tl.math` has too.
const MATH: [&str; 17] = [
    "abs", "ceil", "cos", "div_rn", "erf", "exp", "exp2", "fdiv", "floor", "fma", "log", "log2",
    "rsqrt", "sin", "sqrt", "sqrt_rn", "umulhi",
];

/// Triton's inner modules, which kernels reach the members of `tl` through.
const ALIASES_OF_LANGUAGE: [&str; 3] = ["core", "random", "standard"];

impl Module {
    pub const ALL: [Self; 10] = {
        use Module::*;
        [
            Tilecall,
            Language,
            Math,
            Extra,
            Libdevice,
            Cuda,
            TargetInfo,
            PropagateNan,
            PythonMath,
            PythonBuiltins,
        ]
    };

    pub fn path(self) -> &'static str {
        match self {
            Self::Tilecall => "tilecall",
            Self::Language => "tl",
            Self::Math => "tl.math",
            Self::Extra => "tl.extra",
            Self::Libdevice => "tl.extra.libdevice",
            Self::Cuda => "tl.extra.cuda",
            Self::TargetInfo => "tl.target_info",
            Self::PropagateNan => "tl.PropagateNan",
            Self::PythonMath => "math",
            Self::PythonBuiltins => "builtins",
        }
    }

    pub fn from_path(path: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|module| module.path() == path)
    }

    /// Every member that a kernel can use, submodules and dtypes included, sorted.
    pub fn names(self) -> Vec<&'static str> {
        let mut names = if self == Self::Math { MATH.to_vec() } else { builtins::names(self) };
        names.extend(self.constants().into_iter().map(|(name, _)| name));
        names.sort_unstable();
        names
    }

    /// `module.name`.
    pub fn member(self, name: &str) -> Option<Constant> {
        match self {
            Self::Math if MATH.contains(&name) => Self::Language.member(name),
            Self::Language if ALIASES_OF_LANGUAGE.contains(&name) => Some(Constant::Module(self)),
            Self::Language if name == "CONSTEXPR_0" => Some(Constant::Int(0)),
            Self::Language if name == "N_ROUNDS_DEFAULT" => Some(Constant::Int(10)),
            _ => builtins::find(self, name).map(Constant::Builtin).or_else(|| {
                self.constants().into_iter().find(|(own, _)| *own == name).map(|(_, value)| value)
            }),
        }
    }

    /// The members that are not [`Builtin`]s.
    fn constants(self) -> Vec<(&'static str, Constant)> {
        use std::f64::consts;
        let module = Constant::Module;
        match self {
            Self::Tilecall => vec![("language", module(Self::Language))],
            Self::Language => {
                let others = [
                    ("extra", module(Self::Extra)),
                    ("math", module(Self::Math)),
                    ("target_info", module(Self::TargetInfo)),
                    ("PropagateNan", module(Self::PropagateNan)),
                    ("pi32_t", Constant::Type(Type::scalar(Element::Pointer(DType::I32)))),
                    ("TRITON_MAX_TENSOR_NUMEL", Constant::Int(MAX_TILE_ELEMENTS.into())),
                ];
                let dtypes = DType::ALL.map(|dtype| (format::attribute_name(dtype), dtype.into()));
                dtypes.into_iter().chain(others).collect()
            }
            Self::Extra => {
                vec![("cuda", module(Self::Cuda)), ("libdevice", module(Self::Libdevice))]
            }
            Self::Cuda => vec![("libdevice", module(Self::Libdevice))],
            Self::PythonMath => {
                let numbers = [
                    ("e", consts::E),
                    ("pi", consts::PI),
                    ("tau", consts::TAU),
                    ("inf", f64::INFINITY),
                    ("nan", f64::NAN),
                ];
                numbers.map(|(name, value)| (name, value.into())).into()
            }
            _ => Vec::new(),
        }
    }

    pub(crate) fn no_member(self, name: &str) -> Error {
        let message = format!("the module `{}` has no attribute `{name}`", self.path());
        let elsewhere = [Self::Language, Self::Libdevice]
            .into_iter()
            .find(|module| module.member(name).is_some());
        match elsewhere {
            Some(module) => Error::new(
                ErrorKind::Name,
                message,
                format!("did you mean `{}.{name}`?", module.path()),
            ),
            None => {
                Error::unknown(message, name, self.names(), "docs/language.md lists every name")
            }
        }
    }
}
