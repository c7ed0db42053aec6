"""Intersection-closed classes in one round (Theorems 3 and 13 of Balcan and others, 2012).

Each site sends the smallest hypothesis that holds its positive rows, which it finds by queries on
those rows alone. The centre takes the smallest that holds all of these. A hypothesis is a set of
cells for each category column and a range for each numeric one, so its size is fixed by the schema.
"""

from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, TypeAdapter

from privdl.core.work import Work
from privdl.errors import InputError
from privdl.protocols.messages import read_message, with_tuning
from privdl.protocols.model import Hypothesis
from privdl.protocols.protocol import Protocol
from privdl.protocols.rules.conditions import Axis, Condition, Ruler, rulers
from privdl.protocols.rules.hypotheses import NOMINAL, conjunction
from privdl.protocols.rules.tails import tail
from privdl.protocols.rules.tuning import ClosureTuning
from privdl.protocols.targets import binary_label
from privdl.queries import Between, Counts, Plan, Schema, SiteHalf
from privdl.queries.meter import pack, unpack

Integers = NDArray[np.int64]
Digits = Annotated[int, Field(ge=1, le=6)]
_MESSAGE = TypeAdapter(tuple[Literal[0, 1], Digits])


class OneRoundConjunction(Protocol):
    """For labels that some conjunction gives exactly: one wrong positive row can undo it."""

    name: ClassVar[str] = "conjunction-one-round"
    label: ClassVar[int] = 1  # The class whose rows the hypothesis encloses.
    digits: Digits = 2  # Of each threshold, relative to its range.
    tuning: ClosureTuning = Field(default=ClosureTuning(), exclude=True, repr=False)

    def check(self, schema: Schema) -> None:
        binary_label(schema)
        rulers(schema, self.digits)

    def steps(self, schema: Schema) -> int:
        return len(schema.features) + (self.digits - 1) * len(rulers(schema, self.digits))

    def work(self, schema: Schema) -> Work:
        # A ruler's first digit gives at most 32 steps, and a later one fewer.
        cells = (
            len(getattr(schema[name], "categories", range(33))) + 1 for name in schema.features
        )
        return Work(2 * len(schema.features) + 4, 0, sum(cells))

    def learn(self, plan: Plan) -> Hypothesis:
        schema, scales = plan.schema, rulers(plan.schema, self.digits)
        limits = [_limits(schema, name, scales) for name in schema.features]
        replies = plan.run(SITE_HALF, with_tuning([self.label, self.digits], self.tuning), 1.0)
        # Every number in a reply grows with the hypothesis, so the closure is their maximum.
        closure = np.max([unpack(reply, np.concatenate(limits)) for reply in replies], axis=0)
        parts = np.split(closure, np.cumsum([len(part) for part in limits])[:-1])
        conditions = [
            _condition(schema, name, part, scales.get(name))
            for name, part in zip(schema.features, parts, strict=True)
        ]
        if closure.any():  # A column where noise hides every positive row gives no condition.
            conditions = [condition for condition in conditions if any(condition.mask)]
        return conjunction(
            schema, conditions, NOMINAL, 1 - NOMINAL, label=self.label, measured=False
        )


class OneRoundDisjunction(OneRoundConjunction):
    """A disjunction's negative rows form a conjunction."""

    name: ClassVar[str] = "disjunction-one-round"
    label: ClassVar[int] = 0


class Box(OneRoundConjunction):
    """The same scheme with finer thresholds: two values a dimension from each site."""

    name: ClassVar[str] = "box"
    digits: Digits = 3

    def check(self, schema: Schema) -> None:
        super().check(schema)
        if not rulers(schema, self.digits):
            raise InputError("A box needs a column of numbers. Use conjunction-one-round.")


