"""Reading a table of releases, one to a row: a spreadsheet, JSON or a DataFrame.

The reader fails closed. Whatever could change the cost is priced or refused, and the rest is named.
"""

import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from privdl.accounting.rows import FIELDS, LABELS, LISTS, NUMBERS, WORDS, Listing, Row
from privdl.accounting.tools import tool_listing
from privdl.accounting.unknowns import ignored_column, ignored_sheet, ignored_title
from privdl.errors import InputError, validating
from privdl.ingest.names import fold, fold_label, match_columns
from privdl.ingest.numbers import Notation
from privdl.ingest.tables import Dialect, read_sheet

Record = Iterable[tuple[str, Any]]

MAX_BYTES = 64 * 2**20
MAX_WORKBOOK_BYTES = 16 * 2**20
MAX_ROWS = 500_000

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_PICKLES = (".pt", ".pth", ".pkl", ".pickle", ".ckpt")
_EMPTY = frozenset(("", "-", "–", "—", "na", "n/a", "#n/a", "nan", "null", "none"))
# Left empty, each of these is 1. An unknown one is not: that would understate what was spent.
_MULTIPLIERS = ("count", "rows_per_person", "units_per_person")
_WHOLE = (*_MULTIPLIERS, "rows", "batch_size", "days", "k", "categories")


def read_releases(path: str | Path, dialect: Dialect | None = None) -> list[Row]:
    """The releases in a file, one to a row. Anything else that could change their cost is refused.

    Parameters
    ----------
    path : str or Path
        A .csv, .xlsx or .json file.
    dialect : Dialect, optional
        Overrides the separator, decimal mark or encoding that a CSV's header implies.

    Returns
    -------
    list of Row

    Examples
    --------
    >>> from pathlib import Path
    >>> from privdl.accounting import read_releases
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = Path(folder, "releases.csv")
    ...     _ = path.write_text("mechanism,epsilon,count\\nexponential,0.1,100")
    ...     read_releases(path)[0].release
    Exponential(count=100, epsilon=0.1)
    """
    return file_listing(path, dialect).rows


def file_listing(path: str | Path, dialect: Dialect | None = None) -> Listing:
    path, dialect = Path(path), dialect or Dialect()
    suffix = path.suffix.lower()
    if suffix in _PICKLES:
        raise InputError(
            f"{path}: opening a pickle can run code. Save an Opacus accountant's state_dict() as "
            "JSON, or load the file yourself and give the object to privdl in Python."
        )
    limit = MAX_WORKBOOK_BYTES if suffix in _WORKBOOKS else MAX_BYTES
    with validating(str(path)):
        if path.stat().st_size > limit:
            raise InputError(f"{path}: the limit is {limit >> 20} MB. Merge equal rows by count.")
    if suffix != ".json":
        sheet = read_sheet(path, FIELDS[:1], FIELDS[1:], dialect, max_rows=MAX_ROWS, whole=True)
    with validating(str(path)):
        try:
            if suffix == ".json":
                return _from_json(path, Notation(dialect.decimal or ".", certain=False))
            ignored = [ignored_title(sheet.above)]
            ignored += [ignored_sheet(name, lines) for name, lines in sheet.other_sheets.items()]
            found = _from_columns(path.stem, sheet.columns, sheet.others, sheet.dialect.notation)
            return found._replace(ignored=(*found.ignored, *filter(None, ignored)))
        except InputError as error:
            raise InputError(f"{path}: {error}") from None


def frame_listing(frame: Any) -> Listing | None:
    """The releases in a pandas, polars or Arrow table. None for anything else."""
    if hasattr(type(frame), "itertuples"):
        if any(name is not None for name in frame.index.names):
            frame = frame.reset_index(allow_duplicates=True)
        known = frame.astype(object).where(frame.notna(), None)
        headings, cells = frame.columns, [known.iloc[:, i].tolist() for i in range(frame.shape[1])]
    elif hasattr(type(frame), "column_names") or hasattr(type(frame), "get_columns"):
        import pyarrow as pa

        table = pa.table(frame)
        headings, cells = table.column_names, [column.to_pylist() for column in table.columns]
    else:
        return None
    headings = [str(heading) for heading in headings]
    if "mechanism" not in (found := _positions(tuple(headings))):
        raise InputError("A table of releases needs a column 'mechanism', and a release a row.")
    others: dict[str, list[Any]] = defaultdict(list)
    for at in sorted(set(range(len(headings))) - set(found.values())):
        others[headings[at]] += cells[at]
    columns = {name: cells[at] for name, at in found.items()}
    return _from_columns("table", columns, others, Notation(certain=False))


def _from_columns(
    name: str, columns: Mapping[str, Any], others: Mapping[str, Any], notation: Notation
) -> Listing:
    records = [zip(columns, cells, strict=True) for cells in zip(*columns.values(), strict=True)]
    return _listing(name, records, others, columns, notation)


