"""Decides which nodes get a buffer. Every other node is computed inside the kernels that use it."""

from collections import defaultdict
from collections.abc import Collection, Container, Hashable, Mapping, Sequence
from math import prod
from typing import NamedTuple

from taut.dtypes import is_float
from taut.graph import Node, Operation
from taut.graph.movement import BROADCAST, CONCATENATE, INDEX, LAY_OUT, UPDATE, VIEWS
from taut.graph.reductions import REDUCTIONS
from taut.graph.traced import least
from taut.graph.walk import attribute_key
from taut.planner.complexes import PARTS
from taut.planner.indices import key_spans, squeezed, volume
from taut.planner.layouts import Strides, innermost_axis, natural_strides
from taut.planner.machine import Machine
from taut.planner.nest import SHUFFLE_LIMIT
from taut.planner.primitives import COSTS
from taut.planner.simplify import GATHER, KERNEL_REDUCTIONS, KERNEL_SCANS, LEAVES, PUT, REQUIRE, WORDS, library_reason

# In the units of COSTS, for each element: about what it costs to store a value and load it again.
_RECOMPUTE_LIMIT = 40
# LLVM's time grows faster than a kernel's size, and lowering recurses once for each level.
SIZE_LIMIT = 600
_DEPTH_LIMIT = 80
_HELD_LIMIT = 512  # values that wait on the stack for a later stage
_CONTEXT_LIMIT = 32
_ADDRESSED = VIEWS | {*PARTS}  # a kernel finds these in their operand's memory


class _Extent(NamedTuple):
    size: float
    depth: int


def reduced_length(node: Node) -> int:
    return prod(node.args[0].dims[axis] for axis in node.attrs["axes"])


def is_float_product(reduction: Node) -> bool:
    """Tell whether this is a product of floats, which is taken in order and in one piece."""
    return reduction.op is REDUCTIONS["prod"] and is_float(reduction.dtype)


def is_outer_product(node: Node) -> bool:
    """Whether each of two factors is repeated along an axis of the other, as in the terms of a matrix product."""
    return node.op.name == "multiply" and all(x.shape and 4 * volume(x) <= volume(node) for x in node.args)


def is_short_stack(node: Node) -> bool:
    """Whether one iteration computes an element of each part, so that the parts share what they have in common."""
    return node.op is CONCATENATE and len(node.args) == node.dims[node.attrs["axis"]] <= SHUFFLE_LIMIT


