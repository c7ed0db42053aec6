"""One HTML file, with its plots inline and every piece of text escaped."""

import io
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay distinct under colour blindness.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")


def render(template: str, **context: Any) -> str:
    templates = Environment(
        loader=PackageLoader("privdl.report"), autoescape=True, undefined=StrictUndefined
    )
    templates.filters["svg"] = _svg
    return templates.get_template(template).render(context)


def shortened(label: object, most: int) -> str:
    """Cut in the middle, as long names often differ only at their ends."""
    name, tail = str(label), most // 3
    return name if len(name) <= most else f"{name[: most - tail - 1]}…{name[-tail:]}"


def new_plot(width: float = 7.5, height: float = 3.6) -> tuple["Figure", Any]:
    """A figure in the reports' style, and its axes. It needs no display."""
    figure, (axes,) = new_panels(1, 1, width, height)
    return figure, axes


def new_panels(
    count: int, columns: int, width: float = 7.5, height: float = 3.6
) -> tuple["Figure", list[Any]]:
    """The same with several axes, which share their scales."""
    from privdl.report.picture import Picture

    figure = Picture((width, height), layout="constrained")
    grid = figure.subplots(-(-count // columns), columns, sharex=True, sharey=True, squeeze=False)
    panels = list(grid.flat)
    for place, axes in enumerate(panels):
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        axes.set_visible(place < count)
        if count > 1:
            axes.tick_params(labelsize=8, labelbottom=place + columns >= count)
    return figure, panels[:count]


def side_legend(figure: "Figure", *entries: Any, title: str | None = None) -> None:
    """A legend on the right, in which a dollar sign starts no formula."""
    legend = figure.legend(
        *entries, loc="outside right center", frameon=False, fontsize=9, title=title
    )
    for text in (legend.get_title(), *legend.get_texts()):
        text.set_parse_math(False)


def _svg(figure: "Figure") -> Markup:
    text = io.StringIO()
    figure.savefig(
        text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
    )
    return Markup("<svg" + text.getvalue().partition("<svg")[2])
