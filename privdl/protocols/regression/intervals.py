"""Confidence intervals that cover both the sampling of the rows and the noise.

From the pooled rounds at b, one Newton step δ = H⁻¹g gives the estimate. For a term c′β, with
a = H⁻¹c and E the noise on H, its error is a′(sampling error of g + noise on g + E·δ). The first
has White's sandwich variance (HC0), which needs no right model of the variance. As in Fieller's
interval, the width grows as E makes a′Ha uncertain, and has no bound once that could be near 0.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from privdl.core.expressions import Floats
from privdl.protocols.regression.families import times
from privdl.protocols.regression.likelihoods import unit_sd
from privdl.protocols.regression.scoring import Round, Scoring
from privdl.queries import Constant, Sum
from privdl.queries.guarantee import rows_per_person

_Z = NormalDist().inv_cdf(0.975)
_Z_LAPLACE = math.log(20) / math.sqrt(2)
Line = dict[str, float | None]  # Of the summary. None is no bound.
HIDDEN: Line = {"se": None, "low": None, "high": None, "z": 0.0, "p": 1.0}


@dataclass(frozen=True)
class Inference:
    """Coefficients of z, and more columns of the summary for each."""

    beta: Floats
    lines: list[Line]


def exact_intervals(scoring: Scoring) -> Inference:
    """At the maximum likelihood estimate. `classical_se` trusts the family's own variance."""
    found, likelihood, regressors = scoring.run_exactly(), scoring.likelihood, scoring.regressors
    _, vectors, inverses = scoring.damped_inverse(found)
    eta, share = regressors.predictor(found.beta), scoring.plan.left / 2
    spread = likelihood.score_spread(
        scoring.plan, eta, scoring.coordinates(found.basis, found.beta), share
    )
    dispersion = 1.0
    if likelihood.family.name == "linear":
        squares = Sum((times(*[likelihood.residual(eta)] * 2),), where=likelihood.where)
        freedom = likelihood.rows - np.count_nonzero(inverses)
        dispersion = scoring.plan.ask(squares, share).values[0] / freedom if freedom > 0 else 0.0
    lines = []
    for line in regressors.to_columns:
        contrast = found.basis @ line
        parts = contrast @ vectors
        if not dispersion or np.linalg.norm(parts[inverses == 0]) > 1e-4 * np.linalg.norm(parts):
            lines.append(HIDDEN | {"classical_se": None})
            continue
        a, estimate = vectors @ (inverses * parts), float(line @ found.beta)
        se, classical = math.sqrt(abs(a @ spread @ a)), math.sqrt(dispersion * a @ contrast)
        lines.append(_line(estimate, se, _Z * se, _Z * se) | {"classical_se": classical})
    return Inference(found.beta, lines)


def noisy_intervals(scoring: Scoring) -> Inference:
    """Fit with all that is left of the plan."""
    plan, tuning, likelihood = scoring.plan, scoring.tuning, scoring.likelihood
    sandwich_share = tuning.sandwich * _sandwich_pays(scoring)
    *pilots, found = scoring.run(sandwich_share)
    final = _Step(scoring, found)
    if sandwich_share:
        squares = times(*[likelihood.residual(scoring.regressors.predictor(final.beta))] * 2)
        typical = scoring.sizes.dispersion * abs(np.trace(found.information)) / len(found.basis)
        slight = tuning.model_error / 4 * typical / unit_sd(plan, plan.left)
        bound = min(max(scoring.least_bound**2, slight), scoring.bound**2)
        u = scoring.coordinates(found.basis, found.beta)
        _, spread, final.spread_sd = u.sums(plan, Constant(0), squares, bound, plan.left)
        final.spread = likelihood.profiled_spread(spread, found.information, final.lost)
    return _inference(final, pilots)


def _inference(final: "_Step", pilots: list[Round]) -> Inference:
    scoring = final.scoring
    lines = []
    for term, estimate in enumerate((scoring.regressors.to_columns @ final.beta).tolist()):
        se, low, high = final.interval(term)
        if math.isinf(se):
            # A term that ran off until the noise hid it keeps the limit that it last had.
            intervals = (_Step(scoring, pilot).interval(term) for pilot in reversed(pilots))
            _, low, high = next((i for i in intervals if i[0] < math.inf), (se, low, high))
            sure = (high == math.inf and 0 < low < estimate) or (
                low == -math.inf and estimate < high < 0
            )
            low, high = (low, high) if sure else (-math.inf, math.inf)
        se = math.inf if math.isinf(low) and math.isinf(high) else se
        lines.append(_line(estimate, se, estimate - low, high - estimate))
    return Inference(final.beta, lines)


