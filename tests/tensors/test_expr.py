import copy
import gc
import itertools
import operator
import pickle
import warnings

import numpy as np
import pytest

import taut
from taut import Expr, Schema
from taut.tensors import recall

A = np.array([[-7, 7, 3], [1, -2, 5]], "int32")
BINARY = [
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "lshift",
    "rshift",
    "and_",
    "or_",
    "xor",
    "lt",
    "le",
    "gt",
    "ge",
    "eq",
    "ne",
]


def same(result, expected):
    np.testing.assert_array_equal(np.asarray(result), expected, strict=True)


@pytest.mark.parametrize("name", BINARY)
def test_operators_follow_numpy_with_anything_on_either_side(name):
    function = getattr(operator, name)
    values = abs(A) if name in ("pow", "lshift", "rshift") else A
    for other in (2, np.int64(2), [1, 2, 3], np.uint8([[1], [2]])):
        same(function(taut.tensor(values), other), function(values, other))
        same(function(other, Expr(values)), function(other, values))


def test_other_operators_and_methods():
    t = taut.tensor(A)
    for use in (
        lambda x: -x + abs(x) - ~x * +x, lambda x: x @ x.T, lambda x: divmod(x, 3)[1], lambda x: x[::-1, [0, 2]],
        lambda x: x.astype("f4") * 0.1, lambda x: x.sum(axis=0), lambda x: np.concatenate([x, A]), lambda x: x[x > 0],
        lambda x: np.unique(x), lambda x: x.mT.clip(0, 4), lambda x: np.add.reduce(x), lambda x: np.where(x > 0, x, 0),
    ):  # fmt: skip
        assert isinstance(use(t), Expr)
        same(use(t), use(A))
    assert (len(t), t.size, t.ndim, 7 in t, [row.tolist() for row in t]) == (2, 6, 2, True, A.tolist())
    assert (float(t.max()), complex(t.max()), "abcdefgh"[t.max()], f"{t.mean():.2f}") == (7, 7, "h", "1.17")
    with pytest.raises(TypeError):
        t + None


def test_the_truncating_pair():
    assert taut.truncate_div(taut.tensor([-7, 7]), [2, -2]).tolist() == [-3, -3]
    assert taut.truncate_div(-7.0, 2).item() == -3.0
    assert taut.fmod(taut.tensor([-7, 7]), [2, -2]).tolist() == [-1, 1]


def test_writes_rebind_one_expression():
    e = Expr(A)
    before, alias = e + 0, e
    e[0, 1:] = 9
    e += 1
    np.multiply(e, 2, out=e, where=A > 0)
    np.add.at(e, (0, [0, 0]), 1)
    assert alias.tolist() == [[-4, 20, 20], [4, -1, 12]]
    same(before, A)
    with pytest.raises(TypeError, match="cannot cast"):
        e += 0.5
    array = np.zeros((2, 3))
    array += before
    assert type(array) is np.ndarray and array.tolist() == A.tolist()


@pytest.mark.parametrize(
    "part",
    [
        lambda x: x[0], lambda x: x.T[::-1][1:], lambda x: x.reshape(-1)[::2], lambda x: np.expand_dims(x, 0),
        lambda x: x.T.reshape(-1), lambda x: x[[0]], lambda x: x.flatten(), lambda x: x[0, 1], lambda x: x[0, 1, ...],
    ],
)  # fmt: skip
def test_writes_pass_through_views_as_in_numpy(part):
    outcomes = []
    for whole in (A.copy(), Expr(A)):
        viewed = part(whole)
        viewed += 10
        earlier = viewed * 1
        whole[0][1] = 100
        outcomes.append([each.tolist() for each in (whole, viewed, earlier)])
    assert outcomes[0] == outcomes[1]


def test_a_write_that_could_reach_nothing_is_refused():
    with pytest.raises(TypeError, match="never change"):
        taut.tensor(A)[0][1] = 5
    with pytest.raises(taut.ExpressionError, match="read-only"):
        np.broadcast_to(Expr(A), (2, 2, 3))[0] = 5
    x = taut.placeholder("x", ("n",), "float32")
    with pytest.raises(taut.ExpressionError, match="depends on the data"):
        x[x > 0]


