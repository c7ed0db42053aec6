"""The first table of a paper, from one budget."""

import csv
import math
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from privdl.core.budget import Amount
from privdl.core.schema import Date
from privdl.errors import InputError
from privdl.protocols.statistics.figures import QUARTILES, Cohort, TableLine
from privdl.protocols.statistics.grouping import BinsOption, Groups, Names, columns_named
from privdl.protocols.statistics.results import SWAMPED, frame_of, nearest_date
from privdl.protocols.statistics.summaries import Summarise
from privdl.queries.federation import Sites, federation
from privdl.queries.filters import Where, condition
from privdl.queries.guarantee import Guarantee
from privdl.queries.plan import Epsilon
from privdl.queries.spending import Spending, delivering, spend
from privdl.report.page import render
from privdl.writing import heading_mark, replacing, spreadsheet_text

_FIELDS = ("column", "group", "statistic", "level", "value", "low", "high")
# What shows that a file is an earlier description, and so may be replaced.
MARKS = {".csv": heading_mark(_FIELDS), ".html": "<title>Cohort "}
# Each line of a numeric column: its title, and how its figures are set out.
_LINES = {
    "mean (sd)": "{mean} ({sd})",
    "median [q1, q3]": "{median} [{q1}, {q3}]",
}


class Texts(NamedTuple):
    value: str
    interval: str
    margin: str


@dataclass(frozen=True)
class TableEntry:
    """One number of the table, and a 95% interval for what it would be without noise."""

    column: str
    group: Any
    statistic: str
    level: Any
    value: Any  # A float or, for where a date column's values lie, a date.
    low: Any
    high: Any
    swamped: bool

    @property
    def _margins(self) -> list[Any]:
        """How far the interval reaches: on each side, if a hidden tail makes it lopsided."""
        sides = [self.value - self.low, self.high - self.value]
        lopsided = self.statistic in ("mean", "sd") and max(sides) > 4 * min(sides)
        return sides if lopsided else [max(sides)]

    @property
    def places(self) -> int:
        """The decimal places that the noise leaves."""
        if isinstance(self.value, date):
            return 0
        width = self.high - self.low
        if self._margins[1:]:
            width = max(2 * min(self._margins), min(width, abs(self.value)) / 10)
        size = max(width, 1e-2 * abs(self.value)) or 1
        places = max(1 - math.floor(math.log10(size * 2)), 0)
        return {"n": 0, "missing": 0, "percent": 1}.get(self.statistic, places)

    def texts(self, places: int | None = None) -> Texts:
        places = self.places if places is None else places
        numbers, margins = (self.value, self.low, self.high), self._margins
        if isinstance(self.value, date):
            value, low, high, *reach = *map(str, numbers), *(f"{m.days:,} days" for m in margins)
        else:
            value, low, high, *reach = (f"{x:z,.{places}f}" for x in (*numbers, *margins))
        margin = ("-{}/+{}" if reach[1:] else "±{}").format(*reach)
        return Texts(SWAMPED if self.swamped else value, f"{low} to {high}", margin)


@dataclass(frozen=True, repr=False)
class CohortTable:
    """A cohort's columns, overall and by group.

    Attributes
    ----------
    figures : tuple of TableEntry
        Each has a 95% interval for the noise, and `swamped` if it is not worth quoting.
    sizes : tuple of TableEntry
        The rows in each group. In every column, `n` and `missing` add up to this.
    guarantee : Guarantee
    """

    name: str
    figures: tuple[TableEntry, ...]
    sizes: tuple[TableEntry, ...]
    guarantee: Guarantee

    def to_frame(self) -> Any:
        """A line for each figure: column, group, statistic, level, value, low and high."""
        records = [{name: getattr(each, name) for name in _FIELDS} for each in self.figures]
        return frame_of(records, ["group", "level"])

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        figures, sizes = (
            [{k: str(v) if isinstance(v, date) else v for k, v in asdict(f).items()} for f in part]
            for part in (self.figures, self.sizes)
        )
        guarantee = self.guarantee.model_dump(mode="json")
        return {"statistic": self.name, "figures": figures, "sizes": sizes, "guarantee": guarantee}

    def to_csv(self, path: str | Path) -> None:
        """Write `to_frame`'s lines, with no value where the noise swamps it."""
        with replacing(path, MARKS[".csv"]) as file:
            self.write_csv(file)

    def write_csv(self, file: TextIO) -> None:
        writer = csv.writer(file)
        writer.writerow(_FIELDS)
        for figure in self.figures:
            cells = (
                None if n == "value" and figure.swamped else getattr(figure, n) for n in _FIELDS
            )
            writer.writerow(spreadsheet_text(c) if isinstance(c, str) else c for c in cells)

    def to_html(self, path: str | Path | None = None) -> str:
        """The table as one self-contained page, which is also written to `path` if given."""
        page = render("description.html", description=self)
        if path is not None:
            with replacing(path, MARKS[".html"]) as file:
                file.write(page)
        return page

    @property
    def note(self) -> str:
        swamped = any(figure.swamped for figure in (*self.figures, *self.sizes))
        return (
            "Under each figure is a 95% interval for the noise, not for the sampling of the rows. "
            "Percentages are of the rows that have a value. "
            + (f"{SWAMPED} marks a figure that the noise swamps. " if swamped else "")
            + f"Spent: {self.guarantee}."
        )

    def lines(self) -> Iterator[tuple[str, list[Texts]]]:
        """As a journal sets it out: titles, each with a value and an interval for every group."""
        yield "n", [size.texts() for size in self.sizes]
        found: dict[str, dict[tuple[str, Any], list[TableEntry]]] = {}
        for f in self.figures:
            found.setdefault(f.column, {}).setdefault((f.statistic, f.level), []).append(f)
        for column, figures in found.items():
            numeric = ("mean", None) in figures
            yield column if numeric else f"{column}, %", []
            for title, form in _LINES.items() if numeric else ():
                yield title, [_set_out(form, cell) for cell in zip(*figures.values(), strict=True)]
            for (statistic, level), line in figures.items():
                if statistic == "percent":
                    yield str(level), [figure.texts() for figure in line]
                elif statistic == "missing" and any(figure.value for figure in line):
                    yield "missing, n", [figure.texts() for figure in line]

    def _repr_html_(self) -> str:
        return render("description_table.html", description=self)

    def __repr__(self) -> str:
        table = [["", *(str(size.group) for size in self.sizes)]]
        for title, cells in self.lines():
            indent = "  " if cells and len(table) > 1 else ""
            table.append([indent + title, *(cell.value for cell in cells)])
            table += [["", *(f" {cell.margin}" for cell in cells)]] if cells else []
        widths = [
            max(len(line[i]) for line in table if i < len(line)) for i in range(len(table[0]))
        ]
        text = ("   ".join(map(str.ljust, line, widths)).rstrip() for line in table)
        return "\n".join([*text, "", textwrap.fill(self.note, 100)])


