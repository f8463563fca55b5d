"""`np.random.rand` and its kin inside loops, on a copy of the Mersenne Twister's state.

The program's own variables count the words that it has used. The copy may have run ahead of those when the program
takes an exit, and then the original is advanced by that count instead.
"""

from __future__ import annotations

import ctypes
import inspect
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from taut.backend.draws import STATE_WORDS, TWISTER_BYTES, TWISTER_PREFIX
from taut.dtypes import FLOAT64
from taut.frontend import generators, numbers
from taut.frontend.generators import Draw, Stream
from taut.frontend.objects import Objects
from taut.frontend.values import Array, Outside, Reference, is_number
from taut.functions import Unsupported
from taut.runtime.routes import Attribute

_WORD = 8
_SPARE_AT = 10 * _WORD  # in a RandomState: whether it has a spare normal draw, and then that


def _spare(state: Any) -> Any:
    return (ctypes.c_int64 * 2).from_address(id(state) + _SPARE_AT)


def _twister(bit_generator: Any) -> int:
    return bit_generator.ctypes.state_address  # type: ignore[no-any-return]


@cache
def _layout_is_known() -> bool:
    state = np.random.RandomState(0)
    state.standard_normal()
    _, key, position, has_spare, spare = state.get_state()
    words = np.frombuffer(ctypes.string_at(_twister(state._bit_generator), TWISTER_BYTES), np.uint32)
    return words.tolist() == [*key, position] and list(_spare(state)) == [has_spare, np.float64(spare).view(np.int64)]


def _borrow(state: Any) -> Any:
    """Returns the words to lend: the variables, then how many words the copy has given, and then the copy."""
    words = np.zeros(STATE_WORDS + 2 + TWISTER_BYTES // _WORD, np.int64)
    (has_spare, words[2]), address = _spare(state), words.__array_interface__["data"][0] + STATE_WORDS * _WORD
    words[1], words[3] = has_spare & 1, address
    ctypes.memmove(address + _WORD, _twister(state._bit_generator), TWISTER_BYTES)
    return words


def _give_back(state: Any, entry: tuple[Any, ...]) -> None:
    _, count, has_spare, spare, address, _ = entry
    own, source = _twister(state._bit_generator), address + _WORD
    if count != ctypes.c_int64.from_address(address).value:
        ctypes.memmove(source := _twister(other := np.random.MT19937(0)), own, TWISTER_BYTES)
        other.random_raw(count, output=False)
    ctypes.memmove(own, source, TWISTER_BYTES)
    _spare(state)[:] = has_spare, spare


TWISTER = Stream(lambda state: state._bit_generator.lock, _borrow, _give_back, TWISTER_PREFIX)


def _randint(ctx: Objects, draw: Draw, low: Any, high: Any = None, size: Any = None) -> Any:
    start, stop = (numbers.size(ctx, x) for x in ((0, low) if high is None else (low, high)))
    ctx.require(2**32 + start, stop)
    drawn = generators.METHODS["integers"](ctx, draw, low, high, size)
    return drawn if size is not None else numbers.integer(ctx, numbers.size(ctx, drawn))


def _choice(ctx: Objects, draw: Draw, a: Any, size: Any = None, *, p: Any = None) -> Any:
    ctx.require(2**32, a.view.shape[0] if type(a) is Array and a.ndim else numbers.size(ctx, a))
    return generators.choice(ctx, draw, a, size, p=p)


def _exponential(ctx: Objects, draw: Draw, scale: Any = 1.0, size: Any = None) -> Any:
    factor = generators.parameter(ctx, scale, 0.0)
    return generators.scaled(ctx, draw("standard_exponential", size, FLOAT64), factor)


_SHARED = ("random", "standard_normal", "standard_exponential", "normal", "uniform")
_METHODS: dict[str, Callable[..., Any]] = {
    **{name: generators.METHODS[name] for name in _SHARED},
    "random_sample": generators.METHODS["random"],
    "rand": lambda ctx, draw, *shape: draw("standard_uniform", shape or None, FLOAT64),
    "randn": lambda ctx, draw, *shape: draw("standard_normal", shape or None, FLOAT64),
    "exponential": _exponential,
    "randint": _randint,
    "choice": _choice,
    "permutation": generators.permutation,
    "shuffle": generators.shuffle,
}


def method_name(ctx: Objects, function: Any, owner: Any) -> str | None:
    """Returns the name of a RandomState's method, or None for any other function."""
    if type(owner) is not Reference or owner.kind.__module__ != "numpy.random.mtrand":
        return None
    if type(function) is Reference:
        ctx.guard(function.source, "is", found := ctx.example(function.source))
        return name if found is vars(owner.kind).get(name := getattr(found, "__name__", "")) else None
    return function if type(function) is str else None


def call(ctx: Objects, name: str, owner: Reference, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    source = ctx.read(Outside(Attribute(owner.source, "_bit_generator")))
    if name not in _METHODS or source.kind is not np.random.MT19937 or ctx.is_graph or not _layout_is_known():
        raise Unsupported(f"it calls np.random.{name}; more of a Generator's methods compile")
    args, kwargs = generators.operands(ctx, args, kwargs)
    try:
        bound = inspect.signature(_METHODS[name]).bind(
            ctx, partial(generators.draw, ctx, TWISTER, owner), *args, **kwargs
        )
    except TypeError:
        raise Unsupported(f"it calls np.random.{name} with these arguments") from None
    parameters = [x for key, x in list(bound.arguments.items())[2:] if key not in ("size", "shape", "a", "p", "x")]
    if not all(x is None or is_number(x) for x in parameters):
        raise Unsupported(f"it calls np.random.{name} with arrays")
    ctx.claim(source, owner)
    return _METHODS[name](*bound.args, **bound.kwargs)
