"""`taut.evaluate`. The first call of each kind is answered here, and leaves a route that answers the next natively."""

import inspect
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any, Protocol, TypeAlias, overload
from weakref import WeakKeyDictionary

import numpy as np

from taut import graph
from taut.dtypes import Array
from taut.errors import DTypeError, ExpressionError
from taut.execution import CompiledGraph, LabelCache
from taut.formula import syntax
from taut.formula.building import build
from taut.formula.scalars import NUMBERS, Scalars, Steps, fits_input, replay
from taut.functions import result_into
from taut.graph import Node
from taut.graph.walk import exact
from taut.runtime.caches import make_room
from taut.runtime.devices import CPU, borrowed_from_gpu, device_of, is_on_gpu
from taut.runtime.dispatcher import Dispatcher
from taut.runtime.matching import MISS
from taut.runtime.routes import Argument, Arrangement, Guard, Item, Source, pack_tuple
from taut.runtime.settings import errors_are_quiet
from taut.tensors import Expr, Tensor, adopt, to_node, wrap
from taut.tensors.compiled import array_source

_KEPT_PROGRAMS = 256
_Plain: TypeAlias = Array | np.generic | complex | str | None


_programs = LabelCache(_KEPT_PROGRAMS)
_last_pinned: WeakKeyDictionary[CompiledGraph, Hashable] = WeakKeyDictionary()  # the values of its pinned scalars

# A formula with integer arithmetic on its operands has its routes here. Python does the steps that its text last
# needed, and their results, with the text and the steps, are the first argument.
_after_steps = Dispatcher(lambda *_, **__: MISS)
_steps: dict[str, Steps] = {}
_RESULTS = Argument(0)


def _is_setting(value: Any) -> bool:
    """Whether this is a part of the formula rather than data: a flag, a name, a huge integer or some axes."""
    if type(value) is tuple:
        return len(value) <= 64 and all(type(item) is int for item in value)
    return value is None or type(value) in (bool, int, str, bytes)


def _as_array(name: str, value: Any) -> Array:
    if isinstance(value, Tensor):
        array: Array = to_node(value).attrs["array"]
        return array
    if (on_gpu := borrowed_from_gpu(value, "evaluate")) is not None:
        return on_gpu  # type: ignore[no-any-return]
    if isinstance(value, np.ndarray) and type(value) not in (np.ndarray, np.memmap):
        problem = f"{name} is a {type(value).__name__}, whose meaning would be lost: pass np.asarray({name})"
        raise DTypeError(f"error in evaluate: {problem}")
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise DTypeError(f"error in evaluate: {name} is not an array: {error}") from error
    if array.dtype.hasobject:
        raise DTypeError(f"error in evaluate: {name} is not a number or an array of numbers: got {value!r:.80}")
    return array


class _Call:
    """One call's operands as inputs of a graph, with what a route needs to find them in the next call."""

    def __init__(self, text: str, keywords: Mapping[str, Any], operands: Mapping[str, Any]) -> None:
        self.keywords = keywords
        self.arguments = {name: Argument(position) for position, name in enumerate(keywords, 1)}
        self.text = text
        self.settings: dict[Source, Any] = {}
        self.guards: list[Guard] = []
        self.sources: dict[Node, Source] = {}
        self.arrays: dict[Node, Array] = {}
        self.scalars = Scalars()
        self.is_routable = errors_are_quiet()
        self.gives_tensors = any(isinstance(value, Tensor) or is_on_gpu(value) for value in operands.values())
        self.operands = {name: self._operand(name, value) for name, value in operands.items()}
        if "finite" in keywords:
            self._setting("finite")

    def _setting(self, name: str) -> Any:
        self.settings[self.arguments[name]] = self.keywords[name]
        return self.keywords[name]

    def _operand(self, name: str, value: Any) -> Any:
        source: Source = self.arguments[name]
        if fits_input(value):
            node = self.scalars.input(name, value)
        elif _is_setting(value):
            return self._setting(name)
        else:
            array = _as_array(name, value)
            node = graph.input_node(name, array.shape, array.dtype)
            self.arrays[node] = array
            self.is_routable &= array is value or isinstance(value, Tensor)
            source = array_source(source, value, self.guards)
        self.sources[node] = source
        return node

    def _target(self, out: Array) -> Node:
        """The input that stands for `out`: the operand that is the same array, if there is one."""
        overlapping = [node for node, x in self.arrays.items() if device_of(x) == CPU and np.may_share_memory(x, out)]
        if len(overlapping) == 1 and self.arrays[overlapping[0]] is out:
            self.guards.append(Guard(self.arguments["out"], "same", self.sources[overlapping[0]]))
            return overlapping[0]
        self.is_routable &= not overlapping
        target: Node = self._operand("out", out)
        return target

    def answer(self, formula: syntax.Formula, out: Array | None, finite: bool) -> Any:
        result = build(formula, self.operands, self.scalars)
        outputs, writes = list(result) if isinstance(result, tuple) else [result], {}
        if out is not None:
            target = self._target(out)
            outputs, writes = [], {target: _stored(result, target)}
        elif "out" in self.keywords:
            self._setting("out")
        feeds = self.arrays | self.scalars.values
        sources = {node: self.sources.get(node) or Item(_RESULTS, node.attrs["name"]) for node in feeds}
        pinned = {sources[node]: feeds[node] for node in feeds if node in self.scalars.pinned}
        pinned |= {Item(_RESULTS, name): value for name, value in self.scalars.literals.items()}
        values = list(feeds.values())
        make = partial(CompiledGraph, outputs, list(feeds), values, writes, finite)
        program = _programs.find(self._label(feeds, writes), values, make)
        results = program(*values)
        arrangement = self._arrangement(outputs, isinstance(result, tuple))
        # A scalar that changes at every call would fill the dispatcher with routes that are never taken again.
        is_steady = _last_pinned.get(program) in (None, now_pinned := exact(tuple(pinned.values())))
        _last_pinned[program] = now_pinned
        is_quick = program.specialization.is_direct or self.gives_tensors
        if self.is_routable and is_quick and is_steady:
            dispatcher, identity = self._dispatcher()
            guards = [Guard(source, "equals", value) for source, value in (identity | self.settings | pinned).items()]
            guards += self.guards
            dispatcher.add(program.route(1, tuple(self.keywords), guards, list(sources.values()), arrangement))
        return arrangement.answer(results, [out])

    def _dispatcher(self) -> tuple[Dispatcher, dict[Source, Any]]:
        """Where this call's route belongs, and the values there that identify its formula."""
        if not (steps := tuple(self.scalars.steps)):
            return _routes, {Argument(0): self.text}
        make_room(_steps, _KEPT_PROGRAMS)
        _steps[self.text] = steps
        return _after_steps, {Item(_RESULTS, "text"): self.text, Item(_RESULTS, "steps"): steps}

    def _label(self, feeds: Mapping[Node, Any], writes: Mapping[Node, Node]) -> Hashable:
        settings = exact((*self.settings.values(), *self.scalars.shaping))
        return self.text, tuple(self.keywords), settings, *((node.attrs["name"], node in writes) for node in feeds)

    def _arrangement(self, outputs: Sequence[Node], several: bool) -> Arrangement:
        if self.gives_tensors and (outputs or several):
            return Arrangement(_adopt_each if several else adopt)
        return Arrangement(pack_tuple if several else None, tuple(k for k, node in enumerate(outputs) if not node.ndim))


