"""A site: private rows behind a ledger. Every answer is charged first, and noised once."""

import json
import secrets
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from privdl.accounting.budget import Budget, Charge
from privdl.errors import InputError, validating
from privdl.files.tables import Dialect
from privdl.ledger import Ledger
from privdl.queries.answers import Answer, Noise
from privdl.queries.oracle import Grant, Oracle, Request
from privdl.queries.query import Query
from privdl.queries.schema import Schema
from privdl.sites.folder import Folder, Settings, seal
from privdl.sites.notions import ExampleLevel
from privdl.sites.sums import lattice_total
from privdl.sites.table import Intake, PrivateTable, read
from privdl_mechanisms import Mechanism


class Site(Oracle):
    """One custodian's table behind a private oracle.

    `Site(data, schema, budget)` keeps its ledger in memory, until the process ends.
    `Site.create` and `Site.open` keep it on disk. `data` is a DataFrame, or the path of a CSV,
    Parquet or Excel file. Given a `Ledger` in place of a budget, the site spends from that.
    """

    private: ClassVar[bool] = True
    intake: Intake | None = None  # Set when this object has read the rows.
    _folder: Folder | None = None
    _rows: tuple[str, PrivateTable] | None = None

    def __init__(
        self,
        data: Any,
        schema: Schema,
        budget: Budget | Ledger,
        *,
        name: str | None = None,
        composition: str = "sum",
        dialect: Dialect | None = None,
    ) -> None:
        if name is None:
            name = Path(data).name.split(".")[0] if isinstance(data, str | PathLike) else "site"
        if not isinstance(data, PrivateTable):
            data, self.intake = _read(data, schema, dialect)
        version = secrets.token_hex(8)
        if not isinstance(budget, Ledger):
            budget = self._new_ledger(None, name, budget, version, composition)
        self._attach(schema, budget)
        self._rows = version, data

    @staticmethod
    def create(
        folder: str | Path,
        data: Any,
        schema: Schema,
        budget: Budget,
        *,
        name: str | None = None,
        composition: str = "sum",
        dialect: Dialect | None = None,
    ) -> "Site":
        """Store a new site, whole or not at all, in a folder that is absent or empty."""
        place = Folder(Path(folder).resolve())
        table, intake = _read(data, schema, dialect)
        with place.creating(Settings(table=schema, dialect=intake.dialect)) as draft:
            version = draft.write_rows(table)
            Site._new_ledger(draft.ledger, name or place.path.name, budget, version, composition)
        site = Site.open(place.path)
        site.intake = intake
        return site

    @staticmethod
    def open(folder: str | Path) -> "Site":
        """The site stored in `folder`."""
        site = Site.__new__(Site)
        site._folder = Folder(Path(folder).resolve())
        site._attach(site._folder.settings().table, Ledger.open(site._folder.ledger))
        return site

    def update(self, data: Any, dialect: Dialect | None = None) -> Intake:
        """Answer from `data` from now on. What was spent stays spent."""
        if self._folder is None:
            table, self.intake = _read(data, self.schema, dialect)
            self._rows = secrets.token_hex(8), table
            self.ledger.load(self._rows[0])
        else:
            # The first file's notation holds, unless the header shows that it is another's.
            frozen = self._folder.settings().dialect
            table, self.intake = _read(
                data, self.schema, dialect or replace(frozen, separator=None)
            )
            self._folder.delete_rows(self.ledger.load(self._folder.write_rows(table)))
        return self.intake

    def seal(self) -> str:
        """An HMAC of a stored site's rows, for the custodian's own records."""
        if self._folder is None:
            raise InputError("Only a stored site has a seal.")
        return seal(self._current()[1], self._folder.settings().secret)

    @property
    def identity(self) -> str:
        return self.ledger.terms.ledger

    def quote(self, request: Request) -> Grant:
        charge = self.ledger.quote(
            request.plan, request.analyst, request.budget, request.noise, request.allowance
        )
        return self._grant(request, charge)

    def reserve(self, request: Request) -> Grant:
        charge = self.ledger.reserve(
            request.plan,
            request.analyst,
            request.budget,
            request.noise,
            request.allowance,
            request.purpose,
        )
        return self._grant(request, charge)

    def cancel(self, grant: Grant) -> None:
        self.ledger.cancel(grant.plan, grant.analyst)

    def noise(self, grant: Grant, query: Query, share: float) -> Noise:
        return self.privacy.step(self.schema, grant.charge, query, share).noise

    def ask(self, grant: Grant, step: str, query: Query, share: float) -> Answer:
        # The grant only sizes the noise. The ledger charges what the mechanism itself costs.
        how = self.privacy.step(self.schema, grant.charge, query, share)
        version, table = self._current()

        def compute() -> str:
            total = table.total(lambda rows: lattice_total(query, rows, how.lattice))
            noisy = self._add_noise(how.mechanism, total.astype(np.int64))
            return json.dumps((noisy * how.lattice.unit).tolist())

        stored = self.ledger.release(
            grant.plan,
            step,
            grant.analyst,
            query=query.json,
            data=version,
            mechanism=how.mechanism,
            compute=compute,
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

    def _add_noise(self, mechanism: Mechanism, total: NDArray[np.int64]) -> NDArray[np.int64]:
        return mechanism.add_noise(total)

    def _attach(self, schema: Schema, ledger: Ledger) -> None:
        self.schema, self.ledger = schema, ledger
        self.name, self.budget = ledger.terms.site, ledger.terms.budget
        with validating(f"The terms of {self.name}"):
            self.privacy = ExampleLevel.model_validate(ledger.terms.privacy)

    def _current(self) -> tuple[str, PrivateTable]:
        if self._folder is not None:
            version = self.ledger.data()  # Another process may have updated the site.
            if self._rows is None or self._rows[0] != version:
                self._rows = version, self._folder.read_rows(version, self.schema)
        assert self._rows is not None
        return self._rows

    def _grant(self, request: Request, charge: Charge) -> Grant:
        return Grant(
            site=self.name,
            plan=request.plan,
            analyst=request.analyst,
            charge=charge,
            privacy=self.ledger.terms.privacy,
            where=request.where,
            private=self.private,
        )

    @classmethod
    def _new_ledger(
        cls, path: Path | None, name: str, budget: Budget, version: str, composition: str
    ) -> Ledger:
        if not isinstance(budget, Budget):
            raise InputError("Give a budget, as in privdl.Budget(epsilon=1.0).")
        return Ledger.create(
            path,
            name,
            budget,
            privacy=ExampleLevel().model_dump(),
            data=version,
            composition=composition,
            simulated=not cls.private,
        )


def _read(data: Any, schema: Schema, dialect: Dialect | None) -> tuple[PrivateTable, Intake]:
    parsed, intake = read(data, schema, dialect=dialect)
    return PrivateTable(schema, parsed.columns), intake
