"""A ledger's raw records, from its database or an export. Damage is reported, never raised."""

import json
import os
import re
import sqlite3
from dataclasses import dataclass, field
from pathlib import Path
from stat import S_ISREG
from typing import Any

from pydantic import TypeAdapter

from privdl.core.ledger import answers, head_record, packing
from privdl.core.ledger.entries import ENTRY, VERSION, Recovered
from privdl.core.ledger.storage import FileStorage, Storage, transaction
from privdl.core.oracle import Oracle
from privdl.errors import InputError, LedgerError, validating
from privdl.sites import Site
from privdl.sites.folder import Folder
from privdl.sites.ledger import Ledger
from privdl.writing import replacing

Source = str | Path | Site | Ledger

FORMAT, EXPORT_VERSION = "privdl-ledger", 2
_IS_EXPORT = re.compile(rb'"format"\s*:\s*"privdl-ledger"')
_COLUMNS = "seq, coalesce(CAST(body AS TEXT), ''), coalesce(CAST(hash AS TEXT), '')"
_ASK_FOR_EXPORT = "Ask its custodian for the file that `privdl site export` writes."


@dataclass
class Records:
    """Each row is (number, body, hash), and from a database also (kind, plan, step, analyst)."""

    name: str  # Stands in for the site's name if the first entry is lost.
    live: bool  # The ledger itself, not an export.
    rows: list[tuple[Any, ...]] = field(default_factory=list)
    # Each stored answer's digest, by plan and step. Empty for one of format 1 that is cut short.
    answers: dict[tuple[str, str], str] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unrecovered: Recovered | None = None  # What `site recover` would charge now.

    @property
    def head(self) -> str:
        return self.rows[-1][2] if self.rows else ""


@dataclass(frozen=True)
class _Line:
    number: int
    body: str
    hash: str


@dataclass(frozen=True)
class _Export:
    version: int
    head: str
    faults: list[str]
    entries: list[_Line]
    notes: list[str] = field(default_factory=list)
    unrecovered: Recovered | None = None


def read_records(source: Source) -> Records | None:
    """The records of `source`, or None if it is a file of some other kind."""
    if isinstance(source, Site | Ledger):
        ledger = source.ledger if isinstance(source, Site) else source
        return _from_database(ledger.storage, ledger.terms.site)
    if isinstance(source, Oracle) or re.match("https?://", str(source), re.IGNORECASE):
        raise InputError(f"Cannot audit {source!r:.80}: it is no ledger at hand. {_ASK_FOR_EXPORT}")
    if not isinstance(source, str | Path):
        raise InputError(
            f"Cannot audit a {type(source).__name__}. Give sites, files, a DataFrame, releases or "
            "another tool's record."
        )
    path = Path(source).resolve()
    name = path.stem
    if path.is_dir():
        name, path = path.name, Folder(path).ledger
        if not path.exists():
            if not path.with_name("site.json").exists():
                raise InputError(f"{source} is not a site: it has no {path.name}.")
            return Records(name, live=True, faults=["the ledger is missing."])
    with validating(str(source)):
        if not (S_ISREG(path.stat().st_mode) and os.access(path, os.R_OK)):
            raise InputError(f"{source} is not a file that you may read.")
        if path.suffix == ".sqlite" or _is_database(path):
            return _from_database(FileStorage(path), name)
        with path.open("rb") as file:
            start = file.read(4096)
            if path.suffix.lower() != ".json" and not start.lstrip().startswith(b"{"):
                return None
            text = start + file.read()
    return _from_export(text, path) if _IS_EXPORT.search(text) else None


def export(source: Source, path: str | Path) -> Records:
    """Write a ledger's entries, exactly as they were hashed, to a JSON file for an auditor.

    Parameters
    ----------
    source : Site or path
        A site, or its folder.
    path : path
        The file to write. It holds no rows, queries or answers.

    Returns
    -------
    Records
        What was written.

    Examples
    --------
    >>> from privdl.audit import export
    >>> import privdl
    >>> schema = privdl.Schema.of({"age": {"range": [0, 100]}})
    >>> site = privdl.Site({"age": [30]}, schema, privdl.Budget(1))
    >>> count, records = privdl.count(site, epsilon=0.25), export(site, "north.json")
    >>> privdl.audit.audit(["north.json"]).to_dict()["epsilon"]
    0.25
    """
    records = read_records(source)
    if records is None:
        raise InputError(f"{source} is not a site or a ledger.")
    header = {"format": FORMAT, "version": EXPORT_VERSION, "head": records.head}
    entries = [{"number": row[0], "body": row[1], "hash": row[2]} for row in records.rows]
    found: dict[str, Any] = {"faults": records.faults, "notes": records.notes}
    if records.unrecovered:
        found["unrecovered"] = ENTRY.dump_python(records.unrecovered, mode="json")
    with replacing(path, f'"format": "{FORMAT}"') as file:
        json.dump(header | found | {"entries": entries}, file, indent=1)
    return records


