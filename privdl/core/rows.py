"""A block of parsed rows, on which expressions are evaluated."""

import hmac
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from privdl.core.branchless import Floats, select
from privdl.core.schema import Schema

PERSON = ""  # The column of hashed person ids. No schema can name it, so no query can read it.
BLOCK_ROWS = 1 << 15  # A few columns of this length stay in the processor's cache.
WIDE = 100  # Columns.
PADDING_ROWS = 1024  # For each row that one person may have.

# Once glibc has freed an array this large, it keeps smaller ones for reuse (see mallopt(3)).
# Otherwise each block's temporaries go back to the system, and a sum takes a third longer.
np.empty(1 << 24, np.uint8)


class RowFilter(Protocol):
    @property
    def key(self) -> str: ...

    def values(self, rows: "Rows") -> Floats: ...


@dataclass(frozen=True, repr=False)
class Padding:
    """Rows that weigh nothing, added so that the time of a sum does not give the row count away.

    With an offset that is secret and uniform below `step`, tables whose sizes differ by k are
    padded to the same size except with chance k / step.
    """

    step: int = 1
    offset: int = 0

    @classmethod
    def keyed(cls, secret: str, max_rows: int) -> "Padding":
        """The same for a site's whole life, so that it cannot be averaged away."""
        step = PADDING_ROWS * max_rows
        digest = hmac.digest(bytes.fromhex(secret), b"padding", "sha256")
        return cls(step, int.from_bytes(digest) % step)

    def padded(self, size: int) -> int:
        """Never 0 where there is padding, and always under `size` + 2·`step`."""
        return size if self.step == 1 else ((size + self.offset) // self.step + 1) * self.step

    def certain(self, size: int) -> int:
        """The number of rows that every table with the same padded size has."""
        return size if self.step == 1 else self.padded(size) - 2 * self.step


NO_PADDING = Padding()


class Rows:
    """Up to BLOCK_ROWS rows, with a bounded memory of recent results.

    Successive rounds of a learner ask for the same bins and features. The memory changes only
    how long they take.
    """

    def __init__(
        self, schema: Schema, columns: Mapping[str, NDArray[Any]], size: int, salt: int = 0
    ) -> None:
        self.schema, self.columns, self.size, self.salt = schema, columns, size, salt
        self._kept: OrderedDict[str, NDArray[Any]] = OrderedDict()
        self._latest: tuple[str, Floats] = "", np.empty(0)
        self._real: Floats | None = None  # 1 for a row and 0 for padding, where there may be some.
        self._room = size * 48 + 2 * sum(column.nbytes for column in columns.values())
        self._lock = threading.Lock()

    def padded(self, size: int) -> "Rows":
        """A copy of these rows, with padding up to `size`."""
        columns = {name: _extended(column, size) for name, column in self.columns.items()}
        rows = Rows(self.schema, columns, size, self.salt)
        rows._real = _extended(np.ones(size)[: self.size], size)
        return rows

    def weights(self, where: RowFilter | None) -> Floats | None:
        """1 for each row where `where` holds, and 0 for others and padding. None means all 1."""
        if where is None:
            return self._real
        holds = self.keep(f"where {where.key}", lambda: where.values(self) > 0).astype(float)
        return holds if self._real is None else holds * self._real

    def draws(self) -> NDArray[np.float64]:
        """A number in [0, 1) for each row: a keyed hash of its person, or else of its values."""
        state = np.full(self.size, self.salt, np.uint64)
        for name in [PERSON] if PERSON in self.columns else sorted(self.columns):
            values = self.columns[name]
            if values.dtype.kind == "f":  # One bit pattern for missing, and one for zero.
                values = select(np.isnan(values), np.inf, values + 0.0).view(np.uint64)
            state += values.astype(np.uint64) + 0x9E3779B97F4A7C15
            # The mixing steps of SplitMix64.
            for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
                state = (state ^ state >> shift) * factor
        return (state >> 11) * 2.0**-53

    def keep_column(self, key: str, compute: Callable[[], Floats]) -> Floats:
        """As `keep`, for a function of one column. A wide table would soon be held three times."""
        return self.keep(key, compute) if len(self.columns) <= WIDE else compute()

    def keep_latest(self, key: str, compute: Callable[[], Floats]) -> Floats:
        """As `keep`, for a result that the next round outdates. Only one is held."""
        held, result = self._latest
        if held != key:
            result = compute()
            result.flags.writeable = False
            self._latest = key, result
        return result

    def keep(self, key: str, compute: Callable[[], NDArray[Any]]) -> NDArray[Any]:
        """The read-only result of `compute`, which `key` must identify."""
        with self._lock:
            if key in self._kept:
                self._kept.move_to_end(key)
                return self._kept[key]
        result = compute()
        result.flags.writeable = False
        with self._lock:
            if key not in self._kept:
                self._kept[key] = result
                self._room -= result.nbytes
            while self._room < 0:
                self._room += self._kept.popitem(last=False)[1].nbytes
        return result


def blocks(
    schema: Schema,
    columns: Mapping[str, NDArray[Any]],
    size: int,
    salt: int = 0,
    padding: Padding = NO_PADDING,
    part: range | None = None,
) -> Iterator[Rows]:
    """Cut columns of `size` rows and their padding, or a `part` of those, into blocks.

    Their number and sizes, and which are copied, depend only on the padded size. No rows give one
    empty block, so no caller treats them apart.
    """
    part = range(padding.padded(size)) if part is None else part
    for start in range(part.start, max(part.stop, 1), BLOCK_ROWS):
        stop = min(start + BLOCK_ROWS, part.stop)
        cut = {name: column[start:stop] for name, column in columns.items()}
        rows = Rows(schema, cut, max(min(stop, size) - start, 0), salt)
        yield rows if stop <= padding.certain(size) else rows.padded(stop - start)


def _extended(column: NDArray[Any], size: int) -> NDArray[Any]:
    extended = np.empty(size, column.dtype)
    extended[: len(column)], extended[len(column) :] = column, 0
    return extended
