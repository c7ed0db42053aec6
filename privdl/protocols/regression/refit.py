"""The centre's step of ReBoot: fit one model to bootstrap samples from all the local ones."""

import math

import numpy as np

from privdl.core.expressions import Floats
from privdl.protocols.regression.families import ETA, OUTCOME
from privdl.protocols.regression.local import LocalFits
from privdl.protocols.regression.newton import minimise

_BATCH, _BATCHES = 256, 2_000


def refit_soft(fits: LocalFits, z: Floats) -> Floats:
    """Minimise the ReBoot loss on the rows `z`, with the outcomes' expectation taken exactly.

    The score is linear in the outcome, so each row needs only the local models' mean prediction.
    """
    family, labels = fits.problem.family, np.zeros(len(z))
    mean, score, slope = family.mean(ETA), family.score(OUTCOME, ETA), family.slope(ETA)
    for weight, beta in zip(fits.weights, _denoised(fits), strict=True):
        labels += weight * family.at(mean, z @ beta)

    def gradient(beta: Floats) -> Floats:
        return family.at(score, z @ beta, outcome=labels) @ z / len(z)

    def curvature(beta: Floats) -> Floats:
        return (z.T * family.at(slope, z @ beta)) @ z / len(z)

    return minimise(fits.problem, fits.average, gradient, curvature, tolerance=1e-7).beta


def refit_sampled(fits: LocalFits, z: Floats, rng: np.random.Generator) -> Floats:
    """The paper's Algorithm 1: mini-batch SGD on fresh draws of a site, a row and an outcome.

    It needs only that the family can be sampled. The result is the mean of the later iterates.
    """
    problem, betas, beta = fits.problem, _denoised(fits), fits.average
    family, score = problem.family, problem.family.score(OUTCOME, ETA)
    curvature = (z.T * family.at(family.slope(ETA), z @ beta)) @ z / len(z)
    ridge = 1e-2 * curvature.diagonal().mean() + 1e-200
    rate = np.linalg.inv(curvature + ridge * np.eye(len(beta))) / (2 + len(beta) / _BATCH)
    total = np.zeros(len(beta))
    for step in range(-_BATCHES // 10, _BATCHES):
        batch = z[rng.integers(len(z), size=_BATCH)]
        local = betas[rng.choice(len(betas), _BATCH, p=fits.weights)]
        outcomes = family.sample(np.einsum("ij,ij->i", batch, local), rng)
        move = rate @ (family.at(score, batch @ beta, outcome=outcomes) @ batch) / _BATCH
        move /= math.sqrt(1 + max(step, 0) / 20)
        beta = beta + move / max(1, problem.design.rms(move) / family.unit)
        total += beta * (step >= 0)
    return total / _BATCHES


def _denoised(fits: LocalFits) -> Floats:
    """The local models, drawn toward their mean until only their spread without noise is left.

    Mixing models flattens the refit. That cancels the bias that sampling gives to local fits,
    but noise brings no such bias to cancel, and a noisy fit's shrinkage has cancelled some.
    Noise can also throw one fit far out, and under a log link that one would outweigh the rest.
    """
    if not fits.noises.any():
        return fits.betas
    family, design, tuning = fits.problem.family, fits.problem.design, fits.problem.design.tuning

    def squares(gaps: Floats) -> Floats:
        return np.einsum("ij,ij->i", design.moments.times(gaps), gaps).clip(min=1e-300)

    lengths = np.sqrt(squares(gaps := fits.betas - fits.average))
    gaps *= np.minimum(1, tuning.farthest * np.median(lengths) / lengths)[:, None]
    gaps -= fits.weights @ gaps
    spread = fits.weights @ squares(gaps)
    noise = tuning.noise_allowance * (fits.weights * (1 - fits.weights)) @ fits.noises
    most = tuning.most_spread[family.bounded] * family.unit**2
    return fits.average + gaps * math.sqrt(
        np.clip(tuning.mixed * (spread - noise), 0, most) / spread
    )
