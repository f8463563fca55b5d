"""Routes as records, and the generated function that follows any of them."""

from collections.abc import Sequence
from enum import IntEnum
from itertools import accumulate
from typing import Any, NamedTuple

from taut.codegen.function import Function, Module
from taut.codegen.ir import I32, PTR, Value
from taut.runtime import matching
from taut.runtime.contract import Contract
from taut.runtime.native import checks, objects, plans
from taut.runtime.native.plans import PackedPlan, Slot
from taut.runtime.native.records import NULL, WORD, Address, Packer, Record, count_of, get, put, row, rows
from taut.runtime.native.system import c_int, call_c
from taut.runtime.routes import Argument, Guard, Held, NativeProgram, Route, Source

# What following a route gives in place of an object.
RAISED, MISS, WRONG_SHAPE = range(3)

_MAX_SLOTS = 4096  # a larger plan would take too much of the stack, and has no use for a quick call


class _Answer(IntEnum):
    ONE = 0
    NONE = 1
    TUPLE = 2
    LIST = 3
    CALL = 4


class RouteRecord(NamedTuple):
    positional: int
    keywords: Address  # null if there are none
    arguments: int
    checks: Address
    inputs: int
    plan: Address  # null if only Python can run it
    attempt: Address
    results: Address  # tables of slots, like the next two
    scalars: Address
    answered: Address
    answer: int
    function: Address
    # Where each part of the frame starts, in words. The registers start at 1, after a spare word.
    holders: int
    addresses: int
    integers: int
    operands: int
    scratch: int
    frame_bytes: int
    main: Address = NULL  # of a native program, whose table is in `plan`


class PackedRoute(NamedTuple):
    address: Address
    kept: list[Any]


def pack_route(route: Route) -> PackedRoute:
    packer, program, count = Packer(), route.program, route.positional + len(route.keywords)
    listed, keywords = checks.CheckList(packer, count), packer.hold(route.keywords) if route.keywords else NULL
    if isinstance(program, NativeProgram):
        packer.hold(program)
        listed.add_route(route.guards, route.inputs, program.signatures, program.written)
        inputs = len(route.inputs)
        holders, addresses, integers, end = accumulate([1 + listed.registers, inputs, inputs, inputs])
        head = route.positional, keywords, count, packer.table(listed.checks), inputs, program.table
        frame = holders, addresses, integers, end, end, end * WORD, program.address
        return PackedRoute(packer.words((*head, *[0] * 6, *frame)), packer.kept)
    contract = program.contract
    _add_route(listed, route.guards, route.inputs, contract)
    answer = route.answer
    chosen = (answer,) if isinstance(answer, int) else answer if isinstance(answer, tuple) else None
    kinds = {int: _Answer.ONE, tuple: _Answer.TUPLE, type(None): _Answer.NONE}
    record = _record(packer, contract, listed, route.positional, sorted(route.scalars), chosen)._replace(
        keywords=keywords,
        arguments=count,
        answer=kinds.get(type(answer), _Answer.CALL),
        function=packer.hold(answer),
    )
    return PackedRoute(packer.words(record), packer.kept)


def _add_route(listed: checks.CheckList, guards: Sequence[Guard], inputs: Sequence[Source], contract: Contract) -> None:
    listed.add_route(guards, [*inputs, *map(Held, contract.held)], contract.signatures, contract.runner.written)


def pack_program(contract: Contract) -> PackedRoute:
    """The route that takes a program's inputs as its arguments, and answers with the list of results."""
    packer, count = Packer(), len(contract.signatures) - len(contract.held)
    listed = checks.CheckList(packer, count)
    _add_route(listed, (), [Argument(position) for position in range(count)], contract)
    return PackedRoute(packer.words(_record(packer, contract, listed, count, (), None)), packer.kept)


def _record(
    packer: Packer,
    contract: Contract,
    listed: checks.CheckList,
    positional: int,
    scalars: Sequence[int],
    chosen: Sequence[int] | None,
) -> RouteRecord:
    inputs, outputs = len(contract.signatures), contract.runner.outputs
    plan = plans.pack_plan(packer, contract) if contract.is_direct else None
    if plan is None or plan.slots > _MAX_SLOTS:
        plan = PackedPlan(NULL, inputs + outputs, tuple(range(inputs, inputs + outputs)), 0, 0)
    results, scalar_slots, answered = (
        packer.table([Slot(plan.results[k]) for k in positions])
        for positions in (range(outputs), scalars, range(outputs) if chosen is None else chosen)
    )
    holders, addresses, integers, operands, end = accumulate(
        [1 + listed.registers, plan.slots, plan.slots, inputs, plan.operands]
    )
    scratch = end + 7 & -8  # the frame starts a cache line, and so does this
    return RouteRecord(
        positional=positional,
        keywords=NULL,
        arguments=positional,
        checks=packer.table(listed.checks),
        inputs=inputs,
        plan=plan.address,
        attempt=packer.hold(contract.attempt),
        results=results,
        scalars=scalar_slots,
        answered=answered,
        answer=_Answer.LIST,
        function=NULL,
        holders=holders,
        addresses=addresses,
        integers=integers,
        operands=operands,
        scratch=scratch,
        frame_bytes=scratch * WORD + plan.stack_bytes,
    )


