"""Each way of planning, on a case that needs it: the values, the number of launches and the memory between them."""

import math

import numpy as np
import pytest
from sklearn.datasets import load_sample_image

import taut
from taut import graph
from taut.execution import CompiledGraph, compute
from taut.frontend import trace
from taut.functions.indexing import setitem
from taut.planner.plan import Launch
from taut.runtime import kernels

rng = np.random.default_rng(2)


def normal(*shape, dtype="float32"):
    return rng.standard_normal(shape).astype(dtype)


def planned(function, *arrays):
    """The plan, after checking its results against NumPy's."""
    inputs = [graph.input_node("x", array.shape, array.dtype) for array in arrays]
    outputs, expected = trace(function, *inputs), function(*arrays)
    if not isinstance(outputs, tuple):
        outputs, expected = (outputs,), (expected,)
    program = CompiledGraph(outputs, inputs, arrays)
    for got, want in zip(program(*arrays), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=2e-4, atol=2e-4, strict=True)
    assert all(isinstance(step, Launch) for step in program.plan.steps)
    return program.plan


def temporary_bytes(plan):
    return sum(math.prod(b.shape) * b.dtype.itemsize for b in plan.buffers if b.role == "temporary")


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis=axis, keepdims=True))
    return e / e.sum(axis=axis, keepdims=True)


def group_norm(x):
    groups = x.reshape(len(x), 4, -1)
    return ((groups - groups.mean(axis=2, keepdims=True)) / groups.std(axis=2, keepdims=True)).reshape(x.shape)


def cross(a, b):
    return np.stack([a[:, j] * b[:, k] - a[:, k] * b[:, j] for j, k in ((1, 2), (2, 0), (0, 1))], axis=1)


ONE_KERNEL = {
    "long rows": (softmax, normal(40, 1001)),
    "short rows": (softmax, normal(999, 11)),
    "tiny rows": (softmax, normal(999, 3)),
    "a middle axis": (lambda x: softmax(x, 1), normal(2, 21, 300)),
    "reshaped rows": (group_norm, normal(3, 8, 9, 10)),
    "channels first": (lambda x: np.ascontiguousarray((x / 255).transpose(2, 0, 1)), np.uint8(normal(33, 47, 3) ** 2)),
    "interleaved results": (cross, normal(500, 3), normal(500, 3)),
    "a stack": (lambda x: np.stack([np.exp(x) + 1, np.exp(x) * 2]), normal(500)),
    "a transpose": (lambda x: x + x.T, normal(150, 150)),
    "a stencil": (lambda u: u[2:, 1:-1] + u[:-2, 1:-1] - 2 * u[1:-1, 1:-1], normal(60, 70)),
    "several results": (lambda x: (np.exp(x) + 1, np.exp(x) > 2), normal(1000)),
    "sibling reductions": (lambda x: (x.max(axis=1), x.argmax(axis=1), x.sum(axis=1)), normal(30, 200)),
    "a lookup": (lambda table, i: table[i] * 2, normal(50), rng.integers(-50, 50, 300)),
}


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_one_launch_and_no_temporary(name):
    plan = planned(*ONE_KERNEL[name])
    assert (len(plan.steps), temporary_bytes(plan)) == (1, 0)


LITTLE_MEMORY = {
    "columns": (lambda x: (x - x.mean(axis=0)) / x.std(axis=0), normal(20_000, 50, dtype="float64")),
    "outer and inner axes": (lambda x: x - x.mean(axis=(0, 2, 3), keepdims=True), normal(4, 3, 200, 200)),
    "one long row": (softmax, normal(300_000)),
    "a concatenation": (lambda a, b: np.exp(np.concatenate([a, b]) / 4) + 1, normal(9000), normal(7000)),
    "a sum across a concatenation": (lambda a, b: np.abs(np.concatenate([a, b])).sum(), normal(9000), normal(7000)),
    "a padded stencil": (lambda x: np.diff(np.pad(x, 1), axis=1), normal(200, 300)),
    "a reshaped transpose": (lambda x: (x.T * 2).reshape(-1) + 1, normal(200, 300)),
    "a tiny broadcast": (lambda x, w: x * w + 1, normal(301, 200, 3), normal(3)),
    "an outer product": (lambda a, b: np.exp(a)[:, None] * np.tanh(b[:, 1]), normal(400), normal(300, 4)),
}


@pytest.mark.parametrize("name", LITTLE_MEMORY)
def test_temporaries_stay_under_a_tenth_of_the_data(name):
    function, *arrays = LITTLE_MEMORY[name]
    data = sum(array.nbytes for array in (*arrays, function(*arrays)))
    assert temporary_bytes(planned(function, *arrays)) < data / 10


