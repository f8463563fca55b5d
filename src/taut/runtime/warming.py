"""Decides when a part of the runtime is worth compiling. A first call should not wait for what it hardly needs."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass
class Debt:
    """Nanoseconds that have been lost for want of something."""

    limit: float
    lost: float = 0

    def add(self, nanoseconds: float) -> bool:
        """Whether it is time to pay."""
        self.lost += nanoseconds
        return self.lost >= self.limit


PYTHON_CALL = 25_000
PER_RESULT_BYTE = 0.2  # in page faults

workers = Debt(2_000_000)
call_path = Debt(200 * PYTHON_CALL)
when_busy: list[Callable[[], None]] = []  # each is called once, after the call path has been paid for
