import gc
import sys
import threading
import types
import weakref
from collections import defaultdict

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from running import doubler, program_for

from taut.graph import apply, reduce, take
from taut.runtime import dispatcher, warming
from taut.runtime.dispatcher import Dispatcher
from taut.runtime.native import calls
from taut.runtime.routes import MISSING, Argument, Arrangement, Attribute, Guard, Held, Item, pack_tuple

pytestmark = pytest.mark.usefixtures("path")
X = np.arange(20.0)
FIRST, SECOND = Argument(0), Argument(1)


class Fused(Dispatcher):
    pass


def fall_back(*args, **kwargs):
    return "fallback"


def dispatching(*routes):
    function = Fused(fall_back)
    for route in routes:
        function.add(route)
    return function


def doubling(example=X, guards=(), positional=1, keywords=(), source=FIRST, answer=None):
    return doubler(example).route(positional, keywords, guards, (source,), Arrangement(answer))


def hits(function, *args, **kwargs):
    return not isinstance(function(*args, **kwargs), str)


def test_the_native_path_runs_no_python(path):
    function, frames = dispatching(doubling()), []
    function(X)
    sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame))
    result = function(X)
    sys.setprofile(None)
    assert_array_equal(result, X * 2)
    assert (not frames) == (path == "native")


def test_calls_go_through_python_where_layouts_are_unknown(monkeypatch):
    monkeypatch.setattr(calls, "load", lambda: None)
    assert_array_equal(dispatching(doubling())(X), X * 2)


def test_the_fallback_gets_the_same_arguments_and_keeps_its_attributes():
    function = Fused(lambda *args, **kwargs: (args, kwargs))
    function.name = "kept"
    assert function(1, self=2) == ((1,), {"self": 2})
    function.add(doubling())
    for _ in range(2):
        assert function(1, self=2) == ((1,), {"self": 2})
    assert function.name == "kept"


def test_an_input_must_be_like_its_example():
    function = dispatching(doubling())
    assert hits(function, X) and hits(function, X.astype(X.dtype.newbyteorder().newbyteorder()))
    unaligned = np.frombuffer(b"\0" + X.tobytes(), X.dtype, offset=1)
    assert_array_equal(dispatching(doubling(unaligned))(unaligned), X * 2)
    others = [
        unaligned,
        X[1:],
        X[::-1],
        X[None],
        X.astype("f4"),
        X.astype("i8"),
        X.astype(">f8"),
        np.ma.array(X),
        list(X),
        1.0,
    ]
    assert not any(hits(function, other) for other in others)
    assert not hits(function) and not hits(function, X, X) and not hits(function, x=X)


@pytest.mark.parametrize(
    ("example", "others"),
    [
        (3, [3.0, True, np.int64(3), 2**63]),
        (3.0, [3, np.float64(3)]),
        (np.float32(3), [3.0, np.array(3, "f4")]),
        (X.astype(">f8"), [X, X.astype(">f8")[1:]]),
    ],
)
def test_a_scalar_or_an_unusual_input_must_be_too(example, others):
    function = dispatching(doubling(example))
    assert_array_equal(function(example), example * 2)
    assert not any(hits(function, other) for other in others)


def test_keywords_must_match_in_name_and_order():
    function = dispatching(doubling(positional=0, keywords=("k", "x"), source=SECOND))
    assert_array_equal(function(k=0, x=X), X * 2)
    assert hits(function, **{"".join("k"): 0, "x": X})
    assert not hits(function, x=X, k=X) and not hits(function, 0, x=X) and not hits(function, 0, X)


@pytest.mark.parametrize(
    ("test", "expected", "passing", "failing"),
    [
        ("is", X, [X], [X.copy(), None]),
        ("type", int, [1, 2**80], [True, 1.0]),
        ("equals", 0.0, [float("0")], [-0.0, 0, np.float64(0)]),
        ("equals", float("nan"), [float("nan")], [0.0]),
        ("equals", 1, [1], [True, 1.0, 2]),
        ("equals", 2**70, [int(str(2**70))], [2**70 + 1]),
        ("equals", True, [True], [1, False, np.True_]),
        ("equals", None, [None], [0]),
        ("equals", "ab", ["".join("ab")], [b"ab", "a"]),
        ("equals", np.float32(0), [np.float32(0)], [np.float32(-0.0), 0.0]),
        ("equals", (1, (0.0,)), [(1, (float("0"),))], [(1, (-0.0,)), (1,), [1, (0.0,)], (1.0, (0.0,)), (1, (0.0,), 2)]),
        ("length", 2, [(1, 2), [1, 2], {1: 1, 2: 2}], [(1,), "ab", np.ones(2), 2]),
        ("keys", ("a", "b"), [{"a": 1, "b": 2}], [{"b": 2, "a": 1}, {"a": 1}, ("a", "b")]),
        ("same", FIRST, [X], [X.copy()]),
    ],
)
def test_guards(test, expected, passing, failing):
    function = dispatching(doubling(guards=(Guard(SECOND, test, expected),), positional=2))
    assert all(hits(function, X, value) for value in passing)
    assert not any(hits(function, X, value) for value in failing)


