"""Where numeric columns' rows lie, found from noisy histograms and paid for out of the plan.

The first histogram has cells that halve toward zero, so one round finds rows that fill a
millionth of their range. That matters to a small cohort, which cannot pay for several.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from privdl.core.answers import Noise, deviation
from privdl.core.expressions import Floats
from privdl.core.schema import Date, Numeric
from privdl.queries import Bins, Column, Counts, Plan
from privdl.queries.margins import reach

CLEAR = 3.5  # A cell is taken to hold rows if its count is this many noise sds above 0.
MOST_COUNTED = 50  # Cells of one column in one histogram.
_LADDER = 2.0 ** -np.array([4, 5, 6, 7, 8, 9, 10, 12, 14, 17, 20, 24, 28])
_CROWDED = 0.6  # A cell with this part of the rows always gets a closer look.


@dataclass(frozen=True)
class Locating:
    """The constants with which a learner finds its bins."""

    useless: float = 14  # With fewer rows than this for each sd of noise, nothing is asked.
    crowded: float = 0.45  # The part of the rows in one cell that earns a first closer look.
    zooms: int = 4  # The most closer looks.
    width_power: float = 0.35  # 0 gives bins of equal mass, and 1 bins of equal width.
    elsewhere: float = 0.2  # The weight of bins of equal width, beside 1 for those. It gains 1
    few: float = 0.04  # if just this part of the rows is seen to be spread out,
    filled: float = 7  # and this if the rows fill the range.


LOCATING = Locating()


@dataclass(frozen=True)
class Outline:
    """A rough distribution function: the fraction `below[i]` of the rows is under `points[i]`."""

    column: str
    range: tuple[float, float]
    points: Floats
    below: Floats  # Rises from 0 to 1.
    rows: float = 0.0  # How many were counted in the cells that clearly hold some.
    step: float = 0.0  # If not 0, nearly all values are multiples of it.

    @classmethod
    def flat(cls, column: str, spec: Numeric) -> "Outline":
        """What the schema alone tells."""
        outline = cls(column, spec.range, np.array(spec.range), np.array([0.0, 1.0]))
        return outline.in_steps(1.0) if isinstance(spec, Date) else outline

    @property
    def origin(self) -> float:
        """Zero if the range holds it, or else the least value. Many rows may have just this."""
        low, high = self.range
        return 0.0 if low <= 0 < high else low

    @property
    def resolution(self) -> float:
        """A cell this narrow holds one value."""
        return max(1e-24 * (self.range[1] - self.range[0]), 1e-14 * abs(self.origin))

    def quantiles(self, levels: Floats | Sequence[float]) -> Floats:
        return inverse(np.asarray(levels, float), self.below, self.points)

    def edges(self, cuts: Floats) -> Floats:
        """`cuts` in order and inside the range, each moved to midway between two values."""
        cuts = np.unique(self._between_values(cuts))
        return cuts[(cuts > self.points[0]) & (cuts < self.points[-1])]

    def bins(self, edges: Floats) -> Bins:
        return Bins(Column(self.column), tuple(edges.tolist()))

    def equal_parts(self, count: int) -> Floats:
        """Cuts into about `count` cells of equal mass. A common value at `origin` has its own."""
        cuts = self.quantiles(np.arange(1, count) / count)
        ends = np.array([self.origin, self.origin + self.resolution])
        inside = (cuts >= ends[0]) & (cuts <= ends[1])
        return np.append(cuts[~inside], ends) if inside.any() else cuts

    def partition(self, count: int, tuning: Locating) -> Bins:
        """About `count` bins to learn from, finest where the rows are.

        `origin` has a bin of its own, and so has a cell with most of the rows.
        """
        masses, widths = np.diff(self.below), np.diff(self.points) / np.ptp(self.points)
        spread = self.spread_out / max(self.rows, 1)
        measure = spread ** (1 - tuning.width_power) * widths**tuning.width_power
        # If few rows are seen outside single values, noise may hide the rest anywhere in the range.
        even = tuning.elsewhere + (tuning.few / (spread.sum() + 1e-9)) ** 2
        # Where the rows fill much of the range, equal widths cost little and serve the tails.
        even += tuning.filled * measure.sum() ** (2 / tuning.width_power)
        ladder = np.append(0, np.cumsum(measure / (measure.sum() + 1e-300) + even * widths))
        cuts = np.interp(np.arange(1, count) / count, ladder / ladder[-1], self.points)
        borders = *self.points[:-1][masses > 0.5], *self.points[1:][masses > 0.5]
        alone = self.origin, np.nextafter(self.origin, np.inf)
        return self.bins(self.edges(np.array([*cuts, *borders, *alone])))

    def centres(self, bins: Bins) -> Floats:
        """A typical value for each bin: the median of its rows, or if it has none its middle."""
        below = self.below + 1e-6 * (self.points - self.points[0]) / np.ptp(self.points)
        levels = np.interp([self.points[0], *bins.edges, self.points[-1]], self.points, below)
        return np.interp((levels[1:] + levels[:-1]) / 2, below, self.points)

    def seen(self, edges: Floats, counts: Floats, noises: Sequence[Noise]) -> "Outline":
        """The outline that noisy counts show: the clear cells, and a little beside them."""
        sd = deviation(noises)
        if not (clear := counts > max(CLEAR * sd, 0.5)).any():
            return self
        points = np.array([self.points[0], *edges, self.points[-1]])
        # Among so many cells, Laplace noise often makes one clear. Far out, it would spoil an sd.
        alone = np.convolve(clear, [1, 1, 0, 1, 1])[2:-2] == 0
        clear &= ~alone | (counts > min(reach(noises, 0.9995) * sd, 0.1 * counts[clear].sum()))
        beside = np.convolve(clear, [1, 1, 1])[1:-1] > 0
        # A cell that an earlier look found empty stays so. It may be most of the range.
        if self.rows:
            beside &= clear | (np.diff(np.interp(points, self.points, self.below)) > 1e-6)
        masses = np.where(beside, counts.clip(min=sd / 2), 0)
        # Within a cell, keep the shape that is known. It matters in the wide cells at the ends.
        grid = np.union1d(points, self.points)
        cell = np.searchsorted(edges, grid[:-1], side="right")
        known = np.diff(np.interp(grid, self.points, self.below))
        known += 1e-9 * np.diff(grid) / np.diff(points)[cell]
        masses = masses[cell] * known / np.bincount(cell, known)[cell]
        rows = float(masses.sum())
        if counts[clear].sum() < 2 * CLEAR * sd:  # Noise may have made this cell, or hidden others.
            masses = masses + rows * known
        below = np.append(0, masses.cumsum())
        return replace(self, points=grid, below=below / below[-1], rows=rows)

    def in_steps(self, step: float) -> "Outline":
        """The same rows, each spread over the step around its value."""
        stepped = replace(self, step=step)
        moved = stepped._between_values(self.points[1:-1])
        ends = stepped._between_values(np.add(self.range, [-1e-6 * step, 1e-6 * step]))
        points, first = np.unique([ends[0], *moved.clip(*ends), ends[1]], return_index=True)
        return replace(stepped, points=points, below=np.append(self.below[first][:-1], 1))

    def _between_values(self, cuts: Floats) -> Floats:
        return (np.ceil(cuts / self.step) - 0.5) * self.step if self.step else cuts

    @property
    def spread_out(self) -> Floats:
        """The rows in each cell that could hold more than one value."""
        wide = np.diff(self.points) > 1.5 * max(self.step, self.resolution)
        return np.diff(self.below) * wide * self.rows


def locate(
    plan: Plan, columns: Sequence[str], rows: float, share: float, tuning: Locating
) -> dict[str, Outline]:
    """Each column's outline, for at most twice `share` of the plan. `rows` is a noisy count.

    It spends only what it needs, and nothing if the noise would hide the rows: see `plan.left`.
    """
    outlines = [Outline.flat(name, plan.schema.numeric(name)) for name in columns]
    if outlines and rows > tuning.useless * _sd(plan, outlines, share):
        outlines = first_look(plan, columns, rows, share)
        outlines = zoomed(plan, outlines, share, tuning.crowded, tuning.zooms)
    return dict(zip(columns, outlines, strict=True))


def first_look(plan: Plan, columns: Sequence[str], rows: float, share: float) -> list[Outline]:
    """Each column's outline from one histogram, for at most `share` of the plan."""
    outlines = [Outline.flat(name, plan.schema.numeric(name)) for name in columns]
    edges = [outline.edges(_first_cuts(outline)) for outline in outlines]
    return _look(plan, outlines, edges, rows / 150, share)


