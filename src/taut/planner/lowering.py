"""Turns nodes into the terms of one loop nest, by passing an index down from each result to the buffers."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import accumulate, product
from math import gcd, prod
from typing import Any, NoReturn

import numpy as np

from taut.dtypes import BOOL, INT32, INT64, DType, is_float
from taut.graph import Node, Slice
from taut.graph.complexes import COMPLEX, part_dtype
from taut.graph.elementwise import CAST
from taut.graph.leaves import CONSTANT, IOTA, SIZE, WEAKEN
from taut.graph.movement import BROADCAST, CONCATENATE, INDEX, LAY_OUT, UPDATE, VIEWS
from taut.graph.sizes import dense_strides
from taut.graph.traced import is_traced
from taut.planner.boundaries import Boundaries, reduced_length
from taut.planner.complexes import PARTS
from taut.planner.domains import Domain
from taut.planner.indices import (
    ZERO,
    Affine,
    Index,
    NotAffine,
    along,
    broadcast_index,
    combine,
    key_spans,
    operand_index,
    squeezed,
    unflatten,
)
from taut.planner.kernel import COMBINERS, Term
from taut.planner.memory import Address, Storage
from taut.planner.nest import Nest, Place
from taut.planner.simplify import GATHER, KERNEL_REDUCTIONS, KERNEL_SCANS

_BYTE = np.dtype(np.uint8)


class Refine(Exception):
    """Lowering must start again with this domain."""

    def __init__(self, domain: Domain) -> None:
        self.domain = domain


class Seams(Exception):
    """`node` takes its values from different operands on the two sides of these positions on a loop axis."""

    def __init__(self, node: Node, axis: int, positions: list[int]) -> None:
        self.node = node
        self.axis = axis
        self.positions = positions


class NeedsBuffer(Exception):
    """`node` cannot be computed inside this nest."""

    def __init__(self, node: Node, reason: str) -> None:
        self.node = node
        self.reason = reason


def _index_of_operand(user: Node, arg: Node, index: Index) -> Index:
    return index if arg.shape == user.shape else broadcast_index(index, arg.dims)


class Lowering:
    def __init__(self, boundaries: Boundaries, memory: Storage, domain: Domain, section: int | None) -> None:
        self._section = section
        self._boundaries = boundaries
        self._memory = memory
        self._domain = domain
        self._axes = domain.outer_loops + domain.inner_loops
        self._terms: dict[Term, int] = {}
        self._values: dict[tuple[Node, Index], int] = {}
        self._stores: list[tuple[int, Place]] = []
        # A bool that is only moved is stored as the byte that was loaded, which need not be 0 or 1.
        self._bytes: dict[int, int] = {}
        self._reducing = False
        self.computed: set[Node] = set()

    def store(self, node: Node, where: Index, target: Address, *, compute: bool) -> None:
        """Add a store at `where`, which leaves out axes of length 1. `compute` computes even a node that is stored."""
        for bare in self._domain.copies(where):
            given = iter(bare)
            index = tuple([ZERO if length == 1 else next(given) for length in node.dims])
            if node.dtype.kind == "c":
                for which in range(len(PARTS)):
                    term = self._compute_part(node, index, which) if compute else self._part(node, index, which)
                    self._stores.append((term, self._place(target.field(which, len(PARTS)), index)))
            else:
                term = self._compute(node, index) if compute else self._value(node, index)
                self._stores.append((self._bytes.get(term, term), self._place(target, index)))

    def nest(self) -> Nest:
        lengths = tuple([self._domain.lengths[axis] for axis in self._axes])
        nest = Nest(lengths, len(self._domain.outer_loops), tuple(self._terms), tuple(self._stores))
        return nest.storing(nest.stores) if self._bytes else nest

    def _term(self, op: str, dtype: DType, args: Sequence[int] = (), detail: Any = None) -> int:
        number = self._terms.setdefault(Term(op, dtype, tuple(args), detail), len(self._terms))
        if dtype.kind == "b" and op == "load":
            self._bytes[number] = self._term(op, _BYTE, args, detail)
        elif dtype.kind == "b" and op == "where" and not self._bytes.keys().isdisjoint(args[1:]):
            choices = [self._bytes.get(arg) or self._term("astype", _BYTE, [arg]) for arg in args[1:]]
            self._bytes[number] = self._term(op, _BYTE, [args[0], *choices])
        return number

    def _scalar(self, value: Any, dtype: DType, owner: object) -> int:
        # Each owner has its own word, so that strides that happen to be equal do not change the kernel.
        word = value if is_traced(value) else np.asarray(value).astype(dtype).tobytes()
        return self._term("scalar", dtype, (), (word, owner))

    def _place(self, address: Address, index: Index) -> Place:
        position = combine(index, address.strides, address.offset)
        scales = dict(position.scales)
        return Place(address.buffer, position.constant, tuple([scales.get(axis, 0) for axis in self._axes]))

    def _position(self, position: Affine, dtype: DType) -> int:
        return self._term("position", dtype, (), self._place(Address(None, 0, (1,)), (position,)))

    def _value(self, node: Node, index: Index) -> int:
        term = self._values.get((node, index))
        if term is None:
            address = self._memory.find(node, self._section)
            term = self._compute(node, index) if address is None else self._load(node.dtype, address, index)
            self._values[node, index] = term
        return term

    def _load(self, dtype: DType, address: Address, index: Index, *moved: int) -> int:
        return self._term("load", dtype, moved, self._place(address, index))

    def _operand(self, user: Node, arg: Node, index: Index) -> int:
        return self._value(arg, _index_of_operand(user, arg, index))

    def _compute_formula(self, root: Node, index: Index) -> None:
        """Lower an elementwise node's elementwise operands without recursion, since a formula may be of any depth."""
        pending = [(root, index, iter(root.args))]
        while pending:
            node, index, args = pending[-1]
            for arg in args:
                at = _index_of_operand(node, arg, index)
                if arg.op.elementwise and (arg, at) not in self._values and not self._memory.find(arg, self._section):
                    pending.append((arg, at, iter(arg.args)))
                    break
            else:
                pending.pop()
                if pending:
                    self._value(node, index)

    def _compute(self, node: Node, index: Index) -> int:
        self.computed.add(node)
        if node.op is CAST and node.dtype.kind in "iuf" and (counter := self._narrow_position(node, index)) is not None:
            return counter
        if node.op in PARTS:
            return self._part(node.args[0], index, PARTS.index(node.op))
        if node.op.elementwise:
            self._compute_formula(node, index)
            return self._term(node.op.name, node.dtype, [self._operand(node, arg, index) for arg in node.args])
        if node.op in VIEWS:
            return self._value(node.args[0], self._viewed(node, index))
        if node.op in (LAY_OUT, WEAKEN):
            return self._value(node.args[0], index)
        if node.op is CONSTANT:
            return self._scalar(node.attrs["value"], node.dtype, node)
        if node.op is SIZE:
            return self._scalar(node.attrs["size"], INT64, node)
        if node.op is IOTA:
            return self._position(index[0], INT64)
        if node.op is CONCATENATE:
            return self._concatenated(node, index)
        if node.op is UPDATE:
            return self._updated(node, index)
        if node.op is GATHER:
            return self._gathered(node, index)
        if node.op in KERNEL_SCANS:
            return self._scanned(node, index)
        assert node.op in KERNEL_REDUCTIONS, node
        return self._unrolled(node, index) if node in self._boundaries.unrolled else self._reduced(node, index)

    def _viewed(self, view: Node, index: Index) -> Index:
        try:
            return operand_index(view, index, self._domain.lengths)
        except NotAffine as failure:
            self._not_affine(view, failure)

    def _part(self, z: Node, index: Index, which: int) -> int:
        """The real or the imaginary part of a complex node. Memory holds the two in turn."""
        if (address := self._memory.find(z, self._section)) is None:
            return self._compute_part(z, index, which)
        return self._load(part_dtype(z.dtype), address.field(which, len(PARTS)), index)

    def _compute_part(self, z: Node, index: Index, which: int) -> int:
        self.computed.add(z)
        if z.op is COMPLEX:
            return self._operand(z, z.args[which], index)
        if z.op is CONSTANT:
            return self._scalar(PARTS[which].reference(z.attrs["value"]), part_dtype(z.dtype), (z, which))
        return self._part(z.args[0], self._viewed(z, index) if z.op in VIEWS else index, which)

    def _narrow_position(self, cast: Node, index: Index) -> int | None:
        """A cast of a counter, without the int64 that would halve the lanes of the whole kernel."""
        source = cast.args[0]
        while source.op in (INDEX, BROADCAST):
            source, index = source.args[0], operand_index(source, index, self._domain.lengths)
        if source.op is not IOTA or source.dims[0] >= 2**31:
            return None
        return self._term("astype", cast.dtype, [self._position(index[0], INT32)])

    def _not_affine(self, node: Node, failure: NotAffine) -> NoReturn:
        if failure.axis is None or failure.axis in self._domain.unrolled:
            raise NeedsBuffer(node, "its elements are read in an order that needs divisions") from None
        raise Refine(self._domain.split(failure.axis, failure.factor)) from None

    def _side(self, node: Node, position: Affine, seams: Sequence[int]) -> int:
        """How many of the ascending seams are at or before `position`, which must be the same all over the domain."""
        least, greatest = position.bounds(self._domain.lengths)
        first, last = bisect_right(seams, least), bisect_right(seams, greatest)
        if first == last:
            return first
        axis, scale = position.scales[0]
        if len(position.scales) > 1:
            raise NeedsBuffer(node, "its parts do not line up with the loops")
        start = position.constant
        crossings = {
            -((start - seam) // scale) if scale > 0 else (start - seam) // -scale + 1 for seam in seams[first:last]
        }
        raise Seams(node, axis, sorted(crossings))

    def _concatenated(self, node: Node, index: Index) -> int:
        axis = node.attrs["axis"]
        starts = list(accumulate((part.dims[axis] for part in node.args), initial=0))
        which = self._side(node, index[axis], starts[1:])
        return self._value(node.args[which], (*index[:axis], index[axis].shifted(-starts[which]), *index[axis + 1 :]))

    def _updated(self, node: Node, index: Index) -> int:
        (base, value), key = node.args, node.attrs["key"]
        ranges = key_spans(key, node.dims)
        spans = [(r.start, r.last + 1) if r.step > 0 else (r.last, r.start + 1) for r in ranges]
        reaches = [a.bounds(self._domain.lengths) for a in index]
        if any(high < start or low >= stop for (low, high), (start, stop) in zip(reaches, spans, strict=True)):
            return self._value(base, index)
        for a, span in zip(index, spans, strict=True):
            self._side(node, a, span)
        counts = []
        for a, r in zip(index, ranges, strict=True):
            if (count := self._count_of_steps(node, a.shifted(-r.start), r.step if r.length > 1 else 1)) is None:
                return self._value(base, index)
            counts.append(count)
        inside = iter(counts)
        parts = [ZERO if entry is None else next(inside) for entry in key]
        within = tuple(
            [part for part, entry in zip(parts, key, strict=True) if entry is None or isinstance(entry, Slice)]
        )
        return self._value(value, broadcast_index(within, value.dims))

    def _count_of_steps(self, node: Node, distance: Affine, step: int) -> Affine | None:
        """`distance / step`, or None if that is nowhere whole. The domain is refined until it is one or the other."""
        uneven = [(axis, scale) for axis, scale in distance.scales if scale % step]
        if not uneven:
            whole = Affine(distance.constant // step, tuple([(axis, scale // step) for axis, scale in distance.scales]))
            return None if distance.constant % step else whole
        if len(uneven) > 1:
            raise NeedsBuffer(node, "its parts do not line up with the loops")
        ((axis, scale),) = uneven
        length, period = self._domain.lengths[axis], abs(step) // gcd(step, scale)
        if length >= 2 * period:
            if length % period:
                raise Seams(node, axis, [length - length % period])
            raise Refine(self._domain.split(axis, period))
        hits = [position for position in range(length) if (distance.constant + scale * position) % step == 0]
        if hits:
            raise Seams(node, axis, sorted({*hits, *(hit + 1 for hit in hits)} - {0, length}))
        return None

    def _gathered(self, node: Node, index: Index) -> int:
        source, *indices = node.args
        address = self._memory.find(source, self._section)
        if address is None:
            raise NeedsBuffer(source, "it is indexed by an array")
        chosen = len(index) - (source.ndim - len(indices))
        reach = sum(abs(stride) * length for stride, length in zip(address.strides, source.dims, strict=True))
        dtype = INT32 if reach < 2**31 and all(part.dtype == INT32 for part in indices) else INT64
        moves = []
        for axis, (part, stride) in enumerate(zip(indices, address.strides, strict=False)):
            move = self._value(part, broadcast_index(index[:chosen], part.dims))
            move = move if part.dtype == dtype else self._term("astype", dtype, [move])
            moves.append(
                move
                if stride == 1
                else self._term("multiply", dtype, [move, self._scalar(stride, dtype, (node, axis))])
            )
        moved = reduce(lambda a, b: self._term("add", dtype, [a, b]), moves)
        return self._load(node.dtype, address, (ZERO,) * len(indices) + index[chosen:], moved)

    def _scanned(self, node: Node, index: Index) -> int:
        axes = {axis for axis, _ in index[node.attrs["axis"]].scales}
        if axes and self._domain.inner is None:
            raise Refine(replace(self._domain, inner=tuple(axis for axis in self._domain.lengths if axis in axes)))
        value = self._value(node.args[0], index)
        return self._term("scan", node.dtype, [value], node.op.name.removeprefix("cum")) if axes else value

    def _at(self, node: Node, index: Index, reduced: Sequence[Affine]) -> Index:
        """The index into a reduction's operand."""
        given = dict(zip(node.attrs["axes"], reduced, strict=True))
        return tuple([given.get(axis, a) for axis, a in enumerate(index)])

    def _fold(self, node: Node, values: list[int]) -> int:
        return reduce(lambda a, b: self._term(COMBINERS[node.op.name], node.dtype, [a, b]), values)

    def _unrolled(self, node: Node, index: Index) -> int:
        (operand,), name = node.args, node.op.name
        positions = product(*(map(Affine, range(operand.dims[axis])) for axis in node.attrs["axes"]))
        values = [self._value(operand, self._at(node, index, position)) for position in positions]
        if not name.startswith("arg"):
            # NumPy's sum starts from 0.0, so it is never -0.0.
            start = [self._scalar(0, node.dtype, None)] if name == "sum" and is_float(node.dtype) else []
            return self._fold(node, start + values)
        best, found = values[0], self._scalar(0, INT32, None)
        for position, value in enumerate(values[1:], 1):
            stays = self._term("less_equal" if name == "argmax" else "greater_equal", BOOL, [value, best])
            if is_float(operand.dtype):
                stays = self._term("logical_or", BOOL, [stays, self._term("isnan", BOOL, [best])])
            found = self._term("where", INT32, [stays, found, self._scalar(position, INT32, None)])
            best = self._term("where", operand.dtype, [stays, best, value]) if position + 1 < len(values) else best
        return self._term("astype", INT64, [found])

    def _reduced(self, node: Node, index: Index) -> int:
        domain, (operand,), name = self._domain, node.args, node.op.name
        shape = [operand.dims[axis] for axis in node.attrs["axes"]]
        used = {axis for a in index for axis, _ in a.scales}
        repeated = tuple(axis for axis in domain.outer_loops if axis not in used)
        if domain.inner is None:
            raise Refine(replace(domain, inner=repeated) if repeated else domain.with_new_inner(squeezed(shape)))
        lengths = [domain.lengths[axis] for axis in domain.inner]
        if repeated or self._reducing or used & set(domain.inner) or prod(lengths) != reduced_length(node):
            raise NeedsBuffer(node, "its reduction runs over other axes than the loops around it")
        flat = combine([along(axis) for axis in domain.inner], dense_strides(lengths))
        try:
            reduced = unflatten(flat, shape, domain.lengths)
        except NotAffine as failure:
            self._not_affine(node, failure)
        outside, self._reducing = self._reducing, node in self._boundaries.split
        values = [self._value(operand, self._at(node, index, copy)) for copy in domain.copies(reduced)]
        self._reducing = outside
        if not name.startswith("arg"):
            return self._term("reduce", node.dtype, [self._fold(node, values)], name)
        counter = INT32 if prod(lengths) < 2**31 and operand.dtype.itemsize < 8 else INT64
        found = self._term("reduce", counter, [values[0], self._position(flat, counter)], name)
        return found if counter == INT64 else self._term("astype", INT64, [found])
