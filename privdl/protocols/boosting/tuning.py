"""The additive learner's constants, and the schedule that they give for a plan."""

import math
from dataclasses import dataclass

import numpy as np

from privdl.queries import Counts, Cross, Plan


@dataclass(frozen=True)
class Tuning:
    """A pair is for noise that falls as 1/share (Laplace), and as 1/√share (Gaussian, local)."""

    count_share: float = 0.012
    locate_share: tuple[float, float] = (0.08, 0.06)  # At most.
    target_share: float = 0.12  # At most, to locate a numeric target,
    moments_share: float = 0.03  # and then for its mean and spread.
    wide_share: float = 0.8  # The survey's, for columns of more than `widest` cells.
    calibrate_share: float = 0.02
    # These are the values at signal 1.
    survey_share: tuple[float, float] = (0.5, 0.24)
    rounds: tuple[float, float] = (1.6, 8)
    bins: tuple[float, float] = (18, 24)
    clip: float = 0.92  # A row's bound, in units of a typical residual.
    rare: float = 0.8  # The least that a typical residual is taken to be, as a class gets rare.
    window: float = 0.8  # The survey clips a numeric target's output here, which is 1.6 sds.
    most_rounds: int = 14
    most_bins: int = 80

    # The prior on one column's effect.
    trend: float = 0.6  # The variance of a numeric column's slope,
    wander: float = 0.1  # of its departure from a line,
    spike: float = 0.02  # and of each bin's departure from its neighbours.
    scales: tuple[float, ...] = (
        0.002,
        0.06,
        0.3,
        0.8,
        2,
        12,
    )  # The whole is scaled by one of these.
    imagined: tuple[float, ...] = (
        0.2,
        0.7,
        1.1,
        1.1,
        0.6,
        0.07,
    )  # Columns of each scale, a priori.
    hidden: float = 0.25  # The most mass that is spread over cells in case noise hides it.
    moment: tuple[float, float, float] = (0.8, 0.7, 0.03)  # Of the guess, its doubt and the prior.
    widest: int = 200  # Cells in a column, beyond which it gets one direction for each output.

    # The rounds.
    intercept: float = 0.6  # Its size in a query, beside the strongest direction's.
    step: tuple[float, float] = (1.4, 0.9)
    longest_step: float = 1.5  # In log-odds.
    curvature: float = 0.8  # As a part of that of the constant model,
    flatten: float = 0.6  # and how it falls with the variance of the score.
    ridge: float = 0.5
    secant: float = 3  # A gradient is clear once its square is so many times its noise's.
    miscalibration: tuple[float, float] = (0.25, 0.25)  # A priori sd of the offset and the slope,
    number_miscalibration: tuple[float, float] = (0.06, 0.18)  # and those for a numeric target.
    residual_bins: tuple[int, float] = (5, 2)  # How many, and the outer ones' centre in sds.


TUNING = Tuning()


@dataclass(frozen=True)
class Schedule:
    """How a fit spends its plan, from the noise and a noisy row count alone."""

    signal: float  # The rows for every 100 sd of noise on a whole-plan histogram of all columns.
    kind: int  # Which of a pair of constants applies.

    @classmethod
    def of(cls, plan: Plan, rows: float) -> "Schedule":
        query = Counts((Cross(),) * len(plan.schema.features))
        sd = plan.sd(query, 1.0)
        steep = plan.sd(query, 0.25) > 3 * sd
        return cls(float(np.clip(rows / max(100 * sd, 1e-9), 0.15, 1e4)), 0 if steep else 1)

    @property
    def locate_share(self) -> float:
        return TUNING.locate_share[self.kind]

    @property
    def survey_share(self) -> float:
        fade = self.signal ** (-0.15 if self.signal > 1 else -0.42)
        return min(0.68, TUNING.survey_share[self.kind] * fade)

    @property
    def bins(self) -> int:
        bins = int(TUNING.bins[self.kind] * min(self.signal**0.7, self.signal**0.25))
        return min(max(bins, 3), TUNING.most_bins)

    @property
    def rounds(self) -> int:
        rounds = round(TUNING.rounds[self.kind] * self.signal ** (1 / 3))
        return min(max(rounds, 1), TUNING.most_rounds)

    @property
    def clip(self) -> float:
        """Clipping fades out with the noise."""
        return TUNING.clip * self.signal**0.1 * math.sqrt(1 + self.signal / 40)

    @property
    def step(self) -> float:
        return TUNING.step[self.kind]
