"""What each exporter takes and gives: names, several outputs, functions, variables, users' operations and errors."""

import itertools
import subprocess
import sys
from typing import Annotated

import numpy as np
import pytest
from runtimes import LOADERS, difference

import taut

x = taut.placeholder("x", ("n",))
VALUES = np.array([2, 3], "float32")


@pytest.fixture(scope="module")
def tf():
    import tensorflow

    return tensorflow


def operations(graph):
    return [(op.name, op.type) for op in graph.get_operations()]


def test_tensorflow_creates_children_first_and_shared_nodes_once(tf):
    shared = np.exp(x)
    output = taut.export.tensorflow(shared * shared + x)
    expected = [("x", "Placeholder"), ("operation_0", "Exp"), ("operation_1", "Mul"), ("operation_2", "AddV2")]
    assert operations(output.graph) == expected
    assert output.shape.as_list() == [None]


def test_tensorflow_twice_into_one_graph(tf):
    graph, w = tf.Graph(), taut.variable("w", np.float32(10))
    names = (f"mine_{k}" for k in itertools.count())
    first = taut.export.tensorflow(x * 2 + w, graph)
    second = taut.export.tensorflow(x * 2 + w, graph)
    third = taut.export.tensorflow(-x, graph, id_gen=names.__next__)
    assert [name for name, kind in operations(graph) if kind in ("Placeholder", "VarHandleOp")] == ["x", "w"]
    assert third.op.name == "mine_0"
    with tf.compat.v1.Session(graph=graph) as session:
        session.run(tf.compat.v1.global_variables_initializer())
        assert np.array(session.run([first, second, third], {"x:0": VALUES})).tolist() == [[14, 16], [14, 16], [-2, -3]]
    with pytest.raises(taut.ExpressionError, match="has a 'x' already"):
        taut.export.tensorflow(taut.placeholder("x", (5,)), graph)
    with pytest.raises(taut.ExpressionError, match="does not allow the name 'a b'"):
        taut.export.tensorflow(taut.placeholder("a b", (5,)))


def test_tensorflow_binds_to_tensors_of_the_graph(tf):
    with tf.Graph().as_default() as graph:
        fed = tf.compat.v1.placeholder("float32", [None], "fed")
        doubled, column, unranked = fed * 2, fed[:, None], tf.compat.v1.placeholder_with_default(fed, None)
    by_name = taut.export.tensorflow(x - x.mean(), inputs={"x": doubled})
    checked = taut.export.tensorflow(x + 1, inputs={"x": unranked})
    by_parameter = taut.export.tensorflow(lambda a, b: a + b / len(b.shape), inputs={"a": fed, "b": doubled})
    assert [name for name, kind in operations(graph) if kind == "Placeholder"] == ["fed"]
    found = tf.compat.v1.Session(graph=graph).run([by_name, checked, by_parameter], {fed: VALUES})
    assert np.array(found).tolist() == [[-1, 1], [3, 4], [6, 9]]
    inside = tf.function(lambda a: taut.export.tensorflow(np.cumsum(x), inputs={"x": a + 1}), autograph=False)
    assert inside(VALUES).numpy().tolist() == [3, 7]
    for inputs, message in [
        ({"y": fed}, "`inputs` has 'y', but the inputs are"),
        ({"x": column}, "'x' is n float32, but `inputs` gives"),
        ({"x": tf.constant(VALUES)}, "takes tensors of a graph or of a tf.function"),
    ]:
        with pytest.raises(taut.ExpressionError, match=message):
            taut.export.tensorflow(x, inputs=inputs)


def test_tensorflow_does_not_take_one_variable_for_another(tf):
    graph = taut.export.tensorflow(taut.variable("w", 1.0) + 1).graph
    with pytest.raises(taut.ExpressionError, match="two variables are named 'w'"):
        taut.export.tensorflow(taut.variable("w", 2.0) + 1, graph)
    with graph.as_default():
        saved = tf.compat.v1.train.export_meta_graph()
    assert saved.collection_def.keys() == {"variables", "trainable_variables"}


