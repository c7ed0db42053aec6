"""The messages between an analyst and a site: JSON, with no code and nothing taken on trust.

No message has a field for the analyst's name, their share or what a plan holds. The site takes
the first two from the token and the third from its ledger.
"""

import json
from typing import Annotated, Literal, TypeVar

from pydantic import Field, JsonValue, StrictFloat, ValidationError, field_validator
from pydantic_core import from_json

from privdl.core.budget import Budget, NoiseKind
from privdl.core.oracle import Name, PlanStatus, Portion, Request
from privdl.core.roster import MAX_MEMBERS, Membership, Nonce, Sharing
from privdl.core.schema import Strict
from privdl.core.work import Work
from privdl.errors import BudgetExceeded, InputError, LedgerError, PlanLost, PrivdlError, validating
from privdl.queries import Noise, Query, Scalar, Schema
from privdl.queries.status import Amounts
from privdl.queries.view import View

VERSION = 2
PREFIX = f"/v{VERSION}/"

Share = Annotated[StrictFloat, Field(gt=0, le=1)]
SignedReceipt = Annotated[str, Field(max_length=20_000)]
_M = TypeVar("_M", bound=Strict)


class Terms(Strict):
    """A plan, as the analyst wants it."""

    plan: Name
    budget: Amounts
    noise: NoiseKind
    purpose: Annotated[str, Field(max_length=2000)] = ""
    where: Scalar | None = None
    steps: Annotated[int, Field(ge=1, le=10**9)] = 1
    work: Work = Work()
    study: bool = False
    within: Portion | None = None
    schema_version: int | None = None
    signed: SignedReceipt = ""  # The latest that the analyst holds from this site.

    @classmethod
    def of(cls, request: Request) -> "Terms":
        same = {name: getattr(request, name) for name in cls.model_fields if name != "signed"}
        return cls.model_validate(same | {"budget": Amounts.of(request.budget)})

    def request(self, analyst: str, allowance: Budget | None) -> Request:
        known = {"budget": self.budget.budget(), "analyst": analyst, "allowance": allowance}
        return Request.model_validate({k: v for k, v in self if k != "signed"} | known)


class OnePlan(Strict):
    """The plan to cancel, or to finish."""

    plan: Name


class ListPlans(Strict):
    plan: Name | None = None  # By default, all of the holder's.


class Plans(Strict):
    plans: list[PlanStatus]


class Ask(Strict):
    """One step. Sent again, it gets the stored answer and costs nothing."""

    terms: Terms
    step: Name
    query: Query
    share: Share


class DrawRequest(Ask):
    """The first call of a step whose noise is shared. Sent again, it gets the same nonce."""

    sharing: Sharing


class Mask(Strict):
    """The second call of a shared step, with every participant's nonce in the roster's order."""

    terms: Terms
    step: Name
    nonces: Annotated[tuple[Nonce, ...], Field(max_length=MAX_MEMBERS)]


class Run(Strict):
    """A message for one of the site halves that are installed at the site."""

    terms: Terms
    step: Name
    half: Annotated[str, Field(max_length=100)]
    message: JsonValue
    share: Share
    view: View | None = None  # The columns that the half is to see; by default, all.

    @field_validator("message")
    @classmethod
    def _finite(cls, message: JsonValue) -> JsonValue:
        json.dumps(message, allow_nan=False)  # 1e999 is JSON, and reads as infinity.
        return message


class Description(Strict):
    """The public facts of a site."""

    site: str
    identity: str
    table: Schema
    schema_version: int = 0
    recoded: tuple[str, ...] | None = None
    privacy: dict[str, JsonValue]
    holder: str = ""  # Of the token that asked.


class Signed(Strict):
    """A reply with proof of how far the ledger has got. Shown later, it exposes a restore."""

    signed: SignedReceipt = ""


class Receipt(Signed):
    receipt: str


class AskReply(Signed):
    values: list[float]
    noises: tuple[Noise, ...]


class InRoster(Strict):
    membership: Membership | None


class Drawn(Strict):
    nonce: Nonce


class Masked(Signed):
    masked: str  # Base 64 of little-endian integers modulo 2^64.


class Replied(Signed):
    reply: JsonValue


Cause = Literal["input", "lost", "budget", "ledger", "token", "rate", "fault"]
ERRORS: dict[Cause, type[PrivdlError]] = {
    "input": InputError,
    "lost": PlanLost,
    "budget": BudgetExceeded,
    "ledger": LedgerError,
}


class Refusal(Strict):
    """The body of every reply whose status is not 200."""

    cause: Cause
    message: str


def encode(message: Strict) -> bytes:
    return message.model_dump_json().encode()


def decode(kind: type[_M], body: bytes, subject: str) -> _M:
    """Refuses NaN, lone surrogates, deep nesting and unknown keys, with an InputError."""
    with validating(subject):
        try:
            return kind.model_validate(from_json(body, allow_inf_nan=False))
        except ValidationError as error:
            if error.error_count() > 1000:  # Listing them would take far more than the body did.
                raise ValueError(f"{error.error_count():,} values are wrong.") from None
            raise
