"""`taut profile` runs a program as `python` does, and says what would compile."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """\
import os, sys, threading, time, weakref
assert "numpy" not in sys.modules and "click" not in sys.modules
import numpy as np
import taut
from helpers import scaled

def smooth(x, rng, *rest, weight=0.5, **others):
    for i in range(1, len(x)):
        x[i] = weight * x[i - 1] + x[i]
    return x + rng.random()

def noisy(x):
    y = np.exp(-x * x) * 3 + 1
    print("sum", y.sum())
    return (np.sort(y) * 2 + y).sum()

@taut.fuse
def step(x):
    y = x * 2 + 1
    os.getpid()
    return np.sin(y) + x * 3

@taut.fuse
def tiny(x):
    return x + 1

def waits(depth):
    time.sleep(0.05)
    return depth and waits(depth - 1)

def numbers(*counts):
    yield from counts

def drops(x):
    alive = weakref.ref(x)
    del x
    return alive() is None

def outer(gain):
    return lambda x: x * gain

x, rng = np.linspace(0, 1, 500), np.random.default_rng(0)
print(sys.argv[1:], __name__, smooth(x, rng, 1, other=2).sum(), noisy(x), rng.random(), list(numbers(1, 2)))
print([float(step(x).sum() + tiny(x).sum()) for _ in range(300)][-1], scaled(x).sum(), outer(2.0)(x).sum())
print(drops(np.ones(3)), sorted(globals()), sys.path[0], __file__, input())
threading.Thread(target=waits, args=(2,)).start()
os.chdir("..")
sys.exit(3)
"""


def run(*arguments, folder=None):
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, input="typed\n", capture_output=True, text=True, check=False)


def profile(*arguments, folder=None):
    return run("-m", "taut", "profile", *arguments, folder=folder)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("program")
    (folder / "program.py").write_text(PROGRAM)
    (folder / "helpers.py").write_text("def scaled(x):\n    return x * 2 + 1\n")
    arguments = "program.py", "--json", "-h", "a b"
    return run(*arguments, folder=folder), profile("--json", *arguments, folder=folder)


@pytest.fixture
def rows(runs):
    return {row["name"]: row for row in json.loads(runs[1].stdout)["functions"]}


def test_the_program_does_what_it_does_alone(runs):
    alone, profiled = runs
    assert (alone.returncode, alone.stderr) == (3, "")
    assert (profiled.returncode, profiled.stderr) == (3, alone.stdout)


def test_each_function_has_its_verdict(rows):
    assert [rows[name]["mode"] for name in ("smooth", "scaled", "outer.<locals>.<lambda>")] == ["replay"] * 3
    noisy = rows["noisy"]
    assert (noisy["mode"], noisy["compiled_lines"], noisy["lines"], noisy["fused"]) == ("re-run", 2, 3, False)
    assert [(x["line"], x["source"]) for x in noisy["python"]] == [(14, 'print("sum", y.sum())')]
    assert [x["line"] for x in noisy["library"]] == [15]
    assert rows["numbers"]["compiled_lines"] == 0 and "generator" in rows["numbers"]["python"][0]["reason"]
    assert {Path(row["file"]).name for row in rows.values()} == {"program.py", "helpers.py"}


def test_fused_functions_have_calls_compile_time_and_what_stayed_in_python(rows):
    for row in rows["step"], rows["tiny"]:
        assert row["fused"] and row["calls"] == 300 and 0 < row["compile_seconds"] < row["seconds"]
    assert [x["line"] for x in rows["step"]["python"]] == [20] and not rows["tiny"]["python"]


def test_time_in_libraries_threads_and_recursion_counts_once(rows):
    waits = rows["waits"]
    assert waits["calls"] == 3 and waits["seconds"] >= 0.15
    assert waits["total_seconds"] == pytest.approx(waits["seconds"])


def test_a_module_that_fails_has_its_traceback_and_its_table(command):
    Path("broken.py").write_text("def f(n):\n    print('before')\n    return 1 // n\nf(0)\n")
    for arguments in ["broken.py"], ["-m", "broken"]:
        alone, profiled = run(*arguments), profile(*arguments)
        assert (profiled.returncode, profiled.stderr) == (1, alone.stderr)
        assert profiled.stdout.startswith("before\n") and "broken.py:2: print('before')" in profiled.stdout


def test_a_program_that_is_missing_or_ends_abruptly_is_reported(command):
    assert "absent.py: No such file" in command.error("profile", "absent.py")
    Path("abrupt.py").write_text("import os\nos._exit(7)\n")
    assert "no profile" in command("profile", "abrupt.py", status=7).stderr


LOADING = """\
import json, signal, sys
import numpy as np
import taut

def analyse(text, count):
    data = np.array(json.loads(text))
    total = 0.0
    for i in range(count):
        total += data[i % 3]
    for name in {"a"}:
        scaled = np.sort(data * total)
        print(scaled[0], signal.OWN, sys.flags.safe_path)
    return np.exp(-scaled).sum()

analyse(str(list(range(100))), 20_000)
taut.fuse(analyse)(str(list(range(100))), 10)
"""


def test_lines_that_use_what_python_computes_are_judged_on_the_real_values(tmp_path):
    (tmp_path / "loading.py").write_text(LOADING)
    (tmp_path / "signal.py").write_text("OWN = 'own'\n")
    profiled = profile("--json", str(tmp_path / "loading.py"))
    assert profiled.stderr == "0.0 own False\n" * 2
    rows = [row for row in json.loads(profiled.stdout)["functions"] if row["name"] == "analyse"]
    assert sorted(row["fused"] for row in rows) == [False, True]
    for row in rows:
        assert [x["line"] for x in row["python"]] == [6, 10, 12] and [x["line"] for x in row["library"]] == [11]
        assert (row["compiled_lines"], row["lines"]) == (5, 8)


EARLY = """\
import os, sys

def depth(n):
    return n and 1 + depth(n - 1)

def main():
    os.environ["OMP_NUM_THREADS"] = "1"
    print(depth(995), "numpy" in sys.modules)
    import numpy

main()
"""


def test_a_program_may_set_numpys_variables_late_and_use_the_whole_stack(tmp_path):
    (tmp_path / "early.py").write_text(EARLY)
    profiled = profile("--json", "early.py", folder=tmp_path)
    assert profiled.stderr == "995 False\n"
    assert {row["name"]: row["mode"] for row in json.loads(profiled.stdout)["functions"]}["main"] is not None


POOLS = """\
import multiprocessing
import numpy as np
import taut

def work(n):
    return sum(i * i for i in range(n))

@taut.fuse
def first(x):
    return x[1]

def task(n):
    return work(n) + int(first(np.arange(2)))

if __name__ == "__main__":
    work(1)
    for method in {"fork", "spawn"}.intersection(multiprocessing.get_all_start_methods()):
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(pool.map(task, [2, 3, 4]))
    first(np.arange(1))
"""


def test_the_workers_of_a_pool_are_followed_and_a_traceback_has_no_frame_of_the_profiler(tmp_path):
    (tmp_path / "pools.py").write_text(POOLS)
    profiled = profile("--json", "pools.py", folder=tmp_path)
    pools = profiled.stderr.count("[2, 6, 15]\n")
    assert pools and "IndexError" in profiled.stderr and "profiling" not in profiled.stderr
    rows = {row["name"]: row for row in json.loads(profiled.stdout)["functions"]}
    assert [rows[name]["calls"] for name in ("work", "task", "first")] == [3 * pools + 1, 3 * pools, 3 * pools + 1]
    assert rows["task"]["mode"] == "replay" and rows["first"]["compile_seconds"] > 0
