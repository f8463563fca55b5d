"""Turns a module into machine code in this process, or into assembly for another processor."""

import os
import struct
import threading
from collections.abc import Iterator
from functools import cache
from typing import Any

from taut.codegen.function import Module
from taut.codegen.target import Target
from taut.errors import TautError

LLVM_LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child must not inherit LLVM in the middle of another thread's work
    os.register_at_fork(before=LLVM_LOCK.acquire, after_in_parent=LLVM_LOCK.release, after_in_child=LLVM_LOCK.release)

_ELF_SYMBOL = struct.Struct("=I2xH16x")  # where its name starts, and its section: none, if it is undefined
_retired: list[Any] = []  # engines that wait for the lock, to be freed


class UnresolvedSymbolError(TautError, RuntimeError):
    """Generated code calls a function that this process does not have."""


@cache
def _llvm() -> Any:
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding


def _new_machine(target: Target, level: int, model: str) -> Any:
    backend = _llvm().Target.from_triple(target.triple)
    jit, relocation = model == "jitdefault", "pic" if model == "small" else "default"
    return backend.create_target_machine(target.cpu, target.feature_text, level, relocation, model, jit=jit)


_machine = cache(_new_machine)  # each builds large tables when it first compiles


def _emit(module: Module, level: int, model: str, form: str, optimise: bool = False) -> Any:
    # Only a context of its own lets a module's memory be freed.
    with _llvm().create_context() as context, _llvm().parse_assembly(str(module), context) as parsed:
        parsed.verify()
        machine = _machine(module.target, level, model)
        if optimise:
            parsed.data_layout = str(machine.target_data)
            _optimise(parsed, machine)
        return getattr(machine, f"emit_{form}")(parsed)


def _optimise(parsed: Any, machine: Any) -> None:
    """Run LLVM's own passes, which only scalar loops need."""
    with _llvm().create_pipeline_tuning_options(speed_level=2) as options:
        options.loop_vectorization, options.slp_vectorization, options.loop_unrolling = True, False, True
        options.loop_interleaving = False  # it takes long to compile, and makes short loops slow
        with _llvm().create_pass_builder(machine, options) as builder, builder.getModulePassManager() as passes:
            passes.run(parsed, builder)


def assembly(module: Module) -> str:
    """Assembly for the module's target: PTX, if that is a GPU."""
    with LLVM_LOCK:
        return str(_emit(module, 2, "default", "assembly"))


def _undefined_symbols(object_file: Any) -> Iterator[str]:
    """Yield what an ELF file imports, including LLVM's helpers for instructions that the processor lacks."""
    tables = {part.name(): part.data() for part in object_file.sections() if part.name() in (b".symtab", b".strtab")}
    for start, section in _ELF_SYMBOL.iter_unpack(tables.get(b".symtab", b"")):
        if start and not section:
            yield tables[b".strtab"][start:].partition(b"\0")[0].decode()


def _object_file(module: Module, level: int, optimise: bool) -> Any:
    # The small code model reaches a constant without first loading its address, but cannot reach other libraries.
    near = module.target.is_x86 and "linux" in module.target.triple
    for model in ("small", "jitdefault") if near else ("jitdefault",):
        object_file = _llvm().ObjectFileRef.from_data(_emit(module, level, model, "object", optimise))
        external = list(_undefined_symbols(object_file))
        if not external:
            break
    if missing := [name for name in external if not _llvm().address_of_symbol(name)]:
        raise UnresolvedSymbolError(f"generated code calls {', '.join(missing)}, which this process lacks")
    return object_file


def _empty_engine(target: Target) -> Any:
    with _llvm().create_context() as context, _llvm().parse_assembly("", context) as nothing:
        # llvmlite's memory manager keeps code and constants together, as the small code model needs.
        engine = _llvm().create_mcjit_compiler(nothing, _new_machine(target, 0, "jitdefault"), use_lmm=True)
        engine.remove_module(nothing)
    return engine


class MachineCode:
    """A compiled module. Its functions can be called for as long as this object lives."""

    def __init__(self, module: Module, level: int = 2, optimise: bool = False) -> None:
        """`level` is that of LLVM's code generator, and `optimise` also runs LLVM's passes over the IR."""
        with LLVM_LOCK:
            _retired.clear()
            self._engine = _empty_engine(module.target)
            self._engine.add_object_file(_object_file(module, level, optimise))
            self._engine.finalize_object()
            self.addresses: dict[str, int] = {
                name: self._engine.get_function_address(name) for name in module.functions
            }

    def __del__(self, retired: list[Any] = _retired, lock: Any = LLVM_LOCK) -> None:
        # The collector can run this anywhere, even after the module's names are gone, so it must not wait for a lock.
        retired.append(vars(self).pop("_engine", None))
        if lock.acquire(blocking=False):
            retired.clear()
            lock.release()
