"""Functions of one row: scalars (a number, NaN where missing) and cells (one of `size` places).

A row's value must not depend on the other rows or on its position among them. So there is no
matrix product here, and no NumPy function whose vector and scalar paths may round differently.
Nor may the time taken depend on a row's values: see `branchless`.
A condition is a scalar that holds where it is above 0.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import field
from functools import cached_property, reduce
from itertools import pairwise
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from privdl.core import branchless
from privdl.core.branchless import ANY_GRAIN, SAFE_GRAIN, flushed, grain_of
from privdl.core.joining import joint, runs
from privdl.core.nodes import MAX_CELLS, Node, node
from privdl.core.rows import Rows
from privdl.core.schema import Schema
from privdl.errors import InputError

Floats = NDArray[np.float64]
Interval = tuple[float, float]


class _Scalar(Node):
    def values(self, rows: Rows) -> Floats:
        raise NotImplementedError

    @cached_property
    def grain(self) -> int:
        """Every finite value is a multiple of 2^grain."""
        return ANY_GRAIN

    def operand(self, rows: Rows, grain: int) -> Floats | float:
        """The values, flushed unless they are known to have this grain."""
        return self.values(rows) if self.grain >= grain else flushed(self.values(rows))


@node
class Constant(_Scalar):
    """The same number for every row."""

    value: float
    kind: Literal["constant"] = field(default="constant", kw_only=True, repr=False)

    def values(self, rows: Rows) -> Floats:
        return np.full(rows.size, self.value)

    @cached_property
    def grain(self) -> int:
        return grain_of(self.value)

    def operand(self, rows: Rows, grain: int) -> Floats | float:
        return self.value if self.grain >= grain else flushed(self.value)

    def interval(self, schema: Schema) -> Interval:
        """Bounds on the values that are not missing. They save noise; privacy rests on a clip."""
        return self.value, self.value


@node
class Column(_Scalar):
    """A numeric column."""

    column: str
    kind: Literal["column"] = field(default="column", kw_only=True, repr=False)

    def check(self, schema: Schema) -> None:
        schema.numeric(self.column)

    def values(self, rows: Rows) -> Floats:
        return rows.columns[self.column]

    def interval(self, schema: Schema) -> Interval:
        return schema.numeric(self.column).range


@node
class Draw(_Scalar):
    """A number in [0, 1) that the site's secret fixes for each row or person, to hold some back."""

    kind: Literal["draw"] = field(default="draw", kw_only=True, repr=False)

    def values(self, rows: Rows) -> Floats:
        return rows.keep(self.key, rows.draws)

    def interval(self, schema: Schema) -> Interval:
        return 0.0, 1.0


@node
class Lookup(_Scalar):
    """The entry of `table` for the row's cell. None is missing."""

    cells: "Cells"
    table: tuple[float | None, ...]
    kind: Literal["lookup"] = field(default="lookup", kw_only=True, repr=False)

    def check(self, schema: Schema) -> None:
        if len(self.table) != (size := self.cells.size(schema)):
            raise InputError(f"A look-up table has {len(self.table)} entries for {size} cells.")

    @cached_property
    def _array(self) -> Floats:
        return flushed(np.array(self.table, float))

    @cached_property
    def grain(self) -> int:
        return SAFE_GRAIN

    def values(self, rows: Rows) -> Floats:
        return self._array.take(self.cells.codes(rows))

    def interval(self, schema: Schema) -> Interval:
        present = [entry for entry in self.table if entry is not None]
        return min(present, default=0.0), max(present, default=0.0)


def joint_codes(parts: Sequence["Cells"], sizes: Sequence[int], rows: Rows) -> NDArray[Any]:
    """Each row's cell among all combinations of the `parts`, which have these sizes."""
    if len(parts) == 1:
        return parts[0].codes(rows)
    key = "×".join(part.key for part in parts)
    return rows.keep(key, lambda: joint((part.codes(rows) for part in parts), sizes, rows.size))


@node
class Add(_Scalar):
    """The sum of `terms`."""

    terms: Annotated[tuple["Scalar", ...], Field(min_length=1)]
    kind: Literal["add"] = field(default="add", kw_only=True, repr=False)

    def values(self, rows: Rows) -> Floats:
        total = np.zeros(rows.size)
        for term in self.terms:
            if not isinstance(term, Lookup):
                total += term.operand(rows, 2 * SAFE_GRAIN)
        for cells, table in self._tables:
            total += table.take(joint_codes(cells, table.shape, rows))
        return total

    @cached_property
    def grain(self) -> int:
        return max(min(term.grain for term in self.terms), 2 * SAFE_GRAIN)

    @cached_property
    def _tables(self) -> list[tuple[list["Cells"], Floats]]:
        """The look-ups, with small ones added up beforehand. The query alone decides which."""
        terms = [term for term in self.terms if isinstance(term, Lookup)]
        return [
            ([t.cells for t in terms[run]], reduce(np.add.outer, [t._array for t in terms[run]]))
            for run in runs([len(term.table) for term in terms])
        ]

    def interval(self, schema: Schema) -> Interval:
        lows, highs = zip(*(term.interval(schema) for term in self.terms), strict=True)
        return sum(lows), sum(highs)


