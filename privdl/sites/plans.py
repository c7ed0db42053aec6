"""Which plans are unfinished, so that new rows do not end an analyst's work unawares."""

from datetime import UTC, datetime, timedelta
from sqlite3 import Connection

from privdl.core.budget import SLACK
from privdl.core.ledger import CoreLedger, records, studies
from privdl.core.ledger.entries import (
    VERSION,
    WHOLE,
    Loaded,
    Released,
    Reserved,
)
from privdl.core.oracle import PlanStatus, SharedTerms
from privdl.errors import InputError

IDLE_MINUTES = 15  # A plan that has been silent for longer no longer holds up a refresh.
_STEPS = "plan = ? AND kind = 'released'"


def refresh(ledger: CoreLedger, loaded: Loaded | None, *, force: bool = False) -> list[PlanStatus]:
    """Record a new version of the rows, and return the open plans that are lost by it.

    Unless forced, it is refused while a plan is under way. With None, it only checks that.
    """
    with ledger.guard.spending(write=loaded is not None) as db:
        if not force and (busy := under_way(db)):
            raise InputError(
                f"{ledger.terms.site}: plan {busy[0].plan} ({busy[0].purpose}, by "
                f"{busy[0].analyst or 'an unnamed analyst'}) is under way, and new rows would end "
                f"it. Try again when it has finished or been idle for {IDLE_MINUTES} "
                "minutes, or use --force (force=True)."
            )
        lost = [plan for plan in still_open(db) if plan.steps]
        if loaded:
            records.append(db, loaded)
        return lost


def listed(db: Connection, analyst: str | None, plan: str | None) -> list[PlanStatus]:
    """Oldest first, without those that were cancelled. None stands for any."""
    names = [plan]
    if plan is None:
        whose, keys = ("", ()) if analyst is None else ("AND analyst = ?", (analyst,))
        query = f"SELECT plan FROM entries WHERE kind = 'reserved' {whose} ORDER BY seq"
        names = [name for (name,) in dict.fromkeys(db.execute(query, keys))]
    found = (records.standing(db, name) for name in names if name)
    held = {each.plan: _status(db, each) for each in found if each}
    lost = (each for entry in records.recoveries(db) for each in entry.missing)
    missing = [each for each in lost if plan in (None, each.plan)]
    statuses = [*held.values(), *(each for each in missing if each.plan not in held)]
    return sorted((s for s in statuses if analyst in (None, s.analyst)), key=lambda s: s.time)


def under_way(db: Connection) -> list[PlanStatus]:
    """The open plans that were heard from lately."""
    return still_open(db, (datetime.now(UTC) - timedelta(minutes=IDLE_MINUTES + 1)).isoformat())


def still_open(db: Connection, since: str = "") -> list[PlanStatus]:
    """The open plans that have steps left to take."""
    found = (listed(db, None, plan) for (plan,) in _unfinished(db, "active > ?", since))
    return [
        each
        for statuses in found
        for each in statuses
        if each.state == "open" and _needs_rows(db, each.plan)
    ]


def any_could_draw(db: Connection) -> bool:
    """Whether some plan or study has a share left. Being called finished does not close one."""
    names = (each.plan for each in listed(db, None, None))
    return any(not records.closed(db, name) and _needs_rows(db, name) for name in names)


def _needs_rows(db: Connection, plan: str) -> bool:
    """A plan that has used all its shares is replayed from its stored answers alone."""
    last = records.newest(db, Released, _STEPS, plan)
    if not last or last.used <= WHOLE * (1 - SLACK):
        return True
    # Any of its steps may have been charged and then interrupted, and would be drawn on a repeat.
    waiting = "SELECT sum(kind = 'released') > sum(kind = 'answered') FROM entries WHERE plan = ?"
    return bool(db.execute(waiting, (plan,)).fetchone()[0])


def _unfinished(db: Connection, where: str, key: str) -> list[tuple[str]]:
    if records.version(db) < VERSION:
        return []
    return db.execute(f"SELECT plan FROM unfinished WHERE {where}", (key,)).fetchall()


def _status(db: Connection, entry: Reserved) -> PlanStatus:
    unfinished = bool(_unfinished(db, "plan = ?", entry.plan))
    last = records.newest(db, Released, _STEPS, entry.plan)
    status = entry.status(
        db.execute(f"SELECT count(*) FROM entries WHERE {_STEPS}", (entry.plan,)).fetchone()[0]
    )
    if entry.study:  # It waits for nothing, so it holds up no refresh and none can lose it.
        if records.closed(db, entry.plan):
            return status.lost("recovery").model_copy(update={"left": 0.0})
        return status.model_copy(update={"left": float(1 - studies.used(db, entry.plan))})
    if entry.within:  # A study's guarantee depends on which of its calls shared noise.
        status = status.model_copy(update={"shared": _shared_terms(db, entry.plan)})
    if not unfinished:
        return status.model_copy(update={"state": "finished"})
    if records.closed(db, entry.plan):
        return status.lost("recovery")
    # A ledger that estimators share names no rows.
    refreshed = last and records.loaded(db).data not in ("", last.data)
    return status.lost("refresh") if refreshed else status


def _shared_terms(db: Connection, plan: str) -> SharedTerms | None:
    query = f"""SELECT json_extract(body, '$.shared.roster'),
        max(json_extract(body, '$.shared.parts')),
        min(json_array_length(body, '$.shared.participants') - json_extract(body, '$.shared.parts'))
        FROM entries WHERE {_STEPS} AND json_extract(body, '$.shared') IS NOT NULL"""
    roster, parts, colluders = db.execute(query, (plan,)).fetchone()
    return roster and SharedTerms(roster=roster, parts=parts, colluders=colluders)
