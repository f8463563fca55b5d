"""A picture with one histogram for each tensor."""

import math
import os
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from taut.cli.console import printable
from taut.cli.statistics import Statistics, real_values
from taut.dtypes import FLOAT64, Array
from taut.errors import FormatError, import_extra
from taut.formats.atomic import replacing

MAX_PANELS = 120

_BINS = 64
_TITLE_LENGTH = 44
_PICTURE_FORMATS = ("png", "svg", "pdf")


class Histogram(NamedTuple):
    name: str
    edges: Array
    counts: Array


def histogram_of(name: str, blocks: Iterable[Array], statistics: Statistics) -> Histogram:
    low, high, bins = float(statistics.low), float(statistics.high), _BINS
    if isinstance(statistics.low, int) and high - low < 4 * _BINS:  # a bar for each integer
        low, high, bins = low - 0.5, high + 0.5, int(high - low) + 1
    if high - low <= 1e-12 * abs(high):
        low, high = low - (margin := max(0.5, 1e-6 * abs(high))), high + margin
    counts = np.zeros(bins, np.int64)
    for block in blocks:
        counts += np.histogram(real_values(block).astype(FLOAT64), bins, (low, high))[0]
    return Histogram(name, np.linspace(low, high, bins + 1), counts)


def check_plot(path: str) -> str:
    """The picture's format. Ask before long work, to refuse a wrong name or a missing package at once."""
    import_extra("matplotlib", "plot")
    if (extension := os.path.splitext(path)[1][1:].lower()) not in _PICTURE_FORMATS:
        raise FormatError(f"error in inspect: {path}: a plot's name must end in .{', .'.join(_PICTURE_FORMATS)}")
    return extension


def plot(path: str, histograms: Sequence[Histogram]) -> None:
    columns = math.ceil(math.sqrt(len(histograms)))
    rows = math.ceil(len(histograms) / columns)
    width, height = 3.6 * columns, 2.4 * rows
    figure = import_extra("matplotlib.figure", "plot").Figure(figsize=(width, height))
    margins = {"left": 0.7 / width, "right": 1 - 0.2 / width, "bottom": 0.4 / height, "top": 1 - 0.35 / height}
    figure.subplots_adjust(wspace=0.3, hspace=0.45, **margins)
    for number, histogram in enumerate(histograms, 1):
        _draw(figure.add_subplot(rows, columns, number), histogram)
    with replacing(path) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(file, format=check_plot(path))


def _draw(axes: Any, histogram: Histogram) -> None:
    title = printable(histogram.name)
    axes.stairs(histogram.counts, histogram.edges, fill=True)
    axes.set_title(
        title if len(title) <= _TITLE_LENGTH else f"...{title[3 - _TITLE_LENGTH :]}", size=8, parse_math=False
    )
    axes.set_yscale("symlog")  # so that one outlier shows beside a million ordinary values
    axes.tick_params(labelsize=7)
    axes.minorticks_off()
    axes.locator_params(axis="x", nbins=4)
