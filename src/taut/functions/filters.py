"""`np.convolve` and `np.correlate`. A short filter fuses as a sum over windows, and a long one is a library call."""

from functools import partial
from typing import Any

import numpy as np

from taut import graph
from taut.dtypes import DType, fits_kernels
from taut.errors import SchemaError
from taut.functions.arithmetic import multiply
from taut.functions.creation import ones_like
from taut.functions.joins import pad
from taut.functions.operands import fixed, part, tensor
from taut.functions.operations import sampled_dtype
from taut.functions.views import atleast_1d, flip
from taut.graph import Node, Operand, Operation, Shape

__all__ = ["convolve", "correlate"]

_FEW_TAPS, _MOST_TAPS = 128, 8192  # with more, NumPy's dot product for each output is as quick


def _overhangs(taps: int, mode: str) -> tuple[int, int]:
    """How many outputs at each end have a part of the filter outside the signal."""
    return {"full": (taps - 1, taps - 1), "same": (taps // 2, (taps - 1) // 2), "valid": (0, 0)}[mode]


def _infer(name: str, a: Node, v: Node, mode: str) -> tuple[Shape, DType]:
    if (a.ndim, v.ndim) != (1, 1) or 0 in (*a.shape, *v.shape) or mode not in ("full", "same", "valid"):
        raise SchemaError(f"error in {name}: {a.describe()} and {v.describe()} have no {mode!r} overlap")
    taps, length = sorted(fixed(x.shape[0], name) for x in (a, v))
    return (length - taps + 1 + sum(_overhangs(taps, mode)),), sampled_dtype(np.correlate, 1, a.dtype, v.dtype)


def _filtered(signal: Node, weights: Node, margins: tuple[int, int] = (0, 0)) -> Node:
    taps = weights.dims[0]
    terms = multiply(graph.windows(pad(signal, margins), taps, 0), weights)
    if any(margins):  # an infinite weight must not meet the padding's zeros
        terms = graph.where(graph.windows(pad(ones_like(signal, bool), margins), taps, 0), terms, 0)
    return graph.reduce("sum", terms, 1, dtype=terms.dtype)


def _expand_correlate(a: Node, v: Node, mode: str, takes_complex: bool = False) -> Any:
    dtype, taps = graph.result_dtype(a, v), v.dims[0]
    # The ends are padded, which doubles their work.
    is_quicker = taps <= min(a.dims[0], _FEW_TAPS) or (taps <= _MOST_TAPS and 4 * taps <= a.dims[0])
    if not (fits_kernels(dtype) or takes_complex) or dtype.itemsize < 4 or not is_quicker:
        return NotImplemented
    before, after = _overhangs(taps, mode)
    head = [_filtered(part(a, 0, None, taps - 1), v, (before, 0))] if before else []
    tail = [_filtered(part(a, 0, 1 - taps), v, (0, after))] if after else []
    return graph.concatenate([*head, _filtered(a, v), *tail]) if before else _filtered(a, v)


def _expand_convolve(a: Node, v: Node, mode: str, takes_complex: bool = False) -> Any:
    signal, weights = (v, a) if v.dims[0] > a.dims[0] else (a, v)
    return _expand_correlate(signal, flip(weights), mode, takes_complex)


CONVOLVE = Operation("convolve", partial(_infer, "convolve"), np.convolve, _expand_convolve, can_fail=False)
CORRELATE = Operation("correlate", partial(_infer, "correlate"), np.correlate, _expand_correlate, can_fail=False)


def convolve(a: Operand, v: Operand, mode: str = "full") -> Node:
    return CONVOLVE(atleast_1d(a), atleast_1d(v), mode=mode)


def correlate(a: Operand, v: Operand, mode: str = "valid") -> Node:
    return CORRELATE(tensor(a), tensor(v), mode=mode)
