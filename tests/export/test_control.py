"""Branches, loops and selections, run in the real runtimes against NumPy."""

import inspect
import os

import numpy as np
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter
from export.functions_with_control import MATRICES, SUPPRESSIONS, scaled, scan, shrinking, without_branches
from export.random_control import RandomFunction
from runtimes import LOADERS, tflite_operators

import taut
from taut import Schema

ROWS = Schema(("n", 3), "float32")
SEEDS = range(*map(int, os.environ.get("TAUT_PROGRAMS", "0:8").split(":")))


def detections(count):
    rng = np.random.default_rng(count)
    low = rng.uniform(0, 50, (count, 2))
    return np.hstack([low, low + rng.uniform(10, 40, (count, 2))]).astype("float32"), rng.random(count, "float32")


def schemas_for(count):
    return [Schema((count, 4), "float32"), Schema((count,), "float32")]


def compare(target, function, schemas, calls, **options):
    run, names = LOADERS[target](function, schemas=schemas, **options), inspect.signature(function).parameters
    for arrays in calls:
        found, expected = run(**dict(zip(names, arrays, strict=False))), function(*map(np.copy, arrays))
        if type(expected) is tuple:
            expected = {f"output_{k}": value for k, value in enumerate(expected)}
        for name, value in (expected if type(expected) is dict else {"output": expected}).items():
            if np.size(value) or found[name].size:
                assert found[name].shape == np.shape(value) and found[name].dtype.kind == np.array(value).dtype.kind
                np.testing.assert_allclose(found[name], value, rtol=1e-4, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("target", LOADERS)
@pytest.mark.parametrize("function", SUPPRESSIONS)
def test_non_maximum_suppression(function, target):
    compare(target, function, schemas_for("n"), map(detections, (24, 1, 0, 40)))


@pytest.mark.parametrize("target", LOADERS)
@pytest.mark.parametrize("function", MATRICES)
def test_branches_and_loops(function, target):
    rng = np.random.default_rng(0)
    calls = [[rng.normal(0, scale, (n, 3)).astype("float32")] for n in (12, 1, 2) for scale in (1, 0.2, 9)]
    compare(target, function, [ROWS], calls)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_function(seed):
    """TAUT_PROGRAMS=first:last runs other seeds."""
    shape, dtype = [("n", "m"), ("n", 3), (10, 3)][seed % 3], ["float32", "int64"][seed % 2]
    lengths, rng = [{"n": n, "m": m} for n, m in ((4, 3), (1, 1), (2, 5))], np.random.default_rng(seed)
    calls = [[rng.integers(-2, 6, [known.get(n, n) for n in shape]).astype(dtype)] for known in lengths]
    for target in ("onnx", "tflite"):
        try:
            compare(target, RandomFunction(seed).function, [Schema(shape, dtype)], calls)
        except taut.ExpressionError as error:
            assert "holds too" in str(error) or "on one path only" in str(error)


@pytest.mark.parametrize("function", [shrinking, without_branches])
def test_the_size_does_not_depend_on_the_number_of_boxes(function):
    few, many = (taut.export.tflite(function, schemas=schemas_for(count)) for count in (20, 4000))
    assert "WHILE" in tflite_operators(few) and len(many) < 1.2 * len(few)
    few, many = (taut.export.onnx(function, schemas=schemas_for(count)) for count in (20, 4000))
    assert "Loop" in {node.op_type for node in few.graph.node} and many.ByteSize() < 1.2 * few.ByteSize()
    compare("tflite", function, schemas_for(20), [detections(20)])


def test_a_branch_is_the_targets_own():
    assert "IF" in tflite_operators(taut.export.tflite(scaled, schemas=[ROWS]))
    model = taut.export.onnx(scaled, schemas=[ROWS])
    assert "If" in {node.op_type for node in model.graph.node}
    assert model.graph.output[0].type.tensor_type.shape.dim[0].dim_param == "n"
    assert "StatelessIf" in {op.type for op in taut.export.tensorflow(scaled, schemas=[ROWS]).graph.get_operations()}


def test_a_branch_on_a_constant_is_left_out():
    def counted(x):
        seen = [3]
        if len(x) > 2:
            seen = seen[-3:]
            if seen[-1] > 1:
                seen.append(len(x))
        return seen

    assert str(taut.export.onnx(counted, schemas=[ROWS])).count('"If"') == 1
    compare("onnx", counted, [ROWS], [[np.ones((n, 3), "float32")] for n in (1, 4)])


def test_the_oldest_opset():
    compare("onnx", shrinking, schemas_for("n"), map(detections, (24, 0)), opset=11)
    compare("onnx", scan, [ROWS], [[np.ones((4, 3), "float32")]], opset=11)


def test_short_loops_and_those_that_the_target_cannot_run_are_written_out():
    def decayed(x, steps):
        for step in range(steps):
            x = x * (1 - step / 40)  # Python's floats are float64
        return x

    assert "Loop" not in str(taut.export.onnx(lambda x: decayed(x, 8), schemas=[ROWS]))
    assert "Loop" in str(taut.export.onnx(lambda x: decayed(x, 9), schemas=[ROWS]))
    compare("tflite", lambda x: decayed(x, 20), [ROWS], [[np.ones((2, 3), "float32")]])


def halved(x):
    assert x[0, 0] >= 0
    for step in range(20):
        if x[step].max() < 0.1:
            return x > 0
        x = x / 2
    raise ArithmeticError(f"{len(x)} rows did not settle")


@pytest.mark.parametrize("target", LOADERS)
def test_what_python_would_raise_is_an_error_in_the_runtime(target):
    run = LOADERS[target](halved, schemas=[ROWS])
    for rows, value in ((30, -1), (2, 1), (30, np.inf)):
        with pytest.raises(Exception, match=r"Gather|GATHER|is not in"):
            LOADERS[target](halved, schemas=[ROWS])(x=np.full((rows, 3), value, "float32"))
    assert run(x=np.ones((30, 3), "float32"))["output"].all()


def shared(x):
    first, second = x + 1, x * 2
    chosen = first if x[0, 0] > 0 else second
    chosen[0] = 5  # another variable holds too
    return first


def remembered(x):
    total, totals = x[0].copy(), []
    for row in x:
        total += row  # a list or a reshaped view holds too
        totals.append(total)
    return np.stack(totals)


def retyped(x):
    if x.max() > 1:
        return x.astype(int)
    return x  # an int64 array of rank 2 on one path and a float32 array of rank 2 on another


def talkative(x):
    while x.max() > 1:
        print(x)  # it calls print
        x = x / 2
    return x


def careful(x):
    try:  # cannot catch an error
        return x[int(x[0, 0]) :] if x.any() else x
    except ValueError:
        return x


def silent(x):
    if x.max() > 1:
        return x
    return None  # it returns nothing


def endless(x):
    rows = [row * 2 for row in x]
    for row in rows:  # a list whose length changes
        rows.append(row)
    return np.stack(rows)


@pytest.mark.parametrize("function", [shared, endless, remembered, retyped, talkative, careful, silent])
def test_what_cannot_be_exported_is_refused_by_line(function):
    lines, first = inspect.getsourcelines(function)
    ((number, reason),) = ((k, line.split("# ")[1].strip()) for k, line in enumerate(lines, first) if "# " in line)
    with pytest.raises(taut.ExpressionError, match=rf"{reason}.*test_control.py:{number}$"):
        taut.export.onnx(function, schemas=[ROWS])


def test_branches_that_are_nested_too_deep_for_a_file():
    def graded(x, steps):
        for step in [*range(steps)]:
            if x[0, 0] < step:
                return x * step
        return x

    compare("onnx", lambda x: graded(x, 24), [ROWS], [[np.full((1, 3), 22.5, "float32")]])
    with pytest.raises(taut.ExpressionError, match=r"nested over 24 deep.*test_control.py"):
        taut.export.onnx(lambda x: graded(x, 40), schemas=[ROWS])


def test_a_scalar_input_that_a_loop_replaces():
    def settled(output):
        while output > 1:
            output = output / 2
        return output

    assert LOADERS["onnx"](settled, schemas=[Schema((), "float32")])(output=np.float32(6)) == {"result": 0.75}


def test_gradient_descent():
    slope = taut.grad(lambda x: ((x - 1) ** 2).sum())

    def descended(x):
        while abs(slope(x)).max() > 0.01:
            x = x - slope(x) / 4
        return x

    compare("onnx", descended, [ROWS], [[np.zeros((2, 3), "float32")]])


def test_suppression_is_attached_to_a_detector():
    boxes, scores = detections(30)
    x = taut.placeholder("x", ("n", 5))
    detector, raw = {"boxes": x[:, :4] * 2, "scores": x[:, 4]}, np.column_stack([boxes / 2, scores])
    ends = {"before": lambda raw: raw[raw[:, 4] > 0.3], "after": shrinking, "schemas": [Schema(("m", 5), "float32")]}
    expected = shrinking(boxes[scores > 0.3], scores[scores > 0.3])
    lite = Interpreter(model_content=taut.export.attach(taut.export.tflite(detector), **ends))
    assert lite.get_signature_runner()(raw=raw)["output"].tolist() == expected
    joined = taut.export.attach(taut.export.onnx(detector), **ends)
    assert onnxruntime.InferenceSession(joined.SerializeToString()).run(None, {"raw": raw})[0].tolist() == expected


def test_a_loop_inside_a_tf_function():
    import tensorflow as tf

    @tf.function(input_signature=[tf.TensorSpec((None, 4)), tf.TensorSpec((None,))])
    def suppressed(boxes, scores):
        return taut.export.tensorflow(shrinking, inputs={"boxes": boxes, "scores": scores})

    assert suppressed(*detections(30)).numpy().tolist() == shrinking(*detections(30))
