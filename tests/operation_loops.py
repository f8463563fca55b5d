"""The smallest loop around one row of the operation table, so that rows are tested apart from the planner."""

import ctypes
from functools import cache
from typing import NamedTuple

import ml_dtypes
import numpy as np

from taut import graph
from taut.codegen.conversions import from_memory, memory_type, to_memory
from taut.codegen.elementary import FUNCTIONS
from taut.codegen.function import Module
from taut.codegen.ir import I64, PTR
from taut.codegen.machine_code import MachineCode
from taut.codegen.operations import apply
from taut.codegen.target import host
from taut.dtypes import is_float
from taut.errors import DTypeError
from taut.planner.primitives import COSTS

DTYPES = [np.dtype(code) for code in ("?", *"bBhHiI", "i8", "u8", "f2", ml_dtypes.bfloat16, "f4", "f8")]
UFUNC_NAMES = sorted(COSTS.keys() - {"astype", "bitcast", "where", "watch_finite"})
EXACT_NAMES = [name for name in UFUNC_NAMES if name not in FUNCTIONS or name == "power"]

# The targets that this machine can run.
TARGETS = {"host": host()}
if host().is_x86:
    TARGETS["x86-64"] = host("x86-64")
    if host("x86-64-v3").features <= host().features:
        TARGETS["x86-64-v3"] = host("x86-64-v3")


class Case(NamedTuple):
    name: str
    dtypes: tuple[np.dtype, ...]
    result: np.dtype
    lanes: int
    uniform: int | None = None  # the operand that is one scalar, read before the loop


def cases_of(name, lanes, *, exact=False):
    """One for each of NumPy's loops. `exact` leaves out those that are only within 2 ULP."""
    binary = hasattr(np, name) and getattr(np, name).nin == 2
    signatures = [(dtype,) * (1 + binary) for dtype in DTYPES]
    if name == "ldexp":
        signatures = [(dtype, np.dtype(code)) for dtype in DTYPES for code in ("i4", "i8")]
    elif binary:
        signatures += [(np.dtype("i8"), np.dtype("u8")), (np.dtype("u8"), np.dtype("i8"))]
    cases = {}
    for signature in signatures:
        try:
            node = graph.apply(name, *[graph.input_node("x", (1,), dtype) for dtype in signature])
        except DTypeError:
            continue
        if not (exact and name in FUNCTIONS and is_float(node.dtype)):
            cases[Case(name, graph.operand_dtypes(node), node.dtype, lanes)] = None
    return list(cases)


@cache
def edge_values(dtype):
    """Limits, powers of two and their neighbours, special values, and some random bits."""
    rng = np.random.default_rng(0)
    if dtype.kind == "b":
        return np.array([False, True])
    whole = [*range(11), 15, 16, 17, 31, 32, 33, 63, 64, 65, 255, 300, 1000, 1074, 2100]
    whole += [2**k + step for k in (7, 15, 16, 24, 31, 32, 52, 53, 63) for step in (-1, 0, 1)]
    random = np.frombuffer(rng.bytes(24 * dtype.itemsize), dtype)
    if not is_float(dtype):
        wrapped = np.array(whole, np.uint64).astype(dtype)
        shorter = random >> rng.integers(8 * dtype.itemsize, size=24).astype(dtype)
        return np.unique(np.concatenate([wrapped, -wrapped, random, shorter]))
    info = ml_dtypes.finfo(dtype)
    limits = [info.max, info.smallest_normal, info.smallest_subnormal, 3 * float(info.smallest_subnormal)]
    sizes = [*whole, *limits, 0.1, 0.5, 0.7, 1.5, 2.5, np.inf, np.nan]
    sizes += [65519, 65520, 2**31 - 0.5, 3e9 + 0.5, 1e19, 2**64]  # where casts leave their range
    with np.errstate(all="ignore"):
        sizes = np.array([float(size) for size in sizes]).astype(dtype)
        return np.concatenate([sizes, -sizes, random[random == random], rng.normal(0, 30, 16).astype(dtype)])


def assert_same(got, wanted, case, operands):
    """The same bits, except that all NaNs are alike."""
    assert got.dtype == wanted.dtype
    bits = f"u{got.itemsize}"
    with np.errstate(all="ignore"):
        wrong = np.flatnonzero((got.view(bits) != wanted.view(bits)) & ((got == got) | (wanted == wanted)))[:4]
    shown = [np.broadcast_to(x, got.shape)[wrong] for x in operands]
    assert not len(wrong), f"{case} of {shown} gave {got[wrong]}, not {wanted[wrong]}"


def write_module(cases, target):
    module = Module(target)
    for number, case in enumerate(cases):
        _write_loop(module.function(f"loop{number}", None, [I64, PTR, *[PTR] * len(case.dtypes)]), case)
    return module


def _write_loop(function, case):
    length, out, *pointers = function.parameters
    with function.count(0, length, case.lanes) as at:
        operands = []
        for position, (pointer, dtype) in enumerate(zip(pointers, case.dtypes, strict=True)):
            type = memory_type(dtype)
            if position == case.uniform:
                stored = function.load(pointer, type, fixed=True)
            else:
                stored = function.load(pointer.offset(at, type), type, case.lanes)
            operands.append(from_memory(stored, dtype))
        value = to_memory(apply(case.name, operands, case.dtypes, case.result), case.result)
        function.store(out.offset(at, value.type), value)
    function.ret()


class Loops:
    """Cases compiled together. Call it with one of them and its operands."""

    def __init__(self, cases, target):
        self.code = MachineCode(write_module(cases, target))
        self.entries = {
            case: ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * (2 + len(case.dtypes)))(self.code.addresses[f"loop{k}"])
            for k, case in enumerate(cases)
        }

    def __call__(self, case, *operands):
        length = max(map(np.size, operands))
        padded = -(-length // case.lanes) * case.lanes
        arrays = [np.asarray(x, dtype) for x, dtype in zip(operands, case.dtypes, strict=True)]
        arrays = [x if x.ndim == 0 else np.concatenate([x, np.ones(padded - length, x.dtype)]) for x in arrays]
        out = np.empty(padded, case.result)
        self.entries[case](padded, *[x.ctypes.data for x in (out, *arrays)])
        return out[:length]
