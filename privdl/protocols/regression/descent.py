"""Fitting a model for prediction, from noisy gradients alone.

Fisher scoring asks for terms² numbers a round, which heavy noise or a wide table would drown. Here
the curvature is that of independent columns, corrected by secants. Through it, every gradient so
far says where the minimum is. The next point is the posterior mean given them all, under a normal
prior centred on the constant model. The answers also set that prior's variance, so a fit whose
gradients are only noise stays near the constant.
"""

import math
from dataclasses import dataclass

import numpy as np

from privdl.core.expressions import Floats
from privdl.protocols.regression.curvature import Curvature
from privdl.protocols.regression.families import ETA, times
from privdl.protocols.regression.problem import Problem
from privdl.queries import Apply, Bins, Clip, Constant, Lookup, Plan, Scalar, Sum

_LENGTHS = 2 ** (np.arange(-12, 41) / 8)  # Edges of bins of ‖z‖, over its typical value.
_WIDEST = 12.0  # The most that a bound spares: in typical rows, and in the outcome's spread.


@dataclass(frozen=True)
class NoisyFit:
    """Coefficients, and the variance that the noise gave to eta, averaged over rows."""

    beta: Floats
    noise: float = 0.0


@dataclass(frozen=True)
class _Gradient:
    beta: Floats
    mean: Floats
    variance: float


