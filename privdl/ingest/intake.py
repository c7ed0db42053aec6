"""Reading a custodian's table, and telling them what became of it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cache, reduce
from operator import add
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from privdl.core.rows import PERSON
from privdl.core.schema import Categorical, Schema
from privdl.core.table import PrivateTable
from privdl.errors import InputError
from privdl.ingest.cells import columns_of, naming
from privdl.ingest.names import fold_label, match_columns
from privdl.ingest.parsing import CellCounts, Parsed, parse, warn_of_unknown
from privdl.ingest.people import IdHasher, Keys, names_a_person, possible_people
from privdl.ingest.sheets import Dialect, Sheet, Wanted
from privdl.ingest.tables import sheets_of


@dataclass(frozen=True)
class Intake:
    """How a table was read. It describes the rows, so it is for the custodian alone."""

    rows: int
    columns: dict[str, CellCounts]
    dialect: Dialect
    dropped: int = 0  # Rows beyond a person's cap, or with no person.
    empty_rows: int = 0  # A file's rows with nothing in any cell. They are not among `rows`.
    # The keys of each column that is headed like a person's id, where those were asked for.
    ids: dict[str, Keys] = field(default_factory=dict, repr=False, compare=False)
    refusals: tuple[str, ...] = ()  # After a dry run: why the rows would not be taken.

    @classmethod
    def of_all(cls, parts: Sequence["Intake"]) -> "Intake":
        """The intake of a table that was read in parts."""
        headings = dict.fromkeys(heading for part in parts for heading in part.ids)
        return cls(
            sum(part.rows for part in parts),
            {name: reduce(add, (p.columns[name] for p in parts)) for name in parts[0].columns},
            parts[0].dialect,
            sum(part.dropped for part in parts),
            sum(part.empty_rows for part in parts),
            {h: np.concatenate([p.ids[h] for p in parts if h in p.ids]) for h in headings},
        )

    def to_dict(self) -> dict[str, Any]:
        """The counts, which quote no cell."""
        columns = {
            name: {"clipped": counts.clipped, "missing": counts.missing, "unknown": counts.unknown}
            for name, counts in self.columns.items()
        }
        sizes = {"rows": self.rows, "dropped": self.dropped, "empty_rows": self.empty_rows}
        return sizes | {"columns": columns, "dialect": asdict(self.dialect)}

    def to_frame(self) -> Any:
        """How many cells of each column were clipped, missing and unknown."""
        import pandas as pd

        return pd.DataFrame.from_dict(self.to_dict()["columns"], orient="index")

    def warn(self, source: str) -> None:
        warn_of_unknown(self.columns, source)


def check_schema(schema: object) -> None:
    if not isinstance(schema, Schema):
        raise InputError("Give a Schema, from Schema.read(path) or Schema.of(columns).")


def wanted_of(schema: Schema, headings: Sequence[str], *, ids: bool = False) -> Wanted:
    """What to ask of a file that must have `headings`."""

    @cache
    def labels() -> set[str]:
        specs = (spec for spec in schema.columns.values() if isinstance(spec, Categorical))
        recoded = (cell for spelling in schema.spellings.values() for cell in spelling.recode)
        texts = (*(label for spec in specs for label in spec.categories), *recoded)
        return {fold_label(str(text)) for text in texts}

    return Wanted(
        headings,
        extra=names_a_person if ids else None,
        is_label=lambda text: fold_label(text) in labels(),
    )


def batches(path: Path, schema: Schema, wanted: Wanted, dialect: Dialect) -> Iterator[Sheet]:
    """The file's rows, a batch at a time. No row may stand above the header."""
    for number, sheet in enumerate(sheets_of(path, wanted, dialect)):
        for line, cells in enumerate(() if number else sheet.above, 1):
            if _is_row(cells, sheet, schema, wanted):
                raise InputError(
                    f"{path}: line {line} stands above the header, and looks like a row. If the "
                    "lines were sorted, move the header to the top. If it is a title, delete it."
                )
        yield sheet


def _is_row(cells: Sequence[Any], sheet: Sheet, schema: Schema, wanted: Wanted) -> bool:
    """Whether a line is as wide as the header, and the schema can read most of its cells."""
    found = {n: i for n, i in wanted.positions(sheet.header).items() if n in schema.columns}
    if len(cells) < len(sheet.header) or 2 * sum(c != "" for c in cells) <= len(sheet.header):
        return False
    known = unknown = 0
    for name, position in found.items():
        with suppress(InputError):
            parsed = parse({name: [cells[position]]}, schema, [name], sheet.dialect.notation)
            counts = parsed.tallies[name]
            known += not (counts.unknown or counts.missing or counts.clipped)
            unknown += counts.unknown
    return known > unknown and (known > 1 or "" not in cells)


def read(
    data: Any,
    schema: Schema,
    names: list[str] | None = None,
    dialect: Dialect | None = None,
    person: str | None = None,
    hasher: IdHasher | None = None,
    *,
    ids: bool = False,
) -> tuple[Parsed, Intake]:
    """Parse the named columns (by default all) of a frame, a file or a folder of Parquet.

    With `ids`, the intake has the keys of every column that is headed like a person's id.
    """
    check_schema(schema)

    hasher = hasher or IdHasher()

    def part(frame: Any, dialect: Dialect, empty_rows: int = 0) -> tuple[Parsed, Intake]:
        parsed = parse(frame, schema, names, dialect.notation)
        if person:
            (cells,) = person_columns(frame, person)
            with naming(person):
                parsed = replace(parsed, columns=parsed.columns | {PERSON: hasher.keys(cells)})
        suspects = possible_people(columns_of(frame), hasher.secret) if ids else {}
        return parsed, Intake(parsed.size, parsed.tallies, dialect, 0, empty_rows, suspects)

    if not isinstance(data, str | PathLike):
        return part(data, dialect or Dialect())
    headings = schema.sources(names or schema.columns) + ([person] if person else [])
    parts = []
    for sheet in batches(
        Path(data), schema, wanted_of(schema, headings, ids=ids), dialect or Dialect()
    ):
        extras = {heading: cells for heading, cells in sheet.others.items() if len(cells)}
        parts.append(part(extras | sheet.columns, sheet.dialect, sheet.empty_rows))
    intake = Intake.of_all([intake for _, intake in parts])
    names = list(parts[0][0].columns)
    columns = {name: np.concatenate([p.columns.pop(name) for p, _ in parts]) for name in names}
    return Parsed(columns, intake.columns, intake.rows), intake


def read_table(data: Any, schema: Schema) -> PrivateTable:
    """`data` as a table, for whoever may see its rows."""
    if isinstance(data, PrivateTable):
        return data
    parsed, intake = read(data, schema)
    intake.warn(str(data) if isinstance(data, str | PathLike) else "a table")
    return PrivateTable(schema, parsed.columns)


def person_columns(data: Any, person: str, dialect: Dialect | None = None) -> Iterable[Any]:
    """The ids in a frame, or in each batch of a file's rows."""
    if isinstance(data, str | PathLike):
        sheets = sheets_of(Path(data), Wanted([person]), dialect or Dialect())
        return (sheet.columns[person] for sheet in sheets)
    given = columns_of(data)
    if not (found := match_columns([heading for heading, _ in given], [person])):
        raise InputError(f"The table lacks the person column {person!r}.")
    return [given[found[person]][1]]
