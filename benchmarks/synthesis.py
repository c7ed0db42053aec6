"""Synthetic rows against the real ones: distances, a model's AUC, and CPU time.

    python benchmarks/synthesis.py DATA [--tables adult ...] [--epsilons 1] [--set penalty=20]

DATA is the folder that `benchmarks/tables.py` makes. Distances are mean total variations on a grid
of 32 equal bins. AIM's figures are from one run of private-pgm (June 2024), capped at 0.25 MB.
"""

import argparse
import resource
import time
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

import privdl
from privdl.core.budget import Charge
from privdl.ingest.intake import read_table
from privdl.protocols.binning import onto_simplex
from privdl.protocols.synthesis.tuning import LAPLACE, SynthesisTuning
from privdl.queries import Categorical

# (distance on pairs, AUC) at epsilon 0.25, 1 and 4, with delta 1e-6.
AIM = {
    "adult": {0.25: (0.06192, 0.8713), 1: (0.03304, 0.8964), 4: (0.02173, 0.9065)},
    "crash": {0.25: (0.02313, 0.7289), 1: (0.01112, 0.7398), 4: (0.00658, 0.7396)},
    "flchain": {0.25: (0.08644, 0.7356), 1: (0.04721, 0.8096), 4: (0.02596, 0.8203)},
    "insurance": {0.25: (0.05272, 0.8378), 1: (0.02806, 0.8720), 4: (0.01968, 0.8680)},
    "mushroom": {0.25: (0.1088, 0.9833), 1: (0.04783, 0.9908)},
}


def binned(rows, real, schema):
    """Each cell's place on the grid. A short range of whole numbers has a place for each."""
    codes = {}
    for name, values in read_table(rows, schema).columns.items():
        if isinstance(spec := schema[name], Categorical):
            codes[name] = values.astype(int)
            continue
        (low, high), known = spec.range, real.columns[name]
        whole = high - low < 32 and not np.any(np.append(known, spec.range) % 1 > 0)
        edges = np.arange(low + 0.5, high) if whole else np.linspace(low, high, 33)[1:-1]
        codes[name] = np.where(np.isnan(values), 32, np.searchsorted(edges, values, "right"))
    return pd.DataFrame(codes)


def pair_distance(real, other):
    def distance(a, b):
        width = max(real[b].max(), other[b].max()) + 1
        cells = width * (max(real[a].max(), other[a].max()) + 1)
        p, q = (np.bincount(t[a] * width + t[b], None, cells) / len(t) for t in (real, other))
        return np.abs(p - q).sum() / 2

    return np.mean([distance(a, b) for a, b in combinations(real, 2)])


def noisy_columns(real, schema, epsilon, delta, rng):
    """Independent columns from histograms on the scoring grid, for the whole budget.

    They are given free what privdl pays to learn: the rows' number, and which cells can be filled.
    """
    cells = {
        name: np.union1d(real[name], np.arange(grid_size(real[name], schema[name])))
        for name in real
    }
    power = 2 / 3 if delta else 1 / 2  # This division of the budget has the least total error.
    whole, made = sum(len(each) ** power for each in cells.values()), {}
    for name, each in cells.items():
        share = len(each) ** power / whole
        if delta:
            sd = (share * Charge.of("gaussian", epsilon, delta).mu_squared) ** -0.5
            noise = rng.normal(0, sd, len(each))
        else:
            noise = rng.laplace(0, 1 / (share * epsilon), len(each))
        chances = onto_simplex(
            (np.bincount(real[name], None, each[-1] + 1)[each] + noise) / len(real)
        )
        places = np.searchsorted(chances.cumsum()[:-1], (np.arange(len(real)) + 0.5) / len(real))
        made[name] = rng.permutation(each[places])
    return pd.DataFrame(made)


def grid_size(codes, spec):
    if isinstance(spec, Categorical):
        return len(spec.categories)
    whole = np.ptp(spec.range) < 32 and codes[codes < 32].max() <= np.ptp(spec.range)
    return int(np.ptp(spec.range)) + 1 if whole else 32


def auc(train, test, schema):
    kinds = [isinstance(schema[name], Categorical) for name in schema.features]
    model = HistGradientBoostingClassifier(categorical_features=kinds, random_state=0)
    model.fit(train[schema.features], train[schema.target])
    return roc_auc_score(test[schema.target], model.predict_proba(test[schema.features])[:, 1])


