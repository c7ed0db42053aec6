"""How large a fit's residuals r are, and how much of them a bound would cut off."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from privdl.core.expressions import Floats
from privdl.protocols.regression.tuning import Tuning

EDGES = 2 ** (np.arange(-20, 21) / 2)  # Of a histogram of |r|, in the outcome's spread.
# A generalised Pareto tail's shape is below 0 for normal errors, 0 for exponential ones, and about
# a half for costs. Its scale is in units of the |r| at which the tail starts.
_SHAPES = np.linspace(-0.325, 0.875, 25)[:, None, None]
_SCALES = np.geomspace(0.1, 6, 24)[:, None]


@dataclass(frozen=True)
class ParetoTail:
    """The rows expected at each of the largest |r|.

    Noise hides the few rows that lie furthest out, though they may hold much of a skewed outcome's
    total. The way in which the visible counts fall foretells them.
    """

    values: Floats
    counts: Floats

    @classmethod
    def fit(cls, edges: Floats, counts: Floats, sd: float, tuning: Tuning) -> Self:
        """The posterior mean over a grid of tails, given noisy `counts` between `edges`."""
        beyond = counts[::-1].cumsum()[::-1]
        first = np.flatnonzero(beyond >= min(tuning.tail_rows * sd, 0.4 * beyond.max())).max(
            initial=0
        )
        edges, counts = edges[first:], counts[first:]
        survival = (1 + _SHAPES * (edges / edges[0] - 1) / _SCALES).clip(min=1e-9) ** (-1 / _SHAPES)
        survival[..., -1] = 0  # The declared range ends the tail.
        shares = -np.diff(survival)
        # Each tail's number of rows, by generalised least squares.
        whiten = np.linalg.inv(np.linalg.cholesky(_covariance(counts, sd, tuning)))
        x, y = shares @ whiten.T, whiten @ counts
        rows = ((x @ y) / (x**2).sum(axis=2)).clip(min=0)[..., None]
        mean, spread = tuning.tail_shape
        costs = ((y - rows * x) ** 2).sum(axis=2, keepdims=True) + ((_SHAPES - mean) / spread) ** 2
        weights = np.exp((costs.min() - costs) / 2)
        expected = (weights * rows * shares).sum(axis=(0, 1)) / weights.sum()
        return cls(np.sqrt(edges[1:] * edges[:-1]), expected)

    def clipped(self, limits: Floats) -> Floats:
        """Σ max(|r| − limit, 0), for each limit."""
        return self.counts @ (self.values[:, None] - limits).clip(min=0)


@dataclass(frozen=True)
class Sizes:
    """The |r| that the bound should spare, and the dispersion Σr² / Σw."""

    residual: float
    dispersion: float = 1.0
    tail: ParetoTail | None = None  # Where the outcome has no bound, and the rows can be seen.


def visible(counts: Floats, sd: float, sure: float) -> Floats:
    """The counts up to the last that stands out from the noise, and any run that follows it."""
    pairs = np.flatnonzero(counts[1:] + counts[:-1] > sure * math.sqrt(2) * sd)
    if not len(pairs):
        return np.zeros(len(counts))
    end = pairs[-1] + 1
    while end < len(counts) and counts[end] > sd:
        end += 1
    return counts.clip(min=0) * (np.arange(len(counts)) < end)


def _covariance(counts: Floats, sd: float, tuning: Tuning) -> Floats:
    """Of the counts about a smooth tail: noise, sampling, and rows in a neighbouring cell.

    The last matters to whole numbers, whose residuals come in lumps with empty cells between.
    """
    rows = counts.clip(min=0)
    crossing = tuning.tail_lumps * (rows + np.append(0, rows[:-1]))  # At each cell's lower edge.
    moves = (np.eye(len(rows), k=1) - np.eye(len(rows))) * crossing
    return np.diag(sd**2 + rows + 1) + moves @ moves.T
