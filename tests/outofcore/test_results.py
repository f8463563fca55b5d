"""What a saved result keeps of the files that it came from."""

import json

import numpy as np
import pytest
import xarray as xr
import zarr

import taut

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


@pytest.fixture
def dataset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    precise = 50.123456789 + np.arange(6.0).reshape(3, 2)
    variables = {"t": (("y", "x"), precise, {"grid_mapping": "crs"}), "crs": ((), 0), "edges": (("y", "side"), precise)}
    coordinates = {"y": ("y", [1.1, 2.2, 3.3], {"bounds": "edges"}), "lat": (("y", "x"), precise), "height": 2.1}
    xr.Dataset(variables, coordinates).to_zarr("a.zarr")
    return xr.open_zarr("a.zarr", decode_coords="all")


@pytest.mark.parametrize(
    "compute",
    [
        lambda w: w[w > 2],
        np.unique,
        lambda w: (w * 2).eval(),
        np.asarray,
        lambda w: {"w": w[w > 2]},
        lambda w: {"v": -w},
    ],
)
def test_a_result_does_not_replace_its_whole_file(compute, tmp_path):
    taut.save(path := tmp_path / "m.safetensors", {"w": np.float32([1, 2, 3]), "b": np.zeros(2)})
    result = compute(taut.open(path)["w"])
    with pytest.raises(taut.FormatError, match=r"'[wb]' would be lost"):
        taut.save(path, result)
    opened = taut.open(path)
    opened["w"] = opened["w"][opened["w"] > 2]
    taut.save(path, opened)
    assert {name: x.tolist() for name, x in taut.load(path).items()} == {"w": [3], "b": [0, 0]}


READERS = [
    lambda: taut.load("a.zarr")["t"],
    lambda: taut.open("a.zarr")["t"].eval(),
    lambda: taut.outofcore.evaluate(taut.open("a.zarr/t") + 1),
    lambda: taut.open(zarr.open_group("a.zarr")["t"]),
]


@pytest.mark.parametrize("read", READERS)
def test_one_array_does_not_replace_the_store_that_it_came_from(dataset, read):
    with pytest.raises(taut.FormatError, match="was read as a source"):
        taut.save("a.zarr", read() * 2)
    xr.testing.assert_identical(xr.open_zarr("a.zarr", decode_coords="all"), dataset)


def test_a_result_does_not_replace_a_shard(tmp_path):
    taut.save(shard := tmp_path / "m-1.safetensors", {"w": np.ones(2), "b": np.zeros(2)})
    index = tmp_path / "m.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": dict.fromkeys("wb", shard.name)}))
    with pytest.raises(taut.FormatError, match="would be lost"):
        taut.save(shard, np.unique(taut.open(index)["w"]))


def test_a_file_that_was_read_can_be_pruned_renamed_in_or_begun_again(tmp_path):
    taut.save(path := tmp_path / "m.npz", {"w": np.ones(2), "b": np.zeros(2), "c": np.zeros(1)})
    taut.save(path, {name: x for name, x in taut.load(path).items() if name != "c"})
    with pytest.raises(taut.FormatError, match="'w' would be lost"):
        taut.save(path, {"sum": sum(taut.open(path).values())})
    taut.save(path, {name.upper(): x for name, x in taut.open(path).items()})
    assert list(taut.load(path)) == ["W", "B"]
    path.unlink()
    taut.save(path, {"x": np.ones(1), "y": np.ones(1)})
    taut.save(path, np.ones(3))
    assert taut.load(path).shape == (3,)


def test_values_never_get_the_coordinates_of_another_store(dataset):
    for name, year in ("old", "2020"), ("same", "2020"), ("new", "2021"):
        days = np.datetime64(year, "D") + np.arange(3)
        xr.Dataset({"v": ("time", [1.0, 2, 3], {"valid_max": 3, "units": "m"})}, {"time": days}).to_zarr(f"{name}.zarr")
    old, same, new = (taut.open(f"{name}.zarr")["v"] for name in ("old", "same", "new"))
    results = {"old": old, "new": new, "sum": old + same, "change": new - old, "turned": old[::-1].eval()}
    taut.save("o.zarr", results)
    found = xr.open_zarr("o.zarr")
    years = {name: [int(x.dt.year[0]) for x in found[name].coords.values()] for name in results}
    assert years == {"old": [2020], "new": [2021], "sum": [2020], "change": [], "turned": []}
    taut.save("old.zarr", old * 10)
    assert xr.open_zarr("old.zarr").v.attrs == {"units": "m"}


@pytest.mark.parametrize("read", [*READERS, lambda: taut.open(xr.open_zarr("a.zarr").t)])
def test_a_tensor_passes_on_its_dimensions_however_it_was_read(dataset, read):
    taut.save("o.zarr", (read() * 2).T)
    assert xr.open_zarr("o.zarr")["o"].dims == ("x", "y")


def test_several_results_get_the_coordinates_that_apply(dataset):
    t = taut.open("a.zarr")["t"]
    taut.save("o.zarr", {"part": t[::2] * 2, "top": t[::2].max(axis=1)})
    saved, part = xr.open_zarr("o.zarr", decode_coords="all"), dataset.isel(y=slice(0, None, 2))
    xr.testing.assert_equal(saved.part, part.t * 2)
    xr.testing.assert_equal(saved.top, part.t.max("x"))
    assert np.array_equal(saved.edges, part.edges)


def test_an_attribute_names_no_array_that_is_left_behind(dataset):
    taut.save("o.zarr", taut.open("a.zarr")["t"][:, 0])
    assert xr.open_zarr("o.zarr", decode_coords=False)["o"].attrs["coordinates"] == "height"


def test_open_does_not_round_auxiliary_coordinates(dataset):
    opened = taut.open("a.zarr", dtype="float32")
    assert (opened["t"].dtype, opened["lat"].dtype, opened["edges"].dtype) == (np.float32, np.float64, np.float64)


def test_nodata_does_not_round_large_integers():
    values = np.int64([2**53 + 1, 2**63 - 1, 5])
    with pytest.raises(taut.SchemaError, match=f"holds {2**53 + 1}"):
        np.asarray(taut.open(values, nodata=2**63 - 1))
    assert np.array_equal(taut.open(values[1:], nodata=2**63 - 1), [np.nan, 5], equal_nan=True)
