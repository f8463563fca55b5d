"""TFLite's element types."""

from enum import IntEnum
from functools import cached_property

from taut.dtypes import DType, as_dtype


class TensorType(IntEnum):
    """Named and numbered as in TFLite's C API. Files number them differently."""

    NoType = 0
    Float32 = 1
    Int32 = 2
    UInt8 = 3
    Int64 = 4
    String = 5
    Bool = 6
    Int16 = 7
    Complex64 = 8
    Int8 = 9
    Float16 = 10
    Float64 = 11
    Complex128 = 12
    UInt64 = 13
    Resource = 14
    Variant = 15
    UInt32 = 16
    UInt16 = 17
    Int4 = 18
    BFloat16 = 19
    Int2 = 20
    UInt4 = 21
    Float8E4M3FN = 22
    Float8E5M2 = 23

    def __str__(self) -> str:
        return self.name

    @cached_property
    def dtype(self) -> DType | None:
        """None for the opaque types. Strings are `bytes` objects."""
        if self in (TensorType.NoType, TensorType.Resource, TensorType.Variant):
            return None
        return as_dtype("object" if self is TensorType.String else self.name.lower().replace("float8", "float8_"))

    @cached_property
    def bits(self) -> int:
        """The size of one stored element, or 0 where that is not fixed."""
        if self.dtype is None or self is TensorType.String:
            return 0
        return {TensorType.Int4: 4, TensorType.UInt4: 4, TensorType.Int2: 2}.get(self, 8 * self.dtype.itemsize)

    @cached_property
    def is_plain(self) -> bool:
        """Whether any stored bytes are valid values as NumPy has them."""
        return self.bits >= 8 and self is not TensorType.Bool

    @cached_property
    def is_integer(self) -> bool:
        return "Int" in self.name


BY_FILE_NUMBER = tuple(map(TensorType, (1, 10, *range(2, 10), *range(11, 24), *[0] * 233)))  # one for each byte
