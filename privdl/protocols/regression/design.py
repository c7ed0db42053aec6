"""The terms z(x) of a linear predictor, scaled to order 1, and the way back to the columns' units.

Noise is the same on every number of an answer, so terms of one size use it best.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from privdl.core.expressions import Floats
from privdl.core.rows import Rows
from privdl.core.work import Work
from privdl.errors import InputError
from privdl.protocols.regression.curvature import Curvature
from privdl.protocols.regression.families import minus, times
from privdl.protocols.regression.survey import Shares, Spread, Survey, labelled
from privdl.protocols.regression.tuning import PredictionTuning
from privdl.queries import (
    Add,
    Apply,
    Bins,
    Categorical,
    Categories,
    Cells,
    Column,
    Constant,
    Feature,
    Fill,
    Lookup,
    OneHot,
    Plan,
    Scalar,
    Schema,
    Sum,
    Table,
    Value,
)

MAX_TERMS = 3_000
# A site's lattice is split between a weight and a feature. Cutting the weight biases a fit and
# cutting the feature does not, so features are sent small, which leaves more to the weight.
_GAIN = 1 / 8
_MAX_TABLE = 10_000
Columns = Mapping[str, NDArray[Any]]
Coefficient = dict[str, Any]  # A line of the summary.


class _Number:
    """A numeric column, standardised, and at its mean where it is missing."""

    size = width = 1
    kept = np.zeros(1, int)

    def __init__(self, name: str, spread: Spread, centred: bool) -> None:
        self.name, self.origin = name, spread.centre * centred
        self.scale = float(np.hypot(spread.scale, spread.centre - self.origin))
        self.value = Fill(Column(name), spread.centre)
        self.mean = np.array([(spread.centre - self.origin) / self.scale])
        self.variances = np.array([(spread.scale / self.scale) ** 2])
        self.rates, self.mean_length = np.zeros(1), 0.8  # As for a standard normal.

    def terms(self) -> list[Scalar]:
        return [times(minus(self.value, self.origin), 1 / self.scale)]

    def feature(self) -> Feature:
        # A feature that is missing counts as 0, which for a centred one is its mean.
        value = self.value if self.mean.any() else Column(self.name)
        return Value(times(minus(value, self.origin), _GAIN / self.scale))

    def effect(self, beta: Floats) -> tuple[Scalar, float]:
        slope = float(beta[0]) / self.scale
        return times(self.value, slope), -slope * self.origin

    def power(self, norm: int) -> Scalar:
        return Apply("abs", self.terms()[0]) if norm == 1 else times(*self.terms() * 2)

    def matrix(self, rows: Rows) -> Floats:
        return self.terms()[0].values(rows)[:, None]

    def coefficients(self, beta: Floats) -> tuple[float, list[Coefficient]]:
        slope = float(beta[0]) / self.scale
        return -self.origin * slope, [{"term": self.name, "coef": slope}]


class _Indicators:
    """An indicator for each cell that holds rows. Each is `heights` there, less `centre`."""

    def __init__(
        self, cells: Cells, labels: Sequence[str], shares: Floats, design: "Design"
    ) -> None:
        self.cells, self.labels, self.seen = cells, labels, shares > 0
        own = self.seen.copy()
        # A term for the commonest cell is redundant, but measures it better if it is not large.
        if design.full_rank or own.sum() <= 2 or shares.max() > 0.5:
            own[shares.argmax() if design.intercept else own.argmax()] = False
        self.at = np.flatnonzero(own)
        self.size, rate = len(self.at), shares[own]
        # Many cells go as they are, in one-hot form: a table would outweigh the rest of a query.
        self.plain = len(shares) * self.size > _MAX_TABLE
        self.width = len(shares) if self.plain else self.size
        self.kept = self.at if self.plain else np.arange(self.size)
        scales = np.sqrt(rate * (1 - rate) + design.tuning.rare)
        self.heights = np.full(self.size, 1 / _GAIN) if self.plain else 1 / scales
        # The covariance is diag(variances) − rates·rates′.
        self.variances, self.rates = rate * self.heights**2, rate * self.heights
        # Centring more than one would lengthen every row.
        centred = self.size == 1 and design.intercept and not self.plain
        self.centre = float(self.rates.sum()) * centred
        self.mean = self.rates - self.centre
        self.mean_length = float(shares @ self._powers(1))

    def terms(self) -> list[Scalar]:
        return [self._lookup(line) for line in self._table().T]

    def feature(self) -> Feature:
        if self.plain:
            return OneHot(self.cells)
        return Table(self.cells, tuple(map(tuple, (self._table() * _GAIN).tolist())))

    def effect(self, beta: Floats) -> tuple[Scalar, float]:
        return self._lookup(self._effects(beta)), 0.0

    def power(self, norm: int) -> Scalar:
        return Constant(_GAIN**-norm) if self.plain else self._lookup(self._powers(norm))

    def matrix(self, rows: Rows) -> Floats:
        return (self.cells.codes(rows)[:, None] == self.at) * self.heights - self.centre

    def coefficients(self, beta: Floats) -> tuple[float, list[Coefficient]]:
        """Against the schema's first category, whatever the noise says of it."""
        base, *effects = self._effects(beta).tolist()
        lines = [
            {"term": label, "coef": effect - base}
            | ({} if seen and self.seen[0] else {"note": "too few rows"})
            for label, effect, seen in zip(self.labels[1:], effects, self.seen[1:], strict=True)
        ]
        return base, lines if self.seen[-1] else lines[:-1]

    def _effects(self, beta: Floats) -> Floats:
        """On eta, of each cell."""
        effects = np.bincount(self.at, self.heights * beta, len(self.labels))
        return effects - self.centre * beta.sum()

    def _powers(self, norm: int) -> Floats:
        return np.abs(self._effects(np.ones(self.size))) ** norm

    def _table(self) -> Floats:
        return np.column_stack([self._effects(line) for line in np.eye(self.size)])

    def _lookup(self, values: Floats) -> Scalar:
        return Lookup(self.cells, tuple(values.tolist()))