class _BoundedScore:
    """The weighted and clipped score that suits a problem and a share, and the steps it affords.

    A row's weight depends on its features alone, and fits it in the bound whatever its outcome.
    Unlike clipping the whole row, that keeps the score's mean at 0 under the model (Mallows'
    weights). The weights go to 1 as the noise fades.
    """

    def __init__(self, plan: Plan, problem: Problem, beta: Floats, share: float, peers: int):
        design, tuning, family = problem.design, problem.design.tuning, problem.family
        self.problem, typical = problem, design.typical_length(plan.norm)
        noise = 20 * math.sqrt(design.size) * design.sd(plan, typical, share)
        signal = min(max(problem.rows / noise, 0.01), 1e9) if noise else 1e9
        self.signal = signal * math.sqrt(peers)
        least = 2 if family.link == "log" else 1  # Counts are skewed, so a tight clip biases them.
        self.reach = min(max(tuning.reach * self.signal**0.25, least), _WIDEST)
        room = min(tuning.row_bound[family.bounded] * max(self.signal, 1) ** 0.22, _WIDEST)
        # Where noise hardly matters, the plain bound of 1 spares the sites a second predictor.
        self.flat = family.bounded and noise < math.sqrt(problem.rows)
        envelope = family.at(family.envelope(ETA, self.reach), problem.etas(beta)).mean()
        self.allowance = room * (1.0 if self.flat else float(envelope))  # A typical row's score.
        self.bound = self.allowance * typical
        wide = len(design.schema.features) > tuning.wide
        self.costly = wide or problem.rows > tuning.long  # Then passes are worth saving.
        # A wide table's rows are all about as long, and a long table's bound spares nearly all.
        self.allowances: Scalar = Constant(self.allowance)
        if not self.costly:
            # A site keeps a row's bin from step to step, so the lengths are worked out once.
            edges = (typical * _LENGTHS).tolist()
            allowed = (*(self.bound / edge for edge in edges), self.bound / edges[-1], 0.0)
            self.allowances = Lookup(Bins(design.length(plan.norm), tuple(edges)), allowed)
        most = tuning.most_steps * (4 if noise < math.sqrt(problem.rows) / 5 else 1)
        # A rare class has as much noise on its score as a common one, and less information.
        rarity = min(5 * problem.slope(problem.start), 1) if family.bounded else 1
        few = min(design.size / 32, 1) ** (1 - plan.norm / 2.5)  # Few terms need few secants.
        steps = round(tuning.steps[plan.norm - 1] * (self.signal * rarity * few) ** 0.45)
        self.steps = min(max(steps, 2), most // 3 + 1 if wide else most)

    def query(self, beta: Floats) -> Sum:
        problem = self.problem
        eta = problem.design.predictor(beta)
        score = problem.family.clipped(problem.outcome, eta, self.reach)
        weighted = times(score, self._weight(eta, self.allowances))
        return problem.design.sum([weighted], self.bound, problem.where)

    def slope(self, beta: Floats) -> float:
        """How fast the mean of the weighted score is expected to fall as eta rises."""
        family = self.problem.family
        slope = times(self._weight(ETA, Constant(self.allowance)), family.slope(ETA))
        return float(family.at(slope, self.problem.etas(beta)).mean()) + 1e-150

    def _weight(self, eta: Scalar, allowance: Scalar) -> Scalar:
        if self.flat:
            return Clip(allowance, 0, 1)
        envelope = self.problem.family.envelope(eta, self.reach)
        return Clip(times(allowance, Apply("reciprocal", envelope)), 0, 1)


def descend(
    plan: Plan,
    problem: Problem,
    start: Floats,
    share: float,
    steps: int | None = None,
    peers: int = 1,
) -> NoisyFit:
    """Spend `share` on gradients, shrinking toward `start` as far as their noise calls for.

    A fit that will be averaged with those of `peers` sites shrinks and clips less: the average
    removes noise, and keeps bias. Only its last move is so bold. Under a link that is not linear,
    a gradient taken at a point that is mostly noise would inflate the coefficients.
    """
    design, family, tuning = problem.design, problem.family, problem.design.tuning
    level_share = tuning.level * share * (design.intercept and not family.bounded)
    level_share /= math.sqrt(peers)  # The average of the sites' intercepts is as precise.
    score = _BoundedScore(plan, problem, start, share - level_share, peers)
    # Later gradients are nearer the minimum, and so are worth more. Shares go from the end.
    growth = np.arange(count := steps or score.steps, 0, -1) ** tuning.ramp[plan.norm - 1]
    parts = ((share - level_share) * growth / growth.sum()).tolist()
    curvature = design.moments.ridged(tuning.ridge)  # Over the mean slope.
    beta, prior, noise, calm, recent = start, problem.prior, 0.0, 0, 0.0
    gradients: list[_Gradient] = []
    while parts:
        total, sd = design.ask(plan, score.query(beta), parts.pop())
        gradients.append(_Gradient(beta, total[0] / problem.rows, (sd / problem.rows) ** 2))
        slope = score.slope(beta)
        if len(gradients) > 1:
            curvature = _learn(curvature, slope, *gradients[-2:])
        pull, variance = _combine(gradients, curvature, slope, start, tuning.distrust)
        counted = peers**tuning.peers_on_the_way if parts and family.name != "linear" else peers
        shift, prior, noise = _posterior(problem, curvature, pull, variance, prior, counted)
        size = design.rms(move := start + shift - beta)
        if not parts:  # What must not go too far is the move that is left after averaging.
            averaged = tuning.averaged * noise * (1 - 1 / peers)
            size = math.sqrt(max(size**2 - averaged, size**2 / peers))
        # Secants from noise can flatten the curvature, so moves may grow only gradually.
        cut = max(_overreach(problem, beta, size, count), size / (2 * recent) if recent else 1)
        beta, recent = beta + move / cut, max(size / cut, recent / 2)
        small = tuning.settled * family.unit
        small = small if score.costly else min(small, 3 * math.sqrt(noise / peers))
        calm = calm + 1 if size < small else 0
        # Only noise moves the fit now, and few large shares have the least of that.
        if calm == 2 and len(parts) > 1:
            parts = [math.fsum(parts) * part for part in ([1] if score.costly else [0.7, 0.3])]
    if level_share:
        beta = beta + design.constant(_level(plan, problem, beta, score.reach, level_share, peers))
    return NoisyFit(beta, noise)


def _overreach(problem: Problem, beta: Floats, size: float, steps: int) -> float:
    """What to divide a move by, if it would change eta by `size` were the columns independent."""
    family, tuning = problem.family, problem.design.tuning
    # With few steps, a move that goes too far cannot be undone.
    longest = min(tuning.longest_move[family.bounded], steps / 2) * family.unit
    ratio = max(size / max(longest, problem.design.rms(beta - problem.start) / 2), 1)
    # A number cannot be more than wholly explained. If k columns each seem to explain it, they
    # repeat one another, and the move is k times too long.
    return ratio if family.bounded else ratio**2


def _learn(curvature: Curvature, slope: float, before: _Gradient, after: _Gradient) -> Curvature:
    """A secant update that keeps only the part of the surprise that noise does not explain."""
    move = after.beta - before.beta
    foreseen = curvature.times(move)
    surprise = (before.mean - after.mean) / slope - foreseen
    noise = (len(move) + 2 * math.sqrt(len(move))) * (before.variance + after.variance) / slope**2
    believed = max(0.0, 1 - noise / (float(surprise @ surprise) + 1e-300))
    return curvature.secant(move, foreseen + believed * surprise) if believed else curvature


def _combine(
    gradients: list[_Gradient], curvature: Curvature, slope: float, start: Floats, distrust: float
) -> tuple[Floats, float]:
    """The gradient at `start` that they imply, over `slope`, and the variance of its noise."""
    points = curvature.times(np.array([g.beta - start for g in gradients])) * slope
    variances = np.array([g.variance for g in gradients])
    errors = variances + distrust**2 * ((points - points[-1]) ** 2).mean(axis=1) + 1e-300
    weights = errors.min() / errors
    weights /= weights.sum() * slope
    return weights @ (points + [g.mean for g in gradients]), float(weights**2 @ variances)


def _posterior(
    problem: Problem,
    curvature: Curvature,
    pull: Floats,
    variance: float,
    prior: float,
    peers: float,
) -> tuple[Floats, float, float]:
    """The mean of b given pull = curvature·b + noise, a better prior variance, and eta's noise."""
    ridge = variance / prior / peers
    shift = curvature.solve(pull, math.sqrt(ridge) + 1e-7)
    # MacKay's update, with the curvature's diagonal standing for its eigenvalues.
    values = problem.design.variances + problem.design.tuning.ridge
    gains = values / (values**2 + ridge)
    seen = float(shift @ shift) - variance * float(gains @ gains) * (1 - 1 / peers)
    prior = (max(seen, 0) + problem.prior / 2) / (float(gains @ values) + 0.5)
    return shift, prior, variance * float(gains**2 @ problem.design.variances)


def _level(
    plan: Plan, problem: Problem, beta: Floats, reach: float, share: float, peers: int
) -> float:
    """Clipping a skewed outcome at `reach` shifts the intercept. This is the step back.

    It weighs three estimates by their precision: no step, the step that makes the mean prediction
    the surveyed mean, and that from the total of a score which is clipped much farther out.
    """
    family, tuning, etas = problem.family, problem.design.tuning, problem.etas(beta)
    eta, wide = problem.design.predictor(beta), tuning.level_reach * reach
    bound = float(family.at(family.envelope(ETA, wide), etas).mean())

    def weight(eta: Scalar) -> Scalar:
        return Clip(times(bound, Apply("reciprocal", family.envelope(eta, wide))), 0, 1)

    score = times(family.clipped(problem.outcome, eta, wide), weight(eta))
    answer = plan.ask(Sum((score,), bound=bound, where=problem.where), share)
    slope = problem.rows * family.at(times(family.slope(ETA), weight(ETA)), etas).mean() + 1e-150
    gap = family.at(family.score(Constant(family.centre), ETA), etas).mean() / problem.slope(beta)
    steps = np.array([0, gap, answer.values[0] / slope]) / family.unit
    noise = answer.sd / slope / family.unit / math.sqrt(peers) + 1e-12
    errors = np.array([tuning.clipping_bias / reach**2.5, tuning.target_noise, noise])
    step = float(np.clip(np.average(steps, weights=errors**-2), -0.5, 1))
    return math.log1p(step) if family.link == "log" else step * family.unit
