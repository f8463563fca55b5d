"""The passes over a program, in order. Each takes a program and gives one that does the same."""

import os
import sys
from collections.abc import Callable, Sequence

from taut.ir.printer import show
from taut.ir.program import Program
from taut.ir.verifier import verify
from taut.passes.batching import batch_products
from taut.passes.fission import split_folds
from taut.passes.independence import mark_independent
from taut.passes.invariants import hoist_invariants
from taut.passes.lifetimes import release_early
from taut.passes.routines import call_natively
from taut.passes.skewing import skew_nests

PASSES = (batch_products, call_natively, hoist_invariants, mark_independent, split_folds, skew_nests, release_early)


def optimise(program: Program, passes: Sequence[Callable[[Program], Program]] = PASSES) -> Program:
    """With TAUT_DEBUG=1 the program is verified and printed at each stage, and with TAUT_DEBUG=verify only verified."""
    debug, shown = os.environ.get("TAUT_DEBUG", "0"), ""
    for stage in (None, *passes):
        program = stage(program) if stage else program
        if debug == "1":
            before, shown = shown, show(program)
            title = f"# {stage.__name__ if stage else 'as read'}"
            print(f"{title}: no change" if shown == before else f"{title}\n{shown}", file=sys.stderr)
        if debug in ("1", "verify"):
            verify(program)
    return program
