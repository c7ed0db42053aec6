from privdl.estimators.base import PrivateClassifier
from privdl.protocols.boosting import Boosting


class BoostingClassifier(PrivateClassifier):
    """A private additive model: one learned shape for each column."""

    protocol = Boosting
