"""Where each variable of a formula lies, from noisy histograms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from privdl.core.expressions import Floats
from privdl.protocols.binning import onto_simplex
from privdl.protocols.regression.survey import SEEN_MISSING, Shares, Spread, Survey, at_least_noise
from privdl.queries import Bins, Cells, Counts, Cross, Plan, Scalar
from privdl.queries.terms import Factor, Number, Variable

_CELLS = 32
_MAX_ZOOMS = 3
_NARROW = 2.5  # Rows that lie within so many cells are counted again in finer ones.
_OUTSIDE = np.array([0.5, 1.5, 4, 12, 40])  # Edges beyond a window, in its widths.
_FAR = 4  # From the median, in interquartile ranges.
_ELSEWHERE = 0.04  # The part of the rows that is supposed to lie away from one common value.
_STAND_INS = 512


@dataclass(frozen=True)
class Histogram:
    """The fraction of the values between each two `edges`. Noise can put `stray` at either end."""

    edges: Floats
    masses: Floats
    stray: float

    @property
    def below(self) -> Floats:
        """The fraction of the values below each edge."""
        return np.append(0, np.cumsum(self.masses + 1e-12))

    def quantiles(self, levels: Floats) -> Floats:
        return np.interp(levels.clip(self.stray, 1 - self.stray), self.below, self.edges)

    def cleaned(self, sd: float) -> "Histogram":
        """Without the runs of cells that noise of `sd` could have filled.

        A false cell far from the bulk would set the variable's scale, so it needs more evidence.
        """
        low, middle, high = self.quantiles(np.array([0.25, 0.5, 0.75]))
        spread = high - low + np.diff(self.edges).min()
        far = np.abs((self.edges[1:] + self.edges[:-1]) / 2 - middle) > _FAR * spread
        runs = np.cumsum((self.masses == 0) | np.diff(far, prepend=far[0]))
        totals = np.bincount(runs, self.masses)[runs]
        masses = self.masses * (totals > np.minimum(np.where(far, 5, 3) * sd, totals.max() / 2))
        return Histogram(self.edges, masses / masses.sum(), self.stray)

    def zoomed(self) -> Floats | None:
        """Finer edges round the bulk of the values, if that fills only a few cells."""
        bulk = self.quantiles(np.array([0.03, 0.97]))
        first, last = np.interp(bulk, self.edges, np.arange(len(self.edges)))
        if last - first > _NARROW:
            return None
        low, high = self.edges[int(first)], self.edges[min(int(last) + 1, len(self.edges) - 1)]
        beyond = (high - low) * _OUTSIDE
        inner = np.linspace(low, high, _CELLS + 1)
        edges = [self.edges[[0, -1]], inner, low - beyond, high + beyond]
        return np.unique(np.concatenate(edges).clip(self.edges[0], self.edges[-1]))


@dataclass(frozen=True)
class Marginals:
    """`rows` is a noisy count, and `sd` the noise on each count that it came from."""

    rows: float
    sd: float
    histograms: Mapping[Number, Histogram]
    shares: Mapping[Factor, Floats]  # Of each level, then of missing.
    missing: Mapping[Variable, float]  # The fraction of rows, or 0 where noise could explain it.

    def stand_ins(self) -> dict[Variable, Floats]:
        """Synthetic rows with independent variables: numbers, or positions among the levels."""
        rng, levels = np.random.default_rng(0), (np.arange(_STAND_INS) + 0.5) / _STAND_INS
        drawn: dict[Variable, Floats] = {n: h.quantiles(levels) for n, h in self.histograms.items()}
        for factor, shares in self.shares.items():
            drawn[factor] = np.searchsorted(np.cumsum(shares), levels).astype(float)
        return {variable: rng.permutation(values) for variable, values in drawn.items()}

    def survey(self, target: Survey) -> Survey:
        """These features and that target, as the descent takes them."""
        drawn = self.stand_ins()
        columns: dict[str, Spread | Shares] = {}
        for factor, shares in self.shares.items():
            seen = shares * (shares * self.rows > min(3 * self.sd, shares.max() * self.rows / 2))
            columns[factor.name] = Shares(shares=tuple((seen / seen.sum()).tolist()))
        for number in self.histograms:
            values, missing = drawn[number], self.missing[number]
            scale = max(values.std(), 1e-6 * (number.high - number.low))
            columns[number.name] = Spread(centre=values.mean(), scale=scale, missing=missing)
        return Survey(columns=columns | target.columns, rows=self.rows)


def find_marginals(
    plan: Plan, variables: Sequence[Variable], where: Scalar, share: float
) -> Marginals:
    """Spend `share`, and up to half of it on each closer look at numbers that fill a sliver."""
    factors = [v for v in variables if isinstance(v, Factor)]
    edges = {n: np.linspace(n.low, n.high, _CELLS + 1) for n in variables if isinstance(n, Number)}
    cells: list[Cells] = [*(f.cells for f in factors), *map(_bins, edges, edges.values())]
    answer = plan.ask(Counts((*cells, *[Cross()] * (not factors)), where), share)
    parts = answer.parts()
    precisions = np.array([1 / len(part) for part in parts])
    total = precisions @ [part.sum() for part in parts] / precisions.sum()
    rows = at_least_noise(total, answer.sd / precisions.sum() ** 0.5)
    counts: dict[Variable, Floats] = dict(zip((*factors, *edges), parts, strict=False))
    missing = {
        variable: min(part[-1] / rows, 1.0) * (part[-1] > SEEN_MISSING * answer.sd)
        for variable, part in counts.items()
    }
    shares = {}
    for factor in factors:
        seen = np.append(counts[factor][:-1].clip(min=answer.sd / 2 + 1e-9), missing[factor] * rows)
        shares[factor] = seen / seen.sum()

    def histogram(number: Number, part: Floats, sd: float) -> Histogram:
        present = max(rows * (1 - missing[number]), 1)
        stray = min(max(1.5 * sd / present, 1e-9), 0.25)
        masses = onto_simplex(part[:-1] / present)
        return Histogram(edges[number], masses, stray).cleaned(sd / present)

    coarse = {number: histogram(number, counts[number], answer.sd) for number in edges}
    found, pending = dict(coarse), list(coarse)
    for zooms in range(_MAX_ZOOMS + 1):
        edges = {n: finer for n in pending if (finer := found[n].zoomed()) is not None}
        if not (pending := list(edges)) or zooms == _MAX_ZOOMS:
            break
        part = share * min(len(pending) / len(parts), 0.5)
        closer = plan.ask(Counts(tuple(map(_bins, edges, edges.values())), where), part)
        found |= {n: histogram(n, c, closer.sd) for n, c in zip(edges, closer.parts(), strict=True)}
    # What is still a sliver is one common value. The few other rows could lie anywhere.
    for number in pending:
        masses = (1 - _ELSEWHERE) * coarse[number].masses + _ELSEWHERE / _CELLS
        found[number] = replace(coarse[number], masses=masses, stray=1e-9)
    return Marginals(rows, answer.sd, found, shares, missing)


def _bins(number: Number, edges: Floats) -> Bins:
    return Bins(number.value, tuple(edges[1:-1].tolist()))
