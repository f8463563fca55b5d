"""TFLite models: `Model` reads a file with no runtime installed, and `Interpreter` runs one on LiteRT."""

from taut.tflite.interpreter import Interpreter, LiveTensor
from taut.tflite.metadata import Metadata, TensorMetadata
from taut.tflite.model import Model, Signature, Subgraph
from taut.tflite.tensor import ModelTensor, TensorView
from taut.tflite.tensor_type import TensorType

__all__ = [
    "Interpreter", "LiveTensor", "Metadata", "Model", "ModelTensor", "Signature", "Subgraph", "TensorMetadata",
    "TensorType", "TensorView",
]  # fmt: skip
