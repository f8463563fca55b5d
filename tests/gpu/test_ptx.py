"""Without a GPU: every operation and every kind of kernel becomes PTX, which NVIDIA's assembler accepts."""

import itertools
import re
import shutil
import subprocess

import numpy as np
import pytest
from gpus import SCALES, scale_down
from operation_loops import DTYPES, UFUNC_NAMES, Case, cases_of, write_module
from random_graphs import RandomGraph, seeds

from taut import graph
from taut.codegen.machine_code import assembly
from taut.codegen.target import nvptx
from taut.functions import FUNCTIONS
from taut.functions.special import SPECIAL
from taut.graph import apply, reduce
from taut.graph.complexes import REAL
from taut.graph.elementwise import WATCH_FINITE
from taut.graph.sizes import dense_strides
from taut.planner.gpu import Gpu
from taut.planner.plan import Launch
from taut.planner.planning import make_plan
from taut.runtime.cuda.kernels import module_of

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def assemble(text, compute_capability=90):
    assert ".extern" not in text
    if shutil.which("ptxas"):
        command = ["ptxas", "-O0", f"-arch=sm_{compute_capability}", "-o", "/dev/null", "-"]
        done = subprocess.run(command, input=text, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


def launches(build, *shapes, dtype="float32", aligned=True):
    inputs = [graph.input_node("x", shape, dtype) for shape in shapes]
    plan = make_plan([build(*inputs)], inputs, [dense_strides(shape) for shape in shapes], {}, Gpu(aligned))
    assert all(isinstance(step, Launch) for step in plan.steps)
    return plan.steps


def ptx(launch, compute_capability=90):
    return assembly(module_of(launch.kernel, compute_capability))


def softmax(x):
    raised = apply("exp", apply("subtract", x, reduce("max", x, -1, keepdims=True)))
    return apply("divide", raised, reduce("sum", raised, -1, keepdims=True))


def centred(x):
    return apply("subtract", x, reduce("mean", x, 0))


def doubled(x):
    return apply("add", x, x)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (np.dot, [(3000, 3000), (3000,)]),
        (np.linalg.matmul, [(9000, 3, 3), (9000, 3, 3)]),
        (np.linalg.inv, [(9000, 3, 3)]),
        (np.sort, [(9000, 5)]),
        (np.interp, [(90_000,), (100,), (100,)]),
    ],
)
def test_inlined_library_calls_assemble(function, shapes):
    for launch in launches(FUNCTIONS[function], *shapes):
        assemble(ptx(launch))


MILLIONS = 1 << 22
# For each: a graph, its input's shape, and how many launches it takes.
KINDS = {
    "elements": (doubled, (MILLIONS,), 1),
    "odd bytes": (lambda x: graph.astype(x, "int8"), (2 * MILLIONS + 1,), 2),
    "past 2**31": (doubled, (3, 2**31 + 1), 1),
    "transpose": (lambda x: graph.lay_out(graph.transpose(x)), (2048, 2048), 1),
    "channels": (lambda x: graph.lay_out(graph.transpose(x)), (MILLIONS, 3), 1),
    "gather": (lambda x: graph.take(x, graph.astype(x, "int32")), (MILLIONS,), 1),
    "watched": (lambda x: WATCH_FINITE(apply("log", x)), (MILLIONS,), 1),
    "short rows": (softmax, (MILLIONS, 12), 1),
    "rows in registers": (softmax, (5000, 4000), 1),
    "long rows": (softmax, (2000, 100_000), 1),
    "few columns": (centred, (20, 50), 1),
    "long columns": (centred, (MILLIONS, 50), 4),
    "whole sum": (lambda x: reduce("sum", x), (MILLIONS,), 2),
    "several axes": (lambda x: reduce("max", x, (0, 2)), (300, 2000, 40), 1),
    "argmax": (lambda x: reduce("argmax", x), (MILLIONS,), 2),
    "scan": (lambda x: graph.scan("cumsum", x, 0), (1000, 1000), 1),
}


@pytest.mark.parametrize("compute_capability", [75, 90])
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_kernel_assembles(kind, compute_capability):
    build, shape, count = KINDS[kind]
    steps = launches(build, shape)
    assert len(steps) == count
    for step in steps:
        assemble(ptx(step, compute_capability), compute_capability)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_and_special_functions_assemble(dtype):
    (step,) = launches(lambda z: apply("sin", apply("add", z, SPECIAL["gammaln"](REAL(z)))), (MILLIONS,), dtype=dtype)
    assemble(ptx(step))


def test_every_operation_assembles():
    cases = [case for name in UFUNC_NAMES for case in cases_of(name, 1) if case.dtypes[0].itemsize != 2]
    cases += [Case("astype", (source,), result, 2) for source, result in itertools.permutations(DTYPES, 2)]
    assert {case.name for case in cases} > set(UFUNC_NAMES)
    assemble(assembly(write_module(cases, nvptx(90))))


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("seed", seeds(15))
def test_random_graphs_assemble(seed, scale, monkeypatch):
    scale_down(monkeypatch, scale)
    case = RandomGraph(seed)
    strides = [tuple(stride // array.itemsize for stride in array.strides) for array in case.feeds.values()]
    for step in make_plan(case.outputs, list(case.feeds), strides, case.writes, Gpu()).steps:
        if isinstance(step, Launch):
            assemble(ptx(step))


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64"])
def test_aligned_arrays_move_sixteen_bytes_at_a_time(dtype):
    (aligned,), (unaligned,) = (launches(doubled, (MILLIONS,), dtype=dtype, aligned=a) for a in (True, False))
    assert set(re.findall(r"(?:ld|st)\.global(?:\.nc)?\.(\S+)", ptx(aligned))) <= {"v4.b32", "v2.b64"}
    assert aligned.kernel.lanes * np.dtype(dtype).itemsize == 16
    assert unaligned.kernel.lanes == 1


def test_a_row_in_registers_is_read_once():
    (step,) = launches(softmax, (5000, 1000))
    assert ptx(step).count("ld.global") == ptx(step).count("st.global") == step.kernel.grid.threads.copies


def test_indices_are_never_divided_and_widen_only_for_large_arrays():
    small, large = (
        launches(lambda x: doubled(graph.index(x, (..., slice(1, None)))), (n, 7, 99))[0] for n in (9, 2**23)
    )
    assert (small.kernel.grid.wide, large.kernel.grid.wide) == (False, True)
    assert not re.search(r"\b(div|rem)\.[su]", ptx(small) + ptx(large))


@pytest.mark.parametrize("rows", [MILLIONS, MILLIONS + 9])
def test_a_long_variance_reads_its_input_once(rows):
    steps = launches(lambda x: reduce("var", x, 0), (rows, 50))
    from_start = [step for step in steps if (0, 0) in step.pointers]
    assert len(from_start) == 1 and from_start[0].kernel.grid.threads.resident


def test_another_length_needs_no_new_kernel():
    (first,), (second,) = (launches(softmax, shape) for shape in ((5000, 1000), (7001, 1012)))
    assert first.kernel == second.kernel
