"""Whatever a caller gives as releases, turned into rows and then into schedules."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from privdl.accounting.partitions import schedules_in
from privdl.accounting.reading import frame_listing
from privdl.accounting.releases import Release, checked_whole
from privdl.accounting.rows import KINDS, Listing, Row, relation_named, unit_named
from privdl.accounting.tools import tool_listing
from privdl.errors import InputError

# A release, a row, a dict of fields, a DataFrame, another tool's record, or a list of any of those.
Releases = Any
_KINDS = frozenset(KINDS.values())  # A list of these alone is a schedule as it stands.


def read_record(
    record: Releases,
    *,
    site: str | None = None,
    analyst: str | None = None,
    purpose: str | None = None,
    date: str | None = None,
    unit: str | None = None,
    rows_per_person: int | None = None,
    relation: str | None = None,
) -> list[Row]:
    """The rows of another tool's record, with what the record itself does not say.

    Parameters
    ----------
    record
        A dp-accounting event or accountant; an Opacus engine, accountant, state or checkpoint; a
        diffprivlib accountant; an OpenDP pair (measurement, d_in); a DataFrame; or any releases.
    site, analyst, purpose, date, unit : str, optional
        As the columns of a releases file. One that contradicts the record is refused.
    rows_per_person : int, optional
        Converts a guarantee for one row, or other unit, to one for a person who has this many.
    relation : {"add_remove", "replace"}, optional
        The neighbours for which the record holds. A `DpEvent` is priced under them.

    Returns
    -------
    list of Row

    Examples
    --------
    >>> from privdl.accounting import read_record
    >>> state = {"history": [(1.1, 0.004, 10_000)], "mechanism": "rdp"}  # From Opacus.
    >>> [(row.site, row.release.count) for row in read_record(state, site="north")]
    [('north', 10000)]
    """
    under = None if relation is None else relation_named(relation)
    stated: dict[str, Any] = {"site": site, "analyst": analyst, "purpose": purpose, "date": date}
    stated |= {"unit": unit and unit_named(unit), "relation": under}
    stated = {name: str(value) for name, value in stated.items() if value is not None}
    found = tool_listing(record, under)
    rows = found.rows if found else rows_of(record)
    for row in rows:
        for name, value in stated.items():
            if getattr(row, name) not in (None, value):
                raise InputError(f"The record's {name} is {getattr(row, name)!r}, not {value!r}.")
    rows = [replace(row, **stated) for row in rows]
    if rows_per_person is None:
        return rows
    times = checked_whole("rows_per_person", rows_per_person, 1)
    return [replace(row, release=row.release.for_group(times), unit="person") for row in rows]


def listing_of(record: Any) -> Listing | None:
    """The releases of a DataFrame or of another tool's record. None for anything else."""
    return frame_listing(record) or tool_listing(record)


def rows_of(items: Releases) -> list[Row]:
    if isinstance(items, str | bytes | Path):
        raise InputError("Give a list of releases. For a file, call read_releases(path) first.")
    if found := listing_of(items):
        return found.rows
    if isinstance(items, Mapping) or not isinstance(items, Iterable):
        items = [items]
    rows = []
    for number, item in enumerate(items, 1):
        try:
            rows += _rows(item, number)
        except InputError as error:
            raise InputError(f"release {number}: {error}") from None
    return rows


def releases_of(items: Releases) -> list[Release]:
    """All the releases of `items`, as if all fell on one person."""
    return schedules_in([replace(row, partition=None) for row in rows_of(items)])[0]


def schedules_of(items: Releases) -> list[list[Release]]:
    """Each list of releases that can be all that bears on one person."""
    if type(items) in (list, tuple) and _KINDS.issuperset(map(type, items)):
        return [list(items)]
    return schedules_in(rows_of(items))


def _rows(item: Any, number: int) -> list[Row]:
    if isinstance(item, Row):
        return [item]
    if isinstance(item, Release):
        return [Row(item, number, relation=getattr(item, "relation", None))]
    if found := listing_of(item):
        return apart(found.rows, f"#{number}")
    if isinstance(item, Mapping):
        return [Row.of(item, number)]
    if isinstance(item, list) and all(isinstance(row, Row) for row in item):
        return apart(item, f"#{number}")
    raise InputError(
        "expected a release, a dict of its fields, a DataFrame or another tool's record, not the "
        f"{type(item).__name__} {item!r:.40}."
    )


def apart(rows: list[Row], source: str) -> list[Row]:
    """The rows with partition keys of their own: two sources' "fold=1" need not be one group."""
    return [
        replace(row, partition=(f"{row.partition[0]} in {source}", row.partition[1]))
        if row.partition
        else row
        for row in rows
    ]
