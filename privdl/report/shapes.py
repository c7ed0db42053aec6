"""A boosting model's shapes and pairs, as pictures."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle, product
from typing import TYPE_CHECKING, Any

import numpy as np

from privdl.core.expressions import Floats
from privdl.core.schema import Date
from privdl.errors import InputError
from privdl.protocols import Model
from privdl.protocols.shapes import groups_of, pair_name
from privdl.queries import Categorical
from privdl.report.page import COLOURS, shortened

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_PANELS = 24
MAX_BARS = 12
_RARE = 0.002  # Cells with less of the rows than this are left out: their effect is mostly prior.


def plot_shapes(model: Model, columns: Sequence[str] | None = None) -> "Figure":
    """Draw the effect of each column. It reads only the model, and so costs nothing.

    Parameters
    ----------
    model : Model
        A boosting model.
    columns : list of str, optional
        By default the 24 with the largest effects.

    Returns
    -------
    matplotlib.figure.Figure
    """
    from matplotlib.patches import Patch

    shapes = _details(model)["shapes"]
    names = [columns] if isinstance(columns, str) else list(columns or ())
    if unknown := [name for name in names if name not in shapes]:
        raise InputError(f"The model has no shape for {unknown[0]!r}.")
    names = names or sorted(shapes, key=lambda name: -_strength(shapes[name]))[:MAX_PANELS]
    with _panels(model, names, 2.5) as (figure, panels):
        for name, axes in zip(names, panels, strict=True):
            mass, effects = np.array(shapes[name]["mass"]), np.array(shapes[name]["effects"])
            if isinstance(spec := model.table[name], Categorical):
                _bars(axes, [*spec.categories, "(missing)"], mass, effects)
                continue
            ends = np.array([spec.range[0], *shapes[name]["edges"], spec.range[1]])
            _steps(axes, ends, mass, effects)
            if isinstance(spec, Date):
                axes.locator_params("x", nbins=3)
                axes.xaxis.set_major_formatter(lambda day, _: str(Date.to_date(day)))
        if len(model.classes) > 2:
            coloured = zip(model.classes, cycle(COLOURS))
            keys = [Patch(color=colour, label=shortened(label, 18)) for label, colour in coloured]
            figure.legend(handles=keys, loc="outside lower center", ncols=6, frameon=False)
    return figure


def plot_pairs(model: Model, pairs: Sequence[Sequence[str]] | None = None) -> "Figure":
    """Draw what pairs of columns add to their two shapes, as heat maps. It costs nothing.

    Parameters
    ----------
    model : Model
        A boosting model.
    pairs : list of (str, str), optional
        By default the six with the largest effects, or with many classes three.

    Returns
    -------
    matplotlib.figure.Figure
        With many classes, each has a panel for each pair.
    """
    found = {frozenset(pair["columns"]): pair for pair in _details(model).get("pairs", ())}
    if not found:
        raise InputError("The model has no pairs: none paid, or it has interactions=False.")
    wanted = [pairs] if pairs and isinstance(pairs[0], str) else list(pairs or ())
    if unknown := [pair for pair in wanted if frozenset(pair) not in found]:
        known = ", ".join(pair_name(pair["columns"]) for pair in found.values())
        raise InputError(f"The model has no pair {unknown[0]!r}. It has: {known}.")
    labels = [f": {label}" for label in model.classes] if len(model.classes) > 2 else [""]
    chosen = [found[frozenset(pair)] for pair in wanted]
    chosen = chosen or list(found.values())[: 3 if labels[1:] else 6]
    titles = [
        pair_name([shortened(c, 16) for c in p["columns"]]) + s for p in chosen for s in labels
    ]
    across = len(labels) if 2 < len(labels) <= 6 else 3
    with _panels(model, titles, 3.3, across) as (figure, panels):
        for (pair, output), axes in zip(product(chosen, range(len(labels))), panels, strict=True):
            figure.colorbar(_heat_map(axes, model, pair, output), aspect=25)
    return figure


def _details(model: Model) -> dict[str, Any]:
    if "shapes" not in model.hypothesis.details:
        raise InputError(f"Only a boosting model has shapes, and this is {model.protocol}.")
    return model.hypothesis.details


@contextmanager
def _panels(
    model: Model, titles: Sequence[str], height: float, across: int = 3
) -> Iterator[tuple["Figure", list[Any]]]:
    from matplotlib import rc_context

    from privdl.report.picture import Picture

    across = min(len(titles), across)
    down = math.ceil(len(titles) / across)
    with rc_context({"text.parse_math": False, "font.size": 9}):  # A name may hold a $.
        width = max(3.6, 1.35 * height)
        figure = Picture((0.6 + width * across, 0.5 + height * down), layout="constrained")
        for position, title in enumerate(titles, 1):
            axes = figure.add_subplot(down, across, position, title=shortened(title, 48))
            axes.spines[["top", "right"]].set_visible(False)
        what = "the log-odds of each class" if model.classes else model.table.target
        if len(model.classes) == 2:
            what = f"the log-odds of {model.table.target} = {model.classes[1]}"
        figure.suptitle(f"Effect on {what}")
        yield figure, list(figure.axes)


def _heat_map(axes: Any, model: Model, pair: dict[str, Any], output: int) -> Any:
    """The first column goes across. Groups with hardly any rows are left out."""
    sides = list(map(groups_of, map(model.table.__getitem__, pair["columns"]), pair["sides"]))
    mass = np.reshape(pair["mass"], [*map(len, sides)])
    kept = [np.flatnonzero(mass.sum(axis=other) >= _RARE) for other in (1, 0)]
    shown = np.reshape(pair["effects"], (-1, *mass.shape))[:, kept[0]][:, :, kept[1]]
    most = max(float(abs(shown).max()), 1e-9)
    image = axes.pcolormesh(shown[output].T, cmap="RdBu_r", vmin=-most, vmax=most)
    for side, axis in enumerate((axes.xaxis, axes.yaxis)):
        groups = [sides[side][i] for i in kept[side]]
        # Categories are named at their middle, and bins at their lower edge.
        middles = [isinstance(group, tuple) or group is None for group in groups]
        places = range(0, len(groups), math.ceil(len(groups) / (16 if middles[0] else 8)))
        labels = [_group_label(groups[i]) for i in places]
        axis.set_ticks([i + middles[i] / 2 for i in places], labels, parse_math=False, size=7)
        axis.set_label_text(shortened(pair["columns"][side], 30))
    axes.tick_params("x", rotation=90)
    return image


def _group_label(group: Any) -> str:
    if not isinstance(group, tuple):
        text = f"{group:.4g}" if isinstance(group, float) else group
        return "(missing)" if group is None else shortened(text, 14)
    if len(group) > 2:
        return f"{_group_label(group[0])} +{len(group) - 1}"
    return shortened(", ".join(map(_group_label, group)), 18)


def _strength(shape: dict[str, Any]) -> float:
    return float((np.square(shape["effects"]) @ shape["mass"]).sum())


def _bars(axes: Any, labels: list[Any], mass: Floats, effects: Floats) -> None:
    common = np.argsort(-mass)[:MAX_BARS]
    shown = np.sort(common[mass[common] >= min(_RARE, mass.max())])
    height = 0.8 / len(effects)
    for i, (line, colour) in enumerate(zip(effects, cycle(COLOURS))):
        axes.barh(
            np.arange(len(shown)) - 0.4 + (i + 0.5) * height, line[shown], height, color=colour
        )
    axes.set_yticks(range(len(shown)), [shortened(labels[i], 18) for i in shown], parse_math=False)
    axes.invert_yaxis()
    axes.axvline(0, color="0.4", linewidth=0.8)


def _steps(axes: Any, ends: Floats, mass: Floats, effects: Floats) -> None:
    """The shape over the part of the range that has rows. A common value is a dot."""
    below = np.cumsum(mass[:-1]) / max(mass[:-1].sum(), 1e-12)
    first, last = np.searchsorted(below, [5 * _RARE, 1 - 5 * _RARE]).clip(max=len(below) - 1)
    ends, shown = ends[first : last + 2], slice(first, last + 1)
    single = np.nextafter(ends[:-1], np.inf) >= ends[1:]
    for line, colour in zip(effects, cycle(COLOURS)):
        axes.stairs(line[shown], ends, baseline=None, color=colour, linewidth=1.6)
        axes.plot(ends[:-1][single], line[shown][single], "o", color=colour, markersize=3)
        if mass[-1] >= 5 * _RARE:
            axes.axhline(line[-1], color=colour, linestyle=":")
            axes.set_xlabel("dotted: missing")
    axes.axhline(0, color="0.4", linewidth=0.8)
    axes.locator_params(nbins=5)
    axes.use_sticky_edges = False
