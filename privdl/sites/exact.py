"""The oracle without noise, on which the same protocols give their non-private results."""

import secrets
from typing import Any

from privdl.core.answers import Answer, Noise
from privdl.core.budget import Charge
from privdl.core.oracle import Grant, Oracle, Request
from privdl.core.query import Query
from privdl.core.schema import Schema
from privdl.core.sums import exact_total
from privdl.ingest.parsing import overridden


class ExactSite(Oracle):
    """Not private: true totals, and no ledger. The epsilon that it is asked with has no effect.

    Parameters
    ----------
    data : DataFrame or path
    schema : Schema
    name : str

    Examples
    --------
    >>> import privdl
    >>> site = privdl.ExactSite({"age": [30, 40]}, privdl.Schema.of({"age": {"range": [0, 100]}}))
    >>> privdl.count(site, epsilon=1).value
    2.0
    """

    def __init__(self, data: Any, schema: Schema, *, name: str = "exact") -> None:
        from privdl.ingest.intake import read_table

        self.name, self.schema, self.spellings = name, schema.public(), schema.spellings
        self._identity = secrets.token_hex(16)
        self._table = read_table(data, schema)

    @property
    def identity(self) -> str:
        return self._identity

    @property
    def recoded(self) -> tuple[str, ...] | None:
        return overridden(self.schema.spelled(self.spellings or {}))

    def quote(self, request: Request) -> Grant:
        return Grant(
            site=self.name,
            plan=request.plan,
            analyst=request.analyst,
            charge=Charge.of(request.noise, request.budget.epsilon, request.budget.delta),
            privacy={"notion": "none"},
            where=request.where,
            private=False,
        )

    def reserve(self, request: Request) -> Grant:
        return self.quote(request)

    def cancel(self, grant: Grant) -> None:
        pass

    def noise(self, grant: Grant, query: Query, share: float) -> Noise:
        return Noise(grant.charge.noise, 0.0)

    def ask(self, grant: Grant, step: str, query: Query, share: float) -> Answer:
        query.validate(self.schema)
        query = query.at(self.identity)
        total = self._table.total(lambda rows: exact_total(query, rows, grant.charge.norm))
        return Answer(total, (self.noise(grant, query, share),), tuple(query.widths(self.schema)))

    def receipt(self) -> str:
        return ""
