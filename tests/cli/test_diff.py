import numpy as np
import pytest
from formats.samples import quantized

import taut
from taut.formats.source import BLOCK_VALUES

pytestmark = pytest.mark.usefixtures("either_way")


def test_the_measures_across_blocks_formats_and_memory_orders(command):
    rng = np.random.default_rng(0)
    a = rng.standard_normal((3, BLOCK_VALUES // 2 + 1), np.float32)
    b = (a + 0.01 * rng.standard_normal(a.shape)).astype(np.float16)
    np.save("a.npy", np.asfortranarray(a))
    taut.save("b.safetensors", {"w": b})
    [row] = command.json("diff", "a.npy", "b.safetensors", status=1)["tensors"]
    a, b = a.astype(float).ravel(), b.astype(float).ravel()
    cosine, snr = a @ b / np.sqrt((a @ a) * (b @ b)), 10 * np.log10(a @ a / ((a - b) @ (a - b)))
    assert (row["max_error"], row["cosine"], row["snr_db"]) == pytest.approx((abs(a - b).max(), cosine, snr), 1e-10)
    assert row["result"] == f"{(a != b).sum()} values differ"


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ([], 1),
        (["--atol", 1], 0),
        (["--atol", 0.9], 1),
        (["--rtol", 0.011], 0),
        (["--rtol", 0.009], 1),
        (["--min-snr", 40], 0),
        (["--min-snr", 41], 1),
        (["--min-cosine", 0.999], 0),
        (["--min-cosine", 1], 1),
        (["--min-snr", 40, "--atol", 0.5], 1),
        (["--atol", "nan"], 2),
    ],
)
def test_limits_set_the_exit_status(command, options, status):
    np.save("a.npy", [100.0, 1.0])
    np.save("b.npy", [101.0, 1.0])
    command("diff", "a.npy", "b.npy", *options, status=status)


@pytest.mark.parametrize(
    ("a", "b", "same"),
    [
        ([np.nan, np.inf, 0.0], [np.nan, np.inf, -0.0], True),
        ([np.nan, 1], [0.0, 1], False),
        ([np.inf, 1], [-np.inf, 1], False),
        ([2**62], [2**62 + 1], False),
        (np.uint64([2**64 - 1]), [-1], False),
        (np.uint8([0]), np.uint8([255]), False),
        ([1, 0], [True, False], True),
        ([1j], [-1j], False),
        (["a", "b"], ["a", "b"], True),
        (["a"], ["b"], False),
        (["1"], [1], False),
        ([[1, 2]], [1, 2], False),
        (np.zeros(0), np.zeros(0), True),
    ],
)
def test_special_values(command, a, b, same):
    np.save("a.npy", a)
    np.save("b.npy", b)
    assert command.json("diff", "a.npy", "b.npy", status=0 if same else 1)["ok"] is same


def test_a_new_nan_fails_every_limit(command):
    np.save("a.npy", [1.0, 2.0])
    np.save("b.npy", [1.0, np.nan])
    for options in (["--atol", 1e300], ["--min-snr", -100], ["--min-cosine", -1]):
        command("diff", "a.npy", "b.npy", *options, status=1)


def test_quantized_tensors_are_dequantized_first(command):
    taut.save("q.safetensors", quantized())
    taut.save("real.npy", quantized().dequantize())
    command("diff", "real.npy", "q.safetensors")
    command("diff", "real.npy", "q.safetensors", "--raw", status=1)


def test_the_first_difference_follows_the_references_order(command):
    taut.save("a.safetensors", {"z": np.int8([1]), "m": np.float32([1]), "a": [1.0], "extra": [1]})
    taut.save("b.safetensors", {"a": [2.0], "m": [2.0], "z": [1.0]})
    output = command("diff", "a.safetensors", "b.safetensors", status=1).stdout
    assert "only in a.safetensors" in output and output.endswith("3 of 4 tensors differ; the first is m\n")
    command("diff", "a.safetensors", "b.safetensors", "--atol", 1, status=1)
    command("diff", "a.safetensors", "b.safetensors", "--atol", 1, "--common")
    command("diff", "a.safetensors:z", "b.safetensors")
    command("diff", "a.safetensors:extra", "b.safetensors:z")
    assert "no tensor to compare" in command.error("diff", "a.safetensors", "b.safetensors", "-f", "nothing")


def dump(path, inputs, outputs, **layers):
    tensors = taut.formats.Tensors(layers)
    tensors.metadata = {"inputs": inputs, "outputs": outputs}
    taut.save(path, tensors)


def test_twins_inputs_and_outputs_are_paired_by_position_and_the_rest_is_counted(command):
    dump("a.safetensors", ["image"], ["softmax"], image=[1.0], conv=[2.0], softmax=[0.5])
    dump("b.safetensors", ["in"], ["out"], **{"in": [1.0], "quantize": [1.0], "conv": [2.0], "out": [0.0]})
    report = command.json("diff", "a.safetensors", "b.safetensors", "--common", status=1)
    assert [(row["name"], row["ok"]) for row in report["tensors"]] == [
        ("image", True),
        ("conv", True),
        ("softmax", False),
    ]
    assert report["skipped"] == [{"name": "quantize", "only_in": "b.safetensors"}]
    output = command("diff", "a.safetensors", "b.safetensors", "--common", "--atol", 1).stdout
    assert "softmax / out" in output and "1 skipped, only in b.safetensors: quantize" in output


def test_a_prefix_is_stripped_and_layers_are_in_natural_order(command):
    names = ["h.1.w", "h.10.w", "h.2.w"]
    taut.save("a.safetensors", dict.fromkeys(names, 1))
    taut.save("b.npz", {f"_orig_mod.module.{name}": 1 + (name != "h.1.w") for name in names})
    prefixes = "--strip-prefix", "module.", "--strip-prefix", "_orig_mod."
    report = command.json("diff", "a.safetensors", "b.npz", *prefixes, status=1)
    assert report["first_difference"] == "h.2.w" and len(report["tensors"]) == 3
    assert [row["name"] for row in command.json("inspect", "a.safetensors")["tensors"]] == ["h.1.w", "h.2.w", "h.10.w"]
    taut.save("c.npz", {f"module.{name}": 1 for name in names})
    assert "--strip-prefix module. would" in command("diff", "a.safetensors", "c.npz", status=1).stdout
    taut.save("c.npz", {"w": 1, "module.w": 2})
    assert "one name without the prefix" in command.error("diff", "c.npz", "c.npz", *prefixes)


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("size", [1e-200, 1e200])
def test_measures_of_values_whose_squares_leave_float64(command, size):
    np.save("a.npy", np.array([3, 4]) * size)
    np.save("b.npy", np.array([4, 3]) * size)
    [row] = command.json("diff", "a.npy", "b.npy", status=1)["tensors"]
    assert (row["cosine"], row["snr_db"]) == pytest.approx((24 / 25, 10 * np.log10(25 / 2)))
    [row] = command.json("inspect", "a.npy")["tensors"]
    assert (row["mean"] / size, row["std"] / size) == pytest.approx((3.5, 0.5))


@pytest.mark.usefixtures("either_way")
def test_an_integer_differs_from_the_float_that_rounds_it(command):
    np.save("a.npy", [2**62 + 3, -(2**62) - 1, 2**62])
    np.save("b.npy", np.load("a.npy").astype(float))
    [row] = command.json("diff", "a.npy", "b.npy", status=1)["tensors"]
    assert (row["max_error"], row["result"]) == (3, "2 values differ")
