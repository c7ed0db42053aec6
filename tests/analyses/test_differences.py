import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_ind
from statsmodels.stats.proportion import confint_proportions_2indep

import privdl
from privdl import Budget, ExactSite, InputError, Schema, SimulatedSite
from privdl.protocols.statistics.moments import ClippedMoments


def test_without_noise_means_get_welchs_test(frame, schema):
    rows = frame[:40]
    found = privdl.difference(ExactSite(rows, schema), "age", by="ward", groups=(3, 1), epsilon=1)
    welch = ttest_ind(rows.age[rows.ward == 3], rows.age[rows.ward == 1], equal_var=False)
    assert found.p_value == pytest.approx(welch.pvalue, rel=1e-5)
    assert found.interval(0.9) == pytest.approx(welch.confidence_interval(0.9))


@pytest.mark.parametrize(
    ("measure", "compare", "method", "tolerance"),
    [
        ("risk_difference", "diff", "newcomb", 1e-6),
        ("risk_ratio", "ratio", "log", 1e-2),
        ("odds_ratio", "odds-ratio", "logit", 1e-2),
    ],
)
def test_without_noise_risks_match_statsmodels(frame, schema, measure, compare, method, tolerance):
    found = privdl.difference(ExactSite(frame, schema), "ill", by="sex", measure=measure, epsilon=1)
    counts = (frame.ill == "yes").groupby(frame.sex).agg(["sum", "size"]).values[::-1].ravel()
    limits = confint_proportions_2indep(*counts, compare=compare, method=method)
    assert (found.low, found.high) == pytest.approx(limits, rel=tolerance)
    null = float(measure != "risk_difference")
    assert min(abs(end - null) for end in found.interval(1 - found.p_value)) < 1e-5


@pytest.mark.parametrize("column", ["age", "ill"])
def test_a_true_null_is_seldom_rejected_unless_the_noise_is_ignored(frame, schema, column):
    """Seeded; with other seeds, about 1 false alarm in 200 a case."""
    rng, p_values, naive = np.random.default_rng(0), [], []
    for _ in range(60):
        rows = frame.sample(1000, replace=True, random_state=rng)
        rows["sex"] = rng.choice(["Female", "Male"], 1000)
        site = SimulatedSite(rows, schema, Budget(1), seed=rng)
        found = privdl.difference(site, column, by="sex", epsilon=0.15 if column == "age" else 0.05)
        values = rows.age if column == "age" else rows.ill == "yes"
        p_values.append(found.p_value)
        naive.append(abs(found.value) > 1.96 * values.std() / 250**0.5)
    assert np.mean(np.array(p_values) < 0.05) <= 0.12 < np.mean(naive)


def test_a_real_difference_is_found(frame, schema):
    site = SimulatedSite(frame, schema, Budget(1), seed=0)
    found = privdl.difference(site, "age", by="ill", epsilon=1)
    assert 0 < found.low < frame.groupby("ill").age.mean().diff()["yes"] < found.high
    assert found.p_value < 1e-6


def test_a_persons_rows_are_not_counted_as_independent(frame, schema):
    def width(rows, **terms):
        site = SimulatedSite(rows, schema, Budget(1e4), seed=0, **terms)
        return np.ptp(privdl.difference(site, "ill", by="sex", epsilon=1e4).interval())

    copies = pd.concat([frame.assign(id=frame.index)] * 4)
    people = privdl.ExampleLevel(person="id", max_rows=4)
    assert width(copies, privacy=people) == pytest.approx(width(frame), rel=0.01)


def test_the_event_is_1_in_either_order_and_a_hidden_ratio_is_unbounded():
    schema = Schema.of({"died": {"categories": [1, 0]}, "arm": {"categories": ["a", "b"]}})
    site = ExactSite(pd.DataFrame({"died": [0, 0, 1, 0], "arm": list("aabb")}), schema)
    found = privdl.difference(site, "died", by="arm", measure="risk_ratio", epsilon=1)
    assert (found.outcome, found.high, found.to_dict()["high"]) == ("died=1", np.inf, None)
    assert privdl.difference(site, "died", by="arm", epsilon=1).value == 0.5


@pytest.mark.parametrize(
    ("column", "terms", "cause"),
    [
        ("age", {"by": "ward"}, "Name the two groups"),
        ("age", {"by": "ward", "groups": (1, 1)}, "Name the two groups"),
        ("age", {"by": "sex", "measure": "risk_ratio"}, "Say which is the event"),
        ("ward", {"by": "sex"}, "Say which is the event"),
        ("ill", {"by": "sex", "measure": "mean_difference"}, "not a column of numbers"),
        ("ill", {"by": "sex", "measure": "hazard"}, "one of"),
        ("ill", {"by": "ill"}, "both"),
    ],
)
def test_bad_input_is_free(frame, schema, column, terms, cause):
    site = SimulatedSite(frame, schema, Budget(1), seed=0)
    with pytest.raises(InputError, match=cause):
        privdl.difference(site, column, **terms, epsilon=1)
    assert site.ledger.spent() == (0, 0)


def test_a_difference_of_long_tailed_means_is_covered(monkeypatch):
    """Seeded. At the true 97%, other seeds would raise about 1 false alarm in 100."""
    schema = privdl.Schema.of({"x": {"range": [0, 1e4]}, "arm": {"categories": [0, 1]}})
    rng, arm, truth = np.random.default_rng(0), np.arange(600) % 2, np.exp(2.125) - np.exp(1.125)
    found = []
    for _ in range(40):
        rows = {"x": rng.lognormal(arm, 1.5), "arm": arm}
        site = privdl.SimulatedSite(rows, schema, privdl.Budget(1), seed=rng)
        found.append(privdl.difference(site, "x", by="arm", epsilon=1))
    assert np.mean([each.low < truth < each.high for each in found]) >= 0.88
    monkeypatch.setattr(ClippedMoments, "_lost", lambda *_, **__: np.zeros((2, 2, 2)))
    assert np.mean([each.low < truth < each.high for each in found]) < 0.8


def test_outliers_in_one_group_are_covered_and_clean_groups_keep_their_power():
    """Seeded. At the true 95% and 80%, other seeds would raise about 1 false alarm in 100."""
    schema = privdl.Schema.of({"x": {"range": [0, 100]}, "arm": {"categories": [0, 1]}})
    rng, arm = np.random.default_rng(0), np.arange(4000) % 2

    def trials(shift, outlying):
        for _ in range(30):
            x = np.where(rng.random(4000) < outlying * arm, 60, rng.normal(5 + shift * arm))
            site = privdl.SimulatedSite({"x": x, "arm": arm}, schema, privdl.Budget(1), seed=rng)
            yield privdl.difference(site, "x", by="arm", epsilon=1).interval()

    assert sum(low < 0.004 * 55 < high for low, high in trials(0, 0.004)) >= 25
    assert sum(low > 0 for low, _ in trials(0.15, 0)) >= 18


def test_sites_can_be_compared_and_dates_are_shown_as_dates():
    schema = privdl.Schema.of({"seen": {"range": ["2020-01-01", "2030-01-01"]}})
    days = {"b": ["2024-03-01", "2024-03-03"], "a": ["2024-02-01", "2024-02-03"]}
    sites = [privdl.ExactSite({"seen": seen}, schema, name=name) for name, seen in days.items()]
    text = repr(privdl.difference(sites, "seen", by="site", epsilon=1))
    assert "b (2024-03-02) against a (2024-02-02)" in text and "29 days" in text
