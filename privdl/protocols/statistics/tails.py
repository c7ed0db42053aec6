"""Where to clip a column, and what clipping takes from its mean and its variance.

All distances are from the median. Arrays of what was lost have two lines: one for the distance,
and one for its square.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from privdl.core.answers import Noise, deviation
from privdl.core.expressions import Floats
from privdl.protocols.binning import CLEAR
from privdl.protocols.statistics.histograms import Distribution, Members
from privdl.queries.margins import reach

# These three are multiples of the distance out to which rows were seen.
_MARGIN = 1.25  # Values are clipped here.
_BANDS = np.array([2.0, 8.0])  # Outliers are counted in bands that start here.
_HORIZON = 35  # Outliers that are not clearly counted are taken to lie within this: about 100 sds.

# These two are in sds of noise. With a lower `_SUSPECT`, a difference covers more outliers, but
# noise more often widens its interval for nothing: now about one time in ten, for each band.
_SUSPECT = 1.1  # A difference allows for a band's outliers once their count is this large.
_THINNING = 2.0  # A long tail may hold this many more rows than were counted.

_FALSE_ALARM = 2e-5  # An estimate includes outliers only if noise so seldom gives their count.
_ONE_SIDED = 0.84  # A one-sided 95% limit takes this part of the two-sided multiple.
_SKEWS = np.linspace(0.02, 2, 34)  # The values of g that a fitted tail may have.
_SKEW_PRIOR_SD = 0.75
_MISFIT = 0.1  # The relative error of a fitted tail, in each cell.


@dataclass(frozen=True)
class Outliers:
    """Each group's noisy count of rows in each of some bands, the last of which ends the range."""

    starts: Floats
    counts: Floats
    noises: tuple[Noise, ...]

    @property
    def clear(self) -> Floats:
        """The counts that noise cannot explain, and 0 for the others."""
        least = reach(self.noises, 1 - _FALSE_ALARM) * deviation(self.noises)
        return np.where(self.counts > max(least, 0.5), self.counts, 0)


