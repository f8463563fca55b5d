"""Short names for the ufuncs that definitions use most."""

from collections.abc import Callable
from functools import partial

from taut.graph import Node, apply


def _ufunc(name: str) -> Callable[..., Node]:
    return partial(apply, name)


add, subtract, multiply, divide = map(_ufunc, ("add", "subtract", "multiply", "divide"))
absolute, square, sqrt, isnan = map(_ufunc, ("absolute", "square", "sqrt", "isnan"))
minimum, maximum, equal, less, greater = map(_ufunc, ("minimum", "maximum", "equal", "less", "greater"))