def _set_out(form: str, figures: Sequence[TableEntry]) -> Texts:
    """The figures that `form` names, all to the same decimal places."""
    named = [figure for figure in figures if f"{{{figure.statistic}}}" in form]
    places = max(figure.places for figure in named)
    texts = {figure.statistic: figure.texts(places) for figure in named}
    return Texts(*(form.format_map({k: t[i] for k, t in texts.items()}) for i in range(3)))


@delivering
def describe(
    sites: Sites,
    columns: Names = None,
    *,
    by: Names = None,
    bins: BinsOption = None,
    where: Where = None,
    epsilon: Epsilon | None = None,
    delta: Amount = 0,
    share: float | None = None,
    shared: bool = False,
    analyst: str = "",
    purpose: str = "",
    resume: str | None = None,
) -> CohortTable:
    """A table of the cohort, overall and by group.

    Each column gets `n` (the rows that have a value) and `missing`. Numbers get `mean`, `sd`, `q1`,
    `median` and `q3`, and categories a `percent` for each level.

    Parameters
    ----------
    columns : str or list of str, optional
        By default, all but those in `by`. They share the budget, so fewer have less noise.
    sites, by, bins, where, epsilon, delta, share, shared, analyst, purpose, resume
        As for `count`.

    Returns
    -------
    CohortTable

    Examples
    --------
    >>> import pandas as pd, privdl
    >>> schema = privdl.Schema.of({"age": {"range": [0, 100]}, "sex": {"categories": ["f", "m"]}})
    >>> site = privdl.ExactSite(pd.DataFrame({"age": [30, 40, 80], "sex": list("ffm")}), schema)
    >>> table = privdl.describe(site, ["age"], by="sex", epsilon=1).to_frame()
    >>> table[table.statistic == "median"][["group", "value"]].values.tolist()
    [['overall', 40.0], ['f', 35.0], ['m', 80.0]]
    """
    sites = federation(sites)
    schema, groups = sites.schema, Groups.of(sites, by, bins)
    if columns is None:
        columns = [name for name in sites.all_columns() if name not in groups.labels]
    if not (names := columns_named(columns, schema)):
        raise InputError("Name one or more columns to describe.")
    name = f"description{groups.suffix}"
    wanted = Summarise(names, groups, moments=True, levels=[*QUARTILES.values()], overall=True)
    spending = Spending(epsilon, delta, share, shared, analyst, purpose, resume)
    found, guarantee = spend(sites, wanted.job(name, schema, condition(where, schema)), spending)

    labels = [label for label, kept in zip(groups.names, found.present, strict=True) if kept]
    labels = ["overall (all groups)" if "overall" in labels else "overall", *labels]
    labels = labels if len(labels) > 2 else labels[:1]  # A lone group is the whole.
    cohort = Cohort(found)
    figures = [
        figure
        for column in names
        for line in cohort.column(column, schema[column])
        for figure in _each(column, labels, line, isinstance(schema[column], Date))
    ]
    return CohortTable(name, tuple(figures), tuple(_each("", labels, cohort.sizes())), guarantee)


def _each(
    column: str, labels: list[Any], line: TableLine, dates: bool = False
) -> Iterator[TableEntry]:
    shown = nearest_date if dates and line.statistic in ("mean", *QUARTILES) else float
    for i, label in enumerate(labels):
        value, low, high = (shown(numbers[i]) for numbers in (line.value, line.low, line.high))
        yield TableEntry(
            column, label, line.statistic, line.level, value, low, high, bool(line.swamped[i])
        )
