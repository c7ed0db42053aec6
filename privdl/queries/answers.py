"""Noisy totals, and the public law of their noise."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from privdl.accounting.budget import NoiseKind
from privdl.errors import InputError
from privdl.queries.expressions import Floats


@dataclass(frozen=True)
class Noise:
    """The noise that one site adds to each number, on multiples of `unit`. Scale 0 is none."""

    kind: NoiseKind
    scale: float
    unit: float = 0.0

    @property
    def variance(self) -> float:
        if self.kind == "gaussian" or self.scale == 0:
            return self.scale**2
        step = self.unit / self.scale
        return 2 * math.exp(-step) * (self.unit / math.expm1(-step) if step else self.scale) ** 2

    def times(self, factor: float) -> "Noise":
        return replace(self, scale=self.scale * abs(factor), unit=self.unit * abs(factor))


@dataclass(frozen=True)
class Answer:
    """Estimated totals. Each carries an independent draw of every one of `noises`."""

    values: Floats
    noises: tuple[Noise, ...]
    widths: tuple[int, ...]

    @property
    def sd(self) -> float:
        return deviation(self.noises)

    def parts(self) -> list[Floats]:
        """The values of each partition, or of each feature for each weight."""
        return np.split(self.values, np.cumsum(self.widths)[:-1])


def deviation(noises: Sequence[Noise]) -> float:
    """The standard deviation of a sum of independent noises."""
    return math.sqrt(sum(noise.variance for noise in noises))


def margin(noises: Sequence[Noise], confidence: float) -> float:
    """The least m such that a sum of independent noises is within ±m with chance `confidence`."""
    if not 0 < confidence <= 1 - 1e-9:
        raise InputError(f"confidence must be between 0 and 1, as in 0.95, not {confidence}.")
    sd = deviation(noises)
    laplaces = Counter(noise for noise in noises if noise.kind == "laplace" and noise.variance)
    if not laplaces:
        return NormalDist().inv_cdf((1 + confidence) / 2) * sd
    # Multiply characteristic functions on the noises' own lattice or, if that is fine, on a grid.
    units = {noise.unit for noise in noises if noise.variance}
    step = max(sd / 256, units.pop() if len(units) == 1 else 0)
    angles = np.linspace(0, math.pi, 2**13 + 1)
    gaussian = sum(noise.variance for noise in noises if noise.kind == "gaussian")
    transform = np.exp(-gaussian / step**2 * angles**2 / 2)
    for noise, count in laplaces.items():
        transform *= (1 + noise.variance / step**2 * (1 - np.cos(angles))) ** -count
    masses = np.fft.irfft(transform)[: 2**13]
    within = 2 * np.cumsum(masses) - masses[0]
    coarse = step != next(iter(laplaces)).unit
    return float((np.argmax(within >= confidence) + coarse / 2) * step)
