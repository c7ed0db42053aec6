"""Epsilon and delta of one loss: cheap bounds first, then inversion until the two sides meet."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from privdl.accounting.inversion import Spectrum, log_peak
from privdl.accounting.jumps import Jumps, jumps_apart
from privdl.accounting.losses import ROUNDING, Array, GaussianLoss, LossDistribution
from privdl.accounting.search import finer, least_over_tilts, least_passing, tilts_around_best
from privdl.core.gaussian import gaussian_delta_bounds

TOLERANCE = 5e-4  # The two sides have met when they differ by this part of the upper one.
_ROUNDS = 8


class GaussianCurve(NamedTuple):
    """Bounds on delta at each epsilon, as a `Spectrum` gives them, but in closed form."""

    mu: float

    def lower(self, x: float) -> float:
        return gaussian_delta_bounds(self.mu, x)[0]

    def upper(self, x: float) -> float:
        return gaussian_delta_bounds(self.mu, x)[1]


class Bounds(NamedTuple):
    """The true figure lies between `lower` and `upper`.

    Examples
    --------
    >>> from privdl.accounting import Bounds
    >>> Bounds(lower=0.9999, upper=1.0).met
    True
    """

    lower: float
    upper: float

    def within(self, other: "Bounds") -> "Bounds":
        return Bounds(max(self.lower, other.lower), min(self.upper, other.upper))

    @property
    def met(self) -> bool:
        return self.lower >= self.upper * (1 - TOLERANCE)


def chernoff_epsilon(log_delta: float, tilts: Array, moments: Array) -> Array:
    """The epsilon that each tilt's Chernoff bound gives."""
    return (moments + log_peak(tilts) - log_delta * (1 + ROUNDING)) / tilts


def chernoff_log_delta(x: float | Array, tilts: Array, moments: Array) -> Array:
    """The log delta that each tilt's Chernoff bound gives at epsilon `x`."""
    return moments + log_peak(tilts) - tilts * x * (1 - ROUNDING)


def first_tilt(loss: LossDistribution, log_delta: float) -> float:
    """The best tilt if the loss were normal."""
    return math.sqrt((0.1 - 2 * log_delta) / max(loss.variance, 1e-300))


def epsilon_of(loss: LossDistribution, delta: float, enough: float = 0.0) -> Bounds:
    """Bounds on the least epsilon ≥ 0 that meets 0 < `delta` < 1, refined only above `enough`."""
    found = _whole_epsilon(loss, delta, enough)
    if not (jumps := _worth_splitting(loss, found, enough, delta)):
        return found
    found = found.within(Bounds(_whole_epsilon(jumps.one, delta).lower, math.inf))
    # Past any x, the outcomes with no jump take no more of delta than they do at x.
    for x in (found.lower, found.lower * 1.01, found.lower * 1.1, found.lower * 1.5):
        if (rest := delta * (1 - ROUNDING) - _whole_delta(jumps.none, x).upper) > 0:
            found = found.within(Bounds(0.0, max(x, _whole_epsilon(jumps.each, rest).upper)))
        if found.upper <= x * 1.01:
            break
    return found


def delta_of(loss: LossDistribution, x: float, enough: float = 0.0) -> Bounds:
    """Bounds on delta at epsilon `x` ≥ 0, refined only above `enough`."""
    found = _whole_delta(loss, x, enough)
    if not (jumps := _worth_splitting(loss, found, enough, found.upper)):
        return found
    none, one, each = (_whole_delta(part, x) for part in jumps)
    return found.within(Bounds(none.lower + one.lower, none.upper + each.upper))


def _worth_splitting(
    loss: LossDistribution, found: Bounds, enough: float, delta: float
) -> Jumps | None:
    if found.met or found.upper <= enough or not loss.invertible:
        return None
    # Jumps that are rare beside 1 but common beside delta leave both halves easy.
    return jumps_apart(loss, min(delta**0.6, 1e-4))


