"""The analyst's notes of unfinished calls, by which repeating a call resumes it.

A note is written before any site reserves, and removed once the result is delivered. Whoever runs
the call holds the note's lock, which the system frees if that process dies. So a call that is
running or has finished is never resumed, and each of several racing calls gets its own plan.
"""

import hashlib
import json
import os
import secrets
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from privdl.core.oracle import Oracle, Request
from privdl.core.state import state_folder
from privdl.errors import warn
from privdl.queries.plan import PlanRequest

# These terms of a request follow from the schema, so the same command may change them.
_FROM_SCHEMA = {"schema_version", "noise", "steps", "work", "where"}


class Call(NamedTuple):
    """Digests of a call. None depends on the plan's id or on the order of the sites."""

    kind: str  # Its name, sites, budget, analyst and purpose: all that a new schema leaves alone.
    schemas: str  # The sites' schema versions.
    details: str  # Everything else that decides its queries.

    @classmethod
    def of(cls, request: PlanRequest, name: str, arguments: str) -> "Call":
        def digest(text: str, terms: set[str]) -> str:
            each = (
                f"{s.identity} {getattr(s, 'holder', '')} {ask.model_dump_json(include=terms)}"
                for s, ask in zip(request.sites, request.requests, strict=True)
            )
            return hashlib.sha256("\n".join([text, *sorted(each)]).encode()).hexdigest()[:20]

        lasting = set(Request.model_fields) - _FROM_SCHEMA - {"plan"}
        return cls(
            digest(name, lasting), digest("", {"schema_version"}), digest(arguments, _FROM_SCHEMA)
        )

    def repeats(self, earlier: "Call") -> bool:
        """Details cannot be compared across a change of schema, so then the kind decides."""
        return self == earlier or (self.kind == earlier.kind and self.schemas != earlier.schemas)


@dataclass(frozen=True)
class Note:
    """One call's plan, held by this caller until `close`."""

    plan: str
    order: list[str]  # The sites' identities, in the order in which the plan began.
    earlier: bool  # Whether an earlier call wrote it.
    close: Callable[[bool], None]  # Takes whether to keep the note, for a repeat to find.
    outdated: bool = False  # Whether a site's schema has changed since it was written.


def take_note(sites: Sequence[Oracle], call: Call, plan: str | None = None) -> Note:
    """The note of an unfinished `call` that nobody is running, or else a new one.

    `plan` asks for that plan alone.
    """
    order = [site.identity for site in sites]
    if in_memory := [site for site in sites if site.address is None]:
        return _in_memory(min(in_memory, key=lambda site: site.identity), call, plan, order)
    folder = state_folder() / "calls"
    try:
        for path in sorted(folder.glob(f"{call.kind}.*.*.*.json")):
            earlier = Call(*path.name.split(".")[:3])
            if call.repeats(earlier) and (note := _resumed(path, plan)):
                return replace(note, outdated=earlier != call)
        folder.mkdir(0o700, parents=True, exist_ok=True)
        path = folder / ".".join([*call, secrets.token_hex(8), "json"])
        return _written(path, plan or secrets.token_hex(8), order)
    except (OSError, sqlite3.Error) as error:
        warn(
            f"Cannot note this call in {folder} ({error}), so repeating it would pay again. If it "
            "is interrupted, give --resume with its plan. PRIVDL_STATE_DIR names another folder."
        )
        return Note(plan or secrets.token_hex(8), order, False, lambda keep: None)


def order_of(plan: str) -> list[str] | None:
    """The order of the sites in any note of `plan`, whichever call wrote it."""
    for path in (state_folder() / "calls").glob("*.json"):
        with suppress(OSError, ValueError, LookupError, TypeError):
            if (noted := json.loads(path.read_bytes()))["plan"] == plan:
                return list(noted["order"])
    return None


def _in_memory(site: Oracle, call: Call, plan: str | None, order: list[str]) -> Note:
    """A plan at a site in memory ends with that site, so its note is kept there."""
    idle: dict[tuple[Call, str], list[str]] = vars(site).setdefault("_unfinished", {})
    key, began = (call, plan or secrets.token_hex(8)), None
    for other in [each for each in list(idle) if call.repeats(each[0]) and plan in (None, each[1])]:
        if (began := idle.pop(other, None)) is not None:  # Only one thread's pop finds it.
            key = other
            break

    def close(keep: bool) -> None:
        if keep:
            idle[key] = began or order

    return Note(key[1], began or order, began is not None, close, outdated=key[0] != call)


def _written(path: Path, plan: str, order: list[str]) -> Note:
    close = _locked(path)
    try:
        with path.open("x", encoding="utf-8") as file:
            json.dump({"plan": plan, "order": order}, file)
            file.flush()
            os.fsync(file.fileno())
    except BaseException:
        close(False)
        raise
    return Note(plan, order, False, close)


def _resumed(path: Path, plan: str | None) -> Note | None:
    try:
        close = _locked(path)
    except sqlite3.OperationalError:  # Its call is running.
        return None
    try:
        noted = json.loads(path.read_bytes())
        note = Note(str(noted["plan"]), list(noted["order"]), True, close)
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        close(False)  # Its call has just finished, or died before it could reserve.
        return None
    if plan in (None, note.plan):
        return note
    close(True)
    return None


def _locked(path: Path) -> Callable[[bool], None]:
    """Take a note's lock, and return what frees it. SQLite's holds on every platform."""
    file = path.with_suffix(".lock")
    lock = sqlite3.connect(file, timeout=0, isolation_level=None, check_same_thread=False)
    try:
        lock.executescript("PRAGMA journal_mode=OFF; BEGIN EXCLUSIVE")
    except BaseException:
        lock.close()
        raise

    def close(keep: bool) -> None:
        with suppress(OSError):
            try:
                if not keep:
                    path.unlink(missing_ok=True)
            finally:
                lock.close()
            if not keep:
                file.unlink(missing_ok=True)

    return close
