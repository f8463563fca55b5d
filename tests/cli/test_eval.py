import os
import subprocess
import sys

import numpy as np
import pytest
from formats.samples import quantized
from sklearn.datasets import load_sample_image

import taut


def test_a_photograph_is_normalised_by_the_real_command(command):
    np.save("photo.npy", photo := load_sample_image("china.jpg"))
    arguments = ["eval", "(x - mean(x, axis=0)) / std(x, axis=0)", "x=photo.npy", "-o", "out.npy"]
    subprocess.run([sys.executable, "-m", "taut", *arguments], check=True)
    np.testing.assert_allclose(np.load("out.npy"), (photo - photo.mean(axis=0)) / photo.std(axis=0), atol=1e-12)


def test_the_output_may_be_an_input(command):
    np.save("a.npy", np.arange(5000))
    command("eval", "x + 1", "x=a.npy", "-o", "a.npy")
    assert np.array_equal(np.load("a.npy"), np.arange(5000) + 1)


@pytest.mark.parametrize("extension", ["npz", "safetensors", "JSON"])
def test_picked_tensors_numbers_and_a_leading_minus(command, extension):
    taut.save(f"m.{extension}", {"dense:0": np.float32([1, 2]), "b": np.float32([10, 20])})
    bindings = f"out=m.{extension}:dense:0", f"finite=m.{extension}:b", "k=-2.5"
    command("eval", "-out*k+finite", *bindings, "-o", f"r.{extension}")
    assert taut.load(f"r.{extension}").equals(taut.tensor([12.5, 25], "float32"))


def test_quantized_inputs_are_real_values_unless_raw(command):
    taut.save("q.safetensors", quantized())
    assert command("eval", "x[0, 0]", "x=q.safetensors").stdout == "1.5\n"
    assert command("eval", "x[0, 0]", "x=q.safetensors", "--raw").stdout == "1\n"


def test_the_summary(command):
    np.save("a.npy", [1.0, 2.0])
    titles, row, values = command("eval", "x * 2", "x=a.npy").stdout.splitlines()
    assert (
        dict(zip(titles.split(), row.split(), strict=True)).items() >= {"shape": "2", "mean": "3", "std": "1"}.items()
    )
    assert values == "[2. 4.]"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["x + y", "x=a.npy"], "x + y\n"),
        (["x +* 2", "x=a.npy"], "^"),
        (["x + y", "x=a.npy", "y=m.npz:v"], "2 and 3"),
        (["x", "x=missing.npy"], "taut: missing.npy: No such file or directory\n"),
        (["x", "x=m.npz"], "pick one tensor, as m.npz:TENSOR; it holds 'weight', 'v'"),
        (["x", "x=m.npz:wieght"], "no tensor 'wieght'; it holds 'weight'"),
        (["x", "+", "1", "x=a.npy"], "Put the whole formula in quotes"),
        (["x", "x=1", "x=2"], "x is given twice"),
        (["log(x) + 1", "x=a.npy", "--finite"], "log"),
    ],
)
def test_a_failure_is_one_message_and_loses_nothing(command, arguments, message):
    np.save("a.npy", [1.0, -2.0])
    np.savez("m.npz", weight=[1], v=[1, 2, 3])
    assert message in command.error("eval", *arguments, "-o", "a.npy")
    assert np.load("a.npy").tolist() == [1, -2] and sorted(os.listdir()) == ["a.npy", "m.npz"]


def test_a_wrong_output_is_refused_first(command):
    assert "out.txt: the name must end in" in command.error("eval", "x", "x=missing.npy", "-o", "out.txt")


def test_help_imports_no_command():
    script = (
        "import sys, taut.cli; taut.cli.main(['--help'], standalone_mode=False); sys.exit('taut.graph' in sys.modules)"
    )
    assert (
        "inspect" in subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    )


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2", "float4_e2m1fn", "int4"])
def test_arithmetic_on_a_dtype_for_storage_is_done_in_a_wider_one(command, dtype):
    w = taut.tensor(np.float32([1, 2, 3, 4] * 2500)).astype(dtype).eval()
    taut.save("w.safetensors", w)
    for formula, expected in [("mean(w)", 2.5), ("sum(w[::-1] * w)", 50_000), ("max(cumsum(w))", 25_000)]:
        assert float(command("eval", formula, "w=w.safetensors").stdout) == expected
    assert "cannot hold" in command.error("eval", "sum(w * w)", "w=w.safetensors", "-o", "out.safetensors")
    command("eval", "maximum(w, w[0])", "w=w.safetensors", "-o", "out.safetensors")
    assert taut.load("out.safetensors").equals(np.maximum(w, w[0]).eval())


def test_numbers_at_and_past_a_dtypes_ends(command):
    np.save("u.npy", np.uint8([200, 100, 250]))
    np.save("i.npy", np.int8([-128]))
    for formula, expected in [("min(where(u > 150, u, -1))", -1), ("max(i // -1)", 128)]:
        assert int(command("eval", formula, "u=u.npy", "i=i.npy").stdout) == expected
    assert "float16 cannot hold" in command.error("eval", "hypot(u * u, u * u)", "u=u.npy")


def test_clip_bounds_what_has_been_widened(command):
    np.save("u.npy", u := np.uint8([200, 100, 250]))
    for formula in "clip(u + 50, 0, 255)", "clip(u - 150, 0, 255)", "(u + u).clip(max=255)", "clip(u - 150, 0, u)":
        command("eval", formula, "u=u.npy", "-o", "out.npy")
        assert np.load("out.npy").dtype == np.uint8
        assert np.load("out.npy").tolist() == taut.evaluate(formula, u=u.astype(int)).tolist()
    assert command("eval", "max(clip(u * 2, 0, 300))", "u=u.npy").stdout == "300\n"


@pytest.mark.parametrize(
    ("formula", "expected"),
    [("vecdot(x, x)", 50_000), ("max(x * 256 + x)", 51_400), ("min(x - 300)", -200), ("uint8(sum(x))", 44)],
)
def test_bytes_take_any_number_and_sum_their_products(command, formula, expected):
    np.save("x.npy", np.uint8([200, 100]))
    assert int(command("eval", formula, "x=x.npy").stdout) == expected


def test_totals_of_float16_do_not_overflow(command):
    np.save("x.npy", x := np.float16([300, -400, 0.1]))
    assert float(command("eval", "sqrt(vecdot(x, x)) + sum(x == 0.1)", "x=x.npy").stdout) == pytest.approx(501)
    command("eval", "x / sqrt(sum(x * x))", "x=x.npy", "-o", "unit.npy")
    np.testing.assert_array_equal(np.load("unit.npy"), x / 500, strict=True)
    assert "float16 cannot hold" in command.error("eval", "sum(x * x)", "x=x.npy", "-o", "total.npy")
