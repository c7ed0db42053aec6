"""`privdl difference`."""

from typing import Annotated

from typer import Option

from privdl.cli import grouping, options
from privdl.cli.output import say, show_json


def difference(
    sites: options.Sites,
    column: Annotated[str, Option(help="A column, or an event as a filter: status=dead.")],
    by: Annotated[str, Option(metavar="COL", help="The column that holds the groups.")],
    *,
    measure: grouping.Measure = None,
    groups: grouping.TwoGroups = None,
    bins: grouping.BinsText = None,
    where: grouping.Filters = None,
    spend: options.SpendingOptions,
    json: options.Json = False,
) -> None:
    """Compare a mean or a risk between two groups."""
    from privdl.analyses import differences

    rows = {"groups": groups, "bins": grouping.bins_of(bins), "where": where}
    with spend.on(sites, json) as oracles:
        result = differences.difference(
            oracles, column, by=by, measure=measure, **rows, **spend.keywords
        )
        show_json(result.to_dict()) if json else say(repr(result))
