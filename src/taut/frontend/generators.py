"""Methods of `np.random.Generator`. The generator's state is a variable of the program until that ends."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from taut import graph
from taut.backend.draws import STATE_WORDS, distribution
from taut.dtypes import FLOAT64, INT64, DType
from taut.frontend import indexing, library, numbers, operators, routines, selections, strides, writes
from taut.frontend.loop_prelude import weighted_position, weighted_positions
from taut.frontend.objects import Objects
from taut.frontend.operands import defined
from taut.frontend.structures import leaves, mapped
from taut.frontend.values import Array, Outside, Reference, Scalar, is_constant, is_number, type_of
from taut.functions import Unsupported
from taut.graph import Node, Shape
from taut.graph.sizes import broadcast_shapes
from taut.ir import program as ir
from taut.runtime.routes import Attribute

_MOVING_WORDS, _HALF = 3, 2**64
_BORROWING = 20  # microseconds


class Stream(NamedTuple):
    """A kind of generator. It is also the name of the state's entry for one."""

    lock: Callable[[Any], Any]
    words: Callable[[Any], Any]
    give_back: Callable[[Any, tuple[Any, ...]], None]
    prefix: str = ""  # of its distributions' names


def _words_of(generator: Any) -> Any:
    state = generator.state
    (high, low), (more, less) = (divmod(state["state"][name], _HALF) for name in ("state", "inc"))
    return np.array([low, high, state["has_uint32"] << 32 | state["uinteger"], less, more], np.uint64)


class _Loan:
    """A loan of a generator's words. Other threads wait for as long as an array over them lives."""

    def __init__(self, stream: Stream, generator: Any) -> None:
        self._lock = stream.lock(generator)
        self._lock.acquire()
        self._words = stream.words(generator)
        self.__array_interface__ = self._words.__array_interface__

    def __del__(self) -> None:
        self._lock.release()


def _borrow(stream: Stream, generator: Any) -> tuple[Any]:
    return (np.asarray(_Loan(stream, generator))[:STATE_WORDS],)


def _give_back(generator: Any, entry: tuple[Any, ...]) -> None:
    _, low, high, spare, less, more = entry
    state = {"state": high % _HALF * _HALF + low % _HALF, "inc": more % _HALF * _HALF + less % _HALF}
    generator.state = {"bit_generator": "PCG64", "state": state, "has_uint32": spare >> 32, "uinteger": spare % 2**32}


STATE = Stream(lambda generator: generator.lock, _words_of, _give_back)


def borrowed(ctx: Objects, stream: Stream, generator: Reference) -> tuple[Any, ...]:
    """Returns the state's entry for a generator: the array that holds its lock, and its words."""
    storage = ctx.new_storage((STATE_WORDS,), INT64)
    call = ir.Apply(_borrow, (ir.Held(stream), ctx.given(generator.source)))
    ctx.emit(ir.Call(call, [storage.layout], ctx.exit_for_errors(), "", None))
    words = [ctx.variable(INT64) for _ in range(STATE_WORDS)]
    for position, word in enumerate(words):
        ctx.emit(ir.Load(word, storage.layout._replace(offset=position, shape=(), strides=())))
    entry = Array(storage, storage.layout), *(Scalar(int, word) for word in words)
    ctx.put(generator, stream, entry)
    ctx.overhead = _BORROWING
    return entry


