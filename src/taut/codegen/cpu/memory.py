"""A kernel's loads and stores at the current indices of its loops."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from taut.codegen.conversions import memory_type, to_memory
from taut.codegen.cpu import vectors
from taut.codegen.function import Function
from taut.codegen.ir import I32, I64, PTR, Type, Value
from taut.codegen.terms import TermWriter
from taut.planner.kernel import Access, Kernel, Store, Stride, Term

CACHE_LINE = 64
_FEWEST_COMPARED = 8  # lanes


class VectorWriter(TermWriter):
    def __init__(self, function: Function, kernel: Kernel, kept_bytes: int) -> None:
        super().__init__(function, kernel, kept_bytes)
        self._pointers, self._words = function.parameters[:2]
        self.indices: dict[int, Value] = {}
        # How many of the vector's first lanes the previous iteration has already done.
        self.repeated = function.constant(0)
        # Where each load comes before the previous vector's stores, a repeated lane just stores the same value again.
        self.loads_ahead = kernel.vector == kernel.outer + kernel.inner - 1
        self._offsets: dict[int, set[int]] = defaultdict(set)
        for term in kernel.terms:
            if term.op == "load":
                self._offsets[term.detail.pointer].add(term.detail.offset)
        self._loaded: dict[tuple[int, str], list[Value]] = {}

    def word(self, position: int) -> Value:
        return self.function.load(self._words.offset(position, I64), I64, fixed=True)

    def _value(self, position: int, term: Term) -> Value:
        is_mask = term.op == "astype" and self.kernel.terms[term.args[0]].dtype.kind == "b"
        if is_mask and self.kernel.terms[term.args[0]].args and term.dtype.itemsize >= 4 and term.dtype.kind in "iuf":
            # LLVM converts a mask of several registers by way of bytes. It cannot tell that every length is positive.
            one = (self.word(0) > 0).to(memory_type(term.dtype))
            return self._operand(term.args[0]).select(one, 0)
        return super()._value(position, term)

    def step(self, step: Stride) -> Value:
        return self.function.constant(step.known) if step.word is None else self.word(step.word)  # type: ignore[arg-type]

    def _distances(self, access: Access, indices: Mapping[int, Value]) -> list[Value]:
        moving = [(axis, step) for axis, step in enumerate(access.steps) if step.known != 0]
        return [indices[axis] if step.known == 1 else indices[axis] * self.step(step) for axis, step in moving]

    def address(self, access: Access, type: Type, instead: Mapping[int, Value] = {}) -> Value:
        """Give the first lane's address, without the access's offset. `instead` replaces some current indices."""
        pointer = self.function.load(self._pointers.offset(access.pointer, I64), PTR, fixed=True)
        for distance in self._distances(access, {**self.indices, **instead}):
            pointer = pointer.offset(distance, type)
        return pointer

    def position(self, access: Access, type: Type) -> Value:
        first = sum(self._distances(access, self.indices), self.word(access.pointer)).to(type)
        step = access.steps[self.kernel.vector]
        if step.known == 0:
            return first
        return first + self.function.vector(range(self.kernel.lanes), type) * self.step(step).to(type)

    def load(self, access: Access, type: Type, moved: Value | None) -> Value:
        lanes, step = self.kernel.lanes, access.steps[self.kernel.vector]
        start = self.address(access, type)
        if moved is None and lanes > 1 and (step.known or 0) > 1:
            key = access.pointer, start.text
            if key not in self._loaded:
                last = max(self._offsets[access.pointer])
                self._loaded[key] = vectors.load_interleaved(start, type, lanes, step.known or 0, last)
            return self._loaded[key][access.offset]
        return self._load_from(start.offset(access.offset, type), type, step, moved)

    def _load_from(self, start: Value, type: Type, step: Stride, moved: Value | None = None) -> Value:
        lanes = self.kernel.lanes
        if moved is not None and moved.lanes == 1:
            start, moved = start.offset(moved.to(I64), type), None
        if moved is None and step.known in (0, 1):
            return self.function.load(start, type, lanes if step.known else 1)
        if moved is None and step.known == -1:
            return vectors.reversed_lanes(self.function.load(start.offset(1 - lanes, type), type, lanes))

        def each_lane() -> Value:
            return vectors.load_lanes(vectors.lane_pointers(start, type, lanes, self.step(step), moved), type)

        if moved is None or step.known != 0 or lanes < _FEWEST_COMPARED:
            return each_lane()
        # Sorted values mostly look up the same entry as their neighbours.
        first = moved.lane(0)
        found = self.function.variable(self.function.load(start.offset(first.to(I64), type), type).splat(lanes))
        with self.function.when(moved.ne(first.splat(lanes)).any()):
            found.set(each_lane())
        return self.function.final(found)

    def is_fresh(self) -> Value:
        """Mark the lanes that the previous iteration has not done."""
        return self.function.vector(range(self.kernel.lanes), I32) >= self.repeated.to(I32)

    def store(self, stores: Sequence[Store]) -> None:
        values = [self._stored_value(store) for store in stores]
        by_pointer: dict[int, dict[int, Value]] = defaultdict(dict)
        for store, value in zip(stores, values, strict=True):
            if (term := self.kernel.terms[store.term]).op == "moved":
                moved = self.values[term.args[1]].to(I64)
                self.function.store(self.address(store.access, value.type).offset(moved, value.type), value)
            else:
                by_pointer[store.access.pointer][store.access.offset] = value
        for access in {store.access.pointer: store.access for store in stores}.values():
            if access.pointer in by_pointer:
                self.store_group(access, by_pointer[access.pointer])

    def _stored_value(self, store: Store) -> Value:
        dtype, step = self.kernel.terms[store.term].dtype, store.access.steps[self.kernel.vector]
        value = to_memory(self.values[store.term], dtype).splat(1 if step.known == 0 else self.kernel.lanes)
        if not self.kernel.in_place or self.loads_ahead or value.lanes == 1:
            return value
        merged, type = self.function.variable(value), memory_type(dtype)
        with self.function.when(self.repeated.ne(0), rare=True):
            old = self._load_from(self.address(store.access, type).offset(store.access.offset, type), type, step)
            merged.set(self.is_fresh().select(value, old))
        return merged.value

    def store_group(self, access: Access, values: dict[int, Value]) -> None:
        first, step = next(iter(values.values())), access.steps[self.kernel.vector]
        type, lanes = first.type, first.lanes
        start = self.address(access, type)
        if lanes > 1 and step.known == len(values):
            self._store_whole(start, vectors.interleaved([values[offset] for offset in range(len(values))]))
        elif lanes > 1 and step.known == -1:
            self.function.store(start.offset(1 - lanes, type), vectors.reversed_lanes(first))
        else:
            for offset, value in values.items():
                for lane, pointer in enumerate(
                    vectors.lane_pointers(start.offset(offset, type), type, lanes, self.step(step))
                ):
                    self.function.store(pointer, value.lane(lane))

    def streaming_alignment(self, type: Type) -> int:
        """Give the alignment in bytes for stores of this type to bypass the cache, or 0 if they never do."""
        alignment = min(CACHE_LINE, self.kernel.lanes * type.bits // 8)
        return alignment if alignment >= 16 and self.function.target.is_x86 and not self.kernel.in_place else 0

    def _store_whole(self, start: Value, parts: Sequence[Value]) -> None:
        type, lanes = parts[0].type, parts[0].lanes

        def store_all(alignment: int = 0) -> None:
            for position, part in enumerate(parts):
                self.function.store(
                    start.offset(position * lanes, type), part, align=alignment, streaming=alignment > 0
                )

        if not (alignment := self.streaming_alignment(type)):
            store_all()
            return
        never = self.word(self.kernel.streaming_word).eq(0).to(I64)
        with self.function.choose(((start.to(I64) | never) & alignment - 1).ne(0)) as choice:
            store_all()
            choice.otherwise()
            store_all(alignment)

    def prefetch(self, terms: Iterable[int], axis: int, steps: int) -> None:
        """Fetch what the contiguous loads among `terms` will read this many steps further along an axis."""
        loads = [self.kernel.terms[term] for term in terms if self.kernel.terms[term].op == "load"]
        for access, dtype in {
            term.detail.pointer: (term.detail, term.dtype) for term in loads if not term.args
        }.values():
            stride, type = access.steps[self.kernel.vector].known or 0, memory_type(dtype)
            if stride > 0 and access.steps[axis].known != 0:
                ahead = self.address(access, type).offset(self.step(access.steps[axis]) * steps, type)
                for line in range(0, stride * self.kernel.lanes * dtype.itemsize, CACHE_LINE):
                    vectors.prefetch(ahead + line)
