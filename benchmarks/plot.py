"""Draw taut's lead over the best peer on each of NPBench's programs: plot.py OUT.png TIMES.json"""

import json
import statistics
import sys
from pathlib import Path

import matplotlib.pyplot as plt

PEERS = {"numpy": ("NumPy", "#7f7f7f"), "numba": ("a Numba port", "#0072b2"), "jax": ("a JAX port", "#e69f00")}


def main(picture, times):
    table = json.loads(Path(times).read_text())
    best = {name: min(PEERS.keys() & row, key=lambda peer: row[peer]["steady"]) for name, row in table.items()}
    leads = {name: row[best[name]]["steady"] / row["taut"]["steady"] for name, row in table.items()}
    names = sorted(leads, key=leads.get, reverse=True)
    figure, axes = plt.subplots(figsize=(11, 4.2), layout="constrained")
    for peer, (label, colour) in PEERS.items():
        positions = [position for position, name in enumerate(names) if best[name] == peer]
        heights = [leads[names[position]] - 1 for position in positions]
        axes.bar(positions, heights, bottom=1, color=colour, label=f"the best peer is {label}")
    ticks, mean = [0.5, 1, 2, 4, 8, 16], statistics.geometric_mean(leads.values())
    axes.set_yscale("log")
    axes.set_yticks(ticks, [f"{tick}x" for tick in ticks])
    axes.set_xticks(range(len(names)), [name[:16] for name in names], rotation=90, fontsize=8)
    axes.minorticks_off()
    axes.margins(x=0.01)
    axes.axhline(1, color="black", linewidth=1)
    axes.axhline(mean, color="black", linewidth=1, linestyle="--", label=f"geometric mean, {mean:.1f}x")
    axes.set_title("taut.fuse on NPBench's unchanged NumPy source, over the best of NumPy and the hand-written ports")
    axes.legend()
    figure.savefig(picture, dpi=100)


if __name__ == "__main__":
    main(*sys.argv[1:])
