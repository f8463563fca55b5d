"""An open file of any format: what it holds is known, and values are read when they are asked for."""

import importlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self

from taut.dtypes import Array
from taut.errors import FormatError
from taut.formats.cf import dimensions_of
from taut.formats.handles import Handle, Path
from taut.formats.layout import Layout, check_size
from taut.formats.members import Member, placed, read_all
from taut.formats.positioned import PositionedFile, Read
from taut.formats.records import Contents, Header, split

BLOCK_VALUES = 1 << 18

_DIGITS = re.compile(r"([0-9]+)")


def blocks_of(array: Array) -> Iterator[Array]:
    flat = array.ravel()
    return (flat[start : start + BLOCK_VALUES] for start in range(0, flat.size, BLOCK_VALUES))


def natural_key(name: str) -> list[Any]:
    """Sorts layer.2 before layer.10. The text between the numbers is at the even places."""
    parts = _DIGITS.split(name)
    return [(len(digits := part.lstrip("0")), digits) if at % 2 else part for at, part in enumerate(parts)]


class Source:
    """`members` has the values of each of the contents' headers, and `handles` their files, its own first."""

    path = location = ""  # as the user gave it, and from the root
    summary: Mapping[str, Any] | None = None  # of the graph, if the file is a model that is not kept in memory

    def __init__(self, contents: Contents, members: Mapping[str, Member], handles: Sequence[Handle[Any]] = ()) -> None:
        self.contents, self.members, self.handles = contents, members, handles

    def arrays(self, names: Sequence[str]) -> list[Array]:
        """These tensors' values, as they are stored."""
        return read_all([self.members[name] for name in names], [self.contents.headers[name] for name in names])

    def coordinate(self, name: str, dimension: str) -> tuple[Header, Member] | None:
        """The variable that labels one of a tensor's dimensions. It has that name, in its group or one above."""
        groups = name.split("/")
        for depth in reversed(range(len(groups))):
            header = self.contents.headers.get(path := "/".join([*groups[:depth], dimension]))
            if header is not None and dimensions_of(header) == (dimension,):
                return header, self.members[path]
        return None

    def close(self) -> None:
        for handle in self.handles:
            handle.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Listing:
    """Gathers a file's tensors one by one, so that one which cannot be read does not keep the others from it."""

    def __init__(self) -> None:
        self.headers: dict[str, Header] = {}
        self.members: dict[str, Member] = {}
        self.unreadable: dict[str, str] = {}
        self.groups: dict[str, Mapping[str, Any]] = {}

    def add(self, name: str, describe: Callable[..., tuple[Header, Member]], *arguments: Any) -> None:
        """`describe` takes the name and the arguments, and raises a FormatError for a tensor that cannot be read."""
        if name in self.headers or name in self.unreadable:
            raise FormatError(f"the name {name!r:.200} appears twice")
        try:
            self.headers[name], self.members[name] = describe(name, *arguments)
        except FormatError as error:
            self.unreadable[name] = str(error)

    def contents(self, metadata: Mapping[str, Any]) -> Contents:
        return Contents(self.headers, False, metadata, self.unreadable, self.groups)


@contextmanager
def library_errors(problem: str) -> Iterator[None]:
    """Another library may raise anything for a file that it cannot read."""
    try:
        yield
    except (FormatError, MemoryError, ImportError, FileNotFoundError, PermissionError):
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:300] or type(error).__name__
        raise FormatError(f"{problem}: {cause}") from error


def open_laid_out(read_layout: Callable[[Read], Layout], path: Path) -> Source:
    """A .npy or .safetensors file."""
    file = PositionedFile(path)
    contents, entries, _ = check_size(read_layout(file.reader()), file.size)
    return Source(contents, {name: placed(file, entry) for name, entry in entries.items()}, [file])


class ModelFile(Source):
    """A .tflite file's tensors that have values."""

    def __init__(self, path: Path) -> None:
        # Models are a layer above this one, so they are reached by name.
        self.model = importlib.import_module("taut.tflite").Model(path)
        super().__init__(*split(self.model.to_tensors()))
