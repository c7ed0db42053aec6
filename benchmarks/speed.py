"""Every feature's time through Python, the command line and HTTP, on small and large inputs.

python benchmarks/speed.py [start] [ledger] [features] [wide]

Times are CPU seconds, with those of finished child processes. The server runs in this process.
"""

import resource
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import privdl
from privdl import Budget, Schema, Site
from privdl.protocols.registry import protocol_named
from privdl.remote.server import Server
from privdl.remote.tokens import Tokens

PRIVDL = [sys.executable, "-m", "privdl"]
BUDGET = Budget(1e6, 1e-3)
LEARNERS = ("boosting", "glm", "decision-list", "conjunction", "reboot")


def clock():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)  # os.times() counts in hundredths.
    return time.process_time() + children.ru_utime + children.ru_stime


def seconds(work, repeats=1):
    times = []
    for _ in range(repeats):
        start = clock()
        work()
        times.append(clock() - start)
    return statistics.median(times)


def command(*words):
    return subprocess.run([*PRIVDL, *map(str, words)], check=True, capture_output=True, text=True)


def table(rows, columns=12, categories=8):
    """Half the columns are numbers and half are categories. Four of them predict `y`."""
    rng = np.random.default_rng(0)
    labels = [f"c{i}" for i in range(categories)]
    frame, specs, score = {}, {}, rng.logistic(size=rows)
    for i in range(columns):
        values = rng.integers(categories, size=rows) if i % 2 else rng.gamma(2, 10, rows).round(1)
        frame[f"x{i}"] = pd.Categorical.from_codes(values, labels) if i % 2 else values
        specs[f"x{i}"] = {"categories": labels} if i % 2 else {"range": [0, 200]}
        score += (i < 4) * (values - values.mean()) / values.std()
    frame["y"], specs["y"] = (score > 0).astype(int), {"categories": [0, 1]}
    return pd.DataFrame(frame), specs


def start(folder, repeats=7):
    """Commands on 1,000 rows, in turn with `import numpy` so that both meet the same load."""
    frame, specs = table(1000)
    site, model, rows = folder / "small", folder / "small.json", folder / "small.csv"
    frame.to_csv(rows, index=False)
    Site.create(site, frame, Schema.of(specs, "y"), BUDGET)
    spend = [site, "--epsilon", 1]
    lines = {
        "--help": ["--help"],
        "query": ["query", *spend, "--count"],
        "describe": ["describe", *spend, "--by", "y"],
        "survival": ["survival", *spend, "--time", "x0", "--event", "y"],
        "train": ["train", *spend, "--out", model],
        "train --formula": ["train", *spend, "--formula", "y ~ x0", "--out", folder / "glm.json"],
        "predict": ["predict", model, rows],
        "site status": ["site", "status", site],
        "audit": ["audit", site],
    }
    numpy = partial(subprocess.run, [sys.executable, "-c", "import numpy"], check=True)
    works = {"import numpy": numpy} | {job: partial(command, *line) for job, line in lines.items()}
    times = np.median([[seconds(work) for work in works.values()] for _ in range(repeats)], axis=0)
    for job, taken in zip(works, times, strict=True):
        print(f"{job}: {taken:.3f} s, {taken / times[0]:.1f} times import numpy")
    print(f"privdl demo {seconds(lambda: command('demo', '--out', folder / 'demo')):.1f} s")


def ledger(folder, charges=100_000):
    frame, specs = table(1000)
    site = Site.create(folder / "long", frame, Schema.of(specs), BUDGET)
    done = 0
    for mark in (100, charges):
        while done < mark:
            privdl.count(site, epsilon=1)
            done += 1
        kept = seconds(lambda: privdl.count(site, epsilon=1), 101)
        fresh = seconds(lambda: privdl.count(Site.open(folder / "long"), epsilon=1), 21)
        print(f"count {mark:,}: {kept * 1e3:.2f} ms; with opening the site {fresh * 1e3:.2f} ms")


