import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import privdl
from privdl import Budget, ExactSite, InputError, Schema, SimulatedSite, Site, evaluate
from privdl.protocols.boosting import Boosting


@pytest.fixture(scope="module")
def model(frame, schema):
    return Boosting().fit(ExactSite(frame, schema), 1, holdout=0.25)


def test_exact_metrics_match_those_of_the_raw_rows(model, frame, schema):
    found = evaluate(model, ExactSite(frame, schema), rows="all", epsilon=1)
    auc = roc_auc_score(frame.ill, model.predict_proba(frame)[:, 1])
    assert found["auc"] == pytest.approx(auc, abs=0.004) and found["rows"] == 4000
    assert found["accuracy"] == pytest.approx(np.mean(model.predict(frame) == frame.ill))
    assert found["calibration_error"] < 0.03
    flipped = frame.assign(ill=frame.ill.map({"no": "yes", "yes": "no"}))
    assert (
        evaluate(model, ExactSite(flipped, schema), rows="all", epsilon=1)["calibration_error"]
        > 0.4
    )


@pytest.mark.parametrize("target", ["ward", "age"])
def test_many_classes_and_numbers(target, frame, schema):
    site = ExactSite(frame, Schema.of(schema.columns, target))
    model = Boosting().fit(site, 1)
    found, predicted = evaluate(model, site, rows="all", epsilon=1), model.predict(frame)
    if target == "ward":
        assert found["accuracy"] == pytest.approx(np.mean(predicted == frame.ward))
    else:
        assert found["rmse"] == pytest.approx(np.sqrt(np.mean((predicted - frame.age) ** 2)))


def test_only_held_back_rows_are_scored(model, frame, schema):
    site = ExactSite(frame, schema)
    assert 850 < evaluate(model, site, epsilon=1)["rows"] < 1150
    assert 400 < evaluate(model, site, where="sex=Male", epsilon=1)["rows"] < 600


def test_the_stated_sd_is_the_noise_s(model, frame, schema):
    """40 runs put the ratio outside (0.5, 2) with a chance under 1e-4."""
    site = SimulatedSite(frame, schema, Budget(40), seed=0)
    results = [evaluate(model, site, rows="all", epsilon=0.5) for _ in range(40)]
    assert 0.5 < np.std([r["auc"] for r in results]) / results[0].sds["auc"] < 2
    assert site.ledger.spent() == (20, 0)
    quieter = evaluate(model, site, rows="all", epsilon=2.5)
    assert np.std([r["auc"] for r in results]) / quieter.sds["auc"] > 2


def test_refusals_are_free(model, frame, schema):
    site = Site(frame, schema, Budget(1))
    other = Site(frame, Schema.of(schema.columns | {"age": {"range": [0, 9]}}, "ill"), site.ledger)
    for arguments, options, message in [
        ((model.model_copy(update={"holdout": 0}), site), {}, "held back no rows"),
        ((model, site), {"bins": 3}, "even"),
        ((model, other), {}, "'age'"),
        ((Boosting(), site), {}, "fitted"),
    ]:
        with pytest.raises(InputError, match=message):
            evaluate(*arguments, epsilon=1, **options)
    assert site.ledger.spent() == (0, 0)


def test_the_command(files, run):
    run("site init a --data rows.csv --schema schema.toml --epsilon 30")
    run("train a --epsilon 10 --holdout 0.3 --out m.json")
    assert run("evaluate m.json a --epsilon 10 --json")["auc"] > 0.8
    assert "Calibration" in run("evaluate m.json a --epsilon 10")
    run("evaluate m.json a --epsilon 1", code=3)


def test_a_site_made_anew_cannot_tell_which_rows_were_held_back(frame, schema):
    first, again = (privdl.Site(frame, schema, privdl.Budget(2)) for _ in range(2))
    model = privdl.LogisticRegression(epsilon=1).fit(first, holdout=0.2)
    with pytest.raises(privdl.InputError, match="holds back other rows"):
        privdl.evaluate(model, again, epsilon=1)
    assert again.ledger.spent()[0] == 0
    assert privdl.evaluate(model, first, epsilon=1)["rows"] == pytest.approx(800, abs=250)


def test_calibration_leaves_out_bins_that_are_only_noise(frame, schema):
    """Seeded. One of the 19 empty bins would show in about 1 seed of 10; half of them used to."""
    site = privdl.SimulatedSite(frame, schema, privdl.Budget(1), seed=0)
    model = privdl.ConjunctionClassifier(epsilon=1).fit(ExactSite(frame, schema)).model_
    exact = evaluate(model, ExactSite(frame, schema), rows="all", epsilon=1).calibration
    noisy = evaluate(model, site, rows="all", epsilon=0.1).calibration
    assert noisy and {line["from"] for line in noisy} <= {line["from"] for line in exact}


def test_no_rows_are_held_back_for_a_model_that_cannot_be_evaluated(frame, schema):
    site, model = ExactSite(frame, schema), privdl.LinearRegression("log1p(age) ~ sex", epsilon=1)
    with pytest.raises(InputError, match="Leave out holdout"):
        model.fit(site, holdout=0.2)
    with pytest.raises(InputError, match=r"not of 'log1p\(age\)'"):
        evaluate(model.fit(site), site, rows="all", epsilon=1)
