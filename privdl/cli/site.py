"""`privdl site`: the custodian's commands."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from privdl.cli import options
from privdl.cli.output import say, show_json, show_table

if TYPE_CHECKING:
    from privdl.sites import Site

app = Typer(help="Create and look after a site.", no_args_is_help=True, rich_markup_mode=None)

Folder = Annotated[Path, Argument(metavar="DIR", help="The site's folder.")]
Data = Annotated[Path, Option(help="The rows: CSV (also gzipped), Parquet or Excel.")]


@app.command()
def init(
    folder: Folder,
    data: Data,
    schema: options.SchemaFile,
    epsilon: Annotated[float, Option(help="The budget, for the site's whole life.")],
    delta: Annotated[float, Option(help="The budget's delta. 0 allows only Laplace noise.")] = 0,
    privacy: options.Privacy = "example",
    person: options.Person = None,
    max_rows: options.MaxRows = None,
    neighbours: options.Neighbours = None,
    entity: Annotated[
        str | None, Option(help="Under local privacy: site (default) or row.")
    ] = None,
    randomiser: options.Randomiser = None,
    composition: Annotated[str, Option(help="How plans add up: sum or tight.")] = "sum",
    name: Annotated[str | None, Option(help="[default: the folder's name]")] = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    json: options.Json = False,
) -> None:
    """Create a site and its ledger."""
    from privdl import Budget, Schema, Site

    site = Site.create(
        folder,
        data,
        Schema.read(schema),
        Budget(epsilon, delta),
        name=name,
        privacy=options.notion(
            privacy,
            person=person,
            max_rows=max_rows,
            neighbours=neighbours,
            entity=entity,
            randomiser=randomiser,
        ),
        composition=composition,
        dialect=options.dialect(separator, decimal, encoding),
    )
    _show(site, json)


@app.command()
def status(folder: Folder, json: options.Json = False) -> None:
    """Show what is spent and what is left."""
    from privdl import Site

    _show(Site.open(folder), json)


@app.command()
def update(
    folder: Folder,
    data: Data,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    json: options.Json = False,
) -> None:
    """Replace the rows, and keep the ledger."""
    from privdl import Site

    site = Site.open(folder)
    site.update(data, options.dialect(separator, decimal, encoding))
    _show(site, json)


def _show(site: "Site", json: bool) -> None:
    from privdl.accounting.admission import rounded_down

    ledger, intake = site.ledger, site.intake
    spent, left = ledger.spent(), ledger.left()
    amounts: dict[str, Any] = {
        "budget": {"epsilon": float(site.budget.epsilon), "delta": float(site.budget.delta)},
        "spent": {"epsilon": float(spent[0]), "delta": float(spent[1])},
        "left": {
            "epsilon": float(left.laplace_epsilon),
            "gaussian_epsilon": float(left.gaussian_epsilon),
            "delta": float(left.delta),
        },
    }
    terms = {"site": site.name, "composition": ledger.terms.composition, **site.privacy_facts}
    if json:
        read = asdict(intake) | {"seal": site.seal()} if intake else {}
        return show_json(terms | amounts | {"receipt": ledger.head()} | read)
    if intake:
        say(f"Read {intake.rows:,} rows. These counts are not private: keep them with the data.")
        if site.privacy.person:
            say(f"Left out {intake.dropped:,} rows: beyond a person's cap, or with no person.")
        if intake.dialect.separator:
            marks = intake.dialect.separator, intake.dialect.notation.decimal
            say("Separator {!r}, decimal mark {!r}.".format(*marks))
        lines = [(name, t.clipped, t.missing, t.unknown) for name, t in intake.columns.items()]
        show_table(["column", "clipped", "missing", "unknown"], lines)
        say(f"Unknown values are held as missing.\nSeal of these rows: {site.seal()}\n")
    say(f"{site.name}: {site.privacy.title}. Composition: {ledger.terms.composition}.")
    say(" ".join([f"Protected: {site.privacy.protects}", *site.privacy.assumptions]))
    sampled = site.privacy.notion == "distributional"
    lines_left = [
        (
            "left, with Laplace noise",
            rounded_down(left.laplace_epsilon),
            rounded_down(left.delta) if sampled else 0,
        ),
        ("left, with Gaussian noise", *map(rounded_down, (left.gaussian_epsilon, left.delta))),
    ]
    totals = [(name, *amounts[name].values()) for name in ("budget", "spent")]
    show_table(
        ["", "epsilon", "delta"],
        totals + lines_left[: 2 if site.budget.delta and site.privacy.notion == "example" else 1],
    )
    say(f"Receipt: {ledger.head()}")
