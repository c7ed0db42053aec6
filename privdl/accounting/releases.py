"""What every kind of release shares. Each is a frozen value that states its own privacy loss."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import MISSING, dataclass, fields
from decimal import ROUND_CEILING, Context, Decimal
from functools import cache
from numbers import Real
from typing import Any, ClassVar, Literal

from privdl.accounting.composition import Composition
from privdl.errors import InputError

Relation = Literal["add_remove", "replace"]

MAX_COUNT = 10**12
SMALLEST, LARGEST = 1e-30, 1e30
MAX_EPSILON = 1e12  # Of one release; for Gaussian noise, of sensitivity / scale.
UPWARD = Context(prec=40, rounding=ROUND_CEILING)


def checked(name: str, value: Any, least: float, most: float) -> float:
    """`value` as a float, if it is a number from `least` to `most`."""
    is_number = type(value) in (float, int) or (type(value) is not bool and isinstance(value, Real))
    if not (is_number and least <= value <= most):
        raise InputError(f"{name} must be a number from {least:g} to {most:g}, not {value!r:.40}.")
    return float(value)


def checked_whole(name: str, value: Any, least: int, most: float = MAX_COUNT) -> int:
    """`value` as an int, if it is a whole number from `least` to `most`."""
    if not checked(name, value, least, most).is_integer():
        raise InputError(f"{name} must be a whole number here, not {value!r}.")
    return int(value)


def written(number: float) -> Decimal:
    """The decimal that `number` was written as, so that twenty times 0.05 is 1."""
    return Decimal(repr(number))


@dataclass(frozen=True, kw_only=True)
class Release(ABC):
    """`count` independent runs of one mechanism: the base of every kind of release.

    Ledgers store declared releases by their class's name and their fields, so those names stay.

    Examples
    --------
    >>> from privdl.accounting import Release
    >>> from privdl.accounting import Laplace
    >>> isinstance(Laplace(scale=10, sensitivity=1, count=3), Release)
    True
    """

    mechanism: ClassVar[str]
    count: int = 1

    def __post_init__(self) -> None:
        self._whole("count", 0, MAX_COUNT)

    @abstractmethod
    def add_to(self, composition: Composition) -> None:
        """Enter the loss of all `count` runs."""

    def epsilon_delta(self) -> tuple[Decimal, Decimal] | None:
        """The (epsilon, delta) of all runs added up, or None if the kind has no one such pair."""
        return None

    @abstractmethod
    def zcdp_rho(self) -> float:
        """A rho for which one run is zCDP, outside its own delta. Infinite if there is none."""

    def for_group(self, rows: int) -> "Release":
        """The same release, as it bears on somebody who has up to `rows` rows (group privacy)."""
        raise InputError(
            f"a {self.mechanism} release cannot be converted to several rows a person. State it "
            "for the person."
        )

    @property
    def sampled(self) -> bool:
        """Whether the price takes credit for a random sample."""
        return False

    @property
    def assumption(self) -> str | None:
        """What the price relies on that a reader of the result should check."""
        return None

    def _number(self, name: str, least: float, most: float) -> None:
        object.__setattr__(self, name, checked(name, getattr(self, name), least, most))

    def _numbers(self, name: str, least: float, most: float) -> None:
        values = getattr(self, name)
        listed = list(values) if isinstance(values, Iterable) else [values]
        if not listed:
            raise InputError(f"{name} must hold at least one number.")
        object.__setattr__(self, name, tuple(checked(name, each, least, most) for each in listed))

    def _whole(self, name: str, least: int, most: float) -> None:
        object.__setattr__(self, name, checked_whole(name, getattr(self, name), least, most))


@cache
def field_names(kind: type[Release]) -> tuple[frozenset[str], frozenset[str]]:
    """The fields that `kind` needs, and all that it takes."""
    needed = frozenset(field.name for field in fields(kind) if field.default is MISSING)
    return needed, frozenset(field.name for field in fields(kind))


def compose(releases: Iterable[Release], upper: bool = True) -> Composition:
    """The losses of `releases`: no better than the truth if `upper`, else no worse."""
    composition = Composition(upper)
    for release in releases:
        if release.count:
            release.add_to(composition)
    return composition


def plain_sum(releases: Iterable[Release]) -> tuple[float, float]:
    """Epsilons and deltas added, rounding up. Epsilon is infinite if a release has none."""
    epsilon = delta = Decimal(0)
    for release in releases:
        if release.count:
            own = release.epsilon_delta() or (Decimal("Infinity" if release.zcdp_rho() else 0), 0)
            epsilon, delta = UPWARD.add(epsilon, own[0]), UPWARD.add(delta, own[1])
    return float_above(epsilon), float_above(delta)


def float_above(number: Decimal) -> float:
    """The least float that is written as `number` or more."""
    nearest = float(number)
    return nearest if written(nearest) >= number else math.nextafter(nearest, math.inf)
