"""Discrete Laplace and Gaussian noise on integer vectors, drawn exactly by OpenDP.

Floating-point noise gives away the value under it through its low bits (Mironov, 2012), so only
`simulate`, which is never private, uses it.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]

# Far enough below 2^63 that OpenDP's saturating addition is, in practice, never reached.
MAX_SCALE = 2.0**56
# From here up, the discrete Gaussian costs what the continuous one does, to four parts in 1e6.
MIN_SIGMA = 1000.0


@dataclass(frozen=True)
class LaplaceMechanism:
    """Noise z with probability ∝ exp(−|z| / scale), for vectors within an L1 `sensitivity`.

    Moving the input by `sensitivity` changes each output's log-probability by at most
    sensitivity / scale, by the triangle inequality.
    """

    scale: float
    sensitivity: int
    kind: ClassVar[Literal["laplace"]] = "laplace"
    norm: ClassVar[int] = 1
    pure: ClassVar[bool] = True  # Its cost is an epsilon, and needs no delta.

    def __post_init__(self) -> None:
        _check(self.scale, 0, self.sensitivity)

    @classmethod
    def calibrated(cls, epsilon: Fraction, sensitivity: int) -> "LaplaceMechanism":
        """The least noise that costs at most `epsilon`."""
        return cls(_round_up(sensitivity / epsilon), sensitivity)

    @cached_property
    def cost(self) -> Fraction:
        """Epsilon, exactly."""
        return self.sensitivity / Fraction(self.scale)

    def add_noise(self, values: Integers) -> Integers:
        return _draw(self.measurement(), values)

    def simulate(self, values: Integers, rng: np.random.Generator) -> Integers:
        """The same distribution from a seeded generator: not private."""
        up, down = np.floor(rng.exponential(self.scale, (2, len(values)))).astype(np.int64)
        return values + up - down

    def measurement(self) -> Any:
        return _measurement(self.norm, self.scale)


@dataclass(frozen=True)
class GaussianMechanism:
    """Noise z with probability ∝ exp(−z² / 2 scale²), for vectors within an L2 `sensitivity`.

    It is a continuous Gaussian of variance scale² − 4 followed by a randomised rounding that
    ignores the data (Peikert, 2010, Theorem 3.1), up to a factor 1 ± 1e-33 on each probability.
    So it is mu-GDP with mu² = sensitivity² / (scale² − 4).
    """

    scale: float
    sensitivity: int
    kind: ClassVar[Literal["gaussian"]] = "gaussian"
    norm: ClassVar[int] = 2
    pure: ClassVar[bool] = False

    def __post_init__(self) -> None:
        _check(self.scale, MIN_SIGMA, self.sensitivity)

    @classmethod
    def calibrated(cls, mu_squared: Fraction, sensitivity: int) -> "GaussianMechanism":
        """The least noise that costs at most `mu_squared`."""
        variance = sensitivity**2 / mu_squared + 4
        # The square root is within half an ulp, so the next float is above the true root.
        scale = math.nextafter(math.sqrt(_round_up(variance)), math.inf)
        return cls(max(scale, MIN_SIGMA), sensitivity)

    @cached_property
    def cost(self) -> Fraction:
        """mu², exactly."""
        return self.sensitivity**2 / (Fraction(self.scale) ** 2 - 4)

    def add_noise(self, values: Integers) -> Integers:
        return _draw(self.measurement(), values)

    def simulate(self, values: Integers, rng: np.random.Generator) -> Integers:
        """Nearly the same distribution from a seeded generator: not private."""
        return values + np.rint(rng.normal(0, self.scale, len(values))).astype(np.int64)

    def measurement(self) -> Any:
        return _measurement(self.norm, self.scale)


Mechanism = LaplaceMechanism | GaussianMechanism
MECHANISMS: dict[str, type[Mechanism]] = {m.kind: m for m in (LaplaceMechanism, GaussianMechanism)}


def _check(scale: float, least: float, sensitivity: int) -> None:
    # At scale 0 OpenDP returns the exact data.
    if not (scale > 0 and least <= scale <= MAX_SCALE and sensitivity >= 1):
        raise ValueError(f"no noise has scale {scale:g} and sensitivity {sensitivity}")


def _round_up(value: Fraction) -> float:
    nearest = float(min(value, Fraction(2**1000)))
    return nearest if nearest >= value else math.nextafter(nearest, math.inf)


@lru_cache(maxsize=16)  # A measurement holds no randomness: each call of it draws afresh.
def _measurement(norm: int, scale: float) -> Any:
    """OpenDP's Laplace (norm 1) or Gaussian (norm 2) noise on vectors of integers."""
    from opendp.domains import atom_domain, vector_domain
    from opendp.measurements import make_gaussian, make_laplace
    from opendp.metrics import l1_distance, l2_distance
    from opendp.mod import enable_features

    enable_features("contrib")  # Each time, since the user's own code may have disabled it.
    vectors = vector_domain(atom_domain(T="i64"))
    if norm == 1:
        return make_laplace(vectors, l1_distance(T="i64"), scale)
    return make_gaussian(vectors, l2_distance(T="f64"), scale)


def _draw(measurement: Any, values: Integers) -> Integers:
    # OpenDP takes only a writable one-dimensional array, hence the copy.
    return np.array(measurement(np.array(values, dtype=np.int64)), dtype=np.int64)
