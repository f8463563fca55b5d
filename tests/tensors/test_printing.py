import ast
import random
import re
from html.parser import HTMLParser

import numpy as np
import pytest

import taut

NAMES = {name: taut.placeholder(name, (3,), "int64") for name in "xyz"}


def built(text):
    """The expression with exactly the text's structure, its numbers made constants."""
    return eval(re.sub(r"\b\d+\b", r"c(\g<0>)", text), {"c": taut.constant, **NAMES})


@pytest.mark.parametrize(
    "text",
    [
        "1 - (2 + 3)", "(1 + 2) * 3", "1 * (2 + 3)", "(1 + 2) / 3", "1 / (2 + 3)", "1 / (2 * 3)", "(1 + 2) % 3",
        "1 % (2 + 3)", "1 % (2 * 3)", "-1", "-(-1)", "-(1 + 2)", "2 * (5 % 3)", "2 * (5 / 3)", "x * (y % z * x)",
        "(x + y) // z", "x ** y ** z", "(x ** y) ** z", "-x ** 3", "(-x) ** 2", "x ** -y", "(x < y) == (y < z)",
        "x & y | z", "(x | y) & ~z", "x << y + 1", "x * -y", "x @ y", "x * 2 + 1",
    ],
)  # fmt: skip
def test_needed_brackets_stay(text):
    assert str(built(text)) == text


@pytest.mark.parametrize(
    "text",
    [
        "(1 + 2) + 3",
        "1 + (2 + 3)",
        "(1 * 2) * 3",
        "1 * (2 * 3)",
        "(1 + 2) - 3",
        "(1 * 2) / 3",
        "(1 * 2) % 3",
        "1 + (2 * 3)",
    ],
)
def test_needless_brackets_go(text):
    assert str(built(text)) == text.replace("(", "").replace(")", "")


def test_leaves_and_calls():
    x, w = NAMES["x"], taut.variable("w", [0.0, 0.0])
    assignment = w.assign(taut.constant(1.0) + 2.0)
    assert (str(assignment), assignment.tolist()) == ("w = 1 + 2", [3, 3])
    assert str(-taut.constant(-1)) == "-(-1)" and str(taut.constant(-2) ** x) == "(-2) ** x"
    assert str(taut.constant([[1, 2], [3, 4]])) == "[[1, 2], [3, 4]]" and str(taut.constant([1.0])) == "[1.0]"
    assert str(x * -0.0 + np.float32(0.1)) == "x * -0.0 + 0.1"
    assert (taut.tensor(np.zeros((9, 9))) + taut.tensor(1, name="b")).formula == "<9x9 float64> + b"
    assert (
        str(np.exp((x + 1)[None, 1:]).sum(axis=1, keepdims=True))
        == "sum(exp((x + 1)[None, 1:]), axis=1, keepdims=True)"
    )
    assert str(taut.truncate_div(x + 1, x) - taut.fmod(x, 2)) == "truncate_div(x + 1, x) - fmod(x, 2)"
    assert (taut.tensor(["a"]) == "b").formula == "['a'] == 'b'"
    assert repr(x + 1) == "Expr(x + 1: 3 int64)"
    assert repr(taut.tensor([1, 2], name="t") * 2) == "Expr(t * 2: 2 int64, [2, 4])"


def run(text, values):
    *statements, last = ast.parse(text).body
    scope = dict(values)
    exec(compile(ast.Module(statements, []), "formula", "exec"), scope)
    return eval(compile(ast.Expression(last.value), "formula", "eval"), scope)


def test_the_text_of_a_random_graph_means_the_same():
    chance = random.Random(0)
    values = {"x": np.array([3, -8, 11]), "y": np.array([5, 7, -2]), "z": np.array([-4, 9, 13])}
    for _ in range(100):
        parts = [(NAMES[name], values[name]) for name in values]
        with np.errstate(all="ignore"):
            for _ in range(12):
                symbol = chance.choice(["+", "-", "*", "//", "%", "&", "|", "^", "* -", "+ ~"])
                parts.append(
                    tuple(
                        eval(f"a {symbol} b", {"a": a, "b": b})
                        for a, b in zip(*chance.choices(parts[-5:], k=2), strict=True)
                    )
                )
            assert run(str(parts[-1][0]), values).tolist() == parts[-1][1].tolist()


def test_a_heavily_shared_graph_stays_short():
    e = taut.placeholder("t1", (), "int64")
    for _ in range(200):
        e = e + e
    assert len(str(e)) < 6000
    assert run(str(e), {"t1": 1}) == 2**200


def test_brackets_stay_where_the_dtype_changes():
    x, i, flag = (taut.placeholder(name, (), dtype) for name, dtype in {"x": "f4", "i": "i1", "flag": bool}.items())
    formulas = [x * (i * i), i * (i * 0.5), x + (flag + flag), x * (x * 2), i * i * x]
    assert list(map(str, formulas)) == ["x * (i * i)", "i * (i * 0.5)", "x + (flag + flag)", "x * x * 2", "i * i * x"]


def test_a_name_is_never_read_as_a_formula():
    assert (taut.tensor(1, name="a + b") * taut.tensor(1, name="layer.0.bias")).formula == "`a + b` * layer.0.bias"


def test_print_shows_the_values_of_an_expression_over_tensors(capsys, tmp_path):
    e = taut.tensor([1, 2], name="t") * 2
    np.save(tmp_path / "x.npy", np.ones(2))
    on_disk, step = taut.open(tmp_path / "x.npy") + e, (w := taut.variable("w", [0, 0])).assign(e)
    print(e, f"{e.sum()}", e + NAMES["x"][:2], on_disk, step, sep="\n")
    assert capsys.readouterr().out.splitlines() == [
        "Expr(t * 2: 2 int64, [2, 4])",
        "Expr(sum(t * 2): scalar int64, 6)",
        "t * 2 + x[:2]",
        on_disk.formula,
        "w = t * 2",
    ]
    assert w.tolist() == [0, 0] and step._repr_html_() is None and on_disk._repr_html_() is None
    step.eval()


class Page(HTMLParser):
    def __init__(self, value):
        super().__init__()
        self.texts, self.tags = [], set()
        self.feed(value._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


def test_a_notebook_shows_a_table():
    t = taut.tensor([[0.1, 2], [np.nan, -4]], "float32", name="t")
    assert Page(t).texts == ["Tensor(t: 2x2 float32)", "0", "1", "0", "0.1", "2", "1", "nan", "-4"]
    assert Page(t[0] * 2).texts == ["Expr(t[0] * 2: 2 float32)", "0", "1", "0.2", "4"]
    assert Page(taut.tensor(3)).texts[1:] == ["3"] and len(Page(taut.tensor(np.ones((0, 2)))).texts) == 1


def test_a_notebook_shows_the_corners_of_a_large_tensor():
    texts = Page(taut.of("bfloat16").with_shape(10**4, 10**3, 10**3, 10**3).all(1.5)).texts
    assert texts.count("1.5") == 300 and {"[0, 2, :, :]", "999"} <= set(texts) and "9,999,997 more" in texts[-1]


def test_text_in_a_notebook_stays_text():
    page = Page(taut.tensor(["<script>"], name="<img src=x>", metadata={"<b>": 1}))
    assert "<script>" in page.texts and not page.tags & {"script", "img", "b"}
