"""An audit of several sources: their accounts, the totals across sites, and the limit."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from privdl import accounting
from privdl.accounting import NonPrivate, Row
from privdl.accounting.accountant import checked_delta
from privdl.accounting.noises import POISSON
from privdl.accounting.partitions import common_unit
from privdl.accounting.releases import checked
from privdl.audit.accounts import Account, Figure, Spend, across_sites, overlapping, rounded_up
from privdl.audit.ledgers import ledger_account
from privdl.audit.receipts import check_receipts
from privdl.audit.results import Audit
from privdl.audit.schedules import composed, default_delta, site_accounts
from privdl.audit.sharing import surcharge
from privdl.audit.sources import distinct, read_sources
from privdl.audit.tables import some_of
from privdl.errors import InputError
from privdl.ingest.tables import Dialect


def audit(
    sources: Any,
    *,
    delta: float | None = None,
    limit: float | None = None,
    receipts: str | Path | Iterable[str | Path] = (),
    disjoint: bool = False,
    dialect: Dialect | None = None,
) -> Audit:
    """Add up what ledgers, releases files and other tools' records have spent.

    Parameters
    ----------
    sources
        One of these, or a list: a site, a ledger, an exported ledger, a releases file, a DataFrame,
        release values, or another tool's record. `accounting.read_record` gives a record a site.
    delta : float, optional
        The delta at which releases are priced. A ledger's guarantee has its own.
    limit : float, optional
        More epsilon than this is a finding.
    receipts : str, Path or list of them
        What the ledgers must hold: a hash, SITE=HASH, or a JSON file with some, such as a model.
    disjoint : bool
        Declares that nobody is at two of the sites.
    dialect : Dialect, optional
        For a CSV whose header does not show its separator, decimal mark or encoding.

    Returns
    -------
    Audit

    Examples
    --------
    >>> from privdl.audit import audit
    >>> counts = {"mechanism": "laplace", "scale": 10, "sensitivity": 1, "count": 12}
    >>> audit([counts], limit=1).findings
    ['The total, epsilon 1.2, is over the limit of 1.']
    """
    delta = None if delta is None else checked_delta(delta)
    limit = None if limit is None else checked("limit", limit, 0, 1e30)
    findings: list[str] = []
    notes: list[str] = []
    ledgers, listings = read_sources(sources, dialect, notes)
    chains = distinct([(r, ledger_account(r, delta)) for r in ledgers], notes)
    receipts = [receipts] if isinstance(receipts, str | Path) else list(receipts)
    held = check_receipts(receipts, chains, findings, notes)

    rows = [row for listing in listings for row in listing.rows]
    unit = _unit(held, rows, notes)
    files_delta = _files_delta(rows, delta, notes)
    accounts = site_accounts(held, listings, files_delta)
    # Distributional privacy is about samples, not people, so it is added to no other figure.
    people = [account for account in accounts if account.protection.differential]
    counted = people or accounts
    one_site = Figure.worst(
        Figure.added(a.figure for a in site) for site in overlapping(counted, disjoint=True)
    )
    all_sites = Figure.added(
        [across_sites(people), *([composed(rows, files_delta)] if rows else [])]
    )
    if not people:
        all_sites = one_site
    headline = one_site if disjoint else all_sites
    if disjoint and len({account.site for account in counted}) < 2 and one_site == all_sites:
        raise InputError(
            "disjoint (--disjoint) would have no effect: it is about two or more sites. For "
            "releases on separate groups of people, give each its site or its partition."
        )
    if delta is not None and limit is None and not rows and not any(a.if_fixed for a in accounts):
        raise InputError(
            "delta (--delta) would have no effect: these ledgers' figures have their own. Leave it "
            "out, or give a limit too, to check their delta against it."
        )

    over = [] if limit is None else _over_limit(headline, accounts, limit, delta)
    findings += dict.fromkeys(text for account in accounts for text in account.findings)
    findings += _mixed_relations(people, disjoint) + over
    notes += [text for account in accounts for text in account.notes]
    notes += _remarks(accounts, headline, delta)
    apart = disjoint or not people
    return Audit(
        epsilon=headline.epsilon,
        delta=headline.delta,
        findings=findings,
        notes=notes,
        accounts=accounts,
        basis="if fixed in advance" if rows else "guaranteed",
        disjoint=disjoint,
        differential=bool(people),
        unit=unit,
        limit=limit,
        over_limit=over,
        one_site=one_site,
        all_sites=all_sites,
        if_adaptive=_if_adaptive(people, rows, files_delta, disjoint) if rows else None,
        by_analyst=_totals("analyst", counted, files_delta, apart),
        by_purpose=_totals("purpose", counted, files_delta, apart),
    )


def _unit(ledgers: Sequence[Account], rows: Sequence[Row], notes: list[str]) -> str | None:
    """What the total protects. None is one row, which may be all that a person has."""
    people = [account.protection for account in ledgers if account.protection.differential]
    units = {row.unit for row in rows} | {"person" if p.unit == "person" else None for p in people}
    unit = common_unit(units)
    if unit == "person" and None in units:
        notes.append(
            "Some figures are for a person, and others for one row or an unstated unit. The total "
            "covers a person only if they have a single row in those others."
        )
        return None
    return unit


def _files_delta(rows: Sequence[Row], delta: float | None, notes: list[str]) -> float:
    """The delta at which releases that are in no ledger are priced."""
    if not rows:
        return 0.0
    private = [row for row in rows if not isinstance(row.release, NonPrivate)]
    if (usual := default_delta(private)) >= 1:
        raise InputError("The releases' own deltas add up to 1 or more, so no guarantee holds.")
    if delta is None:
        notes.append(f"No delta was given, so the releases are priced at delta {usual:g}.")
    elif composed(private, delta).epsilon == math.inf:
        raise InputError(
            f"No epsilon covers these releases at delta {delta:g}. Give a larger one, such as "
            f"{2 * usual if usual <= 2 * delta else usual:.2g}."
        )
    return usual if delta is None else delta


def _if_adaptive(
    accounts: Sequence[Account], rows: Sequence[Row], delta: float, disjoint: bool
) -> Figure:
    def total(some: Sequence[Account], listed: Sequence[Row]) -> Figure:
        files = [Figure(accounting.adaptive_epsilon(listed, delta), delta)] if listed else []
        return Figure.added([across_sites(some), *files])

    if disjoint:
        sites = overlapping(accounts, disjoint)
        return Figure.worst(Figure.added(total([a], a.rows) for a in site) for site in sites)
    return total(accounts, rows)


def _mixed_relations(accounts: Sequence[Account], disjoint: bool) -> list[str]:
    """A finding wherever figures under different relations are added."""
    spending = overlapping((account for account in accounts if account.spends), disjoint)
    return [
        f"Mixed neighbouring relations: {sites['add/remove']} uses add/remove and "
        f"{sites['replace-one']} uses replace-one, so their total holds under neither."
        for sites in ({a.protection.relation: a.site for a in group} for group in spending)
        if {"add/remove", "replace-one"} <= sites.keys()
    ]


def _over_limit(
    headline: Figure, accounts: Sequence[Account], limit: float, delta: float | None
) -> list[str]:
    figures = {"The total": headline} if any(a.protection.differential for a in accounts) else {}
    figures |= {f"{a.site}: the total": a.figure for a in accounts if not a.protection.differential}
    findings = []
    for whose, figure in figures.items():
        if figure.epsilon > limit:
            findings.append(
                f"{whose}, epsilon {rounded_up(figure.epsilon)}, is over the limit of {limit:g}."
            )
        if delta is not None and figure.delta > delta:
            findings.append(f"{whose}, delta {figure.delta:g}, is over the limit of {delta:g}.")
    return findings


def _remarks(accounts: Sequence[Account], headline: Figure, delta: float | None) -> list[str]:
    notes = []
    if sampled := [a.site for a in accounts if POISSON in a.protection.assumptions]:
        notes.append(f"Poisson sampling is assumed for {some_of(sampled)}.")
    unheld = [account.site for account in accounts if not account.in_ledger]
    if 0 < len(unheld) < len(accounts):
        notes.append(
            f"No ledger was given for {some_of(unheld)}, so no budget holds there. To hold a "
            "release to a ledger's budget, name that site in the release's site column."
        )
    if delta is not None and headline.delta > delta:
        notes.append(
            f"A ledger's guarantee comes with its own delta, so the total has {headline.delta:g} "
            f"and not the {delta:g} that was asked for."
        )
    if tight := [account.site for account in accounts if account.composition == "tight"]:
        notes.append(
            f"Under tight composition ({', '.join(tight)}), the plans' epsilons may add up to more "
            "than the guarantee, which is often the whole budget."
        )
    if samples := [account.site for account in accounts if not account.protection.differential]:
        notes.append(
            f"Distributional privacy ({', '.join(samples)}) is not differential privacy. Its "
            "figures are added to no other site's."
        )
    return notes


def _totals(
    label: str, accounts: Sequence[Account], delta: float, apart: bool
) -> list[dict[str, Any]]:
    """For each analyst or purpose, costliest first: its plans added, and its rows composed."""
    groups: dict[str, dict[str, list[Spend]]] = defaultdict(lambda: defaultdict(list))
    shared = {(a.site, p.payer): p for a in accounts if a.sharing for p in a.sharing.by_plan}
    spends = [spend for account in accounts for spend in account.spends]
    for spend in spends:
        groups[getattr(spend, label)][spend.site if apart else ""].append(spend)
    counts = Counter(getattr(spend, label) for spend in spends)
    siteless = {id(spend.row): spend for spend in spends if spend.row and not spend.row.site}
    for account in accounts if apart else ():
        for spend in filter(None, (siteless.get(id(row)) for row in account.rows)):
            if spend.site != account.site:  # It may have drawn on this site too.
                groups[getattr(spend, label)][account.site].append(spend)

    def total(some: list[Spend]) -> Figure:
        if len(some) == 1 and some[0].steps == 1:
            return Figure(some[0].epsilon, some[0].delta)
        rows = [spend.row for spend in some if spend.row]
        plans = [Figure(spend.epsilon, spend.delta) for spend in some if not spend.row]
        parts = filter(None, (shared.get((spend.site, spend.id)) for spend in some))
        plans.append(Figure(surcharge(parts), 0))
        return Figure.added(plans + ([composed(rows, delta)] if rows else []))

    lines: list[dict[str, Any]] = [
        {label: name, "releases": counts[name]} | Figure.worst(map(total, sites.values()))._asdict()
        for name, sites in groups.items()
    ]
    return sorted(lines, key=lambda line: -line["epsilon"])
