"""What may differ between two runs of a loop's body, when some of the variables that it starts with do."""

from functools import cached_property

from taut.graph import Node
from taut.ir import program as ir
from taut.ir.variables import Dependents, Used, scalars_of, uses


class Influence(Dependents):
    """Divergence analysis: what depends on the seeds, through data or through control flow."""

    def __init__(self, loop: ir.Loop, seeds: set[Node], private: set[ir.Buffer]) -> None:
        """Each run has memory of its own for the private buffers."""
        super().__init__(set(seeds))
        self.divergent: set[ir.Label] = set()  # that the runs come to at different times
        self.leaky: set[ir.Label] = set()  # that some runs jump past, while others stay
        self.controlled: set[ir.Statement] = set()  # that only some runs may execute
        self._loop, self._private = loop, private
        size = -1
        while size != (size := len(self.variables) + len(self.divergent) + len(self.leaky)):
            self.forget()
            self._waiting: set[ir.Label] = set()
            self._block(loop.body, [loop.label])

    def follows(self, value: Used, seed: Node) -> bool:
        """Tell whether a value differs through this seed alone."""
        return all(node is seed for node in scalars_of(value) if node in self.variables)

    @cached_property
    def _spans(self) -> dict[Node, tuple[int, int]]:
        """For each variable of the body, the positions of the statements that define it and that last use it."""
        spans: dict[Node, tuple[int, int]] = {}
        for statement, position in self._positions.items():
            spans.update({x: (spans[x][0], position) for x in scalars_of(*uses(statement)) if x in spans})
            spans.update({x: (position, position) for x in ir.defines(statement) if isinstance(x, Node)})
        return spans

    @cached_property
    def _positions(self) -> dict[ir.Statement, int]:
        return {statement: position for position, statement in enumerate(ir.running(self._loop.body))}

    def escaping(self, scope: ir.Scope) -> list[Node]:
        """Find the variables that are defined inside a scope and used after it, though they are not its parameters."""
        first = self._positions[scope]
        last = first + sum(1 for _ in ir.running(scope.body))
        found = [x for x, (defined, used) in self._spans.items() if first < defined <= last < used]
        return [x for x in found if x in self._arrivals.get(scope.label, ())]  # the others leave by an outer label

    @cached_property
    def _arrivals(self) -> dict[ir.Label, set[Node | ir.Buffer]]:
        """For each label, what the body has defined at every jump to it."""
        arrivals: dict[ir.Label, set[Node | ir.Buffer]] = {}

        def follow(block: ir.Block, known: set[Node | ir.Buffer]) -> None:
            for statement in (x for x in block if not isinstance(x, ir.Checkpoint)):
                known.update(ir.defines(statement))
                for inner in ir.blocks_of(statement):
                    follow(inner, set(known))
                if isinstance(statement, ir.Jump):
                    arrivals[statement.label] = arrivals.get(statement.label, known) & known
                elif isinstance(statement, ir.Scope):
                    known |= arrivals.get(statement.label, set())

        follow(self._loop.body, set())
        return arrivals

    def _block(self, block: ir.Block, around: list[ir.Label | None]) -> None:
        """`around` lists the enclosing labels, with None for each branch that only some runs take."""
        for statement in block:
            if any(x is None or x in self._waiting for x in around):
                self.controlled.add(statement)
            match statement:
                case ir.Load(result, source) if source.buffer in self._private or self.reaches(source):
                    self.variables.add(result)
                case ir.If(condition, then):
                    self._block(then, [*around, None] if self.reaches(condition) else around)
                case ir.Scope(label, body):
                    self._block(body, [*around, label])
                    self.variables.update(self.escaping(statement) if label in self.divergent else ())
                case ir.Loop(label, arguments, body):
                    self.divergent.update([label] * self.reaches(statement.count))
                    self._waiting.update([label] * (label in self.leaky or self.reaches(statement.count)))
                    self._pass(label, arguments)
                    self._block(body, [*around, label])
                    self._block(statement.done, around)
                case ir.Jump(label, arguments):
                    inside = around[around.index(label) + 1 :]
                    if any(x is None or x in self.divergent for x in inside):
                        self.divergent.add(label)
                        self._waiting.add(label)
                        self.leaky.update(filter(None, inside))
                    if label is not self._loop.label:
                        self._pass(label, arguments)

    def _pass(self, label: ir.Label, arguments: list[Node | ir.View]) -> None:
        for parameter, argument in zip(label.parameters, arguments, strict=True):
            if isinstance(parameter, Node) and (label in self.divergent or self.reaches(argument)):
                self.variables.add(parameter)
