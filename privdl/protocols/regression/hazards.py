"""Cox's model as a Poisson one, whose exposure is the baseline's cumulative hazard.

With the baseline at its best for the present coefficients, the Poisson score is that of the partial
likelihood. The intercept carries the baseline's level, so only its shape is fitted here.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from privdl.core.expressions import Floats
from privdl.protocols.regression.families import minus, times
from privdl.protocols.regression.likelihoods import (
    UNBOUNDED,
    Coordinates,
    Likelihood,
    Profile,
    unit_sd,
)
from privdl.protocols.regression.marginals import find_marginals
from privdl.protocols.regression.residuals import Sizes
from privdl.queries import (
    Add,
    All,
    Apply,
    Bins,
    Clip,
    Constant,
    Counts,
    Cross,
    Lookup,
    OneHot,
    Plan,
    Scalar,
    Sum,
)
from privdl.queries.terms import Number

_MAX_TIMES = 2_000  # Without noise, more event times than this are grouped.
_BINS = 16
_CLEAR = 150  # With so many events for each sd of noise, twice the bins are counted.
_MAX_WHOLE = 64  # With more whole numbers in the span of the events, ties hardly matter.


@dataclass
class _Cox(Likelihood):
    """`outcome` is 1 for an event, and 0 for a censored time."""

    events: Floats = field(init=False)  # In each bin of time.
    hazard: Scalar = field(init=False)  # The baseline's cumulative hazard, at a row's time.

    @property
    def start(self) -> float:
        return -self.mean_offset

    @property
    def total_weight(self) -> float:
        return max(float(self.events.sum()), 1e-9)

    @property
    def died(self) -> Scalar:
        return All((self.where, self.outcome))

    def residual(self, eta: Scalar) -> Scalar:
        return minus(self.outcome, self.weight(eta))

    def weight(self, eta: Scalar) -> Scalar:
        return times(self.risk(eta), self.hazard)

    def risk(self, eta: Scalar) -> Scalar:
        return Apply("exp", Clip(self.shifted(eta), -80, 80))


@dataclass
class SmoothBaseline(_Cox):
    """The cohort's crude hazard in some bins of time, times exp of a polynomial in the bins' rank.

    The coefficients feel an error in the baseline only as far as it follows the mean of z among
    those at risk. That drifts smoothly, so a few polynomials' scores are all that must be 0.
    """

    def begin(self, plan: Plan, time: Number, times_of_rows: Floats) -> None:
        tuning, share = self.tuning, self.tuning.event_times[plan.norm - 1]
        found = find_marginals(plan, [time], self.died, share)
        histogram, signal = found.histograms[time], found.rows / found.sd
        self.baseline_share = tuning.baseline[plan.norm - 1]
        self.shape_error = tuning.baseline_error[plan.norm - 1] / signal**0.75
        count = _BINS * (2 if signal > _CLEAR else 1)
        edges = histogram.quantiles(np.arange(1, count) / count)
        last = max(times_of_rows.max(), histogram.quantiles(np.ones(1))[0])
        self.time, first, shift = time.value, time.low - 1e-9 * (time.high - time.low), 0.0
        self.tied = self._whole_numbers(plan, edges, share / 3) > found.rows / 2
        if self.tied:
            # Tied events fell at some time in the unit before, much as Efron's method has it.
            self.time, edges = minus(time.value, times(self.outcome, 0.5)), np.floor(edges)
            first, last, shift = min(first, edges[0] - 1), math.ceil(last), 0.5
        self.edges = np.unique([first, *edges, last])
        self.cells = Bins(self.time, tuple(self.edges[1:].tolist()))
        below = np.interp(self.edges[1:-1] + shift, histogram.edges, histogram.below)
        self.events = np.diff([0, *below, 1]) * found.rows
        if signal > _CLEAR:
            counts = plan.ask(Counts((self.cells,), self.died), share / 2).values
            self.events = np.append(counts[:-3], counts[-3:-1].sum())
        self.events = self.events.clip(min=found.rows / count / 8)
        self.rows = max(self.rows, self.total_weight)
        exposed = ((times_of_rows[:, None] - self.edges[:-1]) / np.diff(self.edges)).clip(0, 1)
        yet_to_die = self.total_weight - np.cumsum(self.events) + self.events / 4
        self.crude = self.events / np.maximum(self.rows * exposed.mean(axis=0), yet_to_die)

        degree = int(tuning.degrees * math.log2(signal))
        degree = min(
            max(degree, 1), tuning.most_degree - (self.rows > tuning.long), len(self.events) - 1
        )
        parts = self.events / self.total_weight
        powers = np.polynomial.legendre.legvander(2 * np.cumsum(parts) - parts - 1, degree)
        root = np.sqrt(parts)[:, None]
        self.polynomials = (np.linalg.qr(powers * root)[0] / root).T[1:]  # Orthonormal over events.
        self.shape = self.mean_shape = self.score = self.score_variance = np.zeros(degree)
        self.raw_drift, self.drift_variance = np.zeros((0, 0)), 0.0
        self.hazard = self._integral(self.crude)

    @property
    def _residual_size(self) -> float:
        """A residual is at most 1, and falls far below 0 only where most rows have an event."""
        return self.tuning.cox_least + self.tuning.cox_growth * self.total_weight / self.rows

    @property
    def profile_share(self) -> float:
        return self.baseline_share * (1 + self.tuning.drift) * bool(len(self.shape))

    @property
    def relative_error(self) -> float:
        """The polynomials leave some noise in the baseline. It matters as the risk sets drift,
        and they drift in proportion to the coefficients and to the rows that have an event."""
        return float(self.shape_error * self.total_weight / self.rows)

    def residual_size(self, sizes: Sizes, weight: float) -> float:
        return sizes.residual

    def weight_size(self, eta: Floats) -> float:
        return self.tuning.cox_weight * self._residual_size

    def sizes(self, plan: Plan, eta: Scalar, share: float) -> Sizes:
        # Where the noise is slight the bound grows, and clips nothing.
        clipped = self.total_weight < _CLEAR * unit_sd(plan, 1) * 10
        return Sizes(self._residual_size, self.tuning.cox_dispersion if clipped else 1.0)

    def profile(
        self, plan: Plan, eta: Scalar, u: Coordinates, share: float, gain: float
    ) -> Profile:
        """Ask for the polynomials' scores and for their joint information with u: the drift."""
        if not len(self.shape):
            return super().profile(plan, eta, u, share, gain)
        tuning, events, size = self.tuning, self.total_weight, len(u.basis)
        hazards = self.crude * np.exp(self.shape @ self.polynomials)
        expected = [times(self.risk(eta), self._integral(hazards * p)) for p in self.polynomials]
        observed = (Lookup(self.cells, (*p.tolist(), p[-1], None)) for p in self.polynomials)
        residuals = tuple(
            minus(times(self.outcome, o), e) for o, e in zip(observed, expected, strict=True)
        )
        stress = tuning.stress ** np.arange(len(self.shape)).clip(max=3)  # The trend matters most.
        bound = tuning.baseline_bound * self._residual_size * np.linalg.norm(stress, plan.norm)
        part = share * self.baseline_share
        bound = self._grown(plan, float(bound), 0.3 * math.sqrt(events), part)
        polynomials = Coordinates(residuals, np.diag(stress), self.where)
        score, _, sd = polynomials.sums(plan, Constant(1), None, bound, part)
        self.mean_shape = self.mean_shape + gain * (self.shape - self.mean_shape)
        self.score = self.score + gain * (score / stress - self.score)
        self.score_variance = (1 - gain) ** 2 * self.score_variance + (gain * sd / stress) ** 2

        expected = expected[: 1 + (len(expected) > 3)]
        # On a long table the first main round measures it well enough, which saves many passes.
        if self.rows < tuning.long or (gain == 1 and share > 0.1):
            self._measure_drift(plan, u, expected, part * tuning.drift, gain)
        elif gain == 1:
            self.raw_drift, self.drift_variance = np.zeros((len(expected), size)), 1e100
        drift = np.zeros((len(self.shape), size))
        if u.with_predictor is not None:  # Those at high risk go first, and leave the others.
            trend = -tuning.depletion * events / self.rows * u.with_predictor
            drift[0, 1:] = events * trend[1:] * np.sign(self.polynomials[0, -1])
        # Believe a departure from that as far as its squared length stands out from the noise's.
        surprise = self.raw_drift[:, 1:] - drift[: len(expected), 1:]
        noise = (size + 2 * math.sqrt(2 * size)) * self.drift_variance
        kept = 1 - noise / ((surprise**2).sum(axis=1, keepdims=True) + 1e-100)
        drift[: len(expected), 1:] += surprise * np.sqrt(kept.clip(min=0))
        self.slopes = drift / events
        # By half as much again, since the slopes are themselves uncertain.
        variance = 1.5 * self.slopes.T * self.score_variance @ self.slopes
        return Profile(self.score @ self.slopes, drift.T @ self.slopes, variance)

    def _measure_drift(
        self, plan: Plan, u: Coordinates, weights: list[Scalar], share: float, gain: float
    ) -> None:
        size, share = len(u.basis), share / len(weights)
        bound = self.tuning.drift_bound * self._residual_size * size ** (1 / plan.norm - 0.5)
        bound = self._grown(plan, bound, 0.01 * self.total_weight / math.sqrt(size), share)
        drifts, _, sds = zip(*(u.sums(plan, w, None, bound, share) for w in weights), strict=True)
        self.raw_drift = gain * np.array(drifts) + ((1 - gain) * self.raw_drift if gain < 1 else 0)
        self.drift_variance = (1 - gain) ** 2 * self.drift_variance + (gain * sds[0]) ** 2

    def profiled_spread(self, spread: Floats, information: Floats, lost: Profile) -> Floats:
        # With tied times Σ r²·u·u′ falls short of that variance, and the information does not.
        return information if self.tied else spread - lost.information

    def follow(self, move: Floats) -> None:
        if len(self.shape):
            # Damped where the noise on a step exceeds any likely error in the shape.
            events = self.total_weight
            trust = 1 / (1 + self.score_variance / (events / 2) ** 2)
            step = trust * self.score / events - self.slopes @ move
            self.shape = self.mean_shape + step / max(1, float(np.linalg.norm(step)) / 0.7)
            self.hazard = self._integral(self.crude * np.exp(self.shape @ self.polynomials))

    def _grown(self, plan: Plan, bound: float, slight: float, share: float) -> float:
        """`bound`, raised until the noise is `slight`."""
        return min(max(bound, slight / unit_sd(plan, share)), self.tuning.most_growth[0] * bound)

    def _integral(self, amounts: Floats) -> Scalar:
        """The function of time that rises evenly by each of `amounts` over its bin."""
        slopes = np.append(amounts / np.diff(self.edges), 0)
        starts = np.append(0, np.cumsum(amounts)) - slopes * self.edges
        start, slope = (Lookup(self.cells, (*line.tolist(), None)) for line in (starts, slopes))
        return Add((start, times(slope, self.time)))

    def _whole_numbers(self, plan: Plan, edges: Floats, share: float) -> float:
        """The events at whole numbers, if the span of `edges` has few of those."""
        if not edges[-1] - edges[0] < _MAX_WHOLE or abs(edges[-1]) > 1e14:
            return 0.0
        points = np.arange(math.floor(edges[0]) - 1, edges[-1] + 2, dtype=float)
        cuts = np.column_stack([points, np.nextafter(points, np.inf)]).ravel()
        whole = Lookup(Bins(self.time, tuple(cuts.tolist())), (*[0.0, 1.0] * len(points), 0.0, 0.0))
        return float(plan.ask(Counts(where=All((self.died, whole))), share).values[0])