def test_sources_are_read_at_each_call():
    cell, names, module = types.CellType(X), {"k": [0, X]}, types.ModuleType("settings")
    module.x = X
    from_cell, from_item, from_module = (
        dispatching(doubling(positional=0, source=source))
        for source in (
            Attribute(Held(cell), "cell_contents"),
            Item(Item(Held(names), "k"), -1),
            Attribute(Held(module), "x"),
        )
    )
    guarded = dispatching(doubling(guards=(Guard(Attribute(Held(module), "x"), "is", X),)))
    assert hits(guarded, X)
    cell.cell_contents = names["k"][1] = module.x = X + 1
    for function in (from_cell, from_item, from_module):
        assert_array_equal(function(), X * 2 + 2)
    assert not hits(guarded, X)
    del cell.cell_contents, names["k"], module.x
    assert not any(map(hits, (from_cell, from_item, from_module)))


def test_a_guard_on_a_name_follows_it_wherever_the_dict_puts_it():
    names = dict.fromkeys(map(str, range(20)), X)
    del names["3"]
    function = dispatching(doubling(guards=(Guard(Item(Held(names), "12"), "is", X),)))
    assert hits(function, X)
    names["12"] = None
    assert not hits(function, X)
    del names["12"]  # its neighbour has the expected value
    assert not hits(function, X)
    names.clear()
    assert not hits(function, X)
    names["".join("12")] = X
    assert hits(function, X)


def test_guards_on_a_functions_code_and_cells():
    def function():
        pass

    cell, code = types.CellType(X), function.__code__
    guards = (
        Guard(Attribute(Held(function), "__code__"), "is", code),
        Guard(Attribute(Held(cell), "cell_contents"), "is", X),
    )
    guarded = dispatching(doubling(guards=guards))
    assert hits(guarded, X)
    function.__code__ = fall_back.__code__
    assert not hits(guarded, X)
    function.__code__ = code
    del cell.cell_contents
    assert not hits(guarded, X)


def test_what_cannot_be_read_is_missing():
    defaults = defaultdict(int)
    sources = [
        Attribute(Held(types.CellType()), "cell_contents"),
        Item(Held(defaults), 1),
        Item(Held([]), 0),
        Item(FIRST, 0),
        Attribute(FIRST, "no"),
    ]
    assert hits(dispatching(doubling(guards=tuple(Guard(source, "is", MISSING) for source in sources))), X)
    assert not defaults


def test_an_interrupt_in_a_guard_is_not_swallowed():
    class Slow:
        @property
        def value(self):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        dispatching(doubling(guards=(Guard(Attribute(Held(Slow()), "value"), "is", 1),)))(X)


def test_each_kind_of_answer():
    program = program_for(lambda x: [apply("negative", x), reduce("sum", x)], X)

    def answer(*how):
        function = dispatching(program.route(1, ("k",), (), (FIRST,), Arrangement(*how)))
        function(X, k=5)
        return function(X, k=5)

    assert_array_equal(answer(), -X, strict=True)
    assert type(answer(pack_tuple)[1]) is np.ndarray
    negated, total = answer(pack_tuple, (1,))
    assert repr(total) == "np.float64(190.0)" and (negated == -X).all()
    assert answer(lambda _, total: {"total": total}) == {"total": 190}
    with pytest.raises(ZeroDivisionError):
        answer(lambda *given: 1 / 0)


def test_a_route_without_outputs_only_picks_the_answer():
    function = dispatching(program_for(lambda x: [], X).route(1, (), (), (FIRST,), Arrangement(pack_tuple)))
    assert function(X) == function(X) == () and not hits(function, X[1:])


