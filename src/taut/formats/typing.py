"""For type checkers only: the types of what a file gives, which is one tensor or a dict of them, as the file has it.

A union would make every caller assert which. These have the attributes of both, and pass for either.
"""

from collections.abc import Iterator
from typing import Any, overload

from taut.formats.records import Named, Tensors
from taut.tensors import Expr, Tensor


class TensorOrTensors(Tensor, Tensors):  # type: ignore[misc, override]
    values: Any  # a tensor's property, and a dict's method

    @overload  # type: ignore[no-overload-impl]
    def __getitem__(self, key: str) -> Tensor: ...  # type: ignore[overload-overlap]
    @overload
    def __getitem__(self, key: object) -> Expr: ...
    def __iter__(self) -> Iterator[Any]: ...  # type: ignore[empty-body]


class ExprOrExprs(Expr, Named[Expr]):  # type: ignore[misc, override]
    values: Any

    def __iter__(self) -> Iterator[Any]: ...  # type: ignore[empty-body]
