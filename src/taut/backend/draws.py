"""Draws from NumPy's default generator, PCG64, and from its older one, that give its very numbers.

The commonest ones are written inline. The others call NumPy's own distributions, which take any source of bits.
"""

import ctypes
from collections.abc import Sequence
from functools import cache

import numpy as np

from taut.backend import libm
from taut.codegen.floats import sqrt
from taut.codegen.function import Function, Module
from taut.codegen.ir import BOOL, F64, I32, I64, PTR, U64, Type, Value
from taut.codegen.machine_code import LLVM_LOCK
from taut.codegen.target import host
from taut.runtime.native.records import WORD, get, put
from taut.runtime.native.system import call_at, compile_for_good, keep_for_good

_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645
_MAGNITUDES = 2**52
_BINOMIAL_BYTES = 256
# The state's words: the two halves of the state, a spare 32 bits under a flag, and the two halves of the increment.
_SPARE, STATE_WORDS = 2, 5
# Those of a Mersenne Twister: the words used, whether there is a spare normal draw, that draw, and its copy's address.
_TWISTER, TWISTER_PREFIX, TWISTER_BYTES = 3, "twister.", 625 * 4


@cache
def distribution(name: str) -> int | None:
    """The address of a function of NumPy's C interface for random numbers."""
    library = ctypes.CDLL(np.random._generator.__file__)
    return ctypes.cast(getattr(library, f"random_{name}", 0), ctypes.c_void_p).value


def _next_bits(f: Function, state: Value) -> Value:
    def wide(text: str) -> str:
        return f.effect(text, I64).text

    def joined(position: int) -> str:
        low, high = (wide(f"zext {f.load(state + WORD * (position + k), I64)} to i128") for k in range(2))
        return wide(f"or i128 {wide(f'shl i128 {high}, 64')}, {low}")

    stepped = wide(f"add i128 {wide(f'mul i128 {joined(0)}, {_MULTIPLIER}')}, {joined(_SPARE + 1)}")
    low, high = (f.effect(f"trunc i128 {x} to i64", U64) for x in (stepped, wide(f"lshr i128 {stepped}, 64")))
    put(state, 0, low)
    put(state, 1, high)
    return f.call("llvm.fshr.i64", U64, low ^ high, low ^ high, high >> 58)


def _next_uniform(f: Function, state: Value) -> Value:
    return (_next_bits(f, state) >> 11).to(I64).to(F64) * 2.0**-53


def _next_half(f: Function, state: Value) -> Value:
    """Draws 32 bits. Each step of the generator gives two such halves, and the second waits in the state."""
    word = f.variable(f.load(state + WORD * _SPARE, U64))
    with f.choose((word.value >> 32).ne(0)) as choice:
        put(state, _SPARE, word.value & 2**32 - 1)
        choice.otherwise()
        word.set(_next_bits(f, state))
        put(state, _SPARE, word.value >> 32 | 2**32)
    return f.final(word) & 2**32 - 1


def _next_bounded(f: Function, state: Value, operands: Sequence[Value]) -> Value:
    """Draws an integer by Lemire's method. NumPy takes over for a wide range, or where a draw might be rejected."""
    before, (start, reach) = [f.load(state + WORD * k, I64) for k in range(_SPARE + 1)], operands[:2]
    count = (reach + 1).to(U64)
    scaled = _next_half(f, state) * count
    value = f.variable(start + (scaled >> 32).to(I64))
    with f.when(((scaled & 2**32 - 1) < count) | reach.eq(0), rare=True):
        for position, word in enumerate(before):
            put(state, position, word)
        value.set(_by_numpy(f, "bounded_uint64", state, I64, operands))
    return f.final(value)


@cache
def _sources() -> list[int]:
    """Compile the functions of NumPy's `bitgen_t` for PCG64, and list them in its order."""
    module = Module(host())
    f = module.function("bits", U64, [PTR])
    f.ret(_next_bits(f, f.parameters[0]))
    f = module.function("uniform", F64, [PTR])
    f.ret(_next_uniform(f, f.parameters[0]))
    f = module.function("half", I32, [PTR])
    f.ret(_next_half(f, f.parameters[0]).to(I32))
    addresses = compile_for_good(module, level=1)
    return [addresses[name] for name in ("bits", "half", "uniform", "bits")]


@cache
def _ziggurat() -> int:
    """Give the address of a table with each layer's width, and then its limit, below which a normal draw is a product.

    Both are found by probing NumPy's sampler. Two threads may each make the table, so neither copy is ever freed.
    """
    given: list[int] = []
    asked: list[None] = []
    bits = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_void_p)(lambda _: given.pop() if given else 2)
    uniform = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p)(lambda _: asked.append(None) or 2**-20)  # type: ignore[func-returns-value]
    source = (ctypes.c_void_p * 5)(0, *(ctypes.cast(x, ctypes.c_void_p) for x in (bits, bits, uniform, bits)))
    normal = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p)(distribution("standard_normal") or 0)

    def drawn(layer: int, magnitude: int) -> float:
        asked.clear()
        given.append(magnitude << 9 | layer)
        return 0.0 if (value := normal(source)) and asked else float(value)

    widths = [drawn(layer, 1) for layer in range(256)]
    limits = [int(_MAGNITUDES * widths[k - 1] / width * (1 - 1e-9)) if width else 0 for k, width in enumerate(widths)]
    checked = [n if 0 < n < _MAGNITUDES and drawn(k, n) == n * widths[k] else 0 for k, n in enumerate(limits)]
    keep_for_good(table := np.concatenate([np.array(widths), np.array(checked, np.int64).view(np.float64)]))
    return int(table.ctypes.data)


