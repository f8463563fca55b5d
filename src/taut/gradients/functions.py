"""Gradients of NumPy functions.

`fuse` compiles a gradient where it understands the whole function. For any other function, each call runs the body
on expressions, so it sees the globals and the captured arrays as they are now. The gradient of such a graph is derived
and compiled once, with every array that the graph holds as an input.
"""

import functools
import importlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from taut import graph
from taut.errors import ExpressionError, SchemaError
from taut.gradients.arguments import Arguments, mapped
from taut.gradients.expressions import gradients_of, pull_back
from taut.graph import Node
from taut.graph.leaves import DATA, INPUT
from taut.graph.walk import attribute_key
from taut.runtime.caches import make_room
from taut.tensors import Arithmetic, Compiled, compile, evaluate, placeholder, to_node, wrap

_KEPT_GRAPHS = 32
_COMPILED_AFTER = 3  # calls with one graph. A number that changes at every call makes a new one each time.


class _Derived:
    """The results and gradients of one graph, as a function of its arrays."""

    def __init__(self, results: list[Node], wrt: list[Node], leaves: list[Node]) -> None:
        self._inputs = [placeholder(f"array{k}", x.shape, x.dtype) for k, x in enumerate(leaves)]
        nodes = graph.substitute([*results, *wrt], {x: y.node for x, y in zip(leaves, self._inputs, strict=True)})
        gradients = gradients_of(nodes[0], list(map(wrap, nodes[len(results) :])))
        self._outputs = [*map(wrap, nodes[: len(results)]), *gradients]
        self._calls = 0
        self._compiled: Compiled | None = None

    def __call__(self, arrays: list[Any]) -> Sequence[Any]:
        self._calls += 1
        if self._calls < _COMPILED_AFTER:
            read = {x.attrs["name"] for x in graph.topological(y.node for y in self._outputs) if x.op is INPUT}
            given = {x.name or "": array for x, array in zip(self._inputs, arrays, strict=True) if x.name in read}
            return evaluate([x.node for x in self._outputs], given)
        self._compiled = self._compiled or compile(self._outputs, self._inputs)
        results: Sequence[Any] = self._compiled(*arrays)
        return results


class Differentiated:
    """A function's gradient, with or without its value."""

    is_derivative = True

    def __init__(self, function: Callable[..., Any], argnums: Any, has_aux: bool, with_value: bool) -> None:
        self._settings = function, argnums, has_aux, with_value
        self.derivative = Derivative(*self._settings)
        functools.update_wrapper(self, function, updated=())
        del self.__dict__["__wrapped__"]  # this is another function, and no decorated form of that one
        self._fused = _fuse(self.derivative)

    def __reduce__(self) -> tuple[Any, ...]:
        return Differentiated, self._settings

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        for value in args:
            if isinstance(value, Arithmetic):  # which `fuse` would answer in kind
                return self.derivative(*args, **kwargs)
        return self._fused(*args, **kwargs)


def _fuse(function: Callable[..., Any]) -> Any:
    return importlib.import_module("taut").fuse(function)  # which is beside this package, not below it


