"""The commands' output files: FILE, or FILE:TENSOR to write one tensor of a file and keep the rest."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from taut.cli.inputs import Input, path_and_tensor
from taut.formats.expectation import Expectation
from taut.formats.records import Contents, Header
from taut.formats.source import Source
from taut.graph import Node
from taut.outofcore import editing
from taut.outofcore.opening import open_within
from taut.outofcore.saving import Output


class Target:
    """A wrong name is refused when this is made. Of a file that is also an input, only what was picked is replaced."""

    def __init__(self, command: str, argument: str, dialect: str | None) -> None:
        path, picked = path_and_tensor(argument)
        self.picked = picked or None
        self.file, self._command = Output(path, dialect, command), command

    def write_one(
        self, header: Header, node: Node, inputs: Sequence[Input], budget: int, client: Any, finite: bool = False
    ) -> None:
        base, name = self.file.base_among(file.source for file in inputs), self.picked
        with ExitStack() as opened:
            if name is None and base is not None:
                with self.file.where:
                    own = (file for file in inputs if editing.base_among(self.file.path, [file.source]))
                    name = editing.sole_name(base, (file.names[0] for file in own))
            elif name is not None and base is None and os.path.exists(self.file.path):
                base = opened.enter_context(open_within(self.file.path, Expectation(self._command, None, None), budget))
            contents = Contents.of_one(header) if name is None else Contents({name: header._replace(name=name)})
            self.write(contents, dict.fromkeys(contents.headers, node), base, budget, client, finite)

    def write(
        self, contents: Contents, nodes: Mapping[str, Node], base: Source | None, budget: int, client: Any,
        finite: bool = False,
    ) -> None:  # fmt: skip
        if base is not None:
            with self.file.where:
                contents = editing.edited(base, contents.headers, nodes)
        self.file.write(contents, nodes, budget, client, finite=finite, base=base)
