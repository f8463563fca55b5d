"""What generated code may assume of the processor that will run it."""

import os
from dataclasses import dataclass
from functools import cache


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: frozenset[str] = frozenset()  # LLVM's names, of those that are present
    missing: frozenset[str] = frozenset()  # of those that `cpu` would imply, but this machine lacks

    @property
    def is_gpu(self) -> bool:
        return self.triple.startswith("nvptx")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def vector_bytes(self) -> int:
        return 64 if "avx512bw" in self.features else 32 if "avx2" in self.features else 16

    @property
    def has_fma(self) -> bool:
        return not self.is_x86 or "fma" in self.features

    @property
    def feature_text(self) -> str:
        return ",".join([f"+{name}" for name in sorted(self.features)] + [f"-{name}" for name in sorted(self.missing)])


_X86_LEVELS = {
    "x86-64": frozenset({"sse2"}),
    "x86-64-v3": frozenset({"sse2", "ssse3", "sse4.1", "sse4.2", "avx", "avx2", "fma", "f16c", "bmi2"}),
}
AARCH64 = Target("aarch64-unknown-linux-gnu", "generic", frozenset({"neon"}))


def nvptx(compute_capability: int) -> Target:
    return Target("nvptx64-nvidia-cuda", f"sm_{compute_capability}")


@cache
def host(level: str | None = None) -> Target:
    """This machine, or an older level of x86-64 that it can run: the argument, or else TAUT_CPU."""
    from llvmlite import binding

    level = level or os.environ.get("TAUT_CPU")
    if level:
        if level not in _X86_LEVELS:
            raise ValueError(f"TAUT_CPU is {level!r}, but must be one of {', '.join(_X86_LEVELS)}")
        return Target(binding.get_process_triple(), level, _X86_LEVELS[level])
    found = binding.get_host_cpu_features()
    # SSE4a has no AVX encoding. One of its shuffles among wide vectors was measured at 300 cycles.
    present = frozenset(name for name, has in found.items() if has and name != "sse4a")
    return Target(binding.get_process_triple(), binding.get_host_cpu_name(), present, frozenset(found) - present)
