"""The ledger's part in shared noise: the roster, and draws that wait for their mask.

A draw has too little noise to leave the site, so it is kept apart from the answers, which `ask`
replays. It becomes an answer once, masked, in the transaction that erases it.

A copy of the ledger could mask the same draw again, for another total. So a draw is void once its
ledger is recovered, joins a roster, or is opened where no head record knows it.
"""

import json
from collections.abc import Callable, Sequence
from sqlite3 import Connection

from privdl.core.budget import Charge
from privdl.core.ledger import answers, records, steps
from privdl.core.ledger.entries import Joined, Recovered, Released
from privdl.core.ledger.ledger import CoreLedger
from privdl.core.ledger.storage import transaction
from privdl.core.oracle import Grant
from privdl.core.roster import Roster, SharedStep, digest
from privdl.errors import InputError, LedgerError, PlanLost
from privdl_mechanisms import Mechanism

# Draws from before this entry are void.
_ERA = "(SELECT max(seq) FROM entries WHERE kind IN ('joined', 'recovered', 'tracked'))"
_LAST_TERMS = "seq = (SELECT max(seq) FROM entries WHERE kind IN ('joined', 'recovered'))"
_WAITING = f"SELECT nonce, query, vector FROM draws WHERE plan = ? AND step = ? AND era = {_ERA}"


def join(ledger: CoreLedger, roster: Roster | None) -> None:
    """Pin `roster`, or leave the present one."""
    with ledger.transaction(write=True) as db:
        records.append(db, Joined(roster=roster))


def pinned(ledger: CoreLedger) -> Roster | None:
    with ledger.transaction(write=False) as db:
        return _pinned(db)


def draw(
    ledger: CoreLedger,
    grant: Grant,
    step: str,
    *,
    query: str,
    data: str,
    charge: Charge,
    mechanism: Mechanism,
    shared: SharedStep,
    compute: Callable[[], tuple[str, bytes]],
) -> str:
    """Commit a step's charge, store the nonce and vector from `compute`, and return the nonce.

    A repeat gets the same nonce, free. `charge` is what the noise was sized for.
    """
    with ledger.transaction(write=True) as db:
        reserved = records.reserved(db, grant.plan, grant.analyst, charge)
        _roster_of(db, shared)
        entry = steps.charged(db, reserved, step, query, data, mechanism, shared=shared)
        if nonce := _nonce(db, entry):
            return nonce
        steps.check_open(db, reserved, entry.data, data)
        records.touch(db, grant.plan)
    nonce, vector = compute()
    # This appends no entry and lets nothing out, so it can leave the head record alone.
    with transaction(ledger.storage, write=True) as db:
        if records.step(db, Released, grant.plan, step) != entry:
            raise LedgerError(f"The ledger {ledger.storage} was replaced while in use.")
        # Of two racing retries only the first draw is kept, and both return its nonce.
        if first := _nonce(db, entry):
            return first
        row = grant.plan, step, nonce, query, vector
        db.execute(f"INSERT OR REPLACE INTO draws VALUES (?, ?, ?, ?, ?, {_ERA})", row)
        return nonce


def mask(
    ledger: CoreLedger,
    grant: Grant,
    step: str,
    nonces: Sequence[str],
    compute: Callable[[Roster, Released, SharedStep, str, bytes], str],
) -> str:
    """Replace a draw by `compute(roster, entry, its sharing, nonce, vector)`, and return that.

    A repeat with the same `nonces` gets the same reply. Any other is refused.
    """
    with ledger.transaction(write=True) as db:
        reserved = records.reserved(db, grant.plan, grant.analyst)
        entry = records.step(db, Released, grant.plan, step)
        if entry is None or entry.shared is None:
            raise InputError(f"Step {step} of plan {grant.plan!r} was not drawn for sharing.")
        if (stored := answers.stored(db, entry)) is None:
            steps.check_open(db, reserved, entry.data, entry.data)
            roster = _roster_of(db, entry.shared)
            if not (row := db.execute(_WAITING, (grant.plan, step)).fetchone()):
                raise InputError(f"Step {step} of plan {grant.plan!r} has no draw. Draw it first.")
            nonce, query, vector = row
            db.execute("DELETE FROM draws WHERE plan = ? AND step = ?", (grant.plan, step))
            reply = compute(roster, entry, entry.shared, nonce, vector)
            stored = json.dumps({"nonce": nonce, "nonces": digest(nonces), "masked": reply})
            answers.store(db, entry, query, stored)
    if (answer := json.loads(str(stored)))["nonces"] != digest(nonces):
        raise PlanLost(f"Step {step} of plan {grant.plan!r} was masked for other draws.")
    return str(answer["masked"])


def _pinned(db: Connection) -> Roster | None:
    # A recovery ends sharing: the lost entries may have left this roster for a good reason.
    last = records.newest(db, Joined | Recovered, _LAST_TERMS)
    return last.roster if isinstance(last, Joined) else None


def _roster_of(db: Connection, shared: SharedStep) -> Roster:
    if (roster := _pinned(db)) is None or roster.fingerprint != shared.roster:
        raise InputError("This site is no longer in the roster that was asked for.")
    return roster


def _nonce(db: Connection, entry: Released) -> str | None:
    if (stored := answers.stored(db, entry)) is not None:
        return str(json.loads(str(stored))["nonce"])
    row = db.execute(_WAITING, (entry.plan, entry.step)).fetchone()
    return row[0] if row else None
