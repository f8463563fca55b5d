"""Runs exported models in the real TensorFlow, LiteRT and ONNX Runtime."""

import numpy as np

import taut


def _tensorflow(outputs, **options):
    import tensorflow as tf

    graph = tf.Graph()
    tensors = taut.export.tensorflow(outputs, graph, **options)
    if not isinstance(tensors, dict):
        tensors = {f"output_{k}": x for k, x in enumerate(tensors)} if type(tensors) is tuple else {"output": tensors}
    session = tf.compat.v1.Session(graph=graph)
    for variable in graph.get_collection("variables"):
        session.run(variable.initializer)
    names = {op.name for op in graph.get_operations()}
    return lambda **feeds: session.run(tensors, {f"{name}:0": x for name, x in feeds.items() if name in names})


def _tflite(outputs, **options):
    from ai_edge_litert.interpreter import Interpreter

    runner = Interpreter(model_content=taut.export.tflite(outputs, **options), num_threads=1).get_signature_runner()
    return lambda **feeds: runner(**{name: np.asarray(feeds[name]) for name in runner.get_input_details()})


def _onnx(outputs, **options):
    import onnx
    import onnxruntime

    model = taut.export.onnx(outputs, **options)
    onnx.checker.check_model(model, full_check=True)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings)

    def run(**feeds):
        values = session.run(None, {x.name: np.asarray(feeds[x.name]) for x in session.get_inputs()})
        return dict(zip((x.name for x in session.get_outputs()), values, strict=True))

    return run


# Each takes what `taut.export` does, and gives a function from arrays by name to a dict of arrays.
LOADERS = {"tensorflow": _tensorflow, "tflite": _tflite, "onnx": _onnx}


def tflite_operators(content):
    from ai_edge_litert import schema_py_generated as schema

    model = schema.ModelT.InitFromPackedBuf(content, 0)
    names = {code: name for name, code in vars(schema.BuiltinOperator).items()}
    return [names[model.operatorCodes[step.opcodeIndex].builtinCode] for step in model.subgraphs[0].operators]


def difference(actual, expected, tolerance=0.0, signed_zeros=False):
    """How two arrays differ, or None."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return f"{actual.shape} {actual.dtype} is not {expected.shape} {expected.dtype}"
    with np.errstate(all="ignore"):
        same = (actual == expected) | ((actual != actual) & (expected != expected))
        if expected.dtype.kind in "fV":
            wide, wanted = actual.astype(float), expected.astype(float)
            same |= np.isfinite(wanted) & (abs(wide - wanted) <= tolerance * abs(wanted))
            if signed_zeros:
                same &= (wanted != 0) | (np.signbit(wide) == np.signbit(wanted))
    wrong = np.flatnonzero(~same)[:4]
    return f"at {wrong}: {actual.flat[wrong]} is not {expected.flat[wrong]}" if wrong.size else None
