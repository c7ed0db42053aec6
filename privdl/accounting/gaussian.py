"""The exact (epsilon, delta) curve of one Gaussian release with mu = sensitivity / sigma."""

import math
from functools import lru_cache


def gaussian_delta(mu: float, epsilon: float) -> float:
    """An upper bound on Φ(mu/2 − eps/mu) − exp(eps)·Φ(−mu/2 − eps/mu) (Balle and Wang, 2018)."""
    from scipy.special import erfcx, ndtr

    near, far = mu / 2 - epsilon / mu, mu / 2 + epsilon / mu
    first = float(ndtr(near))
    # exp(eps − far²/2) = exp(−near²/2), so the second term never overflows.
    second = math.exp(-near * near / 2) * float(erfcx(far / math.sqrt(2))) / 2
    # `near` is off by a few ulps of `far`, which moves either term by that times |near| + 1.
    rounding = 2e-15 * (1 + far) * (1 + abs(near)) * first
    return min(1.0, first - second + rounding)


@lru_cache(maxsize=1024)
def largest_mu(epsilon: float, delta: float) -> float:
    """The largest mu, to one part in 1e12, whose Gaussian meets (epsilon, delta)."""
    low, high = 1e-300, 100 + 2 * math.sqrt(epsilon)
    while high > low * (1 + 1e-12):
        middle = math.sqrt(low) * math.sqrt(high)
        if gaussian_delta(middle, epsilon) <= delta:
            low = middle
        else:
            high = middle
    return low