def test_a_function_may_collect_further_arguments(tf):
    assert taut.export.tensorflow(lambda a, *rest, **options: -a, schemas=[x.schema]).op.type == "Neg"
    assert taut.export.tensorflow(np.tanh, schemas=[x.schema]).op.type == "Tanh"
    with pytest.raises(taut.ExpressionError, match="`schemas` is given by name"):
        taut.export.tensorflow(x, [x.schema])


def test_tensorflow_assignments_read_the_old_values(tf):
    a, b = taut.variable("a", np.float32(1)), taut.variable("b", np.float32(2))
    step = taut.export.tensorflow([a.assign(b), b.assign(a + b)])
    with tf.compat.v1.Session(graph=step[0].graph) as session:
        session.run(tf.compat.v1.global_variables_initializer())
        assert [tuple(session.run(step)) for _ in range(3)] == [(2, 3), (3, 5), (5, 8)]
    assert float(a) == 1


def test_tensorflow_keeps_the_order_of_arithmetic():
    outputs = {"rounded": (x + 1e10) - 1e10, "whole": np.floor(x / 41)}
    actual = LOADERS["tensorflow"](outputs)(x=np.array([41, 82], "float32"))
    assert (actual["rounded"].tolist(), actual["whole"].tolist()) == ([0, 0], [1, 2])


class Relu(taut.Op):
    def compute(self, x):
        return np.maximum(x, 0)

    def create_operation(self, graph, children, id_gen):
        return graph.create_op("Relu", children, name=id_gen())


class Double(taut.Op):
    def define(self, x):
        return x + x


def test_a_users_create_operation():
    expr = taut.Expr(Relu(x - 2.5))
    assert taut.export.tensorflow(expr).op.type == "Relu"
    assert LOADERS["tensorflow"]({"y": expr})(x=VALUES)["y"].tolist() == [0, 0.5]
    with pytest.raises(taut.ExpressionError, match=r"ONNX cannot express Relu .*give the Op a `define`"):
        taut.export.onnx(expr)


@pytest.mark.parametrize("target", LOADERS)
def test_definitions_variables_constants_and_gradients(target):
    w = taut.variable("w", np.array([1, -2, 3], "float32"))
    rows = taut.placeholder("rows", ("k",), "int32")
    loss = (np.tanh(w[rows, None] * x) ** 2).mean() + x[1:].max()
    outputs = {"double": taut.Expr(Double(x)), "w": w, "one": taut.constant(1, "int32"), "loss": loss}
    outputs |= taut.grad(loss, {"by_w": w, "by_x": x}) | {"alias": x + taut.placeholder("x", ("n",))}
    feeds = {"x": VALUES / 10, "rows": np.array([0, 2, 2], "int32")}
    actual, expected = LOADERS[target](outputs)(**feeds), taut.compile(outputs)(**feeds)
    assert {name: difference(actual[name], expected[name], 1e-5) for name in outputs} == dict.fromkeys(outputs)


MEAN = np.array([0.5, 0.25, 0.125], "float32")


@taut.fuse
def normalise(image: Annotated[taut.Tensor, taut.Schema(("h", "w", 3), "uint8")], gain, flip=True):
    pixels = np.asarray(image[..., ::-1] if flip else image, np.float32)
    pixels /= 255
    return np.ascontiguousarray(((pixels - MEAN) * gain).transpose(2, 0, 1)), pixels.max(axis=(0, 1))


