import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from running import doubles_correctly, program_for, run_script

import taut
from taut.errors import NonFiniteError
from taut.graph import apply, reduce
from taut.runtime import quotas, warming
from taut.runtime.threads import one_thread

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
natively = pytest.mark.skipif("QEMU" in os.environ, reason="the emulator has threads and memory of its own")


@pytest.fixture(autouse=True)
def workers_at_once(monkeypatch):
    monkeypatch.setattr(warming, "workers", warming.Threshold(0))


def test_set_threads_is_a_function_and_a_context_manager():
    before = taut.get_threads()
    with taut.set_threads(5):
        assert taut.get_threads() == 5
        taut.set_threads(np.int8(3))
        assert taut.get_threads() == 3
        with one_thread(), ThreadPoolExecutor(1) as pool:
            assert (taut.get_threads(), pool.submit(taut.get_threads).result()) == (1, 3)
    assert taut.get_threads() == before


@pytest.mark.parametrize(
    ("count", "error"), [(0, ValueError), (10**6, ValueError), (2.0, TypeError), (True, TypeError)]
)
def test_a_bad_count_is_refused(count, error):
    with pytest.raises(error, match=f"error in set_threads: the count must be .*, not {count}"):
        taut.set_threads(count)


def test_the_environment_sets_the_count(monkeypatch):
    with taut.set_threads(1):
        taut.runtime.threads.COUNT.value = 0
        monkeypatch.setenv("TAUT_THREADS", "many")
        with pytest.raises(ValueError, match="TAUT_THREADS is 'many', but must be a whole number, 1 or more"):
            taut.get_threads()
        monkeypatch.setenv("TAUT_THREADS", "7")
        assert taut.get_threads() == 7


@on_linux
@pytest.mark.parametrize(
    ("groups", "files", "cores", "memory"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/b/memory.max": "max"}, 16, None),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000", "a/memory.max": "4096"}, 3, 4096),
        ("0::/", {"cpu.max": "5000 100000"}, 1, None),
        ("3:cpu,cpuacct:/x", {"cpu,cpuacct/cpu.cfs_quota_us": "200", "cpu,cpuacct/cpu.cfs_period_us": "100"}, 2, None),
        ("3:cpuacct,cpu:/x", {"cpu,cpuacct/x/cpu.cfs_quota_us": "3", "cpu,cpuacct/x/cpu.cfs_period_us": "1"}, 3, None),
        ("3:cpuacct,cpu:/x", {"cpu/cpu.cfs_quota_us": "200", "cpu/cpu.cfs_period_us": "100"}, 2, None),
        ("0::/a/b", {"a/b/memory.max": "4096", "a/b/memory.high": "max", "a/memory.high": "1024"}, 16, 1024),
        ("1:cpu:/\n2:memory:/x y", {"cpu/cpu.cfs_quota_us": "-1", "memory/x y/memory.limit_in_bytes": "512"}, 16, 512),
    ],
)
def test_control_groups_limit_cores_and_memory(groups, files, cores, memory, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16))
    unlimited = quotas.usable_memory(tmp_path)
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert (quotas.usable_cores(tmp_path), quotas.usable_memory(tmp_path)) == (cores, memory or unlimited)


def test_a_system_without_the_unix_calls_has_cores_and_memory(tmp_path, monkeypatch):
    for name in ("sysconf", "sched_getaffinity"):
        monkeypatch.delattr(os, name, raising=False)
    assert quotas.usable_cores(tmp_path) == os.cpu_count() and quotas.usable_memory(tmp_path) > 2**33


def test_every_tile_runs_once_on_any_number_of_threads(path):
    x = np.zeros(400_003, np.int32)
    count = program_for(lambda x: ([], {x: apply("add", x, 1)}), x)
    values = np.random.default_rng(0).random(400_003, np.float32)
    total, sums = program_for(lambda x: [reduce("sum", x)], values), set()
    for threads in [1, 2, 3, 7] * 10:
        with taut.set_threads(threads):
            count(x)
            sums.add(total(values)[0].item())
    assert (x == 40).all() and len(sums) == 1


def test_an_alarm_from_any_share_reaches_the_caller(path):
    program = program_for(lambda x: [apply("divide", 1, x)], np.ones(200_000), finite=True)
    with taut.set_threads(3):
        for position in (0, 100_000, 199_999):
            x = np.ones(200_000)
            program(x)
            x[position] = 0
            with pytest.raises(NonFiniteError):
                program(x)


def test_many_python_threads_call_at_once(path):
    with taut.set_threads(3), ThreadPoolExecutor(8) as pool:
        assert all(pool.map(doubles_correctly, range(24)))


def test_a_spawned_process_computes():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(doubles_correctly, 0).result()


@on_linux
@natively
def test_workers_start_on_first_use_and_sleep_when_idle():
    run_script(
        """
        from taut.graph import reduce
        from taut.runtime.threads import one_thread
        small, large = np.ones(100), np.ones((300, 10_000))
        quick = doubler(small)
        slow = program_for(lambda x: [reduce("sum", x, 1)], large)
        with one_thread():
            slow(large), slow(large)
        quick(small), quick(small)
        assert thread_count() == 1
        slow(large)
        assert thread_count() == 3
        time.sleep(0.1)
        before = time.process_time()
        time.sleep(0.3)
        assert time.process_time() - before < 0.03
        """,
        TAUT_THREADS="3",
    )


@on_linux
def test_a_forked_child_computes_even_if_other_threads_were_busy():
    run_script(
        """
        import threading
        x = np.arange(300_000.0)
        program = doubler(x)
        def compile_for_ever():
            for dtype in "bhiqBHIQfd" * 1000:
                doubler(x.astype(dtype))(x.astype(dtype))
        def run_for_ever():
            while True:
                program(x)
        program(x), program(x)
        taut.runtime.kernels.MAX_KERNELS = 1
        for busy in (compile_for_ever, run_for_ever):
            threading.Thread(target=busy, daemon=True).start()
        for _ in range(6):
            if not os.fork():
                right = (program(x)[0] == x * 2).all() and thread_count() >= 3
                os._exit(0 if right and (program_for(lambda x: [apply("negative", x)], x)(x)[0] == -x).all() else 1)
            assert os.wait()[1] == 0
        """,  # and the interpreter exits while both threads are at work
        TAUT_THREADS="3",
    )


@pytest.mark.skipif(os.name != "posix", reason="sends itself a signal")
def test_other_threads_run_during_a_long_call_and_ctrl_c_ends_it():
    run_script(
        """
        import signal, threading
        from taut.graph import reduce
        rows = np.broadcast_to(np.arange(1.0, 1e5), (10**8, 99_999))  # hours of work
        scale = np.broadcast_to(np.ones(1), (10**8, 1))
        program = program_for(lambda x, k: [reduce("any", apply("less", apply("divide", x, k), 0), 1)], rows, scale)
        assert program.plan
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
        for threads in (2, 2, 1):
            taut.set_threads(threads)
            threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
            try:
                program(rows, scale)
            except KeyboardInterrupt:
                continue
            raise AssertionError("it was not interrupted")
        assert (doubler(rows[0])(rows[0])[0] == rows[0] * 2).all()
        """
    )
