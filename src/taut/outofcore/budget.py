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


def describe_bytes(size: float, digits: int = 1) -> str:
    power = next((k for k in range(len(_PREFIXES)) if round(size / 1000**k, digits) < 1000), len(_PREFIXES))
    return f"{round(size / 1000**power, digits):.15g} {('bytes', 'kB', 'MB', 'GB', 'TB')[power]}"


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


def refusal(operation: str, problem: str, size: int, budget: int, needed: int = 0, remedy: str = "") -> ExpressionError:
    """`size` is that of what the problem names, and `needed` the least that the work on it takes."""
    digits = next((n for n in range(1, 13) if describe_bytes(max(size, needed), n) != describe_bytes(budget, n)), 1)
    amounts = f"which takes {describe_bytes(size, digits)}"
    if needed > size:
        amounts += f", and {describe_bytes(needed, digits)} or more with room to work"
    remedy = f"{remedy}raise the budget (memory=, taut.set_memory, --memory)"
    amounts += f", but the memory budget is {describe_bytes(budget, digits)}"
    return ExpressionError(f"error in {operation}: {problem}, {amounts}: {remedy}")
