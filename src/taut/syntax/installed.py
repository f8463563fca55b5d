"""Tells a library's files from the user's."""

import os
import re
import sysconfig

_FOLDERS = (*{os.path.join(sysconfig.get_path(name), "") for name in ("stdlib", "purelib", "platlib")}, "<frozen")
_PACKAGES = re.compile(r"[/\\](site|dist)-packages[/\\]")  # of `pip install --user`, the system, or a layered venv


def is_installed(file: str) -> bool:
    return file.startswith(_FOLDERS) or bool(_PACKAGES.search(file))
