import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from random_graphs import check, seeds
from running import doubler, node_for, program_for, run_script

from taut.dtypes import as_dtype
from taut.errors import ExpressionError, NonFiniteError, SchemaError
from taut.execution import CompiledGraph, compute, structures
from taut.graph import Operation, apply, data, index, input_node, lay_out, reduce, take, transpose
from taut.planner.plan import Launch
from taut.runtime import kernels
from taut.runtime.routes import Argument, Arrangement
from taut.runtime.scratch import pack_temporaries

pytestmark = pytest.mark.usefixtures("path")
CALLS = range(3)  # a program's first call always goes through Python


def library(function):
    return Operation("custom", lambda x: (x.shape, x.dtype), function)


def backwards(x):
    return index(x, (slice(None, None, -1),))


def unaligned(values):
    records = np.zeros(len(values), "u1,f8")
    records["f1"] = values
    return records["f1"]


def read_only(values):
    values.flags.writeable = False
    return values


LAYOUTS = {
    "plain": lambda x: x,
    "swapped": lambda x: x.astype(">f8"),
    "odd strides": unaligned,
    "unaligned": lambda x: np.frombuffer(bytearray(b"\0" + x.tobytes()), x.dtype, offset=1),
    "reversed": lambda x: x[::-1].copy()[::-1],
    "sparse": lambda x: np.repeat(x, 3)[::3],
    "subclass": lambda x: x.view(type("Tagged", (np.ndarray,), {})),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", seeds(25))
def test_a_repeated_call_matches_numpy_and_keeps_its_bits_and_strides(seed):
    seen = []

    def noting(*graph):
        results = compute(*graph)
        seen.append([(x.tobytes(), x.strides, x.flags.owndata, x.flags.writeable) for x in results])
        return results

    for _ in range(2):
        check(seed, noting)
    assert seen[0] == seen[1]


def test_graphs_with_operands_of_the_same_kinds_share_their_native_code():
    entries = set()
    for name, x in (("add", np.ones(5)), ("less", np.ones(90, np.int8))):
        route = program_for(lambda x, name=name: [apply(name, x, x)], x).route(1, (), (), [Argument(0)], Arrangement())
        assert_array_equal(route.program.run(x), getattr(np, name)(x, x), strict=True)
        entries.add(route.program.entry[0])
    assert len(entries) == 1


@pytest.mark.parametrize("example", LAYOUTS)
def test_any_layout_can_be_read_and_written_whatever_the_example_was(example):
    def build(x):
        return [apply("multiply", x, 2)], {x: apply("add", x, 1)}

    program = program_for(build, LAYOUTS[example](np.zeros(70)))
    for layout in [example, example, *LAYOUTS]:
        x = LAYOUTS[layout](np.arange(70.0))
        (result,) = program(x)
        assert type(result) is np.ndarray
        assert_array_equal(result, np.arange(70.0) * 2, strict=True)
        assert_array_equal(x, np.arange(70.0) + 1)


@pytest.mark.parametrize(
    "scalars", [(2, -7), (2.5, -0.0), (True, False), (1j, 2 + 0j), np.float32([2, 3]), np.int8([2, 3])]
)
def test_scalars_are_read_at_each_call(scalars):
    x = np.arange(40, dtype=np.float32)
    program = program_for(lambda x, k: [apply("multiply", x, k)], x, scalars[0])
    for k in [*scalars, *scalars]:
        assert program(x, k)[0].tobytes() == (x * k).tobytes()


def test_a_python_integer_too_large_for_a_buffer_behaves_as_in_numpy():
    x = np.arange(3)
    compare, add = (program_for(lambda x, k, name=name: [apply(name, x, k)], x, 1) for name in ("less", "add"))
    for _ in CALLS:
        assert compare(x, 2**70)[0].all()
        with pytest.raises(OverflowError):
            add(x, 2**70)


def test_values_unlike_their_nodes_are_refused():
    program = doubler(np.ones(4))
    for _ in CALLS:
        program(np.ones(4))
    with pytest.raises(SchemaError, match="x is 3 float64, not 4 float64"):
        program(np.ones(3))
    with pytest.raises(SchemaError, match="x is 4 int64, not 4 float64"):
        program(np.ones(4, np.int64))
    with pytest.raises(TypeError, match="takes 1 values, but was given 2"):
        program(np.ones(4), 1)
    with pytest.raises(ExpressionError, match="no value was given for 'y'"):
        compute([apply("add", input_node("y", (2,), "f4"), 1)])


def test_a_read_only_array_can_be_read_but_not_written():
    program = program_for(lambda x, y: ([], {x: apply("add", x, y)}), np.ones(5), np.ones(5))
    for _ in CALLS:
        program(x := np.ones(5), read_only(np.ones(5)))
        assert (x == 2).all()
        with pytest.raises(ValueError, match="read-only"):
            program(read_only(x), np.ones(5))
        assert (x == 2).all()


@pytest.mark.parametrize("shift", [-5000, -4999, -1, 0, 1, 4999, 5000])
@pytest.mark.parametrize("reverse", [False, True])
def test_reads_see_the_values_from_before_an_overlapping_write(shift, reverse):
    def build(x, y):
        return [], {x: apply("add", x, backwards(y) if reverse else y)}

    def views(whole):
        return whole[5000:10000], whole[5000 + shift : 10000 + shift]

    for examples in [(np.ones(5000), np.ones(5000)), views(np.ones(15000))]:
        program = program_for(build, *examples)
        for _ in CALLS:
            got, want = np.arange(15000.0), np.arange(15000.0)
            program(*views(got))
            x, y = views(want)
            x += y[::-1] if reverse else y
            assert_array_equal(got, want)
        program(x := np.ones(5000), np.full(5000, 2.0))
        assert (x == 3).all()


def test_an_array_that_is_both_read_and_written_stays_in_place():
    x = np.ones(100)
    program = program_for(lambda out, x: ([], {out: apply("multiply", x, 2)}), x, x)
    assert program.specialization.layout.twins == ((1, 0),)
    assert [buffer.role for buffer in program.plan.buffers] == ["input", "input"]


def test_a_write_to_an_array_that_overlaps_itself_happens_once():
    cell = np.zeros(1)
    x = np.lib.stride_tricks.as_strided(cell, (100,), (0,))
    program = program_for(lambda x: ([], {x: apply("add", x, 1)}), x)
    for _ in CALLS:
        program(x)
    assert cell[0] == len(CALLS)


def test_a_broken_requirement_raises_numpys_error_and_writes_nothing():
    x = np.arange(3.0)
    program = program_for(lambda x, k: ([take(x, k)], {x: apply("add", x, 1)}), x, np.array([0]))
    for _ in CALLS:
        with pytest.raises(IndexError, match="index 3 is out of bounds"):
            program(x, np.array([3]))
    assert_array_equal(x, [0, 1, 2])


@pytest.mark.parametrize("disabled", ["0", "1"])
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_finite_raises_alike_on_every_path(dtype, disabled, monkeypatch):
    monkeypatch.setenv("TAUT_DISABLE", disabled)
    good, bad = np.ones(50, dtype), np.arange(-7, 43).astype(dtype)
    program = program_for(lambda x: [apply("divide", 1, x)], good, finite=True)
    assert (program.plan is None) == (disabled == "1")
    for _ in CALLS:
        assert (program(good)[0] == 1).all()
        with pytest.raises(NonFiniteError) as caught:
            program(bad)
        assert (caught.value.operation, caught.value.index) == ("divide", (7,))


@pytest.mark.parametrize("order", [1, -1])
def test_nothing_is_written_if_a_library_call_fails(order):
    def build(x, z):
        return [], dict([(x, apply("add", x, 1)), (z, apply("divide", 1, z))][::order])

    x, z = np.ones(50, np.float32), np.zeros(50, np.complex64)
    program = program_for(build, x, z, finite=True)
    for _ in CALLS:
        with pytest.raises(NonFiniteError):
            program(x, z)
    assert (x == 1).all() and not z.any()


@pytest.mark.parametrize("dtype", ["bfloat16", "M8[s]", "complex64", "S3"])
def test_a_library_call_can_read_a_view_of_any_dtype(dtype):
    x = np.arange(40).astype(as_dtype(dtype))[::-2]
    program = program_for(lambda x: [library(np.copy)(index(x, (slice(3, None, 2),)))], x)
    for _ in CALLS:
        assert_array_equal(program(x)[0], x[3::2], strict=True)


def test_a_shared_program_blames_the_graph_at_hand():
    x = np.zeros(3)
    first = apply("divide", 1, data(x))
    second = apply("divide", 1, data(x))
    for node in (first, second):
        with pytest.raises(NonFiniteError, match=f":{node.location.line}"):
            compute([node], finite=True)


TABLE = np.arange(6.0)


@pytest.mark.parametrize("function", [lambda x: x, lambda x: x[::-1], lambda x: TABLE, lambda x: read_only(x + 0)])
def test_what_a_library_call_returns_is_the_callers_own(function):
    x = np.arange(6.0)
    program = program_for(lambda x: [library(function)(x)], x)
    for _ in CALLS:
        (result,) = program(x)
        assert_array_equal(result, function(x))
        assert result.flags.writeable and result.flags.owndata
        assert not np.shares_memory(result, x) and not np.shares_memory(result, TABLE)


@pytest.mark.parametrize("dtype", ["float32", "complex64"], ids=["kernel", "library call"])
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0)])
def test_lay_out_keeps_its_order(dtype, order):
    x = np.asfortranarray(np.arange(60).reshape(3, 4, 5), dtype)
    (result,) = compute([lay_out(data(x), order)])
    assert result.transpose(order).flags.c_contiguous
    assert_array_equal(result, x, strict=True)


