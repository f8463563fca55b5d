"""What the runtime's tests share."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

from taut.execution import CompiledGraph
from taut.graph import apply, input_node
from taut.runtime import warming


def node_for(value):
    array = np.asarray(value)
    return input_node("x", array.shape, array.dtype, weak=type(value) in (int, float, complex))


def program_for(build, *examples, **options):
    """`build` maps input nodes to a list of outputs, or to that and a dict of writes."""
    nodes = [node_for(value) for value in examples]
    built = build(*nodes)
    outputs, writes = built if isinstance(built, tuple) else (built, {})
    return CompiledGraph(outputs, nodes, examples, writes, **options)


def doubler(example):
    return program_for(lambda x: [apply("multiply", x, 2)], example)


def go_native():
    warming.call_path.limit = warming.first_graph.limit = warming.GRAPH_LIMIT = warming.workers.limit = 0


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def thread_count():
    return len(os.listdir("/proc/self/task"))


def run_script(body, **environment):
    """Run code in a fresh interpreter, on the native path and with this module's names. It must end quietly."""
    script = "from running import *\nimport taut, time\ngo_native()\n" + textwrap.dedent(body)
    search_path = os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])
    inherited = {name: value for name, value in os.environ.items() if name != "TAUT_THREADS"}
    variables = inherited | {"PYTHONPATH": search_path, "OPENBLAS_NUM_THREADS": "1"} | environment
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", script]
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout


def doubles_correctly(seed, calls=30):
    x = np.random.default_rng(seed).random(100_000 + seed % 3)
    program = doubler(x)
    return all((program(x)[0] == x * 2).all() for _ in range(calls))
