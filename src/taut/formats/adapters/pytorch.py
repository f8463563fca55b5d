"""PyTorch checkpoints, through `torch.load` with `weights_only=True`, which runs no code from the file.

Nested dicts and lists give dotted names, and whatever is not a tensor is the file's metadata.
"""

import pickle
import re
import struct
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from taut.dtypes import DType
from taut.errors import FormatError, MissingExtraError, import_extra
from taut.formats.adapters.stand_ins import STAND_INS, PickledArray
from taut.formats.cf import as_metadata
from taut.formats.layout import Entry
from taut.formats.members import Member, placed
from taut.formats.positioned import PositionedFile
from taut.formats.records import UNNAMED, Contents, Header, declared_schema
from taut.formats.source import Listing, Source, library_errors
from taut.quantization import QuantizationParams

_FIRST_SAFE = "2.10"  # earlier releases have known ways around weights_only
_ZIP, _PICKLE = b"PK\x03\x04", b"\x80"
_LOCAL_HEADER = struct.Struct("<26xHH")  # a zip member's, which ends in the lengths of its name and its extra field
_GLOBAL = re.compile(r"GLOBAL (\S+)")
_MOST_ITEMS = 1_000_000  # a small pickle can name the same list again and again


def open_file(path: str, require_room: Callable[[str], None]) -> Source:
    if (version := _torch().__version__) < _FIRST_SAFE:  # PyTorch's version compares by its numbers
        raise MissingExtraError(f"reading checkpoints safely needs torch {_FIRST_SAFE}, not {version}")
    file = PositionedFile(path)
    if not (start := file.reader()(8)).startswith((_ZIP, _PICKLE)):
        raise FormatError(f"this is not a PyTorch checkpoint: it starts with {start!r}")
    with library_errors("it is not a checkpoint that PyTorch can read"):
        items = _placed_items(file) if start.startswith(_ZIP) else None
        if items is None:
            require_room("is a kind of checkpoint that PyTorch must read whole")
            items = _items(file, "cpu")
    listing, metadata = Listing(), {}
    for name, item in items:
        if _is_tensor(item):
            listing.add(name or UNNAMED, _described, item, file)
        else:
            metadata[name] = as_metadata(item)
    if [name for name, _ in items] == [""] and listing.headers:
        return Source(Contents.of_one(listing.headers[UNNAMED]._replace(name=None)), listing.members, [file])
    return Source(listing.contents(metadata), listing.members, [file])


def _torch() -> Any:
    return import_extra("torch", "torch")


def _is_tensor(item: Any) -> bool:
    return isinstance(item, (_torch().Tensor, PickledArray))


def _items(file: PositionedFile, device: str) -> list[tuple[str, Any]]:
    # Sparse tensors' invariants are checked as they load, which PyTorch warns of.
    allowed = _torch().serialization.safe_globals(STAND_INS)
    with warnings.catch_warnings(action="ignore"), allowed, open(file.path, "rb") as stream:
        try:
            saved = _torch().load(stream, map_location=device, weights_only=True, mmap=False)
        except pickle.UnpicklingError as error:
            if "Unsupported operand" in str(error) and not _GLOBAL.search(str(error)):
                problem = "its pickle has steps that could run code, or a pickle protocol other than the default, 2"
                raise FormatError(problem) from None
            what = f"a pickled {found[1]}" if (found := _GLOBAL.search(str(error))) else "more than weights"
            raise FormatError(f"it holds {what}, which could run code if it were loaded: save a state_dict") from None
    items: list[tuple[str, Any]] = []
    for item in _flattened(saved, ""):
        items.append(item)
        if len(items) > _MOST_ITEMS:
            raise FormatError(f"it has more than {_MOST_ITEMS} entries")
    return items


def _flattened(item: Any, name: str) -> Iterator[tuple[str, Any]]:
    is_nested = isinstance(item, (list, tuple)) and any(
        isinstance(x, (Mapping, list, tuple)) or _is_tensor(x) for x in item
    )
    if not (isinstance(item, Mapping) or is_nested):
        yield name, item
        return
    for key, part in item.items() if isinstance(item, Mapping) else enumerate(item):
        yield from _flattened(part, f"{name}.{key}" if name else str(key))


