"""The loop schedule for processors with vector instructions."""

from taut.codegen.cpu.loops import emit_kernel

__all__ = ["emit_kernel"]
