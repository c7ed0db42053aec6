"""A first, rough look at numeric columns: their magnitude, and the digits that they are kept to.

The first histogram has cells that halve toward zero, so one round finds rows that fill a
millionth of their range. That matters to a small cohort, which cannot pay for several.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from privdl.core.answers import Noise, deviation
from privdl.core.expressions import Floats
from privdl.core.schema import Date, Numeric
from privdl.protocols.binning import enough
from privdl.protocols.statistics.scalars import remainder
from privdl.queries import (
    Apply,
    Between,
    Bins,
    Column,
    Constant,
    Counts,
    FirstMatch,
    Multiply,
    Plan,
    Scalar,
)
from privdl.queries.margins import reach

CLEAR = 3.5  # A cell is taken to hold rows if its count is this many noise sds above 0.
STEPS = (0.01, 0.1, 1.0)  # What values may have been rounded to.
_ZOOMS = 8  # The most further looks at one column.
_LADDER = 2.0 ** -np.array([4, 5, 6, 7, 8, 9, 10, 12, 14, 17, 20, 24, 28])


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


def locate(plan: Plan, columns: Sequence[str], rows: float, share: float) -> list[Outline]:
    """Each column's outline, for about `share` of the plan. `rows` is a noisy count.

    With many rows it spends less. A column whose rows crowd into one cell is counted again in
    finer cells, for up to as much again.
    """
    outlines = [Outline.flat(name, plan.schema.numeric(name)) for name in columns]
    edges = [outline.edges(_first_cuts(outline)) for outline in outlines]
    outlines = _look(plan, outlines, edges, rows / 150, 0.8 * share)
    outlines = _find_steps(plan, outlines, 0.2 * share)
    spare = share / len(columns)
    for i, outline in enumerate(outlines):
        floor = plan.left - spare
        for _ in range(_ZOOMS):
            fullest, most = outline.spread_out.max(), (plan.left - floor) / 2
            if fullest <= 0.6 * outline.rows or _sd(plan, [outline], most) > fullest / 12:
                break
            cuts = outline.edges(np.append(outline.equal_parts(16), outline.quantiles([0, 1])))
            outlines[i] = outline = _look(plan, [outline], [cuts], fullest / 60, most)[0]
    return outlines


def inverse(levels: Floats, below: Floats, points: Floats) -> Floats:
    """Where a rising broken line reaches each level. Levels 0 and 1 give the ends of its rise."""
    levels = levels.clip(1e-12 * below[-1], (1 - 1e-12) * below[-1])
    cell = (np.searchsorted(below, levels) - 1).clip(0, len(points) - 2)
    part = (levels - below[cell]) / np.diff(below)[cell].clip(min=1e-300)
    return points[cell] + part * np.diff(points)[cell]


def _sd(plan: Plan, outlines: Sequence[Outline], share: float) -> float:
    return plan.sd(Counts(tuple(o.bins(o.edges(o.equal_parts(16))) for o in outlines)), share)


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


def _find_steps(plan: Plan, outlines: list[Outline], most: float) -> list[Outline]:
    """Count the values that are not whole, those that are not even in tenths, and so on."""
    tried = {i: steps for i, each in enumerate(outlines) if (steps := _steps_to_try(each))}
    if not tried:
        return outlines
    query = Counts(
        tuple(
            FirstMatch(tuple(_between_steps(outlines[i].column, step) for step in steps))
            for i, steps in tried.items()
        )
    )
    telling = {i: float(outlines[i].spread_out.sum()) for i in tried}  # Zeros fit every step.
    answer = plan.ask(query, enough(plan, query, min(telling.values()) / 20, most))
    found = list(outlines)
    for (i, steps), counts in zip(tried.items(), answer.parts(), strict=True):
        for place, step in enumerate(steps, 1):
            limit = max(2.5 * answer.sd * place**0.5, 0.5)
            if counts[:place].sum() < limit < 0.7 * telling[i]:
                found[i] = outlines[i].in_steps(step)
    return found


def _steps_to_try(outline: Outline) -> list[float]:
    """From fine to coarse, the steps that are large enough to matter and fit the values."""
    if outline.step or not outline.rows:
        return []
    spread, largest = np.ptp(outline.quantiles([0.25, 0.75])), abs(outline.quantiles([0, 1])).max()
    steps = [s for s in STEPS if s / 2 < largest < 1e9 * s and s <= np.ptp(outline.range)]
    return [step for step in steps if step > spread / 200 or step == 1]


def _between_steps(column: str, step: float) -> Scalar:
    multiple = Column(column) if step == 1 else Multiply((Column(column), Constant(1 / step)))
    return Between(Apply("abs", remainder(multiple, 1)), 1e-6)
