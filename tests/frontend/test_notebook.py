"""Cells run in a real IPython kernel."""

import pytest

manager = pytest.importorskip("jupyter_client.manager")


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    """Runs a cell, and gives its value in each form that the kernel offers."""
    folder = tmp_path_factory.mktemp("kernel")
    with pytest.MonkeyPatch.context() as patch:
        for name in "IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR":
            patch.setenv(name, str(folder))
        patch.setenv("TAUT_DEBUG", "verify")
        kernel, client = manager.start_new_kernel(cwd=folder)

    def run(text):
        messages = []
        reply = client.execute_interactive(text, output_hook=messages.append, timeout=120)["content"]
        assert reply["status"] == "ok", "\n".join(reply["traceback"])
        return next((x["content"]["data"] for x in messages if x["msg_type"] == "execute_result"), None)

    run("import numpy as np, taut\nx = np.arange(3.0)")
    yield run
    client.stop_channels()
    kernel.shutdown_kernel(now=True)


def test_a_cell_can_be_redefined(cell):
    def result():
        return cell("[f(x) for _ in range(300)][-1].tolist(), taut.explain(f, x).mode")["text/plain"]

    cell("gain = 2\ndef helper(x):\n    return x * gain")
    cell("@taut.fuse\ndef f(x):\n    return helper(x) + 1")
    assert result() == "([1.0, 3.0, 5.0], 'replay')"
    cell("@taut.fuse\ndef f(x):\n    return helper(x) - 1")
    assert result() == "([-1.0, 1.0, 3.0], 'replay')"
    cell("def helper(x):\n    return x * x * gain")
    assert result() == "([-1.0, 1.0, 7.0], 'replay')"
    cell("gain = 10")
    assert result() == "([-1.0, 9.0, 39.0], 'replay')"
    cell("%%time\n@taut.fuse\ndef f(x):\n    return helper(x) + 5")
    assert result() == "([5.0, 15.0, 45.0], 'replay')"


def test_an_explanation_is_a_table_that_names_the_cell_and_keeps_text_as_text(cell):
    cell("def g(x):\n    y = np.exp(x) * 2 + 1\n    print('<b>', y)\n    return y * y + x")
    shown = cell("taut.explain(g, x)")
    assert "<table>" in shown["text/html"] and "print(&#x27;&lt;b&gt;&#x27;, y)" in shown["text/html"]
    assert "Cell In[" in shown["text/plain"] and "], line 3: print('<b>', y)" in shown["text/plain"]


def test_prun_lists_a_fused_function(cell):
    cell("@taut.fuse\ndef shown(x):\n    return x + 1\nfor _ in range(300): shown(x)")
    cell("stats = %prun -q -r shown(x)")
    assert "'shown'" in cell("[name for _, _, name in stats.stats]")["text/plain"]
