"""Graphs as bytes for other processes, which have taut but compile for their own processors."""

import importlib
import io
import pickle
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from taut.errors import import_extra
from taut.graph import Node, Operation
from taut.graph.elementwise import ufunc_operation

Address = tuple[str, str, str | None]  # a module, a name in it, and a key if that is a table


def pack(order: Sequence[Node], value: Any) -> bytes:
    """`value`, whose nodes are in `order`. They are written first, operands before users, so that nothing recurses."""
    addresses = _addresses()

    class Packer(import_extra("cloudpickle", "dask").Pickler):  # type: ignore[misc]
        def reducer_override(self, item: Any) -> Any:
            if type(item) is Node:
                return Node, (item.op, item.args, item.attrs, item.shape, item.dtype, item.location, item.weak)
            if isinstance(item, Operation) and item in addresses:  # these are known by their identity
                return _operation_at, addresses[item]
            if isinstance(item, Operation) and isinstance(item.reference, np.ufunc):
                return (
                    (ufunc_operation, (item.reference,)) if item is ufunc_operation(item.reference) else NotImplemented
                )
            return super().reducer_override(item)

    buffer = io.BytesIO()
    Packer(buffer).dump((list(order), value))
    return buffer.getvalue()


def unpack(packed: bytes) -> Any:
    return pickle.loads(packed)[1]


def _addresses() -> dict[Operation, Address]:
    found: dict[Operation, Address] = {}
    for module in sorted(name for name in list(sys.modules) if name.startswith(("taut.graph.", "taut.functions."))):
        for name, value in vars(sys.modules[module]).items():
            for key, item in list(value.items()) if type(value) is dict else [(None, value)]:
                if isinstance(item, Operation) and (key is None or type(key) is str):
                    found.setdefault(item, (module, name, key))
    return found


def _operation_at(module: str, name: str, key: str | None) -> Any:
    value = getattr(importlib.import_module(module), name)
    return value if key is None else value[key]
