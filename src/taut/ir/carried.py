"""What a loop does with the scalars that pass from one iteration to the next."""

from collections.abc import Iterator

from taut.dtypes import INT64
from taut.graph import Node, Size
from taut.graph.leaves import CONSTANT, SIZE
from taut.ir import program as ir
from taut.ir.facts import Facts
from taut.ir.variables import Dependents, Used, scalars_of, uses


def _passed(loop: ir.Loop, facts: Facts) -> Iterator[tuple[Node | ir.Buffer | None, Used]]:
    """Yield each value that the body uses, after the parameter that it is only passed to, or else after None."""
    for statement in ir.running(loop.body):
        if isinstance(statement, (ir.Jump, ir.Loop)):
            pairs = ir.bindings(statement)
            if isinstance(statement, ir.Loop) and statement.arguments:
                has_run = statement.counter is None or facts.is_at_least(statement.count, 1)
                wanted = (
                    read_parameters(statement, facts) if has_run and statement.counter else statement.label.parameters
                )
                yield from ((parameter, argument) for parameter, argument in pairs if parameter in wanted)
            else:
                yield from pairs
            yield None, getattr(statement, "count", 0)
        elif not isinstance(statement, ir.Let):
            yield from ((None, value) for value in uses(statement))


def read_parameters(loop: ir.Loop, facts: Facts) -> list[Node]:
    """Find the parameters that an iteration reads. The last iteration alone decides the others."""
    if not loop.label.parameters:
        return []
    read = set(scalars_of(*(value for _, value in _passed(loop, facts))))
    return [parameter for parameter in loop.label.variables if parameter in read]


def is_sum(loop: ir.Loop, parameter: Node, facts: Facts) -> bool:
    """Tell whether iterations only add integers to a parameter, and nothing else depends on it."""
    passed, size = list(_passed(loop, facts)), 0
    partial: set[Node | ir.Buffer | None] = {parameter}  # the variables that hold the sum so far
    while size != (size := len(partial)):
        dependents = Dependents(partial)
        partial.update(target for target, value in passed if dependents.reaches(value))

    def is_free(value: Used) -> bool:
        return not dependents.reaches(value)

    def is_shifted(value: Used) -> bool:
        if isinstance(value, Size):
            terms = [term for term in value.terms if not is_free(Size((term,)))]
            (factors, scale), *others = terms or [((), 0)]
            return not others and scale == len(factors) == 1 and is_shifted(getattr(factors[0], "node", 0))
        if not isinstance(value, Node) or value.dtype != INT64:
            return False
        if value.op.name == "add":
            return any(is_shifted(a) and is_free(b) for a, b in (value.args, value.args[::-1]))
        if value.op.name == "subtract":
            return is_shifted(value.args[0]) and is_free(value.args[1])
        return is_shifted(value.attrs["size"]) if value.op is SIZE else value in partial

    return (
        None not in partial
        and partial.isdisjoint(set(loop.label.parameters) - {parameter})
        and all(is_shifted(value) for target, value in passed if target in partial)
    )


def settled_value(loop: ir.Loop, parameter: Node) -> Node | None:
    """Find the constant that a parameter keeps once it has it, as the tag of a total does that began as Python's 0."""
    given: dict[Node | ir.Buffer, list[Node | ir.View]] = {}
    for statement in ir.running(loop.body):
        if isinstance(statement, (ir.Jump, ir.Loop)):
            for target, value in ir.bindings(statement):
                given.setdefault(target, []).append(value)
    sources = [parameter]
    for source in sources:
        sources += [x for x in given.get(source, ()) if isinstance(x, Node) and x not in sources]
    origins = [x for x in sources if x not in given]
    is_constant = parameter.dtype.kind in "biu" and all(x.op is CONSTANT for x in origins)
    return origins[0] if is_constant and len({x.attrs["value"] for x in origins}) == 1 else None
