"""The initializers of an ONNX model, through the onnx package. Those kept as external data stay on the disk."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from taut.dtypes import as_dtype
from taut.errors import FormatError, import_extra
from taut.formats.adapters import beside
from taut.formats.adapters.onnx_summary import summarize
from taut.formats.layout import Entry
from taut.formats.members import Member, placed
from taut.formats.positioned import PositionedFile
from taut.formats.records import TEXT, Header, declared_schema
from taut.formats.source import Listing, Source, library_errors

_IN_NIBBLES = ("int4", "uint4", "float4_e2m1fn")
_NARROWER = ("int2", "uint2", "float6_e2m3fn", "float6_e3m2fn")


def open_file(path: str, require_room: Callable[[str], None]) -> Source:
    onnx = import_extra("onnx", "onnx")
    files = {path: PositionedFile(path)}
    require_room("is a protobuf, which must be read whole")
    with library_errors("this is not an ONNX model"):
        model = onnx.load(path, format="protobuf", load_external_data=False)
    if not model.HasField("graph"):
        raise FormatError("this is not an ONNX model: it has no graph")
    listing = Listing()
    for scope, graph in _graphs(model.graph, ""):
        for tensor in graph.initializer:
            for place in tensor.external_data:
                if place.key == "location" and place.value not in files:
                    files[place.value] = PositionedFile(beside(path, place.value))
            # Only sibling branches can use one name twice.
            listing.add(
                scope + tensor.name if tensor.name in listing.headers else tensor.name, _described, tensor, files
            )
        listing.unreadable |= {sparse.values.name: "it is a sparse tensor" for sparse in graph.sparse_initializer}
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    source = Source(listing.contents(metadata), listing.members, list(files.values()))
    source.summary = summarize(model, [graph for _, graph in _graphs(model.graph, "")])
    return source


def _graphs(graph: Any, scope: str) -> Iterator[tuple[str, Any]]:
    """A graph, and the branches and the loop bodies in it."""
    yield scope, graph
    for number, node in enumerate(graph.node):
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g, f"{scope}{node.name or number}/{attribute.name}/")


def _described(name: str, tensor: Any, files: dict[str, PositionedFile]) -> tuple[Header, Member]:
    onnx = import_extra("onnx", "onnx")
    with library_errors("the onnx package cannot read it"):
        dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type))
        header = Header(declared_schema(list(tensor.dims), TEXT if dtype.hasobject else as_dtype(dtype)), name)
        if not onnx.external_data_helper.uses_external_data(tensor):
            return header, np.asarray(onnx.numpy_helper.to_array(tensor), header.dtype)
        place = onnx.external_data_helper.ExternalDataInfo(tensor)
        if dtype.hasobject or dtype.name in _NARROWER:
            raise FormatError(f"it is {dtype.name} in external data")
        entry = Entry(header, place.offset or 0, dtype, in_nibbles=dtype.name in _IN_NIBBLES)
        if entry.offset < 0 or place.length not in (None, entry.byte_size):
            raise FormatError(f"{header.schema} takes {entry.byte_size} bytes, not {place.length} from {entry.offset}")
        return header, placed(files[place.location], entry)
