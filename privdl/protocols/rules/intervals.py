"""Unions of intervals, agnostically and in one round (Theorem 16 of Balcan and others, 2012).

Each site cuts the line into segments of about equal mass, and sends their borders and label
counts. The centre finds the best union for those counts. Only the segments that hold an end of an
interval can be misjudged, which with 4·intervals/error segments costs at most about `error`.
"""

import math
from typing import Annotated, Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, TypeAdapter

from privdl.core.expressions import Floats
from privdl.core.work import Work
from privdl.errors import InputError
from privdl.protocols.messages import read_message, with_tuning
from privdl.protocols.model import Hypothesis
from privdl.protocols.protocol import Protocol
from privdl.protocols.rules.conditions import Axis, Mask, Ruler, rulers
from privdl.protocols.rules.hypotheses import rule_list
from privdl.protocols.rules.tuning import IntervalsTuning
from privdl.protocols.survey import chance, class_tables
from privdl.protocols.targets import binary_label
from privdl.queries import Counts, Plan, Schema, SiteHalf
from privdl.queries.meter import pack, unpack

DIGITS = 6  # Of a border, relative to the column's range.
MAX_SEGMENTS = 20_000
LEVELS = 255  # A count is sent as this many steps either side of 0.
_MESSAGE = TypeAdapter(tuple[str, Annotated[int, Field(ge=1, le=MAX_SEGMENTS)]])
Ticks = NDArray[np.int64]


class Intervals(Protocol):
    """Predicts the positive class where one numeric column is in a union of intervals."""

    name: ClassVar[str] = "intervals"
    column: str | None = None  # By default the first that holds numbers.
    intervals: int = Field(default=3, ge=1, le=100)
    error: float = Field(default=0.05, gt=0, lt=1)  # Allowed beyond that of the best union.
    tuning: IntervalsTuning = Field(default=IntervalsTuning(), exclude=True, repr=False)

    def check(self, schema: Schema) -> None:
        binary_label(schema)
        _ruler(schema, self._column(schema))
        if self.segments > MAX_SEGMENTS:
            least = 4 * self.intervals / MAX_SEGMENTS
            raise InputError(f"With {self.intervals} intervals, error must be at least {least:g}.")

    def steps(self, schema: Schema) -> int:
        return DIGITS

    def work(self, schema: Schema) -> Work:
        # At each digit but the first, at most `segments` cells are split in ten.
        return Work(5, 0, 35 + 9 * (DIGITS - 1) * self.segments)

    @property
    def segments(self) -> int:
        return math.ceil(4 * self.intervals / self.error)

    def learn(self, plan: Plan) -> Hypothesis:
        column = self._column(plan.schema)
        ruler = _ruler(plan.schema, column)
        replies = plan.run(SITE_HALF, with_tuning([column, self.segments], self.tuning), 1.0)
        summaries = [_decode(ruler, *reply) for reply in replies]
        ticks = np.unique(np.concatenate([borders for borders, _ in summaries]))
        counts = np.zeros((len(ticks) - 1, 2))
        for borders, table in summaries:  # Spread each segment's rows evenly along it.
            for label, below in enumerate(np.pad(table, ((1, 0), (0, 0))).cumsum(axis=0).T):
                counts[:, label] += np.diff(np.interp(ticks, borders, below))
        penalty = self.tuning.penalty * plan.sd(Counts(), 1)
        inside = best_union(counts[:, 1] - counts[:, 0], self.intervals, penalty)
        union = Axis.of(plan.schema, column, ruler.at(ticks[1:-1])).among([*inside, False])
        sides = [inside, ~inside] if inside.any() else [~inside]
        chances = [chance(counts[side].sum(axis=0), sd=0, prior=0.5) for side in sides]
        return rule_list(plan.schema, [union][: len(sides) - 1], chances, measured=True)

    def _column(self, schema: Schema) -> str:
        column = self.column or next(iter(rulers(schema, 1)), None)
        if column is None:
            raise InputError("Intervals need a column of numbers. Use decision-list.")
        return column


