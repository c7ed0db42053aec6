"""How far the noise on an answer can reach."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from statistics import NormalDist

import numpy as np

from privdl.core.answers import Noise, deviation
from privdl.core.expressions import Floats
from privdl.errors import InputError


def margin(noises: Sequence[Noise], confidence: float) -> float:
    """The least m such that a sum of independent noises is within ±m with chance `confidence`."""
    if not 0 < confidence <= 1 - 1e-9:
        raise InputError(f"confidence must be between 0 and 1, as in 0.95, not {confidence}.")
    if _is_normal(noises):
        return NormalDist().inv_cdf((1 + confidence) / 2) * deviation(noises)
    sizes, within = _distribution(tuple(noises))
    return float(sizes[np.argmax(within >= confidence)])


def reach(noises: Sequence[Noise], confidence: float) -> float:
    """How many sds cover a weighted sum of several draws of this noise.

    Such a sum is between one draw and a normal, so this is the larger of their two multiples.
    """
    normal = margin([Noise("gaussian", 1.0)], confidence)
    smooth = [replace(noise, unit=0.0) for noise in noises]
    return (
        normal
        if _is_normal(noises)
        else max(normal, margin(smooth, confidence) / deviation(smooth))
    )


def chance_beyond(noises: Sequence[Noise], sds: float) -> float:
    """The chance that a sum of independent noises is more than so many sds from 0."""
    normal = math.erfc(sds / math.sqrt(2))
    if _is_normal(noises):
        return normal
    sizes, within = _distribution(tuple(noises))
    return max(1 - float(np.interp(sds * deviation(noises), sizes, within)), normal, 1e-12)


def _is_normal(noises: Sequence[Noise]) -> bool:
    return all(noise.is_normal for noise in noises)


@lru_cache(32)
def _distribution(noises: tuple[Noise, ...]) -> tuple[Floats, Floats]:
    """Sizes, and the chance that the sum is within each."""
    sd = deviation(noises)
    laplaces = Counter(noise for noise in noises if not noise.is_normal)
    # Multiply characteristic functions on the noises' own lattice or, if that is fine, on a grid.
    units = {noise.unit for noise in noises if noise.variance}
    step = max(sd / 256, units.pop() if len(units) == 1 else 0)
    angles = np.linspace(0, math.pi, 2**13 + 1)
    gaussian = sum(noise.variance for noise in noises if noise.is_normal)
    transform = np.exp(-gaussian / step**2 * angles**2 / 2)
    for noise, count in laplaces.items():
        one_draw = 1 + noise.variance / noise.shape / step**2 * (1 - np.cos(angles))
        transform *= one_draw ** -(count * noise.shape)
    masses = np.fft.irfft(transform)[: 2**13]
    within = 2 * np.cumsum(masses) - masses[0]
    coarse = step != next(iter(laplaces)).unit
    return (np.arange(len(within)) + coarse / 2) * step, within
