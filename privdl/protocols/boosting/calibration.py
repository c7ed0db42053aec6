"""The last correction of each score's slope and offset, which clipping and shrinkage bend."""

import numpy as np

from privdl.protocols.binning import onto_simplex
from privdl.protocols.boosting.outcomes import Outcome, Tally
from privdl.protocols.boosting.tuning import TUNING, Schedule
from privdl.queries import Bins, Scalar
from privdl.queries.expressions import Floats


def score_bins(score: Scalar, mean: float, sd: float, schedule: Schedule) -> tuple[Bins, Floats]:
    """Equal bins of a score with about this mean and sd, and the bins' centres."""
    count = int(np.clip(10 * schedule.signal**0.35, 6, 60))
    reach = min(2.5 + schedule.signal**0.3, 6) * (sd + 0.01)
    centres = mean + np.linspace(-reach, reach, count)
    return Bins(score, tuple((centres[1:] + centres[:-1]) / 2)), centres


def calibrate(outcome: Outcome, output: int, scores: Floats, tally: Tally) -> tuple[float, float]:
    """The offset and the slope that best fit the tally of bins with these `scores`.

    It is Fisher scoring, with a prior that leaves the score as it is when the noise is large.
    """
    mean, rows, excess = outcome.means[output], tally.rows[:-1], tally.excess[output, :-1]
    mass = onto_simplex(rows / outcome.rows) * outcome.rows
    middle = scores @ mass / outcome.rows
    design = np.column_stack([np.ones(len(scores)), scores - middle])
    change, prior = np.zeros(2), np.diag(1 / np.square(TUNING.miscalibration))
    for _ in range(12):
        expected, slope = outcome.expected(scores + design @ change)
        residual = excess - (expected - mean) * rows
        weight = mass * slope
        noise = tally.noise[output] + tally.rows_noise * (expected - mean) ** 2
        trust = weight / (weight + noise + 1e-9)
        information = (design.T * trust * weight) @ design + prior
        change += 0.7 * np.linalg.solve(information, design.T @ (trust * residual) - prior @ change)
    stretch = float(np.clip(change[1], -0.7, 2))  # Never reverse the order of the scores.
    return float(change[0] - stretch * middle), 1 + stretch
