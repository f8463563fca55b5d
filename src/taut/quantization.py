"""Affine quantization, real = scale * (code - zero_point), as ordinary expressions that never wrap."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, TypeAlias

import numpy as np

from taut import graph
from taut.dtypes import FLOAT32, FLOAT64, INT64, Array, DType, as_dtype, is_float, is_integer, name_of
from taut.errors import DTypeError, SchemaError
from taut.execution import compute
from taut.functions import FUNCTIONS, getitem
from taut.functions.operands import tensor
from taut.graph import Node, Shape, apply, astype
from taut.graph.movement import normalize_axis
from taut.graph.sizes import describe_shape, may_equal
from taut.tensors import Expr, Tensor, adopt, evaluated, to_node, wrap

Ties: TypeAlias = Literal["even", "away"]
Blocks: TypeAlias = tuple[int, int] | None  # the axis and the size

_FEW_CODES = 1 << 17  # NumPy dequantizes this many, to the same bits, before a kernel could be found and called
_COLUMNS = [(..., *[None] * count) for count in range(64)]  # keys that add so many axes

# An identity at which `finite=True` looks for the NaNs and infinities that clamping would hide.
_TO_QUANTIZE = graph.Operation(
    "to_quantize", lambda x: (x.shape, x.dtype), lambda x: x, lambda x: x, elementwise=True, hides_nan=True
)


@dataclass(frozen=True, init=False, eq=False, repr=False)
class QuantizationParams:
    """How integer codes stand for real values.

    - Per tensor: `scale` and `zero_point` are numbers.
    - Per channel: they have one entry for each position on `axis`.
    - Blockwise: they have the tensor's rank, and one entry for each `block_size` positions on `axis` (the last,
      unless given). Without a block size, a grid of the tensor's rank is broadcast over it.

    Scales are float32 and zero points int64. `dtype` is that of the codes, and only `quantize` needs it.
    """

    scale: Any
    zero_point: Any
    axis: int | None
    block_size: int | None
    dtype: DType | None

    def __init__(
        self, scale: Any, zero_point: Any = 0, axis: int | None = None, block_size: int | None = None, dtype: Any = None
    ) -> None:
        scales, zeros = _scales(scale), _zero_points(zero_point)
        if block_size is not None:
            block_size, axis = operator.index(block_size), -1 if axis is None else axis
            if block_size < 1 or not scales.ndim:
                raise _invalid(f"blocks need a positive size and an array of scales, not size {block_size}")
        elif scales.size == 1:
            scales, axis = scales.reshape(()), None
        elif (scales.ndim == 1) != (axis is not None):
            raise _invalid(f"a list of scales needs an axis and a grid takes none: got {scales.shape} and axis {axis}")
        if zeros.size != 1 and zeros.shape != scales.shape:
            raise _invalid(f"there are {describe_shape(scales.shape)} scales but {zeros.size} zero points")
        zeros = np.broadcast_to(zeros.reshape(()) if zeros.size == 1 else zeros, scales.shape)
        scales.flags.writeable = False
        self.__dict__.update(
            scale=scales[...] if scales.ndim else scales.item(),
            zero_point=zeros if scales.ndim else zeros.item(),
            axis=None if axis is None else operator.index(axis),
            block_size=block_size,
            dtype=None if dtype is None else _code_dtype("QuantizationParams", dtype),
        )

    @staticmethod
    def unchecked(scale: Any, zero_point: Any, axis: int | None, dtype: DType | None) -> "QuantizationParams":
        """For readers of files, whose values are already checked, immutable and of the attributes' own types."""
        own = (params := object.__new__(QuantizationParams)).__dict__
        own["scale"], own["zero_point"], own["axis"] = scale, zero_point, axis
        own["block_size"], own["dtype"] = None, dtype
        return params

    def to_value(self) -> dict[str, Any]:
        """JSON values that `from_value` turns back into these parameters, exactly."""
        zeros = np.asarray(self.zero_point)
        optional = {"axis": self.axis, "block_size": self.block_size, "dtype": self.dtype and name_of(self.dtype)}
        value = {"scale": np.asarray(self.scale).tolist(), "zero_point": zeros.tolist() if zeros.any() else 0}
        return value | {key: entry for key, entry in optional.items() if entry is not None}

    @classmethod
    def from_value(cls, value: Mapping[str, Any]) -> "QuantizationParams":
        try:
            return cls(**value)
        except TypeError as error:
            raise _invalid(f"{value!r:.80} does not describe a quantization: {error}") from error

    def grid_shape(self, shape: Shape, operation: str = "quantization") -> tuple[int, ...]:
        """The shape in which the scales lie over a tensor of `shape`, or a SchemaError if they do not fit it."""
        if isinstance(self.scale, float):
            return ()
        grid: tuple[int, ...] = self.scale.shape
        needed = list(shape)
        axis = None if self.axis is None else normalize_axis(operation, self.axis, len(shape))
        if axis is not None and self.block_size is None:
            grid = (1,) * axis + grid + (1,) * (len(shape) - axis - 1)
            if grid[axis] == shape[axis]:
                return grid
        elif axis is not None and self.block_size is not None:
            needed[axis] = (shape[axis] + self.block_size - 1) // self.block_size
        if len(grid) != len(shape) or not all(
            may_equal(have, need) or (have == 1 and position != axis)
            for position, (have, need) in enumerate(zip(grid, needed, strict=True))
        ):
            raise SchemaError(f"error in {operation}: {self} do not fit shape {describe_shape(shape)}", grid, shape)
        return grid

    def _key(self) -> tuple[Any, ...]:
        arrays = np.asarray(self.scale), np.asarray(self.zero_point)
        return arrays[0].shape, *(array.tobytes() for array in arrays), self.axis, self.block_size, str(self.dtype)

    def __eq__(self, other: object) -> bool:
        return self._key() == other._key() if isinstance(other, QuantizationParams) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._key())

    def __reduce__(self) -> tuple[Any, ...]:
        return QuantizationParams, (self.scale, self.zero_point, self.axis, self.block_size, self.dtype)

    def __str__(self) -> str:
        if isinstance(self.scale, float):
            return f"scale {self.scale:.6g}, zero point {self.zero_point}"
        blocks = "" if self.block_size is None else f" for blocks of {self.block_size}"
        return (
            f"{describe_shape(self.scale.shape)} scales{blocks}{'' if self.axis is None else f' on axis {self.axis}'}"
        )

    def __repr__(self) -> str:
        return f"<QuantizationParams: {self}{'' if self.dtype is None else f', {name_of(self.dtype)}'}>"


