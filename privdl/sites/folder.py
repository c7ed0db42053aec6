"""A stored site: its settings, its parsed rows, and the place of its ledger.

New rows and settings are written under a new random version, and count from the moment that the
ledger names it. Whatever a killed command leaves is removed by the next one that gets the lock.
"""

import hmac
import json
import secrets
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field

from privdl.core.columns import Spelling
from privdl.core.ledger.entries import Loaded
from privdl.core.schema import Schema, Strict
from privdl.core.table import PrivateTable
from privdl.errors import InputError, LedgerError, PrivdlError, validating
from privdl.ingest.sheets import Dialect
from privdl.sites.ledger import Ledger
from privdl.sites.platforms import check_local, make_private, sync
from privdl.sites.seals import Hashes, file_hash, seals_of
from privdl.sites.workers import Cluster

LOCK, CREATING = ".lock", ".creating"
# In each version's folder: its files' hashes, its settings, and a copy to move into place.
HASHES, SETTINGS, PENDING = "hashes.json", "site.json", "pending.json"
_OWN_FILES = (
    "rows-*/",
    "tokens/",
    "schemas/",
    SETTINGS,
    "cluster.json",
    "ledger.sqlite*",
    "roster.key",
    ".*.draft",
)


class Settings(Strict):
    """How a site reads its tables. Only `table` and `schema_version` are public."""

    format: Literal["privdl-site"] = "privdl-site"
    version: Literal[1, 2] = 2
    table: Schema
    dialect: Dialect
    secret: str = Field(pattern="^[0-9a-f]{64}$", repr=False)
    spellings: dict[str, Spelling] = Field(default_factory=dict, repr=False)
    one_row_each: bool = False  # The custodian's word that ids which repeat are different people.
    id_form: Literal["{}"] | None = None  # None while rows or ids are as format 1 read them.
    fingerprints: tuple[str, ...] = ()  # Of the tables that were loaded.
    schema_version: int = 0


