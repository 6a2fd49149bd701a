# Written by scripts/language_reference.py, from rust/frontend/src/builtins/reference.txt.

from .._aliases import Operand
from .._tensor import tensor

def sin(arg0: Operand) -> tensor:
    """The sine, cosine or tangent of an angle in radians. Takes (fp32) and gives fp32, or
    (fp64) and gives fp64."""

def cos(arg0: Operand) -> tensor:
    """The sine, cosine or tangent of an angle in radians. Takes (fp32) and gives fp32, or
    (fp64) and gives fp64."""

def tan(arg0: Operand) -> tensor:
    """The sine, cosine or tangent of an angle in radians. Takes (fp32) and gives fp32, or
    (fp64) and gives fp64."""

def sinpi(arg0: Operand) -> tensor:
    """The sine or cosine of `pi * arg0`. Takes (fp32) and gives fp32, or (fp64) and gives
    fp64."""

def cospi(arg0: Operand) -> tensor:
    """The sine or cosine of `pi * arg0`. Takes (fp32) and gives fp32, or (fp64) and gives
    fp64."""

def asin(arg0: Operand) -> tensor:
    """The inverse sine, cosine or tangent, in radians. Takes (fp32) and gives fp32, or (fp64)
    and gives fp64."""

def acos(arg0: Operand) -> tensor:
    """The inverse sine, cosine or tangent, in radians. Takes (fp32) and gives fp32, or (fp64)
    and gives fp64."""

def atan(arg0: Operand) -> tensor:
    """The inverse sine, cosine or tangent, in radians. Takes (fp32) and gives fp32, or (fp64)
    and gives fp64."""

def atan2(arg0: Operand, arg1: Operand) -> tensor:
    """The angle in radians of the point with `y = arg0` and `x = arg1`. Takes (fp32, fp32) and
    gives fp32, or (fp64, fp64) and gives fp64."""

def sinh(arg0: Operand) -> tensor:
    """The hyperbolic function of that name, or with an `a` its inverse. Takes (fp32) and gives
    fp32, or (fp64) and gives fp64."""

def cosh(arg0: Operand) -> tensor:
    """The hyperbolic function of that name, or with an `a` its inverse. Takes (fp32) and gives
    fp32, or (fp64) and gives fp64."""

def tanh(arg0: Operand) -> tensor:
    """The hyperbolic function of that name, or with an `a` its inverse. Takes (fp32) and gives
    fp32, or (fp64) and gives fp64."""

def asinh(arg0: Operand) -> tensor:
    """The hyperbolic function of that name, or with an `a` its inverse. Takes (fp32) and gives
    fp32, or (fp64) and gives fp64."""

def acosh(arg0: Operand) -> tensor:
    """The hyperbolic function of that name, or with an `a` its inverse. Takes (fp32) and gives
    fp32, or (fp64) and gives fp64."""

def atanh(arg0: Operand) -> tensor:
    """The hyperbolic function of that name, or with an `a` its inverse. Takes (fp32) and gives
    fp32, or (fp64) and gives fp64."""

def exp(arg0: Operand) -> tensor:
    """`e`, 2 or 10 to the power `arg0`. Takes (fp32) and gives fp32, or (fp64) and gives fp64."""

def exp2(arg0: Operand) -> tensor:
    """`e`, 2 or 10 to the power `arg0`. Takes (fp32) and gives fp32, or (fp64) and gives fp64."""

def exp10(arg0: Operand) -> tensor:
    """`e`, 2 or 10 to the power `arg0`. Takes (fp32) and gives fp32, or (fp64) and gives fp64."""

def log(arg0: Operand) -> tensor:
    """The logarithm to base `e`, 2 or 10. Takes (fp32) and gives fp32, or (fp64) and gives
    fp64."""

def log2(arg0: Operand) -> tensor:
    """The logarithm to base `e`, 2 or 10. Takes (fp32) and gives fp32, or (fp64) and gives
    fp64."""

def log10(arg0: Operand) -> tensor:
    """The logarithm to base `e`, 2 or 10. Takes (fp32) and gives fp32, or (fp64) and gives
    fp64."""

def expm1(arg0: Operand) -> tensor:
    """`exp(arg0) - 1` or `log(1 + arg0)`, accurate near zero. Takes (fp32) and gives fp32, or
    (fp64) and gives fp64."""

def log1p(arg0: Operand) -> tensor:
    """`exp(arg0) - 1` or `log(1 + arg0)`, accurate near zero. Takes (fp32) and gives fp32, or
    (fp64) and gives fp64."""

def pow(arg0: Operand, arg1: Operand) -> tensor:
    """`arg0 ** arg1`. Takes (fp32, int32) and gives fp32, or (fp64, int32) and gives fp64, or
    (fp32, fp32) and gives fp32, or (fp64, fp64) and gives fp64."""

def sqrt(arg0: Operand) -> tensor:
    """The square or cube root, or with an `r` its reciprocal. Takes (fp32) and gives fp32, or
    (fp64) and gives fp64."""