def _invalid(problem: str) -> SchemaError:
    return SchemaError(f"error in QuantizationParams: {problem}")


def _numbers(what: str, values: Any, accept: Callable[[DType], bool]) -> Array:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise _invalid(f"the {what} are ragged") from error
    if not accept(array.dtype):
        raise _invalid(f"{what} cannot be {name_of(array.dtype)}: got {values!r:.80}")
    return array


def _scales(values: Any) -> Array:
    given = _numbers("scales", values, lambda dtype: is_float(dtype) or is_integer(dtype))
    with np.errstate(all="ignore"):
        scales = given.astype(FLOAT32)
    if not np.isfinite(scales).all():
        raise _invalid(f"scales must be finite in float32: got {values!r:.80}")
    return scales


def _zero_points(values: Any) -> Array:
    return _numbers("zero points", values, is_integer).astype(INT64)


def _code_dtype(operation: str, spec: Any) -> DType:
    if not is_integer(dtype := as_dtype(spec, operation)):
        raise DTypeError(f"error in {operation}: codes are integers, not {name_of(dtype)}", actual=dtype)
    return dtype


@cache
def code_range(dtype: DType) -> tuple[int, int]:
    """The least and the greatest value of an integer dtype, the packed ones included."""
    unsigned, _, bits = name_of(dtype).partition("int")
    return (0, 2 ** int(bits) - 1) if unsigned else (-(2 ** (int(bits) - 1)), 2 ** (int(bits) - 1) - 1)


def _leaves(operation: str, x: Node, params: QuantizationParams, dtype: DType) -> list[Node]:
    """The scales and the zero points. They are data and not constants, so that different scales share one plan."""
    grid = params.grid_shape(x.shape, operation)
    return [graph.data(np.asarray(part, dtype).reshape(grid)) for part in (params.scale, params.zero_point)]


