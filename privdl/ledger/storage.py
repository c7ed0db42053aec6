"""Serial, durable SQLite transactions, on a file or in memory. Copies share one store or refuse."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn, Protocol

from privdl.errors import LedgerError

WAIT_SECONDS = 60


class Storage(Protocol):
    def connect(self) -> AbstractContextManager[sqlite3.Connection]: ...


@dataclass(frozen=True)
class FileStorage:
    """One connection a transaction, so threads, forks and pickles all meet at SQLite's lock."""

    path: Path

    @contextmanager
    def connect(self) -> Iterator[sqlite3.Connection]:
        # mode=rw: a missing file is an error, never a fresh budget.
        address = f"{self.path.as_uri()}?mode=rw"
        with closing(sqlite3.connect(address, WAIT_SECONDS, uri=True, isolation_level=None)) as db:
            # FULL, and the folder is synced too: deleting the journal is what commits.
            db.execute("PRAGMA synchronous=EXTRA")
            yield db

    def __str__(self) -> str:
        return str(self.path)


class MemoryStorage:
    """Lives and dies with this process. Another process would get a second budget, so none may."""

    def __init__(self) -> None:
        self._db = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        self._lock = threading.Lock()
        self._process = os.getpid()

    @contextmanager
    def connect(self) -> Iterator[sqlite3.Connection]:
        if os.getpid() != self._process:
            self.__reduce__()
        with self._lock:
            yield self._db

    def __reduce__(self) -> NoReturn:
        raise LedgerError(
            "A ledger in memory cannot be pickled or used in another process: that would double "
            "its budget. Store the site with Site.create."
        )

    def __del__(self) -> None:
        self._db.close()

    def __str__(self) -> str:
        return "in memory"


@contextmanager
def transaction(storage: Storage, *, write: bool) -> Iterator[sqlite3.Connection]:
    """Commit all of the block or none of it."""
    try:
        with storage.connect() as db, db:
            # IMMEDIATE takes the write lock before the balance is read.
            db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield db
    except sqlite3.Error as error:
        raise LedgerError(f"Cannot use the ledger {storage}: {error}.") from None
