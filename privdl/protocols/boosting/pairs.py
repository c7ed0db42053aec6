"""The search for pairs of columns that explain what the shapes leave.

A screen asks all candidate pairs at once for a few numbers each: the residuals' totals along
products of the two columns' directions. That is enough for a smooth interaction, so each screen
ends with a shrunk Newton step. A pair whose later directions hold signal too gets a whole table.

Every step is weighed against `price`, what its share would gain in more rounds on the shapes. A
gain is the fall in the mean loss that a step predicts: ½ · Hessian · step² / rows.
"""

import math
from itertools import combinations
from typing import Any

import numpy as np

from privdl.core.expressions import Floats
from privdl.protocols.boosting.outcomes import Outcome
from privdl.protocols.boosting.scores import Effect, Effects, Scores, overlap
from privdl.protocols.boosting.smoothing import scale_chances
from privdl.protocols.boosting.splits import Grid, Splits
from privdl.protocols.boosting.tuning import Schedule
from privdl.queries import Apply, Constant, OneHot, Plan, Scalar, Sum, Table

Pair = tuple[Splits, Splits]

MOST_DEPTH = 4
_LEAST_SHARE = 0.002
_TABLE_VARIANCES = np.geomspace(0.01, 1, 9)[:, None, None] ** 2  # Equally likely, a priori.


