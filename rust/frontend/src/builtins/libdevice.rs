//! NVIDIA's libdevice: which symbol a function is, for the types of its arguments.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;
use tilecall_ir::{DType, Op, Type, Value};

use super::{BuiltinCall, Table};
use crate::emit::Emitter;
use crate::error::Result;
use crate::eval::Arguments;
use crate::format::dtype_name;
use crate::object::Object;
use crate::{Builtin, Error};

pub const FUNCTIONS: Table = &[(
    "extern_elementwise(lib_name, lib_path, args, arg_type_symbol_dict, is_pure)",
    extern_elementwise,
)];

/// Overloads, and the functions that have them.
///
/// An overload is `arguments>result symbol`. The types are `f` and `d` for floats, `i` and `u` for
/// 32-bit integers, `l` and `q` for 64-bit ones, and `b` for an `i` that is a truth value. In the
/// symbol, which follows `__nv_`, `@` is the function's name. Only `extern_elementwise` reaches
/// those that start with `_`.
const FAMILIES: &[(&str, &str)] = &[
    (
        "f>f @f, d>d @",
        "acos acosh asin asinh atan atanh cbrt ceil cos cosh cospi cyl_bessel_i0 cyl_bessel_i1 erf \
         erfc erfcinv erfcx erfinv exp exp10 exp2 expm1 floor j0 j1 lgamma log log10 log1p log2 \
         logb nearbyint normcdf normcdfinv rcbrt rint round rsqrt sin sinh sinpi sqrt tan tanh tgamma \
         trunc y0 y1",
    ),
    ("ff>f @f, dd>d @", "atan2 copysign fdim fmod hypot nextafter remainder rhypot"),
    ("ff>f @f, dd>d @", "_fmax _fmin"),
    ("fff>f @f, ddd>d @", "fma norm3d rnorm3d"),
    ("ffff>f @f, dddd>d @", "norm4d rnorm4d"),
    ("if>f @f, id>d @", "jn yn"),
    ("fi>f @f, di>d @", "ldexp scalbn"),
    ("fi>f @if, di>d @i, ff>f @f, dd>d @", "pow"),
    ("i>i @, l>l ll@, f>f f@f, d>d f@", "abs"),
    ("f>i @f, d>i @", "ilogb"),
    ("f>l @f, d>l @", "llrint llround"),
    ("f>i @f, d>i @d", "signbit"),
    ("f>b @f, d>b @d", "isinf isnan"),
    ("f>b @", "finitef"),
    ("d>b @", "isfinited"),
    ("d>d @", "rcp64h"),
    // Approximations.
    (
        "f>f @",
        "fast_cosf fast_exp10f fast_expf fast_log10f fast_log2f fast_logf fast_sinf fast_tanf \
         fast_tanhf saturatef",
    ),
    ("ff>f @", "fast_powf"),
    ("ff>f fast_fdividef", "fast_dividef"),
    // Arithmetic with a chosen rounding.
    (
        "ff>f f@, dd>d d@",
        "add_rd add_rn add_ru add_rz div_rd div_rn div_ru div_rz mul_rd mul_rn mul_ru mul_rz \
         sub_rd sub_rn sub_ru sub_rz",
    ),
    ("f>f f@, d>d d@", "rcp_rd rcp_rn rcp_ru rcp_rz sqrt_rd sqrt_rn sqrt_ru sqrt_rz"),
    ("f>f f@", "rsqrt_rn"),
    ("fff>f fmaf_rd, ddd>d @", "fma_rd"),
    ("fff>f fmaf_rn, ddd>d @", "fma_rn"),
    ("fff>f fmaf_ru, ddd>d @", "fma_ru"),
    ("fff>f fmaf_rz, ddd>d @", "fma_rz"),
    // Integers.
    ("i>i @, l>i @ll", "clz ffs popc"),
    ("i>i @, l>l @ll", "brev"),
    ("iii>i @", "byte_perm"),
    ("ii>i @, uu>u u@", "hadd mul24 rhadd"),
    ("ii>i @, uu>u u@, ll>l mul64hi, qq>q umul64hi", "mulhi"),
    ("iiu>i @, uuu>u u@", "sad"),
    // Conversions. As in Triton, an unsigned result has the signed type of its width.
    ("d>f @", "double2float_rd double2float_rn double2float_ru double2float_rz"),
    (
        "d>i @",
        "double2hiint double2loint double2int_rd double2int_rn double2int_ru double2int_rz \
         double2uint_rd double2uint_rn double2uint_ru double2uint_rz",
    ),
    (
        "d>l @",
        "double_as_longlong double2ll_rd double2ll_rn double2ll_ru double2ll_rz double2ull_rd \
         double2ull_rn double2ull_ru double2ull_rz",
    ),
    (
        "f>i @",
        "float_as_int float_as_uint float2int_rd float2int_rn float2int_ru float2int_rz \
         float2uint_rd float2uint_rn float2uint_ru float2uint_rz",
    ),
    (
        "f>l @",
        "float2ll_rd float2ll_rn float2ll_ru float2ll_rz float2ull_rd float2ull_rn float2ull_ru \
         float2ull_rz",
    ),
    ("i>f @", "int_as_float int2float_rd int2float_rn int2float_ru int2float_rz"),
    ("u>f @", "uint_as_float uint2float_rd uint2float_rn uint2float_ru uint2float_rz"),
    ("l>f @", "ll2float_rd ll2float_rn ll2float_ru ll2float_rz"),
    ("q>f @", "ull2float_rd ull2float_rn ull2float_ru ull2float_rz"),
    ("i>d @", "int2double_rn"),
    ("u>d @", "uint2double_rn"),
    ("l>d @", "longlong_as_double ll2double_rd ll2double_rn ll2double_ru ll2double_rz"),
    ("q>d @", "ull2double_rd ull2double_rn ull2double_ru ull2double_rz"),
    ("ii>d @", "hiloint2double"),
];

