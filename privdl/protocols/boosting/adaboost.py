"""Weight-based boosting through the oracle (Balcan, Blum, Fine and Mansour 2012, Lemma 9).

The paper's sites send a weighted sample each round. Ours answer statistical queries on the
weighted rows instead. Weights are capped at 1, as in MadaBoost (Domingo and Watanabe 2000), which
bounds what one row can add to an answer however often it is misclassified.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field, field_serializer

from privdl.core.nodes import MAX_CELLS
from privdl.core.work import Work
from privdl.errors import InputError
from privdl.protocols.boosting.additive import cut
from privdl.protocols.boosting.calibration import corrections
from privdl.protocols.boosting.classes import Classes
from privdl.protocols.boosting.scores import Effect
from privdl.protocols.boosting.smoothing import smooth
from privdl.protocols.boosting.splits import Splits
from privdl.protocols.boosting.tuning import (
    BOOSTING,
    MOST_SCORE_BINS,
    BoostingTuning,
    ByNoise,
    Schedule,
)
from privdl.protocols.model import Hypothesis
from privdl.protocols.protocol import Protocol
from privdl.protocols.survey import chance, feature_cells, outlines_work
from privdl.protocols.targets import binary_label
from privdl.queries import (
    Add,
    Answer,
    Apply,
    Bins,
    Cells,
    Clip,
    Constant,
    Feature,
    Fill,
    Lookup,
    Multiply,
    OneHot,
    Plan,
    Scalar,
    Schema,
    Sum,
)


@dataclass(frozen=True)
class AdaBoostTuning:
    count_share: float = 0.02
    calibrate_share: float = 0.04
    vote_part: float = 0.15  # Of a round, to measure its hypothesis's error.
    rounds: ByNoise = (3, 10)  # At signal 1.
    most_rounds: int = 50
    bins: ByNoise = (9, 12)  # At signal 1.
    most_bins: int = 32
    group_share: float = 0.4  # For stumps, to sort the categories of very wide columns
    groups: int = 9  # into this many groups.
    boosting: BoostingTuning = BOOSTING  # To locate, smooth and calibrate.


@dataclass
class WeightedRows:
    """What a weak learner sees in one round: the weighted rows, through part of the plan."""

    schema: Schema
    cells: dict[str, Cells]  # Each feature's categories, or bins that follow the data.
    label: Scalar  # +1 or −1.
    weight: Scalar  # From 0 to 1.
    _plan: Plan
    _share: float
    left: float = 1.0  # The fraction of this round's budget that is still to spend.

    def correlations(self, features: list[Feature], part: float = 1.0) -> Answer:
        """Σ weight · label · feature, for `part` of the round's budget."""
        return self.ask(Sum((Multiply((self.weight, self.label)),), tuple(features)), part)

    def ask(self, query: Sum, part: float = 1.0) -> Answer:
        """Any sum, for `part` of the round's budget. It should be built from `weight`."""
        if not 0 < part <= self.left + 1e-12:
            raise InputError(f"The weak learner asked for {part:g}, and {self.left:g} is left.")
        self.left -= part
        return self._plan.ask(query, part * self._share)


WeakLearner = Callable[[WeightedRows], Scalar]  # Its result is a vote from −1 to 1.


def stumps(rows: WeightedRows) -> Scalar:
    """The best split of one column: at a threshold, or of its categories into two groups."""
    partitions = list(rows.cells.values())
    answer = rows.correlations([OneHot(cells) for cells in partitions])
    options: list[tuple[float, Cells, Any]] = []
    for cells, totals in zip(partitions, answer.parts(), strict=True):
        if isinstance(cells, Bins):
            lead = totals[:-1].sum() - 2 * np.append(0, np.cumsum(totals[:-2]))
            cut = int(abs(lead).argmax())
            votes = np.where(np.arange(len(totals)) < cut, -1.0, 1.0) * np.sign(lead[cut])
            votes[-1] = np.sign(totals[-1]) * (abs(totals[-1]) > 2 * answer.sd)
            luck = answer.sd * math.sqrt(len(totals))
        else:
            votes = np.where(totals > 0, 1.0, -1.0)
            luck = 0.8 * answer.sd * (abs(totals) < 2 * answer.sd).sum()
        # Noise alone gives a column with many cells an edge, which must not win it the round.
        options.append((votes @ totals - luck, cells, votes))
    _, cells, votes = max(options, key=lambda option: option[0])
    return Lookup(cells, votes.tolist())