class PairSearch:
    """`run` adds to `effects` what pays, which may be nothing."""

    def __init__(
        self, plan: Plan, outcome: Outcome, schedule: Schedule, shapes: Scores, price: float
    ) -> None:
        self._plan, self._outcome, self._schedule, self._shapes = plan, outcome, schedule, shapes
        self._tuning = schedule.tuning
        self._price = self._tuning.price[schedule.kind] * price + 1e-12
        self._tables: dict[Pair, tuple[Grid, Floats]] = {}
        self._last_steps: dict[Pair, Floats] = {}  # The last screen's, before damping.
        self._last_damping = math.inf
        absolute = tuple(Apply("abs", residual) for residual in self._residuals())
        # The residuals of any number of classes are at most 2 long.
        answer = plan.ask(Sum(absolute, bound=min(len(absolute), 2)), self._tuning.residual_share)
        self._size = outcome.residual_size(answer, schedule, plan.norm)

    @property
    def effects(self) -> Effects:
        return {
            (a.column, b.column): Effect(grid.cells, grid.mass, table)
            for (a, b), (grid, table) in self._tables.items()
        }

    def run(self, keep: float) -> None:
        """Search, and leave at least the share `keep` of the plan."""
        self._fit_tables(self._screen_all(keep), keep)

    def _candidates(self) -> list[Pair]:
        tuning = self._tuning
        shapes = [
            (n, e) for (n,), e in self._shapes.effects.items() if len(e.mass) <= tuning.widest
        ]
        shapes.sort(key=lambda shape: -shape[1].variances.sum())
        columns = [Splits.of(*shape, tuning.rank_weight) for shape in shapes[: tuning.pair_columns]]
        varied = [column for column in columns if len(column.directions(tuning.screen_groups, 1))]
        return list(combinations(varied, 2))

    def _screen_all(self, keep: float) -> list[Pair]:
        """Screen fewer and fewer pairs while it pays. Return those that should get a table."""
        tuning, plan, kind = self._tuning, self._plan, self._schedule.kind
        fade = max(self._schedule.signal / 3, 1) ** -tuning.screen_fade
        share = tuning.screen_part[kind] * fade * (plan.left - keep)
        pairs = self._candidates()
        z, later_z, kept = np.zeros(len(pairs)), np.zeros(len(pairs)), np.arange(len(pairs))
        for _ in range(round(tuning.screens[kind])):
            if not pairs or not _LEAST_SHARE < share < plan.left - keep:
                break
            (new, later), gain = self._screen([pairs[i] for i in kept], share)
            z[kept] = z[kept] / 2 + new
            later_z[kept] += later
            if gain < self._price * share:
                break
            kept = kept[np.argsort(-z[kept])[: max(int(tuning.screen_keep * len(kept)), 6)]]
        best = np.argsort(-later_z)[: tuning.tables]
        return [pairs[i] for i in best if later_z[i] > tuning.table_above]

    def _fit_tables(self, picks: list[Pair], keep: float) -> None:
        """Fit each table once, and again those that noise has cost the most."""
        room, wanted = self._plan.left - keep, {}
        share = room * self._tuning.table_part[self._schedule.kind]
        for pair in picks:
            if room <= 5 * _LEAST_SHARE or self._plan.left - keep < share:
                break
            lost = self._fit_table(pair, share)
            # With s in all, noise costs lost · share/s. This s makes that plus price · s least.
            if (more := math.sqrt(lost * share / self._price) - share) > share / 2:
                wanted[pair] = more
        afforded = min(1, (self._plan.left - keep) / (sum(wanted.values()) + 1e-12))
        for pair, more in wanted.items():
            if afforded * more > _LEAST_SHARE:
                self._fit_table(pair, afforded * more)

    def _screen(self, pairs: list[Pair], share: float) -> tuple[Floats, float]:
        """Take one shrunk step. Return two lines of z-scores for the pairs, and the step's gain.

        They are of the energy in all directions, and in all but the product of the two effects.
        """
        tuning, norm, rows, size = self._tuning, self._plan.norm, self._outcome.rows, self._size
        sampling, hessians = rows * size.variances[:, None], rows * size.hessians[:, None]
        noise = (self._sd(share) * len(pairs) ** (1 / norm)) ** 2 + 1e-9
        depth = round(np.clip(tuning.depth * (sampling.mean() / noise) ** 0.25, 1, MOST_DEPTH))
        grids = [Grid.of(pair, [tuning.screen_groups] * 2) for pair in pairs]
        products, priors = self._products(pairs, depth)
        features = tuple(
            Table(grid.cells, (product * prior**0.5).round(2).tolist())
            for grid, product, prior in zip(grids, products, priors, strict=True)
        )
        # A product of two standardised functions has a mean square of 1, and a mean size of 0.7.
        typical = np.linalg.norm(np.concatenate(priors) ** 0.5, norm) * (0.7 if norm == 1 else 1)
        answer = self._plan.ask(Sum(self._residuals(), features, size.bound * typical), share)
        parts = np.split(
            answer.values.reshape(len(hessians), -1), np.cumsum([*map(len, priors)])[:-1], axis=1
        )
        scales = np.array(tuning.pair_scales)[:, None, None] * size.dispersion**0.5
        evidence, steps, z, later_z = [], [], [], []
        for part, prior in zip(parts, priors, strict=True):
            gradient, error = part / prior**0.5, sampling + answer.sd**2 / prior
            signal = scales * prior * hessians**2  # The gradient's variance, at each scale.
            evidence.append(_log_likelihood(gradient, signal + error))
            steps.append(signal / (signal + error) * gradient / hessians)
            excess, power = gradient**2 / error - 1, hessians**2 / error
            z.append(_z_score(excess, prior * power))
            later_z.append(_z_score(excess[:, 1:], power[:, 1:]))
        chances = scale_chances(np.array(evidence)[:, None], tuning.pair_counts)[0][:, 0]
        steps = [np.tensordot(chance, step, 1) for chance, step in zip(chances, steps, strict=True)]
        gains = np.array([(hessians * step**2).sum() / 2 / rows for step in steps])
        tables = [step @ product.T for step, product in zip(steps, products, strict=True)]
        damping = min(tuning.screen_step / overlap(gains), self._secant(pairs, grids, tables))
        self._last_steps, self._last_damping = dict(zip(pairs, tables, strict=True)), damping
        for i in np.argsort(-gains):
            if gains[i] > 0.02 * gains.sum():
                self._add(pairs[i], grids[i], damping * tables[i])
        return np.array([z, later_z]), damping * gains.sum()

    def _secant(self, pairs: list[Pair], grids: list[Grid], tables: list[Floats]) -> float:
        """The damping that the last screen should have had, if these steps turn back on its own.

        Pairs of correlated columns all take the same step, which can overshoot many times over.
        """
        along, length = 0.0, 1e-300
        for pair, grid, table in zip(pairs, grids, tables, strict=True):
            last = self._last_steps.get(pair, 0 * table)
            along += float((table * last @ grid.mass).sum())
            length += float((last**2 @ grid.mass).sum())
        return self._last_damping / (1 - along / length) if along < 0 else math.inf

    def _products(self, pairs: list[Pair], depth: int) -> tuple[list[Floats], list[Floats]]:
        """For each pair, its cells × its directions, and each direction's relative variance."""
        tuning = self._tuning
        columns = {column for pair in pairs for column in pair}
        directions = {c: c.directions(tuning.screen_groups, depth) for c in columns}
        strengths = np.array([a.sd * b.sd for a, b in pairs]) ** tuning.strength_power
        products, priors = list[Any](), list[Any]()
        for (a, b), strength in zip(pairs, strengths / strengths.mean(), strict=True):
            products.append(np.kron(directions[a], directions[b]).T)
            decays = (tuning.depth_decay ** (np.arange(len(directions[c])) > 0) for c in (a, b))
            priors.append(strength * np.kron(*decays))
        return products, priors

    def _fit_table(self, pair: Pair, share: float) -> float:
        """One Newton step in each cell. Return the gain that the noise has cost."""
        tuning, outcome, size, norm = self._tuning, self._outcome, self._size, self._plan.norm
        clear = outcome.rows * size.variances.mean() ** 0.5 / (self._sd(share) + 1e-9)
        cells = min(tuning.table_cells * clear, outcome.rows / 10)
        side = max(cells**0.5, cells / min(column.most for column in pair), 3)
        grid, residuals = Grid.of(pair, [side, side]), self._residuals()
        terms, scale = outcome.hessian_terms(residuals, tuning.hessian_part, size.bound)
        bound = size.bound * (1 + tuning.hessian_part**norm) ** (1 / norm)
        answer = self._plan.ask(Sum((*residuals, *terms), (OneHot(grid.cells),), bound), share)
        gradients, seen = answer.values.reshape(2, len(residuals), -1)
        hessians = (seen / scale).clip(min=0)
        step, lost = _shrunk(grid, gradients, hessians, size.dispersion, answer.sd)
        step = (step * (outcome.variances / outcome.hessians)[:, None]).clip(-3, 3)
        self._add(pair, grid, step)
        return lost / outcome.rows

    def _add(self, pair: Pair, grid: Grid, table: Floats) -> None:
        if pair in self._tables:
            old, before = self._tables[pair]
            finer = Grid.of(pair, [*map(max, old.counts, grid.counts)])
            self._tables[pair] = finer, before[:, finer.within(old)] + table[:, finer.within(grid)]
            return
        self._tables[pair] = grid, table
        if len(self._tables) > self._tuning.most_pairs:
            sizes = {pair: (t**2 @ grid.mass).sum() for pair, (grid, t) in self._tables.items()}
            del self._tables[min(sizes, key=sizes.__getitem__)]

    def _residuals(self) -> tuple[Scalar, ...]:
        scores = Scores(self._shapes.intercept, {**self._shapes.effects, **self.effects})
        return self._outcome.residuals(scores.scalars())

    def _sd(self, share: float) -> float:
        """Of the noise on one total of clipped residuals."""
        return self._plan.sd(Sum((Constant(self._size.bound),)), share)


