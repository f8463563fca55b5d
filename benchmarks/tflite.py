"""Listing a model and dequantizing its weights, against the same through LiteRT: python tflite.py [MODEL...]

Without arguments it generates a model the size of MobileNet's pointwise layers.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from timing import report, seconds_per_call

import taut

sys.path.append(str(Path(__file__).parent.parent / "tests"))


def generated(folder):
    from tflite_models import ModelBuilder

    builder, rng = ModelBuilder(), np.random.default_rng(0)
    widths = (32, 64, 128, 128, 256, 256, 512, 512, 512, 512, 512, 512, 1024, 1024, 1000)
    for layer, shape in enumerate(zip(widths[1:], widths, strict=False)):
        builder.tensor(f"w{layer}", rng.integers(-127, 128, shape, np.int8), scale=rng.random(shape[0]) + 0.1)
    path = Path(folder, "generated.tflite")
    path.write_bytes(builder.build())
    return path


def litert(path):
    return Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)


def details(interpreter):
    return [(n, tensor) for n in range(interpreter.num_subgraphs()) for tensor in interpreter.get_tensor_details(n)]


def list_with_litert(path):
    return [(t["name"], t["shape"], t["dtype"], t["quantization_parameters"]) for _, t in details(litert(path))]


def list_with_taut(path):
    return [(t.name, t.has_rank and t.shape, t.dtype, t.quantization_params) for t in taut.tflite.Model(path)]


def dequantize_with_litert(path, weights):
    """LiteRT does not say which tensors have data, so it is told."""
    interpreter, results = litert(path), []
    for subgraph, tensor in details(interpreter):
        if (subgraph, tensor["index"]) in weights:
            codes, params = interpreter.get_tensor(tensor["index"], subgraph), tensor["quantization_parameters"]
            grid = [-1 if axis == params["quantized_dimension"] else 1 for axis in range(codes.ndim)]
            zeros = params["zero_points"].astype(np.float32).reshape(grid)
            results.append((codes.astype(np.float32) - zeros) * params["scales"].reshape(grid))
    return results


def dequantize_with_taut(path):
    return [np.asarray(t.dequantize()) for t in taut.tflite.Model(path) if t.has_data and t.quantization_params]


def race(path):
    name = Path(path).stem[:30]
    report(f"list {name}", seconds_per_call(list_with_taut, path), seconds_per_call(list_with_litert, path), goal=1)
    quantized = [t for t in taut.tflite.Model(path) if t.has_data and t.quantization_params]
    if not quantized or any(t.quantization_params.block_size for t in quantized):  # LiteRT gives no blocks' scales
        return
    weights = {(t.subgraph, t.index) for t in quantized}
    for ours, theirs in zip(dequantize_with_taut(path), dequantize_with_litert(path, weights), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6)
    peer = seconds_per_call(dequantize_with_litert, path, weights)
    report(f"list and dequantize {name}", seconds_per_call(dequantize_with_taut, path), peer, goal=1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for path in sys.argv[1:] or [generated(folder)]:
            race(path)
