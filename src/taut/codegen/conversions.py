"""How each dtype is held in memory and in registers, and the casts between dtypes.

In registers, a 16-bit float is a float32 that is already rounded to its dtype.
"""

from functools import cache

from taut.codegen.floats import bits_of, copysign, fabs, fma, from_bits, has_rounding, sign_bit, trunc, unsigned
from taut.codegen.ir import BOOL, F16, F32, F64, I32, I64, U8, U16, U32, U64, Type, Value, integer, minimum
from taut.dtypes import DType, is_float, name_of

_HALF_REBIAS = (127 - 15) << 23  # between the exponent fields of float32 and float16
_HALF_SMALLEST_NORMAL = 2.0**-14


@cache
def register_type(dtype: DType) -> Type:
    if is_float(dtype):
        return F64 if dtype.itemsize == 8 else F32
    return BOOL if dtype.kind == "b" else integer(8 * dtype.itemsize, signed=dtype.kind == "i")


@cache
def memory_type(dtype: DType) -> Type:
    return U8 if dtype.kind == "b" else U16 if is_float(dtype) and dtype.itemsize == 2 else register_type(dtype)


def from_memory(value: Value, dtype: DType) -> Value:
    match name_of(dtype):
        case "bool":
            return value.ne(0)
        case "float16" if value.function.target.is_gpu:  # whose conversion drops the sign of a NaN
            return copysign(_from_half(value), from_bits(unsigned(value).to(U32) << 16))
        case "float16":
            return _from_half(value)
        case "bfloat16":
            return from_bits(unsigned(value).to(U32) << 16)
    return value


def to_memory(value: Value, dtype: DType) -> Value:
    match name_of(dtype):
        case "bool":
            return value.to(U8)
        case "float16":
            return _to_half(value)
        case "bfloat16":
            return (value.bitcast(U32) >> 16).to(U16)
    return value


def rounded(value: Value, dtype: DType) -> Value:
    """A result that was computed in the dtype's register type, rounded to the dtype itself."""
    match name_of(dtype):
        case "float16":
            return _from_half(_to_half(value))
        case "bfloat16":
            # Hardware conversions to bfloat16 flush subnormals.
            bits = value.bitcast(U32)
            nearest = bits + 0x7FFF + ((bits >> 16) & 1)
            return from_bits(value.is_nan().select(bits | 0x400000, nearest) & 0xFFFF0000)
    return value


def cast(value: Value, source: DType, target: DType) -> Value:
    """`astype`. A float that has no integer gives the top bit alone of a 32-bit or 64-bit one, and 0 if narrower."""
    type = register_type(target)
    if source == target:
        return value
    if type.kind == "b":
        return value.ne(0)
    if type.kind != "f":
        return _to_integer(value, type) if value.type.kind == "f" else value.to(type)
    if value.type.kind != "f":
        value = _to_float(value, target)
    if target.itemsize == 2 and value.type == F64:
        value = from_bits(_sticky(bits_of(value), 39))  # which float32 holds even at bfloat16's smallest numbers
    return rounded(value.to(type), target)


def _sticky(bits: Value, dropped: int) -> Value:
    """Round to odd, after which rounding to a shorter type gives what rounding the original would."""
    low = (1 << dropped) - 1
    return (bits | ((bits & low) + low)) & ~low


def _converts_halves(x: Value) -> bool:
    target = x.function.target
    return not target.is_x86 or "f16c" in target.features


def _from_half(half: Value) -> Value:
    if _converts_halves(half):
        return half.bitcast(F16).to(F32)
    bits = unsigned(half).to(I32)
    size = bits & 0x7FFF
    normal = (size << 13) + (size >= 0x7C00).select(bits.like(2 * _HALF_REBIAS), _HALF_REBIAS)
    return copysign((size < 0x400).select(size.to(F32) * 2.0**-24, from_bits(normal)), from_bits(bits << 16))


