"""Models with TFLite metadata and appended files. The numbers are the fields' places in metadata_schema.fbs."""

import io
import zipfile

import flatbuffers
import numpy as np
from flatbuffers import flexbuffers
from tflite_models import ModelBuilder, record

FEATURE, IMAGE, BOXES, AUDIO = range(1, 5)
AXIS_LABELS, VALUE_LABELS, SIGMOIDS = range(2, 5)


def written(builder, value):
    """A dict is a table by field number, a list a vector of tables, and a NumPy scalar has the width of its dtype."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value)
    if isinstance(value, list):
        items = [written(builder, item) for item in value]
        builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            builder.PrependUOffsetTRelative(item)
        return builder.EndVector()
    links = {field: written(builder, item) for field, item in value.items() if not isinstance(item, np.generic)}
    builder.StartObject(max(value, default=0) + 1)
    for field, item in value.items():
        if field in links:
            builder.PrependUOffsetTRelativeSlot(field, links[field], 0)
        else:
            getattr(builder, f"Prepend{item.dtype.name.capitalize()}Slot")(field, item.item(), 0)
    return builder.EndObject()


def union(kind, table):
    return {0: np.uint8(kind), 1: table}


def port(name="", content=FEATURE, properties=None, units=(), files=()):
    associated = [{0: file, 2: np.uint8(kind)} for file, kind in files]
    return {0: name, 3: union(content, properties or {}), 4: list(units), 6: associated}


def image_port(mean, std):
    return port("image", IMAGE, units=[union(1, {0: np.float32(mean).ravel(), 1: np.float32(std).ravel()})])


def described(builder, inputs=None, outputs=None, files=None):
    """The model's bytes."""
    if inputs or outputs:
        writer = flatbuffers.Builder()
        writer.Finish(written(writer, {0: "Toy", 3: [{2: inputs or [], 3: outputs or []}], 5: "MIT"}), b"M001")
        builder.model.metadata = [record("Metadata", name="TFLITE_METADATA", buffer=len(builder.model.buffers))]
        builder.model.buffers.append(record("Buffer", data=np.frombuffer(writer.Output(), np.uint8)))
    stream = io.BytesIO(builder.build())
    with zipfile.ZipFile(stream, "a") as archive:
        for name, text in (files or {}).items():
            archive.writestr(name, text)
    return stream.getvalue()


def echo(shape, dtype="float32", **fields):
    """Its output is its input."""
    builder = ModelBuilder()
    x = builder.input("x", shape, dtype, **fields)
    axes = builder.tensor("axes", np.arange(len(shape), dtype=np.int32))
    builder.operator("TRANSPOSE", [x, axes], "y", shape, dtype, output=True, **fields)
    return builder


def saying(shape=(1, 10, 20, 3), **outputs):
    """It gives these arrays for any picture."""
    builder = ModelBuilder()
    builder.input("image", shape)
    for name, values in outputs.items():
        stored = builder.tensor(f"stored {name}", values)
        builder.operator("CAST", [stored], name, values.shape, values.dtype, output=True)
    return builder


def detector(order=(0, 1, 2, 3)):
    """TFLite's own operator finds class 2 in the lower right quarter, 0 in the upper left, and a faint 1."""
    builder = ModelBuilder()
    builder.input("image", (1, 10, 20, 3))
    anchors = np.float32([[0.25, 0.25, 0.5, 0.5], [0.75, 0.75, 0.5, 0.5], [0.25, 0.75, 0.1, 0.1]])
    scores = np.float32([[[0, 0.75, 0, 0], [0, 0, 0, 0.875], [0, 0, 0.125, 0]]])
    operands = {"offsets": np.zeros((1, 3, 4), np.float32), "scores": scores, "anchors": anchors}
    first = builder.operator("CUSTOM", [builder.tensor(*item) for item in operands.items()], "out", ())
    step = builder.graph.operators[-1]
    step.outputs = [first, *(builder.tensor(f"out:{number}", None, ()) for number in (1, 2, 3))]
    options = {"max_detections": 5, "max_classes_per_detection": 1, "num_classes": 3}
    options |= {"nms_score_threshold": 0.01, "nms_iou_threshold": 0.5} | {f"{axis}_scale": 1.0 for axis in "yxhw"}
    step.customOptions = list(flexbuffers.Dumps(options))
    builder.model.operatorCodes[-1].customCode = "TFLite_Detection_PostProcess"
    builder.graph.outputs = [step.outputs[number] for number in order]
    return builder
