"""Releases sorted by how their loss is computed, with equal ones merged."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from privdl.accounting.grids import DominatingPair
from privdl.accounting.losses import (
    Array,
    GaussianLoss,
    LaplaceLoss,
    LossDistribution,
    LossTerm,
    MomentBound,
)
from privdl.accounting.moments import bounded_range, zcdp_bound
from privdl.errors import InputError

MAX_GRIDDED = 1000


@dataclass
class Composition:
    """A schedule's losses: no better than the truth if `upper`, else no worse."""

    upper: bool
    # Counts by (epsilon, step); see `LaplaceLoss`.
    laplace: dict[tuple[float, float], int] = field(default_factory=dict)
    gridded: dict[DominatingPair, int] = field(default_factory=dict)  # Counts by pair.
    bounded_range: dict[float, int] = field(default_factory=dict)  # Counts by epsilon.
    mu_squared: list[float] = field(default_factory=list)
    rho: list[float] = field(default_factory=list)
    curves: list[MomentBound] = field(default_factory=list)
    log_survival: list[float] = field(default_factory=list)  # log(1 − delta) of each failure.

    def add_laplace(self, epsilon: float, step: float, count: int) -> None:
        self.laplace[epsilon, step] = self.laplace.get((epsilon, step), 0) + count

    def add_pair(self, pair: DominatingPair, count: int) -> None:
        self.gridded[pair] = self.gridded.get(pair, 0) + count

    @property
    def failure(self) -> float:
        """The chance that a release uses its own delta, rounded to this composition's side."""
        if not self.log_survival:
            return 0.0
        chance = -math.expm1(math.fsum(self.log_survival))
        return min(1.0, chance * (1 + (1e-14 if self.upper else -1e-14)))

    def alternatives(self) -> list["Composition"]:
        """Ways to bound the same schedule. Each holds, so the least may be taken.

        A bounded-range release is also pure. That costs more, but keeps the list invertible.
        """
        if not self.bounded_range:
            return [self]
        as_pure = replace(self, laplace=dict(self.laplace), bounded_range={})
        for epsilon, count in self.bounded_range.items():
            as_pure.add_laplace(epsilon, epsilon, count)
        return [self, as_pure]

    def losses(self, tail: float) -> list[LossDistribution]:
        """The loss, given no failure, in each direction that differs: row removed, row added.

        Grids leave out tails of total mass `tail` at most, which an upper bound must add to delta.
        """
        shared, bounds = self._closed_forms()
        if not self.gridded:
            return [LossDistribution(shared, bounds)]
        if len(self.gridded) > MAX_GRIDDED:
            raise InputError(
                f"There are {len(self.gridded):,} different subsampled or small discrete Gaussian "
                f"releases, and the limit is {MAX_GRIDDED:,}. Round scales down and sampling "
                "rates up to fewer digits, so that releases repeat."
            )
        each = tail / sum(self.gridded.values())
        grids = [pair.losses(count, each, self.upper) for pair, count in self.gridded.items()]
        return [
            LossDistribution([*shared, *(grid[way % len(grid)] for grid in grids)], bounds)
            for way in range(max(map(len, grids)))
        ]

    def log_moments(self, tilts: Array) -> Array:
        """A bound on log M in both directions, given no failure, with no tail left out."""
        total = LossDistribution(*self._closed_forms()).moments(tilts)
        return sum((n * pair.log_moments(tilts) for pair, n in self.gridded.items()), total)

    def _closed_forms(self) -> tuple[list[LossTerm], list[MomentBound]]:
        terms: list[LossTerm] = []
        for discrete in (False, True):
            rows = [(*key, n) for key, n in self.laplace.items() if bool(key[1]) == discrete]
            if rows:
                terms.append(LaplaceLoss(*np.array(rows, dtype=float).T.copy()))
        if mu_squared := math.fsum(self.mu_squared):
            terms.append(GaussianLoss(mu_squared))
        bounds = list(self.curves)
        if rho := math.fsum(self.rho):
            bounds.append(zcdp_bound(rho, 0.0))
        if self.bounded_range:
            bounds.append(bounded_range(*np.array(list(self.bounded_range.items())).T))
        return terms, bounds