@node
class Multiply(_Scalar):
    """The product of `factors`."""

    factors: Annotated[tuple["Scalar", ...], Field(min_length=1)]
    kind: Literal["multiply"] = field(default="multiply", kw_only=True, repr=False)

    def values(self, rows: Rows) -> Floats:
        operands = (factor.operand(rows, SAFE_GRAIN) for factor in self.factors)
        product = np.multiply(next(operands), next(operands, 1.0), out=np.empty(rows.size))
        for operand in operands:
            product = flushed(product)
            product *= operand
        return product

    @cached_property
    def grain(self) -> int:
        return 2 * SAFE_GRAIN

    def interval(self, schema: Schema) -> Interval:
        low = high = 1.0
        for factor in self.factors:
            ends = [a * b if a and b else 0.0 for b in factor.interval(schema) for a in (low, high)]
            low, high = min(ends), max(ends)
        return low, high


# Each is monotone on either side of 0, which `Apply.interval` relies on.
_FUNCTIONS: dict[str, Callable[[Floats], Floats]] = {
    "abs": np.abs,
    "exp": branchless.exp,
    "log": branchless.log,
    "negative": np.negative,
    "reciprocal": lambda x: branchless.reciprocal(flushed(x)),
    "sigmoid": branchless.sigmoid,
    "sign": branchless.sign,
    "sqrt": lambda x: np.sqrt(flushed(x)),
}


@node
class Apply(_Scalar):
    """One of a fixed list of functions, of a scalar."""

    function: Literal["abs", "exp", "log", "negative", "reciprocal", "sigmoid", "sign", "sqrt"]
    of: "Scalar"
    kind: Literal["apply"] = field(default="apply", kw_only=True, repr=False)

    def values(self, rows: Rows) -> Floats:
        if self.function == "exp":  # A round of a Cox or Poisson fit asks for it several times.
            return rows.keep_latest(self.key, lambda: branchless.exp(self.of.values(rows)))
        return _FUNCTIONS[self.function](self.of.values(rows))

    def interval(self, schema: Schema) -> Interval:
        low, high = self.of.interval(schema)
        # Flushing loses the sign of −0, so the nearest value below 0 stands for that side.
        turns = [max(low, -(2.0**SAFE_GRAIN)), 0.0] if low <= 0 <= high else []
        with np.errstate(all="ignore"):
            ends = _FUNCTIONS[self.function](np.array([low, high, *turns]))
        return float(np.fmin.reduce(ends)), float(np.fmax.reduce(ends))


@node
class Clip(_Scalar):
    """A scalar, held between `low` and `high`."""

    of: "Scalar"
    low: float
    high: float
    kind: Literal["clip"] = field(default="clip", kw_only=True, repr=False)

    def values(self, rows: Rows) -> Floats:
        return self.of.values(rows).clip(self.low, self.high)

    def interval(self, schema: Schema) -> Interval:
        low, high = self.of.interval(schema)
        return min(self.high, max(self.low, low)), max(self.low, min(self.high, high))


@node
class Fill(_Scalar):
    """`of`, with `value` where it is missing."""

    of: "Scalar"
    value: float
    kind: Literal["fill"] = field(default="fill", kw_only=True, repr=False)

    def values(self, rows: Rows) -> Floats:
        # Learners ask for the same filled column in every round.
        if isinstance(self.of, Column):
            return rows.keep_column(self.key, lambda: self._filled(rows))
        return self._filled(rows)

    def _filled(self, rows: Rows) -> Floats:
        values = self.of.values(rows)
        return flushed(branchless.select(np.isnan(values), self.value, values))

    @cached_property
    def grain(self) -> int:
        return SAFE_GRAIN

    def interval(self, schema: Schema) -> Interval:
        low, high = self.of.interval(schema)
        return min(low, self.value), max(high, self.value)


class _Condition(_Scalar):
    @cached_property
    def grain(self) -> int:
        return 0

    def interval(self, schema: Schema) -> Interval:
        return 0.0, 1.0


@node
class Between(_Condition):
    """1 where low <= `of` <= high, and 0 elsewhere or where it is missing. None is no limit."""

    of: "Scalar"
    low: float | None = None
    high: float | None = None
    kind: Literal["between"] = field(default="between", kw_only=True, repr=False)

    def values(self, rows: Rows) -> Floats:
        values = self.of.values(rows)
        low = -math.inf if self.low is None else self.low
        high = math.inf if self.high is None else self.high
        return ((values >= low) & (values <= high)).astype(float)


