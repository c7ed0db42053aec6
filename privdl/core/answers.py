"""Noisy totals, and the public distribution of their noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from privdl.core.budget import NoiseKind
from privdl.core.expressions import Floats
from privdl.core.kinds import KINDS


@dataclass(frozen=True)
class Noise:
    """The noise that one site adds to each number, on multiples of `unit`. Scale 0 is none.

    It is the sum of `shape` independent draws. Shared noise comes in fractions of a draw.
    """

    kind: NoiseKind
    scale: float
    unit: float = 0.0
    shape: float = 1.0

    @property
    def variance(self) -> float:
        return self.scale and self.shape * KINDS[self.kind].variance(self.scale, self.unit)

    @property
    def is_normal(self) -> bool:
        """Whether its distribution is Gaussian. No noise at all counts as such."""
        return KINDS[self.kind].normal or not self.variance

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
