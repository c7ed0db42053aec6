"""Accuracy against epsilon."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import TYPE_CHECKING, Any

from privdl.report.page import COLOURS, new_plot

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TITLES = {"auc": "AUC (higher is better)", "accuracy": "accuracy (higher is better)"}


def plot_accuracy(records: Sequence[Mapping[str, Any]], metric: str) -> "Figure":
    """A curve for each private protocol, and a level line for each non-private method."""
    figure, axes = new_plot()
    records = [record for record in records if record["metric"] == metric]
    private = sorted((r for r in records if r["epsilon"] is not None), key=lambda r: r["epsilon"])
    colours = dict(zip(dict.fromkeys(r["protocol"] for r in private), cycle(COLOURS)))
    for name, colour in colours.items():
        x, y, sd = (
            [r[key] for r in private if r["protocol"] == name] for key in ("epsilon", "mean", "sd")
        )
        axes.errorbar(x, y, sd, color=colour, marker="o", capsize=3, label=f"{name}, private")
    greys = cycle([("0.15", "-."), ("0.55", "-."), ("0.15", ":"), ("0.55", ":")])
    for record in records:
        name = record["protocol"]
        # The constant model is in the table: so far below, it would flatten the rest.
        if record["epsilon"] is not None or name == "constant":
            continue
        if name in colours:
            label, (colour, dashes) = f"{name}, no noise", (colours[name], "--")
        elif (joint := name.removesuffix("-alone")) in colours:
            label, (colour, dashes) = f"{joint}, one site, no noise", (colours[joint], ":")
        else:
            label, (colour, dashes) = f"{name}, not private", next(greys)
        axes.axhline(record["mean"], color=colour, linestyle=dashes, linewidth=1.2, label=label)
    ticks = sorted({record["epsilon"] for record in private})
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.minorticks_off()
    axes.set_xlabel("epsilon at each site (lower is more private)")
    axes.set_ylabel(_TITLES.get(metric, f"{metric.replace('_', ' ')} (lower is better)"))
    figure.legend(loc="outside right center", frameon=False, fontsize=9)
    return figure
