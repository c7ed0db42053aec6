"""What a cell means, decided by that cell, the schema and the notation, and never by other rows."""

import math
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any

import numpy as np
from numpy.typing import NDArray

from privdl.core.columns import Spelling
from privdl.core.derived import Derived
from privdl.core.schema import Categorical, Date, Numeric, Schema, listing
from privdl.errors import InputError, warn
from privdl.ingest.cells import (
    Cell,
    Labelled,
    columns_of,
    distinct,
    floats,
    held,
    is_text,
    listed,
    naming,
)
from privdl.ingest.dates import iso_date
from privdl.ingest.labels import MISSING, TRUTHS, UNKNOWN, Labels
from privdl.ingest.names import fold, match_columns
from privdl.ingest.numbers import Notation

COMMONEST = 100  # How many of a column's unknown values are remembered.


@dataclass(frozen=True)
class CellCounts:
    """How many of a column's cells were altered. For whoever holds the rows, never an analyst."""

    clipped: int
    missing: int
    unknown: int  # Neither a listed category nor a number; held as missing.
    commonest: Counter[str] = field(default_factory=Counter, repr=False, compare=False)
    float32: bool = field(default=False, repr=False, compare=False)  # The cells had that type.

    def __add__(self, other: "CellCounts") -> "CellCounts":
        return CellCounts(
            self.clipped + other.clipped,
            self.missing + other.missing,
            self.unknown + other.unknown,
            Counter(dict((self.commonest + other.commonest).most_common(COMMONEST))),
            self.float32 or other.float32,
        )


@dataclass(frozen=True)
class Parsed:
    """Numbers and dates as floats with NaN for missing; categories as their positions."""

    columns: dict[str, NDArray[Any]]
    tallies: dict[str, CellCounts]
    size: int


Column = tuple[NDArray[Any], CellCounts]


def warn_of_unknown(tallies: Mapping[str, CellCounts], source: str) -> None:
    """Tell whoever holds the rows of cells that the schema does not explain."""
    if unknown := [f"{name} ({t.unknown:,})" for name, t in tallies.items() if t.unknown]:
        warn(f"{source}: unknown values were read as missing in {', '.join(unknown)}.")


def parse(
    table: Any, schema: Schema, names: Iterable[str] | None = None, notation: Notation | None = None
) -> Parsed:
    """Parse the named columns (by default all) of a frame or a mapping of columns."""
    names, given = list(schema.columns if names is None else names), columns_of(table)
    stored = schema.sources(names)
    found = match_columns([heading for heading, _ in given], dict.fromkeys(stored))
    if absent := [repr(name) for name in stored if name not in found]:
        raise InputError(f"The table lacks the column(s) {listing(absent, 10)}.")
    columns, tallies = {}, {}
    for name in stored:
        spec, spelling = schema[name], schema.spellings.get(name) or Spelling()
        cells, marks = given[found[name]][1], notation or Notation()
        with naming(name):
            if isinstance(spec, Numeric):
                columns[name], tallies[name] = _Numbers(spec, marks, spelling).column(cells)
            else:
                columns[name], tallies[name] = _categories(
                    cells, spec, Labels(spec, marks, spelling)
                )
    if len(sizes := {len(cells) for _, cells in given if hasattr(cells, "__len__")}) > 1:
        raise InputError("The table's columns differ in length.")
    tallies |= derive(columns, schema, names)
    return Parsed({name: columns[name] for name in names}, tallies, max(sizes, default=0))


def overridden(schema: Schema) -> tuple[str, ...] | None:
    """The columns in which a spelling changes a valid cell, as 999 = "" does. None without any.

    Such a recode comes from a codebook, so the column's name can be public. Recodes of unknown
    cells are suggested from the rows, so their columns are not named.
    """
    if not schema.spellings:
        return None
    return tuple(name for name, own in schema.spellings.items() if _overrides(schema[name], own))


