"""Formulas: NumPy expressions given as text, which is parsed against an allow-list and never executed."""

from taut.formula.building import parse
from taut.formula.evaluation import evaluate
from taut.formula.syntax import free_names

__all__ = ["evaluate", "free_names", "parse"]
