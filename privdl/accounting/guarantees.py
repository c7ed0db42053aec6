"""Releases that are described by the guarantee that they meet."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import ClassVar

import numpy as np

from privdl.accounting.composition import Composition
from privdl.accounting.mixtures import FinitePair
from privdl.accounting.moments import tabulated, zcdp_bound
from privdl.accounting.releases import (
    MAX_EPSILON,
    SMALLEST,
    UPWARD,
    Release,
    written,
)
from privdl.errors import InputError

MAX_OWN_DELTA = 0.999999


@dataclass(frozen=True)
class Pure(Release):
    """Any epsilon-DP mechanism. Randomized response is the worst of them.

    Parameters
    ----------
    epsilon : float
        Of one run.
    count : int
        The number of runs.

    Examples
    --------
    >>> from privdl.accounting import Pure
    >>> from privdl import accounting
    >>> accounting.epsilon([Pure(0.05, count=20)], delta=0)
    1.0
    """

    mechanism: ClassVar[str] = "pure"
    epsilon: float

    def __post_init__(self) -> None:
        super().__post_init__()
        self._number("epsilon", 0, MAX_EPSILON)

    def add_to(self, composition: Composition) -> None:
        if self.epsilon:
            epsilon = max(self.epsilon, SMALLEST)
            composition.add_laplace(epsilon, epsilon, self.count)

    def epsilon_delta(self) -> tuple[Decimal, Decimal]:
        return UPWARD.multiply(self.count, written(self.epsilon)), Decimal(0)

    def zcdp_rho(self) -> float:
        return self.epsilon**2 / 2

    def for_group(self, rows: int) -> Release:
        return replace(self, epsilon=float(written(self.epsilon) * rows))


@dataclass(frozen=True)
class Approximate(Pure):
    """Any (epsilon, delta)-DP mechanism: at worst pure, but for a chance delta of telling all.

    Parameters
    ----------
    epsilon, delta : float
        Of one run.
    count : int
        The number of runs.

    Examples
    --------
    >>> from privdl.accounting import Approximate
    >>> from privdl import accounting
    >>> accounting.epsilon([Approximate(1, 1e-6)], delta=1e-6)
    1.0
    """

    mechanism: ClassVar[str] = "approximate"
    delta: float

    def __post_init__(self) -> None:
        super().__post_init__()
        self._number("delta", 0, MAX_OWN_DELTA)

    def add_to(self, composition: Composition) -> None:
        super().add_to(composition)
        composition.log_survival.append(self.count * math.log1p(-self.delta))

    def epsilon_delta(self) -> tuple[Decimal, Decimal]:
        return super().epsilon_delta()[0], UPWARD.multiply(self.count, written(self.delta))

    def for_group(self, rows: int) -> Release:
        # Each further row multiplies the delta so far by exp(epsilon), and adds its own.
        epsilon = float(written(self.epsilon) * rows)
        if self.delta and epsilon > 700:
            return NonPrivate(count=self.count)
        terms = math.expm1(epsilon) / math.expm1(self.epsilon) if epsilon and self.delta else rows
        if (delta := self.delta * terms * (1 + 1e-12)) > MAX_OWN_DELTA:
            return NonPrivate(count=self.count)
        return replace(self, epsilon=epsilon, delta=delta)


@dataclass(frozen=True)
class ZCDP(Release):
    """Any rho-zCDP mechanism. The Gaussian is one of them, but not the worst.

    Parameters
    ----------
    rho : float
        Of one run.
    xi : float
        For (xi, rho)-zCDP: what the Rényi divergence of every order has besides.
    count : int
        The number of runs.

    Examples
    --------
    >>> from privdl.accounting import ZCDP
    >>> from privdl import accounting
    >>> round(accounting.epsilon([ZCDP(2.56)], delta=1e-10), 1)
    17.2
    """

    mechanism: ClassVar[str] = "zcdp"
    rho: float
    xi: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._number("rho", 0, MAX_EPSILON)
        self._number("xi", 0, MAX_EPSILON)

    def add_to(self, composition: Composition) -> None:
        if composition.upper and self.xi:
            composition.curves.append(zcdp_bound(self.count * self.rho, self.count * self.xi))
        elif composition.upper:
            composition.rho.append(self.count * self.rho)
        else:
            composition.mu_squared.append(2 * self.count * self.rho)

    def zcdp_rho(self) -> float:
        return self.rho + self.xi

    def for_group(self, rows: int) -> Release:
        return super().for_group(rows) if self.xi else replace(self, rho=self.rho * rows**2)


@dataclass(frozen=True)
class GDP(Release):
    """Any mechanism that meets mu-Gaussian differential privacy.

    Parameters
    ----------
    mu : float
        The sensitivity over the standard deviation of the Gaussian noise that is as private.
    count : int
        The number of runs.

    Examples
    --------
    >>> from privdl.accounting import GDP
    >>> from privdl import accounting
    >>> round(accounting.epsilon([GDP(0.5)], delta=1e-6), 2)
    2.25
    """

    mechanism: ClassVar[str] = "gdp"
    mu: float

    def __post_init__(self) -> None:
        super().__post_init__()
        self._number("mu", 0, MAX_EPSILON)

    def add_to(self, composition: Composition) -> None:
        composition.mu_squared.append(self.count * self.mu**2)

    def zcdp_rho(self) -> float:
        return self.mu**2 / 2

    def for_group(self, rows: int) -> "GDP":
        return replace(self, mu=self.mu * rows)


@dataclass(frozen=True)
class Renyi(Release):
    """Any mechanism that meets Rényi differential privacy at some orders.

    Parameters
    ----------
    orders, epsilons : sequence of float
        Orders above 1, and the bound on the Rényi divergence at each, which may be infinite.
    count : int
        The number of runs.

    Examples
    --------
    >>> from privdl.accounting import Renyi
    >>> from privdl import accounting
    >>> round(accounting.epsilon([Renyi([2, 32], [0.01, 0.16])], delta=1e-6), 2)
    0.46
    """

    mechanism: ClassVar[str] = "renyi"
    orders: Sequence[float]
    epsilons: Sequence[float]

    def __post_init__(self) -> None:
        super().__post_init__()
        self._numbers("orders", 1 + 1e-9, 1e12)
        self._numbers("epsilons", 0, math.inf)
        if len(self.orders) != len(self.epsilons):
            raise InputError("a renyi release needs one of its epsilons for each of its orders.")

    def add_to(self, composition: Composition) -> None:
        if composition.upper and self.zcdp_rho():
            orders, epsilons = np.array(sorted(zip(self.orders, self.epsilons, strict=True))).T
            composition.curves.append(tabulated(orders - 1, self.count * (orders - 1) * epsilons))

    def zcdp_rho(self) -> float:
        return math.inf if min(self.epsilons) else 0.0  # A divergence of 0 means P = Q.


@dataclass(frozen=True)
class Exponential(Pure):
    """The exponential mechanism, or any other whose loss lies in a range of length epsilon.

    Many runs cost about half as much as pure ones. Noisy max with Gumbel noise is this mechanism.
    With Laplace or exponential noise, or permute-and-flip, it is not: list those as `Pure`.

    Parameters
    ----------
    epsilon : float
        Of one draw, whose chances go as exp(epsilon · score / (2 · sensitivity)).
    count : int
        The number of runs.

    Examples
    --------
    >>> from privdl.accounting import Exponential
    >>> from privdl import accounting
    >>> round(accounting.epsilon([Exponential(0.1, count=100)], delta=1e-6), 2)
    2.4
    """

    mechanism: ClassVar[str] = "exponential"

    def add_to(self, composition: Composition) -> None:
        if not self.epsilon:
            return
        epsilon, counts = max(self.epsilon, SMALLEST), composition.bounded_range
        if composition.upper:
            counts[epsilon] = counts.get(epsilon, 0) + self.count
        else:  # Two outputs whose scores move in opposite directions.
            composition.add_laplace(epsilon / 2, epsilon / 2, self.count)

    def zcdp_rho(self) -> float:
        return self.epsilon**2 / 8


@dataclass(frozen=True)
class KaryRandomizedResponse(Pure):
    """One of several answers, where the true one is exp(epsilon) times as likely as each other.

    Parameters
    ----------
    epsilon : float
        Of one run, when one true answer is replaced by another.
    categories : int
        The number of answers.
    count : int
        The number of runs.
    zero_out : bool
        The neighbour gives a uniformly random answer, and not another true one.

    Examples
    --------
    >>> from privdl.accounting import KaryRandomizedResponse
    >>> from privdl import accounting
    >>> round(accounting.epsilon([KaryRandomizedResponse(1, 50, count=100)], 1e-6), 1)
    17.0
    """

    mechanism: ClassVar[str] = "randomized_response"
    categories: int
    zero_out: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._number("epsilon", 0, 700)
        self._whole("categories", 2, 1e30)

    def add_to(self, composition: Composition) -> None:
        if self.epsilon:
            composition.add_pair(self._pair(), self.count)

    def epsilon_delta(self) -> tuple[Decimal, Decimal]:
        if not (self.zero_out and self.epsilon):
            return super().epsilon_delta()
        pair = self._pair()
        largest = max(abs(p - q) for p, q in zip(pair.log_p, pair.log_q, strict=True))
        return written(self.count * (largest * (1 + 1e-13) + 1e-13)), Decimal(0)

    def for_group(self, rows: int) -> Release:
        return Pure(self.epsilon, count=self.count).for_group(rows)

    def _pair(self) -> FinitePair:
        """The outputs are the true answer, the neighbour's if it has one, and all the others."""
        k = self.categories
        false = -float(np.logaddexp(self.epsilon, math.log(k - 1)))
        true = false + self.epsilon
        if self.zero_out:
            return FinitePair((true, false + math.log(k - 1)), (-math.log(k), math.log1p(-1 / k)))
        others = (false + math.log(k - 2),) if k > 2 else ()
        return FinitePair((true, false, *others), (false, true, *others))


@dataclass(frozen=True)
class NonPrivate(Release):
    """A release with no noise, or no guarantee. No epsilon covers it.

    Parameters
    ----------
    count : int
        The number of runs.

    Examples
    --------
    >>> from privdl.accounting import NonPrivate
    >>> from privdl import accounting
    >>> accounting.epsilon([NonPrivate()], delta=1e-6)
    inf
    """

    mechanism: ClassVar[str] = "non_private"

    def add_to(self, composition: Composition) -> None:
        composition.log_survival.append(-math.inf)

    def zcdp_rho(self) -> float:
        return math.inf

    def for_group(self, rows: int) -> "NonPrivate":
        return self
