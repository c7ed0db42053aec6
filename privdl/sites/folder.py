"""A stored site: its settings, its parsed rows, and the place of its ledger."""

import hmac
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field

from privdl.errors import InputError, LedgerError, validating
from privdl.files.tables import Dialect
from privdl.queries.rows import PERSON
from privdl.queries.schema import Schema, Strict
from privdl.sites.table import PrivateTable


class Settings(Strict):
    """What is frozen when a site is made."""

    format: Literal["privdl-site"] = "privdl-site"
    version: Literal[1] = 1
    table: Schema
    dialect: Dialect
    secret: str = Field(pattern="^[0-9a-f]{64}$", repr=False)


@dataclass(frozen=True)
class Folder:
    path: Path

    @property
    def ledger(self) -> Path:
        return self.path / "ledger.sqlite"

    def settings(self) -> Settings:
        file = self.path / "site.json"
        if not file.exists():
            raise InputError(f"{self.path} is not a site. Make one with `privdl site init`.")
        with validating(str(file)):
            return Settings.model_validate_json(file.read_bytes())

    @contextmanager
    def creating(self, settings: Settings) -> Iterator["Folder"]:
        """A draft, readable by its owner alone, that becomes this folder if the block succeeds."""
        if self.path.exists() and (self.path.is_file() or any(self.path.iterdir())):
            raise InputError(
                f"{self.path} already exists. To give a site new rows and keep its ledger, "
                "use `privdl site update`."
            )
        draft = Folder(self.path.with_name(f".{secrets.token_hex(6)}.draft"))
        try:
            with validating(f"Cannot create {self.path}"):
                draft.path.mkdir(0o700, parents=True)
                (draft.path / "site.json").write_text(settings.model_dump_json(indent=1), "utf-8")
                _sync(draft.path / "site.json")
                yield draft
                draft.path.replace(self.path)
                _sync(self.path.parent)
        finally:
            shutil.rmtree(draft.path, ignore_errors=True)

    def write_rows(self, table: PrivateTable) -> str:
        """Store rows under a new random version, which counts once the ledger names it."""
        version = secrets.token_hex(8)
        place = self._rows(version)
        with validating(f"Cannot write to {self.path}"):
            try:
                place.mkdir()
                for position, name in enumerate(table.schema.columns):
                    np.save(place / f"{position}.npy", table.columns[name], allow_pickle=False)
                if PERSON in table.columns:
                    np.save(place / "person.npy", table.columns[PERSON], allow_pickle=False)
                for path in (*place.iterdir(), place, self.path):
                    _sync(path)
            except OSError:
                self.delete_rows(version)
                raise
        return version

    def read_rows(self, version: str, schema: Schema, people: bool, salt: int) -> PrivateTable:
        files: dict[str, object] = {name: i for i, name in enumerate(schema.columns)}
        files |= {PERSON: "person"} if people else {}
        try:
            columns = {
                name: np.asarray(np.load(self._rows(version) / f"{file}.npy", mmap_mode="r"))
                for name, file in files.items()
            }
        except (OSError, ValueError, EOFError):
            raise LedgerError(
                "The site's stored rows cannot be read. Its custodian can load them again with "
                "`privdl site update`."
            ) from None
        return PrivateTable(schema, columns, salt)

    def delete_rows(self, version: str) -> None:
        shutil.rmtree(self._rows(version), ignore_errors=True)

    def _rows(self, version: str) -> Path:
        return self.path / f"rows-{version}"


def seal(table: PrivateTable, secret: str) -> str:
    """An HMAC by which the custodian can recognise a table. Without the secret it says nothing."""
    digest = hmac.new(bytes.fromhex(secret), digestmod="sha256")
    for name in table.schema.columns:
        digest.update(np.ascontiguousarray(table.columns[name]).data)
    return digest.hexdigest()


def _sync(path: Path) -> None:
    if os.name == "posix":  # Windows cannot open a folder, nor sync what is open only to read.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
