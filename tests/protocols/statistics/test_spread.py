import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import privdl
from privdl import Budget, ExactSite, InputError, Schema, SimulatedSite
from privdl.protocols.statistics.tails import Tail

LEVELS = [0.01, 0.25, 0.5, 0.9]


@settings(max_examples=25)
@given(
    st.lists(st.sampled_from([0, 0.3, 7]) | st.floats(-50, 50, width=16), min_size=2, max_size=30),
    st.sampled_from([(-50, 50), (-50.5, 1e9)]),
)
def test_without_noise_they_are_numpys(values, ends):
    site = ExactSite(pd.DataFrame({"x": [*values, None]}), Schema.of({"x": {"range": ends}}))
    found = privdl.quantile(site, "x", LEVELS, epsilon=1)
    assert found.value == pytest.approx(np.quantile(values, LEVELS), abs=1e-6)
    assert privdl.std(site, "x", epsilon=1).value == pytest.approx(np.std(values, ddof=1), abs=1e-4)


@pytest.mark.parametrize("delta", [0, 1e-6])
def test_a_range_far_too_wide_costs_little(delta):
    """Seeded. A sum of squares over this range would miss the sd by thousands."""
    rows = pd.DataFrame({"x": np.random.default_rng(0).normal(37, 0.5, 5000)})
    site = SimulatedSite(rows, Schema.of({"x": {"range": [0, 1e6]}}), Budget(2, 2e-6), seed=0)
    assert privdl.std(site, "x", epsilon=1, delta=delta).value == pytest.approx(0.5, abs=0.05)
    assert privdl.median(site, "x", epsilon=1, delta=delta).value == pytest.approx(37, abs=0.05)


def test_whole_numbers_have_whole_quantiles(frame, schema):
    site = SimulatedSite(frame, schema, Budget(1), seed=0)
    found = privdl.quantile(site, "age", [0.25, 0.75], by="sex", epsilon=1)
    truth = frame.groupby("sex").age.quantile([0.25, 0.75]).unstack().to_numpy()
    assert found.labels == {"sex": ["Female", "Male", None], "quantile": [0.25, 0.75]}
    assert np.isin(found.value[:2] - truth, [-1, 0, 1]).all()
    assert np.array(found.interval())[:, 2].tolist() == [[0, 0], [100, 100]]  # No row lacks a sex.
    assert [line["value"] == "?" for line in found.readable()] == [False] * 4 + [True] * 2


@pytest.mark.parametrize("q", [0, 1, 50, float("nan"), "half", [], [0.5, 2]])
def test_a_quantile_is_between_0_and_1(frame, schema, q):
    with pytest.raises(InputError, match="above 0 and below 1"):
        privdl.quantile(ExactSite(frame, schema), "age", q, epsilon=1)


def test_the_sd_of_a_skewed_column_includes_its_hidden_tail(monkeypatch):
    """Seeded. Each median has a standard error of about 0.04, so 1 seed in 100 would fail."""
    schema = privdl.Schema.of({"x": {"range": [0, 1e5]}})

    def median_ratio():
        rng, ratios = np.random.default_rng(0), []
        for _ in range(25):
            x = rng.lognormal(2, 1.3, 5000)
            site = privdl.SimulatedSite({"x": x}, schema, privdl.Budget(0.3), seed=rng)
            ratios.append(privdl.std(site, "x", epsilon=0.3).value / x.std())
        return np.median(ratios)

    assert 0.82 < median_ratio() < 1.15
    monkeypatch.setattr(Tail, "estimate", lambda tail, members: np.zeros((2, len(members))))
    assert median_ratio() < 0.82


def test_a_lone_figure_that_noise_swamps_is_not_shown(frame, schema):
    site = privdl.SimulatedSite(frame[:5], schema, privdl.Budget(1), seed=0)
    assert "sd of age: ? (95%" in repr(privdl.std(site, "age", epsilon=0.1))


def test_a_closer_look_does_not_put_rows_back_at_the_end_of_a_vast_range():
    """Seeded. A false cell spoils about 1 run in 20, so 3 of 10 is a false alarm in 100 seeds."""
    rng, schema = np.random.default_rng(0), privdl.Schema.of({"x": {"range": [0, 1e5]}})
    spoilt = 0
    for _ in range(10):
        x = rng.lognormal(0.4, 1, 4000)
        site = privdl.SimulatedSite({"x": x}, schema, privdl.Budget(1), seed=rng)
        spoilt += not 0.5 < privdl.std(site, "x", epsilon=1).value / x.std() < 2
    assert spoilt < 3