def cbrt(arg0: Operand) -> tensor:
    """The square or cube root, or with an `r` its reciprocal. Takes (fp32) and gives fp32, or
    (fp64) and gives fp64."""

def rsqrt(arg0: Operand) -> tensor:
    """The square or cube root, or with an `r` its reciprocal. Takes (fp32) and gives fp32, or
    (fp64) and gives fp64."""

def rcbrt(arg0: Operand) -> tensor:
    """The square or cube root, or with an `r` its reciprocal. Takes (fp32) and gives fp32, or
    (fp64) and gives fp64."""

def hypot(arg0: Operand, arg1: Operand) -> tensor:
    """The length of the vector of the arguments, or with an `r` its reciprocal. Takes (fp32,
    fp32) and gives fp32, or (fp64, fp64) and gives fp64."""

def rhypot(arg0: Operand, arg1: Operand) -> tensor:
    """The length of the vector of the arguments, or with an `r` its reciprocal. Takes (fp32,
    fp32) and gives fp32, or (fp64, fp64) and gives fp64."""

def norm3d(arg0: Operand, arg1: Operand, arg2: Operand) -> tensor:
    """The length of the vector of the arguments, or with an `r` its reciprocal. Takes (fp32,
    fp32, fp32) and gives fp32, or (fp64, fp64, fp64) and gives fp64."""

def rnorm3d(arg0: Operand, arg1: Operand, arg2: Operand) -> tensor:
    """The length of the vector of the arguments, or with an `r` its reciprocal. Takes (fp32,
    fp32, fp32) and gives fp32, or (fp64, fp64, fp64) and gives fp64."""

def norm4d(arg0: Operand, arg1: Operand, arg2: Operand, arg3: Operand) -> tensor:
    """The length of the vector of the arguments, or with an `r` its reciprocal. Takes (fp32,
    fp32, fp32, fp32) and gives fp32, or (fp64, fp64, fp64, fp64) and gives fp64."""

def rnorm4d(arg0: Operand, arg1: Operand, arg2: Operand, arg3: Operand) -> tensor:
    """The length of the vector of the arguments, or with an `r` its reciprocal. Takes (fp32,
    fp32, fp32, fp32) and gives fp32, or (fp64, fp64, fp64, fp64) and gives fp64."""

def erf(arg0: Operand) -> tensor:
    """The error function, or with a `c` one minus that, or with `inv` the inverse of either.
    Takes (fp32) and gives fp32, or (fp64) and gives fp64."""

def erfc(arg0: Operand) -> tensor:
    """The error function, or with a `c` one minus that, or with `inv` the inverse of either.
    Takes (fp32) and gives fp32, or (fp64) and gives fp64."""

def erfinv(arg0: Operand) -> tensor:
    """The error function, or with a `c` one minus that, or with `inv` the inverse of either.
    Takes (fp32) and gives fp32, or (fp64) and gives fp64."""

def erfcinv(arg0: Operand) -> tensor:
    """The error function, or with a `c` one minus that, or with `inv` the inverse of either.
    Takes (fp32) and gives fp32, or (fp64) and gives fp64."""

def erfcx(arg0: Operand) -> tensor:
    """`exp(arg0 ** 2) * erfc(arg0)`. Takes (fp32) and gives fp32, or (fp64) and gives fp64."""

def normcdf(arg0: Operand) -> tensor:
    """The standard normal distribution function, or its inverse. Takes (fp32) and gives fp32,
    or (fp64) and gives fp64."""

def normcdfinv(arg0: Operand) -> tensor:
    """The standard normal distribution function, or its inverse. Takes (fp32) and gives fp32,
    or (fp64) and gives fp64."""

def tgamma(arg0: Operand) -> tensor:
    """The gamma function, or the logarithm of its absolute value. Takes (fp32) and gives fp32,
    or (fp64) and gives fp64."""

def lgamma(arg0: Operand) -> tensor:
    """The gamma function, or the logarithm of its absolute value. Takes (fp32) and gives fp32,
    or (fp64) and gives fp64."""

def j0(arg0: Operand) -> tensor:
    """The Bessel function of the first (`j`) or second (`y`) kind, of order 0 or 1. Takes
    (fp32) and gives fp32, or (fp64) and gives fp64."""

def j1(arg0: Operand) -> tensor:
    """The Bessel function of the first (`j`) or second (`y`) kind, of order 0 or 1. Takes
    (fp32) and gives fp32, or (fp64) and gives fp64."""

def y0(arg0: Operand) -> tensor:
    """The Bessel function of the first (`j`) or second (`y`) kind, of order 0 or 1. Takes
    (fp32) and gives fp32, or (fp64) and gives fp64."""

def y1(arg0: Operand) -> tensor:
    """The Bessel function of the first (`j`) or second (`y`) kind, of order 0 or 1. Takes
    (fp32) and gives fp32, or (fp64) and gives fp64."""

def jn(arg0: Operand, arg1: Operand) -> tensor:
    """The Bessel function of the first (`j`) or second (`y`) kind and of order `arg0`, at
    `arg1`. Takes (int32, fp32) and gives fp32, or (int32, fp64) and gives fp64."""