def smallest_hypothesis(plan: Plan, message: Any) -> str:
    """The site half."""
    (label, digits), tuning = read_message(message, _MESSAGE, ClosureTuning)
    schema, scales = plan.schema, rulers(plan.schema, digits)
    positive = Between(binary_label(schema), label, label)
    step = 10 ** (digits - 1)
    ticks = {name: np.arange(step, ruler.ticks, step) for name, ruler in scales.items()}
    axes = [
        Axis.of(schema, name, scales[name].at(ticks[name]) if name in scales else ())
        for name in schema.features
    ]
    share = max(tuning.first_share, len(axes) / (len(axes) + (digits - 1) * len(scales)))
    answer = plan.ask(Counts(tuple(axis.cells for axis in axes), positive), share)
    rows = np.average([p.sum() for p in answer.parts()], weights=1 / np.array(answer.widths))
    # One false alarm at one site costs a literal, so with many rows the threshold is raised.
    alarm = np.clip((2 * answer.sd / max(rows, 1)) ** 2, 1e-12, tuning.false_alarm)
    found, ranges = {}, {}
    for axis, counts in zip(axes, answer.parts(), strict=True):
        found[axis.column] = seen = counts > tail(plan, alarm / (axis.size - 2 or 1)) * answer.sd
        if axis.column in scales and (cells := np.flatnonzero(seen[:-1])).size:
            ranges[axis.column] = int(cells[0]) * step, int(cells[-1] + 1) * step
    for level in range(digits - 1 if ranges else 0, 0, -1):
        ranges = _tighten(plan, positive, scales, ranges, 10 ** (level - 1), plan.left / level)

    parts: list[Any] = []
    for name, seen in found.items():
        if name in scales:
            low, high = ranges.get(name, (scales[name].ticks, 0))
            parts.append([scales[name].ticks - low, high, seen[-1]])
        else:
            parts.append(seen)
    limits = np.concatenate([_limits(schema, name, scales) for name in schema.features])
    # With too few rows to see, what was found is noise, and would widen the others' hypotheses.
    return pack(np.concatenate(parts) * (rows > 2 * answer.sd), limits)


def _tighten(
    plan: Plan,
    positive: Between,
    scales: dict[str, Ruler],
    ranges: dict[str, tuple[int, int]],
    step: int,
    share: float,
) -> dict[str, tuple[int, int]]:
    """Move both ends of each range inward, by up to nine steps, past cells that look empty."""
    inward = step * np.arange(10)
    ticks = {name: np.union1d(low + inward, high - inward) for name, (low, high) in ranges.items()}
    cells = tuple(scales[name].bins(name, ticks[name]) for name in ranges)
    answer = plan.ask(Counts(cells, positive), share)

    tighter = {}
    for (name, (low, high)), part in zip(ranges.items(), answer.parts(), strict=True):
        inside = part[1:-2]
        # The likeliest place for a step from no rows to the range's mean density.
        level = max(min(inside.sum() * step / (high - low) / 2, 2 * answer.sd), 1e-6)
        gaps = [np.append(0, level - end[:9]).cumsum().argmax() for end in (inside, inside[::-1])]
        start, stop = low + step * int(gaps[0]), high - step * int(gaps[1])
        tighter[name] = (start, stop) if start < stop else (low, high)
    return tighter


def _limits(schema: Schema, name: str, scales: dict[str, Ruler]) -> list[int]:
    """The number of values of each integer in a column's reply.

    A range is sent as ticks − low and high, which both grow with it, and then a bit for missing.
    """
    if name in scales:
        return [scales[name].ticks + 1, scales[name].ticks + 1, 2]
    return [2] * Axis.of(schema, name).size


def _condition(schema: Schema, name: str, numbers: Integers, ruler: Ruler | None) -> Condition:
    if ruler is None:
        axis, seen = Axis.of(schema, name), numbers > 0
    else:
        low, high = ruler.at([ruler.ticks - numbers[0], numbers[1]])
        least, most = schema.numeric(name).range
        axis = Axis.of(schema, name, [end for end in (low, high) if least < end <= most])
        starts = np.array([least, *axis.edges])
        seen = np.append((low <= starts) & (starts < high), numbers[2] > 0)
    # A column that positives fill says nothing, even though none of them lacked a value.
    return axis.among(seen | seen[:-1].all())


SITE_HALF = SiteHalf("closure", smallest_hypothesis)