def test_a_write_needs_a_writable_array_that_overlaps_no_other():
    program = program_for(lambda x, y: ([], {x: apply("add", x, y)}), np.ones(4), np.ones(4))
    function, whole = dispatching(program.route(2, (), (), (FIRST, SECOND), Arrangement())), np.ones(12)
    assert [k for k in range(9) if not hits(function, whole[4:8], whole[k : k + 4])] == [1, 2, 3, 4, 5, 6, 7]
    assert not hits(function, np.frombuffer(bytes(32)), np.ones(4))
    assert whole.tolist() == [1] * 4 + [3] * 4 + [1] * 4


def test_a_refused_value_is_left_to_the_fallback():
    program = program_for(lambda x, k: [take(x, k)], X, np.array([0]))
    function = dispatching(program.route(2, (), (), (FIRST, SECOND), Arrangement()))
    assert function(X, np.array([19])) == 19 and not hits(function, X, np.array([20]))


def test_no_route_is_taken_when_numpy_would_raise():
    function = dispatching(doubling())
    for _ in range(2):
        for mode, taken in [("ignore", True), ("raise", False), ("warn", True), ("print", False)]:
            with np.errstate(over=mode):
                assert hits(function, X) == hits(function, X) == taken


def test_the_newest_route_that_fits_answers():
    function = dispatching(doubling(answer=lambda *_: 1, positional=2), doubling(X[1:], positional=2))
    assert function(X, 0) == 1
    function.add(doubling(guards=(Guard(SECOND, "equals", 7),), answer=lambda *_: 2, positional=2))
    assert [function(X, k) for k in (0, 7, 0, 7)] == [1, 2, 1, 2]


def test_the_oldest_routes_are_dropped(monkeypatch):
    monkeypatch.setattr(dispatcher, "MAX_ROUTES", 30)
    function, arrays = dispatching(), [np.arange(length, dtype=float) for length in range(100, 140)]
    for x in arrays:
        function.add(doubling(x))
        function(x)
    for x in arrays[10:] * 2:
        assert_array_equal(function(x), x * 2)
    assert not any(hits(function, x) for x in arrays[:10])


def test_routes_can_be_dropped_while_other_threads_follow_them(monkeypatch):
    monkeypatch.setattr(dispatcher, "MAX_ROUTES", 2)
    monkeypatch.setattr("taut.runtime.kernels.MAX_KERNELS", 1)
    x, done, right = np.arange(50_000.0), threading.Event(), []
    function = Fused(lambda x: x * 2)

    def call():
        while not done.is_set():
            right.append((function(x) == x * 2).all())

    callers = [threading.Thread(target=call) for _ in range(3)]
    for caller in callers:
        caller.start()
    for example in [x, x.astype("f4"), x.astype("i4")] * 4:
        function.add(doubling(example))
        function(example)
    done.set()
    for caller in callers:
        caller.join()
    assert right and all(right)


def test_a_dispatcher_in_a_cycle_is_collected():
    class Owner(Dispatcher):
        pass

    def make():
        function = Owner(lambda *args: function)
        function.add(doubling(guards=(Guard(Held(function), "is", function),)))
        assert hits(function, X)
        return weakref.ref(function)

    reference = make()
    gc.collect()
    assert reference() is None


def test_reference_counts_stay_flat(path):
    x, key, names = np.arange(20, dtype="f2"), np.array([3]), {"k": object()}
    program = program_for(lambda x, k: [take(x, k), reduce("max", x), apply("cbrt", x)], x, key)
    guards = (Guard(Item(Held(names), "k"), "is", names["k"]), Guard(Item(Held(names), "no"), "is", MISSING))
    answers = [None, pack_tuple, lambda *given: given]
    functions = [dispatching(program.route(2, (), guards, (FIRST, SECOND), Arrangement(a, (1,)))) for a in answers]

    def counts():
        for function in functions * 25:
            function(x, key), function(x, key + 99), function(key, x)
        gc.collect()
        return [sys.getrefcount(value) for value in (x, key, x.dtype, names["k"], MISSING)], sys.getallocatedblocks()

    (before, blocks), (after, later_blocks) = [counts() for _ in range(6)][-2:]
    assert after == before
    assert later_blocks - blocks < 20 or path == "python"  # where the interpreter's own caches still fill


def test_a_first_call_does_not_wait_for_the_call_path(monkeypatch):
    monkeypatch.setattr(warming, "call_path", warming.Threshold(0))
    monkeypatch.setattr(calls, "load", None)
    assert_array_equal(doubler(X)(X)[0], X * 2)
