"""Where the present thread's stack ends."""

import ctypes
import sys
import threading
from typing import Any

_MARGIN = 192 << 10  # for the libraries and signal handlers that compiled code calls
_known = threading.local()


def stack_floor() -> int:
    """The lowest address that compiled code may use, or 0 if the system does not tell."""
    if not hasattr(_known, "floor"):
        lowest = _lowest_address()
        _known.floor = lowest and lowest + _MARGIN
    return int(_known.floor)


def _lowest_address() -> int:
    low, size, thread = ctypes.c_size_t(), ctypes.c_size_t(), ctypes.c_size_t(threading.get_ident())
    system: Any = ctypes.CDLL("kernel32" if sys.platform == "win32" else None)
    if hasattr(system, "GetCurrentThreadStackLimits"):
        system.GetCurrentThreadStackLimits(ctypes.byref(low), ctypes.byref(size))
    elif hasattr(system, "pthread_get_stackaddr_np"):  # macOS, where this is the top
        system.pthread_get_stackaddr_np.restype = system.pthread_get_stacksize_np.restype = ctypes.c_size_t
        low.value = system.pthread_get_stackaddr_np(thread) - system.pthread_get_stacksize_np(thread)
    elif hasattr(system, "pthread_getattr_np"):
        attributes = (ctypes.c_uint64 * 32)()
        if not system.pthread_getattr_np(thread, attributes):
            system.pthread_attr_getstack(attributes, ctypes.byref(low), ctypes.byref(size))
            system.pthread_attr_destroy(attributes)
    return low.value
