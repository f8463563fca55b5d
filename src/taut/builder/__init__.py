"""`taut.of`: a tensor built in one line."""

from taut.builder.steps import of

__all__ = ["of"]
