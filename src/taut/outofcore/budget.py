"""How much memory streamed work may use."""

import os
import re

from taut.errors import ExpressionError

Amount = int | str  # bytes, or text such as "512MB" or "1.5 GiB"

DEFAULT = 256 * 10**6

_AMOUNT = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)
_PREFIXES = "kmgt"

_chosen: int | None = None


def as_bytes(amount: Amount, operation: str) -> int:
    """The bytes in a number of them, or in text with a unit."""
    size = 0
    if found := _AMOUNT.fullmatch(f"{amount:.0f}" if isinstance(amount, float) else str(amount)):
        power = _PREFIXES.index(found[2].lower()) + 1 if found[2] else 0
        size = int(float(found[1]) * (1024 if found[3] else 1000) ** power)
    if size < 1:
        raise ExpressionError(f"error in {operation}: {amount!r} is not an amount of memory, such as 500MB or 2GiB")
    return size


def describe_bytes(size: float) -> str:
    power = min((len(f"{size:.0f}") - 1) // 3, len(_PREFIXES))
    return f"{round(size / 1000**power, 1):g} {('bytes', 'kB', 'MB', 'GB', 'TB')[power]}"


def get_memory() -> int:
    """The budget in bytes: that of `set_memory`, or else of TAUT_MEMORY, or else 256 MB."""
    return _chosen or as_bytes(os.environ.get("TAUT_MEMORY") or DEFAULT, "TAUT_MEMORY")


def budget_of(amount: Amount | None, operation: str) -> int:
    return get_memory() if amount is None else as_bytes(amount, operation)


class set_memory:
    """Stream within this much memory, in the whole process. As a context manager, it restores the earlier budget."""

    def __init__(self, amount: Amount) -> None:
        global _chosen
        self._before, _chosen = _chosen, as_bytes(amount, "set_memory")

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        global _chosen
        _chosen = self._before


def refusal(operation: str, problem: str, needed: int, budget: int, remedy: str = "") -> ExpressionError:
    amounts = f"which takes {describe_bytes(needed)}, and the memory budget is {describe_bytes(budget)}"
    remedy = f"{remedy}raise the budget (memory=, taut.set_memory, --memory)"
    return ExpressionError(f"error in {operation}: {problem}, {amounts}: {remedy}")
