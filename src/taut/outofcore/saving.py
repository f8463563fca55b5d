"""`taut.save`."""

import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

from taut import formats, graph
from taut.errors import ExpressionError, FormatError
from taut.formats import zarr_drafts
from taut.formats.atomic import durably, replacing
from taut.formats.cf import dimensions_of
from taut.formats.expectation import Expectation
from taut.formats.files import FORMATS, check_target, extension_of, saver_for
from taut.formats.handles import Path
from taut.formats.history import LOADED, OPENED
from taut.formats.json.documents import Dialect
from taut.formats.layout import Layout
from taut.formats.positioned import write_at
from taut.formats.records import Contents, Header, located, split, split_one
from taut.formats.source import Source
from taut.formats.zarr import ZarrFolder
from taut.graph import Node
from taut.outofcore import editing
from taut.outofcore.budget import Amount, budget_of, get_memory
from taut.outofcore.dimensions import labelled
from taut.outofcore.evaluation import blocks
from taut.outofcore.opening import Exprs, open_within
from taut.outofcore.origins import ORIGINS, origins_of, tensor_node
from taut.outofcore.planning import plan
from taut.outofcore.preparing import prepare
from taut.outofcore.running import run
from taut.outofcore.sinks import RawSink, ZarrSink
from taut.outofcore.targets import Copy, Streamed
from taut.runtime.devices import on_host
from taut.tensors import Arithmetic, Expr
from taut.tensors.evaluation import Dependencies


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
    expressions = [item.node for item in items if isinstance(item, Expr)]
    _refuse_to_drop(path, value, expressions)
    if not (asks_for_blocks or Dependencies(expressions).source or origins_of(expressions)):
        formats.save(path, value, dialect=dialect)
        return
    output = Output(path, dialect, "save")
    with located("error in save"):
        contents, nodes = split(value, _header_and_node)
    if (dependencies := Dependencies(list(nodes.values()))).assignments:
        dependencies.settle()
        raise ExpressionError("error in save: an assignment cannot be streamed: evaluate it first")
    origins, budget = origins_of(nodes.values()).values(), budget_of(memory, "save")
    if (earlier := output.base_among(origin.source for origin in origins)) is None:
        output.write(contents, nodes, budget, client, finite=finite)
        return
    # The file may have been saved to since it was opened, and what it holds now is what has to be kept.
    with open_within(earlier.location, Expectation("save", None, None), max(budget, get_memory())) as base:
        with output.where:
            read = {origin.name for origin in origins if editing.base_among(path, [origin.source])}
            contents, nodes = _onto(base, read, contents, nodes, value)
        output.write(contents, nodes, budget, client, finite=finite, base=base)


def _refuse_to_drop(path: Path, value: Any, expressions: list[Node]) -> None:
    """Guards a file that the value may have been computed from, where no lazy tensor says which part to replace.

    A mapping of loaded tensors is how a file is pruned, so after `load` only a lone result is in doubt.
    """
    is_lone, was_opened, was_loaded = not isinstance(value, Mapping), OPENED.holds(path), LOADED.holds(path)
    if not (was_opened or (was_loaded and is_lone)):
        return
    with located(f"error in save: {os.fspath(path)}"):
        if editing.base_among(path, (origin.source for origin in origins_of(expressions).values())):
            return
    names = []
    with suppress(FormatError), open_within(path, Expectation("save", None, None), sys.maxsize) as present:
        names = [*present.contents.headers, *present.contents.unreadable]
    read = {getattr(value, "name", None), *(x.attrs.get("name") for x in graph.topological(expressions) if not x.args)}
    if not is_lone:
        lost = [name for name in names if name not in value and name not in _deleted(value, path)]
    else:
        is_from_file = isinstance(value, Arithmetic) and not read.isdisjoint(names)
        lost = sorted(names, key=lambda name: name not in read)[1:] if was_opened or is_from_file else []
    if lost:
        remedy = "put the result in the dict of its tensors and save that, or remove the file first"
        problem = f"{os.fspath(path)} was read as a source, and {lost[-1]!r:.200} would be lost"
        raise FormatError(f"error in save: {problem}: {remedy}")


def _deleted(value: Any, path: Path) -> set[str]:
    """The file's tensors that were taken out of the dict which `open` gave for it."""
    return set(value.names) - value.keys() if _is_own(value, path) else set()


def _is_own(value: Any, path: Path) -> bool:
    return isinstance(value, Exprs) and os.path.exists(value.location) and os.path.samefile(value.location, path)


def _header_and_node(value: Any) -> tuple[Header, Node]:
    if isinstance(value, Expr) and value.device == "cpu":
        origin = ORIGINS.get(value.node)
        return Header(value.schema, None, origin.header.metadata if origin else {}), value.node
    header, array = split_one(value)
    return header, graph.data(on_host(array), name=header.name)


