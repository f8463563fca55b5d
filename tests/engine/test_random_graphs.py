import os
import platform
import subprocess
import sys
from collections import OrderedDict
from pathlib import Path

import pytest
from guard_pages import beside_unreadable_page
from random_graphs import RandomComplexGraph, RandomGraph, check, seeds

from taut.codegen import predicates
from taut.codegen.cpu import emit_kernel, stages
from taut.codegen.function import Module
from taut.codegen.machine_code import assembly
from taut.codegen.target import AARCH64, Target
from taut.execution import compute
from taut.planner import boundaries, cpu
from taut.planner.plan import Launch
from taut.planner.planning import make_plan
from taut.runtime import kernels

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

AVX512 = Target("x86_64-unknown-linux-gnu", "x86-64-v4", frozenset({"avx2", "fma", "sse4.1", "f16c", "avx512bw"}))


@pytest.mark.parametrize("seed", seeds(400))
def test_kernels_match_numpy_to_the_bit(seed):
    check(seed, compute)


@pytest.mark.parametrize("seed", seeds(100))
def test_plans_for_large_work_match_too(seed, monkeypatch):
    monkeypatch.setattr(boundaries, "SIZE_LIMIT", 40)
    monkeypatch.setattr(boundaries, "_DEPTH_LIMIT", 10)
    monkeypatch.setattr(cpu, "_STREAMING_BYTES", 0)
    monkeypatch.setattr(cpu, "_TILE_NANOSECONDS", 20)
    check(100_000 + seed, compute)


@pytest.mark.parametrize("seed", seeds(40))
def test_formulas_in_stages_match_too(seed, monkeypatch):
    monkeypatch.setattr(cpu, "_LONG_WORK", 0)
    monkeypatch.setattr(stages, "UNSTAGED_WORK", 0)
    monkeypatch.setattr(stages, "_STAGE", 1 + seed % 4)
    monkeypatch.setattr(predicates, "_WORTH_A_BRANCH", 1)
    monkeypatch.setattr(kernels, "_cache", OrderedDict())
    check(200_000 + seed, compute, RandomGraph if seed % 3 else RandomComplexGraph)


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize("seed", seeds(200))
def test_kernels_touch_no_byte_outside_their_arrays(seed):
    def guarded(outputs, feeds, writes):
        feeds |= {node: beside_unreadable_page(array, seed % 4 > 0) for node, array in feeds.items()}
        return compute(outputs, feeds, writes)

    check(seed, guarded)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="runs x86-64 code")
@pytest.mark.parametrize("level", ["x86-64", "x86-64-v3"])
def test_older_processors_give_the_same_bits(level):
    script = "import random_graphs as r, taut.execution as p; [r.check(500_000 + s, p.compute) for s in r.seeds(80)]"
    environment = os.environ | {"TAUT_CPU": level, "PYTHONPATH": str(Path(__file__).parents[1])}
    subprocess.run([sys.executable, "-W", "ignore", "-c", script], env=environment, check=True)


@pytest.mark.parametrize(("target", "vector_register"), [(AARCH64, ".4s"), (AVX512, "%zmm")])
def test_kernels_compile_for_other_processors(target, vector_register):
    module, found = Module(target), set()
    for seed in seeds(50):
        case = RandomGraph(seed)
        strides = [tuple(stride // array.itemsize for stride in array.strides) for array in case.feeds.values()]
        plan = make_plan(case.outputs, list(case.feeds), strides, case.writes, cpu.Cpu(target.vector_bytes))
        found |= {step.kernel for step in plan.steps if isinstance(step, Launch)}
    for number, kernel in enumerate(found):
        emit_kernel(module, f"kernel{number}", kernel)
    assert vector_register in assembly(module)
