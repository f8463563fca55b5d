"""The loop schedule for NVIDIA's GPUs."""

from taut.codegen.gpu.loops import emit_kernel, kernel_entry

__all__ = ["emit_kernel", "kernel_entry"]
