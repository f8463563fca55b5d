import ctypes
import math

import pytest

from taut.codegen.function import Module
from taut.codegen.ir import F64
from taut.codegen.machine_code import MachineCode, UnresolvedSymbolError
from taut.codegen.target import host


def calling(name):
    module = Module(host())
    f = module.function("f", F64, [F64])
    f.ret(f.call(name, F64, f.parameters[0]) + 0.25)
    return module


def test_generated_code_can_call_the_c_library():
    code = MachineCode(calling("cos"))
    assert ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(code.addresses["f"])(1) == math.cos(1) + 0.25


@pytest.mark.skipif("linux" not in host().triple, reason="only ELF files are checked")
def test_a_call_to_a_missing_function_is_refused():
    with pytest.raises(UnresolvedSymbolError, match="calls no_such_function, which this process lacks"):
        MachineCode(calling("no_such_function"))
