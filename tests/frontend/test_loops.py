"""Loops, scalars, random draws and lists, against the undecorated function."""

import copy
import math
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from frontend.checking import agrees, assert_same, runs_body

import taut
from taut.frontend import regions

X = np.random.default_rng(0).standard_normal(100)
CODES = np.random.default_rng(1).integers(0, 4, 70)
ENDLESS = 10**10  # iterations that no test waits for

exactly = partial(agrees, rtol=0)


def failure_of(function, *args):
    """The exception, its line, and the arguments as it leaves them."""
    args = copy.deepcopy(args)
    with pytest.raises((ArithmeticError, AssertionError, IndexError, ValueError)) as caught:
        function(*args)
    return caught.type, str(caught.value), caught.traceback[-1].lineno, args


def longest_common(a, b):
    table = np.zeros((len(a) + 1, len(b) + 1), np.int32)
    for i in range(len(a)):
        for j in range(len(b)):
            table[i + 1, j + 1] = table[i, j] + 1 if a[i] == b[j] else max(table[i, j + 1], table[i + 1, j])
    return table


def insertion_sort(x):
    for i in range(1, len(x)):
        j = i
        while j > 0 and x[j - 1] > x[j]:
            x[j - 1], x[j] = x[j], x[j - 1]
            j -= 1


def weighted(x, y):
    total = 0.0
    for i, (a, b) in enumerate(zip(x, reversed(y), strict=False), 1):
        if b == 0:
            continue
        total += math.exp(a) * math.sqrt(b) / i
    return total


def diffuse(u, steps):
    for _ in range(steps):
        u[1:-1] += 0.25 * (u[2:] - 2 * u[1:-1] + u[:-2])
    return u


def escape_time(c):
    z, count = 0j, 0
    while z.real * z.real + z.imag * z.imag < 4:
        z, count = z * z + c, count + 1
    return count, z


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (longest_common, (CODES, CODES[::-2])),
        (insertion_sort, (X,)),
        (insertion_sort, (X.astype(np.float32)[::-3],)),
        (weighted, (X, CODES)),
        (diffuse, (X, 1000)),
        (escape_time, (0.26 + 0j,)),
    ],
)
def test_a_loop_compiles_whole(function, args):
    assert not runs_body(exactly(function, *args), *copy.deepcopy(args))


def test_a_loop_sees_its_writes_through_an_argument_that_overlaps():
    def carry(source, target):
        for i in range(len(source)):
            target[i] = source[i] + 1

    fused, ours, theirs = taut.fuse(carry), X.copy(), X.copy()
    fused(X[:-1], np.empty(99))
    fused(ours[:-1], ours[1:])
    carry(theirs[:-1], theirs[1:])
    assert_same(ours, theirs, 0)


def first_above_with_for(x, limit):
    for i in range(len(x)):
        if x[i] > limit:
            break
    else:
        return None
    return i


def first_above_with_while(x, limit):
    i = 0
    while i < len(x):
        if x[i] > limit:
            break
        i += 1
    else:
        i = -1
    return i


@pytest.mark.parametrize("function", [first_above_with_for, first_above_with_while])
def test_else_runs_only_without_a_break(function):
    fused = exactly(function, X, 1.5)
    for x, limit in [(X, -9.0), (X, 9.0), (X[:0], 0.0)]:
        assert_same(fused(x, limit), function(x, limit), 0)


def test_a_variable_has_the_type_that_the_data_gave_it():
    def summary(x):
        best, total, last = 0, 0, None
        for value in x:
            best, total = max(best, value), total + value
            if value > 1:
                last = float(value)
        return best, total, last

    fused = exactly(summary, X)
    for x in (-abs(X), X.astype(np.float32), X[:0]):
        assert_same(fused(x), summary(x), 0)


@pytest.mark.filterwarnings("ignore:overflow")
def test_a_numpy_integer_wraps():
    def checksum(data):
        total = 0
        for byte in data:
            total = total * 31 + byte
        return total

    assert type(exactly(checksum, CODES.astype(np.uint8))(CODES.astype(np.uint8))) is np.uint8


def fibonacci(n):
    a, b = 0, 1
    for _ in range(n):
        a, b = b, a + b
    return a


def congruential(n):
    """Each product is too large, and each remainder fits again."""
    state = 1
    for _ in range(n):
        state = (state * 6364136223846793005 + 1) % 2**61
    return state


