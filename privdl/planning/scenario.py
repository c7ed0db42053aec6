"""Some equal queries at some equal sites, priced by the code that a real site runs."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from privdl.core.budget import Budget, Charge
from privdl.core.member import shared_noise
from privdl.core.notions import Notion, notion_of
from privdl.core.privacy_filters import FILTERS, Spent
from privdl.core.schema import Strict
from privdl.planning.tails import log_miss
from privdl.queries import Column, Counts, Noise, Query, Schema, Sum
from privdl.queries.plan import quieter_noise
from privdl.queries.sharing import assumed_colluders

MAX_SITES = 10_000  # Except under local privacy, where each is one entity.
MAX_SIZE = 10**15


@dataclass(frozen=True)
class Priced:
    """`noise` is what one site would add alone, and `noises` are all those on the total."""

    notion: Notion
    charge: Charge
    noise: Noise
    noises: tuple[Noise, ...]


class Scenario(Strict):
    """What is given, whatever is sought. Its size is each site's rows, or the local entities."""

    privacy: Literal["example", "local", "distributional"]
    delta: float
    queries: Annotated[int, Field(ge=1, le=10**7)]
    sites: Annotated[int, Field(ge=1, le=MAX_SIZE)]
    confidence: Annotated[float, Field(gt=0, le=1 - 1e-9)]
    max_rows: int | None
    neighbours: str | None
    range: tuple[float, float] | None
    shared: bool
    colluders: int | None

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if not self.local and self.sites > MAX_SITES:
            raise ValueError(f"give at most {MAX_SITES:,} sites, or use local privacy")
        if self.privacy != "example" and (self.max_rows or self.neighbours):
            raise ValueError("max_rows and neighbours are for example-level privacy only")
        if self.local and self.delta:
            raise ValueError("local noise has no use for a delta, so leave it out")
        if self.shared and self.sites == 1:
            raise ValueError("say how many sites share the noise, with --sites")
        if self.shared and self.privacy != "example":
            raise ValueError("noise can be shared only under example-level privacy")
        if self.range and not -1e100 <= self.range[0] < self.range[1] <= 1e100:
            raise ValueError("give the range as its low end and then its high end, within ±1e100")
        return self

    @property
    def local(self) -> bool:
        return self.privacy == "local"

    @property
    def parts(self) -> int | None:
        """Into how many parts the noise is divided, if the sites share it."""
        colluders = assumed_colluders(self.sites, self.shared, self.colluders)
        return None if colluders is None else self.sites - colluders

    @property
    def tables(self) -> int:
        """How many tables answer. Locally private entities make up one."""
        return 1 if self.local else self.sites

    def priced(self, epsilon: float, size: int) -> Priced:
        """One query's noise, at an equal share of a plan that takes each site's whole budget."""
        budget = Budget(epsilon, self.delta)
        notion = self._notion().settled(budget, size, size)
        kind, entities = notion.terms(budget, quieter_noise(budget, self.queries), self.queries)
        held = FILTERS[notion.rule("sum")].admit(budget, Spent(), budget, kind)[0]
        charge = Charge(held.noise, held.epsilon, held.delta, held.mu_squared, entities)
        schema = Schema.of({"value": {"range": list(self.range or (0, 1))}})
        query: Query = Sum((Column("value"),)) if self.range else Counts()
        # A real plan leaves 1e-12 of each share unused, which can cost a query one entity.
        share = (1 - 1e-12 if entities else 1) / self.queries
        noise = notion.noise(schema, charge, query, share)
        each = shared_noise(noise, self.parts) if self.parts else (noise,)
        noises = tuple(replace(part, shape=part.shape * self.tables) for part in each)
        return Priced(notion, charge, noise, noises)

    def meets(self, tolerance: float, epsilon: float, size: int, adaptive: bool = False) -> bool:
        """Whether all the proportions are within `tolerance`, with chance `confidence`.

        An `adaptive` query may depend on earlier answers, so it gets rows that they did not use.
        """
        priced = self.priced(epsilon, size)
        rows = size * self.tables
        if adaptive and not priced.charge.entities:  # Else each query has its own already.
            rows //= self.queries
        miss = log_miss(tolerance, rows, priced.noises)
        return miss <= math.log((1 - self.confidence) / self.queries)

    def _notion(self) -> Notion:
        options = {"neighbours": self.neighbours, "max_rows": self.max_rows}
        facts = {name: value for name, value in options.items() if value is not None}
        if self.max_rows is not None:
            facts["person"] = "person"
        if self.local:
            facts["entity"] = "row"
        return notion_of({"notion": self.privacy, **facts})
