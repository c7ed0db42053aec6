from dataclasses import replace
from functools import reduce
from operator import or_

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

from privdl import Budget, ExactSite, InputError, Schema, SimulatedSite, Site
from privdl.core.work import Work
from privdl.protocols.regression import GLM, Cox
from privdl.queries.federation import federation

BETA = np.array([0.5, -0.3, 0.0])
FAMILIES = {
    "linear": sm.families.Gaussian(),
    "logistic": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
}


def private(rows, schema, epsilon, delta=0, seed=0, **settings):
    site = SimulatedSite(rows, schema, Budget(epsilon, delta), seed=seed)
    return GLM(**settings).fit(site, epsilon, delta)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_exact_oracle_gives_statsmodels_coefficients_and_errors(family, simulate, column):
    rows, schema = simulate(family, 900, BETA, 0.3, correlation=0.5)
    rows = rows.assign(x1=rows.x1 * 100 + 500, g=np.resize(list("abcc"), 900))
    more = {"x1": {"range": [0, 2000]}, "g": {"categories": list("abc")}}
    schema = Schema.of(dict(schema.columns) | more, "y")
    sites = [ExactSite(part, schema) for part in (rows[:200], rows[200:], rows[:0])]
    model = GLM(family=family, intervals=True).fit(sites, 1)
    peer = smf.glm("y ~ x0 + x1 + x2 + g", rows, family=FAMILIES[family])
    terms = [term.replace("[", "[T.") for term in column(model, "term")]
    assert column(model) == pytest.approx(peer.fit().params[terms], rel=1e-6)
    assert column(model, "classical_se") == pytest.approx(peer.fit().bse[terms], rel=1e-5)
    robust = peer.fit(cov_type="HC0")
    assert column(model, "se") == pytest.approx(robust.bse[terms], rel=1e-5)
    assert column(model, "low") == pytest.approx(robust.conf_int()[0][terms], rel=1e-4)
    assert column(model, "p") == pytest.approx(robust.pvalues[terms], abs=1e-5)


@pytest.mark.parametrize("delta", [0, 1e-6])
@pytest.mark.parametrize("family", FAMILIES)
def test_coefficients_approach_the_exact_ones_as_epsilon_grows(family, delta, simulate, column):
    rows, schema = simulate(family, 4000, BETA, -0.4, correlation=0.3)
    exact = column(GLM(family=family).fit(ExactSite(rows, schema), 1))
    for epsilon, tolerance in ((2, 0.15), (10_000, 0.004)):
        model = private(rows, schema, epsilon, delta, family=family)
        assert column(model) == pytest.approx(exact, abs=tolerance) and model.rounds < 120


def test_strongly_correlated_columns_do_not_make_steps_overshoot(simulate):
    rows, schema = simulate("linear", 4000, np.full(30, 0.04), correlation=0.7)
    for seed in range(3):
        errors = private(rows, schema, 1, seed=seed).predict(rows) - rows.y
        assert np.mean(errors**2) < 0.75 * rows.y.var()


def test_a_repeated_column_shares_its_coefficient_and_has_no_bounds(simulate, column):
    rows, schema = simulate("logistic", 6000, BETA)
    rows["x2"] = rows.x0
    for site in (ExactSite(rows, schema), SimulatedSite(rows, schema, Budget(2, 1e-6), seed=0)):
        model = GLM(intervals=True).fit(site, 2, 1e-6)
        assert column(model)[[1, 3]].sum() == pytest.approx(BETA[0], abs=0.1)
        bounded = np.isfinite(model.to_frame()[["low", "high"]]).all(axis=1)
        assert bounded.tolist() == [True, False, True, False]


def test_a_missing_number_has_its_own_term_and_a_missing_target_is_left_out(simulate, column):
    rows, schema = simulate("linear", 2000, BETA)
    rows.loc[:499, "y"] += 3
    rows.loc[:499, "x2"] = rows.loc[1500:, "y"] = np.nan
    model = GLM().fit(ExactSite(rows, schema), 1)
    found = dict(zip(column(model, "term"), column(model), strict=True))
    assert found["x2[missing]"] == pytest.approx(3, abs=0.2)
    assert column(model) == pytest.approx(column(GLM().fit(ExactSite(rows[:1500], schema), 1)))


def test_steps_end_early_once_only_noise_moves_the_fit(simulate, column):
    rows, schema = simulate("logistic", 4000, BETA)
    model, exact = private(rows, schema, 1000), GLM().fit(ExactSite(rows, schema), 1)
    assert model.rounds < 20 and column(model) == pytest.approx(column(exact), abs=0.005)


