"""Builds .tflite files with LiteRT's own schema classes."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema


def record(kind, **values):
    made = getattr(schema, f"{kind}T")()
    assert set(values) <= set(vars(made))
    vars(made).update(values)
    return made


def type_number(dtype):
    return getattr(schema.TensorType, str(dtype).upper())


def string_bytes(strings):
    ends = np.cumsum([0, *map(len, strings)]) + 4 * (len(strings) + 2)
    return np.int32([len(strings), *ends]).tobytes() + b"".join(strings)


class ModelBuilder:
    def __init__(self):
        self.model = record("Model", version=3, operatorCodes=[], subgraphs=[], buffers=[record("Buffer")])
        self.model.signatureDefs = []
        self.subgraph()

    def subgraph(self):
        self.graph = record("SubGraph", tensors=[], inputs=[], outputs=[], operators=[])
        self.model.subgraphs.append(self.graph)

    def tensor(self, name, data=None, shape=None, dtype=None, scale=None, zero_point=0, axis=0, **fields):
        """`data` is an array, or the stored bytes. Gives the tensor's index."""
        if isinstance(data, np.ndarray):
            shape, dtype, data = data.shape if shape is None else shape, dtype or data.dtype, data.tobytes()
        if data is not None:
            fields["buffer"] = len(self.model.buffers)
            self.model.buffers.append(record("Buffer", data=np.frombuffer(data, np.uint8)))
        if scale is not None:
            scales = np.float32(scale).ravel()
            zeros = np.broadcast_to(np.int64(zero_point), scales.shape).copy()
            fields["quantization"] = record(
                "QuantizationParameters", scale=scales, zeroPoint=zeros, quantizedDimension=axis
            )
        number = dtype if isinstance(dtype, int) else type_number(dtype or "float32")
        self.graph.tensors.append(record("Tensor", name=name, shape=list(shape), type=number, **fields))
        return len(self.graph.tensors) - 1

    def input(self, name, shape, dtype="float32", **fields):
        self.graph.inputs.append(self.tensor(name, None, shape, dtype, **fields))
        return self.graph.inputs[-1]

    def operator(self, kind, inputs, name, shape, dtype="float32", options=None, output=False, **fields):
        """Gives the index of its one result."""
        code = getattr(schema.BuiltinOperator, kind)
        self.model.operatorCodes.append(record("OperatorCode", deprecatedBuiltinCode=min(code, 127), builtinCode=code))
        result = self.tensor(name, None, shape, dtype, **fields)
        step = record("Operator", opcodeIndex=len(self.model.operatorCodes) - 1, inputs=inputs, outputs=[result])
        if options:
            step.builtinOptionsType, step.builtinOptions = getattr(schema.BuiltinOptions, options), record(options)
        self.graph.operators.append(step)
        self.graph.outputs += [result] if output else []
        return result

    def signature(self, key, inputs, outputs):
        ports = [[record("TensorMap", name=n, tensorIndex=i) for n, i in side.items()] for side in (inputs, outputs)]
        index = len(self.model.subgraphs) - 1
        self.model.signatureDefs.append(
            record("SignatureDef", signatureKey=key, inputs=ports[0], outputs=ports[1], subgraphIndex=index)
        )

    def build(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def detailed(kind, **values):
    """A quantization table that has one of the `details` union's members."""
    number = getattr(schema.QuantizationDetails, kind)
    return record("QuantizationParameters", detailsType=number, details=record(kind, **values))


def dense_level(size):
    return record("DimensionMetadata", format=0, denseSize=size)


def compressed_level(segments, indices, kinds=("Int32Vector", "Int32Vector")):
    first, second = (getattr(schema.SparseIndexVector, kind) for kind in kinds)
    return record(
        "DimensionMetadata", format=1, arraySegmentsType=first, arraySegments=record(kinds[0], values=segments),
        arrayIndicesType=second, arrayIndices=record(kinds[1], values=indices),
    )  # fmt: skip


def sparse(order, levels, block_map=None):
    return record("SparsityParameters", traversalOrder=order, dimMetadata=levels, blockMap=block_map)


def classifier(quantized, hidden_scale=2 / 255):
    """Says which channel of a 4x4 RGB image, from 0 to 1, is brightest. Too small a `hidden_scale` clips a layer."""
    builder = ModelBuilder()
    dtype = "int8" if quantized else "float32"

    def coded(scale, zero_point=-128):
        return {"scale": scale, "zero_point": zero_point} if quantized else {}

    def dense(x, name, weights, **fields):
        step = np.abs(weights).max() / 127
        stored = np.rint(weights / step).astype(np.int8) if quantized else np.float32(weights)
        matrix = builder.tensor(f"{name} weights", stored, **coded(step, 0))
        return builder.operator(
            "FULLY_CONNECTED", [x, matrix, -1], name, (1, 3), dtype, "FullyConnectedOptions", **fields
        )

    image = builder.input("image", (1, 4, 4, 3), dtype, **coded(1 / 255))
    means = dense(image, "means;folded" if quantized else "means;other", np.tile(np.eye(3), 16) / 16, **coded(1 / 255))
    hidden = dense(means, "hidden", np.eye(3) * 2, **coded(hidden_scale))
    dense(hidden, "scores", np.eye(3) / 2, output=True, **coded(1 / 255))
    return builder.build()
