"""The zip archive that may follow a model, with its class labels and other text files."""

import io
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from taut.tflite.flatbuffer import FlatBuffer

MOST_TEXT_BYTES = 2**24

_DAMAGE = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, OSError, OverflowError, RuntimeError, ValueError)


def parse_lines(text: bytes) -> tuple[str, ...]:
    """Only a line break ends a line, since any other would shift the labels after it."""
    lines = io.StringIO(text.decode("utf-8-sig", "replace").rstrip(), newline=None)
    return tuple(line.strip() for line in lines)


@contextmanager
def _opened(file: FlatBuffer) -> Iterator[zipfile.ZipFile | None]:
    try:
        yield zipfile.ZipFile(stream) if zipfile.is_zipfile(stream := io.BytesIO(file.data)) else None
    except _DAMAGE as error:
        raise file.error("the appended archive", f"cannot be read: {error}") from error


def appended_names(file: FlatBuffer) -> tuple[str, ...]:
    with _opened(file) as archive:
        return () if archive is None else tuple(archive.namelist())


def appended_lines(file: FlatBuffer, name: str) -> tuple[str, ...]:
    with _opened(file) as archive:
        if archive is None or name not in archive.namelist():
            raise ValueError(f"it has no file {name!r:.80}")
        entry = archive.getinfo(name)
        if entry.file_size > MOST_TEXT_BYTES or entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{name!r} must be stored or deflated, and within {MOST_TEXT_BYTES} bytes")
        with archive.open(entry) as text:
            return parse_lines(text.read(MOST_TEXT_BYTES))
