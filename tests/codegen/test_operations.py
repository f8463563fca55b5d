"""Exact operations and casts, bit for bit against NumPy."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from operation_loops import DTYPES, EXACT_NAMES, TARGETS, Case, Loops, assert_same, cases_of, edge_values

from taut.codegen.target import host
from taut.dtypes import is_float

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
every_target = pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
TIES_ARE_FREE = ("minimum", "maximum", "fmin", "fmax")
USE_A_UNIFORM_OPERAND = (*TIES_ARE_FREE, "floor_divide", "remainder", "fmod", "left_shift", "right_shift", "power")


def expected(case, operands):
    if case.name == "power":  # the planner refuses negative exponents
        return np.power(operands[0], np.maximum(operands[1], 0))
    answer = getattr(np, case.name)(*operands)
    return answer + answer.dtype.type(0) if case.name in TIES_ARE_FREE else answer


def check(loops, case, *operands):
    if case.name == "power":
        operands = operands[0], np.maximum(operands[1], 0)
    if case.name == "reciprocal" and case.result == np.int32 and not host().is_x86:
        operands = (operands[0][operands[0] != 0],)  # NumPy's answer there depends on the array's length
    got = loops(case, *operands)
    got = got + got.dtype.type(0) if case.name in TIES_ARE_FREE else got
    assert_same(got, expected(case, operands), case, operands)


@every_target
@pytest.mark.parametrize("name", EXACT_NAMES)
def test_an_exact_operation_matches_numpy(name, target):
    cases = [case for lanes in (1, 8) for case in cases_of(name, lanes, exact=True)]
    loops = Loops(cases, target)
    for case in cases:
        check(loops, case, *[grid.ravel() for grid in np.meshgrid(*map(edge_values, case.dtypes))])


@every_target
@pytest.mark.parametrize("name", USE_A_UNIFORM_OPERAND)
def test_a_uniform_operand_changes_no_result(name, target):
    cases = [case._replace(uniform=side) for side in (0, 1) for case in cases_of(name, 4, exact=True)]
    cases += [case._replace(uniform=1) for case in cases_of(name, 1, exact=True)]
    loops = Loops(cases, target)
    for case in cases:
        values = edge_values(case.dtypes[0])
        for scalar in values:
            check(loops, case, *((values, scalar) if case.uniform else (scalar, values)))


@every_target
def test_where_chooses_by_any_non_zero_byte(target):
    cases = [
        Case("where", (np.dtype(bool), dtype, dtype), dtype, 16, uniform) for dtype in DTYPES for uniform in (None, 1)
    ]
    loops = Loops(cases, target)
    for case in cases:
        values = edge_values(case.result)
        raw = np.resize(np.uint8([0, 1, 2, 0, 128]), len(values))
        chosen = values[-1] if case.uniform else values[::-1]
        assert_same(loops(case, raw.view(bool), chosen, values), np.where(raw != 0, chosen, values), case, [values])


def cast_by_the_rule(values, dtype):
    """NumPy's cast, except where it has no single answer."""
    if not is_float(values.dtype) or dtype.kind not in "iu":
        return values.astype(dtype)
    top = 2**63 if dtype.itemsize == 8 else 2**31
    end = 2 * top if dtype.kind == "u" and dtype.itemsize >= 4 else top
    whole = [int(x) if np.isfinite(x) and -top <= int(x) < end else top for x in values.astype(float)]
    return np.array([number % 2**64 for number in whole], np.uint64).astype(dtype)


@every_target
@pytest.mark.parametrize("lanes", [1, 2, 16])
def test_casts_match_numpy_and_have_one_answer_out_of_range(lanes, target):
    cases = [Case("astype", (source,), result, lanes) for source, result in itertools.permutations(DTYPES, 2)]
    loops = Loops(cases, target)
    for case in cases:
        values = edge_values(case.dtypes[0])
        assert_same(loops(case, values), cast_by_the_rule(values, case.result), case, [values])


@every_target
@pytest.mark.parametrize("narrow", [np.dtype(np.float16), BFLOAT16], ids=str)
@pytest.mark.parametrize("wide", [np.dtype("f4"), np.dtype("f8")], ids=str)
def test_every_16_bit_float_and_every_tie_between_two_converts(narrow, wide, target):
    widen, shorten = Case("astype", (narrow,), wide, 8), Case("astype", (wide,), narrow, 8)
    loops = Loops([widen, shorten], target)
    every = np.arange(2**16, dtype=np.uint16).view(narrow)
    exact = every.astype(wide)
    assert_same(loops(widen, every), exact, widen, [every])
    ties = exact[:-1] / 2 + exact[1:] / 2
    values = np.concatenate([exact, ties, np.nextafter(ties, wide.type(0)), np.nextafter(ties, 2 * ties)])
    assert_same(loops(shorten, values), values.astype(narrow), shorten, [values])


@every_target
def test_a_long_integer_rounds_once(target):
    pairs = itertools.product(map(np.dtype, ("i4", "u4", "i8", "u8")), (np.dtype("f4"), BFLOAT16), (1, 8))
    cases = [Case("astype", (source,), result, lanes) for source, result, lanes in pairs]
    loops = Loops(cases, target)
    ties = np.array([2**k + 2 ** (k - digits) for digits in (8, 24) for k in range(25, 64)], np.uint64)
    near_ties = np.concatenate([ties - 1, ties, ties + 1])
    for case in cases:
        values = np.concatenate([near_ties, -near_ties]).astype(case.dtypes[0])
        assert_same(loops(case, values), values.astype(case.result), case, [values])


def test_bitcast_keeps_the_bits():
    pairs = [(a, b) for a, b in itertools.permutations(DTYPES[1:], 2) if a.itemsize == b.itemsize]
    cases = [Case("bitcast", (source,), result, 4) for source, result in pairs]
    loops = Loops(cases, TARGETS["host"])
    for case in cases:
        values = edge_values(case.dtypes[0])
        values = values[values == values]
        assert_same(loops(case, values), values.view(case.result), case, [values])
