"""Noise, in units of sampling error, against epsilon."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from privdl.report.page import COLOURS, new_plot, shortened, side_legend

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_noise(
    epsilons: Sequence[float], ratios: Mapping[str, Sequence[float]], negligible: float
) -> "Figure":
    """A line for each number. If they are too many to name, their median stands out."""
    figure, axes = new_plot()
    lines = np.array(list(ratios.values())).clip(0.01, 100)
    if len(lines) <= len(COLOURS):
        drawn = [
            axes.plot(epsilons, y, "o-", color=c)[0] for y, c in zip(lines, COLOURS, strict=False)
        ]
        names = [shortened(name, 40) for name in ratios]
    else:
        drawn = axes.plot(epsilons, lines.T, ".-", color="0.75", linewidth=0.7)[:1]
        drawn += axes.plot(epsilons, np.median(lines, axis=0), "o-", color=COLOURS[0])
        names = ["each number", "their median"]
    drawn.append(axes.axhline(negligible, color="0.15", linestyle="--", linewidth=1.2))
    axes.set(xscale="log", yscale="log", ylabel="noise / sampling error")
    axes.set_xticks(epsilons, [f"{epsilon:g}" for epsilon in epsilons])
    axes.set_yticks([0.01, 0.1, 1, 10, 100], ["≤0.01", "0.1", "1", "10", "≥100"])
    axes.minorticks_off()
    axes.set_xlabel("epsilon at each site (lower is more private)")
    names.append("below this, it hardly matters")
    side_legend(figure, drawn, names)
    return figure
