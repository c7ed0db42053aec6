"""Histograms of one numeric column in each group, and the quantiles that they give together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from privdl.core.answers import deviation
from privdl.core.expressions import Floats
from privdl.protocols.binning import Outline, inverse
from privdl.protocols.statistics.grouping import Groups
from privdl.protocols.statistics.results import Ends
from privdl.queries import Counts, Noise, Plan
from privdl.queries.margins import reach

MAX_NUMBERS = 400_000  # In one answer.
MAX_EDGES = 4_000
EXACT = 0.08  # Counts with less noise than this are known once rounded.
_BISECTIONS = 12
_TAIL_RATIO = 1.45  # Of the distances from the median to two successive edges in a tail.
Members = NDArray[np.bool_]  # A line for each set of groups that is reported as one.


@dataclass(frozen=True)
class GroupedCounts:
    edges: Floats
    counts: Floats  # A line for each group. The last cell is for missing values.
    noises: tuple[Noise, ...]

    @cached_property
    def sd(self) -> float:
        return deviation(self.noises)

    def limits(self, members: Members, level: float, multiple: float) -> Ends:
        """The nearest edges that are surely below, and surely above, each set's quantile.

        An edge is below if the rows under it fall short of `level` times all the rows by
        `multiple` sds of noise. This assumes nothing of the values, so ties do no harm.
        """
        counts = (members @ self.counts)[:, :-1]
        under = np.arange(1, counts.shape[1])
        excess = counts.cumsum(axis=1)[:, :-1] - level * counts.sum(axis=1, keepdims=True)
        squares = (1 - level) ** 2 * under + level**2 * under[::-1]
        slack = multiple * self.sd * np.sqrt(np.outer(members.sum(axis=1), squares)) - 1e-9
        # With no rows to be seen, each edge would be one more chance of a false alarm.
        noise = self.sd * np.sqrt(members.sum(axis=1) * counts.shape[1])
        slack[counts.sum(axis=1) < multiple * noise] = np.inf
        edges = np.broadcast_to(self.edges, excess.shape)
        return (
            edges.max(axis=1, where=excess + slack <= -level, initial=-np.inf),
            edges.min(axis=1, where=excess - slack >= 1 - level, initial=np.inf),
        )


@dataclass(frozen=True)
class Distribution:
    """All that histograms have shown of one column."""

    outline: Outline
    histograms: tuple[GroupedCounts, ...] = ()

    def quantiles(self, members: Members, levels: Floats) -> Floats:
        """A line for each set of groups, interpolated between rows as NumPy does."""
        points, below = self.cumulative(members)
        low, high = self.outline.range
        step, lines = self.outline.step, []
        for line in below:
            place = levels * max(line[-1] - 1, 0)
            ranks = np.array([np.floor(place), np.ceil(place)]) + 0.5
            values = (
                inverse(ranks, line, points) if line[-1] else np.full(ranks.shape, points.mean())
            )
            values = np.round(values / step) / (1 / step) if step else self._tidy(values)
            lines.append(values[0] + (place % 1) * (values[1] - values[0]))
        return np.array(lines).clip(low, high)

    def limits(self, members: Members, level: float, confidence: float) -> Ends:
        # Each side of each histogram gets its part of the chance of a miss.
        each = 1 - (1 - confidence) / min(len(self.histograms), 2)
        lows, highs = zip(
            *(h.limits(members, level, reach(h.noises, each)) for h in self.histograms), strict=True
        )
        low, high = np.sort([np.max(lows, axis=0), np.min(highs, axis=0)], axis=0)
        return low.clip(*self.outline.range), high.clip(*self.outline.range)

    def cumulative(self, members: Members) -> tuple[Floats, Floats]:
        """Some points, and for each set of groups the estimated rows below each of them."""
        outline, last = self.outline, self.histograms[-1]
        if last.sd < EXACT:
            points = np.array([outline.points[0], *last.edges, outline.points[-1]])
            masses = members @ last.counts[:, :-1].clip(min=0)
        else:
            points = np.unique(
                np.concatenate([outline.points, *(h.edges for h in self.histograms)])
            )
            shape = np.diff(np.interp(points, outline.points, outline.below))
            everyone = np.logical_or.reduce(members)
            pooled = self._fitted(points, shape, everyone, 0.3)
            if pooled.sum() > 0:
                shape = 0.9 * pooled / pooled.sum() + 0.1 * shape
            masses = np.array(
                [
                    pooled if (line == everyone).all() else self._fitted(points, shape, line, 0.1)
                    for line in members
                ]
            )
        return points, np.pad(masses.cumsum(axis=1), ((0, 0), (1, 0)))

    def _fitted(self, points: Floats, shape: Floats, line: Members, rough: float) -> Floats:
        """The rows in each cell between `points`: the posterior mean under a Gaussian prior.

        The prior mean is in proportion to `shape`. Its covariance allows for a smooth relative
        error, and for one of about `rough` in each cell. So a noisy count moves the estimate
        little where few rows are expected. The prior has no part in any interval.
        """
        cells = [np.searchsorted(h.edges, points[:-1], side="right") for h in self.histograms]
        sums = np.vstack(
            [
                c == np.arange(len(h.edges) + 1)[:, None]
                for h, c in zip(self.histograms, cells, strict=True)
            ]
        ).astype(float)
        counts = np.concatenate([line @ h.counts[:, :-1] for h in self.histograms])
        noise = np.concatenate(
            [[h.sd**2 * line.sum()] * (len(h.edges) + 1) for h in self.histograms]
        )
        rows = max(counts.sum() / len(self.histograms), np.sqrt(noise.min()))
        mean, ranks = rows * shape, shape.cumsum() - shape / 2
        smooth = 1 + 0.25 * np.exp(-8 * np.subtract.outer(ranks, ranks) ** 2)
        lumps = rough**2 * mean * (mean + 0.03 * rows) + mean + (1e-3 * rows) ** 2 / len(mean)
        covariance = np.outer(mean, mean) * smooth + np.diag(lumps)
        system = sums @ covariance @ sums.T + np.diag(noise + (1e-6 * rows) ** 2)
        masses = mean + covariance @ sums.T @ np.linalg.solve(system, counts - sums @ mean)
        below = np.append(0, masses.cumsum()).clip(0, max(masses.sum(), 0))
        rising = np.maximum.accumulate(below) + np.minimum.accumulate(below[::-1])[::-1]
        return np.diff(rising) / 2

    def _tidy(self, values: Floats) -> Floats:
        """Without the digits that come only from the width of the narrowest cells."""
        outline = self.outline
        at_origin = np.abs(values - outline.origin) <= 2 * outline.resolution
        rounded = np.vectorize(lambda value: float(f"{value:.12g}"))(values)
        return np.where(at_origin, outline.origin, rounded)

    def brackets(self, members: Members, levels: Floats, sd: float) -> Floats:
        """Cuts on either side of each quantile, as close as counts with noise `sd` resolve."""
        points, below = self.cumulative(members)
        last, cuts, widths = self.histograms[-1], [], []
        for line, size in zip(below, members.sum(axis=1), strict=True):
            if (rows := line[-1]) < 8 * last.sd:
                continue
            known = np.array([0, *np.interp(last.edges, points, line), rows])
            cell = np.diff(known)[np.searchsorted(known[1:-1], levels * rows)]
            noise = np.hypot(last.sd * len(known) ** 0.5, 3 * sd) * np.sqrt(
                size * levels * (1 - levels)
            )
            width = np.hypot(1.7 * noise, 0.1 * cell) + 1
            cuts += [*inverse(levels * rows - width, line, points)]
            cuts += [*inverse(levels * rows + width, line, points) + self.outline.step / 2]
            widths.append(width.min() / rows)
        # Every further cell adds noise to each quantile, so one cut serves for those near it.
        edges = self.outline.edges(np.array(cuts) - self.outline.step / 4)
        ranks = np.interp(edges, points, below.sum(axis=0) / max(below[:, -1].sum(), 1))
        kept: list[int] = []
        gap = np.median(widths or [1])
        for i, rank in enumerate(ranks):
            if not kept or rank - ranks[kept[-1]] >= gap:
                kept.append(i)
        return edges[kept] if kept else last.edges

    def bisected(self, members: Members, levels: Floats, most: int) -> Floats:
        """Given exact counts: cuts that divide each cell which holds a row next to a quantile."""
        points, below = self.cumulative(members)
        places = np.outer((below[:, -1] - 1).clip(min=0), levels)
        ranks = np.hstack([np.floor(places), np.ceil(places)]) + 0.5
        found = [np.searchsorted(b, r) - 1 for b, r in zip(below, ranks, strict=True) if b[-1]]
        cells = np.unique(np.array(found, int))
        parts = int(np.clip(most // max(len(cells), 1) - 1, 2, 32))
        return self.outline.edges(np.linspace(points[cells], points[cells + 1], parts + 1).ravel())


def survey(
    plan: Plan, outlines: Sequence[Outline], groups: Groups, share: float
) -> list[Distribution]:
    """Count each column in cells of equal mass, with wider and wider ones in the tails."""
    found = [Distribution(outline) for outline in outlines]
    sd = _sd(plan, found, groups, share) * len(groups.keys) ** 0.5
    edges = []
    for outline in outlines:
        signal = outline.rows / max(sd, 1e-9) if outline.rows else 25
        body = outline.equal_parts(int(np.clip(1.2 * signal**0.5, 4, 24)))
        edges.append(outline.edges(np.append(body, _tail_cuts(outline, body))))
    return _counted(plan, found, groups, edges, share)


def refine(
    plan: Plan,
    found: list[Distribution],
    groups: Groups,
    members: Members,
    levels: Floats,
    share: float,
) -> list[Distribution]:
    """Count again in cells that close in on each set's quantiles, more often with less noise."""
    if _sd(plan, found[:1], groups, part := share / len(found) / _BISECTIONS) < EXACT:
        return [_bisect(plan, each, groups, members, levels, part) for each in found]
    most = most_edges(len(found), groups)
    signal = max(each.outline.rows for each in found) / _sd(plan, found, groups, share)
    for part in [0.3, 0.7] if signal > 3_000 else [1.0]:
        sd = _sd(plan, found, groups, part * share)
        edges = [each.brackets(members, levels, sd) for each in found]
        edges = [cuts[:: -(-len(cuts) // min(most, 150)) or 1] for cuts in edges]
        found = _counted(plan, found, groups, edges, part * share)
    return found


def _bisect(
    plan: Plan, found: Distribution, groups: Groups, members: Members, levels: Floats, share: float
) -> Distribution:
    """With next to no noise, go on until each quantile's cell holds a single value."""
    most = most_edges(1, groups)
    for _ in range(_BISECTIONS):
        edges = found.bisected(members, levels, most)
        if not 0 < len(edges) <= most or np.array_equal(edges, found.histograms[-1].edges):
            break
        (found,) = _counted(plan, [found], groups, [edges], share)
    return found


def most_edges(columns: int, groups: Groups) -> int:
    """The most that one column's histogram has."""
    return min(MAX_NUMBERS // (columns * len(groups.keys)) - 2, MAX_EDGES)


def _tail_cuts(outline: Outline, body: Floats) -> Floats:
    centre = outline.quantiles([0.5])[0]
    cuts: list[float] = []
    ends = zip((body.min(), body.max()), outline.quantiles([0, 1]), outline.range, strict=True)
    for inner, outer, end in ends:
        far = abs(outer - centre) + outline.step + outline.resolution
        near = abs(inner - centre) if abs(inner - centre) > far / 1e4 else far / 16
        count = int(np.clip(np.ceil(np.log(far / near) / np.log(_TAIL_RATIO)), 1, 10))
        distances = np.append(np.geomspace(near, far, count + 1)[1:], 2 * far)
        if outline.spread_out.sum() < 0.3 * outline.rows:
            # Little but one common value was seen. The other rows may be anywhere in the range.
            ladder = abs(end - centre) / 4.0 ** np.arange(1, 4)
            distances = np.append(distances, ladder[ladder > 8 * far])
        cuts += [*(centre + (1 if cuts else -1) * distances)]
    return np.array(cuts)


def _query(found: Sequence[Distribution], groups: Groups, edges: Sequence[Floats]) -> Counts:
    pairs = zip(found, edges, strict=True)
    return Counts(tuple(groups.crossed(each.outline.bins(cuts)) for each, cuts in pairs))


def _sd(plan: Plan, found: Sequence[Distribution], groups: Groups, share: float) -> float:
    """The noise that a histogram of each column would have."""
    edges = [each.outline.edges(each.outline.equal_parts(8)) for each in found]
    return plan.sd(_query(found, groups, edges), share)


def _counted(
    plan: Plan, found: Sequence[Distribution], groups: Groups, edges: Sequence[Floats], share: float
) -> list[Distribution]:
    answer = groups.ask(plan, _query(found, groups, edges), share)
    tables = (part.round() if answer.sd < EXACT else part for part in answer.parts())
    new = (
        GroupedCounts(cuts, table.reshape(-1, len(cuts) + 2), answer.noises)
        for cuts, table in zip(edges, tables, strict=True)
    )
    return [replace(d, histograms=(*d.histograms, h)) for d, h in zip(found, new, strict=True)]