def test_a_thousand_categories(simulate):
    rows, schema = simulate("linear", 4000, BETA)
    rows["g"] = np.where(rows.index % 2, rows.index % 1000, 7 * (rows.index % 4))
    rows["y"] += 2 * (rows.g == 14)
    schema = Schema.of(dict(schema.columns) | {"g": {"categories": list(range(1000))}}, "y")
    errors = private(rows, schema, 5).predict(rows) - rows.y
    assert np.mean(errors**2) < 1.15


def test_separable_classes_are_fitted_and_flagged(simulate):
    rows, schema = simulate("logistic", 200, BETA)
    rows["y"] = (rows.x0 > 0) * 1
    model = GLM(intervals=True).fit(ExactSite(rows, schema), 1)
    assert (model.predict(rows) == rows.y).all() and "separated" in str(model)
    assert model.to_frame().high[1] == np.inf
    assert "did not settle" in str(GLM().fit(ExactSite(rows, schema), 1))


NUMBER, BINARY = {"range": [-1, 1]}, {"categories": [0, 1]}


@pytest.mark.parametrize(
    ("feature", "target", "settings", "message"),
    [
        (NUMBER, NUMBER, {"family": "logistic"}, "two categories"),
        (NUMBER, NUMBER, {"family": "poisson"}, "never negative"),
        (NUMBER, NUMBER, {"family": "phase"}, "use reboot"),
        (NUMBER, {"categories": [0, 1, 2]}, {}, "two categories"),
        ({"categories": list(range(3001))}, BINARY, {}, "at most 3,000"),
        ({"categories": list(range(121))}, BINARY, {"intervals": True}, "at most 120"),
    ],
)
def test_what_cannot_be_fitted_is_refused_free(feature, target, settings, message):
    site = Site({"x": [0], "y": [0]}, Schema.of({"x": feature, "y": target}, "y"), Budget(1))
    with pytest.raises(InputError, match=message):
        GLM(**settings).fit(site, 1)
    assert site.ledger.spent() == (0, 0)


def test_train_prints_the_table_of_intervals(files, run):
    run("site init north --data rows.csv --schema schema.toml --epsilon 50")
    assert "--protocol glm" in run("train north --intervals --epsilon 25 --out m.json", 2)
    line = "train north --protocol glm --intervals --epsilon 25 --out m.json"
    assert {"[0.025", "P>|z|", "sex[Male]"} <= set(run(line).split())
    age = run(f"{line} --json")["coefficients"][1]
    assert age["term"] == "age" and 0.05 < age["low"] < age["coef"] < age["high"] < 0.15


@pytest.mark.parametrize("epsilon", [0.03, 0.25])
def test_where_noise_hides_the_signal_the_fit_is_no_worse_than_a_constant(epsilon, simulate):
    rows, schema = simulate("logistic", 4000, np.zeros(60), -2.7)
    schema = Schema.of({name: {"range": [-4, 40]} for name in schema.features} | {"y": BINARY}, "y")

    def loss(chances):
        return -np.log(np.where(rows.y, chances, 1 - chances)).mean()

    models = [private(rows, schema, epsilon, seed=seed) for seed in range(12)]
    losses = [loss(model.predict_proba(rows)[:, 1]) for model in models]
    assert np.mean(losses) < 1.03 * loss(rows.y.mean())
    assert any("Little was learned" in str(model) for model in models)


def test_nearly_collinear_columns_do_not_stall_predictions(simulate):
    rows, schema = simulate("linear", 20_000, np.array([3.0, -3.0]), correlation=0.97)
    errors = private(rows, schema, 1, 1e-6).predict(rows) - rows.y
    assert np.mean(errors**2) < 1.03


def test_a_term_for_the_site_takes_up_the_sites_differences(simulate):
    rows, schema = simulate("linear", 6000, BETA)
    parts = {"north": rows[:3000], "south": rows[3000:].assign(y=rows.y + 2, x0=rows.x0 + 1)}
    sites = [
        SimulatedSite(p, schema, Budget(9), seed=i, name=n)
        for i, (n, p) in enumerate(parts.items())
    ]
    for formula, name, shift in (
        ("site", "site[south]", 1.5),
        ("C(site, ref='south')", "site[north]", -1.5),
    ):
        found = GLM(formula=f"y ~ x0 + {formula}").fit(sites, 4).to_frame().set_index("term").coef
        assert found[["x0", name]].tolist() == pytest.approx([0.5, shift], abs=0.15)


