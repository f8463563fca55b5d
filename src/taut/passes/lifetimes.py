"""Releases each buffer after its last use, so that a program needs no more memory than NumPy would.

A buffer that a loop defines is left alone: it keeps its memory for the next iteration.
"""

from dataclasses import replace

from taut.ir import program as ir


def release_early(program: ir.Program) -> ir.Program:
    if any(isinstance(x, ir.Save) for x in ir.walk(program.body)):  # whose log points into buffers
        return program
    return replace(program, body=_released(program.body))


def _buffers_used(statement: ir.Statement) -> set[ir.Buffer]:
    used = set()
    for inner in ir.walk([statement]):
        taken = ir.exit_of(inner)
        for part in (inner, *(ir.walk(taken.body) if taken else ())):
            used |= {value.buffer for value in ir.reads(part) if isinstance(value, ir.View)}
    return used


def _released(block: ir.Block) -> ir.Block:
    last_use: dict[ir.Buffer, int] = {}
    for position, statement in enumerate(block):
        own = ir.buffers_defined([statement])
        last_use |= dict.fromkeys((*own, *(_buffers_used(statement) & last_use.keys())), position)
    ending: dict[int, list[ir.Statement]] = {}
    for buffer, position in last_use.items():
        ending.setdefault(position, []).append(ir.Release(buffer))
    allocates = [k for k, statement in enumerate(block) if any(map(ir.defines, ir.walk([statement])))]
    last = max(allocates, default=0)  # what is released after that saves nothing
    return [x for k, statement in enumerate(block) for x in (statement, *(ending.get(k, []) if k < last else []))]
