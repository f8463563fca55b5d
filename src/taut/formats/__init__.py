"""Tensors in files, text and streams: .npy, .npz, safetensors and three dialects of JSON."""

from taut.formats.decoding import Chunk
from taut.formats.files import load, save
from taut.formats.json.documents import from_json, from_oip, to_json
from taut.formats.json.messages import Message, ModelSchemas, to_oip
from taut.formats.reading import aread, aread_chunks, read, read_chunks
from taut.formats.records import Header, Tensors
from taut.formats.writing import aencode, awrite, encode, write

__all__ = [
    "Chunk", "Header", "Message", "ModelSchemas", "Tensors", "aencode", "aread", "aread_chunks", "awrite", "encode",
    "from_json", "from_oip", "load", "read", "read_chunks", "save", "to_json", "to_oip", "write",
]  # fmt: skip
