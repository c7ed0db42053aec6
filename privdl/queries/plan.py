"""A protocol's view of its sites: one reserved plan, whose answers are summed over the sites."""

import math
import re
import secrets
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from privdl.core.answers import Answer, Noise, deviation
from privdl.core.budget import SLACK, Amount, Budget, Charge, NoiseKind
from privdl.core.expressions import All, Scalar
from privdl.core.kinds import KINDS
from privdl.core.oracle import Grant, Oracle, Request
from privdl.core.query import Query
from privdl.core.work import Work
from privdl.errors import BudgetExceeded, InputError, PlanLost, PrivdlError, validating, warn
from privdl.queries.meter import Meter, encoded
from privdl.queries.view import View

Epsilon = Amount | Sequence[Amount]  # One for every site, or one each.
Progress = Callable[[float], None]  # Told the fraction done, which never depends on a row count.

MIN_SHARE = 1e-9
# Each step leaves this part of itself unused, which covers the rounding of shares and scales.
_ROUNDING = 1e-12
_T = TypeVar("_T")


@dataclass(frozen=True)
class SiteHalf:
    """The part of a protocol that runs at each site: a named function, with JSON in and out.

    It sees only that site's oracle, through a plan that holds its share.
    """

    name: str
    function: Callable[["Plan", Any], Any]

    def run(
        self, site: Oracle, grant: Grant, step: str, message: Any, share: float, view: View | None
    ) -> Any:
        """Run this half beside the site's rows, on `share` of the plan."""
        if isinstance(site, RemoteOracle):
            return site.run(grant, step, self, message, share, view)
        return self.run_here(site, grant, step, message, share, view)

    def run_here(
        self, site: Oracle, grant: Grant, step: str, message: Any, share: float, view: View | None
    ) -> Any:
        plan = Plan([(site, grant)], share=share, prefix=f"{step}.")
        plan.schema = view.of(site.schema) if view else site.schema
        return self.function(plan, message)


class RemoteOracle(Oracle):
    """An oracle whose calls wait on a network, and so are best made side by side."""

    @abstractmethod
    def run(
        self,
        grant: Grant,
        step: str,
        half: SiteHalf,
        message: Any,
        share: float,
        view: View | None = None,
    ) -> Any:
        """Have the site run its own copy of `half`."""


@dataclass(frozen=True)
class PlanRequest:
    """What an analyst wants of some sites, before any is charged."""

    sites: tuple[Oracle, ...]
    requests: tuple[Request, ...]

    @classmethod
    def of(
        cls,
        sites: Oracle | Iterable[Oracle],
        epsilon: Epsilon,
        delta: Amount = 0,
        *,
        steps: int = 1,
        analyst: str = "",
        purpose: str = "",
        plan: str | None = None,
        where: Scalar | None = None,
        work: Work | None = None,
    ) -> "PlanRequest":
        """`steps` is about how many counts the plan is worth, which decides the quieter noise."""
        oracles = tuple(sites) if isinstance(sites, Iterable) else (sites,)
        if plan is not None and not re.fullmatch(r"[\w.-]{1,100}", str(plan)):
            raise InputError(f"{plan!r} is not a plan's id. `privdl site plans` lists yours.")
        each = [epsilon] * len(oracles) if isinstance(epsilon, str) else epsilon
        each = list(each) if isinstance(each, Iterable) else [each] * len(oracles)
        if len(each) != len(oracles):
            raise InputError(f"Give one epsilon, or one for each of the {len(oracles)} sites.")
        budgets = [Budget(amount, delta) for amount in each]
        noise = quieter_noise(min(budgets, key=lambda budget: budget.epsilon), steps)
        common: dict[str, Any] = {"noise": noise, "analyst": analyst, "purpose": purpose}
        common |= {"steps": max(1, steps), "work": work or Work()}
        if where is not None:
            for site in oracles:
                where.validate(site.schema)
            common["where"] = where
        with validating("request"):
            plan = plan or secrets.token_hex(8)
            requests = (
                Request(plan=plan, budget=budget, schema_version=site.schema_version, **common)
                for site, budget in zip(oracles, budgets, strict=True)
            )
            return cls(oracles, tuple(requests))

    def but(self, **changes: Any) -> "PlanRequest":
        """This request, with some of its terms changed at every site."""
        return PlanRequest(self.sites, tuple(r.model_copy(update=changes) for r in self.requests))

    def named(self, plan: str, order: Sequence[str]) -> "PlanRequest":
        """This request under the id `plan`, with the sites in the `order` of their identities."""
        places = {identity: place for place, identity in enumerate(order)}
        pairs = zip(self.sites, self.but(plan=plan).requests, strict=True)
        return PlanRequest(
            *zip(*sorted(pairs, key=lambda p: places.get(p[0].identity, math.inf)), strict=True)
        )

    def quote(self) -> list[Grant]:
        """What each site would charge, or the first refusal. Free."""
        grants = at_each(self.sites, lambda i: self.sites[i].quote(self.requests[i]))
        if len({grant.charge.norm for grant in grants}) == 1:
            return grants
        if KINDS[self.requests[0].noise].pure and self.requests[0].steps == 1:
            raise PlanLost("The sites hold this plan with different noise.")
        # One site can afford only Laplace noise, and all must clip in the same norm.
        return self._in_norm(1).quote()

    def reserve(self, progress: Progress | None = None, quoted: Sequence[Grant] = ()) -> "Plan":
        """Charge every site, or none. `quoted` saves asking for the quotes again."""
        order = self._in_norm((quoted or self.quote())[0].charge.norm) if self.sites[1:] else self
        held: dict[int, tuple[Oracle, Grant]] = {}

        def reserve_at(i: int) -> tuple[Oracle, Grant]:
            held[i] = order.sites[i], order.sites[i].reserve(order.requests[i])
            return held[i]

        try:
            return Plan(at_each(order.sites, reserve_at), progress=progress)
        except BaseException:
            _cancel(held.values())
            raise

    def _in_norm(self, norm: int) -> "PlanRequest":
        # Every site answers a plan of one Laplace step in L1.
        return self.but(noise="laplace", steps=1) if norm == 1 else self


