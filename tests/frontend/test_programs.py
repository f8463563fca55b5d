"""Random programs do the same fused as undecorated. TAUT_PROGRAMS=first:last runs other seeds, for a long run."""

import itertools
import os
import warnings

import numpy as np
import pytest
from frontend.loops import LoopProgram, RecursiveProgram
from frontend.observing import differences
from frontend.programs import Program, axes_by_stride, namespace

import taut

SEEDS, LOOP_SEEDS, RECURSIVE_SEEDS = (
    range(*map(int, os.environ.get("TAUT_PROGRAMS", x).split(":"))) for x in ("0:120", "0:36", "0:12")
)


def observe(function, scope, arguments):
    """All that a caller could see of one call."""
    scope["log"].clear()
    try:
        with warnings.catch_warnings(action="ignore"):
            result, error = function(*arguments), None
    except Exception as raised:
        result, error = (), type(raised)
    values = [*(result if type(result) is tuple else [result]), *arguments[:2], scope["TABLE"], *scope["log"]]
    values += vars(scope["STATE"]).values()
    return {
        "error": error,
        "calls": scope["calls"],
        "types": [(type(value), value.dtype, value.shape) for value in values],
        "values": [repr((value + 0).tolist()) for value in values],
        "orders": [axes_by_stride(value) for value in values if value.size],
        "writable": [value.flags.writeable for value in values if value.size],
        "aliases": [np.shares_memory(*pair) for pair in itertools.combinations(values, 2)],
    }


def compare(seed):
    program = Program(seed)
    plain, traced = namespace(), namespace()
    exec(program.source, plain)
    exec(program.source, traced)
    fused = taut.fuse(traced["f"])
    for variant in (0, 1, 2, 3, 0):
        plain["G"] = traced["G"] = 1 + variant // 2
        expected = observe(plain["f"], plain, program.arguments(variant))
        assert observe(fused, traced, program.arguments(variant)) == expected, f"call {variant} of\n{program.source}"


# The last few once aborted LLVM, failed to compile, missed an error, or gave another dtype or layout.
@pytest.mark.parametrize(
    "seed", [*SEEDS, 103711, 103655, 108221, 108282, 110034, 123047, 123240, 134100, 200712, 229151, 243419]
)
def test_a_random_program_does_what_it_does_undecorated(seed):
    compare(seed)


@pytest.mark.parametrize("seed", LOOP_SEEDS)
def test_a_random_program_with_loops_does_what_it_does_undecorated(seed):
    program = LoopProgram(seed)
    assert next(differences(program.source, program.calls, program.has_text), None) is None, program.source


@pytest.mark.parametrize("seed", RECURSIVE_SEEDS)
def test_a_random_recursion_does_what_it_does_undecorated(seed):
    program = RecursiveProgram(seed)
    assert next(differences(program.source, program.calls, program.has_text), None) is None, program.source


def written_through_a_choice(a, b, view, flag):
    chosen = a * 2 if flag > 0 else a
    b[0] = chosen.sum()
    chosen[chosen > 0] = 7
    return -view


def scalar_or_array(a, b, view, flag):
    chosen = a.sum() if flag > 0 else a
    return np.ascontiguousarray(chosen), np.broadcast_to(chosen, (2, 6)), np.broadcast_to(a[a.argmax()], 3)


def scalar_filled(a, b, view, flag):
    total = a.sum()
    total.fill(1)
    a[a.argmax()].fill(1)
    return total


def scalar_assigned(a, b, view, flag):
    total = a.sum()
    total[...] = 2
    return total


def dense_after_all(a, b, view, flag):
    row, thinned = a.reshape(2, 3)[b.cumsum() > 1], a[::2]
    for _ in range(2):
        thinned = np.unique(thinned)
    return row, np.asfortranarray(row), thinned, np.ascontiguousarray(thinned)


def sum_of_nothing(a, b, view, flag):
    return np.asfortranarray(a.reshape(2, 3, 1) * b)[b < 0].sum(axis=0)


def window_too_long(a, b, view, flag):
    return np.full(np.lib.stride_tricks.sliding_window_view(a[a > 2], 2).shape, 1)


def flipped_in_a_loop(a, b, view, flag):
    grid, flipped = a.reshape(2, 3)[::-1], a.reshape(2, 3)
    for _ in range(2):
        flipped = np.flip(grid)
    return np.diff(flipped)


def padded_with_gaps(a, b, view, flag):
    return np.pad(a.reshape(2, 3).astype(int).T[::-1], 1, constant_values=float(b.max()))


def updated_in_finally(a, b, view, flag):
    for _ in range(3):
        a = a + 1
    try:
        repr(a)
    finally:
        flag += 1
    return a


class Holder:
    pass


def assigned_to_what_is_dead(a, b, view, flag):
    holder = Holder()
    holder.first = a
    if b.sum() > flag:
        holder.second = a * 2
    return a + 1


@pytest.mark.parametrize(
    "function",
    [
        written_through_a_choice, scalar_or_array, scalar_filled, scalar_assigned, dense_after_all, sum_of_nothing,
        window_too_long, flipped_in_a_loop, updated_in_finally, padded_with_gaps, assigned_to_what_is_dead,
    ],
)  # fmt: skip
def test_cases_that_long_runs_have_found(function):
    def observed(function):
        a = np.arange(-2.0, 4)
        return observe(function, namespace() | {"calls": 0, "TABLE": a}, (a, np.ones(2), a[:], 0.0))

    assert observed(taut.fuse(function)) == observed(function)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, k: np.ascontiguousarray(a[:, :k]),
        lambda a, k: np.ascontiguousarray(a[:, :20]),
        lambda a, k: np.ascontiguousarray(a[:, : int(a[0, 0]) * k]),
        lambda a, k: np.asfortranarray(a.T[:k]),
        lambda a, k: a[:, :k].ravel(),
        lambda a, k: a[:, :20].ravel(),
        lambda a, k: a[:, :k].reshape(-1),
        lambda a, k: a.T[:k].copy("A"),
    ],
)
def test_a_slice_that_turns_out_whole_is_dense(function):
    fused = taut.fuse(function)
    for length, k in [(30, 12), (31, 13), (32, 14), (32, 32), (20, 20), (30, 1), (30, 0), (33, 15)]:
        a = np.ones((length, length))
        found, wanted = fused(a, k), function(a, k)
        assert np.shares_memory(found, a) == np.shares_memory(wanted, a)
        assert (found.flags.c_contiguous, found.shape) == (wanted.flags.c_contiguous, wanted.shape)


def assigned(a, positions):
    kept = a[a > 0]
    kept[positions] = 1
    return kept


def added(a, positions):
    np.add.at(kept := a + 1, positions, 1)
    return kept


def written(a, positions):
    a[positions] = 1


def joined(a, positions):
    kept = a + 1
    kept[positions] = 1
    return np.concatenate([kept, np.ones(3)])


@pytest.mark.parametrize(
    ("function", "shape"),
    [(assigned, (4,)), (assigned, (0,)), (added, (0,)), (added, (0, 3)), (written, (0,)), (joined, (0,))],
)
def test_positions_in_an_empty_array_are_out_of_range(function, shape):
    with pytest.raises(IndexError, match="out of bounds"):
        taut.fuse(function)(np.zeros(shape), np.array([0]))


def test_bins_are_checked_though_there_are_no_values():
    with pytest.raises(ValueError, match="monotonically"):
        taut.fuse(lambda x, bins: np.digitize(x, bins).sum())(np.zeros(0), np.array([1, 3, 2]))
