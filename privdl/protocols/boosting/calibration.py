"""The last correction of each score's slope and offset, which clipping and shrinkage bend.

It is also a check on fresh noise: a score that the first noise made up is shrunk away.
"""

from collections.abc import Sequence

import numpy as np

from privdl.core.expressions import Floats
from privdl.protocols.binning import onto_simplex
from privdl.protocols.boosting.outcomes import CellTotals, Outcome
from privdl.protocols.boosting.scores import Scores
from privdl.protocols.boosting.tuning import Schedule
from privdl.queries import Bins, Plan, Scalar


def calibrated(
    plan: Plan, outcome: Outcome, schedule: Schedule, scores: Scores, no_effects: float
) -> Scores:
    """Stretch and shift each score so that, in bins of it, it expects what is found."""
    odds, middles, sds = outcome.log_odds(scores.scalars()), scores.intercept, scores.variances**0.5
    if not outcome.joint:
        return scores.stretched(
            *corrections(plan, outcome, schedule, odds, middles, sds, no_effects)
        )
    # In a softmax, a score moves its class's log-odds by 1/(1 − p), and all share one slope.
    powers, rest = np.exp(middles - middles.max()) + 1e-12, 1 - outcome.means
    middles = np.log(powers / (powers.sum() - powers))
    offsets, slopes = corrections(plan, outcome, schedule, odds, middles, sds / rest, no_effects)
    slope = float(np.average(slopes, weights=outcome.variances))
    shifts = rest * (offsets + (slopes - 1) * middles)
    return scores.stretched(shifts + (1 - slope) * scores.intercept, slope)


def corrections(
    plan: Plan,
    outcome: Outcome,
    schedule: Schedule,
    scores: Sequence[Scalar],
    middles: Floats,
    sds: Floats,
    no_effects: float = 0.0,
) -> Floats:
    """The scores' offsets, and their slopes, for the rest of the plan.

    `no_effects` is the chance, before this query, that no column says anything of the target.
    """
    centres = middles[:, None] + (sds[:, None] + 0.01) * outcome.calibration_grid(plan)
    edges = (centres[:, 1:] + centres[:, :-1]) / 2
    bins = [Bins(score, tuple(line)) for score, line in zip(scores, edges, strict=True)]
    found, prior_sds = outcome.calibration_totals(plan, schedule, bins, centres)
    fits = enumerate(zip(centres, found, strict=True))
    return np.array([_fit(outcome, i, *binned, prior_sds, no_effects) for i, binned in fits]).T


def _fit(
    outcome: Outcome,
    output: int,
    scores: Floats,
    totals: CellTotals,
    prior_sds: tuple[float, float],
    no_effects: float,
) -> tuple[float, float]:
    """One output's offset and slope, by Fisher scoring on bins whose centres are at `scores`."""
    rows, excess, rate = totals.rows[:-1], totals.excess[output, :-1], outcome.means[output]
    mass = onto_simplex(rows / outcome.rows) * outcome.rows
    middle = float(scores @ mass / outcome.rows)
    design = np.column_stack([np.ones(len(scores)), scores - middle])
    # A line is a level at `middle`, and a slope. Its normal prior has the mean and the variance of
    # a mixture: either the score is about right, or it says nothing and the base rate holds.
    right, flat = np.array([middle, 1]), np.array([np.log(rate / (1 - rate)), 0])
    means = right + no_effects * (flat - right)
    variances = (1 - no_effects) * (np.square(prior_sds) + no_effects * (flat - right) ** 2)
    variances += [outcome.base_variances[output] + 0.002, 0.01]
    line = means.copy()
    for _ in range(12):
        expected, slope = outcome.expected(design @ line)
        gap, weight = expected - totals.baseline[output], mass * slope
        trust = weight / (weight + totals.noise[output] + totals.rows_noise * gap**2 + 1e-9)
        information = (design.T * trust * weight) @ design + np.diag(1 / variances)
        gradient = design.T @ (trust * (excess - gap * rows)) - (line - means) / variances
        # Prior counts on the mean, lest noise that hides a rare class drive its rate to 0.
        gradient[0] += outcome.tuning.rate_prior * (1 - 2 * expected @ mass / outcome.rows)
        line += 0.7 * np.linalg.solve(information, gradient)
    stretch = float(np.clip(line[1], 0.02, 3))  # Never reverse the order of the scores.
    return line[0] - stretch * middle, stretch
