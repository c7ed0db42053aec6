"""Measuring several columns in each group, from one plan, so that their totals agree."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from privdl.core.expressions import Floats
from privdl.core.schema import Categorical, Schema
from privdl.core.work import Work
from privdl.errors import InputError
from privdl.protocols.statistics.grouping import Groups
from privdl.protocols.statistics.histograms import (
    MAX_EDGES,
    MAX_NUMBERS,
    Distribution,
    GroupedCounts,
    Members,
    most_edges,
    refine,
    survey,
)
from privdl.protocols.statistics.locating import locate
from privdl.protocols.statistics.moments import ClippedMoments, PowerSums
from privdl.queries import Categories, Counts, Plan, Scalar
from privdl.queries.spending import Job

MAX_GROUPS, MAX_LEVELS = 1_000, 99
_LEAST_EDGES = 60  # That a column's histograms need room for.

# Each stage's weight in the plan, for each column that it measures.
_CATEGORIES, _LOCATE, _SURVEY, _REFINE, _MOMENTS = 0.2, 0.12, 0.16, 0.3, 0.42


@dataclass(frozen=True)
class Summaries:
    """Noisy facts about some columns. Every array has a line for each group."""

    sizes: Floats  # The rows in each group, from all the counts together.
    variance: float  # Of each of those.
    present: Members  # False for groups of missing values that seem to be empty.
    tables: dict[str, tuple[GroupedCounts, ...]]  # Every column's counts.
    distributions: dict[str, Distribution]
    moments: dict[str, ClippedMoments]


@dataclass(frozen=True)
class Summarise:
    """What to measure: counts of categories and, of numbers, moments or quantiles or both."""

    columns: Sequence[str]
    groups: Groups
    moments: bool = False
    levels: Sequence[float] = field(default=())
    overall: bool = False  # Whether the quantiles of all groups together matter too.

    def job(self, name: str, schema: Schema, where: Scalar | None) -> Job[Summaries]:
        """Refuses what is too large to ask."""
        count = len(self.groups.keys)
        specs = [schema[column] for column in self.columns]
        cells = count * sum(len(s.categories) + 1 for s in specs if isinstance(s, Categorical))
        numeric = sum(not isinstance(spec, Categorical) for spec in specs)
        edges = most_edges(max(numeric, 1), self.groups)
        if count > MAX_GROUPS or cells > MAX_NUMBERS or edges < _LEAST_EDGES:
            raise InputError(
                f"{count:,} groups of {len(specs):,} column(s) are too many cells for one call. "
                "Take fewer columns or groups."
            )
        parts = len(self.groups.cells.walk()) + (len(where.walk()) if where else 0)
        numbers = max(cells, min(numeric * count * (MAX_EDGES + 2), MAX_NUMBERS))
        work = Work((parts + 60) * len(specs), 3, numbers)
        key = repr((self.columns, self.groups.cells.key, self.moments, self.levels, self.overall))
        return Job(name, key, self.run, steps=1 + len(specs) + 4 * numeric, work=work, where=where)

    def run(self, plan: Plan) -> Summaries:
        groups, levels = self.groups, np.array(self.levels)
        categorical = [c for c in self.columns if isinstance(plan.schema[c], Categorical)]
        numeric = [c for c in self.columns if c not in categorical]
        stages = {"survey": _SURVEY, "refine": _REFINE * bool(len(levels))}
        # With no quantiles to find, the histograms matter less.
        stages["moments"] = (_MOMENTS + _REFINE - stages["refine"]) * self.moments
        whole = len(numeric) * (_LOCATE + sum(stages.values())) + len(categorical) * _CATEGORIES

        cells = [groups.crossed(Categories(name)) for name in categorical] or [groups.cells]
        answer = groups.ask(
            plan, Counts(tuple(cells)), len(categorical) * _CATEGORIES / whole or 0.02
        )
        # With no categories, this is only the groups' sizes.
        first = [
            GroupedCounts(np.empty(0), p.reshape(len(groups.keys), -1), answer.noises)
            for p in answer.parts()
        ]
        tables: dict[str, tuple[GroupedCounts, ...]] = {
            n: (t,) for n, t in zip(categorical, first, strict=False)
        }
        if not numeric:
            return Summaries(*_sizes(first, groups), tables, {}, {})

        def part(stage: str) -> float:
            """The stage's share of what is left."""
            return plan.left * stages[stage] / (stages.pop(stage) + sum(stages.values()))

        rows = float(_sizes(first, groups)[0].sum())
        outlines = locate(plan, numeric, rows, len(numeric) * _LOCATE / whole)
        found = survey(plan, outlines, groups, part("survey"))
        present = _sizes([*first, *(each.histograms[0] for each in found)], groups)[2]
        if len(levels):
            members = sets_of(present, self.overall)
            found = refine(plan, found, groups, members, levels, part("refine"))
        tables |= {name: each.histograms for name, each in zip(numeric, found, strict=True)}
        sizes, variance, _ = _sizes([*first, *(h for d in found for h in d.histograms)], groups)
        moments = {}
        for i, each in enumerate(found if self.moments else []):
            sums = PowerSums.ask(plan, each, groups, present, plan.left / (len(found) - i))
            moments[numeric[i]] = sums.given(*with_value(each.histograms, sizes, variance))
        distributions = dict(zip(numeric, found, strict=True))
        return Summaries(sizes, variance, present, tables, distributions, moments)


def sets_of(present: Members, overall: bool) -> Members:
    """Each group that is present and, if `overall`, first all of them together."""
    each = np.eye(len(present), dtype=bool)[present]
    return np.vstack([present, each]) if overall and len(each) > 1 else each


def missing(tables: Sequence[GroupedCounts]) -> tuple[Floats, float]:
    """Each group's rows that lack a value, and the variance of that."""
    return _average([t.counts[:, -1] for t in tables], [t.sd**2 for t in tables])


def with_value(
    tables: Sequence[GroupedCounts], sizes: Floats, variance: float
) -> tuple[Floats, float]:
    """Each group's rows that have a value, and a bound on the variance of that."""
    lacking, own = missing(tables)
    return sizes - lacking, variance + own


def _sizes(tables: Sequence[GroupedCounts], groups: Groups) -> tuple[Floats, float, Members]:
    totals = [table.counts.sum(axis=1) for table in tables]
    sizes, variance = _average(totals, [t.sd**2 * t.counts.shape[1] for t in tables])
    declared = np.array([None not in key for key in groups.keys])
    return sizes, variance, declared | (sizes > max(3 * variance**0.5, 0.5))


def _average(estimates: Sequence[Floats], variances: Sequence[float]) -> tuple[Floats, float]:
    """Weighted by inverse variance."""
    weights = 1 / np.maximum(variances, 1e-30)
    weights /= weights.sum()
    # As a change from the first, so that equal estimates give just that number.
    mean = estimates[0] + weights @ (np.array(estimates) - estimates[0])
    return mean, float(weights**2 @ variances)
