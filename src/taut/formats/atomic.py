"""Files that are replaced whole or not at all."""

import ctypes
import errno
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import BinaryIO

from taut.formats.handles import Path, set_aside

_WORTH_RESERVING = 1 << 18
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2  # from Linux's fcntl.h and fs.h

_is_durable = ContextVar("is_durable", default=False)


@contextmanager
def durably(is_wanted: bool) -> Iterator[None]:
    """In this block a replacement reaches the disk before the old one goes, so that a power cut leaves one of them."""
    token = _is_durable.set(is_wanted)
    try:
        yield
    finally:
        _is_durable.reset(token)


@contextmanager
def replacing(path: Path, size: int = 0) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` if the block ends without an error, and is removed otherwise.

    An existing file keeps its permissions, and a symbolic link keeps pointing at it. Give the final `size` if it is
    known: a full disk is then found before any work, and the file system writes faster.
    """
    target = os.path.realpath(path) if os.path.islink(path) else os.fspath(path)
    old = _existing(target)
    if old is not None and not stat.S_ISREG(old.st_mode):
        with open(target, "wb") as pipe:  # renaming would replace the pipe or the device itself
            yield pipe
        return
    temporary = _hidden_beside(target)
    try:
        with open(temporary, "xb") as file:
            if old is not None:
                _inherit(temporary, old)
            if size >= _WORTH_RESERVING:
                _reserve(file.fileno(), size)
            yield file
            if _is_durable.get():
                file.flush()
                os.fsync(file.fileno())
        try:
            os.replace(temporary, target)
        except PermissionError:  # Windows replaces no file that is open, as one that was also an input is
            set_aside(target)
            os.replace(temporary, target)
    except BaseException as error:
        with suppress(OSError):
            os.unlink(temporary)
        if isinstance(error, OSError) and error.errno and error.filename in (temporary, None):
            error.filename = os.fspath(path)
        raise


@contextmanager
def replacing_folder(path: Path) -> Iterator[str]:
    """`replacing`, for a folder."""
    target = os.path.realpath(path)
    old, temporary = _existing(target), _hidden_beside(target)
    try:
        os.mkdir(temporary)
        if old is not None:
            _inherit(temporary, old)
        yield temporary
        if _is_durable.get():
            _sync_new_files(temporary)
        if old is None:
            os.rename(temporary, target)
        else:
            _exchange(temporary, target)
    except OSError as error:
        if error.errno and (error.filename is None or str(error.filename).startswith(temporary)):
            error.filename = os.fspath(path)
        raise
    finally:
        shutil.rmtree(temporary, ignore_errors=True)


def _sync_new_files(folder: str) -> None:
    for path in (os.path.join(inner, name) for inner, _, names in os.walk(folder) for name in names):
        if stat.S_ISREG((status := os.lstat(path)).st_mode) and status.st_nlink == 1:
            with suppress(PermissionError), open(path, "r+b") as file:  # Windows syncs only what is open for writing
                os.fsync(file.fileno())


def _exchange(new: str, old: str) -> None:
    """Swap two folders: in one step where the system can, and otherwise with a moment in which `old` is missing."""
    with suppress(AttributeError, OSError, TypeError):  # only Linux has the call
        if ctypes.CDLL(None).renameat2(_AT_FDCWD, os.fsencode(new), _AT_FDCWD, os.fsencode(old), _RENAME_EXCHANGE) == 0:
            return
    aside = f"{new}.old"
    try:
        os.rename(old, aside)
        os.rename(new, old)
    finally:
        if os.path.exists(aside):
            os.rename(aside, new if os.path.exists(old) else old)


def _hidden_beside(target: str) -> str:
    folder, name = os.path.split(target)
    return os.path.join(folder, f".{name[:50]}.{os.urandom(6).hex()}.partial")


def _existing(path: str) -> os.stat_result | None:
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    if not os.access(path, os.W_OK):  # a rename would pass over the file's write protection
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
    return status


def _inherit(new: str, old: os.stat_result) -> None:
    with suppress(PermissionError):  # only root may give a file away, and some file systems have no modes
        if hasattr(os, "chown"):
            os.chown(new, old.st_uid, old.st_gid)
    with suppress(PermissionError):
        os.chmod(new, stat.S_IMODE(old.st_mode))


def _reserve(descriptor: int, size: int) -> None:
    try:
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(descriptor, 0, size)
    except OSError as error:
        if error.errno not in (errno.EOPNOTSUPP, errno.EINVAL):
            raise
