"""The additive learner's constants, and the schedule that they give for a plan."""

import math
from dataclasses import dataclass

import numpy as np

from privdl.queries import Counts, Cross, Plan


@dataclass(frozen=True)
class Tuning:
    """A pair is for noise that falls as 1/share (Laplace), and as 1/√share (Gaussian, local)."""

    count_share: float = 0.02
    locate_share: tuple[float, float] = (0.08, 0.06)
    survey_share: tuple[float, float] = (0.42, 0.16)
    calibrate_share: float = 0.03
    rounds: tuple[float, float] = (1.6, 7)
    most_rounds: int = 14
    bins: tuple[int, int] = (3, 80)
    bins_scale: tuple[float, float] = (20, 30)
    floor: tuple[float, float] = (0.3, 0.05)
    clip: float = 0.95  # A row's bound, in units of a typical residual.
    step: tuple[float, float] = (1.4, 0.75)
    curvature: float = 0.8
    flatten: float = 0.6
    ridge: float = 0.5
    secant: float = 3
    intercept: float = 0.6  # Its weight in a round, beside the strongest direction's.
    trend: float = 0.6  # A priori variance of a numeric column's slope,
    wander: float = 0.1  # of its departure from a line,
    rough: float = 0.0  # and of each bin's own effect.
    by_value: float = 0.5
    scales: tuple[float, ...] = (0.06, 0.3, 1.3, 6)  # Each column's effect is one of these sizes.
    moment: tuple[float, float, float] = (0.8, 0.7, 0.03)
    miscalibration: tuple[float, float] = (0.4, 0.4)  # A priori sd of the offset and the slope.
    widest: int = 200  # Cells in a column, beyond which it gets one direction for each output.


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
        return cls(float(np.clip(rows / max(100 * sd, 1e-9), 0.1, 1e4)), 0 if steep else 1)

    @property
    def locate_share(self) -> float:
        return TUNING.locate_share[self.kind]

    @property
    def survey_share(self) -> float:
        return min(0.7, TUNING.survey_share[self.kind] * self.signal**-0.15)

    @property
    def bins(self) -> int:
        return int(
            np.clip(
                TUNING.bins_scale[self.kind] * min(self.signal**0.7, self.signal**0.25),
                *TUNING.bins,
            )
        )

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
