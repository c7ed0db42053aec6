"""From a custodian's data to the rows that a site answers from, in memory or on disk.

Both ways give the same rows in the same order, however the data is cut into files.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from privdl.core.notions import Notion
from privdl.core.people import kept_rows
from privdl.core.rows import PERSON
from privdl.core.schema import Categorical, Numeric, Schema
from privdl.core.table import PrivateTable, check_size
from privdl.errors import InputError
from privdl.ingest.intake import Intake, read, wanted_of
from privdl.ingest.parsing import derive, parse
from privdl.ingest.people import IdHasher
from privdl.ingest.pieces import Piece, batch_rows, is_parquet, pieces_of
from privdl.ingest.sheets import Dialect
from privdl.sites.stored import ColumnFiles, salt_of, written
from privdl.sites.workers import Workers

Columns = Mapping[str, NDArray[Any]]
_TOLD = (InputError, OSError)  # Loading is the custodian's, who may hear what is wrong with a file.


@dataclass(frozen=True, repr=False)
class Loader:
    schema: Schema  # With the custodian's spellings.
    notion: Notion
    secret: str
    dialect: Dialect | None
    hasher: IdHasher
    ids: bool = False  # Whether to look for columns that are headed like a person's id.

    def table(self, data: Any) -> tuple[PrivateTable, Intake]:
        """The rows in memory."""
        if isinstance(data, PrivateTable):
            table, intake = data, Intake(data.size, {}, Dialect())
        else:
            parsed, intake = read(
                data, self.schema, None, self.dialect, self.notion.person, self.hasher, ids=self.ids
            )
            table = self._of(parsed.columns)
        if (PERSON in table.columns) != (self.notion.person is not None):
            raise InputError("The table and the notion must agree on whether rows have a person.")
        table = self._capped(table)
        return table, replace(intake, dropped=intake.rows - table.size)

    def store(self, data: Any, files: ColumnFiles, workers: Workers) -> Intake:
        """Write the rows to `files`. Parquet is never all in memory."""
        if not is_parquet(data):
            table, intake = self.table(data)
            files.write(table.columns)
            return intake
        person = [self.notion.person] if self.notion.person else []
        headings = self.schema.sources(self.schema.columns) + person
        pieces = pieces_of(Path(data), wanted_of(self.schema, headings, ids=self.ids))
        check_size(sum(piece.rows for piece in pieces))
        (drafts := files.under("drafts")).path.mkdir(parents=True)
        parsed = workers.map(partial(self._parse, drafts), list(enumerate(pieces)), _TOLD)
        intake = Intake.of_all([intake for batches in parsed for _, intake in batches])
        self.merge([part for batches in parsed for part, _ in batches], files, workers)
        return replace(intake, dropped=intake.rows - files.size)

    def merge(self, parts: Sequence[ColumnFiles], files: ColumnFiles, workers: Workers) -> None:
        """Write the rows of `parts` to `files`, with one cap over each person's rows in them all.

        A row that is not among its person's best in one part is not among their best in all. So it
        changes nothing that each part was capped before, whether a moment or a year ago.
        """
        (drafts := files.under("drafts")).path.mkdir(exist_ok=True)
        if self.notion.person:
            # Keys are spread evenly, so equal ranges of them hold about a batch each.
            count = sum(part.size for part in parts) // batch_rows(len(self.schema.columns)) + 1
            parts = workers.map(partial(self._gather, drafts, parts, count), range(count), _TOLD)
        files.join(parts)
        drafts.delete()

    def joined(self, tables: Sequence[PrivateTable]) -> PrivateTable:
        """As `merge`, in memory."""
        return self._joined([table.columns for table in tables])

    def converted(self, old: PrivateTable) -> PrivateTable:
        """Rows that another schema parsed, under this one. A column that they lack is missing."""
        columns = {PERSON: np.asarray(old.columns[PERSON])} if self.notion.person else {}
        for name in self.schema.sources(self.schema.columns):
            if name not in old.schema.columns:
                blank = parse({name: [None]}, self.schema, [name]).columns[name]
                columns[name] = blank.repeat(old.size)
                continue
            values = _carried(np.asarray(old.columns[name]), old.schema[name], self.schema[name])
            if values is None:
                raise InputError(
                    f"The new schema redefines {name!r}, and the earlier rows are stored only as "
                    "the old one read them. Give the whole table, without --append."
                )
            columns[name] = values
        derive(columns, self.schema, self.schema.columns)
        return self._of(columns)

    def _parse(
        self, drafts: ColumnFiles, numbered: tuple[int, Piece]
    ) -> list[tuple[ColumnFiles, Intake]]:
        number, piece = numbered
        return [
            (written(drafts.under(f"piece-{number}-{i}"), table), intake)
            for i, (table, intake) in enumerate(map(self.table, piece.batches()))
        ]

    def _gather(
        self, drafts: ColumnFiles, parts: Sequence[ColumnFiles], count: int, index: int
    ) -> ColumnFiles:
        """All the rows of the people in one of `count` ranges of keys, capped together."""
        low, high = (index << 64) // count, ((index + 1) << 64) // count - 1
        found = [_between(part.mapped(), np.uint64(low), np.uint64(high)) for part in parts]
        return written(drafts.under(f"people-{index}"), self._joined(found))

    def _joined(self, parts: Sequence[Columns]) -> PrivateTable:
        columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return self._capped(self._of(columns))

    def _of(self, columns: Columns) -> PrivateTable:
        return PrivateTable(self.schema.public(), columns, salt_of(self.secret))

    def _capped(self, table: PrivateTable) -> PrivateTable:
        if not self.notion.person:
            return table
        most = getattr(self.notion, "max_rows", None)
        return table.take(kept_rows(self.schema, table.columns, most, table.salt))


def _carried(values: NDArray[Any], old: Numeric | Categorical, new: Numeric | Categorical) -> Any:
    """A column under a new definition, or None if that needs the cells that it was parsed from."""
    if type(old) is not type(new) or old.missing != new.missing:
        return None
    if isinstance(old, Numeric) and isinstance(new, Numeric):
        # A value at an end of the old range may have been clipped to it.
        passed = [end for end in old.range if new.range[0] < end < new.range[1]]
        lost = np.isin(values, passed).any() or (old.percent and old.percent != new.percent)
        return None if lost else values.clip(*new.range)
    assert isinstance(old, Categorical) and isinstance(new, Categorical)
    places = {label: i for i, label in enumerate(new.categories)}
    codes = [places.get(label) for label in old.categories] + [len(places)]
    if None in codes:
        return None
    return np.array(codes, np.min_scalar_type(len(places)))[values]


def _between(columns: Columns, low: np.uint64, high: np.uint64) -> Columns:
    keys = columns[PERSON]
    rows = slice(keys.searchsorted(low), keys.searchsorted(high, "right"))
    return {name: column[rows].copy() for name, column in columns.items()}  # To close the file.
