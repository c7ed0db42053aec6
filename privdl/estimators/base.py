"""What the estimators share: a protocol, an amount of privacy, and the fitted model."""

import traceback
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from privdl.core.budget import Amount, Budget
from privdl.core.oracle import Request
from privdl.errors import BudgetExceeded, InputError, validating
from privdl.estimators.arrays import headings, is_table, labelled, named, sorted_positions
from privdl.protocols import Model, Protocol
from privdl.protocols.model import as_labels
from privdl.protocols.targets import classes_of
from privdl.queries import Schema
from privdl.queries.federation import Federation, federation
from privdl.queries.filters import Where
from privdl.queries.plan import Epsilon, Progress
from privdl.sites import Site
from privdl.sites.ledger import Ledger

_SCOPE = "for the rows given to fit, not for a table that they were split from by position"


@dataclass(kw_only=True, eq=False, repr=False)
class PrivateEstimator(BaseEstimator):
    """A subclass names its protocol, and adds that protocol's settings to these parameters.

    The dataclass only writes `__init__`. The repr is scikit-learn's, and `==` is identity.

    Parameters
    ----------
    epsilon : float, or a list with one for each site
        What one fit costs at each site.
    delta : float, default 0
        Above 0, it allows Gaussian noise, which is usually the quieter.
    share : float, optional
        The part of a `Study` to spend, in place of `epsilon` and `delta`.
    shared : bool, default False
        Whether the sites share the noise, and so add it about once in all.
    schema, ledger : Schema and Ledger, optional
        For `fit(X, y)` on one table. Clones and copies share the one ledger, so every fit of a
        search is charged. `score` reads raw rows, and is not private.

    Attributes
    ----------
    model_ : Model
        The fitted model, with its guarantee.
    feature_names_in_ : array of str
        The order of an array's columns: that of the fitted frame, or else of the schema.
    """

    protocol: ClassVar[type[Protocol]]

    epsilon: Epsilon | None = None
    delta: Amount = 0.0
    share: float | None = None
    shared: bool = False
    schema: Schema | None = None
    ledger: Ledger | None = None

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        target: str | None = None,
        columns: str | Iterable[str] | None = None,
        where: Where = None,
        holdout: float = 0.0,
        shared: bool | None = None,
        analyst: str = "",
        purpose: str = "",
        resume: str | None = None,
        progress: Progress | None = None,
    ) -> Self:
        """Charge the budget and learn.

        Parameters
        ----------
        X : site, list of sites, study, or one table
            Each site is charged. A table's fit is charged to `ledger`, and its guarantee covers
            adding or removing a row of `X`. To cover a larger table that `X` was split from, split
            it with `KeyedKFold`: `train_test_split` and `cv=5` let one row move many others.
        y : array, optional
            The target's values, by position, unless the table has them.
        target, columns : optional
            The column to predict, and those to predict it from. By default the schema's.
        where : optional
            The rows to learn from, as in "age>=65".
        holdout : float, default 0
            The fraction of the sites' rows to keep for `privdl.evaluate`. Not for a table.
        shared : bool, optional
            Overrides the estimator's `shared` for this fit.
        analyst, purpose : str, optional
            What the ledgers record.
        resume : str, optional
            The plan of an interrupted fit, whose answers so far are replayed free.
        progress : callable, optional
            Told the fraction that is done.

        Returns
        -------
        self
        """
        # `get_params` alone would miss what a subclass's own `__init__` passes up to ours.
        parameters = {field.name for field in fields(self)}.union(self.get_params(deep=False))
        settings = parameters & self.protocol.model_fields.keys()
        with validating(type(self).__name__):
            protocol = self.protocol(**{name: getattr(self, name) for name in settings})
        if one_table := is_table(X):
            if holdout:  # The key that picks the rows would be lost with this fit's site.
                raise InputError(
                    "holdout needs a site, which remembers the rows that it kept back. Fit and "
                    "evaluate on one privdl.Site, or split the table with KeyedKFold."
                )
            sites = self._own_site(X, y, target)
        else:
            sites = self._given_sites(X, y)
        columns = columns if columns is None or isinstance(columns, str) else list(columns)
        self._check_target(protocol.view(sites, target, columns))
        model = protocol.fit(
            sites,
            self.epsilon,
            self.delta,
            target=target,
            columns=columns,
            where=where,
            holdout=holdout,
            share=self.share,
            shared=self.shared if shared is None else shared,
            analyst=analyst,
            purpose=purpose,
            resume=resume,
            progress=progress,
        )
        names = model.table.sources(model.table.features)
        if one_table:
            guarantee = model.guarantee.model_copy(update={"scope": _SCOPE})
            model = model.model_copy(update={"guarantee": guarantee})
            names = headings(X, y, sites.schema, model.table) or names
        self.model_: Model = model
        self.feature_names_in_: NDArray[Any] = np.array(names, object)
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """The likeliest class, or the expected number, for each row. It costs nothing."""
        rows = self._named(X)
        return self.model_.predict(rows, self.schema)

    def save(self, path: str | Path) -> None:
        """Write the model as JSON, for `privdl.Model.read` and `privdl predict`."""
        check_is_fitted(self)
        self.model_.save(path)

    @property
    def n_features_in_(self) -> int:
        return len(self.feature_names_in_)

    def set_params(self, **params: Any) -> Self:
        """Set parameters. Inside a search, also refuse a fit that the ledger cannot pay for."""
        super().set_params(**params)
        # A search turns every error of `fit` into a missing score, and then names the best of the
        # other candidates. It does not guard this call, which it makes just before each fit.
        callers = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
        if any(str(name).startswith("sklearn.model_selection.") for name in callers):
            self._check_budget()
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.non_deterministic = True
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def _check_budget(self) -> None:
        if not isinstance(self.ledger, Ledger) or self.epsilon is None:
            return
        wanted = Budget(np.ravel(np.array(self.epsilon, object))[0], self.delta)
        request = Request(plan="search", budget=wanted, noise="laplace")
        # Under tight composition, a ledger may admit either kind of noise and not the other.
        with suppress(BudgetExceeded):
            if wanted.delta and self.ledger.quote(request.model_copy(update={"noise": "gaussian"})):
                return
        try:
            self.ledger.quote(request)
        except BudgetExceeded as error:
            raise BudgetExceeded(
                f"{error} The search has stopped, and its earlier fits stay charged. It needs "
                "budget for every candidate on every fold, and once more to refit."
            ) from None

    def _check_target(self, schema: Schema) -> None:
        """Refuse a target of the wrong kind."""

    def _named(self, X: Any) -> Any:
        check_is_fitted(self)
        return named(X, self.feature_names_in_.tolist(), type(self).__name__)

    def _given_sites(self, X: Any, y: Any) -> Federation:
        if y is not None or self.ledger is not None:
            raise InputError("Sites hold their own targets and ledgers. Leave out y and ledger.")
        sites = federation(X)
        if self.schema is not None and self.schema != sites.schema:
            raise InputError(
                "Sites hold their own schema, and this one differs. Leave out schema=, and choose "
                "the columns with fit(sites, target=..., columns=[...])."
            )
        return sites

    def _own_site(self, X: Any, y: Any, target: str | None) -> Federation:
        if not isinstance(self.schema, Schema) or not isinstance(self.ledger, Ledger):
            raise InputError(
                "To fit on a table, give the estimator schema=privdl.Schema.read(path) and "
                "ledger=privdl.Ledger.new(privdl.Budget(...)). Or fit on privdl.Site objects."
            )
        table, schema = labelled(X, y, self.schema, target, type(self).__name__)
        return federation(Site(table, schema, self.ledger))


