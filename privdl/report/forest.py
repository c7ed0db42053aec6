"""A regression's coefficients and their intervals, as a forest plot."""

from typing import TYPE_CHECKING, Any

import numpy as np

from privdl.errors import InputError
from privdl.protocols import Model
from privdl.protocols.regression.summary import RATIOS
from privdl.report.page import COLOURS, shortened

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_forest(model: Model) -> "Figure":
    """A line for each term but the intercept. An arrow is an interval that leaves the plot."""
    from matplotlib import rc_context
    from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

    from privdl.report.picture import Picture

    details = model.hypothesis.details
    if "low" not in details.get("coefficients", [{}])[0]:
        raise InputError("A forest plot needs intervals. Fit with a formula or intervals=True.")
    table = model.to_frame()
    table = table[1:] if details["intercept"] and len(table) > 1 else table
    ratio = RATIOS.get(details["family"])
    shown = np.exp if ratio else np.asarray
    points = table[["coef", "low", "high"]].to_numpy(float)
    left, right = _limits(points, 7.0 if ratio else np.inf)
    with rc_context({"text.parse_math": False, "font.size": 9}), np.errstate(over="ignore"):
        figure = Picture((7.5, 1.1 + 0.3 * len(table)), layout="constrained")
        axes: Any = figure.add_subplot(xscale="log" if ratio else "linear")
        for y, (estimate, low, high) in enumerate(points):
            style = {"color": COLOURS[0] if np.isfinite([low, high]).all() else "0.6"}
            axes.plot(shown(np.clip([low, high], left, right)), [y, y], **style)
            marks = ((estimate, "s", left <= estimate <= right), (left, "<", low < left))
            for x, marker, wanted in (*marks, (right, ">", high > right)):
                if wanted:
                    axes.plot(shown(x), y, marker, markersize=5, clip_on=False, **style)
        axes.axvline(shown(0.0), color="0.4", linewidth=0.8)
        axes.set(xlim=shown([left, right]), ylim=(len(table) - 0.5, -0.5))
        names = [shortened(term, 45) for term in table.term]
        axes.set_yticks(range(len(table)), names, parse_math=False)
        figures = axes.secondary_yaxis("right")
        figures.set_ticks(range(len(table)), [_figures(*line) for line in shown(points)])
        if ratio:
            steps: Any = (1.0,) if right - left > 6 else (1, 2, 5) if right - left > 2 else "all"
            axes.xaxis.set_major_locator(LogLocator(subs=steps, numticks=20))
            axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:g}"))
            axes.xaxis.set_minor_formatter(NullFormatter())
        for side in (axes, figures):
            side.tick_params(axis="y", length=0)
            side.spines[["right", "left"]].set_visible(False)
        axes.spines["top"].set_visible(False)
        what = (ratio or "coefficient").replace("_", " ").capitalize()
        axes.set_xlabel(f"{what} for {details['outcome']}, with 95% interval")
    return figure


def _limits(points: Any, most: float) -> tuple[float, float]:
    """Room for no effect and for the bounded intervals."""
    bounded = points[np.isfinite(points).all(axis=1)]
    ends = np.append(bounded, 0.0).clip(-most, most)
    pad = 0.08 * np.ptp(ends) or 1.0
    return ends.min() - pad, ends.max() + pad


def _figures(estimate: float, low: float, high: float) -> str:
    return f"{estimate:.3g} ({low:.3g} to {high:.3g})".replace("inf", "∞").replace("-", "−")