def _placed_items(file: PositionedFile) -> list[tuple[str, Any]] | None:
    """Tensors without values, which know their offsets. It is None unless all are plain bytes in this file."""
    with zipfile.ZipFile(file.path) as archive:
        records = {info.filename.partition("/")[2]: info for info in archive.infolist()}
        if "constants.pkl" in records:
            raise FormatError("it is a TorchScript program, which could run code if it were loaded: save a state_dict")
        if "byteorder" in records and archive.read(records["byteorder"]) != b"little":
            return None
    sizes = {_start_of(info, file): info.file_size for info in records.values() if not info.compress_type}
    with suppress(RuntimeError, AssertionError):  # quantized tensors cannot be built without their values
        items = _items(file, "meta")
        if all(_is_plain(item, sizes) for _, item in items if isinstance(item, _torch().Tensor)):
            return items
    return None


def _start_of(info: zipfile.ZipInfo, file: PositionedFile) -> int:
    lengths: tuple[int, int] = _LOCAL_HEADER.unpack(file.reader(info.header_offset)(_LOCAL_HEADER.size))
    return info.header_offset + _LOCAL_HEADER.size + sum(lengths)


def _is_plain(tensor: Any, sizes: Mapping[int, int]) -> bool:
    """PyTorch computes offsets as its own writer would have laid the file out, so they are checked against it."""
    if tensor.layout != _torch().strided or tensor.is_quantized or tensor.is_conj() or tensor.is_neg():
        return False
    storage = tensor.untyped_storage()
    size = sizes.get(getattr(storage, "_checkpoint_offset", -1))
    return not tensor.numel() or size == storage.nbytes()


def _dtype(tensor: Any) -> DType:
    return declared_schema((), str(tensor.dtype).removeprefix("torch.")).dtype


def _described(name: str, tensor: Any, file: PositionedFile) -> tuple[Header, Member]:
    if isinstance(tensor, PickledArray):
        array = tensor.values()
        return Header(declared_schema(array.shape, array.dtype), name), array
    torch, params = _torch(), None
    if tensor.layout != torch.strided or tensor.is_nested:
        raise FormatError(f"it is a {'nested' if tensor.is_nested else 'sparse'} tensor")
    if tensor.is_quantized:
        tensor, params = tensor.int_repr(), _quantization(tensor)
    header = Header(declared_schema(tuple(tensor.shape), _dtype(tensor)), name, {}, params)
    if not header.volume:
        return header, np.empty(header.shape, header.dtype)
    if not tensor.is_meta:
        flat = tensor.detach().resolve_conj().resolve_neg().reshape(-1).clone(memory_format=torch.contiguous_format)
        return header, flat.view(torch.uint8).numpy().view(header.dtype).reshape(header.shape)
    if (start := getattr(tensor.untyped_storage(), "_checkpoint_offset", None)) is None:
        raise FormatError("it was saved from the meta device, without values")
    strides = None if tensor.is_contiguous() else tuple(tensor.stride())
    offset = start + tensor.storage_offset() * header.dtype.itemsize
    return header, placed(file, Entry(header, offset, header.dtype, strides))


def _quantization(tensor: Any) -> QuantizationParams:
    torch = _torch()
    if tensor.dtype in (torch.qint8, torch.quint8, torch.qint32):
        if tensor.qscheme() == torch.per_tensor_affine:
            return QuantizationParams(tensor.q_scale(), tensor.q_zero_point())
        if tensor.qscheme() == torch.per_channel_affine:
            scales, zeros = tensor.q_per_channel_scales().numpy(), tensor.q_per_channel_zero_points().numpy()
            return QuantizationParams(scales, zeros, tensor.q_per_channel_axis())
    raise FormatError(f"it is {tensor.dtype}, quantized as {tensor.qscheme()}")