def yn(arg0: Operand, arg1: Operand) -> tensor:
    """The Bessel function of the first (`j`) or second (`y`) kind and of order `arg0`, at
    `arg1`. Takes (int32, fp32) and gives fp32, or (int32, fp64) and gives fp64."""

def cyl_bessel_i0(arg0: Operand) -> tensor:
    """The modified Bessel function of the first kind, of order 0 or 1. Takes (fp32) and gives
    fp32, or (fp64) and gives fp64."""

def cyl_bessel_i1(arg0: Operand) -> tensor:
    """The modified Bessel function of the first kind, of order 0 or 1. Takes (fp32) and gives
    fp32, or (fp64) and gives fp64."""

def floor(arg0: Operand) -> tensor:
    """Rounds to a whole number: down, up or toward zero. Takes (fp32) and gives fp32, or
    (fp64) and gives fp64."""

def ceil(arg0: Operand) -> tensor:
    """Rounds to a whole number: down, up or toward zero. Takes (fp32) and gives fp32, or
    (fp64) and gives fp64."""

def trunc(arg0: Operand) -> tensor:
    """Rounds to a whole number: down, up or toward zero. Takes (fp32) and gives fp32, or
    (fp64) and gives fp64."""

def rint(arg0: Operand) -> tensor:
    """Rounds to the nearest whole number, with ties to even. Takes (fp32) and gives fp32, or
    (fp64) and gives fp64."""

def nearbyint(arg0: Operand) -> tensor:
    """Rounds to the nearest whole number, with ties to even. Takes (fp32) and gives fp32, or
    (fp64) and gives fp64."""

def llrint(arg0: Operand) -> tensor:
    """Rounds to the nearest whole number, with ties to even. Takes (fp32) and gives int64, or
    (fp64) and gives int64."""

def round(arg0: Operand) -> tensor:
    """Rounds to the nearest whole number, with ties away from zero. Takes (fp32) and gives
    fp32, or (fp64) and gives fp64."""

def llround(arg0: Operand) -> tensor:
    """Rounds to the nearest whole number, with ties away from zero. Takes (fp32) and gives
    int64, or (fp64) and gives int64."""

def abs(arg0: Operand) -> tensor:
    """The absolute value. Takes (int32) and gives int32, or (int64) and gives int64, or (fp32)
    and gives fp32, or (fp64) and gives fp64."""

def copysign(arg0: Operand, arg1: Operand) -> tensor:
    """The magnitude of `arg0` with the sign of `arg1`. Takes (fp32, fp32) and gives fp32, or
    (fp64, fp64) and gives fp64."""

def fdim(arg0: Operand, arg1: Operand) -> tensor:
    """`arg0 - arg1` if that is positive, and otherwise zero. Takes (fp32, fp32) and gives
    fp32, or (fp64, fp64) and gives fp64."""

def fma(arg0: Operand, arg1: Operand, arg2: Operand) -> tensor:
    """`arg0 * arg1 + arg2`, rounded once. Takes (fp32, fp32, fp32) and gives fp32, or (fp64,
    fp64, fp64) and gives fp64."""

def fmod(arg0: Operand, arg1: Operand) -> tensor:
    """`arg0 - n * arg1`, where `n` is the quotient: truncated for `fmod`, and the nearest for
    `remainder`. Takes (fp32, fp32) and gives fp32, or (fp64, fp64) and gives fp64."""

def remainder(arg0: Operand, arg1: Operand) -> tensor:
    """`arg0 - n * arg1`, where `n` is the quotient: truncated for `fmod`, and the nearest for
    `remainder`. Takes (fp32, fp32) and gives fp32, or (fp64, fp64) and gives fp64."""

def nextafter(arg0: Operand, arg1: Operand) -> tensor:
    """The float next to `arg0` in the direction of `arg1`. Takes (fp32, fp32) and gives fp32,
    or (fp64, fp64) and gives fp64."""

def ldexp(arg0: Operand, arg1: Operand) -> tensor:
    """`arg0 * 2 ** arg1`. Takes (fp32, int32) and gives fp32, or (fp64, int32) and gives fp64."""

def scalbn(arg0: Operand, arg1: Operand) -> tensor:
    """`arg0 * 2 ** arg1`. Takes (fp32, int32) and gives fp32, or (fp64, int32) and gives fp64."""

def logb(arg0: Operand) -> tensor:
    """The binary exponent. Takes (fp32) and gives fp32, or (fp64) and gives fp64."""

def ilogb(arg0: Operand) -> tensor:
    """The binary exponent. Takes (fp32) and gives int32, or (fp64) and gives int32."""

def saturatef(arg0: Operand) -> tensor:
    """Clamps to the range from 0 to 1. Takes (fp32) and gives fp32."""

def isinf(arg0: Operand) -> tensor:
    """Whether the value is infinite, is a NaN, or is finite. Takes (fp32) and gives int1, or
    (fp64) and gives int1."""

