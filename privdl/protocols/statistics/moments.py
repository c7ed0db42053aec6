"""Means and standard deviations of a column that is clipped to where its rows were seen."""

from dataclasses import dataclass

import numpy as np

from privdl.core.answers import deviation
from privdl.core.expressions import Floats
from privdl.protocols.statistics.grouping import Groups
from privdl.protocols.statistics.histograms import Distribution, Members
from privdl.protocols.statistics.results import Ends
from privdl.protocols.statistics.scalars import scaled
from privdl.protocols.statistics.tails import Tail
from privdl.queries import Add, Clip, Column, Constant, Multiply, Noise, OneHot, Plan, Scalar, Sum

# With t the clipped value scaled to [−1, 1], a row adds these polynomials in (1, t, t²).
# Under L1 they are Bernstein's, which add up to 1. Under L2 they are Chebyshev's, which have the
# least noise for their leading term, weighted so that their squares add up to at most 1.
_BASES = {
    1: np.array([[1, -2, 1], [2, 0, -2], [1, 2, 1]]) / 4,
    2: np.array([[0, 0.8, 0], [-0.6, 0, 1.2]]),
}


@dataclass(frozen=True)
class ClippedMoments:
    """For each group, noisy totals of (1, t, t²), where t is the clipped value in [−1, 1]."""

    totals: Floats
    covariance: Floats  # Of one group's three totals.
    noises: tuple[Noise, ...]
    tails: tuple[Tail, Tail]
    range: tuple[float, float]  # The schema's.
    hidden: bool = True  # Whether limits also allow for outliers that no count suggests.

    @property
    def _half(self) -> float:
        return (self.tails[1].clip - self.tails[0].clip) / 2

    def _unscaled(self, t: Floats) -> Floats:
        return self.tails[0].clip + self._half * (1 + t)

    def rows(self, members: Members) -> Floats:
        return members @ self.totals[:, 0]

    def _scaled(self, members: Members) -> tuple[Floats, Floats]:
        """The mean of t, and its variance with divisor n."""
        rows, first, second = (members @ self.totals).T
        mean = (first / rows.clip(min=1)).clip(-1, 1)
        return mean, (second / rows.clip(min=1) - mean**2).clip(0, 1 - mean**2)

    def mean(self, members: Members) -> Floats:
        """The clipped mean, plus an estimate of what clipping took. `std` is corrected too."""
        down, up = (tail.estimate(members)[0] for tail in self.tails)
        shift = (up - down) / self.rows(members).clip(min=1)
        return (self._unscaled(self._scaled(members)[0]) + shift).clip(*self.range)

    def std(self, members: Members) -> Floats:
        t, variance = self._scaled(members)
        clipped, rows = self._unscaled(t), self.rows(members).clip(min=1)
        added = -((self.mean(members) - clipped) ** 2)
        for side, tail in zip((-1, 1), self.tails, strict=True):
            first, second = tail.estimate(members) / rows  # These are moments about the median.
            added += second + 2 * side * first * (tail.median - clipped)
        return self._as_std(variance + added / self._half**2, members)

    def _as_std(self, variance: Floats, members: Members) -> Floats:
        rows = self.rows(members).clip(min=2)
        return self._half * np.sqrt(variance.clip(min=0) * rows / (rows - 1))

    def mean_noise(self, members: Members) -> Floats:
        """The sd of the noise on each mean, to first order."""
        weights = np.array([[-mean, 1, 0] for mean in self._scaled(members)[0]])
        variance = np.einsum("gi,ij,gj->g", weights, self.covariance, weights) * members.sum(axis=1)
        return self._half * np.sqrt(variance) / self.rows(members).clip(min=1)

    def mean_limits(
        self, members: Members, multiple: float, sampling: Floats | None = None
    ) -> Ends:
        """Limits `multiple` sds away, plus what clipping may have lost.

        To compare populations, give each one's variance as `sampling`. Clipping moves all their
        means the same way, so it matters little to a difference unless that tail is the long one.
        """
        weights = np.tile([0.0, 1.0, 0.0], (len(members), 1))
        low, high = self._ratio(
            members, weights, multiple, 0 if sampling is None else sampling / self._half**2
        )
        down, up = self._lost(members, multiple, compared=sampling is not None)[:, 0]
        low, high = self._unscaled(low) - down, self._unscaled(high) + up
        return low.clip(*self.range), high.clip(*self.range)

    def _lost(self, members: Members, multiple: float, compared: bool = False) -> Floats:
        """The most that clipping took: by side, then for the mean and the mean square."""
        rows, sides = self.rows(members).clip(min=1), []
        for tail in self.tails:
            weight = np.clip(tail.skew**2 / 3, 1 / 3, 3) if compared else 1
            outlying = tail.outlying(members, multiple, self.hidden and not compared, compared)
            sides.append(np.maximum(weight * tail.thinning(members, rows), outlying) / rows)
        return np.array(sides)

    def _squares(self, members: Members, multiple: float) -> Ends:
        """Limits on the mean of (t − m)²: the variance, plus the square of m's own error."""
        mean = self._scaled(members)[0]
        weights = np.column_stack([mean**2, -2 * mean, np.ones(len(mean))])
        return self._ratio(members, weights, multiple)

    def cautious_std(self, members: Members) -> Floats:
        """One sd of noise above the estimate, so that noise seldom makes a test too eager."""
        return self._as_std(self._squares(members, 1)[1].clip(max=1), members)

    def std_limits(self, members: Members, multiple: float) -> Ends:
        low, high = self._squares(members, multiple)
        low -= (multiple * self.mean_noise(members) / self._half) ** 2
        high += self._lost(members, multiple)[:, 1].sum(axis=0) / self._half**2
        most = (np.ptp(self.range) / 2 / self._half) ** 2
        return self._as_std(low.clip(max=most), members), self._as_std(high.clip(max=most), members)

    def _ratio(
        self, members: Members, weights: Floats, multiple: float, sampling: Floats | float = 0
    ) -> Ends:
        """Limits on the mean of a polynomial in t."""
        totals, size = members @ self.totals, members.sum(axis=1)
        variance = np.einsum("gi,ij,gj->g", weights, self.covariance, weights) * size
        variance += sampling * totals[:, 0].clip(min=0)
        shared, own = weights @ self.covariance[0] * size, self.covariance[0, 0] * size
        low, high = fieller(
            (weights * totals).sum(axis=1), totals[:, 0], (variance, shared, own), multiple
        )
        truncation = 8 * max(noise.unit for noise in self.noises)
        return low - truncation, high + truncation