def _in_blocks(compute: Callable[..., Node], x: Node, grids: Sequence[Node], blocks: Blocks) -> Node:
    """`compute(x, *grids)`, with each entry of a grid meeting its own block of `x`."""
    if blocks is None:
        return compute(x, *grids)
    axis, size = blocks[0] % x.ndim, blocks[1]
    length, before = x.shape[axis], (slice(None),) * axis
    if isinstance(length, int) and length % size:
        block_of = apply("floor_divide", graph.iota(length), size)
        return compute(x, *(getitem(grid, (*before, block_of)) for grid in grids))
    split = graph.reshape(x, (*x.shape[:axis], grids[0].shape[axis], size, *x.shape[axis + 1 :]))
    return graph.reshape(compute(split, *(getitem(grid, (*before, slice(None), None)) for grid in grids)), x.shape)


def _blocks(params: QuantizationParams) -> Blocks:
    return None if params.block_size is None or params.axis is None else (params.axis, params.block_size)


def _widened(codes: Node) -> Node:
    """Kernels have no packed types, but each such code is the lowest bits of its own byte."""
    if codes.dtype.kind in "iu":
        return codes
    low, high = code_range(codes.dtype)
    bits = apply("bitwise_and", graph.bitcast(codes, np.int8), high - low)
    return apply("add", apply("bitwise_xor", bits, -low), low)


def _define_dequantize(codes: Node, scale: Node, zero: Node, blocks: Blocks) -> Node:
    def real(codes: Node, scale: Node, zero: Node) -> Node:
        return astype(apply("multiply", apply("subtract", astype(codes, zero.dtype), zero), scale), FLOAT32)

    return _in_blocks(real, _widened(codes), (scale, zero), blocks)


def _dequantize_in_numpy(codes: Array, scale: Any, zero: Any, blocks: Blocks) -> Array:
    """`zero` may be None where all zero points are 0."""
    if blocks is not None:
        block_of = np.arange(codes.shape[blocks[0]]) // blocks[1]
        scale, zero = scale.take(block_of, blocks[0]), None if zero is None else zero.take(block_of, blocks[0])
    real = codes.astype(work := _working_dtype(codes.dtype))
    if zero is not None:
        real -= np.asarray(zero, work)
    real *= scale
    return real if work is FLOAT32 else real.astype(FLOAT32)


_DEQUANTIZE = graph.Operation(
    "dequantize",
    lambda codes, *_, blocks: (codes.shape, FLOAT32),
    _dequantize_in_numpy,
    _define_dequantize,
    can_fail=False,
)


@cache
def _working_dtype(codes: DType) -> DType:
    """float32 holds every difference of two 16-bit integers, so only the product is rounded."""
    return FLOAT32 if _code_dtype("dequantize", codes).itemsize <= 2 else FLOAT64


def dequantize_node(codes: Node, params: QuantizationParams) -> Node:
    """`dequantize` on a graph node."""
    leaves = _leaves("dequantize", codes, params, _working_dtype(codes.dtype))
    return _DEQUANTIZE(codes, *leaves, blocks=_blocks(params))


def _dequantize_few(codes: Array, params: QuantizationParams) -> Array:
    scale, zero, axis = params.scale, params.zero_point, params.axis
    if type(scale) is float:
        return _dequantize_in_numpy(codes, scale, zero or None, None)
    zero = zero if np.count_nonzero(zero) else None
    shape = codes.shape
    if params.block_size is None and axis is not None and 0 <= axis < len(shape) and len(scale) == shape[axis]:
        if axis + 1 < len(shape):  # the last axis broadcasts as it is
            column = _COLUMNS[len(shape) - axis - 1]
            scale, zero = scale[column], None if zero is None else zero[column]
        return _dequantize_in_numpy(codes, scale, zero, None)
    grid = params.grid_shape(codes.shape, "dequantize")
    scale, zero = scale.reshape(grid), None if zero is None else zero.reshape(grid)
    return _dequantize_in_numpy(codes, scale, zero, _blocks(params))