def _is_database(path: Path) -> bool:
    # SQLite must be the one to look: closing the file here would drop this process's locks on it.
    try:
        with FileStorage(path).connect() as db:
            return db.execute("PRAGMA page_count").fetchone()[0] > 0
    except (sqlite3.Error, UnicodeDecodeError) as error:
        return getattr(error, "sqlite_errorcode", None) != sqlite3.SQLITE_NOTADB


def _from_database(storage: Storage, name: str) -> Records:
    records = Records(name, live=True)
    try:
        with transaction(storage, write=False) as db:
            _read_tables(db, records)
    except LedgerError as error:
        if getattr(error.__context__, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            raise
        records.faults.append(f"the database is damaged ({error.__context__}).")
    if isinstance(storage, FileStorage):
        _check_record(storage, records)
    return records


def _check_record(storage: FileStorage, records: Records) -> None:
    """Compare the ledger with the record that is kept outside its folder."""
    try:
        ledger = Ledger(storage)
        records.unrecovered = ledger.guard.recover(write=False)
        with head_record.holding(ledger.terms.ledger, write=False) as record:
            found = record.checkpoint is not None
    except (LedgerError, ValueError):
        found = False
    if records.unrecovered:
        records.faults.append(
            "this ledger was restored from a backup, or is a copy, and lacks later entries. Their "
            "cost is included here. It spends no more until `privdl site recover` is run."
        )
    elif not found:
        records.notes.append(
            "this user has no record of how far the ledger had got, so only a receipt could show "
            "that it was restored from a backup."
        )


def _read_tables(db: sqlite3.Connection, records: Records) -> None:
    if (version := db.execute("PRAGMA user_version").fetchone()[0]) not in range(1, VERSION + 1):
        records.faults.append(f"the ledger has format {version}, and was read as {VERSION}.")
    entries = f"SELECT {_COLUMNS}, kind, plan, step, analyst FROM entries ORDER BY seq"
    try:
        records.rows.extend(db.execute(entries))
    except sqlite3.OperationalError:  # Perhaps bytes that are not text, so try the slower way.
        db.text_factory = lambda raw: raw.decode(errors="replace")
        records.rows.clear()
        records.rows.extend(db.execute(entries))
    for plan, step, query, answer in db.execute("SELECT * FROM answers"):
        whole = isinstance(answer, bytes) or answers.is_whole(str(answer))
        try:
            packing.unpack_query(db, query)
        except (LedgerError, ValueError):
            whole = False
        records.answers[plan, step] = answers.digest(query, answer) if whole else ""
    # A site finds its balance by index, so a false index misleads it as a false entry would.
    if (verdict := db.execute("PRAGMA integrity_check(entries)").fetchone()[0]) != "ok":
        records.faults.append(f"the database is damaged ({verdict}).")


def _from_export(text: bytes, path: Path) -> Records:
    try:
        found = TypeAdapter(_Export).validate_json(text)
    except (ValueError, ArithmeticError, TypeError):
        found = None
    stated = re.search(rb'"version"\s*:\s*(\d{1,9})', text)
    if stated and not 1 <= int(stated[1]) <= EXPORT_VERSION:
        raise InputError(
            f"{path} has export format {int(stated[1])}, and this reads {EXPORT_VERSION}. "
            "Upgrade privdl."
        )
    if found is None:
        return Records(path.stem, live=False, faults=["the export is damaged or cut short."])
    rows = [(line.number, line.body, line.hash) for line in found.entries]
    records = Records(path.stem, live=False, rows=list(rows), faults=found.faults)
    records.notes, records.unrecovered = found.notes, found.unrecovered
    if records.head != found.head:
        records.faults.append("the export does not end at its head: entries were removed or moved.")
    return records