@dataclass(frozen=True)
class Folder:
    path: Path

    def __post_init__(self) -> None:
        check_local(self.path)

    @property
    def ledger(self) -> Path:
        return self.path / "ledger.sqlite"

    def settings(self) -> Settings:
        """As site.json has them, whether or not the ledger vouches for them."""
        self.check()
        return self._parsed(self._settings_text(None))

    def check(self) -> None:
        """Refuse a folder that is not a site."""
        if (self.path / CREATING).exists():
            with suppress(InputError), self.locked(wait=0):
                self._undo_creation()
        if (self.path / CREATING).exists() or not (self.path / SETTINGS).exists():
            raise InputError(f"{self.path} is not a site. Make one with `privdl site init`.")

    def vouched(self, loaded: Loaded) -> tuple[Settings, Hashes | None]:
        """The settings of a version, and its files' hashes unless that list is damaged."""
        text = self._settings_text(loaded.data)
        settings, hashes = self._parsed(text), self._hashes(loaded.data)
        if loaded.seals is None:
            return settings, {}
        seals = seals_of(loaded.data, text, hashes)
        if seals.table != loaded.seals.table:
            raise LedgerError(
                "The site's site.json is not the one that its ledger vouches for: it was edited, "
                f"or its keys were sorted. Its custodian can copy rows-{loaded.data}/site.json "
                "over it, and can change the schema with `privdl site update --schema`."
            )
        return settings, hashes if seals.rows == loaded.seals.rows else None

    def seal(self, version: str, settings: Settings, kept: Hashes | None = None) -> Loaded:
        """The entry that makes `version` current: its own files, and those `kept` from others."""
        place, text = self.rows(version), settings.model_dump_json(indent=1)
        hashes = {**self.hashed(version), **(kept or {})}
        for name, content in ((HASHES, json.dumps(hashes)), (SETTINGS, text), (PENDING, text)):
            self._write(place / name, content)
        # Kept for good, so that `site log` can name the categories in old filters.
        with validating(f"Cannot write to {self.path}"):
            (schemas := self.path / "schemas").mkdir(exist_ok=True)
        self._write(schemas / f"{version}.json", settings.table.model_dump_json())
        return Loaded(data=version, seals=seals_of(version, text.encode(), hashes))

    def hashed(self, version: str) -> Hashes:
        """The hashes of a version's own files, as they are now."""
        files = sorted(self.rows(version).glob("*.npy"))
        with validating(f"Cannot read {self.rows(version)}"):
            return {file.relative_to(self.path).as_posix(): file_hash(file) for file in files}

    @contextmanager
    def changing(self, ledger: Ledger) -> Iterator[None]:
        """Hold the lock while a version is written. Then keep only the one the ledger names."""
        with self.locked():
            self._tidy_unless_restored(ledger)
            try:
                yield
            finally:
                with suppress(PrivdlError):
                    self._tidy_unless_restored(ledger)

    def tidy(self, ledger: Ledger) -> None:
        """Clear up after a killed update, unless one is running or the folder is read-only."""
        loaded = ledger.loaded()
        if self.unused(loaded) or (self.rows(loaded.data) / PENDING).exists():
            with suppress(PrivdlError), self.locked(wait=0):
                self._tidy_unless_restored(ledger)

    @contextmanager
    def locked(self, wait: float = 10) -> Iterator[None]:
        """SQLite's lock works on every platform, and ends with its process."""
        with closing(sqlite3.connect(":memory:")) as db:
            try:
                db.execute(f"PRAGMA busy_timeout = {round(1000 * wait)}")
                db.execute("ATTACH ? AS lock", (str(self.path / LOCK),))
                db.execute("PRAGMA lock.journal_mode = OFF")
                db.execute("BEGIN IMMEDIATE")
            except sqlite3.Error as error:
                busy = error.sqlite_errorcode == sqlite3.SQLITE_BUSY
                cause = "another command is changing it. Try again later" if busy else error
                raise InputError(f"Cannot write to {self.path}: {cause}.") from None
            yield

    def cluster(self) -> Cluster:
        """Kept apart from the settings, since it may change and bears only on speed."""
        file = self.path / "cluster.json"
        with validating(str(file)):
            return Cluster.model_validate_json(file.read_bytes()) if file.exists() else Cluster()

    def write_cluster(self, cluster: Cluster) -> None:
        self._write(self.path / "cluster.json", cluster.model_dump_json(indent=1))

    def is_free(self) -> bool:
        """Whether a site may be made here. An empty mount point holds lost+found."""
        names = self._names()
        return not self.path.is_file() and (CREATING in names or names <= {LOCK, "lost+found"})

    @contextmanager
    def creating(self) -> Iterator[None]:
        """Make this folder, readable by its owner alone. It is a site once the block succeeds."""
        with validating(f"Cannot create {self.path}"):
            self.check_free()
            existed = self.path.exists()
            self.path.mkdir(0o700, parents=True, exist_ok=True)
            try:
                with self.locked():
                    self._undo_creation()
                    self.check_free()
                    make_private(self.path)
                    (self.path / CREATING).touch()
                    try:
                        yield
                        self._tidy(Ledger.open(self.ledger).loaded())
                        (self.path / CREATING).unlink()
                        for place in (self.path, self.path.parent):
                            with suppress(PermissionError):
                                sync(place)
                    finally:
                        with suppress(OSError):  # The next command will try again.
                            self._undo_creation()
            finally:
                if self._names() == {LOCK}:
                    (self.path / LOCK).unlink()
                    if not existed:
                        self.path.rmdir()

    @contextmanager
    def new_rows(self) -> Iterator[str]:
        """A new random version to write rows under, which counts once the ledger names it."""
        version = secrets.token_hex(8)
        place = self.rows(version)
        with validating(f"Cannot write to {self.path}"):
            try:
                place.mkdir()
                yield version
                for path in (*place.iterdir(), place, self.path):
                    sync(path)
            except BaseException:
                self.delete_rows(version)
                raise

    def delete_rows(self, version: str) -> None:
        shutil.rmtree(self.rows(version), ignore_errors=True)

    def rows(self, version: str) -> Path:
        return self.path / f"rows-{version}"

    def _names(self) -> set[str]:
        return {file.name for file in self.path.iterdir()} if self.path.is_dir() else set()

    def check_free(self) -> None:
        if not self.is_free():
            raise InputError(
                f"{self.path} already exists. To give a site new rows and keep its ledger, "
                "use `privdl site update`."
            )

    def _undo_creation(self) -> None:
        """Remove what an unfinished `creating` wrote. No such site has ever been opened."""
        if (self.path / CREATING).exists():
            # By name, since the custodian may have put files of their own here since.
            for pattern in (*_OWN_FILES, CREATING):
                for place in self.path.glob(pattern):
                    shutil.rmtree(place) if place.is_dir() else place.unlink()

    def _tidy_unless_restored(self, ledger: Ledger) -> None:
        """An old ledger does not name the newest rows, and the right one may yet be put back."""
        if not ledger.guard.recover(write=False):
            self._tidy(ledger.loaded())

    def _tidy(self, loaded: Loaded) -> None:
        with validating(f"Cannot write to {self.path}"):
            if (pending := self.rows(loaded.data) / PENDING).exists():
                pending.replace(self.path / SETTINGS)
                sync(self.path)
            for place in self.unused(loaded):
                shutil.rmtree(place, ignore_errors=True)

    def unused(self, loaded: Loaded) -> list[Path]:
        """Nothing, if the ledger's own version is lost: the others may be all that is left."""
        hashes = self._hashes(loaded.data)
        if not self.rows(loaded.data).exists() or (loaded.seals and not hashes):
            return []
        used = {self.rows(loaded.data).name, *(name.partition("/")[0] for name in hashes)}
        return [place for place in self.path.glob("rows-*") if place.name not in used]

    def _hashes(self, version: str) -> Hashes:
        with suppress(OSError, ValueError, TypeError):
            return dict(json.loads((self.rows(version) / HASHES).read_bytes()))
        return {}

    def _settings_text(self, version: str | None) -> bytes:
        with suppress(OSError):
            if version:
                return (self.rows(version) / PENDING).read_bytes()
        with validating(str(file := self.path / SETTINGS)):
            return file.read_bytes()

    def _parsed(self, text: bytes) -> Settings:
        with validating(str(self.path / SETTINGS)):
            return Settings.model_validate_json(text)

    def _write(self, file: Path, text: str) -> None:
        draft = file.with_name(f".{secrets.token_hex(6)}.draft")
        with validating(f"Cannot write to {self.path}"):
            draft.write_text(text, "utf-8")
            sync(draft)
            draft.replace(file)
            sync(file.parent)


def seal(table: PrivateTable, secret: str) -> str:
    """An HMAC by which the custodian can recognise a table. Without the secret it says nothing."""
    digest = hmac.new(bytes.fromhex(secret), digestmod="sha256")
    for name in table.schema.columns:
        digest.update(np.ascontiguousarray(table.columns[name]).data)
    return digest.hexdigest()
