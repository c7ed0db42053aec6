"""`privdl query`."""

from functools import partial
from typing import Annotated, Any

from typer import Option

from privdl.cli import grouping, options
from privdl.cli.output import say, show_json, show_records
from privdl.errors import InputError


def query(
    sites: options.Sites,
    *,
    count: Annotated[bool, Option("--count", help="Count rows.")] = False,
    sum: Annotated[str | None, Option(metavar="COL", help="A column's total.")] = None,
    mean: Annotated[str | None, Option(metavar="COL", help="A column's mean.")] = None,
    std: Annotated[str | None, Option(metavar="COL", help="Its standard deviation.")] = None,
    median: Annotated[str | None, Option(metavar="COL", help="Its median.")] = None,
    quantile: Annotated[
        tuple[str, float] | None, Option(metavar="COL Q", help="A quantile, as in: age 0.9.")
    ] = None,
    histogram: Annotated[
        str | None, Option(metavar="COL", help="Counts of its categories or bins.")
    ] = None,
    crosstab: Annotated[
        tuple[str, str] | None, Option(metavar="COL COL", help="Counts of each combination.")
    ] = None,
    by: grouping.By = None,
    bins: grouping.BinsText = None,
    where: grouping.Filters = None,
    spend: options.SpendingOptions,
    json: options.Json = False,
) -> None:
    """One statistic over the sites, with an interval for its noise."""
    from privdl.protocols import statistics

    of_columns = {"sum": sum, "mean": mean, "std": std, "median": median, "histogram": histogram}
    asked: list[Any] = [
        partial(getattr(statistics, name), column=column)
        for name, column in of_columns.items()
        if column is not None
    ]
    asked += [partial(statistics.quantile, column=quantile[0], q=quantile[1])] if quantile else []
    asked += [statistics.count for given in (count, crosstab) if given]
    if len(asked) != 1:
        raise InputError(
            "Give one of --count, --sum, --mean, --std, --median, --quantile, --histogram and "
            "--crosstab. For several columns at once, use `privdl describe`."
        )
    rows = {"by": [*(by or ()), *(crosstab or ())], "bins": grouping.bins_of(bins), "where": where}
    with spend.on(sites, json) as oracles:
        result = asked[0](oracles, **rows, **spend.keywords)
        if json:
            return show_json(result.to_dict())
        say(f"{result.name}, with a 95% interval for the noise")
        show_records(result.readable())
        say(f"Spent {result.guarantee}.")
