"""Private ReBoot against private averaging of the same local fits, and against glm.

python benchmarks/reboot_private.py DATA/TABLE [--runs 6]

Skewed sites differ in size and in their share of the positive class.
"""

import argparse
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from regression import load, loss

from privdl import Budget, SimulatedSite
from privdl.compare.scoring import targets
from privdl.protocols.regression import GLM, ReBoot
from privdl.protocols.regression.local import LocalFits
from privdl.protocols.regression.summary import hypothesis


def deal(table, sites, skewed, rng):
    owners = rng.integers(sites, size=table.size)
    for label in (0, 1) if skewed else ():
        rows = targets(table) == label
        owners[rows] = rng.choice(sites, rows.sum(), p=rng.dirichlet(np.full(sites, 2.0)))
    return [table.take(np.flatnonzero(owners == site)) for site in range(sites)]


def losses(parts, test, epsilon, rng):
    def sites():
        return [SimulatedSite(p, p.schema, Budget(epsilon), seed=rng.spawn(1)[0]) for p in parts]

    reboot = ReBoot()
    with reboot.order(sites(), epsilon).reserve() as plan:
        fits = LocalFits.ask(plan, reboot.task(plan), plan.left)
    betas = fits.average, reboot.combine(fits)
    models = [SimpleNamespace(hypothesis=hypothesis(fits.problem, beta)) for beta in betas]
    return [loss(model, test) for model in (*models, GLM().fit(sites(), epsilon))]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--runs", type=int, default=6)
    parser.add_argument("--sites", type=int, nargs="+", default=[5, 20, 100])
    parser.add_argument("--epsilons", type=float, nargs="+", default=[1, 10, 100])
    options, rng = parser.parse_args(), np.random.default_rng(0)
    train, test = load(options.table)
    print(
        "| sites | split | epsilon | average | reboot | glm | reboot − average |\n"
        + "|---" * 7
        + "|"
    )
    for sites in options.sites:
        for split in ("even", "skewed"):
            for epsilon in options.epsilons:
                deals = (deal(train, sites, split == "skewed", rng) for _ in range(options.runs))
                found = np.array([losses(parts, test, epsilon, rng) for parts in deals])
                gaps = found[:, 1] - found[:, 0]
                gap = f"{gaps.mean():+.4f} ± {gaps.std(ddof=1) / options.runs**0.5:.4f}"
                means = " | ".join(f"{mean:.4f}" for mean in found.mean(axis=0))
                print(f"| {sites} | {split} | {epsilon:g} | {means} | {gap} |", flush=True)


if __name__ == "__main__":
    main()
