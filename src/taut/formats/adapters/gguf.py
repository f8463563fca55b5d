"""GGUF, through the gguf package. Tensors that are quantized in blocks give their real values, as float32."""

import os
import re
import struct
from functools import cache, partial
from typing import Any

import numpy as np

from taut.dtypes import FLOAT32, Array, as_dtype
from taut.errors import FormatError, import_extra
from taut.formats.adapters import beside
from taut.formats.cf import as_metadata
from taut.formats.layout import Entry
from taut.formats.members import Encoded, Encoding, Member, Sliced, placed
from taut.formats.positioned import PositionedFile
from taut.formats.records import Header, declared_schema, located
from taut.formats.source import Listing, Source, library_errors

_LONGEST_LIST = 1024  # longer ones are a tokenizer's
_FIRST_PART = re.compile(r"(.*)-00001(-of-(\d{5})\.gguf)")


def open_file(path: str, _: object) -> Source:
    """The first file of a model that is split stands for all of them."""
    listing = Listing()
    file, metadata = _list(path, listing)
    files = [file]
    if (first := _FIRST_PART.fullmatch(os.path.basename(path))) and metadata.get("split.count") == int(first[3]):
        for number in range(2, int(first[3]) + 1):
            part = beside(path, name := f"{first[1]}-{number:05}{first[2]}")
            with located("shard", name):
                files.append(_list(part, listing)[0])
    return Source(listing.contents(metadata), listing.members, files)


def _list(path: str, listing: Listing) -> tuple[PositionedFile, dict[str, Any]]:
    reader_class, file = _reader_class(), PositionedFile(path)
    with library_errors("it is not GGUF, or it is cut short"):
        reader = reader_class(path)
        fields = (field for field in reader.fields.values() if field.data and not field.name.startswith("GGUF."))
        metadata = {field.name: as_metadata(field.contents()) for field in fields}
    for tensor in reader.tensors:
        listing.add(tensor.name, _described, tensor, file, reader.byte_order == "S")
    return file, metadata


@cache
def _reader_class() -> Any:
    gguf = import_extra("gguf", "gguf")

    class Reader(gguf.GGUFReader):  # type: ignore[misc, name-defined]
        """Steps over long lists. The library makes arrays of each item, which takes a vocabulary many seconds."""

        def _get_field_parts(self, offset: int, kind: int) -> Any:
            order = "<" if self.endianess == gguf.GGUFEndian.LITTLE else ">"
            if kind == gguf.GGUFValueType.ARRAY:
                item, count = (head := struct.Struct(f"{order}IQ")).unpack_from(self.data, offset)
                if count > _LONGEST_LIST and item in self.gguf_scalar_to_np:
                    return head.size + count * np.dtype(self.gguf_scalar_to_np[item]).itemsize, [], [], []
                if count > _LONGEST_LIST and item == gguf.GGUFValueType.STRING:
                    end, length, data = offset + head.size, struct.Struct(f"{order}Q"), memoryview(self.data)
                    for _ in range(count):
                        end += length.size + length.unpack_from(data, end)[0]
                    return end - offset, [], [], []
            return super()._get_field_parts(offset, kind)

    return Reader


def _dequantized(kind: Any, blocks: Array) -> Array:
    with np.errstate(all="ignore"):  # as one row, since the library loops over rows
        values: Array = import_extra("gguf", "gguf").dequantize(blocks.reshape(-1), kind)
    return values


def _described(name: str, tensor: Any, file: PositionedFile, is_swapped: bool) -> tuple[Header, Member]:
    shape, kind = tensor.shape.tolist()[::-1], tensor.tensor_type  # GGUF lists the innermost axis first
    length, size = import_extra("gguf", "gguf").GGML_QUANT_SIZES[kind]
    if tensor.data.dtype != np.uint8:
        header = Header(declared_schema(shape, as_dtype(tensor.data.dtype)), name)
        return header, placed(file, Entry(header, tensor.data_offset, tensor.data.dtype))
    if is_swapped:
        raise FormatError(f"it is {kind.name} in the other byte order")
    if kind.name == "BF16":
        header = Header(declared_schema(shape, "bfloat16"), name)
        return header, placed(file, Entry(header, tensor.data_offset, header.dtype))
    encoding = Encoding(kind.name, length, size, partial(_dequantized, kind))
    with library_errors(f"the gguf package cannot decode {kind.name}"):
        encoding.decode(np.zeros((1, size), np.uint8))
    header = Header(declared_schema(shape, FLOAT32), name)
    return header, Sliced(Encoded(file, tensor.data_offset, header, encoding))