def test_a_fresh_array_from_a_library_call_is_not_copied():
    addresses = []

    def function(x):
        addresses.append((made := x + 1).ctypes.data)
        return made

    assert program_for(lambda x: [library(function)(x)], TABLE)(TABLE)[0].ctypes.data == addresses[0]


@pytest.mark.filterwarnings("error")
def test_library_calls_read_views_and_temporaries_without_warnings():
    log = library(np.log)

    def build(x):
        return [apply("add", log(apply("multiply", backwards(x), 2)), log(backwards(x))), log(transpose(x, (1, 0)))]

    x = np.arange(120.0).reshape(10, 12)[::-2, ::3]
    program = program_for(build, x)
    for _ in CALLS:
        total, transposed = program(x)
        assert_array_equal(total, np.log(x[::-1] * 2) + np.log(x[::-1]))
        assert_array_equal(transposed, np.log(x.T))
    assert program_for(lambda x: [log(x)], np.zeros(1))(np.zeros(1))[0] == -np.inf


def test_a_library_call_raises_its_own_error_and_must_keep_to_its_shape():
    singular = np.zeros((2, 2))
    functions = np.linalg.inv, np.ravel, lambda x: x[:1] + 1
    failing, lying, short = (program_for(lambda x, f=f: [library(f)(x)], singular) for f in functions)
    for _ in CALLS:
        with pytest.raises(np.linalg.LinAlgError):
            failing(singular)
        with pytest.raises(SchemaError, match="error in custom: it gave the shape 4, not 2x2 float64"):
            lying(singular)
        with pytest.raises(SchemaError, match="it gave the shape 1x2"):
            short(singular)