def _overrides(spec: Numeric | Categorical, spelling: Spelling) -> bool:
    def reader(spelled: Spelling) -> Callable[[str], float]:
        if isinstance(spec, Numeric):
            return _Numbers(spec, Notation(), spelled).meaning
        labels = Labels(spec, Notation(), spelled)
        return lambda cell: math.inf if (code := labels.code(cell)) == UNKNOWN else code

    bare, own = reader(Spelling()), reader(spelling)
    dates = [date(2003, 2, 1).strftime(spelling.format)] if spelling.format else []
    for cell in (*spelling.recode, *dates):
        with suppress(InputError):  # A cell that is refused is not misread.
            if bare(cell) != math.inf and not np.array_equal(bare(cell), own(cell), equal_nan=True):
                return True
    return False


def derive(
    columns: dict[str, NDArray[Any]], schema: Schema, names: Iterable[str]
) -> dict[str, CellCounts]:
    """Add to `columns` the derived ones that `names` need, and return their counts."""
    tallies = {}
    for name in schema.lineage(names):
        if isinstance(rule := schema[name], Derived):
            values = rule.compute(*(columns[source] for source in rule.inputs))
            columns[name], tallies[name] = _derived(values, schema[name])
    return tallies


def _derived(values: NDArray[Any], spec: Numeric | Categorical) -> Column:
    if isinstance(spec, Numeric):
        return _clipped(values, spec, Counter())
    return values, CellCounts(0, int(np.count_nonzero(values == len(spec.categories))), 0)


def _categories(column: Any, spec: Categorical, labels: Labels) -> Column:
    positions, values = distinct(held(column))
    cells, count = listed(values), len(spec.categories)
    meanings = np.array([labels.code(cell) for cell in cells], np.intp)
    for i, cell in enumerate(cells if isinstance(column, Labelled) else ()):
        if cell in column.labels and (code := labels.code(column.labels[cell])) != UNKNOWN:
            if min(code, meanings[i]) >= 0 and meanings[i] != code:
                raise InputError(
                    f"the code {cell!r} and its label {column.labels[cell]!r} are two different "
                    "categories. Save the file without value labels."
                )
            meanings[i] = code if meanings[i] == UNKNOWN else meanings[i]
    sizes = np.bincount(positions, minlength=len(cells))
    unknown = _counted((cells[i], sizes[i]) for i in np.flatnonzero(meanings == UNKNOWN))
    codes = np.where(meanings < 0, count, meanings).astype(np.min_scalar_type(count))
    return codes[positions], _tally(0, int(sizes[meanings == MISSING].sum()), unknown)


