"""The ledger's tables, and finding entries in them. No look-up slows as the ledger grows.

Every entry is checked against its hash, but the chain covers neither the indexes nor SQLite's own
pointers, and damage there could hide the last charge. So the entries that say how much is spent
are found twice, by index and by reading back from the end, and the two must agree.
"""

from collections.abc import Iterator
from fractions import Fraction
from functools import cache, lru_cache
from sqlite3 import Connection
from typing import Any, TypeVar, get_args

from pydantic import ValidationError

from privdl.core.budget import Budget, Charge
from privdl.core.ledger.entries import (
    ENTRY,
    NOTHING,
    VERSION,
    Answered,
    Balance,
    Cancelled,
    Entry,
    Loaded,
    Opened,
    Raised,
    Recovered,
    Released,
    Reserved,
    link,
    this_minute,
)
from privdl.core.privacy_filters import Spent
from privdl.errors import InputError, LedgerError

_Step = TypeVar("_Step", Released, Answered)

_FORMAT_1 = (
    "CREATE TABLE entries (seq INTEGER PRIMARY KEY, kind TEXT NOT NULL, plan TEXT, step TEXT,"
    " analyst TEXT, body TEXT NOT NULL, hash TEXT NOT NULL)",
    "CREATE INDEX by_kind ON entries (kind)",
    "CREATE INDEX by_plan ON entries (plan, kind)",
    "CREATE INDEX by_analyst ON entries (analyst) WHERE analyst IS NOT NULL",
    "CREATE TABLE answers (plan TEXT, step TEXT, query TEXT NOT NULL, answer TEXT NOT NULL,"
    " PRIMARY KEY (plan, step))",
)
# Only `entries` is chained and exported. The other tables stay with the custodian.
_FORMAT_2 = (
    "DROP INDEX IF EXISTS by_step",
    "CREATE UNIQUE INDEX by_step ON entries (plan, step, kind) WHERE step IS NOT NULL",
    "CREATE TABLE unfinished (plan TEXT PRIMARY KEY, active TEXT NOT NULL) WITHOUT ROWID",
    "CREATE TABLE draws (plan TEXT, step TEXT, nonce TEXT NOT NULL, query TEXT NOT NULL,"
    " vector BLOB NOT NULL, era INTEGER NOT NULL, PRIMARY KEY (plan, step))",
    "CREATE TABLE lists (key TEXT PRIMARY KEY, list BLOB NOT NULL)",
    "CREATE TABLE receipts (body TEXT NOT NULL)",
    "CREATE TABLE refusals (after TEXT, time TEXT, analyst TEXT, purpose TEXT, reason TEXT)",
    f"PRAGMA user_version = {VERSION}",
)
DAMAGED = "The ledger is damaged or was edited. `privdl audit` shows where."
NOT_STEPS = "kind NOT IN ('released', 'answered')"
BALANCES = ("opened", *(kind.kind for kind in get_args(Balance)))
_SELECT = "SELECT body, hash, (SELECT hash FROM entries WHERE seq = e.seq - 1) FROM entries e WHERE"
# `+` keeps SQLite from using an index.
_STATES = f"""NOT (+kind NOT IN {BALANCES} AND instr(body, '"kind":"' || kind || '"'))"""
_RECOVERY = "coalesce((SELECT max(seq) FROM entries WHERE kind = 'recovered'), 0)"
_OF_PLAN = """(+plan = ?1 OR instr(body, '"plan":' || json_quote(?1)))
    AND (+kind IN ('reserved', 'released') OR NOT instr(body, '"kind":"' || kind || '"'))"""


def create(db: Connection) -> None:
    for statement in _FORMAT_1 + _FORMAT_2:
        db.execute(statement)


