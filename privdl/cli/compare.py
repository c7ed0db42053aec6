"""`privdl compare`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from privdl.cli import grouping, options
from privdl.cli.output import note, progress_bar, say, show_json, show_table, writing
from privdl.errors import InputError

# The options that each way of comparing takes, beside those that all take.
_TAKES = {
    "test": ("protocol", "family", "set"),
    "describe": ("by", "bins", "where"),
    "difference": ("by", "bins", "where", "measure", "groups"),
    "formula": ("where", "family", "set"),
}


def compare(
    files: Annotated[list[Path], Argument(metavar="FILE...", help="Each site's rows.")],
    schema: options.SchemaFile,
    epsilon: Annotated[list[float], Option(help="Each site's epsilon. Repeats.")],
    *,
    test: Annotated[Path | None, Option(help="Compare predictions, on these rows.")] = None,
    describe: Annotated[
        list[str] | None, Option(metavar="COL", help="Or this column's description. Repeats.")
    ] = None,
    difference: Annotated[
        str | None, Option(metavar="COL", help="Or its difference between two groups.")
    ] = None,
    formula: Annotated[str | None, Option(help="Or this regression's coefficients.")] = None,
    by: grouping.By = None,
    bins: grouping.BinsText = None,
    where: grouping.Filters = None,
    measure: grouping.Measure = None,
    groups: grouping.TwoGroups = None,
    protocol: Annotated[list[str] | None, Option(help="Repeats. [default: boosting]")] = None,
    delta: options.Delta = 0,
    notion: options.NotionOptions,
    sites: Annotated[
        list[int] | None,
        Option(help="Deal one file's rows to so many sites. Repeat it for a plot against them."),
    ] = None,
    shared: Annotated[
        bool, Option("--shared", help="Run each protocol with shared noise, and also without.")
    ] = False,
    colluders: options.Colluders = None,
    runs: Annotated[
        int | None, Option(help="Private runs at each epsilon. [default: 5 with --test, else 20]")
    ] = None,
    seed: int = 0,
    family: options.Family = None,
    settings: options.Settings = None,
    report: options.Report = None,
    dialect: options.DialectOptions,
    json: options.Json = False,
) -> None:
    """Private against non-private results. Reads raw rows."""
    from privdl.compare import comparison
    from privdl.compare.analyses import compare_analysis
    from privdl.queries import Schema

    given: dict[str, Any] = {"test": test, "describe": describe, "difference": difference}
    given |= {"formula": formula, "by": by, "bins": bins, "where": where, "measure": measure}
    given |= {"groups": groups, "protocol": protocol, "family": family, "set": settings}
    _check_one_way(given)
    tables = [*files, test] if test else files
    options.keep_inputs([*tables, schema], report)
    chosen = options.settings(settings, family=family, formula=formula)
    terms: dict[str, Any] = {"epsilons": epsilon, "delta": delta, "seed": seed}
    terms |= {"shared": shared, "colluders": colluders} | ({} if runs is None else {"runs": runs})
    terms |= {"privacy": notion.facts(), "dialect": dialect.of(*tables)}
    with writing(report, "<title>What privacy costs") as file:
        with progress_bar("Comparing") as terms["progress"]:
            if test:
                terms |= {"protocols": _protocols(protocol, chosen), "sites": sites or None}
                found: Any = comparison.compare(files, Schema.read(schema), test, **terms)
            elif sites and len(sites) > 1:
                raise InputError("Give --sites once. It repeats only with --test.")
            else:
                terms["sites"] = sites[0] if sites else None
                found = compare_analysis(
                    files, Schema.read(schema), _analysis(given, chosen), **terms
                )
        if report:
            file.write(found.to_html())
    if json:
        show_json(found.records() if test else found.to_dict())
    else:
        show_table(*found.table())
        if not test:
            say(found.verdict)
    note(comparison.NOT_PRIVATE)


def _check_one_way(given: dict[str, Any]) -> None:
    named = [name for name, value in given.items() if value not in (None, [], {})]
    if len(ways := [name for name in named if name in _TAKES]) != 1:
        raise InputError("Give one of --test, --describe, --difference and --formula.")
    if unused := [name for name in named if name not in (*ways, *_TAKES[ways[0]])]:
        raise InputError(f"--{unused[0]} has no effect with --{ways[0]}.")


def _analysis(given: dict[str, Any], settings: dict[str, str]) -> Callable[..., Any]:
    from privdl.analyses.description import describe
    from privdl.analyses.differences import difference
    from privdl.protocols.registry import protocol_named

    rows = {"bins": grouping.bins_of(given["bins"]), "where": given["where"]}
    if given["describe"]:
        return partial(describe, columns=given["describe"], by=given["by"], **rows)
    if (formula := given["formula"]) is not None:
        name = options.protocol_for(formula)
        intervals = {"intervals": "true"} if name == "glm" else {}
        learner = protocol_named(name, intervals | settings)
        return partial(learner.fit, where=given["where"])
    if len(given["by"] or ()) != 1:
        raise InputError("--difference needs one --by COL.")
    terms = {"by": given["by"][0], "measure": given["measure"], "groups": given["groups"]}
    return partial(difference, column=given["difference"], **terms, **rows)


def _protocols(names: list[str] | None, settings: dict[str, str]) -> list[Any]:
    """Each setting goes to each protocol that has it."""
    from privdl.baselines import COMPARABLE
    from privdl.protocols.registry import protocol_named, protocol_type

    names = names or ["boosting"]
    fields = {name: protocol_type(name).model_fields for name in names if name not in COMPARABLE}
    if unused := set(settings).difference(*fields.values()):
        raise InputError(f"None of these protocols has the setting {min(unused)!r}.")
    learners = [
        protocol_named(name, {key: settings[key] for key in settings.keys() & known})
        for name, known in fields.items()
    ]
    return [*learners, *(name for name in names if name in COMPARABLE)]
