"""When each of a kernel's terms can be computed, whatever the processor.

A kernel passes over its inner axes once for each level of reductions that depend on one another. The last pass makes
the stores along those axes.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from taut.planner.kernel import Access, Kernel, Store
from taut.planner.nest import term_cost

_WORTH_KEEPING = 12


class Pass(NamedTuple):
    reductions: tuple[int, ...]
    stores: tuple[Store, ...]
    terms: tuple[int, ...]  # those that change along the inner axes, in order
    recalled: frozenset[int]  # those among them that an earlier pass keeps


def moving_axes(access: Access) -> int:
    return sum(1 << axis for axis, step in enumerate(access.steps) if step.known != 0)


class Passes:
    def __init__(self, kernel: Kernel, kept_bytes: int) -> None:
        """`kept_bytes` is the room, for each element of a row, in which to keep terms between passes."""
        self._terms, self._vector = kernel.terms, kernel.vector
        self._inner = (1 << kernel.outer + kernel.inner) - (1 << kernel.outer)
        self.masks: list[int] = []  # for each term, a bit for each axis along which it changes
        self.levels: list[int] = []  # and the number of passes that must end first
        for term in kernel.terms:
            mask = moving_axes(term.detail) if isinstance(term.detail, Access) else 0
            for arg in term.args:
                mask |= self.masks[arg]
            if term.op in ("reduce", "scan"):
                mask = mask & ~self._inner if term.op == "reduce" else mask | self._inner
            self.masks.append(mask)
            self.levels.append(max((self.levels[arg] for arg in term.args), default=0) + (term.op == "reduce"))
        self.row_stores = tuple(store for store in kernel.stores if not moving_axes(store.access) & self._inner)
        self.kept: list[int] = []
        self.passes: list[Pass] = []
        self._room = kept_bytes if kernel.keeps_rows else 0
        inner_stores = tuple(store for store in kernel.stores if store not in self.row_stores)
        count = max([*self.levels, *(self.levels[store.term] + 1 for store in inner_stores)])
        for level in range(1, count + 1):
            reductions = [t for t, term in enumerate(kernel.terms) if term.op == "reduce" and self.levels[t] == level]
            self._add(tuple(reductions), inner_stores if level == count else ())

    def once_per_row(self, level: int) -> list[int]:
        """The terms, reductions aside, that can be computed between passes once this many have ended."""
        return [
            t
            for t, term in enumerate(self._terms)
            if self.levels[t] == level and term.op != "reduce" and not self.masks[t] & self._inner
        ]

    def _cone(self, roots: Iterable[int], stop: Collection[int]) -> set[int]:
        found, pending = set(), list(roots)
        while pending:
            if (term := pending.pop()) not in found and self.masks[term] & self._inner:
                found.add(term)
                pending += () if term in stop else self._terms[term].args
        return found

    def _add(self, reductions: tuple[int, ...], stores: tuple[Store, ...]) -> None:
        roots = [arg for t in reductions for arg in self._terms[t].args] + [store.term for store in stores]
        earlier = {t for done in self.passes for t in done.terms}
        for t in sorted(self._cone(roots, earlier) & earlier - set(self.kept), reverse=True):
            size = max(4, self._terms[t].dtype.itemsize)
            cost = sum(term_cost(self._terms[part]) for part in self._cone([t], self.kept))
            if cost >= _WORTH_KEEPING and size <= self._room and self.masks[t] >> self._vector & 1:
                self.kept.append(t)
                self._room -= size
        terms = self._cone(roots, self.kept)
        self.passes.append(Pass(reductions, stores, tuple(sorted(terms)), frozenset(terms & set(self.kept))))
