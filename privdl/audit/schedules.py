"""The accounts of files and other tools' records, which are read as a schedule fixed in advance."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from privdl import accounting
from privdl.accounting import Release, Row
from privdl.accounting.partitions import check_sites, schedules_in
from privdl.accounting.releases import plain_sum, written
from privdl.accounting.rows import Listing
from privdl.audit.accounts import USUAL_DELTA, Account, Figure, Protection, Spend
from privdl.audit.chain import Findings
from privdl.core.budget import MIN_DELTA
from privdl.errors import InputError
from privdl.ingest.names import fold_site

ROUNDING = 1e-3  # A claim may be this part below the truth: 0.3333 stands for a third.
_ASSUMPTIONS = (
    "The records list every release, each with its true sensitivity and noise. Nothing in them can "
    "show that.",
    "The kinds, sizes and number of the releases were fixed in advance.",
)
_PARTITIONS = "The values of a partition cover different people: nobody is under two of them."
_PROTECTS = {
    "add/remove": "{unit}: whether it is in the table, and what it holds.",
    "replace-one": "{unit}: what it holds, but not the number of rows.",
    "mixed": "Unclear: the releases do not agree on which tables are neighbours.",
}


def default_delta(rows: Sequence[Row]) -> float:
    """The releases' own deltas, and the usual one besides if some release needs it."""
    epsilon, own = Figure.worst(Figure(*plain_sum(each)) for each in schedules_in(rows))
    return own + (USUAL_DELTA if epsilon == math.inf else 0)


def composed(rows: Sequence[Row], delta: float) -> Figure:
    """The figure of a schedule fixed in advance, for the person on whom it falls hardest."""
    return Figure(max(_epsilon(tuple(each), delta) for each in schedules_in(rows)), delta)


def assumptions_of(rows: Sequence[Row]) -> list[str]:
    """What the prices of these rows rely on, beyond what holds for every list."""
    found = (
        text
        for row in rows
        for text in (row.release.assumption, row.assumption, row.partition and _PARTITIONS)
    )
    return [text for text in dict.fromkeys(found) if text]


def site_accounts(
    ledgers: Sequence[Account], listings: Sequence[Listing], delta: float
) -> list[Account]:
    """One account for each site. A list that names no site is one site, with the list's name."""
    known = {ledger.site: ledger for ledger in ledgers}
    check_sites((row for listing in listings for row in listing.rows), known)
    spellings = {fold_site(site): site for site in reversed(known)}

    def site_named(name: str) -> str:
        name = name if name in known else spellings.setdefault(fold_site(name), name)
        # Distributional privacy is added to nothing, so such a ledger stays by itself.
        apart = name in known and not known[name].protection.differential
        return f"{name} (other releases)" if apart else name

    own: dict[str, list[Row]] = defaultdict(list)
    siteless: dict[str, list[Row]] = defaultdict(list)
    for name, rows, _ in listings:
        sites = {site: site_named(site) for site in dict.fromkeys(r.site for r in rows) if site}
        # Files of one name in two folders are numbered. Both belong to a ledger of that name.
        first = spellings.get(fold_site(re.sub(r" \(\d+\)$", "", name)))
        name = first if first and first in known else name
        unnamed = f"{name} (no site named)" if sites else site_named(name)
        for row in rows:
            own[sites.get(row.site or "", unnamed)].append(row)
        # A release at no named site may have drawn on any of them.
        shared = [row for row in rows if not row.site]
        for site in set(sites.values()):
            siteless[site] += shared
    files = {site: _account(site, rows, siteless[site], delta) for site, rows in own.items()}
    if twice := next((site for site in files if f"{site} (2)" in known), None):
        raise InputError(f"Two ledgers are named {twice}. Audit its releases with one at a time.")
    accounts = [replace(ledger, in_ledger=ledger.figure) for ledger in ledgers]
    accounts = [_joined(a, files.pop(a.site)) if a.site in files else a for a in accounts]
    return accounts + list(files.values())


@lru_cache(maxsize=256)
def _epsilon(releases: tuple[Release, ...], delta: float) -> float:
    return accounting.epsilon(releases, delta)


