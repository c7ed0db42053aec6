"""A regression to be solved through an oracle, and the sums that every solver asks for."""

from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np

from privdl.core.expressions import Floats
from privdl.protocols.regression.design import Design
from privdl.protocols.regression.families import ETA, Family, outcome_of, times
from privdl.protocols.regression.survey import Spread, Survey, labelled
from privdl.protocols.regression.tuning import PredictionTuning
from privdl.protocols.targets import target_of
from privdl.queries import All, Plan, Scalar, Schema

MAX_CURVATURE_TERMS = 120  # A query for the curvature repeats the predictor once for each term.
_NORMAL = np.array([NormalDist().inv_cdf((i + 0.5) / 128) for i in range(128)])


@dataclass(frozen=True)
class Problem:
    """Fit `family` on `design` to about `rows` rows: those with a target where `where` holds."""

    family: Family
    design: Design
    rows: float
    where: Scalar | None = None
    site: int | None = None  # The one site to ask, by position.

    @classmethod
    def of(
        cls,
        schema: Schema,
        family: type[Family],
        survey: Survey,
        intercept: bool,
        full_rank: bool,
        tuning: PredictionTuning,
    ) -> "Problem":
        target = survey.columns[target_of(schema)]
        assert isinstance(target, Spread)
        design = Design(schema, survey, intercept and not family.symmetric, full_rank, tuning)
        return cls(family(target.centre, target.scale), design, survey.rows)

    @cached_property
    def outcome(self) -> Scalar:
        return outcome_of(self.design.schema)[0]

    @cached_property
    def covered(self) -> Scalar:
        has_target = labelled(self.design.schema)
        return has_target if self.where is None else All((has_target, self.where))

    @property
    def start(self) -> Floats:
        return self.design.constant(self.family.baseline)

    @property
    def prior(self) -> float:
        """The variance of a coefficient, before any answer."""
        size = self.design.tuning.prior[self.family.bounded] * self.family.unit
        terms, (least, most) = self.design.size, self.design.tuning.prior_terms
        return size**2 * min(max(terms, least), most) / terms

    def etas(self, beta: Floats) -> Floats:
        """Typical values of the predictor, taken as normal, to foresee the size of an answer."""
        mean = float(self.design.mean @ beta)
        return mean + max(self.design.rms(beta) ** 2 - mean**2, 0) ** 0.5 * _NORMAL

    def slope(self, beta: Floats) -> float:
        """About the mean of the family's."""
        return float(self.family.at(self.family.slope(ETA), self.etas(beta)).mean()) + 1e-150

    def score(self, beta: Floats) -> Scalar:
        return self.family.score(self.outcome, self.design.predictor(beta))

    def gradient(
        self, plan: Plan, beta: Floats, bound: float | None, share: float
    ) -> tuple[Floats, float]:
        """The total of score · z, each row cut to `bound`, and the sd of its noise."""
        query = self.design.sum([self.score(beta)], bound, self.where)
        total, sd = self.design.ask(plan, query, share, self.site)
        return total[0], sd

    def curvature(
        self, plan: Plan, beta: Floats, bound: float | None, share: float
    ) -> tuple[Floats, float]:
        """The loss's expected Hessian, and the sd of the noise on its diagonal."""
        return self.outer(plan, self.family.slope(self.design.predictor(beta)), bound, share)

    def outer(
        self, plan: Plan, weight: Scalar, bound: float | None, share: float
    ) -> tuple[Floats, float]:
        """The total of weight · z·z′, and the sd of the noise on its diagonal."""
        weights = [times(weight, term) for term in self.design.terms]
        query = self.design.sum(weights, bound, self.covered)
        total, sd = self.design.ask(plan, query, share, self.site)
        return (total + total.T) / 2, sd
