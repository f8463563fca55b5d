"""The programs of NPBench, from a clone of github.com/spcl/npbench."""

import importlib
import json
import sys

import numpy as np


def names_in(checkout):
    return sorted(path.stem for path in (checkout / "bench_info").glob("*.json"))


class Program:
    def __init__(self, checkout, name, size):
        sys.path.insert(0, str(checkout))
        self.info = info = json.loads((checkout / "bench_info" / f"{name}.json").read_text())["benchmark"]
        self.module = ".".join(["npbench.benchmarks", *info["relative_path"].split("/"), info["module_name"]])
        values = dict(info["parameters"][size])
        if setup := info.get("init"):
            initialise, names = getattr(importlib.import_module(self.module), setup["func_name"]), setup["output_args"]
            made = initialise(*map(values.get, setup["input_args"]))
            values.update(zip(names, made if len(names) > 1 else [made], strict=True))
        self.arguments = [values[name] for name in info["input_args"]]

    def port(self, framework):
        return getattr(importlib.import_module(f"{self.module}_{framework}"), self.info["func_name"])

    def copies(self, copy):
        return [copy(x) if isinstance(x, np.ndarray) else x for x in self.arguments]

    def results(self, answer, arguments):
        """What a call returns, and the arguments that the suite says it writes."""
        names, returned = self.info["input_args"], answer if isinstance(answer, (tuple, list)) else [answer]
        written = [x for name, x in zip(names, arguments, strict=True) if name in self.info["output_args"]]
        return [np.asarray(x) for x in (*returned, *written) if x is not None]
