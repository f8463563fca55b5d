"""`taut.save`."""

import os
from collections.abc import Mapping
from functools import partial
from typing import Any

from taut import formats, graph
from taut.errors import ExpressionError
from taut.formats import zarr
from taut.formats.atomic import Path, replacing
from taut.formats.files import FORMATS, check_dialect, extension_of, saver_for
from taut.formats.json.documents import Dialect
from taut.formats.layout import Planner
from taut.formats.records import Contents, Header, located, split, split_one
from taut.graph import Node
from taut.outofcore.budget import Amount, budget_of
from taut.outofcore.evaluation import blocks
from taut.outofcore.planning import plan
from taut.outofcore.preparing import prepare
from taut.outofcore.running import run
from taut.outofcore.sinks import RawSink, ZarrSink
from taut.outofcore.targets import Copy, Streamed
from taut.runtime.devices import on_host
from taut.tensors import Expr
from taut.tensors.evaluation import Survey


def save(
    path: Path,
    value: Any,
    *,
    dialect: Dialect | None = None,
    finite: bool = False,
    memory: Amount | None = None,
    client: Any = None,
) -> None:
    """Write a tensor, an array, an expression or a mapping of them. The file is replaced whole or not at all.

    An expression over lazy tensors is computed block by block within `memory`, by the workers of a Dask `client` if
    there is one. With `finite=True`, a NaN or an infinity in the values raises NonFiniteError.
    """
    items = value.values() if isinstance(value, Mapping) else [value]
    asks_for_blocks = finite or memory is not None or client is not None or extension_of(path) == ".zarr"
    if not (asks_for_blocks or any(isinstance(item, Expr) and Survey([item.node]).source for item in items)):
        formats.save(path, value, dialect=dialect)
        return
    output = Output(path, dialect, "save")
    with located("error in save"):
        contents, nodes = split(value, _header_and_node)
    survey, budget = Survey(list(nodes.values())), budget_of(memory, "save")
    if survey.assignments:
        survey.settle()
        raise ExpressionError("error in save: an assignment cannot be streamed: evaluate it first")
    roots = prepare(*survey.fed({}, "save"), finite, budget)
    output.write(contents, dict(zip(nodes, roots, strict=True)), budget, client)


def _header_and_node(value: Any) -> tuple[Header, Node]:
    if isinstance(value, Expr) and value.device == "cpu":
        return Header(value.schema), value.node
    header, array = split_one(value)
    return header, graph.data(on_host(array), name=header.name)


class Output:
    """A file to be written. A wrong name is refused when this is made."""

    def __init__(self, path: Path, dialect: str | None, operation: str) -> None:
        self._path, self._operation, self._extension = path, operation, extension_of(path)
        self._where = located(f"error in {operation}: {os.fspath(path)}")
        with self._where:
            check_dialect(path, dialect)
        if self._extension != ".zarr":
            self._write_in_order = saver_for(path, dialect, operation)

    def write(self, contents: Contents, roots: Mapping[str, Node], budget: int, client: Any = None) -> None:
        """`roots` are prepared. Whatever is refused is refused before the file is begun."""
        is_pipe = os.path.exists(self._path) and not os.path.isfile(self._path)
        if self._extension == ".zarr":
            self._write_zarr(contents, roots, budget, client)
        elif (planner := FORMATS[self._extension].plan) and not is_pipe:
            self._write_laid_out(planner, contents, roots, budget, client)
        else:
            self._write_streams(contents, roots, budget, client)

    def _write_streams(self, contents: Contents, roots: Mapping[str, Node], budget: int, client: Any) -> None:
        streams = {
            name: blocks(Streamed([root], in_order=True), budget, self._operation, client, shows_progress=True)
            for name, root in roots.items()
        }
        try:
            self._write_in_order(contents, lambda name: (block for (block,) in streams[name]))
        finally:
            for stream in streams.values():
                stream.close()

    def _write_laid_out(
        self, planner: Planner, contents: Contents, roots: Mapping[str, Node], budget: int, client: Any
    ) -> None:
        with self._where:
            prefix, layout = planner(contents)
        sinks = {name: RawSink(entry) for name, entry in layout.entries.items()}
        stages = plan([Copy(roots[name], sink) for name, sink in sinks.items()], budget, self._operation)
        with replacing(self._path, layout.size) as file:
            for sink in sinks.values():
                sink.descriptor = file.fileno()
            run(stages, client, self._operation)
            file.write(prefix)  # last, so that what a killed process leaves is not a file of this format

    def _write_zarr(self, contents: Contents, roots: Mapping[str, Node], budget: int, client: Any) -> None:
        with self._where:
            zarr.check_writable(self._path, contents)
        sinks = {name: ZarrSink(root.dtype) for name, root in roots.items()}
        stages = plan([Copy(roots[name], sink) for name, sink in sinks.items()], budget, self._operation)
        with zarr.drafting(self._path, contents) as draft:
            for name, sink in sinks.items():
                sink.create = partial(draft.create, name)
            run(stages, client, self._operation)
