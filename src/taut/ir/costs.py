"""About how much work a block does, in scalar operations."""

from taut.graph import Dim, topological
from taut.graph.sizes import volume
from taut.ir import program as ir
from taut.ir.facts import Facts

_PER_STATEMENT = 2
_FEW_ITERATIONS = 16
ENDLESS_COUNT = 2**32
_SORT_WORK, _UFUNC_WORK = 16, 100  # for each value


def _repeats(statement: ir.Statement) -> int | None:
    """Count the runs of a statement's blocks. The answer is None for a loop that may be long."""
    if not isinstance(statement, ir.Loop):
        return 1
    return (
        statement.count
        if statement.counter and type(statement.count) is int and statement.count <= _FEW_ITERATIONS
        else None
    )


def is_unbounded(loop: ir.Loop, facts: Facts) -> bool:
    """Tell whether data decide a loop's count, and could make it as good as endless."""
    negated = facts.least_before(loop.count * -1, None)
    return not facts.is_early(loop.count) and (negated is None or (type(negated) is int and -negated > ENDLESS_COUNT))


def work_of(block: ir.Block) -> int:
    """Estimate a block's work, leaving out long loops and arrays."""
    inner = ((x, part) for x in block if not isinstance(x, ir.Checkpoint) for part in ir.blocks_of(x))
    return _PER_STATEMENT * max(1, len(block)) + sum((_repeats(x) or 0) * work_of(part) for x, part in inner if part)


def routine_work(call: ir.Sort | ir.Ufunc) -> Dim:
    return volume(ir.views_of(call)[0].shape) * (_SORT_WORK if isinstance(call, ir.Sort) else _UFUNC_WORK)


def is_brief(block: ir.Block) -> bool:
    """Tell whether `work_of` counts all of a block's work."""
    for statement in ir.walk(block):
        makes_arrays = isinstance(statement, ir.Draw) and isinstance(statement.target, ir.View)
        is_blank = isinstance(statement, ir.Allocate) and statement.contents is None
        if (
            makes_arrays
            or is_blank
            or isinstance(statement, (ir.Compute, ir.Call, ir.Compress, ir.Sort, ir.Ufunc, ir.Recurse))
            or _repeats(statement) is None
        ):
            return False
    return True


def _may_skip_iterations(block: ir.Block) -> bool:
    """Whether a branch may pass over a long loop, or leave one."""
    if any(isinstance(x, ir.Loop) and _repeats(x) is None and ir.jumps_out(x) for x in block):
        return True
    branch = next((k for k, statement in enumerate(block) if isinstance(statement, ir.If)), len(block))
    return not is_brief(block[branch:])


def steady_work(block: ir.Block, facts: Facts) -> Dim | None:
    """Estimate all of a block's work as a polynomial in the program's first sizes, or None if data decide it."""
    total: Dim = 0
    if _may_skip_iterations(block):
        return None
    for statement in (x for x in block if not isinstance(x, ir.Checkpoint)):
        parts = [steady_work(inner, facts) for inner in ir.blocks_of(statement)]
        times: Dim = 1
        if isinstance(statement, ir.Loop):
            times, parts = statement.count, parts if statement.counter else [None]
        elif isinstance(statement, ir.Compute):
            nodes = topological(statement.roots)
            parts = [sum(volume(map(facts.polynomial, node.shape)) for node in nodes) // 4]
        elif isinstance(statement, (ir.Sort, ir.Ufunc)):
            parts = [routine_work(statement)]
        known = [part for part in parts if part is not None and facts.is_early(part)]
        if len(known) < len(parts) or not facts.is_early(times) or not facts.is_at_least(times):
            return None
        total += _PER_STATEMENT + sum(known[:1]) * times + sum(known[1:])
    return total
