"""Evaluates expressions, in Python's order. Nothing here leaves to CPython: a whole statement does, or none of it."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from taut.frontend import iteration, members, numbers, operators, rows, wrapping
from taut.frontend.builder import Frame
from taut.frontend.driver import inner_code
from taut.frontend.flow import Join
from taut.frontend.forms import scalar
from taut.frontend.inputs import is_prelude
from taut.frontend.objects import Objects
from taut.frontend.values import UNBOUND, Function, ManyItems, Method
from taut.frontend.values import Iterator as Consumable
from taut.functions import Raises, Unsupported
from taut.graph import Node, reference, topological
from taut.graph.leaves import CONSTANT
from taut.runtime.routes import Held, Item
from taut.syntax.operators import STEMS

_LEFT_TO_PYTHON = {"JoinedStr": "it formats a string", "Set": "it makes a set", "SetComp": "it makes a set"}
RESULT = ".result"


class Expressions(Objects):
    """The layer that evaluates expressions. It has one `_evaluate_` method for each kind of node."""

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    def evaluate(self, node: ast.expr) -> Any:
        """Returns the value of an expression, which may still be unread."""
        method = getattr(self, f"_evaluate_{type(node).__name__}", None)
        if method is None:
            raise Unsupported(
                _LEFT_TO_PYTHON.get(type(node).__name__, f"it has an expression of the kind {type(node).__name__}")
            )
        held = len(self.held)
        value = method(node)
        del self.held[held:]
        return value

    def hold(self, node: ast.expr) -> Any:
        """Evaluates an operand, which stays live until the expression around it has its value."""
        self.held.append(value := self.evaluate(node))
        return value

    def at(self, node: ast.stmt | ast.expr) -> None:
        """Puts what follows down to this node's line. A prelude's work stays with the user's line."""
        if not is_prelude(self.frame.globals):
            self.place[0] = self.frame.body.location(node)

    def kept(self, value: Any) -> Any:
        """Returns a value that is about to be stored, unless it cannot be."""
        if type(value) is Consumable:
            raise Unsupported("it keeps an iterator for later")
        return value

    def _key(self, name: str) -> tuple[Any, Any] | None:
        frame = self.frame
        if name in frame.cells:
            return self.read(frame.cells[name]), "cell_contents"
        return (frame, name) if name in frame.body.variables or name[0] == "." else None

    def _evaluate_Name(self, node: ast.Name) -> Any:
        name, frame = node.id, self.frame
        for scope in reversed(frame.scopes):
            if name in scope:
                return scope[name]
        if (key := self._key(name)) is not None and name not in frame.body.globals:
            if frame.last_uses.get(name):
                frame.last_uses[name] -= 1
                frame.live -= set() if frame.last_uses[name] else {name}
            return self.bound(self.get(key), name)
        value = self.lookup(Item(Held(frame.globals), name))
        if value is UNBOUND:
            names = frame.globals.get("__builtins__", {})
            value = self.lookup(Item(Held(names if isinstance(names, dict) else vars(names)), name))
        return self.bound(value, name)

    def assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self.assign_name(target.id, value)
        elif isinstance(target, ast.Attribute):
            self.set_attribute(self.single(self.hold(target.value)), target.attr, self.kept(value))
        elif isinstance(target, ast.Subscript):
            members.setitem(self, self.hold(target.value), self.hold(target.slice), self.kept(value))
        elif isinstance(target, (ast.Tuple, ast.List)):
            stars = [k for k, part in enumerate(target.elts) if isinstance(part, ast.Starred)]
            items = iteration.listed(self, value, None if stars else len(target.elts))
            if stars and len(items) >= len(target.elts) - 1:
                end = len(items) - (len(target.elts) - stars[0] - 1)
                items[stars[0] : end] = [self.container(list, items[stars[0] : end])]
            elif stars or len(items) != len(target.elts):
                raise Raises("ValueError")
            self.held += items
            for part, item in zip(target.elts, items, strict=True):
                self.assign(part.value if isinstance(part, ast.Starred) else part, item)
        else:
            raise Unsupported("it assigns to something that is not understood")

    def assign_name(self, name: str, value: Any) -> None:
        if self.frame.scopes:
            self.frame.scopes[-1][name] = self.kept(value)
        elif (key := self._key(name)) is None or name in self.frame.body.globals:
            raise Unsupported(f"it assigns the global `{name}`")
        else:
            self.put(*key, self.kept(value))

    def _evaluate_NamedExpr(self, node: ast.NamedExpr) -> Any:
        if self.frame.scopes:
            raise Unsupported("it assigns a variable from inside a comprehension")
        self.assign(node.target, value := self.hold(node.value))
        self.frame.live |= {node.target.id}
        return value

    def _evaluate_Constant(self, node: ast.Constant) -> Any:
        return node.value

    def unpacked(self, nodes: Sequence[ast.expr]) -> list[Any]:
        """Evaluates arguments or items, and unpacks the starred ones."""
        values: list[Any] = []
        for node in nodes:
            values += (
                iteration.listed(self, self.hold(node.value)) if isinstance(node, ast.Starred) else [self.hold(node)]
            )
        return values

    def _evaluate_Tuple(self, node: ast.Tuple) -> Any:
        return tuple(map(self.kept, self.unpacked(node.elts)))

    def _evaluate_List(self, node: ast.List) -> Any:
        items = list(map(self.kept, self.unpacked(node.elts)))
        # A prelude's display makes lists for all callers, whose arrays have different shapes.
        own = (x for (owner, _), x in self.state.values.items() if owner is self.frame and is_prelude(owner.globals))
        shape = next(filter(None, (rows.item_shape(self, x) for x in own)), None)
        return self.container(list, items, node if shape is None else (node, shape))

    def _evaluate_Dict(self, node: ast.Dict) -> Any:
        self.held.append(made := self.container(dict, ()))
        for key, value in zip(node.keys, node.values, strict=True):
            for pair in (
                self.keywords_of(self.hold(value)) if key is None else [(self.hold(key), self.kept(self.hold(value)))]
            ):
                self.set_entry(made, *pair)
        return made

    def keywords_of(self, mapping: Any) -> list[tuple[Any, Any]]:
        if not self.is_a(mapping := self.single(mapping), dict):
            raise Unsupported("it unpacks something other than a dict")
        return self.pairs(mapping)

    def _evaluate_Slice(self, node: ast.Slice) -> Any:
        return slice(*(part and self.hold(part) for part in (node.lower, node.upper, node.step)))

    def _evaluate_Attribute(self, node: ast.Attribute) -> Any:
        return self.bound(members.attribute(self, self.hold(node.value), node.attr), node.attr)

    def _evaluate_Subscript(self, node: ast.Subscript) -> Any:
        owner, key = self.hold(node.value), self.hold(node.slice)
        self.at(node)
        return members.getitem(self, owner, key)

    def _evaluate_BinOp(self, node: ast.BinOp) -> Any:
        return wrapping.checked(self, self.wrapped(node))

    def wrapped(self, node: ast.expr) -> wrapping.Wrapped:
        """Evaluates an expression, with the overflows of its integers noted but not yet checked."""
        # A long sum is a deep tree, so its left side is a loop and not a recursion.
        chain, held = [], len(self.held)
        while isinstance(node, ast.BinOp):
            chain.append(node)
            node = node.left
        left = wrapping.Wrapped(self.hold(node))
        for link in reversed(chain):
            right = self.wrapped(link.right)
            self.at(link)
            left = wrapping.apply(self, STEMS[type(link.op)], left, right)
            self.held[held:] = [left.value]
        return left

    def _evaluate_UnaryOp(self, node: ast.UnaryOp) -> Any:
        value = self.hold(node.operand)
        self.at(node)
        if isinstance(node.op, ast.Not):
            return scalar(bool, self.apply("logical_not", operators.truth(self, value)))
        return operators.apply(self, STEMS[type(node.op)], value)

    def _compared(self, op: ast.cmpop, left: Any, right: Any) -> Any:
        if type(op) in STEMS:
            return operators.apply(self, STEMS[type(op)], left, right)
        is_identity = isinstance(op, (ast.Is, ast.IsNot))
        value = operators.is_same(self, left, right) if is_identity else operators.contains(self, right, left)
        return (
            value
            if isinstance(op, (ast.Is, ast.In))
            else scalar(bool, self.apply("logical_not", self.scalar_node(value)))
        )

    def _evaluate_Compare(self, node: ast.Compare) -> Any:
        operands = [self.hold(node.left)]

        def link(op: ast.cmpop, right: ast.expr) -> Any:
            operands.append(self.hold(right))
            self.at(node)
            return self._compared(op, *operands[-2:])

        links = [lambda pair=pair: link(*pair) for pair in zip(node.ops, node.comparators, strict=True)]
        return self._first_that_is(False, links)

    def _evaluate_BoolOp(self, node: ast.BoolOp) -> Any:
        return self._first_that_is(
            isinstance(node.op, ast.Or), [lambda part=part: self.hold(part) for part in node.values]
        )

    def _first_that_is(self, truth: bool, operands: Sequence[Callable[..., Any]]) -> Any:
        """Evaluates `and` or `or`, which stop at the first operand that has this truth."""
        if len(operands) == 1:
            return operands[0]()
        with self._choosing() as (end, give):
            for operand in operands[:-1]:
                give(value := operand())
                condition = self.decided(operators.truth(self, value))
                self.jump_if(condition if truth else self.apply("logical_not", condition), end)
                if not self.is_reachable:
                    break
            else:
                give(operands[-1]())
        return self.state.values.pop((end, RESULT))

    @contextmanager
    def _choosing(self) -> Iterator[tuple[Join, Callable[[Any], None]]]:
        with self.scope() as end:
            yield end, lambda value: self.state.values.__setitem__((end, RESULT), value)

    def _evaluate_IfExp(self, node: ast.IfExp) -> Any:
        with self._choosing() as (end, give):
            with self.scope() as otherwise:
                self.jump_when(node.test, False, otherwise)
                if self.is_reachable:
                    give(self.evaluate(node.body))
                    self.jump(end)
            if self.is_reachable:
                give(self.evaluate(node.orelse))
        return self.state.values.pop((end, RESULT))

    def decided(self, condition: Node) -> Node:
        """Decides a condition for a graph, which has no branches, and requires the same of later calls."""
        if not self.is_graph or condition.op is CONSTANT:
            return condition
        leaves = [node for node in topological([condition]) if not node.args and node.op is not CONSTANT]
        if not (self.follows_data or all(node in self.feeds and not node.shape for node in leaves)):
            raise Unsupported("it branches on an array's value")
        feeds = {node: self.example(self.feeds[node]) for node in leaves if node in self.feeds}
        outcome = bool(reference.evaluate([condition], feeds)[0])
        self.check(condition if outcome else self.apply("logical_not", condition))
        return self.truth(outcome)

    def jump_when(self, test: ast.expr, truth: bool, join: Join) -> None:
        """Jumps if the test has this truth. Each path then knows how the integers in it compare."""
        if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            self.jump_when(test.operand, not truth, join)
        elif isinstance(test, ast.BoolOp):
            settles = isinstance(test.op, ast.Or)
            with self.scope() as past:
                for part in test.values[:-1]:
                    if self.is_reachable:
                        self.jump_when(part, settles, join if settles == truth else past)
                if self.is_reachable:
                    self.jump_when(test.values[-1], truth, join)
        elif isinstance(test, ast.Compare) and len(test.ops) > 1:
            held, left = len(self.held), self.hold(test.left)
            with self.scope() as past:
                for position, (op, part) in enumerate(zip(test.ops, test.comparators, strict=True), 1 - len(test.ops)):
                    if self.is_reachable:
                        condition = self._comparison(test, op, left, left := self.hold(part))
                        self._jump_on(condition, truth and not position, past if truth and position else join)
                del self.held[held:]
        else:
            held = len(self.held)
            condition = self.condition(test)
            del self.held[held:]
            self._jump_on(condition, truth, join)

    def _jump_on(self, condition: tuple[Any, ...], truth: bool, join: Join) -> None:
        node, *facts = condition
        self.jump_if(node if truth else self.apply("logical_not", node), join, *(facts if truth else facts[::-1]))

    def condition(self, test: ast.expr) -> tuple[Any, ...]:
        """Returns the test's truth, and sizes that are not negative where it holds and where it does not."""
        if isinstance(test, ast.Compare) and len(test.ops) == 1:
            return self._comparison(test, test.ops[0], self.hold(test.left), self.hold(test.comparators[0]))
        return self.decided(operators.truth(self, self.hold(test))), None, None

    def _comparison(self, test: ast.Compare, op: ast.cmpop, left: Any, right: Any) -> tuple[Any, ...]:
        stem = STEMS.get(type(op))
        left, right = (self.known(left), self.known(right)) if stem else (left, right)
        self.at(test)
        self.held.append(value := self._compared(op, left, right))
        condition = self.decided(operators.truth(self, value))
        if stem is None or condition.op is CONSTANT:
            return condition, None, None
        return condition, *numbers.difference(self, stem, left, right)

    def _comprehend(self, generators: Sequence[ast.comprehension], element: Callable[[], None]) -> None:
        if not generators:
            element()
            return
        first = generators[0]
        items, scopes = iteration.of(self, self.hold(first.iter)), self.frame.scopes
        self.held.append(items)
        if iteration.real_lists(self, items):
            raise ManyItems("it takes the items of a long list one by one")
        scopes.append({})
        try:
            for position, count in iteration.one_by_one(self, items, self.max_unrolled):
                self.assign(first.target, iteration.item(self, items, position))
                tests = (self.decided(operators.truth(self, self.evaluate(test))) for test in first.ifs)
                if all(self.constant_of(scalar(bool, test), "a comprehension's condition") for test in tests):
                    with self.writing_out(count):
                        self._comprehend(generators[1:], element)
        finally:
            scopes.pop()

    def _evaluate_ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> Any:
        items: list[Any] = []
        self._comprehend(node.generators, lambda: items.append(self.kept(self.hold(node.elt))))
        if isinstance(node, ast.ListComp):
            return self.container(list, items, node)
        return Consumable(("items", tuple(items)), is_ahead=True)

    _evaluate_GeneratorExp = _evaluate_ListComp

    def _evaluate_DictComp(self, node: ast.DictComp) -> Any:
        self.held.append(made := self.container(dict, ()))
        self._comprehend(
            node.generators, lambda: self.set_entry(made, self.hold(node.key), self.kept(self.hold(node.value)))
        )
        return made

    def _evaluate_Lambda(self, node: ast.Lambda | ast.FunctionDef) -> Function:
        frame, arguments = self.frame, node.args
        if frame.scopes:
            raise Unsupported("it makes a function inside a comprehension")
        defaults = tuple(map(self.hold, arguments.defaults))
        named = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
        keyword_defaults = tuple((argument.arg, self.hold(default)) for argument, default in named if default)
        code = inner_code(frame.body, node)
        return Function(
            code, frame.globals, None, tuple(frame.cells[name] for name in code.co_freevars), defaults, keyword_defaults
        )

    def prepare_call(self, node: ast.Call) -> tuple[Any, list[Any], dict[str, Any]]:
        callee = self.hold(node.func)
        self.at(node)
        self.require_callable(callee)
        args, kwargs = self.unpacked(node.args), {}
        if getattr(node.func, "attr", "") == "append" and [*map(type, node.args)] == [ast.List]:
            args[0].is_nameless = type(callee) is Method and callee.function == "append"
        for keyword in node.keywords:
            value = self.hold(keyword.value)
            for name, item in self.keywords_of(value) if keyword.arg is None else [(keyword.arg, value)]:
                if name in kwargs or type(name) is not str:
                    raise Raises("TypeError")
                kwargs[name] = item
        first = self.frame.body.first
        if not args and first and "__class__" in self.frame.cells and self.read(callee) is super:
            args = [self.evaluate(ast.Name(name)) for name in ("__class__", first)]
        self.at(node)
        return callee, args, kwargs

    def require_callable(self, callee: Any) -> None:
        """Refuses what is not understood before its arguments are read, so that nothing is assumed of them."""

    def _evaluate_Call(self, node: ast.Call) -> Any:
        return self.call_value(*self.prepare_call(node))
