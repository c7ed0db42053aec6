import numpy as np
import pytest

from privdl import Budget, Schema, SimulatedSite
from privdl.protocols.binning import LOCATING, Locating, locate, onto_simplex
from privdl.queries.plan import PlanRequest


def located(values, bounds, epsilon, tuning=LOCATING):
    schema = Schema.of({"x": {"range": bounds}})
    site = SimulatedSite({"x": values}, schema, Budget(epsilon), seed=0)
    plan = PlanRequest.of(site, epsilon).reserve()
    return locate(plan, ["x"], max(len(values), 1), 0.1, tuning)["x"], plan


def fullest(values, bins):
    return np.bincount(np.searchsorted(bins.edges, values, "right")).max() / len(values)


@pytest.mark.parametrize("bounds", [[400, 600], [0, 1e6], [-1e7, 1e7]])
def test_bins_find_a_sliver_of_the_range(bounds):
    values = np.random.default_rng(0).normal(500, 10, 20_000)
    outline, plan = located(values, bounds, 4)
    assert fullest(values, outline.partition(16, LOCATING)) < 0.2 and plan.left > 0.9
    assert outline.quantiles([0.5])[0] == pytest.approx(500, abs=2)


def test_other_constants_can_be_passed_in():
    values = np.random.default_rng(0).normal(500, 10, 20_000)
    once = located(values, [-1e7, 1e7], 4, Locating(zooms=0))[0]
    assert fullest(values, once.partition(16, LOCATING)) > 0.5


def test_a_common_value_gets_a_bin_of_its_own():
    values = np.append(np.full(9000, 40.0), np.random.default_rng(0).uniform(0, 100, 3000))
    assert fullest(values, located(values, [0, 100], 4)[0].partition(10, LOCATING)) < 0.752


def test_a_tail_that_noise_hides_behind_many_zeros_still_gets_bins():
    values = np.append(np.zeros(19_700), np.random.default_rng(0).uniform(0, 100, 300))
    assert fullest(values[19_700:], located(values, [0, 100], 0.5)[0].partition(16, LOCATING)) < 0.2


def test_a_closer_look_that_noise_blinds_loses_no_rows():
    values = np.random.default_rng(0).normal(56, 7, 5000)  # Half are in one cell of the first look.
    assert located(values, [0, 100], 0.2)[0].rows > 0.7 * len(values)


def test_nothing_is_spent_where_noise_would_hide_the_rows():
    outline, plan = located(np.ones(50), [0, 10], 0.1)
    assert plan.left == 1 and len(outline.partition(5, LOCATING).edges) == 5


def test_projection_onto_the_simplex():
    assert onto_simplex(np.array([0.9, 0.5, -0.1])) == pytest.approx([0.7, 0.3, 0])
