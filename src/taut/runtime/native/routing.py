"""Routes as records, and the generated function that follows any of them."""

from typing import Any, NamedTuple

from taut.codegen.function import Module
from taut.codegen.ir import I32, PTR
from taut.runtime import matching
from taut.runtime.native import checks
from taut.runtime.native.records import NULL, WORD, Address, Packer, Record, get, put
from taut.runtime.native.system import call_c
from taut.runtime.routes import Route

# What following a route gives in place of an object.
RAISED, MISS, WRONG_SHAPE = range(3)


class RouteRecord(NamedTuple):
    positional: int
    keywords: Address  # null if there are none
    arguments: int
    checks: Address
    registers: int
    inputs: int
    entry: Address
    run: Address


class PackedRoute(NamedTuple):
    address: Address
    kept: list[Any]


def pack_route(route: Route) -> PackedRoute:
    packer, program, count = Packer(), route.program, route.positional + len(route.keywords)
    packer.hold(program)
    listed = checks.CheckList(packer, count)
    listed.add_route(route.guards, route.inputs, program.signatures, program.written)
    record = RouteRecord(
        positional=route.positional,
        keywords=packer.hold(route.keywords) if route.keywords else NULL,
        arguments=count,
        checks=packer.table(listed.checks),
        registers=listed.registers,
        inputs=len(route.inputs),
        entry=Address(program.entry.buffer_info()[0]),
        run=packer.hold(program.run),
    )
    return PackedRoute(packer.words(record), packer.kept)


def emit_follow(module: Module) -> None:
    """`ptr follow(route, arguments)` gives the answer, or RAISED, MISS or WRONG_SHAPE."""
    f = module.function("follow", PTR, [PTR, PTR])
    route, arguments = Record(RouteRecord, f.parameters[0]), f.parameters[1]
    given, count = route.arguments, route.registers
    registers = f.stack((count + route.inputs) * WORD)
    inputs = registers.offset(count, PTR)
    with f.count(0, given) as position:
        put(registers, position, get(arguments, position))
    with f.count(given, count) as position:
        put(registers, position, 0)
    verdict = f.call("check", I32, route.checks, registers, inputs)
    failure = verdict.eq(checks.WRONG_SHAPE).select(f.constant(WRONG_SHAPE, PTR), MISS)
    answer = f.variable(verdict.eq(checks.RAISED).select(RAISED, failure))
    with f.when(verdict.eq(checks.PASSED)):
        main, table = get(route.entry, 0), get(route.entry, 1)
        with f.choose(main.ne(0)) as choice:
            answer.set(f.call(main, PTR, table, inputs))
            choice.otherwise()
            answer.set(call_c(f, "PyObject_Vectorcall", PTR, route.run, inputs, route.inputs, 0))
        with f.when(answer.value.eq(id(matching.MISS)), rare=True):
            call_c(f, "Py_DecRef", None, answer.value)
            answer.set(f.constant(MISS, PTR))
    with f.count(given, count) as position:  # the arguments and the inputs are borrowed
        call_c(f, "Py_DecRef", None, get(registers, position))
    f.ret(answer.value)
