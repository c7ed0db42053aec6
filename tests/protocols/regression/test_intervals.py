import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

from privdl import Budget, ExactSite, ExampleLevel, LinearRegression, Schema, SimulatedSite
from privdl.protocols.regression import GLM
from privdl.protocols.regression.residuals import ParetoTail

TRUTH, FITS = np.array([-0.3, 0.5]), 30


def table(rows, schema, epsilon, delta=0, seed=0, **settings):
    site = SimulatedSite(rows, schema, Budget(epsilon, delta), seed=seed)
    return GLM(intervals=True, **settings).fit(site, epsilon, delta).to_frame().set_index("term")


@pytest.mark.parametrize(("family", "delta"), [("linear", 0), ("poisson", 0), ("logistic", 1e-6)])
def test_intervals_cover_the_truth_where_sampling_error_alone_does_not(
    family, delta, simulate, column
):
    """True 95% intervals fail once in 1,000. Linear errors are skewed, counts overdispersed."""
    covered, control, widths = np.zeros(2), np.zeros(2), []
    for seed in range(FITS):
        rows, schema = simulate(family, 3000, TRUTH[1:], TRUTH[0], seed=seed)
        rng, eta = np.random.default_rng(1000 + seed), TRUTH[0] + TRUTH[1] * rows.x0
        if family == "linear":
            rows["y"] = eta + rng.exponential(size=len(rows)) - 1
        elif family == "poisson":
            rows["y"] = rng.poisson(rng.exponential(np.exp(eta)))
        if not seed:
            exact = GLM(family=family, intervals=True).fit(ExactSite(rows, schema), 1)
        found = table(rows, schema, 0.25 if delta else 0.4, delta, seed, family=family)
        assert ((found.p < 0.05) == (found.low * found.high > 0)).all()
        widths.append(found.high - found.low)
        covered += (found.low <= TRUTH) & (found.high >= TRUTH)
        control += np.abs(found.coef - TRUTH) < 1.96 * column(exact, "se")
    assert (np.median(widths, axis=0) < (1.3 if family == "poisson" else 1.2)).all()
    assert binom.cdf(covered, FITS, 0.95).min() > 0.0005 > binom.cdf(control, FITS, 0.95).min()


def test_intervals_cover_an_outcome_with_a_tail_like_that_of_costs(column, monkeypatch):
    """True 95% intervals miss 10 of 60 once in 1,000. The control foresees no clipping."""
    rng = np.random.default_rng(0)
    x = rng.integers(0, 2, 20_000)
    rows = pd.DataFrame({"x": x, "y": rng.lognormal(x / 2, 1.5)})
    schema = Schema.of({"x": {"categories": [0, 1]}, "y": {"range": [0, 2000]}}, "y")
    truth = column(GLM(intervals=True).fit(ExactSite(rows, schema), 1))

    def missed():
        samples = (rows.sample(8000, replace=True, random_state=seed) for seed in range(30))
        fits = [table(s, schema, 1, 1e-6, seed) for seed, s in enumerate(samples)]
        return sum(((found.low > truth) | (found.high < truth)).sum() for found in fits)

    assert missed() < 10
    monkeypatch.setattr(ParetoTail, "clipped", lambda self, limits: 0 * limits)
    assert missed() > 20


def test_intervals_cover_when_each_person_has_several_rows_alike():
    """True 95% intervals miss 6 of 20 once in 3,000. Without the allowance, half miss."""
    schema = Schema.of({"arm": {"categories": [0, 1]}, "y": {"range": [-5, 5]}})
    privacy, missed = ExampleLevel(person="id", max_rows=8), 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        people = pd.DataFrame({"id": range(500), "arm": [0, 1] * 250, "y": rng.normal(size=500)})
        site = SimulatedSite(pd.concat([people] * 8), schema, Budget(99), seed=rng, privacy=privacy)
        model = LinearRegression(formula="y ~ arm", epsilon=99).fit(site)
        missed += model.summary().p["arm[1]"] < 0.05
    assert missed < 6 and "multiplied by 8" in model.methods()


