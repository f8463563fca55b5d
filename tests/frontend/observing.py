"""All that a caller could see of a call of a random program with loops."""

import itertools
import warnings

import numpy as np
from frontend.loops import Probe, Unfit, load, prepare
from frontend.programs import axes_by_stride

import taut


def _described(value, path, seen, arrays, has_ties):
    """Pairs of a path and what is there. An object that was seen before is described by its first path."""
    if isinstance(value, (np.ndarray, list, dict)) or type(value).__name__ == "Box":
        if id(value) in seen:
            yield path, f"is {seen[id(value)]}"
            return
        seen[id(value)] = path
    if isinstance(value, np.ndarray):
        arrays[path] = value
        plain = value + 0 if has_ties and value.dtype.kind == "f" else value
        layout = (axes_by_stride(value), value.flags.writeable) if value.size else None
        yield path, f"{value.dtype} {value.shape} {layout} {plain.tolist()}"
    elif isinstance(value, (tuple, list, dict)) or type(value).__name__ == "Box":
        items = dict(enumerate(value)) if isinstance(value, (tuple, list)) else getattr(value, "__dict__", value)
        yield path, f"{type(value).__name__} of {list(items)}"
        for key, item in items.items():
            yield from _described(item, f"{path}[{key!r}]", seen, arrays, has_ties)
    else:
        yield path, repr(value + 0 if has_ties and isinstance(value, (float, np.floating)) else value)


def observe(function, scope, call, has_ties):
    arguments = prepare(scope, call)
    try:
        result, error = function(*arguments), None
    except SystemError:
        raise
    except Exception as raised:
        result, error = None, f"{type(raised).__name__}: {'' if has_ties else raised}"
    state = {"error": error, "argument": arguments, "result": result}
    state |= {name: scope[name] for name in ("G", "TABLE", "log")}
    seen, arrays = {}, {}
    facts = dict(fact for name, value in state.items() for fact in _described(value, name, seen, arrays, has_ties))
    pairs = itertools.combinations(list(arrays)[:30], 2)
    return facts | {"overlaps": [(a, b) for a, b in pairs if np.shares_memory(arrays[a], arrays[b])]}


def differences(source, calls, has_text=True):
    """For each call that differs when fused: the call, where it differs, and what is there fused and undecorated."""
    with warnings.catch_warnings(action="ignore"):
        probe, plain, ours = Probe(source), load(source), load(source, has_text)
        fused = taut.fuse(ours["f"])
        for call in calls:
            try:
                probe.run(call)
            except Unfit:
                continue
            want, got = observe(plain["f"], plain, call, probe.has_ties), observe(fused, ours, call, probe.has_ties)
            if path := next((path for path in want if got.get(path) != want[path]), None):
                yield call, path, got.get(path), want[path]