def emit_follow(module: Module) -> None:
    """`ptr follow(route, arguments)` gives the answer, or RAISED, MISS or WRONG_SHAPE."""
    _emit_run(module)
    _emit_answer(module)
    f = module.function("follow", PTR, [PTR, PTR])
    route, arguments = Record(RouteRecord, f.parameters[0]), f.parameters[1]
    frame = f.stack(route.frame_bytes)
    count, holders = route.arguments + 1, route.holders
    with f.count(1, count) as position:
        put(frame, position, get(arguments, position - 1))
    with f.count(count, route.addresses) as position:
        put(frame, position, 0)
    answer = f.call("run", PTR, route.pointer, frame)
    # Arguments and inputs are borrowed.
    for start, end in ((count, holders), (holders + route.inputs, route.addresses)):
        with f.count(start, end) as position, f.when((owned := get(frame, position)).ne(0)):
            call_c(f, "Py_DecRef", None, owned)
    f.give(answer)


def _emit_run(module: Module) -> None:
    f = module.function("run", PTR, [PTR, PTR])
    route, frame = Record(RouteRecord, f.parameters[0]), f.parameters[1]
    holders, addresses, integers, operands, scratch = (
        frame.offset(getattr(route, part), PTR) for part in ("holders", "addresses", "integers", "operands", "scratch")
    )
    verdict = f.call("check", I32, route.checks, frame + WORD, holders, addresses, integers)
    with f.when(verdict > checks.INDIRECT, rare=True):
        failure = verdict.eq(checks.WRONG_SHAPE).select(f.constant(WRONG_SHAPE, PTR), MISS)
        f.give(verdict.eq(checks.RAISED).select(RAISED, failure))
    with f.when(route.main.ne(0)):
        with f.when(verdict.eq(checks.PASSED)):
            answer = f.call(route.main, PTR, route.plan, holders)
            with f.when(answer.ne(id(matching.MISS))):
                f.give(answer)
            call_c(f, "Py_DecRef", None, answer)
        f.give(f.constant(MISS, PTR))
    outcome = f.variable(c_int(f, plans.DECLINED))
    with f.when(verdict.eq(checks.PASSED) & route.plan.ne(0)):
        outcome.set(f.call("run_plan", I32, route.plan, holders, addresses, operands, scratch))
    with f.when(outcome.value.ne(plans.DONE), rare=True):
        _raise_if(f, outcome.value.eq(plans.RAISED))
        _run_in_python(f, route, holders)
    with rows(Slot, route.scalars) as (_, result):
        scalar = objects.call_numpy(f, "Return", PTR, get(holders, result.slot))  # which takes the reference
        put(holders, result.slot, scalar)
        _raise_if(f, scalar.eq(0))
    with f.when(route.answer.ne(_Answer.ONE)):
        f.give(f.call("answer", PTR, route.pointer, frame, holders))
    slot = row(Slot, route.answered, f.constant(0)).slot
    only = get(holders, slot)
    put(holders, slot, 0)
    f.give(only)


def _raise_if(f: Function, condition: Value) -> None:
    with f.when(condition, rare=True):
        f.give(f.constant(RAISED, PTR))


def _run_in_python(f: Function, route: Record, holders: Value) -> None:
    with f.count(route.inputs, route.addresses - route.holders) as slot:
        call_c(f, "Py_DecRef", None, get(holders, slot))
        put(holders, slot, 0)
    results = call_c(f, "PyObject_Vectorcall", PTR, route.attempt, holders, route.inputs, 0)
    _raise_if(f, results.eq(0))
    with f.when(results.eq(id(None))):
        call_c(f, "Py_DecRef", None, results)
        f.give(f.constant(MISS, PTR))
    with rows(Slot, route.results) as (position, result):
        put(holders, result.slot, call_c(f, "PySequence_GetItem", PTR, results, position))
    call_c(f, "Py_DecRef", None, results)


def _emit_answer(module: Module) -> None:
    """Any answer but a single result."""
    f = module.function("answer", PTR, [PTR, PTR, PTR])
    route, (frame, holders) = Record(RouteRecord, f.parameters[0]), f.parameters[1:]

    def collect(kind: str) -> Value:
        container = call_c(f, f"Py{kind}_New", PTR, count_of(route.answered))
        _raise_if(f, container.eq(0))
        with rows(Slot, route.answered) as (position, result):
            call_c(f, "Py_IncRef", None, item := get(holders, result.slot))
            call_c(f, f"Py{kind}_SetItem", I32, container, position, item)
        return container

    with f.when(route.answer.eq(_Answer.NONE)):
        call_c(f, "Py_IncRef", None, id(None))
        f.give(f.constant(id(None), PTR))
    with f.when(route.answer.eq(_Answer.TUPLE)):
        f.give(collect("Tuple"))
    results = collect("List")
    with f.when(route.answer.eq(_Answer.LIST)):
        f.give(results)
    put(frame, 0, results)  # the spare word, just before the arguments
    answer = call_c(f, "PyObject_Vectorcall", PTR, route.function, frame, route.arguments + 1, 0)
    call_c(f, "Py_DecRef", None, results)
    f.give(answer)
