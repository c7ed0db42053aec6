"""One site's spending, as plain values."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from decimal import ROUND_CEILING, Context
from typing import Literal, NamedTuple

from privdl.accounting import Row
from privdl.accounting.releases import written
from privdl.audit.sharing import SharingAccount, surcharge
from privdl.core.budget import Budget, Charge
from privdl.core.privacy_filters import Spent

USUAL_DELTA = 1e-6  # For Gaussian noise, when nobody names a delta.
FALSE_POSITIVE_RATES = (0.01, 0.1)  # At which the attacker's success is stated.
Basis = Literal["guaranteed", "if fixed in advance"]


class Figure(NamedTuple):
    """An epsilon, with the delta at which it holds.

    Examples
    --------
    >>> from privdl.audit import Figure
    >>> Figure.added([Figure(0.5, 0.0), Figure(1.0, 1e-6)])
    Figure(epsilon=1.5, delta=1e-06)
    """

    epsilon: float
    delta: float

    @classmethod
    def of(cls, exact: Budget | Charge | Spent) -> "Figure":
        return cls(float(exact.epsilon), float(exact.delta))

    @classmethod
    def added(cls, figures: Iterable["Figure"]) -> "Figure":
        figures = list(figures)
        return cls(_add([f.epsilon for f in figures]), min(1.0, _add([f.delta for f in figures])))

    @classmethod
    def worst(cls, figures: Iterable["Figure"]) -> "Figure":
        return cls(*map(max, zip((0.0, 0.0), *figures, strict=True)))

    def __str__(self) -> str:
        return f"epsilon {rounded_up(self.epsilon)}, delta {rounded_up(self.delta)}"


@dataclass(frozen=True)
class Protection:
    """A privacy notion in words."""

    title: str
    protects: str
    assumptions: tuple[str, ...]
    relation: str | None  # None where the figure holds under either, or the question is moot.
    differential: bool = True
    unit: str = "row"  # What a ledger protects: "row", or "person" with all their rows.


class Spend(NamedTuple):
    """A ledger's plan, or a file's row, and what it costs by itself.

    Examples
    --------
    >>> from privdl.audit import audit
    >>> (account,) = audit([{"mechanism": "pure", "epsilon": 0.5, "analyst": "ann"}]).accounts
    >>> [(spend.analyst, spend.epsilon) for spend in account.spends]
    [('ann', 0.5)]
    """

    site: str
    time: str
    analyst: str
    purpose: str
    noise: str
    steps: int
    epsilon: float
    delta: float
    id: str
    row: Row | None = None  # If it is not from a ledger.


COLUMNS = Spend._fields[:-1]


@dataclass(frozen=True)
class Account:
    """One site's spending, from its ledger and from files or other tools' records together.

    Attributes
    ----------
    site : str
    figure : Figure
        The site's total. `in_ledger` and `in_files` are its two parts.
    basis : str
        "guaranteed", or "if fixed in advance" where files or other tools' records count.
    spends : list of Spend
    findings, notes : list of str
    budget, left : Figure or None
        From the site's ledger, if it has one.

    Examples
    --------
    >>> from privdl.audit import audit
    >>> (account,) = audit([{"mechanism": "pure", "epsilon": 0.5, "site": "north"}]).accounts
    >>> account.site, account.figure.epsilon
    ('north', 0.5)
    """

    site: str
    basis: Basis
    figure: Figure
    protection: Protection
    spends: list[Spend] = field(repr=False)
    findings: list[str]
    notes: list[str] = field(default_factory=list)
    # From files: the site's own rows, and those at no named site, which may have drawn on it.
    rows: list[Row] = field(default_factory=list, repr=False)
    in_files: Figure | None = None
    in_ledger: Figure | None = None
    against_budget: Figure | None = None  # The total with the files at the budget's spare delta.
    # From a ledger:
    ledger: str = ""
    receipt: str = ""
    composition: str = ""
    budget: Figure | None = None
    left: Figure | None = None  # For the next plan with Laplace noise.
    if_fixed: Figure | None = None
    sharing: SharingAccount | None = None
    history: list[tuple[str, float]] = field(default_factory=list, repr=False)
    budgets: list[tuple[str, Figure]] = field(default_factory=list)  # Each, from its time on.
    events: list[tuple[str, str, str]] = field(default_factory=list)  # Time, kind, a sentence.

    def with_findings(self, *texts: str) -> "Account":
        return replace(self, findings=list(dict.fromkeys([*self.findings, *texts])))

    @property
    def over_budget(self) -> bool:
        total = self.against_budget or self.figure
        return bool(self.budget and total.epsilon > self.budget.epsilon)

    @property
    def fallback(self) -> Figure:
        """What holds even if a roster has more colluders than it allows for."""
        status = self.sharing.status if self.sharing else None
        if status is None:
            return self.figure
        own = Figure(status.fallback_epsilon, status.fallback_delta)
        return Figure.added([own, self.in_files]) if self.in_files else own


def overlapping(accounts: Iterable[Account], disjoint: bool) -> list[list[Account]]:
    """The groups of accounts that can hold one person: each site's if `disjoint`, or else all."""
    groups = defaultdict(list)
    for account in accounts:
        groups[account.site if disjoint else ""].append(account)
    return list(groups.values())


def across_sites(accounts: Iterable[Account]) -> Figure:
    """What ledgers guarantee for a person who is at all of their sites."""
    accounts = list(accounts)
    shared = (part for a in accounts if a.sharing for part in a.sharing.as_guaranteed)
    ledgers = [account.in_ledger for account in accounts if account.in_ledger]
    return Figure.added([*ledgers, Figure(surcharge(shared), 0)])


def rounded_up(amount: float, digits: int = 6) -> str:
    """The first digits of an upper bound."""
    return f"{float(Context(digits, ROUND_CEILING).plus(written(amount))):g}"


def _add(amounts: list[float]) -> float:
    """The sum of the decimals as written, so that three spends of 0.1 are within a limit of 0.3."""
    if len(amounts) < 2 or math.inf in amounts:
        return float(sum(amounts))
    return float(sum(written(amount) for amount in amounts if amount))