class Derivative:
    """The front end reads this one's attributes, and so does not call it, where it can."""

    is_derivative = True

    def __init__(self, function: Callable[..., Any], argnums: Any, has_aux: bool, with_value: bool) -> None:
        self.positions = tuple(argnums) if isinstance(argnums, (list, tuple, range)) else (argnums,)
        if not self.positions or not all(isinstance(k, (int, np.integer)) for k in self.positions):
            problem = "for a function it takes the positions of arguments; or call the function on placeholders first"
            raise ExpressionError(f"error in grad: {problem}")
        self.function, self._argnums = function, argnums
        self.is_single, self.has_aux, self.with_value = not isinstance(argnums, Sequence), has_aux, with_value
        # Plain Python is the quicker way to a graph. Only `fuse` follows calls such as np.asarray and np.zeros.
        self._body = function.__wrapped__ if getattr(function, "is_fused", False) else function  # type: ignore[attr-defined]
        self._derived: dict[Hashable, _Derived] = {}

    pull_back = staticmethod(pull_back)

    def packed(self, value: Any, aux: Any, gradients: tuple[Any, ...]) -> Any:
        gradient = gradients[0] if self.is_single else gradients
        if self.with_value:
            return (value, aux) if self.has_aux else value, gradient
        return (gradient, aux) if self.has_aux else gradient

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        chosen = [k % len(args) for k in self.positions if -len(args) <= k < len(args)]
        if len(set(chosen)) < len(self.positions):
            problem = f"`argnums` is {self._argnums}, but {len(args)} arguments were given by position"
            raise ExpressionError(f"error in grad: {problem}")
        arguments, result = self._traced(args, kwargs, chosen)
        if self.has_aux and not (isinstance(result, (tuple, list)) and len(result) == 2):
            raise ExpressionError("error in grad: with `has_aux`, the function must return a pair")
        value, aux = result if self.has_aux else (result, None)
        if not isinstance(value, (Arithmetic, float, np.generic, np.ndarray)) or to_node(value).ndim:
            given = to_node(value).describe() if hasattr(value, "shape") else f"a {type(value).__name__}"
            raise SchemaError(f"error in grad: the function must return one float, but gives {given}")
        extras: list[Any] = []
        mapped(extras.append, aux)
        results = [graph.astype(node := to_node(value), node.dtype)]
        results += [to_node(x) for x in extras if isinstance(x, Arithmetic)]
        found = iter(self._answers(results, arguments))
        value, aux = next(found), mapped(lambda x: next(found) if isinstance(x, Arithmetic) else x, aux)
        return self.packed(value, aux, tuple(mapped(lambda _: next(found), args[k]) for k in chosen))

    def _traced(self, args: tuple[Any, ...], kwargs: dict[str, Any], chosen: list[int]) -> tuple[Arguments, Any]:
        def attempt(body: Callable[..., Any]) -> tuple[Arguments, Any]:
            arguments, given = Arguments(), list(args)
            for k in chosen:
                given[k] = mapped(arguments.stand_in, args[k])
            try:
                return arguments, body(*given, **kwargs)
            except Exception:
                if arguments.refusal is None:
                    raise
                return arguments, None

        arguments, result = attempt(self._body)
        if arguments.refusal is not None and not getattr(self._body, "is_fused", False):
            fused = _fuse(self.function)
            arguments, result = attempt(fused)
            self._body = self._body if arguments.refusal else fused
        if arguments.refusal is not None:
            raise arguments.refusal
        return arguments, result

    def _answers(self, results: list[Node], arguments: Arguments) -> Sequence[Any]:
        """The values of the results, and then the gradients."""
        roots = [*arguments.nodes, *results]
        places = {node: place for place, node in enumerate(graph.topological(roots))}
        leaves = [node for node in places if node.op is DATA or node.op is INPUT]
        inputs = [x for x in leaves if x.op is INPUT]
        if len(arguments.values) < len(arguments.nodes) or len(inputs) > len(arguments.values):
            return _as_expressions(results, arguments)
        key = (tuple([places[x] for x in roots]), *[_form(node, places) for node in places])
        if (derived := self._derived.get(key)) is None:
            make_room(self._derived, _KEPT_GRAPHS)
            derived = self._derived[key] = _Derived(results, arguments.nodes, leaves)
        tensors = derived([arguments.values[x] if x.op is INPUT else x.attrs["array"] for x in leaves])
        return [tensor.into_values().reshape(tensor.shape)[()] for tensor in tensors]


def _form(node: Node, places: dict[Node, int]) -> Hashable:
    """All that a gradient's formula depends on: everything but the values of arrays."""
    if node.op is DATA or node.op is INPUT:
        return node.shape, node.dtype
    return node.op, attribute_key(node), *[places[x] for x in node.args]


def _as_expressions(results: list[Node], arguments: Arguments) -> list[Any]:
    """For a call on expressions, as when a gradient is differentiated again or exported."""
    known = {x: graph.data(array, borrowed=False) for x, array in arguments.values.items()}
    nodes = list(map(wrap, graph.substitute([*results, *arguments.nodes], known)))
    return [*nodes[: len(results)], *gradients_of(nodes[0], nodes[len(results) :])]
