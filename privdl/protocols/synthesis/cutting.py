"""Choosing each column's cells from the schema and noisy histograms."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from privdl.core.columns import Date
from privdl.core.derived import Threshold
from privdl.core.expressions import Floats
from privdl.protocols.binning import onto_simplex, roundest
from privdl.protocols.statistics.scalars import remainder
from privdl.protocols.synthesis.axes import Axis, CategoryAxis, NumberAxis
from privdl.protocols.synthesis.mixture import NoisyTable
from privdl.protocols.synthesis.tuning import SynthesisTuning, ask_tables
from privdl.queries import (
    Between,
    Bins,
    Categorical,
    Categories,
    Cells,
    Column,
    FirstMatch,
    Plan,
    Schema,
)

BINS = 32
PARTS = 8  # Of a cell that is split.


@dataclass(frozen=True)
class Cut:
    """A column's cells, with their noisy counts and the chances that those suggest."""

    axis: Axis
    table: NoisyTable
    mass: Floats


def cut_columns(
    plan: Plan, names: Sequence[str], tuning: SynthesisTuning
) -> tuple[list[Cut], float]:
    """Each column's cells, and a noisy count of the rows."""
    schema = plan.schema
    whole = _whole_columns(plan, names, tuning)
    edges = {name: _equal_edges(schema, name, whole[name]) for name in whole}
    cells = [_bins(name, edges[name]) if name in edges else Categories(name) for name in names]
    # This division of the share gives the least error, summed over all cells.
    worth = [min(each.size(schema), 2 * BINS) ** (plan.norm / (plan.norm + 1)) for each in cells]
    tables = dict(zip(names, ask_tables(plan, cells, worth, tuning.histogram_share), strict=True))
    precisions = [1 / (table.variance * table.counts.size) for table in tables.values()]
    rows = max(float(np.average([t.counts.sum() for t in tables.values()], None, precisions)), 1)
    for _ in range(tuning.splits):
        _split_crowded(plan, edges, tables, whole, rows, tuning)
    cuts = []
    for name, table in tables.items():
        missing = bool(table.counts[-1] > tuning.missing_sds * table.variance**0.5)
        counts = table.counts if missing else table.counts[:-1]
        mass = onto_simplex(counts / rows)
        axis: Axis
        if name in edges:
            axis = NumberAxis(column=name, edges=edges[name].tolist(), whole=whole[name])
        else:
            axis = CategoryAxis.of(name, mass[: len(table.counts) - 1], tuning.most_categories)
            cell_of = [*axis.cell_of, *[axis.present] * missing]
            mass = np.bincount(cell_of, mass).astype(float)
            counts = np.where(np.bincount(cell_of) > 1, mass * rows, np.bincount(cell_of, counts))
        axis = axis.model_copy(update={"missing": missing})
        cuts.append(Cut(axis, NoisyTable(counts, table.variance), mass))
    return cuts, rows


def thresholds(schema: Schema, name: str, whole: bool) -> tuple[float, ...]:
    """The edges at which a label that is derived from this column changes."""
    rules = (rule for rule in schema.columns.values() if isinstance(rule, Threshold))
    cuts = (rule.least for rule in rules if rule.threshold == name)
    return tuple(float(math.ceil(cut)) if whole else cut for cut in cuts)


def wholeness(name: str) -> Cells:
    """Cells for 0, other whole numbers, fractions and missing."""
    column = Column(name)
    fraction = remainder(column, 1)
    return FirstMatch((Between(column, 0, 0), Between(fraction, 0, 0), Between(column)))


