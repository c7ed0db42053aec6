"""Each column's own distribution, roughly, through the oracle. It sets scales, never a result."""

import math
from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from privdl.core.expressions import Floats
from privdl.core.schema import Strict
from privdl.protocols.regression.families import minus, outcome_of, times
from privdl.protocols.regression.tuning import PredictionTuning
from privdl.protocols.targets import classes_of, target_of
from privdl.queries import (
    Between,
    Categorical,
    Categories,
    Clip,
    Column,
    Constant,
    Counts,
    Not,
    Plan,
    Scalar,
    Schema,
    Sum,
    Value,
)

_COLUMNS_A_QUERY = 64  # A site holds every weight of a block of rows in memory at once.
_USUAL_SCALE = 0.2  # Of a range: the guess at a standard deviation that noise hides.
SEEN_MISSING = 5  # Standard deviations of noise. Most columns have no missing value.
Fraction = Annotated[float, Field(ge=0, le=1)]


class Spread(Strict):
    """A column of numbers. `missing` is the fraction of rows without one."""

    centre: float
    scale: float = Field(gt=0)
    missing: Fraction = 0.0


class Shares(Strict):
    """The fraction of rows in each category, then missing. 0 is too few to tell from none."""

    shares: tuple[Fraction, ...]


class Survey(Strict):
    """The columns of the rows that have a target."""

    columns: dict[str, Spread | Shares]
    rows: float = Field(default=1.0, ge=1)

    def but(self, name: str, spread: Spread) -> "Survey":
        return self.model_copy(update={"columns": self.columns | {name: spread}})


def unsurveyed(schema: Schema) -> dict[str, Spread | Shares]:
    """What the schema alone suggests of the features."""
    columns: dict[str, Spread | Shares] = {}
    for name in schema.features:
        if isinstance(spec := schema[name], Categorical):
            columns[name] = Shares(shares=(*[1 / len(spec.categories)] * len(spec.categories), 0))
        else:
            columns[name] = Spread(centre=sum(spec.range) / 2, scale=float(np.ptp(spec.range)) / 4)
    return columns


def labelled(schema: Schema) -> Scalar:
    """Holds on the rows that have a target."""
    return Between(outcome_of(schema)[0])


def is_exact(plan: Plan) -> bool:
    # Not a count: at a huge epsilon its noise rounds to 0, and a sum's lattice is far finer.
    return plan.sd(Sum(features=(Value(Constant(1)),)), 1) == 0


def is_spent(plan: Plan) -> bool:
    return plan.left < 1e-6


def at_least_noise(count: float, sd: float) -> float:
    """A noisy count that is safe to divide by."""
    return max(math.hypot(max(count, 0), sd), 1.0)


def survey_target(plan: Plan, tuning: PredictionTuning, peers: int = 1) -> Survey:
    """The rows, and the target's mean and spread: what the constant model needs.

    Shares grow until noise adds little to that model's loss, once it is averaged with those of
    `peers` sites. If that needs a large part of the plan, it gets all, and nothing else is learned.
    """
    value, (low, high) = outcome_of(plan.schema)
    binary, place = bool(classes_of(plan.schema)), _place(value, low, high)
    query = Sum((minus(Constant(1), place), place), bound=1)
    whole, share = plan.left, tuning.first_look[plan.norm - 1] * plan.left
    totals, precision = np.zeros(2), 0.0
    while True:
        answer = plan.ask(query, share)
        weight = (answer.sd + 1e-9) ** -2
        totals, precision = totals + weight * answer.values, precision + weight
        sd, spent = precision**-0.5, whole - plan.left
        mean = float(_mean(totals / precision, sd))
        rows = at_least_noise(totals.sum() / precision, 1.5 * sd)
        variance = mean * (1 - mean)  # Of a class. A number's is at most this.
        error = (sd / rows) ** 2 * (1 - 2 * variance)  # The variance of the noise on the mean.
        loss = -2 * (mean * math.log(mean) + (1 - mean) * math.log1p(-mean)) if binary else 1
        excess = error / variance / loss / tuning.constant_excess[binary] / peers
        room = tuning.constant_most[binary] * whole - spent
        if excess <= 1 or is_spent(plan) or (room <= 0 and not binary):
            break
        growth = min(max(excess ** (plan.norm / 2) - (plan.norm - 1), 0.5), 6)
        share = min(spent * growth, max(room, spent), plan.left) if room > 0 else plan.left
    scale = math.sqrt(variance)

    def closer(reach: float, share: float) -> list[float]:
        found = _closer(plan, [place], mean, error, rows, min(reach * scale, 1), share)
        return [float(part[0]) for part in found]

    # A number often fills a sliver of its range, and a narrow clip then has far less noise.
    if not (binary or is_spent(plan)):
        look = (0.5, min(spent, plan.left / 2)) if excess <= 1 else (1, plan.left)
        mean, error, scale = closer(*look)
    if not (binary or is_spent(plan)):
        noise = 1.5 * tuning.target_reach * plan.sd(query, plan.left) / rows  # Over the scale.
        needed = (noise / tuning.target_noise) ** plan.norm / peers
        mean, error, scale = closer(tuning.target_reach, plan.left * min(max(needed, 0.01), 0.66))
    spread = Spread(centre=low + (high - low) * mean, scale=(high - low) * scale)
    return Survey(columns={target_of(plan.schema): spread}, rows=rows)


