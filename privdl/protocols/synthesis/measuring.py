"""The protocol: histograms, a look at the pairs, then the strongest pairs and triples again."""

import math
from collections.abc import Sequence
from itertools import combinations, islice
from statistics import fmean

import numpy as np

from privdl.core.derived import DaysBetween, Derived
from privdl.core.expressions import Floats
from privdl.core.work import Work
from privdl.protocols.synthesis.axes import CategoryAxis, NumberAxis, Resolution
from privdl.protocols.synthesis.cutting import BINS, PARTS, cut_columns, thresholds
from privdl.protocols.synthesis.mixture import Margin, Mixture, NoisyTable
from privdl.protocols.synthesis.tuning import (
    LAPLACE,
    NUMBERS_AT_ONCE,
    TABLES_AT_ONCE,
    SynthesisTuning,
    ask_tables,
)
from privdl.queries import Categorical, Counts, Cross, Plan, Schema

Pair = tuple[int, int]
_MOST_TRIPLE_CELLS = 5_000


def modelled(schema: Schema) -> tuple[list[str], dict[str, str]]:
    """The columns to model, and for each duration among them the end date that it replaces.

    Two dates drawn from cells a month wide would make nonsense of a stay of a few days.
    """
    ends: dict[str, str] = {}
    starts: set[str] = set()
    for name, rule in schema.columns.items():
        if isinstance(rule, DaysBetween):
            start, end = rule.inputs
            if end not in {start, *starts, *ends.values()}:
                ends[name] = end
                starts.add(start)
    stored = (name for name, spec in schema.columns.items() if not isinstance(spec, Derived))
    return [*(name for name in stored if name not in ends.values()), *ends], ends


def work(schema: Schema) -> Work:
    """At least that of the largest query, whatever the answers."""
    tuning, specs = SynthesisTuning(), [schema[name] for name in modelled(schema)[0]]
    grown = BINS + 2 + len(schema.columns) + tuning.splits * tuning.most_splits * (PARTS + 2)
    widths = [len(s.categories) + 1 if isinstance(s, Categorical) else grown for s in specs]
    tables = min(TABLES_AT_ONCE, len(specs) ** 2)
    widest = sorted(widths, reverse=True)[:100]
    triples = len(specs) * math.prod(widest[:3]) if len(specs) > 2 else 0
    numbers = max(sum(widths), sum(a * b for a, b in combinations(widest, 2)), triples)
    return Work(passes=20 * tables + 1, numbers=max(min(numbers, NUMBERS_AT_ONCE), *widths))


