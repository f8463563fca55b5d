"""Lists and dicts whose items the interpreter knows one by one. `rows` and `containers` have the others."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from taut.frontend import containers, numbers, rows, selections
from taut.frontend.attributes import Attributes
from taut.frontend.builder import MAX_ITEMS
from taut.frontend.exits import Boxer
from taut.frontend.forms import Form
from taut.frontend.values import (
    UNBOUND,
    Array,
    Function,
    Inner,
    Made,
    ManyItems,
    NamedLength,
    NeedsUnrolling,
    Outside,
    Reference,
    Scalar,
    Selected,
    is_constant,
    name_of,
)
from taut.functions import Unsupported
from taut.graph import Node, Size
from taut.ir import program as ir
from taut.runtime.routes import Item, pack_tuple


class Objects(Attributes):
    """The layer that keeps the contents of lists and dicts in the state."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.frozen: set[Made] = set()  # containers that CPython would have by now; only `explain` reads on

    def is_varying(self, sequence: Any, is_needed: bool = False) -> bool:
        """Tells whether a value is a list whose items only the running program knows."""
        if type(sequence) not in (Made, Reference, Inner) or sequence.kind is not list:
            return False
        return self.rows_of(sequence, is_needed) is not None or containers.is_live(self, sequence)

    def compressed(self, whole: Array, mask: Array, selected: Selected) -> Array:
        return selections.compressed(self, whole, mask, selected)

    def widened(self, form: Form, value: Any, symbols: int) -> Form:
        if type(value) is not Made or value.kind is not list or value.site is None:
            return super().widened(form, value, symbols)
        form = super().widened(form, rows.moved(self, value), symbols)
        if len(sites := form.items[0].objects) > 1:
            rows.join(self, sites[0].value, sites[1].value)
        return form

    def arguments_for(self, form: Form, value: Any) -> list[Node | ir.View]:
        is_moved = form.sequence is rows.Moved and type(value) is Made
        return super().arguments_for(form, rows.moved(self, value) if is_moved else value)

    def instance(self, form: Form, parameters: list[Node | ir.Buffer]) -> Any:
        if form.sequence is rows.Moved and form.count > 1:
            raise Unsupported("a variable holds a list or something else")
        value = super().instance(form, parameters)
        if type(value) is not rows.Moved:
            return value
        self.state.values[made := Made(list, value.site), None] = value.rows
        return made

    @property
    def site(self) -> str:
        """The present line, as the place that makes a list which has no display of its own."""
        return repr(self.place[0])

    def container(self, kind: type, content: Sequence[Any], site: Any = None) -> Made:
        """Makes a list of these items, or a dict of these pairs."""
        if site is not None and rows.is_wanted(self, site):
            return rows.new(self, site, content)
        self.state.values[made := Made(kind, site), None] = tuple(content)
        return made

    def change(self, container: Any, content: Sequence[Any]) -> None:
        """Replaces the contents of a list or a dict that the program has made."""
        if type(container) is not Made:
            raise Unsupported(f"it changes {name_of(container)} from outside")
        if container in self.frozen:
            raise Unsupported(f"it changes {name_of(container)} in a loop or a branch")
        if container.site is not None and self.depth:
            rows.learn(self, container.site, content, is_changing=True)
        self.state.values[container, None] = tuple(content)

    def is_container(self, value: Any) -> bool:
        return isinstance(value := self.resolved(value), tuple) or type(value) in (Made, Reference)

    def is_real_list(self, value: Any) -> bool:
        return self.is_a(value, list) and (type(value) is Reference or value in self.frozen)

    def rows_of(self, sequence: Any, is_needed: bool = False) -> rows.Rows | None:
        """Returns the rows of bytes, of a text or of a list, or None. A list gets them if they are needed."""
        if is_needed and type(sequence) is Made and sequence.kind is list and sequence not in self.frozen:
            rows.want(self, sequence)
        return rows.of(self, sequence)

    def append(self, sequence: Reference | Made, value: Any) -> None:
        """Appends to a real list."""
        if type(sequence) is Reference:
            self.use_container(sequence, changes=True)
        if type(sequence) is Reference and self.iterated:
            containers.require_resizable(self, sequence)
        self.effect(list.append, sequence, value)

    def effect(self, function: Callable[..., None], owner: Reference | Made, *values: Any) -> None:
        """Emits a call that changes an object from outside at once."""
        shared = set(map(id, self.live_values(held=False)))
        stored = (x for x in self.reachable_from(values) if id(x) in shared)
        if any(type(x) in (Made, Function) or (type(x) is Array and x.is_base is False) for x in stored):
            raise Unsupported("it stores an object that it has made and still uses")
        self.settle(values)
        own = {key: x for key, x in self.state.values.items() if type(key[0]) is not Reference}
        boxer = Boxer(self, own, self.block)
        call = ir.Apply(function, tuple(map(boxer.box, (owner, *values))))
        self.emit(ir.Call(ir.Apply(pack_tuple, (boxer.after_effects(call),)), [], self.exit_for_errors(), "", None))
        self._written |= {owner} if isinstance(owner, Reference) else set()
        self.state.is_dirty = True

    def is_a(self, value: Any, kind: type) -> bool:
        return type(value) in (Reference, Made) and value.kind is kind

    def pairs(self, mapping: Reference | Made) -> list[tuple[Any, Any]]:
        if type(mapping) is Made:
            return list(self.state.values[mapping, None])
        self.use_container(mapping, changes=False)  # type: ignore[arg-type]
        keys = tuple(self.example(mapping.source))  # type: ignore[union-attr]
        if len(keys) > MAX_ITEMS or not all(type(key) in (str, int) for key in keys):
            raise Unsupported("it goes through a large dict, or one whose keys are not text or integers")
        self.guard(mapping.source, "keys", keys)  # type: ignore[union-attr]
        added = [name for owner, name in self.state.values if owner is mapping and name not in keys]
        return [(key, self.bound(self.get((mapping, key)), key)) for key in (*keys, *added)]

    def items(self, sequence: Any) -> tuple[Any, ...] | None:
        """Returns the items of a tuple, a list, a dict or a short str, or None for anything else."""
        if isinstance(sequence, tuple) or (type(sequence) is str and len(sequence) <= MAX_ITEMS):
            return tuple(sequence)
        if self.is_a(sequence, dict):
            return tuple(key for key, _ in self.pairs(sequence))
        if not self.is_a(sequence, list):
            return None
        if sequence in self.frozen:
            raise Unsupported("it reads a list that has grown")
        if type(sequence) is Made and rows.of(self, sequence):
            raise ManyItems("it takes the items of a list that changes as the program runs one by one")
        if type(sequence) is Made:
            return self.state.values[sequence, None]  # type: ignore[no-any-return]
        self.use_container(sequence, changes=False)
        if (length := len(self.example(sequence.source))) > MAX_ITEMS:
            self.guard(sequence.source, "passes", containers.is_long)
            raise ManyItems("it takes the items of a long list one by one")
        self.guard(sequence.source, "length", length)
        return tuple(Outside(Item(sequence.source, position)) for position in range(length))

    def constant_of(self, value: Any, what: str) -> Any:
        """Returns a value as a constant, with guards to pin it. `what` names it in the refusal."""
        value = self.single(value)
        if isinstance(value, tuple):
            return tuple.__new__(type(value), [self.constant_of(item, what) for item in value])
        if type(value) is slice:
            return slice(*(self.constant_of(bound, what) for bound in (value.start, value.stop, value.step)))
        if (
            type(value) is Scalar
            and numbers.is_integer(value)
            and self.facts.is_early(size := numbers.size(self, value))
        ):
            return value.kind(int(self.facts.shown(self.facts.as_length(size))))
        if type(value) is Size:
            raise NamedLength
        if not is_constant(value):
            raise NeedsUnrolling(f"{what} changes as the program runs")
        return value

    def entry(self, mapping: Reference | Made, key: Any) -> Any:
        """Returns a dict's item, or UNBOUND."""
        key = self.constant_of(key, "a dict's key")
        numbers.folded(hash, key)
        if isinstance(mapping, Made):
            return dict(self.pairs(mapping)).get(key, UNBOUND)
        self.use_container(mapping, changes=False)
        return self.get((mapping, key))

    def set_entry(self, mapping: Reference | Made, key: Any, value: Any) -> None:
        old, key = self.entry(mapping, key), self.constant_of(key, "a dict's key")
        if type(mapping) is Made:
            self.change(mapping, list((dict(self.pairs(mapping)) | {key: value}).items()))
        elif type(value) is not Array or self.read(old) is not value:
            self.put(mapping, key, value)