const PARAMETERS: [&str; 4] = ["arg0", "arg1", "arg2", "arg3"];

/// A function's parameters, and the types of each of its overloads, in words.
pub fn describe(name: &str) -> Option<(&'static [&'static str], Vec<String>)> {
    let (_, overloads) = functions().find(|&(function, _)| function == name)?;
    let overloads: Vec<_> = overloads.split(", ").filter_map(Overload::parse).collect();
    let types = overloads
        .iter()
        .map(|it| format!("{} and gives {}", dtype_list(&it.arguments), dtype_name(it.result)));
    Some((&PARAMETERS[..overloads[0].arguments.len()], types.collect()))
}

fn dtype_list(dtypes: &[DType]) -> String {
    format!("({})", Vec::from_iter(dtypes.iter().map(|&dtype| dtype_name(dtype))).join(", "))
}

/// Each function's name and overloads.
pub fn functions() -> impl Iterator<Item = (&'static str, &'static str)> {
    FAMILIES
        .iter()
        .flat_map(|&(overloads, names)| names.split_whitespace().map(move |name| (name, overloads)))
}

/// The symbol that is to `f64` what this one is to `f32`.
pub fn double_overload(symbol: &str) -> Option<String> {
    static DOUBLES: LazyLock<FxHashMap<String, String>> = LazyLock::new(|| {
        let mut doubles = FxHashMap::default();
        for (function, overloads) in functions() {
            let overloads: Vec<_> = overloads.split(", ").filter_map(Overload::parse).collect();
            for single in overloads.iter().filter(|it| it.result == DType::F32) {
                let widen = |&dtype: &DType| if dtype == DType::F32 { DType::F64 } else { dtype };
                let arguments: Vec<_> = single.arguments.iter().map(widen).collect();
                let is_twin = |it: &&Overload| it.result == DType::F64 && it.arguments == arguments;
                let double = overloads.iter().find(is_twin);
                doubles.extend(double.map(|it| (single.symbol(function), it.symbol(function))));
            }
        }
        doubles
    });
    DOUBLES.get(symbol).cloned()
}

struct Overload {
    arguments: Vec<DType>,
    result: DType,
    symbol: &'static str,
}

impl Overload {
    fn symbol(&self, function: &str) -> String {
        format!("__nv_{}", self.symbol.replace('@', function.trim_start_matches('_')))
    }

    /// The arguments must have its types.
    fn apply(&self, ir: &mut Emitter, function: &str, mut values: Vec<Value>) -> Result<Value> {
        let shape = ir.align(&mut values)?;
        let returned = if self.result == DType::Bool { DType::I32 } else { self.result };
        Ok(ir.value(Op::Libdevice(self.symbol(function)), &values, Type::tile(returned, &shape)))
    }

