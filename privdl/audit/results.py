"""An audit's result, and the forms in which it is handed on."""

import csv
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from privdl import accounting
from privdl.accounting import Release, Row
from privdl.audit.accounts import (
    COLUMNS,
    FALSE_POSITIVE_RATES,
    Account,
    Basis,
    Figure,
    across_sites,
    overlapping,
    rounded_up,
)
from privdl.audit.page import CURVE_RATES, MAX_LINES, MAX_NOTEBOOK_LINES, dates_of, page_context
from privdl.audit.tables import Listed, assumptions, some_of, tables
from privdl.queries.sharing import few_colluders
from privdl.report.page import render
from privdl.results import BaseResult
from privdl.writing import heading_mark, replacing, spreadsheet_text

_EVENT = ("time", "kind", "text")


@dataclass(frozen=True, repr=False)
class Audit(BaseResult):
    """What `audit` returns.

    Attributes
    ----------
    epsilon, delta : float
        The total for a person at every site or, if the sites are `disjoint`, at the costliest.
    verdict : str
        The total against the limit and the budgets, in plain words.
    findings, notes : list of str
        With any finding, the figures are a record and not a guarantee.
    sites, releases, by_analyst, by_purpose : list of dict

    Examples
    --------
    >>> from privdl.audit import audit
    >>> audit([{"mechanism": "pure", "epsilon": 0.5}], limit=1).verdict
    'Within the limit. The privacy loss is epsilon 0.5, and the limit is 1.'
    """

    epsilon: float
    delta: float
    findings: list[str]
    notes: list[str]
    accounts: list[Account]
    basis: Basis
    disjoint: bool
    differential: bool  # False if the figures are of distributional privacy.
    unit: str | None  # What is protected. None is one row, which may be all that a person has.
    limit: float | None
    over_limit: list[str]  # Those of the findings that are breaches of the limit.
    one_site: Figure
    all_sites: Figure
    if_adaptive: Figure | None  # The headline, had the files' releases been chosen adaptively.
    by_analyst: list[dict[str, Any]]
    by_purpose: list[dict[str, Any]]

    @property
    def sites(self) -> list[dict[str, Any]]:
        return [
            {
                "site": account.site,
                "epsilon": account.figure.epsilon,
                "delta": account.figure.delta,
                "basis": account.basis,
                "budget": account.budget.epsilon if account.budget else None,
                "left": account.left.epsilon if account.left else None,
                "releases": len(account.spends),
                "composition": account.composition or None,
                "privacy": account.protection.title,
                "protects": account.protection.protects,
                "assumptions": list(account.protection.assumptions),
                "if_fixed": account.if_fixed._asdict() if account.if_fixed else None,
                "sharing": account.sharing.status.to_dict() if account.sharing else None,
                "receipt": account.receipt or None,
                "in_ledger": account.in_ledger._asdict() if account.in_ledger else None,
                "in_files": account.in_files._asdict() if account.in_files else None,
                "budgets": [{"from": time} | each._asdict() for time, each in account.budgets],
                "events": [dict(zip(_EVENT, each, strict=True)) for each in account.events],
            }
            for account in self.accounts
        ]

    @property
    def fallback(self) -> Figure | None:
        """The headline with no trust in other members or in masks, if any noise was shared."""
        if not any(a.sharing and a.sharing.status.shared_plans for a in self.accounts):
            return None
        totals = (Figure.added(a.fallback for a in group) for group in self._overlapping())
        return Figure.worst([Figure(self.epsilon, self.delta), *totals])

    @property
    def colluders(self) -> int:
        """The most that every roster in use allows for."""
        statuses = (account.sharing.status for account in self.accounts if account.sharing)
        return min((status.colluders for status in statuses if status.shared_plans), default=0)

    @property
    def releases(self) -> list[dict[str, Any]]:
        spends = (spend for account in self.accounts for spend in account.spends)
        return [dict(zip(COLUMNS, spend, strict=False)) for spend in spends]

    def tradeoff(self, false_positive_rates: Sequence[float] = FALSE_POSITIVE_RATES) -> list[float]:
        """The highest true-positive rate of any attacker at each. Empty if not `differential`."""
        if not self.differential:
            return []
        if self.epsilon > 1e6 or self.delta > 0.99:
            return [1.0] * len(false_positive_rates)
        schedules = set(map(self._schedule, self._overlapping()))
        curves = [accounting.tradeoff(list(each), false_positive_rates) for each in schedules]
        return [max(rates) for rates in zip(*curves, strict=True)]

    @property
    def verdict(self) -> str:
        """The conclusion, in a sentence or two."""
        return " ".join(self.conclusion())

    def conclusion(self) -> tuple[str, str]:
        """A few words, and the sentence behind them. With any finding, the words are no pass."""
        loss = f"The privacy loss is epsilon {rounded_up(self.epsilon, 3)}"
        if self.epsilon == math.inf:
            loss = "The privacy loss has no bound"
        limit = "no overall limit was set" if self.limit is None else f"the limit is {self.limit:g}"
        sentence = f"{loss}, and {limit}."
        if self.limit is not None and self.over_limit and self.epsilon <= self.limit:
            sentence += f" {self.over_limit[0]}"
        if self.fallback and self.epsilon <= (self.limit or -1) < self.fallback.epsilon:
            sentence += (
                " It would be over the limit if too many of the sites that share noise colluded."
            )
        if overspent := [account.site for account in self.accounts if account.over_budget]:
            sentence += f" Over its own budget: {some_of(overspent, 3)}."
        if self.over_limit:
            return "Over the limit.", sentence
        if self.findings:
            return "Over budget." if overspent else "Not cleared: see the findings.", sentence
        if self.limit is not None:
            return "Within the limit.", sentence
        held = all(account.budget for account in self.accounts)
        return "Within every site's budget." if held else "No limit to judge by.", sentence

    def summary(self) -> list[str]:
        """The total in a sentence, and then the other totals that bear on it."""
        several = len({a.site for a in self.accounts if a.protection.differential}) > 1
        basis = "Guaranteed" if self.basis == "guaranteed" else "For a schedule fixed in advance"
        if self.findings:
            basis = "As recorded" if self.basis == "guaranteed" else basis
        whom = (
            "" if self.differential else ", of distributional privacy, at the site that spent most"
        )
        if several:
            whom = ", for a person at one site" if self.disjoint else ", for a person at every site"
        lines = [f"{basis}: {Figure(self.epsilon, self.delta)}{whom}."]
        if several and self.disjoint:
            lines.append(
                "The sites' people were declared to differ, which the audit cannot check. A "
                f"person at every site would lose {self.all_sites}."
            )
        elif several:
            lines.append(f"A person at only one site loses at most {self.one_site}.")
        if fallback := self.fallback:
            shared = [a for a in self.accounts if a.sharing and a.sharing.status.shared_plans]
            lines.append(
                f"Sites shared noise, so this holds if {few_colluders(self.colluders)}. Otherwise "
                f"the first figure is {fallback}, and no site that shared has spent more than "
                f"{Figure.worst(account.fallback for account in shared)}."
            )
        if self.if_adaptive:
            lines.append(f"If the releases were chosen adaptively: {self.if_adaptive}.")
        return lines

    def attacker(self) -> str:
        """`tradeoff` in words."""
        if not (rates := self.tradeoff()):
            return "Distributional privacy sets no bound on a test for one person."
        # Rounded up, as they are upper bounds.
        first, second = (f"{math.ceil(rate * 1000 - 1e-6) / 10:g}%" for rate in rates)
        low, high = (f"{rate:.0%}" for rate in FALSE_POSITIVE_RATES)
        return (
            "Take an attacker who knows everything but one person's data, and tests a guess about "
            f"it. A test that says yes to {low} of wrong guesses says yes to at most {first} of "
            f"right ones. At {high} false positives, it is at most {second}."
        )

    def tables(self, most: int) -> dict[str, Listed]:
        """Up to `most` lines each of the sites, analysts, purposes, events and releases."""
        return tables(self.accounts, self.by_analyst, self.by_purpose, most)

    def to_dict(self) -> dict[str, Any]:
        """What `privdl audit --json` prints. An epsilon that nothing bounds is None."""
        names = "verdict epsilon delta limit unit findings notes basis disjoint sites by_analyst"
        names += " by_purpose releases"
        found = {name: getattr(self, name) for name in names.split()}
        for name in ("one_site", "all_sites", "if_adaptive", "fallback"):
            found[name] = figure._asdict() if (figure := getattr(self, name)) else None
        found["attacker"] = [
            {"false_positive_rate": false, "true_positive_rate": true}
            for false, true in zip(FALSE_POSITIVE_RATES, self.tradeoff(), strict=False)
        ]
        return _finite(found)

    def records(self) -> list[dict[str, Any]]:
        return self.releases

    def to_frame(self) -> Any:
        """The releases, as a pandas DataFrame."""
        return super().to_frame().reindex(columns=COLUMNS)

    def write_csv(self, path: str | Path) -> None:
        """The releases, with no text that a spreadsheet would run."""
        with replacing(path, heading_mark(COLUMNS)) as file:
            writer = csv.writer(file)
            writer.writerow(COLUMNS)
            for line in map(dict.values, self.releases):
                writer.writerow(spreadsheet_text(c) if isinstance(c, str) else c for c in line)

    def write_report(
        self,
        path: str | Path,
        *,
        title: str | None = None,
        organisation: str | None = None,
        period: str | None = None,
    ) -> None:
        """Write an HTML report that needs no network. Its first printed page is for a board.

        Parameters
        ----------
        path : str or Path
        title, organisation, period : str, optional
            For the heading. `period` is a label: every record given is counted, whatever its date.
        """
        heading = {"title": title or "Privacy audit", "organisation": organisation}
        heading["period"] = period or dates_of(self.accounts)
        text = render("audit.html", **heading, **self.page_context())
        with replacing(path, "Written by privdl on .*, from records of spending") as file:
            file.write(text)

    def page_context(self) -> dict[str, Any]:
        """What the template `audit_section.html` needs."""
        context = page_context(self.accounts, self.tradeoff(CURVE_RATES), self.tradeoff())
        return context | {"audit": self, "tables": self.tables(MAX_LINES)}

    def __repr__(self) -> str:
        assumed = [f"Assumed: {text}" for text in assumptions(self.accounts)]
        lines = self.verdict, *self.summary(), *assumed, *(self.findings or ["No findings."])
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return render("audit_summary.html", audit=self, tables=self.tables(MAX_NOTEBOOK_LINES))

    def _overlapping(self) -> list[list[Account]]:
        return overlapping((a for a in self.accounts if a.protection.differential), self.disjoint)

    def _schedule(self, accounts: Sequence[Account]) -> tuple[Row | Release, ...]:
        """The files' rows, and one release that is as bad as the ledgers' guarantees allow."""
        ledgers = across_sites(accounts)
        rows = [spend.row for account in accounts for spend in account.spends if spend.row]
        if self.disjoint:  # Each site also bears the rows that name no site.
            rows = [row for account in accounts for row in account.rows]
        return (*rows, accounting.Approximate(*ledgers)) if any(ledgers) else tuple(rows)


def _finite(value: Any) -> Any:
    """`value` with None for each infinity, which JSON lacks."""
    if isinstance(value, dict):
        return {key: _finite(part) for key, part in value.items()}
    if isinstance(value, list):
        return [_finite(part) for part in value]
    return None if value == math.inf else value
