"""`privdl train`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from privdl.cli import grouping, options
from privdl.cli.output import progress_bar, say, show_json, writing
from privdl.errors import InputError


def train(
    sites: options.Sites,
    *,
    out: Annotated[Path | None, Option(help="Where to write the model, as JSON.")] = None,
    protocol: Annotated[
        str | None,
        Option(
            help="Such as boosting, glm, cox, reboot, decision-list or conjunction. "
            "[default: boosting; with --formula, glm or cox]"
        ),
    ] = None,
    formula: Annotated[
        str | None,
        Option(help="A regression, as in 'died ~ arm + age' or 'Surv(days, died) ~ arm'."),
    ] = None,
    family: options.Family = None,
    intervals: Annotated[
        bool, Option("--intervals", help="For glm: give each coefficient a 95% interval.")
    ] = False,
    settings: options.Settings = None,
    holdout: Annotated[float, Option(help="The fraction of rows to keep for `evaluate`.")] = 0,
    target: Annotated[
        str | None, Option(help="The column to predict. [default: the schema's]")
    ] = None,
    column: Annotated[
        list[str] | None, Option(help="A column to predict it from. Repeats. [default: all]")
    ] = None,
    where: grouping.Filters = None,
    rows: Annotated[
        int | None, Option(help="With --dry-run: a guess at all the rows, to forecast intervals.")
    ] = None,
    rate: Annotated[
        float | None, Option(help="With --rows: a guess at the outcome's rate, or a count's mean.")
    ] = None,
    spend: options.SpendingOptions,
    json: options.Json = False,
) -> None:
    """Fit a model through the sites' oracles."""
    from privdl.protocols.registry import protocol_named, protocol_type
    from privdl.protocols.regression.summary import methods
    from privdl.queries.spending import Spending, request_for

    chosen = options.settings(
        settings, family=family, formula=formula, intervals="true" if intervals else None
    )
    if (formula := chosen.get("formula")) is not None:
        protocol = protocol or options.protocol_for(formula)
    protocol = protocol or "boosting"
    if protocol == "cox" and intervals:  # It always has them.
        del chosen["intervals"]
    for name in ("family", "intervals", "formula"):
        if name in chosen and name not in protocol_type(protocol).model_fields:
            raise InputError(f"{protocol} has no setting {name!r}. Try --protocol glm.")
    learner = protocol_named(protocol, chosen)
    if out is None and not spend.dry_run:
        raise InputError("Give --out MODEL.json, or --dry-run to see the charges.")
    if (rows, rate) != (None, None) and (rows is None or not spend.dry_run or target or column):
        raise InputError(
            "A forecast needs --dry-run and --rows, and takes its columns from --formula."
        )
    with spend.on(sites, json) as oracles:
        if rows is not None:
            from privdl.cli.charges import show_charges
            from privdl.planning import interval_widths

            amounts = {
                name: spend.keywords[name] for name in ("epsilon", "delta", "share", "shared")
            }
            kept = max(round(rows * (1 - holdout)), min(rows, 1))
            widths = interval_widths(oracles, learner, rows=kept, rate=rate, **amounts)
            job = learner.job(oracles, where=where, holdout=holdout)
            request = request_for(oracles, job, Spending(**spend.keywords))
            return show_charges(request, spend.shared or oracles.shared, json, widths)
        with writing(out, "privdl-model") as file, progress_bar("Training") as progress:
            model = learner.fit(
                oracles,
                target=target,
                columns=column,
                where=where,
                holdout=holdout,
                progress=progress,
                **spend.keywords,
            )
            file.write(model.model_dump_json())
        regression = (
            {"methods": methods(model)} if "coefficients" in model.hypothesis.details else {}
        )
        if json:
            return show_json({"model": str(out)} | model.to_dict() | regression)
        say("\n".join([str(model), *regression.values()]))
        say(f"Wrote {out}, after {model.rounds} round(s) and {model.bits:,} bits.")
