"""Gradients through inverses, determinants, linear systems and Cholesky factors, of one matrix or a stack."""

from collections.abc import Callable

import numpy as np

from taut import graph
from taut.functions import linalg
from taut.functions.operands import stretched
from taut.gradients.cotangent import Cotangent, unbroadcast
from taut.gradients.elementwise import Value
from taut.graph import Node
from taut.tensors import to_node, wrap


def _solve(g: Value, x: Value, a: Value, b: Value) -> tuple[Value, Value]:
    if b.ndim > 1:
        by_b = np.linalg.solve(a.mT, g)
        return -(by_b @ x.mT), by_b
    by_b = np.linalg.solve(a.mT, g[..., None])
    return -by_b * x[..., None, :], by_b[..., 0]


def _det(g: Value, y: Value, a: Value) -> tuple[Value]:
    """The cofactors. Those of a small matrix are determinants themselves, and so are right where it is singular."""
    size = a.shape[-1]
    if not isinstance(size, int) or not 1 < size <= 5:
        return ((g * y)[..., None, None] * np.linalg.inv(a).mT if size != 1 else g[..., None, None],)
    others = np.array([np.delete(np.arange(size), k) for k in range(size)])
    minors = a[..., others[:, None, :, None], others[None, :, None, :]]
    signs = (-1) ** np.add.outer(np.arange(size), np.arange(size))
    return (g[..., None, None] * signs.astype(y.dtype) * np.linalg.det(minors),)


def _cholesky(g: Value, y: Value, a: Value, upper: bool) -> tuple[Value]:
    """NumPy reads one triangle of the matrix, so the other's gradient is zero."""
    g, factor = (g.mT, y.mT) if upper else (g, y)

    def triangle(x: Value) -> Value:
        """The lower one, with half of the diagonal."""
        return (np.tril(x) + np.tril(x, -1)) * 0.5

    inverse = np.linalg.inv(factor)
    inner = inverse.mT @ triangle(factor.mT @ np.tril(g)) @ inverse
    found = triangle(inner + inner.mT)
    return (found.mT if upper else found,)


def _cho_factor(g: Value, y: Value, a: Value, lower: bool, **_: bool) -> tuple[Value]:
    factor, rest = (np.tril(y), np.triu(g, 1)) if lower else (np.triu(y), np.tril(g, -1))
    return (_cholesky(g, factor, a, not lower)[0] + rest,)


def _solve_triangular(g: Value, x: Value, a: Value, b: Value, lower: bool, **_: bool) -> tuple[Value, Value]:
    by_b: Value = wrap(linalg.solve_triangular(to_node(a), to_node(g), "T", lower, check_finite=False))
    by_a = -(by_b @ x.mT) if b.ndim > 1 else -by_b[:, None] * x
    return (np.tril if lower else np.triu)(by_a), by_b


RULES: dict[str, Callable[..., tuple[Value, ...]]] = {
    "inv": lambda g, y, a: (-(y.mT @ g @ y.mT),),
    "det": _det,
    "slogdet": lambda g, y, a: (g[..., 1, None, None] * np.linalg.inv(a).mT,),
    "solve": _solve,
    "solve_triangular": _solve_triangular,
    "cholesky": _cholesky,
    "cho_factor": _cho_factor,
}


def pull_back(node: Node, gradient: Cotangent) -> list[tuple[Node, Cotangent]]:
    operands = [wrap(graph.astype(x, node.dtype)) for x in node.args]
    parts = RULES[node.op.name](wrap(stretched(gradient.settled, node.shape)), wrap(node), *operands, **node.attrs)
    return [(x, unbroadcast(Cotangent(to_node(part)), part.shape, x)) for x, part in zip(node.args, parts, strict=True)]
