"""Class labels, from the zip archive that may follow a model."""

import io
import struct
import zipfile
import zlib

from taut.tflite.flatbuffer import FlatBuffer

MOST_LABEL_BYTES = 2**24

_DAMAGE = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, OSError, OverflowError, RuntimeError, ValueError)


def parse_labels(text: bytes) -> tuple[str, ...]:
    """One label a line, in UTF-8."""
    return tuple(line.strip() for line in text.decode("utf-8-sig", "replace").rstrip().splitlines())


def appended_labels(file: FlatBuffer) -> tuple[str, ...]:
    try:
        text = _label_file(io.BytesIO(file.data))
    except _DAMAGE as error:
        raise file.error("the appended archive", f"cannot be read: {error}") from error
    return parse_labels(text)


def _label_file(stream: io.BytesIO) -> bytes:
    if not zipfile.is_zipfile(stream):
        return b""
    with zipfile.ZipFile(stream) as archive:
        # An archive may also hold a tokenizer's vocabulary, and translations of the labels after the first list.
        texts = [entry for entry in archive.infolist() if entry.filename.lower().endswith(".txt")]
        named = [entry for entry in texts if "label" in entry.filename.lower()]
        entry = next(iter(named or [entry for entry in texts if "vocab" not in entry.filename.lower()]), None)
        if entry is None:
            return b""
        if entry.file_size > MOST_LABEL_BYTES or entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{entry.filename!r} must be stored or deflated, and within {MOST_LABEL_BYTES} bytes")
        with archive.open(entry) as labels:
            return labels.read(MOST_LABEL_BYTES)
