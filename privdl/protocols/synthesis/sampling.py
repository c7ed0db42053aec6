"""Drawing rows from a mixture, with less scatter about its tables than independent draws have."""

from collections.abc import Iterator, Sequence

import numpy as np

from privdl.core.expressions import Floats
from privdl.protocols.synthesis.axes import Codes

# Limits on rows × columns², and on cells. Past them, the scatter matters less than the time.
_MOST_COUNTED, _MOST_REDRAWN, _MOST_CELLS = 2e8, 1e7, 4_000
_MOST_STRATIFIED = 100_000
_SWEEPS, _LEAST_BATCHES, _BATCH_ROWS = 2, 50, 300


def draw_cells(
    weights: Floats, chances: Sequence[Floats], rows: int, rng: np.random.Generator
) -> Iterator[Codes]:
    """Each column's cell for each row. `chances` has a line a cell and a column a component."""
    places = (np.arange(rows) + rng.random()) / max(rows, 1)
    in_order, shuffled = np.searchsorted(weights.cumsum()[:-1], places), rng.permutation(rows)
    components = in_order[shuffled]
    columns = [_Column(each) for each in chances]
    # Searching in the components' order is the faster.
    drawn = (column.draw(in_order, rng)[shuffled] for column in columns)
    pairs = len(columns) ** 2
    if not 0 < rows * pairs <= _MOST_COUNTED or sum(map(len, chances)) > _MOST_CELLS:
        return drawn
    starts = np.cumsum([0, *map(len, chances)])
    codes = np.array(list(drawn)) + starts[:-1, None]
    stacked = np.concatenate(chances)
    expected = rows * (stacked * weights) @ stacked.T
    _even_out(codes, expected, columns, starts, components[: int(_MOST_REDRAWN / pairs)], rng)
    return iter(codes - starts[:-1, None])


class _Column:
    def __init__(self, chances: Floats) -> None:
        # Component k's distribution function runs from k to k + 1, so one search serves them all.
        self._size, self._ends = len(chances), chances.T.cumsum()

    def draw(self, components: Codes, rng: np.random.Generator) -> Codes:
        places = rng.uniform(1e-9, 1 - 1e-9, rows := len(components))
        if rows <= _MOST_STRATIFIED:  # One draw from each of `rows` equal parts scatters less.
            places = (rng.permutation(rows) + places) / max(rows, 1)
        places = places.clip(1e-9, 1 - 1e-9) + components
        return np.searchsorted(self._ends, places) % self._size


def _even_out(
    codes: Codes,
    expected: Floats,
    columns: Sequence[_Column],
    starts: Codes,
    components: Codes,
    rng: np.random.Generator,
) -> None:
    """Redraw the first rows' cells, keeping each that lowers the chi-square of the pair tables."""
    size, weight = len(expected), 1 / (expected + 1)
    excess = -expected
    for line, start, stop in zip(codes, starts, starts[1:], strict=False):
        places = ((line - start) * size + codes).ravel()
        excess[start:stop] += np.bincount(places, None, (stop - start) * size).reshape(-1, size)
        weight[start:stop, start:stop] = 0  # A column makes no pair with itself.
    batch = max(min(_BATCH_ROWS, len(components) // _LEAST_BATCHES), 1)
    for i in [*range(len(columns))] * _SWEEPS:
        own = slice(starts[i], starts[i + 1])
        lines, weights = excess[own].ravel(), weight[own].ravel()
        proposed = columns[i].draw(components, rng)
        for first in range(0, len(components), batch):
            rows, new = codes[:, first : first + batch], proposed[first : first + batch]
            rows = rows[:, : len(new)]
            leaving, joining = (rows[i] - starts[i]) * size + rows, new * size + rows
            change = (1 - 2 * lines[leaving]) * weights[leaving]
            change += (1 + 2 * lines[joining]) * weights[joining]
            moved = change.sum(axis=0) < 0
            np.subtract.at(lines, leaving[:, moved].ravel(), 1)
            np.add.at(lines, joining[:, moved].ravel(), 1)
            rows[i, moved] = new[moved] + starts[i]
        excess[:, own] = excess[own].T
