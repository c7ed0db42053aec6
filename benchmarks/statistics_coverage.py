"""How often intervals cover on awkward columns, and how often `difference` rejects a true null.

python benchmarks/statistics_coverage.py describe|difference|outliers|skewed [--runs 100]
"""

import argparse
import itertools
import warnings

import numpy as np
import pandas as pd
from describe import truth

import privdl

# Each column's range, and how to draw it.
SHAPES = {
    "normal": ((0, 100), lambda rng, n: rng.normal(50, 10, n)),
    "narrow": ((0, 1e6), lambda rng, n: rng.normal(37, 0.5, n)),
    "signed": ((-1e4, 1e4), lambda rng, n: rng.standard_t(3, n)),
    "log-normal": ((0, 1000), lambda rng, n: rng.lognormal(0, 1, n)),
    "longer": ((0, 1e5), lambda rng, n: rng.lognormal(2, 1.5, n)),
    "pareto": ((0, 1000), lambda rng, n: rng.pareto(2, n)),
    "outliers": ((0, 100), lambda rng, n: np.where(rng.random(n) < 0.005, 60, rng.normal(5, 1, n))),
    "code": (
        (0, 1000),
        lambda rng, n: np.where(rng.random(n) < 0.01, 999, rng.normal(50, 10, n)),
    ),
    "whole": ((0, 50), lambda rng, n: rng.poisson(1.2, n)),
    "zeros": ((0, 5000), lambda rng, n: rng.exponential(100, n) * (rng.random(n) < 0.4)),
    "ties": ((0, 90), lambda rng, n: np.where(rng.random(n) < 0.5, 37.51, rng.uniform(0, 60, n))),
    "gaps": (
        (0, 100),
        lambda rng, n: np.where(rng.random(n) < 0.3, np.nan, rng.beta(5, 1, n) * 100),
    ),
}
# The groups' sizes, epsilon and delta.
SETTINGS = [
    ((30, 30), 1, 0),
    ((30, 30), 8, 1e-6),
    ((30, 2000), 1, 1e-6),
    ((400, 600), 1, 0),
    ((2000, 3000), 1, 0),
    ((2000, 3000), 1, 1e-6),
    ((10_000, 20_000), 4, 1e-6),
]
PRIVACY = {
    "example": "example",
    "replace-one": privdl.ExampleLevel(neighbours="replace-one"),
    "person": privdl.ExampleLevel(person="id", max_rows=2),
    "local": privdl.Local(entity="row"),
    "distributional": "distributional",
}


def sites(runs, privacy):
    """Simulated sites on fresh rows, in which the group makes no difference."""
    rng = np.random.default_rng(0)
    for shape, (ends, draw) in SHAPES.items():
        binary = {"categories": [0, 1]}
        schema = privdl.Schema.of({"x": {"range": ends}, "event": binary, "arm": binary})
        for sizes, epsilon, delta in SETTINGS:
            delta = 1e-6 if privacy == "distributional" else delta
            for _ in range(runs):
                n = sum(sizes)
                rows = pd.DataFrame(
                    {"x": draw(rng, n).clip(*ends), "arm": np.repeat([0, 1], sizes)}
                )
                rows["event"] = (rng.random(n) < rng.choice([0.03, 0.2, 0.5])).astype(int)
                rows["id"] = np.arange(n) // (2 if privacy == "person" else 1)
                rows = (
                    rows.groupby("id").transform("first").join(rows.id)
                    if privacy == "person"
                    else rows.drop(columns="id")
                )
                budget = privdl.Budget(4 * epsilon, 4 * delta)
                site = privdl.SimulatedSite(
                    rows, schema, budget, seed=rng, privacy=PRIVACY[privacy]
                )
                yield (shape, f"{sizes} {epsilon} {delta}"), rows, site, epsilon, delta


def covered(rows, site, epsilon, delta):
    exact = truth(rows, site.schema, "arm")
    for f in privdl.describe(site, by="arm", epsilon=epsilon, delta=delta).figures:
        if (key := (f.column, f.group, f.statistic, f.level)) in exact:
            yield f.statistic, f.low <= exact[key][0] <= f.high


def rejected(rows, site, epsilon, delta):
    for measure in ("mean_difference", "risk_difference", "risk_ratio", "odds_ratio"):
        column = "x" if measure == "mean_difference" else "event"
        found = privdl.difference(
            site, column, by="arm", measure=measure, epsilon=epsilon, delta=delta
        )
        yield measure, found.p_value < 0.05


def outliers(runs):
    """How often `difference` covers when one group has outliers, and its power without any."""
    rng, lines = np.random.default_rng(0), {}
    # The range's top, the outliers' value and their expected number. Other rows are N(50, 10²).
    cases = [(top, 0, 0) for top in (100, 300, 1000, 1e5)]
    cases += [
        (top, at, k) for top, at in ((300, 200), (1000, 600), (1000, 999)) for k in (3, 6, 12)
    ]
    for (top, at, expected), size in itertools.product(cases, (500, 2000)):
        schema = privdl.Schema.of({"x": {"range": (0, top)}, "arm": {"categories": [0, 1]}})
        arm, shift = np.arange(2 * size) % 2, 0 if expected else 55 / size**0.5
        hits = []
        for _ in range(runs):
            x = rng.normal(50 + shift * arm, 10)
            x[rng.random(2 * size) < arm * expected / size] = at
            site = privdl.SimulatedSite({"x": x, "arm": arm}, schema, privdl.Budget(1), seed=rng)
            low, high = privdl.difference(site, "x", by="arm", epsilon=1).interval()
            hits.append(low <= expected / size * (at - 50) <= high if expected else low > 0)
        kind = f"coverage, {expected:2} outliers" if expected else "power (Welch's is 0.97)"
        lines[kind, top, at, size] = np.mean(hits)
    print(pd.Series(lines).unstack().round(2), pd.Series(lines).groupby(level=0).mean(), sep="\n")


def skewed(runs):
    """The median of `std` over the true sd, and of its interval's width over that."""
    rng, lines = np.random.default_rng(0), {}
    for (shape, (ends, draw)), size in itertools.product(SHAPES.items(), (1000, 5000)):
        schema, found = privdl.Schema.of({"x": {"range": ends}}), []
        for _ in range(runs):
            x = draw(rng, size).clip(*ends)
            site = privdl.SimulatedSite({"x": x}, schema, privdl.Budget(1), seed=rng)
            sd = privdl.std(site, "x", epsilon=1)
            found.append(np.array([sd.value, np.ptp(sd.interval())]) / np.nanstd(x, ddof=1))
        lines[shape, size] = np.median(found, axis=0)
    print(pd.DataFrame(lines, ["sd", "width"]).T.unstack().round(2))


def main(what, runs, privacy):
    warnings.simplefilter("ignore", UserWarning)
    if what in ("outliers", "skewed"):
        return outliers(runs) if what == "outliers" else skewed(runs)
    lines = []
    for case, *trial in sites(runs, privacy):
        try:
            lines += [
                (*case, *found) for found in (covered if what == "describe" else rejected)(*trial)
            ]
        except privdl.InputError as refusal:
            if "only noise" not in str(refusal):
                raise
    found = pd.DataFrame(lines, columns=["shape", "setting", "kind", "rate"])
    for index in ("shape", "setting"):
        print(found.pivot_table("rate", index, "kind", margins=True).round(3).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["describe", "difference", "outliers", "skewed"])
    parser.add_argument("--runs", type=int, default=100, help="For each shape and setting.")
    parser.add_argument("--privacy", choices=PRIVACY, default="example")
    main(**vars(parser.parse_args()))