@pytest.mark.parametrize("function", [fibonacci, lambda n: sum(-1 << k for k in range(n)) // 3, congruential])
def test_a_python_integer_grows_past_64_bits(function):
    fused = taut.fuse(function)
    for n in (200, 1, 62, 63, 64, 92, 93):
        assert_same(fused(n), function(n))


def bad_index(out, log):
    for i in range(100):
        log.append(i)
        out[i * i] += 1
        out[0] -= 1


def zero_divisor(out, log):
    for i in range(100):
        out[i] = 1
        log.append(60 // (70 - i))


def outside_the_domain(out, log):
    for i in range(100):
        out[: i + 1] += 1
        log.append(math.sqrt(5.5 - i))


def too_large_to_store(out, log):
    for i in range(100):
        out[i], out[i + 1] = i, i * i


def raises_itself(out, log):
    for i in range(100):
        out[i] = out[i - 1] + 3
        if out[i] > 50:
            raise ValueError(f"{out[i]} at {i}")


@pytest.mark.parametrize("function", [bad_index, zero_divisor, outside_the_domain, too_large_to_store, raises_itself])
def test_an_exception_halfway_leaves_the_earlier_effects_and_no_others(function):
    fused, args = taut.fuse(function), (np.zeros(100, np.int8), [])
    assert taut.explain(fused, *args).mode == "replay"
    for _ in range(2):
        assert_same(failure_of(fused, *args), failure_of(function, *args), 0)


def test_a_loop_goes_on_after_it_catches_an_exception():
    def reciprocals(codes):
        total, zeros = 0.0, 0
        for code in codes:
            try:
                total += 1 / int(code)
            except ZeroDivisionError:
                zeros += 1
        return total, zeros

    exactly(reciprocals, CODES)


DRAWS = {
    "random": (), "standard_normal": (), "standard_exponential": (), "standard_gamma": (0.5,), "standard_t": (3,),
    "chisquare": (2.5,), "exponential": (1.7,), "gamma": (2.0, 0.3), "beta": (0.5, 2.0), "laplace": (-1.0, 0.3),
    "lognormal": (0.1, 0.7), "normal": (-0.3, 1.7), "uniform": (-0.3, 1.1), "integers": (-3, 1000), "poisson": (12.5,),
    "binomial": (500, 0.3),
}  # fmt: skip


def assert_same_draws(function, *args):
    fused, ours, theirs = taut.fuse(function, strict=True), np.random.default_rng(5), np.random.default_rng(5)
    for _ in range(2):
        assert_same(fused(ours, *args), function(theirs, *args), 0)
        assert ours.bit_generator.state == theirs.bit_generator.state


@pytest.mark.parametrize(("method", "parameters"), [*DRAWS.items(), ("integers", (2**40,)), ("poisson", (0.5,))])
def test_draws_are_numpys_own(method, parameters):
    def draw(rng):
        out = np.zeros(3001)  # enough to reach the rare paths of a ziggurat, and odd to leave half of a word
        for i in range(len(out)):
            out[i] = getattr(rng, method)(*parameters)
        return out, getattr(rng, method)(*parameters), getattr(rng, method)(*parameters, size=(51, 7))

    assert_same_draws(draw)


def test_the_data_decide_how_many_numbers_are_drawn():
    def metropolis(rng, steps):
        x, accepted = 0.0, 0
        for _ in range(steps):
            proposal = x + rng.normal()
            if abs(proposal) < abs(x) or rng.random() < math.exp((x * x - proposal * proposal) / 2):
                x, accepted = proposal, accepted + rng.integers(1, 3)
        return x, accepted

    assert_same_draws(metropolis, 2000)


def draw_past_the_end(rng, out):
    for i in range(200):
        out[i] = rng.random() + rng.integers(10)


def draw_with_a_bad_scale(rng, out):
    for i in range(100):
        out[i] = rng.random() + rng.normal(0.0, 50.0 - i)


@pytest.mark.parametrize("function", [draw_past_the_end, draw_with_a_bad_scale])
def test_an_exception_leaves_the_generator_where_numpy_does(function):
    def outcome(function):
        *error, (rng, out) = failure_of(function, np.random.default_rng(5), np.zeros(100))
        return error, rng.bit_generator.state, out

    assert_same(outcome(taut.fuse(function)), outcome(function), 0)


def test_threads_that_share_a_generator_get_each_number_once():
    def fill(rng, out):
        for i in range(len(out)):
            out[i] = rng.random()

    rng, rows = np.random.default_rng(5), np.zeros((12, 50_000))
    fills = [taut.fuse(fill), taut.fuse(fill), lambda rng, out: rng.random(out=out)] * 4
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda fill, row: fill(rng, row), fills, rows))
    expected = np.random.default_rng(5).random(rows.size + 1)
    assert np.array_equal(np.sort(rows, axis=None), np.sort(expected[:-1]))
    assert rng.random() == expected[-1]


def test_appended_arrays_are_the_bodys_own_objects():
    def record(u, copies, same):
        for step in range(100):
            u *= 0.5
            copies.append((step, u[0], u.copy()))
            same.append(u)

    u, same = X.copy(), []
    exactly(record, X, [], [])(u, [], same)
    assert [item is u for item in same] == [True] * 100


def test_a_list_that_a_loop_builds_is_returned():
    def peaks(x):
        found = []
        for i in range(1, len(x) - 1):
            if x[i - 1] < x[i] > x[i + 1]:
                found.append(i)
        return found, len(found)

    exactly(peaks, X)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: sum(value * value for value in x),
        lambda x: sum(i * j for i in range(len(x)) if x[i] > 0 for j in range(i)),
        lambda x: sum(value for value in x if value > 9),
        lambda x: any(x[i] > 1 for i in range(1000)),  # it stops before the index is out of range
        lambda x: all(value < 9 for value in x),
    ],
)
def test_a_generator_expression_is_a_loop(function):
    assert not runs_body(exactly(function, X), X)


