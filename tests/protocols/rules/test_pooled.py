"""The default learners. Noise is seeded, and each check lets the odd unlucky run pass."""

import numpy as np
import pandas as pd
import pytest

from privdl import Budget, ExactSite, Schema, SimulatedSite, planted
from privdl.protocols.rules import Conjunction, DecisionList, Disjunction, OneRoundConjunction


def errors(protocol, data, epsilon=1, delta=0):
    def sites(seed):
        budget = Budget(epsilon, delta)
        return [SimulatedSite(t, data.schema, budget, seed=[seed, len(t)]) for t in data.sites]

    return [data.error(protocol.fit(sites(seed), epsilon, delta)) for seed in range(3)]


@pytest.mark.parametrize("shape", [{}, {"lopsided": True}, {"correlation": 0.5}])
def test_five_literals_among_200_bits_from_12000_rows(shape):
    data = planted.conjunction(12_000, 200, test_rows=1000, **shape)
    assert np.median(errors(Conjunction(), data)) == 0


def test_wrong_labels_defeat_the_one_round_conjunction_but_not_the_pooled_one():
    data = planted.conjunction(20_000, 20, noise=0.15, sites=3, skew=0.8)
    assert np.median(errors(Conjunction(), data)) == 0
    assert min(errors(OneRoundConjunction(), data)) > 0.1


def test_a_conjunction_of_bits_is_found_when_the_noise_is_a_large_part_of_the_rows():
    assert np.median(errors(Conjunction(), planted.conjunction(5000, 10), epsilon=0.08)) == 0


@pytest.mark.parametrize("shape", [{}, {"lopsided": True}])
def test_a_conjunction_is_found_under_distributional_privacy(shape):
    """The noise is near that of a million rows at (2, 1e-3), as a part of the rows."""
    data, budget = planted.conjunction(20_000, 10, test_rows=1000, **shape), Budget(20, 1e-3)
    sites = [
        SimulatedSite(data.train, data.schema, budget, seed=seed, privacy="distributional")
        for seed in range(9)
    ]
    assert sum(data.error(Conjunction().fit(site, 20, 1e-3)) == 0 for site in sites) >= 7


def test_a_disjunction_prints_its_literals():
    data = planted.disjunction(3000, 10, 3)
    model = Disjunction().fit(ExactSite(data.train, data.schema), 1)
    assert data.error(model) == 0 and model.hypothesis.text.count("\n  or ") == 2
    literals = data.truth.replace("=", "is").split(" or ")
    assert sorted(model.hypothesis.details["conditions"]) == sorted(literals)


def test_numbers_become_thresholds():
    assert np.median(errors(Conjunction(), planted.box(30_000, 2))) < 0.06


@pytest.mark.parametrize("noise", [0, 0.1])
def test_eight_rules_over_20_bits(noise):
    data = planted.decision_list(50_000, noise=noise, test_rows=2000)
    assert np.median(errors(DecisionList(), data, delta=1e-6)) < 0.02


@pytest.mark.parametrize("protocol", [Conjunction(max_conditions=2), DecisionList(max_rules=2)])
def test_the_limit_on_length_holds(protocol):
    data = planted.conjunction(3000)
    model = protocol.fit(ExactSite(data.train, data.schema), 1)
    assert len(model.hypothesis.details["conditions"]) == 2


@pytest.mark.parametrize("protocol", [Conjunction(), DecisionList()])
def test_rules_use_a_sliver_of_a_range_missing_values_and_many_categories(protocol):
    rng = np.random.default_rng(0)
    dose, code = rng.uniform(0, 10, 20_000), rng.integers(300, size=20_000)
    dose[:3000] = np.nan
    rows = pd.DataFrame({"dose": dose, "code": code, "y": ~(dose >= 6) & (code % 4 > 0)})
    columns = {"dose": {"range": [0, 1e5]}, "code": {"categories": list(range(300))}}
    schema = Schema.of({**columns, "y": {"categories": [False, True]}}, target="y")
    model = protocol.fit(SimulatedSite(rows, schema, Budget(10), seed=0), 10)
    assert np.mean(model.predict(rows) == rows.y) > 0.96


@pytest.mark.parametrize("protocol", [Conjunction(), DecisionList()])
@pytest.mark.parametrize("seed", range(3))
def test_whole_numbers_get_a_whole_threshold_and_empty_categories_no_rule(protocol, seed):
    grade = np.random.default_rng(seed).integers(1, 17, size=20_000)
    rows = pd.DataFrame({"grade": grade, "code": 0, "y": grade >= 7})
    columns = {"grade": {"range": [1, 16]}, "code": {"categories": list(range(100))}}
    schema = Schema.of({**columns, "y": {"categories": [False, True]}}, target="y")
    model = protocol.fit(SimulatedSite(rows, schema, Budget(1), seed=seed), 1)
    [condition] = model.hypothesis.details["conditions"]
    assert condition in ("grade >= 7", "grade < 7", "grade > 6", "grade <= 6")
