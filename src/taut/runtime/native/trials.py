"""Finds by trial whether threads speed up the short launches that a process keeps repeating.

Where cores share no cache, moving an array between them can cost more than a pass over it, and the next step pays as
much again. A virtual machine's cores move, too. So one launch's period is timed both ways now and then.
Threads never change a result, so a clock may choose.
"""

from typing import NamedTuple

from taut.codegen.function import Module
from taut.codegen.ir import BOOL, I64, PTR, Operand, Value, minimum
from taut.runtime.native.records import Record
from taut.runtime.native.system import now

# In nanoseconds: the longest period that counts as repeating, and the shortest trial, in which a worker has to wake.
_LONGEST_PERIOD, _TRIAL_TIME = 5_000_000, 500_000
_TRIAL_PERIODS = 3
_FIRST_WAIT, _LONGEST_WAIT = 8, 128  # between two trials, in their lengths


class _State(NamedTuple):
    timed: int  # identifies the launch whose period is timed
    seen: int  # when that last came
    began: int  # when the present trial or wait did
    periods: int  # since then
    period: int  # about the shortest of the latest ones
    before: int  # that of the other way, during a trial, and otherwise 0
    wait: int
    is_alone: int


def emit_sharing_pays(module: Module, address: int) -> None:
    """`i1 sharing_pays(i64 launch)` needs the GIL, and takes any number that identifies a launch.

    Its state is at the address, and starts as zeros.
    """
    f = module.function("sharing_pays", BOOL, [I64])
    state, time = Record(_State, f.constant(address, PTR)), now(f)

    def begin(before: Operand, is_alone: Operand) -> None:
        state.set("before", before)
        state.set("is_alone", is_alone)
        state.set("began", time)
        state.set("periods", 0)
        state.set("period", _LONGEST_PERIOD)

    def end_trial(has_won: Value) -> None:
        state.set("wait", has_won.select(f.constant(_FIRST_WAIT), minimum(state.wait * 4, _LONGEST_WAIT)))
        begin(0, state.is_alone ^ (~has_won).to(I64))

    with f.when(state.before.ne(0) & state.is_alone.ne(0) & (time - state.seen > 2 * state.before)):
        end_trial(f.constant(False, BOOL))  # early, since one of many cores could take very long
        state.set("seen", time - _LONGEST_PERIOD // 2)
    with f.when(time - state.seen > _LONGEST_PERIOD):
        begin(0, 0)
        state.set("timed", f.parameters[0])
        state.set("seen", time)
        state.set("wait", _FIRST_WAIT)
        f.ret(f.constant(True, BOOL))
    with f.when(state.timed.eq(f.parameters[0])):
        state.set("period", period := minimum(time - state.seen + 1, state.period + (state.period >> 4)))
        state.set("seen", time)
        state.set("periods", periods := state.periods + 1)
        length = (is_trial := state.before.ne(0)).select(f.constant(1), state.wait)
        is_over = (periods >= length * _TRIAL_PERIODS) & (time - state.began >= length * _TRIAL_TIME)
        with f.when(is_over), f.choose(is_trial) as choice:
            end_trial(period < state.before - (state.before >> 4))
            choice.otherwise()
            begin(period, state.is_alone ^ 1)
    f.ret(state.is_alone.eq(0))
