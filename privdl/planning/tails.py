"""The chance that an estimated proportion misses the population's by more than a tolerance."""

import math
from collections.abc import Sequence

import numpy as np

from privdl.core.answers import Noise, deviation
from privdl.core.kinds import KINDS


def log_miss(tolerance: float, rows: float, noises: Sequence[Noise]) -> float:
    """The log of Chernoff's bound, for a count over `rows` i.i.d. rows plus `noises` of one kind.

    The count's log moment generating function is at most rows·t²/8 (Hoeffding's lemma), and that
    of Laplace noise of scale b, discrete or not, at most −log(1 − b²t²) times its shape.

    A private row count changes nothing. The rows that do and do not match are counted in one
    query, with noises y and z, and the ratio of the first count to both passes q = p ± tolerance
    only if the sampling error plus (1 − q)·y − q·z passes rows·tolerance. By convexity, that blend
    has no larger a moment generating function than y has.
    """
    gap = rows * tolerance
    if not KINDS[noises[0].kind].pure:  # Normal noise, for which the best t has a closed form.
        return math.log(2) - gap**2 / (2 * (rows / 4 + deviation(noises) ** 2))
    # Every t gives a bound. The best is below both the pole and the best t without noise.
    top = min(4 * tolerance, *(1 / noise.scale for noise in noises))
    t = top / (1 + np.exp(np.linspace(-14, 14, 1000)))
    of_noise = sum(-noise.shape * np.log1p(-((noise.scale * t) ** 2)) for noise in noises)
    exponents = rows * t**2 / 8 + of_noise - t * gap
    return math.log(2) + float(exponents.min())
