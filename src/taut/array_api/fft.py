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


fft, ifft = _along_one(np.fft.fft), _along_one(np.fft.ifft)
rfft, irfft = _along_one(np.fft.rfft), _along_one(np.fft.irfft)
hfft, ihfft = _along_one(np.fft.hfft), _along_one(np.fft.ihfft)
fftn, ifftn = _along_several(np.fft.fftn), _along_several(np.fft.ifftn)
rfftn, irfftn = _along_several(np.fft.rfftn), _along_several(np.fft.irfftn)


def fftfreq(n: int, /, *, d: float = 1.0, dtype: Any = None, device: Any = None) -> Expr:
    return astype(lazy(np.fft.fftfreq, n, d), np.dtype(dtype), device=device)


def rfftfreq(n: int, /, *, d: float = 1.0, dtype: Any = None, device: Any = None) -> Expr:
    return astype(lazy(np.fft.rfftfreq, n, d), np.dtype(dtype), device=device)


def fftshift(x: ArrayLike, /, *, axes: int | Listed = None) -> Expr:
    return lazy(np.fft.fftshift, x, axes)


def ifftshift(x: ArrayLike, /, *, axes: int | Listed = None) -> Expr:
    return lazy(np.fft.ifftshift, x, axes)
