"""Shared noise in an audit: each step's terms, and the price for a person at several sites.

Without sharing, each site adds its own noise, so guarantees compose. With it there is one noise on
the total, and a person at m sites moves that total m times: group privacy. Laplace epsilons add
either way. Gaussian mus now add, not their squares, which costs more than adding the epsilons.
That includes the mus as which the tight filter counts Laplace plans.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction

from privdl.audit.noise import RECORDED
from privdl.core.budget import Budget, largest_mu_squared
from privdl.core.gaussian import pure_mu
from privdl.core.ledger.entries import Released
from privdl.core.roster import Roster
from privdl.queries.sharing import gaussian_epsilon
from privdl.sites.sharing_status import SharingHistory, SharingStatus

_ROUNDING = 1 - Fraction(1, 10**12)


@dataclass(frozen=True)
class SharedGaussian:
    """A mu-GDP part of one site's spending that the site counts as (epsilon, delta)."""

    site: str
    payer: str  # The plan or study that was charged, if it is one.
    mu_squared: float
    epsilon: float
    delta: float
    plans: frozenset[str]  # Masks cancel only among steps of plans with the same id.


@dataclass(frozen=True)
class SharingAccount:
    """`by_plan` goes with the sum of a site's plans, and `as_guaranteed` with its own figure."""

    status: SharingStatus
    by_plan: tuple[SharedGaussian, ...]
    as_guaranteed: tuple[SharedGaussian, ...]

    @classmethod
    def of(
        cls, history: SharingHistory, ledger: str, figure: tuple[float, float], budget: Budget
    ) -> "SharingAccount | None":
        try:
            status = history.status(*figure)
        except (ValueError, ArithmeticError):  # Impossible amounts, which the replay has reported.
            return None
        if status is None:
            return None
        each = whole = tuple(
            SharedGaussian(
                ledger,
                payer,
                float(c.mu_squared),
                float(c.epsilon),
                float(c.delta),
                frozenset(shared.plans),
            )
            for payer, shared in history.charges.items()
            if not (c := shared.charge).pure
        )
        if history.charges and history.spent.several and figure[1]:
            # The tight filter vouches only for its cap: a first pure plan, and one Gaussian that
            # stands for all the others, Laplace plans too.
            first = history.spent.first_epsilon
            cap = largest_mu_squared(budget.epsilon, budget.delta, after=first)
            mu_squared = float(cap) + (pure_mu(float(first)) ** 2 if first else 0)
            plans = frozenset(plan for shared in history.charges.values() for plan in shared.plans)
            whole = (SharedGaussian(ledger, "", mu_squared, *figure, plans),)
        return cls(status, each, whole)


def surcharge(parts: Iterable[SharedGaussian]) -> float:
    """What a person at all these sites loses beyond the summed epsilon, at the summed delta."""
    extra = 0.0
    for group in _linked(list(parts)):
        at_site: dict[str, float] = defaultdict(float)
        for part in group:
            at_site[part.site] += part.mu_squared
        if len(at_site) > 1:
            mu = math.fsum(map(math.sqrt, at_site.values()))
            delta = min(0.5, math.fsum(part.delta for part in group))
            extra += max(0.0, gaussian_epsilon(mu, delta) - math.fsum(p.epsilon for p in group))
    return extra


def fault(step: Released, roster: Roster | None) -> str | None:
    """What is wrong with a shared step's terms, worked out apart from the site's own code."""
    if (shared := step.shared) is None:
        return None
    if roster is None or roster.fingerprint != shared.roster:
        return "shares noise under a roster that the site had not joined"
    members = set(shared.participants) & set(range(len(roster.members)))
    if shared.parts > len(members) - roster.colluders:
        return "counts on more honest sites than its roster allows"
    # Each ratio is a squared scale: that of the whole noise, over that of the site's own.
    ratio = (Fraction(shared.scale) / Fraction(shared.own_scale)) ** 2 * _ROUNDING
    if shared.scale < step.scale or ratio > shared.parts * RECORDED[step.noise].own_divisor:
        return "adds less noise than it is charged for"
    return None


def joining(roster: Roster | None) -> str:
    """A `Joined` entry, in words."""
    if roster is None:
        return "The custodian stopped sharing noise."
    return (
        f"The custodian joined a roster of {len(roster.members)} that allows for "
        f"{roster.colluders} colluder(s), with fingerprint {roster.fingerprint}."
    )


def _linked(parts: list[SharedGaussian]) -> Iterable[list[SharedGaussian]]:
    """The groups in which parts are connected by plan ids."""
    holders = defaultdict(list)
    for i, part in enumerate(parts):
        for plan in part.plans:
            holders[plan].append(i)
    unseen = set(range(len(parts)))
    while unseen:
        group = [unseen.pop()]
        for i in group:
            found = {j for plan in parts[i].plans for j in holders.pop(plan, ())} & unseen
            group += found
            unseen -= found
        yield [parts[i] for i in group]
