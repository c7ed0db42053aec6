"""The paper's protocols keep their bounds on the exact oracle, and still learn under noise."""

import itertools
import math

import numpy as np
import pytest

from privdl import Budget, ExactSite, InputError, SimulatedSite, SiteUnavailable, planted
from privdl.protocols import rules
from privdl.protocols.rules import consistent
from privdl.protocols.rules.intervals import best_union
from privdl.protocols.rules.tuning import ClosureTuning, ConsistentTuning, IntervalsTuning
from privdl.protocols.separators.perceptron import MarginPerceptron, PerceptronTuning

SWEEP = [(10, 1), (10, 8), (120, 3)]


def exact(data):
    return [ExactSite(rows, data.schema) for rows in data.sites]


def noisy(data):
    return [SimulatedSite(t, data.schema, Budget(1), seed=i) for i, t in enumerate(data.sites)]


def fits_every_row(model, data):
    return (model.predict(data.train) == data.train.y).all()


@pytest.mark.parametrize(("d", "k"), SWEEP)
@pytest.mark.parametrize(
    ("protocol", "generate"),
    [
        (rules.OneRoundConjunction(), planted.conjunction),
        (rules.OneRoundDisjunction(), planted.disjunction),
    ],
)
def test_one_round_and_four_bits_a_column_with_or_without_privacy(protocol, generate, d, k):
    data = generate(1500, d, sites=k, skew=1, test_rows=1000)
    model = protocol.fit(exact(data), 1)
    assert fits_every_row(model, data) and data.error(model) == 0
    assert model.rounds == 1 and model.bits <= k * (4 * d + 100)
    assert protocol.fit(noisy(data), 1).bits == model.bits


def test_a_site_without_positives_does_not_widen_a_private_conjunction():
    data = planted.conjunction(12_000, 10, sites=4, skew=1)
    assert data.sites[0].y.sum() == 0
    assert data.error(rules.OneRoundConjunction().fit(noisy(data), 1)) == 0


def test_false_alarms_do_not_add_up_over_many_large_sites():
    """By chance this fails about 1 time in 100; with a fixed bar, 7 in 10."""
    data = planted.conjunction(120_000, 10, 8, sites=16, test_rows=1000)
    assert data.error(rules.OneRoundConjunction().fit(noisy(data), 1)) == 0


def test_a_box_holds_every_positive_in_two_values_a_side():
    data = planted.box(20_000, 3, sites=2, skew=0.5)
    model = rules.Box().fit(exact(data), 1)
    assert model.predict(data.train[data.train.y == 1]).all() and data.error(model) < 0.005
    assert model.rounds == 1 and model.bits <= 2 * (32 * 3 + 100)
    assert data.error(rules.Box().fit(noisy(data), 1)) < 0.04


@pytest.mark.parametrize(("d", "k"), SWEEP)
@pytest.mark.parametrize("alternations", [1, 3, 8])
def test_a_consistent_list_takes_a_round_for_each_run_of_labels(d, k, alternations):
    data = planted.decision_list(1500, d, alternations=alternations, sites=k, skew=0.7)
    model = rules.ConsistentDecisionList().fit(exact(data), 1)
    assert fits_every_row(model, data) and data.error(model) < 0.02
    assert model.rounds <= alternations + 1 and model.bits <= 60 * d * k * math.log2(d)


def test_no_rule_crosses_a_link_twice(monkeypatch):
    sent, encode = [], consistent.Catalogue.encode
    monkeypatch.setattr(consistent.Catalogue, "encode", lambda c, r: sent.append(r) or encode(c, r))
    rules.ConsistentDecisionList().fit(exact(planted.decision_list(1500)), 1)
    assert len(sent) > 10
    assert np.sum(sent[::2], axis=0).max() == np.sum(sent[1::2], axis=0).max() == 1


def test_a_consistent_list_finds_thresholds_and_survives_noise(frame, schema):
    rows = frame.assign(ill=np.where((frame.ward != 2) & (frame.age >= 60), "yes", "no"))
    model = rules.ConsistentDecisionList().fit(ExactSite(rows, schema), 1)
    assert (model.predict(rows) == rows.ill).all() and "age < 60" in model.hypothesis.text
    data = planted.decision_list(60_000, 8, 4, sites=2)
    assert data.error(rules.ConsistentDecisionList().fit(noisy(data), 1)) < 0.02


def test_a_round_that_noise_spoils_neither_ends_the_list_nor_adds_an_empty_rule():
    data = planted.decision_list(20_000, 6, 3)
    protocol = rules.ConsistentDecisionList(tuning=ConsistentTuning(false_alarm=0.3))
    for seed in range(6):
        model = protocol.fit(SimulatedSite(data.train, data.schema, Budget(1), seed=seed), 1)
        assert data.error(model) == 0 and "missing" not in model.hypothesis.text


def test_a_site_that_forgets_the_rules_stops_the_fit_and_resuming_is_free():
    data, protocol = planted.decision_list(20_000, 6, 3), rules.ConsistentDecisionList()
    sites = noisy(data)
    with pytest.raises(SiteUnavailable, match="restarted"):
        protocol.fit(sites, 1, progress=lambda _: consistent._memory.cache_clear())
    with pytest.warns(UserWarning, match="Resuming"):
        assert data.error(protocol.fit(sites, 1)) < 0.02


def test_the_best_union_is_the_best_of_all():
    masks = np.array(list(itertools.product([0, 1], repeat=9)))
    runs = (np.diff(masks, prepend=0) == 1).sum(axis=1)
    for gains, most in zip(
        np.random.default_rng(0).normal(size=(60, 9)), itertools.cycle([1, 2, 3])
    ):
        for toll in (0, 1):
            worth = np.where(runs <= most, masks @ gains - toll * runs, -np.inf)
            assert np.array_equal(best_union(gains, most, toll), masks[worth.argmax()])


@pytest.mark.parametrize(("d", "k"), [(1, 1), (3, 6), (6, 2)])
def test_intervals_come_within_error_of_the_best_in_one_round(d, k):
    data = planted.intervals(20_000, d, sites=k, skew=0.6, noise=0.2)
    protocol = rules.Intervals(intervals=d, error=0.1)
    model = protocol.fit(exact(data), 1)
    assert data.error(model) < 0.05 and model.rounds == 1
    assert model.bits <= k * (8 * d / 0.1 * 56 + 300)  # Up to 8d/error segments of 56 bits.
    assert data.error(protocol.fit(noisy(data), 1)) < 0.1


@pytest.mark.parametrize("protocol", [rules.Box(), rules.Intervals(), rules.Intervals(column="x0")])
def test_a_protocol_for_numbers_refuses_bits_before_any_charge(protocol):
    [site] = noisy(planted.conjunction(10, test_rows=1))
    with pytest.raises(InputError, match="numbers"):
        protocol.fit(site, 1)
    assert site.ledger.spent() == (0, 0)


@pytest.mark.parametrize(
    ("kind", "tuning"),
    [
        (rules.Box, ClosureTuning(first_share=0.95)),
        (rules.ConsistentDecisionList, ConsistentTuning(false_alarm=0.99)),
        (rules.Intervals, IntervalsTuning(border_share=0.1)),
        (MarginPerceptron, PerceptronTuning(count_share=0.6)),
    ],
)
def test_constants_that_are_passed_in_reach_the_sites(kind, tuning):
    data = planted.box(4000, dimensions=2)

    def learned(**settings):
        site = SimulatedSite(data.train, data.schema, Budget(1), seed=0)
        return kind(**settings).fit(site, 1).hypothesis

    assert learned() == learned(tuning=type(tuning)()) != learned(tuning=tuning)
