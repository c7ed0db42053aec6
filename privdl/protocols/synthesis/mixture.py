"""A weighted mixture of product distributions, fitted to noisy tables by gradient descent.

With Q holding each component's chance of each cell, the table of two columns is Q·diag(w)·Qᵀ. The
fit minimises half the tables' chi-square, plus a penalty on the mutual information between the
component and each column. That penalty keeps columns independent where the tables are silent.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from privdl.core.expressions import Floats
from privdl.protocols.synthesis.axes import Axis, Codes, Resolution

Margin = tuple[Resolution, ...]  # One to three columns.
_BLOCK_LINES = 160  # Tables are stacked into blocks of about so many lines, one product each.
_SINGLE = np.float32


@dataclass(frozen=True)
class NoisyTable:
    counts: Floats  # An axis for each column.
    variance: float  # Of each count.

    def noise(self, rows: float) -> float:
        """The mean total-variation distance that normal noise puts between it and the truth."""
        return float(self.counts.size * np.sqrt(self.variance / (2 * np.pi)) / rows)

    def smoothed(self, roughness: Floats) -> "NoisyTable":
        """One column's counts, fitted under the penalty λ·|roughness @ counts|².

        λ has the least estimated error (Stein's unbiased estimate), so it is 0 for a jagged column.
        """
        values, vectors = np.linalg.eigh(roughness.T @ roughness)
        kept = 1 / (1 + np.outer([0, *np.geomspace(0.03, 1000, 20)], values.clip(min=0)))
        parts = vectors.T @ self.counts
        best = kept[(((1 - kept) * parts) ** 2 + 2 * self.variance * kept).sum(axis=1).argmin()]
        return NoisyTable(vectors @ (best * parts), self.variance * float(best.mean()))

    def pooled(self, other: "NoisyTable") -> "NoisyTable":
        """Two measurements of one table, weighted by inverse variance."""
        part = other.variance / (self.variance + other.variance)
        return NoisyTable(part * self.counts + (1 - part) * other.counts, part * self.variance)


class Mixture:
    """A component's logits are the shared ones plus its own, smoothed along a column of numbers."""

    def __init__(self, axes: Sequence[Axis], masses: Sequence[Floats], components: int) -> None:
        self._sizes = np.array([len(mass) for mass in masses])
        self._starts = np.cumsum(self._sizes) - self._sizes
        self._smoothers = [
            (slice(start, start + axis.present), kernel.astype(_SINGLE))
            for axis, mass, start in zip(axes, masses, self._starts, strict=True)
            if (kernel := axis.smoother(mass[: axis.present])) is not None
        ]
        # The seed is fixed, so that a resumed call asks the same queries. It touches no noise.
        own = np.random.default_rng(0).normal(0, 0.3, (self._sizes.sum(), components))
        shared = np.log(np.concatenate(masses) + 1e-5)[:, None]
        self._parameters = [each.astype(_SINGLE) for each in (own, shared, np.zeros(components))]
        self._update()

    def chances(self, column: int) -> Floats:
        """A line for each of a column's cells, with each component's chance of it."""
        return self._chances[self._starts[column] :][: self._sizes[column]].astype(float)

    def table(self, margin: Margin) -> Floats:
        """The mixture's own distribution over a table's cells."""
        lines = self.weights.astype(float)
        for each in margin:
            lines = lines[..., None, :] * each.merge(self.chances(each.column))
        return lines.sum(axis=-1)

    def fit(
        self, tables: Mapping[Margin, NoisyTable], rows: float, penalty: float, steps: int
    ) -> None:
        """Take `steps` of Adam from where the last fit ended."""
        misfit = _Misfit(tables, rows, self._starts, len(self._chances))
        moments = [(np.zeros_like(each), np.zeros_like(each)) for each in self._parameters]
        for step in range(1, steps + 1):
            pace = min(step / 10, 1, 2 * (steps + 1 - step) / steps)
            pace *= (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)
            slopes = self._gradients(misfit, penalty)
            for value, slope, (mean, square), rate in zip(
                self._parameters, slopes, moments, (0.15, 0.045, 0.045), strict=True
            ):
                mean += 0.1 * (slope - mean)
                square += 0.01 * (slope * slope - square)
                value -= rate * pace * mean / (np.sqrt(square) + 1e-12)
            self._update()

    def _update(self) -> None:
        own, shared, weights = self._parameters
        logits = own.copy()
        for cells, kernel in self._smoothers:
            logits[cells] = kernel @ own[cells]
        logits = (logits + shared).clip(-30, 30)
        odds = np.exp(logits)
        totals = self._by_column(odds)
        self._chances = odds * np.repeat(1 / totals, self._sizes, axis=0)
        self._logs = logits - np.repeat(np.log(totals), self._sizes, axis=0)
        self.weights = np.exp(weights) / np.exp(weights).sum()

    def _by_column(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self._starts)

    def _gradients(self, misfit: "_Misfit", penalty: float) -> list[Floats]:
        chances, weights = self._chances, self.weights
        by_chance, by_weight = misfit.gradients(chances, weights)
        surprise = penalty * (self._logs - np.log(chances @ weights)[:, None])
        by_weight += np.einsum("ck,ck->k", chances, surprise)
        by_logit = chances * (by_chance + surprise) * weights
        by_logit -= chances * np.repeat(self._by_column(by_logit), self._sizes, axis=0)
        by_shared = by_logit.sum(axis=1, keepdims=True)
        for cells, kernel in self._smoothers:
            by_logit[cells] = kernel.T @ by_logit[cells]
        return [by_logit, by_shared, weights * (by_weight - weights @ by_weight)]


@dataclass(frozen=True)
class _Block:
    """Some tables as one matrix. A line is a cell of their first columns, a column one of the last.

    `first`, `second` and `last` pick groups of cells. Group 0 is a whole column: its chance is 1.
    """

    first: Codes
    second: Codes
    last: Codes
    counts: Floats
    precision: Floats  # 0 where no table was measured.


class _Misfit:
    """Half the chi-square of the tables, over the square of the rows."""

    def __init__(
        self, tables: Mapping[Margin, NoisyTable], rows: float, starts: Codes, cells: int
    ) -> None:
        self._groups: dict[Resolution | None, Codes] = {None: np.zeros(1, np.intp)}
        entries, count = [], 1
        for each in dict.fromkeys(each for margin in tables for each in margin):
            self._groups[each] = count + np.arange(each.size)
            entries += [(count + g, starts[each.column] + i) for i, g in enumerate(each.groups)]
            count += each.size
        groups, members = np.transpose(entries)
        self._merge = _ones(groups, members, (count, cells))
        self._split = self._merge.T.tocsr()
        self._blocks = list(self._stacked(tables, rows))
        picks = np.concatenate([p for b in self._blocks for p in (b.first, b.second)])
        self._gather = _ones(picks, np.arange(len(picks)), (count, len(picks)))

    def gradients(self, chances: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """By each chance, before multiplying by its component's weight; and by each weight."""
        merged = self._merge @ chances
        merged[0] = 1
        parts, by_last, by_weight = [], np.zeros_like(merged), np.zeros_like(weights)
        for block in self._blocks:
            first, second, last = merged[block.first], merged[block.second], merged[block.last]
            both = first * second
            residuals = ((both * weights) @ last.T - block.counts) * block.precision
            by_both = residuals @ last
            by_weight += np.einsum("ck,ck->k", both, by_both)
            parts += [by_both * second, by_both * first]
            by_last[block.last] += residuals.T @ both
        return self._split @ (self._gather @ np.concatenate(parts) + by_last), by_weight

    def _stacked(self, tables: Mapping[Margin, NoisyTable], rows: float) -> Iterator[_Block]:
        by_head: dict[Margin, dict[Resolution, NoisyTable]] = {}
        for margin, table in tables.items():
            by_head.setdefault(margin[:-1], {})[margin[-1]] = table
        heads: list[Margin] = []
        for position, head in enumerate(by_head, 1):
            heads.append(head)
            lines = sum(np.prod([each.size for each in head]) for head in heads)
            if lines >= _BLOCK_LINES or not head or position == len(by_head):
                yield self._block({head: by_head[head] for head in heads}, rows)
                heads = []

    def _block(
        self, heads: Mapping[Margin, Mapping[Resolution, NoisyTable]], rows: float
    ) -> _Block:
        lasts = list(dict.fromkeys(last for tables in heads.values() for last in tables))
        ends = np.cumsum([last.size for last in lasts])
        places = {last: slice(end - last.size, end) for last, end in zip(lasts, ends, strict=True)}
        firsts, seconds, counts, precisions = [], [], [], []
        for head, tables in heads.items():
            first, second = (self._groups[each] for each in (*head, None, None)[:2])
            firsts.append(np.repeat(first, len(second)))
            seconds.append(np.tile(second, len(first)))
            count, precision = np.zeros((2, len(first) * len(second), ends[-1]), _SINGLE)
            for last, table in tables.items():
                count[:, places[last]] = table.counts.reshape(len(count), -1) / rows
                precision[:, places[last]] = rows**2 / table.variance
            counts.append(count)
            precisions.append(precision)
        last_groups = [self._groups[last] for last in lasts]
        return _Block(*map(np.concatenate, (firsts, seconds, last_groups, counts, precisions)))


def _ones(lines: Codes, columns: Codes, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(lines), _SINGLE), (lines, columns)), shape)