@dataclass
class EfronBaseline(_Cox):
    """Without noise: a jump at each event time, with Efron's allowance for ties."""

    def begin(self, plan: Plan, time: Number, times_of_rows: Floats) -> None:
        """Split the cells that hold events, until each holds one time or very few of them."""
        edges = np.array([time.low, np.nextafter(time.high, np.inf)])
        for _ in range(14):
            cells = Bins(time.value, tuple(edges[1:-1].tolist()))
            counts = plan.ask(Counts((cells,), self.died), 1e-3).values[:-1]
            starts, ends, counts = edges[:-1][counts > 0], edges[1:][counts > 0], counts[counts > 0]
            split = counts > counts.sum() / _MAX_TIMES
            finer = np.linspace(starts[split], ends[split], 9).ravel()
            edges = np.unique(np.concatenate([edges[[0, -1]], starts, ends, finer]))
        groups = (np.cumsum(counts) - counts) * _MAX_TIMES // max(counts.sum(), 1)
        _, firsts, groups = np.unique(groups, return_index=True, return_inverse=True)
        sizes = np.append(0, np.bincount(groups, counts)).astype(int)
        bins = Bins(time.value, tuple(starts[firsts].tolist()))
        self.events, self.cells = sizes.astype(float), Cross((bins, Bins(self.outcome, (0.5,))))
        # For each event: its bin, and the part of that bin's events that Efron takes as gone.
        self.bins = np.repeat(np.arange(len(sizes)), sizes)
        before = (sizes.cumsum() - sizes)[self.bins]
        self.gone = (np.arange(sizes.sum()) - before) / sizes[self.bins]

    def refresh(self, plan: Plan, eta: Scalar) -> None:
        self.at_risk = self._at_risk(plan, self.risk(eta)).clip(min=1e-100)
        self.hazard = self._accumulated(1 / self.at_risk)

    def profile(
        self, plan: Plan, eta: Scalar, u: Coordinates, share: float, gain: float
    ) -> Profile:
        """The spread, over the events, of the mean of u among those at risk."""
        sums = [self._at_risk(plan, times(self.risk(eta), z)) for z in u.features]
        self.means = np.array(sums) / self.at_risk
        centred = u.basis @ (self.means - self.means.sum(axis=1)[:, None] / self.total_weight)
        return Profile(np.zeros(len(centred)), centred @ centred.T, np.zeros_like(u.basis))

    def score_spread(self, plan: Plan, eta: Scalar, u: Coordinates, share: float) -> Floats:
        """Of the score residuals ∫(z − z̄(t)) dM, as in Lin and Wei's robust variance."""
        residuals = []
        for z, mean in zip(u.features, self.means, strict=True):
            own = self._by_bin(mean) / self.events.clip(min=1)
            expected = times(self.risk(eta), self._accumulated(mean / self.at_risk))
            observed = self._lookup(0 * own, -own)
            residuals.append(Add((times(self.residual(eta), z), expected, observed)))
        scores = Coordinates(tuple(residuals), u.basis, self.where)
        return scores.sums(plan, Constant(0), Constant(1), UNBOUNDED, share)[1]

    def _at_risk(self, plan: Plan, weight: Scalar) -> Floats:
        """For each event, Σ weight over the rows at risk."""
        query = Sum((weight,), (OneHot(self.cells),), where=self.where)
        censored, died, _ = plan.ask(query, 1e-5).values.reshape(-1, 3)[:-1].T
        return np.cumsum((censored + died)[::-1])[::-1][self.bins] - self.gone * died[self.bins]

    def _accumulated(self, jumps: Floats) -> Scalar:
        """Σ of a number for each event, over the events at which a row is at risk."""
        whole = np.cumsum(self._by_bin(jumps))
        return self._lookup(whole, whole - self._by_bin(jumps * self.gone))

    def _by_bin(self, values: Floats) -> Floats:
        return np.bincount(self.bins, values, len(self.events)).astype(float)

    def _lookup(self, censored: Floats, died: Floats) -> Scalar:
        table = np.column_stack([censored, died, np.zeros(len(died))]).ravel()
        return Lookup(self.cells, (*table.tolist(), 0.0, 0.0, 0.0))
