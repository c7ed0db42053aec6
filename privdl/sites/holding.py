"""Where a site's rows are: in memory, or in its folder. Each set of rows has a random version."""

from __future__ import annotations

import secrets
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from privdl.core.table import PrivateTable, check_size
from privdl.sites.folder import Folder, Settings
from privdl.sites.review import Earlier, refuse
from privdl.sites.seals import Hashes, damaged_rows, file_hash
from privdl.sites.stored import ColumnFiles, StoredTable, salt_of, written
from privdl.sites.workers import Cluster, Workers

if TYPE_CHECKING:
    from privdl.ingest.intake import Intake
    from privdl.ingest.people import Keys
    from privdl.sites.changes import Change

# An append rewrites the segments that are under this many times its size. So their number grows
# as the logarithm of the rows, and so does the number of times that a row is rewritten.
SEGMENT_RATIO = 4


@dataclass(frozen=True, repr=False)
class Added:
    """A new version of the rows."""

    version: str
    intake: Intake
    settings: Settings
    kept: Hashes = field(default_factory=dict)  # The files of older versions that it still uses.


class InMemory:
    _rows: tuple[str, PrivateTable]

    def __init__(self) -> None:
        self.workers = Workers(Cluster())
        self._ids: list[Keys] = []

    def add(self, change: Change) -> Added:
        table, intake = change.loader.table(change.data)
        reasons, settings = change.review(table, intake, remember=change.append)
        refuse(reasons)
        if change.append:
            intake = change.with_earlier(table, intake)
            table = change.loader.joined([change.loader.converted(self._rows[1]), table])
        self._ids = (self._ids if change.append else []) + list(map(np.sort, intake.ids.values()))
        self._rows = secrets.token_hex(8), table
        return Added(self._rows[0], intake, settings)

    def current(self) -> tuple[str, PrivateTable]:
        return self._rows

    def earlier(self) -> Earlier:
        return Earlier(self._rows[1], self._ids)


@dataclass(repr=False)
class OnDisk:
    """One version of a stored site's rows, and the means to write the next."""

    folder: Folder
    workers: Workers
    settings: Settings
    people: bool
    version: str = ""
    hashes: Hashes | None = None  # None if their list is damaged. Format 1 has an empty one.

    def add(self, change: Change) -> Added:
        with self.folder.new_rows() as version:
            files = replace(self._files(version), schema=change.settings.table, earlier=())
            new = files.under("new") if change.append else files
            intake = change.loader.store(change.data, new, self.workers)
            # No name holds the table, since Windows cannot delete a file while it is mapped.
            reasons, settings = change.review(StoredTable(new, self.workers), intake, remember=True)
            refuse(reasons)
            ids, kept = list(intake.ids.values()), dict[str, str]()
            if change.append:
                intake = change.with_earlier(StoredTable(new, self.workers), intake)
                kept = self._append(change, new, files, ids)
            files.write_ids(ids)
        return Added(version, intake, settings, kept)

    def current(self) -> tuple[str, PrivateTable]:
        return self.version, self._table

    def earlier(self) -> Earlier:
        if self.hashes is None:
            raise damaged_rows()
        files = self._files(self.version)
        return Earlier(StoredTable(files, self.workers), files.ids())

    @cached_property
    def _table(self) -> PrivateTable:
        return self.table(self.version)

    def table(self, version: str) -> PrivateTable:
        return StoredTable(self._files(version), self.workers)

    def _append(
        self, change: Change, new: ColumnFiles, files: ColumnFiles, ids: list[Keys]
    ) -> dict[str, str]:
        """Merge `new` and some old segments into `files`, and their ids into `ids`.

        It returns the hashes of the other segments. A cap, or a new schema, leaves none.
        """
        old = self._files(self.version)
        check_size(old.size + (size := new.size) * (not self.people))
        same = list(old.schema.columns.items()) == list(new.schema.columns.items())
        kept, parts = sorted(old.segments(), key=lambda s: -s.size), list[ColumnFiles]()
        while kept and (self.people or not same or kept[-1].size < SEGMENT_RATIO * size):
            parts.insert(0, kept.pop())
            size += parts[0].size
        hashes = dict(self.hashes or self.folder.hashed(self.version))
        merged = {part.path.name for part in parts}
        for name in [name for name in hashes if name.partition("/")[0] in merged]:
            if file_hash(self.folder.path / name) != hashes.pop(name):
                raise damaged_rows()  # The ledger must not come to vouch for them.
        ids += [np.array(keys) for part in parts for keys in part.ids()]
        if not same:
            parts = [written(files.under("old"), change.loader.converted(self._table))]
        change.loader.merge([*parts, new], files, self.workers)
        for draft in (new, files.under("old")):
            draft.delete()
        return hashes

    def _files(self, version: str) -> ColumnFiles:
        place = self.folder.rows(version)
        names = {name.partition("/")[0] for name in self.hashes or ()} - {place.name}
        earlier = tuple(self.folder.path / name for name in sorted(names))
        salt = salt_of(self.settings.secret)
        return ColumnFiles(place, self.settings.table, self.people, salt, earlier)
