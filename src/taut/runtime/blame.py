"""Follows single elements through a graph: forwards to see whether they matter, and back to see where they began."""

import linecache
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from taut.dtypes import Array
from taut.errors import NonFiniteError
from taut.functions.indexing import SCATTER
from taut.functions.special import SPECIAL
from taut.graph import Location, Node, definition, reference, topological
from taut.graph.elementwise import WATCH_FINITE, WHERE
from taut.graph.leaves import CONSTANT, INPUT, WEAKEN
from taut.graph.movement import CONCATENATE, LAY_OUT, TAKE, UPDATE, VIEWS
from taut.graph.reductions import REDUCTIONS
from taut.graph.regions import needed
from taut.runtime.devices import on_host
from taut.runtime.finite import Index, locate, non_finite, watch

# The part of an operand that one element of a result was computed from: an index, with slices for runs that begin at 0.
Part: TypeAlias = tuple[Node, tuple[int | slice, ...]]

_ALL = slice(None)


class InGradient(Location):
    """The place of an operation, as the origin of the nodes that compute its gradient."""

    operation: str


def _moved_operands(node: Node) -> int:
    """How many of the first operands this node only copies elements from. Any others are indices."""
    if node.op in VIEWS or node.op in (LAY_OUT, TAKE, WEAKEN):
        return 1
    return len(node.args) if node.op in (CONCATENATE, UPDATE) else 2 if node.op is SCATTER else 0


def _is_reduction(node: Node) -> bool:
    return REDUCTIONS.get(node.op.name) is node.op


def _known_parts(node: Node, index: Index) -> list[Part]:
    """The parts that one element needs, if its operation says which they are."""
    regions = needed(node, tuple(range(at, at + 1) for at in index)) or []
    keys = (tuple(run.start if len(run) == 1 else slice(run.stop) for run in region) for region in regions)
    return list(zip(node.args, keys, strict=False))


def _unbroadcast(mask: Array, shape: tuple[int, ...]) -> Array:
    mask = np.asarray(mask.any(axis=tuple(range(mask.ndim - len(shape)))))
    return np.asarray(mask.any(axis=tuple(axis for axis, dim in enumerate(shape) if dim == 1), keepdims=True))


