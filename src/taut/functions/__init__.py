"""NumPy's functions, methods and operators, each defined once over graph nodes.

An operand is a node, a scalar, an array, or a nested list of those. A definition raises what NumPy would raise, or a
subclass of it, and raises `Unsupported` for a call that the graph cannot express.
"""

from taut.functions import elsewhere
from taut.functions.indexing import getitem, is_basic, setitem
from taut.functions.operands import Raises, Unsupported
from taut.functions.products import MATMUL
from taut.functions.scatters import bincount_within, ufunc_at
from taut.functions.tables import (
    ALIASES,
    FUNCTIONS,
    METHODS,
    PROPERTIES,
    VIEW_METHODS,
    VIEWS,
    call_ufunc,
    scipy_definition,
)
from taut.functions.ufuncs import OPERATORS, result_into, truncate_div

__all__ = [
    "ALIASES", "FUNCTIONS", "MATMUL", "METHODS", "OPERATORS", "PROPERTIES", "VIEWS", "VIEW_METHODS", "Raises",
    "Unsupported",
    "bincount_within", "call_ufunc", "elsewhere",
    "getitem", "is_basic", "result_into", "scipy_definition", "setitem",
    "truncate_div", "ufunc_at",
]  # fmt: skip
