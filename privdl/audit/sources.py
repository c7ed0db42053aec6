"""What is given to an audit, sorted into ledgers and lists of releases, with each counted once."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from privdl.accounting import Release, Row
from privdl.accounting.reading import file_listing
from privdl.accounting.rows import Listing
from privdl.accounting.sources import apart, listing_of, rows_of
from privdl.audit.accounts import Account
from privdl.audit.records import Records, read_records
from privdl.errors import InputError
from privdl.ingest.tables import Dialect


def read_sources(
    sources: Any, dialect: Dialect | None, notes: list[str]
) -> tuple[list[Records], list[Listing]]:
    """Ledgers, and lists of releases. Those that are given one by one make a single list."""
    single = isinstance(sources, str | Mapping) or not isinstance(sources, Iterable)
    ledgers, listings, loose = [], [], []
    paths: list[Path] = []
    for source in [sources] if single or listing_of(sources) else sources:
        if found := listing_of(source):
            listings.append(found)
        elif isinstance(source, Release | Row | Mapping):
            loose.append(source)
        elif isinstance(source, list | tuple):
            listings.append(Listing("releases", rows_of(source)))
        elif records := read_records(source):
            ledgers.append(records)
        elif any(path.samefile(source) for path in paths):
            raise InputError(f"{source} is listed twice, which would count its releases twice.")
        elif (found := file_listing(source, dialect)).rows:
            paths.append(Path(source))
            listings.append(found)
        else:
            raise InputError(f"{source} lists no releases.")
    if loose:
        listings.append(Listing("releases", rows_of(loose)))
    if not ledgers and not any(listing.rows for listing in listings):
        raise InputError("Give a site, a ledger or some releases to audit.")
    taken, named = Counter[str](), []
    for name, rows, ignored in listings:
        own = _numbered(name, taken)
        named.append(Listing(own, apart(rows, own)))
        if ignored:
            notes.append(f"{own}: ignored {', '.join(ignored)}.")
        if not rows:
            notes.append(f"{own} holds no releases.")
    return ledgers, named


def distinct(
    chains: list[tuple[Records, Account]], notes: list[str]
) -> list[tuple[Records, Account]]:
    """Each ledger once, under a name of its own. Copies that went separate ways all count."""
    kept: list[tuple[Records, Account]] = []
    names: dict[str, str] = {}
    taken = Counter[str]()
    for records, account in chains:
        if account.ledger not in names or not account.ledger:
            names[account.ledger] = _numbered(account.site, taken)
        if (site := names[account.ledger]) != account.site:
            spends = [spend._replace(site=site) for spend in account.spends]
            account = replace(account, site=site, spends=spends)
        twins = [i for i, (_, other) in enumerate(kept) if other.site == site]
        for i in twins:
            short, long = sorted([kept[i], (records, account)], key=lambda c: len(c[0].rows))
            if short[0].rows and long[0].rows[len(short[0].rows) - 1][2] == short[0].head:
                behind = short[0].live and short[0].head != long[0].head
                lacks = [f"{site}: the ledger lacks entries that a copy of it has."] * behind
                kept[i] = long[0], long[1].with_findings(*short[1].findings, *lacks)
                notes.append(f"{site} was given twice. The longer record is counted, once.")
                break
        else:
            kept.append((records, account))
            fork = (
                f"{site}: two copies of the ledger went separate ways, which gave it a second "
                "budget. Both are counted in full."
            )
            for i in [*twins, -1] if twins else ():
                kept[i] = kept[i][0], kept[i][1].with_findings(fork)
    return kept


def _numbered(name: str, taken: Counter[str]) -> str:
    """`name` the first time, and then "name (2)" and so on."""
    taken[name] += 1
    return f"{name} ({taken[name]})" if taken[name] > 1 else name