def _shrunk(
    grid: Grid, gradients: Floats, hessians: Floats, dispersion: float, sd: float
) -> tuple[Floats, float]:
    """Newton steps for a grid's cells, and the total loss that is due to noise of this `sd`.

    From 2 groups a side up to all, each level adds the posterior mean of what is left in its
    cells: τ²HG / (τ²H² + dispersion · H + noise), averaged over τ by its likelihood.
    """
    step, lost, live = np.zeros(gradients.shape), 0.0, grid.mass > 0
    for level in range(1, math.ceil(math.log2(max(*grid.counts, 2))) + 1):
        groups = grid.within(Grid.of(grid.columns, np.minimum(grid.counts, 2**level).tolist()))
        left, hessian = (
            np.array([np.bincount(groups, live * line) for line in lines], float)
            for lines in (gradients - hessians * step, hessians)
        )
        noise, signal = sd**2 * np.bincount(groups, live) + 1e-9, _TABLE_VARIANCES * hessian
        variances = (signal + dispersion) * hessian + noise
        likelihood = _log_likelihood(left, variances)
        chances = np.exp(likelihood - np.logaddexp.reduce(likelihood))
        step += np.tensordot(chances, signal * left / variances, 1)[:, groups]
        missed = signal**2 / (signal + dispersion) * noise / variances
        lost += float(chances @ missed.sum(axis=(1, 2))) / 2
    return step, lost


def _log_likelihood(values: Floats, variances: Floats) -> Floats:
    """Of normal `values` with mean 0, for each of some tables of their variances."""
    return -(np.log(variances) + values**2 / variances).sum(axis=(1, 2)) / 2


def _z_score(excess: Floats, weights: Floats) -> float:
    """Of a weighted sum of terms that are each χ² − 1 if there is nothing to find."""
    return float((weights * excess).sum() / (2 * (weights**2).sum() + 1e-300) ** 0.5)