def test_foreign_operands_are_copied_at_once(tmp_path):
    source = np.ones(2)
    read_only = source.view()
    read_only.setflags(write=False)
    t = taut.tensor([0.0, 0.0])
    lazy = [t + read_only, np.add(source, t), np.stack([t, source])[1], taut.constant(taut.view(source))]
    source[:] = 5
    assert [e.tolist() for e in lazy] == [[1, 1]] * 4
    mapped = np.memmap(tmp_path / "a", "f8", "w+", shape=2)
    for operand in (mapped, np.asarray(mapped)[::-1]):
        with pytest.raises(taut.ExpressionError, match=r"taut\.open"):
            t + operand
    assert (t + taut.view(mapped)).tolist() == [0, 0]


def test_placeholders_have_named_axes():
    x, y = taut.placeholder("x", ("n", 3), "float32"), taut.placeholder("y", ("n", 1), "float32")
    e = (x * y).reshape(-1) / x.shape[0]
    assert ((x * y).schema, str(e.schema)) == (Schema(("n", 3), "float32"), "3*n float32")
    for n in (1, 4):
        same(e.eval(x=np.ones((n, 3), "f4"), y=[[n]] * n), np.ones(3 * n, "f4"))
    with pytest.raises(taut.SchemaError, match="do not broadcast"):
        x + taut.placeholder("z", ("m", 3), "float32")


@pytest.mark.parametrize("prepare", [lambda e: e.eval, taut.compile])
@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"x": np.int8([1])}, "no value was given for 'y'"),
        ({"x": [1], "y": [1], "z": 1}, "no placeholder is named 'z'"),
        ({"x": np.int8([1]), "y": np.int8([1, 2])}, "argument y: expected n int8, where n is 1, but got 2 int8"),
        ({"x": np.int16([1]), "y": np.int8([1])}, "argument x: expected n int8, but got 1 int16"),
        ({"x": [1.5], "y": [1]}, "argument x: expected n int8, but got 1 float64"),
        ({"x": [300], "y": [1]}, "300 out of bounds"),
    ],
)
def test_arguments_are_checked(prepare, values, cause):
    run = prepare(taut.placeholder("x", ("n",), "int8") + taut.placeholder("y", ("n",), "int8"))
    for _ in range(3):
        assert run(x=np.int8([1]), y=np.int8([2])).tolist() == [3]
    with pytest.raises(taut.TautError, match=cause):
        run(**values)


def test_compile_answers_in_the_form_of_its_outputs():
    x, y = taut.placeholder("x", ("n",), "float64"), taut.placeholder("y", (), "float64")
    several = taut.compile([x - y, x.sum()], inputs=[y, x])
    by_name = taut.compile({"twice": x * 2, "same": x})
    for n, make in itertools.product((1, 2, 2, 2, 70), (np.asarray, taut.tensor)):
        values = np.arange(float(n))
        difference, total = several(np.array(1.0), x=make(values))
        assert (difference.tolist(), total.item()) == ((values - 1).tolist(), values.sum())
        answer = by_name(make(values))
        values[:] = -1
        assert (answer["twice"].values[-1], answer["same"].values[-1]) == (2 * n - 2, n - 1)
    with pytest.raises(taut.ExpressionError, match="both by position and by name"):
        by_name(values, x=values)
    with pytest.raises(taut.ExpressionError, match="inputs="):
        taut.compile(x + y)(values, 1.0)


def test_rules_on_a_placeholder_hold_at_every_call():
    run = taut.compile(taut.placeholder("x", Schema(("n",), "float64", bounds=(0, 1))) * 2)
    for _ in range(50):
        assert run(np.ones(1)).tolist() == [2]
    with pytest.raises(taut.SchemaError, match="outside"):
        run(np.full(1, 2.0))


def test_assignments_happen_together_after_all_reads():
    start = np.float32([1, 2])
    a, b = taut.variable("a", start), taut.variable("b", [3, 4], "float32")
    start[0], before = 9, a.eval()
    swap = taut.compile([a.assign(b), b.assign(a), a * 10])
    assert [t.tolist() for t in swap()] == [[3, 4], [1, 2], [10, 20]]
    for _ in range(20):
        swap()
    assert (a.tolist(), b.tolist(), before.tolist()) == ([3, 4], [1, 2], [1, 2])
    step = a.assign(a + 1) * 2
    assert (step.tolist(), step.tolist(), a.assign(0).tolist()) == ([8, 10], [10, 12], [0, 0])
    assert a.assign_from(itertools.count()).tolist() == [0, 1]


