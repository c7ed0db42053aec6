"""`privdl describe`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from privdl.cli import grouping, options
from privdl.cli.output import say, show_json, writing
from privdl.errors import InputError


def describe(
    sites: options.Sites,
    *,
    column: Annotated[
        list[str] | None, Option(metavar="COL", help="Repeats. [default: all but --by]")
    ] = None,
    by: grouping.By = None,
    bins: grouping.BinsText = None,
    where: grouping.Filters = None,
    out: Annotated[Path | None, Option(help="Also write the table, to a .csv or .html.")] = None,
    spend: options.SpendingOptions,
    json: options.Json = False,
) -> None:
    """The first table of a paper: columns overall and by group."""
    from privdl.analyses import description

    kind = out.suffix.lower() if out else ".csv"
    if out and kind not in description.MARKS:
        raise InputError(f"--out takes a name that ends in .csv or .html, not {out.name}.")
    with spend.on(sites, json) as oracles:
        with writing(out, description.MARKS[kind]) as file:
            table = description.describe(
                oracles, column, by=by, bins=grouping.bins_of(bins), where=where, **spend.keywords
            )
            if kind == ".csv":
                table.write_csv(file)
            else:
                file.write(table.to_html())
        show_json(table.to_dict()) if json else say(repr(table))
