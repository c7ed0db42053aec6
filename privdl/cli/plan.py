"""`privdl plan`."""

from typing import Annotated

from typer import Option

from privdl.cli import options
from privdl.cli.output import say, show_json


def plan(
    epsilon: Annotated[float | None, Option(help="Each site's total for all the queries.")] = None,
    delta: options.Delta = 0,
    queries: Annotated[int, Option(help="How many share the budget.")] = 1,
    margin: Annotated[
        float | None, Option(help="The noise that you can bear on each count or sum.")
    ] = None,
    tolerance: Annotated[
        float | None, Option(help="How far any proportion may be from the population's.")
    ] = None,
    confidence: Annotated[float, Option(help="Of the margin, and of the tolerance.")] = 0.95,
    privacy: options.Privacy = "example",
    sites: Annotated[int | None, Option(help="How many sites answer.")] = None,
    rows: Annotated[int | None, Option(help="At each site.")] = None,
    max_rows: options.MaxRows = None,
    neighbours: options.Neighbours = None,
    range: Annotated[
        tuple[float, float] | None,
        Option(metavar="LOW HIGH", help="Plan sums of a column with this range, not counts."),
    ] = None,
    shared: options.Shared = False,
    colluders: options.Colluders = None,
    json: options.Json = False,
) -> None:
    """Before spending: the noise, budget or rows that it takes.

    --epsilon gives the noise, and --margin the epsilon. --tolerance gives the rows needed with
    --epsilon, or the epsilon with --rows. Under local privacy, sites take the place of rows.
    """
    from privdl import planning

    forecast = planning.plan(
        epsilon=epsilon,
        delta=delta,
        queries=queries,
        margin=margin,
        tolerance=tolerance,
        confidence=confidence,
        privacy=privacy,
        sites=sites,
        rows=rows,
        max_rows=max_rows,
        neighbours=neighbours,
        range=range,
        shared=shared,
        colluders=colluders,
    )
    if json:
        return show_json(forecast.to_dict())
    say(str(forecast))
