"""The one interface between a protocol and a site. Everything that crosses it is plain data."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from privdl.core.answers import Answer, Noise
from privdl.core.budget import Budget, Charge, NoiseKind
from privdl.core.columns import Spelling
from privdl.core.expressions import Scalar
from privdl.core.query import Query
from privdl.core.schema import Schema, Strict
from privdl.core.work import Work

# Of a plan or a step. The length is apart, as `\w{1,100}` takes 15 ms to compile.
Name = Annotated[str, Field(pattern=r"^[\w.-]+$", max_length=100)]


class Portion(Strict):
    """The share of a study that one call takes."""

    study: Name
    share: Annotated[float, Field(ge=1e-9, le=1)]


class Request(Strict):
    """A plan that an analyst asks one site to reserve."""

    plan: Name
    budget: Budget
    noise: NoiseKind
    analyst: Annotated[str, Field(max_length=200)] = ""
    purpose: Annotated[str, Field(max_length=2000)] = ""
    steps: Annotated[int, Field(ge=1, le=10**9)] = 1  # About how many counts the plan is worth.
    allowance: Budget | None = None  # The most that all of this analyst's plans may add up to.
    where: Scalar | None = None  # The rows that the plan's queries are to cover.
    work: Work = Work()  # Of its largest query, so that a server can refuse before it charges.
    study: bool = False  # Whether calls are to divide it, in place of steps.
    within: Portion | None = None  # For such a call. `budget` is then the study's.
    schema_version: int | None = None  # Of the schema that its queries were written for.

    @model_validator(mode="after")
    def _not_nested(self) -> Self:
        if self.study and self.within:
            raise ValueError("a study cannot be within another")
        return self


class Grant(Strict):
    """What a site charged, or would charge, for a plan, and the protection that this gives."""

    site: str
    plan: str
    analyst: str
    charge: Charge
    privacy: dict[str, Any]  # The notion and its public facts.
    where: Scalar | None = None
    private: bool  # False for the exact oracle and for simulations.


class SharedTerms(Strict):
    """The weakest terms on which some of a plan's steps shared their noise."""

    roster: str
    parts: int
    colluders: int


class PlanStatus(Strict):
    """A plan that a site has charged.

    An `open` plan can be resumed. A `lost` one was open when its site was refreshed or recovered.
    """

    plan: str
    analyst: str
    purpose: str
    time: str
    epsilon: float
    delta: float
    steps: int
    state: Literal["open", "finished", "lost"]
    lost_to: Literal["refresh", "recovery"] | None = None
    within: str | None = None  # For a call in a study: that study, and the share that it holds.
    share: float | None = None
    left: float | None = None  # For a study: the share that no call holds.
    shared: SharedTerms | None = None

    def lost(self, cause: Literal["refresh", "recovery"]) -> "PlanStatus":
        return self.model_copy(update={"state": "lost", "lost_to": cause})


class Oracle(ABC):
    """Answers statistical queries on rows that it never shows. Protocols see it in a `Plan`."""

    name: str
    schema: Schema
    schema_version = 0  # How often the custodian has changed the columns or their recodes.
    spellings: Mapping[str, Spelling] | None = None  # Known only in the process that has the rows.

    privacy_facts: Mapping[str, Any] = MappingProxyType({})  # As a grant's `privacy`.

    @property
    def recoded(self) -> tuple[str, ...] | None:
        """None with no recode or date format, or else the columns where one changes valid cells."""
        return None

    @property
    def address(self) -> str | None:
        """The folder or URL that `Site.open` takes, or None for a site in memory."""
        return None

    @property
    def public_size(self) -> int | None:
        """The number of rows or entities, under a notion that makes it public."""
        return self.privacy_facts.get("entities") or self.privacy_facts.get("rows")

    @property
    @abstractmethod
    def identity(self) -> str:
        """The same for two handles on one ledger."""

    @abstractmethod
    def quote(self, request: Request) -> Grant:
        """What `reserve` would grant now, or its refusal. Free."""

    @abstractmethod
    def reserve(self, request: Request) -> Grant:
        """Charge the whole plan. Asking again for the same plan is free."""

    @abstractmethod
    def cancel(self, grant: Grant) -> None:
        """Refund the plan, unless it has taken a step."""

    def finish(self, grant: Grant) -> None:  # noqa: B027 - only a ledger has plans to keep
        """Say that the plan's result is in hand, so that a refresh need not wait for it. Free."""

    def plans(self, analyst: str, plan: str | None = None) -> list[PlanStatus]:
        """The plans that `analyst` holds, oldest first, or only `plan`. Free.

        A served site takes the analyst from the token.
        """
        return []

    @abstractmethod
    def noise(self, grant: Grant, query: Query, share: float) -> Noise:
        """The noise that `ask` would add, from public facts alone. Free."""

    @abstractmethod
    def ask(self, grant: Grant, step: str, query: Query, share: float) -> Answer:
        """Spend `share` of the plan on `query`. Repeating a step gives the same answer, free."""

    @abstractmethod
    def receipt(self) -> str:
        """The head of the site's ledger."""

    def __deepcopy__(self, memo: Any) -> "Oracle":
        return self  # A copy must spend from the same ledger.
