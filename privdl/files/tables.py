"""Reading named columns from CSV, Parquet or Excel files, with no guessing of types.

The header is the first line that names the required columns. It alone decides the separator
and the likely decimal mark, so that no row can change how another is read.
"""

import csv
import gzip
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from privdl.errors import InputError
from privdl.files.names import match_columns
from privdl.files.numbers import Mark, Notation

SEPARATORS = (",", ";", "\t", "|")
MAX_TITLE_LINES = 100


@dataclass(frozen=True)
class Dialect:
    """How a text file is written. What is None follows from the header line."""

    separator: str | None = None
    decimal: Mark | None = None
    encoding: str = "utf-8-sig"

    def __post_init__(self) -> None:
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise InputError(f"The separator must be one character, not {self.separator!r}.")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"The decimal mark must be '.' or ',', not {self.decimal!r}.")

    @property
    def notation(self) -> Notation:
        if self.decimal is not None:
            return Notation(self.decimal)
        return Notation("," if self.separator == ";" else ".", certain=self.separator == ",")


@dataclass(frozen=True)
class Sheet:
    """The wanted columns of a file, as Arrow arrays or lists, without its empty rows."""

    columns: dict[str, Any]
    others: tuple[str, ...]  # Headings that were not asked for.
    dialect: Dialect


def read_sheet(
    path: str | Path,
    required: Collection[str],
    optional: Collection[str] = (),
    dialect: Dialect | None = None,
) -> Sheet:
    """Read the named columns of a .parquet, .xlsx or (possibly gzipped) CSV file."""
    import pyarrow as pa
    from python_calamine import CalamineError

    path = Path(path)
    reader = _READERS.get(path.suffix.lower(), _read_text)
    try:
        return reader(path, _Wanted(required, optional), dialect or Dialect())
    except UnicodeError:
        raise InputError(
            f"{path}: the text is not {(dialect or Dialect()).encoding.removesuffix('-sig')}. "
            "Save it as UTF-8, or name its encoding, as in --encoding cp1252."
        ) from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}.") from None
    except (
        InputError,
        pa.ArrowException,
        CalamineError,
        csv.Error,
        EOFError,
        LookupError,
    ) as error:
        raise InputError(f"{path}: {error}") from None


@dataclass(frozen=True)
class _Wanted:
    required: Collection[str]
    optional: Collection[str]

    def positions(self, header: Sequence[str]) -> dict[str, int]:
        return match_columns(header, dict.fromkeys([*self.required, *self.optional]))

    def find_header(self, candidates: Iterable[Sequence[str]]) -> int:
        """The index of the first candidate that names every required column."""
        closest = list(self.required)
        for index, header in enumerate(candidates):
            found = self.positions(header)
            absent = [name for name in self.required if name not in found]
            if not absent:
                return index
            closest = min(closest, absent, key=len)
        raise InputError(f"no header names the column(s) {', '.join(map(repr, closest[:10]))}.")

    def sheet(self, header: Sequence[str], columns: Sequence[Any], dialect: Dialect) -> Sheet:
        found = self.positions(header)
        taken = set(found.values())
        others = tuple(name for i, name in enumerate(header) if i not in taken and name.strip())
        return Sheet({name: columns[i] for name, i in found.items()}, others, dialect)


def _read_text(path: Path, wanted: _Wanted, dialect: Dialect) -> Sheet:
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.csv

    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding=dialect.encoding) as file:
        lines = iter(file.readline, "")
        top = list(islice(lines, MAX_TITLE_LINES + 1))
        separators = (dialect.separator,) if dialect.separator else SEPARATORS
        candidates = [(line, mark) for line in range(len(top)) for mark in separators]
        line, separator = candidates[wanted.find_header(_split(top[i], s) for i, s in candidates)]
        header = _split(top[line], separator)
        body = ("".join(top[line + 1 :]) + file.read() + "\n").encode()

    def skip_if_empty(row: Any) -> str:
        return "error" if row.text.replace(separator, "").strip() else "skip"

    names = [str(i) for i in range(len(header))]
    table = pyarrow.csv.read_csv(
        pa.py_buffer(body),
        pyarrow.csv.ReadOptions(column_names=names),
        pyarrow.csv.ParseOptions(delimiter=separator, invalid_row_handler=skip_if_empty),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    filled = None
    for column in table.columns:
        has_text = pc.match_substring_regex(column, r"\S")
        filled = has_text if filled is None else pc.or_(filled, has_text)
        if pc.all(filled).as_py():
            break
    else:
        table = table.filter(filled)
    return wanted.sheet(header, table.columns, replace(dialect, separator=separator))


def _split(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _read_parquet(path: Path, wanted: _Wanted, dialect: Dialect) -> Sheet:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path) as file:
        header = file.schema_arrow.names
        wanted.find_header([header])
        table = file.read([header[i] for i in wanted.positions(header).values()])
    columns = [table[name] if name in table.column_names else None for name in header]
    return wanted.sheet(header, columns, dialect)


def _read_workbook(path: Path, wanted: _Wanted, dialect: Dialect) -> Sheet:
    from python_calamine import CalamineWorkbook

    with CalamineWorkbook.from_path(path) as book:
        pages = {name: book.get_sheet_by_name(name).to_python() for name in book.sheet_names}
    tops = [
        (page, line, [str(cell) for cell in row])
        for page, rows in pages.items()
        for line, row in enumerate(rows[: MAX_TITLE_LINES + 1])
    ]
    page, line, header = tops[wanted.find_header(top for _, _, top in tops)]
    for other, _, top in tops:
        if other != page and set(wanted.required) <= set(wanted.positions(top)):
            raise InputError(f"sheets {page!r} and {other!r} both hold a table. Keep one.")
    rows = [row for row in pages[page][line + 1 :] if any(str(cell).strip() for cell in row)]
    return wanted.sheet(header, [[row[i] for row in rows] for i in range(len(header))], dialect)


_READERS = {
    ".parquet": _read_parquet,
    ".pq": _read_parquet,
    ".xlsx": _read_workbook,
    ".xlsm": _read_workbook,
    ".xls": _read_workbook,
    ".ods": _read_workbook,
}