class Diagnosis:
    """Every value of a graph, as NumPy computes it."""

    def __init__(self, roots: Sequence[Node], feeds: Mapping[Node, Any]) -> None:
        self.roots = roots
        self.values: dict[Node, Any] = {node: on_host(value) for node, value in feeds.items()}
        try:
            self._evaluate(roots)
        except IndexError:
            # A NaN may have become the bad index, so the graph ends at the operands of the node that failed.
            self.roots = next(node for node in topological(roots, feeds) if node not in self.values).args
        self.order = topological(self.roots, feeds)

    def _evaluate(self, roots: Sequence[Node]) -> None:
        for node in topological(roots, self.values):
            if node not in self.values:
                self.values[node] = on_host(reference.evaluate_node(node, [self.values[arg] for arg in node.args]))

    def _array(self, node: Node) -> Array:
        return np.asarray(self.values[node])

    def _positions(self, node: Node) -> tuple[Array, list[range]]:
        """Number the source of each element that a node moves, and give each operand's numbers too."""
        moved = node.args[: _moved_operands(node)]
        spans: list[range] = []
        for arg in moved:
            start = spans[-1].stop if spans else 0
            spans.append(range(start, start + self._array(arg).size))
        numbered = [np.arange(span.start, span.stop).reshape(arg.dims) for arg, span in zip(moved, spans, strict=True)]
        indices = [self.values[arg] for arg in node.args[len(moved) :]]
        return np.asarray(reference.evaluate_node(node, numbered + indices)), spans

    def reaching(self, wanted: set[Node]) -> dict[Node, Array]:
        """For each wanted node, the elements on which a root depends. A `where` or an index discards the others."""
        above = set(wanted)
        for node in self.order:
            if not above.isdisjoint(node.args):
                above.add(node)
        masks: dict[Node, Array] = {root: np.broadcast_to(True, root.dims) for root in self.roots}
        for node in reversed(self.order):
            if node in masks and not above.isdisjoint(node.args):
                used = masks[node] if node in wanted else masks.pop(node)
                for arg, mask in zip(node.args, self._used_by(node, used), strict=True):
                    if arg in above:
                        masks[arg] = np.asarray(masks[arg] | mask) if arg in masks else mask
        return masks

    def _used_by(self, node: Node, used: Array) -> Iterator[Array]:
        """The elements of each operand that the used elements of a node were computed from."""
        moved = _moved_operands(node)
        if node.op is WHERE:
            chosen = self._array(node.args[0]).astype(bool)
            for arg, mask in zip(node.args, (used, used & chosen, used & ~chosen), strict=True):
                yield _unbroadcast(np.asarray(mask), arg.dims)
        elif node.op.elementwise:
            yield from (_unbroadcast(used, arg.dims) for arg in node.args)
        elif moved:
            positions, spans = self._positions(node)
            read = np.zeros(spans[-1].stop, bool)
            read[positions[used]] = True
            yield from (read[s.start : s.stop].reshape(arg.dims) for arg, s in zip(node.args, spans, strict=False))
            for arg in node.args[moved:]:
                picked = used.any(axis=tuple(range(node.ndim - node.args[0].ndim + len(node.args) - 1, node.ndim)))
                gathers = node.op is TAKE
                yield _unbroadcast(np.asarray(picked), arg.dims) if gathers else np.broadcast_to(used.any(), arg.dims)
        elif _is_reduction(node):
            kept = used if node.attrs["keepdims"] else np.expand_dims(used, node.attrs["axes"])
            yield np.broadcast_to(kept, node.args[0].dims)
        else:
            yield from (np.broadcast_to(used.any(), arg.dims) for arg in node.args)

    def _parts(self, node: Node, index: Index) -> list[Part]:
        """What the element of a node at this index was computed from."""
        if parts := _known_parts(node, index):
            return [parts[1 if self._read(parts[0]) else 2]] if node.op is WHERE else parts
        if _moved_operands(node):
            positions, spans = self._positions(node)
            position = int(positions[index])
            arg, span = next(pair for pair in zip(node.args, spans, strict=False) if position in pair[1])
            return [(arg, tuple(map(int, np.unravel_index(position - span.start, arg.dims))))]
        return [(arg, self._guessed_part(node, arg, index)) for arg in node.args]

    def _guessed_part(self, node: Node, arg: Node, index: Index) -> tuple[int | slice, ...]:
        """Nothing is known of how a library call reads its operand, but most keep the places of its elements."""
        in_place = arg.shape == node.shape and non_finite(self._read((arg, index)))
        return index if in_place else (_ALL,) * arg.ndim

    def _read(self, part: Part) -> Any:
        return self._array(part[0])[part[1]]

    def _culprit(self, parts: list[Part], value: Any) -> tuple[Node, Index] | None:
        """The bad element among these parts that best explains a bad value: a NaN, an equal infinity, or any."""
        for resembles in (lambda x: x != x, lambda x: x == value, lambda x: True):
            for node, key in parts:
                values = self._read((node, key))
                if (bad := non_finite(values) & resembles(values)).any():
                    found = iter(locate(bad)[0])
                    return node, tuple(next(found) if isinstance(entry, slice) else entry for entry in key)
        return None

    def check(self) -> None:
        """Raise for the first bad value at a watched node that reaches a root."""
        suspects = [node for node in self.order if node.op is WATCH_FINITE and non_finite(self.values[node]).any()]
        reaching = self.reaching(set(suspects))
        for node in suspects:
            if node in reaching and (bad := non_finite(self.values[node]) & reaching[node]).any():
                raise self.explain(node, *locate(bad))

    def shown_index(self, node: Node, index: Index, composite: Node | None = None) -> Index:
        """The index that a message gives. It differs where this graph is one block of a larger one."""
        return index

    def effect(self, node: Node, index: Index, count: int) -> str:
        effect = f"{count} of {self._array(node).size} values of {node.describe()}, the first at index {index}"
        return effect + (" of the result" if node in self.roots else ", were about to become integers")

    def explain(self, node: Node, index: Index, count: int) -> NonFiniteError:
        """The error for a watched node, of which `count` bad elements matter and the first is at `index`."""
        effect = self.effect(node, index, count)
        reader = composite = None  # the last operation passed, and the one whose definition is being followed
        while (node := self._as_computed(node, index)).args:
            is_whole = _is_reduction(node) or node.op in SPECIAL.values()  # whose steps would mean nothing to a user
            if not is_whole and (expanded := definition(node)) is not None:
                self._evaluate([expanded])
                if non_finite(self._read((expanded, index))):
                    composite, node = _enclosing(composite or node, expanded), expanded
                    continue
            culprit = self._culprit(self._parts(node, index), self._read((node, index)))
            if culprit is None or (culprit[0].op is CONSTANT and node not in self.roots):
                return self._blame_operation(node, index, composite, effect)
            reader, (node, index) = node, culprit
            composite = _enclosing(composite, node)
        return self.blame_input(node, index, reader, effect)

    def _as_computed(self, node: Node, index: Index) -> Node:
        """The call that gave an array, for one that NumPy computed at once from values that are still at hand."""
        call: Node | None = node.attrs.get("computed_as")
        if call is None or any(part.op is INPUT for part in topological([call])):
            return node
        self._evaluate([call])
        return call if non_finite(self._read((call, index))) else node

    def blame_input(self, node: Node, index: Index, reader: Node | None, effect: str) -> NonFiniteError:
        name, shown = node.attrs.get("name"), self.shown_index(node, index)
        source = f"the input {name!r}" if name else f"an input of {node.describe()}"
        message = f"error in {name or 'input'}: {source} has {self._read((node, index))!s} at index {shown}"
        return _error(message, None if reader is None else reader.location, effect, name or "input", shown)

    def _blame_operation(self, node: Node, index: Index, composite: Node | None, effect: str) -> NonFiniteError:
        parts = _known_parts(node, index) or self._parts(node, index)  # so a `where` shows all three operands
        operands = ", ".join(_describe(self._read(part)) for part in parts)
        name, shown = (composite or node).op.name, self.shown_index(node, index, composite)
        if isinstance(node.origin, InGradient):
            name = f"the gradient of {node.origin.operation}"
        message = f"error in {name}: {node.op.name}({operands}) gave {self._read((node, index))!s} at index {shown}"
        return _error(message, node.location, effect, name, shown)


