"""Conjunctions of bits when the noise is a large part of the rows, as under distributional privacy.

A bit that the conjunction fixes is the same in all the rows of its class, so a look at each bit's
mean there leaves one suspect literal a bit. One sum then judges all the suspects: each row divides
a vote among those that it fails, for them if it is of the other class and against them if not.
"""

from collections.abc import Sequence

import numpy as np

from privdl.core.expressions import Floats
from privdl.protocols.rules.conditions import Axis, Condition
from privdl.protocols.rules.screening import contrast
from privdl.protocols.rules.tuning import ConjunctionTuning
from privdl.protocols.targets import binary_label, label_cells
from privdl.queries import Between, Counts, Lookup, Plan, Sum, Table


def suits_voting(
    plan: Plan, axes: Sequence[Axis], rows: float, rate: float, tuning: ConjunctionTuning
) -> bool:
    """Whether this method should be used, where `rate` of the rows are in the class."""
    suited = len(axes) <= tuning.most_bits and rate >= tuning.least_rate
    sd = plan.sd(Counts((label_cells(plan.schema),)), 1)
    most = (tuning.vote_up_to if suited else tuning.vote_below) * sd
    return rows < most and all(axis.is_bit for axis in axes)


def fixed_bits(
    plan: Plan, axes: Sequence[Axis], label: int, size: float, tuning: ConjunctionTuning
) -> list[Condition]:
    """The literals that about `size` rows of class `label` share, likeliest first."""
    totals, sd = _look(plan, axes, label, plan.left * tuning.look_share)
    means = np.minimum(np.abs(totals) / size, 1)
    suspects = np.flatnonzero(means > tuning.suspect).tolist()
    if not suspects:
        return []
    literals = [axes[i].among([totals[i] < 0, totals[i] > 0, label == 0]) for i in suspects]
    # Likelier suspects get more of a vote. Every weight is at least 1, so the bound always binds.
    features = tuple(
        Table(literal.axis.cells, tuple((0 if mark else weight,) for mark in literal.mask))
        for literal, weight in zip(literals, (means[suspects] / tuning.suspect) ** 2, strict=True)
    )
    side = Lookup(label_cells(plan.schema), (2 * label - 1, 1 - 2 * label, 0))
    votes = plan.ask(Sum((side,), features, bound=1), plan.left)
    # The mean never suffices alone: a bit that is the same in both classes looks fixed too.
    looks = np.minimum((means[suspects] - tuning.fixed) * size / sd, 1)
    evidence = votes.values / votes.sd + tuning.look_weight * looks
    return [literals[i] for i in np.argsort(-evidence) if evidence[i] > tuning.accept_vote]


def _look(plan: Plan, axes: Sequence[Axis], label: int, share: float) -> tuple[Floats, float]:
    """Each bit's total over the class, as ±1, and its sd. A query a bit, where that is quieter."""
    members = Between(binary_label(plan.schema), label, label)
    queries = [Sum(features=(contrast(axis),), where=members) for axis in axes]
    together = Sum(features=tuple(map(contrast, axes)), where=members)
    if plan.sd(together, share) < 1.05 * plan.sd(queries[0], share / len(axes)):
        queries = [together]
    answers = [plan.ask(query, share / len(queries)) for query in queries]
    return np.concatenate([answer.values for answer in answers]), answers[0].sd
