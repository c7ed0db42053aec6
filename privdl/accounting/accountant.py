"""Epsilon and delta of a schedule of releases that was fixed in advance.

The queries may depend on earlier answers. The kinds, sizes and number of the releases may not:
for that, see `adaptive_epsilon`.
"""

import math
from collections.abc import Callable, Sequence

from privdl.accounting.composition import Composition
from privdl.accounting.releases import Release, checked, compose, plain_sum
from privdl.accounting.solving import Bounds, delta_of, epsilon_of
from privdl.accounting.sources import Releases, schedules_of
from privdl.core.budget import MIN_DELTA
from privdl.errors import InputError

TAIL_SHARE = 1e-5  # The part of delta that is set aside for the tails that grids leave out.


def epsilon(releases: Releases, delta: float) -> float:
    """An epsilon that `releases` meet at `delta`, if their schedule was fixed in advance.

    Parameters
    ----------
    releases
        Release values, dicts of fields, rows of a file, a DataFrame, other tools' records (see
        `read_record`), or a list of any of those.
    delta : float
        0, or from 1e-100 to below 1.

    Returns
    -------
    float
        Never below the least such epsilon. Infinite if there is none.

    Examples
    --------
    >>> from privdl.accounting import epsilon
    >>> round(epsilon([{"mechanism": "pure", "epsilon": 0.1, "count": 100}], 1e-6), 2)
    4.77
    """
    return _worst(_epsilon, schedules_of(releases), checked_delta(delta), upper=True)


def epsilon_bounds(releases: Releases, delta: float) -> Bounds:
    """Bounds on the least epsilon that `releases` meet at `delta`.

    Parameters
    ----------
    releases
        Release values, dicts of fields, rows of a file, a DataFrame, other tools' records (see
        `read_record`), or a list of any of those.
    delta : float
        0, or from 1e-100 to below 1.

    Returns
    -------
    Bounds
        `upper` is what `epsilon` returns. Some such releases do reach `lower`.

    Examples
    --------
    >>> from privdl.accounting import epsilon_bounds
    >>> [round(side, 2) for side in epsilon_bounds([{"mechanism": "gdp", "mu": 1}], 1e-6)]
    [4.89, 4.89]
    """
    schedules, delta = schedules_of(releases), checked_delta(delta)
    return Bounds(*(_worst(_epsilon, schedules, delta, upper) for upper in (False, True)))


def delta(releases: Releases, epsilon: float) -> float:
    """A delta that `releases` meet at `epsilon`, if their schedule was fixed in advance.

    Parameters
    ----------
    releases
        Release values, dicts of fields, rows of a file, a DataFrame, other tools' records (see
        `read_record`), or a list of any of those.
    epsilon : float
        At least 0.

    Returns
    -------
    float
        Never below the least such delta.

    Examples
    --------
    >>> from privdl.accounting import delta
    >>> round(delta([{"mechanism": "gdp", "mu": 1}], epsilon=1), 3)
    0.127
    """
    return _worst(_delta, schedules_of(releases), checked("epsilon", epsilon, 0, 1e30), upper=True)


def delta_bounds(releases: Releases, epsilon: float) -> Bounds:
    """Bounds on the least delta that `releases` meet at `epsilon`.

    Parameters
    ----------
    releases
        Release values, dicts of fields, rows of a file, a DataFrame, other tools' records (see
        `read_record`), or a list of any of those.
    epsilon : float
        At least 0.

    Returns
    -------
    Bounds
        `upper` is what `delta` returns. Some such releases do reach `lower`.

    Examples
    --------
    >>> from privdl.accounting import delta_bounds
    >>> [round(side, 3) for side in delta_bounds([{"mechanism": "gdp", "mu": 1}], 1)]
    [0.127, 0.127]
    """
    schedules, epsilon = schedules_of(releases), checked("epsilon", epsilon, 0, 1e30)
    return Bounds(*(_worst(_delta, schedules, epsilon, upper) for upper in (False, True)))


def checked_delta(delta: float) -> float:
    delta = checked("delta", delta, 0, 1)
    if delta == 1 or 0 < delta < MIN_DELTA:
        raise InputError(f"delta must be 0, or from {MIN_DELTA:g} to below 1, not {delta:g}.")
    return delta


def _worst(
    figure: Callable[[Sequence[Release], Composition, float], float],
    schedules: list[list[Release]],
    at: float,
    upper: bool,
) -> float:
    """The largest `figure` over the schedules, each bounded in the way that suits it best."""
    worst = 0.0
    for releases in schedules:
        ways = compose(releases, upper).alternatives()
        worst = max(worst, min(figure(releases, way, at) for way in ways))
    return worst


def _epsilon(releases: Sequence[Release], composition: Composition, delta: float) -> float:
    upper, failure = composition.upper, composition.failure
    if delta <= failure:
        # Nothing is left for the noise, so every loss counts, however rare.
        total, own_delta = plain_sum(releases)
        if upper:
            return total if own_delta <= delta else math.inf
        return total * (1 - 1e-12) if delta == failure else math.inf
    # The whole delta is failure + (1 − failure)·(delta given no failure).
    room = min((delta - failure) / (1 - failure) * (1 + (-1e-14 if upper else 1e-14)), 1 - 1e-16)
    tail = room * TAIL_SHARE
    if upper and composition.gridded:
        room -= tail
    worst, top = 0.0, 0.0
    for loss in composition.losses(tail):
        found = epsilon_of(loss, room, enough=worst)
        worst, top = max(worst, found.upper if upper else found.lower), max(top, loss.top)
    if upper and worst >= top * (1 - 1e-9):
        total, own_delta = plain_sum(releases)
        return min(worst, total) if own_delta <= delta else worst
    return worst


def _delta(releases: Sequence[Release], composition: Composition, epsilon: float) -> float:
    upper = composition.upper
    total, own_delta = plain_sum(releases)
    if epsilon >= total:
        return min(composition.failure, own_delta)
    tail = 1e-12
    while True:
        worst = 0.0
        for loss in composition.losses(tail):
            found = delta_of(loss, epsilon, enough=worst)
            worst = max(worst, found.upper if upper else found.lower)
        # The tails must be small beside the answer, which was not known when they were cut.
        if not composition.gridded or tail <= max(worst * TAIL_SHARE * 10, 1e-40):
            break
        tail = max(worst, tail / 1000) * TAIL_SHARE
    if upper and composition.gridded:
        worst += tail
    whole = composition.failure + (1 - composition.failure) * worst
    return min(1.0, whole * (1 + (1e-14 if upper else -1e-14)))
