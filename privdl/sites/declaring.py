"""Charging a site's ledger for releases that were made with other tools.

Under `sum`, the releases are one plan with some (epsilon, delta) that they meet together, and any
such plan may be added. Under `tight`, a plan must be pure or Gaussian-DP, so they count either as
the sum of their epsilons or as the sum of their mu², a pure one at the least mu that dominates it.
A bare (epsilon, delta), zCDP and Rényi DP imply no finite mu, and sampling earns no smaller one.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

from privdl import accounting
from privdl.accounting import Release, Row
from privdl.accounting.partitions import check_sites, schedules_in
from privdl.accounting.reading import file_listing
from privdl.accounting.releases import compose, plain_sum
from privdl.core.budget import MIN_DELTA, MIN_EPSILON, Budget, Charge, exact
from privdl.core.gaussian import largest_epsilon, pure_mu
from privdl.core.ledger import custody, records
from privdl.core.ledger.entries import Declared
from privdl.core.privacy_filters import FILTERS, Spent, rounded_down
from privdl.errors import InputError
from privdl.ingest.names import fold_site
from privdl.ingest.tables import Dialect
from privdl.sites.ledger import Ledger

USUAL_DELTA = Fraction(1, 10**6)
MAX_KINDS = 5000  # Of release in one entry, which every later plan may have to read.


class Unpriced(Exception):
    """Why a site's privacy filter cannot say what some releases cost."""


@dataclass(frozen=True)
class Declaration:
    """What recording a file would do. Nothing is charged until `record`."""

    ledger: Ledger
    entry: Declared
    count: int  # Of the file's rows that bear on this site.
    notes: list[str]
    warnings: list[str]  # Consequences that the custodian must confirm.

    def record(self) -> None:
        custody.declare(self.ledger, self.entry.purpose, self.entry.releases, self.entry.charge)


def declaration(
    ledger: Ledger,
    file: str | Path,
    delta: float | None = None,
    purpose: str = "",
    dialect: Dialect | None = None,
) -> Declaration:
    """Price a releases file. Under `sum`, `delta` is the one at which its epsilon is charged."""
    listing, site = file_listing(file, dialect), ledger.terms.site
    check_sites(listing.rows, [site])
    rows = [row for row in listing.rows if fold_site(row.site or site) == fold_site(site)]
    others = ", ".join(sorted({row.site or "" for row in set(listing.rows) - set(rows)}))
    if not rows:
        raise InputError(
            f"{file} has no release for {site}." + f" It names {others}." * bool(others)
        )
    notes = [
        *(f"Ignored {what}." for what in listing.ignored),
        *[f"Left out the releases at {others}."] * bool(others),
    ]
    notes += filter(
        None, dict.fromkeys(t for r in rows for t in (r.release.assumption, r.assumption))
    )
    if delta is not None and ledger.terms.composition != "sum":
        raise InputError("Only under the composition sum does a charge have a delta to choose.")
    stored, warnings = _stored(rows), []
    with ledger.guard.spending(write=False) as db:
        budget, spent = records.budget(db), records.spent(db)
        if any(e.releases == stored for _, e in records.each(db, Declared, "kind = 'declared'")):
            warnings.append("The same releases have been recorded before, and would count twice.")
    try:
        _check_alike(rows, ledger.terms.privacy)
        tight = ledger.terms.composition == "tight"
        charge = _tight(rows, budget, spent) if tight else _summed(rows, budget, spent, delta)
    except Unpriced as cause:
        charge = None
        warnings.append(f"{cause} They would be recorded as unpriced, and stop the site for good.")
    after = ledger.filter.add(budget, spent, charge)
    if charge and ledger.filter.stopped(budget, after):
        left = ledger.filter.left(budget, spent)
        warnings.append(
            f"Only epsilon {rounded_down(left.laplace_epsilon)} and delta "
            f"{rounded_down(left.delta)} are left, so the site would answer no more."
        )
    entry = Declared(
        purpose=purpose or Path(file).name, releases=stored, charge=charge, spent=after
    )
    return Declaration(ledger, entry, len(rows), notes, warnings)


def understated(entry: Declared, composition: str) -> bool:
    """Whether the entry's releases, priced again, cost more than its charge."""
    if (charge := entry.charge) is None:
        return False
    rows = list(map(_row, entry.releases))
    if composition == "tight" and not charge.pure:
        return _mu_squared(rows) > charge.mu_squared * (1 + 1e-9)
    return accounting.epsilon_bounds(rows, float(charge.delta)).lower > charge.epsilon * (1 + 1e-9)


