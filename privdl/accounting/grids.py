"""Losses with no closed form, as finitely many values on the safe side of the truth.

Cut the outputs into buckets. Merging a bucket into one output is post-processing, so it gives a
lower bound. Splitting it between the losses at its two edges, keeping its mass under both P and Q,
gives a pair of which the true one is a post-processing: an upper bound ("connect the dots",
Doroshenko and others, 2022). Both err by the square of the bucket's width. Delta rises with every
mass and every loss, so rounding is dealt with by pushing both to the safe side.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from privdl.accounting.losses import ROUNDING, ULP, Array, DiscreteLoss
from privdl.accounting.moments import sampled_gaussian

_LEAST_TAIL = 1e-300


class DominatingPair(ABC):
    """Two distributions (P, Q) that dominate one run of a release."""

    @property
    @abstractmethod
    def tail_rho(self) -> float:
        """A rho for which the pair is zCDP, or 0 if its grid leaves nothing out."""

    @abstractmethod
    def losses(self, count: int, tail: float, upper: bool) -> tuple[DiscreteLoss, ...]:
        """The loss of `count` runs in each direction that differs, without a `tail` of each run."""

    def log_moments(self, tilts: Array) -> Array:
        """A bound on one run's log M in both directions, with nothing left out."""
        grids = self.losses(1, _LEAST_TAIL, upper=True)
        inside = np.max(
            [g.moments(tilts) + g.error[0] + g.error[1] * (tilts + 1) for g in grids], 0
        )
        # By Cauchy and Schwarz, the tail adds at most sqrt(its mass · M(2c)).
        outside = math.log(_LEAST_TAIL) / 2 + tilts * (2 * tilts + 1) * self.tail_rho
        return np.logaddexp(inside, outside)


class Buckets(NamedTuple):
    """Buckets of outputs in order of loss, for noise with the row (P) and without it (Q)."""

    edges: Array  # The loss at each bucket's two ends.
    log_p: Array
    log_q: Array
    p_error: Array  # How far rounding may have moved log_p,
    q_error: Array  # and log_q.

    def swapped(self) -> "Buckets":
        edges, log_p, log_q, p_error, q_error = (values[::-1] for values in self)
        return Buckets(-edges, log_q, log_p, q_error, p_error)

    def sampled(self, rate: float) -> "Buckets":
        """The same buckets when P is (1 − rate)·Q + rate·P."""
        absent, present = math.log1p(-rate), math.log(rate)
        edges = np.logaddexp(absent, present + self.edges)
        edges = np.where(np.isinf(self.edges), self.edges, edges)
        log_p = np.logaddexp(absent + self.log_q, present + self.log_p)
        share = np.exp(present + self.log_p - log_p)
        error = share * self.p_error + np.maximum(1 - share, 0) * self.q_error
        return Buckets(edges, log_p, self.log_q, 2 * error - 8 * ULP * log_p, self.q_error)

    def merged(self) -> tuple[Array, Array]:
        """Losses and log masses for a lower bound. Unbounded buckets are dropped."""
        keep = np.isfinite(self.edges[:-1] + self.edges[1:])
        log_p = self.log_p - self.p_error
        return (log_p - self.log_q - self.q_error)[keep], log_p[keep]

    def split(self) -> tuple[Array, Array]:
        """Losses and log masses for an upper bound. What goes to an infinite loss is dropped."""
        log_p = self.log_p + self.p_error
        pad = ROUNDING * (1 + np.abs(np.nan_to_num(self.edges, posinf=0, neginf=0)))
        low, high = self.edges[:-1], self.edges[1:]
        mean = log_p - self.log_q + self.q_error + pad[1:]
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            rising = np.expm1(low - mean) / np.expm1(low - high)
            rising = np.where(high > low, np.clip(rising, 0, 1), 1)
            log_mass = np.logaddexp(
                np.append(log_p + np.log1p(-rising), -np.inf),
                np.append(-np.inf, log_p + np.log(rising)),
            )
        keep = np.isfinite(self.edges) & (log_mass > -np.inf)
        return (self.edges + 2 * pad)[keep], log_mass[keep]


@dataclass(frozen=True)
class GaussianShift:
    mu: float

    def buckets(self, tail: float) -> Buckets:
        """Buckets whose two unbounded ones each hold less than `tail`, under P and under Q."""
        mu, reach, width = self.mu, reach_of(tail), self._width
        if mu < 2 * reach:
            cuts = np.arange(-reach, mu + reach + width, width)
        else:
            around = np.arange(-reach, reach + width, width)
            cuts = np.concatenate([around[around < mu / 2], mu - around[around < mu / 2][::-1]])
        return self._between(np.concatenate([[-np.inf], cuts, [np.inf]]))

    def positive_buckets(self, tail: float) -> Buckets:
        """The buckets from a loss of exactly 0 upward."""
        mu, reach, width = self.mu, reach_of(tail), self._width
        cuts = np.arange(max(mu / 2 + width, mu - reach), mu + reach + 2 * width, width)
        return self._between(np.concatenate([[mu / 2], cuts, [np.inf]]))

    @property
    def tail_rho(self) -> float:
        return self.mu**2 / 2

    @property
    def _width(self) -> float:
        return 0.03 / min(max(self.mu, 1), 4)  # Subsampling bends the loss more as mu grows.

    def _between(self, cuts: Array) -> Buckets:
        mu = self.mu
        (log_p, p_error), (log_q, q_error) = normal_masses(cuts - mu), normal_masses(cuts)
        return Buckets(mu * (cuts - mu / 2), log_p, log_q, p_error, q_error)