class Design:
    """An intercept, then each feature's terms. With `full_rank`, no term repeats the others."""

    def __init__(
        self,
        schema: Schema,
        survey: Survey,
        intercept: bool,
        full_rank: bool,
        tuning: PredictionTuning,
    ) -> None:
        self.tuning = tuning
        self.schema, self.survey, self.intercept = schema, survey, intercept
        self.full_rank = full_rank or not intercept
        blocks: list[_Number | _Indicators] = []
        for name in schema.features:
            column = survey.columns[name]
            if isinstance(column, Shares):
                cells = (*schema.categorical(name).categories, "missing")
                labels = [f"{name}[{cell}]" for cell in cells]
                blocks.append(_Indicators(Categories(name), labels, np.array(column.shares), self))
                continue
            blocks.append(_Number(name, column, intercept))
            if 0 < column.missing < 1:
                shares = np.array([1 - column.missing, column.missing])
                labels = [name, f"{name}[missing]"]
                blocks.append(_Indicators(Bins(Column(name), ()), labels, shares, self))
        self._blocks = [block for block in blocks if block.size]
        # A model needs a term, so one that would have none keeps its intercept.
        self.intercept = intercept or not self._blocks
        self._starts = np.cumsum([int(self.intercept), *(block.size for block in self._blocks)])
        self.size = int(self._starts[-1])

    @staticmethod
    def most_terms(schema: Schema) -> int:
        """The number of terms if no value is missing."""
        sizes = (len(getattr(schema[name], "categories", "ab")) - 1 for name in schema.features)
        return 1 + sum(sizes)

    @classmethod
    def most_work(cls, schema: Schema, information: bool) -> Work:
        """At least that of a survey, of a gradient and, if asked, of the information."""
        columns = len(schema.features) + 1
        numeric = sum(not isinstance(schema[name], Categorical) for name in schema.features) + 1
        terms, weights = cls.most_terms(schema) + 2 * columns, 3 * min(numeric, 64)
        passes = 30 * columns + 20 * numeric + 100
        survey = Work(passes + 12 * weights, weights, terms + weights + 46 * numeric)
        whole = Work(terms * (14 * columns + 20) + passes, terms, terms**2)
        return survey | whole if information else survey

    @classmethod
    def check(cls, schema: Schema, limit: int = MAX_TERMS, job: str = "Regression") -> None:
        if (terms := cls.most_terms(schema)) > limit:
            raise InputError(
                f"{job} takes at most {limit:,} coefficients, and this schema has {terms:,}. "
                "Drop columns, or merge categories."
            )

    @cached_property
    def mean(self) -> Floats:
        return np.concatenate([[1.0] * self.intercept, *(block.mean for block in self._blocks)])

    @cached_property
    def moments(self) -> Curvature:
        """The mean of z·z′, if the columns were independent."""
        diagonal, vectors = np.zeros(self.size), [self.mean]
        for block, at in self._places():
            diagonal[at] = block.variances - block.rates**2 * (block.size == 1)
            if block.size > 1:
                vectors.append(np.zeros(self.size))
                vectors[-1][at] = block.rates
        # Woodbury's identity divides by the diagonal, so the intercept's 1 is moved onto it.
        if self.intercept:
            diagonal[0] = 1
            vectors.append(self.constant(1))
        return Curvature(diagonal, np.array(vectors), np.append(1, -np.ones(len(vectors) - 1)))

    @cached_property
    def variances(self) -> Floats:
        """The mean of each term's square."""
        return self.moments.entries

    def typical_length(self, norm: int) -> float:
        """About the mean of `length`."""
        lengths = self.intercept + sum(block.mean_length for block in self._blocks)
        return max(lengths if norm == 1 else float(self.variances.sum()) ** 0.5, 0.1)

    def constant(self, eta: float) -> Floats:
        """The coefficients of a constant predictor; without an intercept, zeros."""
        return np.eye(1, self.size)[0] * eta * self.intercept

    def rms(self, beta: Floats) -> float:
        """About the root mean square of the predictor."""
        return float(np.sqrt(np.abs(beta @ self.moments.times(beta))))

    def predictor(self, beta: Floats) -> Scalar:
        effects = [block.effect(beta[at]) for block, at in self._places()]
        constant = float(beta[0]) * self.intercept + sum(shift for _, shift in effects)
        return Add((Constant(constant), *(effect for effect, _ in effects)))

    @cached_property
    def terms(self) -> list[Scalar]:
        ones: list[Scalar] = [Constant(1)] * self.intercept
        return ones + [term for block in self._blocks for term in block.terms()]

    def length(self, norm: int) -> Scalar:
        """The norm of z."""
        power = Add((Constant(self.intercept), *(block.power(norm) for block in self._blocks)))
        return power if norm == 1 else Apply("sqrt", power)

    def matrix(self, columns: Columns) -> Floats:
        """z for each of the centre's own rows."""
        rows = Rows(self.schema, columns, len(next(iter(columns.values()))))
        z = np.ones((rows.size, self.size), order="F")
        for block, at in self._places():
            z[:, at] = block.matrix(rows)
        return z

    def sum(self, weights: Sequence[Scalar], bound: float | None, where: Scalar | None) -> Sum:
        """The query for the total of weight · z."""
        return Sum(tuple(weights), self._features, bound and bound * _GAIN, where)

    def ask(
        self, plan: Plan, query: Sum, share: float, site: int | None = None
    ) -> tuple[Floats, float]:
        """The answer to a query from `sum`, a line a weight, and the sd of its noise."""
        answer = plan.ask(query, share) if site is None else plan.ask_each(query, share, [site])[0]
        lines = answer.values.reshape(len(query.weights), -1)
        return lines[:, self._kept] / _GAIN, answer.sd / _GAIN

    def sd(self, plan: Plan, bound: float, share: float, weights: int = 1) -> float:
        """The sd that `ask` would give. Free."""
        query = self.sum([Constant(bound * 1e6)] * weights, bound, labelled(self.schema))
        return plan.sd(query, share) / _GAIN

    def coefficients(self, beta: Floats) -> list[Coefficient]:
        """In the columns' own units, as statsmodels would code them."""
        found = [block.coefficients(beta[at]) for block, at in self._places()]
        intercept = {"term": "Intercept", "coef": float(beta[0]) + sum(base for base, _ in found)}
        return [intercept] * self.intercept + [line for _, lines in found for line in lines]

    @cached_property
    def _features(self) -> tuple[Feature, ...]:
        ones: list[Feature] = [Value(Constant(_GAIN))] * self.intercept
        return (*ones, *(block.feature() for block in self._blocks))

    @cached_property
    def _kept(self) -> NDArray[Any]:
        starts = np.cumsum([int(self.intercept), *(block.width for block in self._blocks)])
        kept = (start + block.kept for start, block in zip(starts, self._blocks, strict=False))
        return np.concatenate([np.zeros(int(self.intercept), int), *kept])

    def _places(self) -> list[tuple[_Number | _Indicators, slice]]:
        return [(b, slice(*self._starts[i : i + 2])) for i, b in enumerate(self._blocks)]
