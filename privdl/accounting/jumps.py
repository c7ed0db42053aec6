"""Setting apart the rare, large losses of a release on a small sample.

Such a loss is nearly always tiny, but has a tail so heavy that no tilt can lift the tail without
the rest drowning it in rounding. Call a run's loss a jump if it is among the rarest and largest.
Delta is a sum over outcomes, so it is the delta of those with no jump plus the delta of the
others, and each of the two has a tilt that suits it.
"""

import math
from typing import NamedTuple

import numpy as np

from privdl.accounting.losses import Array, Atoms, Loss, Part


class Jumps(NamedTuple):
    none: Loss  # The outcomes in which no run jumps.
    one: Loss  # Those in which exactly one does: fewer than the rest.
    each: Loss  # Every outcome once for each of its jumps: more than the rest.


def jumps_apart(loss: Loss, chance: float) -> Jumps | None:
    """`loss` parted at the jumps of its widest grid, taken to have about this total `chance`."""
    grids = [part for part in loss.parts if isinstance(part, Atoms)]
    if not grids:
        return None
    grid = max(grids, key=lambda part: part.top / part.count)
    falling = np.argsort(-grid.loss)
    log_above = np.logaddexp.accumulate(grid.log_mass[falling]) + math.log(grid.count)
    large, small = np.split(falling, [int(log_above.searchsorted(math.log(chance)))])
    if not (len(large) and len(small)):
        return None

    def runs(chosen: Array, count: int) -> list[Part]:
        return [Atoms(grid.loss[chosen], grid.log_mass[chosen], count)] if count else []

    others = [part for part in loss.parts if part is not grid]
    jump = Atoms(grid.loss[large], grid.log_mass[large] + math.log(grid.count), 1)
    return Jumps(
        none=Loss([*others, *runs(small, grid.count)]),
        one=Loss([*others, jump, *runs(small, grid.count - 1)]),
        each=Loss([*others, jump, *runs(falling, grid.count - 1)]),
    )
