"""Splits complex arithmetic into real arithmetic, since a kernel's values are all real.

Afterwards a complex node is a leaf, a library call, a view of one of those, or `COMPLEX(re, im)` as a root or as a
library call's operand. Kernels read parts with REAL and IMAG. An operation with no rule here stays a library call.
"""

from collections.abc import Callable

from taut import graph
from taut.dtypes import BOOL, DType, fits_kernels
from taut.functions.operands import stretched
from taut.graph import Node
from taut.graph.algebra import Wrapped
from taut.graph.complexes import COMPLEX, IMAG, REAL, part_dtype
from taut.graph.elementwise import CAST, WATCH_FINITE, WHERE
from taut.graph.leaves import CONSTANT, WEAKEN
from taut.graph.movement import CONCATENATE, LAY_OUT, TAKE, UPDATE, VIEWS
from taut.graph.reductions import REDUCTIONS, SCANS
from taut.graph.sizes import volume
from taut.planner.complex_formulas import FORMULAS, Complex, truth

PARTS = REAL, IMAG  # in the order that memory holds them


def has_parts(dtype: DType) -> bool:
    """Whether this is a complex dtype on whose parts kernels compute."""
    return dtype.kind == "c" and dtype.itemsize <= 16


def split_complex(node: Node) -> Node | None:
    """Take one step towards real arithmetic, for a node whose operands are split and have the dtypes of its loop."""
    involved = (node, *node.args)
    if not any(has_parts(x.dtype) for x in involved):
        return None
    if not all((has_parts(x.dtype) or fits_kernels(x.dtype)) and 0 not in x.shape for x in involved):
        return None
    if node.op in PARTS:
        (z,) = node.args
        is_direct = z.op not in (COMPLEX, CONSTANT, WEAKEN)
        return None if is_direct else stretched(_parts(z)[PARTS.index(node.op)], node.shape)
    if node.op.elementwise and node.op.name in FORMULAS:
        result = FORMULAS[node.op.name](*map(_wrapped, node.args))
        return _joined(node, result.re.node, result.im.node) if type(result) is Complex else result.node
    rule = _RULES.get(node.op)
    return None if rule is None else rule(node)


def _parts(z: Node) -> tuple[Node, ...]:
    """Give the real and the imaginary part, which broadcast to the shape of `z`."""
    z = z.args[0] if z.op is WEAKEN else z
    if z.op is CONSTANT:
        value = z.dtype.type(z.attrs["value"])
        return graph.constant(value.real), graph.constant(value.imag)
    return z.args if z.op is COMPLEX else (REAL(z), IMAG(z))


def _wrapped(z: Node) -> Complex:
    return Complex(*map(Wrapped, _parts(z)))


def _joined(node: Node, real: Node, imag: Node) -> Node:
    joined = COMPLEX(real, imag)
    return joined if joined.shape == node.shape else COMPLEX(stretched(real, node.shape), imag)


def _cast(node: Node) -> Node:
    (x,) = node.args
    if node.dtype == BOOL:
        return truth(_wrapped(x)).node  # type: ignore[no-any-return]
    if node.dtype.kind != "c":
        return graph.astype(REAL(x), node.dtype)
    dtype = part_dtype(node.dtype)
    parts = _parts(x) if x.dtype.kind == "c" else (x, graph.constant(dtype.type(0)))
    return COMPLEX(*(graph.astype(part, dtype) for part in parts))


def _by_parts(node: Node) -> Node:
    """Apply an operation to the real parts and to the imaginary parts separately."""
    attrs = {name: part_dtype(value) if name == "dtype" else value for name, value in node.attrs.items()}
    return COMPLEX(*(node.op(*[part(x) if x.dtype.kind == "c" else x for x in node.args], **attrs) for part in PARTS))


def _view(node: Node) -> Node | None:
    return _by_parts(node) if node.args[0].op in (COMPLEX, CONSTANT) else None


def _total(node: Node) -> Node:
    (x,) = node.args
    return _by_parts(node) if x.dtype == node.dtype else graph.rebuild(node, [graph.astype(x, node.dtype)])


def _mean(node: Node) -> Node | None:
    (x,), axes = node.args, node.attrs["axes"]
    if node.dtype.kind != "c":
        return None
    total = graph.reduce("sum", x, axes, node.attrs["keepdims"], node.dtype)
    return graph.apply("divide", total, graph.size_node(volume(x.shape[axis] for axis in axes)))


def _variance(node: Node) -> Node | None:
    if "dtype" in node.attrs:
        return None
    variance = graph.apply("add", *(REDUCTIONS["var"](part(*node.args), **node.attrs) for part in PARTS))
    return graph.apply("sqrt", variance) if node.op.name == "std" else variance


_RULES: dict[graph.Operation, Callable[[Node], Node | None]] = {
    CAST: _cast,
    **dict.fromkeys(VIEWS, _view),
    **dict.fromkeys((WHERE, WATCH_FINITE, LAY_OUT, CONCATENATE, UPDATE, TAKE), _by_parts),
    **dict.fromkeys((REDUCTIONS["sum"], REDUCTIONS["any"], REDUCTIONS["all"], SCANS["cumsum"]), _total),
    REDUCTIONS["mean"]: _mean,
    **dict.fromkeys((REDUCTIONS["var"], REDUCTIONS["std"]), _variance),
}
