"""What a ledger records, and the hash chain that binds the records in order.

Format 2 only adds kinds and optional fields, so the entries of format 1 are read as they were
hashed. Every entry is exported to auditors: none may hold anything computed from rows in the clear.
"""

import hashlib
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from fractions import Fraction
from typing import Annotated, Literal

from pydantic import ConfigDict, Field, JsonValue, TypeAdapter

from privdl.core.budget import Budget, Charge, NoiseKind
from privdl.core.oracle import PlanStatus
from privdl.core.privacy_filters import PrivacyFilter, Spent
from privdl.core.roster import Roster, SharedStep

VERSION = 2
SHORT = 12  # Digits of a short hash.
NOTHING = Fraction(0), Fraction(0)


def this_minute() -> str:
    """A finer time would show how long a sum took."""
    return datetime.now(UTC).replace(second=0).isoformat(timespec="seconds")


@dataclass(frozen=True, kw_only=True)
class _Dated:
    time: str = field(default_factory=this_minute)


@dataclass(frozen=True, kw_only=True)
class Opened(_Dated):
    """The first entry: the terms that hold for the ledger's life."""

    kind: Literal["opened"] = "opened"
    ledger: str  # A random id.
    site: str
    budget: Budget
    composition: str
    privacy: dict[str, JsonValue]  # The notion, the neighbouring relation and their public facts.
    simulated: bool = False


@dataclass(frozen=True, kw_only=True)
class Seals:
    """HMACs under the site's secret. Each covers the random id too, so no two are alike."""

    table: str  # Of the schema.
    rows: str


@dataclass(frozen=True, kw_only=True)
class Loaded(_Dated):
    """From here on the site answers from other rows."""

    kind: Literal["loaded"] = "loaded"
    data: str  # A random id: a hash of the rows would confirm a guess at them.
    seals: Seals | None = None  # None for rows in memory, and in format 1.


@dataclass(frozen=True, kw_only=True)
class Within:
    """A call's place in a study, which has paid for it."""

    study: str
    share: Fraction
    used: Fraction  # Of the study, after this entry.


@dataclass(frozen=True, kw_only=True)
class Reserved(_Dated):
    """A plan was admitted and charged in full."""

    kind: Literal["reserved"] = "reserved"
    plan: str
    analyst: str
    purpose: str
    wanted: Budget
    charge: Charge
    spent: Spent  # The privacy filter's state after this entry.
    own: tuple[Fraction, Fraction]  # The epsilons and deltas of this analyst's plans, added up.
    study: Literal[True] | None = None  # Set if calls divide it, in place of steps.
    within: Within | None = None
    schema_version: int | None = None  # Of the request, if that gave one.

    def status(self, steps: int = 0) -> PlanStatus:
        return PlanStatus(
            plan=self.plan,
            analyst=self.analyst,
            purpose=self.purpose,
            time=self.time,
            epsilon=float(self.charge.epsilon),
            delta=float(self.charge.delta),
            steps=steps,
            state="open",
            within=self.within.study if self.within else None,
            share=float(self.within.share) if self.within else None,
        )


@dataclass(frozen=True, kw_only=True)
class Cancelled(_Dated):
    """A plan was withdrawn before its first step."""

    kind: Literal["cancelled"] = "cancelled"
    plan: str
    analyst: str
    spent: Spent
    own: tuple[Fraction, Fraction]
    within: Within | None = None


@dataclass(frozen=True, kw_only=True)
class Released:
    """One step of a plan: noise of this scale, on sums of this sensitivity, in lattice units."""

    kind: Literal["released"] = "released"
    plan: str
    step: str
    query: str  # SHA-256 of the query's JSON.
    data: str
    noise: (
        NoiseKind | Literal["local"]
    )  # A local report costs sensitivity / scale, as Laplace does.
    scale: float
    sensitivity: int
    entities: tuple[int, int] | None = None  # The range that answered, if the plan divides them.
    used: int  # Of the plan, this step included, in parts of WHOLE.
    shared: SharedStep | None = None  # Set if other sites added part of the noise.
    time: str | None = None  # Only format 1 dated its steps.


@dataclass(frozen=True, kw_only=True)
class Answered:
    """A step's answer was stored. From here on it may have left, so it is never drawn again."""

    kind: Literal["answered"] = "answered"
    plan: str
    step: str
    digest: str  # Of the stored query and answer, with a salt that is never exported.


@dataclass(frozen=True, kw_only=True)
class Joined(_Dated):
    """From here on the site may share noise with this roster's members, or with none."""

    kind: Literal["joined"] = "joined"
    roster: Roster | None = None


