"""An audit's accounts as lists and tables, for the terminal and the report alike."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from privdl.audit.accounts import COLUMNS, Account, Protection, rounded_up
from privdl.audit.schedules import assumptions_of
from privdl.core.budget import exact
from privdl.core.privacy_filters import rounded_down

Records = Sequence[dict[str, Any]]
Listed = tuple[Sequence[str], list[list[str]], int]  # Headings, lines, and how many are left out.


def assumptions(accounts: Sequence[Account]) -> list[str]:
    """What the prices of files and other tools' records rely on, such as Poisson sampling."""
    return assumptions_of([row for account in accounts for row in account.rows])


def some_of(names: Sequence[str], most: int = 10) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)


def protections(accounts: Sequence[Account]) -> list[str]:
    """Each notion of privacy in use, after the sites that use it."""
    return _by_site(accounts, lambda each: [f"{each.title}. {each.protects}"])


def every_assumption(accounts: Sequence[Account]) -> list[str]:
    return _by_site(accounts, lambda each: each.assumptions)


def _by_site(
    accounts: Sequence[Account], texts: Callable[[Protection], Sequence[str]]
) -> list[str]:
    """Each text once, after the sites of which it is said."""
    sites = defaultdict(list)
    for account in accounts:
        for text in texts(account.protection):
            sites[text].append(account.site)
    return [
        f"{'Every site' if 3 < len(names) == len(accounts) else some_of(names)}: {text}"
        for text, names in sites.items()
    ]


def tables(
    accounts: Sequence[Account], by_analyst: Records, by_purpose: Records, most: int
) -> dict[str, Listed]:
    """Up to `most` lines each of the sites, analysts, purposes, events and releases."""
    sites = list(map(_site, accounts))
    spends = sorted((s for a in accounts for s in a.spends), key=lambda s: s.time)
    latest = [
        dict(zip(COLUMNS[:-1], spend, strict=False)) | {"time": _when(spend.time)}
        for spend in spends[-most:]
    ]
    events = [
        {"site": account.site, "time": _when(time), "what happened": text}
        for account in accounts
        for time, text in _history(account)
    ]
    return {
        "sites": _table(sites[:most], len(sites)),
        "analysts": _table(by_analyst[:most], len(by_analyst)),
        "purposes": _table(by_purpose[:most], len(by_purpose)),
        "events": _table(events[-most:], len(events)),
        "releases": _table(latest, len(spends)),
    }


def _site(account: Account) -> dict[str, Any]:
    fixed = account.if_fixed
    cheaper = fixed and fixed.epsilon < 0.999 * account.figure.epsilon
    return {
        "site": account.site,
        "releases": len(account.spends),
        **account.figure._asdict(),
        "of which in files": account.in_ledger and account.in_files and account.in_files.epsilon,
        "basis": "has findings" if account.findings else account.basis,
        "budget": account.budget and account.budget.epsilon,
        "left": account.left and rounded_down(exact(account.left.epsilon, "left")),
        "if sharing fails": account.fallback.epsilon if account.sharing else None,
        "if fixed in advance": "{} at delta {}".format(*map(rounded_up, fixed))
        if fixed and cheaper
        else None,
    }


def _history(account: Account) -> list[tuple[str, str]]:
    """What happened to a ledger besides plans. Its first budget is listed only if it changed."""
    first = [(time, f"The budget was set at {budget}.") for time, budget in account.budgets[:1]]
    return first * (len(account.budgets) > 1) + [(time, text) for time, _, text in account.events]


def _table(records: Records, count: int) -> Listed:
    """Columns in which nothing is said are dropped."""
    names = [n for n in (records or [{}])[0] if any(r[n] not in (None, "") for r in records)]
    lines = [[_cell(record[name]) for name in names] for record in records]
    return names, lines, count - len(records)


def _cell(value: Any) -> str:
    if isinstance(value, int | float):
        return f"{value:,}" if isinstance(value, int) else rounded_up(value)
    return value or "-"


def _when(time: str) -> str:
    return f"{time[:10]} {time[11:16]} UTC" if time[19:] == "+00:00" else time
