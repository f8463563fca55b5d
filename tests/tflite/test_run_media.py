"""`taut run` on pictures, clips and folders, and what it makes of the outputs."""

import json
import os
import wave
from pathlib import Path

import described_models as models
import numpy as np
import pytest
from click.testing import CliRunner
from described_models import described, detector, echo, image_port, port, saying, union
from numpy.testing import assert_allclose
from PIL import Image
from scipy.io import wavfile
from tflite_models import ModelBuilder, classifier

import taut
from taut.cli import main
from taut.tflite.images import read_image, upright_size

COLOR = (51, 204, 102)
PETS = "cat\ndog\nbird\n"
FOUND = [[2, 0.875, "bird", 200, 100, 400, 200], [0, 0.75, "cat", 0, 0, 200, 100]]


@pytest.fixture(autouse=True)
def photo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (400, 200), COLOR).save("photo.png")


def run(model, line="photo.png", status=0):
    Path("m.tflite").write_bytes(model if isinstance(model, bytes) else model.build())
    result = CliRunner().invoke(main, ["run", "m.tflite", *line.split()], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def report(model, line="photo.png"):
    return json.loads(run(model, f"{line} --json").stdout)


def fed(model, line="photo.png"):
    return np.array(report(model, line)["outputs"][0]["values"])


def found(model, line="photo.png"):
    return [list(row.values()) for row in report(model, line)["detections"]]


@pytest.mark.parametrize(("mean", "std"), [(127.5, 127.5), (0, 1), ([124, 116, 104], [58, 57, 56]), ([1, 2, 3], 64)])
@pytest.mark.parametrize("shape", [(1, 5, 6, 3), (1, 3, 5, 6)])
def test_pixels_are_normalized_as_the_metadata_says(mean, std, shape):
    model = described(echo(shape), [image_port(mean, std)])
    np.save("pixels.npy", np.moveaxis(np.full((5, 6, 3), COLOR, np.uint8), 2, shape.index(3) - 1))
    for given in ("photo.png", "pixels.npy"):
        values = np.moveaxis(fed(model, given), shape.index(3), 3)
        assert_allclose(values[0, 4, 5], np.subtract(COLOR, mean) / std, rtol=1e-6)
    assert fed(model, "photo.png --pixel-range 0 1").max() == pytest.approx(0.8)


def test_a_quantized_input_is_normalized_and_then_quantized():
    model = described(echo((1, 2, 2, 3), "int8", scale=1 / 64), [image_port(128, 128)])
    assert fed(model, "photo.png --raw")[0, 0, 0].tolist() == [-38, 38, -13]


def test_metadata_that_describes_the_codes_leaves_the_pixels_as_they_are():
    model = described(echo((1, 2, 2, 3), "uint8", scale=1 / 128, zero_point=128), [image_port(0, 1)])
    assert fed(model, "photo.png --raw")[0, 0, 0].tolist() == list(COLOR)


def test_unscaled_floats_are_refused_where_the_metadata_gives_the_range():
    np.save("unscaled.npy", np.full((2, 2, 3), 200.0))
    model = described(echo((1, 2, 2, 3)), [image_port(127.5, 127.5)])
    assert "takes -1 to 1" in run(model, "unscaled.npy", status=2).stderr
    assert fed(model, "unscaled.npy --no-check-range").max() == 200
    assert fed(described(echo((1, 2, 2, 3)), [image_port(0, 1)]), "unscaled.npy").max() == 200


@pytest.mark.parametrize(("mean", "std", "cause"), [(0, 0, "unusable mean"), ([1, 2], 1, "has 2 means")])
def test_unusable_metadata_is_named(mean, std, cause):
    assert cause in run(described(echo((1, 2, 2, 3)), [image_port(mean, std)]), status=2).stderr


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (2, 0, 3, 1)])
@pytest.mark.parametrize("labels", [PETS, f"???\n{PETS}", "0  cat\n2  bird\n"])
def test_a_detectors_boxes_have_their_labels(order, labels):
    model = described(detector(order), files={"labelmap.txt": labels})
    assert found(model) == FOUND and found(model, "photo.png --top 1") == FOUND[:1]
    assert all(output["top"] is None for output in report(model)["outputs"])
    assert [row[0] for row in found(model, "photo.png --min-score 0")] == [2, 0, 1]


