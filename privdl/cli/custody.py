"""`privdl site backup`, `recover`, `budget`, `record`, `log` and `export`: a site's ledger."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Abort, Argument, Option, confirm

from privdl.cli import options
from privdl.cli.output import note, say, show_json
from privdl.cli.status import minute, show_status
from privdl.errors import InputError

if TYPE_CHECKING:
    from privdl.sites import Site
    from privdl.sites.ledger import Ledger


def backup(
    folder: options.Folder,
    out: Annotated[Path, Option(help="A new or empty folder for the copy.")],
    json: options.Json = False,
) -> None:
    """Copy a site, even while it is served. The copy holds its rows and its secret."""
    site = stored_site(folder)
    site.backup(out)
    receipt = stored_site(out).receipt()
    if json:
        return show_json({"folder": str(out), "receipt": receipt})
    say(f"Copied {site.name} to {out}. It holds the rows: guard it as you do the site.")
    say(f"After restoring it, run `privdl site recover`.\nReceipt: {receipt}")


def recover(
    folder: options.Folder, dry_run: options.DryRun = False, json: options.Json = False
) -> None:
    """Let a restored or copied site spend again, by charging the entries that it lacks.

    It closes every open plan and study with no refund, even if the site was not restored.
    """
    from privdl.sites import backups
    from privdl.sites.budgets import status_of

    ledger = stored_ledger(folder)
    before, stopped = ledger.spent(), ledger.guard.recover(write=False)
    unfinished = [plan.plan for plan in ledger.plans() if plan.state == "open"]
    if dry_run:
        after = ledger.filter.guarantee(stopped.budget, stopped.spent) if stopped else before
        epsilon, delta = (float(now - then) for now, then in zip(after, before, strict=True))
        if json:
            charge = {"epsilon": epsilon, "delta": delta}
            return show_json({"dry_run": True, "charged": charge, "closed": unfinished})
        return say(
            f"Recovering would charge epsilon {epsilon:g}, delta {delta:g}, and close "
            f"{len(unfinished)} open plan(s). This was a dry run. Nothing was changed."
        )
    entry = backups.recover(ledger)
    epsilon, delta = (float(now - then) for now, then in zip(ledger.spent(), before, strict=True))
    closed = unfinished if entry else []
    if json:
        done = {"recovered": bool(entry), "charged": {"epsilon": epsilon, "delta": delta}}
        return show_json(status_of(ledger).to_dict() | done | {"closed": closed})
    if entry is None:
        say("There is nothing to recover: the ledger holds every entry that is known of.")
    else:
        say(
            f"Charged epsilon {epsilon:g}, delta {delta:g} for the entries that the ledger lacked."
            if stopped
            else "Nothing on this machine shows what the ledger lacks, if anything. Charge any "
            "later spending that you know of with `privdl site record`. An analyst's receipt will "
            "stop the site again if it shows more."
        )
        say(f"Closed {len(closed)} open plan(s), with no refund.")
        say("Rows and tokens are as at the backup: repeat any later update or revocation.\n")
    show_status(status_of(ledger), json=False)


def budget(
    folder: options.Folder,
    epsilon: Annotated[float | None, Option(help="The new total, with what is spent.")] = None,
    delta: Annotated[float | None, Option(help="The new total. [default: as it is]")] = None,
    json: options.Json = False,
) -> None:
    """Raise the budget, under the composition sum. It can never be lowered again."""
    from privdl import Budget

    if epsilon is None and delta is None:
        raise InputError("Give the new --epsilon, --delta or both.")
    old = (site := stored_site(folder)).budget
    site.raise_budget(
        Budget(old.epsilon if epsilon is None else epsilon, old.delta if delta is None else delta)
    )
    show_status(site.status(), json)


def record(
    folder: options.Folder,
    releases: Annotated[Path, Argument(metavar="RELEASES", help="A file as `privdl audit` reads.")],
    delta: Annotated[
        float | None,
        Option(help="Under sum, the delta to charge. [default: their own, plus 1e-6 if needed]"),
    ] = None,
    purpose: Annotated[str, Option(help="For the ledger. [default: the file's name]")] = "",
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show the charge, and record nothing.")
    ] = False,
    yes: Annotated[bool, Option("--yes", help="Record them even if that stops the site.")] = False,
    *,
    dialect: options.DialectOptions,
    json: options.Json = False,
) -> None:
    """Charge releases that were made from these people with other tools. It cannot be undone."""
    from privdl.audit.accounts import Figure
    from privdl.sites.budgets import status_of
    from privdl.sites.declaring import declaration

    ledger = stored_ledger(folder)
    found = declaration(ledger, releases, delta, purpose, dialect.of(releases))
    charge = found.entry.charge
    cost = Figure.of(charge) if charge else None
    tell = note if json else say
    tell(f"{found.count:,} release(s) at {ledger.terms.site} cost {cost or 'an unknown amount'}.")
    for text in found.notes + found.warnings:
        tell(text)
    if not dry_run:
        if found.warnings and not (yes or _confirmed("Record them?")):
            raise InputError("Nothing was recorded. To record them all the same, give --yes.")
        found.record()
    if json:
        outcome = {"recorded": not dry_run, "charge": cost and cost._asdict()}
        return show_json(status_of(ledger).to_dict() | outcome | {"warnings": found.warnings})
    say("This was a dry run. Nothing was recorded." if dry_run else "They are recorded.\n")
    if not dry_run:
        show_status(status_of(ledger), json=False)


def log(
    folder: options.Folder,
    analyst: Annotated[str | None, Option(help="Show only this analyst's.")] = None,
    last: Annotated[int, Option(min=0, help="How many events to show. 0 shows all.")] = 200,
    json: options.Json = False,
) -> None:
    """Show who asked what, what was refused, and what was done to the site."""
    from privdl.sites.folder import Folder
    from privdl.sites.history import history

    events, count = history(Folder(folder), stored_ledger(folder), analyst, last)
    if count > len(events):
        note(f"These are the last {len(events):,} of {count:,} events. --last 0 shows all.")
    if json:
        return show_json([asdict(event) for event in events])
    for event in events:
        who = "" if event.analyst is None else f"{event.analyst or 'An unnamed analyst'} "
        # A purpose is an analyst's own text, and must not pass for a line of the log.
        for line in (
            f"{minute(event.time)}  {who}{event.text}",
            *(f"    {q}" for q in event.asked),
        ):
            say(" ".join(line.splitlines()))


def export(
    folder: options.Folder,
    out: Annotated[Path, Option(help="Where to write the ledger, as JSON.")],
    json: options.Json = False,
) -> None:
    """Write the ledger for an auditor: no rows, queries or answers."""
    from privdl import audit

    records = audit.export(folder, out)
    for fault in records.faults:
        note(f"Warning: {fault}")
    if json:
        return show_json({"file": str(out), "entries": len(records.rows), "receipt": records.head})
    say(f"Wrote {len(records.rows):,} entries to {out}.\nReceipt: {records.head}")


def _confirmed(question: str) -> bool:
    try:
        return confirm(question, err=True)
    except (Abort, OSError):  # Nobody is there to answer.
        return False


def stored_site(folder: Path) -> "Site":
    from privdl import Site

    return Site.open(folder.absolute())


def stored_ledger(folder: Path) -> "Ledger":
    """It opens even if the site's settings or rows are damaged."""
    from privdl.sites.folder import Folder
    from privdl.sites.ledger import Ledger

    (place := Folder(folder.absolute())).check()
    return Ledger.open(place.ledger)
