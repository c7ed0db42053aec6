"""What the report's first page says: as much as a board can read and sign on one sheet."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from privdl.audit.accounts import FALSE_POSITIVE_RATES, Account, rounded_up
from privdl.audit.tables import assumptions, some_of
from privdl.queries.sharing import few_colluders
from privdl.report.page import shortened

MAX_SITES, MAX_ASSUMPTIONS = 24, 2

_CHANGES = {
    "budget": "The budget was raised at",
    "recovery": "The ledger was recovered from a backup at",
    "declared": "The total includes releases declared by the custodian at",
}


class Deployment(NamedTuple):
    epsilon: float
    name: str


# As stated in OpenDP's Differential Privacy Deployments Registry, by the unit that each protects.
DEPLOYMENTS = {
    "person": (
        Deployment(0.2, "Microsoft's broadband coverage, 2021"),
        Deployment(2.19, "Google's vaccine searches, 2021"),
        Deployment(4.72, "Recurve's energy measurements, 2020"),
        Deployment(12, "the CTDC's synthetic trafficking data, 2023"),
    ),
    "person-day": (
        Deployment(1.68, "Google's symptom searches, 2020"),
        Deployment(2, "Meta's movement ranges, 2020"),
        Deployment(2.64, "Google's visits to places, 2020"),
    ),
    "person-month": (Deployment(34.9, "LinkedIn's audience engagement, 2020"),),
    "event": (
        Deployment(2, "Apple's HealthKit usage, 2017 (noise on the device)"),
        Deployment(4, "Apple's popular emojis, 2017 (noise on the device)"),
    ),
    "event-month": (Deployment(4.8, "LinkedIn's hiring reports, 2020"),),
    "row": (Deployment(9.98, "Israel's registry of births, 2024 (a row is a birth)"),),
}


def board(accounts: Sequence[Account], attacker: Sequence[float]) -> dict[str, Any]:
    """What the template `audit_board.html` needs. `attacker` is the audit's `tradeoff`."""
    # Trouble first, so that it is never among the sites that are left for a later page.
    ranked = sorted(accounts, key=lambda a: (not a.findings, -a.figure.epsilon, a.site))
    wide = len(ranked) <= 6
    lines = [_line(account, 60 if wide else 20) for account in ranked[:MAX_SITES]]
    half = len(lines) if wide else math.ceil(len(lines) / 2)
    rates = zip(FALSE_POSITIVE_RATES, attacker, strict=False)
    return {
        "tables": [part for part in (lines[:half], lines[half:]) if part],
        "more_sites": len(ranked) - len(lines),
        "changes": [
            f"{words} {some_of(sites, 3)}."
            for kind, words in _CHANGES.items()
            if (sites := [a.site for a in ranked if any(e[1] == kind for e in a.events)])
        ],
        "starred": any(line["spent"].endswith("*") for line in lines),
        "assumptions": assumptions(accounts)[:MAX_ASSUMPTIONS],
        # Rounded up, as the second of each pair is an upper bound.
        "rates": [(round(100 * false), math.ceil(100 * true - 1e-6)) for false, true in rates],
        "deployments": DEPLOYMENTS,
        "short": _short,
        "rounded_up": rounded_up,
        "few_colluders": few_colluders,
    }


def _line(account: Account, width: int) -> dict[str, str]:
    within = account.against_budget if not account.over_budget else None
    spent = within or account.figure
    records = "files" if not account.in_ledger else "both" if account.in_files else "ledger"
    status = "within" if account.budget else "–"
    return {
        "site": shortened(account.site, width),
        "records": "ledger and files" if records == "both" and width > 30 else records,
        "spent": _short(spent.epsilon) + "*" * (spent != account.figure),
        "budget": f"{account.budget.epsilon:g}" if account.budget else "–",
        "status": "over" if account.over_budget else "finding" if account.findings else status,
    }


def _short(epsilon: float) -> str:
    return rounded_up(epsilon, 3) if epsilon < math.inf else "no bound"