def isnan(arg0: Operand) -> tensor:
    """Whether the value is infinite, is a NaN, or is finite. Takes (fp32) and gives int1, or
    (fp64) and gives int1."""

def finitef(arg0: Operand) -> tensor:
    """Whether the value is infinite, is a NaN, or is finite. Takes (fp32) and gives int1."""

def isfinited(arg0: Operand) -> tensor:
    """Whether the value is infinite, is a NaN, or is finite. Takes (fp64) and gives int1."""

def signbit(arg0: Operand) -> tensor:
    """Non-zero if the sign bit is set. Takes (fp32) and gives int32, or (fp64) and gives
    int32."""

def fast_sinf(arg0: Operand) -> tensor:
    """A fast approximation of the function of that name, or of division. On a GPU, subnormal
    numbers may count as zero, as under Triton. Takes (fp32) and gives fp32."""

def fast_cosf(arg0: Operand) -> tensor:
    """A fast approximation of the function of that name, or of division. On a GPU, subnormal
    numbers may count as zero, as under Triton. Takes (fp32) and gives fp32."""

def fast_tanf(arg0: Operand) -> tensor:
    """A fast approximation of the function of that name, or of division. On a GPU, subnormal
    numbers may count as zero, as under Triton. Takes (fp32) and gives fp32."""

def fast_tanhf(arg0: Operand) -> tensor:
    """A fast approximation of the function of that name, or of division. On a GPU, subnormal
    numbers may count as zero, as under Triton. Takes (fp32) and gives fp32."""

def fast_expf(arg0: Operand) -> tensor:
    """A fast approximation of the function of that name, or of division. On a GPU, subnormal
    numbers may count as zero, as under Triton. Takes (fp32) and gives fp32."""

def fast_exp10f(arg0: Operand) -> tensor:
    """A fast approximation of the function of that name, or of division. On a GPU, subnormal
    numbers may count as zero, as under Triton. Takes (fp32) and gives fp32."""

def fast_logf(arg0: Operand) -> tensor:
    """A fast approximation of the function of that name, or of division. On a GPU, subnormal
    numbers may count as zero, as under Triton. Takes (fp32) and gives fp32."""

def fast_log2f(arg0: Operand) -> tensor:
    """A fast approximation of the function of that name, or of division. On a GPU, subnormal
    numbers may count as zero, as under Triton. Takes (fp32) and gives fp32."""

def fast_log10f(arg0: Operand) -> tensor:
    """A fast approximation of the function of that name, or of division. On a GPU, subnormal
    numbers may count as zero, as under Triton. Takes (fp32) and gives fp32."""

def fast_powf(arg0: Operand, arg1: Operand) -> tensor:
    """A fast approximation of the function of that name, or of division. On a GPU, subnormal
    numbers may count as zero, as under Triton. Takes (fp32, fp32) and gives fp32."""

def fast_dividef(arg0: Operand, arg1: Operand) -> tensor:
    """A fast approximation of the function of that name, or of division. On a GPU, subnormal
    numbers may count as zero, as under Triton. Takes (fp32, fp32) and gives fp32."""

def rcp64h(arg0: Operand) -> tensor:
    """An approximate reciprocal, in the upper 32 bits only. Takes (fp64) and gives fp64."""

def add_rn(arg0: Operand, arg1: Operand) -> tensor:
    """The sum, difference, product or quotient. Rounds to nearest. Takes (fp32, fp32) and
    gives fp32, or (fp64, fp64) and gives fp64."""

def add_rz(arg0: Operand, arg1: Operand) -> tensor:
    """The sum, difference, product or quotient. Rounds toward zero. Takes (fp32, fp32) and
    gives fp32, or (fp64, fp64) and gives fp64."""

def add_ru(arg0: Operand, arg1: Operand) -> tensor:
    """The sum, difference, product or quotient. Rounds up. Takes (fp32, fp32) and gives fp32,
    or (fp64, fp64) and gives fp64."""

def add_rd(arg0: Operand, arg1: Operand) -> tensor:
    """The sum, difference, product or quotient. Rounds down. Takes (fp32, fp32) and gives
    fp32, or (fp64, fp64) and gives fp64."""

def sub_rn(arg0: Operand, arg1: Operand) -> tensor:
    """The sum, difference, product or quotient. Rounds to nearest. Takes (fp32, fp32) and
    gives fp32, or (fp64, fp64) and gives fp64."""

def sub_rz(arg0: Operand, arg1: Operand) -> tensor:
    """The sum, difference, product or quotient. Rounds toward zero. Takes (fp32, fp32) and
    gives fp32, or (fp64, fp64) and gives fp64."""

def sub_ru(arg0: Operand, arg1: Operand) -> tensor:
    """The sum, difference, product or quotient. Rounds up. Takes (fp32, fp32) and gives fp32,
    or (fp64, fp64) and gives fp64."""

def sub_rd(arg0: Operand, arg1: Operand) -> tensor:
    """The sum, difference, product or quotient. Rounds down. Takes (fp32, fp32) and gives
    fp32, or (fp64, fp64) and gives fp64."""

