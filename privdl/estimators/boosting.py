"""Boosting, as estimators."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sklearn.utils.validation import check_is_fitted

from privdl.estimators.base import (
    BinaryClassifier,
    PrivateClassifier,
    PrivateEstimator,
    PrivateRegressor,
)
from privdl.protocols.boosting import AdaBoost, Boosting, WeakLearner
from privdl.report.shapes import plot_pairs, plot_shapes

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(kw_only=True, eq=False, repr=False)
class _Boosted(PrivateEstimator):
    protocol = Boosting

    interactions: bool = True

    @property
    def pairs_(self) -> list[tuple[str, str]]:
        """The pairs of columns that have an effect, the strongest first."""
        return [tuple(pair["columns"]) for pair in self.model_.hypothesis.details["pairs"]]

    def plot_shapes(self, columns: Sequence[str] | None = None) -> "Figure":
        """Each column's learned effect, the strongest first. It reads only the model."""
        check_is_fitted(self)
        return plot_shapes(self.model_, columns)

    def plot_pairs(self, pairs: Sequence[tuple[str, str]] | None = None) -> "Figure":
        """What each of `pairs_` adds to its two columns' shapes. It reads only the model."""
        check_is_fitted(self)
        return plot_pairs(self.model_, pairs)


class BoostingClassifier(_Boosted, PrivateClassifier):
    """Gradient boosting for two or more classes: a shape for each column, and pairs that pay.

    Bins, rounds and clipping follow from the budget and from noisy answers.

    Parameters
    ----------
    epsilon : float, or a list with one for each site
        What one fit costs at each site.
    delta : float, default 0
        Above 0, it allows Gaussian noise, which is usually the quieter.
    interactions : bool, default True
        Whether pairs of columns may have effects. False gives an additive model.
    share : float, optional
        The part of a `Study` to spend, in place of `epsilon` and `delta`.
    shared : bool, default False
        Whether the sites share the noise, and so add it about once in all.
    schema, ledger : Schema and Ledger, optional
        For `fit(X, y)` on one table.

    Attributes
    ----------
    classes_ : array
        The target's categories, sorted.
    pairs_ : list of (str, str)
    model_ : Model
        Its `to_frame()` lists every effect, and its `guarantee` says what the fit cost.

    Examples
    --------
    >>> import privdl
    >>> columns = {"age": {"range": [0, 100]}, "y": {"categories": ["well", "ill"]}}
    >>> rows = {"age": [30, 80] * 500, "y": ["well", "ill"] * 500}
    >>> site = privdl.Site(rows, privdl.Schema.of(columns, "y"), privdl.Budget(5))
    >>> privdl.BoostingClassifier(epsilon=5).fit(site).predict({"age": [30, 80]}).tolist()
    ['well', 'ill']
    """


class BoostingRegressor(_Boosted, PrivateRegressor):
    """Gradient boosting for a number: a shape for each column, and pairs that pay.

    Parameters
    ----------
    epsilon, delta, interactions, share, shared, schema, ledger
        As for `BoostingClassifier`.

    Attributes
    ----------
    pairs_ : list of (str, str)
    model_ : Model

    Examples
    --------
    >>> import privdl
    >>> columns = {"arm": {"categories": ["a", "b"]}, "days": {"range": [0, 30]}}
    >>> rows = {"arm": ["a", "b"] * 500, "days": [4, 9] * 500}
    >>> site = privdl.ExactSite(rows, privdl.Schema.of(columns, "days"))
    >>> privdl.BoostingRegressor(epsilon=1).fit(site).predict({"arm": ["a", "b"]}).round()
    array([4., 9.])
    """


@dataclass(kw_only=True, eq=False, repr=False)
class AdaBoostClassifier(BinaryClassifier):
    """Smooth AdaBoost for two classes.

    Parameters
    ----------
    rounds : int, optional
        By default up to 50, as the noise allows.
    weak_learner : callable, optional
        It takes a round's `WeightedRows`, and returns an expression from −1 to 1. By default,
        stumps.
    epsilon, delta, share, shared, schema, ledger
        As for `BoostingClassifier`.

    Examples
    --------
    >>> import privdl
    >>> columns = {"age": {"range": [0, 100]}, "y": {"categories": [0, 1]}}
    >>> rows = {"age": [30, 80] * 500, "y": [0, 1] * 500}
    >>> site = privdl.Site(rows, privdl.Schema.of(columns, "y"), privdl.Budget(5))
    >>> privdl.AdaBoostClassifier(epsilon=5, rounds=2).fit(site).predict({"age": [80]})
    array([1])
    """

    protocol = AdaBoost

    rounds: int | None = None
    weak_learner: WeakLearner | None = None