def _joined(ledger: Account, files: Account) -> Account:
    """A site's ledger and its other releases, held to the ledger's budget together."""
    figure, site = Figure.added([ledger.figure, files.figure]), ledger.site
    findings, notes = ledger.findings + files.findings, ledger.notes + files.notes
    if any(kind == "declared" for _, kind, _ in ledger.events):
        notes.append(f"{site}: a release that is both declared and in a file is counted twice.")
    left, best = ledger.left, figure
    if budget := ledger.budget:
        # The files may use whatever delta the ledger has left, and no more.
        spare = float(written(budget.delta) - written(ledger.figure.delta))
        if figure.epsilon > budget.epsilon or figure.delta > budget.delta:
            least = composed(files.rows, spare if spare >= MIN_DELTA else 0.0)
            best = Figure.added([ledger.figure, least])
        if best.epsilon > budget.epsilon:
            findings.append(
                f"{site}: over its budget of {budget}. The ledger has spent {ledger.figure}, and "
                f"its other releases cost {files.figure}."
            )
        elif best != figure:
            notes.append(f"{site} is within its budget, as its total is also {best}.")
        if left:
            room = (
                float(written(whole) - written(used))
                for whole, used in zip(budget, best, strict=True)
            )
            left = Figure(*(max(0.0, min(pair)) for pair in zip(left, room, strict=True)))
    relations = {ledger.protection.relation, files.protection.relation}
    if {"add/remove", "replace-one"} <= relations:
        findings.append(
            f"{site}: mixed neighbouring relations. The ledger uses {ledger.protection.relation} "
            f"and the other releases {files.protection.relation}, so they cannot be held to one "
            "budget."
        )
    protection = replace(
        ledger.protection,
        assumptions=ledger.protection.assumptions + files.protection.assumptions,
        relation=(ledger.spends and ledger.protection.relation) or files.protection.relation,
    )
    return replace(
        ledger,
        basis=files.basis,
        figure=figure,
        protection=protection,
        spends=ledger.spends + files.spends,
        findings=findings,
        notes=notes,
        rows=files.rows,
        in_files=files.figure,
        against_budget=best,
        left=left,
        if_fixed=None,
    )


def _account(site: str, own: list[Row], siteless: list[Row], delta: float) -> Account:
    findings, for_one_run, spends, rows = Findings(), [], [], own + siteless
    for row in own:
        release = row.release
        stated = release.epsilon_delta()
        alone = (
            Figure(*map(float, stated)) if stated else Figure(_epsilon((release,), delta), delta)
        )
        who = site, row.date or "", row.analyst or "", row.purpose or ""
        name = f"row {row.number}"
        spends.append(Spend(*who, release.mechanism, release.count, *alone, name, row))
        if _claim_is_for_one_run(row, delta, findings):
            for_one_run.append(row.number)
    if (figure := composed(rows, delta)).epsilon == math.inf:
        findings.add("no guarantee", "some release is not private, so no epsilon covers the total.")
    notes = [
        f"{site}: the epsilon claimed on {len(for_one_run):,} row(s), from row {first}, covers "
        "one run and not the whole count. Every run is counted here."
        for first in for_one_run[:1]
    ]
    return Account(
        site=site,
        basis="if fixed in advance",
        figure=figure,
        protection=_protection(rows, findings),
        spends=spends,
        findings=findings.at(site),
        notes=notes,
        rows=rows,
        in_files=figure,
    )


def _protection(rows: Sequence[Row], findings: Findings) -> Protection:
    relations = {row.relation or "add_remove" for row in rows}
    relation = "replace-one" if "replace" in relations else "add/remove"
    if len(relations) > 1:
        relation = "mixed"
        findings.add(
            "relations",
            "the releases mix neighbouring relations, add/remove and replace-one, so their total "
            "holds under neither. State every sensitivity under one.",
        )
    assumptions = [*_ASSUMPTIONS, *assumptions_of(rows)]
    if any(row.relation is None for row in rows):
        assumptions.append("A release that names no relation is read as add/remove.")
    units = {row.unit for row in rows}
    unit = units.pop() if len(units) == 1 else None
    usual = "Whatever the sensitivities were worked out for, usually one row"
    protects = _PROTECTS[relation].format(unit=f"The data of one {unit}" if unit else usual)
    title = f"differential privacy, {relation} neighbours"
    return Protection(title, protects, tuple(assumptions), relation, unit=unit or "row")


def _claim_is_for_one_run(row: Row, delta: float, findings: Findings) -> bool:
    """Check the row's claim against a lower bound, so that a finding is never the audit's slack."""
    claim, release = row.claimed_epsilon, row.release
    if claim is None or not release.count:
        return False
    if row.claimed_delta is not None:
        delta = min(row.claimed_delta, 0.999999)
    elif release.epsilon_delta() and release.count == 1 and not release.sampled:
        delta = 0.0
    whole = _least(release, delta)
    if claim >= whole * (1 - ROUNDING):
        return False
    # Nobody states the epsilon of one step of a subsampled run.
    if release.count > 1 and not release.sampled:
        each = _least(replace(release, count=1), delta)
        if claim >= each * (1 - ROUNDING):
            return True
    which = f"row {row.number} ({row.purpose})" if row.purpose else f"row {row.number}"
    findings.add(
        "claims below what the noise gives",
        f"{which} claims epsilon {claim:g}, but its noise gives at least {whole:.4g} at "
        f"delta {delta:g}.",
    )
    return False


@lru_cache(maxsize=1024)
def _least(release: Release, delta: float) -> float:
    return accounting.epsilon_bounds([release], delta).lower
