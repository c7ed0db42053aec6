"""Spend over time, and the attacker's trade-off curve."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from privdl.report.page import COLOURS, new_panels, new_plot, shortened, side_legend

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_PANELS = 24


@dataclass(frozen=True)
class SpendingLine:
    """A site's epsilon after so many charges, and when each was made, where that is known."""

    site: str
    counts: Sequence[int]
    times: Sequence[datetime | None]  # None is drawn at the start.
    totals: Sequence[float]
    budgets: Sequence[tuple[datetime | None, float]]  # Each from its time on.
    dates_known: bool = True  # False if some date is given but cannot be read.


def plot_spending(lines: Sequence[SpendingLine]) -> "Figure":
    """A panel for each site, since sites often spend alike and their lines would hide each other.

    The axis is time, unless some date cannot be read or all of it took under a minute.
    """
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
    from matplotlib.ticker import MaxNLocator

    columns = len(lines) if len(lines) <= 3 else 2 if len(lines) == 4 else 3 + (len(lines) > 9)
    rows = math.ceil(len(lines) / columns)
    figure, panels = new_panels(len(lines), columns, height=1.2 + 1.15 * rows)
    times = [time for line in lines for time in line.times if time]
    dated = bool(times) and all(line.dates_known for line in lines)
    dated = dated and max(times) - min(times) >= timedelta(minutes=1)
    times += [time for line in lines for time, _ in line.budgets[1:] if time]
    last = max(max(line.counts, default=1) for line in lines)
    start: Any = min(times) if dated else 0
    spare: Any = ((max(times) if dated else last) - start) / 25
    left, right = start - spare, start + 26 * spare
    for line, axes in zip(lines, panels, strict=True):
        x = [left, *([time or left for time in line.times] if dated else line.counts), right]
        y = [0, *line.totals, line.totals[-1] if line.totals else 0]
        axes.step(x, y, where="post", color=COLOURS[0], linewidth=1.8, label="spent")
        if budgets := line.budgets if dated else line.budgets[-1:]:
            x = [left, *(time or left for time, _ in budgets[1:]), right]
            y = [*(epsilon for _, epsilon in budgets), budgets[-1][1]]
            axes.step(x, y, "--", where="post", color=COLOURS[1], linewidth=1.2, label="budget")
        name = shortened(line.site, 90 // columns)
        axes.set_title(name, fontsize=9, parse_math=False)  # Dollar signs make no formula.
    ticks = 7 if columns < 3 else 4
    locator = (
        AutoDateLocator(minticks=2, maxticks=ticks) if dated else MaxNLocator(ticks, integer=True)
    )
    panels[0].xaxis.set_major_locator(locator)
    if dated:
        panels[0].xaxis.set_major_formatter(ConciseDateFormatter(locator, show_offset=columns < 3))
    panels[0].set(xlim=(left, right), ylim=(0, None))
    figure.supxlabel("time (UTC)" if dated else "charges, in order", fontsize=9)
    figure.supylabel("epsilon so far", fontsize=9)
    handles = max((axes.get_lines() for axes in panels), key=len)
    figure.legend(handles=handles, loc="outside upper right", ncols=2, frameon=False, fontsize=9)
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
    side_legend(figure)
    return figure
