"""Stores that xarray wrote, and xarray's reading of what taut makes of them."""

import json
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

import taut

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:The data type")
KELVIN = np.array([[[280.0, 290, 281], [np.nan, 285, 282]]]) + np.arange(4)[:, None, None]
ENCODINGS = {
    "t": {"dtype": "int16", "scale_factor": 0.01, "add_offset": 273.0, "_FillValue": -32767},
    "filled": {"dtype": "float32", "_FillValue": -9999.0},
    "count": {"dtype": "int16", "missing_value": -1, "_FillValue": None},
    "byte": {"dtype": "int8", "_Unsigned": "true", "_FillValue": -1, "add_offset": 100.0},
    "level": {"dtype": "int16", "scale_factor": 0.5, "_FillValue": -1},
}


def write(version=3):
    variables = {name: (("time", "y", "x"), KELVIN, {"units": "K", "most": np.inf}) for name in (*ENCODINGS, "plain")}
    coordinates = {"time": np.datetime64("2020-01-01", "ns") + np.arange(4) * np.timedelta64(1, "D"), "y": [0, 0.1]}
    dataset = xr.Dataset(variables | {"level": 2.5}, coordinates, {"title": "é", "limit": np.nan})
    dataset.to_zarr("cf.zarr", zarr_format=version, encoding=ENCODINGS)
    return xr.open_zarr("cf.zarr").load()


@pytest.fixture
def dataset(command):
    return write()


@pytest.mark.parametrize("version", [2, 3])
def test_real_values_and_a_faithful_copy(command, version):
    dataset = write(version)
    command("convert", "cf.zarr", "copy.zarr")
    command("convert", "cf.zarr", "real.safetensors")
    xr.testing.assert_identical(xr.open_zarr("copy.zarr"), dataset)
    for found in (taut.load("cf.zarr"), taut.open("cf.zarr"), taut.load("copy.zarr"), taut.load("real.safetensors")):
        for name in dataset.data_vars:
            assert_array_equal(found[name], dataset[name].values, strict=True)
    codes = zarr.open("cf.zarr")["t"][...]
    assert_array_equal(taut.open("copy.zarr", raw=True)["t"], codes, strict=True)
    assert_array_equal(taut.load("cf.zarr/t", raw=True), codes, strict=True)
    [row] = command.json("inspect", "cf.zarr:t")["tensors"]
    assert (row["mean"], row["nan"], row["dtype"]) == (pytest.approx(np.nanmean(KELVIN)), 4, "int16")


@pytest.mark.parametrize("read", [taut.open, taut.load, lambda path: taut.open(path, raw=True)])
def test_a_store_that_is_read_and_saved(dataset, read):
    taut.save("copy.zarr", read("cf.zarr"))
    xr.testing.assert_equal(copy := xr.open_zarr("copy.zarr"), dataset)
    assert copy.t.units == "K" and copy.title == "é"


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("t - nanmean(t, axis=0)", lambda t: t - t.mean("time")),
        ("nanmax(t[1::2], axis=2).T", lambda t: t[1::2].max("x").T),
        ("cumsum(t[::-1, 0], axis=0)", lambda t: t[::-1, 0].drop_vars("y").cumsum("time")),
        ("t[:, :, [2, 0]]", lambda t: t[:, :, [2, 0]]),
        ("nanmedian(t)", lambda t: t.median()),
    ],
)
def test_a_result_keeps_its_dimensions_and_their_coordinates(command, dataset, formula, expected):
    command("eval", formula, "t=cf.zarr:t", "-o", "out.zarr")
    xr.testing.assert_allclose(xr.open_zarr("out.zarr")["out"], expected(dataset.t))
    np.testing.assert_allclose(taut.load("out.zarr"), expected(dataset.t))
    command("eval", "x * 2", "x=out.zarr", "-o", "out.zarr")
    xr.testing.assert_allclose(xr.open_zarr("out.zarr")["out"], expected(dataset.t) * 2)


def test_results_of_several_shapes_share_a_store(dataset):
    t = taut.open("cf.zarr")["t"]
    taut.save("out.zarr", {"all": t + 1, "late": t[2:], "flat": t.reshape(4, 6), "own": np.arange(5)})
    assert {name: array.dims for name, array in xr.open_zarr("out.zarr").items()} == {
        "all": ("time", "y", "x"),
        "late": ("time_1", "y", "x"),
        "flat": ("time", "dim_1"),
        "own": ("dim_0",),
    }


