"""Gradient boosting of one shape for each column, and of pairs of columns where they pay.

The sites reweigh their own rows from the model so far, as in section 8 of Balcan, Blum, Fine and
Mansour (2012), and every round is a statistical query, as in their section 10.
"""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from privdl.core.nodes import MAX_CELLS, MAX_NODES
from privdl.core.query import MAX_WEIGHTS
from privdl.core.work import Work
from privdl.errors import InputError
from privdl.protocols.boosting.additive import Rounds, survey
from privdl.protocols.boosting.calibration import calibrated
from privdl.protocols.boosting.classes import Classes
from privdl.protocols.boosting.outcomes import Outcome
from privdl.protocols.boosting.pairs import MOST_DEPTH, PairSearch
from privdl.protocols.boosting.quantity import Quantity
from privdl.protocols.boosting.scores import Effect, Scores
from privdl.protocols.boosting.splits import MOST_GROUPS
from privdl.protocols.boosting.tuning import MOST_SCORE_BINS, BoostingTuning, Schedule
from privdl.protocols.model import Hypothesis
from privdl.protocols.protocol import Protocol
from privdl.protocols.survey import feature_cells, outlines_work
from privdl.protocols.targets import classes_of
from privdl.queries import Bins, Categories, Column, Lookup, Numeric, Plan, Schema

# A softmax repeats every score in every residual, and a pair's table doubles the residuals. Each
# is used only if the largest query then stays within these, which servers allow by default.
_MOST_PASSES, _MOST_ENTRIES, _MOST_WEIGHTS = 40_000, 500_000, 100
_LITTLE = 0.04  # The variance of a score, in log-odds, below which little was learned.


class Boosting(Protocol):
    """A sum of learned effects, for a target of classes or of numbers.

    Parameters
    ----------
    interactions : bool, default True
        Whether pairs of columns may have effects too. They get budget only where noisy answers
        show that they pay. False gives an additive model: one shape for each column.
    tuning : BoostingTuning, optional
        Other constants, for benchmarks. A model does not record them.
    """

    name: ClassVar[str] = "boosting"
    totals_only: ClassVar[bool] = True
    interactions: bool = True
    tuning: BoostingTuning = Field(default=BoostingTuning(), exclude=True, repr=False)

    def check(self, schema: Schema) -> None:
        if len(classes_of(schema)) == 1:
            raise InputError(f"The target {schema.target!r} needs at least two categories.")
        work = self.work(schema)
        if work.numbers > MAX_CELLS or work.passes > MAX_NODES or work.weights > MAX_WEIGHTS:
            raise InputError(
                "The schema has too many classes, columns or categories for boosting. "
                "Merge categories, or list some columns under `ignore`."
            )

    def work(self, schema: Schema) -> Work:
        return _work(schema, self._within_limits(schema))[0]

    def learn(self, plan: Plan) -> Hypothesis:
        tuning = self._within_limits(plan.schema)
        measure = Classes.measure if classes_of(plan.schema) else Quantity.measure
        outcome: Outcome = measure(plan, tuning)
        schedule = Schedule.of(plan, outcome.rows, tuning)
        need, kind = outcome.need(schedule), schedule.kind
        if need > tuning.constant_above[kind] * plan.left:
            return _constant(plan, outcome)
        keep = min(schedule.calibration_share(need, 0), 0.6 * plan.left)
        outcome, terms, no_effects = survey(plan, outcome, schedule, keep)
        schedule = Schedule.of(plan, outcome.rows, tuning)  # The survey has counted the rows again.
        keep = min(schedule.calibration_share(outcome.need(schedule), no_effects), 0.8 * plan.left)
        share = plan.left - keep
        rounds = Rounds(plan, outcome, schedule, terms, share)
        if tuning.most_pairs and len(terms) > 1 and schedule.signal > tuning.pair_signal[kind]:
            rounds.run(tuning.first_rounds * rounds.count, tuning.first_part[kind] * share)
            search = PairSearch(plan, outcome, schedule, rounds.scores, rounds.price)
            search.run(keep + tuning.last_part * share)
            rounds.hold(search.effects)
        rounds.run(rounds.count * (plan.left - keep) / share, plan.left - keep)
        return _hypothesis(outcome, calibrated(plan, outcome, schedule, rounds.scores, no_effects))

    def _within_limits(self, schema: Schema) -> BoostingTuning:
        """The constants, without pairs or a softmax where those would make a query too large."""
        tuning = self.tuning if self.interactions else replace(self.tuning, most_pairs=0)
        if _too_large(schema, tuning):
            tuning = replace(tuning, most_pairs=0)
        return replace(tuning, most_joint=0) if _too_large(schema, tuning) else tuning