class Synthesis:
    """Runs the protocol, and keeps the noisy `tables` and the `mixture` that fits them."""

    def __init__(self, plan: Plan, tuning: SynthesisTuning | None = None) -> None:
        self._plan, schema = plan, plan.schema
        self._tuning = tuning = tuning or (LAPLACE if plan.norm == 1 else SynthesisTuning())
        names = modelled(schema)[0]
        cuts, self.rows = cut_columns(plan, names, tuning)
        self.axes, self._masses = [cut.axis for cut in cuts], [cut.mass for cut in cuts]
        sources = schema.lineage([schema.target] if schema.target else [])
        self._target = next((names.index(n) for n in reversed(sources) if n in names), None)
        self._fine = [self._merged(i, 10**6) for i in range(len(names))]
        self._coarse = [self._merged(i, tuning.coarse) for i in range(len(names))]
        self.tables: dict[Margin, NoisyTable] = {
            (each,): cut.table for each, cut in zip(self._fine, cuts, strict=True)
        }
        self.mixture = Mixture(self.axes, self._masses, tuning.components)
        part = np.interp(self._noise(), (tuning.recount_from, tuning.recount_all), (0, 1))
        if part < 0.9 and names[1:]:
            self._count_again(float(part))
            pairs = self._screen()
            self._fit(tuning.first_steps)
            strengths = {pair: self._strength(pair) for pair in pairs}
            if plan.norm == 2:  # A second Laplace count adds too little to the first.
                # Where columns are nearly independent, their own noise is most of a pair's error.
                self._count_again(0.9 * (1 - fmean(strengths.values()) / self._noise()))
            self._measure_again(strengths)
        else:
            self._count_again(1.0)
        self._fit(tuning.last_steps)

    def _screen(self) -> list[Pair]:
        """Count every pair, as coarsely as the noise requires. If very wide, only neighbours."""
        count, tuning = len(self.axes), self._tuning
        others = [i for i in range(count) if i != self._target]
        pairs = [] if self._target is None else [(self._target, i) for i in others]
        near = (pair for gap in range(1, count) for pair in zip(others, others[gap:], strict=False))
        pairs = sorted([*pairs, *islice(near, max(tuning.most_screened - len(pairs), 0))])
        share = tuning.screen_share * self._plan.left
        sd = self._sd(share / len(pairs))
        cells = min(self.rows / (tuning.screen_signal * sd), tuning.screen_numbers / len(pairs))
        side = max(round(math.sqrt(cells)), 2)
        grids = self._coarse
        if side < tuning.coarse:
            grids = [self._merged(i, side, 2 * side) for i in range(count)]
        margins: list[Margin] = [(grids[a], grids[b]) for a, b in pairs]
        self._measure(margins, [self._weight(pair) for pair in pairs], share)
        return pairs

    def _noise(self) -> float:
        """Of the mean histogram, in total variation."""
        return fmean(self.tables[(each,)].noise(self.rows) for each in self._fine)

    def _count_again(self, part: float) -> None:
        """Spend `part` of what is left on single columns, unless that is too little to help."""
        if part > 0.1:
            margins: list[Margin] = [(each,) for each in self._fine]
            self._measure(margins, [each.size**0.5 for each in self._fine], self._plan.left * part)

    def _measure_again(self, strengths: dict[Pair, float]) -> None:
        tuning = self._tuning
        triples = self._triples(strengths) if tuning.triple_share else []
        share = self._plan.left * (1 - tuning.triple_share if triples else 1)
        worth = {p: s**tuning.strength_power * self._weight(p) for p, s in strengths.items()}
        most = max(round(tuning.pairs_per_column * len(self.axes)), 1)
        best = sorted(sorted(worth, key=lambda pair: -worth[pair])[:most])
        floor = tuning.weak * np.mean([worth[pair] for pair in best])
        worth = {pair: worth[pair] - floor + 1e-12 for pair in best if worth[pair] >= floor}
        total, margins = sum(worth.values()), list[Margin]()
        for pair, part in worth.items():
            visible = (
                tuning.fine_signal * strengths[pair] * self.rows / self._sd(share * part / total)
            )
            fine = tuple(self._fine[i] for i in pair)
            coarse = tuple(self._coarse[i] for i in pair)
            margins.append(fine if self._effective_cells(fine) <= visible else coarse)
        self._measure(margins, list(worth.values()), share)
        self._measure(triples, [1.0] * len(triples), self._plan.left)

    def _triples(self, strengths: dict[Pair, float]) -> list[Margin]:
        """The small triples whose two best pairs are strong, with the target if there is one."""
        strength = strengths | {(b, a): value for (a, b), value in strengths.items()}
        best = sorted(strengths, key=lambda pair: -strengths[pair])[: 3 * len(self.axes)]
        if self._target is None:
            found = {tuple(sorted({*p, *q})) for p, q in combinations(best, 2) if {*p} & {*q}}
        else:
            found = {(self._target, *pair) for pair in strengths if self._target not in pair}
        scores = {}
        for triple in sorted(found):
            margin = tuple(self._coarse[i] for i in triple)
            if math.prod(each.size for each in margin) <= _MOST_TRIPLE_CELLS:
                _, second, first = sorted(strength.get(p, 0.0) for p in combinations(triple, 2))
                scores[margin] = (first * second) ** 2 / self._effective_cells(margin)
        return sorted(scores, key=lambda margin: -scores[margin])[: len(self.axes)]

    def _measure(self, margins: Sequence[Margin], worth: Sequence[float], share: float) -> None:
        partition = {
            each: (axis := self.axes[each.column]).cells(np.array(each.groups[: axis.present]))
            for each in dict.fromkeys(each for margin in margins for each in margin)
        }
        cells = [Cross(tuple(partition[each] for each in margin)) for margin in margins]
        tables = ask_tables(self._plan, cells, worth, share)
        for margin, cross, table in zip(margins, cells, tables, strict=True):
            counts = table.counts.reshape([part.size(self._plan.schema) for part in cross.parts])
            # A site always counts missing values. Where a column has none, those cells are noise.
            table = NoisyTable(counts[tuple(slice(each.size) for each in margin)], table.variance)
            self.tables[margin] = (
                table.pooled(self.tables[margin]) if margin in self.tables else table
            )

    def _fit(self, steps: int) -> None:
        tables = self.tables.values()
        precisions = [1 / (table.variance * table.counts.size) for table in tables]
        self.rows = max(float(np.average([t.counts.sum() for t in tables], None, precisions)), 1)
        mu = math.sqrt(sum(1 / table.variance for table in tables))
        penalty = self._tuning.penalty * math.sqrt(self.rows * mu / len(self.axes))
        singles = {
            (each,): self.tables[each,].smoothed(axis.roughness())
            for each, axis in zip(self._fine, self.axes, strict=True)
        }
        self.mixture.fit(self.tables | singles, self.rows, penalty, steps)

    def _merged(self, column: int, most: int, most_categories: int = 10**6) -> Resolution:
        axis, cuts = self.axes[column], tuple[float, ...]()
        if isinstance(axis, NumberAxis):
            cuts = thresholds(self._plan.schema, axis.column, axis.whole)
        most = most_categories if isinstance(axis, CategoryAxis) else most
        groups = axis.merged(self._masses[column][: axis.present], most, cuts)
        return Resolution.of(column, axis, groups)

    def _strength(self, pair: Pair) -> float:
        """The mixture's total-variation distance from independence."""
        joint = self.mixture.table(tuple(self._coarse[i] for i in pair))
        return float(np.abs(joint - np.outer(joint.sum(axis=1), joint.sum(axis=0))).sum() / 2)

    def _effective_cells(self, margin: Margin) -> float:
        """(Σ√p)² for each column: its number of cells if they are equal, and otherwise less."""
        masses: list[Floats] = [each.merge(self._masses[each.column]) for each in margin]
        return math.prod(float(np.sqrt(mass).sum()) ** 2 for mass in masses)

    def _weight(self, pair: Pair) -> float:
        return self._tuning.target_weight if self._target in pair else 1.0

    def _sd(self, share: float) -> float:
        """Of a count that gets `share` of the plan."""
        return max(self._plan.sd(Counts(), 1.0) / share ** (1 / self._plan.norm), 0.5)
