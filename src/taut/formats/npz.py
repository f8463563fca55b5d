"""NumPy's .npz: a zip archive of .npy files. Whatever else taut keeps is in one more member, which holds JSON."""

import os
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO

import numpy as np

from taut.dtypes import Array
from taut.errors import FormatError
from taut.formats import npy
from taut.formats.atomic import Path, replacing
from taut.formats.json.text import dump, parse
from taut.formats.layout import Entry, check_size, stored_dtype
from taut.formats.notes import MAX_NOTES, annotate, notes_of
from taut.formats.positioned import bytes_of
from taut.formats.records import Contents, ValuesOf, located
from taut.formats.source import Source

_NOTES = "__taut__.json"
_LONE = b"taut: one tensor"  # the archive's comment, which np.load does not list as it would a member
_PIECE = 1 << 18
_GREATEST_RATIO = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}


@contextmanager
def _zip_errors() -> Iterator[None]:
    try:
        yield
    except FormatError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OverflowError, OSError) as error:
        if isinstance(error, OSError) and error.filename:
            raise
        raise FormatError(f"the archive is corrupt: {str(error) or 'it is cut short'}") from error


class NpzFile(Source):
    """An open archive. Its checksums find a member that changed after it was opened."""

    def __init__(self, path: Path) -> None:
        self._members: dict[str, tuple[zipfile.ZipInfo, Entry]] = {}
        with _zip_errors():
            self._archive = zipfile.ZipFile(path)
            self.contents = self._read_contents(os.path.getsize(path))

    def _read_contents(self, size: int) -> Contents:
        members = [info for info in self._archive.infolist() if not _is_clutter(info)]
        if sum(info.compress_size for info in members) > size:
            raise FormatError(f"its members claim more than its {size} bytes")
        notes = None
        for info in members:
            with located(repr(info.filename)):
                _check_ratio(info)
                if info.filename != _NOTES:
                    self._add(info)
                elif info.file_size > MAX_NOTES:
                    raise FormatError(f"it claims {info.file_size} bytes, past the limit of {MAX_NOTES}")
                else:
                    notes = parse(self._archive.read(info), cut=False)
        schemas = {name: entry.header.schema for name, (_, entry) in self._members.items()}
        return annotate(schemas, notes, lone=self._archive.comment == _LONE)

    def _add(self, info: zipfile.ZipInfo) -> None:
        name = info.filename.removesuffix(".npy")
        if name in self._members:
            raise FormatError("it appears twice")
        with self._archive.open(info) as member:
            [entry] = check_size(npy.read_layout(member.read), info.file_size).entries.values()
        self._members[name] = info, entry

    def arrays(self, names: Sequence[str]) -> list[Array]:
        return [self._array(name) for name in names]

    def entry(self, name: str) -> Entry:
        return self._members[name][1]._replace(header=self.contents.headers[name])

    @contextmanager
    def member(self, name: str) -> Iterator[IO[bytes]]:
        """A tensor's .npy file."""
        with _zip_errors(), self._archive.open(self._members[name][0]) as member:
            yield member

    def _array(self, name: str) -> Array:
        entry = self.entry(name)
        raw = np.empty(entry.header.volume, entry.stored)
        buffer = bytes_of(raw)
        with self.member(name) as member:
            member.read(entry.offset)
            while buffer:
                if not (piece := member.read(min(_PIECE, len(buffer)))):
                    raise FormatError(f"{member.name!r} is cut short")
                buffer[: len(piece)] = piece
                buffer = buffer[len(piece) :]
        return entry.shaped(entry.decode(raw))

    def close(self) -> None:
        self._archive.close()


def _is_clutter(info: zipfile.ZipInfo) -> bool:
    """What a desktop's archiver adds when people zip a folder of .npy files."""
    return info.filename.endswith(("/", ".DS_Store")) or info.filename.startswith("__MACOSX/")


def _check_ratio(info: zipfile.ZipInfo) -> None:
    if info.compress_type not in _GREATEST_RATIO:
        raise FormatError(f"it is compressed by method {info.compress_type}, and NumPy uses only deflate")
    if info.file_size > info.compress_size * _GREATEST_RATIO[info.compress_type]:
        raise FormatError(f"it claims {info.file_size} bytes, which the {info.compress_size} stored cannot hold")


def save(path: Path, contents: Contents, values_of: ValuesOf) -> None:
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, header in contents.headers.items():
            info = zipfile.ZipInfo(f"{name}.npy")
            if info.filename != f"{name}.npy" or _is_clutter(info) or len(info.filename.encode()) >= 1 << 16:
                raise FormatError(f"{name!r:.80} cannot be a name in a zip archive: use .safetensors")
            entry = Entry(header, 0, stored_dtype(header.dtype))
            with archive.open(info, "w", force_zip64=True) as member:
                member.write(npy.array_prefix(header.shape, entry.stored))
                member.writelines(map(entry.encode, values_of(name)))
        if notes := notes_of(contents):
            archive.writestr(zipfile.ZipInfo(_NOTES), dump(notes))
        archive.comment = _LONE if contents.lone else b""
