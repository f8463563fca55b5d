"""Gradients through loops, branches and writes are compiled, and agree with finite differences."""

import math

import numpy as np
import pytest
import scipy.linalg
import scipy.special
import scipy.stats

import taut

rng = np.random.default_rng(0)


def garch(p, x):
    variance = np.empty(len(x))
    variance[0] = x.var()
    for t in range(1, len(x)):
        variance[t] = p[0] + p[1] * x[t - 1] ** 2 + p[2] * variance[t - 1]
    return np.sum(np.log(variance) + x**2 / variance)


def with_a_list(p, x):
    levels = [p[0]]
    for value in x:
        levels.append(p[1] * levels[-1] + p[2] * value)
    return np.sum(x / (1 + np.array(levels)[1:] ** 2))


def with_jumps(p, x):
    level, total = 0.0, 0
    for value in x:
        if abs(error := value - level) > 1.5:
            total += abs(error) * scipy.special.gammaln(p[0] + 1)
            continue
        if total > 200:
            break
        level = max(level + math.exp(-p[1]) * error, -p[2])
        total += math.log1p(error**2)
    return total


def diffusion(p, x):
    old, new = x.copy(), x * p[2]
    for _ in range(40):
        new[1:-1] = old[1:-1] + p[0] * (old[2:] - 2 * old[1:-1] + old[:-2]) + p[1] * np.tanh(new[1:-1]) / 9
        old, new = new, old
    return old @ new


def nested(p, x):
    state, table = np.ones(2), np.zeros((len(x), 2))
    for i in range(len(x)):
        while state.sum() > 1.7:
            state = state * p[1]
        state = np.array([[p[0], 0.5], [p[2], 0.6]]) @ state + x[i] ** 2
        table[i] = state
    return np.sqrt(table).mean()


def starts_from_data(p, x):
    for k in range(50):
        x = np.sin(x[::-1]) * p[k % 3] + 1
    return x.sum()


def with_a_return(p, x):
    logs = np.log(x * p[0])
    if p[1] > 0.35:
        return -np.inf if p[1] > 5 else np.where(x > 0, logs * p[1], 0).sum()
    return p[2] ** 2


def settled_on_each_path(p, x):
    table, kept = np.outer(x, p), [0.5]
    if p[1] > 0.35:
        kept.append(p[2] ** 2)
        table[0] = x[:3] * p[0]
    table[1, 1] = kept[-1]
    return np.sin(table).sum()


def short_loop(p, x):
    for k in range(3):
        x = np.tanh(p[k] * x)
    return x[np.array([0, 0, 5])].sum() + np.outer(x, p)[np.arange(len(x)), (x > 0) * -1].sum()


def with_libraries(p, x):
    kernel = np.exp(-((x[:, None] - x) ** 2) * p[0]) + np.eye(len(x)) * p[1]
    weights = scipy.linalg.cho_solve((np.linalg.cholesky(kernel), True), x)
    weights += scipy.linalg.cho_factor(kernel)[0].sum(0) + scipy.linalg.cholesky(kernel, lower=True)[-1]
    return np.linalg.slogdet(kernel)[1] + scipy.stats.t.logpdf(weights, 9 * p[2], scale=p[1]).sum()


def over_the_past(p, x):
    cases, weights = np.ones(len(x)), np.exp(-p[0] * np.arange(len(x)))
    for t in range(len(x)):
        recent = cases[max(0, t - 4) : t + 1]
        cases[t] = p[1] * np.tanh(cases[:t][::-1] @ weights[:t]) + p[2] * recent[recent < 0.5].cumsum().sum() + x[t]
    return cases @ x


def censored(p, x):
    is_seen, mean = x > 0, np.outer(x, p)
    return scipy.stats.norm.logcdf(-mean[~is_seen][:, p > 0.25]).sum() + np.diff(mean[mean > p[0]]).std()


def grouped(p, x):
    group, totals = np.arange(len(x)) % 3, np.zeros((3, 3))
    np.add.at(totals, group, np.outer(x, p))
    np.subtract.at(totals, (group, group), p[0])
    return np.sin(totals).sum() + np.bincount(group, np.exp(x * p[group])).prod()


def running(p, x):
    risk = np.outer(x, p) + p**2
    peaks = np.maximum.accumulate(risk, axis=1) * np.logaddexp.accumulate(risk)
    return peaks.sum() + np.logaddexp.reduce(risk) @ np.fmin.reduce(risk)


@pytest.mark.parametrize(
    "function",
    [
        over_the_past,
        censored,
        grouped,
        running,
        with_libraries,
        settled_on_each_path,
        garch,
        with_a_list,
        with_jumps,
        diffusion,
        nested,
        starts_from_data,
        with_a_return,
        short_loop,
    ],
)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_compiled_gradient_agrees_with_differences(function):
    both = taut.value_and_grad(function)
    for p in (np.array([0.2, 0.4, 0.5]), np.array([0.1, 0.3, 0.7])):
        x = rng.standard_normal((1500 if function in (garch, with_jumps) else 90) + int(p[0] * 20))
        assert taut.explain(both, p, x).mode == "replay"
        value, gradient = both(p, x)
        slopes = [(function(p + step, x) - function(p - step, x)) / 2e-7 for step in np.eye(3) * 1e-7]
        assert value == pytest.approx(function(p, x)) and gradient == pytest.approx(slopes, rel=1e-5, abs=1e-5)


