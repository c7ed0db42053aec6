"""A decision list's last query: the labels at each rule, which also show the rules to drop."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from privdl.protocols.model import Hypothesis
from privdl.protocols.rules.conditions import Condition
from privdl.protocols.rules.hypotheses import exits, rule_list
from privdl.protocols.survey import chance, class_tables
from privdl.queries import Plan


@dataclass(frozen=True)
class Pruning:
    """The constants by which a list drops or merges rules."""

    idle: float = 2.5  # In sds of a count: a rule that takes no more rows than this is dropped.
    same_rate: float = 0.2  # The largest gap between equal rates, over the rarer class's share.

    def alike(self, rate: float, other: float, base: float) -> bool:
        """Whether two rules predict so nearly the same that they can be one."""
        close = abs(rate - other) < self.same_rate * min(base, 1 - base)
        return close and (rate > 0.5) == (other > 0.5)


def checked_list(
    plan: Plan, conditions: Sequence[Condition], priors: Sequence[float], tuning: Pruning
) -> Hypothesis:
    """Spend what is left. `priors` has the rate expected at each rule, and where none holds."""
    (counts,), sd = class_tables(plan, [exits(conditions)], plan.left)
    # The last rule that takes rows needs no condition: it becomes the default.
    used = np.flatnonzero(counts.sum(axis=1) > tuning.idle * sd).tolist() or [len(conditions)]

    def rate(i: int) -> float:
        return chance(counts[i], sd, priors[i])

    base = chance(counts.sum(axis=0), sd, 0.5)
    for i in used[-2::-1]:  # Drop a rule whose rows would reach a default that says the same.
        later = (conditions[j] for j in used[:-1] if j > i)
        same = tuning.alike(rate(i), rate(used[-1]), base)
        if same and all(map(conditions[i].excludes, later)):
            counts[used[-1]] += counts[i]
            used.remove(i)
    chances = [rate(i) for i in used]
    return rule_list(plan.schema, [conditions[i] for i in used[:-1]], chances, measured=True)
