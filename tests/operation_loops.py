"""The smallest loop around one row of the operation table, so that rows are tested apart from the planner."""

import ctypes
from typing import NamedTuple

import numpy as np

from taut.codegen.conversions import from_memory, memory_type, to_memory
from taut.codegen.function import Module
from taut.codegen.ir import I64, PTR
from taut.codegen.machine_code import MachineCode
from taut.codegen.operations import apply
from taut.codegen.target import host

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
    function.give()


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