def mul_rn(arg0: Operand, arg1: Operand) -> tensor:
    """The sum, difference, product or quotient. Rounds to nearest. Takes (fp32, fp32) and
    gives fp32, or (fp64, fp64) and gives fp64."""

def mul_rz(arg0: Operand, arg1: Operand) -> tensor:
    """The sum, difference, product or quotient. Rounds toward zero. Takes (fp32, fp32) and
    gives fp32, or (fp64, fp64) and gives fp64."""

def mul_ru(arg0: Operand, arg1: Operand) -> tensor:
    """The sum, difference, product or quotient. Rounds up. Takes (fp32, fp32) and gives fp32,
    or (fp64, fp64) and gives fp64."""

def mul_rd(arg0: Operand, arg1: Operand) -> tensor:
    """The sum, difference, product or quotient. Rounds down. Takes (fp32, fp32) and gives
    fp32, or (fp64, fp64) and gives fp64."""

def div_rn(arg0: Operand, arg1: Operand) -> tensor:
    """The sum, difference, product or quotient. Rounds to nearest. Takes (fp32, fp32) and
    gives fp32, or (fp64, fp64) and gives fp64."""

def div_rz(arg0: Operand, arg1: Operand) -> tensor:
    """The sum, difference, product or quotient. Rounds toward zero. Takes (fp32, fp32) and
    gives fp32, or (fp64, fp64) and gives fp64."""

def div_ru(arg0: Operand, arg1: Operand) -> tensor:
    """The sum, difference, product or quotient. Rounds up. Takes (fp32, fp32) and gives fp32,
    or (fp64, fp64) and gives fp64."""

def div_rd(arg0: Operand, arg1: Operand) -> tensor:
    """The sum, difference, product or quotient. Rounds down. Takes (fp32, fp32) and gives
    fp32, or (fp64, fp64) and gives fp64."""

def fma_rn(arg0: Operand, arg1: Operand, arg2: Operand) -> tensor:
    """`arg0 * arg1 + arg2`. Rounds to nearest. Takes (fp32, fp32, fp32) and gives fp32, or
    (fp64, fp64, fp64) and gives fp64."""

def fma_rz(arg0: Operand, arg1: Operand, arg2: Operand) -> tensor:
    """`arg0 * arg1 + arg2`. Rounds toward zero. Takes (fp32, fp32, fp32) and gives fp32, or
    (fp64, fp64, fp64) and gives fp64."""

def fma_ru(arg0: Operand, arg1: Operand, arg2: Operand) -> tensor:
    """`arg0 * arg1 + arg2`. Rounds up. Takes (fp32, fp32, fp32) and gives fp32, or (fp64,
    fp64, fp64) and gives fp64."""

def fma_rd(arg0: Operand, arg1: Operand, arg2: Operand) -> tensor:
    """`arg0 * arg1 + arg2`. Rounds down. Takes (fp32, fp32, fp32) and gives fp32, or (fp64,
    fp64, fp64) and gives fp64."""

def rcp_rn(arg0: Operand) -> tensor:
    """The reciprocal, the square root, or the reciprocal of the square root. Rounds to
    nearest. Takes (fp32) and gives fp32, or (fp64) and gives fp64."""

def rcp_rz(arg0: Operand) -> tensor:
    """The reciprocal, the square root, or the reciprocal of the square root. Rounds toward
    zero. Takes (fp32) and gives fp32, or (fp64) and gives fp64."""

def rcp_ru(arg0: Operand) -> tensor:
    """The reciprocal, the square root, or the reciprocal of the square root. Rounds up. Takes
    (fp32) and gives fp32, or (fp64) and gives fp64."""

def rcp_rd(arg0: Operand) -> tensor:
    """The reciprocal, the square root, or the reciprocal of the square root. Rounds down.
    Takes (fp32) and gives fp32, or (fp64) and gives fp64."""

def sqrt_rn(arg0: Operand) -> tensor:
    """The reciprocal, the square root, or the reciprocal of the square root. Rounds to
    nearest. Takes (fp32) and gives fp32, or (fp64) and gives fp64."""

def sqrt_rz(arg0: Operand) -> tensor:
    """The reciprocal, the square root, or the reciprocal of the square root. Rounds toward
    zero. Takes (fp32) and gives fp32, or (fp64) and gives fp64."""

def sqrt_ru(arg0: Operand) -> tensor:
    """The reciprocal, the square root, or the reciprocal of the square root. Rounds up. Takes
    (fp32) and gives fp32, or (fp64) and gives fp64."""

def sqrt_rd(arg0: Operand) -> tensor:
    """The reciprocal, the square root, or the reciprocal of the square root. Rounds down.
    Takes (fp32) and gives fp32, or (fp64) and gives fp64."""

def rsqrt_rn(arg0: Operand) -> tensor:
    """The reciprocal, the square root, or the reciprocal of the square root. Rounds to
    nearest. Takes (fp32) and gives fp32."""

