"""`privdl predict`."""

import csv
import io
import json as jsonlib
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from privdl.cli import options
from privdl.errors import InputError, warn

if TYPE_CHECKING:
    from privdl.ingest.sheets import Dialect
    from privdl.protocols.model import Model
    from privdl.protocols.recodes import Reading

ROWS_AT_ONCE = 1 << 13
Columns = dict[str, list[Any]]


def predict(
    model_file: Annotated[Path, Argument(metavar="MODEL.json")],
    file: Annotated[Path, Argument(metavar="FILE", help="Rows that you hold.")],
    *,
    out: Annotated[Path | None, Option(help="Write the CSV here, and print nothing.")] = None,
    ids: Annotated[
        list[str] | None, Option("--id", metavar="COL", help="Copy this column too. Repeats.")
    ] = None,
    schema: Annotated[
        Path | None, Option(help="The schema of this file, for its recodes and date formats.")
    ] = None,
    no_recodes: Annotated[
        bool, Option("--no-recodes", help="The rows need none: unknown values are missing.")
    ] = False,
    dialect: options.DialectOptions,
    json: options.Json = False,
) -> None:
    """Score rows that you hold: a line of CSV for each. Needs no site."""
    from privdl.core.schema import Schema
    from privdl.protocols.model import Model
    from privdl.writing import replacing

    options.keep_inputs([model_file, file], out)
    model = Model.read(model_file)
    if schema and no_recodes:
        raise InputError("Give --schema or --no-recodes, not both.")
    reading = model.reading(Schema.read(schema) if schema else model.table if no_recodes else None)
    written = dialect.of(file)
    with ExitStack() as stack:
        # Nothing is printed until the last row is read, since a footer gets the file refused.
        held = stack.enter_context(SpooledTemporaryFile(1 << 20, "w+", encoding="utf-8"))
        sheet = stack.enter_context(replacing(out, _mark(ids or ()))) if out else held
        done = 0
        for number, columns in enumerate(_scored(model, reading, file, written, ids or ())):
            if out or not json:
                _write_csv(sheet, columns, header=not number)
            if json and columns["prediction"]:
                rows = (
                    zip(columns, row, strict=True) for row in zip(*columns.values(), strict=True)
                )
                text = jsonlib.dumps(list(map(dict, rows)), allow_nan=False)
                held.write(("," if done else "[") + "\n" + text[1:-1])
                done += 1
        if json:
            held.write("\n]\n" if done else "[]\n")
        held.seek(0)
        shutil.copyfileobj(held, sys.stdout)


def _scored(
    model: "Model", reading: "Reading", file: Path, dialect: "Dialect", ids: Sequence[str]
) -> Iterator[Columns]:
    """The output, a few thousand rows at a time. An empty row has its prediction like any other."""
    from privdl.ingest.cells import held, listed
    from privdl.ingest.intake import batches, wanted_of
    from privdl.ingest.parsing import CellCounts, parse

    table = reading.schema
    headings = ["prediction", *(f"p({label})" for label in model.classes)]
    if clash := set(ids) & set(headings):
        raise InputError(f"The output has its own column {min(clash)!r}. Rename that one.")
    names = model.hypothesis.columns or table.features[:1]
    wanted = wanted_of(table, [*table.sources(names), *ids])
    tallies: dict[str, CellCounts] = {}
    empty_rows = 0
    wanted = replace(wanted, keep_empty=True, batch_rows=8 * ROWS_AT_ONCE)
    for sheet in batches(file, table, wanted, dialect):
        empty_rows += sheet.empty_rows
        parsed = parse(sheet.columns, table, names, sheet.dialect.notation)
        tallies = {n: tallies.get(n, CellCounts(0, 0, 0)) + t for n, t in parsed.tallies.items()}
        expected = model.hypothesis.expected(table, parsed.columns, parsed.size)
        results = [model.decide(expected), *(expected.T if model.classes else ())]
        copied = {name: held(sheet.columns[name]) for name in ids}
        for start in range(0, max(parsed.size, 1), ROWS_AT_ONCE):
            rows = slice(start, start + ROWS_AT_ONCE)
            yield {name: list(map(_id, listed(cells[rows]))) for name, cells in copied.items()} | {
                name: values[rows].tolist() for name, values in zip(headings, results, strict=True)
            }
    if empty_rows:
        warn(f"{file}: {empty_rows:,} row(s) have only empty cells. Each still gets its line.")
    reading.check(tallies, str(file))


def _mark(ids: Sequence[str]) -> str:
    """The headings of earlier predictions. A user's own rows may well have a column so named."""
    from privdl.writing import heading_mark

    start = io.StringIO()
    _write_csv(start, {name: [] for name in (*ids, "prediction")}, header=True)
    return heading_mark([start.getvalue()[:-1]]) + r'|\A(.*,)?prediction,"?p\('


def _id(cell: Any) -> str | None:
    """An id as text. A workbook holds 7 as 7.0."""
    if cell in ("", None):
        return None
    return repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _write_csv(stream: IO[str], columns: Columns, header: bool) -> None:
    from privdl.writing import spreadsheet_text

    def safe(cells: Any) -> list[Any]:
        return [spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in cells]

    writer = csv.writer(stream, lineterminator="\n")
    writer.writerows([safe(columns)] * header)
    writer.writerows(zip(*map(safe, columns.values()), strict=True))
