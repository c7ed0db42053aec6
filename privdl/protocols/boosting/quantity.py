"""A numeric target, scaled to have a fair coin's variance and slope, and so its constants."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from privdl.core.expressions import Floats
from privdl.protocols.binning import Outline, locate
from privdl.protocols.boosting.outcomes import CellTotals, Outcome, ResidualSize
from privdl.protocols.boosting.tuning import BoostingTuning, Schedule
from privdl.protocols.model import Hypothesis
from privdl.protocols.targets import target_of
from privdl.queries import (
    Add,
    Answer,
    Bins,
    Cells,
    Clip,
    Column,
    Constant,
    Counts,
    Multiply,
    OneHot,
    Plan,
    Scalar,
    Sum,
)


@dataclass(frozen=True)
class Quantity(Outcome):
    """The output is ½ + (target − centre)/(2·spread), and a score z expects ½ + z/4 of it."""

    column: str
    centre: float
    spread: float
    least_spread: float  # A lower confidence bound, which may be 0.
    window: tuple[float, float]  # Where most of the rows lie.
    median: float | None  # If a histogram has shown it.

    @classmethod
    def measure(cls, plan: Plan, tuning: BoostingTuning) -> Self:
        """Count the rows, find where their targets lie, and measure the mean and the sd there."""
        for share in tuning.count_shares:
            answer = plan.ask(Counts(), share)
            if answer.values[0] >= tuning.count_precision * answer.sd:
                break
        rows, column = max(float(answer.values[0]), 1.0), target_of(plan.schema)
        schedule = Schedule.of(plan, rows, tuning)
        share = max(schedule.share_for(rows / tuning.target_precision), tuning.target_share)
        share = min(share, 0.35 * plan.left)  # A closer look may take as much again.
        outline = locate(plan, [column], rows, share, tuning.locating)[column]
        low, high, least = _window(outline, rows, plan.sd(Counts(), share), schedule)
        median = float(outline.quantiles([0.5])[0]) if outline.rows > rows / 3 else None

        # u² + 2uv + v² = 1, so the count and two moments cost as much as one number.
        u, v = _parts(Column(column), low, high)
        weights = Multiply((u, u)), Multiply((u, v, Constant(2))), Multiply((v, v))
        share = max(schedule.share_for(rows / tuning.moments_precision), tuning.moments_share)
        answer = plan.ask(Sum(weights, bound=1.0), min(share, 0.2))
        rows = max(float(answer.values.sum()), 2 * answer.sd, 1.0)
        square, mixed, _ = answer.values / rows
        mean = float(np.clip(square + mixed / 2, 0, 1))
        # Noise would inflate the sd of a target in a wide window, and with it every effect.
        variance, error = square - mean**2, answer.sd / rows * (1 - mean * (1 - mean)) ** 2
        least = max(least, (high - low) * math.sqrt(max(variance - 2 * error, 0)))
        spread = max(least, (high - low) * math.sqrt(max(variance, 1e-6)))
        centre, noise = low + (high - low) * mean, 2 * answer.sd * (high - low) / spread / rows
        output = np.array([0.5]), np.array([noise**2])
        return cls(tuning, rows, *output, column, centre, spread, least, (low, high), median)

    @property
    def units(self) -> tuple[float, float]:
        return self.centre, self.spread / 2

    def need(self, schedule: Schedule) -> float:
        sd = self.least_spread / (self.window[1] - self.window[0]) + 1e-9
        return schedule.share_for(self.rows * sd * (2 * self.tuning.base_loss) ** 0.5)

    def again(self, plan: Plan, share: float) -> Self:
        low, high = self.window
        answer = plan.ask(Sum(_parts(Column(self.column), low, high), bound=1.0), share)
        u, v = answer.values.clip(min=max(answer.sd / 2, 1e-9))
        mean, error = low + (high - low) * u / (u + v), (high - low) * answer.sd / (u + v)
        if self.median is not None:
            # In a wide window, a gap from the median may be mostly noise, and is then shrunk.
            gap = mean - self.median
            mean = self.median + gap**3 / (gap**2 + 2.5 * error**2 + 1e-300)
        return replace(self, centre=mean)

    def totals(
        self, plan: Plan, partitions: Sequence[Cells], share: float
    ) -> tuple[Self, list[CellTotals]]:
        ends = (np.array(plan.schema.numeric(self.column).range) - self.centre) / (2 * self.spread)
        low, high = ends.clip(-self.tuning.window, self.tuning.window)
        return self, _totals(plan, partitions, share, self._scaled, low, high)

    def calibration_grid(self, plan: Plan) -> Floats:
        return np.linspace(-2, 2, 5)

    def calibration_totals(
        self, plan: Plan, schedule: Schedule, bins: Sequence[Bins], centres: Floats
    ) -> tuple[list[CellTotals], tuple[float, float]]:
        # Residuals have a shorter range than the target, and so take less noise.
        (residual,) = self.residuals([bins[0].of])
        (found,) = _totals(plan, bins, plan.left, residual, -schedule.clip, schedule.clip)
        baseline = self.expected(centres)[0]
        return [replace(found, baseline=baseline)], self.tuning.number_miscalibration

    def residuals(self, scores: Sequence[Scalar]) -> tuple[Scalar, ...]:
        return (Add((self._scaled, Multiply((scores[0], Constant(-0.25))))),)

    def typical_residual(self, norm: int) -> float:
        return self.tuning.number_clip / 2

    def flattening(self, explained: float) -> float:
        return self.tuning.number_hessian

    def residual_size(self, absolute: Answer, schedule: Schedule, norm: int) -> ResidualSize:
        # A normal sd is 1.25 mean absolute deviations, and clipping hides a little more.
        sd = 1.3 * max(absolute.values[0], 2 * absolute.sd, 1e-3 * self.rows) / self.rows
        bound = self.tuning.number_pair_clip * sd * (1 + schedule.signal / 100) ** 0.25
        return ResidualSize(np.array([sd**2]), self.hessians, bound)

    def hessian_terms(
        self, residuals: Sequence[Scalar], part: float, bound: float
    ) -> tuple[list[Scalar], float]:
        size = part * bound  # A constant, but missing where the target is.
        return [Clip(Column(self.column), size, size)], 4 * size

    def expected(self, scores: Floats) -> tuple[Floats, Floats]:
        return 0.5 + scores / 4, np.full(scores.shape, 0.25)

    def hypothesis(self, scores: Sequence[Scalar]) -> Hypothesis:
        return Hypothesis(link="identity", scores=tuple(scores))

    @property
    def _scaled(self) -> Scalar:
        return _line(Column(self.column), self.centre, 0.5 / self.spread)


def _window(
    outline: Outline, rows: float, sd: float, schedule: Schedule
) -> tuple[float, float, float]:
    """The ends of where most of the rows lie, and a low guess at their sd.

    The margin grows as `sd`, the noise on the outline's counts, falls.
    """
    # Many zeros say nothing of where the other values lie, so only those others count here.
    varied, (lowest, highest) = outline.spread_out.sum(), outline.range
    if varied <= max(rows - outline.rows, 9 * sd):  # Noise may hide the rest, or have made these.
        return lowest, highest, 0.0
    tail = min(max(schedule.tuning.target_tail * sd / varied, 0.002), 0.15) * varied / outline.rows
    low, lower, upper, high = outline.quantiles([tail, 0.25, 0.75, 1 - tail])
    margin = max(0.2 * (high - low) * schedule.signal**0.3, 1e-6 * (highest - lowest))
    return max(lowest, low - margin), min(highest, high + margin), (upper - lower) / 1.5


def _totals(
    plan: Plan, partitions: Sequence[Cells], share: float, of: Scalar, low: float, high: float
) -> list[CellTotals]:
    """The rows in each cell, and their total of `of`: an output less ½, clipped to a window."""
    features = tuple(OneHot(cells) for cells in partitions)
    answer = plan.ask(Sum(_parts(of, low, high), features, len(features) ** (1 / plan.norm)), share)
    noise, parts = np.array([answer.sd**2 * (high**2 + low**2)]), answer.parts()
    return [
        CellTotals(u + v, (high * u + low * v)[None], np.array([[0.5]]), noise, 2 * answer.sd**2)
        for u, v in zip(parts[: len(features)], parts[len(features) :], strict=True)
    ]


def _parts(of: Scalar, low: float, high: float) -> tuple[Scalar, Scalar]:
    """How far the value is from each end of a window. The two add up to 1."""
    value, slope = Clip(of, low, high), 1 / (high - low)
    return _line(value, low, slope), _line(value, high, -slope)


def _line(of: Scalar, zero: float, slope: float) -> Scalar:
    return Multiply((Add((of, Constant(-zero))), Constant(slope)))
