"""A site for experiments: the real code path with seeded noise and a throw-away ledger."""

from typing import Any

import numpy as np

from privdl.core.budget import Budget
from privdl.core.notions import Privacy
from privdl.core.schema import Schema
from privdl.ingest.sheets import Dialect
from privdl.sites.site import Site


class SimulatedSite(Site):
    """Not private: whoever knows the seed can take the noise off. It cannot be stored.

    Parameters
    ----------
    data, schema, budget, name, privacy, composition, dialect, one_row_each
        As for `Site`.
    seed : int or numpy.random.Generator

    Examples
    --------
    >>> from privdl import Budget
    >>> import privdl
    >>> schema = privdl.Schema.of({"age": {"range": [0, 100]}})
    >>> twins = [privdl.SimulatedSite({"age": [30]}, schema, Budget(1), seed=7) for _ in "ab"]
    >>> len({privdl.count(site, epsilon=0.01).value for site in twins})
    1
    """

    private = False

    def __init__(
        self,
        data: Any,
        schema: Schema,
        budget: Budget,
        *,
        seed: Any,
        name: str | None = None,
        privacy: Privacy = "example",
        composition: str = "sum",
        dialect: Dialect | None = None,
        one_row_each: bool = False,
    ) -> None:
        self._rng = np.random.default_rng(seed)
        self._order = self._rng.bytes(8).hex()
        super().__init__(
            data,
            schema,
            budget,
            name=name,
            privacy=privacy,
            composition=composition,
            dialect=dialect,
            one_row_each=one_row_each,
        )

    def _new_secret(self) -> str:
        return "0" * 64

    def _turns(self, plan: str) -> str:
        return self._order  # Plans have random ids, and a simulation must repeat.