def _from_json(path: Path, notation: Notation) -> Listing:
    items = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
    if isinstance(items, dict) and "releases" not in items and (found := tool_listing(items)):
        return found._replace(name=path.stem)
    others: dict[str, list[Any]] = defaultdict(list)
    labels: dict[str, Any] = {}
    if isinstance(items, dict) and "releases" in items:
        around, items = items, items.pop("releases")
        labels = _fields(around, others)
        if misplaced := labels.keys() - set(LABELS):
            raise InputError(
                f"{min(misplaced)!r} belongs in each release of a list. Move it there."
            )
    if not isinstance(items, list):
        raise InputError('expected a list of releases, as in [{"mechanism": ...}].')
    records = []
    for number, item in enumerate(items, 1):
        if not isinstance(item, dict):
            raise InputError(
                f"row {number} of the releases: expected an object with the release's fields, not "
                f"{item!r:.40}."
            )
        own = _fields(item, others)
        records.append((own | {k: v for k, v in labels.items() if not own.get(k)}).items())
    return _listing(path.stem, records, others, (), notation)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        keys = sorted(key for key, _ in pairs)
        repeated = next(key for key, after in pairwise(keys) if key == after)
        raise InputError(f"the key {repeated!r:.40} is repeated. Rename all but one.")
    return found


def _fields(item: dict[str, Any], others: dict[str, list[Any]]) -> dict[str, Any]:
    """The fields of a JSON object. The values of its other keys are added to `others`."""
    keys = tuple(item)
    found = _positions(keys)
    for at in sorted(set(range(len(keys))) - set(found.values())):
        others[keys[at]].append(item[keys[at]])
    return {name: item[keys[at]] for name, at in found.items()}


@lru_cache(maxsize=256)
def _positions(keys: tuple[str, ...]) -> dict[str, int]:
    return match_columns(keys, FIELDS)


def _listing(
    name: str,
    records: Sequence[Record],
    others: Mapping[str, Sequence[Any]],
    present: Iterable[str],
    notation: Notation,
) -> Listing:
    if len(records) > MAX_ROWS:
        raise InputError(f"the limit is {MAX_ROWS:,} rows. Merge equal rows by count.")
    ignored = [ignored_column(heading, cells, set(present)) for heading, cells in others.items()]
    read_number = lru_cache(maxsize=None)(partial(_number, notation))
    rows, spellings = [], dict[str, str]()
    for number, record in enumerate(records, 1):
        try:
            given = {field: _value(field, cell, read_number) for field, cell in record}
            # One site under two spellings would split its total, and so understate it.
            for field in ("site", "analyst"):
                if isinstance(label := given.get(field), str):
                    given[field] = spellings.setdefault(f"{field} {fold_label(label)}", label)
            rows.append(row := Row.of(given, number))
            unstated = given.get("epochs", 0) is None and given.get("count") is None
            if unstated and (row.release.sampled or given.get("sampling")):
                raise InputError("epochs is empty. Give it, or the steps as count.")
        except InputError as error:
            raise InputError(f"row {number} of the releases: {error}") from None
    return Listing(name, rows, tuple(f"the column {heading}" for heading in ignored if heading))


def _value(name: str, cell: Any, read_number: Callable[[str, str], float | None]) -> Any:
    """What a cell means: a number, text, or None if it is empty."""
    if not isinstance(cell, str):
        # A workbook holds the label 7 as 7.0.
        whole = name in LABELS and isinstance(cell, float) and cell.is_integer()
        return int(cell) if whole else cell
    if name in NUMBERS:
        return read_number(name, cell)
    text = cell.strip()
    if not text or (name in (*WORDS, *LISTS) and fold(text) in _EMPTY):
        return None
    return [read_number(name, part) for part in text.split()] if name in LISTS else text


def _number(notation: Notation, name: str, text: str) -> float | None:
    """A plain number, a fraction, or a sampling rate in per cent."""
    if not text.strip() or (name not in _MULTIPLIERS and fold(text) in _EMPTY):
        return None
    top, slash, bottom = text.strip().partition("/")
    if name == "sampling_rate" and not slash and top.endswith("%"):
        top, bottom = top[:-1], "100"
    above, below = notation.read(top), notation.read(bottom) if slash or bottom else 1.0
    if above is None or not below or not math.isfinite(above):
        raise InputError(f"{name} must be a number, as in 0.5, 1e-6 or 1/3, not {text!r:.40}.")
    if name in _WHOLE and above < 1000 and re.fullmatch(r"[1-9]\d*[.,]\d{3}", top):
        raise InputError(f"{name} {top!r} could be in thousands. Write it with digits only.")
    return above / below
