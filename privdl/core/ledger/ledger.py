"""One site's append-only ledger. A charge is committed before its answer is computed."""

import secrets
import sqlite3
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from pydantic import JsonValue

from privdl.core.budget import Budget, Charge
from privdl.core.expressions import Floats
from privdl.core.ledger import answers, records, steps, studies
from privdl.core.ledger.entries import (
    VERSION,
    Cancelled,
    Loaded,
    Opened,
    Released,
    Reserved,
    Seals,
)
from privdl.core.ledger.guard import FileGuard, Guard
from privdl.core.ledger.storage import FileStorage, MemoryStorage, Storage, transaction
from privdl.core.oracle import Request
from privdl.core.privacy_filters import FILTERS, Spent, SumFilter
from privdl.errors import BudgetExceeded, InputError, LedgerError, PlanLost, validating
from privdl_mechanisms import Mechanism
from privdl_mechanisms.local import LocalRound


class CoreLedger:
    """Admits plans and pays for their steps. It holds no balance, so handles may be many."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        with transaction(storage, write=False) as db:
            if not 1 <= (version := records.version(db)) <= VERSION:
                raise LedgerError(f"{storage} has ledger format {version}; this reads {VERSION}.")
            opened, root = records.opened(db), records.root(db)
        if opened is None or opened.composition not in FILTERS:
            raise LedgerError(f"The ledger {storage} has lost its terms.")
        self.terms = opened
        self.filter = FILTERS[opened.composition]
        # An analyst's share caps the plain sum of their plans, whatever the site's filter.
        self.share_filter = self.filter if isinstance(self.filter, SumFilter) else SumFilter()
        on_disk = isinstance(storage, FileStorage)
        self.guard = FileGuard(storage, opened, root) if on_disk else Guard(storage, opened)

    @classmethod
    def create(
        cls,
        path: Path | None,
        site: str,
        budget: Budget,
        *,
        privacy: dict[str, JsonValue],
        data: str,
        seals: Seals | None = None,
        composition: str = "sum",
        simulated: bool = False,
    ) -> Self:
        """A new ledger at `path`, which must not exist, or in memory."""
        if composition not in FILTERS:
            raise InputError(
                f"composition must be one of {', '.join(FILTERS)}, not {composition!r}."
            )
        opened = Opened(
            ledger=secrets.token_hex(16),
            site=site,
            budget=budget,
            composition=composition,
            privacy=privacy,
            simulated=simulated,
        )
        if path is not None:
            with validating(f"Cannot create {path}"):
                path.touch(0o600, exist_ok=False)
        storage: Storage = MemoryStorage() if path is None else FileStorage(path.resolve())
        with transaction(storage, write=True) as db:
            records.create(db)
            records.append(db, opened)
            records.append(db, Loaded(data=data, seals=seals))
        (ledger := cls(storage)).guard.begin()
        return ledger

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def quote(self, request: Request, entities: int = 0) -> Charge:
        """What `reserve` would charge now. Writes no entry."""
        with self.guard.spending(write=False) as db:
            return self._admit(db, request, entities)[0].charge

    def reserve(self, request: Request, entities: int = 0) -> Charge:
        """Charge a whole plan, or raise BudgetExceeded. Reserving the same plan again is free.

        `entities` is how many its steps divide, under local privacy.
        """
        with self.transaction(write=True) as db:
            entry, new = self._admit(db, request, entities)
            if new:
                records.append(db, entry)
            if new and not entry.study:
                records.touch(db, entry.plan)
            return entry.charge

    def cancel(self, plan: str, analyst: str) -> None:
        """Refund a plan if it has taken no step. Once it has begun there are no refunds."""
        with self.transaction(write=True) as db:
            reserved = records.reservation(db, plan, analyst)
            if not reserved or records.last_step(db, plan) or records.closed(db, plan):
                return
            if reserved.study and studies.used(db, plan):
                return
            spent, own, within = records.spent(db), records.own(db, analyst), None
            if reserved.within:
                within = studies.withdrawn(db, reserved.within)
            else:
                spent = self.filter.cancel(spent, reserved.charge)
                own = own[0] - reserved.charge.epsilon, own[1] - reserved.charge.delta
            who: dict[str, Any] = {"plan": plan, "analyst": analyst}
            records.append(db, Cancelled(**who, spent=spent, own=own, within=within))
            records.finish(db, plan)

    def charge(self, plan: str, analyst: str) -> Charge:
        """What a reserved plan holds."""
        with self.transaction(write=False) as db:
            return records.reserved(db, plan, analyst).charge

    def release(
        self,
        plan: str,
        step: str,
        analyst: str,
        *,
        query: str,
        data: str,
        mechanism: Mechanism | LocalRound,
        compute: Callable[[Released], Floats | str],
        charge: Charge | None = None,
    ) -> Floats | str:
        """Commit a step's charge, compute its answer, store it, and return what is stored.

        A repeat of the same request gets the stored answer free. `charge` is what the noise was
        sized for.
        """
        # Nothing leaves before the second transaction, so only that need advance the head record.
        with self.guard.spending(write=True, advance=False) as db:
            reserved = records.reserved(db, plan, analyst, charge)
            changes, answer = db.total_changes, None
            entry = steps.charged(db, reserved, step, query, data, mechanism)
            if db.total_changes == changes:  # The step was charged before.
                answer = answers.stored(db, entry)
                if answer is None:
                    steps.check_open(db, reserved, entry.data, data)
            if answer is None:
                records.touch(db, plan)
        answer = compute(entry) if answer is None else answer
        with self.transaction(write=True) as db:
            # Of two racing retries only the first draw is kept, and both return that one.
            if (stored := answers.stored(db, entry)) is not None:
                return stored
            # The head record has not seen the charge, so it would not expose a restore since then.
            if records.step(db, Released, plan, step) != entry or records.closed(db, plan):
                raise steps.lost_in_recovery(plan)
            answers.store(db, entry, query, answer)
            return answer

    def loaded(self) -> Loaded:
        """The current version of the rows."""
        with self.transaction(write=False) as db:
            return records.loaded(db)

    def head(self) -> str:
        """The newest entry's hash. Held elsewhere, it exposes a ledger that was cut or restored."""
        with self.transaction(write=False) as db:
            return records.head(db)

    def _admit(self, db: sqlite3.Connection, ask: Request, entities: int) -> tuple[Reserved, bool]:
        """The plan's reservation, and whether it is a new one."""
        if held := records.reservation(db, ask.plan, ask.analyst):
            if held.wanted != ask.budget or not studies.same_place(held, ask):
                raise InputError(
                    f"Plan {ask.plan!r} was reserved on other terms: {held.wanted}"
                    + (f", share {float(held.within.share):g}." if held.within else ".")
                )
            # Stored answers name categories by position, so another schema would misread them.
            if not held.study and len({ask.schema_version, held.schema_version} - {None}) > 1:
                raise PlanLost(f"Plan {ask.plan!r} was asked under an earlier schema.")
            return held, False
        if any(lost.plan == ask.plan for each in records.recoveries(db) for lost in each.missing):
            raise steps.lost_in_recovery(ask.plan)
        spent, own, within = records.spent(db), records.own(db, ask.analyst), None
        whose = self.terms.site
        try:
            if ask.within:
                charge, within = studies.admit(db, ask.analyst, ask.within)
            else:
                if (most := ask.allowance) is not None:
                    whose = f"{self.terms.site}, {ask.analyst}'s share"
                    self.share_filter.admit(most, Spent(*own).at_most(most), ask.budget, ask.noise)
                    whose = self.terms.site
                charge, spent = self.filter.admit(records.budget(db), spent, ask.budget, ask.noise)
                own = own[0] + charge.epsilon, own[1] + charge.delta
        except BudgetExceeded as refusal:
            raise BudgetExceeded(f"{whose}: {refusal}") from None
        return Reserved(
            plan=ask.plan,
            analyst=ask.analyst,
            purpose=ask.purpose,
            wanted=ask.budget,
            charge=replace(charge, entities=0 if ask.study else entities),
            spent=spent,
            own=own,
            study=ask.study or None,
            within=within,
            schema_version=ask.schema_version,
        ), True

    def transaction(self, *, write: bool) -> AbstractContextManager[sqlite3.Connection]:
        """Reading is always allowed. Writing is refused if the ledger has gone back in time."""
        return self.guard.spending(write=True) if write else self.guard.reading()