class PrivateClassifier(ClassifierMixin, PrivateEstimator):
    """`classes_` is sorted, as scikit-learn requires. `model_.classes` has the schema's order."""

    @property
    def classes_(self) -> NDArray[Any]:
        """The target's categories, sorted."""
        return as_labels(self.model_.classes)[sorted_positions(self.model_.classes)]

    def predict(self, X: Any) -> NDArray[Any]:
        """The likeliest class of each row. It costs nothing."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def predict_proba(self, X: Any) -> NDArray[Any]:
        """Each class's probability for each row, in the order of `classes_`. It costs nothing."""
        rows = self._named(X)
        order = sorted_positions(self.model_.classes)
        return self.model_.predict_proba(rows, self.schema)[:, order]

    def _check_target(self, schema: Schema) -> None:
        if not classes_of(schema):
            raise InputError(
                f"The target {schema.target!r} holds numbers. Use a regressor, or make the target "
                f'a label, as in label = {{ threshold = "{schema.target}", above = 0 }}.'
            )


class BinaryClassifier(PrivateClassifier):
    """A classifier of two classes only."""

    def _check_target(self, schema: Schema) -> None:
        super()._check_target(schema)
        if (count := len(classes_of(schema))) > 2:
            raise InputError(
                f"Only binary classification is supported. The target {schema.target!r} has "
                f"{count} categories, and this needs two categories. Use BoostingClassifier."
            )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


class PrivateRegressor(RegressorMixin, PrivateEstimator):
    def _check_target(self, schema: Schema) -> None:
        if classes_of(schema):
            raise InputError(f"The target {schema.target!r} holds categories. Use a classifier.")