def _to_half(x: Value) -> Value:
    if _converts_halves(x):
        return x.to(F16).bitcast(U16)
    size = minimum(fabs(x), 65536.0)
    bits = bits_of(size)
    normal = (bits + (0xFFF - _HALF_REBIAS) + ((bits >> 13) & 1)) >> 13
    subnormal = bits_of(size + 0.5) - bits_of(x.like(0.5))  # the last place of 0.5 is float16's smallest number
    half = x.is_nan().select(0x7E00, (size < _HALF_SMALLEST_NORMAL).select(subnormal, normal))
    return (half | (sign_bit(x) >> 16)).to(U16)


def _lacks_wide_conversions(x: Value) -> bool:
    """Before AVX-512, x86 converts 64-bit integers only one at a time."""
    target = x.function.target
    return x.lanes > 1 and target.is_x86 and "avx512dq" not in target.features


def _to_float(x: Value, target: DType) -> Value:
    """Convert an integer to a float32 or float64 that rounds to the target as the integer itself would."""
    type = F64 if name_of(target) == "bfloat16" and x.type.bits > 16 else register_type(target)
    if x.type.kind == "b":
        return x.select(x.function.constant(1.0, type), 0.0)
    if x.type.bits < 64:
        return (x.to(I32) if x.type.bits < 32 else x).to(type)
    if not _lacks_wide_conversions(x) and type == register_type(target):
        return x.to(type)
    offset = 2**63 if x.type.kind == "i" else 0
    if target.itemsize < 8:
        exact = (unsigned(x + (offset >> 11)) >> 53).eq(0)
        x = exact.select(x, _sticky(x, 11))
    # Each half becomes the low bits of a float64, and only their sum is rounded.
    high = from_bits((x.to(U64) >> 32) ^ (0x453 << 52 | offset >> 32))
    low = from_bits((x & 0xFFFFFFFF) | 0x433 << 52)
    return high - float(2**84 + 2**52 + offset) + low


def _to_integer(x: Value, type: Type) -> Value:
    signed = I64 if type.bits == 64 else I32
    whole = _truncated(x, signed)
    if type.kind == "u" and type.bits >= 32:
        whole |= _truncated(x - 2.0 ** (type.bits - 1), signed) & (whole >> type.bits - 1)
    return whole.to(type)


def _truncated(x: Value, type: Type) -> Value:
    """Truncate to an int32 or int64, which is the most negative one for NaN and out of range, as on x86."""
    if type == I32 and x.function.target.is_x86 and x.lanes >= 4 and x.lanes.bit_count() == 1:
        return _truncated_by_x86(x)
    if type == I64 and _lacks_wide_conversions(x) and has_rounding(x):
        shifter = 1.5 * 2.0**52
        whole = trunc(x).to(F64)
        high = fma(whole, 2.0**-32, shifter)
        low = fma(high - shifter, -(2.0**32), whole) + shifter
        inside = (bits_of(high) << 32) + (bits_of(low) - bits_of(low.like(shifter)))
        return (fabs(whole) < 2.0**63).select(inside, 1 << 63)
    return (fabs(x) < 2.0 ** (type.bits - 1)).select(x.to(type), 1 << type.bits - 1)


# By bytes of input: the instruction for float32, and that for float64.
_X86_TRUNCATIONS = {
    16: ("sse2.cvttps2dq", "sse2.cvttpd2dq"),
    32: ("avx.cvtt.ps2dq.256", "avx.cvtt.pd2dq.256"),
    64: ("avx512.mask.cvttps2dq.512", "avx512.mask.cvttpd2dq.512"),
}


def _truncated_by_x86(x: Value) -> Value:
    function, lanes, size = x.function, x.lanes, x.lanes * x.type.bits // 8
    if size > function.target.vector_bytes:
        low, high = (_truncated_by_x86(x.shuffle(range(start, start + lanes // 2))) for start in (0, lanes // 2))
        return low.shuffle(range(lanes), high)
    name = f"llvm.x86.{_X86_TRUNCATIONS[size][x.type == F64]}"
    # AVX-512's forms also take the lanes to merge with, a mask, and "the current rounding mode".
    masking = [function.constant(0, I32, lanes), function.constant(-1, integer(lanes)), function.constant(4, I32)]
    whole = function.call(name, I32, x, *(masking if size == 64 else ()), lanes=max(lanes, 4), pure=True)
    return whole if lanes >= 4 else whole.shuffle(range(lanes))
