"""Conjunctions of bits when the noise is a large part of the rows, as under distributional privacy.

What one literal adds to a conjunction is then too small to see. But a bit that the conjunction
fixes is the same in all the rows of its class, which shows far sooner. The price is that a very
uneven bit looks fixed too.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from privdl.protocols.rules.conditions import Axis, Condition
from privdl.protocols.rules.screening import contrast
from privdl.protocols.targets import binary_label
from privdl.queries import Between, Counts, Plan, Sum


@dataclass(frozen=True)
class Tuning:
    class_share: float = 0.06
    # For each look: its share of the rest, and the part of the bits, most doubtful first.
    looks: tuple[tuple[float, float], ...] = ((0.76, 1.0), *[(0.06, 0.1)] * 4)
    fixed: float = 0.55  # A bit's mean over the class, as ±1, below which it is never fixed.
    doubt: float = 3.5  # In sds: how far a fixed bit's total may fall short of the class's size.


TUNING = Tuning()


def fixed_bits(plan: Plan, axes: Sequence[Axis], label: int, share: float) -> list[Condition]:
    """The literals that the rows of class `label` share."""
    members = Between(binary_label(plan.schema), label, label)
    size = plan.ask(Counts(where=members), share * TUNING.class_share)
    bar = np.zeros(len(axes))
    totals, precision = np.zeros(len(axes)), np.zeros(len(axes))
    for part, width in TUNING.looks:
        certainty = np.abs(np.abs(totals) - bar) * precision
        chosen = np.argsort(certainty, kind="stable")[: max(1, round(width * len(axes)))]
        query = Sum(features=tuple(contrast(axes[i]) for i in chosen), where=members)
        answer = plan.ask(query, share * (1 - TUNING.class_share) * part)
        precision[chosen] += answer.sd**-2
        totals[chosen] += (answer.values - totals[chosen]) * answer.sd**-2 / precision[chosen]
        # With less noise, a bit must come nearer to being fixed.
        doubt = TUNING.doubt * np.sqrt(1 / precision + size.sd**2)
        bar = np.maximum(TUNING.fixed * size.values[0], size.values[0] - doubt)
    strongest = np.argsort(-np.abs(totals), kind="stable")
    fixed = (i for i in strongest if abs(totals[i]) > max(bar[i], precision[i] ** -0.5))
    return [axes[i].among([totals[i] < 0, totals[i] > 0, label == 0]) for i in fixed]
