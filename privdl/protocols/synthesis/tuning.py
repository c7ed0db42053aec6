"""The synthesizer's settings, and how it divides a share among tables."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from privdl.protocols.synthesis.mixture import NoisyTable
from privdl.queries import Cells, Counts, Plan

TABLES_AT_ONCE = 400
NUMBERS_AT_ONCE = 150_000  # In one answer, unless a single table has more.
_LEAST_VARIANCE = 0.25  # Even an exact count is only fitted to within a row.


@dataclass(frozen=True)
class SynthesisTuning:
    """Shares are of the whole plan, unless said otherwise."""

    whole_share: float = 0.01  # To find the columns of whole numbers.
    most_whole_share: float = 0.06  # For a second look at them.
    histogram_share: float = 0.14
    missing_sds: float = 3.5  # A column has missing values if their count is this far above 0.
    most_categories: int = 64
    splits: int = 3  # Rounds of splitting crowded cells.
    split_share: float = 0.007  # For each round that finds one.
    crowded: float = 0.3  # The fraction of rows that makes a cell crowded,
    crowded_sds: float = 20  # if its count is also this far above the noise.
    most_splits: int = 2  # In one column and round.
    # The histograms' noise in total variation, at which they get none, and all, of what is left.
    recount_from: float = 0.12
    recount_all: float = 0.4
    screen_share: float = 0.36  # Of what is then left, for a first look at the pairs.
    most_screened: int = 5_000
    screen_numbers: int = 120_000
    screen_signal: float = 0.5  # Rows in a screening table's mean cell, over its noise.
    coarse: int = 8  # Groups in a column of numbers, in all but the finest tables.
    triple_share: float = 0.36  # Of what is left after screening.
    target_weight: float = 2.0
    strength_power: float = 0.75
    weak: float = 0.3  # A pair worth less than this times the mean is not measured again.
    pairs_per_column: float = 6.0  # The most that are.
    fine_signal: float = 2.0  # Dependence in rows, over the noise, for each effective fine cell.
    components: int = 200
    penalty: float = 15.0
    first_steps: int = 80
    last_steps: int = 200


# Laplace noise grows with the number of tables and not with its root, so few are measured twice.
LAPLACE = SynthesisTuning(
    whole_share=0.015,
    histogram_share=0.13,
    split_share=0.01,
    recount_from=0.05,
    recount_all=0.18,
    screen_share=0.5,
    screen_signal=2.0,
    triple_share=0.0,
    pairs_per_column=1.0,
)


def ask_tables(
    plan: Plan, cells: Sequence[Cells], worth: Sequence[float], share: float
) -> list[NoisyTable]:
    """Count in each partition, with `share` divided about in proportion to `worth`.

    Partitions of much the same worth go in one query, which costs the same and takes one round.
    """
    if not cells:
        return []
    parts = np.array(worth) * share / sum(worth)
    classes, batches = np.rint(np.log2(parts / parts.max())), list[list[int]]()
    for each in np.unique(classes):
        numbers = np.inf
        for i in np.flatnonzero(classes == each).tolist():
            numbers += (width := cells[i].size(plan.schema))
            if numbers > NUMBERS_AT_ONCE or len(batches[-1]) == TABLES_AT_ONCE:
                batches.append([])
                numbers = width
            batches[-1].append(i)
    found: dict[int, NoisyTable] = {}
    for batch in batches:
        answer = plan.ask(Counts(tuple(cells[i] for i in batch)), float(parts[batch].sum()))
        variance = answer.sd**2 + _LEAST_VARIANCE
        found |= {i: NoisyTable(c, variance) for i, c in zip(batch, answer.parts(), strict=True)}
    return [found[i] for i in range(len(cells))]
