"""Draw taut's lead over the fastest automatic peer: plot.py OUT.png RACE.json [RACE.json ...]"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt
from race import SIZES

MARKERS = {"small": "o", "medium": "s", "large": "^"}


def main(picture, *races):
    leads = [json.loads(Path(race).read_text())["leads"] for race in races]
    figure, axes = plt.subplots(figsize=(11, 4.5), layout="constrained")
    for size, elements in SIZES.items():
        by_name = {name: lead for race in leads for name, lead in race[f"{size} vs automatic"].items()}
        axes.plot(list(by_name), list(by_name.values()), MARKERS[size], label=f"{elements:,} elements")
    ticks = [0.5, 1, 2, 4, 8, 16, 32, 64]
    axes.set_yscale("log")
    axes.set_yticks(ticks, [f"{tick}x" for tick in ticks])
    axes.minorticks_off()
    axes.axhline(1, color="black", linewidth=1)
    axes.grid(alpha=0.3)
    axes.set_title("taut.fuse against the fastest of NumPy, numexpr, jax.jit and torch.compile")
    axes.legend(ncols=3, loc="lower center")
    plt.setp(axes.get_xticklabels(), rotation=55, ha="right", rotation_mode="anchor")
    figure.savefig(picture, dpi=100)


if __name__ == "__main__":
    main(*sys.argv[1:])