@dataclass(frozen=True)
class Tail:
    """One side of a column. Only `clip` is set if that is the end of the range."""

    clip: float
    median: float = 0.0
    seen: float = 0.0  # The distance out to which rows were seen.
    far: float = 0.0  # The distance to the end of the range.
    beyond: Floats = field(default_factory=lambda: np.zeros(0))  # Each group's rows past `seen`.
    sd: float = 0.0  # Of the noise on one cell of the histogram that counted those.
    skew: float = 1.0  # The quartile's distance, over that of the other side's.
    fitted: Floats = field(default_factory=lambda: np.zeros(0))  # See `_extrapolated`.
    outliers: Outliers | None = None

    @classmethod
    def of(cls, found: Distribution, present: Members, side: int) -> "Tail":
        """The lower tail if `side` is −1, and the upper if it is 1."""
        outline, histogram = found.outline, found.histograms[0]
        median, end = outline.quantiles([0.5])[0], outline.range[side > 0]
        edges, counts = histogram.edges[::side], histogram.counts[:, :-1][:, ::side]
        pooled = counts[present].sum(axis=0)
        sd = max(histogram.sd * present.sum() ** 0.5, 0.1)
        expected = np.interp(edges, outline.points, outline.below)
        expected = (1 - expected if side > 0 else expected) * max(pooled.sum(), outline.rows)
        for i, edge in enumerate(edges):
            beyond = pooled[i + 1 :]
            # The last cell may be vast, so it takes more to believe that it holds rows.
            rows_go_on = (
                beyond[:-1].max(initial=0) > CLEAR * sd
                or beyond[-1] > 5 * sd
                or (len(beyond) > 1 and max(beyond[0] / 1.5, expected[i] / 3) > sd)
            )
            if (seen := side * (edge - median)) > 0 and not rows_go_on:
                clip, far = median + side * _MARGIN * seen, side * (end - median)
                if side * (end - clip) <= 0:
                    break
                quartiles = found.quantiles(present[None], np.array([0.25, 0.5, 0.75]))[0]
                other, own = np.diff(quartiles)[::side] + seen / 100
                past = counts[:, i + 1 :].sum(axis=1)
                tail = cls(clip, median, seen, far, past, histogram.sd, own / other)
                return replace(
                    tail,
                    fitted=tail._extrapolated(found, present, side),
                    outliers=Outliers(np.array([tail._near]), counts[:, -1:], histogram.noises),
                )
        return cls(end)

    @property
    def _near(self) -> float:
        return _MARGIN * self.seen

    @property
    def bands(self) -> Floats:
        """The distances at which the bands of outliers start."""
        starts = _BANDS * self.seen
        return starts[1.3 * starts < self.far]

    def counted(self, counts: Floats, noises: tuple[Noise, ...]) -> Self:
        """This tail, given each group's count in each of `bands`."""
        return replace(self, outliers=Outliers(self.bands, counts, noises)) if counts.size else self

    def estimate(self, members: Members) -> Floats:
        """The likeliest totals that clipping took from each set of groups."""
        if not (outliers := self.outliers):
            return np.zeros((2, len(members)))
        middles = np.sqrt(outliers.starts * np.minimum(3 * outliers.starts, self.far))
        return (self.fitted + self._excess(middles) @ outliers.clear.T) @ members.T

    def outlying(self, members: Members, multiple: float, hidden: bool, sampled: bool) -> Floats:
        """An upper limit on the totals that clipping took from outliers.

        It allows for the bands that seem to hold rows and, if `hidden`, for the others too. If
        `sampled`, it is for the population, whose outliers may be commoner than the sample's.
        """
        if not (outliers := self.outliers):
            return np.zeros((2, len(members)))
        counts = members @ outliers.counts
        sd = deviation(outliers.noises) * members.sum(axis=1)[:, None] ** 0.5
        z = _ONE_SIDED * multiple
        most = counts + z * sd
        if sampled:  # The score limit of a Poisson count, with the noise's variance added.
            most = counts + z**2 / 2 + z * np.sqrt(sd**2 + counts.clip(min=0) + z**2 / 4)
        ends = np.append(outliers.starts[1:], self.far)
        ends = np.where(counts > CLEAR * sd, ends, np.minimum(ends, _HORIZON * self.seen))
        limits = most.clip(min=0) * self._excess(ends)
        suspect = counts > ((_SUSPECT if sampled else CLEAR) * sd).clip(min=0.5)
        return (limits * suspect).sum(axis=2) + hidden * (limits * ~suspect).max(axis=2)

    def thinning(self, members: Members, rows: Floats) -> Floats:
        """An upper limit for a Pareto tail: the rows past a distance fall as 1/distance²."""
        if not self.outliers:
            return np.zeros((2, len(members)))
        sd = self.sd * members.sum(axis=1) ** 0.5
        most = (members @ self.beyond).clip(min=0) + _THINNING * sd
        each = np.array([[1 / self._near - 1 / self.far], [2 * np.log(self.far / self._near)]])
        # A group so small that most of it could be hidden may lie anywhere.
        anywhere = rows * np.array([[self.far], [self.far**2]])
        return np.where(most > rows / 2, anywhere, most * self.seen**2 * each)

    def _excess(self, distances: Floats) -> Floats:
        return np.array([distances - self._near, distances**2 - self._near**2])

    def _extrapolated(self, found: Distribution, present: Members, side: int) -> Floats:
        """What clipping takes from each group, if the tail goes on as the histogram shows it."""
        histogram, lost = found.histograms[0], np.zeros((2, len(present)))
        counts, edges = histogram.counts[present, :-1][:, ::side], histogram.edges[::side]
        sizes, sd = counts.sum(axis=1).clip(min=1), histogram.sd * present.sum() ** 0.5
        members = np.vstack([present, np.eye(len(present), dtype=bool)[present]])
        medians, deciles = side * found.quantiles(members, np.array([0.5, 0.5 + 0.4 * side])).T
        spreads, distances = deciles - medians, side * edges - medians[0]
        outer = distances > 0.3 * spreads[0]
        if spreads[0] <= 0 or outer.sum() < 2 or sizes.sum() < 20 * sd:
            return lost
        pooled = counts.sum(axis=0)[1:][outer]
        g, factor = _fitted_tail(distances[outer] / spreads[0], pooled, sizes.sum(), sd)
        # The median places of each group's furthest rows (Benard's approximation).
        ranks = np.arange(1, 10 + 8 * sd) - 0.3
        scores = -ndtri((ranks / (sizes[:, None] + 0.4)).clip(max=0.5))
        places = medians[1:, None] + factor * spreads[1:, None] * _distance(scores, g)
        places -= side * self.median
        lost[:, present] = self._excess(places.clip(self._near, self.far)).sum(axis=2)
        # The tail may stop short, so scale it down if fewer rows were counted there.
        counted = self.beyond[present].sum() + sd
        return lost * np.clip(counted / max((places > self.seen).sum(), 1), 0, 1) ** 2


def _distance(score: Floats, g: Floats | float) -> Floats:
    """Tukey's g distribution at a normal score, scaled to be 1 at the ninth decile.

    It is log-normal, with g the sd of the logarithm. Near g = 0 it is normal.
    """
    return np.expm1(g * score) / np.expm1(g * ndtri(0.9))


def _fitted_tail(edges: Floats, counts: Floats, rows: float, sd: float) -> tuple[float, float]:
    """The g, and the factor on `_distance`, that fit the noisy `counts` from each edge to the next.

    g is the median of its posterior on a grid. The fit moves estimates, and never a limit.
    """
    g, factors = _SKEWS[:, None, None], np.geomspace(0.5, 2, 29)
    scores = np.log1p(edges / factors[:, None] * np.expm1(g * ndtri(0.9))) / g
    expected = -np.diff(rows * ndtr(-scores), append=0)
    variances = sd**2 + expected + (_MISFIT * expected) ** 2 + 1
    costs = ((counts - expected) ** 2 / variances + np.log(variances)).sum(axis=2)
    costs += (_SKEWS[:, None] / _SKEW_PRIOR_SD) ** 2
    weights = np.exp((costs.min() - costs) / 2).sum(axis=1).cumsum()
    place = np.searchsorted(weights, weights[-1] / 2)
    return _SKEWS[place], factors[costs[place].argmin()]
