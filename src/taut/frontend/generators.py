"""Methods of `np.random.Generator`. The generator's state is a variable of the program until that ends."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from taut.backend.draws import STATE_WORDS, distribution
from taut.dtypes import FLOAT64, INT64, DType
from taut.frontend import numbers, operators
from taut.frontend.objects import Objects
from taut.frontend.values import Array, Marker, Outside, Reference, Scalar, is_number
from taut.functions import Unsupported
from taut.graph import Node
from taut.ir import program as ir
from taut.runtime.routes import Attribute

STATE = Marker("the generator's state")
_MOVING_WORDS, _HALF = 3, 2**64


class _Loan:
    """A generator's words. Other threads wait for as long as an array over them lives."""

    def __init__(self, generator: Any) -> None:
        self._lock = generator.lock
        self._lock.acquire()
        state = generator.state
        (high, low), (more, less) = (divmod(state["state"][name], _HALF) for name in ("state", "inc"))
        self._words = np.array([low, high, state["has_uint32"] << 32 | state["uinteger"], less, more], np.uint64)
        self.__array_interface__ = self._words.__array_interface__

    def __del__(self) -> None:
        self._lock.release()


def _borrow(generator: Any) -> tuple[Any]:
    return (np.asarray(_Loan(generator)),)


def give_back(generator: Any, entry: tuple[Any, ...]) -> None:
    _, low, high, spare, less, more = entry
    state = {"state": high % _HALF * _HALF + low % _HALF, "inc": more % _HALF * _HALF + less % _HALF}
    generator.state = {"bit_generator": "PCG64", "state": state, "has_uint32": spare >> 32, "uinteger": spare % 2**32}


def borrowed(b: Objects, generator: Reference) -> tuple[Any, ...]:
    """The state's entry for a generator: the array that holds its lock, and its words."""
    storage = b.new_storage((STATE_WORDS,), INT64)
    b.emit(ir.Call(ir.Apply(_borrow, (b.given(generator.source),)), [storage.layout], b.exit_for_errors(), "", None))
    words = [b.variable(INT64) for _ in range(STATE_WORDS)]
    for position, word in enumerate(words):
        b.emit(ir.Load(word, storage.layout._replace(offset=position, shape=(), strides=())))
    entry = Array(storage, storage.layout), *(Scalar(int, word) for word in words)
    b.put(generator, STATE, entry)
    return entry