    fn parse(text: &'static str) -> Option<Self> {
        let dtype = |code| match code {
            'f' => DType::F32,
            'd' => DType::F64,
            'i' => DType::I32,
            'u' => DType::U32,
            'l' => DType::I64,
            'q' => DType::U64,
            _ => DType::Bool,
        };
        let (arguments, rest) = text.split_once('>')?;
        let (result, symbol) = rest.split_once(' ')?;
        Some(Self {
            arguments: arguments.chars().map(dtype).collect(),
            result: dtype(result.chars().next()?),
            symbol,
        })
    }
}

/// Takes the overload that fits the arguments as they are, or else once they are promoted.
pub fn call(
    ir: &mut Emitter,
    function: Builtin,
    overloads: &'static str,
    arguments: Arguments,
) -> Result<Object> {
    let overloads: Vec<_> = overloads.split(", ").filter_map(Overload::parse).collect();
    let parameters = PARAMETERS.map(|name| (name, crate::syntax::Passing::Either));
    let name = function.to_string();
    let parameters = &parameters[..overloads[0].arguments.len()];
    let mut values = Vec::new();
    for (argument, (parameter, _)) in arguments.bind(&name, parameters)?.into_iter().zip(parameters)
    {
        values.push(
            ir.tensor(&argument.ok_or_else(|| Arguments::missing(&name, parameter, parameters))?)?,
        );
    }
    let given: Vec<_> = values.iter().map(|&value| ir.dtype(value)).collect::<Result<_>>()?;
    let fitting = |dtypes: &[DType]| overloads.iter().find(|overload| overload.arguments == dtypes);
    let overload = match fitting(&given) {
        None => {
            let dtype;
            (values, dtype) =
                ir.promote_all(&Vec::from_iter(values.into_iter().map(Object::Tensor)))?;
            fitting(&vec![dtype; given.len()])
        }
        exact => exact,
    };
    let Some(overload) = overload else {
        let taken: Vec<_> =
            overloads.iter().map(|overload| dtype_list(&overload.arguments)).collect();
        let remedy = format!("convert the arguments to {}", taken.join(" or "));
        return Err(Error::invalid(
            format!("`{name}` does not take {}", dtype_list(&given)),
            remedy,
        ));
    };
    let result = overload.apply(ir, function.name, values)?;
    Ok(ir.cast(result, overload.result).into())
}

/// Calls the symbol that the author's table gives for the types of the arguments.
fn extern_elementwise(call: &mut BuiltinCall) -> Result<Object> {
    let (values, table) = (call.tensors("args")?, call.get("arg_type_symbol_dict"));
    let given: Vec<_> = values.iter().map(|&value| call.ir.dtype(value)).collect::<Result<_>>()?;
    let key = given.iter().map(|&dtype| Object::Type(Type::scalar(dtype)));
    let entry = call.item(&table, &Object::tuple(key.collect())?)?;
    let Some([Object::Str(symbol), Object::Type(result)]) = entry.items() else {
        let remedy = "write each as `(dtype, ...): (symbol, dtype)`";
        return Err(call.wrong_item("arg_type_symbol_dict", &entry, "symbols and dtypes", remedy));
    };
    // C's integers have a width and no sign.
    let class = |dtype: &DType| (dtype.is_float(), dtype.bits());
    let result = result.element.storage();
    let fits = |(function, overload): &(&str, Overload)| {
        let returned = if overload.result == DType::Bool { DType::I32 } else { overload.result };
        overload.symbol(function) == **symbol
            && overload.arguments.iter().map(class).eq(given.iter().map(class))
            && class(&returned) == class(&result)
    };
    let mut known = functions().flat_map(|(function, overloads)| {
        overloads.split(", ").filter_map(Overload::parse).map(move |overload| (function, overload))
    });
    let Some((function, overload)) = known.find(fits) else {
        let what = format_args!("the external function `{symbol}`, with these types,");
        return Err(Error::unsupported(what, "only the functions of libdevice can be called"));
    };
    let values = values.iter().zip(&overload.arguments).map(|(&x, &to)| call.ir.cast(x, to));
    let values = values.collect();
    let value = overload.apply(&mut call.ir, function, values)?;
    Ok(call.ir.cast(value, result).into())
}