def test_a_detectors_table():
    result = run(described(detector(), files={"labels.txt": PETS}))
    assert [line.split() for line in result.stdout.splitlines()[4:6]] == [
        ["class", "score", "label", "left", "top", "right", "bottom"],
        [str(value) for value in FOUND[0]],
    ]
    assert "under 0.25 are left out" in result.stderr
    assert "nothing was found" in run(detector(), "photo.png --min-score 0.9").stdout


def test_a_detectors_own_labels_threshold_and_calibration():
    units = [union(2, {0: np.uint8(1), 1: np.float32(0.375)}), union(3, {0: np.float32(0.3)})]
    classes = port("category", files=[("b.txt", models.VALUE_LABELS), ("a.txt", models.VALUE_LABELS)])
    outputs = [port(), classes, port("score", units=units, files=[("s.csv", models.SIGMOIDS)]), port()]
    files = {"a.txt": "Katze\nHund\nVogel", "b.txt": PETS, "s.csv": "1,1,0\n\n0.5,1,0,0.1"}
    rows = [row[:3] for row in found(described(detector(), None, outputs, files))]
    assert rows == [[0, pytest.approx(0.75 / 1.75), "cat"], [1, 0.375, "dog"]]


SCORES, IDS = np.float32([[0.75, 0.875, 0.5]]), np.float32([[0, 2, 1]])
YXYX = np.float32([[[0, 0, 0.5, 0.5], [0.5, 0.5, 1, 1], [0, 0, 1, 1]]])


@pytest.mark.parametrize("ids", [IDS, IDS.astype(np.int64)])
def test_a_detector_without_names_or_the_operator(ids):
    model = described(saying(a=ids, b=np.float32([2]), c=YXYX, d=SCORES), files={"labels.txt": PETS})
    assert found(model) == FOUND and "read as yxyx" in run(model).stderr


def test_boxes_in_other_formats():
    centered = np.float32([[[5, 2.5, 10, 5], [15, 7.5, 10, 5], [0, 0, 0, 0]]])
    outputs = {"boxes": centered, "classes": IDS, "scores": SCORES * np.float32([1, 1, 0])}
    assert found(described(saying(**outputs), files={"l.txt": PETS}), "photo.png --box-format cxcywh") == FOUND
    boxes = port("location", models.BOXES, {0: np.uint32([1, 2, 3, 0]), 1: np.uint8(3), 2: np.uint8(1)})
    rolled = saying(**outputs | {"boxes": np.roll(centered, 1, axis=2)})
    assert found(described(rolled, None, [boxes, port(), port()], {"l.txt": PETS})) == FOUND


def test_ids_and_anchors_are_not_ranked_as_classes():
    top = described(saying(a=np.float32([[0.75, 0.25]]), b=np.int32([[2, 0]])), files={"labels.txt": PETS})
    assert found(top) == [[2, 0.75, "bird"], [0, 0.25, "cat"]]
    anchors = saying(boxes=np.ones((1, 50, 16), "f4"), scores=np.ones((1, 50, 1), "f4"))
    for model in (saying(ids=np.int32([[7, 3]])), anchors):
        assert "class" not in run(model).stdout
    four = saying(a=np.float32([[0.1, 0.2, 0.3, 0.4]]), best=np.int32([3]), score=np.float32([0.4]))
    assert found(four) == [[3, pytest.approx(0.4), None]]


def test_boxes_are_drawn_on_the_picture():
    run(detector(), "photo.png --plot boxes.png")
    changed = (np.asarray(Image.open("boxes.png")) != COLOR).any(axis=2)
    assert changed.shape == (200, 400)
    assert changed[100:, 200].all() and changed[199, 200:].all() and changed[100, :200].all()
    assert not changed[105:195, 205:395].any() and not changed[105:, :195].any()


@pytest.mark.parametrize("kind", ["scores", "channels first", "ids", "no batch", "probability"])
def test_a_mask_is_listed_and_drawn(kind):
    ids = np.zeros((1, 10, 20), np.int32)
    ids[:, 5:, 10:] = 1
    scores = np.eye(3, dtype="f4")[ids]
    builder = {
        "scores": saying(mask=scores),
        "channels first": saying((1, 3, 10, 20), mask=np.moveaxis(scores, 3, 1).copy()),
        "ids": saying(mask=ids),
        "no batch": saying(mask=ids[0]),
        "probability": saying(mask=np.float32(ids[..., None] * 0.8 + 0.1)),
    }[kind]
    (output,) = report(described(builder, files={"labels.txt": PETS}), "photo.png --plot mask.png")["outputs"]
    assert [list(row.values()) for row in output["mask"]] == [[0, 0.75, "cat"], [1, 0.25, "dog"]]
    changed = (np.asarray(Image.open("mask.png")) != COLOR).any(axis=2)
    assert changed[100:, 200:].all() and not changed[20:100].any() and not changed[100:, :200].any()


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff", "webp"])
def test_a_sideways_photographs_size(suffix):
    notes = Image.Exif()
    notes[0x0112] = 6
    Image.new("RGB", (30, 20)).save(f"turned.{suffix}", exif=notes)
    assert upright_size(f"turned.{suffix}") == read_image(f"turned.{suffix}", "RGB").size == (20, 30)


