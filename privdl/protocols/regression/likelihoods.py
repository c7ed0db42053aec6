"""What Fisher scoring needs of a model: each row's residual r and weight w, and their sizes.

The score is Σ r·z, and the information Σ w·z·z′.
"""

import math
from dataclasses import dataclass

import numpy as np

from privdl.core.expressions import Floats
from privdl.protocols.regression.families import ETA, Family, times
from privdl.protocols.regression.tuning import Tuning
from privdl.queries import Add, Apply, Bins, Constant, Counts, Moments, Plan, Scalar

UNBOUNDED = 1e50  # As the bound of a query to the exact oracle.
_SIZES = 2 ** (np.arange(-20, 21) / 2)  # Edges of bins of |r|, in the outcome's spread.


@dataclass(frozen=True)
class Sizes:
    """The |r| that the bound should spare, and the dispersion Σr² / Σw."""

    residual: float
    dispersion: float = 1.0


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
        # Overdispersed counts have a tail that falls by 1/e over about their dispersion.
        dispersion = max(sizes.dispersion, 1)
        return max(sizes.residual, 1.2, 2.5 * (math.sqrt(weight * dispersion) + dispersion - 1))

    def sizes(self, plan: Plan, eta: Scalar, share: float) -> Sizes:
        """From a histogram of |r|, unless the outcome bounds it."""
        if self.family.bounded:
            return Sizes(1.0)
        edges = _SIZES * self.family.scale
        cells = Bins(Apply("abs", self.residual(eta)), tuple(edges.tolist()))
        answer = plan.ask(Counts((cells,), self.where), share)
        counts = _seen(answer.values[:-1], answer.sd, 4.5 if plan.norm == 2 else 6.0)
        if not counts.any():
            scale = self.family.scale
            return Sizes(4 * scale, scale**2 * self.rows / self.total_weight)
        squares = np.append(edges, edges[-1] * math.sqrt(2)) ** 2 / math.sqrt(2)
        variance, fourth = (float(counts @ squares**k / counts.sum()) for k in (1, 2))
        kurtosis = min(max(fourth / variance**2, 3), self.tuning.most_kurtosis)
        size = (
            self.tuning.residual_room
            * math.sqrt(variance)
            * (kurtosis / 3) ** self.tuning.tail_growth
        )
        size *= min(1 + self.tuning.unseen_tail * answer.sd / self.rows, 2)
        # Noise can hide rare events. A whole number of mean m has a variance of m·(1 − m) or more.
        least = 1 - self.total_weight / self.rows if self.family.link == "log" else 0.0
        return Sizes(size, max(float(counts @ squares) / self.total_weight, least))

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


def _seen(counts: Floats, sd: float, sure: float) -> Floats:
    """The counts up to the last that stands out from the noise, and any run that follows it."""
    pairs = np.flatnonzero(counts[1:] + counts[:-1] > sure * math.sqrt(2) * sd)
    if not len(pairs):
        return np.zeros(len(counts))
    end = pairs[-1] + 1
    while end < len(counts) and counts[end] > sd:
        end += 1
    return counts.clip(min=0) * (np.arange(len(counts)) < end)