def zoomed(
    plan: Plan, outlines: Sequence[Outline], share: float, crowded: float = _CROWDED, zooms: int = 8
) -> list[Outline]:
    """Look closer at each column that has a `crowded` cell, for at most its part of `share`."""
    found, spare = list(outlines), share / len(outlines)
    for _ in range(zooms):
        fullest, sd = np.array([o.spread_out.max() for o in found]), _sd(plan, found[:1], spare / 2)
        chosen = np.flatnonzero(fullest > np.maximum([crowded * o.rows for o in found], 12 * sd))
        if not len(chosen):
            break
        pending, before = [found[i] for i in chosen], plan.left
        edges = [o.edges(np.append(o.equal_parts(16), o.quantiles([0, 1]))) for o in pending]
        seen = _look(plan, pending, edges, fullest[chosen].min() / 60, len(chosen) * spare / 2)
        for i, outline in zip(chosen, seen, strict=True):
            if outline.rows > 0.7 * found[i].rows:  # Or else noise has hidden the finer cells.
                found[i] = outline
        spare -= (before - plan.left) / len(chosen)
        crowded = min(1.5 * crowded, _CROWDED)  # A cell that stays crowded may hold just one value.
    return found


def _sd(plan: Plan, outlines: Sequence[Outline], share: float) -> float:
    return plan.sd(Counts(tuple(outline.bins(np.empty(0)) for outline in outlines)), share)


