"""The standard's Fourier transform extension."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from taut.array_api._adapt import ArrayLike, lazy, named_after
from taut.array_api._types import astype
from taut.tensors import Expr

__all__ = [
    "fft", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifftn", "ifftshift", "ihfft", "irfft", "irfftn", "rfft",
    "rfftfreq", "rfftn",
]  # fmt: skip

Listed = Sequence[int] | None


class Transform(Protocol):
    def __call__(self, x: ArrayLike, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Expr: ...


class TransformN(Protocol):
    def __call__(self, x: ArrayLike, /, *, s: Listed = None, axes: Listed = None, norm: str = "backward") -> Expr: ...


def _along_one(original: Callable[..., Any]) -> Transform:
    @named_after(original)
    def transform(x: ArrayLike, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Expr:
        return lazy(original, x, n, axis, norm)

    return transform


def _along_several(original: Callable[..., Any]) -> TransformN:
    @named_after(original)
    def transform(x: ArrayLike, /, *, s: Listed = None, axes: Listed = None, norm: str = "backward") -> Expr:
        return lazy(original, x, s, axes, norm)

    return transform


fft, ifft, rfft, irfft = map(_along_one, (np.fft.fft, np.fft.ifft, np.fft.rfft, np.fft.irfft))
hfft, ihfft = map(_along_one, (np.fft.hfft, np.fft.ihfft))
fftn, ifftn, rfftn, irfftn = map(_along_several, (np.fft.fftn, np.fft.ifftn, np.fft.rfftn, np.fft.irfftn))


def fftfreq(n: int, /, *, d: float = 1.0, dtype: Any = None, device: Any = None) -> Expr:
    return astype(lazy(np.fft.fftfreq, n, d), np.dtype(dtype), device=device)


def rfftfreq(n: int, /, *, d: float = 1.0, dtype: Any = None, device: Any = None) -> Expr:
    return astype(lazy(np.fft.rfftfreq, n, d), np.dtype(dtype), device=device)


def fftshift(x: ArrayLike, /, *, axes: int | Listed = None) -> Expr:
    return lazy(np.fft.fftshift, x, axes)


def ifftshift(x: ArrayLike, /, *, axes: int | Listed = None) -> Expr:
    return lazy(np.fft.ifftshift, x, axes)
