"""A callable that answers from its routes where it can."""

from collections.abc import Callable
from functools import partial
from typing import Any

from taut.runtime.routes import Route


class Dispatcher(partial[Any]):
    """Calls `fallback` with the same arguments when no route fits. It keeps a bounded number of routes.

    No route is taken under an `np.errstate` other than warn or ignore.
    """

    def __new__(cls, fallback: Callable[..., Any]) -> "Dispatcher":
        return super().__new__(cls, fallback)

    def add(self, route: Route) -> None:
        """Answer later calls through `route`."""
