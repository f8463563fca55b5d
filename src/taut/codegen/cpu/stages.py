"""Runs a long formula in stages, each a short loop over the kernel's lanes, with what joins them on the stack.

In one piece, its time to compile would grow faster than its length, and the processor could not see far enough ahead to
overlap one vector's chain of results with the next one's. Stages with the same terms are one function.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from taut.codegen.conversions import from_memory, memory_type, register_type, to_memory
from taut.codegen.cpu.transposing import TransposingWriter
from taut.codegen.function import Function
from taut.codegen.ir import I32, I64, PTR, Type, Value
from taut.codegen.predicates import NOT_ARITHMETIC, Predicate
from taut.codegen.terms import TermWriter
from taut.planner.cpu import UNSTAGED_WORK
from taut.planner.kernel import Access, Kernel, Store, Stride, Term
from taut.planner.nest import lane_bytes, term_cost

# In the units of COSTS. A stage runs on to the second length, if that keeps a choice together with its `where`.
_STAGE, _LONGEST_STAGE = 64, 1000
_VECTORS = 4  # that a stage computes side by side, to hide latency


class _Stage(NamedTuple):
    """One stage of a formula, as lists of the kernel's terms."""

    inputs: list[int]
    terms: list[int]
    outputs: list[int]


class StagingWriter(TransposingWriter):
    def compute(self, terms: Iterable[int], entered: frozenset[Predicate] = frozenset()) -> None:
        order, every, lanes = list(terms), self.kernel.terms, self.kernel.lanes
        staged = {t for t in order if every[t].op not in NOT_ARITHMETIC and self.lanes(t) == lanes}
        widest = max((lane_bytes(every[t].dtype) for term in staged for t in (term, *every[term].args)), default=1)
        native = self.function.target.vector_bytes // widest
        if sum(term_cost(every[t]) for t in staged) * (lanes // native if lanes > 2 * native else 1) <= UNSTAGED_WORK:
            super().compute(order, entered)
            return
        kept = {*self.passes.kept, *(store.term for store in self.kernel.stores)}
        needed = {t for t in staged if t in kept or not self.users[t] <= staged}
        steps = [step if isinstance(step, int) else self._stage(step, needed) for step in self._steps(order, staged)]
        slots = self._slots([step for step in steps if isinstance(step, _Stage)], lanes * widest)
        stack, filled = self.function.stack(max(slots.values()) + lanes * widest), set(staged)
        # What only stages read has no value in the kernel itself.
        self.values.update({t: self.function.constant(0, register_type(every[t].dtype), lanes) for t in staged})
        for step in steps:
            if isinstance(step, int):
                self._define([step])
                continue
            for term in step.inputs:
                if term in slots and term not in filled:
                    filled.add(term)
                    self.function.store(stack + slots[term], to_memory(self.values[term], every[term].dtype))
            places = [slots[term] if term in slots else every[term].detail for term in step.inputs + step.outputs]
            table = self.function.table(f"places{len(self.function.module.declarations)}", places, I32)
            self.function.call(self._function(step, native), None, stack, self.function.parameters[1], table)
            for term in sorted(needed.intersection(step.outputs)):
                loaded = self.function.load(stack + slots[term], memory_type(every[term].dtype), lanes)
                self.values[term] = from_memory(loaded, every[term].dtype)

    def _steps(self, order: Sequence[int], staged: Collection[int]) -> Iterator[int | list[int]]:
        """The terms of each stage, and between them the terms that the kernel computes itself."""
        stage: dict[int, None] = {}
        cost = chosen_at = 0
        for position in order:
            term = self.kernel.terms[position]
            if position in staged:
                stage[position], cost = None, cost + term_cost(term)
                chosen_at = max([chosen_at, *(self.users[position] if self.predicates[position] else ())])
                ends = cost >= (_STAGE if chosen_at <= position else _LONGEST_STAGE)
            else:
                ends = any(arg in stage for arg in term.args)
            if ends:
                yield list(stage)
                stage, cost, chosen_at = {}, 0, 0
            if position not in staged:
                yield position
        if stage:
            yield list(stage)

    def _stage(self, terms: list[int], needed: Collection[int]) -> _Stage:
        own = set(terms)
        inputs = dict.fromkeys(arg for term in terms for arg in self.kernel.terms[term].args if arg not in own)
        return _Stage(list(inputs), terms, [term for term in terms if term in needed or not self.users[term] <= own])

    def _slots(self, stages: Sequence[_Stage], size: int) -> dict[int, int]:
        """Where on the stack each term is between stages. A scalar stays among the launch's words."""
        joined = [[t for t in stage.inputs + stage.outputs if self.kernel.terms[t].op != "scalar"] for stage in stages]
        last = {term: number for number, terms in enumerate(joined) for term in terms}
        slots: dict[int, int] = {}
        free: list[int] = []
        end = 0
        for number, terms in enumerate(joined):
            for term in terms:
                if term not in slots:
                    slots[term], end = (free.pop(), end) if free else (end, end + size)
            free += [slots[term] for term in terms if last[term] == number]
        return slots

    def _function(self, stage: _Stage, native: int) -> str:
        """The name of `void (ptr stack, ptr words, ptr places)`, which takes a place for each input and output."""
        every, module = self.kernel.terms, self.function.module
        numbers = {term: number for number, term in enumerate(stage.inputs + stage.terms)}

        def access(place: int, term: int) -> Access:
            return Access(place, 0, (Stride(int(self.lanes(term) == self.kernel.lanes)),))

        terms = [
            every[t]._replace(detail=k) if every[t].op == "scalar" else Term("load", every[t].dtype, (), access(k, t))
            for k, t in enumerate(stage.inputs)
        ]
        terms += [every[t]._replace(args=tuple([numbers[arg] for arg in every[t].args])) for t in stage.terms]
        stores = [Store(numbers[t], access(k, t)) for k, t in enumerate(stage.outputs, len(stage.inputs))]
        lanes = min(self.kernel.lanes, native * _VECTORS)
        key = Kernel(1, 0, 0, lanes, tuple(terms), tuple(stores)), self.kernel.lanes
        if key not in module.names:
            name = module.names[key] = f"stage{len(module.names)}"
            _StageWriter(module.function(name, None, [PTR] * 3, "internal"), key[0]).write(self.kernel.lanes)
        return module.names[key]


class _StageWriter(TermWriter):
    def __init__(self, function: Function, stage: Kernel) -> None:
        super().__init__(function, stage, kept_bytes=0)
        self._stack, self._words, self._places = function.parameters
        self._stores = dict(stage.stores)

    def write(self, length: int) -> None:
        with self.function.count(0, length, self.kernel.lanes, nonempty=True) as self._index:
            self.compute([t for t, term in enumerate(self.kernel.terms) if term.args])
        self.function.ret()

    def _operand(self, term: int) -> Value:
        """An input is loaded at each use and an output is stored at once, which spares registers."""
        return self.values[term] if self.kernel.terms[term].args else self._value(term, self.kernel.terms[term])

    def _define(self, terms: Iterable[int]) -> None:
        for term in terms:
            super()._define([term])
            if (access := self._stores.get(term)) is not None:
                value = to_memory(self.values[term], self.kernel.terms[term].dtype).splat(self.kernel.lanes)
                self.function.store(self._address(access, value.type), value)

    def _place(self, number: int) -> Value:
        return self.function.load(self._places.offset(number, I32), I32).to(I64)

    def _address(self, access: Access, type: Type) -> Value:
        start = self._stack.offset(self._index, type) if access.steps[0].known else self._stack
        return start + self._place(access.pointer)

    def word(self, position: int) -> Value:
        return self.function.load(self._words.offset(self._place(position), I64), I64)

    def load(self, access: Access, type: Type, moved: Value | None) -> Value:
        return self.function.load(self._address(access, type), type, self.kernel.lanes if access.steps[0].known else 1)

    def position(self, access: Access, type: Type) -> Value:
        raise AssertionError("the kernel computes positions, and passes them to its stages")
