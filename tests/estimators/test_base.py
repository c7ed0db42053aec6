import copy
import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score

from privdl import (
    BoostingClassifier,
    Budget,
    BudgetExceeded,
    InputError,
    Ledger,
    PrivdlError,
    Schema,
    Site,
)


@pytest.fixture
def table(frame):
    return frame.drop(columns="ill"), frame.ill


def test_clones_and_searches_spend_from_one_ledger(table, schema):
    ledger = Ledger.new(Budget(8))
    estimator = BoostingClassifier(epsilon=1, schema=schema, ledger=ledger)
    assert len(cross_val_score(estimator, *table, cv=2, scoring="roc_auc")) == 2
    GridSearchCV(estimator, {"delta": [0, 0.0]}, cv=2).fit(*table)
    copy.deepcopy(estimator).fit(*table)
    assert ledger.spent() == (8, 0)
    with pytest.raises(BudgetExceeded):
        clone(estimator).fit(*table)
    with pytest.raises((PrivdlError, TypeError)):
        pickle.dumps(estimator)


def test_a_pickle_shares_a_stored_ledger(table, schema, tmp_path):
    ledger = Ledger.new(Budget(1), tmp_path / "ledger.sqlite")
    estimator = BoostingClassifier(epsilon=1, schema=schema, ledger=ledger)
    pickle.loads(pickle.dumps(estimator)).fit(*table)
    assert ledger.spent() == (1, 0)


def test_arrays_follow_the_order_of_the_schema(table, schema):
    X, y = table
    fitted = BoostingClassifier(epsilon=9, schema=schema, ledger=Ledger.new(Budget(9)))
    fitted.fit(X.to_numpy(), y.to_numpy())
    assert fitted.classes_.tolist() == ["no", "yes"] and fitted.n_features_in_ == 4
    assert np.array_equal(fitted.predict_proba(X.to_numpy()), fitted.predict_proba(X))
    assert fitted.score(X, y) > 0.75


def test_y_holds_the_labels_that_a_rule_would_give(frame, schema):
    schema = Schema.of(schema.columns | {"old": {"threshold": "age", "above": 60}}, "old")
    estimator = BoostingClassifier(epsilon=9, schema=schema, ledger=Ledger.new(Budget(18)))
    for arguments in ([frame], [frame.drop(columns="age"), frame.age > 60]):
        assert 0.7 < estimator.fit(*arguments).score(frame, frame.age > 60) < 0.9


def test_misuse_is_refused_before_any_charge(table, frame, schema):
    (X, y), ledger = table, Ledger.new(Budget(1))
    numeric = Schema.of(schema.columns, "age")
    for terms, arguments, message in [
        ({"schema": schema}, (X, y), "ledger="),
        ({"schema": schema, "ledger": ledger}, (X, y[:5]), "length"),
        ({"schema": schema, "ledger": ledger}, (X.to_numpy()[:, :2], y), "4 column"),
        ({"schema": numeric, "ledger": ledger}, (frame,), "regressor"),
        ({"ledger": ledger}, (Site(frame, schema, Budget(1)),), "own targets"),
    ]:
        with pytest.raises(InputError, match=message):
            BoostingClassifier(epsilon=1, **terms).fit(*arguments)
    assert ledger.spent() == (0, 0)
