"""Regression in scikit-learn's style. Coefficients are in the columns' own units."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from privdl.core.expressions import Floats
from privdl.errors import InputError
from privdl.estimators.base import (
    BinaryClassifier,
    PrivateEstimator,
    PrivateRegressor,
)
from privdl.protocols.regression import GLM, Cox, ReBoot
from privdl.protocols.regression.summary import methods
from privdl.queries.federation import Federation

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class _Coefficients(PrivateEstimator):
    def summary(self) -> pd.DataFrame:
        """The table of coefficients. `print(model.model_)` shows it with its heading and notes.

        Returns
        -------
        DataFrame
            A line a term, with `coef` and, if there are intervals, `se`, `low`, `high`, `z` and
            `p`. A side that has no bound is infinite. Logistic, Poisson and Cox models then add
            `odds_ratio`, `rate_ratio` or `hazard_ratio`, with `ratio_low` and `ratio_high`.
            If any term is hidden, `note` says which.
        """
        check_is_fitted(self)
        return self.model_.to_frame().set_index("term")

    def methods(self) -> str:
        """What a paper's methods section should say of this fit, its guarantee included."""
        check_is_fitted(self)
        return methods(self.model_)

    @property
    def intercept_(self) -> float:
        return float(self.summary()["coef"].iloc[0]) if self._has_intercept() else 0.0

    @property
    def coef_(self) -> Floats:
        """The other coefficients, in the order of `summary`."""
        return np.array(self.summary()["coef"].iloc[int(self._has_intercept()) :])

    def _has_intercept(self) -> bool:
        return bool(self.model_.hypothesis.details["intercept"])


@dataclass(eq=False, repr=False)
class _FormulaEstimator(_Coefficients):
    formula: str | None = None

    def plot(self) -> "Figure":
        """A forest plot of the coefficients or ratios, and their intervals."""
        from privdl.report.forest import plot_forest

        check_is_fitted(self)
        return plot_forest(self.model_)

    def _own_site(self, X: Any, y: Any, target: str | None) -> Federation:
        if self.formula is not None and y is not None:
            raise InputError("A formula names the outcome. Put it in the table, and leave out y.")
        return super()._own_site(X, y, target)


@dataclass(kw_only=True, eq=False, repr=False)
class _GLMEstimator(_FormulaEstimator):
    intervals: bool | None = None
    intercept: bool = True


class _PoissonGLM(GLM):
    family: Any = "poisson"


class LinearRegression(PrivateRegressor, _GLMEstimator):
    """Least squares on the rows of all the sites.

    Parameters
    ----------
    epsilon : float, or a list with one for each site
        What one fit costs at each site.
    delta : float, default 0
        Above 0, it allows Gaussian noise, which gives much narrower intervals.
    formula : str, optional
        The model, as in R: "y ~ arm * sex + log(dose) + site". Rows that lack a column of it are
        left out. Without one, the schema's target is fitted on all its other columns.
    intervals : bool, optional
        Whether to give 95% intervals, which count the noise. By default, just with a formula.
        Without them, the coefficients are shrunk to predict better.
    intercept : bool, default True
    share, shared, schema, ledger
        As for every estimator: see `fit`.

    Attributes
    ----------
    coef_, intercept_
        In the columns' own units, and in the order of `summary()`.

    Examples
    --------
    >>> import privdl
    >>> schema = privdl.Schema.of({"dose": {"range": [0, 9]}, "y": {"range": [0, 20]}})
    >>> site = privdl.ExactSite({"dose": [1, 2, 3, 4], "y": [3, 6, 6, 9]}, schema)
    >>> privdl.LinearRegression(formula="y ~ dose", epsilon=1).fit(site).coef_.round(2)
    array([1.8])
    """

    protocol = GLM


class LogisticRegression(BinaryClassifier, _GLMEstimator):
    """Logistic regression of an outcome with two categories.

    The coefficients are for the odds of the schema's last category, whereas `classes_` and
    `predict_proba` are in sorted order.

    Parameters
    ----------
    epsilon : float, or a list with one for each site
        What one fit costs at each site.
    delta : float, default 0
        Above 0, it allows Gaussian noise, which gives much narrower intervals.
    formula : str, optional
        The model, as in R: "y ~ arm * sex + log(dose) + site". Rows that lack a column of it are
        left out. Without one, the schema's target is fitted on all its other columns.
    intervals : bool, optional
        Whether to give 95% intervals, which count the noise. By default, just with a formula.
        Without them, the coefficients are shrunk to predict better.
    intercept : bool, default True
    share, shared, schema, ledger
        As for every estimator: see `fit`.

    Attributes
    ----------
    coef_, intercept_
        In the columns' own units, and in the order of `summary()`.

    Examples
    --------
    >>> import privdl
    >>> columns = {"arm": {"categories": ["a", "b"]}, "ill": {"categories": [0, 1]}}
    >>> schema = privdl.Schema.of(columns)
    >>> site = privdl.ExactSite({"arm": list("aabbb"), "ill": [0, 1, 0, 1, 1]}, schema)
    >>> model = privdl.LogisticRegression(formula="ill ~ arm", epsilon=1).fit(site)
    >>> print(model.summary().odds_ratio["arm[b]"].round(2))
    2.0
    """

    protocol = GLM


