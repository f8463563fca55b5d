"""Casts, in the steps on which the runtimes agree with taut."""

import numpy as np

from taut.dtypes import BOOL, FLOAT32, INT32, INT64, DType, is_float, is_integer, name_of
from taut.export import portable
from taut.export.rules.values import NodeRule, Value, cast
from taut.export.target import HALVES, NARROW
from taut.graph import Node, apply, astype, bitcast, where
from taut.tensors import to_node, wrap

_LONGS = {INT64, np.dtype(np.uint64)}


def _is_exact_widening(node: Node) -> bool:
    if node.op.name != "bare_astype":
        return False
    source = node.args[0].dtype
    return is_float(source) == is_float(node.dtype) and bool(np.can_cast(source, node.dtype))


def _cast(node: Node) -> Node:
    (x,), dtype = node.args, node.dtype
    if x.dtype == dtype:
        return x
    if _is_exact_widening(x) and (x.args[0].dtype == dtype or not (is_float(x.dtype) or is_float(dtype))):
        return astype(x.args[0], dtype)
    if x.op.name in ("bitcast", "bare_astype") and {x.dtype, dtype} == _LONGS and x.args[0].dtype == dtype:
        return x.args[0]
    if dtype == BOOL:
        return apply("not_equal", x, 0)
    if (name_of(x.dtype) in HALVES and dtype != FLOAT32) or (name_of(dtype) in HALVES and not is_float(x.dtype)):
        return astype(astype(x, FLOAT32), dtype)
    if is_float(x.dtype) and name_of(dtype) in {*NARROW, "uint32"}:
        return astype(astype(x, INT64 if dtype == np.uint32 else INT32), dtype)  # which wraps
    return portable.make("bare_astype", (x,), x.shape, dtype, dtype=dtype)


def _unsigned_to_float(bits: Value, dtype: DType) -> Value:
    # Halving keeps a large value positive. Its lowest bit is kept, because it has a say in the rounding.
    half = bits // 2 + -(2**63)
    return np.where(bits < 0, cast(half + bits % 2 * (~half % 2), dtype) * 2, cast(bits, dtype))


def _cast_without_uint64(node: Node) -> Node | None:
    (x,), dtype = node.args, node.dtype
    if dtype == np.uint64 and is_float(x.dtype):
        return astype(astype(where(apply("less", x, 2.0**63), x, apply("subtract", x, 2.0**64)), INT64), dtype)
    if dtype == np.uint64:
        return bitcast(astype(x, INT64), dtype)
    if x.dtype != np.uint64:
        return None
    signed = bitcast(x, INT64)
    if not is_float(dtype):
        return astype(signed, dtype)
    return to_node(_unsigned_to_float(wrap(signed), dtype))


def _bitcast(node: Node) -> Node | None:
    (x,) = node.args
    return astype(x, node.dtype) if x.dtype == node.dtype or (is_integer(x.dtype) and is_integer(node.dtype)) else None


RULES: dict[str, NodeRule] = {"astype": _cast, "bare_astype": _cast_without_uint64, "bitcast": _bitcast}
