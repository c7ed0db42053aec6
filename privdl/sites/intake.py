"""Reading a custodian's table, and telling them what became of it."""

import warnings
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from privdl.errors import InputError
from privdl.files.names import match_columns
from privdl.files.tables import Dialect, read_sheet
from privdl.queries.parsing import Parsed, Tally, parse
from privdl.queries.rows import PERSON
from privdl.queries.schema import Schema
from privdl.sites.people import person_keys


@dataclass(frozen=True)
class Intake:
    """How a table was read. It describes the rows, so it is for the custodian alone."""

    rows: int
    columns: dict[str, Tally]
    dialect: Dialect
    dropped: int = 0  # Rows beyond a person's cap, or with no person.

    def warn(self, source: str) -> None:
        """Tell whoever holds the rows of cells that the schema does not explain."""
        unknown = [f"{name} ({t.unknown:,})" for name, t in self.columns.items() if t.unknown]
        if unknown:
            message = f"{source}: unknown values were read as missing in {', '.join(unknown)}."
            warnings.warn(message, stacklevel=3)


def read(
    data: Any,
    schema: Schema,
    names: list[str] | None = None,
    dialect: Dialect | None = None,
    person: str | None = None,
    secret: str = "0" * 16,
) -> tuple[Parsed, Intake]:
    """Parse the named columns (by default all) of a DataFrame, or of the file at a path."""
    if not isinstance(schema, Schema):
        raise InputError("Give a Schema, from Schema.read(path) or Schema.of(columns).")
    dialect = dialect or Dialect()
    if isinstance(data, str | PathLike):
        headings = schema.sources(names or schema.columns) + ([person] if person else [])
        sheet = read_sheet(Path(data), headings, dialect=dialect)
        data, dialect = sheet.columns, sheet.dialect
    parsed = parse(data, schema, names, dialect.notation)
    if person:
        headings = list(data.keys())
        if not (found := match_columns(list(map(str, headings)), [person])):
            raise InputError(f"The table lacks the person column {person!r}.")
        keys = person_keys(data[headings[found[person]]], secret)
        parsed = replace(parsed, columns=parsed.columns | {PERSON: keys})
    return parsed, Intake(parsed.size, parsed.tallies, dialect)
