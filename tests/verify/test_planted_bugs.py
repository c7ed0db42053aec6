"""Ten bugs, each planted in the product's own code path, which must pass without it.

All is seeded. Unseeded, each sampled control would raise a false alarm once in 1,000 at most.
"""

import math
from dataclasses import replace

import numpy as np
import pytest

import privdl
from privdl import Budget, Schema, SimulatedSite
from privdl.core import step
from privdl.queries import Apply, Column, Counts, Sum
from privdl.queries.plan import PlanRequest
from privdl.sites import ExampleLevel
from privdl.verify import replay, sample
from privdl_mechanisms import LaplaceMechanism

SCHEMA = Schema.of({"x": {"range": [-10, 10]}, "y": {"range": [-10, 10]}})
FEW = {"x": [1.0, 2.0], "y": [0.0, 1.0]}


def plus(x, y=0.0):
    return {"x": [x, *FEW["x"]], "y": [y, *FEW["y"]]}


def asking(*queries):
    def analysis(sites):
        with PlanRequest.of(sites, 1).reserve() as plan:
            # Copies, since a query remembers how it was priced before a bug was planted.
            return [plan.ask(replace(query), 1 / len(queries)).values for query in queries]

    return analysis


def replayed(analysis, first, second, **terms):
    return lambda: replay(analysis, first, second, SCHEMA, Budget(1), seed=0, **terms)


def sampled(analysis, first, second, runs):
    def test():
        sites = (
            SimulatedSite(t, SCHEMA, Budget(runs), seed=i) for i, t in enumerate((first, second))
        )
        return sample(analysis, *sites, epsilon=1, runs=runs, confidence=0.999)

    return test


def plant(monkeypatch, owner, name, bug):
    """Put `bug(original, ...)` in the place of a function or method."""
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given, **named: bug(original, *given, **named))


def halved_scale(simulate, self, values, rng):
    return simulate(replace(self, scale=self.scale / 2), values, rng)


def wrong_relation(make_step, self, *terms):
    return make_step(ExampleLevel(), *terms)


def missing_clip(total, query, rows, lattice):
    return np.array([np.trunc(w.values(rows) / lattice.unit).sum() for w in query.weights])


def rounding_past_the_bound(total, query, rows, lattice):
    vectors = np.array([w.values(rows) for w in query.weights]) / lattice.unit
    vectors *= lattice.add_remove / np.abs(vectors).sum(axis=0).clip(min=lattice.add_remove)
    return np.rint(vectors).sum(axis=1)


def exception_on_a_row(total, query, rows, lattice):
    if (rows.columns["x"] < 0).any():
        raise ValueError("math domain error")
    return total(query, rows, lattice)


def nan_from_a_row(answer, self, table, *terms):
    return answer(self, table, *terms) + 0 * table.columns["x"].sum()


def reused_noise(simulate, self, values, rng):
    return values + simulate(self, values[:1] * 0, rng)


def bounds_from_the_data(make_site, self, data, schema, *terms, **named):
    ranges = {name: {"range": [min(cells), max(cells)]} for name, cells in data.items()}
    make_site(self, data, Schema.of(ranges), *terms, **named)


def exact_row_count(answer, self, table, *terms):
    return answer(self, table, *terms) / table.size


def uncharged_retry(answer, self, *terms):
    return (answer(self, *terms) + answer(self, *terms)) / 2


def uncharged_round(release, self, plan, number, analyst, **request):
    if number == "0":
        return release(self, plan, number, analyst, **request)
    return request["compute"](type("Entry", (), {"entities": None}))


def floating_point_noise(simulate, self, values, rng):
    return values + rng.laplace(0, self.scale, len(values))


NOISE, TOTAL = (LaplaceMechanism, "simulate"), (step, "lattice_total")
ANSWER, X, Y = (step.CentralStep, "answer"), Column("x"), Column("y")
NONE, ONE = {"x": [], "y": []}, {"x": [10.0], "y": [0.0]}
TOTAL_X = asking(Sum((X,)))
# A bound of 2^25 − 3 lattice units, whose thirds end in ⅔.
THIRDS = asking(Sum((X, X, X), bound=1 - 2**-25 * 3))
BUGS = {
    halved_scale: (NOISE, sampled(asking(Counts()), FEW, plus(1), 500), "Epsilon is above"),
    wrong_relation: (
        (ExampleLevel, "_step"),
        replayed(TOTAL_X, plus(-10), plus(10), privacy=ExampleLevel(neighbours="replace-one")),
        "moved by 2 times",
    ),
    missing_clip: (TOTAL, replayed(asking(Sum((X,), bound=2)), FEW, plus(10)), "moved by 5 times"),
    rounding_past_the_bound: (TOTAL, replayed(THIRDS, FEW, plus(10)), "moved by 1.0000000"),
    exception_on_a_row: (
        TOTAL,
        replayed(asking(Sum((Apply("log", X),), bound=3)), FEW, plus(-1)),
        "math domain error",
    ),
    nan_from_a_row: (ANSWER, sampled(TOTAL_X, FEW, plus(math.nan), 100), "form"),
    reused_noise: (NOISE, sampled(asking(Sum((X, Y))), FEW, plus(1), 200), "weighted sum"),
    bounds_from_the_data: (
        (SimulatedSite, "__init__"),
        replayed(TOTAL_X, FEW, plus(9)),
        "depends on the rows",
    ),
    exact_row_count: (ANSWER, replayed(TOTAL_X, FEW, plus(0)), "same noisy sums"),
    uncharged_retry: (ANSWER, replayed(TOTAL_X, FEW, plus(1)), "no charge of its own"),
    uncharged_round: (
        (privdl.Ledger, "release"),
        replayed(asking(Counts(), Counts()), FEW, plus(1)),
        "no charge of its own",
    ),
    floating_point_noise: (NOISE, sampled(asking(Counts()), NONE, ONE, 800), "binary digit"),
}


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught(bug, monkeypatch):
    place, test, finding = BUGS[bug]
    assert not test().violated
    plant(monkeypatch, *place, bug)
    verdict = test()
    print(f"{bug.__name__}: {verdict}")
    assert verdict.violated and finding in str(verdict)