@pytest.mark.filterwarnings("ignore:the assignment")
def test_bad_assignments_change_nothing():
    w = taut.variable("w", [1, 2], "int8")
    x = taut.placeholder("x", ("n",), "int8")
    for assign, cause in [
        (lambda: (w + 1).assign(1), "only a variable"),
        (lambda: w.assign([1, 2, 3]), "w is 2 int8, but the value is 3 int8"),
        (lambda: w.assign(0.5), "cannot cast"),
        (lambda: w.assign([0.5, 1]), "but got 2 float64"),
        (lambda: w.assign_from([1]), "needs 2 values, but there are 1"),
        (lambda: w.assign_from(np.int8([1, 2, 3])), "needs 2 values, but there are 3"),
        (lambda: w.assign(x).eval(x=[1]), "w is 2 int8, but the value is 1 int8"),
        (lambda: (w.assign(1) + w.assign(2)).eval(), "assigned twice"),
        (lambda: w.__setitem__(0, 1), "only through `assign`"),
    ]:
        with pytest.raises(taut.TautError, match=cause):
            assign()
    assert w.tolist() == [1, 2]


def test_only_an_assignment_that_never_runs_warns():
    w = taut.variable("w", 1.0)
    with pytest.warns(RuntimeWarning, match="assignment to 'w' was never evaluated") as caught:
        repr(w.assign(2))
    assert (caught[0].filename, w.item()) == (__file__, 1)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        w.assign(2).eval()
        taut.compile(w.assign(3))()
        gc.collect()
    assert not [each for each in caught if "assignment" in str(each.message)]


def test_key_and_children():
    x = taut.placeholder("x", (), "float32")
    e = x - 1
    assert len({e.key, copy.copy(e).key, copy.deepcopy(e).key, (x - 1).key}) == 2
    assert ([str(child) for child in e.children], e.children[0].key, x.children) == (["x", "1"], x.key, ())
    assert pickle.loads(pickle.dumps(taut.tensor([1]) + 1)).tolist() == [2]
    with pytest.raises(TypeError, match="pickled"):
        pickle.dumps(e)


class Counted(taut.Op):
    calls = 0

    def compute(self, x):
        Counted.calls += 1
        return x


def test_only_what_cannot_change_is_evaluated_once():
    for source, calls in [(taut.tensor(A), 1), (taut.view(A), 4), (taut.variable("w", A), 4)]:
        Counted.calls = 0
        e = Expr(Counted(source))
        e.eval().set_metadata("k", 1)
        assert (e.tolist(), e.eval().metadata, (e + 1).item(0), Counted.calls) == (A.tolist(), {}, -6, calls)


@pytest.mark.parametrize("look", [lambda x: float(x.sum()), np.asarray])
def test_an_iteration_takes_linear_time_and_bounded_memory(look):
    x, Counted.calls, kept = Expr(np.zeros(2)), 0, len(recall._kept)
    for _ in range(40):
        x = sum([0] * 20, Expr(Counted(x)) + 1)
        look(x)
        assert len(recall._kept) <= kept + 2
    assert x.item(0) == 40 and Counted.calls < 40 * 5


def test_no_walk_recurses():
    x = e = taut.placeholder("x", (2,), "int64")
    for _ in range(100_000):
        e = e + x
    assert len(str(e)) == 400_001 and len(repr(e)) < 500
    assert e.eval(x=[1, 2]).tolist() == [100_001, 200_002]


class Swish(taut.Op):
    def __init__(self, x, beta=1.0):
        super().__init__(x)
        self.beta = beta

    def define(self, x):
        return x / (1 + np.exp(-self.beta * x))


class RowMedian(taut.Op):
    def schema(self, x):
        if x.rank != 2:
            raise taut.SchemaError(f"RowMedian needs a matrix, not {x}")
        return Schema(x.shape[:1], "float64")

    def compute(self, x):
        return np.median(x, axis=1)


