import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import taut
from taut import graph
from taut.dtypes import as_dtype, is_float
from taut.formats.casting import checked_cast
from taut.graph import reference
from taut.quantization import code_range

FLOATS = ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "float4_e2m1fn"]
INTEGERS = ["int4", "int8", "uint8", "int16", "int32", "int64", "uint64"]
WHOLE = [0, 1, -1, 6, 7, 8, 127, 128, -128, -129, 255, 257, 448, 480, 65504, 65520, 70001, 2**24 + 1, 2**31, 2**53 + 1]
WHOLE += [2**63 - 1, 2**63, -(2**63), 2**64 - 1]


def is_kept(number, dtype):
    """By exact arithmetic. A float may be rounded to one of the dtype's, but not to beyond the largest."""
    if not is_float(dtype):
        return math.isfinite(number) and number % 1 == 0 and code_range(dtype)[0] <= number <= code_range(dtype)[1]
    back = float(np.array(float(number)).astype(dtype))
    if isinstance(number, int) or not math.isfinite(number):
        return back == number or (math.isnan(back) and math.isnan(number))
    return math.isfinite(back) and abs(Fraction(number)) < 1.16 * float(ml_dtypes.finfo(dtype).max) + 0.01


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("source", [*map(as_dtype, FLOATS + INTEGERS)], ids=str)
def test_just_what_a_dtype_cannot_hold_is_refused(source):
    if is_float(source):
        values = np.array([*map(float, WHOLE), 0.5, -1e-30, 1e39, np.inf, -np.inf, np.nan]).astype(source)
    else:
        values = np.array([n for n in WHOLE if is_kept(n, source)], "u8" if source == "u8" else "i8").astype(source)
    for target in map(as_dtype, FLOATS + INTEGERS):
        for value in values.reshape(-1, 1):
            number = float(value[0]) if is_float(source) else int(value[0])
            try:
                reference.evaluate([checked_cast(graph.data(value), target, "it", "")])
            except taut.SchemaError:
                assert not is_kept(number, target), (number, target)
            else:
                assert is_kept(number, target), (number, target)
