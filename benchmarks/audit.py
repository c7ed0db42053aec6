"""An audit's time beside that of reading the ledger, and `plan`'s rows beside a simulation's.

python benchmarks/audit.py speed [ENTRIES]
python benchmarks/audit.py rows
"""

import sys
import time
from fractions import Fraction
from functools import partial

import numpy as np

from privdl import Budget, Ledger
from privdl.audit import audit
from privdl.core.ledger.entries import ENTRY
from privdl.core.oracle import Request
from privdl.planning import plan
from privdl_mechanisms import LaplaceMechanism


def ledger_of(entries, steps):
    """Plans of `steps` steps each. No two steps have the same noise."""
    ledger, rng = Ledger.new(Budget(1e6)), np.random.default_rng(0)
    for name in map(str, range(entries // (steps + 1))):
        charge = ledger.reserve(
            Request(
                plan=name,
                analyst="ann",
                budget=Budget(0.05),
                noise="laplace",
                purpose=f"p{name[-1]}",
            )
        )
        for step in range(steps):
            cost = charge.epsilon / steps * Fraction(rng.uniform(0.9, 1))
            noise = LaplaceMechanism.calibrated(cost, 1)
            ledger.release(
                name, str(step), "ann", query="", data="", mechanism=noise, compute=lambda _: "[0]"
            )
    return ledger


def seconds(job):
    times = []
    for _ in range(3):
        start = time.process_time()
        job()
        times.append(time.process_time() - start)
    return min(times)


def read(ledger):
    return [ENTRY.validate_json(body) for body, _ in ledger.records()]


def speed(entries="100000"):
    print("| steps a plan | reading (s) | audit (s) | ratio |\n|---|---|---|---|")
    for steps in (20, 1):
        ledger = ledger_of(int(entries), steps)
        assert not audit(ledger).findings
        reading, auditing = seconds(partial(read, ledger)), seconds(partial(audit, ledger))
        print(f"| {steps} | {reading:.2f} | {auditing:.2f} | {auditing / reading:.1f} |")


def miss_rate(size, tolerance, terms, runs=20_000):
    """How often any of some independent proportions of one half is estimated too far off."""
    rng, privacy, queries = np.random.default_rng(0), terms["privacy"], terms["queries"]
    forecast = plan(**terms, **{"sites" if privacy == "local" else "rows": size})
    shape = runs, queries
    if privacy == "local":  # One bit from each of the query's own entities.
        asked, keep = size // queries, np.tanh(terms["epsilon"] / 2)
        errors = (rng.binomial(asked, 0.5, shape) / asked - 0.5) / keep
    else:
        draw = rng.laplace if forecast.noise == "laplace" else rng.normal
        matches, (y, z) = rng.binomial(size, 0.5, shape), draw(0, forecast.scale, (2, *shape))
        errors = (matches + y) / (size + (y + z) * (privacy == "example")) - 0.5
    return (np.abs(errors).max(axis=1) > tolerance).mean()


def rows():
    print("| privacy | epsilon | delta | queries | planned | misses | least that would do |")
    print("|---|---|---|---|---|---|---|")
    for privacy, epsilon, delta, queries in [
        ("example", 1, 0, 20),
        ("example", 0.1, 0, 100),
        ("example", 0.1, 1e-6, 100),
        ("local", 1, 0, 20),
        ("distributional", 1, 1e-6, 5),
    ]:
        terms = {"privacy": privacy, "epsilon": epsilon, "delta": delta, "queries": queries}
        found = plan(tolerance=0.02, **terms)
        size = least = found.rows or found.sites
        while miss_rate(int(least * 0.95), 0.02, terms, 4000) <= 0.05:
            least = int(least * 0.95)
        cells = [*terms.values(), f"{size:,}", f"{miss_rate(size, 0.02, terms):.2%}", f"{least:,}"]
        print("|", " | ".join(map(str, cells)), "|")


if __name__ == "__main__":
    {"speed": speed, "rows": rows}[sys.argv[1]](*sys.argv[2:])
