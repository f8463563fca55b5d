"""Wine 8 aborts in two calls that Python 3.12 makes on Windows. Without them, Python takes its older ways."""

import _winapi
import platform


def _no_query(*_):
    raise OSError("Wine has no WMI")


platform._wmi_query = _no_query
del _winapi.CopyFile2