def test_a_fused_function(tf):
    import onnxruntime
    from ai_edge_litert.interpreter import Interpreter

    schemas = {"gain": taut.Schema((), "float32")}
    feeds = {"image": np.arange(24, dtype="uint8").reshape(2, 4, 3), "gain": np.array(2, "float32")}
    tensors = taut.export.tensorflow(normalise, schemas=schemas)
    model = taut.export.onnx(normalise, schemas=schemas)
    lite = Interpreter(model_content=taut.export.tflite(normalise, schemas=schemas))
    signature = {"inputs": ["gain", "image"], "outputs": ["output_0", "output_1"]}
    assert lite.get_signature_list() == {"serving_default": signature}
    assert [dim.dim_param or dim.dim_value for dim in model.graph.output[0].type.tensor_type.shape.dim] == [3, "h", "w"]
    for results in (
        tf.compat.v1.Session(graph=tensors[0].graph).run(tensors, {f"{name}:0": x for name, x in feeds.items()}),
        onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds),
        lite.get_signature_runner()(**feeds).values(),
    ):
        assert list(map(difference, results, normalise(**feeds), [1e-6] * 2)) == [None, None]


def test_taut_reads_its_own_tflite_files():
    content = taut.export.tflite({"scaled": x[:, None] * MEAN})
    model = taut.tflite.Model(content)
    assert [(t.name, t.shape_signature) for t in (*model.inputs, *model.outputs)] == [
        ("x", (None,)),
        ("scaled", (None, 3)),
    ]
    assert content.index(MEAN.tobytes()) % 16 == 0


@pytest.mark.parametrize("target", ["tflite", "onnx"])
def test_a_deep_and_shared_graph(target):
    value = x
    for _ in range(1200):
        value = value - value * 0.001
    assert difference(LOADERS[target]({"y": value})(x=VALUES)["y"], value.eval(x=VALUES), 1e-5) is None


def test_whole_square_roots_are_exact_in_litert():
    roots = np.arange(4000, dtype="float32")
    assert difference(LOADERS["tflite"]({"y": np.sqrt(x)})(x=roots * roots)["y"], roots) is None


def test_a_refusal_names_the_operation_and_the_line():
    line = sys._getframe().f_lineno + 1
    scaled = taut.placeholder("image", (2,), "uint8") / 255
    with pytest.raises(taut.ExpressionError, match=rf"TFLite cannot express divide .*test_models.py:{line}: .*float32"):
        taut.export.tflite(np.exp(scaled))
    with pytest.raises(taut.ExpressionError, match=r"ONNX cannot express inv of 2x2 float32 at .*test_models.py"):
        taut.export.onnx(np.linalg.inv(taut.placeholder("m", (2, 2))))


@pytest.mark.parametrize("export", [taut.export.tflite, taut.export.onnx])
def test_other_refusals(export):
    for source, schemas, message in [
        (taut.variable("w", 1.0).assign(2.0), None, "cannot express assign"),
        (x * 1j, None, "complex64 is not exported"),
        (taut.placeholder("z", (2,), "complex64"), None, "complex64 is not exported"),
        (x + taut.placeholder("x", ("n",), "int8"), None, "'x' is both n float32 and n int8"),
        ({"x": x + 1}, None, "names both an input and an output"),
        ("x + 1", None, "not a formula"),
        (taut.compile(x + 1), None, "or `compile`'s result"),
        (lambda a, *rest, **options: a, [((2,), "int8")], "needs a Schema for 'a'.* not a tuple"),
        ([], None, "at least one output"),
        (x, [x.schema], "only a function takes `schemas`"),
        (normalise, None, "needs a Schema for 'gain'"),
        (normalise, {"other": x.schema}, "does not match the parameters"),
        (lambda a: a + np.random.rand(), [x.schema], "cannot be made into a graph"),
    ]:
        with pytest.raises(taut.ExpressionError, match=message):
            export(source, schemas=schemas)


def test_a_missing_extra_gives_one_line():
    script = """
import sys, taut
sys.modules.update(tensorflow=None, ai_edge_litert=None, onnx=None)
for name in ("tensorflow", "tflite", "onnx"):
    try:
        getattr(taut.export, name)(taut.placeholder("x", (1,)))
    except ImportError as error:
        print(error)
"""
    lines = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.splitlines()
    assert [line.split('"')[1] for line in lines] == [".[tensorflow]", ".[tflite]", ".[onnx]"]