def _first_cuts(outline: Outline) -> Floats:
    (low, high), origin = outline.range, outline.origin
    ladders = (origin + (end - origin) * np.append(_LADDER, [1 / 8, 1 / 4]) for end in (low, high))
    even = np.linspace(origin, high, 9), np.linspace(low, origin, 5)
    return np.concatenate([*even, *ladders, [origin + outline.resolution]])


def _look(
    plan: Plan, outlines: Sequence[Outline], edges: Sequence[Floats], sd: float, most: float
) -> list[Outline]:
    query = Counts(tuple(map(Outline.bins, outlines, edges)))
    answer = plan.ask(query, enough(plan, query, sd, most))
    return [
        outline.seen(cuts, counts[:-1], answer.noises)
        for outline, cuts, counts in zip(outlines, edges, answer.parts(), strict=True)
    ]


def inverse(levels: Floats, below: Floats, points: Floats) -> Floats:
    """Where a rising broken line reaches each level. Levels 0 and 1 give the ends of its rise."""
    levels = levels.clip(1e-12 * below[-1], (1 - 1e-12) * below[-1])
    cell = (np.searchsorted(below, levels) - 1).clip(0, len(points) - 2)
    part = (levels - below[cell]) / np.diff(below)[cell].clip(min=1e-300)
    return points[cell] + part * np.diff(points)[cell]


def onto_simplex(values: Floats) -> Floats:
    """The nearest vector that is not negative and adds up to 1."""
    ordered = np.sort(values)[::-1]
    excess = (np.cumsum(ordered) - 1) / np.arange(1, len(values) + 1)
    return (values - excess.max()).clip(min=0)


def enough(plan: Plan, query: Counts, sd: float, most: float) -> float:
    """`most`, halved up to three times while that keeps the noise within `sd`."""
    shares = (most / 2**times for times in (3, 2, 1))
    return next((share for share in shares if plan.sd(query, share) <= sd), most)


def roundest(value: float, low: float, high: float) -> float:
    """The coarsest rounding of `value` that lies from `low` to `high`."""
    return next((rounded for _, rounded in roundings(value) if low <= rounded <= high), value)


def roundings(value: float) -> Iterator[tuple[float, float]]:
    """Steps of infinity, ..., 10, 5, 1, 0.5, ..., each with its multiple nearest to `value`."""
    yield math.inf, 0.0
    first = math.floor(math.log10(abs(value))) + 1 if value else 0
    for power in range(first, max(first - 16, -300), -1):
        for digit in (5, 1):
            step = digit * 10.0**power
            yield step, float(f"{digit * round(value / step)}e{power}")
