"""Tensors larger than memory: lazy sources, and expressions over them run block by block, here or on a Dask cluster."""

from taut.outofcore.budget import get_memory, set_memory
from taut.outofcore.evaluation import evaluate
from taut.outofcore.opening import open
from taut.outofcore.saving import save

__all__ = ["evaluate", "get_memory", "open", "save", "set_memory"]
