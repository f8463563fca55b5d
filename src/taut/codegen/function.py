"""Writes LLVM IR as text, with structured control flow.

No optimisation pass runs on a kernel, since passes would take most of the compile time. Instead, a pure instruction
is written once, outside every loop that it does not depend on, and variables become phi nodes as they are written.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count

from taut.codegen.ir import I64, PTR, Operand, Type, Value, literal
from taut.codegen.target import Target


class Module:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.functions: dict[str, Function] = {}
        self.declarations: dict[str, str] = {}  # external functions, globals and metadata, by name
        self.names: dict[Hashable, str] = {}  # of the functions that are written once, by what they compute

    def function(
        self, name: str, result: Type | None, parameters: Sequence[Type], prefix: str = "", attributes: str = ""
    ) -> Function:
        """A new function. `prefix` is its linkage or calling convention."""
        self.functions[name] = Function(self, name, result, parameters, prefix)
        self.functions[name].header += f" {attributes}"
        return self.functions[name]

    def __str__(self) -> str:
        declared = [text for name, text in self.declarations.items() if name not in self.functions]
        metadata = ["!0 = !{i32 1}", '!1 = !{!"branch_weights", i32 1, i32 2000}']
        return "\n".join(
            [f'target triple = "{self.target.triple}"', *declared, *map(str, self.functions.values()), *metadata]
        )


class Variable:
    """A value that loops and branches can change. It ends with the scope that made it."""

    def __init__(self, value: Value) -> None:
        self.value = value

    def set(self, value: Operand) -> None:
        self.value = self.value.like(value).splat(self.value.lanes)


_Edge = tuple[str, list[Value]]  # a block that jumps somewhere, and the variables' values as it does


@dataclass
class _Scope:
    label: str | None  # of the block being written; None after a jump or a return
    floor: int  # nothing moves to a scope outside this one, which may be a branch
    variables: int  # how many existed before it
    lines: list[str] = field(default_factory=list)
    shared: list[str] = field(default_factory=list)


@dataclass
class Loop:
    function: Function
    head: str
    end: str
    variables: int
    repeats: list[_Edge] = field(default_factory=list)
    exits: list[_Edge] = field(default_factory=list)

    def leave(self, condition: Value | None = None) -> None:
        """`break`, if the condition holds."""
        self.function._jump(self.end, self.exits, self.variables, condition)

    def repeat(self, condition: Value | None = None) -> None:
        """`continue`, if the condition holds."""
        self.function._jump(self.head, self.repeats, self.variables, condition)


class Function:
    def __init__(self, module: Module, name: str, result: Type | None, parameters: Sequence[Type], prefix: str) -> None:
        self.module = module
        self.target = module.target
        self.parameters = [Value(self, f"%p{position}", type) for position, type in enumerate(parameters)]
        listed = ", ".join(map(str, self.parameters))
        self.header = f"define {prefix} {result.text if result else 'void'} @{name}({listed}) nounwind"
        self._scopes = [_Scope("entry", 0, 0)]
        self._variables: list[Variable] = []
        self._shared: dict[str, Value] = {}
        self._numbers = count()
        self._frame: list[str] = []

    def __str__(self) -> str:
        scope = self._scopes[0]
        return "\n".join(
            [self.header + " {", "entry:", *self._frame, *scope.lines, "unreachable\n}" if scope.label else "}"]
        )

    def constant(self, number: float, type: Type = I64, lanes: int = 1) -> Value:
        text = literal(number, type)
        return Value(self, text if lanes == 1 else f"splat ({type.text} {text})", type, lanes, known=number)

    def vector(self, numbers: Sequence[float], type: Type) -> Value:
        if len(numbers) == 1:
            return self.constant(numbers[0], type)
        return Value(self, f"<{', '.join(f'{type.text} {literal(n, type)}' for n in numbers)}>", type, len(numbers))

    def table(self, name: str, numbers: Sequence[float], type: Type) -> Value:
        """A pointer to a constant array, which the module holds once."""
        if name not in self.module.declarations:
            listed = ", ".join(f"{type.text} {literal(number, type)}" for number in numbers)
            self.module.declarations[name] = f"@{name} = internal constant [{len(numbers)} x {type.text}] [{listed}]"
        return Value(self, f"@{name}", PTR)

    def pure(self, text: str, type: Type, lanes: int, *operands: Value) -> Value:
        """An instruction that depends on nothing but its operands and has no effect."""
        value = self._shared.get(text)
        if value is None:
            depth = self._scopes[-1].floor
            for operand in operands:
                if operand.depth > depth:
                    depth = operand.depth
            value = self._shared[text] = self._define(text, type, lanes, depth)
            self._scopes[depth].shared.append(text)
        return value if value.type is type else Value(self, value.text, type, lanes, value.depth)

    def effect(self, text: str, type: Type, lanes: int = 1) -> Value:
        """An instruction with a result that stays where it is written."""
        return self._define(text, type, lanes, len(self._scopes) - 1)

    def emit(self, text: str) -> None:
        """An instruction without a result."""
        self._scopes[-1].lines.append(text)

    def _define(self, text: str, type: Type, lanes: int, depth: int) -> Value:
        name = f"%v{next(self._numbers)}"
        self._scopes[depth].lines.append(f"{name} = {text}")
        return Value(self, name, type, lanes, depth)

    def call(self, callee: str | Value, result: Type | None, *args: Value, lanes: int = 1, pure: bool = False) -> Value:
        """Call a function by name or through a pointer. Without a result type, ignore what this returns."""
        returned = result.spelled(lanes) if result else "void"
        if isinstance(callee, str):
            signature = ", ".join(arg.spelled for arg in args)
            self.module.declarations.setdefault(callee, f"declare {returned} @{callee}({signature})")
        text = (
            f"call {returned} {'@' + callee if isinstance(callee, str) else callee.text}({', '.join(map(str, args))})"
        )
        if result is None:
            self.emit(text)
            return self.constant(0)
        return self.pure(text, result, lanes, *args) if pure else self.effect(text, result, lanes)

    def load(self, pointer: Value, type: Type, lanes: int = 1, *, fixed: bool = False, align: int = 0) -> Value:
        """Load a value. `fixed` says that the memory never changes, and is readable even if no loop around it runs."""
        text = f"load {type.spelled(lanes)}, {pointer}, align {align or type.bits // 8}"
        return self.pure(text, type, lanes, pointer) if fixed else self.effect(text, type, lanes)

    def load_at_entry(self, parameter: Value, offset: int, type: Type) -> Value:
        """Load from so many bytes into a parameter when the function starts, wherever this is asked for."""
        place, name = (f"%v{next(self._numbers)}" for _ in range(2))
        self._frame += [
            f"{place} = getelementptr i8, {parameter}, i64 {offset}",
            f"{name} = load {type.text}, ptr {place}",
        ]
        return Value(self, name, type)

    def store(self, pointer: Value, value: Value, *, align: int = 0, streaming: bool = False) -> None:
        hint = ", !nontemporal !0" if streaming else ""
        self.emit(f"store {value}, {pointer}, align {align or value.type.bits // 8}{hint}")

    def stack(self, size: Value | int) -> Value:
        """Bytes on the stack until the function returns. A size that is a Value must be known outside all scopes."""
        if isinstance(size, Value):
            return self._define(f"alloca i8, {size}, align 64", PTR, 1, 0)
        self._frame.append(
            f"{(name := f'%v{next(self._numbers)}')} = alloca [{size} x i8], align {min(size & -size or 8, 64)}"
        )
        return Value(self, name, PTR)

    def ret(self, value: Value | None = None) -> None:
        self.emit("ret void" if value is None else f"ret {value}")
        self._scopes[-1].label = None

    def unreachable(self) -> None:
        self.emit("unreachable")
        self._scopes[-1].label = None

    def variable(self, initial: Value) -> Variable:
        self._variables.append(Variable(initial))
        return self._variables[-1]

    def final(self, variable: Variable) -> Value:
        """The variable's value. It ends here, so that later branches need not track it."""
        self._variables.remove(variable)
        return variable.value

    def once(self, key: str, count: int, write: Callable[[], Sequence[Value]]) -> list[Value]:
        """The `count` results of pure code that branches. It is written only if no open scope has them yet."""
        keys = [f"{key} {position}" for position in range(count)]
        if keys[0] not in self._shared:
            self._shared.update(zip(keys, write(), strict=True))
            self._scopes[-1].shared += keys
        return [self._shared[key] for key in keys]

    @contextmanager
    def loop(self) -> Iterator[Loop]:
        """Repeat the body until it calls `leave`."""
        outer, depth = self._scopes[-1], len(self._scopes)
        loop = Loop(self, self.label(), self.label(), len(self._variables))
        entry = self._edge(loop.variables)
        for variable in self._variables:
            variable.value = Value(self, f"%v{next(self._numbers)}", variable.value.type, variable.value.lanes, depth)
        phis = [variable.value for variable in self._variables]
        self._scopes.append(_Scope(loop.head, outer.floor, loop.variables))
        yield loop
        loop.repeat()
        body = self._close()
        heads = [f"{phi.text} = {_phi(k, [entry, *loop.repeats])}" for k, phi in enumerate(phis)]
        outer.lines += [f"br label %{loop.head}", f"{loop.head}:", *heads, *body]
        for k, phi in enumerate(phis):
            if all(values[k] is phi for _, values in loop.repeats + loop.exits):
                for _, values in loop.exits:
                    values[k] = entry[1][k]
        self._join(loop.end, loop.exits)

    @contextmanager
    def count(self, start: Operand, stop: Operand, step: Operand = 1, *, nonempty: bool = False) -> Iterator[Value]:
        """`for i in range(start, stop, step)` on int64, with a positive step."""
        counter = self.variable(self.constant(0).like(start))
        with self.loop() as loop:
            position = counter.value
            if not nonempty:
                loop.leave(position >= stop)
            yield position
            if self._scopes[-1].label is not None:
                counter.set(position + step)
                if nonempty:
                    loop.leave(counter.value >= stop)
        self._variables.remove(counter)

    @contextmanager
    def when(self, condition: Value, *, rare: bool = False) -> Iterator[None]:
        """`if condition:`. Results leave it through variables."""
        with self.choose(condition, rare=rare):
            yield

    @contextmanager
    def choose(self, condition: Value, *, rare: bool = False) -> Iterator[Choice]:
        """`if condition:`, until the choice's `otherwise()` begins the `else:`."""
        outer = self._scopes[-1]
        choice = Choice(self, self.label(), self.label(), self._edge(len(self._variables)))
        taken = self.label()
        self._scopes.append(_Scope(taken, len(self._scopes), len(self._variables)))
        yield choice
        if not choice.lines:
            choice.otherwise()
        self._jump(choice.end, choice.edges, len(choice.entry[1]))
        branch = f"br {condition}, label %{taken}, label %{choice.other}{', !prof !1' if rare else ''}"
        rest = self._close()
        outer.lines += [branch, f"{taken}:", *choice.lines, *rest]
        self._join(choice.end, choice.edges)

    def label(self) -> str:
        """Name a block for unstructured control flow. Values cross that only by dominance or through the stack."""
        return f"b{next(self._numbers)}"

    def branch(self, label: str, condition: Value | None = None, *, rare: bool = False) -> None:
        """`goto`, if the condition holds."""
        self._jump(label, [], 0, condition, rare)

    def branch_on_data(self, label: str, condition: Value) -> None:
        """Branch on unpredictable data. LLVM then makes a select where it can, and does not turn that back."""
        self.branch(label, condition)
        if self._scopes[-1].label is not None:
            self._scopes[-1].lines[-2] += ", !unpredictable !{}"

    def branch_back(self, label: str) -> None:
        """Branch back to a loop's head, and ask LLVM not to spend time on vectorising or unrolling that loop."""
        if self._scopes[-1].label is not None:
            self.branch(label)
            self._scopes[-1].lines[-1] += ", !llvm.loop !2"
            hint = '!3 = !{!"llvm.loop.disable_nonforced"}'
            self.module.declarations["!2"] = f"!2 = distinct !{{!2, !3}}\n{hint}"

    def place(self, label: str) -> None:
        """Start the block with this label, which the present one falls into."""
        self.branch(label)
        self.emit(f"{label}:")
        self._scopes[-1].label = label

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Enclose code that later code may be reached without, and so shares nothing with."""
        scope = self._scopes[-1]
        shared, variables = len(scope.shared), len(self._variables)
        yield
        for text in scope.shared[shared:]:
            del self._shared[text]
        del scope.shared[shared:], self._variables[variables:]

    def _edge(self, variables: int) -> _Edge:
        label = self._scopes[-1].label
        assert label is not None, "this code cannot be reached"
        return label, [variable.value for variable in self._variables[:variables]]

    def _jump(
        self, label: str, edges: list[_Edge], variables: int, condition: Value | None = None, rare: bool = False
    ) -> None:
        scope = self._scopes[-1]
        if scope.label is None:
            return
        edges.append(self._edge(variables))
        scope.label = None if condition is None else self.label()
        if condition is None:
            scope.lines.append(f"br label %{label}")
        else:
            scope.lines += [
                f"br {condition}, label %{label}, label %{scope.label}{', !prof !1' * rare}",
                f"{scope.label}:",
            ]

    def _close(self) -> list[str]:
        scope = self._scopes.pop()
        del self._variables[scope.variables :]
        for text in scope.shared:
            del self._shared[text]
        return scope.lines

    def _join(self, label: str, edges: list[_Edge]) -> None:
        scope = self._scopes[-1]
        scope.label = label if edges else None
        if not edges:
            return
        scope.lines.append(f"{label}:")
        for k, variable in enumerate(self._variables):
            value = edges[0][1][k]
            if value.depth >= len(self._scopes) or any(values[k] is not value for _, values in edges):
                value = self.effect(_phi(k, edges), value.type, value.lanes)
            variable.value = value


@dataclass
class Choice:
    function: Function
    other: str
    end: str
    entry: _Edge
    lines: list[str] = field(default_factory=list)
    edges: list[_Edge] = field(default_factory=list)

    def otherwise(self) -> None:
        function, before = self.function, self.entry[1]
        function._jump(self.end, self.edges, len(before))
        self.lines = [*function._close(), f"{self.other}:"]
        for variable, value in zip(function._variables, before, strict=True):
            variable.value = value
        function._scopes.append(_Scope(self.other, len(function._scopes), len(before)))


def _phi(variable: int, edges: list[_Edge]) -> str:
    incoming = ", ".join(f"[{values[variable].text}, %{label}]" for label, values in edges)
    return f"phi {edges[0][1][variable].spelled} {incoming}"