def _too_large(schema: Schema, tuning: BoostingTuning) -> bool:
    work, entries = _work(schema, tuning)
    return work.passes > _MOST_PASSES or work.weights > _MOST_WEIGHTS or entries > _MOST_ENTRIES


def _work(schema: Schema, tuning: BoostingTuning) -> tuple[Work, int]:
    """The most that a query can take, and about the most numbers that its shapes can hold."""
    classes, columns = len(classes_of(schema)), len(schema.features)
    cells = sum(feature_cells(schema, tuning.most_bins))
    outputs = classes if classes > 2 else 1
    repeats = classes if 2 < classes <= tuning.most_joint else 1
    # A shape has up to 3 nodes, and a pair up to 8.
    residual = repeats * (3 * columns + 8 * tuning.most_pairs + 4) + 10
    # The survey and the calibration count the classes in cells.
    counted = max(cells + 1, outputs * (MOST_SCORE_BINS + 1)) * max(classes + 1, 2)
    passes = outputs * (residual + columns + 3) + 5 * columns + 20
    work = outlines_work(schema) | Work(passes, max(outputs, 3), counted)
    if tuning.most_pairs:
        pairs = tuning.pair_columns * (tuning.pair_columns - 1) // 2
        numbers = outputs * max(pairs * MOST_DEPTH**2, 2 * (MOST_GROUPS + 1) ** 2)
        work |= Work(outputs * (2 * residual + pairs + 8) + 8 * pairs + 10, 2 * outputs, numbers)
    return work, work.weights * repeats * cells


def _constant(plan: Plan, outcome: Outcome) -> Hypothesis:
    """The base rate or the mean, for all that is left, with a flat shape for each column."""
    outcome, schema = outcome.again(plan, plan.left), plan.schema
    effects: dict[tuple[str, ...], Effect] = {}
    for name in schema.features:
        cells = Bins(Column(name), ()) if isinstance(schema[name], Numeric) else Categories(name)
        mass = np.append(np.ones(cells.size(schema) - 1), 0) / (cells.size(schema) - 1)
        effects[name,] = Effect(cells, mass, np.zeros((len(outcome.means), len(mass))))
    return _hypothesis(outcome, Scores(outcome.base, effects))


def _hypothesis(outcome: Outcome, scores: Scores) -> Hypothesis:
    """The model in the target's own units, with its effects listed for people."""
    little = bool(np.average(scores.variances, weights=outcome.variances) < _LITTLE)
    scores = scores.stretched(*outcome.units)
    shapes, pairs = {}, list[dict[str, Any]]()
    for columns, effect in scores.effects.items():
        listed = {"mass": effect.mass.round(5).tolist(), "effects": effect.table.tolist()}
        if len(columns) == 1:
            shapes[columns[0]] = {"edges": getattr(effect.cells, "edges", None), **listed}
        else:
            sides = [_side(part) for part in getattr(effect.cells, "parts", ())]
            sd = float(effect.variances.sum() ** 0.5)
            pairs.append({"columns": list(columns), "sides": sides, "sd": sd, **listed})
    pairs.sort(key=lambda pair: -pair["sd"])
    text = (
        "Little was learned: the columns' effects are small beside the noise, so predictions stay "
        "near those of a constant. More rows, more epsilon or fewer columns may help."
    )
    details = {"shapes": shapes, "pairs": pairs, "little_learned": little}
    hypothesis = outcome.hypothesis(scores.scalars(exact=True))
    return hypothesis.model_copy(update={"text": text * little, "details": details})


def _side(groups: Bins) -> dict[str, Any]:
    """One side of a pair's table: the group of each category, or the edges between groups."""
    if isinstance(groups.of, Lookup):
        return {"groups": [int(group or 0) for group in groups.of.table]}
    return {"edges": list(groups.edges)}
