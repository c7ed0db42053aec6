"""The trade-off curve: the best that a test for one person's presence can do."""

import math
from collections.abc import Iterable
from functools import partial

import numpy as np

from privdl.accounting.composition import Composition
from privdl.accounting.inversion import Spectrum
from privdl.accounting.losses import Array, LossDistribution
from privdl.accounting.releases import checked, compose
from privdl.accounting.search import tilts_around_best
from privdl.accounting.solving import chernoff_log_delta, epsilon_of, first_tilt
from privdl.accounting.sources import Releases, schedules_of

_TAIL = 1e-14
_KNOTS = 1000
_MAX_EPSILON = 60.0  # Larger ones bear only on false-positive rates below 1e-26.


def tradeoff(releases: Releases, false_positive_rates: Iterable[float]) -> list[float]:
    """The highest true-positive rate of any test for one person's data.

    It holds for a schedule fixed in advance, whether the attacker claims presence or absence.

    Parameters
    ----------
    releases
        Release values, dicts of fields, rows of a file, a DataFrame, other tools' records (see
        `read_record`), or a list of any of those.
    false_positive_rates : iterable of float
        Each from 0 to 1.

    Returns
    -------
    list of float
        An upper bound at each rate.

    Examples
    --------
    >>> from privdl.accounting import tradeoff
    >>> [round(rate, 2) for rate in tradeoff([{"mechanism": "gdp", "mu": 1}], [0.01, 0.1])]
    [0.09, 0.39]
    """
    rates = [checked("A false-positive rate", rate, 0, 1) for rate in false_positive_rates]
    curves = [
        np.min([_curve(way, rates) for way in compose(schedule).alternatives()], axis=0)
        for schedule in schedules_of(releases)
    ]
    return np.max(curves, axis=0).tolist()


def _curve(composition: Composition, rates: list[float]) -> list[float]:
    losses = [loss for loss in composition.losses(_TAIL) if not loss.empty]
    last = max((epsilon_of(loss, 1e-12).upper for loss in losses), default=0.0)
    epsilons = np.linspace(0, min(last * (1 + 1e-9), _MAX_EPSILON), _KNOTS)
    deltas = np.max([np.zeros(_KNOTS), *(_deltas(loss, epsilons) for loss in losses)], axis=0)
    deltas = composition.failure + (1 - composition.failure) * (
        deltas + (_TAIL if composition.gridded else 0)
    )
    growth = np.exp(epsilons)
    # Each (epsilon, delta) bounds the curve by a line and by that line's mirror image.
    lines = (np.minimum(deltas + growth * rate, 1 - (1 - deltas - rate) / growth) for rate in rates)
    return [min(1.0, float(line.min()) + 1e-15) for line in lines]


def _deltas(loss: LossDistribution, epsilons: Array) -> Array:
    """An upper bound on delta at each epsilon: the least of several bounds that all hold."""
    deltas = np.where(epsilons >= loss.top + loss.error(0), 0.0, 1.0)
    tilt = first_tilt(loss, -1)
    # Each pass aims where the last is no longer accurate, further down the tail.
    level = 1.0
    while level > 1e-11 and (deltas <= level).any():
        x = float(epsilons[np.argmax(deltas <= level)])
        tilts, moments = tilts_around_best(loss, partial(chernoff_log_delta, x), tilt)
        chernoff = chernoff_log_delta(epsilons[:, None], tilts, moments).min(axis=1)
        deltas = np.minimum(deltas, np.exp(np.clip(chernoff, -690, 0)))
        here = min(level, float(deltas[epsilons.searchsorted(x)]))
        if loss.invertible and here > 1e-200:
            error = math.log(here * (2e-4 if level > 1e-3 else 1e-3))
            spectrum = Spectrum(loss, tilts, moments, x, error, smoothing=1e-3)
            deltas = np.minimum(deltas, spectrum.upper_curve(epsilons))
        level = here / (10 if level > 1e-3 else 100)
    return deltas