def fieller(top: Floats, bottom: Floats, covariance: tuple[Floats, ...], multiple: float) -> Ends:
    """The ratios r at which top − r·bottom is within `multiple` sds of 0 (Fieller, 1954).

    `covariance` is the top's variance, the covariance, and the bottom's variance. The limits are
    infinite unless the bottom is clearly above 0.
    """
    vv, vw, ww = (multiple**2 * part for part in covariance)
    a, b = bottom**2 - ww, top * bottom - vw
    known = (a > 0) & (bottom > 0)
    # b² − a·(top² − vv), without the terms that cancel.
    root = np.sqrt((vv * a + ww * top**2 - 2 * vw * top * bottom + vw**2).clip(min=0))
    a = np.where(known, a, 1)
    return np.where(known, (b - root) / a, -np.inf), np.where(known, (b + root) / a, np.inf)


@dataclass(frozen=True)
class PowerSums:
    """A column's noisy polynomials, before the groups' sizes are brought in."""

    values: Floats  # A line for each group.
    basis: Floats
    noises: tuple[Noise, ...]
    tails: tuple[Tail, Tail]
    range: tuple[float, float]

    @classmethod
    def ask(
        cls, plan: Plan, found: Distribution, groups: Groups, present: Members, share: float
    ) -> "PowerSums":
        """Outliers are summed apart from the other rows, which counts them at no further cost."""
        low, high = Tail.of(found, present, -1), Tail.of(found, present, 1)
        column, basis = found.outline.column, _BASES[plan.norm]
        weights = _polynomials(column, low.clip, high.clip, plan.norm)
        edges = np.append(low.median - low.bands[::-1], high.median + high.bands)
        plain = Sum(weights, (OneHot(groups.cells),), 1.0)
        query = Sum(weights, (OneHot(groups.crossed(found.outline.bins(edges))),), 1.0)
        # Under local and distributional privacy, more cells do mean more noise.
        if not len(edges) or plan.sd(query, share) > 1.01 * plan.sd(plain, share):
            answer = groups.ask(plan, plain, share)
            values = answer.values.reshape(len(basis), -1).T
            return cls(values, basis, answer.noises, (low, high), found.outline.range)
        answer = groups.ask(plan, query, share)
        cells = answer.values.reshape(len(basis), len(groups.keys), -1)[..., :-1].transpose(1, 2, 0)
        inner, tails = len(low.bands), []
        values = cells[:, inner]
        for side, tail, bands in (
            (-1, low, cells[:, :inner][:, ::-1]),
            (1, high, cells[:, inner + 1 :]),
        ):
            at_clip = basis @ [1, side, 1]  # What an outlier adds. Its length is 1.
            tails.append(tail.counted(bands @ at_clip, answer.noises))
            if bands.size and (outliers := tails[-1].outliers):
                values = values + np.outer(outliers.clear.sum(axis=1), at_clip)
        return cls(values, basis, answer.noises, (tails[0], tails[1]), found.outline.range)

    def given(self, rows: Floats, variance: float) -> ClippedMoments:
        """Weighted least squares, with an independent estimate of each group's `rows`."""
        design, seen = np.vstack([self.basis, [1, 0, 0]]), np.column_stack([self.values, rows])
        variances = np.array([*[deviation(self.noises) ** 2] * len(self.basis), variance])
        weights = (
            1 / (variances + 1e-8 * variances.max()) if variances.any() else np.ones(len(design))
        )
        solve = np.linalg.solve((design.T * weights) @ design, design.T * weights)
        return ClippedMoments(
            seen @ solve.T, (solve * variances) @ solve.T, self.noises, self.tails, self.range
        )


def _polynomials(column: str, low: float, high: float, norm: int) -> tuple[Scalar, ...]:
    """The lines of `_BASES[norm]`, for values clipped to [low, high]."""

    def line(at_low: float, at_high: float) -> Scalar:
        slope = (at_high - at_low) / (high - low)
        return scaled(Clip(Column(column), low, high), low - at_low / slope, slope)

    if norm == 2:
        root = line(-(1.2**0.5), 1.2**0.5)
        return line(-0.8, 0.8), Add((Multiply((root, root)), Constant(-0.6)))
    down, up = line(1, 0), line(0, 1)
    return Multiply((down, down)), Multiply((line(2, 0), up)), Multiply((up, up))
