"""Attributes, descriptors and classes. Guards read dicts and slots, and so never run the user's code."""

from __future__ import annotations

import abc
import inspect
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import Enum, EnumMeta
from functools import partial
from itertools import product
from types import CellType, FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from taut.frontend import containers, numbers
from taut.frontend.definition import package_of
from taut.frontend.flow import Flow
from taut.frontend.inputs import class_dict
from taut.frontend.values import (
    UNBOUND,
    UNKNOWN,
    Deferred,
    Function,
    Inner,
    Made,
    Method,
    Outside,
    Reference,
    Super,
    is_constant,
    is_plain_named_tuple,
    is_written_in_python,
    name_of,
    refuse,
    type_of,
)
from taut.functions import Raises, Unsupported
from taut.runtime.routes import MISSING, Attribute, Guard, Held, Item, Source

_PLAIN_BASES = (object, SimpleNamespace, partial, CellType, dict)  # they get and set attributes in the usual way
_CONSTANT_MODULES = ("numpy", "math", "cmath", "scipy")


def _is_enums(member: Enum, name: str) -> bool:
    """Tells whether a member's class has left this attribute as `Enum` defines it."""
    return inspect.getattr_static(member, name) is vars(Enum)[name]


def _named_tuple(kind: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    given = dict(zip(kind._fields, args, strict=False))
    defaults = Held(kind.__new__.__defaults__)
    missing = {
        name: Outside(Item(defaults, k - len(kind._fields)))
        for k, name in enumerate(kind._fields)
        if name in getattr(kind, "_field_defaults", ())
    }
    fields = missing | given | kwargs
    if len(args) > len(kind._fields) or given.keys() & kwargs or fields.keys() != set(kind._fields):
        raise Raises("TypeError")
    return tuple.__new__(kind, [fields[name] for name in kind._fields])


class Attributes(Flow):
    """The layer that finds and assigns attributes as CPython does, and makes instances of the user's classes."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._added: dict[Reference, dict[Any, bool]] = {}  # new keys, and whether a branch adds each
        self._claims: dict[Reference, Reference] = {}
        self._written: set[Reference] = set()

    def call_value(self, callee: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def call_prelude(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any] = {}) -> Any:
        """Reads a call of one of taut's own functions, which stand for functions in C."""
        defaults = function.__defaults__ or (), tuple((function.__kwdefaults__ or {}).items())
        return self.call_value(Function(function.__code__, function.__globals__, None, (), *defaults), args, {**kwargs})

    def known(self, value: Any) -> Any:
        """Resolves a value that is about to be looked at, and refuses one that CPython has yet to compute."""
        value = self.resolved(value)
        if value is UNKNOWN:
            raise Deferred
        return value

    def single(self, value: Any) -> Any:
        """Resolves a value as `known` does, and narrows a choice to one option."""
        return self.known(numbers.narrowed(self, self.known(value)))

    def bound(self, value: Any, name: str) -> Any:
        """Returns the value of a variable or an attribute that must be there."""
        value = numbers.narrowed(self, value, lambda option: option is not UNBOUND)
        if value is UNBOUND:
            raise Unsupported(f"`{name}` is not defined")
        return value

    def class_attribute(self, kind: type, name: str, after: type | None = None) -> Any:
        """Returns the source of what a name finds in a class before any descriptor has run, or None."""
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
        """Returns a special method that the user's class defines, bound to the value, or None."""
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
        """Returns an attribute of anything but an array or a scalar, or UNBOUND if there is none."""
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
        if isinstance(owner, (type, Enum)) and is_written_in_python(type(owner)):
            return self._of_class_or_member(owner, name)
        if not is_constant(owner) or type(owner) is FunctionType:
            raise Unsupported(f"it reads `{name}` of {name_of(owner)}")
        value = getattr(owner, name, UNBOUND)
        if type(value) is np.ndarray or type(value) in (list, dict, set):
            raise Unsupported(f"it reads `{name}` of {name_of(owner)}")
        return Method(name, owner) if getattr(value, "__self__", UNBOUND) is owner else value

    def _of_class_or_member(self, owner: type | Enum, name: str) -> Any:
        """A class with a metaclass, or an enum's member, is known by its identity, but its attributes may change."""
        if isinstance(owner, EnumMeta) and name in owner.__members__:
            return owner.__members__[name]
        if name in ("__name__", "__class__") or (isinstance(owner, Enum) and name == "name" and _is_enums(owner, name)):
            return getattr(owner, name)
        name = "_value_" if isinstance(owner, Enum) and name == "value" and _is_enums(owner, name) else name
        stored = inspect.getattr_static(owner, name, MISSING)
        if stored is MISSING or hasattr(type(stored), "__get__"):
            raise Unsupported(f"it reads `{name}` of {name_of(owner)}")
        return self.lookup(Attribute(Held(owner), name))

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
        source = self.class_attribute(kind, "__getattr__")
        method = source and self.example(source)
        if type(owner) is Reference and issubclass(kind, dict) and (method is dict.__getitem__ or method is dict.get):
            self.guard(source, "is", method)
            return self.bound(self.guarded_entry(owner, name), name)
        fallback = self.special(owner, "__getattr__")
        return UNBOUND if fallback is None else self.call_value(fallback, [name], {})

    def guarded_entry(self, mapping: Reference, key: str) -> Any:
        """Returns an item, or UNBOUND, of a dict of another class, which compiled code never changes."""
        self.use_container(mapping, changes=False)
        return self.lookup(Item(mapping.source, key))

    def _through_descriptor(self, source: Source | None, instance: Any, kind: type) -> Any:
        """Returns what a class's attribute gives for an instance, or for the class if there is none."""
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
        """Tells whether assigning an attribute the value that it has changes nothing."""
        if type(owner) not in (Reference, Made) or not self._is_plain(owner.kind, "__setattr__"):
            return False
        return self.class_attribute(owner.kind, name) is None

    def put(self, owner: Any, name: Any, value: Any) -> None:
        """Assigns an entry of the state. An object from outside gets it when the program ends."""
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
        """Notes that one object is changed by way of another, and refuses to change it by way of a third."""
        self._written.add(shared)
        if self._claims.setdefault(shared, owner) is not owner:
            raise Unsupported(f"it changes {name_of(shared)} by way of two objects")

    def all_guards(self) -> list[Guard]:
        """Adds guards that an object which is changed is none of the others."""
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
        """Yields guards that no dict is the `__dict__` of an object, where one of the two is changed."""
        others = [x for x in self.references if issubclass(x.kind, dict) and not containers.has_changed(self, x)]
        for mapping, owner in product(others, (x for x in self.references if x.kind.__dictoffset__)):
            if mapping in self._written or owner in self._written:
                attributes = Attribute(owner.source, "__dict__")
                if self.example(attributes) is self.example(mapping.source):
                    self.make_live(mapping)
                yield Guard(mapping.source, "other", attributes)

    def assigned_dicts(self) -> list[Source]:
        """Returns the dicts that get their new entries only as the program ends."""
        owners = (x for x in self.references if x in self._written and (x.kind is dict or x.kind.__dictoffset__))
        return [x.source if x.kind is dict else Attribute(x.source, "__dict__") for x in owners]

    def instantiate(self, kind: type, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        new = self.class_attribute(kind, "__new__")
        if is_plain_named_tuple(kind) and package_of(kind.__new__).startswith("namedtuple"):
            return _named_tuple(kind, args, kwargs)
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
            raise Raises("TypeError")
        return made
