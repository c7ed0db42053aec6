"""A site for experiments: the real code path with seeded noise and a throw-away ledger."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from privdl.accounting.budget import Budget
from privdl.queries.schema import Schema
from privdl.sites.site import Site
from privdl_mechanisms import Mechanism


class SimulatedSite(Site):
    """Not private: whoever knows the seed can take the noise off. It cannot be stored."""

    private = False

    def __init__(self, data: Any, schema: Schema, budget: Budget, *, seed: Any, **terms: Any):
        super().__init__(data, schema, budget, **terms)
        self._rng = np.random.default_rng(seed)

    def _add_noise(self, mechanism: Mechanism, total: NDArray[np.int64]) -> NDArray[np.int64]:
        return mechanism.simulate(total, self._rng)
