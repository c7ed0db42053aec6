"""Bins that follow the data, found from noisy histograms and paid for out of the plan.

Each round counts a column's rows between the present edges, and moves the edges to where the rows
are. So a column that fills a sliver of its range is magnified many times a round, and one that
is already well spread drops out after the first.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from privdl.core.expressions import Floats
from privdl.queries import Bins, Column, Counts, Plan


@dataclass(frozen=True)
class Locating:
    rounds: int = 6  # At most.
    grid: tuple[int, int] = (8, 40)  # The fewest and the most cells that a round counts.
    precision: float = 100  # A round needs no more rows than this for each sd of its noise,
    useless: float = 14  # and with fewer than this it is not worth asking.
    clear: float = 3  # A cell with fewer sds of rows than this may be empty.
    crowded: float = 5  # A cell with so many times its part of the rows is looked at again.
    width_power: float = 0.35  # 0 gives bins of equal mass, and 1 bins of equal width.
    elsewhere: float = 0.1  # The part of the bins that is spread over the whole range.

    @property
    def most_probed(self) -> int:
        """`Density.probe` adds up to `count` borders, and as many values of two edges each."""
        return most_cells(self.grid[1]) + 3 * self.grid[1]


LOCATING = Locating()


def most_cells(count: int) -> int:
    """The most cells that `Density.bins(count)` gives. Each common value adds up to two."""
    return count + 1 + 2 * max(count // 2, 16)


@dataclass(frozen=True)
class Density:
    """Where a numeric column's rows seem to lie: `masses` between successive `points`.

    A cell that is one float wide is an atom: a single value that many rows may share.
    """

    tuning: Locating
    column: str
    points: Floats
    masses: Floats  # Fractions of the rows that have a value.
    sd: float  # The standard error of each mass; 1 before anything is seen.

    @classmethod
    def flat(cls, tuning: Locating, column: str, low: float, high: float) -> "Density":
        """What the schema alone suggests."""
        return cls(tuning, column, np.array([low, np.nextafter(high, np.inf)]), np.ones(1), 1.0)

    def bins(self, count: int) -> Bins:
        """About `count` bins, finest where the rows are, and one for each common value."""
        tuning, widths, atoms = self.tuning, np.diff(self.points), self._atoms()
        span = widths / widths.sum()
        clear = np.where(atoms | (self.masses < min(tuning.clear * self.sd, 0.5)), 0, self.masses)
        measure = clear ** (1 - tuning.width_power) * span**tuning.width_power
        # Rows that the noise hides could be anywhere.
        hidden = 1 - clear.sum() / max(self.masses[~atoms].sum(), 1e-300)
        measure = measure / max(measure.sum(), 1e-300) * (1 - hidden)
        measure += (tuning.elsewhere + hidden) * span
        ladder = np.append(0, np.cumsum(measure)) / measure.sum()
        cuts = np.interp(np.arange(1, count) / count, ladder, self.points)
        heavy = np.flatnonzero(atoms & (self.masses > max(2 * self.sd, 0.5 / count)))
        heaviest = heavy[np.argsort(-self.masses[heavy], kind="stable")]
        common = self.points[heaviest[: (most_cells(count) - count) // 2]]
        if self.sd >= 1:  # With nothing seen, guess that rows pile up at the range's low end.
            common = self.points[:1]
        return self._cut(cuts, common)

    def quantiles(self, levels: Sequence[float] | Floats) -> Floats:
        return np.interp(levels, self._below(), self.points)

    def mass(self, bins: Bins) -> Floats:
        """The fraction of the rows in each bin."""
        return np.diff(np.interp(self._ends(bins), self.points, self._below()))

    def centres(self, bins: Bins) -> Floats:
        """A typical value for each bin: the median of its rows."""
        ends = self._ends(bins)
        below = self._below() + 1e-6 * (self.points - ends[0]) / (ends[-1] - ends[0])
        levels = np.interp(ends, self.points, below)
        return np.interp((levels[1:] + levels[:-1]) / 2, below, self.points)

    def probe(self, count: int) -> Bins:
        """The cells to count next: `bins`, and atoms where a common value is likely."""
        lows, highs = self.points[:-1], self.points[1:]
        likely = self._crowded(count) | (self._atoms() & (self.masses > 2 * self.sd))
        spans = zip(lows[likely], highs[likely], strict=True)
        values = [
            roundest((a + b) / 2, a, np.nextafter(b, a)) if b > np.nextafter(a, b) else a
            for a, b in spans
        ]
        if self.sd >= 1:
            values += [lows[0], 0.0]
        # Keeping the borders of empty stretches keeps what is known of where the rows end.
        borders = self.points[1:-1][np.diff(self.masses > 2 * self.sd)]
        return self._cut(
            np.append(self.bins(count).edges, borders[:count]), np.array(values[:count])
        )

    def seen(self, bins: Bins, counts: Floats, sd: float, rows: float) -> "Density":
        """The density that noisy counts in `bins` show."""
        masses = onto_simplex(counts / rows)[:-1]
        if (present := masses.sum()) <= 4 * sd / rows:
            return self
        sd = sd / rows / present
        return replace(self, points=self._ends(bins), masses=masses / present, sd=sd)

    def settled(self, count: int, rounds: int) -> bool:
        """Whether another round would add little. Each round raises the bar for the next."""
        return not (self._crowded(count) & (self.masses > 0.02 * rounds**2)).any()

    def _crowded(self, count: int) -> NDArray[np.bool_]:
        free = np.where(self._atoms(), 0, self.masses)
        return free > max(min(self.tuning.crowded / count, 0.45) * free.sum(), 4 * self.sd)

    def _atoms(self) -> NDArray[np.bool_]:
        return np.nextafter(self.points[:-1], np.inf) == self.points[1:]

    def _below(self) -> Floats:
        return np.append(0, np.cumsum(self.masses))

    def _ends(self, bins: Bins) -> Floats:
        return np.array([self.points[0], *bins.edges, self.points[-1]])

    def _cut(self, cuts: Floats, atoms: Floats) -> Bins:
        edges = np.unique(np.concatenate([cuts, atoms, np.nextafter(atoms, np.inf)]))
        inside = (edges > self.points[0]) & (edges < self.points[-1])
        return Bins(Column(self.column), tuple(edges[inside].tolist()))


def locate(
    plan: Plan, columns: Sequence[str], rows: float, share: float, tuning: Locating = LOCATING
) -> dict[str, Density]:
    """Each numeric column's density, for at most `share` of the plan. `rows` is a noisy count.

    It spends only what it needs, and nothing if the noise would hide the rows: see `plan.left`.
    Call `bins(count)` on each result.
    """
    found = {name: Density.flat(tuning, name, *plan.schema.numeric(name).range) for name in columns}
    pending = list(columns)
    for done in range(1, tuning.rounds + 1):
        if not pending:
            break
        query = Counts(tuple(Bins(Column(name), ()) for name in pending))
        part = enough(plan, query, rows / tuning.precision, share / 2, halvings=2)
        sd = plan.sd(query, part)
        if rows < tuning.useless * sd:
            break
        count = int(np.clip(rows / max(3 * sd, 1), *tuning.grid))
        probes = [found[name].probe(count) for name in pending]
        answer = plan.ask(Counts(tuple(probes)), part)
        share -= part
        for name, bins, counts in zip(pending, probes, answer.parts(), strict=True):
            found[name] = found[name].seen(bins, counts, answer.sd, rows)
        pending = [name for name in pending if not found[name].settled(count, done)]
    return found


def onto_simplex(values: Floats) -> Floats:
    """The nearest vector that is not negative and adds up to 1."""
    ordered = np.sort(values)[::-1]
    excess = (np.cumsum(ordered) - 1) / np.arange(1, len(values) + 1)
    return (values - excess.max()).clip(min=0)


def enough(plan: Plan, query: Counts, sd: float, most: float, halvings: int = 3) -> float:
    """`most`, halved up to so many times while that keeps the noise within `sd`."""
    shares = (most / 2**times for times in range(halvings, 0, -1))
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
