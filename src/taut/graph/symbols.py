"""What Python's comparisons and conversions do with a length that is known only by name.

taut asks whether two lengths are the same formula. A user's `if h == w` asks about their values, and either answer
would be wrong for some inputs, so that question is refused.
"""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, NoReturn

from taut.errors import ExpressionError

COMPARE = "fix the length in the schema, or choose by value, as in `np.where(np.greater(n, 4), a, b)`"
CONVERT = "keep to arithmetic, `round`, `math.floor`, `math.ceil` and ufuncs such as `np.sqrt`"


class UnknownLength(ExpressionError, TypeError):
    """Python needs the value of a named length."""


def _is_in(frame: FrameType, *packages: str) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] in packages


def asked_by_user() -> bool:
    """Whether the special method that calls this was itself called from outside taut."""
    return not _is_in(sys._getframe(2), "taut")


def refuse(question: str, advice: str = COMPARE) -> NoReturn:
    frame = sys._getframe(1)
    while frame.f_back is not None and _is_in(frame, "taut", "numpy"):
        frame = frame.f_back
    place = f"{frame.f_code.co_filename}:{frame.f_lineno}"
    raise UnknownLength(f"error in an expression: `{question}` at {place} depends on a named axis; {advice}")


def refusing(question: str, advice: str = COMPARE) -> Callable[..., Any]:
    """A special method that refuses. The question is a template for its operands."""
    return lambda *operands: refuse(question.format(*operands), advice)
