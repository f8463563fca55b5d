"""The cache of compiled kernels. Machine code is freed once the cache and every program have let go of it."""

from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from taut.codegen.cpu import emit_kernel
from taut.codegen.function import Module
from taut.codegen.machine_code import LLVM_LOCK, MachineCode
from taut.codegen.target import Target, host
from taut.planner.kernel import Kernel

MAX_KERNELS = 512


class CompiledKernel(NamedTuple):
    address: int
    code: MachineCode  # keeps the address valid


@dataclass
class Counts:
    """How often LLVM has been called for kernels in this process, and for how many."""

    modules: int = 0
    kernels: int = 0


compiled = Counts()
_cache: OrderedDict[tuple[Target, Kernel], CompiledKernel] = OrderedDict()


def module_of(kernels: Iterable[Kernel], target: Target) -> Module:
    """A module with one function for each kernel, in order."""
    module = Module(target)
    for position, kernel in enumerate(kernels):
        emit_kernel(module, f"kernel{position}", kernel)
    return module


def compile_kernels(kernels: Iterable[Kernel]) -> list[CompiledKernel]:
    """Each kernel's code. Those that are not cached compile together, which spreads LLVM's fixed costs."""
    keys = [(host(), kernel) for kernel in kernels]
    with LLVM_LOCK:
        found = {key: _cache.pop(key, None) for key in dict.fromkeys(keys)}
        _cache.update({key: code for key, code in found.items() if code is not None})
        if missing := [key for key, code in found.items() if code is None]:
            module = MachineCode(module_of([kernel for _, kernel in missing], host()))
            for position, key in enumerate(missing):
                _cache[key] = CompiledKernel(module.addresses[f"kernel{position}"], module)
            compiled.modules += 1
            compiled.kernels += len(missing)
        answer = [_cache[key] for key in keys]
        while len(_cache) > MAX_KERNELS:
            _cache.popitem(last=False)
    return answer
