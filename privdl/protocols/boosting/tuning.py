"""Boosting's constants, and the schedule that they give for a plan.

`benchmarks/ablate.py` measures what each constant is worth, and can search for better ones.
"""

import math
from dataclasses import dataclass

import numpy as np

from privdl.protocols.binning import LOCATING, Locating
from privdl.protocols.survey import signal
from privdl.queries import Counts, Plan

# One value for noise that falls as 1/share (Laplace), and one for 1/√share (Gaussian, local).
ByNoise = tuple[float, float]

MOST_SCORE_BINS = 60


@dataclass(frozen=True)
class BoostingTuning:
    """Shares are of the whole plan, and parts are of what a stage has."""

    # The target.
    count_shares: tuple[float, ...] = (0.018, 0.043, 0.11)  # Each is taken only if need be:
    count_precision: float = 3.6  # if the rows are fewer than so many sds of noise,
    recount_above: ByNoise = (0.18, 0.44)  # or if the classes' `need` is above this.
    target_share: float = 0.062  # At least, to locate a numeric target,
    target_precision: float = 19  # and enough for this many rows for each sd of noise.
    target_tail: float = 3.0  # The rows left out at each end of its window, in sds of noise.
    moments_share: float = 0.035  # At least, for its mean and sd,
    moments_precision: float = 40  # and enough for this many rows for each sd of noise.
    window: float = 0.66  # The survey clips a numeric target's output here, which is 1.3 sds.

    # The base rate's `need` is the share at which its noise adds this fraction to the loss,
    base_loss: float = 0.007
    count_caution: float = 0.5  # if each class has this many sds of noise fewer rows than it seems,
    least_count: float = 0.4  # but at least this many.
    constant_above: ByNoise = (0.43, 1.2)  # Beyond this need, only the base rate is learned.

    # The calibration's share is the sum of the next three.
    least_calibration: float = 0.027
    calibration: ByNoise = (3.6, 0.27)  # Times the need, or for Laplace noise its square.
    checking: ByNoise = (1.6, 1.4)  # Times the need and the chance that no column has an effect,
    no_effects: float = 1.2  # whose prior odds are these.
    miscalibration: tuple[float, float] = (0.2, 0.19)  # The prior sds of the offset and the slope,
    number_miscalibration: tuple[float, float] = (0.04, 0.16)  # and those for a numeric target.
    rate_prior: float = 0.7  # Both parameters of a beta prior on each class's rate.
    score_bins: float = 3.1  # Where the noise on a count is as large as n·p·(1 − p).

    # The survey. Parts, bins and rounds are those at signal 1.
    locate_share: ByNoise = (0.05, 0.038)  # At most twice this.
    locating: Locating = LOCATING
    survey_part: ByNoise = (0.6, 0.27)
    survey_growth: float = 0.35  # The part goes as this power of 1/signal below 1,
    survey_fade: ByNoise = (0.21, 0.23)  # and as this one above.
    most_survey: float = 0.77
    # The rounds can learn a number's trend unaided, but not a category's pattern. So the survey's
    # part is less by this fraction if all the columns are numeric.
    survey_numeric: float = 0.2
    # A row counts once in the survey, but shares its bound among the outputs in a round. So the
    # odds of the survey's part grow as this power of the number of outputs.
    survey_outputs: ByNoise = (0.5, 0.0)
    wide_part: float = 0.8  # The survey's, for columns of more than `widest` cells,
    widest: int = 200  # which get one direction for each output, and join no pair.
    bins: ByNoise = (15.0, 23.0)
    bins_power: ByNoise = (0.37, 0.29)  # Of the signal, above 1,
    bins_fade: float = 0.44  # and below.
    most_bins: int = 80

    # The prior on one column's effect.
    trend: float = 0.47  # The variance of a numeric column's slope,
    wander: float = 0.15  # of its departure from a line,
    spike: float = 0.0099  # and of each bin's departure from its neighbours.
    scales: tuple[float, ...] = (0.002, 0.06, 0.3, 0.8, 2, 12)  # One of these scales the whole.
    prior_counts: tuple[float, ...] = (0.2, 0.75, 1.1, 1.1, 0.6, 0.07)  # Columns of each scale.
    # What is left to learn is this mix of the squared posterior mean, the posterior covariance
    # and the prior covariance. The last grows as a power of the signal: a clear survey seems to
    # leave nothing, yet other columns may hide a part of an effect.
    moment: tuple[float, float, float] = (0.6, 0.85, 0.03)
    moment_power: ByNoise = (0.22, 0.34)

    # The rounds.
    rounds: ByNoise = (1.55, 8.0)  # Where the signal and the score's variance are 1.
    rounds_power: float = 0.16  # Of that variance.
    most_rounds: int = 14
    clip: ByNoise = (0.93, 0.84)  # A row's bound, in units of a typical residual.
    number_clip: float = 0.68  # A numeric target's typical residual, in sds of the target.
    rare: float = 0.98  # The least that a typical residual is taken to be, as a class gets rare.
    boldest_start: float = 2.5  # The most that the first score's sd may be, at signal 1.
    intercept: float = 0.63  # Its size in a query, beside the strongest direction's.
    step: ByNoise = (0.95, 0.88)  # It is divided by the columns' overlap,
    step_power: float = 0.47  # to this power.
    start_hessian: float = 1.0  # Along the start, for each unit of that overlap.
    longest_step: float = 1.4  # In log-odds.
    hessian: float = 0.55  # As a part of that of the constant model,
    flatten: float = 0.57  # and how it falls with the variance of the score.
    number_hessian: float = 0.63
    ridge: ByNoise = (0.7, 0.7)
    secant: float = 4.0  # A gradient is clear once its square is so many times its noise's.
    recency: float = 1.6  # Round t has weight t^(recency − 1) in the average, up to signal 1.
    recency_power: float = 0.2  # Then recency grows as this power of the signal.
    most_joint: int = 6  # Classes in one softmax. More are each fitted against the rest.

    # Pairs.
    pair_signal: ByNoise = (40.0, 1.2)  # The least signal at which they are looked for.
    first_part: ByNoise = (0.49, 0.4)  # The rounds' part before the search,
    first_rounds: float = 0.7  # in this part of their number,
    last_part: float = 0.083  # and their least part after it.
    pair_columns: int = 9  # The strongest columns, among which pairs are sought.
    most_pairs: int = 10
    rank_weight: float = 0.92  # Of a cell's rank, beside its effect, in grouping a column's cells.
    residual_share: float = 0.005  # To measure the size of the residuals.
    pair_clip: float = 1.0  # In their sds, for classes,
    number_pair_clip: float = 2.2  # and for a number.
    price: ByNoise = (4.8, 4.9)  # A step must gain this many times what more rounds would.
    screens: ByNoise = (2, 3)  # At most.
    screen_part: ByNoise = (0.13, 0.19)  # Each one's, up to signal 3,
    screen_fade: float = 0.18  # and then falling as this power of the signal.
    screen_keep: float = 0.4  # The part of the pairs that the next one looks at.
    screen_groups: int = 8
    depth: float = 1.9  # A column's directions, where noise and sampling error are equal.
    depth_decay: float = 0.52  # The prior variance of each direction after a column's first.
    strength_power: float = 0.5  # A pair's prior variance is this power of its two effects' sds.
    pair_scales: tuple[float, ...] = (9.6e-06, 0.0027, 0.021, 0.078)
    pair_counts: tuple[float, ...] = (6, 2, 1, 0.3)  # Prior counts of the pairs of each scale.
    screen_step: float = 1.3  # A screen's step is this over the pairs' overlap, or less.
    table_above: float = 3.0  # The z-score of later directions that earns a pair a whole table.
    tables: int = 8  # At most.
    table_part: ByNoise = (0.25, 0.1)  # For the first fit of each.
    table_cells: float = 0.28  # For each sd of noise in n times the residuals' sd.
    hessian_part: float = 0.4  # Of a row's bound.


