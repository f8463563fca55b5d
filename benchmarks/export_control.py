"""Exported loops in LiteRT and ONNX Runtime, on one thread, beside the same functions in NumPy."""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
from ai_edge_litert.interpreter import Interpreter
from timing import report, seconds_per_call

import taut

sys.path.append(str(Path(__file__).parent.parent / "tests" / "export"))
from functions_with_control import masked, scan, shrinking


def race(function, **arrays):
    schemas = [taut.Schema(("n", *x.shape[1:]), x.dtype) for x in arrays.values()]
    content, model = taut.export.tflite(function, schemas=schemas), taut.export.onnx(function, schemas=schemas)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    runs = {
        f"LiteRT, {len(content) // 1000} kB": partial(
            Interpreter(model_content=content).get_signature_runner(), **arrays
        ),
        f"ONNX, {model.ByteSize() // 1000} kB": partial(
            onnxruntime.InferenceSession(model.SerializeToString(), options).run, None, arrays
        ),
    }
    for name, run in runs.items():
        rows = len(next(iter(arrays.values())))
        report(
            f"{function.__name__} of {rows}, {name}",
            seconds_per_call(run),
            seconds_per_call(function, *arrays.values()),
        )


if __name__ == "__main__":
    generator = np.random.default_rng(0)
    for count in (100, 1000):
        low = generator.uniform(0, 300, (count, 2))
        boxes = np.hstack([low, low + generator.uniform(30, 120, (count, 2))]).astype("float32")
        for function in (shrinking, masked):
            race(function, boxes=boxes, scores=generator.random(count, "float32"))
    race(scan, x=generator.standard_normal((1000, 3), "float32"))
