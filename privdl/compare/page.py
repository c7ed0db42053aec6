"""A comparison as a page."""

from typing import Any

from privdl.compare.comparison import NOT_PRIVATE, Comparison
from privdl.report.page import render


def page_context(comparison: Comparison) -> dict[str, Any]:
    """What the template `comparison_section.html` needs."""
    plots = [comparison.plot(metric) for metric in comparison.metrics[:2]]
    return {"comparison": comparison, "not_private": NOT_PRIVATE, "accuracy_plots": plots}


def page(comparison: Comparison) -> str:
    return render("comparison.html", **page_context(comparison))