class PoissonRegression(PrivateRegressor, _GLMEstimator):
    """A log-linear model of a count. Its intervals allow for overdispersion.

    Parameters
    ----------
    epsilon : float, or a list with one for each site
        What one fit costs at each site.
    delta : float, default 0
        Above 0, it allows Gaussian noise, which gives much narrower intervals.
    formula : str, optional
        The model, as in R: "y ~ arm * sex + log(dose) + site". Rows that lack a column of it are
        left out. Without one, the schema's target is fitted on all its other columns.
    intervals : bool, optional
        Whether to give 95% intervals, which count the noise. By default, just with a formula.
        Without them, the coefficients are shrunk to predict better.
    intercept : bool, default True
    share, shared, schema, ledger
        As for every estimator: see `fit`.

    Attributes
    ----------
    coef_, intercept_
        In the columns' own units, and in the order of `summary()`.

    Examples
    --------
    >>> import privdl
    >>> schema = privdl.Schema.of({"years": {"range": [1, 9]}, "falls": {"range": [0, 20]}})
    >>> site = privdl.ExactSite({"years": [1, 2, 3], "falls": [1, 6, 5]}, schema)
    >>> model = privdl.PoissonRegression(formula="falls ~ offset(log(years))", epsilon=1)
    >>> print(model.fit(site).summary().rate_ratio["Intercept"].round(2))
    2.0
    """

    protocol = _PoissonGLM


@dataclass(kw_only=True, eq=False, repr=False)
class CoxRegression(_FormulaEstimator):
    """Cox's proportional hazards model, with 95% intervals that count the noise.

    `predict` gives each row's hazard, relative to that of the reference levels and mean numbers.

    Parameters
    ----------
    formula : str
        As in R: "Surv(days, died) ~ arm + age". Rows that lack a column of it are left out.
    epsilon : float, or a list with one for each site
        What one fit costs at each site.
    delta : float, default 0
        Above 0, it allows Gaussian noise, which gives much narrower intervals.
    intervals : bool, default True
        It cannot be False.
    share, shared, schema, ledger
        As for every estimator: see `fit`.

    Attributes
    ----------
    coef_
        The log hazard ratios, in the order of `summary()`.

    Examples
    --------
    >>> import privdl
    >>> binary = {"categories": [0, 1]}
    >>> schema = privdl.Schema.of({"days": {"range": [0, 9]}, "died": binary, "arm": binary})
    >>> rows = {"days": [1, 2, 3, 4, 5], "died": [1, 1, 1, 0, 1], "arm": [1, 0, 1, 1, 0]}
    >>> cox = privdl.CoxRegression(formula="Surv(days, died) ~ arm", epsilon=1)
    >>> print(cox.fit(privdl.ExactSite(rows, schema)).summary().hazard_ratio["arm[1]"].round(2))
    1.41
    """

    protocol = Cox

    intervals: bool = True


@dataclass(kw_only=True, eq=False, repr=False)
class _LocalModels(_Coefficients):
    protocol = ReBoot

    family: str | None = None
    intercept: bool = True
    law: Any = None
    public: Any = None
    labels: str = "soft"
    samples: int = 4096
    rounds: int = 1
    local_steps: int = 3
    seed: int = 0


class ReBootClassifier(BinaryClassifier, _LocalModels):
    """Logistic regression from one model a site, refitted on bootstrap samples.

    Parameters
    ----------
    epsilon, delta, share, shared, schema, ledger
        As for `LogisticRegression`. ReBoot needs each site's own answers, so it refuses `shared`.
    family, intercept, law, public, labels, samples, rounds, local_steps, seed
        As for `ReBootRegressor`.

    Examples
    --------
    >>> import privdl
    >>> data = privdl.planted.separator(1000, dimensions=2, sites=2)
    >>> sites = [privdl.ExactSite(rows, data.schema) for rows in data.sites]
    >>> data.error(privdl.ReBootClassifier(epsilon=1).fit(sites)) < 0.1
    True
    """


class ReBootRegressor(PrivateRegressor, _LocalModels):
    """Linear or Poisson regression, or phase retrieval, from one model a site.

    Parameters
    ----------
    epsilon, delta, share, shared, schema, ledger
        As for `LinearRegression`. ReBoot needs each site's own answers, so it refuses `shared`.
    family : str, optional
        "linear" by default, "poisson" or "phase".
    intercept : bool
    law : dict, optional
        Each feature's distribution, if you can state it: "normal", "uniform" or "shares".
    public : DataFrame, optional
        Public rows of the features. With neither this nor `law`, the sites are surveyed.
    labels : {"soft", "sampled"}
        Whether the centre refits on expected outcomes, or on drawn ones.
    samples : int
        How many rows the centre draws to refit on.
    rounds, local_steps : int
        More than one round is FedReBoot, in which sites take `local_steps` steps a round.
    seed : int
        For the centre's draws. It has no effect on the noise.

    Examples
    --------
    >>> import privdl
    >>> schema = privdl.Schema.of({"x": {"range": [0, 9]}, "y": {"range": [0, 18]}}, "y")
    >>> site = privdl.ExactSite({"x": [1, 4, 8] * 50, "y": [2, 8, 16] * 50}, schema)
    >>> privdl.ReBootRegressor(epsilon=1).fit(site).coef_.round(1).tolist()
    [2.0]
    """
