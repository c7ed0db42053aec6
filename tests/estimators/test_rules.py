import pytest
from sklearn.base import clone

import privdl
from privdl import planted


@pytest.mark.parametrize(
    ("estimator", "setting"),
    [("ConjunctionClassifier", "max_conditions"), ("DecisionListClassifier", "max_rules")],
)
def test_a_rule_classifier_takes_its_setting_and_prints_its_rules(estimator, setting):
    data = planted.conjunction(4000, 6, 2)
    site = privdl.SimulatedSite(data.train, data.schema, privdl.Budget(5), seed=0)
    fitted = clone(getattr(privdl, estimator)(epsilon=5, **{setting: 4})).fit(site)
    assert fitted.model_.settings == {setting: 4} and data.error(fitted) == 0
    assert "\nelse y is " in str(fitted.model_)