class _Numbers:
    """Reads a column of numbers or of dates. What is unknown passes through it as infinity."""

    def __init__(self, spec: Numeric, notation: Notation, spelling: Spelling) -> None:
        self._spec, self._notation, self._form = spec, notation, spelling.format
        self._labels, self._dated = Labels(spec, notation, spelling), isinstance(spec, Date)
        self._recodes = [
            math.nan if value in ("", *spec.missing) else self._value(value)
            for value in spelling.recode.values()
        ]
        # Missing codes and recodes that are numbers, and what each stands for.
        self._codes: dict[float, float] = {}
        meanings = [math.nan] * len(spec.missing) + self._recodes
        for label, meaning in zip([*spec.missing, *spelling.recode], meanings, strict=True):
            with suppress(InputError):
                if not self._dated and (number := Notation().read(str(label))) is not None:
                    self._codes[number] = meaning

    def column(self, column: Any) -> Column:
        cells = held(column)
        if str(getattr(cells, "type", "")).startswith("duration"):
            raise InputError("it holds durations. Give numbers in one unit, as with .dt.days.")
        if self._dated or (values := floats(cells)) is None:
            values, unknown = self._spelled(cells)
        else:
            values = self._recoded(values)
            unknown = _counted((sign, (values == sign).sum()) for sign in (math.inf, -math.inf))
        if isinstance(column, Labelled):
            blank = {c for c, text in column.labels.items() if text in self._spec.missing}
            values[np.array([cell in blank for cell in listed(cells)], bool)] = math.nan
        values[np.isinf(values)] = math.nan
        values, counts = _clipped(values, self._spec, unknown)
        return values, replace(counts, float32=str(getattr(cells, "type", "")) == "float")

    def _spelled(self, column: Any) -> tuple[NDArray[Any], Counter[str]]:
        if self._dated and str(getattr(column, "type", "")).startswith("timestamp"):
            column = column.cast("date32", safe=False)  # The day in the column's own time zone.
        positions, cells = distinct(column)
        values, odd = np.empty(len(cells)), np.ones(len(cells), bool)
        if is_text(cells) and not self._dated:
            import pyarrow.compute as pc

            # Arrow reads the plain spellings in bulk, to the same floats as `Notation.read`.
            pattern = rf"^-?[0-9]{{1,300}}([{self._notation.decimal}][0-9]+)?$"
            easy = pc.match_substring_regex(cells, pattern).fill_null(False)
            bulk = pc.replace_substring(cells.filter(easy), ",", ".").cast("float64")
            odd, cells = ~easy.to_numpy(zero_copy_only=False), cells.filter(pc.invert(easy))
            values[~odd] = self._recoded(np.array(bulk.to_numpy()))
        rest = listed(cells)
        values[odd] = [self.meaning(cell) for cell in rest]
        sizes = np.bincount(positions, minlength=len(values))[odd]
        unknown = _counted((rest[i], sizes[i]) for i in np.flatnonzero(np.isinf(values[odd])))
        return values[positions], unknown

    def meaning(self, cell: Cell) -> float:
        if cell is None:
            return math.nan
        if isinstance(cell, float) and self._dated:
            cell = repr(cell).removesuffix(".0")
        if self._dated or (isinstance(cell, str) and not cell.lstrip("-").isdecimal()):
            code = self._labels.code(str(cell))
            if code != UNKNOWN:
                return math.nan if code == MISSING else self._recodes[code]
        number = self._value(cell)
        return self._codes.get(number, number)

    def _value(self, cell: str | float) -> float:
        if self._dated:
            day = iso_date(str(cell), self._form)
            if not day and re.fullmatch(r"[1-5]\d{4}([.,]\d+)?", str(cell)):
                raise InputError(
                    f"{cell!r} seems to count days, and programs differ on the day that they count "
                    "from. Format the column as dates, or list that cell under `missing`."
                )
            return Date.to_number(date.fromisoformat(day)) if day else math.inf
        if not isinstance(cell, str):
            return float(cell) if abs(cell) <= sys.float_info.max else math.inf
        number = self._notation.read(cell, self._spec.percent)
        return TRUTHS.get(fold(cell), math.inf) if number is None else number

    def _recoded(self, values: NDArray[Any]) -> NDArray[Any]:
        if self._codes:
            codes, meanings = np.array(sorted(self._codes.items())).T
            coded = np.isin(values, codes)
            values[coded] = meanings[codes.searchsorted(values[coded])]
        return values


def _clipped(values: NDArray[Any], spec: Numeric, unknown: Counter[str]) -> Column:
    low, high = spec.range
    clipped = np.count_nonzero(values < low) + np.count_nonzero(values > high)
    missing = np.count_nonzero(np.isnan(values)) - unknown.total()
    return values.clip(low, high, out=values), _tally(int(clipped), int(missing), unknown)


def _counted(sizes: Iterable[tuple[Cell, Any]]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for cell, size in sizes:
        counts[repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)] += int(size)
    return +counts


def _tally(clipped: int, missing: int, unknown: Counter[str]) -> CellCounts:
    commonest = Counter(dict(unknown.most_common(COMMONEST)))
    return CellCounts(clipped, missing, unknown.total(), commonest)
