"""The arguments that a function is differentiated by, as the expressions that its body is given.

The body may read a comparison or an integer that depends on them, and so branch and loop. It may not read a float,
since nothing that it computed from that would have a gradient.
"""

import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FrameType
from typing import Any, NoReturn

import numpy as np

from taut import graph
from taut.dtypes import Array, is_float
from taut.errors import DTypeError, ExpressionError
from taut.execution import compute
from taut.functions import getitem
from taut.graph import Node
from taut.graph.leaves import INPUT
from taut.graph.node import caller
from taut.syntax.installed import is_installed
from taut.tensors import Expr, is_placeholder, to_node, wrap


def mapped(convert: Callable[[Any], Any], value: Any) -> Any:
    """`convert` on a value, or on the items of nested lists, tuples and dicts."""
    if isinstance(value, dict):
        return {key: mapped(convert, item) for key, item in value.items()}
    if not isinstance(value, (list, tuple)):
        return convert(value)
    items = [mapped(convert, item) for item in value]
    return value._make(items) if hasattr(value, "_make") else type(value)(items)


def _is_open(node: Node) -> bool:
    """Whether a float that depends on this leaf cannot be read. Other expressions are taken by their values."""
    return is_placeholder(node) or isinstance(node.attrs.get("source"), Arguments)


def _is_users(frame: FrameType) -> bool:
    return not (is_installed(frame.f_code.co_filename) or frame.f_globals.get("__name__", "").startswith("taut."))


class Arguments:
    """The `Source` of one call's arguments."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []  # by which the result is differentiated
        self.values: dict[Node, Array] = {}  # of the inputs beneath those
        self.refusal: ExpressionError | None = None  # kept, since NumPy or the body may swallow it

    def stand_in(self, value: Any) -> Expr:
        if isinstance(value, Expr) and any(map(_is_open, graph.topological([value.node]))):
            node = to_node(value)
        else:
            array = np.array(value)
            node = graph.input_node(f"argument{len(self.nodes)}", array.shape, array.dtype, source=self)
            self.values[node] = array
        if not is_float(node.dtype):
            raise DTypeError(f"error in grad: an argument must hold real floats, but one is {node.describe()}")
        # A node of its own, even for one array given twice, and one that the body may write to.
        self.nodes.append(graph.apply("positive", node))
        return wrap(self.nodes[-1])

    def evaluate(self, roots: Sequence[Node], feeds: Mapping[Node, Any], finite: bool) -> list[Array]:
        if any(root.dtype.kind not in "biu" for root in roots):
            self._refuse("reads a float that depends on an argument, as `float`, `math` and other libraries do")
        inputs = (node for node in graph.topological(roots) if node.op is INPUT and node not in feeds)
        return compute(roots, {**feeds, **{x: x.attrs["source"].values[x] for x in inputs}}, finite=finite)

    def call(self, operation: str, operands: Sequence[Node], args: Sequence[Any], options: Mapping[str, Any]) -> Any:
        if all(operand.dtype.kind in "biu" for operand in operands):
            return NotImplemented
        if operation == "indexing with a mask":  # which is a gather once the mask is known
            key = mapped(lambda entry: np.asarray(entry) if isinstance(entry, Expr) else entry, args[1])
            return wrap(getitem(to_node(args[0]), key))
        self._refuse(f"has no derivative for {operation}")

    def metadata(self, roots: Sequence[Node], shapes: Sequence[Sequence[int]]) -> list[dict[str, Any] | None]:
        return [None] * len(roots)

    def explain(self, roots: Sequence[Node], feeds: Mapping[Node, Any]) -> Iterator[Any]:
        return iter(())

    def _refuse(self, problem: str) -> NoReturn:
        frames = (frame for frame, _ in traceback.walk_stack(None) if _is_users(frame))
        origin = next(((frame.f_code, frame.f_lasti) for frame in frames), None)
        place = Node(INPUT, (), {}, (), np.dtype(bool), origin or caller()).location
        self.refusal = self.refusal or ExpressionError(f"error in grad: the line at {place} {problem}")
        raise self.refusal
