"""Losses of which only a bound on the real moments is known: Rényi differential privacy.

With the tilt c = order − 1, a Rényi divergence is log M(c) / c. Such a loss cannot be inverted, so
a list that holds one is converted to epsilon by the best Chernoff bound.
"""

import math

import numpy as np

from privdl.accounting.inversion import log_peak
from privdl.accounting.losses import ROUNDING, Array, MomentBound

# Where a Rényi curve is tabulated: densely at low orders, and at whole ones from 11 up.
TILTS = np.concatenate(
    [
        np.arange(1, 5) / 50,
        np.arange(1, 100) / 10,
        np.arange(10, 63),
        np.rint(2 ** (np.arange(24, 49) / 4)) - 1,
    ]
)


def zcdp_bound(rho: float, xi: float) -> MomentBound:
    """(xi, rho)-zCDP: the divergence of each order is at most xi + order·rho."""
    return MomentBound(lambda c: c * (xi + (c + 1) * rho), 2 * rho)


def tabulated(tilts: Array, log_moments: Array) -> MomentBound:
    """Known at some rising tilts. log M is convex and 0 at 0, so it lies under each chord."""
    # A Rényi divergence rises with its order, so a higher order bounds a lower one.
    divergences = np.minimum.accumulate((log_moments / tilts)[::-1])[::-1]
    known = np.isfinite(divergences)
    x, y = np.append(0, tilts[known]), np.append(0, (divergences * tilts)[known] * (1 + ROUNDING))
    return MomentBound(
        lambda c: np.interp(c, x, y, right=np.inf), min(float(divergences[0]), 1e30), kinks=x[1:]
    )


def bounded_range(epsilons: Array, counts: Array) -> MomentBound:
    """Releases whose loss lies in some interval of length epsilon, as the exponential mechanism's.

    Moving the loss to the interval's ends, t and t − epsilon, only raises M. As E[exp(−L)] = 1, the
    upper end then has mass (exp(epsilon) − u) / (exp(epsilon) − 1), where u = exp(t). So
    M(c) = u^c·(A − B·u) with A = h((c + 1)·epsilon) / h(epsilon), B = exp(−epsilon)·h(c·epsilon) /
    h(epsilon) and h(x) = 1 − exp(−x). That is largest at u = c·A / ((c + 1)·B), whichever t the
    analyst picks from earlier answers. Hoeffding's lemma gives c(c + 1)·epsilon² / 8 besides, which
    has no rounding to speak of when epsilon is tiny.
    """

    def g(x: Array) -> Array:
        return np.log(-np.expm1(-x) / x)

    def bound(tilts: Array) -> Array:
        c = tilts[:, None]
        above, at, one = g((c + 1) * epsilons), g(c * epsilons), g(epsilons)
        exact = c * (epsilons + above - at) + above - one
        exact += ROUNDING * (c + 1) * (1 + epsilons - above)
        least = np.minimum(exact, c * epsilons * np.minimum((c + 1) * epsilons / 8, 1))
        return (least * counts).sum(axis=1) * (1 + ROUNDING)

    return MomentBound(bound, float(counts @ epsilons**2) / 4, top=float(counts @ epsilons))


def sampled_gaussian(mu: float, rate: float, tilts: Array) -> Array:
    """A bound on log M for a Gaussian on a Poisson sample, exact at whole orders.

    At a whole order a, M is the mean of exp(k(k − 1)·mu²/2) over k ~ Binomial(a, rate). The other
    direction is no larger (Mironov, Talwar and Zhang, 2019).
    """
    from scipy.special import gammaln

    orders = np.unique(np.ceil(tilts)).astype(int) + 1
    starts = np.append(0, np.cumsum(orders + 1)[:-1])
    a = np.repeat(orders, orders + 1)
    k = np.arange(len(a)) - np.repeat(starts, orders + 1)
    factorials = gammaln(np.arange(orders[-1] + 1) + 1)
    terms = factorials[a] - factorials[k] - factorials[a - k]
    terms += k * math.log(rate) + (a - k) * math.log1p(-rate)
    # The weights add up to 1, so summing M − 1 keeps its digits when it is small.
    with np.errstate(divide="ignore"):
        growth = k * (k - 1) * (mu * mu / 2)
        terms += growth * (1 + ROUNDING) + np.log(-np.expm1(-growth)) + 1e-9
    exact = np.logaddexp(0, np.logaddexp.reduceat(terms, starts))
    return np.interp(tilts, np.append(0, orders - 1), np.append(0, exact)) * (1 + ROUNDING)


def best_of_random_runs(one_run: Array, mean: float, shape: float) -> Array:
    """log M at `TILTS` for the best of a random number of runs, from log M of `one_run` there.

    These are Theorems 6 (a Poisson number) and 2 (a truncated negative binomial) of Papernot and
    Steinke, "Hyperparameter Tuning with Renyi Differential Privacy" (2022).
    """
    if shape == math.inf:
        # One run's delta at epsilon log(1 + 1/c): by Chernoff, or by Bretagnolle and Huber.
        epsilons = np.log1p(1 / TILTS)[:, None] * (1 - ROUNDING)
        log_deltas = (one_run + log_peak(TILTS) - TILTS * epsilons).min(axis=1)
        distance = math.sqrt(-math.expm1(-float((one_run / TILTS).min())))
        extra = mean * np.minimum(np.exp(np.minimum(log_deltas, 0)), distance)
    else:
        extra = (1 + shape) * ((one_run + _log_inverse_gamma(mean, shape)) / (TILTS + 1)).min()
    return (one_run + TILTS * extra + math.log(mean)) * (1 + 1e-12)


def _log_inverse_gamma(mean: float, shape: float) -> float:
    """log(1/gamma) of the truncated negative binomial with this mean, rounded up."""
    low, high = 0.0, 100.0
    for _ in range(70):
        x = (low + high) / 2
        found = math.expm1(x) * (shape / -math.expm1(-shape * x) if shape else 1 / x)
        low, high = (x, high) if found < mean else (low, x)
    return high + 1e-12
