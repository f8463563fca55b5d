"""An open file of any format: what it holds is known, and values are read when they are asked for."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Self

from taut.dtypes import Array
from taut.formats.atomic import Path
from taut.formats.records import Contents, split

BLOCK_VALUES = 1 << 18


def blocks_of(array: Array) -> Iterator[Array]:
    flat = array.ravel()
    return (flat[start : start + BLOCK_VALUES] for start in range(0, flat.size, BLOCK_VALUES))


class Source(ABC):
    contents: Contents

    @abstractmethod
    def arrays(self, names: Sequence[str]) -> list[Array]:
        """These tensors' values."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class InMemory(Source):
    """A file of a format that is read whole."""

    def __init__(self, contents: Contents, arrays: dict[str, Array]) -> None:
        self.contents, self._arrays = contents, arrays

    def arrays(self, names: Sequence[str]) -> list[Array]:
        return [self._arrays[name] for name in names]

    def close(self) -> None:
        self._arrays = {}


class ModelFile(InMemory):
    """A .tflite file's tensors that have values."""

    def __init__(self, path: Path) -> None:
        # Models are a layer above this one, so they are reached by name.
        self.model = importlib.import_module("taut.tflite").Model(path)
        super().__init__(*split(self.model.to_tensors()))
