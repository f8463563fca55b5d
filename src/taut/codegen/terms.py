"""Computes a kernel's terms. A subclass for each kind of processor supplies the loops and the access to memory."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

from taut.codegen import operations
from taut.codegen.accumulators import Accumulator, accumulator, neutral
from taut.codegen.conversions import from_memory, memory_type, register_type
from taut.codegen.floats import fma
from taut.codegen.function import Function, Variable
from taut.codegen.ir import BOOL, I32, Type, Value, halves, integer
from taut.codegen.predicates import Predicate, find_predicates
from taut.codegen.row_passes import Passes
from taut.planner.kernel import BROKE_REQUIREMENT, CHECKS, COMBINERS, SAW_NON_FINITE, Access, Kernel, Term


class TermWriter(ABC):
    def __init__(self, function: Function, kernel: Kernel, kept_bytes: int) -> None:
        self.function = function
        self.kernel = kernel
        self.passes = Passes(kernel, kept_bytes)
        self.values: dict[int, Value] = {}
        self._scans: dict[int, Variable] = {}
        self._alarms: dict[tuple[Type, int], Variable] = {}
        self.predicates = find_predicates(kernel, self.passes.masks, self.passes.kept)
        self.users: list[set[int]] = [set() for _ in kernel.terms]
        for position, term in enumerate(kernel.terms):
            for arg in term.args:
                self.users[arg].add(position)
            if term.op in CHECKS and (key := self._alarm_key(position)) not in self._alarms:
                self._alarms[key] = function.variable(function.constant(0, *key))

    @abstractmethod
    def word(self, position: int) -> Value:
        """One of the launch's words, as an int64."""

    @abstractmethod
    def load(self, access: Access, type: Type, moved: Value | None) -> Value:
        """The current elements of an access, each `moved` elements further on."""

    @abstractmethod
    def position(self, access: Access, type: Type) -> Value: ...

    def lanes(self, term: int) -> int:
        return self.kernel.lanes if self.passes.masks[term] >> self.kernel.vector & 1 else 1

    def compute(self, terms: Iterable[int], entered: frozenset[Predicate] = frozenset()) -> None:
        """Compute terms in order. One whose predicate has not been `entered` waits for the `where` that needs it."""
        waiting: set[int] = set()
        for position in terms:
            if not self.predicates[position] <= entered:
                waiting.add(position)
                continue
            for place, choice in enumerate(args := self.kernel.terms[position].args):
                if choice in waiting:
                    self._compute_choice(choice, Predicate(args[0], place == 1), waiting, entered)
            self._define([position])
        self._define(sorted(waiting))

    def _define(self, terms: Iterable[int]) -> None:
        for position in terms:
            self.values[position] = self._value(position, self.kernel.terms[position]).splat(self.lanes(position))

    def _operand(self, term: int) -> Value:
        return self.values[term]

    def _cone(self, roots: Iterable[int], among: set[int]) -> set[int]:
        found, pending = set(), list(roots)
        while pending:
            if (term := pending.pop()) in among and term not in found:
                found.add(term)
                pending += self.kernel.terms[term].args
        return found

    def _compute_choice(
        self, choice: int, predicate: Predicate, waiting: set[int], entered: frozenset[Predicate]
    ) -> None:
        needed = self._cone([choice], waiting)
        waiting -= needed
        shared = self._cone([term for term in needed if predicate not in self.predicates[term]], needed)
        self._define(sorted(shared))
        if not (block := needed - shared):
            return
        function, condition = self.function, self._operand(predicate.condition)
        results = {
            term: function.variable(
                function.constant(0, register_type(self.kernel.terms[term].dtype), self.lanes(term))
            )
            for term in sorted(block)
            if not self.users[term] <= block
        }
        with function.when((condition if predicate.truth else ~condition).any()):
            self.compute(sorted(block), entered | {predicate})
            for term, result in results.items():
                result.set(self.values[term])
        self.values.update({term: function.final(result) for term, result in results.items()})

    def _value(self, position: int, term: Term) -> Value:
        args = list(map(self._operand, term.args))
        stored = memory_type(term.dtype)
        match term.op:
            case "scalar":
                bits = self.word(term.detail).to(integer(stored.bits))
                return from_memory(bits.bitcast(stored) if stored.kind == "f" else bits.to(stored), term.dtype)
            case "load":
                return from_memory(self.load(term.detail, stored, args[0] if args else None), term.dtype)
            case "moved":
                return args[0]
            case "position":
                return self.position(term.detail, stored)
            case "watch_finite" | "require":
                self._check(position, args[-1])
                return args[0]
            case "scan":
                running = self._scans[position]
                running.set(
                    operations.apply(COMBINERS[term.detail], [running.value, args[0]], [term.dtype] * 2, term.dtype)
                )
                return running.value
        return operations.apply(term.op, args, [self.kernel.terms[arg].dtype for arg in term.args], term.dtype)

    def start_reduction(self, position: int) -> Accumulator:
        term = self.kernel.terms[position]
        lanes = self.kernel.lanes if self.kernel.vector >= self.kernel.outer else self.lanes(position)
        make = Accumulator if term.detail == "sum" and self.kernel.has_short_sums else accumulator
        return make(self.function, term.detail, [self.kernel.terms[arg].dtype for arg in term.args], lanes)

    def start_scans(self, terms: Iterable[int]) -> None:
        for position in terms:
            if (term := self.kernel.terms[position]).op == "scan":
                # Adding -0.0 changes nothing, not even a zero's sign.
                start = -0.0 if term.detail == "sum" else neutral(term.detail, term.dtype)
                first = self.function.constant(start, register_type(term.dtype))
                self._scans[position] = self.function.variable(first.splat(self.lanes(position)))

    def _alarm_key(self, position: int) -> tuple[Type, int]:
        term = self.kernel.terms[position]
        if term.op == "require":
            return BOOL, self.lanes(position)
        type = register_type(term.dtype)
        return type, min(self.lanes(position), 8 * self.function.target.vector_bytes // type.bits)  # one register

    def _check(self, position: int, value: Value) -> None:
        alarm = self._alarms[self._alarm_key(position)]
        if self.kernel.terms[position].op == "require":
            alarm.set(alarm.value | ~value)
        elif value.type.kind == "f":  # times zero, only a NaN or an infinity is not zero
            while value.lanes > alarm.value.lanes:
                low, high = halves(value)
                value = fma(low, 0, high)
            alarm.set(fma(value, 0, alarm.value))

    def status(self) -> Value:
        """What the kernel has to report so far."""
        status = self.function.constant(0, I32)
        for (type, _), alarm in self._alarms.items():
            if type.kind == "f":
                status |= alarm.value.is_nan().any().to(I32) * SAW_NON_FINITE
            else:
                status |= alarm.value.ne(0).any().to(I32) * BROKE_REQUIREMENT
        return status