def _whole_columns(plan: Plan, names: Sequence[str], tuning: SynthesisTuning) -> dict[str, bool]:
    specs = {n: spec for n in names if not isinstance(spec := plan.schema[n], Categorical)}
    whole = {name: isinstance(spec, Date) for name, spec in specs.items()}
    unknown = [
        name
        for name, spec in specs.items()
        if not whole[name] and math.floor(spec.range[1]) >= math.ceil(spec.range[0]) + 1
        if max(map(abs, spec.range)) < 2.0**51
    ]
    if not unknown:
        return whole
    cells, worth = [wholeness(name) for name in unknown], [1.0] * len(unknown)
    tables = ask_tables(plan, cells, worth, tuning.whole_share)
    rows, sd = max(fmean(table.counts.sum() for table in tables), 1), tables[0].variance ** 0.5
    # Together the columns may show that nearly all are whole, where no one of them shows it.
    mostly = fmean(table.counts[2] for table in tables) + 2 * sd / len(tables) ** 0.5 < rows / 5
    # A mistake here spoils a column, so look again unless the rows are about 6 sds of noise.
    if not mostly and (factor := (6 * sd / rows) ** plan.norm) > 1.5:
        share = min(factor * tuning.whole_share, tuning.most_whole_share)
        tables = list(map(NoisyTable.pooled, tables, ask_tables(plan, cells, worth, share)))
    for name, table in zip(unknown, tables, strict=True):
        _, wholes, fractions, _ = table.counts
        sd, (low, high) = table.variance**0.5, specs[name].range
        like_a_score = mostly and low % 1 == high % 1 == 0 and high - low < BINS
        whole[name] = bool(fractions < min(4 * sd, max(wholes / 2, 2 * sd * like_a_score, 0.5)))
    return whole


def _equal_edges(schema: Schema, name: str, whole: bool) -> Floats:
    low, high = schema.numeric(name).range
    inner = [*np.linspace(low, high, BINS + 1)[1:-1], *thresholds(schema, name, whole)]
    if not whole:
        return np.unique([low, *inner, math.nextafter(high, math.inf)])
    first, stop = math.ceil(low), math.floor(high) + 1
    inner = [*range(first, stop)] if high - low < BINS else inner
    return np.unique(np.ceil([first, *inner, stop]).clip(first, stop))


def _bins(name: str, edges: Floats) -> Cells:
    return Bins(Column(name), tuple(edges[1:-1].tolist()))


def _split_crowded(
    plan: Plan,
    edges: dict[str, Floats],
    tables: dict[str, NoisyTable],
    whole: dict[str, bool],
    rows: float,
    tuning: SynthesisTuning,
) -> None:
    """Look inside the cells where rows pile up, and keep the cuts that the noise lets one see."""
    finer = {}
    for name, old in edges.items():
        held, sd = tables[name].counts[:-1], tables[name].variance ** 0.5
        crowded = np.flatnonzero(held > max(tuning.crowded * rows, tuning.crowded_sds * sd))
        crowded = crowded[np.argsort(-held[crowded])[: tuning.most_splits]]
        inside = [_inside(old[i], old[i + 1], whole[name]) for i in crowded]
        if len(new := np.unique(np.concatenate([old, *inside]))) > len(old):
            finer[name] = new
    cells = [_bins(name, new) for name, new in finer.items()]
    looked = ask_tables(plan, cells, [1.0] * len(cells), tuning.split_share)
    for (name, new), table in zip(finer.items(), looked, strict=True):
        old, known = edges[name], tables[name]
        starts, kept, counts = np.searchsorted(new, old), list[int](), list[float]()
        for total, start, stop in zip(known.counts, starts, starts[1:], strict=False):
            parts = table.counts[start:stop]
            parts = np.where(parts > 3 * table.variance**0.5, parts, 0)
            if stop - start == 1 or not parts.any():
                kept, counts = [*kept, start], [*counts, total]
                continue
            # Parts that seem empty are merged with their like, and share what is unexplained.
            firsts = np.flatnonzero((parts > 0) | (np.append(1, parts[:-1]) > 0))
            parts = np.add.reduceat(parts, firsts)
            widths = np.diff([*new[start + firsts], new[stop]]) * (parts == 0)
            rest = max(total - parts.sum(), 0) * widths / (widths.sum() or 1)
            kept += (start + firsts).tolist()
            counts += ((parts + rest) * total / (parts + rest).sum()).tolist()
        edges[name] = np.append(new[kept], new[-1])
        tables[name] = NoisyTable(np.append(counts, known.counts[-1]), known.variance)


def _inside(start: float, stop: float, whole: bool) -> Floats:
    """Equal parts of a cell, and a cell for the roundest value in it, where a spike would lie."""
    last = stop - 1 if whole else math.nextafter(stop, -math.inf)
    spike = 0.0 if start <= 0 <= last else roundest((start + last) / 2, start, last)
    cuts = [*np.linspace(start, stop, PARTS + 1), spike, math.nextafter(spike, math.inf)]
    return (np.ceil(cuts) if whole else np.array(cuts)).clip(start, stop)