class _Step:
    """The Newton step from one round, and the interval that it gives each term."""

    def __init__(self, scoring: Scoring, found: Round) -> None:
        assert found.lost is not None
        self.scoring, self.found, self.lost = scoring, found, found.lost
        values, self.vectors = np.linalg.eigh(found.information)
        tuning, sd = scoring.tuning, found.information_sd
        # No eigenvalue can truly be far above `most`.
        most = 2.5 * scoring.likelihood.total_weight / tuning.whitening / len(values)
        self.values = values.clip(max=most if most < 3 * sd else np.inf).clip(min=tuning.floor * sd)
        self.step = found.score @ self.vectors / self.values
        self.taken = scoring.capped(self.values, self.step / (1 + (2 * sd / self.values) ** 6))
        # The squared distance to the truth. Where noise makes the step, that is about one unit.
        noise = (found.score_sd / self.values) ** 2
        unseen = np.minimum(noise, scoring.likelihood.family.unit**2)
        self.distance = float(
            np.sum(np.maximum(self.step**2 - 2 * noise, np.minimum(self.step**2, unseen)))
        )
        self.beta = found.beta + self.vectors @ self.taken @ found.basis
        self.biases = self._biases()
        # How far each regressor moves, as the predictor rises by one standard deviation.
        with_predictor = scoring.covariance() @ self.beta
        self.lean = with_predictor / math.sqrt(abs(with_predictor @ self.beta) + 1e-100)
        self.stretch = self._stretch() if scoring.likelihood.family.bounded else 0.0
        self.spread, self.spread_sd = np.zeros_like(found.basis), math.inf  # Σ r²·u·u′.

    def interval(self, term: int) -> tuple[float, float, float]:
        """The standard error, and the two limits."""
        scoring, found, tuning = self.scoring, self.found, self.scoring.tuning
        norm = scoring.plan.norm
        line = scoring.regressors.to_columns[term]
        contrast = found.basis @ line @ self.vectors
        scaled = contrast / self.values
        a, length, precision = self.vectors @ scaled, scaled @ scaled, scaled @ contrast
        relative = (
            tuning.fieller * found.information_sd * max(length / precision, self._least(term))
        )
        if relative >= tuning.hidden:
            return math.inf, -math.inf, math.inf
        assumed = scoring.sizes.dispersion * precision
        trust = 1 / (1 + (self.spread_sd * length / (tuning.model_error * assumed)) ** 2)
        sampling = assumed + trust * (max(a @ self.spread @ a, assumed / 2) - assumed)
        sampling *= rows_per_person(grant for _, grant in scoring.plan.members)
        noise = found.score_sd**2 * length
        noise += found.score_sd**2 * float(np.sum((a @ self.biases) ** 2))
        noise += self._tail_bias(a, precision) ** 2
        noise += found.information_sd**2 * length * self.distance * norm / 4
        noise += a @ self.lost.score_variance @ a + (contrast @ (self.step - self.taken)) ** 2
        noise += (tuning.step_error[norm - 1] * contrast @ self.taken) ** 2
        estimate = float(line @ self.beta)
        noise += (scoring.likelihood.relative_error * estimate) ** 2
        se = math.sqrt((sampling + noise) / (1 - relative**2))
        # The quantile runs from the normal's to Laplace's as one draw makes up the variance.
        one_draw = np.sum((a * found.score_sd / se) ** 4) / found.draws * (norm == 1)
        z = _Z + (_Z_LAPLACE - _Z) * math.sqrt(one_draw)
        outward = math.copysign(1, estimate)
        noisy = z * se * math.sqrt(noise / (sampling + noise))
        onward = outward * (contrast @ self.taken) + noisy
        # Where the information is itself in doubt, it may fade on either side.
        span = self._span(term, length)
        doubt = min(max(3 * (relative - tuning.doubtful[norm - 1]), 0), 1)
        distant = math.tanh(abs(estimate) * span / 2)
        bend = _beyond(onward, span * max(distant, doubt))
        near, far = z * se + _beyond(noisy, span * doubt * (1 - distant**2)), z * se + bend
        far += abs(estimate) * self.stretch if estimate else 0
        below, above = (near, far) if outward > 0 else (far, near)
        if fade := self._level_fade(term):
            side = z * se + _beyond(noisy, abs(fade))
            below, above = (max(below, side), above) if fade < 0 else (below, max(above, side))
        return se, estimate - below, estimate + above

    def _tail_bias(self, a: Floats, precision: float) -> float:
        """The likely bias of a′g from what clipping took: that, times a′u at the clipped rows.

        Those lie about the mean row, and mostly where the predictor is high.
        """
        scoring, line = self.scoring, a @ self.found.basis
        along, across = scoring.tuning.tail_lean
        return scoring.clipped * math.hypot(
            line @ scoring.moments[0],
            along * line @ self.lean,
            across * math.sqrt(precision / scoring.total),
        )

    def _level_fade(self, term: int) -> float:
        """The rate at which a rare level's information fades as its coefficient rises.

        It is negative if that fades as the coefficient falls. Either way the outcome gets rarer.
        """
        regressors, family = self.scoring.regressors, self.scoring.likelihood.family
        if regressors.numeric[term] or family.name == "linear":
            return 0.0
        share = float(self.scoring.moments[0, term].clip(0, 1)) if regressors.intercept else 0.0
        eta = regressors.stand_ins.mean(axis=0) @ self.beta + self.beta[term]
        rate = math.tanh(eta / 2) if family.bounded else -1.0
        return (
            rate
            * max(1 - 10 * share, 0)
            * self.scoring.tuning.rare_fade[self.scoring.plan.norm - 1]
        )

    def _least(self, term: int) -> float:
        """The least inverse information that a number's own spread allows. Noise can feign more."""
        regressors = self.scoring.regressors
        if not regressors.numeric[term]:
            return 0.0
        own = self.found.basis[:, term]
        variance = 2 * regressors.least_variance[term]
        return float(1 / (self.scoring.total * variance * (own @ own)))

    def _biases(self) -> Floats:
        """The directions in which clipping is likely to move the score, in units of its noise.

        They are those of the rows that it cuts. Some lie far out in a long-tailed regressor, and
        their residuals are large if the fit foresees much there.
        """
        scoring, basis, tuning = self.scoring, self.found.basis, self.scoring.tuning
        regressors, family = scoring.regressors, scoring.likelihood.family
        reach = regressors.reach(scoring.moments, tuning)
        # Noise hides a thin tail, so any range that leaves room for one gets some allowance.
        room = np.abs(regressors.ends).max(axis=0) / (reach + 1e-100)
        unseen = tuning.unseen_bias * (np.log2(room.clip(min=2) / 2) / 4).clip(max=1)
        longness = np.maximum((4 * (regressors.tails - 1)).clip(0, 1), unseen) * regressors.numeric
        axes = basis / np.linalg.norm(basis, axis=0) * longness
        foreseen = (self.beta * reach / family.unit).clip(-2, 2)
        kind = family.link != "log"
        together = axes @ foreseen * tuning.joint_bias[kind]
        return np.column_stack([axes * tuning.tail_bias[kind], together])

    def _span(self, term: int, length: float) -> float:
        """The change in the predictor for a unit change in a term. 0 if nothing then fades."""
        regressors = self.scoring.regressors
        if self.scoring.likelihood.family.name == "linear":
            return 0.0
        if regressors.numeric[term]:
            return float(regressors.stand_ins[:, term].std() * regressors.scales[term])
        if regressors.intercept and not term:  # Less than 1, where it is mostly extrapolation.
            centred = self.found.basis[:, 0] @ self.vectors / self.values
            return min(1, math.sqrt(centred @ centred / length))
        return 1.0

    def _stretch(self) -> float:
        """`_beyond` for all the coefficients together, as a part of each.

        Where the classes are far apart, stretching the predictor hardly changes the score.
        """
        found, total = self.found, self.scoring.total
        slopes = np.linalg.solve(found.basis.T, found.beta)
        slopes[0] *= not self.scoring.regressors.intercept
        information = max(slopes @ self.vectors * self.values @ (slopes @ self.vectors), 1e-100)
        onward = found.score @ slopes + _Z * found.score_sd * np.linalg.norm(slopes)
        return _beyond(float(onward / information), min(0.9 * information / total, 3))