def _check_alike(rows: Sequence[Row], privacy: dict[str, Any]) -> None:
    """A release's epsilon bears on this budget only if it is about the same neighbours."""
    if privacy["notion"] != "example":
        raise Unpriced(f"Differentially private releases do not give {privacy['notion']} privacy.")
    ours = "replace" if privacy["neighbours"] == "replace-one" else "add_remove"
    if any((row.relation or "add_remove") != ours for row in rows):
        raise Unpriced(
            f"This site's neighbours are {privacy['neighbours']}, and some releases' are not. "
            f"If you can, state each sensitivity for relation={ours}."
        )
    covered = {None, "person"} if privacy.get("person") else {None, "person", "row"}
    if other := {row.unit for row in rows} - covered:
        raise Unpriced(
            f"Some releases protect one {min(map(str, other))}, and this site protects a whole "
            f"{'person' if privacy.get('person') else 'row'}. If you can, state units_per_person."
        )


def _summed(rows: Sequence[Row], budget: Budget, spent: Spent, delta: float | None) -> Charge:
    if delta is None:
        epsilon, own = _plain(rows)
        spare = budget.delta - spent.delta - own
        extra = min(USUAL_DELTA, spare) if spare >= MIN_DELTA else USUAL_DELTA
        held = own + (extra if epsilon == math.inf else 0)
    else:
        held = Budget(1, delta).delta  # Refuses a delta that no budget could have.
    if held >= 1 or (epsilon := accounting.epsilon(rows, float(held))) == math.inf:
        if delta is not None:
            raise InputError(
                f"These releases meet no epsilon at delta {delta:g}. Give a larger one."
            )
        raise Unpriced("Some release is not private, so no epsilon covers them.")
    return Charge("gaussian" if held else "laplace", exact(epsilon, "epsilon"), held)


def _tight(rows: Sequence[Row], budget: Budget, spent: Spent) -> Charge:
    """As a pure plan if they are one and it fits, and otherwise as a Gaussian one."""
    rule, forms = FILTERS["tight"], []
    epsilon, own = _plain(rows)
    if epsilon < math.inf and not own:
        forms.append(Charge("laplace", exact(epsilon, "epsilon")))
    if (mu_squared := _mu_squared(rows)) < math.inf:
        delta = budget.delta or USUAL_DELTA
        alone = Fraction(largest_epsilon(math.sqrt(mu_squared), float(delta)) * (1 + 1e-9))
        forms.append(Charge("gaussian", max(alone, MIN_EPSILON), delta, Fraction(mu_squared)))
    if not forms:
        raise Unpriced(
            "The composition tight can price only pure releases and Gaussian noise on all the rows."
        )
    return min(forms, key=lambda form: bool(rule.stopped(budget, rule.add(budget, spent, form))))


def _plain(rows: Sequence[Row]) -> tuple[float, Fraction]:
    epsilons, deltas = zip(*map(plain_sum, schedules_in(rows)), strict=True)
    return max(epsilons), exact(max(deltas), "delta")


def _mu_squared(rows: Sequence[Row]) -> float:
    return max(math.fsum(map(_mu_squared_of, each)) for each in schedules_in(rows)) * (1 + 1e-12)


def _mu_squared_of(release: Release) -> float:
    epsilon, delta = plain_sum([replace(release, count=min(release.count, 1))])
    if epsilon < math.inf and not delta:
        return release.count * pure_mu(epsilon) ** 2
    loss = compose([release])
    gaussian = replace(compose([]), mu_squared=loss.mu_squared)
    return math.fsum(loss.mu_squared) if loss == gaussian else math.inf


def _stored(rows: Sequence[Row]) -> list[Any]:
    """What bears on the cost, with equal rows counted and not repeated."""
    alike = Counter((row.release, row.relation, row.unit, row.partition) for row in rows)
    if len(alike) > MAX_KINDS:
        raise InputError(f"Record at most {MAX_KINDS:,} different releases at a time.")
    keys = "release", "relation", "unit", "partition"
    return [dict(zip(keys, _json(row), strict=True), rows=count) for row, count in alike.items()]


def _json(value: Any) -> Any:
    if isinstance(value, Release):
        stated = {field.name: _json(getattr(value, field.name)) for field in fields(value)}
        return {"kind": type(value).__name__, **stated}
    if isinstance(value, tuple):
        return list(map(_json, value))
    return "inf" if value == math.inf else value


def _row(stored: Any) -> Row:
    given = {key: _parsed(value) for key, value in stored.items() if key != "rows"}
    given["release"] = replace(given["release"], count=given["release"].count * stored["rows"])
    return Row(**given)


def _parsed(value: Any) -> Any:
    if isinstance(value, dict):
        kind = getattr(accounting, value["kind"])
        if not (isinstance(kind, type) and issubclass(kind, Release)):
            raise ValueError("not a kind of release")
        return kind(**{key: _parsed(each) for key, each in value.items() if key != "kind"})
    if isinstance(value, list):
        return tuple(map(_parsed, value))
    return math.inf if value == "inf" else value
