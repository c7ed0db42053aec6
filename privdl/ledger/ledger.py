"""One site's append-only ledger. A charge is committed before its answer is computed."""

import secrets
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any, TypeVar

from pydantic import JsonValue, ValidationError

from privdl.accounting.admission import RULES, Left, Spent, SumRule
from privdl.accounting.budget import Budget, Charge, NoiseKind
from privdl.errors import BudgetExceeded, InputError, LedgerError
from privdl.ledger.entries import (
    ENTRY,
    VERSION,
    Cancelled,
    Entry,
    Loaded,
    Opened,
    Released,
    Reserved,
    link,
)
from privdl.ledger.shares import allot, same_request
from privdl.ledger.storage import FileStorage, MemoryStorage, Storage, transaction
from privdl_mechanisms import Mechanism
from privdl_mechanisms.local import LocalRound

# Every look-up is by index, so a charge costs the same however long the ledger is.
_TABLES = (
    "CREATE TABLE entries (seq INTEGER PRIMARY KEY, kind TEXT NOT NULL, plan TEXT, step TEXT,"
    " analyst TEXT, body TEXT NOT NULL, hash TEXT NOT NULL)",
    "CREATE INDEX by_kind ON entries (kind)",
    "CREATE INDEX by_plan ON entries (plan, kind)",
    "CREATE INDEX by_analyst ON entries (analyst) WHERE analyst IS NOT NULL",
    "CREATE UNIQUE INDEX by_step ON entries (plan, step) WHERE step IS NOT NULL",
    "CREATE TABLE answers (plan TEXT, step TEXT, query TEXT NOT NULL, answer TEXT NOT NULL,"
    " PRIMARY KEY (plan, step))",
    f"PRAGMA user_version = {VERSION}",
)
_E = TypeVar("_E", Opened, Loaded, Reserved, Cancelled, Released)


