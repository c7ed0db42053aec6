"""A target of classes.

Two classes are one output. More are an output each: in one softmax if they are few, and otherwise
each against the rest.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from privdl.core.expressions import Floats
from privdl.protocols.boosting.outcomes import CellTotals, Outcome, ResidualSize, sigmoid
from privdl.protocols.boosting.tuning import MOST_SCORE_BINS, BoostingTuning, Schedule
from privdl.protocols.model import Hypothesis
from privdl.protocols.survey import ClassSizes, class_tables
from privdl.protocols.targets import label_cells
from privdl.queries import (
    Add,
    Answer,
    Apply,
    Bins,
    Categories,
    Cells,
    Clip,
    Constant,
    Counts,
    Cross,
    Lookup,
    Multiply,
    Plan,
    Scalar,
)


@dataclass(frozen=True)
class Classes(Outcome):
    label: Categories
    sizes: ClassSizes

    @classmethod
    def measure(cls, plan: Plan, tuning: BoostingTuning) -> Self:
        """Count the classes, and again with more of the plan while noise may hide their rates."""
        first, *later = tuning.count_shares
        classes = cls.ask(plan, first, tuning)
        for share in later:
            schedule = Schedule.of(plan, classes.rows, tuning)
            error = math.sqrt(classes.sizes.variance * classes.count)
            vague = classes.sizes.counts.sum() < tuning.count_precision * error
            if vague or classes.need(schedule) > tuning.recount_above[schedule.kind]:
                classes = classes.again(plan, share)
        return classes

    @classmethod
    def ask(cls, plan: Plan, share: float, tuning: BoostingTuning) -> Self:
        return cls.of(tuning, label_cells(plan.schema), ClassSizes.ask(plan, share))

    @classmethod
    def of(cls, tuning: BoostingTuning, label: Categories, sizes: ClassSizes) -> Self:
        rows, counts = float(sizes.sizes.sum()), sizes.sizes[len(sizes.sizes) == 2 :]
        variances = sizes.variance * (1 / counts**2 + 1 / (rows - counts) ** 2)
        return cls(tuning, rows, counts / rows, variances, label, sizes)

    @property
    def count(self) -> int:
        return len(self.sizes.counts)

    @property
    def joint(self) -> bool:
        return 2 < self.count <= self.tuning.most_joint

    def log_odds(self, scores: Sequence[Scalar]) -> list[Scalar]:
        if not self.joint:
            return list(scores)
        powers = [Apply("exp", Clip(score, -60, 60)) for score in scores]
        rests = (Apply("log", Add((*powers[:i], *powers[i + 1 :]))) for i in range(self.count))
        return [Add((s, Apply("negative", rest))) for s, rest in zip(scores, rests, strict=True)]

    def need(self, schedule: Schedule) -> float:
        # Noise of variance v on each class's count adds v · Σ(1/p − count) / 2n² to the log loss.
        # Noise may have inflated the counts, so they are taken on the low side.
        sd, tuning = self.sizes.variance**0.5, self.tuning
        counts = (self.sizes.counts - tuning.count_caution * sd).clip(tuning.least_count * sd + 0.5)
        rates = counts / counts.sum()
        allowed = tuning.base_loss * -float(rates @ np.log(rates))
        return schedule.share_for(counts.sum() * (2 * allowed / (1 / rates - 1).sum()) ** 0.5)

    def again(self, plan: Plan, share: float) -> Self:
        return self.totals(plan, [Cross()], share)[0]

    def totals(
        self, plan: Plan, partitions: Sequence[Cells], share: float
    ) -> tuple[Self, list[CellTotals]]:
        tables, sd = class_tables(plan, partitions, share)
        known = self.of(self.tuning, self.label, self.sizes.pooled(tables, sd))
        noise = sd**2 * ((1 - known.means) ** 2 + (self.count - 1) * known.means**2)
        found, rates = [], known.means[:, None]
        for counts in tables:
            rows = counts.sum(axis=1)
            excess = counts.T[-len(rates) :] - rates * rows
            found.append(CellTotals(rows, excess, rates, noise, self.count * sd**2))
        return known, found

    def calibration_grid(self, plan: Plan) -> Floats:
        sd = plan.sd(Counts((Cross(),) * len(self.means)), plan.left)
        clear = self.rows * float(self.variances.mean()) / (sd + 1e-9)
        count = int(np.clip(self.tuning.score_bins * clear**0.35, 2, MOST_SCORE_BINS))
        return np.linspace(-1, 1, count) * min(count / 2, 3 + count / 8, 6)

    def calibration_totals(
        self, plan: Plan, schedule: Schedule, bins: Sequence[Bins], centres: Floats
    ) -> tuple[list[CellTotals], tuple[float, float]]:
        return self.totals(plan, bins, plan.left)[1], self.tuning.miscalibration

    def residuals(self, scores: Sequence[Scalar]) -> tuple[Scalar, ...]:
        labels = np.eye(self.count)[-len(scores) :].tolist()
        return tuple(
            Add((Lookup(self.label, (*label, None)), Apply("negative", Apply("sigmoid", odds))))
            for label, odds in zip(labels, self.log_odds(scores), strict=True)
        )

    def typical_residual(self, norm: int) -> float:
        # A rare class's rows hold the signal. A shorter bound would cut it as much as the noise.
        total = float(self.variances.sum())
        usual = 2 * total if norm == 1 else total**0.5
        return max(usual, self.tuning.rare * (1 - 3 * float(self.variances.max())))

    def flattening(self, explained: float) -> float:
        return self.tuning.hessian / math.sqrt(1 + self.tuning.flatten * explained)

    def residual_size(self, absolute: Answer, schedule: Schedule, norm: int) -> ResidualSize:
        # The mean of |y − p| is 2p(1 − p), twice the variance and the Hessian.
        variances = (absolute.values / 2 / self.rows).clip(0.02 * self.variances, self.variances)
        bound = float(np.clip(self.tuning.pair_clip * variances.sum() ** 0.5, 0.5, 1))
        if norm == 1 and len(variances) > 1:
            bound *= 1.6  # Several residuals are longer in the L1 norm than in the L2.
        return ResidualSize(variances, variances, bound)

    def hessian_terms(
        self, residuals: Sequence[Scalar], part: float, bound: float
    ) -> tuple[list[Scalar], float]:
        return [Multiply((Apply("abs", r), Constant(part))) for r in residuals], 2 * part

    def expected(self, scores: Floats) -> tuple[Floats, Floats]:
        chances = sigmoid(scores)
        return chances, chances * (1 - chances)

    def hypothesis(self, scores: Sequence[Scalar]) -> Hypothesis:
        if self.count > 2 and not self.joint:
            # The softmax of the log-probabilities makes the classes' probabilities add up to 1.
            scores = [Apply("log", Apply("sigmoid", Clip(score, -500, 500))) for score in scores]
        return Hypothesis(link="logit" if self.count == 2 else "softmax", scores=tuple(scores))
