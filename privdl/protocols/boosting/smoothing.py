"""From each column's noisy totals to a first guess at its effect, and what is left to learn."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from privdl.core.expressions import Floats
from privdl.protocols.binning import onto_simplex
from privdl.protocols.boosting.outcomes import CellTotals, Outcome, sigmoid
from privdl.protocols.boosting.tuning import BoostingTuning, Schedule
from privdl.queries import Cells


@dataclass(frozen=True)
class ShapePrior:
    """What the survey shows of one column's shape, from which the rounds start."""

    cells: Cells
    mass: Floats  # The fraction of the rows in each cell.
    guess: Floats  # Outputs × cells: the effect if this were the only column.
    directions: Floats  # Cells × directions: uncorrelated functions, each of unit variance.
    strengths: Floats  # The expected square of each direction's coefficient.


def smooth(
    cells: Sequence[Cells],
    centres: Sequence[Floats | None],
    found: Sequence[CellTotals],
    outcome: Outcome,
    schedule: Schedule,
) -> tuple[list[ShapePrior], float]:
    """Smooth with Gaussian processes. `centres` are the bins' values; categories have none.

    Each column's kernel has one of a few scales. How common each is, the columns tell together: in
    a table where most of them say nothing, one must stand further out of the noise to count.
    Also return the chance that every column has the least scale, and so no effect to speak of.
    """
    tuning = schedule.tuning
    columns = [_Column.of(*each, outcome, tuning) for each in zip(centres, found, strict=True)]
    evidence = np.array([column.evidence for column in columns])
    chances, frequencies = scale_chances(evidence, tuning.prior_counts)
    parts = outcome.variances / outcome.variances.sum()
    terms = [columns[i].term(cells[i], chances[i], parts, schedule) for i in range(len(columns))]
    mixed = np.logaddexp.reduce(evidence + np.log(frequencies), axis=2)
    return terms, float(sigmoid(np.log(tuning.no_effects) + (evidence[:, :, 0] - mixed).sum()))


@dataclass(frozen=True)
class _Column:
    """One column's effects as observed, along axes on which prior and noise are both diagonal."""

    mass: Floats
    kernel: Floats | None  # None for so many categories that each is shrunk alone.
    axes: Floats  # Outputs × cells × axes; without a kernel, each cell's own length.
    seen: Floats  # Outputs × axes. Its noise has variance 1.
    signal: Floats  # Outputs × scales × axes: the variance of the effect itself.
    evidence: Floats  # Outputs × scales: their log-likelihood.

    @classmethod
    def of(
        cls, centres: Floats | None, totals: CellTotals, outcome: Outcome, tuning: BoostingTuning
    ) -> "_Column":
        mass, scales = _mass(totals, outcome.rows), np.array(tuning.scales)[:, None]
        # To first order, an effect f adds weight · f to a cell's excess.
        weights = outcome.rows * np.outer(outcome.variances, mass)
        sd = np.sqrt(weights + totals.noise[:, None]) / weights
        seen = totals.excess / weights / sd
        if len(mass) > tuning.widest:
            kernel, axes, signal = None, sd, scales / sd[:, None] ** 2
        else:
            kernel = np.eye(len(mass)) if centres is None else _ordered(centres, mass, tuning)
            centring = np.eye(len(mass)) - mass
            kernel = centring @ kernel @ centring.T
            values, vectors = np.linalg.eigh(kernel / (sd[:, None] * sd[:, :, None]))
            axes, signal = vectors * sd[:, :, None], scales * values[:, None].clip(min=0)
            seen = (seen[:, None] @ vectors)[:, 0]
        evidence = -(np.log(signal + 1) + seen[:, None] ** 2 / (signal + 1)).sum(axis=2) / 2
        return cls(mass, kernel, axes, seen, signal, evidence)

    def term(self, cells: Cells, chances: Floats, parts: Floats, schedule: Schedule) -> ShapePrior:
        """The posterior, given the scales' `chances` and each output's part of the variance."""
        gain, root = (chances[:, None] @ (self.signal / (self.signal + 1)))[:, 0], self.mass**0.5
        if self.kernel is None:  # In linear time, which leaves only the guess's size to learn.
            guess = gain * self.seen * self.axes
            guess -= (guess @ self.mass)[:, None]
            _, sizes, vectors = np.linalg.svd(guess * root, full_matrices=False)
            strengths = (sizes**2 / len(guess)).clip(min=1e-12)
            return ShapePrior(cells, self.mass, guess, (vectors / root).T, strengths)
        guess = (self.axes @ (gain * self.seen)[:, :, None])[:, :, 0]
        tuning = schedule.tuning
        found, unknown, prior = tuning.moment
        prior *= max(schedule.signal, 1) ** tuning.moment_power[schedule.kind]
        moment = found * (guess.T * parts) @ guess
        moment += prior * self.kernel * min(float(parts @ chances @ tuning.scales), 1.0)
        for part, axes, output_gain in zip(parts, self.axes, gain, strict=True):
            moment += unknown * part * (axes * output_gain) @ axes.T
        strengths, vectors = np.linalg.eigh(root[:, None] * moment * root)
        directions = vectors[:, 1:] / root[:, None]
        return ShapePrior(cells, self.mass, guess, directions, strengths[1:].clip(min=1e-12))


def scale_chances(evidence: Floats, prior_counts: Sequence[float]) -> tuple[Floats, Floats]:
    """Each scale's chance for each column and output, and its frequency, estimated by EM."""
    likelihood = np.exp(evidence - evidence.max(axis=2, keepdims=True))
    frequencies = np.array(prior_counts)
    for _ in range(20):
        chances = likelihood * frequencies
        chances /= chances.sum(axis=2, keepdims=True)
        frequencies = chances.mean(axis=1).sum(axis=0) + prior_counts
    return chances, frequencies / frequencies.sum()


def _mass(totals: CellTotals, rows: float) -> Floats:
    """The fraction of the rows in each cell. None is taken for empty: noise may hide its rows."""
    sd, counts = np.sqrt(totals.rows_noise), totals.rows.copy()
    floors = np.full(len(counts), min(max(sd, 1) / 2 / rows, 0.25 / len(counts)))
    if counts[-1] < 3 * sd:  # Most columns have no missing values, so those must stand out.
        counts[-1], floors[-1] = -rows, floors[-1] / 10
    mass = onto_simplex(counts / rows) + floors
    return mass / mass.sum()


def _ordered(centres: Floats, mass: Floats, tuning: BoostingTuning) -> Floats:
    """The kernel of a line, a random walk and spikes over the bins. Missing stands apart."""
    within = mass[:-1] / mass[:-1].sum()

    def standard(values: Floats) -> Floats:
        values = values - values @ within
        return values / max(np.sqrt(values**2 @ within), 1e-300)

    # Position keeps a long tail from taking over, and value keeps a straight line straight.
    position = standard(np.arange(len(centres), dtype=float))
    low, high = np.interp([0.02, 0.98], np.cumsum(within) - within / 2, centres)
    value = standard(centres.clip(low, high) - low)
    place = standard(position + value).clip(-6, 6)
    walk = abs(place[:, None]) + abs(place) - abs(place[:, None] - place)
    kernel = np.eye(len(mass))
    kernel[:-1, :-1] = tuning.trend * np.outer(place, place) + tuning.wander * walk
    kernel[:-1, :-1] += tuning.spike * np.eye(len(walk))
    return kernel
