"""What shows only when the command is a process of its own."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest

INTERRUPTED = """
import signal, sys
from taut.cli import main
from taut.outofcore.raw import RawStore
signal.signal(signal.SIGINT, signal.default_int_handler)
RawStore.read = lambda *_: signal.raise_signal(int(sys.argv[1]))
main(sys.argv[2:])
"""

SMALL = """
import sys
from taut.cli import main
for arguments in ("inspect x.npy", "diff x.npy x.npy", "convert x.npy y.safetensors"):
    main(arguments.split(), standalone_mode=False)
assert "llvmlite" not in sys.modules
"""


@pytest.fixture(autouse=True)
def small_file(command):
    np.save("x.npy", np.arange(1000.0))


@pytest.mark.parametrize(
    ("number", "arguments"), [(signal.SIGINT, "diff x.npy x.npy"), (signal.SIGTERM, "eval x+1 x=x.npy -o x.npy")]
)
def test_a_signal_has_its_own_status_and_leaves_no_unfinished_file(number, arguments):
    ended = subprocess.run([sys.executable, "-c", INTERRUPTED, str(int(number)), *arguments.split()], check=False)
    assert ended.returncode == 128 + number
    assert os.listdir() == ["x.npy"] and np.load("x.npy")[-1] == 999


def test_small_files_need_no_compiler():
    assert subprocess.run([sys.executable, "-c", SMALL], check=False).returncode == 0