def best_union(gains: Floats, intervals: int, penalty: float = 0.0) -> Mask:
    """The cells of the union of at most `intervals` runs with most gain, less `penalty` a run."""
    # State s has passed s ends of intervals, so the odd states are inside one.
    totals = np.pad(gains.cumsum(), (1, 0))
    best, entries, finals = np.zeros(len(totals)), [], [0.0]
    for state in range(1, 2 * intervals + 1):
        earned = totals * (state % 2)
        entries.append(best - earned - penalty * (state % 2))
        best = np.maximum.accumulate(entries[-1]) + earned
        finals.append(best[-1])
    inside, stop = np.zeros(len(gains), bool), len(gains)
    for state in range(2 * int(np.round(finals[::2], 6).argmax()), 0, -1):
        start = int(entries[state - 1][: stop + 1].round(6).argmax())
        inside[start:stop], stop = state % 2, start
    return inside


def summarise(plan: Plan, message: Any) -> list[Any]:
    """The site half."""
    (column, segments), tuning = read_message(message, _MESSAGE, IntervalsTuning)
    ruler = _ruler(plan.schema, column)
    borders = _borders(plan, column, ruler, segments, tuning)
    (counts,), _ = class_tables(plan, [ruler.bins(column, borders)], plan.left)
    counts = counts[:-1]
    unit = float(f"{max(np.abs(counts).max() / LEVELS * 1.01, 1):.3g}")
    numbers = np.concatenate([borders, np.rint(counts / unit).ravel() + LEVELS])
    return [len(borders), unit, pack(numbers, _limits(ruler, len(borders)))]


def _borders(
    plan: Plan, column: str, ruler: Ruler, segments: int, tuning: IntervalsTuning
) -> Ticks:
    """Approximate quantiles: split heavy cells, a digit at a time, then join light ones."""
    step = 10 ** (DIGITS - 1)
    ticks = np.arange(0, ruler.ticks, step)  # Where each cell starts.
    heavy, mass = np.ones(len(ticks), bool), np.zeros(len(ticks))
    while True:
        answer = plan.ask(Counts((ruler.bins(column, ticks[1:]),)), tuning.border_share / DIGITS)
        mass[heavy] = answer.values[:-1][heavy]
        if step == 10 ** (DIGITS - 1):
            # Finer segments than the noise would add more of it than they remove in rounding.
            quota = max(mass.sum() / segments, answer.sd, 1)
        heavy &= mass > max(quota, tuning.heavy * answer.sd)
        heavy[np.argsort(-mass * heavy)[segments:]] = False  # Only noise can make more heavy.
        if step == 1 or not heavy.any():
            break
        step, pieces = step // 10, np.where(heavy, 10, 1)
        ticks = np.union1d(ticks, ticks[heavy, None] + step * np.arange(10))
        heavy, mass = heavy.repeat(pieces), mass.repeat(pieces)
    borders, load = [], 0.0
    for tick, rows in zip(ticks, mass, strict=True):
        if load > 0 and load + rows > quota:
            borders.append(tick)
            load = 0.0
        load += rows
    return np.array(borders[:: len(borders) // (10 * segments) + 1], np.int64)


def _ruler(schema: Schema, column: str) -> Ruler:
    schema.numeric(column)
    return rulers(schema, DIGITS)[column]


def _limits(ruler: Ruler, borders: int) -> list[int]:
    return [ruler.ticks] * borders + [2 * LEVELS + 1] * (2 * borders + 2)


def _decode(ruler: Ruler, borders: int, unit: float, text: str) -> tuple[Ticks, Floats]:
    numbers = unpack(text, _limits(ruler, borders))
    counts = (numbers[borders:].reshape(-1, 2) - LEVELS).astype(float) * unit
    return np.concatenate([[0], numbers[:borders], [ruler.ticks]]), counts


SITE_HALF = SiteHalf("segments", summarise)
