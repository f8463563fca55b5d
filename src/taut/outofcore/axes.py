"""Follows named dimensions through an expression."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from taut import graph
from taut.formats.cf import DIMENSIONS, dimensions_of
from taut.formats.records import Header
from taut.graph import Node, Slice
from taut.graph.leaves import DATA
from taut.graph.movement import BROADCAST, CONCATENATE, INDEX, LAY_OUT, RESHAPE, TAKE, TRANSPOSE, UPDATE, WINDOWS
from taut.outofcore.regions import as_slice
from taut.outofcore.rules import unchanged_axes
from taut.outofcore.stores import store_of
from taut.schema import Schema
from taut.tensors.metadata import decode

if TYPE_CHECKING:
    from taut.outofcore.origins import Origin

_KEEP_PLACES = ("cumsum", "cumprod", "accumulate", "real", "imag", "interp", "isin", "digitize", "scatter")


class Axis(NamedTuple):
    """A dimension of a file's tensor, and which of its positions an axis has, if that is known."""

    name: str
    positions: range | None
    origin: "Origin | None" = None
    grid: int | None = None  # tells apart the coordinates that several files have under one name

    def agrees_with(self, other: "Axis") -> bool:
        return self.positions == other.positions and (None in (self.grid, other.grid) or self.grid == other.grid)


Axes: TypeAlias = Sequence[Axis | None]


def _agreed(candidates: Iterable[Axis | None]) -> Axis | None:
    named = [axis for axis in candidates if axis is not None]
    if not named:
        return None
    same = [axis for axis in named if axis.name == named[0].name]
    located = next((axis for axis in same if axis.grid is not None), same[0])
    return located if all(map(located.agrees_with, same)) else located._replace(positions=None)


def _broadcast(node: Node, operands: Sequence[Axes]) -> Axes:
    pairs = list(zip(node.args, operands, strict=True))
    return [
        _agreed(axes[at] for arg, axes in pairs if -at <= arg.ndim and arg.shape[at] == node.shape[at])
        for at in range(-node.ndim, 0)
    ]


def _indexed(node: Node, axes: Axes) -> Axes:
    remaining, result = iter(zip(axes, node.args[0].dims, strict=True)), list[Axis | None]()
    for entry in node.attrs["key"]:
        axis, length = (None, 1) if entry is None else next(remaining)
        if isinstance(entry, Slice) and axis is not None and axis.positions is not None:
            picked = entry.over(length)
            axis = axis._replace(positions=axis.positions[as_slice(picked)] if picked else picked)
        if entry is None or isinstance(entry, Slice):
            result.append(axis)
    return result


def _without_positions(axes: Axes, at: int) -> Axes:
    return [axis._replace(positions=None) if axis and number == at else axis for number, axis in enumerate(axes)]


def _axes_of(node: Node, operands: list[Axes]) -> Axes:
    unknown = [None] * node.ndim
    if not any(any(axes) for axes in operands):
        return unknown
    first, op, attrs = operands[0], node.op, node.attrs
    if op.elementwise or op is BROADCAST:
        return _broadcast(node, operands)
    if op in (LAY_OUT, UPDATE) or (op.name in _KEEP_PLACES and node.shape == node.args[0].shape):
        return first
    if op is TRANSPOSE:
        return [first[axis] for axis in attrs["axes"]]
    if op is INDEX:
        return _indexed(node, first)
    if op is RESHAPE:
        before, after = unchanged_axes(node)
        return [*first[:before], *unknown[before + after :], *first[len(first) - after :]]
    if op is TAKE:
        kept = first[len(operands) - 1 :]
        return [
            *(_without_positions(first[:1], 0) if node.ndim == len(first) == len(kept) + 1 else unknown[len(kept) :]),
            *kept,
        ]
    if op is CONCATENATE:
        return _without_positions([_agreed(axes) for axes in zip(*operands, strict=True)], attrs["axis"])
    if op is WINDOWS:
        return [*_without_positions(first, attrs["axis"]), None]
    if "axes" in attrs and "keepdims" in attrs:
        reduced = [None if at in attrs["axes"] else axis for at, axis in enumerate(first)]
        kept = [axis for at, axis in enumerate(reduced) if attrs["keepdims"] or at not in attrs["axes"]]
        return [*unknown[len(kept) :], *kept]
    if attrs.get("axes") and node.ndim == len(first):  # a Fourier transform, whose axes are frequencies
        return [
            None if at in attrs["axes"] or at - node.ndim in attrs["axes"] else axis for at, axis in enumerate(first)
        ]
    if "axis" in attrs and node.shape == node.args[0].shape:
        return _without_positions(first, attrs["axis"] % node.ndim)
    if op.name == "matmul" and node.args[1].ndim <= 2:
        return [*first[:-1], *operands[1][1:]]
    if (expanded := graph.definition(node)) is not None:
        return graph.interpret([expanded], _axes_of, dict(zip(node.args, operands, strict=True)))[0]
    return unknown


def _leaf_axes(node: Node) -> Axes:
    """The axes that a lazy source or a tensor's metadata names. Their coordinates are not known."""
    names = store.dimensions if (store := store_of(node)) else None
    if node.op is DATA and "metadata" in node.attrs:
        names = dimensions_of(Header(Schema(node.shape, node.dtype), None, decode(node.attrs["metadata"])))
    return [Axis(name, range(n)) if name else None for name, n in zip(names, node.dims, strict=True)] if names else ()


def axes_of(nodes: Sequence[Node], known: Mapping[Node, Axes] = {}) -> list[Axes] | None:
    """Each node's axes, or None if nothing that they read has a named one."""
    leaves = {node: axes for node in graph.topological(nodes, known) if not node.args and (axes := _leaf_axes(node))}
    return graph.interpret(nodes, _axes_of, {**leaves, **known}) if leaves or known else None


class Names:
    """Within a group, one name stands for one length and one set of positions."""

    def __init__(self) -> None:
        self._taken: dict[tuple[str, str], tuple[int, Axis]] = {}

    def take(self, path: str, name: str, axis: Axis, length: int) -> bool:
        """Whether the name is free or means this axis already. From now on it does."""
        key = path.rpartition("/")[0], name
        taken_length, taken = self._taken.setdefault(key, (length, axis))
        if (fits := taken_length == length and taken.agrees_with(axis)) and taken.grid is None:
            self._taken[key] = length, axis
        return fits

    def give(self, path: str, axes: Axes, shape: Sequence[int], may_repeat: bool = False) -> list[str]:
        names: list[str] = []
        for number, (given, length) in enumerate(zip(axes, shape, strict=True)):
            axis = given or Axis(f"dim_{number}", range(length))
            options = (f"{axis.name}_{suffix}" if suffix else axis.name for suffix in count())
            names.append(
                next(x for x in options if (may_repeat or x not in names) and self.take(path, x, axis, length))
            )
        return names


def metadata_of(roots: Sequence[Node], shapes: Sequence[Sequence[int]]) -> list[dict[str, Any] | None]:
    """Results that come into memory keep the names of their dimensions, which a later save gives them."""
    found = axes_of(roots) or [()] * len(roots)
    return [
        {DIMENSIONS: Names().give("", list(map(_by_name_alone, axes, shape)), shape)} if any(axes) else None
        for axes, shape in zip(found, shapes, strict=True)
    ]


def _by_name_alone(axis: Axis | None, length: int) -> Axis | None:
    """Metadata has no room for positions, so an axis that was moved must not pass for the original."""
    return axis._replace(name=f"{axis.name}_selected") if axis and axis.positions != range(length) else axis
