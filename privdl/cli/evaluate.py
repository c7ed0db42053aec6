"""`privdl evaluate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from privdl.cli import grouping, options
from privdl.cli.output import say, show_json, show_records


def evaluate(
    model_file: Annotated[Path, Argument(metavar="MODEL.json")],
    sites: options.Sites,
    *,
    all_rows: Annotated[
        bool, Option("--all-rows", help="Score every row, at sites that took no part in the fit.")
    ] = False,
    where: grouping.Filters = None,
    bins: Annotated[int | None, Option(help="Of the predicted probability. [default: 20]")] = None,
    spend: options.SpendingOptions,
    json: options.Json = False,
) -> None:
    """Score a model on the rows that `train --holdout` kept back. It is charged."""
    from privdl.protocols import Model, evaluation

    with spend.on(sites, json) as oracles:
        result = evaluation.evaluate(
            Model.read(model_file),
            oracles,
            rows="all" if all_rows else "held-back",
            where=where,
            bins=bins,
            **spend.keywords,
        )
        if json:
            return show_json(result.to_dict())
        show_records(result.records())
        if result.calibration:
            say("\nCalibration, by predicted probability:")
            show_records([{k: round(v, 3) for k, v in line.items()} for line in result.calibration])
        say(f"\nCharged {result.guarantee}. Each sd is that of the noise alone.")