@node
class All(_Condition):
    """1 where every condition holds; with none, everywhere."""

    conditions: tuple["Scalar", ...] = ()
    kind: Literal["all"] = field(default="all", kw_only=True, repr=False)

    def values(self, rows: Rows) -> Floats:
        holds = np.ones(rows.size, bool)
        for condition in self.conditions:
            holds &= condition.values(rows) > 0
        return holds.astype(float)


@node
class Not(_Condition):
    """Holds where `of` does not."""

    of: "Scalar"
    kind: Literal["not"] = field(default="not", kw_only=True, repr=False)

    def values(self, rows: Rows) -> Floats:
        return (~(self.of.values(rows) > 0)).astype(float)


@node
class AtSite(_Condition):
    """1 at the site whose `identity` is `ledger_id`, and 0 at every other.

    Every site gets the same query and the same sensitivity, and reads it as `query.at(identity)`.
    Away from any site, as when a model predicts, it is 0 until `at` names one.
    """

    ledger_id: str
    kind: Literal["at_site"] = field(default="at_site", kw_only=True, repr=False)

    def values(self, rows: Rows) -> Floats:
        return np.zeros(rows.size)

    def _at(self, site: str) -> "Between":
        return Between(Constant(float(site == self.ledger_id)), low=1)  # Its interval stays [0, 1].


@node
class Categories(Node):
    """A categorical column: a cell for each category, then one for missing."""

    column: str
    kind: Literal["categories"] = field(default="categories", kw_only=True, repr=False)

    def check(self, schema: Schema) -> None:
        schema.categorical(self.column)

    def size(self, schema: Schema) -> int:
        return len(schema.categorical(self.column).categories) + 1

    def codes(self, rows: Rows) -> NDArray[Any]:
        return rows.columns[self.column]


@node
class Bins(Node):
    """Cells below edges[0], from each edge up to but not including the next, and for missing."""

    of: "Scalar"
    edges: tuple[float, ...]
    kind: Literal["bins"] = field(default="bins", kw_only=True, repr=False)

    def check(self, schema: Schema) -> None:
        if len(self.edges) > MAX_CELLS or any(a >= b for a, b in pairwise(self.edges)):
            raise InputError(f"Bin edges must rise strictly, and number at most {MAX_CELLS:,}.")

    def size(self, schema: Schema) -> int:
        return len(self.edges) + 2

    def codes(self, rows: Rows) -> NDArray[Any]:
        return rows.keep(self.key, lambda: self._search(self.of.values(rows)))

    def _search(self, values: Floats) -> NDArray[Any]:
        missing = len(self.edges) + 1
        codes = branchless.rank(values, self.edges, np.min_scalar_type(missing))
        codes += np.isnan(values) * codes.dtype.type(missing)
        return codes


@node
class Cross(Node):
    """Every combination of the parts' cells, the last part varying fastest. No parts: one cell."""

    parts: tuple["Cells", ...] = ()
    kind: Literal["cross"] = field(default="cross", kw_only=True, repr=False)

    def check(self, schema: Schema) -> None:
        if self.size(schema) > MAX_CELLS:
            raise InputError(f"A cross-table may have at most {MAX_CELLS:,} cells.")

    def size(self, schema: Schema) -> int:
        return math.prod(part.size(schema) for part in self.parts)

    def codes(self, rows: Rows) -> NDArray[Any]:
        return joint_codes(self.parts, [part.size(rows.schema) for part in self.parts], rows)


@node
class FirstMatch(Node):
    """The position of the first condition that holds; a last cell where none does."""

    conditions: tuple["Scalar", ...]
    kind: Literal["first_match"] = field(default="first_match", kw_only=True, repr=False)

    def size(self, schema: Schema) -> int:
        return len(self.conditions) + 1

    def codes(self, rows: Rows) -> NDArray[Any]:
        return rows.keep(self.key, lambda: self._search(rows))

    def _search(self, rows: Rows) -> NDArray[Any]:
        codes = np.zeros(rows.size, np.min_scalar_type(len(self.conditions)))
        unmatched = np.ones(rows.size, bool)
        for condition in self.conditions:
            unmatched &= ~(condition.values(rows) > 0)
            codes += unmatched
        return codes


Scalar = Annotated[
    Constant
    | Column
    | Draw
    | Lookup
    | Add
    | Multiply
    | Apply
    | Clip
    | Fill
    | Between
    | All
    | Not
    | AtSite,
    Field(discriminator="kind"),
]
Cells = Annotated[Categories | Bins | Cross | FirstMatch, Field(discriminator="kind")]