@pytest.mark.parametrize("width", [1, 2, 3, 4, "float"])
def test_clips_of_every_depth_are_mixed_and_scaled(width):
    stereo = np.array([[0.5, 0], [-1, -0.5], [0.25, 0.25], [0, 0]])
    if width == "float":
        wavfile.write("clip.wav", 8000, np.float32(stereo))
    else:
        codes = (stereo.ravel() * 2 ** (8 * width - 1)).astype(int) + 128 * (width == 1)
        with wave.open("clip.wav", "wb") as file:
            file.setparams((2, width, 8000, 0, "NONE", ""))
            file.writeframes(b"".join(int(code).to_bytes(width, "little", signed=width > 1) for code in codes))
    for shape in [(4,), (1, 4), (4, 1), (1, 4, 1), (1, 1, 4)]:
        assert fed(echo(shape), "clip.wav").ravel().tolist() == [0.25, -0.75, 0.25, 0]
    assert fed(echo((1, 4, 2)), "clip.wav").tolist() == [stereo.tolist()]
    interleaved = described(echo((1, 8)), [port("audio", models.AUDIO, {1: np.uint32(2)})])
    assert fed(interleaved, "clip.wav").tolist() == [stereo.ravel().tolist()]
    assert fed(echo((1, 4), "int16"), "clip.wav").tolist() == [[8192, -24576, 8192, 0]]
    assert fed(echo((1, 4), "int8", scale=1 / 128), "clip.wav --raw").tolist() == [[32, -96, 32, 0]]


