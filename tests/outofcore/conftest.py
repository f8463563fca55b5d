import itertools

import numpy as np
import pytest

import taut
from taut.outofcore import raw, stores, tiling


@pytest.fixture(autouse=True)
def small_blocks_on_threads(tmp_path, monkeypatch):
    """In an empty folder. Blocks cost so little here that even small files are shared among threads."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tiling, "BLOCK_TIME", 1000)
    monkeypatch.setattr(raw, "CALL_TIME", 200)
    monkeypatch.setattr(stores, "CALL_TIME", 200)


@pytest.fixture
def lazy():
    """Saves an array, and opens its file."""
    numbers = itertools.count()

    def opened(array, **options):
        np.save(path := f"x{next(numbers)}.npy", array)
        return taut.open(path, **options)

    return opened