def measure(folder, epsilon, delta, tuning, seed, with_auc):
    schema = privdl.Schema.read(folder / "schema.toml")
    train = read_table(folder / "train.csv.gz", schema)
    site = privdl.SimulatedSite(train, schema, privdl.Budget(epsilon, delta), seed=seed)
    start = time.process_time()
    model = privdl.synthesize(site, epsilon=epsilon, delta=delta, tuning=tuning)
    rows = model.sample(train.size, seed=seed)
    found = {"cpu": time.process_time() - start}
    real, made = binned(train, train, schema), binned(rows, train, schema)
    rng = np.random.default_rng(seed)
    found["pairs"] = pair_distance(real, made)
    found["independent"] = pair_distance(real, real.apply(rng.permutation))
    found["noisy columns"] = pair_distance(real, noisy_columns(real, schema, epsilon, delta, rng))
    aim = AIM.get(folder.name, {}).get(epsilon, (np.nan, np.nan)) if delta else (np.nan, np.nan)
    found["of AIM's"] = found["pairs"] / aim[0]
    if with_auc and len(getattr(schema[schema.target], "categories", ())) == 2:
        found["auc"] = auc(made, binned(folder / "test.csv.gz", train, schema), schema)
        found["less AIM's"] = found["auc"] - aim[1]
    return found


def rehearsal(folder, runs):
    """What epsilon 0.25 costs boosting in AUC: on the real rows, and as synthetic ones foretell."""
    schema = privdl.Schema.read(folder / "schema.toml")
    train, test = (pd.read_csv(folder / f"{part}.csv.gz") for part in ("train", "test"))
    site = privdl.SimulatedSite(train, schema, privdl.Budget(1, 1e-6), seed=0)
    made = privdl.synthesize(site, epsilon=1, delta=1e-6)

    def loss(rows, held):
        def score(site):
            model = privdl.BoostingClassifier(epsilon=0.25, delta=1e-6).fit(site)
            return roc_auc_score(held[schema.target], model.predict_proba(held)[:, 1])

        budget = privdl.Budget(1, 1e-6)
        noisy = [score(privdl.SimulatedSite(rows, schema, budget, seed=i)) for i in range(runs)]
        return score(privdl.ExactSite(rows, schema)) - np.mean(noisy)

    foretold = loss(made.sample(seed=0), made.sample(len(test), seed=1))
    print(f"{folder.name}: foretold {foretold:.4f}, real {loss(train, test):.4f}")


def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def wide(rows, columns):
    """CPU seconds and peak memory on made-up rows: half numbers, half categories, in a chain."""
    rng, hidden, table, specs = np.random.default_rng(0), 0, {}, {}
    for i in range(columns):
        hidden = 0.7 * hidden + rng.normal(size=rows)
        table[f"x{i}"] = (
            hidden.clip(-6, 6) if i % 2 else np.digitize(hidden, [-1, 0, 1]).astype("u1")
        )
        specs[f"x{i}"] = {"range": [-6, 6]} if i % 2 else {"categories": [0, 1, 2, 3]}
    site = privdl.Site(table, privdl.Schema.of(specs), privdl.Budget(1, 1e-6))
    del table
    print(f"loading: a peak of {peak():.2f} GB")
    start = time.process_time()
    model = privdl.synthesize(site, epsilon=1, delta=1e-6)
    fitted = time.process_time()
    print(f"fit: {fitted - start:.1f} s, with a peak of {peak():.2f} GB")
    made = model.sample()
    print(f"sample: {time.process_time() - fitted:.1f} s, with a peak of {peak():.2f} GB")
    print(model, f"Neighbours' correlation: {made['x1'].corr(made['x2']):.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tables", nargs="+", default=list(AIM))
    parser.add_argument("--epsilons", nargs="+", type=float, default=[0.25, 1, 4])
    parser.add_argument("--delta", type=float, default=1e-6)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--no-auc", action="store_true")
    parser.add_argument("--set", nargs="+", default=[], metavar="NAME=VALUE")
    parser.add_argument("--rehearsal", action="store_true")
    parser.add_argument("--wide", nargs=2, type=int, metavar=("ROWS", "COLUMNS"))
    given = parser.parse_args()
    if given.wide:
        return wide(*given.wide)
    if given.rehearsal:
        return [rehearsal(given.data / table, given.runs) for table in given.tables]
    tuning = SynthesisTuning() if given.delta else LAPLACE
    for name, value in (pair.split("=") for pair in given.set):
        tuning = replace(tuning, **{name: type(getattr(tuning, name))(value)})
    results = pd.DataFrame(
        {"table": table, "epsilon": epsilon}
        | measure(given.data / table, epsilon, given.delta, tuning, seed, not given.no_auc)
        for table in given.tables
        for epsilon in given.epsilons
        for seed in range(given.runs)
    )
    means = results.groupby(["table", "epsilon"]).mean().dropna(axis=1, how="all")
    print(means.round(4).to_string())
    for column in {"pairs", "of AIM's"} & set(means):
        print(column, np.exp(np.log(means[column]).groupby("epsilon").mean()).round(4).to_dict())


if __name__ == "__main__":
    main()
