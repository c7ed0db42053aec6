"""What the estimators share: a protocol, an amount of privacy, and the fitted model."""

from pathlib import Path
from typing import Any, ClassVar, Self

from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from privdl.errors import validating
from privdl.protocols import Model, Protocol
from privdl.protocols.model import as_labels
from privdl.queries.plan import Sites


class PrivateEstimator(BaseEstimator):
    """A subclass names its protocol, and takes `epsilon`, `delta` and that protocol's settings."""

    protocol: ClassVar[type[Protocol]]
    model_: Model

    def __init__(
        self, *, epsilon: Any, delta: float = 0.0, schema: Any = None, ledger: Any = None
    ) -> None:
        self.epsilon, self.delta, self.schema, self.ledger = epsilon, delta, schema, ledger

    def fit(self, sites: Sites, **options: Any) -> Self:
        """Charge each site (epsilon, delta) and learn. `options` are those of `Protocol.fit`."""
        parameters = self.get_params(deep=False)
        fields = parameters.keys() & self.protocol.model_fields
        with validating(type(self).__name__):
            protocol = self.protocol(**{name: parameters[name] for name in fields})
        self.model_ = protocol.fit(sites, self.epsilon, self.delta, **options)
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        check_is_fitted(self)
        return self.model_.predict(X)

    def save(self, path: str | Path) -> None:
        """Write the model as JSON, for `privdl.Model.read` and `privdl predict`."""
        check_is_fitted(self)
        self.model_.save(path)


class PrivateClassifier(ClassifierMixin, PrivateEstimator):
    @property
    def classes_(self) -> NDArray[Any]:
        return as_labels(self.model_.classes)

    def predict_proba(self, X: Any) -> NDArray[Any]:
        check_is_fitted(self)
        return self.model_.predict_proba(X)


class PrivateRegressor(RegressorMixin, PrivateEstimator):
    pass