@dataclass
class Plan:
    """A budget reserved at each of some sites, which a protocol divides into shares as it goes.

    Steps are numbered in order, so running the same protocol on the same plan again replays the
    stored answers for free. As a context manager, it refunds the sites that were never asked.
    """

    members: Sequence[tuple[Oracle, Grant]]
    share: float = 1.0  # Of the reservation; less than 1 inside a site half.
    prefix: str = ""
    progress: Progress | None = None
    meter: Meter = field(default_factory=Meter)
    _used: list[float] = field(init=False)
    _steps: int = field(init=False, default=0)

    def __post_init__(self) -> None:
        if len({grant.charge.norm for _, grant in self.members}) != 1:
            raise BudgetExceeded("A site's budget changed while the plan was reserved. Try again.")
        self.schema = self.members[0][0].schema
        self._used = [0.0] * len(self.members)

    def __len__(self) -> int:
        return len(self.members)

    def __enter__(self) -> "Plan":
        return self

    def __exit__(self, error: type[BaseException] | None, *details: object) -> None:
        if error is not None:
            _cancel(self.members)
        else:
            self.refund_unasked()

    def refund_unasked(self) -> None:
        _cancel(member for member, used in zip(self.members, self._used, strict=True) if not used)

    @property
    def norm(self) -> int:
        """1 if rows are clipped in L1 and noise goes as 1/share; 2 if in L2, and as 1/√share."""
        return self.members[0][1].charge.norm

    @property
    def left(self) -> float:
        """The share that every site still has."""
        return max(0.0, 1 - max(self._used))

    def sd(self, query: Query, share: float) -> float:
        """The standard deviation of the noise on each number of `ask(query, share)`. Free."""
        return deviation(self._noises(query, share))

    def ask(self, query: Query, share: float) -> Answer:
        """The query's total over all sites, for `share` of the plan at each."""
        answers = self.ask_each(query, share)
        noises = tuple(noise for answer in answers for noise in answer.noises)
        total: Any = sum(answer.values for answer in answers)
        return Answer(total, noises, answers[0].widths)

    def ask_each(
        self, query: Query, share: float, sites: Sequence[int] | None = None
    ) -> list[Answer]:
        """Each site's own answer. `sites` are positions; by default all are asked."""
        query = self._in_cohort(query)

        def ask(site: Oracle, grant: Grant, step: str, part: float) -> Answer:
            if part >= least_share(grant):
                return site.ask(grant, step, query, part)
            return skipped(query.widths(site.schema), [_noise(site, grant, query, part)])

        answers = self._round(sites, share, ask)
        self.meter.count(query.json, len(answers))
        for answer in answers:
            self.meter.count(encoded(answer.values.tolist()))
        return answers

    def run(
        self, half: SiteHalf, message: Any, share: float, sites: Sequence[int] | None = None
    ) -> list[Any]:
        """Send `message` to each site's half, which may spend `share`, and return the replies."""
        message = self.meter.carry(message, len(self if sites is None else sites))
        view = View.whole(self.schema)
        replies = self._round(
            sites, share, lambda s, g, step, part: half.run(s, g, step, message, part, view)
        )
        return [self.meter.carry(reply) for reply in replies]

    def _noises(self, query: Query, share: float) -> list[Noise]:
        """What each site would add by itself."""
        share = self._scaled(share)
        return [_noise(site, grant, query, share) for site, grant in self.members]

    def _in_cohort(self, query: Query) -> Query:
        if (where := self.members[0][1].where) is None:
            return query
        return replace(query, where=All((where, query.where)) if query.where else where)

    def _round(
        self,
        sites: Sequence[int] | None,
        share: float,
        call: Callable[[Oracle, Grant, str, float], _T],
    ) -> list[_T]:
        positions = range(len(self)) if sites is None else sites
        left = 1 - max(self._used[i] for i in positions)
        if share * (1 - SLACK) > left:
            raise BudgetExceeded(f"A share of {share:g} was asked, and {left:g} is left.")
        share = min(share, left)
        step, scaled = f"{self.prefix}{self._steps}", self._scaled(share)
        asked = [self.members[i] for i in positions]
        results = at_each([site for site, _ in asked], lambda i: call(*asked[i], step, scaled))
        self._steps += 1
        self.meter.rounds += 1
        for i in positions:
            self._used[i] += share
        if self.progress:
            self.progress(math.fsum(self._used) / len(self))
        return results

    def _scaled(self, share: float) -> float:
        if not MIN_SHARE <= share <= 1 + SLACK:
            raise InputError(f"A share must be from {MIN_SHARE:g} to 1, not {share:g}.")
        return min(float(share), 1.0) * self.share * (1 - _ROUNDING)