def test_a_line_for_cpython_sees_the_loops_values(capsys):
    def report(x):
        for step in range(300):
            x = x * 0.5 + step
            if step % 100 == 0:
                print(step, type(x), x[3])
        return x

    assert_same(taut.fuse(report)(X), report(X), 0)
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 6
    assert lines[:3] == lines[3:]


@taut.fuse
def spin(state, rng):
    """Until `state[0]` is set. The other two elements are equal between iterations."""
    for i in range(ENDLESS):
        if state[0]:
            return i
        state[1] += 1
        state[2] += rng.random() < 1
    return None


def once_spinning(state, action):
    """Starts a thread that acts when the loop is under way, which it can see only if the loop lets it run."""

    def wait():
        while not state[1]:
            time.sleep(0.001)
        action()

    threading.Thread(target=wait, daemon=True).start()


def test_ctrl_c_stops_a_loop_between_iterations():
    state, previous = np.zeros(3, int), signal.signal(signal.SIGINT, signal.default_int_handler)
    ours, theirs = np.random.default_rng(5), np.random.default_rng(5)
    assert taut.explain(spin, state, ours).mode == "replay"
    try:
        once_spinning(state, partial(signal.raise_signal, signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            spin(state, ours)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert 0 < state[1] == state[2] < ENDLESS
    theirs.bit_generator.advance(int(state[1]))
    assert ours.random() == theirs.random()


def test_another_thread_runs_meanwhile_and_its_write_is_seen():
    state = np.zeros(3, int)
    once_spinning(state, partial(state.put, 0, 1))
    assert spin(state, np.random.default_rng(5)) == state[1]


def squares_of_arrays(u):
    for _ in range(100):
        u = u * u
    return u


def roots_of_elements(u):
    for i in range(len(u)):
        for _ in range(100):
            u[i] = np.sqrt(u[i] - i)


@pytest.mark.parametrize(
    ("function", "operation", "iteration"), [(squares_of_arrays, "multiply", (8,)), (roots_of_elements, "sqrt", (1, 3))]
)
def test_finite_names_the_iteration(function, operation, iteration):
    u = np.full(100, 10.0)
    with pytest.raises(taut.NonFiniteError, match=f"in iteration {iteration[0]} of the loop") as caught:
        taut.fuse(function, finite=True)(u)
    assert (caught.value.operation, caught.value.iteration) == (operation, iteration)
    assert np.isfinite(u).all()


def test_finite_blames_no_iteration_for_work_from_before_the_loop():
    def encoded(x):
        logs, states = np.log(x), []
        for t in range(len(x)):
            states.append(logs[t] * t)
        return np.stack(states)

    with pytest.raises(taut.NonFiniteError) as caught:
        taut.fuse(encoded, finite=True)(5.5 - np.arange(8.0).reshape(4, 2))
    assert (caught.value.operation, caught.value.iteration) == ("log", ())


COLLATZ = """
def steps(n):
    count = 0
    while n != 1:
        n, count = 3 * n + 1 if n % 2 else n // 2, count + 1
    return count

def longest(out):
    for i in range(len(out)):
        out[i] = steps(i + 1)
    return out.argmax() + 1
"""


def test_a_function_without_source_compiles():
    exec(COLLATZ, names := {})
    assert not runs_body(exactly(names["longest"], np.zeros(100, int)), np.zeros(100, int))


def running_peak(x):
    for i in range(1, len(x)):
        x[i] = np.maximum(x[i], x[i - 1])
    return x


@pytest.mark.parametrize("function", [lambda x: x - x.max(axis=1, keepdims=True), running_peak])
def test_ragged_lengths_share_a_program(function, monkeypatch):
    programs, optimise = [], regions.optimise
    monkeypatch.setattr(regions, "optimise", lambda program: programs.append(program) or optimise(program))
    fused, rng = taut.fuse(function), np.random.default_rng(0)
    for length in rng.integers(20, 500, 40):
        x = rng.random((length, 16))
        assert_same(fused(x.copy()), function(x), 0)
    assert 1 <= len(programs) <= 2


def test_log_gamma_has_pythons_bits():
    def each(x):
        return np.array([math.lgamma(value) for value in x])

    x = np.concatenate(
        [np.arange(1.0, 30), 10 ** np.random.default_rng(0).uniform(-19, 19, 5000), [-2.5, 1e-30, np.inf]]
    )
    assert taut.fuse(each)(x).tobytes() == each(x).tobytes()
    with pytest.raises(ValueError):
        taut.fuse(each)(x - 1)


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4"])
def test_a_short_vector_is_sorted_in_a_loop(dtype):
    def medians(x):
        found, window = np.zeros_like(x), np.empty(9, x.dtype)
        for i in range(len(x) - 9):
            window[:] = x[i : i + 9]
            window.sort()
            found[i] = window[4]
        return found, window

    agrees(medians, np.random.default_rng(0).integers(0, 20, 100).astype(dtype))


def halved_or_counted(x, i):
    return x[i] / 2 if x[i] > 0 else i if i % 2 else float(i)


def mixed(use):
    def loop(x, narrow):
        total = np.float64(0)
        for i in range(len(x)):
            total += use(halved_or_counted(x, i), narrow)
        return total

    return loop


@pytest.mark.parametrize(
    "use",
    [
        lambda z, narrow: z,
        lambda z, narrow: z.real,
        lambda z, narrow: isinstance(z, int),
        lambda z, narrow: math.lgamma(z + 1),
        lambda z, narrow: (narrow * z).max(),
        lambda z, narrow: (min if z > 3 else max)(z, 2),
    ],
)
def test_a_number_whose_type_keeps_changing_stays_in_compiled_code(use):
    narrow = X[:5].astype(np.float32)
    assert not runs_body(exactly(mixed(use), X, narrow), X, narrow)


def with_gaps(x, out):
    for i in range(len(x) - 1):
        a, b = float(x[i]), float(x[i + 1])
        out[i, :4] = math.exp(a), math.log(abs(a) + 1), math.sin(min(a, 9.0)), a**2
        out[i, 4:] = math.pow(abs(a), 0.5), 2.0**a, math.fmod(min(a, 9.0), 2), abs(complex(a, b))
        out[i, 0] += math.hypot(min(a, 9.0), 0.0) + math.hypot(1.0, min(b, 9.0))


def test_a_nan_or_an_infinity_that_only_passes_through_stays_in_compiled_code():
    x = np.where(CODES == 0, np.nan, np.where(CODES == 1, np.inf, X[:70]))
    x[1:][(x[1:] == np.inf) & np.isfinite(x[:-1])] = 1
    fused, out = exactly(with_gaps, x, np.zeros((70, 8))), np.zeros((70, 8))
    assert not runs_body(fused, x, out)


def lines(ends, out):
    for start, stop, step in ends:
        for i in range(start, stop, step if start < stop else -step):
            out[i] += 1


def test_a_range_may_go_either_way():
    ends = np.random.default_rng(0).integers([-9, -9, -3], [9, 9, 4], (200, 3))
    fused, out = exactly(lines, ends[ends[:, 2] != 0], np.zeros(9)), np.zeros(9)
    assert not runs_body(fused, ends[ends[:, 2] != 0], out)
    assert_same(failure_of(fused, ends, out), failure_of(lines, ends, out))
