"""A first, rough look at numeric columns: their magnitude, and the digits that they are kept to."""

from collections.abc import Sequence

import numpy as np

from privdl.protocols.binning import Outline, enough, first_look, zoomed
from privdl.protocols.statistics.scalars import remainder
from privdl.queries import (
    Apply,
    Between,
    Column,
    Constant,
    Counts,
    FirstMatch,
    Multiply,
    Plan,
    Scalar,
)

STEPS = (0.01, 0.1, 1.0)  # What values may have been rounded to.


def locate(plan: Plan, columns: Sequence[str], rows: float, share: float) -> list[Outline]:
    """Each column's outline, for about `share` of the plan. `rows` is a noisy count.

    With many rows it spends less. A column whose rows crowd into one cell is counted again in
    finer cells, for up to as much again.
    """
    outlines = _find_steps(plan, first_look(plan, columns, rows, 0.8 * share), 0.2 * share)
    return zoomed(plan, outlines, share)


def _find_steps(plan: Plan, outlines: list[Outline], most: float) -> list[Outline]:
    """Count the values that are not whole, those that are not even in tenths, and so on."""
    tried = {i: steps for i, each in enumerate(outlines) if (steps := _steps_to_try(each))}
    if not tried:
        return outlines
    query = Counts(
        tuple(
            FirstMatch(tuple(_between_steps(outlines[i].column, step) for step in steps))
            for i, steps in tried.items()
        )
    )
    telling = {i: float(outlines[i].spread_out.sum()) for i in tried}  # Zeros fit every step.
    answer = plan.ask(query, enough(plan, query, min(telling.values()) / 20, most))
    found = list(outlines)
    for (i, steps), counts in zip(tried.items(), answer.parts(), strict=True):
        for place, step in enumerate(steps, 1):
            limit = max(2.5 * answer.sd * place**0.5, 0.5)
            if counts[:place].sum() < limit < 0.7 * telling[i]:
                found[i] = outlines[i].in_steps(step)
    return found


def _steps_to_try(outline: Outline) -> list[float]:
    """From fine to coarse, the steps that are large enough to matter and fit the values."""
    if outline.step or not outline.rows:
        return []
    spread, largest = np.ptp(outline.quantiles([0.25, 0.75])), abs(outline.quantiles([0, 1])).max()
    steps = [s for s in STEPS if s / 2 < largest < 1e9 * s and s <= np.ptp(outline.range)]
    return [step for step in steps if step > spread / 200 or step == 1]


def _between_steps(column: str, step: float) -> Scalar:
    multiple = Column(column) if step == 1 else Multiply((Column(column), Constant(1 / step)))
    return Between(Apply("abs", remainder(multiple, 1)), 1e-6)
