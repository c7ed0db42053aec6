"""Survival against time."""

from collections.abc import Mapping
from itertools import product
from typing import TYPE_CHECKING, Any

from privdl.protocols.statistics.lifetables import Curve
from privdl.report.page import COLOURS, new_plot, side_legend

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_survival(curves: Mapping[Any, Curve], time: str, event: str, title: str) -> "Figure":
    figure, axes = new_plot()
    styles, lines = list(product(["-", "--", ":", "-."], COLOURS)), []
    for i, curve in enumerate(curves.values()):
        dashes, colour = styles[i % len(styles)]
        lines += axes.step(curve.times, curve.survival, dashes, where="post", color=colour)
        axes.fill_between(
            curve.times, curve.low, curve.high, step="post", color=colour, alpha=0.15, linewidth=0
        )
    axes.set_ylim(0, 1.02)
    axes.margins(x=0)
    axes.set_xlabel(time, parse_math=False)
    axes.set_ylabel(f"survival (event: {event})", parse_math=False)
    if len(curves) > 1:
        side_legend(figure, lines, [str(group) for group in curves], title=title)
    return figure
