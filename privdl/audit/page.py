"""What an audit's report shows beside its figures: the first sheet, the plots and the dates."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import numpy as np

from privdl.accounting import Row
from privdl.audit.accounts import FALSE_POSITIVE_RATES, Account
from privdl.audit.board import board
from privdl.audit.schedules import composed
from privdl.audit.tables import every_assumption, protections
from privdl.report.spending import MAX_PANELS, SpendingLine, plot_spending, plot_tradeoff

MAX_LINES, MAX_NOTEBOOK_LINES = 500, 20
CURVE_RATES = sorted({*np.linspace(0, 1, 101), *np.geomspace(1e-4, 0.1, 30), *FALSE_POSITIVE_RATES})
_POINTS = 30  # On the line of a site with files. Each composes the releases so far.
_DATES = ("%Y-%m", "%Y/%m/%d", "%d %B %Y", "%d %b %Y", "%B %d, %Y", "%b %d, %Y", "%B %Y", "%b %Y")
_EARLIEST = datetime.min.replace(tzinfo=UTC)


def dates_of(accounts: Sequence[Account]) -> str | None:
    times = [when for a in accounts for spend in a.spends if (when := _moment(spend.time))]
    return f"records dated {min(times):%Y-%m-%d} to {max(times):%Y-%m-%d}" if times else None


def page_context(
    accounts: Sequence[Account], curve: Sequence[float], marked: Sequence[float]
) -> dict[str, Any]:
    """`curve` is the attacker's success at `CURVE_RATES`, and `marked` at FALSE_POSITIVE_RATES."""
    spending = [account for account in accounts if account.spends]
    plotted = sorted(spending, key=lambda account: -account.figure.epsilon)[:MAX_PANELS]
    return {
        "board": board(accounts, marked),
        "protections": protections(accounts),
        "assumed": every_assumption(accounts),
        "spending_plot": plot_spending(list(map(spending_line, plotted))) if plotted else None,
        "not_plotted": len(spending) - len(plotted),
        "tradeoff_plot": plot_tradeoff(CURVE_RATES, curve, FALSE_POSITIVE_RATES) if curve else None,
        "today": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
    }


def spending_line(account: Account) -> SpendingLine:
    """The site's total after each charge. Releases with no date count from the start."""
    charges: list[tuple[datetime | None, Row | float]] = [
        *((_moment(time), total) for time, total in account.history),
        *((_moment(row.date or ""), row) for row in account.rows),
    ]
    charges.sort(key=lambda charge: charge[0] or _EARLIEST)
    counts = list(range(1, len(charges) + 1))
    if account.in_files:
        counts = np.unique(np.linspace(1, len(charges), _POINTS).round().astype(int)).tolist()
        delta = account.in_files.delta
        totals = [_total([charge for _, charge in charges[:count]], delta) for count in counts]
    else:
        totals = [total for _, total in account.history]
    return SpendingLine(
        site=account.site,
        counts=counts,
        times=[charges[count - 1][0] for count in counts],
        totals=totals,
        budgets=[(_moment(time), budget.epsilon) for time, budget in account.budgets],
        dates_known=all(_moment(row.date) for row in account.rows if row.date),
    )


def _total(charges: Sequence[Row | float], delta: float) -> float:
    """The rows composed, plus the latest of the ledger's running totals."""
    rows = [charge for charge in charges if isinstance(charge, Row)]
    ledger = next((charge for charge in reversed(charges) if not isinstance(charge, Row)), 0.0)
    return ledger + composed(rows, delta).epsilon


@lru_cache(maxsize=4096)
def _moment(text: str) -> datetime | None:
    """A date in any spelling that can be read only one way."""
    for layout in (None, *_DATES) if text else ():
        with suppress(ValueError):
            moment = datetime.strptime(text, layout) if layout else datetime.fromisoformat(text)
            # Far from the present it is a placeholder, and an axis cannot be drawn to it.
            if 1900 < moment.year < 2200:
                return moment.replace(tzinfo=moment.tzinfo or UTC)
    return None
