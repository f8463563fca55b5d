"""How many threads a kernel may use."""

import ctypes
import operator
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from taut.runtime.quotas import usable_cores
from taut.runtime.settings import whole_number

MAX_THREADS = 256

# Generated code reads both of these. The count is zero until it is first needed.
COUNT = ctypes.c_int64(0)
ALONE = ContextVar("taut runs on one thread", default=False)


def shared_count() -> int:
    """Give the number of threads that is set for the whole process."""
    if not COUNT.value:
        COUNT.value = min(whole_number("TAUT_THREADS", least=1) or usable_cores(), MAX_THREADS)
    return COUNT.value


def get_threads() -> int:
    """How many threads a long kernel uses, the calling one included."""
    return 1 if ALONE.get() else shared_count()


class set_threads:
    """Use `count` threads, in the whole process. As a context manager, it restores the earlier count at the end."""

    def __init__(self, count: int) -> None:
        if isinstance(count, bool) or not hasattr(count, "__index__"):
            raise TypeError(f"error in set_threads: the count must be an integer, not {count!r}")
        if not 1 <= count <= MAX_THREADS:
            raise ValueError(f"error in set_threads: the count must be from 1 to {MAX_THREADS}, not {count}")
        self._before = shared_count()
        COUNT.value = operator.index(count)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        COUNT.value = self._before


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep this thread's kernels on this thread, and leave other threads' alone: for tasks of another scheduler."""
    token = ALONE.set(True)
    try:
        yield
    finally:
        ALONE.reset(token)
