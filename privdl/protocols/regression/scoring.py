"""Fisher scoring from noisy sums: each round asks for the score and the information in one query.

Pilot rounds come near the estimate, and learn a basis in which every row is about equally long.
The main rounds keep that basis and are averaged. The score is nearly linear there, so its average
is the score at the average of their coefficients, with the noise of one query at their whole share.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from privdl.core.expressions import Floats
from privdl.protocols.regression.families import times
from privdl.protocols.regression.likelihoods import (
    UNBOUNDED,
    Coordinates,
    Likelihood,
    Profile,
    unit_sd,
)
from privdl.protocols.regression.regressors import Regressors
from privdl.protocols.regression.residuals import Sizes
from privdl.queries import Plan

_MAX_EXACT_STEPS = 200
FLAT = 1e-9  # Of the information at the start: terms repeat one another, or separate the classes.


@dataclass(frozen=True)
class Round:
    """The score and the information at `beta`, in the coordinates u = basis·z, with their noise.

    `information_sd` is that of the diagonal. `draws` counts the equal draws that the noise is like.
    """

    beta: Floats
    basis: Floats
    score: Floats
    information: Floats
    score_sd: float = 0.0
    information_sd: float = 0.0
    draws: float = 1.0
    lost: Profile | None = None

    def less(self, lost: Profile) -> "Round":
        """This round, with other parameters profiled out."""
        score, information = self.score - lost.score, self.information - lost.information
        return replace(self, score=score, information=information, lost=lost)

    def gain(self, other: "Round") -> float:
        """The weight of `other` in the precision-weighted mean of the two."""
        return self.score_sd**2 / (self.score_sd**2 + other.score_sd**2)

    def pooled(self, other: "Round") -> "Round":
        """The precision-weighted mean of two rounds in one basis."""
        mine = other.gain(self)
        its, sd = 1 - mine, self.score_sd * math.sqrt(mine)
        return Round(
            mine * self.beta + its * other.beta,
            self.basis,
            mine * self.score + its * other.score,
            mine * self.information + its * other.information,
            sd,
            math.hypot(mine * self.information_sd, its * other.information_sd),
            1 / (mine**2 / self.draws + its**2 / other.draws),
        )


class Scoring:
    """One fit. `run` spends all of the plan but `kept`, and `run_exactly` needs no noise."""

    def __init__(self, plan: Plan, likelihood: Likelihood, regressors: Regressors) -> None:
        self.plan, self.likelihood, self.regressors = plan, likelihood, regressors
        self.tuning, z = likelihood.tuning, regressors.stand_ins
        self.start = np.eye(regressors.size)[0] * likelihood.start * regressors.intercept
        self.moments = z.T @ z / len(z)  # The weighted mean of z·z′, as far as it is known.
        self.total, self.sizes = likelihood.total_weight, Sizes(1.0)  # The first is Σw.
        self.stride = 1.0  # Above 1 it lengthens steps, and below 1 it lowers their cap.
        self.bound = self.least_bound = UNBOUNDED  # On a row's score: the last, and before growth.
        self.clipped = 0.0  # About how much of Σ|r| was cut off, by the last tail that was seen.

    def run(self, kept: float) -> list[Round]:
        """The pilot rounds and, last, the main rounds as one. Other parameters are profiled out."""
        plan, tuning, likelihood = self.plan, self.tuning, self.likelihood
        shares = [share * plan.left for share in tuning.pilot[plan.norm - 1]]
        beta, rounds = self.start, []
        for number in range(tuning.most_pilots):
            if plan.left < kept + tuning.least_main:
                break
            share, eta = shares[min(number, len(shares) - 1)], self.regressors.predictor(beta)
            basis = self.regressors.basis(self.moments, tuning)
            if number in (0, 2):
                self.sizes = likelihood.sizes(plan, eta, tuning.pilot_sizes[plan.norm - 1])
            # Where the noise is slight, small shares do, and leave room for a long way.
            share *= min(max((self._noise(basis, share) / tuning.quiet_pilot) ** plan.norm, 0.3), 1)
            found = self._ask(beta, basis, share, share)
            lost = likelihood.profile(plan, eta, self.coordinates(basis, beta), share, 1.0)
            rounds.append(found.less(lost))
            learned = replace(found, information=self._learn(found)).less(lost)
            ratio = _secant(*rounds[-2:]) if number else 1.0
            self.stride = min(max(self.stride * ratio, 0.1), 2.0)
            if ratio < 0.7:  # Rows that are clipped add no information, so a step can overshoot.
                beta = beta + (1 - ratio) * (rounds[-2].beta - beta)
                continue
            beta = self._stepped(learned, tuning.pilot_trust)
            if ratio < 1.6 and self._near(rounds[-1], number >= len(shares) - 1):
                break

        basis = self.regressors.basis(self.moments, tuning)
        eta = self.regressors.predictor(beta)
        self.sizes = likelihood.sizes(plan, eta, tuning.sizes[plan.norm - 1])
        self.stride = min(self.stride, 1.0)
        whole = (plan.left - kept) / (1 + likelihood.profile_share)
        count = 2 + int(self._noise(basis, whole) / tuning.quiet_rounds)
        weights = np.arange(1, min(count, tuning.rounds[plan.norm - 1]) + 1)
        # Under Laplace noise, k rounds have the noise of one with 1/√k of their share.
        pooled, as_one = None, whole / len(weights) ** (1 / plan.norm - 0.5)
        for share in (whole * weights / weights.sum()).tolist():
            found = self._ask(beta, basis, min(share, plan.left), as_one)
            gain = 1.0 if pooled is None else pooled.gain(found)
            pooled = found if pooled is None else pooled.pooled(found)
            eta, u = self.regressors.predictor(beta), self.coordinates(basis, beta)
            last = pooled.less(likelihood.profile(plan, eta, u, share, gain))
            beta = self._stepped(last, 1.0)
        return [*rounds, last]

    def shrunk(self) -> Floats:
        """For prediction: the posterior mean, under a prior centred on the constant model."""
        found = self.run(0.0)[-1]
        values, vectors = np.linalg.eigh(found.information)
        values = values.clip(min=found.information_sd)
        moved = np.linalg.solve(found.basis.T, found.beta - self.start) @ vectors
        noise = (found.score_sd / values) ** 2
        estimates = moved + self.capped(values, found.score @ vectors / values)
        # The prior's variance is the likeliest of some that span every plausible size.
        priors = (self.likelihood.family.unit**2 * np.geomspace(1e-3, 1e3, 40))[:, None]
        costs = (np.log(priors + noise) + estimates**2 / (priors + noise)).sum(axis=1)
        prior = priors[costs.argmin()]
        return self.start + vectors @ (estimates * prior / (prior + noise)) @ found.basis

    def run_exactly(self) -> Round:
        """The last round of Newton's method, at the maximum likelihood estimate."""
        beta, share = self.start, self.plan.left / (4 * _MAX_EXACT_STEPS)
        basis = self.regressors.basis(self.moments, self.tuning)
        u = self.coordinates(basis, beta)
        for _ in range(_MAX_EXACT_STEPS):
            self.likelihood.refresh(self.plan, eta := self.regressors.predictor(beta))
            first, second = self.likelihood.residual(eta), self.likelihood.weight(eta)
            score, information, _ = u.sums(self.plan, first, second, UNBOUNDED, share)
            lost = self.likelihood.profile(self.plan, eta, u, share, 1.0)
            found = Round(beta, basis, score, information).less(lost)
            # Classes that are separated, or nearly, need ever longer steps.
            moved = beta - self.start
            longer = max(1, math.sqrt(abs(moved @ self.moments @ moved)) / 3)
            step = longer * self._move(replace(found, score=score / longer), 1.0) @ basis
            beta = beta + step
            if np.abs(step).max() < 1e-8 * self.likelihood.family.unit:
                break
        return found

    def coordinates(self, basis: Floats, beta: Floats) -> Coordinates:
        covariances = basis @ self.covariance() @ beta
        return Coordinates(self.regressors.features, basis, self.likelihood.where, covariances)

    def covariance(self) -> Floats:
        mean = self.moments[0] * self.regressors.intercept
        return self.moments - np.outer(mean, mean)

    def damped_inverse(self, found: Round, trust: float = 1.0) -> tuple[Floats, Floats, Floats]:
        """The information's eigenvalues and vectors, and inverses that fade where noise rules."""
        values, vectors = np.linalg.eigh(found.information)
        if not found.information_sd:
            firm = values > FLAT * self.total / len(values)
            return values, vectors, firm / np.where(firm, values, 1)
        sd, tuning = found.information_sd, self.tuning
        floored = values.clip(min=sd * trust * math.sqrt(len(values) / 2))
        return values, vectors, floored / (floored**2 + (tuning.damping * sd) ** 2)

    def capped(self, values: Floats, moves: Floats, stride: float = 1.0) -> Floats:
        """Moves along the eigenvectors, cut to what the information can foresee."""
        if self.likelihood.family.name == "linear":
            return moves
        size, longest = len(values), stride  # The root mean square change in the predictor.
        variances = values.clip(min=0) / self.total
        # A direction with little variance belongs to few rows, each of which it moves far.
        common = (variances * self.tuning.whitening * size).clip(max=1)
        limits = longest * 1.6 / np.sqrt(1 - common + 2 * common / size)
        moves = moves.clip(-limits, limits)
        return moves / max(1, math.sqrt(variances @ moves**2) / longest)

    def _move(self, found: Round, trust: float) -> Floats:
        """A damped Newton step, for the coefficients of u."""
        values, vectors, inverses = self.damped_inverse(found, trust)
        return vectors @ self.capped(
            values, inverses * (found.score @ vectors) * max(self.stride, 1), min(self.stride, 1)
        )

    def _stepped(self, found: Round, trust: float) -> Floats:
        self.likelihood.follow(move := self._move(found, trust))
        return found.beta + move @ found.basis

    def _bounds(self, beta: Floats, basis: Floats) -> tuple[float, float, float]:
        """What a row's score and its information may be, each by itself; and the |r| spared."""
        u = self.regressors.stand_ins @ basis.T
        lengths = (np.linalg.norm(u, norm, axis=1).mean() + 1e-9 for norm in (self.plan.norm, 2))
        ratio, tuning = next(lengths) / next(lengths), self.tuning
        weight = self.likelihood.weight_size(self._spread(beta))
        residual = self.likelihood.residual_size(self.sizes, weight)
        room = tuning.information_room[self.plan.norm - 1] * weight
        length = tuning.row_length[self.plan.norm - 1] * ratio
        return float(residual * length), float(room * length**2), residual

    def _spread(self, beta: Floats) -> Floats:
        """The predictor of the stand-ins, less its mean."""
        eta = self.regressors.stand_ins @ beta
        eta -= eta.mean()
        # Their columns are independent, so terms that cancel in the rows do not cancel in them.
        known = beta @ self.covariance() @ beta
        return eta * min(1, math.sqrt(2 * abs(known) / (eta.var() + 1e-100)))

    def _noise(self, basis: Floats, share: float) -> float:
        """About the noise that a round with `share` puts on the predictor, in the family's unit."""
        sd = self._bounds(self.start, basis)[0] * unit_sd(self.plan, share)
        information = self.total / self.tuning.whitening / len(basis)
        return sd / information / self.likelihood.family.unit

    def _growth(self, noise: float, residual: float, information: float) -> float:
        """The factor on a score bound that spares `residual`, and brings `noise` to the score.

        Clipping biases the fit. Noise that is well below the sampling error costs little.
        """
        tuning, family, tail = self.tuning, self.likelihood.family, self.sizes.tail
        slight = tuning.slight_noise * math.sqrt(self.sizes.dispersion * information) / noise
        eager = tuning.eager_growth if family.link == "log" and not tail else 1
        growth = min(max(slight, min(slight, 1) * eager, 1), tuning.most_growth[family.bounded])
        if not tail:
            return growth
        # Grow on, to where the squared bias and the noise's variance have the least sum.
        growths = growth * 2 ** (np.arange(24) / 4)
        biases = tail.clipped(growths * residual) ** 2 * information / self.total
        return float(growths[np.argmin(biases + (growths * noise) ** 2)])

    def _ask(self, beta: Floats, basis: Floats, share: float, whole: float) -> Round:
        """One round, with a bound that suits the `whole` share that it will be pooled with."""
        likelihood, eta = self.likelihood, self.regressors.predictor(beta)
        score_bound, information_bound, residual = self._bounds(beta, basis)
        values = self.total * np.linalg.eigvalsh(basis @ self.moments @ basis.T).clip(min=0)
        sd = unit_sd(self.plan, whole)
        growth = self._growth(score_bound * sd, residual, float(values.mean()))
        if tail := self.sizes.tail:
            self.clipped = float(tail.clipped(np.array([growth * residual]))[0])
        # Clipping the information only widens the intervals, as its noise does.
        slight = (
            self.tuning.information_noise
            * float(np.quantile(values, 0.25))
            / sd
            / information_bound
        )
        information_bound *= min(max(slight, self.tuning.least_room), 1.4 * growth)
        self.bound, self.least_bound = growth * score_bound, score_bound
        gain = self.bound / information_bound
        second = times(likelihood.weight(eta), gain)
        u, first = self.coordinates(basis, beta), likelihood.residual(eta)
        score, information, sd = u.sums(self.plan, first, second, self.bound, share)
        return Round(beta, basis, score, information / gain, sd, sd / gain)

    def _learn(self, found: Round) -> Floats:
        """Move the moments toward a round's information, as far as noise does not explain it."""
        total, basis = self.total, found.basis
        expected = total * basis @ self.moments @ basis.T
        surprise = found.information - expected
        noise = found.information_sd**2 / (4 / self.plan.norm)  # Off the diagonal.
        gain = max(1 - noise / (np.mean(surprise**2) + 1e-300), self.tuning.least_gain)
        values, vectors = np.linalg.eigh(expected + gain * surprise)
        information = vectors * values.clip(min=gain * found.information_sd / 2) @ vectors.T
        inverse = np.linalg.inv(basis)
        moments = inverse @ information @ inverse.T
        self.moments = moments / (moments[0, 0] if self.regressors.intercept else total)
        if self.regressors.intercept and self.likelihood.family.bounded:
            # Σw falls as the classes part. In the other families it ends where it starts.
            self.total = min(max(moments[0, 0], total / 2), self.likelihood.total_weight)
        return information

    def _near(self, found: Round, due: bool) -> bool:
        """Whether the round was close enough to the estimate for the main rounds to follow."""
        _, vectors, inverses = self.damped_inverse(found)
        scores, unit = found.score @ vectors, self.likelihood.family.unit
        moves = np.abs(inverses * scores)
        noise = found.score_sd * inverses
        if due:
            return bool(np.all((moves < 3.5 * noise) | (moves < self.tuning.near * unit)))
        return bool(np.all(moves + 2 * noise < self.tuning.near * unit))


def _secant(before: Round, after: Round) -> float:
    """Where the score along the move between two rounds is 0, in lengths of that move.

    It is 1 unless the score at the end of the move stands out from the noise.
    """
    moves = [np.linalg.solve(r.basis.T, after.beta - before.beta) for r in (before, after)]
    start, end = float(before.score @ moves[0]), float(after.score @ moves[1])
    if start <= 0 or abs(end) < 3 * after.score_sd * np.linalg.norm(moves[1]):
        return 1.0
    return max(start / max(start - end, start / 2), 0.2)
