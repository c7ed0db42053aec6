"""Conjunctions from pooled counts, for few rows, many columns or labels with mistakes.

Screening ranks conditions by how they go with the class. Reviews then judge them together: a row
counts for the first condition that it fails, so a review is one histogram, whatever its length.
"""

from typing import ClassVar

import numpy as np
from pydantic import Field

from privdl.core.expressions import Floats
from privdl.core.work import Work
from privdl.protocols.model import Hypothesis
from privdl.protocols.protocol import Protocol
from privdl.protocols.rules.conditions import Axis, Condition
from privdl.protocols.rules.hypotheses import NOMINAL, all_of, conjunction, exits
from privdl.protocols.rules.screening import screen
from privdl.protocols.rules.tuning import ConjunctionTuning
from privdl.protocols.rules.voting import fixed_bits, suits_voting
from privdl.protocols.survey import chance, class_tables, signal
from privdl.protocols.targets import binary_label
from privdl.queries import Add, Between, Plan, Schema


class Conjunction(Protocol):
    """Predicts the positive class where all of some conditions hold."""

    name: ClassVar[str] = "conjunction"
    totals_only: ClassVar[bool] = True
    label: ClassVar[int] = 1  # The class that the conditions enclose.
    max_conditions: int = Field(default=30, ge=1, le=200)
    tuning: ConjunctionTuning = Field(default=ConjunctionTuning(), exclude=True, repr=False)

    def check(self, schema: Schema) -> None:
        binary_label(schema)

    def steps(self, schema: Schema) -> int:
        return 3 * len(schema.features)

    def work(self, schema: Schema) -> Work:
        # A review lists the kept conditions twice, and the waiting ones once.
        return self.tuning.work(schema, 2 * self.max_conditions + self.tuning.leads)

    def learn(self, plan: Plan) -> Hypothesis:
        everyone = self.tuning.class_sizes(plan)[self._classes]
        axes = self.tuning.axes(plan, everyone.sum())
        rows, prior = _public_rows(plan) or everyone.sum(), everyone[1] / everyone.sum()
        if suits_voting(plan, axes, rows, prior, self.tuning):
            return self._learn_by_vote(plan, axes, rows, prior)
        passes = 1 + int(np.searchsorted(self.tuning.passes, signal(plan, everyone.sum())))
        weight = self.tuning.review_weight
        reviewing = max(weight / (weight + len(axes)), self.tuning.reviewing)
        reviews = _Reviews(plan, self._classes, self.max_conditions, everyone, self.tuning)
        for remaining in range(passes, 0, -1):
            share, rate = plan.left / remaining, reviews.inside[1] / reviews.inside.sum()
            where, screening = all_of(reviews.kept), share * (1 - reviewing)
            leads = screen(plan, axes, where, self.label, rate, screening, self.tuning)
            reviews.waiting = {
                lead.condition: [] for lead in leads if lead.condition not in reviews.kept
            }
            for review in range(self.tuning.reviews, 0, -1):
                reviews.review(share * reviewing / self.tuning.reviews, last=review == 1)
        inside, outside = (
            chance(c, reviews.sd, prior) for c in (reviews.inside, everyone - reviews.inside)
        )
        return conjunction(
            plan.schema, reviews.kept, inside, outside, label=self.label, measured=True
        )

    def _learn_by_vote(self, plan: Plan, axes: list[Axis], rows: float, rate: float) -> Hypothesis:
        """No budget goes on the chances: at this noise a count could even reverse the rule."""
        kept = fixed_bits(plan, axes, self.label, rows * rate, self.tuning)[: self.max_conditions]
        inside = NOMINAL if kept else rate
        return conjunction(plan.schema, kept, inside, 1 - NOMINAL, label=self.label, measured=False)

    @property
    def _classes(self) -> list[int]:
        """The order in which counts are held: the other class, then the enclosed one."""
        return [1 - self.label, self.label]


class Disjunction(Conjunction):
    """Predicts the positive class where any of some conditions holds."""

    name: ClassVar[str] = "disjunction"
    label: ClassVar[int] = 0


class _Reviews:
    """The conditions kept so far, and those waiting, each with its evidence from each review."""

    def __init__(
        self, plan: Plan, order: list[int], most: int, inside: Floats, tuning: ConjunctionTuning
    ) -> None:
        self.plan, self.order, self.most, self.tuning = plan, order, most, tuning
        self.kept: list[Condition] = []
        self.waiting: dict[Condition, list[float]] = {}
        self.inside, self.sd = inside, 0.0  # The rows that meet all that is kept, and their noise.
        self._base = inside[1] / inside.sum()

    def review(self, share: float, last: bool) -> None:
        """Count the classes by the first condition that a row fails, and keep or drop each.

        Rows that fail several kept conditions are left out: no one of them excludes those.
        """
        failures = [~condition for condition in (*self.kept, *self.waiting)]
        held = tuple(failure.scalar for failure in failures[: len(self.kept)])
        where = Between(Add(held), high=1) if held else None
        (counts,), sd = class_tables(self.plan, [exits(failures)], share, where)
        counts = counts[:, self.order]
        evidence = self._evidence(counts, sd)

        kept = [c for c, z in zip(self.kept, evidence, strict=False) if z > -self.tuning.reject]
        pending, bar = [], self.tuning.accept_last if last else self.tuning.accept
        for (condition, seen), z in zip(self.waiting.items(), evidence[len(held) :], strict=True):
            seen.append(z)
            total = sum(seen) / len(seen) ** 0.5
            if min(total, z + 1) > bar and len(kept) < self.most:
                kept.append(condition)
            elif total > -self.tuning.reject:
                pending.append((condition, seen))
        # Rows that only a dropped condition excluded count again, if above the noise.
        back = np.array([~failure not in kept for failure in failures] + [True])
        back[:-1] &= counts[:-1].sum(axis=1) > 2 * sd
        self.inside, self.sd = counts[back].sum(axis=0).clip(min=0.5), sd
        self.kept, self.waiting = kept, dict(pending)

    def _evidence(self, counts: Floats, sd: float) -> Floats:
        """Each condition's z-score: how far below a threshold the class's rate is where it fails.

        The threshold is the rate in the later cells, kept between the base rate and a half.
        """
        after = counts[::-1].cumsum(axis=0)[::-1][1:]
        bar = np.array([chance(rest, sd, 0.5) for rest in after]).clip(min(self._base, 0.5), 0.5)
        others, members = counts[:-1].T
        sampling = bar * (1 - bar) * (others + members).clip(min=1)
        spread = np.sqrt(sd**2 * (bar**2 + (1 - bar) ** 2) + sampling)
        return (bar * others - (1 - bar) * members) / spread


def _public_rows(plan: Plan) -> float:
    """The number of rows or entities if every site makes it public, and otherwise 0."""
    sizes = [site.public_size or 0 for site, _ in plan.members]
    return sum(sizes) if all(sizes) else 0
