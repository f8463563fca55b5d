"""Spaces out the tries at what taut has failed to compile. A failure may pass, but each try is slow."""

from collections.abc import Hashable


class Retries:
    def __init__(self) -> None:
        self._calls: dict[Hashable, int] = {}  # of each kind that is failing, from its first failure on

    def is_due(self, kind: Hashable = None) -> bool:
        """Counts a call. After a failure only the second, the fourth, the eighth and so on should try again."""
        if (calls := self._calls.get(kind)) is None:
            return True
        self._calls[kind] = calls + 1
        return (calls + 1).bit_count() == 1

    def failed(self, kind: Hashable = None) -> None:
        self._calls.setdefault(kind, 1)

    def succeeded(self, kind: Hashable = None) -> None:
        self._calls.pop(kind, None)