def _by_numpy(f: Function, name: str, state: Value, result: Type, operands: Sequence[Value]) -> Value:
    """Call NumPy's distribution on a copy of the state, so that the state itself can stay in registers."""
    with LLVM_LOCK:
        functions = _sources()
    copy, source = f.stack(WORD * STATE_WORDS), f.stack(WORD * (1 + len(functions)))
    for position in range(STATE_WORDS):
        put(copy, position, f.load(state + WORD * position, I64))
    put(source, 0, copy)
    for position, address in enumerate(functions, 1):
        put(source, position, address)
    if name == "binomial":  # which takes a cache of its setup, here an empty one
        operands = [*operands, setup := f.stack(_BINOMIAL_BYTES)]
        put(setup, 0, 0)
    value = call_at(f, distribution(name) or 0, result, source, *operands)
    for position in range(_SPARE + 1):
        put(state, position, f.load(copy + WORD * position, I64))
    return value


@cache
def _twister_functions() -> list[int]:
    interface = np.random.MT19937(0).ctypes
    return [ctypes.cast(x, ctypes.c_void_p).value or 0 for x in (interface.next_uint32, interface.next_double)]


def _twisted(f: Function, state: Value, result: Type) -> Value:
    """Draw 32 bits from the Mersenne Twister, or a uniform float, which takes two such words."""
    words, copy = 1 + (result == F64), get(state, _TWISTER)
    put(state, 0, count := f.load(state, I64) + words)
    put(copy, 0, count)
    return call_at(f, _twister_functions()[words - 1], result, copy + WORD)


def _mask_for(f: Function, reach: Value) -> Value:
    """Give the fewest low bits that cover a positive number."""
    return (f.constant(-1).to(U64) >> f.call("llvm.ctlz.i64", U64, reach, f.constant(True, BOOL))).to(I64)


def _from_twister(f: Function, name: str, state: Value, operands: Sequence[Value]) -> Value:
    """Draw as RandomState does, whose stream NumPy has promised never to change."""
    if name == "standard_uniform":
        return _twisted(f, state, F64)
    if name == "standard_exponential":
        return -libm.apply("log", 1.0 - _twisted(f, state, F64))
    if name == "bounded_uint64":
        start, reach = operands[:2]
        drawn = f.variable(f.constant(0))
        with f.when(reach > 0), f.loop() as rejecting:
            drawn.set(_twisted(f, state, I32).to(I64) & _mask_for(f, reach))
            rejecting.leave(drawn.value <= reach)
        return start + f.final(drawn)
    value, has_spare = f.variable(f.load(state + 2 * WORD, F64)), f.load(state + WORD, I64)
    put(state, 1, has_spare ^ 1)
    put(state, 2, 0)
    with f.when(has_spare.eq(0)), f.loop() as rejecting:  # the polar method gives two at once
        x, y = (_twisted(f, state, F64) * 2.0 - 1.0 for _ in range(2))
        square = x * x + y * y
        rejecting.repeat((square >= 1.0) | square.eq(0.0))
        scale = sqrt(libm.apply("log", square) * -2.0 / square)
        f.store(state + 2 * WORD, scale * x)
        value.set(scale * y)
        rejecting.leave()
    return f.final(value)


def permute(f: Function, name: str, state: Value, order: Value, count: Value) -> None:
    """Fill `order` with the numbers below a count of at most 2**32, as NumPy's `shuffle` would leave them."""
    with f.count(0, count) as index:
        f.store(order.offset(index, I64), index)
    last = f.variable(count - 1)
    with f.when(count > 1), f.loop() as shuffling:
        bits = _twisted(f, state, I32) if name.startswith(TWISTER_PREFIX) else _next_half(f, state)
        drawn = bits.to(I64) & _mask_for(f, place := last.value)
        is_taken = drawn <= place  # a rejected draw swaps an element with itself, since a branch would be guessed wrong
        here, there = (order.offset(x, I64) for x in (place, is_taken.select(drawn, place)))
        values = f.load(here, I64), f.load(there, I64)
        f.store(here, values[1])
        f.store(there, values[0])
        last.set(place - is_taken.to(I64))
        shuffling.repeat(last.value > 0)
        shuffling.leave()


def draw(f: Function, name: str, state: Value, result: Type, operands: Sequence[Value]) -> Value:
    """Draw one number from a distribution. `state` is the address of the generator's words, which advance."""
    if name.startswith(TWISTER_PREFIX):
        return _from_twister(f, name.removeprefix(TWISTER_PREFIX), state, operands)
    if name == "standard_uniform":
        return _next_uniform(f, state)
    if name == "bounded_uint64":
        return _next_bounded(f, state, operands)
    if name != "standard_normal":
        return _by_numpy(f, name, state, result, operands)
    before, table = [f.load(state + WORD * k, I64) for k in range(2)], f.constant(_ziggurat(), PTR)
    bits = _next_bits(f, state)
    layer, magnitude = (bits & 255).to(I64), (bits >> 9 & _MAGNITUDES - 1).to(I64)
    size = magnitude.to(F64) * f.load(table.offset(layer, F64), F64)
    value = f.variable((size.bitcast(U64) | bits >> 8 << 63).bitcast(F64))
    with f.when(magnitude >= get(table, layer + 256).to(I64), rare=True):
        for position, word in enumerate(before):
            put(state, position, word)
        value.set(_by_numpy(f, name, state, F64, ()))
    return value.value