class AdaBoost(Protocol):
    """A weighted vote of weak hypotheses, for two classes. `AdaBoostClassifier` has an example.

    Parameters
    ----------
    rounds : int, optional
        By default up to 50, as the noise allows.
    weak_learner : callable, optional
        From a round's `WeightedRows` to a vote from −1 to 1. By default, `stumps`.
    tuning : AdaBoostTuning, optional
        Other constants, for benchmarks. A model does not record them.
    """

    name: ClassVar[str] = "adaboost"
    totals_only: ClassVar[bool] = True
    rounds: Annotated[int, Field(ge=1, le=500)] | None = None
    weak_learner: WeakLearner | None = None
    tuning: AdaBoostTuning = Field(default=AdaBoostTuning(), exclude=True, repr=False)

    @field_serializer("weak_learner")
    def _named(self, learner: WeakLearner | None) -> str | None:
        return learner and getattr(learner, "__name__", type(learner).__name__)

    def check(self, schema: Schema) -> None:
        binary_label(schema)
        if self.work(schema).numbers > MAX_CELLS:
            raise InputError("The schema has too many categories. Merge some, or `ignore` columns.")

    def work(self, schema: Schema) -> Work:
        """It cannot foresee the queries of a weak learner of your own, or the size of its votes."""
        cells = feature_cells(schema, self.tuning.most_bins)
        wide = sum(size for size in cells if size > self.tuning.boosting.widest)
        # A column has up to 4 nodes in the weight, and 5 passes as a feature.
        numbers = max(sum(cells), 3 * wide, 3 * (MOST_SCORE_BINS + 1))
        return outlines_work(schema) | Work(9 * len(cells) + 50, 2, numbers)

    def learn(self, plan: Plan) -> Hypothesis:
        schema, tuning = plan.schema, self.tuning
        constants = replace(tuning.boosting, bins=tuning.bins)
        classes = Classes.ask(plan, tuning.count_share, constants)
        schedule = Schedule.of(plan, classes.rows, constants)
        bins = min(schedule.bins + 1, tuning.most_bins)
        cells = dict(zip(schema.features, cut(plan, classes.rows, schedule, bins)[0], strict=True))
        if self.weak_learner is None:
            cells |= _grouped(plan, classes, schedule, cells, tuning)
        affordable = round(tuning.rounds[schedule.kind] * schedule.signal**0.5)
        rounds = self.rounds or min(max(affordable, 1), tuning.most_rounds)
        share = (plan.left - tuning.calibrate_share) / rounds
        label = Lookup(classes.label, (-1.0, 1.0, None))

        # The vote estimates half the log-odds. Starting from the base rate saves a round.
        start, votes, sizes = float(classes.base[0]) / 2, list[Scalar](), list[float]()
        for _ in range(rounds):
            margin = Multiply((label, _total(start, votes, sizes)))
            weight = Clip(Apply("exp", Apply("negative", margin)), 0, 1)
            rows = WeightedRows(schema, cells, label, weight, plan, share * (1 - tuning.vote_part))
            votes.append(_vote((self.weak_learner or stumps)(rows)))
            sizes.append(_size(plan, rows, votes[-1], share * tuning.vote_part))

        odds = _total(2 * start, votes, [2 * size for size in sizes])
        middle, sd = 2 * np.array([[start], [np.linalg.norm(sizes)]])
        (offset,), (slope,) = corrections(plan, classes, schedule, [odds], middle, sd)
        score = _total(offset + 2 * slope * start, votes, [2 * slope * size for size in sizes])
        return Hypothesis(link="logit", scores=(score,), details={"rounds": rounds})


def _grouped(
    plan: Plan,
    classes: Classes,
    schedule: Schedule,
    cells: dict[str, Cells],
    tuning: AdaBoostTuning,
) -> dict[str, Cells]:
    """The very wide columns, each as a few groups of categories with about the same odds.

    They are counted once. Counting each category in each round would show little but noise.
    """
    wide = {n: c for n, c in cells.items() if c.size(plan.schema) > tuning.boosting.widest}
    if not wide:
        return {}
    partitions = list(wide.values())
    outcome, found = classes.totals(plan, partitions, tuning.group_share)
    terms, _ = smooth(partitions, [None] * len(wide), found, outcome, schedule)
    return {
        name: Splits.of(name, Effect(term.cells, term.mass, term.guess), 0).partition(tuning.groups)
        for name, term in zip(wide, terms, strict=True)
    }


def _vote(hypothesis: Scalar) -> Scalar:
    """The hypothesis as a number from −1 to 1 on every row."""
    if isinstance(hypothesis, Lookup):
        table = tuple(min(max(entry or 0.0, -1.0), 1.0) for entry in hypothesis.table)
        return replace(hypothesis, table=table)
    return Fill(Clip(hypothesis, -1, 1), 0)


def _size(plan: Plan, rows: WeightedRows, vote: Scalar, share: float) -> float:
    """AdaBoost's ½·ln(right/wrong), from a fresh answer and drawn toward 0 by its noise."""
    agreement = Multiply((rows.label, vote))
    if isinstance(vote, Lookup) and {*vote.table} <= {-1, 0, 1}:  # Then the weight is sent once.
        answer = plan.ask(Sum((rows.weight,), (OneHot(Bins(agreement, (-0.5, 0.5))),)), share)
        totals = answer.values[[0, 2]]
    else:
        halves = (Add((Constant(0.5), Multiply((agreement, Constant(by))))) for by in (-0.5, 0.5))
        answer = plan.ask(Sum(tuple(Multiply((rows.weight, h)) for h in halves), bound=1.0), share)
        totals = answer.values
    right = chance(totals, 4 * answer.sd + 1, 0.5)
    return 0.5 * math.log(right / (1 - right))


def _total(start: float, votes: list[Scalar], sizes: list[float]) -> Scalar:
    """The weighted vote. Stumps on one column become one table, so rounds do not slow down."""
    tables: dict[Cells, Any] = {}
    others: list[Scalar] = []
    for vote, size in zip(votes, sizes, strict=True):
        if isinstance(vote, Lookup):
            tables[vote.cells] = tables.get(vote.cells, 0) + size * np.array(vote.table)
        else:
            others.append(Multiply((vote, Constant(size))))
    lookups = (Lookup(cells, table.tolist()) for cells, table in tables.items())
    return Add((Constant(start), *lookups, *others))