def double2float_rn(arg0: Operand) -> tensor:
    """Converts to a float. `ll` is a 64-bit integer. Rounds to nearest. Takes (fp64) and gives
    fp32."""

def double2float_rz(arg0: Operand) -> tensor:
    """Converts to a float. `ll` is a 64-bit integer. Rounds toward zero. Takes (fp64) and
    gives fp32."""

def double2float_ru(arg0: Operand) -> tensor:
    """Converts to a float. `ll` is a 64-bit integer. Rounds up. Takes (fp64) and gives fp32."""

def double2float_rd(arg0: Operand) -> tensor:
    """Converts to a float. `ll` is a 64-bit integer. Rounds down. Takes (fp64) and gives fp32."""

def int2float_rn(arg0: Operand) -> tensor:
    """Converts to a float. `ll` is a 64-bit integer. Rounds to nearest. Takes (int32) and
    gives fp32."""

def int2float_rz(arg0: Operand) -> tensor:
    """Converts to a float. `ll` is a 64-bit integer. Rounds toward zero. Takes (int32) and
    gives fp32."""

def int2float_ru(arg0: Operand) -> tensor:
    """Converts to a float. `ll` is a 64-bit integer. Rounds up. Takes (int32) and gives fp32."""

def int2float_rd(arg0: Operand) -> tensor:
    """Converts to a float. `ll` is a 64-bit integer. Rounds down. Takes (int32) and gives
    fp32."""

def uint2float_rn(arg0: Operand) -> tensor:
    """Converts to a float. `ll` is a 64-bit integer. Rounds to nearest. Takes (uint32) and
    gives fp32."""

def uint2float_rz(arg0: Operand) -> tensor:
    """Converts to a float. `ll` is a 64-bit integer. Rounds toward zero. Takes (uint32) and
    gives fp32."""

def uint2float_ru(arg0: Operand) -> tensor:
    """Converts to a float. `ll` is a 64-bit integer. Rounds up. Takes (uint32) and gives fp32."""

def uint2float_rd(arg0: Operand) -> tensor:
    """Converts to a float. `ll` is a 64-bit integer. Rounds down. Takes (uint32) and gives
    fp32."""

def ll2float_rn(arg0: Operand) -> tensor:
    """Converts to a float. `ll` is a 64-bit integer. Rounds to nearest. Takes (int64) and
    gives fp32."""

def ll2float_rz(arg0: Operand) -> tensor:
    """Converts to a float. `ll` is a 64-bit integer. Rounds toward zero. Takes (int64) and
    gives fp32."""

def ll2float_ru(arg0: Operand) -> tensor:
    """Converts to a float. `ll` is a 64-bit integer. Rounds up. Takes (int64) and gives fp32."""

def ll2float_rd(arg0: Operand) -> tensor:
    """Converts to a float. `ll` is a 64-bit integer. Rounds down. Takes (int64) and gives
    fp32."""

def ull2float_rn(arg0: Operand) -> tensor:
    """Converts to a float. `ll` is a 64-bit integer. Rounds to nearest. Takes (uint64) and
    gives fp32."""

def ull2float_rz(arg0: Operand) -> tensor:
    """Converts to a float. `ll` is a 64-bit integer. Rounds toward zero. Takes (uint64) and
    gives fp32."""

def ull2float_ru(arg0: Operand) -> tensor:
    """Converts to a float. `ll` is a 64-bit integer. Rounds up. Takes (uint64) and gives fp32."""

def ull2float_rd(arg0: Operand) -> tensor:
    """Converts to a float. `ll` is a 64-bit integer. Rounds down. Takes (uint64) and gives
    fp32."""

def int2double_rn(arg0: Operand) -> tensor:
    """Converts to a float. `ll` is a 64-bit integer. Rounds to nearest. Takes (int32) and
    gives fp64."""

def uint2double_rn(arg0: Operand) -> tensor:
    """Converts to a float. `ll` is a 64-bit integer. Rounds to nearest. Takes (uint32) and
    gives fp64."""

def ll2double_rn(arg0: Operand) -> tensor:
    """Converts to a float. `ll` is a 64-bit integer. Rounds to nearest. Takes (int64) and
    gives fp64."""

def ll2double_rz(arg0: Operand) -> tensor:
    """Converts to a float. `ll` is a 64-bit integer. Rounds toward zero. Takes (int64) and
    gives fp64."""

def ll2double_ru(arg0: Operand) -> tensor:
    """Converts to a float. `ll` is a 64-bit integer. Rounds up. Takes (int64) and gives fp64."""

def ll2double_rd(arg0: Operand) -> tensor:
    """Converts to a float. `ll` is a 64-bit integer. Rounds down. Takes (int64) and gives
    fp64."""

def ull2double_rn(arg0: Operand) -> tensor:
    """Converts to a float. `ll` is a 64-bit integer. Rounds to nearest. Takes (uint64) and
    gives fp64."""

def ull2double_rz(arg0: Operand) -> tensor:
    """Converts to a float. `ll` is a 64-bit integer. Rounds toward zero. Takes (uint64) and
    gives fp64."""

