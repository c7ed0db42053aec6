"""The first looks that boosting and the rule learners take: classes, signal and outlines."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from privdl.core.expressions import Floats
from privdl.core.work import Work
from privdl.protocols.binning import MOST_COUNTED, Locating, Outline, locate
from privdl.protocols.targets import classes_of, label_cells
from privdl.queries import (
    Bins,
    Categorical,
    Cells,
    Constant,
    Counts,
    Cross,
    Numeric,
    Plan,
    Scalar,
    Schema,
)


@dataclass(frozen=True)
class ClassSizes:
    """Noisy counts of the rows of each class, and the variance of each one's noise."""

    counts: Floats
    variance: float

    @classmethod
    def ask(cls, plan: Plan, share: float) -> "ClassSizes":
        (table,), sd = class_tables(plan, [Cross()], share)
        return cls(table[0], sd**2)

    @property
    def sizes(self) -> Floats:
        """The counts, with none below what the noise could hide."""
        return self.counts.clip(min=max(self.variance**0.5, 0.5))

    def pooled(self, tables: Sequence[Floats], sd: float) -> "ClassSizes":
        """These counts and the totals of some `class_tables`, each weighted by its precision."""
        precisions = 1 / (np.array([self.variance, *(sd**2 * len(t) for t in tables)]) + 1e-12)
        counts = np.average([self.counts, *(t.sum(axis=0) for t in tables)], 0, precisions)
        return ClassSizes(counts, 1 / precisions.sum())


def class_tables(
    plan: Plan, partitions: Sequence[Cells], share: float, where: Scalar | None = None
) -> tuple[list[Floats], float]:
    """Each partition's noisy counts, with a line a cell and a column a class; and their sd."""
    label = label_cells(plan.schema)
    answer = plan.ask(Counts(tuple(Cross((cells, label)) for cells in partitions), where), share)
    size = label.size(plan.schema)
    return [part.reshape(-1, size)[:, :-1].copy() for part in answer.parts()], answer.sd


def chance(counts: Floats, sd: float, prior: float) -> float:
    """The second class's rate from two noisy counts, shrunk to `prior` where they are small."""
    (negative, positive), weight = counts.clip(min=0), 1 + sd
    return float((positive + weight * prior) / (negative + positive + weight))


def signal(plan: Plan, rows: float) -> float:
    """Rows for each sd of noise, if the whole plan went on a histogram of every feature."""
    query = Counts((Bins(Constant(0), ()),) * len(plan.schema.features))
    return rows / max(plan.sd(query, 1), 1e-9)


def outlines(plan: Plan, rows: float, share: float, tuning: Locating) -> dict[str, Outline]:
    """Where each numeric feature's rows lie, for at most twice `share` of the plan."""
    numeric = [name for name in plan.schema.features if isinstance(plan.schema[name], Numeric)]
    return locate(plan, numeric, rows, share, tuning)


def feature_cells(schema: Schema, bins: int) -> list[int]:
    """The most cells that each feature can have, if a numeric one is cut by `Outline.partition`."""
    specs = (schema[name] for name in schema.features)
    return [len(s.categories) + 1 if isinstance(s, Categorical) else bins + 5 for s in specs]


def tables_work(schema: Schema, cells: int, conditions: int = 0) -> Work:
    """The most that `class_tables` takes on all features, or on the exits of some conditions."""
    numbers = (len(classes_of(schema)) + 1) * max(cells, conditions + 1)
    return Work(4 * len(schema.features) + 3 * conditions + 10, 1, numbers)


def outlines_work(schema: Schema) -> Work:
    numeric = sum(isinstance(schema[name], Numeric) for name in schema.features)
    return Work(2 * numeric + 3, 0, MOST_COUNTED * max(numeric, 1))
