import os
import signal
from pathlib import Path

import dask.array
import h5py
import numpy as np
import pytest
import xarray
import zarr
from click.testing import CliRunner
from distributed import Client, LocalCluster

import taut
from taut.cli import main
from taut.outofcore import evaluate, packing

X = np.random.default_rng(0).standard_normal((2000, 40))
STANDARDISED = np.tanh((X - X.mean(axis=0)) / X.std(axis=0))
FORMULA = "tanh((x - mean(x, axis=0)) / std(x, axis=0))"


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path_factory.mktemp("dask"))}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options) as cluster,
        Client(cluster, set_as_default=False) as connected,
    ):
        yield connected


def test_workers_read_and_write_zarr_themselves(client, monkeypatch):
    zarr.create_array("a.zarr", data=X, chunks=(125, 40))
    expression = taut.evaluate(FORMULA, x=taut.open("a.zarr"))
    with monkeypatch.context() as patch:
        patch.setattr(zarr.Array, "__getitem__", pytest.fail)
        patch.setattr(zarr.Array, "__setitem__", pytest.fail)
        taut.save("b.zarr", expression, client=client, memory=800_000)
    np.testing.assert_allclose(zarr.open("b.zarr")[:], STANDARDISED)


def test_workers_open_an_hdf5_file_and_count_for_a_quantile(client):
    with h5py.File("a.h5", "w") as file:
        file["x"] = X.astype("f4")
    found = evaluate(np.percentile(taut.open("a.h5")["x"], 99), client=client, memory=2_000_000)
    assert found.item() == np.percentile(X.astype("f4"), 99)


def test_other_files_small_results_and_library_calls(client, lazy):
    x = lazy(X)
    for path in ("b.npy", "b.npz"):
        taut.save(path, np.sort(x) - np.median(x, axis=1, keepdims=True), client=client, memory=500_000)
        assert np.array_equal(taut.load(path), np.sort(X) - np.median(X, axis=1, keepdims=True))
    np.testing.assert_allclose(evaluate(np.nanstd(x, axis=0), client=client, memory=200_000), X.std(axis=0))


def test_the_command(client):
    np.save("a.npy", X)
    arguments = ["eval", FORMULA, "x=a.npy", "-o", "b.zarr", "--memory=1MB", "--scheduler", client.scheduler.address]
    assert CliRunner().invoke(main, arguments, catch_exceptions=False).exit_code == 0
    np.testing.assert_allclose(taut.load("b.zarr"), STANDARDISED)


def test_errors_come_back_and_leave_no_output(client, lazy):
    array = np.ones((9000, 2))
    array[7777, 1] = -1
    x = lazy(array)
    for expression in (np.log(x), x - np.log(x).sum()):
        with pytest.raises(taut.NonFiniteError, match=r"log\(-1.0\) gave nan at index \(7777, 1\)"):
            taut.save("b.zarr", expression, client=client, finite=True, memory=300_000)
    taut.save("x0.npy", array + 1)
    with pytest.raises(taut.FormatError, match="changed while it was open"):
        taut.save("b.zarr", x + 1, client=client)
    assert os.listdir() == ["x0.npy"]


def test_a_source_that_cannot_travel_is_refused(client):
    with h5py.File("a.h5", "w") as file, pytest.raises(taut.ExpressionError, match="height cannot be sent to Dask"):
        taut.save("b.zarr", taut.open(file.create_dataset("height", data=X)) + 1, client=client)


def test_a_deep_graph_is_packed_without_recursion(lazy):
    expression = lazy(X)
    for _ in range(3000):
        expression = np.abs(expression[::-1])
    order = taut.graph.topological([expression.node])
    copy = taut.graph.topological([packing.unpack(packing.pack(order, expression.node))])
    assert [node.op for node in copy] == [node.op for node in order]


def test_fused_functions_in_dask_and_xarray(client):
    gain = taut.fuse(lambda x: np.tanh(x) * 2 + 1)
    blocks = dask.array.from_array(X, chunks=(500, 40))
    applied = xarray.apply_ufunc(gain, xarray.DataArray(blocks), dask="parallelized", output_dtypes=[float])
    for scheduler in ("threads", client):
        np.testing.assert_allclose(blocks.map_blocks(gain).compute(scheduler=scheduler), np.tanh(X) * 2 + 1)
        np.testing.assert_allclose(applied.compute(scheduler=scheduler), np.tanh(X) * 2 + 1)


def test_the_result_is_right_after_a_worker_is_killed(client, tmp_path):
    class Rows:
        """Kills the first worker that has read from it for the fifth time, and notes each one's thread count."""

        shape, dtype, values, reads, folder, driver = X.shape, X.dtype, X, 0, tmp_path, os.getpid()

        def __getitem__(self, key):
            self.reads += 1
            assert os.getpid() != self.driver and taut.get_threads() == 1
            if self.reads == 5 and not (self.folder / "killed").exists():
                (self.folder / "killed").write_text(str(os.getpid()))
                os.kill(os.getpid(), signal.SIGKILL)
            return self.values[key]

    taut.save("b.zarr", taut.evaluate(FORMULA, x=taut.open(Rows())), client=client, memory=300_000)
    np.testing.assert_allclose(taut.load("b.zarr"), STANDARDISED)
    assert int(Path("killed").read_text()) not in client.run(os.getpid).values()