class Ledger:
    """A handle on a ledger. It holds no balance of its own, so any number may be in use at once."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        with transaction(storage, write=False) as db:
            if (version := db.execute("PRAGMA user_version").fetchone()[0]) != VERSION:
                raise LedgerError(f"{storage} has ledger format {version}; this reads {VERSION}.")
            opened = _latest(db, Opened)
        if opened is None or opened.composition not in RULES:
            raise LedgerError(f"The ledger {storage} has lost its terms.")
        self.terms = opened
        self._rule = RULES[opened.composition]

    @classmethod
    def create(
        cls,
        path: Path | None,
        site: str,
        budget: Budget,
        *,
        privacy: dict[str, JsonValue],
        data: str,
        composition: str = "sum",
        simulated: bool = False,
    ) -> "Ledger":
        """A new ledger at `path`, which must not exist, or in memory."""
        if composition not in RULES:
            raise InputError(f"composition must be one of {', '.join(RULES)}, not {composition!r}.")
        opened = Opened(
            ledger=secrets.token_hex(16),
            site=site,
            budget=budget,
            composition=composition,
            privacy=privacy,
            simulated=simulated,
        )
        if path is not None:
            path.touch(0o600, exist_ok=False)
        storage: Storage = MemoryStorage() if path is None else FileStorage(path.resolve())
        with transaction(storage, write=True) as db:
            for statement in _TABLES:
                db.execute(statement)
            _append(db, opened)
            _append(db, Loaded(data=data))
        return cls(storage)

    @classmethod
    def new(
        cls, budget: Budget, path: str | Path | None = None, composition: str = "sum"
    ) -> "Ledger":
        """A ledger for whoever holds the rows, to share among estimators' `fit(X, y)`."""
        place = None if path is None else Path(path)
        if place and place.exists():
            raise InputError(f"{path} already exists. To spend from it, use Ledger.open.")
        privacy: dict[str, JsonValue] = {"notion": "example", "neighbours": "add-remove"}
        name = place.stem if place else "ledger"
        return cls.create(place, name, budget, privacy=privacy, data="", composition=composition)

    @classmethod
    def open(cls, path: str | Path) -> "Ledger":
        return cls(FileStorage(Path(path).resolve()))

    def __deepcopy__(self, memo: Any) -> "Ledger":
        return self

    def quote(
        self,
        plan: str,
        analyst: str,
        wanted: Budget,
        noise: NoiseKind,
        allowance: Budget | None = None,
        entities: int = 0,
    ) -> Charge:
        """What `reserve` would charge now. Writes nothing."""
        with self._transaction(write=False) as db:
            return self._admit(db, plan, analyst, wanted, noise, allowance, entities)[0]

    def reserve(
        self,
        plan: str,
        analyst: str,
        wanted: Budget,
        noise: NoiseKind,
        allowance: Budget | None = None,
        entities: int = 0,
        purpose: str = "",
    ) -> Charge:
        """Charge a whole plan, or raise BudgetExceeded. Reserving the same plan again is free.

        `allowance` caps the sum of this analyst's plans.
        """
        with self._transaction(write=True) as db:
            charge, spent = self._admit(db, plan, analyst, wanted, noise, allowance, entities)
            if spent is not None:
                epsilon, delta = _own(db, analyst)
                own = epsilon + charge.epsilon, delta + charge.delta
                who: dict[str, Any] = {"plan": plan, "analyst": analyst, "purpose": purpose}
                _append(db, Reserved(**who, wanted=wanted, charge=charge, spent=spent, own=own))
            return charge

    def cancel(self, plan: str, analyst: str) -> None:
        """Refund a plan if it has taken no step. Once it has begun there are no refunds."""
        with self._transaction(write=True) as db:
            reserved = _reservation(db, plan, analyst)
            if reserved and not _latest(db, Released, plan):
                spent = self._rule.cancel(_spent(db), reserved.charge)
                epsilon, delta = _own(db, analyst)
                own = epsilon - reserved.charge.epsilon, delta - reserved.charge.delta
                _append(db, Cancelled(plan=plan, analyst=analyst, spent=spent, own=own))

    def charge(self, plan: str, analyst: str) -> Charge:
        """What a reserved plan holds."""
        with self._transaction(write=False) as db:
            return _reserved(db, plan, analyst).charge

    def release(
        self,
        plan: str,
        step: str,
        analyst: str,
        *,
        query: str,
        data: str,
        mechanism: Mechanism | LocalRound,
        compute: Callable[[Released], str],
        charge: Charge | None = None,
    ) -> str:
        """Commit a step's charge, compute its answer, store it, and return what is stored.

        A repeat of the same request gets the stored answer free. `charge` is what the noise was
        sized for, in case the plan has since been cancelled and reserved anew.
        """
        facts: dict[str, Any] = {
            "query": link("", query),
            "noise": mechanism.kind,
            "scale": mechanism.scale,
            "sensitivity": mechanism.sensitivity,
        }
        with self._transaction(write=True) as db:
            reserved = _reserved(db, plan, analyst)
            if charge not in (None, reserved.charge):
                raise InputError(f"Plan {plan!r} changed while this step was asked.")
            last = _latest(db, Released, plan)
            if last and last.data != data:
                raise InputError(f"The data changed after plan {plan!r} began. Start anew.")
            entry = _entry(db, Released, "plan = ? AND step = ?", (plan, step))
            if entry is None:
                used, entities = allot(reserved.charge, last, mechanism)
                facts |= {"used": used, "entities": entities}
                _append(db, entry := Released(plan=plan, step=step, data=data, **facts))
            elif not same_request(entry, facts, mechanism):
                raise InputError(f"Step {step} of plan {plan!r} was another query. Start anew.")
            elif (stored := _answer(db, plan, step)) is not None:
                return stored
        answer = compute(entry)
        with self._transaction(write=True) as db:
            # Of two racing retries only the first draw is kept, and both return that one.
            row = (plan, step, query, answer)
            db.execute("INSERT OR IGNORE INTO answers VALUES (?, ?, ?, ?)", row)
            return _answer(db, plan, step) or answer

    def load(self, data: str) -> str:
        """Record a new version of the rows, and return the one that it replaces."""
        with self._transaction(write=True) as db:
            previous = _data(db)
            _append(db, Loaded(data=data))
            return previous

    def data(self) -> str:
        """The current version of the rows."""
        with self._transaction(write=False) as db:
            return _data(db)

    def spent(self) -> tuple[Fraction, Fraction]:
        """The guaranteed (epsilon, delta) of everything so far."""
        with self._transaction(write=False) as db:
            return self._rule.guarantee(self.terms.budget, _spent(db))

    def left(self) -> Left:
        with self._transaction(write=False) as db:
            return self._rule.left(self.terms.budget, _spent(db))

    def head(self) -> str:
        """The newest entry's hash. Held elsewhere, it exposes a ledger that was cut or restored."""
        with self._transaction(write=False) as db:
            return _head(db)

    def records(self) -> list[tuple[str, str]]:
        """Each entry's JSON and hash, oldest first."""
        with self._transaction(write=False) as db:
            return db.execute("SELECT body, hash FROM entries ORDER BY seq").fetchall()

    def answers(self) -> list[tuple[str, str, str, str]]:
        """All that has left the site: (plan, step, query JSON, answer JSON), oldest first."""
        with self._transaction(write=False) as db:
            return db.execute("SELECT * FROM answers ORDER BY rowid").fetchall()

    def _admit(
        self,
        db: sqlite3.Connection,
        plan: str,
        analyst: str,
        wanted: Budget,
        noise: NoiseKind,
        allowance: Budget | None,
        entities: int,
    ) -> tuple[Charge, Spent | None]:
        if reserved := _reservation(db, plan, analyst):
            if reserved.wanted != wanted:
                raise InputError(f"Plan {plan!r} was reserved with {reserved.wanted}.")
            return reserved.charge, None
        try:
            whose = f"{self.terms.site}, {analyst}'s share"
            if allowance is not None:
                plain = self._rule if isinstance(self._rule, SumRule) else SumRule()
                plain.admit(allowance, Spent(*_own(db, analyst)), wanted, noise)
            whose = self.terms.site
            charge, spent = self._rule.admit(self.terms.budget, _spent(db), wanted, noise)
            return replace(charge, entities=entities), spent
        except BudgetExceeded as refusal:
            raise BudgetExceeded(f"{whose}: {refusal}") from None

    @contextmanager
    def _transaction(self, *, write: bool) -> Iterator[sqlite3.Connection]:
        with transaction(self._storage, write=write) as db:
            if _latest(db, Opened) != self.terms:
                raise LedgerError(f"The ledger {self._storage} was replaced while in use.")
            yield db


