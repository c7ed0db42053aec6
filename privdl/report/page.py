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


def new_plot(width: float = 7.5, height: float = 3.6) -> tuple["Figure", Any]:
    """A figure in the reports' style, and its axes. It needs no display."""
    from privdl.report.picture import Picture

    figure = Picture((width, height), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return figure, axes


def _svg(figure: "Figure") -> Markup:
    text = io.StringIO()
    figure.savefig(
        text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
    )
    return Markup("<svg" + text.getvalue().partition("<svg")[2])
