"""How the pooled learners begin: the size of each class, and where to cut each column."""

from dataclasses import dataclass

import numpy as np

from privdl.core.expressions import Floats
from privdl.core.work import Work
from privdl.protocols.binning import Locating, roundest
from privdl.protocols.rules.conditions import Axis
from privdl.protocols.survey import (
    ClassSizes,
    feature_cells,
    outlines,
    outlines_work,
    signal,
    tables_work,
)
from privdl.queries import Plan, Schema

_FOLLOWING = Locating(filled=0)  # Rules have few bins, so those follow the rows in any range.


@dataclass(frozen=True)
class Cutting:
    """The first steps of `Conjunction` and `DecisionList`, and their constants."""

    class_share: float = 0.02  # For counting the classes.
    locate_share: float = 0.045  # At most twice this, to find where the numeric columns' rows lie.
    locating: Locating = _FOLLOWING
    bins: tuple[int, int] = (4, 32)  # The fewest and the most for a numeric column.
    fineness: float = 0.55  # The number of bins is this times √signal: see `survey.signal`.

    def class_sizes(self, plan: Plan) -> Floats:
        """The rows of each class, drawn toward equal sizes where the noise is large."""
        found = ClassSizes.ask(plan, self.class_share)
        shrinkage = found.variance / (found.variance + found.sizes.sum() ** 2 / 32)
        return found.sizes + shrinkage * (found.sizes.mean() - found.sizes)

    def axes(self, plan: Plan, rows: float) -> list[Axis]:
        """An axis for each feature. Edges follow the rows, and are round numbers."""
        schema = plan.schema
        count = int(np.clip(self.fineness * signal(plan, rows) ** 0.5, *self.bins))
        edges = {
            name: _rounded(
                outline.partition(count, self.locating).edges, *schema.numeric(name).range
            )
            for name, outline in outlines(plan, rows, self.locate_share, self.locating).items()
        }
        return [Axis.of(schema, name, edges.get(name, ())) for name in schema.features]

    def work(self, schema: Schema, conditions: int) -> Work:
        """Enough to cut the columns, and to count the classes on them under some conditions."""
        cells = sum(feature_cells(schema, self.bins[1]))
        return outlines_work(schema) | tables_work(schema, cells, conditions)


def _rounded(edges: tuple[float, ...], low: float, high: float) -> list[float]:
    """Each edge as the roundest number that is nearer to it than to its neighbours."""
    points = np.array([low, *edges, high])
    borders = (points[1:] + points[:-1]) / 2
    single = np.nextafter(points[:-1], np.inf) == points[1:]  # Bins of one value stay as they are.
    return [
        edge if single[i : i + 2].any() else roundest(edge, *borders[i : i + 2])
        for i, edge in enumerate(edges)
    ]
