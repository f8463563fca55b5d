#!/usr/bin/env python3
"""Race `taut.fuse` on NPBench's unchanged NumPy source against that suite's Numba and JAX ports.

Each engine runs in a process of its own, and counts with its quickest port that agrees with NumPy. Every call gets
fresh copies of the inputs, and a time is the median of the later half of a second of calls.
"""

import argparse
import contextlib
import importlib
import inspect
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from suite import Program, names_in

PORTS = {
    "numpy": ["numpy"],
    "taut": ["numpy"],
    "numba": ["numba_n", "numba_np", "numba_npr"],
    "jax": ["jax", "jax_lib"],
}


def is_close(found, wanted):
    if found.size != wanted.size:
        return False
    found, wanted = (np.nan_to_num(x.ravel().astype(complex), nan=1e30, posinf=2e30) for x in (found, wanted))
    return np.linalg.norm(found - wanted) <= 1e-4 * np.linalg.norm(wanted)


def times_of(program, function, copy, wait):
    """Of the first call and of the later ones, with the last results."""
    times, began = [], None
    while len(times) < 4 or (len(times) < 400 and time.perf_counter() - began < 1):
        answer = arguments = None
        arguments = wait(program.copies(copy))
        start = time.perf_counter()
        answer = wait(function(*arguments))
        times.append(time.perf_counter() - start)
        began = began or time.perf_counter()
    return {"first": times[0], "steady": statistics.median(times[len(times) // 2 :])}, program.results(
        answer, arguments
    )


def measure(program, engine, reference):
    """Prints the times of each port that agrees with NumPy. A port may return what the original writes."""
    copy, wait, decorate = np.copy, lambda x: x, lambda function: function
    if engine == "jax":
        jax = importlib.import_module("jax")
        jax.config.update("jax_enable_x64", True)
        copy, wait = jax.numpy.array, jax.block_until_ready
    elif engine == "taut":
        decorate = importlib.import_module("taut").fuse
    for port in PORTS[engine]:
        with contextlib.suppress(Exception):  # a port may be missing, or not keep up with its compiler
            times, results = times_of(program, decorate(function := program.port(port)), copy, wait)
            if engine == "numpy":
                np.savez(reference, *results)
                source = inspect.getsource(inspect.getmodule(function))
                times["has_loops"] = any(line.lstrip().startswith(("for ", "while ")) for line in source.splitlines())
            if all(any(is_close(x, wanted) for x in results) for wanted in np.load(reference).values()):
                print(f"\ntimes {json.dumps(times)}", flush=True)


def race(options, name):
    row = {}
    with tempfile.TemporaryDirectory() as folder:
        for engine in options.engines:
            command = [sys.executable, __file__, options.checkout, name, "--size", options.size, "--child"]
            child = subprocess.run([*command, engine, f"{folder}/numpy.npz"], capture_output=True, text=True)
            ports = [json.loads(line[6:]) for line in child.stdout.splitlines() if line.startswith("times ")]
            if ports:  # only the first port's first call is a process's first
                row[engine] = ports[0] | {"steady": min(port["steady"] for port in ports)}
    return row


def lead(row, peers, measure="steady"):
    """0 if taut's result is wrong."""
    return min(row[peer][measure] for peer in peers if peer in row) / row["taut"][measure] if "taut" in row else 0


def summarise(title, table, peers, measure="steady"):
    leads = {name: lead(row, peers, measure) for name, row in table.items() if row.keys() & set(peers)}
    if leads:
        worst = min(leads, key=leads.get)
        mean = statistics.geometric_mean(leads.values()) if leads[worst] else 0
        print(f"{title}, on {len(leads)} programs: {mean:.2f}x, at worst {leads[worst]:.2f}x ({worst})")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="a clone of spcl/npbench")
    parser.add_argument("programs", nargs="*")
    parser.add_argument("--size", default="S", choices=["S", "M", "L"])
    parser.add_argument("--engines", nargs="+", default=list(PORTS), choices=list(PORTS), help="numpy comes first")
    parser.add_argument("--json", type=Path, help="where to save the times, for plot.py")
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        return measure(Program(options.checkout, options.programs[0], options.size), *options.child)
    table, peers = {}, [engine for engine in options.engines if engine != "taut"]
    print(f"{'milliseconds':<26}" + "".join(f"{engine:>10}" for engine in options.engines))
    for name in options.programs or names_in(options.checkout):
        row = table[name] = race(options, name)
        cells = (
            f"{row[engine]['steady'] * 1e3:10.3f}" if engine in row else f"{'-':>10}" for engine in options.engines
        )
        print(f"{name:<26}{''.join(cells)}{lead(row, peers):8.2f}x", flush=True)
        if options.json:
            options.json.write_text(json.dumps(table))
    summarise("Over the best peer on each", table, peers)
    summarise("The same, with loops", {name: row for name, row in table.items() if row["numpy"]["has_loops"]}, peers)
    for peer in peers:
        summarise(f"Over {peer}", table, [peer])
        if peer != "numpy":
            summarise(f"A first call, over {peer}", table, [peer], "first")


if __name__ == "__main__":
    main()