BOOSTING = BoostingTuning()


@dataclass(frozen=True)
class Schedule:
    """How a fit spends its plan, from the noise and a noisy row count alone."""

    tuning: BoostingTuning
    signal: float  # The rows for every 100 sd of noise on a whole-plan histogram of all columns.
    kind: int  # Which value of a `ByNoise` applies.
    count_sd: float  # Of one count that takes the whole plan.

    @classmethod
    def of(cls, plan: Plan, rows: float, tuning: BoostingTuning) -> "Schedule":
        sd = plan.sd(Counts(), 1.0)
        kind = 0 if plan.sd(Counts(), 0.25) > 3 * sd else 1
        return cls(tuning, float(np.clip(signal(plan, rows) / 100, 0.15, 1e4)), kind, sd)

    def share_for(self, sd: float) -> float:
        """The share at which one count has noise of this sd."""
        return (self.count_sd / sd) ** (1 + self.kind)

    def calibration_share(self, need: float, no_effects: float) -> float:
        tuning, kind = self.tuning, self.kind
        base_rate = tuning.calibration[kind] * need ** (2 - kind)
        return tuning.least_calibration + base_rate + tuning.checking[kind] * no_effects * need

    def survey_part(self, outputs: int, numeric: float) -> float:
        """For so many outputs, and with this fraction of the columns numeric."""
        power = self.tuning.survey_fade[self.kind] if self.signal > 1 else self.tuning.survey_growth
        fade = self.signal**-power
        part = min(self.tuning.most_survey, self.tuning.survey_part[self.kind] * fade)
        part *= 1 - self.tuning.survey_numeric * numeric
        return part / (part + (1 - part) / outputs ** self.tuning.survey_outputs[self.kind])

    @property
    def bins(self) -> int:
        power = self.tuning.bins_power[self.kind] if self.signal > 1 else self.tuning.bins_fade
        bins = int(self.tuning.bins[self.kind] * self.signal**power)
        return min(max(bins, 3), self.tuning.most_bins)

    def rounds(self, explained: float) -> int:
        """For a score of this variance."""
        strength = self.signal ** (1 / 3) * (explained + 0.1) ** self.tuning.rounds_power
        rounds = round(self.tuning.rounds[self.kind] * strength)
        return min(max(rounds, 1), self.tuning.most_rounds)

    @property
    def recency(self) -> float:
        return self.tuning.recency * max(self.signal, 1) ** self.tuning.recency_power

    @property
    def clip(self) -> float:
        """Clipping fades out with the noise."""
        return self.tuning.clip[self.kind] * self.signal**0.1 * math.sqrt(1 + self.signal / 40)
