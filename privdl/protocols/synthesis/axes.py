"""The cells into which a synthetic column is cut, and the values that each cell stands for."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from privdl.core.expressions import Floats
from privdl.core.schema import Strict
from privdl.queries import Bins, Categories, Cells, Column, Lookup

Codes = NDArray[np.intp]


class NumberAxis(Strict):
    """Cells from each edge up to the next. One that ends at the very next float is a spike."""

    column: str
    edges: tuple[float, ...]
    whole: bool
    missing: bool = True  # Whether a last cell holds missing values.

    @property
    def present(self) -> int:
        """The number of cells, without that for missing values."""
        return len(self.edges) - 1

    def cells(self, groups: Codes) -> Cells:
        """The partition into `groups` of neighbouring cells, and then missing."""
        cuts = np.array(self.edges[1:-1])[np.diff(groups) > 0]
        return Bins(Column(self.column), tuple(cuts.tolist()))

    def merged(self, mass: Floats, most: int, cuts: tuple[float, ...] = ()) -> Codes:
        """Each cell's group, once the lightest neighbours are merged. No group spans a cut."""
        starts = list(range(self.present))
        fixed = {i for i in starts if self.edges[i] in cuts}
        while len(starts) > most and set(starts[1:]) - fixed:
            totals = np.add.reduceat(mass, starts)
            joint = np.where([s in fixed for s in starts[1:]], np.inf, totals[1:] + totals[:-1])
            del starts[int(joint.argmin()) + 1]
        return np.searchsorted(starts, np.arange(self.present), "right") - 1

    def smoother(self, mass: Floats) -> Floats | None:
        """A kernel over the cells, so that a component prefers neighbouring values together."""
        place = 0.7 * (mass.cumsum() - mass / 2) / max(mass.sum(), 1e-12)
        place += 0.3 * np.linspace(0, 1, self.present)
        kernel = np.exp(-(((place[:, None] - place) / 0.15) ** 2) / 2)
        return 0.3 * np.eye(self.present) + 0.7 * kernel / kernel.sum(axis=1, keepdims=True)

    def roughness(self) -> Floats:
        """Lines that give 0 on smooth counts: third differences of the inner cells' densities.

        The end cells and any that were split are left alone, since rows pile up there.
        """
        widths = np.diff(self.edges)
        usual = abs(widths - (median := np.median(widths))) <= median / 2
        usual[[0, -1]] = False
        scales = np.divide(median, widths, np.zeros(self.present), where=usual)
        lines = np.diff(scales[:, None] * np.eye(self.present, size(self)), 3, axis=0)
        return lines[np.count_nonzero(lines, axis=1) == 4]

    def values(self, codes: Codes, rng: np.random.Generator) -> NDArray[Any]:
        """A value spread evenly over each row's cell."""
        starts = np.array([*self.edges[:-1], np.nan])
        ends = np.nextafter([*self.edges[1:], np.nan], -np.inf)
        low, high = starts[codes], ends[codes]
        values = np.minimum(low + (high - low) * rng.random(len(codes)), high)
        return np.floor(values) if self.whole else values


class CategoryAxis(Strict):
    """A cell for each common category. The rare ones share the last, by their `weights`."""

    column: str
    cell_of: tuple[int, ...]
    weights: tuple[float, ...]
    missing: bool = True

    @classmethod
    def of(cls, column: str, mass: Floats, most: int) -> Self:
        cells = _keep_heaviest(mass, most)
        return cls(column=column, cell_of=cells.tolist(), weights=(mass + 1e-12).tolist())

    @property
    def present(self) -> int:
        return max(self.cell_of) + 1

    def cells(self, groups: Codes) -> Cells:
        of_category = groups[list(self.cell_of)]
        if np.array_equal(of_category, np.arange(len(of_category))):
            return Categories(self.column)
        group = Lookup(Categories(self.column), (*map(float, of_category), None))
        return Bins(group, tuple(map(float, range(1, groups.max() + 1))))

    def merged(self, mass: Floats, most: int, cuts: tuple[float, ...] = ()) -> Codes:
        return _keep_heaviest(mass, most)

    def smoother(self, mass: Floats) -> Floats | None:
        return None

    def roughness(self) -> Floats:
        """Lines that give 0 on equal counts."""
        cells = np.eye(self.present, size(self))
        return cells - cells.mean(axis=0)

    def values(self, codes: Codes, rng: np.random.Generator) -> NDArray[Any]:
        """Each row's category, as its position. One past the last is missing."""
        cell_of, weights = np.array([*self.cell_of, self.present]), np.array([*self.weights, 1.0])
        order = np.argsort(cell_of, kind="stable")
        ends = np.cumsum((weights / np.bincount(cell_of, weights)[cell_of])[order])
        found = np.searchsorted(ends, codes + rng.uniform(1e-9, 1 - 1e-9, len(codes)))
        return order.astype(np.min_scalar_type(len(order)))[found]


Axis = NumberAxis | CategoryAxis


def size(axis: Axis) -> int:
    return axis.present + axis.missing


@dataclass(frozen=True)
class Resolution:
    """One column's cells, merged into the groups that a table counts. Missing stays apart."""

    column: int
    groups: tuple[int, ...]  # For each of the axis's cells.

    @classmethod
    def of(cls, column: int, axis: Axis, groups: Codes) -> Self:
        return cls(column, (*groups.tolist(), *[int(groups.max()) + 1] * axis.missing))

    @property
    def size(self) -> int:
        return max(self.groups) + 1

    def merge(self, values: Floats) -> Floats:
        """Add up `values`, which have a line for each of the axis's cells, by group."""
        return (np.arange(self.size)[:, None] == np.array(self.groups)) @ values


def _keep_heaviest(mass: Floats, most: int) -> Codes:
    if len(mass) <= most:
        return np.arange(len(mass))
    groups = np.full(len(mass), most - 1)
    groups[np.sort(np.argsort(-mass, kind="stable")[: most - 1])] = np.arange(most - 1)
    return groups
