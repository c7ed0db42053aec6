"""Classifiers whose models are rules. `print(classifier.model_)` shows them."""

from dataclasses import dataclass

from privdl.estimators.base import BinaryClassifier
from privdl.protocols.rules import Conjunction, DecisionList


@dataclass(kw_only=True, eq=False, repr=False)
class ConjunctionClassifier(BinaryClassifier):
    """Predicts the positive class where all of at most `max_conditions` conditions hold.

    The positive class is the last that the schema lists. `print(model_)` shows the rule.

    Parameters
    ----------
    max_conditions : int, default 30
    epsilon, delta, share, shared, schema, ledger
        As for `BoostingClassifier`.

    Examples
    --------
    >>> import privdl
    >>> columns = {"smokes": {"categories": ["no", "yes"]}, "ill": {"categories": [0, 1]}}
    >>> rows = {"smokes": ["no", "no", "yes"] * 500, "ill": [0, 0, 1] * 500}
    >>> site = privdl.Site(rows, privdl.Schema.of(columns, "ill"), privdl.Budget(5))
    >>> privdl.ConjunctionClassifier(epsilon=5).fit(site).predict({"smokes": ["no", "yes"]})
    array([0, 1])
    """

    protocol = Conjunction

    max_conditions: int = Conjunction.model_fields["max_conditions"].default


@dataclass(kw_only=True, eq=False, repr=False)
class DecisionListClassifier(BinaryClassifier):
    """Predicts by the first that holds of at most `max_rules` rules, each on one column.

    `print(model_)` shows the rules.

    Parameters
    ----------
    max_rules : int, default 20
    epsilon, delta, share, shared, schema, ledger
        As for `BoostingClassifier`.

    Examples
    --------
    >>> import privdl
    >>> columns = {"smokes": {"categories": ["no", "yes"]}, "ill": {"categories": [0, 1]}}
    >>> rows = {"smokes": ["no", "no", "yes"] * 500, "ill": [0, 0, 1] * 500}
    >>> site = privdl.Site(rows, privdl.Schema.of(columns, "ill"), privdl.Budget(5))
    >>> privdl.DecisionListClassifier(epsilon=5).fit(site).predict({"smokes": ["no", "yes"]})
    array([0, 1])
    """

    protocol = DecisionList

    max_rules: int = DecisionList.model_fields["max_rules"].default
