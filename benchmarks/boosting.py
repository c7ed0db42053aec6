"""Boosting's accuracy against its peers'.

    python benchmarks/boosting.py DATA_DIR [--runs 30] [--only PART] [--match TEXT]

DATA_DIR has a folder for each table, as tables.py makes them. peers.csv and interactions.csv hold
the peers' figures on the same splits. In the second, DP-EBM and the trees of Maddock and others
(2022) were tuned on the test rows, and `trial_pairs` is a prototype of the search for pairs.
Noise is simulated and seeded. Exits 1 if a target is missed.
"""

import argparse
import sys
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from privdl import Budget, Schema, SimulatedSite
from privdl.core.table import PrivateTable
from privdl.ingest.intake import read_table
from privdl.protocols.boosting import AdaBoost, Boosting
from privdl.queries import Add, Apply, Categories, Column, Constant, Counts, Sum
from privdl.queries.plan import PlanRequest

PEERS = Path(__file__).with_name("peers.csv")
BINARY = ("adult", "crash", "flchain", "insurance", "mushroom")
HOSPITALS = ("cleveland", "hungarian", "switzerland", "va")
INTERACTIONS = PEERS.with_name("interactions.csv")
PARTS = ("quarter", "laplace", "rmse", "ample", "heart", "pairs", "constant", "protocols")
EPSILONS = (0.25, 0.5, 1, 2)


@cache
def load(folder, alter=None):
    """The parsed training and test rows."""
    schema = Schema.read(folder / "schema.toml")
    frames = [
        pd.read_csv(folder / f"{part}.csv.gz", dtype=str, keep_default_na=False)
        for part in ("train", "test")
    ]
    if alter:
        schema = Schema.of(alter(schema, frames), schema.target)
    return [read_table(frame, schema) for frame in frames]


def widened(schema, frames):
    """Ten times each numeric range, added on both sides."""
    columns = dict(schema.columns)
    for name in schema.features:
        if hasattr(columns[name], "range"):
            low, high = columns[name].range
            columns[name] = {"range": [low - 10 * (high - low), high + 10 * (high - low)]}
    return columns


def duplicated(schema, frames):
    """A copy of the column that says the most about the target."""
    train = frames[0]
    positive = train[schema.target] == train[schema.target].iloc[0]
    name = max(schema.features, key=lambda n: positive.groupby(train[n]).transform("mean").var())
    for frame in frames:
        frame["copy"] = frame[name]
    return schema.columns | {"copy": schema[name]}


def fit(protocol, parts, epsilon, delta, seed):
    budget = Budget(epsilon, delta)
    sites = [SimulatedSite(p, p.schema, budget, seed=[seed, i]) for i, p in enumerate(parts)]
    return protocol.fit(sites, epsilon, delta)


def deal(train, sites, seed):
    return map(
        train.take, np.array_split(np.random.default_rng(seed).permutation(train.size), sites)
    )


def loss(expected, test):
    """Log loss, or RMSE."""
    truth = test.columns[test.schema.target]
    if expected.ndim == 1:
        return np.sqrt(np.mean((truth - expected) ** 2))
    return -np.log(expected[np.arange(test.size), truth].clip(min=1e-15)).mean()


def score(model, test, metric=None):
    """By default AUC, averaged over many classes, or RMSE."""
    expected = model.hypothesis.expected(test.schema, test.columns, test.size)
    truth = test.columns[test.schema.target]
    if metric == "log_loss" or not model.classes:
        return loss(expected, test)
    return np.mean([roc_auc_score(truth == i, chances) for i, chances in enumerate(expected.T)])


def measure(parts, test, epsilon, delta, seed):
    """The score of one fit on a site for each part."""
    return score(fit(Boosting(), parts, epsilon, delta, seed), test)


@lru_cache(100)  # A fit serves both metrics.
def fit_dealt(train, sites, epsilon, delta, seed):
    return fit(Boosting(), deal(train, sites, seed), epsilon, delta, seed)


def dealt(tables, sites, epsilon, delta, runs, metric=None):
    train, test = tables
    for run in range(runs):
        yield score(fit_dealt(train, sites, epsilon, delta, run), test, metric)


def over_constant(protocol, tables, epsilon, delta, runs):
    """Each fit's loss, over the mean loss of a constant with the same budget and kind of noise."""
    (train, test), losses = tables, []
    target, steps = train.schema.target, protocol.steps(train.schema)
    for run in range(2 * runs):
        site = SimulatedSite(train, train.schema, Budget(epsilon, delta), seed=run)
        plan = PlanRequest.of(site, epsilon, delta, steps=steps).reserve()
        if ends := getattr(train.schema[target], "range", None):
            distances = tuple(Apply("abs", Add((Column(target), Constant(-end)))) for end in ends)
            above, below = plan.ask(Sum(distances, bound=ends[1] - ends[0]), 1).values.clip(min=1)
            expected = np.full(test.size, np.average(ends, weights=[below, above]))
        else:
            counts = plan.ask(Counts((Categories(target),)), 1).values[:-1].clip(min=1)
            expected = np.tile(counts / counts.sum(), (test.size, 1))
        losses.append(loss(expected, test))
    for run in range(runs):
        yield score(fit(protocol, [train], epsilon, delta, run), test, "log_loss") / np.mean(losses)