def test_a_formula_takes_a_cohort_and_leaves_out_incomplete_rows(simulate, column):
    rows, schema = simulate("poisson", 600, BETA)
    rows.loc[:99, "x0"] = rows.loc[100:199, "x2"] = np.nan
    model = GLM(formula="y ~ x0", family="poisson").fit(ExactSite(rows, schema), 1, where="x1>0")
    peer = smf.poisson("y ~ x0", rows[rows.x1 > 0]).fit(disp=0)
    assert column(model) == pytest.approx(peer.params) and f"Rows: {peer.nobs}" in str(model)
    assert np.isfinite(model.predict(rows)).all() and model.table.features == ["x0"]


@pytest.mark.parametrize(
    "protocol",
    [
        GLM(intervals=True, family="poisson"),
        GLM(formula="log1p(y) ~ x0 * cut(x1, [-1, 0, 1]) + offset(x2)"),
        Cox(formula="Surv(y, x2 > 0) ~ x0 + I(x0^2) + cut(x1, [0])"),
    ],
)
def test_no_query_is_larger_than_the_fit_told_the_servers(protocol, simulate, monkeypatch):
    rows, schema = simulate("poisson", 2000, BETA, 2)
    site = SimulatedSite(rows.mask(rows < -2), schema, Budget(1000, 1e-3), seed=0)
    ask, works = site.ask, [protocol.job(federation(site)).work]
    monkeypatch.setattr(site, "ask", lambda *a: (works.append(Work.of(a[2], schema)), ask(*a))[1])
    protocol.fit(site, 1000, 1e-6)
    assert len(works) > 5 and reduce(or_, works) == works[0]


def test_train_takes_a_formula_and_forecasts_its_intervals(files, run):
    run("site init north --data rows.csv --schema schema.toml --epsilon 50")
    line = "train north --formula ill~sex+age --epsilon 25"
    assert "Give rate" in run(f"{line} --dry-run --rows 2000", 2)
    assert "--dry-run" in run(f"{line} --rows 2000 --out m.json", 2)
    forecast = run(f"{line} --dry-run --rows 2000 --rate 0.3 --json")["forecast"]["terms"]
    assert [term["term"] for term in forecast] == ["Intercept", "sex[Male]", "age"]
    shown = run(f"{line} --out m.json")
    assert all(text in shown for text in ("odds ratio", "sex[Female]", "We fitted a logistic"))
    cox = run("train north --formula Surv(age,ill)~sex --epsilon 25 --out c.json --json")
    assert cox["protocol"] == "cox" and cox["coefficients"][0]["hazard_ratio"] > 0


@pytest.mark.parametrize("change", [{"long": 0}, {"wide": 0}])
def test_the_shortcuts_for_large_tables_find_the_same_fit(change, simulate, column, monkeypatch):
    rows, schema = simulate("logistic", 6000, BETA, correlation=0.3)
    rows.loc[:999, "x2"] = np.nan
    monkeypatch.setattr(GLM, "tuning", replace(GLM.tuning, **change))
    exact = column(GLM().fit(ExactSite(rows, schema), 1))
    assert column(private(rows, schema, 300)) == pytest.approx(exact, abs=0.02)


def test_a_long_tailed_column_does_not_blow_up_predicted_counts():
    rng = np.random.default_rng(0)
    days = np.where(rng.random(8000) < 0.01, 60, rng.poisson(2, 8000))
    rows = {"days": days, "y": rng.poisson(np.exp(0.3 * days.clip(max=6) - 1))}
    schema = Schema.of({"days": {"range": [0, 60]}, "y": {"range": [0, 30]}}, "y")
    model = private(rows, schema, 0.5, family="poisson")
    intercept, slope = model.to_frame().coef
    assert model.predict(rows).max() < 10 < np.exp(intercept + 60 * slope)
    assert "capped" in str(model)


def test_a_number_that_is_nearly_always_0_gets_no_wild_slope(simulate):
    rows, schema = simulate("linear", 3000, BETA)
    rows["pool"] = np.where(rows.index < 10, 700, 0)
    schema = Schema.of(dict(schema.columns) | {"pool": {"range": [0, 800]}}, "y")
    for seed in range(4):
        errors = private(rows, schema, 4, 1e-6, seed).predict(rows) - rows.y
        assert np.mean(errors**2) < 1.1
