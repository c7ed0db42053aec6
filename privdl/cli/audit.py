"""`privdl audit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from privdl.cli import options
from privdl.cli.output import say, show_json, show_table
from privdl.errors import InputError

if TYPE_CHECKING:
    from privdl.audit import Audit

MAX_LINES = 20


def audit(
    sources: Annotated[
        list[str],
        Argument(
            metavar="SITE_OR_FILE...",
            help="Sites' folders, exported ledgers, or CSV, xlsx or JSON files of releases.",
        ),
    ],
    *,
    delta: Annotated[
        float | None,
        Option(help="At which to price releases files. [default: 1e-6 if their noise needs one]"),
    ] = None,
    limit: Annotated[float | None, Option(help="More epsilon than this is a finding.")] = None,
    receipt: Annotated[
        list[str] | None,
        Option(help="A hash that a ledger must hold, or a JSON file with some. Repeats."),
    ] = None,
    disjoint: Annotated[
        bool, Option("--disjoint", help="Declare that nobody is at two of the sites.")
    ] = False,
    report: options.Report = None,
    title: Annotated[str | None, Option(help="Of the report.")] = None,
    organisation: Annotated[str | None, Option(help="For the report's heading.")] = None,
    period: Annotated[
        str | None, Option(help="For the report's heading. Every record is counted all the same.")
    ] = None,
    csv: Annotated[Path | None, Option(help="Also write the releases, as CSV.")] = None,
    dialect: options.DialectOptions,
    json: options.Json = False,
) -> None:
    """What was spent, and what guarantee holds. Exits 1 on a finding."""
    import privdl.audit

    if not report and (title or organisation or period):
        raise InputError("--title, --organisation and --period head a report. Add --report FILE.")
    options.keep_inputs(sources + (receipt or []), report, csv)
    result = privdl.audit.audit(
        sources,
        delta=delta,
        limit=limit,
        receipts=receipt or (),
        disjoint=disjoint,
        dialect=dialect.of(*sources),
    )
    if report:
        result.write_report(report, title=title, organisation=organisation, period=period)
    if csv:
        result.write_csv(csv)
    if json:
        show_json(result.to_dict())
    else:
        _show(result)
    raise Exit(1 if result.findings else 0)


def _show(result: "Audit") -> None:
    from privdl.audit import tables

    _line(result.verdict)
    _line("")
    for title, (headings, lines, left_out) in result.tables(MAX_LINES).items():
        if lines and (title in ("events", "releases") or title.startswith(headings[0])):
            show_table(headings, lines)
            say(f"and {left_out:,} more {title}: --json gives all.\n" if left_out else "")
    for text in tables.protections(result.accounts):
        _line(text)
    for text in tables.every_assumption(result.accounts):
        _line(f"Assumed of {text.replace('Every site', 'every site', 1)}")
    for account in result.accounts:
        if account.receipt:
            _line(f"Receipt of {account.site}: {account.receipt}")
    for text in result.notes:
        _line(f"Note: {text}")
    findings = [f"Finding: {text}" for text in result.findings] or ["No findings."]
    for text in ("", *result.summary(), result.attacker(), "", *findings):
        _line(text)


def _line(text: str) -> None:
    say(text.replace("\n", " "))  # A name in a ledger must not be able to forge a line.
