"""What a step's recorded noise costs. The mechanisms are not asked: an audit checks their word."""

from collections.abc import Callable
from dataclasses import dataclass

from privdl.core.kinds import NoiseKind
from privdl_mechanisms.discrete import MIN_SIGMA

Ratio = tuple[int, int]  # Exact, and quicker than a Fraction. It is 1/0 for an unbounded cost.


@dataclass(frozen=True)
class RecordedNoise:
    """One kind of noise, as a ledger's steps name it."""

    charged_as: NoiseKind
    formula: Callable[[float, int], Ratio]
    # Under shared noise, a site's own variance is at least 1 / (this · parts) of the whole.
    own_divisor: int

    def cost(self, scale: float, sensitivity: int) -> Ratio:
        """A step's epsilon or mu². It is unbounded for noise that no site may draw."""
        return self.formula(scale, sensitivity) if sensitivity >= 1 and scale > 0 else (1, 0)


def _epsilon(scale: float, sensitivity: int) -> Ratio:
    """sensitivity / scale."""
    top, bottom = scale.as_integer_ratio()
    return sensitivity * bottom, top


def _mu_squared(scale: float, sensitivity: int) -> Ratio:
    """sensitivity² / (scale² − 4)."""
    if scale < MIN_SIGMA:
        return 1, 0
    top, bottom = scale.as_integer_ratio()
    return (sensitivity * bottom) ** 2, top**2 - 4 * bottom**2


RECORDED = {
    "laplace": RecordedNoise("laplace", _epsilon, 4),
    "gaussian": RecordedNoise("gaussian", _mu_squared, 1),
    "local": RecordedNoise("laplace", _epsilon, 1),
}
