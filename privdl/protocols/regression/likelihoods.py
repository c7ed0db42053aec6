"""What Fisher scoring needs of a model: each row's residual r and weight w, and their sizes.

The score is Σ r·z, and the information Σ w·z·z′.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from privdl.core.expressions import Floats, Interval
from privdl.protocols.regression.families import ETA, Family, times
from privdl.protocols.regression.residuals import EDGES, ParetoTail, Sizes, visible
from privdl.protocols.regression.tuning import Tuning
from privdl.queries import Add, Apply, Bins, Constant, Counts, Moments, Plan, Scalar

UNBOUNDED = 1e50  # As the bound of a query to the exact oracle.


@dataclass(frozen=True)
class Profile:
    """The score and information that go to other parameters, and the variance of their noise."""

    score: Floats
    information: Floats
    score_variance: Floats


@dataclass(frozen=True)
class Coordinates:
    """u = basis·features, on the rows where `where` holds."""

    features: tuple[Scalar, ...]
    basis: Floats
    where: Scalar
    with_predictor: Floats | None = None  # The weighted covariance of u and the predictor.

    def sums(
        self, plan: Plan, first: Scalar, second: Scalar | None, bound: float, share: float
    ) -> tuple[Floats, Floats, float]:
        """Σ first·u and Σ second·u·u′, and the noise on the first and on the second's diagonal."""
        basis = tuple(map(tuple, self.basis.tolist()))
        query = Moments(self.features, basis, first, second, bound, self.where)
        answer = plan.ask(query, share)
        if second is None:
            return answer.values.copy(), np.zeros(0), answer.sd
        return *query.split(answer.values, plan.norm), answer.sd


@dataclass
class Likelihood:
    """A generalised linear model of about `rows` rows: those on which `where` holds."""

    family: Family
    outcome: Scalar
    where: Scalar
    rows: float
    tuning: Tuning
    offset: Scalar | None = None
    mean_offset: float = 0.0
    outcome_range: Interval = field(default=(0.0, 1.0), kw_only=True)

    @property
    def start(self) -> float:
        """The intercept of the best constant model."""
        return self.family.baseline - self.mean_offset

    @property
    def total_weight(self) -> float:
        """About Σw, at the start."""
        slope = self.family.at(self.family.slope(ETA), np.array([self.family.baseline]))
        return self.rows * float(slope[0])

    def shifted(self, eta: Scalar) -> Scalar:
        return eta if self.offset is None else Add((eta, self.offset))

    def residual(self, eta: Scalar) -> Scalar:
        return self.family.score(self.outcome, self.shifted(eta))

    def weight(self, eta: Scalar) -> Scalar:
        return self.family.slope(self.shifted(eta))

    def weight_size(self, eta: Floats) -> float:
        """The w that the bound should spare, where the predictor varies as `eta` does."""
        return self.family.typical_slope(self.total_weight / self.rows, eta)

    def residual_size(self, sizes: Sizes, weight: float) -> float:
        """The |r| that the bound should spare. Counts with a large mean may be too few to see."""
        if self.family.link != "log":
            return sizes.residual
        return max(sizes.residual, 1.2, 1.2 * math.sqrt(weight * max(sizes.dispersion, 1)))

    def sizes(self, plan: Plan, eta: Scalar, share: float) -> Sizes:
        """From a histogram of |r|, unless the outcome bounds it."""
        if self.family.bounded:
            return Sizes(1.0)
        tuning, scale = self.tuning, self.family.scale
        edges = EDGES * scale
        cells = Bins(Apply("abs", self.residual(eta)), tuple(edges.tolist()))
        answer = plan.ask(Counts((cells,), self.where), share)
        counts = visible(answer.values[:-1], answer.sd, 4.5 if plan.norm == 2 else 6.0)
        if not counts.any():
            return Sizes(4 * scale, scale**2 * self.rows / self.total_weight)
        squares = float(counts @ np.append(edges, edges[-1] * math.sqrt(2)) ** 2) / math.sqrt(2)
        # Noise can hide rare events. A whole number of mean m has a variance of m·(1 − m) or more.
        least = 1 - self.total_weight / self.rows if self.family.link == "log" else 0.0
        farthest = max(abs(end - self.family.centre) for end in self.outcome_range)
        edges = edges[: max(int(np.searchsorted(edges, farthest)), 1) + 1]
        return Sizes(
            tuning.residual_room * math.sqrt(squares / counts.sum()),
            max(squares / self.total_weight, least),
            ParetoTail.fit(edges, answer.values[1 : len(edges)], answer.sd, tuning),
        )

    def score_spread(self, plan: Plan, eta: Scalar, u: Coordinates, share: float) -> Floats:
        """Σ r²·u·u′, from an oracle that adds no noise."""
        return u.sums(plan, Constant(0), times(*[self.residual(eta)] * 2), UNBOUNDED, share)[1]

    @property
    def profile_share(self) -> float:
        """What `profile` spends, over the share of its round."""
        return 0.0

    @property
    def relative_error(self) -> float:
        """What unfitted parts of the other parameters add to a coefficient, as a part of it."""
        return 0.0

    def refresh(self, plan: Plan, eta: Scalar) -> None:
        """Without noise: fit the other parameters, if the model has any."""

    def profile(
        self, plan: Plan, eta: Scalar, u: Coordinates, share: float, gain: float
    ) -> Profile:
        """Measure the other parameters in a round that has the weight `gain` among those so far."""
        return Profile(np.zeros(len(u.basis)), np.zeros_like(u.basis), np.zeros_like(u.basis))

    def profiled_spread(self, spread: Floats, information: Floats, lost: Profile) -> Floats:
        """The variance of the profiled score, from Σ r²·u·u′."""
        return spread

    def follow(self, move: Floats) -> None:
        """Step the other parameters, as the coefficients of u take this step."""


def unit_sd(plan: Plan, share: float) -> float:
    """The noise on a query whose bound is 1."""
    one = Constant(1)
    return plan.sd(Moments((one,), ((1.0,),), one, one), share)
