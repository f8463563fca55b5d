"""A function with branches, loops or selections as a graph, by way of the program that `fuse` would compile."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from taut import graph
from taut.dtypes import INT64
from taut.export import portable
from taut.export.programs.aliases import refuse_aliases
from taut.export.programs.jumps import Jumps
from taut.export.programs.liveness import Liveness
from taut.export.programs.reading import read_program
from taut.export.programs.scopes import SOUND, Scope
from taut.frontend.definition import Definition
from taut.frontend.structures import mapped
from taut.graph import Node
from taut.graph.leaves import CONSTANT
from taut.graph.sizes import resolve, symbols_of
from taut.ir import program as ir


def program_graph(definition: Definition, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """What the function returns for these arguments, with a node for each array."""
    program = read_program(definition, args, kwargs)
    live = Liveness(program)
    refuse_aliases(program, live)
    scope = Scope(program.facts, live)
    scope.values[SOUND] = graph.constant(True)
    for holder, node in program.given.items():
        if isinstance(holder, ir.Buffer):
            scope.define(holder, node)
        else:
            scope.values[holder] = graph.astype(node, INT64)
    outcome = Jumps(program.name, live, program.body).run(program.body, scope)
    scope.values |= outcome.values

    def output(part: Node | ir.Buffer) -> Node:
        if isinstance(part, Node):
            return _checked(scope[part], scope[SOUND])
        shape = tuple(
            resolve(dim, program.lengths) if program.lengths.keys() >= set(symbols_of(dim)) else scope.length(dim)
            for dim in live.layouts[part].shape
        )
        return portable.relabelled(_checked(scope.read(live.layouts[part]), scope[SOUND]), shape)

    return mapped(output, program.result)


def _checked(x: Node, is_sound: Node) -> Node:
    """`x`, or an error in the runtime. A gather is the one operator that all of them check."""
    if is_sound.op is CONSTANT and is_sound.attrs["value"]:
        return x
    position = graph.where(is_sound, np.int32(0), np.int32(2))
    passed = portable.gathered(graph.data(np.array([True, False])), position, 0)  # whose value is not known beforehand
    return graph.where(passed, x, x.dtype.type(0))
