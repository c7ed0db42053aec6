"""Boosting, as estimators."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from sklearn.utils.validation import check_is_fitted

from privdl.estimators.base import PrivateClassifier, PrivateEstimator, PrivateRegressor
from privdl.protocols.boosting import AdaBoost, Boosting, WeakLearner
from privdl.report.shapes import plot_shapes

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class _Additive(PrivateEstimator):
    protocol = Boosting

    def plot_shapes(self, columns: Sequence[str] | None = None) -> "Figure":
        """Each column's learned effect, the strongest first. It reads only the model."""
        check_is_fitted(self)
        return plot_shapes(self.model_, columns)


class BoostingClassifier(_Additive, PrivateClassifier):
    """A private additive model of two or more classes: one learned shape for each column."""


class BoostingRegressor(_Additive, PrivateRegressor):
    """A private additive model of a number: one learned shape for each column."""


class AdaBoostClassifier(PrivateClassifier):
    """Smooth AdaBoost for two classes, over `weak_learner` or, by default, stumps."""

    protocol = AdaBoost

    def __init__(
        self,
        *,
        epsilon: Any,
        delta: float = 0.0,
        schema: Any = None,
        ledger: Any = None,
        rounds: int | None = None,
        weak_learner: WeakLearner | None = None,
    ) -> None:
        super().__init__(epsilon=epsilon, delta=delta, schema=schema, ledger=ledger)
        self.rounds, self.weak_learner = rounds, weak_learner
