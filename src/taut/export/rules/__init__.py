"""Operations in terms of simpler ones, for any target that has no kernel with taut's meaning."""

from taut.dtypes import name_of
from taut.export.rules import arithmetic, casts, elementary, idioms, integers, library, movement, reductions, searching
from taut.export.target import NUMBERS, value_operands
from taut.graph import Node
from taut.tensors import to_node, wrap

__all__ = ["idioms", "movement", "rewrite"]

# These take and return nodes, of any dtype.
_STRUCTURAL = casts.RULES | movement.RULES | reductions.RULES | library.RULES | searching.RULES | idioms.RULES
# These are NumPy code over the operands, which all have one of the dtypes that the rules are listed for.
_ON_FLOATS = arithmetic.RULES | arithmetic.FLOAT_RULES | elementary.RULES
_ON_INTEGERS = arithmetic.RULES | integers.RULES


def rewrite(node: Node) -> Node | None:
    if node.op.name in _STRUCTURAL:
        return _STRUCTURAL[node.op.name](node)
    dtypes = [x.dtype for x in value_operands(node)]
    if not dtypes or not all(name_of(dtype) in {*NUMBERS, "uint64"} for dtype in dtypes):
        return None
    rule = (_ON_FLOATS if dtypes[0].kind == "f" else _ON_INTEGERS).get(node.op.name)
    result = None if rule is None else rule(*map(wrap, node.args))
    return None if result is None else to_node(result)
