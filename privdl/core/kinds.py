"""What differs between Laplace and Gaussian noise, for code that must not reach a sampler."""

import math
from fractions import Fraction
from typing import Literal

NoiseKind = Literal["laplace", "gaussian"]


class _Laplace:
    norm = 1  # In which rows are clipped.
    pure = True  # Steps divide an epsilon, and need no delta.
    normal = False
    least_cost = Fraction(1, 10**6)  # Of a step that a site will take.

    def variance(self, scale: float, unit: float) -> float:
        """Of the noise on multiples of `unit`; with unit 0, of the continuous kind."""
        step = unit / scale
        return 2 * math.exp(-step) * (unit / math.expm1(-step) if step else scale) ** 2


class _Gaussian:
    norm = 2
    pure = False  # Steps divide a mu².
    normal = True
    least_cost = Fraction(1, 10**12)

    def variance(self, scale: float, unit: float) -> float:
        return scale**2


KINDS: dict[NoiseKind, _Laplace | _Gaussian] = {"laplace": _Laplace(), "gaussian": _Gaussian()}