def _draw(b: Objects, generator: Reference, name: str, size: Any, dtype: DType, *operands: Node) -> Any:
    if distribution(name) is None or distribution("standard_normal") is None:
        raise Unsupported("this NumPy does not export its distributions")
    target: Node | ir.View = b.variable(dtype)
    if size is not None:
        shape = [b.facts.as_length(numbers.size(b, n)) for n in (size if type(size) in (tuple, list) else [size])]
        for length in shape:
            b.require(length)
            b.require(2 ** (56 // len(shape)), length)
        target = (storage := b.new_storage(tuple(shape), dtype)).layout
    loan, *words = b.get((generator, STATE))
    after = [b.variable(INT64) for _ in range(_MOVING_WORDS)]
    b.emit(ir.Draw(name, operands, tuple(map(b.node_for, words)), after, target, b.exit_for_errors()))
    b.put(generator, STATE, (loan, *(Scalar(int, word) for word in after), *words[_MOVING_WORDS:]))
    if isinstance(target, Node):
        return Scalar(float if dtype == FLOAT64 else int, target)
    return Array(storage, storage.layout)


def _parameter(b: Objects, value: Any, least: float | None = None) -> Node:
    """A finite number, which is above the least. NumPy itself deals with any other."""
    node = numbers.finite(b, numbers.real(b, value))
    if least is not None:
        b.check(b.apply("greater", node, least))
    return node


def _scaled(b: Objects, drawn: Any, scale: Node, shift: Node | None = None) -> Any:
    b.held.append(drawn)
    product = operators.apply(b, "mul", Scalar(float, scale), drawn)
    return product if shift is None else operators.apply(b, "add", Scalar(float, shift), product)


Draw = Callable[..., Any]


def _normal(b: Objects, draw: Draw, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    spread, centre = _parameter(b, scale, 0.0), _parameter(b, loc)
    return _scaled(b, draw("standard_normal", size, FLOAT64), spread, centre)


def _uniform(b: Objects, draw: Draw, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    start = _parameter(b, low)
    width = _parameter(b, Scalar(float, b.apply("subtract", _parameter(b, high), start)), 0.0)
    return _scaled(b, draw("standard_uniform", size, FLOAT64), width, start)


def _integers(b: Objects, draw: Draw, low: Any, high: Any = None, size: Any = None) -> Any:
    start, stop = (numbers.size(b, x) for x in ((0, low) if high is None else (low, high)))
    for gap in (start + 2**61, 2**61 - stop):
        b.require(gap)
    b.require(stop - start, 1)
    drawn = draw("bounded_uint64", size, INT64, *map(b.integer, (start, stop - start - 1, 0, 0)))
    return drawn if size is not None else numbers.integer(b, numbers.bounded(b, drawn.node, start, stop - 1), np.int64)


def _poisson(b: Objects, draw: Draw, lam: Any = 1.0, size: Any = None) -> Any:
    b.check(b.apply("less", rate := _parameter(b, lam, 0.0), 1e18))
    return draw("poisson", size, INT64, rate)


def _binomial(b: Objects, draw: Draw, n: Any, p: Any, size: Any = None) -> Any:
    b.require(trials := numbers.size(b, n))
    chance = _parameter(b, p)
    b.check(b.apply("logical_and", b.apply("greater_equal", chance, 0.0), b.apply("less_equal", chance, 1.0)))
    return draw("binomial", size, INT64, chance, b.integer(trials))


def _real(name: str, b: Objects, draw: Draw, size: Any, *positive: Any, anywhere: Sequence[Any] = ()) -> Any:
    return draw(name, size, FLOAT64, *(_parameter(b, x) for x in anywhere), *(_parameter(b, x, 0.0) for x in positive))


_METHODS: dict[str, Callable[..., Any]] = {
    "random": lambda b, draw, size=None: _real("standard_uniform", b, draw, size),
    "standard_normal": lambda b, draw, size=None: _real("standard_normal", b, draw, size),
    "standard_exponential": lambda b, draw, size=None: _real("standard_exponential", b, draw, size),
    "standard_gamma": lambda g, draw, shape, size=None: _real("standard_gamma", g, draw, size, shape),
    "standard_t": lambda b, draw, df, size=None: _real("standard_t", b, draw, size, df),
    "chisquare": lambda b, draw, df, size=None: _real("chisquare", b, draw, size, df),
    "exponential": lambda b, draw, scale=1.0, size=None: _real("exponential", b, draw, size, scale),
    "gamma": lambda b, draw, shape, scale=1.0, size=None: _real("gamma", b, draw, size, shape, scale),
    "beta": lambda g, draw, a, b, size=None: _real("beta", g, draw, size, a, b),
    "laplace": lambda b, draw, loc=0.0, scale=1.0, size=None: _real("laplace", b, draw, size, scale, anywhere=[loc]),
    "lognormal": lambda b, draw, mean=0.0, sigma=1.0, size=None: _real(
        "lognormal", b, draw, size, sigma, anywhere=[mean]
    ),
    "normal": _normal,
    "uniform": _uniform,
    "integers": _integers,
    "poisson": _poisson,
    "binomial": _binomial,
}


def call(b: Objects, name: str, owner: Reference, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    generator = b.read(Outside(Attribute(owner.source, "bit_generator")))
    if name not in _METHODS or generator.kind is not np.random.PCG64 or b.is_graph:
        raise Unsupported(f"it calls {name} of a {generator.kind.__name__} generator")
    try:
        bound = inspect.signature(_METHODS[name]).bind(b, partial(_draw, b, generator), *args, **kwargs)
    except TypeError:
        raise Unsupported(f"it calls {name} with these arguments") from None
    values = dict(bound.arguments)
    for key in list(values)[2:]:
        value = values[key] = b.number(numbers.narrowed(b, operators.operand(b, values[key])))
        if not (key == "size" or value is None or is_number(value)):
            raise Unsupported(f"it calls {name} with arrays for parameters")
    return _METHODS[name](**values)