def _onto(
    base: Source, read: set[str], contents: Contents, nodes: dict[str, Node], value: Any
) -> tuple[Contents, dict[str, Node]]:
    """A lone result replaces the tensor that it was computed from. A mapping is all that the file is to hold."""
    if contents.lone:
        name, [header], [node] = editing.sole_name(base, read), contents.headers.values(), nodes.values()
        return editing.edited(base, {name: header}, {name: node}), {name: node}
    origins = [ORIGINS[node] for node in nodes.values() if node in ORIGINS]
    renamed = {origin.name for origin in origins if editing.base_among(base.location, [origin.source])}
    is_own, known = _is_own(value, base.location), {*nodes, *renamed, *_deleted(value, base.location)}
    if lost := [name for name in base.contents.headers if name not in known]:
        remedy = "save the dict that open gave, after changing or deleting its items"
        raise FormatError(f"it is also an input, and its tensor {lost[0]!r:.200} would be lost: {remedy}")
    headers, changed = dict(contents.headers), dict(nodes)
    for name, node in nodes.items():
        origin = ORIGINS.get(node)
        if origin and not origin.is_converted and (origin.source.location, origin.name) == (base.location, name):
            # What is saved as it was opened stays as it is stored, and so keeps its quantization or its packing.
            headers[name] = origin.source.contents.headers[name]
            changed[name] = tensor_node(origin.source, name, "save", raw=True)
            if isinstance(base, ZarrFolder) and name in base.members:
                del changed[name]
    edited = editing.edited(base, headers, changed, keeps_others=False)._replace(lone=False)
    return edited._replace(metadata=contents.metadata, unreadable={}) if is_own else edited, changed


class Output:
    """A file to be written. A wrong name is refused when this is made."""

    def __init__(self, path: Path, dialect: str | None, operation: str) -> None:
        self.path, self._operation, self.is_zarr = path, operation, extension_of(path) == ".zarr"
        self.where = located(f"error in {operation}: {os.fspath(path)}")
        with self.where:
            check_target(path, dialect)
        if not self.is_zarr:
            self._write_in_order = saver_for(path, dialect, operation)

    def base_among(self, sources: Iterable[Source]) -> Source | None:
        """The one of the inputs that this file is."""
        with self.where:
            return editing.base_among(self.path, sources)

    def write(
        self, contents: Contents, nodes: Mapping[str, Node], budget: int, client: Any = None, *, finite: bool = False,
        base: Source | None = None,
    ) -> None:  # fmt: skip
        """Tensors without a node are kept from `base`. What does not fit is refused before the file is begun."""
        roots = self._prepared(nodes, finite, budget)
        with durably(base is not None):
            if self.is_zarr:
                self._write_zarr(contents, nodes, roots, budget, client, base)
            else:
                self._write_file(contents, roots, budget, client, base)

    def _write_file(
        self, contents: Contents, roots: dict[str, Node], budget: int, client: Any, base: Source | None
    ) -> None:
        is_pipe = os.path.exists(self.path) and not os.path.isfile(self.path)
        planner = FORMATS[extension_of(self.path)].plan
        with self.where:
            roots |= self._prepared(editing.kept_nodes(base, contents, roots) if base else {}, False, budget)
            planned = planner(contents) if planner and not is_pipe else None
        if planned is None or any(entry.in_nibbles for entry in planned[1].entries.values()):
            self._write_streams(contents, roots, budget, client)
        else:
            self._write_laid_out(*planned, roots, budget, client)

    def _prepared(self, nodes: Mapping[str, Node], finite: bool, budget: int) -> dict[str, Node]:
        roots = prepare(*Dependencies(list(nodes.values())).fed({}, self._operation), finite, budget)
        return dict(zip(nodes, roots, strict=True))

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
        self, prefix: bytes, layout: Layout, roots: Mapping[str, Node], budget: int, client: Any
    ) -> None:
        sinks = {name: RawSink(entry) for name, entry in layout.entries.items()}
        stages = plan([Copy(roots[name], sink) for name, sink in sinks.items()], budget, self._operation)
        with replacing(self.path, layout.size) as file:
            for sink in sinks.values():
                sink.descriptor = file.fileno()
            run(stages, client, self._operation)
            write_at(file.fileno(), 0, memoryview(prefix))  # last, so that no reader takes what a kill leaves

    def _write_zarr(
        self, contents: Contents, nodes: Mapping[str, Node], roots: Mapping[str, Node], budget: int, client: Any,
        base: Source | None,
    ) -> None:  # fmt: skip
        assert base is None or isinstance(base, ZarrFolder)
        contents, written = labelled(contents, nodes, os.fspath(self.path), base)
        prepared = {nodes[name]: root for name, root in roots.items()}
        roots = {name: prepared.get(node, node) for name, node in written.items()}
        # xarray opens only groups, so that is where a lone tensor with dimensions goes, unless it came as an array.
        sources = [base] if base else [origin.source for origin in origins_of(nodes.values()).values()]
        is_array = sources and all(isinstance(source, ZarrFolder) and not source.is_in_dataset for source in sources)
        is_labelled = any(dimensions_of(header) is not None for header in contents.headers.values())
        in_group = not contents.lone or (base.is_group if base else is_labelled and not is_array)
        if not in_group:
            roots = dict(islice(roots.items(), 1))
        with self.where:
            zarr_drafts.check_writable(self.path, contents, roots, in_group)
        sinks = {name: ZarrSink(root.dtype) for name, root in roots.items()}
        stages = plan([Copy(roots[name], sink) for name, sink in sinks.items()], budget, self._operation)
        with zarr_drafts.drafting(self.path, contents, in_group, base) as draft:
            for name, sink in sinks.items():
                sink.create = partial(draft.create, name)
            run(stages, client, self._operation)
