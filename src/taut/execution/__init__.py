"""Runs graphs: from Python at first, and as native programs once they are called often."""

from taut.execution.graphs import CompiledGraph, LabelCache, compute

__all__ = ["CompiledGraph", "LabelCache", "compute"]
