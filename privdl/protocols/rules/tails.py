"""How large a noisy count must be before it shows that there are rows."""

import math
from statistics import NormalDist

from privdl.queries import Plan


def tail(plan: Plan, chance: float) -> float:
    """The number of standard deviations that the plan's noise exceeds with `chance` (below ½)."""
    if plan.norm == 1:
        return math.log(0.5 / chance) / math.sqrt(2)
    return -NormalDist().inv_cdf(chance)