def ull2double_ru(arg0: Operand) -> tensor:
    """Converts to a float. `ll` is a 64-bit integer. Rounds up. Takes (uint64) and gives fp64."""

def ull2double_rd(arg0: Operand) -> tensor:
    """Converts to a float. `ll` is a 64-bit integer. Rounds down. Takes (uint64) and gives
    fp64."""

def float2int_rn(arg0: Operand) -> tensor:
    """Converts to an integer. An unsigned result comes as the signed type of its width. Rounds
    to nearest. Takes (fp32) and gives int32."""

def float2int_rz(arg0: Operand) -> tensor:
    """Converts to an integer. An unsigned result comes as the signed type of its width. Rounds
    toward zero. Takes (fp32) and gives int32."""

def float2int_ru(arg0: Operand) -> tensor:
    """Converts to an integer. An unsigned result comes as the signed type of its width. Rounds
    up. Takes (fp32) and gives int32."""

def float2int_rd(arg0: Operand) -> tensor:
    """Converts to an integer. An unsigned result comes as the signed type of its width. Rounds
    down. Takes (fp32) and gives int32."""

def float2uint_rn(arg0: Operand) -> tensor:
    """Converts to an integer. An unsigned result comes as the signed type of its width. Rounds
    to nearest. Takes (fp32) and gives int32."""

def float2uint_rz(arg0: Operand) -> tensor:
    """Converts to an integer. An unsigned result comes as the signed type of its width. Rounds
    toward zero. Takes (fp32) and gives int32."""

def float2uint_ru(arg0: Operand) -> tensor:
    """Converts to an integer. An unsigned result comes as the signed type of its width. Rounds
    up. Takes (fp32) and gives int32."""

def float2uint_rd(arg0: Operand) -> tensor:
    """Converts to an integer. An unsigned result comes as the signed type of its width. Rounds
    down. Takes (fp32) and gives int32."""

def float2ll_rn(arg0: Operand) -> tensor:
    """Converts to an integer. An unsigned result comes as the signed type of its width. Rounds
    to nearest. Takes (fp32) and gives int64."""

def float2ll_rz(arg0: Operand) -> tensor:
    """Converts to an integer. An unsigned result comes as the signed type of its width. Rounds
    toward zero. Takes (fp32) and gives int64."""

def float2ll_ru(arg0: Operand) -> tensor:
    """Converts to an integer. An unsigned result comes as the signed type of its width. Rounds
    up. Takes (fp32) and gives int64."""

def float2ll_rd(arg0: Operand) -> tensor:
    """Converts to an integer. An unsigned result comes as the signed type of its width. Rounds
    down. Takes (fp32) and gives int64."""

def float2ull_rn(arg0: Operand) -> tensor:
    """Converts to an integer. An unsigned result comes as the signed type of its width. Rounds
    to nearest. Takes (fp32) and gives int64."""

def float2ull_rz(arg0: Operand) -> tensor:
    """Converts to an integer. An unsigned result comes as the signed type of its width. Rounds
    toward zero. Takes (fp32) and gives int64."""

def float2ull_ru(arg0: Operand) -> tensor:
    """Converts to an integer. An unsigned result comes as the signed type of its width. Rounds
    up. Takes (fp32) and gives int64."""

def float2ull_rd(arg0: Operand) -> tensor:
    """Converts to an integer. An unsigned result comes as the signed type of its width. Rounds
    down. Takes (fp32) and gives int64."""

def double2int_rn(arg0: Operand) -> tensor:
    """Converts to an integer. An unsigned result comes as the signed type of its width. Rounds
    to nearest. Takes (fp64) and gives int32."""

def double2int_rz(arg0: Operand) -> tensor:
    """Converts to an integer. An unsigned result comes as the signed type of its width. Rounds
    toward zero. Takes (fp64) and gives int32."""

def double2int_ru(arg0: Operand) -> tensor:
    """Converts to an integer. An unsigned result comes as the signed type of its width. Rounds
    up. Takes (fp64) and gives int32."""

def double2int_rd(arg0: Operand) -> tensor:
    """Converts to an integer. An unsigned result comes as the signed type of its width. Rounds
    down. Takes (fp64) and gives int32."""

def double2uint_rn(arg0: Operand) -> tensor:
    """Converts to an integer. An unsigned result comes as the signed type of its width. Rounds
    to nearest. Takes (fp64) and gives int32."""

def double2uint_rz(arg0: Operand) -> tensor:
    """Converts to an integer. An unsigned result comes as the signed type of its width. Rounds
    toward zero. Takes (fp64) and gives int32."""

def double2uint_ru(arg0: Operand) -> tensor:
    """Converts to an integer. An unsigned result comes as the signed type of its width. Rounds
    up. Takes (fp64) and gives int32."""

def double2uint_rd(arg0: Operand) -> tensor:
    """Converts to an integer. An unsigned result comes as the signed type of its width. Rounds
    down. Takes (fp64) and gives int32."""