@dataclass(frozen=True, kw_only=True)
class Declared(_Dated):
    """The custodian charged releases that were made with other tools."""

    kind: Literal["declared"] = "declared"
    purpose: str
    releases: list[JsonValue]  # As they were read, for an audit to price again.
    charge: Charge | None = None  # None if the privacy filter cannot price them.
    spent: Spent


@dataclass(frozen=True, kw_only=True)
class Raised(_Dated):
    """The custodian raised the budget."""

    kind: Literal["raised"] = "raised"
    budget: Budget


@dataclass(frozen=True, kw_only=True)
class Tracked(_Dated):
    """The record outside the folder was missing. It was started here, or could not be kept."""

    kind: Literal["tracked"] = "tracked"
    kept: bool


@dataclass(frozen=True, kw_only=True)
class Totals:
    """What a ledger's entries add up to."""

    budget: Budget
    spent: Spent = field(default_factory=Spent)
    own: dict[str, tuple[Fraction, Fraction]] = field(default_factory=dict)  # The latest is last.
    recoveries: int = 0
    # The most parts and the fewest colluders that any roster it ever joined allows for.
    sharing: tuple[int, int] | None = None

    def after(self, entry: "TotalsChange") -> "Totals":
        """With the ledger's next entry."""
        match entry:
            case Recovered():
                return entry.totals
            case Raised():
                return replace(self, budget=entry.budget)
            case Joined(roster=r):
                terms = (len(r.members) - r.colluders, r.colluders) if r else None
                return self.at_least(replace(self, sharing=terms))
            case Declared():
                return replace(self, spent=entry.spent)
        others = {name: own for name, own in self.own.items() if name != entry.analyst}
        return replace(self, spent=entry.spent, own=others | {entry.analyst: entry.own})

    def plus(self, rule: PrivacyFilter, entry: "Reserved | Declared | Recovered") -> "Totals":
        """With what an entry of another copy of the ledger charged there."""
        own = dict(self.own)

        def add(name: str, epsilon: Fraction, delta: Fraction) -> None:
            held = own.get(name, NOTHING)
            own[name] = held[0] + epsilon, held[1] + delta

        if isinstance(entry, Reserved):
            add(entry.analyst, entry.charge.epsilon, entry.charge.delta)
        elif isinstance(entry, Recovered):
            for name, (epsilon, delta) in entry.totals.own.items():
                old = entry.before.own.get(name, NOTHING)
                add(name, epsilon - old[0], delta - old[1])
        return replace(self, spent=rule.add(self.budget, self.spent, entry.charge), own=own)

    def at_least(self, other: "Totals") -> "Totals":
        own = dict(self.own)
        for name, (epsilon, delta) in other.own.items():
            held = own.get(name, NOTHING)
            own[name] = max(held[0], epsilon), max(held[1], delta)
        terms = [each for each in (self.sharing, other.sharing) if each]
        return Totals(
            budget=max(self.budget, other.budget, key=lambda each: (each.epsilon, each.delta)),
            spent=self.spent.at_least(other.spent),
            own=own,
            recoveries=max(self.recoveries, other.recoveries),
            sharing=(max(t[0] for t in terms), min(t[1] for t in terms)) if terms else None,
        )


@dataclass(frozen=True, kw_only=True)
class Recovered(_Dated):
    """This ledger lacked entries, and adopted their totals. Every earlier plan is closed."""

    kind: Literal["recovered"] = "recovered"
    before: Totals
    totals: Totals
    trails: tuple[tuple[str, ...], ...]  # The `Checkpoint.trail` of each state that it paid for.
    missing: tuple[PlanStatus, ...] = ()  # The latest of the plans that it lacked, where known.

    def pays(self, trail: tuple[str, ...]) -> bool:
        """Whether it paid for the latest charge on `trail`, and so for all before that."""
        return any(trail[-1] in paid for paid in self.trails)

    @property
    def charge(self) -> Charge:
        return self.spent.since(self.before.spent)

    @property
    def spent(self) -> Spent:
        return self.totals.spent

    @property
    def budget(self) -> Budget:
        return self.totals.budget


# A plan is divided in integers, so that its running total is exact and stays short.
WHOLE = 10**18

# The entries that hold the privacy filter's state, as `spent`.
Balance = Reserved | Cancelled | Declared | Recovered
TotalsChange = Balance | Raised | Joined
Entry = Annotated[
    Opened | Loaded | TotalsChange | Released | Answered | Tracked, Field(discriminator="kind")
]
ENTRY: TypeAdapter[Entry] = TypeAdapter(
    Entry, config=ConfigDict(extra="forbid", allow_inf_nan=False)
)


def link(previous: str, body: str) -> str:
    """An entry's hash, from the previous entry's ('' for the first) and its own JSON."""
    return hashlib.sha256(f"{previous}\n{body}".encode()).hexdigest()
