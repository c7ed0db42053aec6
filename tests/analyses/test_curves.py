import json

import numpy as np
import pandas as pd
import pytest
from statsmodels.duration.survfunc import SurvfuncRight, survdiff

import privdl
from privdl import Budget, ExactSite, Schema, SimulatedSite
from privdl.protocols.statistics.lifetables import LifeTable

SCHEMA = Schema.of(
    {
        "days": {"range": [0, 36_500]},
        "status": {"categories": ["dead", "alive"]},
        "arm": {"categories": ["a", "b", "$c^$"]},
    }
)


def cohort(rng, size, ratio=1.0, digits=0):
    arm = rng.choice(SCHEMA["arm"].categories, size)
    death, leaving = rng.exponential(500 / ratio ** (arm == "b")), rng.uniform(0, 1500, size)
    status = np.where(death < leaving, "dead", "alive")
    return pd.DataFrame(
        {"days": np.minimum(death, leaving).round(digits), "status": status, "arm": arm}
    )


def fitted(site, epsilon=1):
    return privdl.survival(site, time="days", event="status=dead", by="arm", epsilon=epsilon)


@pytest.mark.parametrize("digits", [-2, 0, 9])
def test_without_noise_it_matches_statsmodels(digits):
    rows = cohort(np.random.default_rng(0), 600, 1.3, digits)
    found, dead = fitted(ExactSite(rows, SCHEMA)), rows.status == "dead"
    statistic, p_value = survdiff(rows.days, dead, rows.arm)
    assert found.log_rank.statistic == pytest.approx(statistic, rel=5e-3)
    assert (found.log_rank.df, found.p_value) == (2, pytest.approx(p_value, rel=1e-2))
    medians = found.medians().set_index("group")
    for arm, curve in found.to_frame().groupby("group"):
        peer = SurvfuncRight(rows.days[rows.arm == arm], dead[rows.arm == arm])
        times, survival, error = (
            x[:-1] for x in (peer.surv_times, peer.surv_prob, peer.surv_prob_se)
        )
        power = np.exp(1.959964 * error / survival / -np.log(survival))
        truth = np.column_stack([survival, survival**power, survival ** (1 / power)])
        places = np.searchsorted(curve.time, times + 0.2, side="right") - 1
        gaps = curve[["survival", "low", "high"]].values[places] - truth
        assert np.abs(gaps).max() < (0.02 if digits > 0 else 1e-6)
        assert medians["median"][arm] == pytest.approx(peer.quantile(0.5), abs=0.5)
        assert medians.n[arm] == (rows.arm == arm).sum()


def test_bands_and_the_test_count_the_noise(monkeypatch):
    """Seeded; with other seeds, about 1 false alarm in 100. The control ignores the noise."""

    def trials(runs):
        rng, covered, rejected = np.random.default_rng(0), [], []
        for _ in range(runs):
            found = fitted(SimulatedSite(cohort(rng, 3000), SCHEMA, Budget(1), seed=rng), 0.15)
            curves = found.to_frame()
            truth = np.exp(-curves.time / 500)
            covered.append(((curves.low <= truth) & (truth <= curves.high)).mean())
            rejected.append(found.p_value < 0.05)
        return np.mean(covered), np.mean(rejected)

    covered, rejected = trials(40)
    assert covered > 0.9 and rejected < 0.16
    monkeypatch.setattr(LifeTable, "_variance", 0.0)
    covered, rejected = trials(15)
    assert covered < 0.85 and rejected > 0.2


def test_a_private_curve_is_near_the_true_one_and_can_be_shown():
    rows = cohort(np.random.default_rng(0), 12_000, 2)
    found = fitted(SimulatedSite(rows, SCHEMA, Budget(1), seed=0))
    curve = found.to_frame().query("group == 'b' and time < 1000")
    assert (curve.survival - np.exp(-curve.time / 250)).abs().max() < 0.025
    assert curve.survival.is_monotonic_decreasing and found.p_value < 1e-9
    assert "<svg" in found.to_html()
    assert len(json.loads(json.dumps(found.to_dict(), allow_nan=False))["medians"]) == 3


def test_the_plot_names_the_event_and_what_divides_the_groups():
    found = fitted(SimulatedSite(cohort(np.random.default_rng(0), 3000), SCHEMA, Budget(1), seed=0))
    figure = found.plot()
    assert figure.axes[0].get_ylabel() == "survival (event: status=dead)"
    assert figure.legends[0].get_title().get_text().endswith("\narm")


@pytest.mark.parametrize("size", [600, 6000])
def test_a_curve_ends_within_follow_up(size):
    """A curve passes its last row about once in 100, so 3 of 30 is a false alarm in 300 seeds."""
    rng, passed = np.random.default_rng(0), 0
    for _ in range(10):
        rows = cohort(rng, size, 0.2)
        rows.loc[rows.days > 700, ["days", "status"]] = 700, "alive"
        curves = fitted(SimulatedSite(rows, SCHEMA, Budget(1), seed=rng)).curves
        passed += sum(curve.times[-1] > 700 for curve in curves.values())
        assert size < 1000 or min(curve.times[-1] for curve in curves.values()) > 600
    assert passed < 3