def _enclosing(composite: Node | None, node: Node) -> Node | None:
    """Keep the composite until the trail leaves its definition for one of its operands."""
    return None if composite is None or node in composite.args else composite


def _describe(values: Any) -> str:
    if np.ndim(values) == 0:
        return str(values)
    ordered = values.size and values.dtype.kind in "fiu"
    return f"{values.size} values" + (f" from {values.min()!s} to {values.max()!s}" if ordered else "")


def _source_lines(location: Location) -> Iterator[str]:
    yield f"at {location}"
    text = location.text or linecache.getline(location.file, location.line).strip()
    if text:
        yield f"  {text}"
    if text and location.columns:
        start, stop = location.columns
        yield "  " + " " * start + "^" * max(1, stop - start)


def _error(message: str, location: Location | None, effect: str, operation: str, index: Index) -> NonFiniteError:
    lines = [message, *(_source_lines(location) if location else ()), f"not finite: {effect}"]
    return NonFiniteError("\n  ".join(lines), operation, index)


def diagnose(roots: Sequence[Node], feeds: Mapping[Node, Any]) -> None:
    """Raise NonFiniteError for the first bad value that reaches a root. Return if every one of them is discarded."""
    with np.errstate(all="ignore"):
        Diagnosis(watch(roots), feeds).check()
