"""From one column's noisy tally to a first guess at its effect, and what is left to learn."""

from dataclasses import dataclass

import numpy as np

from privdl.protocols.binning import onto_simplex
from privdl.protocols.boosting.outcomes import Outcome, Tally
from privdl.protocols.boosting.tuning import TUNING
from privdl.queries import Cells
from privdl.queries.expressions import Floats


@dataclass(frozen=True)
class Term:
    """One column's part of the model."""

    cells: Cells
    mass: Floats  # The fraction of the rows in each cell.
    guess: Floats  # Outputs × cells: the effect if this were the only column.
    directions: Floats  # Cells × directions: uncorrelated functions, each of unit variance.
    strengths: Floats  # The expected square of each direction's coefficient.


def smooth(cells: Cells, centres: Floats | None, tally: Tally, outcome: Outcome) -> Term:
    """Smooth with a Gaussian process. `centres` are the bins' values; categories have none."""
    mass = _mass(tally, outcome.rows)
    # To first order, an effect f adds weight · f to a cell's excess.
    weights = outcome.rows * np.outer(outcome.variances, mass)
    observed, noise = tally.excess / weights, (weights + tally.noise[:, None]) / weights**2
    if len(mass) > TUNING.widest:
        return _wide(cells, mass, observed, noise)
    kernel = np.eye(len(mass)) if centres is None else _ordered(centres, mass)
    centring = np.eye(len(mass)) - mass
    kernel = centring @ kernel @ centring.T
    means, covariances = zip(*map(_posterior, [kernel] * len(noise), observed, noise), strict=True)
    guess, parts = np.array(means), outcome.variances / outcome.variances.sum()
    found, unknown, prior = TUNING.moment
    moment = found * (guess.T * parts) @ guess + prior * kernel
    moment += unknown * np.tensordot(parts, covariances, 1)
    root = np.sqrt(mass)
    strengths, vectors = np.linalg.eigh(root[:, None] * moment * root)
    return Term(cells, mass, guess, vectors[:, 1:] / root[:, None], strengths[1:].clip(min=1e-12))


def _mass(tally: Tally, rows: float) -> Floats:
    """The fraction of the rows in each cell. None is taken for empty: noise may hide its rows."""
    sd, counts = np.sqrt(tally.rows_noise), tally.rows.copy()
    floors = np.full(len(counts), min(max(sd, 1) / 2 / rows, TUNING.hidden / len(counts)))
    if counts[-1] < 3 * sd:  # Most columns have no missing values, so those must stand out.
        counts[-1], floors[-1] = -rows, floors[-1] / 10
    mass = onto_simplex(counts / rows) + floors
    return mass / mass.sum()


def _ordered(centres: Floats, mass: Floats) -> Floats:
    """The kernel of a line plus a random walk over the bins. The cell for missing stands apart."""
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
    kernel[:-1, :-1] = TUNING.trend * np.outer(place, place) + TUNING.wander * walk
    return kernel


def _posterior(kernel: Floats, observed: Floats, noise: Floats) -> tuple[Floats, Floats]:
    """The mean and the covariance of the effect, averaged over the kernel's scales."""
    sd = np.sqrt(noise)
    values, vectors = np.linalg.eigh(kernel / np.outer(sd, sd))
    signal, seen = np.outer(TUNING.scales, values.clip(min=0)), (observed / sd) @ vectors
    chances, gains = _evidence(signal + 1, seen), signal / (signal + 1)
    basis = vectors * sd[:, None]
    means = (gains * seen) @ basis.T
    mean = chances @ means
    between = ((means - mean).T * chances) @ (means - mean)
    return mean, (basis * (chances @ gains)) @ basis.T + between


def _evidence(variances: Floats, seen: Floats) -> Floats:
    """The chance of each line of `variances`, given independent centred normal observations."""
    likelihood = -(np.log(variances) + seen**2 / variances).sum(axis=1) / 2
    chances = np.exp(likelihood - likelihood.max())
    return chances / chances.sum()


def _wide(cells: Cells, mass: Floats, observed: Floats, noise: Floats) -> Term:
    """Many categories, in linear time: shrink each alone, and leave only the sizes to learn."""
    scales, guess = np.array(TUNING.scales)[:, None], np.zeros_like(observed)
    for i, (seen, variance) in enumerate(zip(observed, noise, strict=True)):
        guess[i] = _evidence(scales + variance, seen) @ (scales / (scales + variance)) * seen
    guess -= (guess @ mass)[:, None]
    root = np.sqrt(mass)
    _, sizes, vectors = np.linalg.svd(guess * root, full_matrices=False)
    strengths = (sizes**2 / len(guess)).clip(min=1e-12)
    return Term(cells, mass, guess, (vectors / root).T, strengths)
