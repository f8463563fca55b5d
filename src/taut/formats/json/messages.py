"""The Open Inference Protocol's messages: requests, responses, and what a server says of a model."""

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

from taut.errors import FormatError
from taut.formats.encoder import Piece
from taut.formats.json import oip
from taut.formats.json.text import dump, member, plain
from taut.formats.records import Tensors, located, split
from taut.schema import Schema

Role: TypeAlias = Literal["inputs", "outputs"]

ROLES: tuple[Role, ...] = ("inputs", "outputs")


class Message(Tensors):
    """The tensors of a request or a response. Its `metadata` is the message's parameters.

    `outputs` has the parameters of each output that a request asks for, by name, and is empty if it wants them all.
    `fields` has the other members, such as `model_name`.
    """

    def __init__(self, tensors: Tensors, document: dict[str, Any]) -> None:
        super().__init__(tensors)
        self.metadata = tensors.metadata
        self.fields = {key: plain(value) for key, value in document.items() if key not in (*ROLES, "parameters")}
        self.id: str | None = self.fields.get("id")
        wanted = entries(document, "outputs") if role_of(document) == "inputs" else []
        self.outputs = {name: oip.read_parameters(entry)[0] for name, entry in wanted}

    def wants_binary(self, output: str) -> bool:
        default = self.metadata.get("binary_data_output", False)
        return bool(self.outputs.get(output, {}).get("binary_data", default))


class ModelSchemas(dict[str, Schema]):
    """A model's metadata: the Schemas of its `inputs` and its `outputs`, by name."""

    def __init__(self, document: dict[str, Any]) -> None:
        self.inputs, self.outputs = (_schemas(document, role) for role in ROLES)
        super().__init__(self.outputs | self.inputs)


def role_of(document: Any) -> Role | None:
    """Which member has a message's tensors. A request's "outputs" only says which it wants."""
    if type(document) is dict and not document.keys() & {"shape", "tensors"}:
        for role in ROLES:
            if type(listed := document.get(role)) is list and (not listed or type(listed[0]) is dict):
                return role
    return None


def entries(document: dict[str, Any], role: Role) -> list[tuple[str, dict[str, Any]]]:
    listed = [] if document.get(role) is None else member(document, role, list)
    if not all(type(entry) is dict and type(entry.get("name")) is str for entry in listed):
        raise FormatError(f'each of the "{role}" must be an object with a "name"')
    return [(entry["name"], entry) for entry in listed]


def describes_model(document: Any) -> bool:
    """A request that only lacks its data must stay an error, so metadata needs a mark that no request has."""
    if role_of(document) is None:
        return False
    listed = [entry for role in ROLES if type(document.get(role)) is list for entry in document[role]]
    if not all(map(oip.is_description, listed)):
        return False
    has_open_axes = any(type(entry["shape"]) is list and -1 in entry["shape"] for entry in listed)
    return has_open_axes or "platform" in document or "name" in document


def _schemas(document: dict[str, Any], role: Role) -> dict[str, Schema]:
    schemas = {}
    for name, entry in entries(document, role):
        with located("tensor", name):
            schemas[name] = oip.read_schema(entry, f"{name}_")
    return schemas


def to_oip(
    tensors: Any, role: Role | None = None, *, binary: bool | None = None, request: Message | None = None, **fields: Any
) -> tuple[bytes, int]:
    """The body of an inference request or response, and its Inference-Header-Content-Length.

    Values go in the binary extension, or with `binary=False` in plain JSON. The response to a `request` has its id, and
    the outputs that it wants in the form that it wants. `fields` are the message's other members, such as `model_name`.
    """
    with located("error in to_oip"):
        role = role or ("inputs" if request is None else "outputs")
        if role not in ROLES:
            raise FormatError(f'the role is "inputs" or "outputs", not {role!r:.80}')
        contents, arrays = split(tensors)
        listed: list[Piece] = []
        attached: list[Piece] = []
        for name in _wanted(contents.headers, request):
            header = contents.headers[name]
            if (request is None or request.wants_binary(name)) if binary is None else binary:
                attached.append(oip.binary_data(header, arrays[name]))
                listed.append(dump(oip.describe(header, len(attached[-1]))))
            else:
                listed.append(b"".join(oip.encoder(header).whole([arrays[name]])))
        if request is not None and request.id is not None:
            fields = {"id": request.id} | fields
        if contents.metadata:
            fields["parameters"] = oip.as_parameters(contents.metadata) | (fields.get("parameters") or {})
        fields.pop(role, None)
        text = b"%b%b]}" % (dump(fields | {role: []}).removesuffix(b"]}"), b",".join(listed))
        return b"".join([text, *attached]), len(text)


def _wanted(available: Mapping[str, Any], request: Message | None) -> list[str]:
    names = list(available if request is None else request.outputs or available)
    if missing := [name for name in names if name not in available]:
        raise FormatError(f"the request wants the output {missing[0]!r:.80}, but there are {list(available)!r:.200}")
    return names