def features(folder):
    print("| rows | job | Python (s) | command line (s) | HTTP (s) |\n|---|---|---|---|---|")
    for rows in (10_000, 1_000_000):
        (folder / str(rows)).mkdir()
        for job, *times in feature_times(folder / str(rows), rows):
            cells = " | ".join("" if t is None else f"{t:.3f}" for t in times)
            print(f"| {rows:,} | {job} | {cells} |", flush=True)


def feature_times(folder, rows):
    frame, specs = table(rows)
    schema, data, place, model = (
        Schema.of(specs, "y"),
        folder / "rows.csv",
        folder / "site",
        folder / "m.json",
    )
    frame.to_csv(data, index=False)
    lines = [
        f"{name}.{key} = {value}" for name, spec in specs.items() for key, value in spec.items()
    ]
    (folder / "schema.toml").write_text("\n".join(['target = "y"', "[columns]", *lines]))
    source = ["--data", data, "--schema", folder / "schema.toml", "--epsilon", 1e6, "--delta", 1e-3]
    yield (
        "create a site from CSV",
        seconds(lambda: Site.create(folder / "other", data, schema, BUDGET)),
        seconds(lambda: command("site", "init", place, *source)),
        None,
    )
    site = Site.open(place)
    with Server.of(place) as server:
        remote = privdl.remote.connect(server.url, Tokens(place).issue("bench"))

        def thrice(job, call, words, repeats):
            line = [words[0], place, *words[1:], "--epsilon", 1]
            call(site), call(remote)  # Libraries load on first use.
            local, far = (seconds(lambda s=s: call(s), repeats) for s in (site, remote))
            return job, local, seconds(lambda: command(*line)), far

        where = ["query", "--count", "--where", "x1=c2"]
        yield thrice("count", lambda s: privdl.count(s, where="x1=c2", epsilon=1), where, 9)
        yield thrice(
            "mean", lambda s: privdl.mean(s, "x0", epsilon=1), ["query", "--mean", "x0"], 9
        )
        cross = ["query", "--crosstab", "x0", "x1"]
        yield thrice("cross-table", lambda s: privdl.crosstab(s, "x0", "x1", epsilon=1), cross, 9)
        for name in LEARNERS[::-1]:
            words = ["train", "--protocol", name, "--out", model, "--delta", 1e-6]
            yield thrice(name, lambda s, n=name: protocol_named(n).fit(s, 1, 1e-6), words, 1)
    fitted = privdl.Model.read(model)
    yield (
        "predict",
        seconds(lambda: fitted.predict_proba(frame)),
        seconds(lambda: command("predict", model, data, "--out", folder / "scores.csv")),
        None,
    )


def wide(folder):
    print(f"| 50,000 rows (s) | create | histogram | {' | '.join(LEARNERS)} |\n|{'---|' * 8}")
    for title, columns, categories, sites in (
        ("500 columns", 500, 8, 1),
        ("1,000 categories", 12, 1000, 1),
        ("1,000 sites", 12, 8, 1000),
    ):
        times = wide_times(*table(50_000, columns, categories), sites)
        print(
            f"| {title} | {' | '.join('refused' if t is None else f'{t:.2f}' for t in times)} |",
            flush=True,
        )


def wide_times(frame, specs, count):
    schema, sites = Schema.of(specs, "y"), []
    yield seconds(lambda: sites.extend(Site(frame[i::count], schema, BUDGET) for i in range(count)))
    yield seconds(lambda: privdl.histogram(sites, "x1", epsilon=1))
    for name in LEARNERS:
        try:
            yield seconds(lambda n=name: protocol_named(n).fit(sites, 1, 1e-6))
        except privdl.InputError:
            yield None


if __name__ == "__main__":
    parts = {"start": start, "ledger": ledger, "features": features, "wide": wide}
    with tempfile.TemporaryDirectory() as scratch:
        for part in sys.argv[1:] or parts:
            parts[part](Path(scratch))
