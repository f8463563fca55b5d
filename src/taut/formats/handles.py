"""Open files that give up their descriptors when there are many, so that any number can be in use."""

import errno
import os
import stat
import threading
import weakref
from collections.abc import Callable
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

from taut.errors import FormatError

Path: TypeAlias = str | os.PathLike[str]
Identity: TypeAlias = tuple[int, int]

_FEWEST_OPEN, _MOST_OPEN = 8, 256

_lock = threading.RLock()
_open: dict[int, "weakref.ref[Handle[Any]]"] = {}  # the oldest first


class _Closable(Protocol):
    def close(self) -> object: ...


T = TypeVar("T", bound=_Closable)


def identity_of(status: os.stat_result) -> Identity:
    """What changes when a file is written, and is the same on every machine that shares it."""
    return status.st_size, status.st_mtime_ns


def absolute(path: Path) -> str:
    """On Unix ".." is left to the system, which knows where a link leads."""
    if (name := os.fspath(path)).startswith(os.sep):
        return name
    return os.getcwd() + os.sep + name if os.sep == "/" else os.path.abspath(name)


class Handle(Generic[T]):
    """In a `with` block this gives what `opener` makes of the file, which is opened again if it has been set aside.

    It can be pickled, for another process that sees the same file.
    """

    _opened: T | None = None
    _users = 0

    def __init__(self, path: Path, opener: Callable[[str], T]) -> None:
        self.path, self._opener = os.fspath(path), opener
        self.absolute_path = absolute(path)
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), self.path)
        if not stat.S_ISREG(status.st_mode):  # opening a pipe would wait for a writer
            raise FormatError("this is not a regular file: read a pipe with taut.read")
        self.size, self.identity = status.st_size, identity_of(status)
        with _lock:
            self._attach(self.path)

    def _attach(self, path: str) -> T:
        if len(_open) >= _FEWEST_OPEN:
            _make_room()
        self._opened = self._opener(path)
        _open[id(self)] = weakref.ref(self)
        return self._opened

    def __enter__(self) -> T:
        with _lock:
            if (opened := self._opened) is None:
                self.require_unchanged()
                opened = self._attach(self.absolute_path)
            self._users += 1
            return opened

    def __exit__(self, *_: object) -> None:
        with _lock:
            self._users -= 1

    def require_unchanged(self) -> None:
        """Raise unless the path still leads to the file as it was first opened."""
        if not os.path.exists(self.absolute_path) or identity_of(os.stat(self.absolute_path)) != self.identity:
            raise self.changed()

    def changed(self) -> FormatError:
        return FormatError(f"{self.path} changed while it was open")

    def close(self) -> None:
        """Give up the descriptor until the file is next used, unless it is being read."""
        with _lock:
            if self._opened is not None and not self._users:
                opened, self._opened = self._opened, None
                del _open[id(self)]
                opened.close()

    def __del__(self, forget: Callable[[int, None], object] = _open.pop) -> None:
        if self._opened is not None:
            forget(id(self), None)
            self._opened.close()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_opened": None, "_users": 0}


def _handles() -> list[Handle[Any]]:
    return [handle for reference in _open.copy().values() if (handle := reference()) is not None]


def _make_room() -> None:
    """Most of the process's descriptors are left to the rest of the program."""
    share = os.sysconf("SC_OPEN_MAX") // 4 if hasattr(os, "sysconf") else _MOST_OPEN // 2
    if (excess := len(_open) + 1 - max(min(share, _MOST_OPEN), _FEWEST_OPEN)) > 0:
        for handle in _handles()[: max(excess, len(_open) // 8)]:
            handle.close()


def set_aside(path: Path) -> None:
    """Close every handle on this file."""
    real = os.path.realpath(path)
    for handle in _handles():
        if os.path.realpath(handle.absolute_path) == real:
            handle.close()