class Boundaries:
    """`stored` maps each node that its users load from memory to the reason why."""

    def __init__(
        self, order: Sequence[Node], roots: Sequence[Node], inputs: Mapping[Node, Strides], machine: Machine
    ) -> None:
        self.order = order
        self.roots = set(roots)
        self.strides = natural_strides(order, inputs)
        self.stored: dict[Node, str] = dict.fromkeys(inputs, "it is an input")
        self.library = {node: reason for node in order if (reason := library_reason(node))}
        self.users: dict[Node, list[Node]] = defaultdict(list)
        for node in order:
            for arg in dict.fromkeys(node.args):
                self.users[arg].append(node)
        self.unrolled: set[Node] = set()  # reductions that are written out as binary operations
        self.split: set[Node] = set()  # reductions that go through partial results
        self.sizes: dict[Node, float] = {}
        # A long computation is cut into sections. What crosses from one to the next is loaded only by later ones.
        self.sections: dict[Node, int] = {}
        self.crossing: set[Node] = set()
        self._require_buffers(machine)
        self._limit_recomputation()
        self._limit_sizes(machine.stages_formulas)
        if self.crossing:
            self._limit_recomputation()

    def store(self, node: Node, reason: str) -> None:
        if node.op not in WORDS:
            self.stored.setdefault(node, reason)
            self.crossing.discard(node)

    def is_loaded(self, node: Node, section: int | None) -> bool:
        """Whether kernels of this section read the node from memory."""
        return node in self.stored and not (node in self.crossing and self.sections[node] == section)

    def epilogue(self, node: Node) -> Node:
        """The last of the nodes that only finish this one, as a division finishes a mean."""
        while node not in self.roots and node not in self.stored and len(self.users[node]) == 1:
            (user,) = self.users[node]
            finishes = user.op.elementwise or user.op in (INDEX, LAY_OUT)
            if not finishes or user in self.library or volume(user) != volume(node):
                break
            if not all(arg is node or (arg.op in LEAVES and not arg.shape) for arg in user.args):
                break
            node = user
        return node

    def _store_for_addressing(self, node: Node, reason: str, views_of: Container[Operation] = VIEWS) -> None:
        """Make `node` a view of a buffer."""
        views = []
        while node.op in views_of and node not in self.stored:
            views.append(node)
            node = node.args[0]
        shrinks = views and node not in self.stored and volume(views[0]) < volume(node)
        self.store(views[0] if views and (shrinks or node.op in WORDS) else node, reason)

    def _require_buffers(self, machine: Machine) -> None:
        for node in self.order:
            if node in self.library:
                self.store(node, self.library[node])
                for arg in node.args:
                    self._store_for_addressing(arg, f"{node.op.name} needs it in memory")
            elif node.op is GATHER:
                self._store_for_addressing(node.args[0], "it is indexed by an array", _ADDRESSED)
            elif node.op is UPDATE and node.args[0].op is UPDATE and len(self.users[node.args[0]]) > 1:
                if self._share(node, 0)[0] > 0.75:  # one at a time, small writes can each be made in place
                    self.store(node.args[0], "it is read between two assignments")
            elif node.op is PUT:
                self.store(node, "its elements are stored one at a time")
                for arg in node.args[1:]:
                    self._store_for_addressing(arg, "a scatter reads it")
            elif node.op in KERNEL_SCANS:
                self.store(node, "it is a running total")
            elif node.op in KERNEL_REDUCTIONS:
                self._classify(node, machine)
        for node in self.split:
            self.store(self.epilogue(node), "its reduction must end before anything uses it")

    def _classify(self, reduction: Node, machine: Machine) -> None:
        (operand,), axes, length = reduction.args, reduction.attrs["axes"], reduced_length(reduction)
        whole = len(axes) == operand.ndim
        if length == 1 or (length <= SHUFFLE_LIMIT and not whole):
            self.unrolled.add(reduction)
            return
        if is_float_product(reduction):
            return
        if machine.tiles and is_outer_product(operand) and not whole:
            for factor in operand.args:
                self._store_for_addressing(factor, "a product reads each of its elements many times", _ADDRESSED)
        strides = self.strides[operand]
        innermost = innermost_axis(operand.dims, strides, longer_than=4)
        if machine.splits(length, None if whole else volume(reduction), innermost is None or innermost in axes):
            self.split.add(reduction)

    def _own_cost(self, node: Node) -> int:
        return 0 if node.op in _ADDRESSED or node.op in LEAVES or node.op is LAY_OUT else COSTS.get(node.op.name, 1)

    def _limit_recomputation(self) -> None:
        """Store what different kernels, or different indices in one kernel, would compute too often."""
        costs: dict[Node, int] = {}
        waits: dict[Node, int] = {}  # the split reductions that must end, one after another, before this can start
        for node in self.order:
            operands = [1 if arg in self.stored else costs[arg] for arg in node.args]
            total = max(operands) if node.op is CONCATENATE else sum(operands)
            if node.op in KERNEL_REDUCTIONS:
                total *= reduced_length(node)
            costs[node] = least(total + self._own_cost(node), 10 * _RECOMPUTE_LIMIT)
            waits[node] = max((waits[arg] + (arg in self.split) for arg in node.args), default=0)

        # A context is a kernel and a chain of views. Each maps to the share of the node's elements that it needs.
        contexts: dict[Node, dict[Hashable, float]] = defaultdict(dict)
        chains: dict[Hashable, int] = {}
        wholly_computed: set[Node] = set()
        for node in reversed(self.order):
            needs = contexts.pop(node, {})
            if node.op in LEAVES:
                continue
            if node in self.roots and node not in self.crossing:
                own = squeezed(node.dims)
                if costs[node] > 1 and any(context != own for context in needs):
                    self.store(node, "it is a result")
                needs[own] = 1
            repeats = sum(needs.values()) - 1
            if (
                node not in self.crossing
                and node.op not in _ADDRESSED
                and (repeats * costs[node] > _RECOMPUTE_LIMIT or len(needs) > _CONTEXT_LIMIT)
            ):
                self.store(node, "it is costly and used in several places")
            if node.op is REQUIRE and node not in wholly_computed:
                self.store(node, "all of it must be checked")
            if node in self.split and not self.users[self.epilogue(node)]:
                needs = {squeezed(node.args[0].dims): 1}  # it shares the pass that stores results of this shape
            elif node in self.split:
                needs = {(waits[node], node.args[0].shape, node.attrs["axes"]): 1}
            elif node in self.crossing:
                needs[self.sections[node], node.shape] = 1
            elif node in self.stored:
                needs = {node: 1}
            whole = node in wholly_computed or node in self.stored or node in self.roots
            for position, arg in enumerate(node.args):
                share, step = self._share(node, position)
                if whole and share >= 1:
                    wholly_computed.add(arg)
                if arg.op not in LEAVES and not self.is_loaded(arg, self.sections.get(node)):
                    known = contexts[arg]
                    for context, needed in needs.items():
                        chain = context if step is None else chains.setdefault((context, step), len(chains))
                        known[chain] = max(known.get(chain, 0), needed * share)

    def _share(self, node: Node, position: int) -> tuple[float, Hashable]:
        """How much of an operand all of `node` needs, and how the index changes on the way, if it does."""
        if node.op is UPDATE and position == 0 and node not in self.library:
            return 1 - prod(x.length for x in key_spans(node.attrs["key"], node.dims)) / volume(node), None
        if node.op in (UPDATE, CONCATENATE) and not is_short_stack(node):
            return 1, (node, position)
        if node.op in VIEWS and node.op is not BROADCAST and node not in self.library:
            if node.op is INDEX and volume(node) == volume(node.args[0]) and node.args[0].op in KERNEL_REDUCTIONS:
                return 1, None
            return volume(node) / volume(node.args[0]), (node.op, attribute_key(node))
        return 1, None

    def _limit_sizes(self, stages_formulas: bool) -> None:
        """Start a new section wherever a kernel would be too large, and store all that crosses into it."""
        whole: dict[Node, _Extent] = {}
        bodies: dict[Node, _Extent] = {}  # without the formulas that run in stages
        uses_left = {node: len(users) for node, users in self.users.items()}
        live: dict[Node, None] = {}  # the costly values that later nodes need
        held: set[Node] = set()  # all that the section has touched and later nodes need
        section = 0
        for node in self.order:
            operands, is_staged = dict.fromkeys(node.args), stages_formulas and node.op.elementwise
            body = self._measure(node, operands, bodies, is_staged)
            is_full = body.size > SIZE_LIMIT or body.depth > _DEPTH_LIMIT or len(held) > _HELD_LIMIT
            if live and is_full and node not in self.library:
                for crossing in [other for other in live if other not in self.stored]:
                    self.store(crossing, "the kernel would be too large")
                    self.crossing.add(crossing)
                live.clear()
                held.clear()
                section += 1
                body = self._measure(node, operands, bodies, is_staged)
            bodies[node], self.sizes[node], self.sections[node] = body, body.size, section
            size, depth = whole[node] = self._measure(node, operands, whole, is_staged=False)
            for arg in operands:
                uses_left[arg] -= 1
                if not uses_left[arg]:
                    live.pop(arg, None)
                    held.discard(arg)
                elif arg.op not in WORDS:
                    held.add(arg)
            if node in uses_left and (depth > 8 or (size > 16 and node.op not in VIEWS)):
                live[node] = None
                held.add(node)
            elif node.op in VIEWS and whole[node.args[0]].size > 16:
                live[node.args[0]] = None

    def _measure(
        self, node: Node, operands: Collection[Node], extents: Mapping[Node, _Extent], is_staged: bool
    ) -> _Extent:
        """Estimate the size and the depth of a node's code. Its users share its size, so that it counts once."""
        inline = [arg for arg in operands if arg not in self.stored]
        shares = [extents[arg].size / len(self.users[arg]) for arg in inline]
        if is_staged:
            loads = sum(4 / len(self.users[arg]) for arg in operands if arg in self.stored)
            # A whole formula takes one level of recursion, which counts where it meets another kind of node.
            depths = (extents[arg].depth + (not arg.op.elementwise) for arg in inline)
            return _Extent(sum(shares) + loads, max(depths, default=0))
        in_turn = node.op is CONCATENATE and not is_short_stack(node)
        size = max(shares, default=0) if in_turn else sum(shares) + 4 * (len(operands) - len(inline))
        size *= reduced_length(node) if node in self.unrolled else 1
        size += 100 if node.op is UPDATE else 30 if node.op in KERNEL_REDUCTIONS else self._own_cost(node)
        return _Extent(size, 1 + max([extents[arg].depth for arg in inline], default=0))
