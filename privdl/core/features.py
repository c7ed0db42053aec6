"""The vector that a row contributes to a `Sum`, in blocks.

A site's sums never build that vector. A `Quantiser` puts features on the site's integer lattice
(or, on the exact oracle, leaves them be), so that a norm is that of the very numbers summed.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from privdl.core.branchless import finite, flushed
from privdl.core.expressions import Cells, Floats, Scalar
from privdl.core.nodes import Node, node
from privdl.core.rows import Rows
from privdl.core.schema import Schema
from privdl.errors import InputError


@dataclass(frozen=True)
class Quantiser:
    """Multiplies by `scale`, zeroes what is not finite and, given a `limit`, makes integers."""

    scale: float = 1.0
    limit: float | None = None

    def __call__(self, values: Floats) -> Floats:
        scaled = flushed(values)
        scaled *= self.scale
        scaled = finite(scaled)
        if self.limit is not None:
            np.trunc(scaled.clip(-self.limit, self.limit, out=scaled), out=scaled)
        return scaled


@node
class OneHot(Node):
    """1 in the row's cell, and 0 in the others."""

    cells: Cells
    kind: Literal["one_hot"] = field(default="one_hot", kw_only=True, repr=False)

    def size(self, schema: Schema) -> int:
        return self.cells.size(schema)

    def largest(self, schema: Schema, norm: int) -> float:
        """The most that Σ|x|^norm can be."""
        return 1.0

    def powers(self, rows: Rows, quantise: Quantiser, norm: int) -> Floats | float:
        """Σ|x|^norm for each row."""
        return quantise.scale**norm

    def total(self, by_cell: Floats, quantise: Quantiser) -> Floats:
        """Σ weight · x over the rows, from Σ weight in each cell."""
        return by_cell * quantise.scale

    def lines(self, rows: Rows) -> Floats:
        """Each row's features in full, for entities that must randomise their own."""
        return (self.cells.codes(rows)[:, None] == np.arange(self.size(rows.schema))).astype(float)


@node
class Table(Node):
    """The line of `table` for the row's cell."""

    cells: Cells
    table: tuple[Annotated[tuple[float, ...], Field(min_length=1)], ...]
    kind: Literal["table"] = field(default="table", kw_only=True, repr=False)

    def check(self, schema: Schema) -> None:
        size = self.cells.size(schema)
        if len(self.table) != size or len(set(map(len, self.table))) != 1:
            raise InputError(f"A feature table needs {size} lines of one length.")

    @cached_property
    def _array(self) -> Floats:
        return np.array(self.table)

    def size(self, schema: Schema) -> int:
        return len(self.table[0])

    def largest(self, schema: Schema, norm: int) -> float:
        return float((np.abs(self._array) ** norm).sum(axis=1).max())

    def powers(self, rows: Rows, quantise: Quantiser, norm: int) -> Floats | float:
        return power(self._quantised(quantise), norm).sum(axis=1).take(self.cells.codes(rows))

    def total(self, by_cell: Floats, quantise: Quantiser) -> Floats:
        return by_cell @ self._quantised(quantise)

    def lines(self, rows: Rows) -> Floats:
        return self._quantised(Quantiser())[self.cells.codes(rows)]

    def _quantised(self, quantise: Quantiser) -> Floats:
        """The table on the lattice. Only the last is kept: each block and round wants the same."""
        last, table = self.__dict__.get("_last", (None, None))
        if last != quantise:
            self.__dict__["_last"] = _, table = quantise, quantise(self._array)
        return table


@node
class Value(Node):
    """One number, 0 where it is missing."""

    of: Scalar
    kind: Literal["value"] = field(default="value", kw_only=True, repr=False)

    def size(self, schema: Schema) -> int:
        return 1

    def largest(self, schema: Schema, norm: int) -> float:
        return float(np.abs(self.of.interval(schema)).max() ** norm)

    def powers(self, rows: Rows, quantise: Quantiser, norm: int) -> Floats | float:
        return power(self.quantised(rows, quantise), norm)

    def lines(self, rows: Rows) -> Floats:
        return self.quantised(rows, Quantiser())[:, None]

    def quantised(self, rows: Rows, quantise: Quantiser) -> Floats:
        return rows.keep_column(f"{self.key} {quantise}", lambda: quantise(self.of.values(rows)))


def power(values: Floats, norm: int) -> Floats:
    """|values|^norm, for norm 1 or 2."""
    return np.abs(values) if norm == 1 else values * values


Feature = Annotated[OneHot | Table | Value, Field(discriminator="kind")]