def _append(db: sqlite3.Connection, entry: Entry) -> None:
    body = ENTRY.dump_json(entry).decode()
    keys = (getattr(entry, name, None) for name in ("kind", "plan", "step", "analyst"))
    db.execute(
        "INSERT INTO entries VALUES (NULL, ?, ?, ?, ?, ?, ?)", (*keys, body, link(_head(db), body))
    )


def _entry(db: sqlite3.Connection, kind: type[_E], where: str, keys: tuple[str, ...]) -> _E | None:
    row = db.execute(
        "SELECT body, hash, (SELECT hash FROM entries WHERE seq = e.seq - 1) FROM entries e"
        f" WHERE {where} ORDER BY seq DESC LIMIT 1",
        keys,
    ).fetchone()
    if row is None:
        return None
    try:
        entry = ENTRY.validate_json(row[0])
    except ValidationError:
        entry = None
    if not isinstance(entry, kind) or link(row[2] or "", row[0]) != row[1]:
        raise LedgerError("The ledger is damaged or was edited. `privdl audit` shows where.")
    return entry


def _latest(db: sqlite3.Connection, kind: type[_E], plan: str | None = None) -> _E | None:
    if plan is None:
        return _entry(db, kind, "kind = ?", (kind.kind,))
    return _entry(db, kind, "plan = ? AND kind = ?", (plan, kind.kind))


def _is_cancelled_last(db: sqlite3.Connection, where: str, keys: tuple[str, ...]) -> bool:
    newest = f"coalesce((SELECT max(seq) FROM entries WHERE {where} kind = ?), 0)"
    both = (*keys, "cancelled", *keys, "reserved")
    return db.execute(f"SELECT {newest} > {newest}", both).fetchone()[0]


def _reservation(db: sqlite3.Connection, plan: str, analyst: str) -> Reserved | None:
    if _is_cancelled_last(db, "plan = ? AND", (plan,)):
        return None
    reserved = _latest(db, Reserved, plan)
    if reserved and reserved.analyst != analyst:
        raise InputError(f"Plan {plan!r} belongs to another analyst.")
    return reserved


def _reserved(db: sqlite3.Connection, plan: str, analyst: str) -> Reserved:
    if (reserved := _reservation(db, plan, analyst)) is None:
        raise InputError(f"No plan {plan!r} is reserved.")
    return reserved


def _spent(db: sqlite3.Connection) -> Spent:
    last = _latest(db, Cancelled) if _is_cancelled_last(db, "", ()) else _latest(db, Reserved)
    return last.spent if last else Spent()


def _own(db: sqlite3.Connection, analyst: str) -> tuple[Fraction, Fraction]:
    kinds: Any = Reserved | Cancelled
    last: Any = _entry(db, kinds, "analyst = ?", (analyst,))
    return last.own if last else (Fraction(0), Fraction(0))


def _data(db: sqlite3.Connection) -> str:
    loaded = _latest(db, Loaded)
    if loaded is None:
        raise LedgerError("The ledger names no data.")
    return loaded.data


def _head(db: sqlite3.Connection) -> str:
    row = db.execute("SELECT hash FROM entries ORDER BY seq DESC LIMIT 1").fetchone()
    return row[0] if row else ""


def _answer(db: sqlite3.Connection, plan: str, step: str) -> str | None:
    row = db.execute("SELECT answer FROM answers WHERE plan = ? AND step = ?", (plan, step))
    return next((answer for (answer,) in row), None)