def _shape(ctx: Objects, size: Any) -> Shape:
    shape = [ctx.facts.as_length(numbers.size(ctx, n)) for n in (size if type(size) in (tuple, list) else [size])]
    for length in shape:
        ctx.require(length)
        ctx.require(2 ** (56 // len(shape)), length)
    return tuple(shape)


def draw(
    ctx: Objects, stream: Stream, generator: Reference, name: str, size: Any, dtype: DType, *operands: Node
) -> Any:
    """Emits a draw of one number or of an array, and advances the generator's words."""
    if stream is STATE and name != "permutation" and not (distribution(name) and distribution("standard_normal")):
        raise Unsupported("this NumPy does not export its distributions")
    target: Node | ir.View = ctx.variable(dtype)
    if size is not None:
        target = (storage := ctx.new_storage(_shape(ctx, size), dtype)).layout
    loan, *words = ctx.get((generator, stream))
    after = [ctx.variable(INT64) for _ in range(_MOVING_WORDS)]
    ctx.emit(
        ir.Draw(
            stream.prefix + name, operands, tuple(map(ctx.scalar_node, words)), after, target, ctx.exit_for_errors()
        )
    )
    ctx.put(generator, stream, (loan, *(Scalar(int, word) for word in after), *words[_MOVING_WORDS:]))
    if isinstance(target, Node):
        return Scalar(float if dtype == FLOAT64 else int, target)
    return Array(storage, storage.layout)


def parameter(ctx: Objects, value: Any, least: float | None = None) -> Node:
    """Checks that a number is finite and above the least. NumPy itself deals with any other."""
    node = numbers.finite(ctx, numbers.real(ctx, value))
    if least is not None:
        ctx.check(ctx.apply("greater", node, least))
    return node


def scaled(ctx: Objects, drawn: Any, scale: Node, shift: Node | None = None) -> Any:
    ctx.held.append(drawn)
    product = operators.apply(ctx, "mul", Scalar(float, scale), drawn)
    return product if shift is None else operators.apply(ctx, "add", Scalar(float, shift), product)


Draw = Callable[..., Any]


def _normal(ctx: Objects, draw: Draw, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    spread, centre = parameter(ctx, scale, 0.0), parameter(ctx, loc)
    return scaled(ctx, draw("standard_normal", size, FLOAT64), spread, centre)


def _uniform(ctx: Objects, draw: Draw, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    start = parameter(ctx, low)
    width = parameter(ctx, Scalar(float, ctx.apply("subtract", parameter(ctx, high), start)), 0.0)
    return scaled(ctx, draw("standard_uniform", size, FLOAT64), width, start)


def _integers(ctx: Objects, draw: Draw, low: Any, high: Any = None, size: Any = None) -> Any:
    start, stop = (numbers.size(ctx, x) for x in ((0, low) if high is None else (low, high)))
    for gap in (start + 2**61, 2**61 - stop):
        ctx.require(gap)
    ctx.require(stop - start, 1)
    drawn = draw("bounded_uint64", size, INT64, *map(ctx.integer, (start, stop - start - 1, 0, 0)))
    return (
        drawn if size is not None else numbers.integer(ctx, numbers.bounded(ctx, drawn.node, start, stop - 1), np.int64)
    )


def _poisson(ctx: Objects, draw: Draw, lam: Any = 1.0, size: Any = None) -> Any:
    ctx.check(ctx.apply("less", rate := parameter(ctx, lam, 0.0), 1e18))
    return draw("poisson", size, INT64, rate)


def _binomial(ctx: Objects, draw: Draw, n: Any, p: Any, size: Any = None) -> Any:
    ctx.require(trials := numbers.size(ctx, n))
    chance = parameter(ctx, p)
    ctx.check(ctx.apply("logical_and", ctx.apply("greater_equal", chance, 0.0), ctx.apply("less_equal", chance, 1.0)))
    return draw("binomial", size, INT64, chance, ctx.integer(trials))


def _real(name: str, ctx: Objects, draw: Draw, size: Any, *positive: Any, anywhere: Sequence[Any] = ()) -> Any:
    return draw(
        name, size, FLOAT64, *(parameter(ctx, x) for x in anywhere), *(parameter(ctx, x, 0.0) for x in positive)
    )


METHODS: dict[str, Callable[..., Any]] = {
    "random": lambda ctx, draw, size=None: _real("standard_uniform", ctx, draw, size),
    "standard_normal": lambda ctx, draw, size=None: _real("standard_normal", ctx, draw, size),
    "standard_exponential": lambda ctx, draw, size=None: _real("standard_exponential", ctx, draw, size),
    "standard_gamma": lambda ctx, draw, shape, size=None: _real("standard_gamma", ctx, draw, size, shape),
    "standard_t": lambda ctx, draw, df, size=None: _real("standard_t", ctx, draw, size, df),
    "chisquare": lambda ctx, draw, df, size=None: _real("chisquare", ctx, draw, size, df),
    "exponential": lambda ctx, draw, scale=1.0, size=None: _real("exponential", ctx, draw, size, scale),
    "gamma": lambda ctx, draw, shape, scale=1.0, size=None: _real("gamma", ctx, draw, size, shape, scale),
    "beta": lambda ctx, draw, a, b, size=None: _real("beta", ctx, draw, size, a, b),
    "laplace": lambda ctx, draw, loc=0.0, scale=1.0, size=None: _real(
        "laplace", ctx, draw, size, scale, anywhere=[loc]
    ),
    "lognormal": lambda ctx, draw, mean=0.0, sigma=1.0, size=None: _real(
        "lognormal", ctx, draw, size, sigma, anywhere=[mean]
    ),
    "normal": _normal,
    "uniform": _uniform,
    "integers": _integers,
    "poisson": _poisson,
    "binomial": _binomial,
}


_SPARE_GENERATORS = threading.local()
_WHOLE = "binomial geometric hypergeometric integers logseries multinomial negative_binomial poisson zipf"
_REAL = """beta chisquare dirichlet exponential f gamma gumbel laplace logistic lognormal multivariate_normal
noncentral_chisquare noncentral_f normal pareto power random rayleigh standard_cauchy standard_exponential
standard_gamma standard_normal standard_t triangular uniform vonmises wald weibull"""
_OF_VECTORS = ("dirichlet", "multinomial", "multivariate_normal")
_PICKING = ("choice", "permutation", "permuted")


def _drawn(name: str, keywords: tuple[str, ...], entry: tuple[int, ...], *values: Any) -> tuple[Any, Any]:
    """Calls NumPy's method on a spare generator that has these words. It returns the result and the new words."""
    if (generator := getattr(_SPARE_GENERATORS, "own", None)) is None:
        generator = _SPARE_GENERATORS.own = np.random.Generator(np.random.PCG64(0))
    _give_back(generator.bit_generator, (None, *entry))
    return library.applied(getattr(generator, name), keywords, *values), _words_of(generator.bit_generator).view(INT64)


def _result_of(name: str, given: dict[str, Any]) -> tuple[int, DType, bool]:
    """Returns the rank and the dtype of what a method gives, and whether a scalar would be Python's."""
    size, dtype = given.pop("size", None), given.pop("dtype", None)
    ranks = [x.ndim if type(x) is Array else int(type(x) in (list, tuple)) for x in given.values()]
    rank = None if size is None else len(size) if type(size) in (tuple, list) else 1
    if "out" in given or "axis" in given or not is_constant(dtype) or (rank == 0 and size is not None):
        raise Unsupported(f"it calls {name} with these arguments")
    if name in _PICKING:
        source = next(iter(given.values()), None)
        if not (numbers.is_integer(source) or (type(source) is Array and source.ndim == 1)):
            raise Unsupported(f"it calls {name} on something other than a count or a vector")
        return int(name != "choice") if rank is None else rank, getattr(source, "dtype", INT64), not ranks[0]
    found = np.dtype(dtype or (INT64 if name in _WHOLE.split() else FLOAT64))
    if name in _OF_VECTORS:
        return (rank or 0) + 1, found, False
    return max(ranks, default=0) if rank is None else rank, found, name != "integers"


def _in_numpy(ctx: Objects, name: str, generator: Reference, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Reads a method as one library call."""
    try:
        given = inspect.signature(getattr(np.random.Generator, name)).bind(None, *args, **kwargs).arguments
    except (TypeError, ValueError):
        raise Unsupported(f"it calls {name} with these arguments") from None
    rank, dtype, is_pythons = _result_of(name, dict(list(given.items())[1:]))
    if not rank and "dtype" in given:
        raise Unsupported(f"it calls {name} with these arguments")
    ctx.settle(leaves((args, kwargs)))
    loan, *words = ctx.get((generator, STATE))
    operands = [library.boxed(ctx, x) for x in (tuple(words), *args, *kwargs.values())]
    shape: Sequence[Any] = (None,) * rank
    if (size := given.get("size")) is not None and name not in _OF_VECTORS:
        shape = _shape(ctx, size)
    results = [(shape, dtype, range(rank)), ((STATE_WORDS,), INT64, (0,))]
    drawn, after = library.emit(ctx, name, partial(_drawn, name, tuple(kwargs)), operands, results)
    ctx.held.append(drawn)
    moved = [indexing.getitem(ctx, after, k) for k in range(_MOVING_WORDS)]
    ctx.put(generator, STATE, (loan, *(Scalar(int, word.node) for word in moved), *words[_MOVING_WORDS:]))
    return drawn if rank else Scalar(type(dtype.type(0).item()) if is_pythons else dtype.type, ctx.load(drawn))


def choice(ctx: Objects, draw: Draw, a: Any, size: Any = None, *, p: Any = None) -> Any:
    is_vector = type(a) is Array and a.ndim == 1
    count = operators.length(ctx, a) if is_vector else numbers.integer(ctx, numbers.size(ctx, a))
    if p is None:
        positions = _integers(ctx, draw, count, None, size)
    else:
        ctx.held.append(weights := operators.numpy_call(ctx, routines.of_numpy(np.asarray), [p], {}))
        function = weighted_position if size is None else weighted_positions
        positions = ctx.call_prelude(function, [count, weights, draw("standard_uniform", size, FLOAT64)])
    ctx.held.append(positions)
    if is_vector:
        return indexing.getitem(ctx, a, positions)
    return positions if size is not None else numbers.integer(ctx, numbers.size(ctx, positions))


def permutation(ctx: Objects, draw: Draw, x: Any, /) -> Any:
    is_array = type(x) is Array and x.ndim > 0
    if not is_array and type_of(x) not in (int, np.int64):
        raise Unsupported("it calls permutation on something other than a count or an array")
    count = x.view.shape[0] if is_array else numbers.size(ctx, x)
    ctx.require(2**32, count)
    ctx.held.append(order := draw("permutation", numbers.integer(ctx, count), INT64))
    return indexing.getitem(ctx, x, order) if is_array else order


def shuffle(ctx: Objects, draw: Draw, x: Any, /) -> None:
    if type(x) is not Array or not x.ndim:
        raise Unsupported("it shuffles something other than an array")
    for length in x.view.shape[1:]:  # a Generator draws nothing for empty rows
        ctx.require(length, 1)
    writes.assign(ctx, x, permutation(ctx, draw, x))


def _normal_of_arrays(ctx: Objects, draw: Draw, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    """Reads `normal` with arrays for parameters as standard draws, which a kernel then scales."""
    centre, spread = (operators.numpy_call(ctx, routines.of_numpy(np.asarray), [x, float], {}) for x in (loc, scale))
    ctx.held += [centre, spread]
    shapes = [strides.stand_in(ctx.facts, x.view).shape for x in (centre, spread)]
    shapes += [] if size is None else [tuple(map(ctx.facts.shown, _shape(ctx, size)))]
    shape = defined(broadcast_shapes, "normal", *shapes)
    if (
        not shape
        or (size is not None and shape != shapes[-1])
        or not all(map(strides.is_dense, (centre.view, spread.view)))
    ):
        return NotImplemented
    is_negative = graph.apply("signbit", ctx.node_of(spread))
    ctx.check(ctx.apply("logical_not", ctx.load_alone(graph.reduce("any", is_negative))))
    lengths = tuple(numbers.integer(ctx, ctx.facts.polynomial(n)) for n in shape)
    ctx.held.append(drawn := draw("standard_normal", lengths, FLOAT64))
    return operators.apply(ctx, "add", centre, operators.apply(ctx, "mul", spread, drawn))


def operands(ctx: Objects, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    given = selections.materialised(ctx, operators.call_operands(ctx, args, kwargs))
    ctx.held += leaves(given)
    return mapped(lambda x: ctx.number(numbers.narrowed(ctx, x)), given)


def call(ctx: Objects, name: str, owner: Reference, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    generator = ctx.read(Outside(Attribute(owner.source, "bit_generator")))
    is_known = name in (*_WHOLE.split(), *_REAL.split(), *_PICKING, "shuffle")
    if not is_known or generator.kind is not np.random.PCG64 or ctx.is_graph:
        raise Unsupported(f"it calls {name} of a {generator.kind.__name__} generator")
    args, kwargs = operands(ctx, args, kwargs)
    if name in _PICKING and args and type(args[0]) in (list, tuple) and all(map(is_number, args[0])):
        ctx.held += (args := (operators.numpy_call(ctx, routines.of_numpy(np.array), args[:1], {}), *args[1:]))
    drawing = partial(draw, ctx, STATE, generator)
    if name == "shuffle" and (kwargs or len(args) != 1):
        raise Unsupported("it calls shuffle with these arguments")
    if name == "shuffle" or (name == "permutation" and len(args) == 1 and not kwargs):
        return (shuffle if name == "shuffle" else permutation)(ctx, drawing, *args)
    try:
        bound = inspect.signature((METHODS | {"choice": choice})[name]).bind(ctx, drawing, *args, **kwargs).arguments
    except (KeyError, TypeError):
        return _in_numpy(ctx, name, generator, args, kwargs)
    parameters = [x for key, x in list(bound.items())[2:] if key != "size" and x is not None]
    is_plain = bound.get("p") is None or (ctx.depth > 0 and not ctx.is_deriving)
    if name == "choice" and is_plain and (numbers.is_integer(parameters[0]) or getattr(parameters[0], "ndim", 0) == 1):
        return choice(**bound)
    if name != "choice" and all(map(is_number, parameters)):
        return METHODS[name](**bound)
    is_real = all(is_number(x) or (type(x) is Array and x.dtype.kind in "if") for x in parameters)
    found = _normal_of_arrays(**bound) if name == "normal" and is_real else NotImplemented
    return _in_numpy(ctx, name, generator, args, kwargs) if found is NotImplemented else found