@pytest.mark.parametrize("dtype", [object, "U2", np.dtypes.StringDType()])
def test_dtypes_outside_kernels_can_be_moved(dtype):
    x = np.array(["a", "bc", "d"], dtype)
    for _ in CALLS:
        assert compute([backwards(data(x))])[0].tolist() == ["d", "bc", "a"]


def test_temporaries_that_are_not_needed_together_share_memory():
    def build(x):
        for _ in range(8):
            x = apply("add", library(np.sort)(apply("negative", x)), 1)
        return [x]

    plan = program_for(build, np.ones(1000)).plan
    offsets, size = pack_temporaries(plan)
    assert (len(offsets), size) == (8, 8000)


def test_a_program_shows_its_plan_and_its_code():
    program = doubler(np.ones(64))
    assert [type(step) for step in program.plan.steps] == [Launch]
    assert "fmul" in program.ir() or "fadd" in program.ir()


def test_new_lengths_compile_nothing():
    doubler(x := np.ones(1000))(x)
    before = kernels.compiled.modules
    for length in range(1001, 1040):
        x = np.ones(length)
        assert (doubler(x)(x)[0] == 2).all()
    assert kernels.compiled.modules == before


def test_code_is_freed_once_the_cache_and_its_programs_let_go(monkeypatch):
    monkeypatch.setattr(kernels, "MAX_KERNELS", 1)
    x = np.ones(100, np.int16)
    program = program_for(lambda x: [apply("invert", apply("left_shift", x, x))], x)
    code = weakref.ref(kernels.compile_kernels([program.specialization.plan.steps[0].kernel])[0].code)
    program_for(lambda x: [apply("invert", apply("right_shift", x, x))], x)(x)
    for _ in CALLS:
        assert (program(x)[0] == -3).all()
    del program
    assert code() is None


