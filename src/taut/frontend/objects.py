"""Attributes, containers and classes. Guards read dicts and slots, and so never run the user's code."""

from __future__ import annotations

import abc
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from types import CellType, FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from taut.frontend import containers, numbers, rows, selections
from taut.frontend.exits import Boxer
from taut.frontend.flow import Flow
from taut.frontend.forms import Form
from taut.frontend.inputs import MAX_ITEMS, class_dict, package_of
from taut.frontend.values import (
    UNBOUND,
    UNKNOWN,
    Array,
    Deferred,
    Function,
    Inner,
    Made,
    ManyItems,
    Method,
    NamedLength,
    NeedsUnrolling,
    Outside,
    Reference,
    Scalar,
    Selected,
    Super,
    is_constant,
    is_written_in_python,
    name_of,
    refuse,
    type_of,
)
from taut.functions import Unsupported
from taut.graph import Node, Size
from taut.ir import program as ir
from taut.runtime.routes import MISSING, Attribute, Guard, Held, Item, Source, pack_tuple

_PLAIN_BASES = (object, SimpleNamespace, partial, CellType)  # they get and set attributes in the usual way
_CONSTANT_MODULES = ("numpy", "math", "cmath", "scipy")


class Objects(Flow):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.frozen: set[Made] = set()  # containers that CPython would have by now; only `explain` reads on
        self._added: dict[Reference, dict[Any, bool]] = {}  # new keys, and whether a branch adds each
        self._claims: dict[Reference, Reference] = {}
        self._written: set[Reference] = set()

    def call_value(self, callee: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def call_prelude(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any] = {}) -> Any:
        """One of taut's own, which stand for functions in C."""
        defaults = function.__defaults__ or (), tuple((function.__kwdefaults__ or {}).items())
        return self.call_value(Function(function.__code__, function.__globals__, None, (), *defaults), args, {**kwargs})

    def is_varying(self, sequence: Any, is_needed: bool = False) -> bool:
        """Whether it is a list whose items only the running program knows."""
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

    def known(self, value: Any) -> Any:
        """A value that is about to be looked at."""
        value = self.resolved(value)
        if value is UNKNOWN:
            raise Deferred
        return value

    def single(self, value: Any) -> Any:
        """Likewise, and of one type."""
        return self.known(numbers.narrowed(self, self.known(value)))

    def bound(self, value: Any, name: str) -> Any:
        """The value of a variable or an attribute that must be there."""
        value = numbers.narrowed(self, value, lambda option: option is not UNBOUND)
        if value is UNBOUND:
            raise Unsupported(f"`{name}` is not defined")
        return value

    def class_attribute(self, kind: type, name: str, after: type | None = None) -> Any:
        """The source of what a name finds in a class before any descriptor has run, or None."""
        bases = kind.__mro__ if after is None else kind.__mro__[kind.__mro__.index(after) + 1 :]
        for base in bases:
            names, is_fixed = class_dict(base), not is_written_in_python(base)
            if name in names:
                return Held(names[name]) if is_fixed else Item(Held(names), name)
            if not is_fixed:
                self.guard(Item(Held(names), name), "is", MISSING)
        return None

    def _is_plain(self, kind: type, method: str) -> bool:
        source = self.class_attribute(kind, method)
        return isinstance(source, Held) and getattr(source.value, "__objclass__", None) in _PLAIN_BASES

    def special(self, value: Any, name: str) -> Any:
        """A special method that the user's class defines, bound, or None."""
        is_instance = type(value) in (Reference, Made) or isinstance(value, tuple)
        source = self.class_attribute(type_of(value), name) if is_instance else None
        return Method(self.read(Outside(source)), value) if isinstance(source, Item) else None

    def _own_source(self, owner: Reference, name: str) -> Source | None:
        descriptor = self.class_attribute(owner.kind, name)
        if descriptor is not None and type(self.example(descriptor)) in (MemberDescriptorType, GetSetDescriptorType):
            return Attribute(owner.source, name)
        return Item(Attribute(owner.source, "__dict__"), name) if owner.kind.__dictoffset__ else None

    def original(self, owner: Reference, name: Any) -> Any:
        source = Item(owner.source, name) if owner.kind is dict else self._own_source(owner, name)
        return UNBOUND if source is None else self.lookup(source)

    def attribute(self, owner: Any, name: str) -> Any:
        """UNBOUND if there is none."""
        if isinstance(owner, ModuleType):
            return self._of_module(owner, name)
        if isinstance(owner, type) and type(owner) in (type, abc.ABCMeta) and not hasattr(type, name):
            return self._through_descriptor(self.class_attribute(owner, name), None, owner)
        if type(owner) is Super:
            kind = type_of(self.known(owner.owner))
            return self._through_descriptor(
                self.class_attribute(kind, name, owner.start), self.known(owner.owner), kind
            )
        if isinstance(owner, tuple) and name in getattr(owner, "_fields", ()):
            return owner[owner._fields.index(name)]  # type: ignore[attr-defined]
        if type(owner) is Inner:
            return Method(name, owner) if callable(getattr(owner.kind, name, None)) else refuse(f"it reads `{name}`")
        if isinstance(owner, tuple) or (
            type(owner) in (Reference, Made) and owner.kind in (list, dict, set, deque, str, bytes, bytearray)
        ):
            if type(owner) is tuple or not isinstance(owner, tuple):
                return Method(name, owner) if hasattr(type_of(owner), name) else UNBOUND
            return self._through_descriptor(self.class_attribute(type(owner), name), owner, type(owner))
        if type(owner) in (Reference, Made):
            return self._of_instance(owner, name)
        if not is_constant(owner) or type(owner) is FunctionType:
            raise Unsupported(f"it reads `{name}` of {name_of(owner)}")
        value = getattr(owner, name, UNBOUND)
        if type(value) is np.ndarray or type(value) in (list, dict, set):
            raise Unsupported(f"it reads `{name}` of {name_of(owner)}")
        return Method(name, owner) if getattr(value, "__self__", UNBOUND) is owner else value

    def _of_module(self, module: ModuleType, name: str) -> Any:
        source = Item(Held(vars(module)), name)
        value = self.example(source)
        if value is MISSING and module.__name__.partition(".")[0] in (*_CONSTANT_MODULES, "taut"):
            getattr(module, name, None)  # these load their parts at first use
            value = self.example(source)
        if type(value) is float and module.__name__.partition(".")[0] in _CONSTANT_MODULES:
            self.guard(source, "is", value)
            return value
        if value is MISSING and (
            type(module) is not ModuleType or "__getattr__" in vars(module) or hasattr(ModuleType, name)
        ):
            raise Unsupported(f"it reads `{name}` of the module {module.__name__}")
        return self.lookup(source)

    def _of_instance(self, owner: Reference | Made, name: str) -> Any:
        kind = owner.kind
        if name == "__class__":
            return kind
        if not self._is_plain(kind, "__getattribute__") or name == "__dict__":
            raise Unsupported(f"it reads `{name}` of {name_of(owner)}")
        source = self.class_attribute(kind, name)
        found = type(None if source is None else self.example(source))
        if hasattr(found, "__set__") and found is not MemberDescriptorType and kind is not CellType:
            return self._through_descriptor(source, owner, kind)
        if found is MemberDescriptorType and self.class_attribute(kind, "__getattr__") is not None:
            raise Unsupported(f"it reads a slot of {name_of(owner)}, which has __getattr__")
        if source is not None and not isinstance(source, Held):
            self.guard(source, "type", found)
        value = self.get((owner, name))
        if value is not UNBOUND or found is MemberDescriptorType:
            return value
        if source is not None:
            return self._through_descriptor(source, owner, kind)
        if not all(is_written_in_python(base) or base in _PLAIN_BASES for base in kind.__mro__):
            raise Unsupported(f"it reads `{name}` of {name_of(owner)}")  # a class in C may look further
        fallback = self.special(owner, "__getattr__")
        return UNBOUND if fallback is None else self.call_value(fallback, [name], {})

    def _through_descriptor(self, source: Source | None, instance: Any, kind: type) -> Any:
        """What a class's attribute gives for an instance, or for the class if there is none."""
        if source is None:
            return UNBOUND
        found = self.example(source)
        if type(found) in (property, staticmethod, classmethod):
            self.guard(source, "is", found)
            if type(found) is property:
                return self.call_value(Outside(Held(found.fget)), [instance], {}) if instance is not None else found
            function = Outside(Held(found.__func__))
            return function if type(found) is staticmethod else Method(function, kind)
        if not hasattr(type(found), "__get__"):
            return self.lookup(source)
        if isinstance(source, Held):  # a method of a class that is not written in Python
            return found if instance is None else Method(found.__name__, instance)
        function = self.read(Outside(source))
        if type(function) not in (Function, FunctionType) and not getattr(type(found), "is_fused", False):
            raise Unsupported(f"it reads an attribute through {type(found).__name__}")
        return function if instance is None else Method(function, instance)

    def set_attribute(self, owner: Any, name: str, value: Any, is_direct: bool = False) -> None:
        if type(owner) not in (Reference, Made) or owner.kind in (list, dict):
            raise Unsupported(f"it assigns an attribute of {name_of(owner)}")
        if not is_direct and not self._is_plain(owner.kind, "__setattr__"):
            raise Unsupported(f"it assigns an attribute of {name_of(owner)}, which has its own __setattr__")
        source = self.class_attribute(owner.kind, name)
        found = None if source is None else self.example(source)
        if source is not None:
            self.guard(source, *(("is", found) if hasattr(type(found), "__set__") else ("type", type(found))))
        if type(found) is property and found.fset is not None:
            self.call_value(Outside(Held(found.fset)), [owner, value], {})
            return
        is_slot = (type(found) is MemberDescriptorType and not isinstance(source, Held)) or owner.kind is CellType
        if not is_slot and (hasattr(type(found), "__set__") or not owner.kind.__dictoffset__):
            raise Unsupported(f"it assigns `{name}` of {name_of(owner)}, which is not a plain attribute")
        self.put(owner, name, value)

    def is_plainly_stored(self, owner: Any, name: str) -> bool:
        """Whether assigning an attribute the value that it has changes nothing."""
        if type(owner) not in (Reference, Made) or not self._is_plain(owner.kind, "__setattr__"):
            return False
        return self.class_attribute(owner.kind, name) is None

    def put(self, owner: Any, name: Any, value: Any) -> None:
        if type(owner) is Reference:
            self._written.add(owner)
        if type(owner) is Reference and not isinstance(name, tuple) and self._is_new(owner, name):
            added = self._added.setdefault(owner, {})
            added[name] = added.get(name, False) or self.depth > min(1, len(self.counters))
            if len(added) > 1 and any(added.values()):
                raise Unsupported("it adds keys or attributes in an order that depends on the data")
        self.state.values[owner, name] = value

    def _is_new(self, owner: Reference, name: Any) -> bool:
        source = Item(owner.source, name) if owner.kind is dict else self._own_source(owner, name)
        return isinstance(source, Item) and self.example(source) is MISSING

    def claim(self, shared: Reference, owner: Reference) -> None:
        """The program changes one object by way of another, and must not do so by way of a third."""
        self._written.add(shared)
        if self._claims.setdefault(shared, owner) is not owner:
            raise Unsupported(f"it changes {name_of(shared)} by way of two objects")

    def all_guards(self) -> list[Guard]:
        """An object that is changed must not turn out to be one of the others, or the dict of one."""
        pairs = [(a, b) for a in self._written for b in self.references if a is not b and (a.kind is b.kind)]
        return [
            *super().all_guards(),
            *self._apart_dicts(),
            *(
                Guard(a.source, "other", b.source)
                for a, b in pairs
                if not (isinstance(a.source, Held) and isinstance(b.source, Held))
            ),
        ]

    def _apart_dicts(self) -> Iterator[Guard]:
        """Likewise, where an object's attributes are also reached as a dict."""
        others = [x for x in self.references if x.kind is dict and not containers.has_changed(self, x)]
        for mapping, owner in product(others, (x for x in self.references if x.kind.__dictoffset__)):
            if mapping in self._written or owner in self._written:
                attributes = Attribute(owner.source, "__dict__")
                if self.example(attributes) is self.example(mapping.source):
                    self.make_live(mapping)
                yield Guard(mapping.source, "other", attributes)

    def assigned_dicts(self) -> list[Source]:
        """Those that get their new entries only as the program ends."""
        owners = (x for x in self.references if x in self._written and (x.kind is dict or x.kind.__dictoffset__))
        return [x.source if x.kind is dict else Attribute(x.source, "__dict__") for x in owners]

    def instantiate(self, kind: type, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        new = self.class_attribute(kind, "__new__")
        if issubclass(kind, tuple) and hasattr(kind, "_fields") and package_of(kind.__new__).startswith("namedtuple"):
            given = dict(zip(kind._fields, args, strict=False))
            defaults = Held(kind.__new__.__defaults__)
            missing = {
                name: Outside(Item(defaults, k - len(kind._fields)))
                for k, name in enumerate(kind._fields)
                if name in getattr(kind, "_field_defaults", ())
            }
            fields = missing | given | kwargs
            if len(args) > len(kind._fields) or given.keys() & kwargs or fields.keys() != set(kind._fields):
                raise Unsupported("it raises TypeError")
            return tuple.__new__(kind, [fields[name] for name in kind._fields])
        if kind is SimpleNamespace and not args:
            made = Made(kind)
            self.state.values.update({(made, name): value for name, value in ({".made": None} | kwargs).items()})
            return made
        is_plain = (
            type(kind) in (type, abc.ABCMeta)
            and new == Held(vars(object)["__new__"])
            and not getattr(kind, "__abstractmethods__", ())
        )
        if not is_plain or self.class_attribute(kind, "__del__") is not None:
            raise Unsupported(f"it calls {kind.__name__}")
        self.state.values[made := Made(kind), ".made"] = None
        initializer = self.special(made, "__init__")
        if initializer and type(initializer.function) is not Function:
            raise Unsupported(f"it calls {kind.__name__}")
        if (initializer is None and (args or kwargs)) or (
            initializer and self.call_value(initializer, args, kwargs) is not None
        ):
            raise Unsupported("it raises TypeError")
        return made

    @property
    def site(self) -> str:
        """For a list that the present line makes, other than by writing it out."""
        return repr(self.place[0])

    def container(self, kind: type, content: Sequence[Any], site: Any = None) -> Made:
        """A list of these items, or a dict of these pairs."""
        if site is not None and rows.is_wanted(self, site):
            return rows.new(self, site, content)
        self.state.values[made := Made(kind, site), None] = tuple(content)
        return made

    def change(self, container: Any, content: Sequence[Any]) -> None:
        if type(container) is not Made:
            raise Unsupported(f"it changes {name_of(container)} from outside")
        if container in self.frozen:
            raise Unsupported(f"it changes {name_of(container)} in a loop or a branch")
        if container.site is not None and self.depth:
            rows.learn(self, container.site, content)
        self.state.values[container, None] = tuple(content)

    def is_container(self, value: Any) -> bool:
        return isinstance(value := self.resolved(value), tuple) or type(value) in (Made, Reference)

    def is_real_list(self, value: Any) -> bool:
        return self.is_a(value, list) and (type(value) is Reference or value in self.frozen)

    def rows_of(self, sequence: Any, is_needed: bool = False) -> rows.Rows | None:
        """The rows of bytes, of a text or of a list, if it has them. A list gets them if they are needed."""
        if is_needed and type(sequence) is Made and sequence.kind is list and sequence not in self.frozen:
            rows.want(self, sequence)
        return rows.of(self, sequence)

    def append(self, sequence: Reference | Made, value: Any) -> None:
        """To a real list."""
        if type(sequence) is Reference:
            self.use_container(sequence, changes=True)
        if type(sequence) is Reference and self.iterated:
            containers.require_resizable(self, sequence)
        self.effect(list.append, sequence, value)

    def effect(self, function: Callable[..., None], owner: Reference | Made, *values: Any) -> None:
        """A call that changes an object from outside, at once."""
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
        """Those of a tuple, a list or a dict, or None for anything else."""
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
        """A value that has to be the same at every call of this program."""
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
        """A dict's item, or UNBOUND."""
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
