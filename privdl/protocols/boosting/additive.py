"""One shape for each column, boosted on clipped residuals along the directions that hold signal."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from privdl.core.expressions import Floats
from privdl.protocols.boosting.descent import Descent
from privdl.protocols.boosting.outcomes import CellTotals, Outcome
from privdl.protocols.boosting.scores import Effect, Effects, Scores, overlap
from privdl.protocols.boosting.smoothing import ShapePrior, smooth
from privdl.protocols.boosting.tuning import Schedule
from privdl.protocols.survey import outlines
from privdl.queries import Categories, Cells, Constant, Cross, Plan, Sum, Table


def cut(
    plan: Plan, rows: float, schedule: Schedule, bins: int
) -> tuple[list[Cells], list[Floats | None]]:
    """Each feature's categories or bins, and a typical value for each bin."""
    tuning, names = schedule.tuning, plan.schema.features
    located = outlines(plan, rows, tuning.locate_share[schedule.kind] * plan.left, tuning.locating)
    found = {name: outline.partition(bins, tuning.locating) for name, outline in located.items()}
    centres = [located[name].centres(found[name]) if name in found else None for name in names]
    return [found.get(name) or Categories(name) for name in names], centres


def survey(
    plan: Plan, outcome: Outcome, schedule: Schedule, keep: float
) -> tuple[Outcome, list[ShapePrior], float]:
    """Each column's own relation to the target, and the chance that none has any.

    It takes a part of what the plan has beyond `keep`.
    """
    tuning, (cells, centres) = schedule.tuning, cut(plan, outcome.rows, schedule, schedule.bins)
    numeric = sum(each is not None for each in centres) / len(cells)
    # Rounds can only rescale a wide column's guess, so it gets most of its part of the plan here.
    wide = [c for c in cells if c.size(plan.schema) > tuning.widest]
    narrow = [c for c in cells if c.size(plan.schema) <= tuning.widest]
    share, found = (plan.left - keep) / len(cells), dict[Cells, CellTotals]()
    for group, part in (
        (wide, tuning.wide_part),
        (narrow, schedule.survey_part(len(outcome.means), numeric)),
    ):
        if group:
            outcome, totals = outcome.totals(plan, group, share * part * len(group))
            found |= zip(group, totals, strict=True)
    return outcome, *smooth(cells, centres, [found[c] for c in cells], outcome, schedule)


