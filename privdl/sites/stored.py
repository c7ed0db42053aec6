"""Parsed rows on disk, a file for each column, and sums over them in bounded memory.

A table is one or more segments, each a folder of such files. A segment is never changed: an append
writes a new one.
"""

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from privdl.core.expressions import Floats
from privdl.core.rows import BLOCK_ROWS, PERSON, Padding, Rows, blocks
from privdl.core.schema import Schema
from privdl.core.table import PrivateTable
from privdl.errors import LedgerError
from privdl.sites.workers import Workers

# A table above this size keeps no results between queries: they would outgrow the table itself.
REMEMBERED_BYTES = 1 << 28
MAPPED_BYTES = 1 << 27  # Pages that a worker has read count against its memory until unmapped.
TASKS_A_THREAD = 4  # So that a slow worker can be given less.
SMALL_BYTES = 1 << 16  # A smaller file is read and not mapped, as each map keeps a file open.
IDS = "ids.npy"  # The sorted keys of columns that are headed like a person's id.


class Concatenated:
    """Arrays end to end. A slice is an array, and is a copy only if it spans two of them."""

    def __init__(self, parts: Sequence[NDArray[Any]]) -> None:
        self._parts, self.itemsize = parts, parts[0].itemsize
        *self._starts, self._size = accumulate(map(len, parts), initial=0)

    def __len__(self) -> int:
        return self._size

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.concatenate(self._parts, dtype=dtype)

    def __getitem__(self, rows: slice | NDArray[Any]) -> NDArray[Any]:
        if not isinstance(rows, slice):
            return np.asarray(self)[rows]
        start, stop, _ = rows.indices(self._size)
        cuts = [
            part[max(start - first, 0) : max(stop - first, 0)]
            for first, part in zip(self._starts, self._parts, strict=True)
        ]
        filled = [cut for cut in cuts if len(cut)]
        return filled[0] if len(filled) == 1 else np.concatenate(cuts)


@dataclass(frozen=True)
class ColumnFiles:
    """The address of some parsed rows. It holds none of them, so it is what a worker is sent."""

    path: Path
    schema: Schema
    people: bool
    salt: int
    earlier: tuple[Path, ...] = ()  # The table's other segments.

    def under(self, name: str) -> "ColumnFiles":
        return replace(self, path=self.path / name, earlier=())

    def segments(self) -> list["ColumnFiles"]:
        return [replace(self, path=path, earlier=()) for path in (*self.earlier, self.path)]

    @property
    def size(self) -> int:
        return sum(len(_opened(each.path / "0.npy")) for each in self.segments())

    def ids(self) -> list[NDArray[np.uint64]]:
        files = (each.path / IDS for each in self.segments())
        return [_opened(file) for file in files if file.exists()]

    def write_ids(self, keys: Sequence[NDArray[np.uint64]]) -> None:
        if keys:
            np.save(self.path / IDS, np.sort(np.concatenate(keys)), allow_pickle=False)

    def write(self, columns: Mapping[str, NDArray[Any]]) -> None:
        self.path.mkdir(exist_ok=True)
        for name, file in self._files().items():
            np.save(file, columns[name], allow_pickle=False)

    def join(self, parts: Sequence["ColumnFiles"]) -> None:
        """Write the rows of `parts` here, in order. Those below this folder go once read."""
        size = sum(part.size for part in parts)
        for file in self._files().values():
            with file.open("wb") as out:
                for part in parts:
                    values = np.load(source := part.path / file.name)
                    if not out.tell():
                        header = {"descr": values.dtype.str, "fortran_order": False}
                        np.lib.format.write_array_header_1_0(out, header | {"shape": (size,)})
                    out.write(values.data)
                    if source.is_relative_to(self.path):
                        source.unlink()

    def delete(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)

    def mapped(self) -> dict[str, Any]:
        if not self.earlier:
            return {name: _opened(file) for name, file in self._files().items()}
        parts = [segment.mapped() for segment in self.segments()]
        return {name: Concatenated([part[name] for part in parts]) for name in parts[0]}

    def blocks(self, size: int, padding: Padding, rows: range, at_once: int) -> Iterator[Rows]:
        for start in range(rows.start, max(rows.stop, 1), at_once):
            part = range(start, min(start + at_once, rows.stop))
            yield from blocks(self.schema, self.mapped(), size, self.salt, padding, part)

    def _files(self) -> dict[str, Path]:
        files = {name: self.path / f"{i}.npy" for i, name in enumerate(self.schema.columns)}
        return files | ({PERSON: self.path / "person.npy"} if self.people else {})


def salt_of(secret: str) -> int:
    return int(secret[16:32], 16)


def written(files: ColumnFiles, table: PrivateTable) -> ColumnFiles:
    files.write(table.columns)
    return files


def _opened(file: Path) -> NDArray[Any]:
    try:
        return np.asarray(np.load(file, "r" if file.stat().st_size > SMALL_BYTES else None))
    except (OSError, ValueError, EOFError):
        raise LedgerError(
            "The site's stored rows cannot be read. Its custodian can load them again with "
            "`privdl site update`."
        ) from None


class StoredTable(PrivateTable):
    """A table that may be larger than memory, and that workers may sum a share each."""

    def __init__(self, files: ColumnFiles, workers: Workers) -> None:
        super().__init__(files.schema, files.mapped(), files.salt)
        self._files, self._workers = files, workers

    def total(self, of_block: Callable[[Rows], Floats]) -> Floats:
        """With workers, `of_block` must pickle. Its totals are integers, so add in any order."""
        row_bytes = sum(column.itemsize for column in self.columns.values())
        size = self.padding.padded(self.size)
        if self._workers.apart:
            at_once = max(MAPPED_BYTES // row_bytes, BLOCK_ROWS)
            shares = _shares(size, self._workers.start() * TASKS_A_THREAD)
            cut = partial(self._files.blocks, self.size, self.padding, at_once=at_once)
            return reduce(np.add, self._workers.map(partial(_total, cut, of_block), shares))
        if size * row_bytes <= REMEMBERED_BYTES:
            return super().total(of_block)
        every = blocks(self.schema, self.columns, self.size, self.salt, self.padding)
        return reduce(np.add, map(of_block, every))

    @property
    def people(self) -> int:
        if PERSON not in self.columns or not self.size:
            return self.size
        keys = self.columns[PERSON]  # They are in order, so this needs no sorted copy.
        return 1 + int(np.count_nonzero(keys[1:] != keys[:-1]))


def _shares(size: int, most: int) -> list[range]:
    """At least one, so that a site with no rows depends on its workers as any other does."""
    count = min(size // BLOCK_ROWS + 1, most)
    return [range(size * i // count, size * (i + 1) // count) for i in range(count)]


def _total(
    cut: Callable[[range], Iterator[Rows]], of_block: Callable[[Rows], Floats], rows: range
) -> Floats:
    return reduce(np.add, map(of_block, cut(rows)))
