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
    "taut.tracing": "fuse explain",
    "taut.formula": "evaluate",
    "taut.gradients": "grad",
    "taut.quantization": "QuantizationParams quantize dequantize",
    "taut.formats": "load save from_json read write aread awrite",
    "taut.outofcore": "open",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
_PACKAGES = ("array_api", "export", "tflite")

if not TYPE_CHECKING:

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