@pytest.mark.parametrize("source", ["cf.zarr:t", "cf.zarr/t"])
def test_one_variable_is_converted_with_its_coordinates(command, dataset, source):
    command("convert", source, "t.zarr")
    xr.testing.assert_identical(xr.open_zarr("t.zarr")["t"], dataset.t)


def test_auxiliary_coordinates_bounds_and_times_are_not_rounded(command):
    precise = 50.123456789 + np.arange(4.0).reshape(2, 2)
    variables = {
        "t": (("y", "x"), precise),
        "y_edges": (("y", "side"), precise),
        "seen": ("y", [1.7e9 + 1, 1.7e9 + 2], {"units": "seconds since 1970-01-01"}),
    }
    coordinates = {"y": ("y", [1.1, 2.2], {"bounds": "y_edges"}), "lat": (("y", "x"), precise), "height": 2.1}
    xr.Dataset(variables, coordinates).to_zarr("a.zarr")
    command("convert", "a.zarr", "b.zarr", "--dtype", "float32")
    before, after = map(xr.open_zarr, ("a.zarr", "b.zarr"))
    assert after.t.dtype == np.float32
    xr.testing.assert_identical(after.drop_vars("t"), before.drop_vars("t"))


def test_coordinates_are_not_data(command, dataset):
    command("convert", "cf.zarr", "half.zarr", "--dtype", "fp16")
    half = xr.open_zarr("half.zarr")
    assert half.t.dtype == np.float16 and half.coords.equals(dataset.coords)
    assert taut.open("cf.zarr", nodata=0)["y"].tolist() == [0, 0.1]


@pytest.mark.parametrize("version", [2, 3])
def test_a_store_that_is_written_onto_keeps_all_else(command, version):
    dataset = write(version)
    zarr.create_group("cf.zarr/inner", zarr_format=version, attributes={"note": 1})
    for path in ("cf.zarr/README", "cf.zarr/t/README"):
        Path(path).write_text("mine")
    command("convert", "cf.zarr", "cf.zarr")
    xr.testing.assert_identical(xr.open_zarr("cf.zarr"), dataset)
    command("convert", "cf.zarr", "cf.zarr", "-f", "plain", "--dtype", "float32")
    command("eval", "t - 273", "t=cf.zarr:t", "-o", "cf.zarr")
    command("eval", "nansum(t, axis=0)", "t=cf.zarr:t", "-o", "cf.zarr:total")
    changed = {"t": dataset.t.copy(data=dataset.t - 273), "total": (("y", "x"), np.nansum(dataset.t - 273, axis=0))}
    xr.testing.assert_identical(xr.open_zarr("cf.zarr"), dataset.assign(changed))
    assert xr.open_zarr("cf.zarr").plain.dtype == np.float32
    assert Path("cf.zarr/README").read_text() == Path("cf.zarr/t/README").read_text() == "mine"
    command("convert", "cf.zarr", "copy.zarr")
    assert dict(zarr.open("cf.zarr/inner").attrs) == dict(zarr.open("copy.zarr/inner").attrs) == {"note": 1}
    assert "overlaps the input" in command.error("eval", "t", "t=cf.zarr/t", "-o", "cf.zarr")


def test_an_array_added_after_consolidation_is_seen(dataset):
    zarr.create_array("cf.zarr/late", data=np.ones(2), attributes={"floor": -np.inf})
    assert "late" not in json.loads(Path("cf.zarr/zarr.json").read_text())["consolidated_metadata"]["metadata"]
    assert taut.load("cf.zarr")["late"].metadata == {"floor": "-Infinity"}


def test_times_are_compared_with_their_clocks(command):
    for name, units in ("a", "2020-01-01"), ("b", "2020-01-01 00:00:00"), ("c", "2021-01-01"):
        xr.Dataset(coords={"time": ("time", [0, 1], {"units": f"days since {units}"})}).to_zarr(f"{name}.zarr")
    command("diff", "a.zarr", "b.zarr")
    assert "days since 2020-01-01 against days since 2021-01-01" in command("diff", "a.zarr", "c.zarr", status=1).stdout