def survey_features(plan: Plan, target: Survey, share: float, tuning: PredictionTuning) -> Survey:
    """`target`, with the shares of categories, then means, then mean absolute deviations."""
    schema, rows, columns = plan.schema, target.rows, dict(target.columns)
    factors = [name for name in schema.features if isinstance(schema[name], Categorical)]
    numbers = [name for name in schema.features if not isinstance(schema[name], Categorical)]
    each = share / (len(factors) + 2 * len(numbers))
    if factors:
        query = Counts(tuple(map(Categories, factors)), labelled(schema))
        answer = plan.ask(query, each * len(factors))
        for name, counts in zip(factors, answer.parts(), strict=True):
            columns[name] = shares_of(counts, answer.sd, rows, tuning)
    for first in range(0, len(numbers), _COLUMNS_A_QUERY):
        names = numbers[first : first + _COLUMNS_A_QUERY]
        ranges, part = [schema.numeric(name).range for name in names], each * len(names)
        places = [_place(Column(name), *ends) for name, ends in zip(names, ranges, strict=True)]
        # Three parts that add up to 1: how far from each end, and whether missing.
        parts = [(minus(Constant(1), place), place, Not(Between(place))) for place in places]
        totals, sd = _totals(plan, parts, part)
        missing = np.where(totals[2] > SEEN_MISSING * sd, totals[2] / rows, 0).clip(0, 1)
        present = np.maximum(rows * (1 - missing), max(sd, 1))
        means, errors = _mean(totals[:2], sd), (sd / present) ** 2
        reach = min(max(tuning.deviation_reach, tuning.deviation_noise * rows / (sd + 1e-9)), 1)
        means, _, scales = _closer(
            plan, places, means, errors, present, reach, part, tuning.scale_floor
        )
        scales += (_USUAL_SCALE - scales) * errors / (errors + _USUAL_SCALE**2)
        # A column that is centred wrongly repeats the intercept. Many would make steps overshoot.
        scales = np.maximum(
            scales, np.sqrt(errors.clip(max=0.1) * len(numbers) / tuning.off_centre)
        )
        for i, (low, high) in enumerate(ranges):
            centre, scale = low + (high - low) * means[i], (high - low) * scales[i]
            columns[names[i]] = Spread(centre=centre, scale=scale, missing=missing[i])
    return Survey(columns=columns, rows=rows)


def shares_of(counts: Floats, sd: float, rows: float, tuning: PredictionTuning) -> Shares:
    """From noisy counts, the last of which is of missing values."""
    seen = np.where(counts > tuning.seen * sd, counts, 0)
    if len(counts) <= tuning.few_cells and sd > 0.002 * rows:
        seen = counts.clip(min=sd / 2)  # The noise could hide a category that matters.
    seen[-1] *= counts[-1] > SEEN_MISSING * sd
    seen[counts[:-1].argmax()] += not seen.any()
    return Shares(shares=tuple((seen / seen.sum()).tolist()))


def _place(value: Scalar, low: float, high: float) -> Scalar:
    """The value, on a scale from 0 at `low` to 1 at `high`."""
    return times(minus(value, low), 1 / (high - low))


def _mean(totals: Floats, sd: float) -> Floats:
    """The mean of x, inside (0, 1), from noisy totals of 1 − x and of x."""
    padded = totals.clip(min=0) + sd / 4 + 1e-9 * (1 + np.abs(totals).max())
    return padded[1] / padded.sum(axis=0)


def _closer(
    plan: Plan,
    places: Sequence[Scalar],
    means: Floats | float,
    errors: Floats | float,
    rows: Floats | float,
    reach: float,
    share: float,
    floor: float = 1.0,
) -> tuple[Floats, Floats, Floats]:
    """Better means, their errors' variances, and scales, from the deviations up to `reach`.

    No scale is taken to be less than `floor` times its noise.
    """
    gaps = [
        times(minus(p, m), 1 / reach) for p, m in zip(places, np.ravel(means).tolist(), strict=True)
    ]
    parts = [(Clip(gap, 0, 1), Clip(times(gap, -1), 0, 1)) for gap in gaps]
    totals, sd = _totals(plan, parts, share)
    (above, below), noise = reach * totals / rows, math.sqrt(2) * reach * sd / rows
    # The mean of |z| is 1/1.25 for a standard normal z.
    scales = 1.25 * np.hypot((above + below).clip(min=0), floor * noise)
    gain = np.full(len(places), errors / (errors + noise**2 + 1e-12))
    closer = (means + gain * (above - below).clip(-reach, reach)).clip(0, 1)
    return closer, errors * (1 - gain), np.where(scales > 1e-8, scales.clip(max=0.5), 0.5)


def _totals(plan: Plan, parts: Sequence[Sequence[Scalar]], share: float) -> tuple[Floats, float]:
    """The totals of each column's parts, a line a part. In a row they add up to at most 1."""
    bound, weights = len(parts) ** (1 / plan.norm), tuple(p for column in parts for p in column)
    answer = plan.ask(Sum(weights, bound=bound, where=labelled(plan.schema)), share)
    return answer.values.reshape(len(parts), -1).T, answer.sd
