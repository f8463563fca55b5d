"""Compiles a program to machine code, which programs with the same text share."""

import ctypes
from array import array
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import numpy as np

from taut.backend.entry import ProgramWriter
from taut.codegen.function import Module
from taut.codegen.machine_code import LLVM_LOCK, MachineCode
from taut.codegen.target import host
from taut.ir import program as ir
from taut.runtime.native.records import Packer
from taut.runtime.routes import NativeProgram, Signature

_MAX_PROGRAMS = 256
_MAIN = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_void_p)
_Writer = Callable[..., ProgramWriter]
_cache: OrderedDict[str, MachineCode] = OrderedDict()


def written(
    program: ir.Program, packer: Packer, recheck: Callable[..., bool], kind: _Writer = ProgramWriter
) -> ProgramWriter:
    writer = kind(Module(host()), program, packer, recheck)
    writer.write()
    return writer


def compile_program(program: ir.Program, recheck: Callable[..., bool], kind: _Writer = ProgramWriter) -> NativeProgram:
    """`recheck` takes the inputs in the middle of a long loop, and says whether the program still suits them."""
    packer = Packer()
    writer = written(program, packer, recheck, kind)
    is_hot = writer.is_worth_optimising and any(
        isinstance(statement, (ir.Loop, ir.Recursion, ir.Draw)) for statement in ir.walk(program.body)
    )
    text = str(writer.f.module)
    with LLVM_LOCK:
        code = _cache.pop(text, None) or MachineCode(writer.f.module, level=2 * is_hot, optimise=is_hot)
        _cache[text] = code
        if len(_cache) > _MAX_PROGRAMS:
            _cache.popitem(last=False)
    packer.hold(code)
    address, table = code.addresses["main"], packer.words([*writer.table, 0])
    main = _MAIN(address)
    vars(writer).clear()  # its cycles must not keep the user's objects alive

    def run(*values: Any) -> Any:
        inputs = array("Q", [*map(id, values), 0])
        return main(table, inputs.buffer_info()[0])

    written_inputs = [position for position, given in enumerate(program.inputs) if given.writable]
    signatures = list(map(_signature, program.inputs))
    return NativeProgram(array("Q", (address, table)), signatures, written_inputs, run, packer.kept)


def _signature(given: ir.Input) -> Signature | None:
    if not isinstance(given.value, ir.View):
        return None if given.kind is None else Signature(given.kind, None, None, None)
    view = given.value
    shape = tuple(length if type(length) is int else None for length in view.shape)
    strides = tuple(stride * view.dtype.itemsize if type(stride) is int else None for stride in view.strides)
    return Signature(np.ndarray, view.dtype, shape, strides)
