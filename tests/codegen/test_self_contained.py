"""Every operation compiles for every target without calling libm or a compiler's runtime."""

import itertools
import re

import pytest
from operation_loops import DTYPES, UFUNC_NAMES, Case, cases_of, write_module

from taut.codegen.function import Module
from taut.codegen.ir import F64, intrinsic
from taut.codegen.machine_code import assembly
from taut.codegen.target import AARCH64, Target, host, nvptx

X86 = "x86_64-unknown-linux-gnu"
BASELINE = Target(X86, "x86-64", host("x86-64").features)
AVX2 = Target(X86, "x86-64-v3", host("x86-64-v3").features)
AVX512 = Target(X86, "x86-64-v4", AVX2.features | {"avx512f", "avx512bw", "avx512dq", "avx512vl"})
LANES = {BASELINE: 4, AVX2: 8, AVX512: 16, AARCH64: 4, nvptx(90): 1}


def external_symbols(module):
    text = assembly(module)
    if module.target.is_gpu:
        return set(re.findall(r"^\.extern .*", text, re.MULTILINE))
    called = re.findall(r"^\s+(?:callq?|jmp|bl|b)\s+\*?([^.\s@(][^\s@(]*)", text, re.MULTILINE)
    return set(called) - set(module.functions)


@pytest.mark.parametrize("target", LANES, ids=lambda target: target.cpu)
def test_no_operation_needs_an_external_symbol(target):
    lanes = LANES[target]
    cases = [case for name in UFUNC_NAMES for case in cases_of(name, lanes) if not repeats_float32(case)]
    divisions = [case for case in cases if case.name in ("floor_divide", "fmod") and case.result.kind in "iu"]
    cases += [case._replace(uniform=1) for case in divisions]
    cases += [Case("astype", (source,), result, lanes) for source, result in itertools.permutations(DTYPES, 2)]
    assert {case.name for case in cases} > set(UFUNC_NAMES)
    assert external_symbols(write_module(cases, target)) == set()


def repeats_float32(case):
    """A 16-bit float's code is float32's between two casts, except where it steps by the dtype's last place."""
    return case.dtypes[0] in DTYPES[-4:-2] and case.name not in ("add", "nextafter")


@pytest.mark.parametrize("target", [BASELINE, AARCH64], ids=lambda target: target.cpu)
def test_a_library_call_would_be_noticed(target):
    module = Module(target)
    function = module.function("f", F64, [F64])
    function.ret(intrinsic("exp", *function.parameters))
    assert external_symbols(module) == {"exp"}


def test_gpu_arithmetic_is_rounded_as_numpys_is():
    """Without `.rn`, the driver's assembler may fuse a product with a sum, or approximate."""
    cases = [case for name in ("add", "multiply", "divide", "sqrt") for case in cases_of(name, 1)]
    found = re.findall(r"\b(?:add|mul|div|sqrt)(\S*)\.f(?:32|64)\b", assembly(write_module(cases, nvptx(90))))
    assert set(found) == {".rn"}