@pytest.fixture
def made(monkeypatch):
    programs = []
    cache = structures.StructureCache(lambda *args: programs.append(CompiledGraph(*args)) or programs[-1])
    monkeypatch.setattr("taut.execution.graphs._graphs", cache)
    return programs


def test_a_constant_that_varies_becomes_an_input(made):
    x = np.arange(9, dtype=np.float32)
    for k in (0.0, -0.0, 0.1, 7.5, 0.0):
        assert compute([apply("add", apply("multiply", data(x), k), -0.0)])[0].tobytes() == (x * k + -0.0).tobytes()
    assert len(made) == 2


def test_constants_of_other_types_and_exponents_get_programs_of_their_own(made):
    x = np.float32([-0.0, 4])
    for _ in range(2):
        for k in (2, 2.0, np.float64(2)):
            assert_array_equal(compute([apply("add", data(x), k)])[0], x + k, strict=True)
        for k in (0.5, 2.0):
            assert compute([apply("power", data(x), k)])[0].tobytes() == (x**k).tobytes()
    assert len(made) == 5


def test_graphs_that_differ_only_in_wiring_or_attributes_are_told_apart():
    a, b = np.arange(4.0).reshape(2, 2), np.ones((2, 2))
    x, y = data(a), data(b)
    for _ in CALLS:
        assert_array_equal(compute([apply("subtract", apply("add", x, y), x)])[0], b)
        assert_array_equal(compute([apply("subtract", apply("add", x, y), y)])[0], a)
        for axis in (0, 1):
            assert_array_equal(compute([reduce("sum", x, axis)])[0], a.sum(axis))


def test_the_cache_keeps_no_array_alive():
    for _ in CALLS:
        x, y = np.ones(10), np.ones(10)
        fed = node_for(y)
        compute([apply("add", data(x), fed)], {fed: y})
        references = weakref.ref(x), weakref.ref(y)
        del x, y
        assert [reference() for reference in references] == [None, None]


def test_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(structures, "MAX_STRUCTURES", 5)
    alive = weakref.WeakSet()

    def make(*args):
        alive.add(program := CompiledGraph(*args))
        return program

    cache = structures.StructureCache(make)
    for length in range(20):
        cache.find([apply("negative", data(np.ones(length)))], {}, {}, False)
    gc.collect()
    assert len(alive) == 5


def test_nothing_is_written_to_disk_so_a_home_may_be_read_only(tmp_path):
    run_script(
        """
        os.chdir(os.environ["HOME"])
        assert doubles_correctly(0) and taut.evaluate("sum(x)", x=np.ones(3)) == taut.fuse(np.sum)(np.ones(3)) == 3
        """,
        **dict.fromkeys(["HOME", "XDG_CACHE_HOME", "TMPDIR"], str(tmp_path)),
    )
    assert list(tmp_path.iterdir()) == []


def test_a_graph_past_the_limit_is_refused_before_it_is_planned(monkeypatch):
    monkeypatch.setattr("taut.execution.graphs.MAX_NODES", 100)
    y = data(np.ones(3))
    for _ in range(100):
        y = apply("negative", y)
    with pytest.raises(ExpressionError, match="has 101 nodes, and at most 100"):
        compute([y])
