"""Moves vectors between registers and strided memory, touching no byte beyond the first and the last element.

Shuffles are cheap only within 16 bytes, so a wider vector is treated as several such groups side by side.
"""

from collections.abc import Callable, Sequence

from taut.codegen.function import Module
from taut.codegen.ir import I32, I64, PTR, Type, Value, from_lanes, integer, minimum
from taut.planner.nest import TRANSPOSE_BLOCK


def reversed_lanes(value: Value) -> Value:
    return value.shuffle(range(value.lanes)[::-1])


def _joined(vectors: Sequence[Value]) -> Value:
    """Concatenate vectors, whose number is a power of two."""
    if len(vectors) == 1:
        return vectors[0]
    return _joined([a.shuffle(range(2 * a.lanes), b) for a, b in zip(vectors[::2], vectors[1::2], strict=True)])


def _group(type: Type, lanes: int) -> int:
    return min(lanes, 128 // type.bits)


def _within_groups(a: Value, b: Value | None, size: int, source: Callable[[int], int]) -> Value:
    """Lane `j` of each group is lane `source(j)` of the same group of `a` followed by that of `b`."""
    picks = [divmod(source(lane), size) for lane in range(size)]
    return a.shuffle([which * a.lanes + first + lane for first in range(0, a.lanes, size) for which, lane in picks], b)


def _blend(vectors: Sequence[Value], size: int, owners: Sequence[int]) -> Value:
    """Lane `j` of each group comes from `vectors[owners[j]]`."""
    first, *others = sorted(set(owners))
    result = vectors[first]
    for which in others:
        picks = [lane + size * (owners[lane] == which) for lane in range(size)]
        result = _within_groups(result, vectors[which], size, picks.__getitem__)
    return result


def _separate(vectors: Sequence[Value], size: int) -> list[Value]:
    """Each group of the vectors, read in turn, holds records of `len(vectors)` fields. Returns each field."""
    count = len(vectors)
    if count == 1:
        return list(vectors)
    if count % 2 == 0:
        pairs = list(zip(vectors[::2], vectors[1::2], strict=True))
        even = _separate([_within_groups(a, b, size, lambda j: 2 * j) for a, b in pairs], size)
        odd = _separate([_within_groups(a, b, size, lambda j: 2 * j + 1) for a, b in pairs], size)
        return [field for pair in zip(even, odd, strict=True) for field in pair]
    fields = []
    for field in range(count):  # with an odd count, a field's elements all lie in different lanes
        places = [divmod(record * count + field, size) for record in range(size)]
        mixed = _blend(vectors, size, [which for which, _ in sorted(places, key=lambda place: place[1])])
        fields.append(_within_groups(mixed, None, size, [lane for _, lane in places].__getitem__))
    return fields


def _weave(fields: Sequence[Value], size: int) -> list[Value]:
    """The inverse of `_separate`."""
    count = len(fields)
    if count == 1:
        return list(fields)
    if count % 2 == 0:
        pairs = zip(_weave(fields[::2], size), _weave(fields[1::2], size), strict=True)
        zipped = [[j // 2 + start + j % 2 * size for j in range(size)] for start in (0, size // 2)]
        return [_within_groups(a, b, size, picks.__getitem__) for a, b in pairs for picks in zipped]
    placed = []
    for field, value in enumerate(fields):
        records = {(record * count + field) % size: record for record in range(size)}
        placed.append(_within_groups(value, None, size, records.__getitem__))
    return [_blend(placed, size, [(which * size + lane) % count for lane in range(size)]) for which in range(count)]


def load_interleaved(start: Value, type: Type, lanes: int, stride: int, last_offset: int) -> list[Value]:
    """Load the elements `offset + stride * lane` as one vector for each offset."""
    size, span = _group(type, lanes), (lanes - 1) * stride + last_offset + 1

    def group(first: int) -> Value:
        back = max(0, first + size - span)  # the last is moved back, so that it ends with the last element
        loaded = start.function.load(start.offset(first - back, type), type, size)
        return loaded.shuffle([min(lane + back, size - 1) for lane in range(size)]) if back else loaded

    columns = [[group(first * stride + part * size) for first in range(0, lanes, size)] for part in range(stride)]
    return _separate([_joined(column) for column in columns], size)


def interleaved(fields: Sequence[Value]) -> list[Value]:
    """Vectors that, one after another, hold each lane's fields in turn."""
    lanes = fields[0].lanes
    size = _group(fields[0].type, lanes)
    woven = _weave(fields, size)
    if size == lanes or len(fields) == 1:
        return woven
    groups = [vector.shuffle(range(first, first + size)) for first in range(0, lanes, size) for vector in woven]
    return [_joined(groups[first : first + lanes // size]) for first in range(0, len(groups), lanes // size)]


def transposer(module: Module, bits: int) -> str:
    """The name of `void (ptr target, i64 stride, ptr source, i64 stride, i64 rows, i64 columns)`, defined once.

    It copies the source's rows to the target's columns. Both counts must be at least TRANSPOSE_BLOCK.
    """
    name = f"transpose{bits}"
    if name in module.functions:
        return name
    function = module.function(name, None, [PTR, I64, PTR, I64, I64, I64])
    target, target_stride, source, source_stride, rows, columns = function.parameters
    type = integer(bits)
    size = _group(type, TRANSPOSE_BLOCK)
    with function.count(0, rows, TRANSPOSE_BLOCK, nonempty=True) as next_row:
        row = minimum(next_row, rows - TRANSPOSE_BLOCK)
        starts = [source.offset((row + k) * source_stride, type) for k in range(TRANSPOSE_BLOCK)]
        with function.count(0, columns, size, nonempty=True) as next_column:
            column = minimum(next_column, columns - size)
            loaded = [function.load(start.offset(column, type), type, size) for start in starts]
            corner = target.offset(row, type).offset(column * target_stride, type)
            for k, vector in enumerate(_separate([_joined(loaded[part::size]) for part in range(size)], size)):
                function.store(corner.offset(target_stride * k, type), vector)
    function.ret()
    return name


def prefetch(address: Value) -> None:
    read, to_every_level, data = (address.function.constant(number, I32) for number in (0, 3, 1))
    address.function.call("llvm.prefetch.p0", None, address, read, to_every_level, data)


def lane_pointers(start: Value, type: Type, lanes: int, stride: Value, moved: Value | None = None) -> list[Value]:
    pointers = [start if stride.known == 0 else start.offset(stride * lane, type) for lane in range(lanes)]
    return pointers if moved is None else [p.offset(moved.lane(lane).to(I64), type) for lane, p in enumerate(pointers)]


def load_lanes(pointers: Sequence[Value], type: Type) -> Value:
    return from_lanes([pointer.function.load(pointer, type) for pointer in pointers])
