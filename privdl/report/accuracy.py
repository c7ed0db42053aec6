"""Accuracy against epsilon, or against the number of sites."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import TYPE_CHECKING, Any

from privdl.report.page import COLOURS, new_plot, side_legend

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Record = Mapping[str, Any]

_TITLES = {"auc": "AUC (higher is better)", "accuracy": "accuracy (higher is better)"}
_AXES = {
    "epsilon": "epsilon at each site (lower is more private)",
    "sites": "sites over which the same rows are spread",
}
_UNSHARED = "-unshared"


def plot_accuracy(records: Sequence[Record], metric: str, against: str = "epsilon") -> "Figure":
    """A curve for each private protocol, and a level line for each non-private method."""
    figure, axes = new_plot()
    records = [record for record in records if record["metric"] == metric]
    private = sorted((r for r in records if r["epsilon"] is not None), key=lambda r: r[against])
    label = _AXES[against]
    if against == "epsilon" and len(counts := {record["sites"] for record in private}) > 1:
        private = [record for record in private if record["sites"] == max(counts)]
        label = f"epsilon at each of {max(counts):,} sites (lower is more private)"
    colours = _curves(axes, private, against)
    greys = cycle([("0.15", "-."), ("0.55", "-."), ("0.15", ":"), ("0.55", ":")])
    for record in records:
        name = record["protocol"]
        # The constant model is in the table: so far below, it would flatten the rest.
        if record["epsilon"] is not None or name == "constant":
            continue
        if name in colours:
            text, (colour, dashes) = f"{name}, no noise", (colours[name], "--")
        elif (joint := name.removesuffix("-alone")) in colours:
            if against == "sites":  # It holds for one number of sites only.
                continue
            text, (colour, dashes) = f"{joint}, one site, no noise", (colours[joint], ":")
        else:
            text, (colour, dashes) = f"{name}, not private", next(greys)
        axes.axhline(record["mean"], color=colour, linestyle=dashes, linewidth=1.2, label=text)
    ticks = sorted({record[against] for record in private})
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.minorticks_off()
    axes.set_xlabel(label)
    axes.set_ylabel(_TITLES.get(metric, f"{metric.replace('_', ' ')} (lower is better)"))
    side_legend(figure)
    return figure


def _curves(axes: Any, private: Sequence[Record], against: str) -> dict[str, str]:
    """Draw the private results, and return each protocol's first colour."""
    curves: dict[tuple[str, str], list[Record]] = {}
    for record in private:
        detail = f", epsilon {record['epsilon']:g}" if against == "sites" else ""
        curves.setdefault((record["protocol"], detail), []).append(record)
    colours: dict[str, str] = {}
    joint = (key for key in curves if not key[0].endswith(_UNSHARED))
    for (name, detail), colour in zip(joint, cycle(COLOURS)):
        colours.setdefault(name, colour)
        points, unshared = curves[name, detail], curves.get((name + _UNSHARED, detail))
        lines: list[tuple[list[Record], str, dict[str, Any]]]
        lines = [(points, "shared noise" if unshared else "private", {})]
        if unshared:
            pooled = [record for record in points if record["sites"] == 1]
            hollow = {"linestyle": (0, (1, 1)), "markerfacecolor": "white"}
            lines.append(([*pooled, *unshared], "not shared", hollow))
        for line, kind, style in lines:
            x, y, sd = ([record[key] for record in line] for key in (against, "mean", "sd"))
            text = f"{name}{detail}, {kind}"
            axes.errorbar(x, y, sd, color=colour, marker="o", capsize=3, label=text, **style)
    return colours
