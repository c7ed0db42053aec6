"""One site's share of the noise on a total. Any `parts` shares add up to the full noise.

Each share also carries noise that protects its site alone, `own`, whose cost is the guarantee that
is left if the other sites collude or the masks are broken.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from privdl_mechanisms.discrete import GaussianMechanism, Integers, LaplaceMechanism, Mechanism
from privdl_mechanisms.entropy import Entropy

# The noise of 256 sites then stays far below 2^63, where a masked total would wrap round.
MAX_SHARED_SCALE = 2.0**50


@dataclass(frozen=True)
class LaplaceShare:
    """The difference of two Pólya variables of shape 1 / `parts`, plus noise of the site's own.

    Discrete Laplace noise is the difference of two geometric variables. A geometric variable is
    Pólya (negative binomial) of shape 1, and shapes add, so `parts` shares make `full` exactly.
    """

    full: LaplaceMechanism
    parts: int

    @cached_property
    def own(self) -> LaplaceMechanism:
        """Noise that costs 2·√parts times as much as `full`, and adds a quarter to the variance.

        Without it a site's answer would often be exact: most Pólya shares are 0.
        """
        # The root is rounded down, so the cost never passes the stated multiple.
        factor = 2 * Fraction(math.isqrt(self.parts << 120), 1 << 60)
        return LaplaceMechanism.calibrated(self.full.cost * factor, self.full.sensitivity)

    @property
    def terms(self) -> list[tuple[float, float]]:
        """The scale and shape of each independent part of the share."""
        return [(self.full.scale, 1 / self.parts), (self.own.scale, 1.0)]

    def add_noise(self, values: Integers) -> Integers:
        up, down = self.polya(2 * len(values)).reshape(2, -1)
        return self.own.add_noise(values) + up - down

    def polya(self, size: int) -> Integers:
        laplace = self.full.add_noise(np.zeros(size, np.int64))
        # Folding z < 0 onto −z − 1 leaves P(g) ∝ exp(−g / scale): a geometric variable.
        return thinned(np.where(laplace < 0, ~laplace, laplace), self.parts, Entropy())

    def simulate(self, values: Integers, rng: np.random.Generator) -> Integers:
        """The same distribution from a seeded generator: not private."""
        stops = -math.expm1(-1 / self.full.scale)
        up, down = rng.negative_binomial(1 / self.parts, stops, (2, len(values)))
        return self.own.simulate(values, rng) + up - down


@dataclass(frozen=True)
class GaussianShare:
    """Discrete Gaussian noise with at least 1 / `parts` of the variance of `full`.

    At scales of 1000 and more, a sum of discrete Gaussians is one with the summed variance, to a
    factor 1 ± 1e-1000 on each probability. (By Poisson summation, convolving variances a and b errs
    by about 2·exp(−2π²ab / (a + b)). Kairouz, Liu and Steinke, 2021, use the same fact.)
    """

    full: GaussianMechanism
    parts: int

    @cached_property
    def own(self) -> GaussianMechanism:
        """The share itself. Its variance is at least (full.scale² − 4) / parts + 4."""
        return GaussianMechanism.calibrated(self.full.cost * self.parts, self.full.sensitivity)

    @property
    def terms(self) -> list[tuple[float, float]]:
        """The scale and shape of each independent part of the share."""
        return [(self.own.scale, 1.0)]

    def add_noise(self, values: Integers) -> Integers:
        return self.own.add_noise(values)

    def simulate(self, values: Integers, rng: np.random.Generator) -> Integers:
        """Nearly the same distribution from a seeded generator: not private."""
        return self.own.simulate(values, rng)


NoiseShare = LaplaceShare | GaussianShare


def share_of(full: Mechanism, parts: int) -> NoiseShare:
    """One of `parts` shares of the noise `full`."""
    if parts < 2 or full.scale > MAX_SHARED_SCALE:
        raise ValueError(f"noise of scale {full.scale:g} cannot be shared in {parts} parts")
    if isinstance(full, LaplaceMechanism):
        return LaplaceShare(full, parts)
    return GaussianShare(full, parts)


def thinned(totals: Integers, parts: int, entropy: Entropy) -> Integers:
    """For each total g, a beta-binomial draw with parameters g, 1 / parts and 1 − 1 / parts.

    That is the distribution of one of `parts` equal Pólya variables, given that they add up to g.
    It is also a Pólya urn whose weights add up to 1, which is the same as keeping each cycle of a
    random permutation of g things with chance 1 / parts. The cycle through any one thing has a
    uniform length, so about ln g rounds take off all the cycles.
    """
    owners, left, kept = np.arange(len(totals)), totals, np.zeros_like(totals)
    while len(owners := owners[left > 0]):
        before = left[left > 0]
        left = entropy.below_each(before)
        kept[owners] += (before - left) * (entropy.below(parts, len(owners)) == 0)
    return kept
