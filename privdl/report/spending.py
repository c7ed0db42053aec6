"""Spend over time, and the attacker's trade-off curve."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import cycle
from typing import TYPE_CHECKING, Any

from privdl.report.page import COLOURS, new_plot

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Curve:
    """A site's epsilon after so many charges, and when each was made, where that is known."""

    site: str
    counts: Sequence[int]
    times: Sequence[datetime | None]
    totals: Sequence[float]
    budget: float | None


def plot_spending(curves: Sequence[Curve]) -> "Figure":
    """Against time, unless some time is unknown or all of it took under a minute."""
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
    from matplotlib.ticker import MaxNLocator

    figure, axes = new_plot(height=3.0)
    times = [time for curve in curves for time in curve.times if time]
    dated = len(times) == sum(len(curve.times) for curve in curves) > 0
    dated = dated and max(times) - min(times) >= timedelta(minutes=1)
    last = max(max(curve.counts, default=0) for curve in curves)
    start, end = (min(times), max(times)) if dated else (0, last)
    spare: Any = (end - start) / 25  # type: ignore[operator]
    handles, labels = [], []
    for place, (curve, colour) in enumerate(zip(curves, cycle(COLOURS))):
        x = [start, *(curve.times if dated else curve.counts), end + spare]
        y = [0, *curve.totals, curve.totals[-1] if curve.totals else 0]
        # Sites often spend alike, so each line is thinner than the one under it.
        width = 1.5 + 1.3 * (len(curves) - 1 - place)
        handles += axes.step(x, y, where="post", color=colour, linewidth=width)
        labels.append(curve.site if len(curve.site) <= 40 else f"{curve.site[:39]}…")
    budgets = {curve.budget for curve in curves}
    for curve, colour in zip(curves, cycle(COLOURS)):
        if curve.budget is not None:
            shade = colour if len(budgets) > 1 else "0.3"
            axes.axhline(curve.budget, color=shade, linestyle="--", linewidth=1)
    if dated:
        axes.xaxis.set_major_locator(locator := AutoDateLocator())
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set_xlabel("time (UTC)" if dated else "charges, in order")
    axes.set_ylabel("epsilon so far")
    axes.set_ylim(bottom=0)
    legend = figure.legend(handles, labels, loc="outside right center", frameon=False, fontsize=9)
    for text in legend.get_texts():
        text.set_parse_math(False)  # A name with dollar signs is not a formula.
    return figure


def plot_tradeoff(
    rates: Sequence[float], bounds: Sequence[float], marked: Sequence[float]
) -> "Figure":
    """The highest true-positive rate at each false-positive rate. `marked` are among `rates`."""
    from matplotlib.ticker import PercentFormatter

    figure, axes = new_plot(height=3.2)
    axes.fill_between(rates, rates, bounds, color=COLOURS[0], alpha=0.12, linewidth=0)
    axes.plot(rates, bounds, color=COLOURS[0], label="the best possible test")
    axes.plot([0, 1], [0, 1], color="0.4", linestyle=":", label="a test that sees no release")
    points = [bounds[rates.index(rate)] for rate in marked]
    label = f"at {' and '.join(f'{rate:.0%}' for rate in marked)} false positives"
    axes.plot(marked, points, "o", color=COLOURS[1], label=label, clip_on=False)
    axes.set(xlim=(0, 1), ylim=(0, 1.02), xlabel="false positives", ylabel="true positives")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside right center", frameon=False, fontsize=9)
    return figure
