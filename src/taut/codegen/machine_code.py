"""Turns a module into machine code in this process, or into assembly for another processor."""

import threading
from collections.abc import Mapping
from functools import cache
from typing import Any

from taut.codegen.function import Module
from taut.codegen.target import Target

LLVM_LOCK = threading.RLock()


@cache
def _llvm() -> Any:
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding


def _machine(target: Target, jit: bool, level: int) -> Any:
    backend = _llvm().Target.from_triple(target.triple)
    model = "jitdefault" if jit else "default"
    return backend.create_target_machine(target.cpu, target.feature_text, opt=level, codemodel=model, jit=jit)


def _parse(module: Module) -> Any:
    # Only a context of its own lets a module's memory be freed.
    parsed = _llvm().parse_assembly(str(module), _llvm().create_context())
    parsed.verify()
    return parsed


def assembly(module: Module) -> str:
    """Assembly for the module's target: PTX, if that is a GPU."""
    with LLVM_LOCK:
        return str(_machine(module.target, jit=False, level=2).emit_assembly(_parse(module)))


class MachineCode:
    """A compiled module. Its functions can be called for as long as this object lives."""

    def __init__(self, module: Module, symbols: Mapping[str, int] = {}, level: int = 2) -> None:
        """`symbols` gives the addresses of the external functions that it calls."""
        with LLVM_LOCK:
            for name, address in symbols.items():
                _llvm().add_symbol(name, address)
            self._engine = _llvm().create_mcjit_compiler(_parse(module), _machine(module.target, True, level))
            self._engine.finalize_object()
            self.addresses: dict[str, int] = {
                name: self._engine.get_function_address(name) for name in module.functions
            }
