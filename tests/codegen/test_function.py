import ctypes

from taut.codegen.function import Module
from taut.codegen.ir import I64
from taut.codegen.machine_code import MachineCode
from taut.codegen.target import host


def test_variables_survive_nested_loops_and_branches():
    module = Module(host())
    f = module.function("f", I64, [I64, I64])
    n, k = f.parameters
    total, untouched = f.variable(f.constant(0)), f.variable(k)
    with f.count(0, n) as i, f.count(0, i) as j:
        with f.when(j.eq(50)):
            f.ret(f.constant(-1))
        with f.choose((j & 1).eq(0)) as choice:
            total.set(total.value + i * k)
            choice.otherwise()
            total.set(total.value - j)
    f.ret(total.value + untouched.value)
    code = MachineCode(module)
    run = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)(code.addresses["f"])
    for n in (0, 1, 9):
        assert run(n, 3) == 3 + sum(-j if j & 1 else i * 3 for i in range(n) for j in range(i))
    assert run(60, 3) == -1


def test_an_invariant_is_written_once_before_its_loop():
    module = Module(host())
    f = module.function("f", I64, [I64])
    (n,) = f.parameters
    total = f.variable(f.constant(0))
    with f.count(0, n):
        total.set(total.value + n * n + n * n)
    f.ret(total.value)
    text = str(f)
    assert text.count("mul") == 1
    assert text.index("mul") < text.index("phi")
