"""Elementary functions as inline code, within 2 ULP of the true value over their whole domain."""

from collections.abc import Callable

from taut.codegen.ir import Value

FUNCTIONS: dict[str, Callable[..., Value]] = {}
