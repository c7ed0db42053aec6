"""Reasons not to take a table that was just read.

They depend on the rows, so they are for the custodian alone, and come before any ledger entry.
"""

from __future__ import annotations

import hashlib
import hmac
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from privdl.core.budget import Budget
from privdl.core.notions import Notion
from privdl.core.rows import PERSON, Rows, blocks
from privdl.core.schema import Numeric
from privdl.core.table import PrivateTable
from privdl.errors import InputError, validating
from privdl.ingest.people import Keys, among

if TYPE_CHECKING:
    from privdl.ingest.intake import Intake

MANY = 10  # A column with fewer distinct values names groups, and not people.
SAMPLE = 1 << 12  # About how many of the earlier rows show what a column is usually like.
_CONFIRM = " If that is intended, give --confirm (confirm=True)."


def counts_rows(notion: Notion) -> bool:
    """Whether the guarantee covers a person only if they have one row."""
    return notion.person is None and getattr(notion, "entity", "row") == "row"


def has_public_size(notion: Notion) -> bool:
    return notion.neighbours != "add-remove" and getattr(notion, "entity", "row") != "site"


def fingerprints(data: Any, table: PrivateTable, secret: str) -> set[str]:
    """Keyed hashes by which a file is known again: of its rows in any order, and of its bytes."""
    total = 0
    for rows in blocks(table.schema, table.columns, table.size, table.salt):
        values = {" " if name == PERSON else name: cells for name, cells in rows.columns.items()}
        draws = Rows(rows.schema, values, rows.size, rows.salt).draws()
        total += int(draws.view(np.uint64).sum())  # Wraps round, as the total does below.
    marks = [f"{table.size} {total % 2**64}".encode()]
    if isinstance(data, str | PathLike) and Path(data).is_file():
        with validating(str(data)), Path(data).open("rb") as file:
            marks.append(hashlib.file_digest(file, "sha256").digest())
    return {hmac.digest(bytes.fromhex(secret), mark, "sha256")[:12].hex() for mark in marks}


def of_any_table(notion: Notion, intake: Intake, one_row_each: bool) -> Iterator[str]:
    """What would make the guarantee untrue."""
    if intake.empty_rows and has_public_size(notion) and counts_rows(notion):
        yield (
            f"The file has {intake.empty_rows:,} row(s) of empty cells, and this site's size is "
            "public. Delete them or, if they are people, write NA in one cell of each."
        )
    for heading, keys in intake.ids.items() if not one_row_each else ():
        sizes = np.unique(keys, return_counts=True)[1]
        if len(sizes) >= MANY and (most := sizes.max()) > 1:
            yield (
                f"{heading!r} looks like a person's id, and one value is in {most:,} rows. That "
                f"person would lose {most:,} times epsilon. To protect whole people, make the site "
                f"with --person {heading!r} and --max-rows (in Python, privacy=ExampleLevel("
                "person=..., max_rows=...)). If each row is a different person after all, give "
                "--one-row-each (one_row_each=True), or leave the column out."
            )


def of_public_size(notion: Notion, budget: Budget, table: PrivateTable) -> Iterator[str]:
    if has_public_size(notion) and notion.settled(budget, table.size, table.people) != notion:
        size = getattr(notion, "rows", None) or getattr(notion, "entities", 0)
        yield f"This site's size is public, and must stay {size:,}."


@dataclass(frozen=True, repr=False)
class Earlier:
    """What a site already holds. The custodian may confirm new rows despite these reasons."""

    table: PrivateTable
    ids: Sequence[Keys]  # Each in order.

    def of_replacing(self, new: PrivateTable, intake: Intake) -> Iterator[str]:
        if 2 * new.size < self.table.size:
            yield (
                f"The table would shrink from {self.table.size:,} rows to {new.size:,}. To add "
                f"rows, give --append (append=True).{_CONFIRM}"
            )
        yield from _of_columns(self.table, new, intake, 1)

    def of_appending(self, new: PrivateTable, intake: Intake, *, repeated: bool) -> Iterator[str]:
        if not new.size:
            yield f"There are no rows to append.{_CONFIRM}"
        elif repeated:
            yield f"These rows were already loaded, and would count twice.{_CONFIRM}"
        for heading, keys in intake.ids.items():
            people = np.unique(keys)
            groups = len(people) < min(MANY, len(keys))
            if not groups and (back := sum(int(among(people, ids).sum()) for ids in self.ids)):
                yield (
                    f"{back:,} value(s) of {heading!r} are already at the site, which has no cap "
                    "on a person's rows. A person with k rows loses k times epsilon. Leave those "
                    f"rows out, or replace the whole table.{_CONFIRM}"
                )
        # A small batch may well lack a value that is rare.
        yield from _of_columns(self.table, new, intake, MANY)


def _of_columns(
    old: PrivateTable, new: PrivateTable, intake: Intake, least_expected: int
) -> Iterator[str]:
    """Columns that could be read before, and now cannot."""
    runs = [slice(at, at + SAMPLE // 4) for at in range(0, old.size, max(old.size // 4, SAMPLE))]
    for name, counts in intake.columns.items() if intake.rows else ():
        known = intake.rows - counts.missing - counts.unknown
        was_known, was_at_end = 1.0, 0.0  # Of a column that is new, the best is expected.
        if runs and (spec := old.schema.columns.get(name)):
            values = np.concatenate([old.columns[name][run] for run in runs])
            numbers = isinstance(spec, Numeric)
            filled = values == values if numbers else values < len(getattr(spec, "categories", ()))
            was_known = float(filled.mean())
            was_at_end = float(np.isin(values, getattr(spec, "range", ())).mean())
        if name not in new.schema.columns or was_known * intake.rows < least_expected:
            continue
        if counts.unknown > known and 2 * known < was_known * intake.rows:
            fault = f"{counts.unknown:,} unknown values, which --dry-run shows"
        elif not known and name in old.schema.columns:
            fault = "no values"
        elif counts.clipped > max(known / 2, 2 * was_at_end * intake.rows):
            fault = f"{counts.clipped:,} values outside its range"
        else:
            continue
        yield f"In these {intake.rows:,} rows, {name!r} has {fault}.{_CONFIRM}"


def refuse(reasons: Sequence[str]) -> None:
    """Raise all the reasons together, so that a confirmation covers only what was shown."""
    if reasons:
        text = "\n".join(reason.removesuffix(_CONFIRM) for reason in reasons)
        raise InputError(text + _CONFIRM * all(r.endswith(_CONFIRM) for r in reasons))
