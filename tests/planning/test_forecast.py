import numpy as np
import pandas as pd
import pytest

import privdl
from privdl.planning import plan
from privdl.queries import Categories, Counts
from privdl.queries.filters import condition
from privdl.queries.plan import PlanRequest

COIN = privdl.Schema.of({"x": {"categories": [0, 1]}})


@pytest.mark.parametrize(
    ("privacy", "delta", "given"),
    [
        ("example", 0, {"sites": 2}),
        ("example", 1e-6, {"sites": 2}),
        ("distributional", 1e-6, {"sites": 2, "rows": 4000}),
        ("local", 0, {"sites": 4000}),
    ],
)
def test_the_noise_is_what_sites_add(frame, schema, privacy, delta, given):
    notion = {"notion": "local", "entity": "row"} if privacy == "local" else privacy
    sites = [
        privdl.Site(frame, schema, privdl.Budget(1, delta), privacy=notion)
        for _ in range(1 if privacy == "local" else 2)
    ]
    forecast = plan(epsilon=1, delta=delta, queries=40, privacy=privacy, **given)
    with PlanRequest.of(sites, 1, delta, steps=40).reserve() as held:
        assert forecast.sd == pytest.approx(held.sd(Counts(), 1 / 40))
    assert privacy in forecast.privacy and forecast.assumptions[0] in str(forecast)


def test_a_person_or_a_range_scales_the_noise():
    assert plan(epsilon=0.5, max_rows=3, range=(-50, 10)).scale == pytest.approx(300)


@pytest.mark.parametrize("delta", [0, 1e-6])
def test_the_budget_for_a_margin_is_the_least(delta):
    terms = {"delta": delta, "queries": 30, "sites": 3}
    found = plan(margin=100, **terms)
    assert found.margin <= 100 < plan(epsilon=found.epsilon * 0.98, **terms).margin


def test_rows_and_epsilon_for_a_tolerance_agree():
    found = plan(epsilon=0.2, tolerance=0.02, queries=20)
    assert plan(rows=found.rows, tolerance=0.02, queries=20).epsilon == 0.2
    assert found.size_if_adaptive > found.rows


def test_without_noise_the_rows_are_hoeffdings():
    rows = plan(epsilon=1e6, tolerance=0.01, queries=10).rows
    assert rows == pytest.approx(np.log(2 * 10 / 0.05) / (2 * 0.01**2), abs=1)


@pytest.mark.parametrize(
    ("privacy", "epsilon", "delta", "queries"),
    [
        ("example", 0.05, 0, 3),
        ("example", 5, 0, 3),
        ("example", 0.3, 1e-3, 8),
        ("local", 1, 0, 3),
        ("distributional", 8, 1e-3, 1),
    ],
)
def test_the_rows_are_enough_and_a_thirtieth_of_them_is_not(privacy, epsilon, delta, queries):
    """At a true rate of 10%, over 12 misses in 40 has chance under 1e-4. The control is worse."""
    terms = {"epsilon": epsilon, "delta": delta, "queries": queries, "privacy": privacy}
    found, rng = plan(tolerance=0.1, confidence=0.9, **terms), np.random.default_rng(0)
    notion = {"notion": "local", "entity": "row"} if privacy == "local" else privacy

    def misses(size):
        rows, budget = (
            pd.DataFrame({"x": rng.integers(2, size=size)}),
            privdl.Budget(epsilon, delta),
        )
        site = privdl.SimulatedSite(rows, COIN, budget, seed=rng.integers(2**32), privacy=notion)
        cells = Counts((Categories("x"),))
        query = Counts(where=condition({"x": 1}, COIN)) if site.public_size else cells
        with PlanRequest.of(site, epsilon, delta, steps=queries).reserve() as held:
            counts = [held.ask(query, 1 / queries).values for _ in range(queries)]
        return any(
            abs(c[0] - 0.5 * (n := site.public_size or c[:2].sum())) > 0.1 * n for c in counts
        )

    size = found.rows or found.sites
    assert sum(misses(size) for _ in range(40)) <= 12
    assert sum(misses(size // 30) for _ in range(40)) > 12


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "Give an epsilon"),
        ("--epsilon 1 --margin 3", "Give an epsilon"),
        ("--epsilon 0", "epsilon must be"),
        ("--margin nan", "margin must be"),
        ("--epsilon 1 --queries 0", "queries"),
        ("--epsilon 1 --confidence 95", "confidence"),
        ("--epsilon 1 --privacy magic", "'local'"),
        ("--epsilon 1 --privacy local", "depends on the sites"),
        ("--epsilon 1 --privacy local --sites 900 --delta 1e-6", "no use for a delta"),
        ("--epsilon 1 --privacy distributional --rows 10", "delta > 0"),
        ("--tolerance 0.01 --rows 100", "sample is too small"),
        ("--epsilon 1 --range 5 1", "low end and then"),
    ],
)
def test_bad_input_exits_2(run, arguments, cause):
    assert cause in run(f"plan {arguments}", 2)


def test_the_command_prints_json(run):
    assert run("plan --epsilon 0.5 --queries 5 --json")["scale"] == pytest.approx(10)