def version(db: Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def upgrade(db: Connection) -> None:
    """Bring format 1 up to date. No entry changes, so every hash and receipt still holds."""
    if version(db) < VERSION:
        for statement in _FORMAT_2:
            db.execute(statement)


def append(db: Connection, entry: Entry) -> None:
    body = ENTRY.dump_json(entry, exclude_none=True).decode()
    keys = (getattr(entry, name, None) for name in ("kind", "plan", "step", "analyst"))
    digest = link(previous := head(db), body)
    if _checked(body, digest, previous or None) is None:  # It would damage the ledger for good.
        raise InputError(f"A ledger cannot hold this entry: {body:.200}")
    db.execute("INSERT INTO entries VALUES (NULL, ?, ?, ?, ?, ?, ?)", (*keys, body, digest))


def touch(db: Connection, plan: str) -> None:
    """Note that `plan` is under way now."""
    db.execute("INSERT OR REPLACE INTO unfinished VALUES (?, ?)", (plan, this_minute()))


def finish(db: Connection, plan: str) -> None:
    db.execute("DELETE FROM unfinished WHERE plan = ?", (plan,))


def head(db: Connection) -> str:
    row = db.execute("SELECT hash FROM entries ORDER BY seq DESC LIMIT 1").fetchone()
    return row[0] if row else ""


def root(db: Connection) -> tuple[str, str] | None:
    return db.execute("SELECT body, hash FROM entries WHERE seq = 1").fetchone()


def opened(db: Connection) -> Opened | None:
    return newest(db, Opened, "seq = 1")


def loaded(db: Connection) -> Loaded:
    if (found := newest(db, Loaded, "kind = 'loaded'")) is None:
        raise LedgerError(DAMAGED)
    return found


def spent(db: Connection) -> Spent:
    kinds = Opened | Balance
    if (last := newest(db, kinds, _STATES)) != newest(db, kinds, _latest(*BALANCES)):
        raise LedgerError(DAMAGED)
    return getattr(last, "spent", Spent())


def budget(db: Connection) -> Budget:
    latest = _latest("raised", "recovered")
    if (entry := newest(db, Opened | Raised | Recovered, latest)) is None:
        raise LedgerError(DAMAGED)
    return entry.budget


def own(db: Connection, analyst: str) -> tuple[Fraction, Fraction]:
    """The epsilons and deltas of one analyst's plans, added up."""
    if last := newest(db, Reserved | Cancelled, f"analyst = ? AND seq > {_RECOVERY}", analyst):
        return last.own
    adopted = newest(db, Recovered, "kind = 'recovered'")
    return adopted.totals.own.get(analyst, NOTHING) if adopted else NOTHING


def recoveries(db: Connection) -> list[Recovered]:
    return [entry for *_, entry in since(db, Recovered, 0)]


def closed(db: Connection, plan: str) -> bool:
    """Whether a recovery came after the plan, which may then have steps that the ledger lacks."""
    since = f"SELECT 1 FROM entries WHERE plan = ? AND kind = 'reserved' AND seq > {_RECOVERY}"
    return db.execute(since, (plan,)).fetchone() is None


def standing(db: Connection, plan: str) -> Reserved | None:
    """The plan's reservation, unless it has none or was cancelled."""
    latest = "seq = (SELECT max(seq) FROM entries WHERE plan = ? AND kind IN (?, ?))"
    last = newest(db, Reserved | Cancelled, latest, plan, "reserved", "cancelled")
    if not isinstance(last, Reserved):
        return None
    if last.plan != plan:
        raise LedgerError(DAMAGED)
    return last


def reservation(db: Connection, plan: str, analyst: str) -> Reserved | None:
    if (found := standing(db, plan)) and found.analyst != analyst:
        raise InputError(f"Plan {plan!r} belongs to another analyst.")
    return found


def reserved(db: Connection, plan: str, analyst: str, charge: Charge | None = None) -> Reserved:
    """`charge` is what noise was sized for. The plan may since have been reserved anew for less."""
    if (found := reservation(db, plan, analyst)) is None:
        raise InputError(f"No plan {plan!r} is reserved.")
    if charge not in (None, found.charge):
        raise InputError(f"Plan {plan!r} changed while this step was asked.")
    return found


def last_step(db: Connection, plan: str) -> Released | None:
    """Of a plan that is reserved."""
    last = newest(db, Reserved | Released, _OF_PLAN, plan)
    last = last if isinstance(last, Released) else None
    if last != newest(db, Released, "plan = ? AND kind = 'released'", plan):
        raise LedgerError(DAMAGED)
    return last


def step(db: Connection, kind: type[_Step], plan: str, name: str) -> _Step | None:
    found = newest(db, kind, "plan = ? AND step = ? AND kind = ?", plan, name, kind.kind)
    if found and (found.plan, found.step) != (plan, name):
        raise LedgerError(DAMAGED)
    return found


def newest(db: Connection, kinds: Any, where: str, *keys: str) -> Any:
    row = db.execute(f"{_SELECT} {where} ORDER BY seq DESC LIMIT 1", keys).fetchone()
    return row and _one_of(kinds, row)


def each(db: Connection, kinds: Any, where: str, *keys: int) -> Iterator[tuple[str, Any]]:
    """Hashes and entries, oldest first."""
    for row in db.execute(f"{_SELECT} {where} ORDER BY seq", keys).fetchall():
        yield row[1], _one_of(kinds, row)


def since(db: Connection, kinds: Any, position: int) -> Iterator[tuple[str, str, Any]]:
    """Each later entry of these kinds, with the hash before it and its own, oldest first."""
    names = ", ".join(repr(kind.kind) for kind in get_args(kinds) or [kinds])
    query = f"{_SELECT} kind IN ({names}) AND seq > ? ORDER BY seq"
    for row in db.execute(query, (position,)).fetchall():
        yield row[2] or "", row[1], _one_of(kinds, row)


@cache
def _latest(*kinds: str) -> str:
    """A condition for the newest entry of these kinds, or else the first entry."""
    seqs = (f"coalesce((SELECT max(seq) FROM entries WHERE kind = '{kind}'), 1)" for kind in kinds)
    return f"seq = max({', '.join(seqs)})"


def _one_of(kinds: Any, row: tuple[str, str, str | None]) -> Any:
    if not isinstance(entry := _checked(*row), kinds):
        raise LedgerError(DAMAGED)
    return entry


@lru_cache(maxsize=4096)  # Each step of a plan reads its reservation again.
def _checked(body: str, digest: str, previous: str | None) -> Entry | None:
    try:
        entry = ENTRY.validate_json(body)
    except ValidationError:
        return None
    return entry if link(previous or "", body) == digest else None
