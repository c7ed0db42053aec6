"""Classifiers whose models are rules. `print(classifier.model_)` shows them."""

from typing import Any

from privdl.estimators.base import PrivateClassifier
from privdl.protocols.rules import Conjunction, DecisionList


class ConjunctionClassifier(PrivateClassifier):
    """Predicts the positive class where all of at most `max_conditions` conditions hold."""

    protocol = Conjunction

    def __init__(
        self,
        *,
        epsilon: Any,
        delta: float = 0.0,
        schema: Any = None,
        ledger: Any = None,
        max_conditions: int = Conjunction.model_fields["max_conditions"].default,
    ) -> None:
        super().__init__(epsilon=epsilon, delta=delta, schema=schema, ledger=ledger)
        self.max_conditions = max_conditions


class DecisionListClassifier(PrivateClassifier):
    """Predicts by the first that holds of at most `max_rules` rules, each on one column."""

    protocol = DecisionList

    def __init__(
        self,
        *,
        epsilon: Any,
        delta: float = 0.0,
        schema: Any = None,
        ledger: Any = None,
        max_rules: int = DecisionList.model_fields["max_rules"].default,
    ) -> None:
        super().__init__(epsilon=epsilon, delta=delta, schema=schema, ledger=ledger)
        self.max_rules = max_rules