def double2ll_rn(arg0: Operand) -> tensor:
    """Converts to an integer. An unsigned result comes as the signed type of its width. Rounds
    to nearest. Takes (fp64) and gives int64."""

def double2ll_rz(arg0: Operand) -> tensor:
    """Converts to an integer. An unsigned result comes as the signed type of its width. Rounds
    toward zero. Takes (fp64) and gives int64."""

def double2ll_ru(arg0: Operand) -> tensor:
    """Converts to an integer. An unsigned result comes as the signed type of its width. Rounds
    up. Takes (fp64) and gives int64."""

def double2ll_rd(arg0: Operand) -> tensor:
    """Converts to an integer. An unsigned result comes as the signed type of its width. Rounds
    down. Takes (fp64) and gives int64."""

def double2ull_rn(arg0: Operand) -> tensor:
    """Converts to an integer. An unsigned result comes as the signed type of its width. Rounds
    to nearest. Takes (fp64) and gives int64."""

def double2ull_rz(arg0: Operand) -> tensor:
    """Converts to an integer. An unsigned result comes as the signed type of its width. Rounds
    toward zero. Takes (fp64) and gives int64."""

def double2ull_ru(arg0: Operand) -> tensor:
    """Converts to an integer. An unsigned result comes as the signed type of its width. Rounds
    up. Takes (fp64) and gives int64."""

def double2ull_rd(arg0: Operand) -> tensor:
    """Converts to an integer. An unsigned result comes as the signed type of its width. Rounds
    down. Takes (fp64) and gives int64."""

def float_as_int(arg0: Operand) -> tensor:
    """The same bits as another type. Takes (fp32) and gives int32."""

def float_as_uint(arg0: Operand) -> tensor:
    """The same bits as another type. Takes (fp32) and gives int32."""

def int_as_float(arg0: Operand) -> tensor:
    """The same bits as another type. Takes (int32) and gives fp32."""

def uint_as_float(arg0: Operand) -> tensor:
    """The same bits as another type. Takes (uint32) and gives fp32."""

def double_as_longlong(arg0: Operand) -> tensor:
    """The same bits as another type. Takes (fp64) and gives int64."""

def longlong_as_double(arg0: Operand) -> tensor:
    """The same bits as another type. Takes (int64) and gives fp64."""

def double2hiint(arg0: Operand) -> tensor:
    """The upper or lower 32 bits of a `float64`, or the `float64` of those two halves. Takes
    (fp64) and gives int32."""

def double2loint(arg0: Operand) -> tensor:
    """The upper or lower 32 bits of a `float64`, or the `float64` of those two halves. Takes
    (fp64) and gives int32."""

def hiloint2double(arg0: Operand, arg1: Operand) -> tensor:
    """The upper or lower 32 bits of a `float64`, or the `float64` of those two halves. Takes
    (int32, int32) and gives fp64."""

def clz(arg0: Operand) -> tensor:
    """The count of leading zeros, the position from 1 of the lowest set bit, or the count of
    set bits. Takes (int32) and gives int32, or (int64) and gives int32."""

def ffs(arg0: Operand) -> tensor:
    """The count of leading zeros, the position from 1 of the lowest set bit, or the count of
    set bits. Takes (int32) and gives int32, or (int64) and gives int32."""

def popc(arg0: Operand) -> tensor:
    """The count of leading zeros, the position from 1 of the lowest set bit, or the count of
    set bits. Takes (int32) and gives int32, or (int64) and gives int32."""

def brev(arg0: Operand) -> tensor:
    """The bits in reverse order. Takes (int32) and gives int32, or (int64) and gives int64."""

def byte_perm(arg0: Operand, arg1: Operand, arg2: Operand) -> tensor:
    """Four of the eight bytes of `arg0` and `arg1`, chosen by the four lowest nibbles of
    `arg2`. Takes (int32, int32, int32) and gives int32."""

def hadd(arg0: Operand, arg1: Operand) -> tensor:
    """The average of two integers without overflow, rounded down, or with an `r` up. Takes
    (int32, int32) and gives int32, or (uint32, uint32) and gives uint32."""

def rhadd(arg0: Operand, arg1: Operand) -> tensor:
    """The average of two integers without overflow, rounded down, or with an `r` up. Takes
    (int32, int32) and gives int32, or (uint32, uint32) and gives uint32."""

def mul24(arg0: Operand, arg1: Operand) -> tensor:
    """The low 32 bits of the product of the low 24 bits of each argument. Takes (int32, int32)
    and gives int32, or (uint32, uint32) and gives uint32."""

def mulhi(arg0: Operand, arg1: Operand) -> tensor:
    """The upper half of the full product. Takes (int32, int32) and gives int32, or (uint32,
    uint32) and gives uint32, or (int64, int64) and gives int64, or (uint64, uint64) and
    gives uint64."""

def sad(arg0: Operand, arg1: Operand, arg2: Operand) -> tensor:
    """`abs(arg0 - arg1) + arg2`. Takes (int32, int32, uint32) and gives int32, or (uint32,
    uint32, uint32) and gives uint32."""
