import json

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from tflite_models import ModelBuilder, classifier

import taut
from taut.cli import main
from taut.tflite import Model
from taut.tflite.images import read_pixels

GREEN = (51, 204, 102)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "float.tflite").write_bytes(classifier(quantized=False))
    (tmp_path / "int8.tflite").write_bytes(classifier(quantized=True))
    (tmp_path / "clipped.tflite").write_bytes(classifier(quantized=True, hidden_scale=1 / 255))
    (tmp_path / "labels.txt").write_text("red\ngreen\x1b[2J\nblue\n")
    (tmp_path / "broken.png").write_text("no image")
    pixels = np.full((4, 4, 3), GREEN, np.uint8)
    for name in ("green.bmp", "green.png", "green.JPG"):
        Image.new("RGB", (30, 20), GREEN).save(name, quality=100)
    Image.fromarray(pixels ^ 0x80).save("signed.bmp")
    np.save("pixels.npy", pixels)
    np.save("real.npy", pixels / 255)
    np.save("unscaled.npy", pixels * 1.0)


def command(line):
    return CliRunner().invoke(main, line.split(), catch_exceptions=False)


@pytest.mark.parametrize("model", ["float", "int8"])
@pytest.mark.parametrize(
    "given",
    [
        "green.bmp",
        "green.png",
        "green.JPG",
        "image=real.npy",
        "pixels.npy --pixel-range 0 1",
        "signed.bmp --signed-pixels",
    ],
)
def test_images_and_tensor_files_give_the_same_scores(model, given):
    (output,) = json.loads(command(f"run {model}.tflite {given} --json").stdout)["outputs"]
    np.testing.assert_allclose(output["values"], [[0.2, 0.8, 0.4]], atol=0.01)
    assert [row["class"] for row in output["top"]] == [1, 2, 0]


def test_top_labels_are_printed_as_text():
    lines = command("run int8.tflite green.png --labels labels.txt --top 2 --raw").stdout.splitlines()
    assert [line.split() for line in lines[2:]] == [["1", "76", r"green\x1b[2J"], ["2", "-26", "blue"]]


def test_dumps_let_diff_find_the_first_layer_that_strays():
    for model in ("float", "int8 --raw", "clipped"):
        name, *options = model.split()
        assert command(f"run {name}.tflite green.png --dump {name}.safetensors {' '.join(options)}").exit_code == 0
    assert list(taut.load("int8.safetensors")) == ["image", "means", "hidden", "scores"]
    assert command("diff float.safetensors int8.safetensors --min-snr 30").exit_code == 0
    report = json.loads(command("diff float.safetensors clipped.safetensors --min-snr 30 --json").stdout)
    assert report["first_difference"] == "hidden"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("int8.tflite unscaled.npy", "covers 0 to 1, but the values given span 51 to 204"),
        ("int8.tflite green.png --pixel-range 0 255", "mostly outside"),
        ("float.tflite pixels.npy", "takes float32"),
        ("int8.tflite broken.png", "cannot be read as an image"),
        ("int8.tflite missing.png", "missing.png: No such file"),
        ("int8.tflite", "takes a value for each of"),
        ("green.png int8.tflite", "where a .tflite file has"),
    ],
)
def test_mistakes(line, message):
    result = command(f"run {line}")
    assert result.exit_code == 2 and message in result.stderr


@pytest.mark.parametrize("shape", [(1, 5, 6, 3), (1, 3, 5, 6), (5, 6, 1), (1, 5, 6), (1, 5, 6, 4)])
def test_images_take_the_inputs_layout(shape):
    builder = ModelBuilder()
    builder.input("x", shape)
    Image.fromarray(np.full((9, 9), 257 * 100, np.uint16)).save("deep.png")
    pixels = read_pixels("deep.png", Model(builder.build())["x"])
    assert pixels.shape == shape and pixels.min() == 100


def test_a_photograph_is_turned_upright():
    image, notes = Image.fromarray(np.uint8(np.arange(16).reshape(4, 4))), Image.Exif()
    notes[0x0112] = 3  # the orientation: upside down
    image.save("turned.png", exif=notes)
    assert read_pixels("turned.png", Model("float.tflite")["image"])[0, 0, 0].tolist() == [15] * 3


def test_unscaled_pixels_for_a_float_model_get_a_note():
    assert "like unscaled pixels" in command("run float.tflite unscaled.npy").stderr
    assert "unscaled" not in command("run float.tflite real.npy").stderr


def test_each_row_of_a_batch_is_ranked(tmp_path):
    x = taut.placeholder("x", ("batch", 3))
    (tmp_path / "batch.tflite").write_bytes(taut.export.tflite({"y": x + 1}))
    np.save("rows.npy", np.float32([[0, 1, 0], [0, 0, 2]]))
    lines = command("run batch.tflite rows.npy --top 1").stdout.splitlines()
    assert [line.split() for line in lines[1:]] == [["row", "class", "score"], ["0", "1", "2"], ["1", "2", "3"]]
