"""taut: checked tensors, fused."""

import importlib.util
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Public names load on first use, which keeps `import taut` quick.
_MODULES = {
    "taut.errors": "TautError SchemaError NonFiniteError FormatError ExpressionError DeviceError",
    "taut.schema": "Schema",
    "taut.runtime.threads": "set_threads get_threads",
    "taut.runtime.devices": "devices",
    "taut.tensors": "Tensor F32Tensor tensor view Expr Op placeholder variable constant compile truncate_div fmod",
    "taut.builder": "of",
    "taut.frontend": "fuse explain",
    "taut.formula": "evaluate",
    "taut.gradients": "grad value_and_grad",
    "taut.quantization": "QuantizationParams quantize dequantize",
    "taut.formats": "load from_json read write aread awrite",
    "taut.outofcore": "open save set_memory get_memory",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
_PACKAGES = ("array_api", "export", "tflite")

if TYPE_CHECKING:  # the same names; `as` marks each as public
    # isort: off
    from taut import array_api as array_api, export as export, tflite as tflite
    from taut.array_api import *  # noqa: F403
    from taut.errors import (
        TautError as TautError, SchemaError as SchemaError, NonFiniteError as NonFiniteError,
        FormatError as FormatError, ExpressionError as ExpressionError, DeviceError as DeviceError,
    )  # fmt: skip
    from taut.schema import Schema as Schema
    from taut.runtime.threads import set_threads as set_threads, get_threads as get_threads
    from taut.runtime.devices import devices as devices
    from taut.tensors import (
        Tensor as Tensor, F32Tensor as F32Tensor, tensor as tensor, view as view, Expr as Expr, Op as Op,
        placeholder as placeholder, variable as variable, constant as constant, compile as compile,
        truncate_div as truncate_div, fmod as fmod,
    )  # fmt: skip
    from taut.builder import of as of
    from taut.frontend import fuse as fuse, explain as explain
    from taut.formula import evaluate as evaluate
    from taut.gradients import grad as grad, value_and_grad as value_and_grad
    from taut.quantization import (
        QuantizationParams as QuantizationParams, quantize as quantize, dequantize as dequantize,
    )  # fmt: skip
    from taut.formats import (
        load as load, from_json as from_json, read as read, write as write, aread as aread, awrite as awrite,
    )  # fmt: skip
    from taut.outofcore import open as open, save as save, set_memory as set_memory, get_memory as get_memory
else:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES and name.isidentifier() and importlib.util.find_spec(f"taut.{name}"):
            return importlib.import_module(f"taut.{name}")
        home = importlib.import_module(_HOMES.get(name, "taut.array_api")) if name[0] != "_" else None
        if home is None or (name not in _HOMES and name not in home.__all__):
            raise AttributeError(f"module 'taut' has no attribute {name!r}")
        globals()[name] = getattr(home, name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*_HOMES, *_PACKAGES, *importlib.import_module("taut.array_api").__all__})
