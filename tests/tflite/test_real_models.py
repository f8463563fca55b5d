"""Public models, which are not part of the project. Set TAUT_MODELS to their folder."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert
from click.testing import CliRunner

from taut.cli import main
from taut.tflite import Interpreter, Model

FOLDER = Path(os.environ.get("TAUT_MODELS", Path(__file__).parents[3] / "shared" / "models"))
pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="there is no folder of real models")
equal = np.testing.assert_array_equal


def official(path):
    resolver = litert.OpResolverType.BUILTIN_REF
    return litert.Interpreter(str(path), experimental_op_resolver_type=resolver, experimental_preserve_all_tensors=True)


@pytest.mark.parametrize("name", sorted({path.stem for path in FOLDER.glob("*.tflite")} - {"person_detect"}))
def test_every_tensor_matches_litert(name):
    model, interpreter = Model(FOLDER / f"{name}.tflite"), official(FOLDER / f"{name}.tflite")
    for subgraph in model.subgraphs:
        for details in interpreter.get_tensor_details(subgraph.index):
            tensor, params = subgraph.tensors[details["index"]], details["quantization_parameters"]
            assert (tensor.name, tensor.shape if tensor.has_rank else ()) == (details["name"], tuple(details["shape"]))
            if tensor.quantization_params is not None and tensor.quantization_params.block_size is None:
                equal(tensor.quantization_params.scale, params["scales"])
                equal(tensor.quantization_params.zero_point, params["zero_points"])
            if tensor.has_data and not tensor.is_sparse:
                theirs = interpreter.get_tensor(tensor.index, subgraph.index)
                equal(np.asarray(tensor, theirs.dtype), theirs)


def test_sparse_weights_match_densify():
    path = FOLDER / "face_detection_full_range_sparse.tflite"
    interpreter = official(path)
    interpreter.allocate_tensors()
    interpreter.set_tensor(Model(path).inputs[0].index, np.zeros((1, 192, 192, 3), np.float32))
    interpreter.invoke()
    steps = [step for step in Model(path).subgraphs[0].operators if step.inputs[0].is_sparse]
    assert len(steps) == 46
    for step in steps:
        equal(step.inputs[0].dequantize(), interpreter.get_tensor(step.outputs[0].index))


def test_blockwise_weights_give_the_layers_output():
    interpreter = Interpreter(FOLDER / "qwen_fc_blockwise_quantized.tflite")
    (weights,) = [tensor for tensor in interpreter.model if tensor.quantization_params]
    x = np.random.default_rng(0).standard_normal((1, 1, 1024), np.float32)
    (result,) = interpreter.run(x).values()
    assert np.linalg.norm(x @ np.asarray(weights.dequantize()).T - result) < 0.02 * np.linalg.norm(result)


@pytest.mark.parametrize("model", ["vww_96_int8", "person_detect"])
@pytest.mark.parametrize(("image", "expected"), [("no_person", 0), ("person", 1)])
def test_the_photographs_are_classified(model, image, expected):
    line = ["run", f"{FOLDER}/{model}.tflite", f"{FOLDER}/{image}.bmp", "--signed-pixels", "--json"]
    assert json.loads(CliRunner().invoke(main, line).stdout)["outputs"][0]["top"][0]["class"] == expected


def test_labels():
    labels = Model(FOLDER / "mobilenet_v1_0.25_128_quant.tflite").labels
    assert (len(labels), labels[0]) == (1001, "background")


def test_reset_forgets_a_streaming_models_state():
    interpreter, frame = Interpreter(FOLDER / "vad.tflite"), np.full((1, 3, 40), 50, np.int8)

    def stream():
        return [[values.tolist() for values in interpreter.run(frame, intermediates=True).values()] for _ in range(2)]

    first = stream()
    interpreter.reset()
    assert first[0] != first[1] and stream() == first
