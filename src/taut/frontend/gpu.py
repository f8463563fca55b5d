"""Reading a function whose arrays are CuPy's. From the first of those on, every new array is on the GPU too."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from taut.backend.gpu.executable import compile_for, is_addressable, lowered, selection
from taut.backend.gpu.plans import GpuPlanner
from taut.backend.library import LibraryFunction
from taut.errors import DeviceError
from taut.frontend.explanation import Step, steps_of_statements
from taut.frontend.reader import Reader, Reading
from taut.frontend.structures import leaves
from taut.frontend.values import Array, Choice, Scalar, Selection, has_kernels, is_constant
from taut.functions import Unsupported
from taut.ir import program as ir
from taut.runtime.cuda import driver, interop
from taut.runtime.routes import Source
from taut.tensors import Tensor

__all__ = ["GpuReader", "compile_for", "is_usable", "steps_of_gpu_program"]

_MAKERS = """arange array asanyarray asarray ascontiguousarray asfortranarray empty eye full identity indices linspace
logspace ndarray ones tri zeros bartlett blackman hamming hanning kaiser"""
_ASKING_FOR_TYPES = (isinstance, type, hasattr, getattr, np.isscalar)


@cache
def _numpy_twins() -> dict[int, Any]:
    """Maps the identity of each of CuPy's functions to NumPy's of the same name."""
    cupy, found = interop.cupy(), dict[int, Any]()
    for theirs, ours in ((cupy, np), (cupy.linalg, np.linalg), (cupy.fft, np.fft)):
        functions = {name: x for name, x in vars(theirs).items() if callable(x) and not isinstance(x, type)}
        found |= {id(x): vars(ours)[name] for name, x in functions.items() if name in vars(ours)}
    return found


@cache
def _makers() -> dict[int, Callable[..., Any]]:
    """Maps the identity of each NumPy function that makes an array from none to what CPython calls instead."""
    return {id(function): partial(_made, function) for function in map(vars(np).__getitem__, _MAKERS.split())}


def _made(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    kinds = set(map(type, leaves((args, kwargs))))
    cupy = interop.cupy()
    if cupy.ndarray in kinds:
        return getattr(cupy, function.__name__)(*args, **kwargs)
    if np.ndarray in kinds:
        return function(*args, **kwargs)
    if function in (np.zeros, np.ones, np.empty):  # which can be large
        answer = interop.attempt(partial(getattr(cupy, function.__name__), **kwargs), args)
        if answer is not NotImplemented:
            return answer
    array = function(*args, **kwargs)
    return cupy.asarray(array) if type(array) is np.ndarray and has_kernels(array.dtype) else array


def _is_odd(array: Any) -> bool:
    return interop.is_array(array) and not (
        has_kernels(array.dtype)
        and is_addressable(array, interop.current_device())
        and not any(stride % array.itemsize for stride in array.strides)
    )


class GpuReader(Reader):
    """A reader for which CuPy's arrays are the arrays, and CuPy's functions mean what NumPy's do."""

    is_on_gpu = True

    def obstacle(self) -> str | None:
        if any(isinstance(value, (np.ndarray, Tensor)) for value in self.arguments):
            return "some of its arrays are CuPy's, and others are not"
        return super().obstacle()

    def understands(self, source: Source, array: Any) -> bool:
        return interop.is_array(array)

    @staticmethod
    def replacement_for(callee: Any) -> Any:
        return _makers().get(id(callee))

    def _done(self, block: ir.Block) -> Reading:
        return super()._done(block)._replace(gpu=driver.device(interop.current_device()))

    def _described(self, source: Source, value: Any) -> Any:
        if id(value) not in _numpy_twins():
            return super()._described(source, value)
        self.guard(source, "is", value)
        return value

    def _as_numpys(self, callee: Any) -> Any:
        callee = self.single(callee)
        return _numpy_twins().get(id(callee), callee)

    def require_callable(self, callee: Any) -> None:
        super().require_callable(self._as_numpys(callee))

    def _array(self, source: Source, array: Any) -> Array:
        self.guard(source, "type", np.ndarray)
        raise Unsupported(f"{self.source_name(source)} is on the host, while other arrays are on a GPU")

    def _tensor(self, source: Source, tensor: Any) -> Array:
        raise Unsupported("it has both a tensor and one of CuPy's arrays")

    def _object(self, source: Source, value: Any) -> Any:
        if not interop.is_array(value):
            return super()._object(source, value)
        if _is_odd(value):
            self.guard(source, "passes", _is_odd)
            raise Unsupported(f"an array is unaligned, is not on CuPy's current device, or has the dtype {value.dtype}")
        return super()._array(source, interop.proxy(value))

    def memory_of(self, source: Source) -> Any:
        return interop.proxy(self.example(source))

    def run_call(self, callee: Any, args: Sequence[Any], kwargs: dict[str, Any], is_resumable: bool) -> Any:
        callee = self._as_numpys(callee)
        if args and is_constant(callee) and any(callee is function for function in _ASKING_FOR_TYPES):
            value = self.known(args[0])
            for option in value.options if type(value) is Choice else (value,):
                is_element = type(option) is Scalar and option.source is None and issubclass(option.kind, np.generic)
                if is_element or type(option) in (Array, Selection):
                    raise Unsupported("it asks what kind of object an array on a GPU is")
        return super().run_call(callee, args, kwargs, is_resumable)

    def emit(self, statement: ir.Statement) -> None:
        gives_host_arrays = isinstance(statement, ir.Call) and bool(statement.results)
        if gives_host_arrays and not isinstance(statement.call.function, LibraryFunction):  # type: ignore[union-attr]
            raise Unsupported("it needs the contents of an object on the host")
        if isinstance(statement, ir.Save):
            raise Unsupported("it can fail after it has written to an array on a GPU")
        super().emit(selection(statement) if isinstance(statement, ir.Compress) else statement)


def steps_of_gpu_program(device: driver.Device, program: ir.Program, texts: list[Callable[[], str]]) -> Iterator[Step]:
    program, kernels = lowered(program)

    def statements(block: ir.Block) -> Iterator[ir.Statement]:
        for statement in (x for x in block if not isinstance(x, ir.Checkpoint)):
            yield statement
            is_kernel = isinstance(statement, ir.Loop) and statement.label in kernels
            for inner in ir.blocks_of(statement)[is_kernel and not kernels[statement.label].has_long_rows :]:  # type: ignore[union-attr]
                yield from statements(inner)

    return steps_of_statements(statements(program.body), texts, partial(GpuPlanner, device))


def is_usable() -> bool:
    """Tells whether taut can launch kernels beside CuPy's, and warns if not."""
    try:
        driver.device(interop.current_device())
        driver.address_of("cuLaunchKernel")
    except (DeviceError, OSError) as error:
        warnings.warn(f"taut cannot compile for this GPU, so CuPy does the work: {error}", RuntimeWarning, stacklevel=2)
        return False
    return True
