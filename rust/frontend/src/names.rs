//! The modules that the language provides, and their members.

use tilecall_ir::DType;

use crate::Constant;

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
pub struct Builtin(Module, &'static str);

impl Builtin {
    /// A path that [`Constant::from_path`] turns back into this.
    pub fn path(self) -> String {
        format!("{}.{}", self.0.path(), self.1)
    }
}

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
        let names = match self {
            Self::Tilecall => "cdiv language next_power_of_2",
            Self::Language => {
                "TRITON_MAX_TENSOR_NUMEL abs add advance arange argmax argmin associative_scan assume atomic_add atomic_and atomic_cas atomic_max atomic_min atomic_or atomic_xchg atomic_xor bfloat16 bitonic_merge block_type broadcast broadcast_to cast cat cdiv ceil clamp condition const constexpr constexpr_type cos cumprod cumsum debug_barrier device_assert device_print div_rn dot dot_scaled dtype erf exp exp2 expand_dims fdiv flip float16 float32 float64 float8e4b15 float8e4b8 float8e4nv float8e5 float8e5b16 floor fma full gather histogram inline_asm_elementwise int1 int16 int32 int64 int8 interleave join load load_tensor_descriptor log log2 make_block_ptr make_tensor_descriptor map_elementwise max max_constancy max_contiguous maximum min minimum mul multiple_of num_programs pair_uniform_to_normal permute philox philox_impl pi32_t pointer_type program_id rand rand4x randint randint4x randn randn4x range ravel reduce reduce_or reshape rsqrt sigmoid sin slice softmax sort split sqrt sqrt_rn static_assert static_print static_range store store_tensor_descriptor sub sum swizzle2d tensor tensor_descriptor topk trans tuple uint16 uint32 uint64 uint8 uint_to_uniform_float umulhi view void where xor_sum zeros zeros_like extra math target_info PropagateNan clock globaltimer dequantize"
            }
            Self::Math => {
                "abs ceil cos div_rn erf exp exp2 fdiv floor fma log log2 rsqrt sin sqrt sqrt_rn umulhi"
            }
            Self::Extra => "cuda libdevice",
            Self::Libdevice => {
                "clz popc byte_perm mulhi mul24 brev sad abs floor rcp64h rsqrt ceil trunc exp2 saturatef fma_rn fma_rz fma_rd fma_ru fast_dividef div_rn div_rz div_rd div_ru rcp_rn rcp_rz rcp_rd rcp_ru sqrt_rn sqrt_rz sqrt_rd sqrt_ru sqrt add_rn add_rz add_rd add_ru mul_rn mul_rz mul_rd mul_ru double2float_rn double2float_rz double2float_rd double2float_ru double2int_rn double2int_rz double2int_rd double2int_ru double2uint_rn double2uint_rz double2uint_rd double2uint_ru int2double_rn uint2double_rn float2int_rn float2int_rz float2int_rd float2int_ru float2uint_rn float2uint_rz float2uint_rd float2uint_ru int2float_rn int2float_rz int2float_rd int2float_ru uint2float_rn uint2float_rz uint2float_rd uint2float_ru hiloint2double double2loint double2hiint float2ll_rn float2ll_rz float2ll_rd float2ll_ru float2ull_rn float2ull_rz float2ull_rd float2ull_ru double2ll_rn double2ll_rz double2ll_rd double2ll_ru double2ull_rn double2ull_rz double2ull_rd double2ull_ru ll2float_rn ll2float_rz ll2float_rd ll2float_ru ull2float_rn ull2float_rz ull2float_rd ull2float_ru ll2double_rn ll2double_rz ll2double_rd ll2double_ru ull2double_rn ull2double_rz ull2double_rd ull2double_ru int_as_float float_as_int uint_as_float float_as_uint longlong_as_double double_as_longlong fast_sinf fast_cosf fast_log2f fast_logf fast_expf fast_tanf fast_exp10f fast_log10f fast_powf hadd rhadd sub_rn sub_rz sub_rd sub_ru rsqrt_rn ffs rint llrint nearbyint isnan signbit copysign finitef isinf nextafter sin cos sinpi cospi tan log2 exp exp10 cosh sinh tanh atan2 atan asin acos log log10 log1p acosh asinh atanh expm1 hypot rhypot norm3d rnorm3d norm4d rnorm4d cbrt rcbrt j0 j1 y0 y1 yn jn cyl_bessel_i0 cyl_bessel_i1 erf erfinv erfc erfcx erfcinv normcdfinv normcdf lgamma ldexp scalbn fmod remainder fma pow tgamma round llround fdim ilogb logb isfinited"
            }
            Self::Cuda => "gdc_launch_dependents gdc_wait globaltimer libdevice smid",
            Self::TargetInfo => "cuda_capability_geq is_cuda is_hip is_hip_cdna3 is_hip_cdna4",
            Self::PropagateNan => "ALL NONE",
            Self::PythonMath => "ceil e exp floor inf log log2 nan pi pow sqrt",
            Self::PythonBuiltins => {
                "abs bool float getattr hasattr int isinstance len list max min print range tuple"
            }
        };
        let mut names: Vec<_> = names.split(' ').collect();
        names.sort_unstable();
        names
    }

    /// `module.name`.
    pub fn member(self, name: &str) -> Option<Constant> {
        let name = self.names().into_iter().find(|member| *member == name)?;
        let short = name
            .replace("bfloat", "bf")
            .replace("float", "fp")
            .replace("uint", "u")
            .replace("int", "i");
        Some(
            match (
                name,
                Self::from_path(&format!("{}.{name}", self.path())),
                DType::from_name(&short),
            ) {
                ("language", ..) => Constant::Module(Self::Language),
                ("libdevice", ..) => Constant::Module(Self::Libdevice),
                (_, Some(module), _) => Constant::Module(module),
                (_, _, Some(dtype)) => dtype.into(),
                _ => Constant::Builtin(Builtin(self, name)),
            },
        )
    }
}
