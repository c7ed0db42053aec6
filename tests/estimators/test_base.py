import copy
import io
import pickle

import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import VotingClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_val_score

from privdl import (
    BoostingClassifier,
    Budget,
    BudgetExceeded,
    InputError,
    KeyedKFold,
    Ledger,
    LedgerError,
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
    with pytest.raises(LedgerError, match=r"Ledger\.new.*save"):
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


@pytest.fixture
def unsorted(frame, schema):
    """X, y and an estimator whose schema lists the classes out of order."""
    schema = Schema.of(schema.columns | {"ill": {"categories": ["well", "ill"]}}, "ill")
    estimator = BoostingClassifier(epsilon=2, schema=schema, ledger=Ledger.new(Budget(99)))
    return frame.drop(columns="ill"), frame.ill.map({"no": "well", "yes": "ill"}), estimator


def test_scorers_see_sorted_classes(unsorted):
    X, y, estimator = unsorted
    assert cross_val_score(estimator, X, y, cv=2, scoring="roc_auc").min() > 0.8
    assert estimator.fit(X, y).classes_.tolist() == ["ill", "well"]
    assert estimator.model_.classes == ("well", "ill")
    assert np.array_equal(estimator.predict_proba(X), estimator.model_.predict_proba(X)[:, ::-1])


def test_tools_that_recode_the_labels_give_right_chances(unsorted):
    X, y, estimator = unsorted
    for chances in (
        cross_val_predict(estimator, X, y, cv=2, method="predict_proba"),
        VotingClassifier([("a", estimator)], voting="soft").fit(X, y).predict_proba(X),
        CalibratedClassifierCV(estimator, cv=2).fit(X, y).predict_proba(X),
        CalibratedClassifierCV(estimator, cv=2, ensemble=False).fit(X, y).predict_proba(X),
    ):
        assert log_loss(y, chances) < 0.5
    # Codes keep their own names, in the order that leaves the positive class last.
    assert estimator.fit(X, (y == "well") * 1).model_.classes == (1, 0)


def test_labels_that_predictions_would_not_equal_are_refused(frame, schema):
    ledger, wards = Ledger.new(Budget(9)), Schema.of(schema.columns, "ward")
    with pytest.raises(InputError, match="'No'"):
        BoostingClassifier(epsilon=1, schema=schema, ledger=ledger).fit(
            frame, frame.ill.str.title()
        )
    estimator = BoostingClassifier(epsilon=1, schema=wards, ledger=ledger)
    with pytest.raises(InputError, match="recode"):  # 1 and 2 are both codes and wards.
        cross_val_predict(estimator, frame, frame.ward, method="predict_proba")
    assert ledger.spent() == (0, 0)


def test_a_schema_beside_sites_is_theirs_or_refused(frame, schema):
    site = Site(frame, schema, Budget(1))
    narrower = Schema.of({name: schema[name] for name in ("age", "ill")}, "ill")
    with pytest.raises(InputError, match="columns="):
        BoostingClassifier(epsilon=1, schema=narrower).fit(site)
    fitted = BoostingClassifier(epsilon=1, schema=schema).fit(site, target="sex", columns=["age"])
    assert fitted.classes_.tolist() == ["Female", "Male"]
    assert fitted.feature_names_in_.tolist() == ["age"]


@pytest.mark.parametrize("kind", [lambda X: X, pyarrow.table])
def test_arrays_follow_the_order_of_the_fitted_frame(kind, unsorted):
    X, y, estimator = unsorted
    X = X[["change", "age", "ward", "sex"]]
    estimator.fit(kind(X), y)
    assert np.array_equal(estimator.predict_proba(X.to_numpy()), estimator.predict_proba(kind(X)))
    assert estimator.score(X.to_numpy(), y) > 0.75
    assert "rows given to fit" in str(estimator.model_)


@pytest.mark.parametrize("refit", [True, False])
def test_a_search_that_runs_out_of_budget_names_no_model(refit, table, schema):
    ledger = Ledger.new(Budget(2))
    estimator = BoostingClassifier(schema=schema, ledger=ledger)
    search = GridSearchCV(estimator, {"epsilon": [0.25, 1]}, cv=2, refit=refit)
    with pytest.raises(BudgetExceeded, match="search has stopped"):
        search.fit(*table)
    assert not hasattr(search, "best_params_") and ledger.spent() == (1.5, 0)


def test_one_row_moves_no_other_between_keyed_folds(frame):
    def folds(splitter, rows, **groups):
        return [set(rows.index[test]) for _, test in splitter.split(rows, **groups)]

    longer = pd.concat([pd.DataFrame({"age": ["?"]}, [-1]), frame])[frame.columns]
    for splitter, stable in (
        (KeyedKFold(5), True),
        (KFold(5, shuffle=True, random_state=0), False),
    ):
        after = [fold - {-1} for fold in folds(splitter, longer)]
        assert (after == folds(splitter, frame)) == stable
    assert all(700 < len(fold) < 900 for fold in folds(KeyedKFold(5), frame))
    assert folds(KeyedKFold(5, key="b"), frame) != folds(KeyedKFold(5), frame)
    ages = [set(frame.age[list(fold)]) for fold in folds(KeyedKFold(2), frame, groups=frame.age)]
    assert ages[0].isdisjoint(ages[1])


def test_one_row_cannot_turn_missing_labels_into_a_class():
    columns = {"x": {"range": [0, 1]}, "y": {"categories": ["no", "yes"], "missing": [0]}}
    ledger = Ledger.new(Budget(1))
    estimator = BoostingClassifier(epsilon=1, schema=Schema.of(columns, "y"), ledger=ledger)
    with pytest.raises(InputError, match="y holds 1"):
        estimator.fit([[0]] * 10, [0] * 9 + [1])


@pytest.mark.parametrize("word", ["TRUE", "true", "FALSE", "false"])
def test_a_row_that_turns_truth_values_into_text_moves_no_other(word):
    text = "a,b\n" + "".join(f"{word},{i}\n" for i in range(50))
    fewer, more = (pd.read_csv(io.StringIO(text + extra)) for extra in ("", "unknown,0\n"))
    for (_, before), (_, after) in zip(*map(KeyedKFold(5).split, (fewer, more)), strict=True):
        assert set(before) == set(after) - {50}


def test_a_hold_out_that_no_site_could_find_again_is_refused(table, schema):
    ledger = Ledger.new(Budget(1))
    with pytest.raises(InputError, match="holdout needs a site"):
        BoostingClassifier(epsilon=1, schema=schema, ledger=ledger).fit(*table, holdout=0.2)
    assert ledger.spent() == (0, 0)


def test_a_setting_that_a_subclass_fixes_is_used(table, schema):
    class Additive(BoostingClassifier):
        def __init__(self, schema, ledger):
            super().__init__(epsilon=1, interactions=False, schema=schema, ledger=ledger)

    fitted = clone(Additive(schema, Ledger.new(Budget(1)))).fit(*table)
    assert fitted.model_.settings["interactions"] is False


def test_a_masked_cell_is_missing(frame, schema):
    site = Site(frame, schema, Budget(1))
    model = BoostingClassifier(epsilon=1).fit(site, columns=["age"])
    masked, empty, bare = map(
        model.predict_proba, (np.ma.masked_equal([[89]], 89), [[None]], [[89]])
    )
    assert masked.tolist() == empty.tolist() != bare.tolist()


def test_a_polars_frame_has_the_folds_of_a_pandas_one(frame):
    rows = frame[["age", "change"]].assign(seen=pd.date_range("2020-01-01", periods=len(frame)))
    ours, theirs = (next(KeyedKFold().split(each))[1] for each in (rows, polars.from_pandas(rows)))
    assert ours.tolist() == theirs.tolist()
