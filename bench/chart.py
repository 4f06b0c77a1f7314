"""Draws the output of `./dev bench time`. Usage: python -m bench.chart IMAGE < OUTPUT."""

import re
import sys
from statistics import median

from matplotlib.figure import Figure

NAMES = {"strew": "strew", "xla": "XLA", "dtensor": "DTensor"}
COLORS = ["#1f6fb2", "#9aa0a6", "#9aa0a6"]


def read_times(text: str) -> dict[str, list[float]]:
    """Of several runs, the medians."""
    figures = ", ".join(rf"{name} ([\d.]+) ms" for name in NAMES)
    runs: dict[str, list[list[float]]] = {}
    for size, *times in re.findall(rf"(\w+): {figures}", text):
        runs.setdefault(size, []).append(list(map(float, times)))
    return {size: list(map(median, zip(*each, strict=True))) for size, each in runs.items()}


def draw(times: dict[str, list[float]]) -> Figure:
    figure = Figure(figsize=(3 * len(times), 1.9), layout="constrained")
    figure.suptitle("Two Llama blocks on two CPU ranks, in ms (less is better)", fontsize=11)
    for place, (size, milliseconds) in enumerate(times.items(), 1):
        axes = figure.add_subplot(1, len(times), place)
        bars = axes.barh(list(NAMES.values()), milliseconds, color=COLORS)
        axes.bar_label(bars, fmt="%.3g", padding=3)
        axes.set(title=size, xticks=[], xlim=(0, 1.25 * max(milliseconds)))
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    return figure


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    if not (measured := read_times(sys.stdin.read())):
        sys.exit("the input holds no line of `./dev bench time`")
    draw(measured).savefig(sys.argv[1], dpi=110)
