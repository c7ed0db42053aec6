"""glm's test loss with Laplace noise, beside diffprivlib's at twice the epsilon.

python benchmarks/regression.py DATA [--runs 50]

diffprivlib sizes its noise for replacing a row, which is worth about a factor of 2.
With --constant, it shows the loss over that of a constant learned with the same budget and noise.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from boosting import over_constant

from privdl import Budget, Schema, SimulatedSite
from privdl.compare.scoring import scores, targets
from privdl.core.table import PrivateTable
from privdl.ingest.intake import read_table
from privdl.protocols.regression import GLM

EPSILONS = (0.125, 0.25, 0.5, 1)
BINARY = ("adult", "mushroom", "crash", "flchain", "insurance")


def load(folder):
    schema = Schema.read(folder / "schema.toml")
    return [read_table(folder / f"{part}.csv.gz", schema) for part in ("train", "test")]


def doubled(table):
    """The table with a copy of its first feature."""
    schema, name = table.schema, table.schema.features[0]
    wider = Schema.of(dict(schema.columns) | {"copy": schema[name]}, schema.target)
    return PrivateTable(wider, dict(table.columns) | {"copy": table.columns[name]})


def loss(model, test, metric="log_loss"):
    expected, truth = model.hypothesis.expected(test.schema, test.columns, test.size), targets(test)
    return scores(test.schema, truth, expected)[metric]


def mean_loss(protocol, train, test, epsilon, runs, metric="log_loss"):
    sites = (SimulatedSite(train, train.schema, Budget(epsilon), seed=100 + i) for i in range(runs))
    return np.mean([loss(protocol.fit(site, epsilon), test, metric) for site in sites])


def against_constant(data, runs):
    cells = [(epsilon, delta) for delta in (0, 1e-6) for epsilon in (0.03, 0.06, 0.1, 0.25)]
    print("table", *cells)
    for folder in sorted(path.parent for path in data.glob("*/train.csv.gz")):
        tables = load(folder)
        if len(getattr(tables[0].schema[tables[0].schema.target], "categories", ())) <= 2:
            ratios = (np.mean([*over_constant(GLM(), tables, *cell, runs)]) for cell in cells)
            print(f"{folder.name:10}", *(f"{ratio:.3f}" for ratio in ratios), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument("--constant", action="store_true")
    options = parser.parse_args()
    if options.constant:
        return against_constant(options.data, options.runs)
    peers = pd.read_csv(Path(__file__).with_name("peers.csv")).query(
        "sites == 1 and metric == 'log_loss'"
    )
    peers = peers[peers.method.str.startswith("diffprivlib_logistic")]
    best = peers.groupby(["dataset", "epsilon"])["mean"].min()
    print("| table | method |", " | ".join(map(str, EPSILONS)), "|\n" + "|---" * 6 + "|")

    def show(name, method, values):
        print(f"| {name} | {method} |", " | ".join(f"{v:.4f}" for v in values), "|", flush=True)

    numeric = (("wages", "linear", "rmse"), ("visits", "poisson", "poisson_deviance"))
    for name, family, metric in numeric:
        tables, glm = load(options.data / name), GLM(family=family)
        show(name, metric, [mean_loss(glm, *tables, e, options.runs, metric) for e in EPSILONS])
    for name in reversed(BINARY):
        tables = load(options.data / name)
        for method, both in (("glm", tables), ("glm, a column twice", [*map(doubled, tables)])):
            show(name, method, [mean_loss(GLM(), *both, e, options.runs) for e in EPSILONS])
        show(name, "diffprivlib at 2 × epsilon", [best[name, 2 * e] for e in EPSILONS])


if __name__ == "__main__":
    main()
