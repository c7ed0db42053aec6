"""`privdl survival`."""

from typing import Annotated

from typer import Option

from privdl.cli import grouping, options
from privdl.cli.output import say, show_json, show_table, writing


def survival(
    sites: options.Sites,
    time: Annotated[str, Option(metavar="COL", help="How long each row was followed.")],
    event: Annotated[str, Option(help="A column of two values, or a filter: status=dead.")],
    *,
    by: grouping.By = None,
    bins: grouping.BinsText = None,
    where: grouping.Filters = None,
    report: options.Report = None,
    spend: options.SpendingOptions,
    json: options.Json = False,
) -> None:
    """Kaplan-Meier curves, median survival and a log-rank test."""
    from privdl.analyses import curves

    rows = {"by": by, "bins": grouping.bins_of(bins), "where": where}
    with (
        spend.on(sites, json) as oracles,
        writing(report, "<title>Survival curves") as file,
    ):
        result = curves.survival(oracles, time, event, **rows, **spend.keywords)
        if report:
            file.write(result.to_html())
        if json:
            return show_json(result.to_dict())
        show_table(*result.table())
        say(result.note)
