"""Kaplan–Meier curves and the log-rank test, from one noisy table of events and exits by time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import chdtrc

from privdl.core.answers import deviation
from privdl.core.expressions import Floats
from privdl.protocols.binning import Outline
from privdl.protocols.statistics.events import BinaryOutcome
from privdl.protocols.statistics.grouping import Groups
from privdl.protocols.statistics.histograms import EXACT, MAX_NUMBERS, Members
from privdl.protocols.statistics.locating import locate
from privdl.queries import Counts, Noise, Plan
from privdl.queries.margins import reach

MAX_TIMES = 20_000
_LOCATE, _PILOT = 0.08, 0.08  # Shares of the plan.
# The test's variance is itself noisy. Without this factor, it rejected a true null 7% of the time.
_CAUTION = 1.2
_KNOWN = 1.7  # A span is used while its rows at risk are this many noise sds above 0.
_OUTLASTING = 2.5  # A curve ends at the last time that this many noise sds of rows reach.


def most_times(groups: Groups) -> int:
    return min(MAX_NUMBERS // (3 * len(groups.keys)) - 3, MAX_TIMES)


@dataclass(frozen=True)
class Curve:
    """At each time: survival, its limits, and the rows still followed."""

    times: Floats
    survival: Floats
    low: Floats
    high: Floats
    at_risk: Floats


@dataclass(frozen=True)
class LifeTable:
    """A line for each group, and a column for each span between `points`.

    The last span holds any rows that outlast all those seen. They only add to those at risk.
    """

    points: Floats
    step: float  # If not 0, times are multiples of it, and `points` lie midway between them.
    events: Floats
    censored: Floats
    noises: tuple[Noise, ...]

    @classmethod
    def ask(cls, plan: Plan, time: str, event: BinaryOutcome, groups: Groups) -> "LifeTable":
        """Find the times' range, then where the curve falls, and put the spans there."""
        rows = float(plan.ask(Counts(), 0.01).values[0])
        (outline,) = locate(plan, [time], rows, _LOCATE)
        first, last = _followed(outline)
        some = outline.bins(outline.edges(outline.equal_parts(8)))
        sd = plan.sd(Counts((groups.crossed(event.cells, some),)), plan.left)
        most, step = most_times(groups), outline.step
        if sd < EXACT and step and (last - first) / step < most - 2:
            every = np.arange(first, last + step, step) - step / 4
            return cls._counted(plan, outline, event, groups, every, plan.left)
        signal = max(rows, 0) / max(sd, 1e-9)
        early = first + (last - first) / 2.0 ** np.arange(1, 8)
        cuts = np.append(outline.equal_parts(int(np.clip(signal**0.5 / 4, 2, 50))), early)
        pilot = cls._counted(plan, outline, event, Groups(), cuts, _PILOT)
        declared = sum(None not in key for key in groups.keys)
        count = int(np.clip(1.15 * (signal / declared) ** 0.5, 3, most - 2))
        return cls._counted(plan, outline, event, groups, pilot._better_cuts(count), plan.left)

    @classmethod
    def _counted(
        cls,
        plan: Plan,
        outline: Outline,
        event: BinaryOutcome,
        groups: Groups,
        cuts: Floats,
        share: float,
    ) -> "LifeTable":
        first, last = _followed(outline)
        end = np.nextafter(last + 1e-6 * (last - first), np.inf)
        edges = outline.edges(cuts)
        edges = np.append(edges[edges < last - 1e-6 * (last - first)], end)
        query = Counts((groups.crossed(event.cells, outline.bins(edges)),))
        answer = groups.ask(plan, query, share)
        counts = answer.values.reshape(len(groups.keys), 3, -1)[..., :-1]
        counts = counts.round() if answer.sd < EXACT else counts
        points = np.array([min(first, edges[0]), *edges[:-1], last, last])
        return cls(points, outline.step, counts[:, 0], counts[:, 1], answer.noises)

    def _better_cuts(self, count: int) -> Floats:
        """Spans that mix equal events, equal rows and, for the thin tail, equal lengths."""
        parts = self.events[0], self.events[0] + self.censored[0], np.diff(self.points)
        weights = np.array([0.45, 0.25, 0.3])
        sizes = np.array(parts)[:, :-1].clip(min=1e-300)
        below = np.append(0, np.cumsum(weights @ (sizes / sizes.sum(axis=1, keepdims=True))))
        return np.interp(np.arange(1, count) / count, below, self.points[:-1])

    @cached_property
    def _variance(self) -> float:
        return deviation(self.noises) ** 2

    @cached_property
    def _exposed(self) -> Floats:
        """The part of a span's events that a row censored in it is at risk for.

        It is ½, as in an actuarial table, and 1 in a span of a single time, as in Kaplan–Meier's.
        """
        return (0.5 + 0.5 * self.step / np.diff(self.points).clip(min=self.step or 1)).clip(max=1)

    @cached_property
    def entering(self) -> Floats:
        return _from_the_end(self.events + self.censored)

    @cached_property
    def _entering_sd(self) -> Floats:
        return np.sqrt(2 * self._variance * np.arange(self.events.shape[1], 0, -1))

    @cached_property
    def at_risk(self) -> Floats:
        return self.entering - (1 - self._exposed) * self.censored

    @cached_property
    def known(self) -> Members:
        """The spans, from the first on, in which the noise leaves some rows at risk for certain."""
        sd = np.append(self._entering_sd[:-1], np.inf)
        return np.logical_and.accumulate(self.at_risk > np.maximum(_KNOWN * sd, 0.25), axis=1)

    @property
    def clearly_held(self) -> Members:
        """The groups that have rows, beyond reasonable doubt."""
        return self.entering[:, 0] > 4 * self._entering_sd[0] + 0.5

    def curve(self, group: int, confidence: float, repeats: int, start: float) -> Curve:
        """`repeats` is the most rows that one person has. They may all be alike."""
        spans = self._spans_followed(group)
        events, at_risk = self.events[group, :spans], self.at_risk[group, :spans]
        seen = events / at_risk
        # Noise must not end a curve with certainty: the last rows may yet have lived.
        seen = seen.clip(max=1 - (self._variance > 0) * 0.5 / (at_risk + 0.5))
        chance = seen.clip(0, 1 - 1e-9)
        # Greenwood's variance of the cumulative hazard, −log(survival).
        sampling = np.append(0, np.cumsum(chance / (1 - chance) / at_risk)) * repeats
        noise = np.append(0, self._hazard_noise(chance, at_risk))
        raw = np.cumprod(1 - seen, dtype=float)
        falling = _falling(raw, 1 / (noise[1:] + 1e-30))
        falling = np.append(1, falling.clip(0, 1))

        times, part = self._times(spans)
        before = np.floor(part).astype(int).clip(max=max(spans - 1, 0))
        # Within a span the curve is a straight line, which may miss by a part of the span's drop.
        drop = np.append(-np.diff(falling), 0)[before] * (part - before) * (1 - part + before)
        survival, sampling, noise, entering = (
            np.interp(part, np.arange(spans + 1), x)
            for x in (falling, sampling, noise, np.append(self.entering[group], 0)[: spans + 1])
        )
        low, high = _band(survival, sampling, noise, reach(self.noises, confidence), confidence)
        low, high = (low - drop / 2).clip(min=0), np.minimum.accumulate(high + drop / 2).clip(max=1)
        at_start = start, 1, 1, 1, self.entering[group, 0] if spans else 0
        later = (times >= start) & (part > 0)
        figures = zip(at_start, (times, survival, low, high, entering), strict=True)
        times, survival, low, high, entering = (np.append(a, b[later]) for a, b in figures)
        return Curve(times, survival, low, high, entering.clip(min=0).round())

    def _spans_followed(self, group: int) -> int:
        """How many spans the curve crosses. It must not pass the group's last row.

        Where in a span its rows lie is unknown, so some rows must clearly outlast the last one.
        """
        spans = int(self.known[group].sum())
        if self._variance < EXACT**2:  # Then each span is as narrow as can be.
            return spans
        outlasted = self.entering[group, 1:] > _OUTLASTING * self._entering_sd[1:]
        one_time = np.diff(self.points)[:-1] < 1.5 * self.step
        return int(np.flatnonzero((outlasted | one_time)[:spans]).max(initial=-1)) + 1

    def _times(self, spans: int) -> tuple[Floats, Floats]:
        """The times to report, and how many spans have passed at each."""
        parts = np.linspace(0, spans, spans * -(-200 // max(spans, 1)) + 1)
        times = np.interp(parts, np.arange(spans + 1), self.points[: spans + 1])
        if self.step:  # Survival at a time counts the events at that time.
            times = np.unique(np.floor(times / self.step + 1e-6)) / (1 / self.step)
            parts = np.interp(times + self.step / 2, self.points[: spans + 1], np.arange(spans + 1))
            parts = np.where(np.abs(parts - parts.round()) < 1e-6, parts.round(), parts)
        return times, parts

    def _hazard_noise(self, chance: Floats, at_risk: Floats) -> Floats:
        """The variance that noise gives the cumulative hazard after each span, to first order.

        One more event in span j adds `direct[j]`. One more row of either kind is at risk in the
        spans up to its own, and so takes away the sum of their `diluted`.
        """
        direct = 1 / (at_risk * (1 - chance).clip(min=0.05))
        diluted = (chance * direct).cumsum()
        censored = diluted - (1 - self._exposed[: len(chance)]) * chance * direct
        later = 2 * (self.events.shape[1] - 1 - np.arange(len(chance)))
        return self._variance * (
            ((direct - diluted) ** 2 + censored**2).cumsum() + later * diluted**2
        )

    def log_rank(self, groups: Members, repeats: int) -> tuple[float, int, float]:
        """Chi-squared, its degrees of freedom and the p-value. The variance counts the noise."""
        known, events = self.known[groups], self.events[groups]
        # A group takes part in the spans where it is known to have rows at risk.
        at_risk, events = self.at_risk[groups] * known, events * known
        everyone = at_risk.sum(axis=0).clip(min=1)
        parts, total = at_risk / everyone, events.sum(axis=0)
        excess = (events - parts * total).sum(axis=1)
        hazard = (total / everyone).clip(0, 1)
        weights = hazard * everyone * (1 - hazard) * everyone / (everyone - 1).clip(min=1)
        covariance = repeats * (np.diag(parts @ weights) - (parts * weights) @ parts.T)
        for g, own in enumerate(np.eye(len(parts)) if self._variance else ()):
            direct = (own[:, None] - parts) * known[g]
            diluted = (direct * hazard).cumsum(axis=1)
            for slope in (direct - diluted, diluted - (1 - self._exposed) * direct * hazard):
                covariance += _CAUTION * self._variance * slope @ slope.T
        freedom = int(np.linalg.matrix_rank(covariance, rtol=1e-9, hermitian=True))
        statistic = float(excess @ np.linalg.pinv(covariance, rtol=1e-9, hermitian=True) @ excess)
        return statistic, freedom, float(chdtrc(freedom, statistic)) if freedom else 1.0


def _falling(values: Floats, weights: Floats) -> Floats:
    """The nearest sequence that never rises, by pooling adjacent violators.

    SciPy has this, in a module that takes longer to import than the curves take to make.
    """
    pools: list[tuple[float, float, int]] = []  # Each one's mean, weight and length.
    for mean, weight in zip(values.tolist(), weights.tolist(), strict=True):
        length = 1
        while pools and pools[-1][0] < mean:
            other, more, longer = pools.pop()
            weight, length = weight + more, length + longer
            mean += (other - mean) * more / weight
        pools.append((mean, weight, length))
    return np.array([mean for mean, _, length in pools for _ in range(length)])


def _band(
    survival: Floats, sampling: Floats, noise: Floats, multiple: float, confidence: float
) -> tuple[Floats, Floats]:
    """Limits for the sampling, on the log(−log) scale, widened in quadrature for the noise."""
    hazard = -np.log(survival.clip(1e-300, 1))
    factor = np.exp((reach((), confidence) * sampling**0.5 / hazard.clip(min=1e-9)).clip(max=30))
    # Where noise has taken the hazard near 0, that scale would stretch without limit.
    linear = reach((), confidence) * sampling**0.5
    up = np.where(noise > 0, np.minimum(hazard * (factor - 1), 2 * linear), hazard * (factor - 1))
    down, spread = hazard * (1 - 1 / factor), multiple * noise**0.5
    low, high = hazard + np.hypot(up, spread), (hazard - np.hypot(down, spread)).clip(min=0)
    return np.exp(-low), np.exp(-high)


def _followed(outline: Outline) -> Floats:
    """The first and last times. Noise hides the narrow early cells, so prefer the range's start."""
    first, last = outline.quantiles([0, 1])
    start = max(outline.points[0], outline.origin - outline.step / 2)
    return np.array([start if 0 < first - start < last - first else first, last])


def _from_the_end(counts: Floats) -> Floats:
    return counts[:, ::-1].cumsum(axis=1)[:, ::-1]
