"""A graph, specialised to inputs like its examples."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from taut.dtypes import Array, is_large_integer
from taut.planner.plan import Plan
from taut.runtime.routes import Signature
from taut.runtime.runner import Runner
from taut.runtime.staging import is_same


def signature_of(value: Any) -> Signature:
    return Signature(
        type(value), getattr(value, "dtype", None), getattr(value, "shape", None), getattr(value, "strides", None)
    )


class Specialization:
    """A runner with the signatures of its examples. `held` are the last inputs, which the graph feeds itself."""

    def __init__(self, runner: Runner, examples: Sequence[Any], held: Sequence[Any]) -> None:
        self.runner, self.held = runner, held
        self.signatures = [signature_of(value) for value in (*examples, *held)]
        self.layout, self.is_direct = runner.examine([*examples, *held])

    @property
    def plan(self) -> Plan:
        return self.runner.executable(self.layout).plan

    def run(self, *values: Any) -> list[Array]:
        """The results, for values of any layout."""
        expected = len(self.signatures) - len(self.held)
        if len(values) != expected:
            raise TypeError(f"the program takes {expected} values, but was given {len(values)}")
        return self.runner.run(*values, *self.held)

    def attempt(self, *values: Any) -> list[Array] | None:
        """The results for these values and the held ones. None if they are unlike the examples, or are refused."""
        return self.runner.attempt(*values) if self._accepts(values) else None

    def _accepts(self, values: Sequence[Any]) -> bool:
        if list(map(signature_of, values)) != self.signatures or any(map(is_large_integer, values)):
            return False
        return all(values[target].flags.writeable for target in self.runner.written) and all(
            is_same(values[k], values[target]) if are_twins else not np.may_share_memory(values[k], values[target])
            for k, target, are_twins in self.neighbours()
        )

    def neighbours(self) -> list[tuple[int, int, bool]]:
        """Pair each array input with each written one, and say whether they must be the same array, or else apart."""
        arrays = [k for k, signature in enumerate(self.signatures) if issubclass(signature.type, np.ndarray)]
        pairs = product(arrays, self.runner.written)
        return [(k, target, (k, target) in self.layout.twins) for k, target in pairs if k != target]