@dataclass(frozen=True)
class LaplaceShift:
    epsilon: float
    tail_rho = 0.0

    def buckets(self, tail: float) -> Buckets:
        """The two half-lines on which the loss is constant, and even buckets between them."""
        epsilon = self.epsilon
        cuts = np.linspace(0, epsilon, int(min(max(100 * epsilon, 64), 4000)) + 1)
        inner = np.log(-np.expm1(-np.diff(cuts)))
        log_q = np.concatenate([[0], inner - cuts[:-1], [-epsilon]]) - math.log(2)
        log_p = np.concatenate([[-epsilon], inner + (cuts[1:] - epsilon), [0]]) - math.log(2)
        edges = np.concatenate([[-epsilon], 2 * cuts - epsilon, [epsilon]])
        return Buckets(edges, log_p, log_q, 8 * ULP * (1 - log_p), 8 * ULP * (1 - log_q))


Shift = GaussianShift | LaplaceShift


@dataclass(frozen=True)
class Sampled(DominatingPair):
    """Noise on a Poisson sample. Unless it is `secret`, the output shows who was drawn."""

    shift: Shift
    rate: float
    secret: bool

    @property
    def tail_rho(self) -> float:
        return self.shift.tail_rho

    def log_moments(self, tilts: Array) -> Array:
        found = super().log_moments(tilts)
        if self.secret and isinstance(self.shift, GaussianShift):
            return np.minimum(found, sampled_gaussian(self.shift.mu, self.rate, tilts))
        return found

    def losses(self, count: int, tail: float, upper: bool) -> tuple[DiscreteLoss, ...]:
        buckets, side = self.shift.buckets(tail), Buckets.split if upper else Buckets.merged
        if self.secret:
            buckets = buckets.sampled(self.rate)
            return tuple(DiscreteLoss(*side(way), count) for way in (buckets, buckets.swapped()))
        loss, log_mass = side(buckets)
        log_mass = np.append(log_mass + math.log(self.rate), math.log1p(-self.rate))
        return (DiscreteLoss(np.append(loss, 0), log_mass, count),)


@dataclass(frozen=True)
class DiscreteGaussianShift(DominatingPair):
    """A discrete Gaussian on one integer that moves by `shift`. Its loss needs no buckets."""

    scale: float
    shift: float

    @property
    def tail_rho(self) -> float:
        return (self.shift / self.scale) ** 2 / 2

    def losses(self, count: int, tail: float, upper: bool) -> tuple[DiscreteLoss, ...]:
        # Its tails are no heavier than a Gaussian's. Those cut off are below the last digit, too.
        last = math.floor(self.scale * reach_of(min(tail / 2, 1e-18)))
        noise = np.arange(-last, last + 1) / self.scale
        log_mass, mu = -noise * noise / 2, self.shift / self.scale
        log_mass -= math.log(np.exp(log_mass).sum())
        return (DiscreteLoss(mu * (mu / 2 + noise), log_mass, count),)


@lru_cache(maxsize=4096)
def unit_mu(scale: float) -> float:
    """A mu for which a discrete Gaussian that moves by 1 is mu-GDP, within 80 scales of 0.

    The vertices of its trade-off curve are neighbouring values of its distribution function, so
    mu is the widest gap between their normal quantiles. A move by v is then |v|·mu-GDP by group
    privacy, and a vector's is ‖v‖₂·mu-GDP by composition. For moves up to 40 scales, the outputs
    left out have a chance below 1e-340.
    """
    from scipy.special import ndtri_exp

    noise = np.arange(-math.ceil(90 * scale), 0) / scale
    log_below = np.logaddexp.accumulate(-noise * noise / 2)
    quantiles = ndtri_exp(log_below - math.log1p(2 * math.exp(log_below[-1])))
    gaps = np.diff(quantiles[noise >= -82], append=-quantiles[-1])  # The other half mirrors it.
    return float(gaps.max()) * (1 + 1e-8)


def reach_of(tail: float) -> float:
    """The standard deviations beyond which a Gaussian has less than `tail`."""
    return math.sqrt(-2 * math.log(tail))


def normal_masses(cuts: Array) -> tuple[Array, Array]:
    """The log of a standard normal's mass between successive cuts, and a bound on its rounding."""
    from scipy.special import log_ndtr

    # Work from the nearer tail, where nothing cancels but the two ends of a bucket.
    outside = log_ndtr(-np.abs(cuts))
    near, far = np.maximum(outside[:-1], outside[1:]), np.minimum(outside[:-1], outside[1:])
    part = -np.expm1(far - near)
    across = (cuts[:-1] < 0) & (cuts[1:] > 0)
    near[across], part[across] = 0, 1 - np.exp(near[across]) - np.exp(far[across])
    return near + np.log(part), 16 * ULP * (1 - near) / part