def trajectory(body, result="np.array(states)", start="[state]"):
    exec(
        f"def loss(p, x):\n state = p * 2\n states = {start}\n for t in range(len(x)):\n"
        f"  state = np.tanh(state * p + x[t])\n  {body}\n found = {result}\n"
        " return (found.ravel() * np.cos(np.arange(found.size))).sum()",
        names := {"np": np},
    )
    return names["loss"]


def assert_is_the_slope(function, x):
    p, gradient = np.array([0.2, 0.4, 0.5]), taut.grad(function)
    slopes = [(function(p + step, x) - function(p - step, x)) / 2e-7 for step in np.eye(3) * 1e-7]
    assert gradient(p, x) == pytest.approx(slopes, rel=1e-5, abs=1e-5)
    return taut.explain(gradient, p, x).mode


@pytest.mark.parametrize(
    "parts",
    [
        ("states.append(state)", "np.array(states).T"),
        ("state += 1; states.append(state.copy()); state[0] = 0", "np.stack(states, axis=-1)", "[]"),
        ("states.append(states[-1] / 2 + state + states[t // 2])", "np.concatenate(states[3:])"),
        ("if x[t] > 0: states += [np.outer(state, p[:2]).T]", "np.hstack(states) + np.vstack(states).sum()", "[]"),
        ("states.append(state); states[0] = states.pop(t // 3) / 2; states.append(p)", "np.column_stack(states)"),
        (
            "states[0].append(state); states[1].append(np.outer(state, p))",
            "sum(b @ a for a, b in zip(states[0][-2::-1], states[1][1:]))",
            "(\n[],\n[])",
        ),
        ("states.append(state[::2])", "sum(each * 2 for each in states) + np.mean(states, axis=0)", "[]"),
    ],
)
def test_a_list_of_arrays_may_grow_in_a_compiled_gradient(parts):
    assert assert_is_the_slope(trajectory(*parts), rng.standard_normal(90)) == "replay"


@pytest.mark.parametrize(
    "parts",
    [
        ("states.append(state); state *= 0.5",),
        ("other = state * 2; states.append(other); other[0] = 1",),
        ("states.append(state); states[t][1] += p[0]",),
        ("states.append(state)", "np.array(states).T; found.T[1:, :2].T.ravel()[0] = found[:1].reshape(-1)[0] = 3"),
        ("states.append(state); state = state + (states[-1] is state)",),
        ("states.append(p); p[0] = p[0] * 0.99",),
        ("states.append(state[: 1 + t % 2])", "np.concatenate(states)"),
    ],
)
def test_a_list_in_a_gradient_holds_the_very_arrays(parts):
    function = trajectory(*parts)
    assert_is_the_slope(lambda p, x: function(p.copy(), x), rng.standard_normal(34))


def test_a_list_may_hold_narrow_floats_of_any_length():
    function, x = trajectory("states.append(state)"), rng.standard_normal(90)
    gradient = taut.grad(function)
    for p in (rng.random(3), rng.random(11)):
        narrow = p.astype("f4"), x.astype("f4")
        assert taut.explain(gradient, *narrow).mode == "replay"
        assert gradient(*narrow) == pytest.approx(gradient(p, x), abs=1e-4)


def test_nested_arguments_and_extra_results_compile_inside_a_fused_loop():
    def loss(params, x):
        level = np.float32(0)
        for value in x:
            level = level * params["decay"][0] + value * params["gain"]
        return (level - 3) ** 2, {"level": level}

    slope = taut.grad(loss, has_aux=True)

    def fit(decay, gain, x):
        for _ in range(5):
            by, extra = slope({"decay": decay, "gain": gain}, x)
            decay, gain = decay - 0.01 * by["decay"], gain - 0.01 * by["gain"]
        return *decay, gain, extra["level"]

    args = np.float32([0.5, 7]), np.float32(1), np.ones(70, "float32")
    assert taut.explain(fit, *args).mode == "replay"
    by, _ = slope({"decay": args[0], "gain": args[1]}, args[2])
    assert (by["decay"].dtype, [*by["decay"], by["gain"]]) == (np.float32, pytest.approx([-8, 0, -4]))
    assert taut.fuse(fit)(*args) == pytest.approx(fit(*args))


def test_a_body_that_cpython_runs_may_select_by_a_mask_of_its_argument(capsys):
    def loss(p):
        print("called")
        return np.sum(p[p > 0] ** 2)

    assert taut.grad(loss)(np.array([-1.0, 2.0, 3.0])).tolist() == [0, 4, 6]
    assert capsys.readouterr().out == "called\n"
