"""The files that this process has read, so that a save can tell when it would replace its own source.

A result that has been computed, such as a selection or a NumPy array, no longer says which file it came from.
"""

import os

from taut.formats.handles import Path
from taut.formats.zarr import is_store


class History:
    def __init__(self) -> None:
        self._paths: dict[str, str] = {}  # by their names without case, which some file systems ignore

    def add(self, path: Path) -> None:
        """To read a part of a Zarr store is to read the groups around it."""
        real = os.path.realpath(path)
        self._paths[real.casefold()] = real
        if os.path.isdir(real) and (group := os.path.dirname(real)) != real and is_store(group):
            self.add(group)

    def holds(self, path: Path) -> bool:
        """A file that has been removed is forgotten, since the next of its name is another."""
        if not self._paths or (known := self._paths.get(key := os.path.realpath(path).casefold())) is None:
            return False
        if not os.path.exists(known):
            self._paths.pop(key, None)
        return key in self._paths and os.path.exists(path) and os.path.samefile(known, path)


OPENED, LOADED = History(), History()