def _adopt_each(*results: Array) -> tuple[Tensor, ...]:
    return tuple(map(adopt, results))


def _stored(result: Node | tuple[Node, ...], target: Node) -> Node:
    if isinstance(result, tuple):
        raise ExpressionError(f"error in evaluate: out= takes one result, but the formula has {len(result)}")
    return result_into("evaluate, out=", result, target)


def _lazily(formula: syntax.Formula, operands: Mapping[str, Any], out: Array | None, finite: bool) -> Any:
    if out is not None or finite:
        problem = "a formula on an Expr is lazy, so it takes no out= or finite=: use .eval(finite=True) on the result"
        raise ExpressionError(f"error in evaluate: {problem}")
    nodes = {
        name: value if type(value) in NUMBERS or _is_setting(value) else to_node(value)
        for name, value in operands.items()
    }
    result = build(formula, nodes, Scalars())
    return tuple(map(wrap, result)) if isinstance(result, tuple) else wrap(result)


def _by_steps(text: Any, keywords: dict[str, Any]) -> Any:
    steps = _steps.get(text) if type(text) is str else None
    if steps is None or (results := replay(steps, keywords)) is None:
        return MISS
    results.update(text=text, steps=steps)
    return _after_steps(results, **keywords)


def _first_call(*positional: Any, **keywords: Any) -> Any:
    """The value of a formula, such as "d = x - mean(x, axis=0); d / std(x, axis=0)", computed as fused kernels.

    Operands are given by keyword. Arrays give an array, Tensors a Tensor, and Exprs a lazy Expr. `out` is an array to
    write the result to, and may be or overlap an operand. With `finite=True`, a NaN or an infinity in the result
    raises NonFiniteError, which points at the operation that made it.
    """
    if len(positional) != 1:
        raise ExpressionError('error in evaluate: it takes a formula, and operands by name: evaluate("x + 1", x=array)')
    if (answer := _by_steps(positional[0], keywords)) is not MISS:
        return answer
    formula, out, finite = syntax.read(positional[0]), keywords.get("out"), bool(keywords.get("finite"))
    if out is not None and not (isinstance(out, np.ndarray) and out.flags.writeable):
        raise DTypeError(f"error in evaluate: out= must be a writable NumPy array, not {out!r:.80}")
    given = {name: value for name, value in keywords.items() if name not in ("out", "finite")}
    syntax.require_operands(formula, given)
    operands = {name: given[name] for name in formula.names if name in given}
    if any(isinstance(value, Expr) for value in operands.values()):
        return _lazily(formula, operands, out, finite)
    return _Call(positional[0], keywords, operands).answer(formula, out, finite)


def _declared(text: str, /, *, out: Array | None = None, finite: bool = False, **operands: Any) -> Any:
    """The signature that users see. A route needs the keywords in the call's own order."""


class _Evaluate(Protocol):
    """Type checkers see this. Several results come as a tuple, which unpacks as these types do."""

    @overload
    def __call__(self, text: str, /, *, finite: bool = False, **operands: _Plain) -> Array: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, text: str, /, *, finite: bool = False, **operands: Tensor | _Plain) -> Tensor: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, text: str, /, **operands: Expr | Tensor | _Plain) -> Expr: ...
    @overload
    def __call__(self, text: str, /, **operands: object) -> Any: ...


_routes = Dispatcher(_first_call)
evaluate: _Evaluate = _routes
vars(evaluate).update(__name__="evaluate", __doc__=_first_call.__doc__, __signature__=inspect.signature(_declared))