def test_users_operations():
    x = taut.placeholder("x", ("n", 3), "float64")
    op = Swish(x, 2.0)
    e = Expr(RowMedian(Expr(op))) + x[:, 0]
    op.beta = 0
    assert (str(e), e.schema) == ("RowMedian(Swish(x)) + x[:, 0]", Schema(("n",), "float64"))
    np.testing.assert_allclose(e.eval(x=A * 1.0), np.median(A / (1 + np.exp(-2.0 * A)), axis=1) + A[:, 0])
    with pytest.raises(taut.SchemaError, match="needs a matrix"):
        Expr(RowMedian(x[0]))


def test_an_operation_cannot_break_its_word():
    class Shrinks(taut.Op):
        def compute(self, x):
            return x[:1]

    class Writes(taut.Op):
        def compute(self, x):
            x += 1

    class Disagrees(RowMedian):
        def define(self, x):
            return x

    for op, cause in [
        (Shrinks, "expected 2x3 int32, but got 1x3"),
        (Writes, "read-only"),
        (Disagrees, "`define` gives"),
        (taut.Op, "needs a `define`"),
    ]:
        with pytest.raises(ValueError, match=cause):
            Expr(op(A)).eval()


def test_a_deep_copy_has_its_own_variables_and_borrows_nothing():
    source = np.ones(2)
    w = taut.variable("w", [1.0, 2])
    original = {"w": w, "scaled": w * taut.view(source)}
    snapshot = copy.deepcopy(original)
    w.assign(0).eval()
    source[:] = 5
    assert snapshot["scaled"].tolist() == [1, 2]
    snapshot["w"].assign(3).eval()
    assert (snapshot["scaled"].tolist(), w.tolist()) == ([3, 3], [0, 0])


def test_an_augmented_assignment_to_a_variable_is_not_silently_lost():
    w = taut.variable("w", [1.0, 2])
    with pytest.raises(taut.ExpressionError, match="only through `assign`"):
        w -= 1


def test_an_expression_behaves_the_same_however_often_it_is_evaluated():
    source = np.zeros(1)
    x, w = taut.placeholder("x", ("n",), "float64"), taut.variable("w", 0.0)
    update = w.assign(w + (np.sqrt(x) + taut.view(source)).sum())
    total = 0
    for turn in range(40):
        source[0], length = turn, 1 + turn % 2
        total += (2 + turn) * length
        assert update.eval(x=np.full(length, 4.0)).item() == total
        with pytest.raises(taut.SchemaError, match="error in eval, argument x: expected n float64, but got 1 int64"):
            update.eval(x=np.array([4]))
        with pytest.raises(taut.NonFiniteError, match="error in sqrt"):
            update.eval(x=[-1], finite=True)


def test_a_write_reaches_an_expression_that_was_evaluated_often():
    e = taut.view(np.zeros(2)) + 1
    assert all(e.tolist() == [1, 1] for _ in range(40))
    e[0] = 5
    assert e.tolist() == [5, 1]


def test_arguments_that_cannot_be_meant_are_refused():
    x = taut.placeholder("x", (1,), "float32")
    with pytest.raises(taut.SchemaError, match="by its placeholder's name"):
        x.eval(np.ones(1, "float32"))
    with pytest.raises(taut.SchemaError, match="argument x: a value is not finite as float32"):
        x.eval(x=[1e39])


def test_an_integer_that_does_not_fit_is_refused_after_one_that_did():
    t = taut.tensor([1], "int8")
    assert [(t + 100).item(), (t + 100).item(), (t < 300).item(), (t < 300).item()] == [101, 101, True, True]
    with pytest.raises(OverflowError):
        t + 300


def test_the_rules_of_a_defined_op_are_enforced():
    class Share(taut.Op):
        def schema(self, x):
            return Schema(x.shape, x.dtype, bounds=(0, 1))

        def define(self, x):
            return x / 10

    assert Expr(Share(taut.tensor([5.0]))).tolist() == [0.5]
    with pytest.raises(taut.SchemaError, match=r"error in Share: .* outside"):
        Expr(Share(taut.tensor([50.0]))).eval()


def test_a_repr_never_raises():
    class Failing(taut.Op):
        def compute(self, x):
            raise KeyError("mine")

    assert repr(Expr(Failing(1.0))).endswith("which raises KeyError: 'mine')")
