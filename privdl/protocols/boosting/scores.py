"""A model in the making: an intercept and some look-up tables, for each output."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from privdl.core.expressions import Floats
from privdl.queries import Add, Cells, Constant, Lookup, Scalar

DECIMALS = 3  # Of a table of log-odds in a query. More would only make the query longer.


@dataclass(frozen=True)
class Effect:
    """What one column, or one pair of columns, adds to each score."""

    cells: Cells
    mass: Floats  # The fraction of the rows in each cell.
    table: Floats  # Outputs × cells.

    @property
    def centred(self) -> Floats:
        return self.table - (self.table @ self.mass)[:, None]

    @property
    def variances(self) -> Floats:
        return self.centred**2 @ self.mass


Effects = Mapping[tuple[str, ...], Effect]  # By the columns that they read.


@dataclass(frozen=True)
class Scores:
    intercept: Floats
    effects: Effects

    @property
    def variances(self) -> Floats:
        """Of each score, were the effects independent."""
        return sum((e.variances for e in self.effects.values()), np.zeros(len(self.intercept)))

    def stretched(self, offsets: Floats | float, slopes: Floats | float) -> "Scores":
        """Each score as offset + slope · score."""
        effects = {key: replace(e, table=(slopes * e.table.T).T) for key, e in self.effects.items()}
        return Scores(offsets + slopes * self.intercept, effects)

    def scalars(self, *, exact: bool = False) -> list[Scalar]:
        """The scores, in the query language."""

        def lookup(effect: Effect, output: int) -> Lookup:
            line = effect.table[output]
            return Lookup(effect.cells, (line if exact else line.round(DECIMALS)).tolist())

        return [
            Add((Constant(float(start)), *(lookup(e, i) for e in self.effects.values())))
            for i, start in enumerate(self.intercept)
        ]


def overlap(energies: Floats) -> float:
    """By how much to divide steps that are taken together, and may each explain the same thing.

    It is 1 for one step, and √k for k equal ones: between independent steps (1) and copies (k).
    """
    energies = energies + 1e-12
    return float(energies.sum() / np.linalg.norm(energies))