def test_the_methods_sentence_says_which_rows_were_fitted(simulate):
    site = ExactSite(*simulate("linear", 300, TRUTH[1:]))
    model = LinearRegression(formula="y ~ x0", epsilon=1).fit(site, where="x0>=0", holdout=0.25)
    assert "1 site for which x0 >= 0, less a random 25% held out" in model.methods()
    assert "where x0 >= 0" in str(model.model_)


def test_too_much_noise_gives_every_term_a_row_without_bounds(simulate):
    found = table(*simulate("logistic", 100, np.full(8, 0.3)), 0.1)
    hidden = found[found.low == -np.inf]
    assert len(found) == 9 and len(hidden) >= 7 and (hidden.high == np.inf).all()
    assert (hidden.ratio_low == 0).all() and (hidden.p == 1).all()
    assert set(hidden.note) == {"hidden by noise"}


@pytest.mark.parametrize("effect", [6, 10])
def test_a_group_that_is_nearly_separated_is_covered(effect):
    """True 95% intervals miss 4 of 10 once in 1,000."""
    schema = Schema.of({name: {"categories": [0, 1]} for name in "gxy"}, "y")
    missed = 0
    for seed in range(10):
        rng = np.random.default_rng(seed)
        g, x = (rng.random((2, 20_000)) < [[0.2], [0.5]]) * 1
        rows = {"g": g, "x": x, "y": (rng.logistic(size=20_000) < effect * g + x / 2 - 0.5) * 1}
        found = table(rows, schema, 2, 1e-6, seed)
        assert found.low["g[1]"] > 2
        missed += not found.low["g[1]"] < effect < found.high["g[1]"]
        assert found.high["x[1]"] - found.low["x[1]"] < 0.25
    assert missed < 4


@pytest.mark.parametrize("few", [0, 25])
def test_a_rare_reference_stays_the_reference_and_spoils_no_other_term(few):
    rng = np.random.default_rng(few)
    g = np.where(np.arange(20_000) < few, 0, rng.integers(1, 3, 20_000))
    rows = pd.DataFrame({"g": np.array(list("abc"))[g], "x": rng.random(20_000)})
    rows["y"] = rng.normal(np.array([-3, 1, 2])[g] + rows.x)
    columns = {"g": {"categories": list("abc")}, "x": {"range": [0, 1]}, "y": {"range": [-9, 9]}}
    schema = Schema.of(columns, "y")
    for seed in range(3):
        found = table(rows, schema, 2, 1e-6, seed)
        assert list(found.index) == ["Intercept", "g[b]", "g[c]", "x"]
        assert (found.low[:3] < [-3, 4, 5]).all() and (found.high[:3] > [-3, 4, 5]).all()
        assert 0.85 < found.low["x"] < found.high["x"] < 1.15
    plain = GLM().fit(SimulatedSite(rows, schema, Budget(0.02), seed=0), 0.02).to_frame()
    assert list(plain.term) == list(found.index)


def test_a_range_that_is_far_too_wide_costs_little(simulate):
    rows, schema = simulate("linear", 8000, TRUTH)
    wide = Schema.of({name: {"range": [-300, 700]} for name in schema.columns}, "y")
    found, narrow = table(rows, wide, 1, 1e-6), table(rows, schema, 1, 1e-6)
    assert (found.se < 2 * narrow.se).all()
    assert (np.abs(found.coef[1:] - TRUTH) < 4 * found.se[1:]).all()


def test_with_slight_noise_unequal_variances_get_the_robust_error(simulate, column):
    rows, schema = simulate("linear", 6000, TRUTH[:1])
    rows["y"] = (rows.y + 0.3 * rows.x0) * rows.x0
    exact = GLM(intervals=True).fit(ExactSite(rows, schema), 1)
    assert column(exact, "se")[1] > 1.5 * column(exact, "classical_se")[1]
    found = table(rows, schema, 100, 1e-6).se.to_numpy()
    assert found == pytest.approx(column(exact, "se"), rel=0.15)