class Rounds:
    """Rounds of Σ residual · direction, which start from the columns' guesses.

    `count` is how many of them `share` should be divided among, and `price` is about how far the
    mean loss would fall for each further unit of share.
    """

    def __init__(
        self,
        plan: Plan,
        outcome: Outcome,
        schedule: Schedule,
        terms: list[ShapePrior],
        share: float,
    ) -> None:
        self._plan, self._outcome = plan, outcome
        self._pairs: Effects = {}
        tuning, kind = schedule.tuning, schedule.kind
        terms, shared, explained = _start(outcome, schedule, terms)
        self.count = schedule.rounds(explained)
        self._bound = schedule.clip * outcome.typical_residual(plan.norm)
        sd = plan.sd(Sum((Constant(self._bound),)), share / self.count) / self.count**0.5
        hessians = outcome.flattening(explained) * outcome.rows * outcome.hessians[:, None]

        sizes = _water_fill(terms, sd / hessians.mean(), plan.norm, tuning.intercept)
        self._terms = [
            replace(t, directions=t.directions[:, size > 0], strengths=t.strengths[size > 0])
            for t, size in zip(terms, sizes, strict=True)
        ]
        # Features lie on a lattice, which small ones would fall through.
        self._magnify = min(1 / np.concatenate(sizes).max(), 32)
        sizes = [self._magnify * size[size > 0] for size in sizes]
        self._features = tuple(
            Table(term.cells, (term.directions * size).round(3).tolist())
            for term, size in zip(self._terms, sizes, strict=True)
            if len(size)
        )
        self._sizes = np.concatenate(sizes)
        self._cuts = np.cumsum([len(part) for part in sizes])[:-1]

        strengths = np.concatenate([term.strengths for term in self._terms])
        # The variance of each gradient's noise, as a multiple of its sampling variance.
        noise = (self._magnify * sd / self._sizes) ** 2 / hessians
        ridge = tuning.ridge[kind] * (1 + noise) / strengths
        kept = hessians * strengths / (hessians * strengths + 1 + noise)
        # Noise adds Σ kept² · noise / 2n to the loss, and goes as 1/share or as its square.
        self.price = float((kept**2 * noise).sum()) / outcome.rows / (1 + kind) / share
        step = tuning.step[kind] / shared**tuning.step_power
        self._descent = Descent((hessians + ridge).ravel(), ridge.ravel(), step, schedule)
        # Columns repeat each other most where all their guesses grow together. So the Hessian is
        # taken to be `shared` times as large in that direction, and steps in others can be longer.
        start = np.hstack([(term.guess * term.mass) @ term.directions for term in self._terms])
        start[:, 0] = 0
        change = (tuning.start_hessian * shared * hessians + ridge) * start
        self._descent.learn(start.ravel(), change.ravel())

    @property
    def scores(self) -> Scores:
        return self._at(self._descent.average)

    def hold(self, pairs: Effects) -> None:
        """From now on, fit what these pairs leave."""
        self._pairs = pairs
        if pairs:
            self._descent.restart()

    def run(self, about: float, share: float) -> None:
        """Spend `share` on about so many more rounds."""
        for _ in range(rounds := max(round(about), 1)):
            scores = self._at(self._descent.position)
            residuals = self._outcome.residuals(scores.scalars())
            query = Sum(residuals, self._features, self._magnify * self._bound)
            answer = self._plan.ask(query, share / rounds)
            sizes = np.tile(self._sizes, len(residuals))
            self._descent.advance(answer.values / sizes, (answer.sd / sizes) ** 2)

    def _at(self, position: Floats) -> Scores:
        moves = np.split(position.reshape(-1, len(self._sizes)), self._cuts, axis=1)
        intercept, *effects = (
            Effect(term.cells, term.mass, term.guess + move @ term.directions.T)
            for term, move in zip(self._terms, moves, strict=True)
        )
        names = self._plan.schema.features
        shapes: Effects = {(name,): effect for name, effect in zip(names, effects, strict=True)}
        return Scores(intercept.table[:, 0], {**shapes, **self._pairs})


def _start(
    outcome: Outcome, schedule: Schedule, terms: Sequence[ShapePrior]
) -> tuple[list[ShapePrior], float, float]:
    """An intercept and the shrunk guesses; what those were divided by; and a score's variance."""
    tuning = schedule.tuning
    energies = np.array([(term.guess**2 @ term.mass).mean() for term in terms])
    # Under heavy noise, a start that is very sure of itself is more likely one wild draw.
    boldness = (energies.sum() / schedule.signal) ** 0.5 / tuning.boldest_start
    shared = max(overlap(energies), boldness)
    intercept = ShapePrior(Cross(), np.ones(1), outcome.base[:, None], np.ones((1, 1)), np.ones(1))
    # A guess is in log-odds against the rest, and a softmax's score is (1 − p) of those.
    factor = (outcome.variances / outcome.hessians / shared)[:, None]
    shrunk = (replace(term, guess=factor * term.guess) for term in terms)
    return [intercept, *shrunk], shared, energies.sum() / shared


def _water_fill(
    terms: Sequence[ShapePrior], noise: float, norm: int, intercept: float
) -> list[Floats]:
    """How much of a typical row's unit norm each direction gets.

    A direction of strength λ and size a is left with variance 1/(1/λ + (a/noise)²). The sum of
    those is least when all that get anything are left with the same, and the rest get nothing.
    """
    precisions = 1 / np.concatenate([term.strengths for term in terms[1:]])
    costs = np.concatenate([term.mass @ abs(term.directions) ** norm for term in terms[1:]])
    floors = 1.5 * max(noise, 1e-9) ** 2 * (precisions - precisions.min())
    low, high = 0.0, float(costs.min() ** (-2 / norm))
    for _ in range(60):
        level = (low + high) / 2
        sizes = np.sqrt((level - floors).clip(min=0))
        low, high = (level, high) if sizes**norm @ costs < 1 else (low, level)
    intercept *= sizes.max()
    sizes = np.append(intercept, sizes) / (1 + intercept**norm) ** (1 / norm)
    return np.split(sizes, np.cumsum([len(term.strengths) for term in terms])[:-1])
