"""What a site protects, and the noise that follows for a query from public facts alone."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from privdl.accounting.budget import Charge
from privdl.errors import InputError
from privdl.queries.answers import Noise
from privdl.queries.query import Lattice, Query
from privdl.queries.schema import Schema, Strict
from privdl_mechanisms import DiscreteGaussian, DiscreteLaplace, Mechanism


@dataclass(frozen=True)
class Step:
    """How one query is answered: sums on `lattice`, then `mechanism`."""

    lattice: Lattice
    mechanism: Mechanism

    @property
    def noise(self) -> Noise:
        unit = self.lattice.unit
        return Noise(self.mechanism.kind, self.mechanism.scale * unit, unit)


class ExampleLevel(Strict):
    """Neighbouring tables differ by adding or removing one row, so the row count is private."""

    notion: Literal["example"] = "example"
    neighbours: Literal["add-remove"] = "add-remove"

    def step(self, schema: Schema, charge: Charge, query: Query, share: float) -> Step:
        if not 0 < share <= 1:
            raise InputError(f"A share must be above 0 and at most 1, not {share}.")
        query.validate(schema)
        laplace = charge.noise == "laplace"
        lattice = query.lattice(schema, 1 if laplace else 2)
        kind = DiscreteLaplace if laplace else DiscreteGaussian
        try:
            return Step(lattice, kind.costing(charge.total * Fraction(share), lattice.bound))
        except ValueError:
            raise InputError("So small a budget buys only noise. Ask with more epsilon.") from None
