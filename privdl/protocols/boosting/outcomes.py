"""The target, as one or more outputs in [0, 1] whose expectation each score predicts."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from privdl.core.expressions import Floats
from privdl.protocols.boosting.tuning import BoostingTuning, Schedule
from privdl.protocols.model import Hypothesis
from privdl.queries import Answer, Bins, Cells, Plan, Scalar


@dataclass(frozen=True)
class CellTotals:
    """Noisy totals in a partition's cells: rows, and each output's total less a baseline."""

    rows: Floats
    excess: Floats  # Outputs × cells.
    baseline: Floats  # For one row: outputs × cells, or outputs × 1.
    noise: Floats  # The variance of each output's excess.
    rows_noise: float


@dataclass(frozen=True)
class ResidualSize:
    """How large each output's residuals are, once a model has explained some of them."""

    variances: Floats
    hessians: Floats  # A row's mean.
    bound: float  # Where to clip a row's residuals.

    @property
    def dispersion(self) -> float:
        return float(self.variances.sum() / self.hessians.sum())


@dataclass(frozen=True)
class Outcome(ABC):
    tuning: BoostingTuning
    rows: float  # A noisy count of the rows that have a target.
    means: Floats  # Of each output.
    base_variances: Floats  # Of the noise in `base`.

    @property
    def joint(self) -> bool:
        """Whether the scores are those of one softmax."""
        return False

    @property
    def variances(self) -> Floats:
        return self.means * (1 - self.means)

    @property
    def hessians(self) -> Floats:
        """The diagonal of a row's Hessian at `base`."""
        # A softmax's Hessian is diag(p) − pp′, and diag(1/p) is a generalised inverse of it.
        return self.means if self.joint else self.variances

    @property
    def base(self) -> Floats:
        """Each output's best constant score."""
        return np.log(self.means if self.joint else self.means / (1 - self.means))

    @property
    def units(self) -> tuple[float, float]:
        """The offset and the factor that turn a score into the target's own units."""
        return 0.0, 1.0

    def log_odds(self, scores: Sequence[Scalar]) -> list[Scalar]:
        """Of each output, against the rest."""
        return list(scores)

    @abstractmethod
    def need(self, schedule: Schedule) -> float:
        """The share at which noise adds the fraction `base_loss` to a constant's loss."""

    @abstractmethod
    def again(self, plan: Plan, share: float) -> Self:
        """The outcome, with its means measured once more."""

    @abstractmethod
    def totals(
        self, plan: Plan, partitions: Sequence[Cells], share: float
    ) -> tuple[Self, list[CellTotals]]:
        """What is then known of the outcome, and the outputs' totals in each partition."""

    @abstractmethod
    def calibration_grid(self, plan: Plan) -> Floats:
        """The centres of a score's bins, in sds from its mean."""

    @abstractmethod
    def calibration_totals(
        self, plan: Plan, schedule: Schedule, bins: Sequence[Bins], centres: Floats
    ) -> tuple[list[CellTotals], tuple[float, float]]:
        """Totals in each score's bins, for all that is left, and prior sds for offset and slope."""

    @abstractmethod
    def residuals(self, scores: Sequence[Scalar]) -> tuple[Scalar, ...]:
        """Each output less what the scores expect of it. Missing where the target is."""

    @abstractmethod
    def typical_residual(self, norm: int) -> float:
        """The usual length of a row's residuals at `base`."""

    @abstractmethod
    def flattening(self, explained: float) -> float:
        """The Hessian of clipped residuals over `hessians`, for scores of this variance."""

    @abstractmethod
    def residual_size(self, absolute: Answer, schedule: Schedule, norm: int) -> ResidualSize:
        """From each output's noisy total of absolute residuals."""

    @abstractmethod
    def hessian_terms(
        self, residuals: Sequence[Scalar], part: float, bound: float
    ) -> tuple[list[Scalar], float]:
        """For each output, what averages to a multiple of a row's Hessian; and that multiple.

        The terms are `part` of the size of residuals that are at their `bound`.
        """

    @abstractmethod
    def expected(self, scores: Floats) -> tuple[Floats, Floats]:
        """What scores expect of an output, and the slope of that."""

    @abstractmethod
    def hypothesis(self, scores: Sequence[Scalar]) -> Hypothesis:
        """The model, given each output's score in the target's own units."""


def sigmoid(log_odds: Floats | float) -> Any:
    return (1 + np.tanh(log_odds / 2)) / 2
