import json

import numpy as np
import pytest
import zarr
from click.testing import CliRunner
from formats.samples import quantized

import taut
from taut.cli import main

X = np.random.default_rng(0).standard_normal((400, 90)).astype(np.float32)


def command(*arguments, status=0):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


@pytest.mark.parametrize("extension", ["npy", "npz", "safetensors", "zarr"])
def test_every_command_within_a_budget(extension):
    np.save("f.npy", np.asfortranarray(X))
    path, memory = f"a.{extension}", "--memory=100kB"
    command("convert", "f.npy", path, "--memory=40kB")
    assert "0 of 1 tensors differ" in command("diff", "f.npy", path, memory).stdout
    [row] = json.loads(command("inspect", path, "--json", memory).stdout)["tensors"]
    assert (row["min"], row["max"], row["std"]) == (X.min(), X.max(), pytest.approx(X.std(dtype=float)))
    command("eval", "x - max(x, axis=0)", f"x={path}", "-o", path, memory)
    assert np.array_equal(taut.load(path), X - X.max(axis=0))
    command("diff", "f.npy", path, memory, status=1)


def test_a_result_too_large_to_hold_is_summarised():
    np.save("a.npy", X)
    titles, row = command("eval", "x * 0 + 2", "x=a.npy", "--memory", "50kB").stdout.splitlines()
    assert dict(zip(titles.split(), row.split(), strict=True)).items() >= {"shape": "400x90", "mean": "2"}.items()


def test_a_raster_with_missing_values():
    zarr.create_group("g.zarr").create_array("red", data=np.uint16([[100, 0], [300, 40000]]))
    np.save("nir.npy", np.int16([[300, 5], [100, -9999]]))
    missing = "--nodata", "0", "--nodata", "-9999"
    result = command("eval", "(nir - red) / (nir + red)", "red=g.zarr:red", "nir=nir.npy", "-o", "o.npy", *missing)
    np.testing.assert_array_equal(np.load("o.npy"), np.float32([[0.5, np.nan], [-0.5, np.nan]]), strict=True)
    assert not result.stderr
    assert command("eval", "nanmean(x)", "x=nir.npy", *missing).stdout == "135.0\n"
    assert json.loads(command("inspect", "nir.npy", "--json", *missing).stdout)["tensors"][0]["nan"] == 1


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32"])
def test_integer_arithmetic_does_not_wrap(dtype):
    top = int(np.iinfo(dtype).max)
    np.save("a.npy", np.array([top, 1], dtype))
    np.save("b.npy", np.array([top - 1, 3], dtype))
    files = "a=a.npy", "b=b.npy"
    for formula, expected in [
        ("max(a + b)", 2 * top - 1),
        ("min(a - b)", -2),
        ("sum(a) - sum(b)", -1),
        ("sum(abs(a - b))", 3),
        ("min((a - b) / (a + b))", -0.5),
        ("sum(a - b < 0)", 1),
        ("max(~(a - a + 1))", top - 1),
        ("sum(a * 2 - b)", top),
    ]:
        assert command("eval", formula, *files[: 1 + ("b" in formula.replace("abs", ""))]).stdout == f"{expected}\n"
    command("eval", "(a + b) // 2", *files, "-o", "mean.npy")
    np.testing.assert_array_equal(np.load("mean.npy"), np.array([top - 1, 2], dtype), strict=True)
    assert f"holds -2, which {dtype} cannot hold" in command("eval", "a - b", *files, "-o", "c.npy", status=2).stderr
    assert command("eval", "max(a - b)", *files, "--wrap").stdout == f"{top - 1}\n"


def test_a_percentile_between_distant_integers():
    np.save("a.npy", np.int8([-128, 100, 100]))
    assert command("eval", "percentile(a, 25)", "a=a.npy").stdout == "-14.0\n"


def test_converting_the_dtype_converts_real_values():
    taut.save("q.safetensors", quantized())
    command("convert", "q.safetensors", "b.npy", "--dtype", "float64")
    np.testing.assert_array_equal(np.load("b.npy"), np.asarray(quantized().dequantize(), float), strict=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sort(ravel(x))", "x=a.npy", "--memory", "50kB"], "error in sort: it needs 36000 values"),
        (["x[(x * 900).astype(int32)]", "x=a.npy"], "out of"),
        (["x", "x=a.json", "--memory", "50kB"], "a.json is JSON and must be read whole"),
        (["x", "x=a.npy", "--memory", "plenty"], "'plenty' is not an amount of memory"),
        (["x", "x=a.npy", "--dtype", "real"], "'real' is not a concrete dtype"),
        (["x", "x=a.npy", "--nodata", "none"], "--nodata"),
        (["x", "x=a.npy", "--scheduler", "pigeon://127.0.0.1"], "is not a scheduler's address"),
    ],
)
def test_refusals(arguments, message):
    np.save("a.npy", X)
    taut.save("a.json", X)
    assert message in command("eval", *arguments, status=2).stderr


def test_a_refusal_gives_the_budget_that_was_asked_for():
    zarr.create_array("x.zarr", data=X, chunks=X.shape)
    refusal = command("inspect", "x.zarr", "--memory", "100kB", status=2).stderr
    assert "a whole chunk of 400x90 values" in refusal and "the memory budget is 100 kB" in refusal


def test_a_tensor_is_picked_after_a_folders_slash_but_not_from_an_unknown_format():
    taut.save("scene.zarr", {"red": np.arange(4), "nir": X})
    assert command("eval", "sum(x)", "x=scene.zarr/:red").stdout == "6\n"
    open("scene.tif", "wb").close()
    assert "scene.tif: the name must end in one of .npy" in command("inspect", "scene.tif:red", status=2).stderr
