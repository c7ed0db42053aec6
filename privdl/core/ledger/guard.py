"""The one way to write to a ledger. It refuses a ledger that has gone back in time.

Three witnesses hold checkpoints: the head record, this process's memory, and analysts' receipts.
A ledger that lacks any of them spends no more until it is recovered.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from sqlite3 import Connection

from privdl.core.ledger import head_record, records, recovery
from privdl.core.ledger.checkpoints import Checkpoint
from privdl.core.ledger.entries import VERSION, Opened, Recovered, Tracked
from privdl.core.ledger.head_record import HeadRecord
from privdl.core.ledger.storage import Storage, transaction
from privdl.core.privacy_filters import FILTERS
from privdl.errors import LedgerError, SiteStopped


class Guard:
    """For a ledger in memory, which cannot be copied, this is a plain transaction."""

    def __init__(self, storage: Storage, terms: Opened) -> None:
        self._storage, self._terms = storage, terms

    def reading(self) -> AbstractContextManager[Connection]:
        return transaction(self._storage, write=False)

    def spending(self, *, write: bool, advance: bool = True) -> AbstractContextManager[Connection]:
        """A transaction on a ledger that may spend.

        Without `advance` the head record is left behind, so no answer may leave after it.
        """
        return transaction(self._storage, write=write)

    def checkpoint(self) -> Checkpoint:
        """Of the ledger as it stands."""
        with self.reading() as db:
            return Checkpoint.before(self._terms).advanced(db)

    def show(self, checkpoint: Checkpoint) -> None:
        """Stop the ledger if it lacks `checkpoint`."""

    def begin(self) -> None:
        """Start the head record of a ledger that has just been made."""

    def track(self) -> Tracked | None:
        """Start the head record if there is none. The result says so, or that none can be kept."""
        return None

    def recover(self, *, write: bool, always: bool = False) -> Recovered | None:
        """The entry that lets a stopped ledger spend again. Unless `always`, no other needs one."""
        return None

    def stopped(self) -> SiteStopped:
        return SiteStopped(
            f"{self._terms.site}: this ledger was restored from a backup, or is a copy, and lacks "
            "entries that were written since. It spends no more until its custodian runs "
            "`privdl site recover`."
        )


class FileGuard(Guard):
    def __init__(self, storage: Storage, terms: Opened, root: tuple[str, str] | None) -> None:
        super().__init__(storage, terms)
        self._root, self._seen = root, Checkpoint.before(terms)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._ledger(write=False) as db:
            yield db

    @contextmanager
    def spending(self, *, write: bool, advance: bool = True) -> Iterator[Connection]:
        with self._checked(write=write, advance=advance) as (db, record):
            head = None if record.checkpoint else records.head(db)
            yield db
            if head and records.head(db) != head:
                # This tells auditors that an earlier restore might have gone unnoticed.
                last, kept = records.newest(db, Tracked, "kind = 'tracked'"), record.db is not None
                if kept or not last or last.kept:
                    records.append(db, Tracked(kept=kept))

    def checkpoint(self) -> Checkpoint:
        seen = self._seen
        with self.reading() as db:
            here = self._here(db, seen)
            if seen.is_in(db):
                self._remember(here)
            return here

    def show(self, checkpoint: Checkpoint) -> None:
        with self.reading() as db:
            if checkpoint.ledger != self._terms.ledger or checkpoint.is_in(db):
                return
        with self._both(write=True) as (db, record):
            if checkpoint not in _lacking(db, record, checkpoint):
                return
            # Kept in the ledger's file, so that it stops every process.
            new = "INSERT INTO receipts SELECT ? EXCEPT SELECT body FROM receipts"
            db.execute(new, (checkpoint.json,))
        raise self.stopped()

    def begin(self) -> None:
        with self._both(write=True) as (db, record):
            record.save(db, self._here(db))

    def track(self) -> Tracked | None:
        with self._checked(write=True) as (db, record):
            if record.checkpoint:
                return None
            records.append(db, entry := Tracked(kept=record.db is not None))
            return entry

    def recover(self, *, write: bool, always: bool = False) -> Recovered | None:
        seen = self._seen
        with self._both(write=write) as (db, record):
            if not (lacking := _lacking(db, record, seen)) and not always:
                return None
            here, rule = self._here(db, seen), FILTERS[self._terms.composition]
            entry = recovery.recovered(db, rule, here.totals, lacking, record)
            if not write:
                return entry
            records.append(db, entry)
            db.execute("DELETE FROM receipts")
            record.save(db, here := here.advanced(db))
        self._remember(here)
        return entry

    @contextmanager
    def _checked(
        self, *, write: bool, advance: bool = True
    ) -> Iterator[tuple[Connection, HeadRecord]]:
        # Each witness is read before the ledger, which can only have moved on since.
        seen = self._seen
        try:
            with self._both(write=write) as (db, record):
                if _lacking(db, record, seen):
                    raise self.stopped()
                head = records.head(db)
                yield db, record
                # A missing record is started by the first new entry.
                must_save = advance if record.checkpoint else records.head(db) != head
                if not (write and must_save):
                    return
                record.save(db, here := self._here(db, record.checkpoint, seen))
        except SiteStopped:
            self.show(seen)  # If the record went back too, only this process knows.
            raise
        self._remember(here)

    @contextmanager
    def _both(self, *, write: bool) -> Iterator[tuple[Connection, HeadRecord]]:
        with (
            head_record.holding(self._terms.ledger, write=write) as record,
            self._ledger(write=write) as db,
        ):
            yield db, record

    @contextmanager
    def _ledger(self, *, write: bool) -> Iterator[Connection]:
        with transaction(self._storage, write=write) as db:
            if records.root(db) != self._root:
                raise LedgerError(f"The ledger {self._storage} was replaced while in use.")
            if write:
                records.upgrade(db)
            yield db

    def _here(self, db: Connection, *earlier: Checkpoint | None) -> Checkpoint:
        held = (each for each in earlier if each and each.is_in(db))
        return next(held, Checkpoint.before(self._terms)).advanced(db)

    def _remember(self, checkpoint: Checkpoint) -> None:
        self._seen = max(self._seen, checkpoint, key=lambda each: each.rank)


def _lacking(db: Connection, record: HeadRecord, seen: Checkpoint) -> list[Checkpoint]:
    kept = db.execute("SELECT body FROM receipts") if records.version(db) == VERSION else ()
    witnesses = record.checkpoint, seen, *(Checkpoint.read(body) for (body,) in kept)
    return [
        each
        for each in witnesses
        if each
        and each.is_lacking(db)
        and (each is record.checkpoint or not record.covers(each.head))
    ]
