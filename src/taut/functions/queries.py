"""Functions that read only shapes and dtypes. They give plain values, and compute nothing."""

from typing import Any

import numpy as np

from taut.dtypes import DType
from taut.functions.operands import tensor
from taut.graph import Dim, Node, Operand, Shape
from taut.graph.movement import normalize_axes
from taut.graph.sizes import volume

__all__ = ["iscomplexobj", "isrealobj", "ndim", "result_type", "shape", "size"]


def shape(a: Operand) -> Shape:
    return tensor(a).shape


def ndim(a: Operand) -> int:
    return tensor(a).ndim


def size(a: Operand, axis: Any = None) -> Dim:
    x = tensor(a)
    return volume(x.shape[k] for k in normalize_axes("size", axis, x.ndim))


def result_type(*arrays_and_dtypes: Any) -> DType:
    stand_ins = (x.dtype.type().item() if x.weak else x.dtype for x in arrays_and_dtypes if isinstance(x, Node))
    return np.result_type(*stand_ins, *(x for x in arrays_and_dtypes if not isinstance(x, Node)))


def iscomplexobj(x: Operand) -> bool:
    return tensor(x).dtype.kind == "c"


def isrealobj(x: Operand) -> bool:
    return not iscomplexobj(x)