def launches_of(op, plan):
    return sum(any(term.op == op for term in step.kernel.terms) for step in plan.steps)


def test_a_result_is_stored_by_the_pass_that_reduces_it():
    assert launches_of("tanh", planned(lambda x: ((np.tanh(x) ** 2).mean(), 1 - np.tanh(x)), normal(50_000))) == 1


def test_a_costly_value_that_is_broadcast_is_computed_ahead():
    first, second = planned(lambda x, w: x * np.exp(w), normal(100, 300), normal(300)).steps
    assert [term.op for term in first.kernel.terms] == ["load", "exp"]
    assert "exp" not in [term.op for term in second.kernel.terms]


def test_writes_in_a_loop_do_not_copy_the_array():
    def fill_rows(x):
        y = x * 2
        for row in range(1, 40):
            y[row] = np.sin(y[row - 1]) + y[row]
        return y

    x = normal(400, 100)
    assert temporary_bytes(planned(fill_rows, x)) < x.nbytes / 2


@pytest.mark.parametrize("function", [lambda x: x * 2 + 1, lambda x: np.sqrt((x * x).mean()), softmax])
def test_a_new_length_compiles_nothing(function):
    fused = taut.fuse(function, strict=True)
    fused(normal(1000)), fused(normal(2000))
    before = kernels.compiled.kernels
    for length in (64, 999, 1001, 8193, 70_000, 1_000_003):
        x = normal(length)
        np.testing.assert_allclose(fused(x), function(x), rtol=1e-5)
    assert kernels.compiled.kernels == before


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("shape", "axis"), [((1_000_003,), 0), ((100_000, 2), 0), ((30_000, 40), 0), ((9, 100_001), 1)]
)
def test_sums_are_within_the_pairwise_bound_on_any_number_of_threads(shape, axis, dtype):
    x = np.full(shape, 0.1, dtype) + (rng.random(shape) < 0.01).astype(dtype)
    total = taut.fuse(lambda x: x.sum(axis=axis), strict=True)
    truth = np.apply_along_axis(math.fsum, axis, x.astype(float))
    assert np.all(np.abs(total(x) - truth) <= math.log2(shape[axis]) * np.finfo(dtype).eps / 2 * truth)
    results = []
    for threads in (1, 2, 5):
        with taut.set_threads(threads):
            results.append(total(x).tobytes())
    assert len(set(results)) == 1


@pytest.mark.parametrize(("shape", "axis"), [((100_000,), None), ((9, 1000), 1), ((1000, 9), 0)])
def test_a_product_of_floats_is_made_in_order(shape, axis):
    factors = np.resize([1e200, 1e-200], shape[axis or 0]).reshape((-1, 1) if axis == 0 else -1)
    x = factors * (1 + normal(*shape, dtype="float64") / 1000)
    np.testing.assert_array_equal(taut.fuse(lambda x: x.prod(axis=axis), strict=True)(x), x.prod(axis=axis))


def test_results_follow_their_operands_layout():
    x = np.asfortranarray(normal(30, 40))
    assert taut.fuse(lambda x: x * 2, strict=True)(x).flags.f_contiguous


def test_a_photograph_is_normalised():
    def normalise(x):
        return (x - x.mean(axis=(0, 1))) / x.std(axis=(0, 1))

    photo = load_sample_image("china.jpg")
    np.testing.assert_allclose(taut.fuse(normalise, strict=True)(photo), normalise(photo), rtol=1e-9, atol=1e-9)


def test_a_named_length_is_an_operand_on_either_side():
    x = taut.placeholder("x", ("n", 3), "float32")
    assert str(x.shape[0] * x) == "n * x"
    np.testing.assert_array_equal((x.shape[0] - x).eval(x=np.ones((5, 3), "float32")), np.full((5, 3), 4))


@pytest.mark.parametrize("use", ["sum", "concatenate", "write"])
def test_an_empty_result_is_computed_for_its_check(use):
    x, other = graph.data(np.zeros(0)), graph.data(kept := np.ones(3))
    scattered = setitem(x, graph.data(np.array([0])), 1.0)
    outputs = {"sum": [graph.reduce("sum", scattered)], "concatenate": [graph.concatenate([scattered, other])]}
    writes = {other: graph.apply("negative", other), x: scattered} if use == "write" else {}
    with pytest.raises(IndexError, match="out of bounds"):
        compute(outputs.get(use, []), writes=writes)
    assert (kept == 1).all()
