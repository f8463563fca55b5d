import os
import pty
import sys
from pathlib import Path

import numpy as np
import pytest
from formats.samples import quantized

import taut
from taut.cli.console import print_table
from taut.dtypes import as_dtype
from taut.formats.source import BLOCK_VALUES
from taut.outofcore import progress

pytestmark = pytest.mark.usefixtures("either_way")

RNG = np.random.default_rng(0)
LONG = 2 * BLOCK_VALUES + 3


def assert_statistics(row, array):
    wide = np.abs(array) if array.dtype.kind == "c" else array.astype(np.float64)
    finite = wide[np.isfinite(wide)].astype(np.float64)
    expected = {"min": finite.min(), "max": finite.max(), "mean": finite.mean(), "std": finite.std()}
    expected |= {"nan": np.isnan(wide).sum(), "inf": np.isinf(wide).sum(), "bytes": array.nbytes}
    assert {key: row[key] for key in expected} == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize(
    "dtype", ["bool", "uint8", "int64", "int4", "float16", "bfloat16", "float8_e4m3fn", "float32", "complex64"]
)
def test_statistics_of_each_dtype(command, dtype):
    taut.save("a.safetensors", array := RNG.uniform(0, 7, (37, 11)).astype(as_dtype(dtype)))
    assert_statistics(command.json("inspect", "a.safetensors")["tensors"][0], array)


def test_statistics_across_blocks(command):
    holes = RNG.standard_normal(LONG, np.float32) + np.linspace(0, 50, LONG, dtype=np.float32)
    holes[: BLOCK_VALUES + 2], holes[-2:] = np.nan, (np.inf, -np.inf)
    arrays = {"holes": holes, "offset": RNG.standard_normal(LONG) + 1e8, "huge": np.float32([3e38, -3e38, 3e38])}
    taut.save("a.safetensors", arrays)
    for row in command.json("inspect", "a.safetensors")["tensors"]:
        assert_statistics(row, arrays[row["name"]])


def test_tensors_without_statistics_and_exact_integers(command):
    taut.save("a.json", {"empty": np.zeros((0, 3)), "nan": [np.nan], "text": ["a"], "big": [2**62 + 1, 3]})
    *rows, big = command.json("inspect", "a.json")["tensors"]
    assert [(row["mean"], row["nan"]) for row in rows] == [(None, 0), (None, 1), (None, None)]
    assert big["max"] == 2**62 + 1


def test_quantization_filters_and_picking(command):
    taut.save("a.npz", {"layer.0.w": quantized(), "layer.0.b": [1.0], "layer.1.w": [2.0]})

    def names(*arguments):
        return [row["name"] for row in command.json("inspect", *arguments)["tensors"]]

    assert names("a.npz", "-f", "0.") == ["layer.0.w", "layer.0.b"]
    assert names("a.npz", "-f", "*.w") == ["layer.0.w", "layer.1.w"]
    assert "no tensor matches" in command.error("inspect", "a.npz", "-f", "bias")
    [real], [codes] = (command.json("inspect", "a.npz:layer.0.w", *raw)["tensors"] for raw in ([], ["--raw"]))
    assert (real["dtype"], real["max"], codes["max"], real["quantization"]["axis"]) == ("int8", 2.5, 5, 0)
    assert "2 scales on axis 0" in command("inspect", "a.npz").stdout


def test_names_print_as_text(command):
    name = "\x1b]0;title\x07[bold]$\\frac{$\n\u202e\x9b"
    taut.save("a.safetensors", {name: [1.0, 2.0]})
    output = command("inspect", "a.safetensors", "--plot", "a.svg").stdout
    assert "\\x1b]0;title\\x07[bold]$\\frac{$\\n\\u202e\\x9b" in output and len(output.splitlines()) == 3
    assert "[bold]$\\frac{$" in Path("a.svg").read_text()
    assert command.json("inspect", "a.safetensors")["tensors"][0]["name"] == name
    assert "\x1b" not in command.error("inspect", "a.safetensors:other")


def test_a_plot_of_awkward_ranges(command):
    arrays = {"one": [3e30], "codes": np.int8([-128, 127]), "holes": [np.nan, 1, np.inf, 2], "wide": [2**62, 2**62 + 1]}
    taut.save("a.npz", arrays | {"empty": np.zeros(0)})
    command("inspect", "a.npz", "--plot", "a.PNG")
    assert Path("a.PNG").read_bytes().startswith(b"\x89PNG")
    assert "must end in .png" in command.error("inspect", "a.npz", "--plot", "a.npz")


def test_progress_shows_only_on_a_terminal(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_DELAY", 0)
    with progress.progress("inspect", 10) as advance:
        advance(5)
    assert not capsys.readouterr().err
    screen, terminal = pty.openpty()
    with open(terminal, "w") as stderr, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stderr)
        with progress.progress("inspect", 10) as advance:
            advance(5)
        assert b"inspect:   0%" in os.read(screen, 1000)
    os.close(screen)


def test_a_long_name_leaves_the_numbers_in_their_columns(capsys):
    print_table(["name", "size"], [["short", 1], ["long" * 20, 2]], {"name"})
    assert capsys.readouterr().out.splitlines() == ["name   size", "short     1", "long" * 20, "          2"]