def protocols(tables, runs):
    """Both protocols at epsilon 1 on five sites: accuracy, calibration and communication."""
    train, test = tables
    truth = test.columns[test.schema.target]
    for protocol, delta in ((p, delta) for p in (Boosting(), AdaBoost()) for delta in (0, 1e-6)):
        lines = []
        for run in range(runs):
            model = fit(protocol, deal(train, 5, run), 1, delta, run)
            chances = model.hypothesis.expected(test.schema, test.columns, test.size)[:, 1]
            gaps = np.bincount((10 * chances).astype(int), truth - chances)
            auc, error = roc_auc_score(truth, chances), abs(gaps).sum() / test.size
            lines.append((auc, error, model.rounds, model.bits / 8e3 / 5))
        figures = "AUC {:.4f}, calibration error {:.3f}, {:.0f} rounds, {:.0f} kB a site"
        print(f"{protocol.name}, delta {delta:g}:", figures.format(*np.mean(lines, 0)), flush=True)


def hospitals(folder, runs):
    columns = Schema.read(folder / "schema.toml").columns
    schema = Schema.of(columns | {"disease": {"threshold": "num", "above": 0}}, "disease")
    tables = [read_table(folder / f"{name}.csv", schema) for name in HOSPITALS]
    pooled = {name: np.concatenate([t.columns[name] for t in tables]) for name in schema.columns}
    pooled, ends = PrivateTable(schema, pooled), np.cumsum([table.size for table in tables])
    for run in range(runs):
        rng = np.random.default_rng(run)
        orders = [rng.permutation(rows) for rows in np.split(np.arange(ends[-1]), ends[:-1])]
        trains, tests = zip(*(np.split(o, [round(0.75 * len(o))]) for o in orders), strict=True)
        yield measure(map(pooled.take, trains), pooled.take(np.concatenate(tests)), 1, 1e-6, run)


def cases(data, runs):
    """Each case's part, label, target and (lazy) results."""
    peers = pd.read_csv(PEERS).query("metric in ('auc', 'rmse')")

    def best(name, methods, epsilon, sites=1):
        rows = peers[(peers.dataset == name) & (peers.epsilon == epsilon) & (peers.sites == sites)]
        return rows[rows.method.str.match(methods)]["mean"].max()

    for name in (*BINARY, "wages"):
        tables = load(data / name)
        for sites, epsilon in ((sites, epsilon) for sites in (1, 5) for epsilon in EPSILONS):
            label = f"{name}, {sites} site(s), peer's epsilon {epsilon:g}"
            ebm = best(name, "dp_ebm", epsilon, sites)
            if name == "wages":
                yield "rmse", label, ebm, dealt(tables, sites, epsilon / 2, 1e-6, runs)
                continue
            yield "quarter", label, ebm, dealt(tables, sites, epsilon / 4, 1e-6, runs)
            target = best(name, "diffprivlib", epsilon, sites) - 0.001
            yield "laplace", label, target, dealt(tables, sites, epsilon / 2, 0, runs)
    for name in BINARY:
        target = best(name, "hist_gb|logistic", np.inf) - 0.01
        for alter in (None, widened, duplicated):
            label = f"{name}, {alter.__name__ if alter else 'as it is'}"
            yield "ample", label, target, dealt(load(data / name, alter), 1, 8, 1e-6, runs)
    # With 230 test rows, the split matters more than the noise does.
    yield "heart", "four hospitals", 0.86, hospitals(data / "heart", 10 * runs)
    private = pd.read_csv(INTERACTIONS).query("epsilon < inf")
    for (name, epsilon, metric), rows in private.groupby(["dataset", "epsilon", "metric"]):
        target = rows["mean"].max() if metric == "auc" else rows["mean"].min()
        results = dealt(load(data / name), 1, epsilon, 1e-6, runs, metric)
        yield "pairs", f"{name}, epsilon {epsilon:g}, {metric}", target, results
    for folder in sorted(path.parent for path in data.glob("*/train.csv.gz")):
        tables = load(folder)
        for epsilon, delta in ((e, delta) for e in (0.03, 0.06, 0.1, 0.25) for delta in (0, 1e-6)):
            label = f"{folder.name}, epsilon {epsilon:g}, delta {delta:g}"
            yield "constant", label, 1.03, over_constant(Boosting(), tables, epsilon, delta, runs)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--runs", type=int, default=30)
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--match", default="", help="Only the cases whose label holds this.")
    args = parser.parse_args()
    missed = 0
    for part, label, target, results in cases(args.data, args.runs):
        if args.only in (None, part) and args.match in label:
            values = np.array(list(results))
            error = values.std() / len(values) ** 0.5
            is_loss = part in ("rmse", "constant") or label.endswith(("rmse", "log_loss"))
            margin = (values.mean() - target) * (-1 if is_loss else 1)
            # The best of several peers is itself a lucky draw, so there a tie is enough.
            verdict = "met" if margin >= 0 else "MISSED"
            verdict = "tied" if part == "pairs" and -2 * error <= margin < 0 else verdict
            missed += verdict == "MISSED"
            print(
                f"{part:9}{label:44}{values.mean():.4f} ± {error:.4f}"
                f"  target {target:.4f}  {margin:+.4f}  {verdict}",
                flush=True,
            )
    if args.only in (None, "protocols") and args.match in "adult":
        protocols(load(args.data / "adult"), args.runs)
    sys.exit(1 if missed else 0)


if __name__ == "__main__":
    main()