def dequantize_lazily(codes: Array, params: QuantizationParams, name: str) -> Expr:
    """`dequantize` on codes that never change."""
    if codes.size <= _FEW_CODES:
        return evaluated(_dequantize_few(codes, params), name)
    return wrap(dequantize_node(graph.data(codes, name=name), params))


def _rounded(x: Node, ties: Ties) -> Node:
    if ties == "even":
        return apply("rint", x)
    if ties != "away":
        raise SchemaError(f"error in quantize: ties is 'even' or 'away', not {ties!r}")
    # Adding a whole half would carry the float just below 0.5 up to 1.
    almost_half = np.nextafter(x.dtype.type(0.5), x.dtype.type(0))
    return apply("trunc", apply("add", x, apply("copysign", almost_half, x)))


def _saturated(x: Node, dtype: DType) -> Node:
    low, high = code_range(dtype)
    # The greatest 64-bit integers are not floats, and would round up to a value that wraps.
    ceiling = float(high) if float(high) == high else float(np.nextafter(float(high), 0))
    clamped = apply("minimum", apply("maximum", x, float(low)), ceiling)
    codes = astype(clamped if dtype.kind in "iu" else astype(clamped, np.int8), dtype)
    return codes if ceiling == high else graph.where(apply("greater", x, ceiling), dtype.type(high), codes)


def quantize_node(x: Node, params: QuantizationParams, dtype: Any = None, ties: Ties = "even") -> Node:
    """`quantize` on a graph node."""
    target = _code_dtype("quantize", next(spec for spec in (dtype, params.dtype, "int8") if spec is not None))
    if not (is_float(x.dtype) or is_integer(x.dtype)):
        raise DTypeError(f"error in quantize: not defined for {x.describe()}", actual=x.dtype)
    low, high = code_range(target)
    if not np.all((low <= np.asarray(params.zero_point)) & (np.asarray(params.zero_point) <= high)):
        raise SchemaError(f"error in quantize: {name_of(target)} cannot hold the zero point of {params}: give dtype=")
    if not np.all(params.scale):
        raise SchemaError("error in quantize: a scale is zero")
    narrow = target.itemsize <= 2 and x.dtype.itemsize <= (4 if is_float(x.dtype) else 2)
    work = FLOAT32 if narrow else FLOAT64

    def codes(real: Node, scale: Node, zero: Node) -> Node:
        steps = _rounded(apply("divide", astype(real, work), scale), ties)
        return _saturated(apply("add", graph.where(apply("isnan", steps), 0, steps), zero), target)

    return _in_blocks(codes, _TO_QUANTIZE(x), _leaves("quantize", x, params, work), _blocks(params))


def _applied(build: Callable[..., Node], x: Any, *settings: Any) -> Any:
    if isinstance(x, (Tensor, Expr)):
        return wrap(build(to_node(x), *settings))
    return compute([build(graph.data(np.asarray(x)), *settings)])[0]


def quantize(x: Any, params: QuantizationParams, dtype: Any = None, ties: Ties = "even") -> Any:
    """The codes for real values: `x / scale`, rounded, plus the zero point, clamped to the dtype's range.

    The dtype is `dtype`, or else that of `params`, or else int8. Ties go to the even integer, or with `ties="away"`
    away from zero, as in TFLite's reference kernels. NaN gives the zero point.

    An array gives an array and an Expr an Expr. A Tensor gives a Tensor that carries `params`.
    """
    codes = _applied(quantize_node, x, params, dtype, ties)
    return adopt(codes.eval()._array, x.name, x.metadata, params) if isinstance(x, Tensor) else codes


def dequantize(codes: Any, params: QuantizationParams) -> Any:
    """The float32 values that integer codes stand for: an array for an array, and otherwise an Expr."""
    if type(codes) is np.ndarray and codes.size <= _FEW_CODES:
        return _dequantize_few(codes, params)
    return _applied(dequantize_node, codes.raw if isinstance(codes, Tensor) else codes, params)


# With these, `fuse` puts both into the graph of the function that calls them.
FUNCTIONS[quantize] = lambda x, *args, **options: quantize_node(tensor(x), *args, **options)
FUNCTIONS[dequantize] = lambda codes, params: dequantize_node(tensor(codes), params)
