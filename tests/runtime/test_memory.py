import os
import pickle
import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from running import doubler, run_script

pytestmark = [pytest.mark.usefixtures("path"), pytest.mark.parametrize("path", ["native"], indirect=True)]
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
natively = pytest.mark.skipif("QEMU" in os.environ, reason="the emulator has threads and memory of its own")
LENGTHS = [0, 1, 8, 9, 1000, 4096, 4097, 65_536, 65_537, 600_000]  # around each change of method


def warm_doubler(x):
    program = doubler(x)
    program(x)
    return lambda x: program(x)[0]


@pytest.mark.parametrize("length", LENGTHS)
def test_a_result_is_an_ordinary_array(length):
    x = np.arange(length, dtype=float)
    double = warm_doubler(x)
    results = [double(x + k) for k in range(9)]
    for k, result in enumerate(results):
        assert_array_equal(result, (x + k) * 2, strict=True)
        assert result.base is None and (result.ctypes.data % 64 == 0 or not length)
        assert result.flags.owndata and result.flags.writeable and result.flags.c_contiguous and result.flags.aligned
    assert_array_equal(pickle.loads(pickle.dumps(result)), result)
    result.resize(3 * length + 5, refcheck=False)
    assert_array_equal(result, np.pad((x + 8) * 2, (0, 2 * length + 5)))
    result.resize(length // 2, refcheck=False)
    assert_array_equal(result, (x + 8)[: length // 2] * 2)


def test_a_block_is_reused_only_once_every_view_of_it_is_gone():
    x = np.ones(100_000)
    double = warm_doubler(x)
    view = double(x)[5:]
    others = [double(x * 3) for _ in range(8)]
    assert (view == 2).all()
    address = view.base.ctypes.data
    del view
    assert double(x).ctypes.data == address and len(others) == 8


def test_a_result_starts_half_a_page_from_its_input():
    whole = np.ones(101_000)
    double = warm_doubler(whole[:100_000])
    for start in (0, 100, 333):
        x = whole[start : start + 100_000]
        assert 2048 - 64 < (double(x).ctypes.data - x.ctypes.data) % 4096 <= 2048


def test_tracemalloc_sees_results():
    x = np.ones(1 << 17)
    double = warm_doubler(x)
    double(x)
    tracemalloc.start()
    try:
        double(x)
        now, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert now < 10_000 and peak >= x.nbytes


def test_a_result_too_large_for_memory_is_a_memory_error():
    x = np.broadcast_to(1.0, (2**47,))
    program = doubler(x)
    for _ in range(3):
        with pytest.raises(MemoryError, match="Unable to allocate"):
            program(x)


@on_linux
@natively
def test_a_call_needs_only_its_result_and_the_pool_gives_it_back_when_idle():
    run_script(
        """
        assert doubles_correctly(0)
        x = np.ones(10_000_000)
        program, megabytes = doubler(x), x.nbytes / 2**20
        program(x)
        before = resident_megabytes()
        for _ in range(5):
            program(x)
        assert 0.9 * megabytes < resident_megabytes() - before < 1.1 * megabytes
        deadline = time.monotonic() + 60
        while resident_megabytes() - before > 5 or thread_count() > 1:
            assert time.monotonic() < deadline
            time.sleep(0.1)
        kept = program(x)  # and is freed while the interpreter exits
        """,
        TAUT_THREADS="1",
    )


@on_linux
@natively
def test_the_pool_is_bounded_and_memory_stays_flat():
    run_script(
        """
        from taut.graph import data
        from taut.execution import compute
        taut.runtime.kernels.MAX_KERNELS = taut.execution.structures.MAX_STRUCTURES = 8
        def distinct_expressions(numbers):
            for number in numbers:
                node = x = data(np.ones(3, np.int32))
                for digit in f"{number:08b}":
                    node = apply(("add", "bitwise_xor")[int(digit)], node, x)
                compute([node]), compute([node])
            return resident_megabytes()
        before = distinct_expressions(range(30))
        assert distinct_expressions(range(30, 130)) - before < 2

        x = np.ones(1 << 20)
        program = doubler(x)
        program(x)
        before = resident_megabytes()
        results = [program(x) for _ in range(6)]
        del results
        assert resident_megabytes() - before < 25
        """,
        TAUT_POOL_MB="20",
    )
