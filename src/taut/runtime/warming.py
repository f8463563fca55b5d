"""Decides when something is worth compiling. A first call should not wait for what it hardly needs."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass
class Threshold:
    """Counts the nanoseconds that calls have lost for want of some code, up to the limit at which it is compiled."""

    limit: float
    lost: float = 0

    def add(self, nanoseconds: float) -> bool:
        """Count a loss, and return whether the limit has been reached."""
        self.lost += nanoseconds
        return self.lost >= self.limit


PYTHON_CALL = 25_000
PER_RESULT_BYTE = 0.2  # in page faults
GRAPH_LIMIT = 10 * PYTHON_CALL  # about what it takes to write one graph as a program

workers = Threshold(2_000_000)
call_path = Threshold(200 * PYTHON_CALL)
first_graph = Threshold(200 * PYTHON_CALL)  # its program needs the allocator and the back end's support code too
when_busy: list[Callable[[], None]] = []  # each is called once, after the call path has reached its limit
