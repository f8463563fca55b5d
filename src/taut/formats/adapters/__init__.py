"""Formats that are only read, each by its makers' library. A module's `open_file` gives a Source."""

import os

from taut.errors import FormatError


def beside(path: str, name: object) -> str:
    """The path of a file that another one names, which may not lead out of that one's folder."""
    if not isinstance(name, str) or not name or "\0" in name:
        raise FormatError(f"it refers to {name!r:.80}, which is not a file's name")
    if os.path.isabs(name) or os.path.splitdrive(name)[0] or os.path.normpath(name).split(os.sep)[0] == os.pardir:
        raise FormatError(f"it refers to {name!r:.200}, which is outside its folder")
    if not os.path.exists(found := os.path.join(os.path.dirname(path), name)):
        raise FormatError(f"it refers to {name!r:.200}, which is missing from its folder")
    return found