def least_share(grant: Grant) -> float:
    """Of a plan, for a step that its site will take: epsilon 1e-6, or mu² 1e-12."""
    charge = grant.charge
    if grant.privacy["notion"] == "none":
        return 0.0
    return float(KINDS[charge.noise].least_cost) / float(charge.total) * (1 - float(SLACK))


def skipped(widths: Sequence[int], noises: Sequence[Noise]) -> Answer:
    """Zeros in place of a step that is too small to take, so that a paid fit can go on.

    Its noise would be a million times what one row adds.
    """
    warn("This budget is so small that some steps would be only noise. They were taken as 0.")
    return Answer(np.zeros(sum(widths)), tuple(noises), tuple(widths))


def _noise(site: Oracle, grant: Grant, query: Query, share: float) -> Noise:
    if share >= (least := least_share(grant)):
        return site.noise(grant, query, share)
    return site.noise(grant, query, min(least, 1)).times((least / share) ** (1 / grant.charge.norm))


def at_each(sites: Sequence[Oracle], call: Callable[[int], _T]) -> list[_T]:
    """`call` for each site's position: side by side if the sites are far away."""
    if len(sites) == 1 or not any(isinstance(site, RemoteOracle) for site in sites):
        return [call(i) for i in range(len(sites))]
    with ThreadPoolExecutor(min(len(sites), 64)) as pool:
        return list(pool.map(call, range(len(sites))))


def _cancel(members: Iterable[tuple[Oracle, Grant]]) -> None:
    for site, grant in members:
        with suppress(PrivdlError):  # The first fault is the one to report.
            site.cancel(grant)


def quieter_noise(budget: Budget, steps: int) -> NoiseKind:
    """The noise with less variance when `steps` counts share `budget` equally."""
    if budget.delta == 0:
        return "laplace"
    gaussian = steps / Charge.of("gaussian", budget.epsilon, budget.delta).mu_squared
    return "gaussian" if gaussian < 2 * (steps / budget.epsilon) ** 2 else "laplace"
