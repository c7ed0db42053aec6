"""A site: private rows behind a ledger. Every answer is charged first, and noised once."""

import importlib
import json
import secrets
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from privdl.accounting.budget import Budget, Charge, NoiseKind
from privdl.errors import InputError
from privdl.files.tables import Dialect
from privdl.ledger import Ledger
from privdl.ledger.entries import Released
from privdl.queries.answers import Answer, Noise
from privdl.queries.oracle import Grant, Oracle, Request
from privdl.queries.query import Query
from privdl.queries.rows import PERSON
from privdl.queries.schema import Schema
from privdl.sites.folder import Folder, Settings, seal
from privdl.sites.intake import Intake, read
from privdl.sites.notions import Distributional, Notion, Privacy, notion_of
from privdl.sites.people import kept_rows
from privdl.sites.table import PrivateTable


class Site(Oracle):
    """One custodian's table behind a private oracle.

    `Site(data, schema, budget)` keeps its ledger in memory, until the process ends.
    `Site.create` and `Site.open` keep it on disk. `data` is a DataFrame, or the path of a CSV,
    Parquet or Excel file. `privacy` is "example", "local", "distributional" or a notion with
    options. Given a `Ledger` in place of a budget, the site spends from that, on its terms.
    """

    private: ClassVar[bool] = True
    intake: Intake | None = None  # Set when this object has read the rows.
    _folder: Folder | None = None
    _rows: tuple[str, PrivateTable] | None = None
    _rng: np.random.Generator | None = None

    def __init__(
        self,
        data: Any,
        schema: Schema,
        budget: Budget | Ledger,
        *,
        name: str | None = None,
        privacy: Privacy = "example",
        composition: str = "sum",
        dialect: Dialect | None = None,
    ) -> None:
        if name is None:
            name = Path(data).name.split(".")[0] if isinstance(data, str | PathLike) else "site"
        self._secret, version = self._new_secret(), secrets.token_hex(8)
        notion = notion_of(budget.terms.privacy if isinstance(budget, Ledger) else privacy)
        table, self.intake = _read(data, schema, dialect, notion, self._secret)
        if isinstance(budget, Ledger):
            self._attach(schema, budget)
            self._check_new_rows(table)
        else:
            self._attach(
                schema, self._new_ledger(None, name, budget, notion, table, version, composition)
            )
        self._rows = version, table

    @staticmethod
    def create(
        folder: str | Path,
        data: Any,
        schema: Schema,
        budget: Budget,
        *,
        name: str | None = None,
        privacy: Privacy = "example",
        composition: str = "sum",
        dialect: Dialect | None = None,
    ) -> "Site":
        """Store a new site, whole or not at all, in a folder that is absent or empty."""
        place, notion, secret = (
            Folder(Path(folder).resolve()),
            notion_of(privacy),
            secrets.token_hex(32),
        )
        table, intake = _read(data, schema, dialect, notion, secret)
        with place.creating(Settings(table=schema, dialect=intake.dialect, secret=secret)) as draft:
            name, version = name or place.path.name, draft.write_rows(table)
            Site._new_ledger(draft.ledger, name, budget, notion, table, version, composition)
        site = Site.open(place.path)
        site.intake = intake
        return site

    @staticmethod
    def open(folder: str | Path) -> "Site":
        """The site stored in `folder`. Given a URL, a handle on the site served there."""
        if str(folder).lower().startswith(("http://", "https://")):
            # By name: the client is an optional extra, and a layer that builds on this one.
            return importlib.import_module("privdl.remote").connect(str(folder))
        site = Site.__new__(Site)
        site._folder = Folder(Path(folder).resolve())
        settings = site._folder.settings()
        site._secret = settings.secret
        site._attach(settings.table, Ledger.open(site._folder.ledger))
        return site

    def update(self, data: Any, dialect: Dialect | None = None) -> Intake:
        """Answer from `data` from now on. What was spent stays spent."""
        if self._folder and not dialect:
            # A decimal mark or an encoding that the custodian named still holds.
            dialect = replace(self._folder.settings().dialect, separator=None)
        table, intake = _read(data, self.schema, dialect, self.privacy, self._secret)
        self._check_new_rows(table)
        if self._folder is None:
            self._rows = secrets.token_hex(8), table
            self.ledger.load(self._rows[0])
        else:
            self._folder.delete_rows(self.ledger.load(self._folder.write_rows(table)))
        self.intake = intake
        return intake

    def seal(self) -> str:
        """An HMAC of the rows, for the custodian's own records."""
        return seal(self._current()[1], self._secret)

    @property
    def identity(self) -> str:
        return self.ledger.terms.ledger

    def quote(self, request: Request) -> Grant:
        return self._grant(request, self.ledger.quote(*self._terms(request)))

    def reserve(self, request: Request) -> Grant:
        return self._grant(request, self.ledger.reserve(*self._terms(request), request.purpose))

    def cancel(self, grant: Grant) -> None:
        self.ledger.cancel(grant.plan, grant.analyst)

    def noise(self, grant: Grant, query: Query, share: float) -> Noise:
        return self.privacy.noise(self.schema, grant.charge, query, share)

    def ask(self, grant: Grant, step: str, query: Query, share: float) -> Answer:
        # The noise is sized from the ledger's own record of the plan, whatever the grant claims.
        charge = self.ledger.charge(grant.plan, grant.analyst)
        how = self.privacy.step(self.schema, charge, query, share)
        version, table = self._current()

        def compute(entry: Released) -> str:
            first = entry.entities[0] if entry.entities else 0
            return json.dumps(how.answer(table, self._turns(grant.plan), first, self._rng).tolist())

        stored = self.ledger.release(
            grant.plan,
            step,
            grant.analyst,
            query=query.json,
            data=version,
            mechanism=how.mechanism,
            compute=compute,
            charge=charge,
        )
        return Answer(np.array(json.loads(stored)), (how.noise,), tuple(query.widths(self.schema)))

    def receipt(self) -> str:
        return self.ledger.head()

    def __repr__(self) -> str:
        left = float(self.ledger.left().laplace_epsilon)
        return f"<{type(self).__name__} {self.name}: epsilon {left:g} left of {self.budget}>"

    def __copy__(self) -> "Site":
        return self

    def __reduce__(self) -> Any:
        # A pickle holds a stored site's address, never its rows. A ledger in memory refuses.
        return (Site.open, (self._folder.path,)) if self._folder else (id, (self.ledger,))

    def _new_secret(self) -> str:
        return secrets.token_hex(32)

    def _turns(self, plan: str) -> str:
        """What seeds the order in which a plan takes a population's entities."""
        return plan

    def _attach(self, schema: Schema, ledger: Ledger) -> None:
        self.schema, self.ledger = schema, ledger
        self.name, self.budget = ledger.terms.site, ledger.terms.budget
        self.privacy = notion_of(ledger.terms.privacy)
        self.privacy_facts = self.privacy.facts

    def _check_new_rows(self, table: PrivateTable) -> None:
        if isinstance(self.privacy, Distributional):
            raise InputError(
                "Distributional privacy covers one sample. Make a new site for another."
            )
        if self.privacy.settled(self.budget, table.size, table.people) != self.privacy:
            raise InputError(f"This site's size is public, and must stay {self.public_size:,}.")

    def _current(self) -> tuple[str, PrivateTable]:
        if self._folder is not None:
            version = self.ledger.data()  # Another process may have updated the site.
            if self._rows is None or self._rows[0] != version:
                people, salt = self.privacy.person is not None, _salt(self._secret)
                self._rows = version, self._folder.read_rows(version, self.schema, people, salt)
        assert self._rows is not None
        return self._rows

    def _terms(self, request: Request) -> tuple[str, str, Budget, NoiseKind, Budget | None, int]:
        noise, entities = self.privacy.terms(request.budget, request.noise, request.steps)
        return request.plan, request.analyst, request.budget, noise, request.allowance, entities

    def _grant(self, request: Request, charge: Charge) -> Grant:
        return Grant(
            site=self.name,
            plan=request.plan,
            analyst=request.analyst,
            charge=charge,
            privacy=dict(self.privacy_facts),
            where=request.where,
            private=self.private,
        )

    @classmethod
    def _new_ledger(
        cls,
        path: Path | None,
        name: str,
        budget: Budget,
        notion: Notion,
        table: PrivateTable,
        version: str,
        composition: str,
    ) -> Ledger:
        if not isinstance(budget, Budget):
            raise InputError("Give a budget, as in privdl.Budget(epsilon=1.0).")
        return Ledger.create(
            path,
            name,
            budget,
            privacy=notion.settled(budget, table.size, table.people).facts,
            data=version,
            composition=notion.rule(composition),
            simulated=not cls.private,
        )


def _salt(secret: str) -> int:
    return int(secret[16:32], 16)


def _read(
    data: Any, schema: Schema, dialect: Dialect | None, notion: Notion, secret: str
) -> tuple[PrivateTable, Intake]:
    if isinstance(data, PrivateTable):
        table, intake = data, Intake(data.size, {}, Dialect())
    else:
        parsed, intake = read(data, schema, None, dialect, notion.person, secret)
        table = PrivateTable(schema, parsed.columns, _salt(secret))
    if (PERSON in table.columns) != (notion.person is not None):
        raise InputError("The table and the notion must agree on whether rows have a person.")
    if notion.person:
        most = getattr(notion, "max_rows", None)
        table = table.take(kept_rows(schema, table.columns, most, table.salt))
    return table, replace(intake, dropped=intake.rows - table.size)
