"""`privdl site`: making a site, and giving it rows."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from privdl.cli import options
from privdl.cli.output import say, show_json, show_table
from privdl.cli.status import show_status
from privdl.errors import InputError, validating

if TYPE_CHECKING:
    from privdl.ingest.intake import Intake
    from privdl.queries import Schema
    from privdl.sites import Cluster, Site

Data = Annotated[
    Path, Option(help="The rows: CSV, a workbook, Parquet, Feather, Stata, SPSS or SAS.")
]
WORKERS = "How many local Dask workers, or a Dask scheduler's address. 0 uses none."
Memory = Annotated[
    float | None, Option(metavar="GB", help="The most memory for each local worker. [default: 2]")
]
OneRowEach = Annotated[
    bool, Option("--one-row-each", help="Each row is a different person, though ids repeat.")
]
DryRun = Annotated[
    bool, Option("--dry-run", help="Store nothing. Show the unknown values, and any refusal.")
]
SHOWN = 5  # Unknown values for each column.


def init(
    folder: options.Folder,
    data: Data,
    schema: options.SchemaFile,
    epsilon: Annotated[float, Option(help="The budget, for the site's whole life.")],
    *,
    delta: Annotated[float, Option(help="The budget's delta. 0 allows only Laplace noise.")] = 0,
    notion: options.NotionOptions,
    one_row_each: OneRowEach = False,
    entity: Annotated[
        str | None, Option(help="Under local privacy: site (default) or row.")
    ] = None,
    queries: Annotated[
        Path | None,
        Option(help="Under distributional privacy: a JSON list of the only queries to allow."),
    ] = None,
    composition: Annotated[str, Option(help="How plans add up: sum or tight.")] = "sum",
    name: Annotated[str | None, Option(help="[default: the folder's name]")] = None,
    dialect: options.DialectOptions,
    workers: Annotated[str, Option(metavar="N|ADDRESS", help=WORKERS)] = "0",
    memory: Memory = None,
    dry_run: DryRun = False,
    json: options.Json = False,
) -> None:
    """Create a site and its ledger."""
    from privdl import Budget, Schema, Site
    from privdl.ingest.names import check_site_name
    from privdl.sites.changes import preview_site

    table, budget = Schema.read(schema), Budget(epsilon, delta)
    if queries and notion.privacy.lower() != "distributional":
        raise InputError("--queries needs --privacy distributional.")
    terms: dict[str, Any] = {
        "privacy": notion.facts(
            entity=entity, declared=_declared(queries, table) if queries else None
        ),
        "composition": composition,
        "dialect": dialect.of(data),
        "one_row_each": one_row_each,
    }
    cluster = _cluster(workers, memory)
    if dry_run:
        check_site_name(name or folder.resolve().name)
        return _show_dry_run(preview_site(folder, data, table, budget, **terms), table, json)
    _show(Site.create(folder, data, table, budget, name=name, workers=cluster, **terms), json)


def workers(
    folder: options.Folder,
    setting: Annotated[str | None, Argument(metavar="[N|ADDRESS]", help=WORKERS)] = None,
    memory: Memory = None,
    json: options.Json = False,
) -> None:
    """Show or change where the sums are computed. Only speed depends on it."""
    from privdl.sites import Site

    site, cluster = Site.open(folder), _cluster("0" if setting is None else setting, memory)
    if setting is not None:
        site.use_workers(cluster)
    if json:
        return show_json(site.cluster.model_dump())
    say(f"{site.name}: sums are computed by {site.cluster.title}.")


def update(
    folder: options.Folder,
    data: Data,
    *,
    schema: Annotated[Path | None, Option(help="A new schema, in TOML.")] = None,
    append: Annotated[bool, Option("--append", help="Add these rows to the others.")] = False,
    one_row_each: OneRowEach = False,
    dialect: options.DialectOptions,
    confirm: Annotated[
        bool, Option("--confirm", "--yes", help="Even if the rows look like a mistake.")
    ] = False,
    force: Annotated[bool, Option("--force", help="Even if that ends a plan under way.")] = False,
    dry_run: DryRun = False,
    json: options.Json = False,
) -> None:
    """Replace the rows or add to them, change the schema, and keep the ledger."""
    from privdl import Schema, Site

    site, table = Site.open(folder), Schema.read(schema) if schema else None
    with closing(site):
        intake = site.update(
            data,
            dialect.of(data),
            schema=table,
            append=append,
            one_row_each=one_row_each,
            confirm=confirm,
            force=force,
            dry_run=dry_run,
        )
    if dry_run:
        return _show_dry_run(intake, table or site.schema, json)
    _show(site, json, sealed=not append)  # The seal would read every earlier row.


def _cluster(workers: str, memory: float | None) -> "Cluster":
    from privdl.sites import Cluster

    cluster = Cluster.of(workers, **({} if memory is None else {"memory_gb": memory}))
    if memory is not None and not cluster.workers:
        raise InputError("--memory is for local workers. Give their number as well.")
    return cluster


def _declared(file: Path, schema: "Schema") -> tuple[str, ...]:
    from pydantic import TypeAdapter

    from privdl.queries import Query
    from privdl.sites import Distributional

    with validating(str(file)):
        queries = TypeAdapter(list[Query]).validate_json(file.read_text("utf-8-sig"))
    for number, query in enumerate(queries, 1):
        try:
            query.validate(schema)
        except InputError as error:
            raise InputError(f"{file}, query {number}: {error}") from None
    return Distributional.declaring(queries).declared


def _show(site: "Site", json: bool, sealed: bool = True) -> None:
    status, intake = site.status(), site.intake
    assert intake is not None
    seal = {"seal": site.seal()} if sealed else {}
    if json:
        return show_json(status.to_dict() | intake.to_dict() | seal)
    _show_intake(intake)
    say(f"Seal of these rows: {seal['seal']}\n" if sealed else "")
    show_status(status, json=False)


def _show_intake(intake: "Intake") -> None:
    say(f"Read {intake.rows:,} rows. These counts are not private: keep them with the data.")
    if intake.dropped:
        say(f"Left out {intake.dropped:,} rows: beyond a person's cap, or with no person.")
    if intake.empty_rows:
        say(f"Skipped {intake.empty_rows:,} more, in which every cell is empty.")
    if intake.dialect.separator:
        marks = intake.dialect.separator, intake.dialect.notation.decimal
        say("Separator {!r}, decimal mark {!r}.".format(*marks))
    lines = [(name, t.clipped, t.missing, t.unknown) for name, t in intake.columns.items()]
    show_table(["column", "clipped", "missing", "unknown"], lines)
    say("Unknown values are held as missing.")


def _show_dry_run(intake: "Intake", schema: "Schema", json: bool) -> None:
    """It ends as the real command would, with any refusal."""
    from privdl.ingest.advice import recode_line, recodes
    from privdl.sites.review import refuse

    unknown = {name: t.commonest for name, t in intake.columns.items() if t.unknown}
    fixes = {name: recodes(schema[name], cells) for name, cells in unknown.items()}
    if json:
        found = {"unknown": unknown, "recode": fixes, "refusals": intake.refusals}
        show_json(intake.to_dict() | found)
    else:
        _show_intake(intake)
        for name, cells in unknown.items():
            shown = ", ".join(f"{cell!r:.60} ({n:,})" for cell, n in cells.most_common(SHOWN))
            say(f"\n{name}: unknown values are {shown}{', ...' * (len(cells) > SHOWN)}")
            if fixes[name]:
                say(f"  If they mean these categories, add: {recode_line(fixes[name])}")
            elif reading := next((cell for cell in cells if cell.startswith(("<", ">"))), None):
                say(f"  To give one a value, add: {recode_line({reading: 0})[:-3]}VALUE }}")
        say("\nNothing was stored.")
    refuse(intake.refusals)