def _whole_epsilon(loss: LossDistribution, delta: float, enough: float = 0.0) -> Bounds:
    """`epsilon_of`, without setting the jumps apart."""
    if loss.empty:
        return Bounds(0.0, 0.0)
    log_delta = math.log(delta)
    found = _from_top(loss, log_delta)
    if found.met:
        return found
    chernoff, tilt = partial(chernoff_epsilon, log_delta), first_tilt(loss, log_delta)
    if not loss.invertible:
        return Bounds(0.0, max(0.0, least_over_tilts(loss, chernoff, tilt)))
    if exact := _closed_form(loss):
        ceiling = loss.variance * (tilt + 0.5) * 1.001  # The Chernoff bound at that tilt.
        return _crossing(exact, delta, 0.85 * ceiling, tilt, Bounds(0.0, ceiling), 1e-9)

    tilts, moments = tilts_around_best(loss, chernoff, tilt)
    ceilings = chernoff(tilts, moments)
    found = found.within(Bounds(0.0, max(0.0, float(ceilings.min()))))
    # The saddle-point estimate says where to aim.
    best = int(ceilings.argmin())
    tilt = float(tilts[best])
    x = found.upper - math.log1p(1.3 * math.sqrt(abs(moments[best]))) / tilt
    x, effort = max(x, found.lower, found.upper / 10), 0
    for done in range(_ROUNDS):
        if found.met or found.upper <= enough:
            break
        if done:
            tilts, _ = tilts_around_best(loss, partial(chernoff_log_delta, x), tilt)
            tilts, moments = finer(loss, tilts)
        # Moving x by a part p of itself moves delta by about tilt·x·p of itself.
        share = min(tilt * x * max(TOLERANCE * 0.4, (enough / x - 1) / 4), 0.1)
        log_error, smoothing = (
            log_delta + math.log(share) - effort,
            math.sqrt(share / 2) / 3**effort,
        )
        spectrum = Spectrum(loss, tilts, moments, x, log_error, smoothing)
        found = _crossing(spectrum, delta, x, spectrum.tilt, found, TOLERANCE * 0.99)
        if spectrum.capped:
            break
        if found.upper > 0.9 * x:  # x was near the answer, so more accuracy is needed.
            effort += 1
        x, tilt = found.upper, spectrum.tilt
    return found


def _whole_delta(loss: LossDistribution, x: float, enough: float = 0.0) -> Bounds:
    """`delta_of`, without setting the jumps apart."""
    if loss.empty or x >= loss.top + loss.error(0):
        return Bounds(0.0, 0.0)
    if loss.invertible and (exact := _closed_form(loss)):
        return Bounds(exact.lower(x), exact.upper(x))
    chernoff, tilt = partial(chernoff_log_delta, x), first_tilt(loss, -5)
    ceiling = math.exp(min(max(least_over_tilts(loss, chernoff, tilt), -690), 0))
    if not loss.invertible or ceiling < 1e-290:
        return Bounds(0.0, ceiling)
    margin = loss.error(0)
    floor = math.exp(loss.log_top_mass - margin) * -math.expm1(min(x - loss.top + margin, 0))
    found = Bounds(floor, ceiling)
    tilts, moments = finer(loss, tilts_around_best(loss, chernoff, tilt)[0])
    for effort in range(_ROUNDS):
        if found.met or found.upper <= enough:
            break
        log_error = math.log(found.upper * TOLERANCE / 20) - effort
        spectrum = Spectrum(loss, tilts, moments, x, log_error, 0.01 / 3**effort)
        found = found.within(Bounds(spectrum.lower(x), spectrum.upper(x)))
        if spectrum.capped:
            break
    return found


def _closed_form(loss: LossDistribution) -> GaussianCurve | None:
    if len(loss.terms) == 1 and type(loss.terms[0]) is GaussianLoss:
        return GaussianCurve(math.sqrt(loss.variance))
    return None


def _from_top(loss: LossDistribution, log_delta: float) -> Bounds:
    """Bounds from the largest loss alone, which is all that counts when delta is small enough."""
    margin = loss.error(0)
    found = Bounds(0.0, max(0.0, loss.top + margin))
    if (log_share := log_delta * (1 - ROUNDING) - loss.log_top_mass + margin) >= -1e-9:
        return found
    # delta(x) ≥ mass·(1 − exp(x − top)).
    gap = -math.log1p(-math.exp(log_share))
    found = Bounds(max(0.0, loss.top - gap - margin), found.upper)
    if found.met or gap < 1e-30:
        return found
    tilt = np.array([1 / math.expm1(gap)])  # Its Chernoff bound is exact for the top alone.
    ceiling = float(chernoff_epsilon(log_delta, tilt, loss.moments(tilt))[0])
    return found.within(Bounds(0.0, max(0.0, ceiling)))


def _crossing(
    curve: GaussianCurve | Spectrum,
    delta: float,
    start: float,
    tilt: float,
    known: Bounds,
    part: float,
) -> Bounds:
    """Narrow `known` to where `curve` meets `delta`. Each end is a point that was checked."""

    def excess(x: float) -> float:
        return math.log(max(curve.upper(x) / delta, 1e-300))

    slack = min(tilt * start * part / 20, 0.01)
    upper = least_passing(excess, start, -tilt, known, slack)
    part = max(min(part, 0.25 / (tilt * upper + 1e-300)), 1e-15)  # Stay where `curve` is accurate.
    while (lower := upper * (1 - part)) > known.lower:
        if curve.lower(lower) > delta:
            return Bounds(lower, upper)
        part *= 2
    return Bounds(known.lower, upper)