def test_a_clip_is_resampled_to_the_models_rate():
    def tone(hertz, rate):
        return 0.4 * np.sin(2 * np.pi * hertz * np.arange(rate // 10) / rate)

    wavfile.write("clip.wav", 44100, np.float32(tone(440, 44100) + tone(15000, 44100)))
    stated = described(echo((1, 1600)), [port("audio", models.AUDIO, {0: np.uint32(16000)})])
    for values in (fed(stated, "clip.wav"), fed(echo((1, 1600)), "clip.wav --sample-rate 16000")):
        assert_allclose(values[0, 50:-50], tone(440, 16000)[50:-50], atol=0.005)
    assert "the clip's 44100 Hz" in run(echo((1, 1600)), "clip.wav").stderr


def test_a_clip_that_was_cut_short_is_said_to_be():
    wavfile.write("clip.wav", 8000, np.zeros(8000, np.int16))
    assert "ends before" not in run(echo((1, 8000)), "clip.wav").stderr
    Path("clip.wav").write_bytes(Path("clip.wav").read_bytes()[:-8000])
    assert "ends before its header says, after 0.5 seconds" in run(echo((1, 8000)), "clip.wav").stderr


def test_all_of_a_long_clip_is_heard():
    wavfile.write("clip.wav", 8000, np.float32([0.5, 0, 0, 0.75, 0.5]))
    (output,) = report(echo((1, 2)), "clip.wav -o out.npy")["outputs"]
    assert np.load("out.npy").tolist() == output["values"] == [[0.5, 0], [0, 0.75], [0.5, 0]]
    assert [row["score"] for row in output["top"]] == pytest.approx([0.3, 0.3])
    assert fed(echo((1, 1), shapeSignature=[1, -1]), "clip.wav").shape == (1, 5)


@pytest.mark.parametrize(
    ("shape", "line", "cause"),
    [
        ((1, 3, 40), "clip.wav", "shape of a waveform"),
        ((1, 4), "cut.wav", "cannot be read as a WAV file"),
        ((1, 4), "empty.wav", "has no samples"),
        ((1, 4), "clip.wav --sample-rate 1000000000", "cannot be resampled"),
        ((1, 4), "clip.wav --plot a.png", "draws on an image"),
        ((1, 4, 4, 3), "photo.png --plot photo.png", "also an input"),
        ((1, 4, 4, 3), "photo.png --plot a.txt", "must end in"),
        ((1, 4), "in.safetensors:x -o ./in.safetensors", "also an input"),
        ((1, 4), "clip.wav -o a.npz --dump a.npz", "another output"),
        ((1, 4), "clip.wav -o missing/a.npz", "folder does not exist"),
        ((1, 4), f"clip.wav --labels {os.devnull}", "has no labels"),
        ((1, 4), "nothing", "holds no image"),
        ((1, 4), ". -o a.npy", "holds one tensor"),
    ],
)
def test_mistakes_change_no_file(shape, line, cause):
    wavfile.write("clip.wav", 8000, np.zeros(4, np.int16))
    wavfile.write("empty.wav", 8000, np.zeros(0, np.int16))
    Path("cut.wav").write_bytes(Path("clip.wav").read_bytes()[:30])
    taut.save("in.safetensors", {"x": np.ones(4), "other": np.ones(1)})
    before = {path: path.read_bytes() for path in Path().iterdir()}
    Path("nothing").mkdir()
    assert cause in run(echo(shape), line, status=2).stderr
    assert before == {path: path.read_bytes() for path in Path().glob("*.*") if path.name != "m.tflite"}


def test_a_folder_is_run_file_by_file_past_a_bad_one():
    Path("in/deep").mkdir(parents=True)
    for name, color in {"10.png": "red", "2.PNG": "lime", "deep/1.bmp": "blue"}.items():
        Image.new("RGB", (8, 8), color).save(f"in/{name}")
    for name in ("notes.json", "._2.PNG"):
        Path("in", name).write_text("{}")
    files = report(classifier(quantized=True), "in -o out.safetensors --plot drawn")["files"]
    best = [(file["file"], file["outputs"][0]["top"][0]["class"]) for file in files]
    assert best == [("2.PNG", 1), ("10.png", 0), ("deep/1.bmp", 2)] and Path("drawn/deep/1.bmp.png").exists()
    assert_allclose(taut.load("out.safetensors")["deep/1.bmp/scores"], [[0, 0, 1]], atol=0.01)
    Path("in/3.png").write_text("no image")
    result = run(classifier(quantized=False), "in -o again.npz", status=2)
    assert "1 of 4 files could not be run" in result.stderr and "skipped 1 of 5" in result.stderr
    assert "== deep/1.bmp" in result.stdout and list(taut.load("again.npz")) == list(taut.load("out.safetensors"))


def test_two_folders_pair_their_files():
    builder = ModelBuilder()
    builder.operator("SUB", [builder.input("a", (1,)), builder.input("b", (1,))], "y", (1,), output=True)
    for folder, suffix, values in [("a", "npy", [5, 7]), ("b", "json", [1, 2])]:
        Path(folder).mkdir()
        for number, value in enumerate(values):
            taut.save(f"{folder}/{number}.{suffix}", np.float32([value]))
    assert [file["outputs"][0]["values"] for file in report(builder, "a b")["files"]] == [[4], [5]]
    assert [file["outputs"][0]["values"] for file in report(builder, "a b/0.json")["files"]] == [[4], [6]]
    Path("b/1.json").unlink()
    assert "do not pair up" in run(builder, "a b", status=2).stderr


def test_state_lasts_through_a_clip_and_not_into_the_next_file():
    builder = ModelBuilder()
    x, one = builder.input("x", (1, 1)), builder.tensor("one", np.float32([[1]]))
    bias, state = builder.tensor("bias", np.float32([0])), builder.tensor("state", None, (1, 1), isVariable=True)
    builder.operator("RNN", [x, one, one, bias, state], "sum", (1, 1), options="RNNOptions", output=True)
    Path("in").mkdir()
    for name in "ab":
        wavfile.write(f"in/{name}.wav", 8000, np.float32([0.25, 0.5]))
    assert [file["outputs"][0]["values"] for file in report(builder, "in")["files"]] == [[[0.25], [0.75]]] * 2


def test_a_broken_last_layer_shows_although_twins_name_it_differently():
    for name, kind in (("good", "LOGISTIC"), ("bad", "TANH")):
        builder = ModelBuilder()
        hidden = builder.operator("NEG", [builder.input(f"{name} in", (1, 2, 2, 3))], "hidden", (1, 2, 2, 3))
        builder.operator(kind, [hidden], f"{name} out", (1, 2, 2, 3), output=True)
        run(builder, f"photo.png --dump {name}.safetensors")
    result = CliRunner().invoke(main, ["diff", "good.safetensors", "bad.safetensors", "--common", "--json"])
    assert json.loads(result.stdout)["first_difference"] == "good out"
