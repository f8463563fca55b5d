"""What a saved result keeps of the files that it came from."""

import numpy as np
import pytest
import xarray as xr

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
    "compute", [lambda w: w[w > 2], np.unique, lambda w: (w * 2).eval(), lambda w: {"w": w[w > 2]}]
)
def test_a_result_that_is_computed_already_does_not_replace_its_whole_file(compute, tmp_path):
    taut.save(path := tmp_path / "m.safetensors", {"w": np.float32([1, 2, 3]), "b": np.zeros(2)})
    opened = taut.open(path)
    with pytest.raises(taut.FormatError, match=r"is open, and '[wb]' would be lost"):
        taut.save(path, compute(opened["w"]))
    opened["w"] = opened["w"][opened["w"] > 2]
    taut.save(path, opened)
    assert {name: x.tolist() for name, x in taut.load(path).items()} == {"w": [3], "b": [0, 0]}


def test_a_loaded_tensor_passes_on_its_dimensions(dataset):
    taut.save("o.zarr", (taut.load("a.zarr")["t"] * 2).T)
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
