"""Python numbers in a formula. They never widen an array, and integer arithmetic on them is Python's, so exact."""

import operator
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from taut import graph
from taut.dtypes import is_large_integer
from taut.errors import ExpressionError
from taut.functions import OPERATORS
from taut.graph import Node, Size, reference
from taut.graph.leaves import CONSTANT, INPUT

MOST_INTEGER_BITS = 1024  # the range of a float

NUMBERS = (bool, int, float, complex)

# Integer arithmetic on operands. Each step is its result's name, an operator's stem, and then names or numbers.
Steps: TypeAlias = tuple[tuple[Any, ...], ...]


def is_python_number(value: Any) -> bool:
    return value.weak if type(value) is Node else type(value) in NUMBERS or type(value) is Size


def as_python_number(result: Any) -> Any:
    """The result of a function of Python numbers, which is one too: `sqrt(2) * x` keeps the dtype of `x`."""
    if type(result) is not Node or result.ndim or result.dtype not in (np.int64, np.float64, np.complex128):
        return result
    if all(node.args or node.op is CONSTANT for node in graph.topological([result])):
        return reference.evaluate([result])[0].item()
    return graph.weaken(result)


def calculate(stem: str, *numbers: Any) -> Any:
    """Python's own operator, which may not build an integer of unbounded size."""
    if stem in ("pow", "lshift") and all(isinstance(number, int) for number in numbers):
        base, count = numbers
        least_bits = (abs(base).bit_length() - 1) * count if stem == "pow" else count * bool(base)
        _check_bits(least_bits if count > 0 else 0)
    if stem == "invert" and type(numbers[0]) is bool:
        return not numbers[0]  # as on an array, where Python's gives -1 or -2
    result = getattr(operator, f"__{stem}__")(*numbers)
    _check_bits(result.bit_length() if isinstance(result, int) else 0)
    return result


def _check_bits(bits: int) -> None:
    if bits > MOST_INTEGER_BITS:
        raise ExpressionError(f"error in formula: this integer would have more than {MOST_INTEGER_BITS} bits")


class Scalars:
    """The scalar operands of one call. They stay inputs of the graph, so that a new value needs no new plan."""

    def __init__(self) -> None:
        self.values: dict[Node, Any] = {}
        self.pinned: set[Node] = set()  # those whose values have been read while the graph was built
        self.shaping: list[Any] = []  # the values that the graph's structure depends on
        self.steps: list[tuple[Any, ...]] = []
        self.literals: dict[str, Any] = {}  # the steps' results that are a part of the graph, and not inputs

    def input(self, name: str, value: Any) -> Node:
        node = graph.input_node(name, (), graph.constant(value).dtype, weak=type(value) in NUMBERS)
        self.values[node] = value
        return node

    def pin(self, value: Any) -> Any:
        """An axis, a slice or a list with numbers in place of the nodes that depend on these operands alone."""
        if type(value) in (tuple, list):
            return type(value)(map(self.pin, value))
        if type(value) is slice:
            return slice(*self.pin((value.start, value.stop, value.step)))
        if type(value) is not Node or value.ndim:
            return value
        leaves = [node for node in graph.topological([value]) if not node.args and node.op is not CONSTANT]
        if not all(leaf in self.values for leaf in leaves):
            return value
        self.pinned.update(leaves)
        (result,) = reference.evaluate([value], self.values)
        self.shaping.append(result.item() if value.weak else result[()])
        return self.shaping[-1]

    def operate(self, stem: str, *operands: Any) -> Any:
        """An operator, on any operands."""
        if all(type(value) in NUMBERS for value in operands):
            return calculate(stem, *operands)
        if not all(map(is_python_number, operands)):
            return OPERATORS[stem](*operands)
        if all(self._is_known_integer(value) for value in operands):
            return self._exactly(stem, operands)
        return as_python_number(OPERATORS[stem](*operands))

    def _exactly(self, stem: str, integers: tuple[Any, ...]) -> Any:
        """Kernels' integers wrap, so Python computes the result, which is then an input like the operands."""
        result = calculate(stem, *(self.values.get(value, value) for value in integers))
        name = f"{stem} {len(self.steps)}"  # which no operand can have
        self.steps.append((name, stem, *(x.attrs["name"] if type(x) is Node else x for x in integers)))
        if fits_input(result):
            return self.input(name, result)
        self.shaping.append(result)
        self.literals[name] = result
        return result

    def _is_known_integer(self, value: Any) -> bool:
        return isinstance(self.values.get(value) if type(value) is Node and value.op is INPUT else value, int)


def replay(steps: Steps, operands: Mapping[str, Any]) -> dict[str, Any] | None:
    """The results of the steps by name, or None if these operands need a graph of their own."""
    results: dict[str, Any] = {}
    for name, stem, *parts in steps:
        numbers = [results.get(part, operands.get(part)) if type(part) is str else part for part in parts]
        if not all(isinstance(number, int) for number in numbers):
            return None
        try:
            results[name] = calculate(stem, *numbers)
        except (ArithmeticError, ValueError):
            return None
    return results


def fits_input(value: Any) -> bool:
    """Whether this is a scalar that a kernel can be given when it runs."""
    if type(value) is int:
        return not is_large_integer(value)
    return type(value) in (float, complex) or isinstance(value, (np.number, np.bool_))
