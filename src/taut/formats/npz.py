"""NumPy's .npz: a zip archive of .npy files. Whatever else taut keeps is in one more member, which holds JSON."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any

from taut.errors import FormatError
from taut.formats import npy
from taut.formats.atomic import replacing
from taut.formats.handles import Handle, Path
from taut.formats.json.text import dump, parse
from taut.formats.layout import Entry, check_size, stored_dtype
from taut.formats.members import Zipped
from taut.formats.notes import MAX_NOTES, annotate, notes_of
from taut.formats.records import Contents, ValuesOf, located
from taut.formats.source import Source

_NOTES = "__taut__.json"
_LONE = b"taut: one tensor"  # the archive's comment, which np.load does not list as it would a member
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


def open_file(path: Path) -> Source:
    """The archive's checksums find a member that changed after it was opened."""
    with _zip_errors(), (handle := Handle(path, zipfile.ZipFile)) as archive:
        infos = [info for info in archive.infolist() if not _is_clutter(info)]
        if sum(info.compress_size for info in infos) > handle.size:
            raise FormatError(f"its members claim more than its {handle.size} bytes")
        notes, found, unreadable = None, {}, {}
        for info in infos:
            name = info.filename.removesuffix(".npy")
            with located(repr(info.filename)):
                _check_ratio(info)
                if name in found or name in unreadable:
                    raise FormatError("it appears twice")
                if info.filename == _NOTES:
                    notes = _notes(archive, info)
                    continue
                try:
                    with archive.open(info) as member:
                        [entry] = check_size(npy.read_layout(member.read), info.file_size).entries.values()
                    found[name] = info, entry
                except npy.OddArrayError as error:
                    if len(infos) == 1:
                        raise
                    unreadable[name] = str(error)
        schemas = {name: entry.header.schema for name, (_, entry) in found.items()}
        contents = annotate(schemas, notes, lone=archive.comment == _LONE and not unreadable)
    members = {
        name: Zipped(partial(_member, handle, info), entry._replace(header=contents.headers[name]))
        for name, (info, entry) in found.items()
    }
    return Source(contents._replace(unreadable=unreadable), members, [handle])


def _notes(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Any:
    if info.file_size > MAX_NOTES:
        raise FormatError(f"it claims {info.file_size} bytes, past the limit of {MAX_NOTES}")
    return parse(archive.read(info), cut=False)


@contextmanager
def _member(handle: Handle[zipfile.ZipFile], info: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
    with _zip_errors(), handle as archive, archive.open(info) as member:
        yield member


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
