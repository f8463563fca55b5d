"""A function with branches, loops or selections as a graph, by way of the program that `fuse` would compile."""

from collections.abc import Sequence
from typing import Any

from taut import graph
from taut.export import portable
from taut.export.programs.aliases import refuse_aliases
from taut.export.programs.jumps import Jumps
from taut.export.programs.liveness import Liveness
from taut.export.programs.reading import read_program
from taut.export.programs.scopes import SOUND, Scope
from taut.frontend.definition import Definition
from taut.frontend.structures import mapped
from taut.graph import Node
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
            scope.values[holder] = graph.astype(node, holder.dtype)
    outcome = Jumps(program.name, live, program.body).run(program.body, scope)
    scope.values |= outcome.values

    def output(part: Node | ir.Buffer) -> Node:
        if isinstance(part, Node):
            return portable.checked(scope[part], scope[SOUND])
        shape = tuple(
            resolve(dim, program.lengths) if program.lengths.keys() >= set(symbols_of(dim)) else scope.length(dim)
            for dim in live.layouts[part].shape
        )
        return portable.relabelled(portable.checked(scope.read(live.layouts[part]), scope[SOUND]), shape)

    return mapped(output, program.result)