def _beyond(onward: float, rate: float) -> float:
    """How much farther than `onward` a change in the score can lead, if the information fades.

    Where it fades as exp(−rate·t), the score changes by (1 − exp(−rate·t)) / rate in place of t,
    and never by 1 / rate. That is separation, and the interval then has no bound on that side.
    """
    fading = rate * onward
    if not 0 < fading < 1:
        return math.inf if fading >= 1 else 0.0
    return -math.log1p(-fading) / rate - onward


def _sandwich_pays(scoring: Scoring) -> bool:
    """Whether the score's variance could be measured better than the family's model gives it."""
    size, norm = scoring.regressors.size, scoring.plan.norm
    noise = unit_sd(scoring.plan, scoring.tuning.sandwich) * size ** (2 - norm)
    residual = 1 if scoring.likelihood.family.bounded else 4
    typical = scoring.likelihood.total_weight / scoring.tuning.whitening / size
    return noise * residual < scoring.tuning.sandwich_noise * typical


def _line(estimate: float, se: float, below: float, above: float) -> Line:
    line: Line = {"se": se, "low": estimate - below, "high": estimate + above}
    # Scaled so that p < 0.05 just where the interval leaves out 0.
    width = below if estimate > 0 else above
    z = abs(estimate) / width * _Z if width else math.inf if estimate else 0.0
    line |= {"z": estimate / se if se else None, "p": math.erfc(z / math.sqrt(2))}
    return {
        key: float(v) if v is not None and math.isfinite(v) else None for key, v in line.items()
    }
