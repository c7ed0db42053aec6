"""One site's parsed rows."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from privdl.errors import InputError
from privdl.files.tables import Dialect, read_sheet
from privdl.queries.expressions import Floats
from privdl.queries.parsing import Parsed, Tally, parse
from privdl.queries.query import MAX_ROWS
from privdl.queries.rows import Rows, blocks
from privdl.queries.schema import Schema


@dataclass(frozen=True)
class Intake:
    """How a table was read. It describes the rows, so it is for the custodian alone."""

    rows: int
    columns: dict[str, Tally]
    dialect: Dialect

    def warn(self, source: str) -> None:
        """Tell whoever holds the rows of cells that the schema does not explain."""
        unknown = [f"{name} ({t.unknown:,})" for name, t in self.columns.items() if t.unknown]
        if unknown:
            message = f"{source}: unknown values were read as missing in {', '.join(unknown)}."
            warnings.warn(message, stacklevel=3)


def read(
    data: Any, schema: Schema, names: list[str] | None = None, dialect: Dialect | None = None
) -> tuple[Parsed, Intake]:
    """Parse the named columns (by default all) of a DataFrame, or of the file at a path."""
    if not isinstance(schema, Schema):
        raise InputError("Give a Schema, from Schema.read(path) or Schema.of(columns).")
    dialect = dialect or Dialect()
    if isinstance(data, str | PathLike):
        sheet = read_sheet(Path(data), schema.sources(names or schema.columns), dialect=dialect)
        data, dialect = sheet.columns, sheet.dialect
    parsed = parse(data, schema, names, dialect.notation)
    return parsed, Intake(parsed.size, parsed.tallies, dialect)


class PrivateTable:
    def __init__(self, schema: Schema, columns: Mapping[str, NDArray[Any]], salt: int = 0) -> None:
        self.schema, self.columns = schema, columns
        self.size = len(next(iter(columns.values())))
        if self.size > MAX_ROWS:
            raise InputError(f"A site may hold at most {MAX_ROWS:,} rows.")
        self._blocks = list(blocks(schema, columns, self.size, salt))

    @classmethod
    def of(cls, data: Any, schema: Schema) -> "PrivateTable":
        return data if isinstance(data, cls) else cls(schema, read(data, schema)[0].columns)

    def total(self, of_block: Callable[[Rows], Floats]) -> Floats:
        """The sum of `of_block` over the blocks of rows."""
        return sum(map(of_block, self._blocks[1:]), of_block(self._blocks[0]))

    def take(self, positions: NDArray[Any]) -> "PrivateTable":
        """Some of the rows, for simulations."""
        return PrivateTable(self.schema, {name: c[positions] for name, c in self.columns.items()})
