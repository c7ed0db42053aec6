"""Accuracy and speed under local and distributional privacy.

python benchmarks/notions.py [variance] [speed] [learning]
"""

import math
import sys
import time
from fractions import Fraction

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import privdl
from privdl import Budget, Local, Population, Schema, SimulatedSite, planted
from privdl.demo import load_adult
from privdl.ingest.intake import read_table
from privdl.protocols.registry import protocol_named
from privdl_mechanisms import LaplaceMechanism

MILLION = 1_000_000
SCHEMA = Schema.of(
    {
        "x": {"range": [-1, 1]},
        "few": {"categories": [0, 1, 2]},
        "many": {"categories": list(range(20))},
    }
)


def uniform_rows(size):
    rng = np.random.default_rng(0)
    columns = {"x": rng.uniform(-1, 1, size), "few": rng.integers(0, 3, size)}
    return pd.DataFrame(columns | {"many": rng.integers(0, 20, size)})


def variance(size=1000, runs=3000):
    """Variance per entity at epsilon 1, with secure randomness, against the textbook formulas."""
    rows, e = uniform_rows(size), math.e
    square = (rows.x**2).mean()

    def response(labels, frequency):  # There is also a label for missing, and one for no row.
        p, q = e / (e + labels - 1), 1 / (e + labels - 1)
        return (q * (1 - q) + frequency * (p - q) * (1 - p - q)) / (p - q) ** 2

    cases = [
        ("sum, Laplace", "laplace", privdl.sum, "x", 8),
        ("sum, one bit", "auto", privdl.sum, "x", ((e + 1) / (e - 1)) ** 2 - square),
        (
            "mean, 3-ary response",
            "auto",
            privdl.mean,
            "x",
            (e + 1) * (e + 2) / (e - 1) ** 2 - square,
        ),
        ("histogram of 3, response", "auto", privdl.histogram, "few", response(5, 1 / 3)),
        ("histogram of 20, unary", "auto", privdl.histogram, "many", 4 * e / (e - 1) ** 2 + 1 / 20),
    ]
    for name, randomiser, statistic, column, theory in cases:
        population = Population(rows, SCHEMA, Budget(runs), randomiser=randomiser)
        values = np.array([statistic(population, column, epsilon=1).value for _ in range(runs)])
        values = values[:, :-1] if values.ndim > 1 else values * (size if "mean" in name else 1)
        print(f"{name:26} {values.var(axis=0).mean() / size:5.2f}  theory {theory:5.2f}")


def speed():
    rows, start = uniform_rows(MILLION), time.perf_counter()
    LaplaceMechanism.calibrated(Fraction(1), 2**21).add_noise(np.zeros(MILLION, np.int64))
    print(f"OpenDP, one draw each {(peer := time.perf_counter() - start):.2f} s")
    for randomiser in ("auto", "laplace"):
        population, start = (
            Population(rows, SCHEMA, Budget(1), randomiser=randomiser),
            time.perf_counter(),
        )
        privdl.sum(population, "x", epsilon=1)
        took = time.perf_counter() - start
        print(f"sum, {randomiser} {took:.3f} s, {peer / took:.0f} times as fast")


def learning(runs=5):
    def fit(protocol, rows, schema, privacy, *amounts):
        table = read_table(rows, schema)
        for seed in range(runs):
            site = SimulatedSite(table, schema, Budget(*amounts), seed=seed, privacy=privacy)
            yield protocol_named(protocol).fit(site, *amounts)

    local = Local(entity="row")
    for bits, privacy, amounts in ((20, local, (1,)), (10, "distributional", (2, 1e-3))):
        task = planted.conjunction(MILLION, bits)
        models = fit("conjunction", task.train, task.schema, privacy, *amounts)
        print(
            f"conjunction, {bits} bits, {amounts}: errors",
            [round(task.error(m), 4) for m in models],
        )
    train, test, schema = load_adult()
    models = fit("boosting", train.sample(MILLION, replace=True, random_state=0), schema, local, 2)
    aucs = [roc_auc_score(test.income, model.predict_proba(test)[:, 1]) for model in models]
    print("boosting on resampled Adult, local, epsilon 2: AUC", np.round(aucs, 4))


if __name__ == "__main__":
    for part in sys.argv[1:] or ("variance", "speed", "learning"):
        {"variance": variance, "speed": speed, "learning": learning}[part]()
