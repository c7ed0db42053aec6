"""A ledger's latest checkpoint, in the user's state folder, where a restore does not reach.

Its lock is taken before the ledger's and released after it. So two copies of a ledger take turns,
and the record is never ahead of the copy that wrote it. A crash between the two commits leaves the
record behind by entries from which no answer has left.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from privdl.core.ledger.checkpoints import Checkpoint
from privdl.core.ledger.entries import SHORT
from privdl.core.ledger.storage import FileStorage, transaction
from privdl.core.state import state_folder
from privdl.errors import LedgerError

_read = lru_cache(maxsize=64)(Checkpoint.read)


@dataclass(frozen=True)
class HeadRecord:
    """The record during one transaction. `db` is None where there is none to read or keep."""

    db: sqlite3.Connection | None = None
    checkpoint: Checkpoint | None = None

    def save(self, ledger: sqlite3.Connection, checkpoint: Checkpoint) -> None:
        """Move on to the `checkpoint` of `ledger`. The record's commit follows the ledger's."""
        if not self.db or checkpoint is (old := self.checkpoint):
            return
        self.db.execute("CREATE TABLE IF NOT EXISTS head (id INTEGER PRIMARY KEY, body BLOB)")
        self.db.execute("CREATE TABLE IF NOT EXISTS passed (hash TEXT PRIMARY KEY) WITHOUT ROWID")
        self.db.execute("INSERT OR REPLACE INTO head VALUES (1, ?)", (checkpoint.json,))
        known = old.position if old and old.is_in(ledger) else 0
        new = ledger.execute("SELECT substr(hash, 1, ?) FROM entries WHERE seq > ?", (SHORT, known))
        self.db.executemany("INSERT OR IGNORE INTO passed VALUES (?)", new)

    def covers(self, digest: str) -> bool:
        """Whether its totals cover the entry with this hash, in whichever copy that was written."""
        query = "SELECT 1 FROM passed WHERE hash = ?", (digest[:SHORT],)
        return bool(self.db and self.checkpoint and self.db.execute(*query).fetchone())


def path_of(ledger: str) -> Path:
    return state_folder().absolute() / "ledgers" / f"{ledger}.sqlite"


@contextmanager
def holding(ledger: str, *, write: bool) -> Iterator[HeadRecord]:
    """The record of the ledger with this id. One that exists and cannot be used is an error."""
    if not _exists(path := path_of(ledger), create=write):
        yield HeadRecord()
        return
    with ExitStack() as stack:
        try:
            opening = transaction(FileStorage(path), write=write, name="the ledger's record")
            db = stack.enter_context(opening)
            begun = db.execute("SELECT 1 FROM sqlite_master").fetchone()
            found = _read(*db.execute("SELECT body FROM head").fetchone()) if begun else None
        except (LedgerError, sqlite3.Error, ValueError, TypeError) as error:
            cause = error.__context__ if isinstance(error, LedgerError) else error
            raise LedgerError(
                f"Cannot use {path}, the record of how far this ledger has got "
                f"({str(cause).splitlines()[0]}). If it is damaged, and the site has not been "
                "restored from a backup, delete it: a new one will be started."
            ) from None
        yield HeadRecord(db, found)


def _exists(path: Path, create: bool) -> bool:
    try:
        if create and not path.exists():
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with transaction(FileStorage(path, "rwc"), write=False):
                pass
        return path.exists()
    except (OSError, LedgerError):
        return False
