"""Running protocols with and without noise, beside the references, and summarising the runs."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from os import PathLike
from typing import Any

import numpy as np

from privdl.accounting.budget import Budget
from privdl.compare.references import references
from privdl.compare.scoring import labelled, scores, targets
from privdl.errors import InputError
from privdl.files.tables import Dialect
from privdl.protocols import Protocol
from privdl.protocols.registry import protocol_named
from privdl.queries import Oracle, Schema
from privdl.queries.plan import Progress
from privdl.sites import ExactSite, SimulatedSite
from privdl.sites.intake import read
from privdl.sites.table import PrivateTable

NOT_PRIVATE = "A comparison reads raw rows and seeds its noise. It is not itself private."
MAX_ALONE = 10  # Sites that learn alone; of more, the first ones stand for all.


@dataclass(frozen=True)
class Result:
    """One metric of one method, over its runs. `epsilon` is None where there is no privacy.

    Without privacy, `protocol` is a protocol's name for that protocol without noise, the name
    followed by "-alone" for one site learning by itself (the spread is then over sites),
    "constant", "sklearn-linear" or "sklearn-boosting".
    """

    protocol: str
    privacy: str
    epsilon: float | None
    delta: float | None
    sites: int
    metric: str
    mean: float
    sd: float
    rounds: float | None
    bits: float | None


@dataclass(frozen=True)
class Comparison:
    results: tuple[Result, ...]
    runs: int

    @property
    def metrics(self) -> list[str]:
        return list(dict.fromkeys(result.metric for result in self.results))

    def records(self) -> list[dict[str, Any]]:
        return [asdict(result) for result in self.results]

    def to_frame(self) -> Any:
        import pandas as pd

        return pd.DataFrame(self.records())

    def table(self) -> tuple[list[str], list[list[str]]]:
        """Headings and lines for people to read: a method a line."""
        lines: dict[tuple[Any, ...], list[str]] = {}
        for r in self.results:
            epsilon = "not private" if r.epsilon is None else f"{r.epsilon:g}"
            sent = ["" if x is None else f"{x:,.0f}" for x in (r.rounds, r.bits)]
            line = lines.setdefault((r.protocol, r.epsilon), [r.protocol, epsilon, *sent])
            line.insert(-2, f"{r.mean:.4f}" + (f" ±{r.sd:.4f}" if r.sd else ""))
        return ["method", "epsilon", *self.metrics, "rounds", "bits"], list(lines.values())


@dataclass(frozen=True)
class _Run:
    scores: dict[str, float]
    rounds: int | None = None
    bits: int | None = None


def compare(
    data: Any,
    schema: Schema,
    test: Any,
    *,
    protocols: Sequence[str | Protocol] = ("boosting",),
    epsilons: Sequence[float],
    delta: float = 0.0,
    sites: int | None = None,
    runs: int = 5,
    seed: int = 0,
    dialect: Dialect | None = None,
    progress: Progress | None = None,
) -> Comparison:
    """Score each protocol at each epsilon on `test`, beside the non-private alternatives.

    `data` is a list of tables, one a site, or one table whose rows are dealt at random to `sites`.
    A table is a DataFrame or a path.
    """
    learners = [protocol_named(p) if isinstance(p, str) else p for p in dict.fromkeys(protocols)]
    budgets = list(dict.fromkeys(Budget(epsilon, delta) for epsilon in epsilons))
    if not (learners and budgets and 1 <= runs <= 10_000 and seed >= 0):
        raise InputError("Give a protocol, an epsilon, 1 to 10,000 runs and a seed of 0 or more.")
    for learner in learners:
        learner.check(schema)
    rng = np.random.default_rng(seed)
    load = partial(_load, schema=schema, dialect=dialect)
    tables = _deal([load(d) for d in (data if isinstance(data, list) else [data])], sites, rng)
    test = labelled(load(test))
    pooled = labelled(_pool(tables))
    if not (test.size and pooled.size):
        raise InputError(f"No {'training' if test.size else 'test'} row has a {schema.target!r}.")

    def fit(learner: Protocol, oracles: Sequence[Oracle], budget: Budget) -> _Run:
        model = learner.fit(oracles, budget.epsilon, budget.delta)
        expected = model.hypothesis.expected(schema, test.columns, test.size)
        return _Run(scores(schema, targets(test), expected), model.rounds, model.bits)

    results: list[Result] = []
    stages = len(learners) * (len(budgets) + 1) + 1
    done = iter(np.arange(1, stages + 1) / stages)
    tell = progress or (lambda fraction: None)
    for learner in learners:
        for budget in budgets:
            noisy = (
                [SimulatedSite(table, schema, budget, seed=rng.spawn(1)[0]) for table in tables]
                for _ in range(runs)
            )
            fits = [fit(learner, oracles, budget) for oracles in noisy]
            results += _summary(learner.name, fits, len(tables), budget)
            tell(next(done))
        exact = [ExactSite(table, schema) for table in tables]
        results += _summary(learner.name, [fit(learner, exact, budgets[0])], len(tables))
        if len(tables) > 1:
            alone = [_Run(fit(learner, [s], budgets[0]).scores) for s in exact[:MAX_ALONE]]
            results += _summary(f"{learner.name}-alone", alone, 1)
        tell(next(done))
    for name, expected in references(pooled, test):
        results += _summary(name, [_Run(scores(schema, targets(test), expected))], 1)
    tell(1.0)
    return Comparison(tuple(results), runs)


def _load(data: Any, schema: Schema, dialect: Dialect | None) -> PrivateTable:
    parsed, intake = read(data, schema, dialect=dialect)
    intake.warn(str(data) if isinstance(data, str | PathLike) else "a table")
    return PrivateTable(schema, parsed.columns)


def _deal(
    tables: list[PrivateTable], sites: int | None, rng: np.random.Generator
) -> list[PrivateTable]:
    if tables and sites in (None, len(tables)):
        return tables
    if len(tables) != 1 or sites is None or not 1 <= sites <= tables[0].size:
        raise InputError("Give a table a site, or one table with at least as many rows as sites.")
    return [tables[0].take(rows) for rows in np.array_split(rng.permutation(tables[0].size), sites)]


def _pool(tables: Sequence[PrivateTable]) -> PrivateTable:
    names = tables[0].columns
    columns = {name: np.concatenate([table.columns[name] for table in tables]) for name in names}
    return PrivateTable(tables[0].schema, columns)


def _summary(
    name: str, runs: Sequence[_Run], sites: int, budget: Budget | None = None
) -> Iterator[Result]:
    sent = [(run.rounds, run.bits) for run in runs if run.rounds is not None]
    rounds, bits = np.mean(np.array(sent), axis=0).tolist() if sent else (None, None)
    for metric in runs[0].scores:
        values = [run.scores[metric] for run in runs]
        yield Result(
            protocol=name,
            privacy="example" if budget else "none",
            epsilon=float(budget.epsilon) if budget else None,
            delta=float(budget.delta) if budget else None,
            sites=sites,
            metric=metric,
            mean=float(np.mean(values)),
            sd=float(np.std(values, ddof=1)) if len(values) > 1 else 0.0,
            rounds=rounds,
            bits=bits,
        )
