"""Packs a plan's temporaries into one block, in which those that are not needed at the same time share memory."""

import math

from taut.graph.traced import example_of, greatest
from taut.planner.plan import Buffer, Launch, LibraryCall, Plan, Window

ALIGNMENT = 64


def byte_size(buffer: Buffer) -> int:
    return math.prod(buffer.shape) * buffer.dtype.itemsize


def buffers_of(step: Launch | LibraryCall) -> list[int]:
    if isinstance(step, Launch):
        return [buffer for buffer, _ in step.pointers]
    return [*(operand.buffer for operand in step.operands if isinstance(operand, Window)), step.result]


def last_uses(plan: Plan) -> dict[int, int]:
    """The last step that touches each buffer, for those that any step does."""
    return {buffer: position for position, step in enumerate(plan.steps) for buffer in buffers_of(step)}


def pack_temporaries(plan: Plan) -> tuple[dict[int, int], int]:
    """Each temporary's offset, and the block's size. A temporary takes the first gap that is large enough."""
    last_use = last_uses(plan)
    offsets: dict[int, int] = {}
    taken: list[tuple[int, int, int]] = []  # start, end and buffer
    total = 0
    for position, step in enumerate(plan.steps):
        taken = [span for span in taken if last_use[span[2]] >= position]
        for buffer in buffers_of(step):
            if plan.buffers[buffer].role == "temporary" and buffer not in offsets:
                size = -(-byte_size(plan.buffers[buffer]) // ALIGNMENT) * ALIGNMENT
                offsets[buffer] = start = _first_gap(taken, size)
                taken.append((start, start + size, buffer))
                total = greatest(total, start + size)
    return offsets, total


def _first_gap(taken: list[tuple[int, int, int]], size: int) -> int:
    """Find the first offset with room for so many bytes. Where sizes vary, only a gap that is used needs a guard."""
    free, spans = 0, sorted(taken, key=lambda span: example_of(span[0]))
    for position, (start, end, _) in enumerate(spans):
        if example_of(start - free) >= example_of(size) and all(span[0] - free >= size for span in spans[position:]):
            break
        free = greatest(free, end)
    return free
