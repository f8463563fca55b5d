"""Python objects as recipes, which native code follows once it has written the words that they refer to."""

from collections.abc import Callable
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from taut.backend import support
from taut.backend.support import Instruction, Make
from taut.ir import program as ir
from taut.runtime.native.records import NULL, Address, Packer
from taut.runtime.routes import pack_tuple

_PYTHON_NUMBERS = {int: Make.INTEGER, float: Make.FLOAT, bool: Make.BOOL}


class Recipe(NamedTuple):
    address: Address
    places: list[tuple[ir.Object, int]]  # the numbers and arrays, each with its first word
    words: int


def pack(packer: Packer, value: ir.Object, pointers_apart: bool = False) -> Recipe:
    """Encode an object's recipe. An array's words are its shape, its strides in bytes, its address and its handle.

    With `pointers_apart`, the arrays are borrowed and their addresses are in a list of their own.
    """
    instructions: list[Instruction] = []
    positions: dict[int, int] = {}
    places: list[tuple[ir.Object, int]] = []
    words = 0

    def add(make: Make, held: Any = None, word: int = 0, operands: Address = NULL, *array: int) -> None:
        instructions.append(Instruction(make, packer.hold(held), word, operands, *(array or (0, 0, 0))))

    def apply(function: Callable[..., Any], operands: list[int]) -> None:
        add(Make.TUPLE if function is pack_tuple else Make.APPLY, function, 0, packer.words([len(operands), *operands]))

    for part in (parts := ir.parts_of(value)):
        start = words
        if isinstance(part, ir.Apply):
            apply(part.function, [positions[id(operand)] for operand in part.operands])
        elif isinstance(part, ir.ArrayOf):
            rank = len(part.view.shape)
            flags = support.IS_BORROWED * part.borrowed
            address = len(places) if pointers_apart else start + 2 * rank
            add(Make.ARRAY, part.view.dtype, start, NULL, rank, address, flags | support.IS_WRITABLE * part.writable)
            words += 2 * rank + (0 if pointers_apart else 2)
        elif isinstance(part, ir.Number):
            add(_PYTHON_NUMBERS.get(part.kind, Make.SCALAR), np.dtype(part.kind), start)
            words += 2
            if part.kind is complex:
                apply(complex, [len(instructions) - 1])
        elif isinstance(part, ir.Work):
            add(Make.INTEGER, None, start)
            words += 1
        elif isinstance(part, ir.Held):
            add(Make.HELD, part.value)
        else:
            add(*((Make.GIVEN, None, part.position) if isinstance(part, ir.Given) else (Make.ERROR,)))
        if isinstance(part, (ir.ArrayOf, ir.Number, ir.Work)):
            places.append((part, start))
        positions[id(part)] = len(instructions) - 1
    most_operands = max(len(getattr(part, "operands", (None,))) for part in parts)
    return Recipe(packer.words([len(instructions), most_operands, *chain(*instructions)]), places, words)
