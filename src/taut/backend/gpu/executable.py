"""Compiles a program over CuPy's arrays."""

from array import array
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from taut import graph
from taut.backend.executable import compile_program
from taut.backend.gpu.entry import GpuWriter
from taut.backend.gpu.loops import GpuLoop, loop_kernels
from taut.backend.gpu.residence import keep_on_gpu
from taut.backend.library import Expected, LibraryFunction
from taut.dtypes import INT64
from taut.ir import program as ir
from taut.passes import optimise
from taut.passes.independence import mark_independent
from taut.passes.lifetimes import release_early
from taut.runtime.cuda import interop
from taut.runtime.cuda.driver import Device
from taut.runtime.matching import MISS
from taut.runtime.routes import NativeProgram, Signature


def _selected(mask: Any, source: Any = None) -> Any:
    return np.flatnonzero(mask) if source is None else source[mask]


def selection(compress: ir.Compress) -> ir.Call:
    """Turn a Compress statement into a call of CuPy, which finds the places for all of a mask's rows at once."""
    result, given = compress.result, filter(None, (compress.mask, compress.source))
    function = LibraryFunction(_selected, [Expected(result.dtype, tuple(range(len(result.shape))))])
    call = ir.Apply(function, tuple(ir.ArrayOf(view, False, False, borrowed=True) for view in given))
    return ir.Call(call, [result], compress.exit, "selection by a mask", compress.location)


def lowered(program: ir.Program) -> tuple[ir.Program, dict[ir.Label, GpuLoop]]:
    """Give the program as the host runs it, and the kernels of its loops."""
    kernels: dict[ir.Label, GpuLoop] = {}

    def keep_scalars_on_gpu(program: ir.Program) -> ir.Program:
        kernels.update((x.loop.label, x) for x in loop_kernels(program.body, program.facts))
        return keep_on_gpu(program, kernels)

    return optimise(program, (mark_independent, keep_scalars_on_gpu, release_early)), kernels


def compile_for(device: Device, program: ir.Program, recheck: Callable[..., bool]) -> NativeProgram:
    """Native code gets the program's own inputs, then a proxy for each array among them, and then the stream."""
    program, kernels = lowered(program)
    count, ordinal = len(program.inputs), device.ordinal
    arrays = [(k, x.value.dtype, len(x.value.shape)) for k, x in enumerate(program.inputs) if type(x.value) is ir.View]
    inputs = [ir.Input(None, None) if type(x.value) is ir.View else x for x in program.inputs]
    inputs += [*(program.inputs[k] for k, *_ in arrays), ir.Input(int, graph.input_node("stream", (), INT64))]
    writer = partial(GpuWriter, device=device, kernels=kernels)
    native = compile_program(replace(program, inputs=inputs), lambda *given: recheck(*given[:count]), writer)

    def run(*values: Any) -> Any:
        if interop.current_device() != ordinal:
            return MISS
        proxies = []
        for position, dtype, rank in arrays:
            value = values[position]
            if value.dtype != dtype or value.ndim != rank or not is_addressable(value, ordinal):
                return MISS
            proxies.append(interop.proxy(value))
        return native.run(*values, *proxies, interop.current_stream())

    signatures = native.signatures[:count]
    for position, *_ in arrays:
        signatures[position] = Signature(interop.cupy().ndarray, None, None, None)
    return NativeProgram(array("Q", (0, 0)), signatures, [], run, [])


def is_addressable(value: Any, ordinal: int) -> bool:
    """Whether a kernel on this GPU can read one of CuPy's arrays."""
    memory = value.data
    return bool(memory.device_id == ordinal and not memory.ptr % value.itemsize)
