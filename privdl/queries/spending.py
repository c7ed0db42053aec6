"""The one way to spend: every statistic, fit and evaluation is a `Job` given to `spend`."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import wraps
from inspect import signature
from typing import Generic, ParamSpec, TypeVar

from privdl.core.answers import Answer
from privdl.core.budget import Amount
from privdl.core.expressions import All, Between, Draw, Scalar
from privdl.core.query import Query
from privdl.core.schema import Schema
from privdl.core.work import Work
from privdl.errors import InputError
from privdl.queries.attempt import Attempt
from privdl.queries.feasibility import refuse_noise
from privdl.queries.federation import Federation, Sites, federation
from privdl.queries.guarantee import Guarantee
from privdl.queries.plan import Epsilon, Plan, PlanRequest, Progress
from privdl.queries.sharing import NEEDS_OWN_ANSWERS, Participants

_P = ParamSpec("_P")
_T = TypeVar("_T")


@dataclass(frozen=True)
class Spending:
    """What a call may spend at each site, and what the ledgers record of it."""

    epsilon: Epsilon | None = None
    delta: Amount = 0
    share: float | None = None  # Of a study, in place of epsilon and delta.
    shared: bool = False  # Whether the sites share the noise.
    analyst: str = ""
    purpose: str = ""
    resume: str | None = None


@dataclass(frozen=True)
class Job(Generic[_T]):
    """What a call does with its plan. `run` is deterministic, given the answers."""

    name: str  # The purpose, if none is given.
    key: str  # Every argument that `run` depends on: equal keys ask the same queries.
    run: Callable[[Plan], _T]
    steps: int = 1  # About how many counts it is worth, which decides the quieter noise.
    work: Work = field(default_factory=Work)  # At least that of its largest query.
    schema: Schema | None = None  # What the plan shows it; by default, all that the sites share.
    where: Scalar | None = None  # The cohort, which the plan adds to every query.
    holdout: float = 0.0  # The fraction of rows that the plan leaves alone.
    totals_only: bool = True  # False if it needs one site's own answers.
    query: Query | None = None  # Its only query, if it has just one.


@dataclass
class Stopped(Exception):
    """A dry run has reached the point at which `request` would be charged."""

    request: PlanRequest
    shared: bool = False


def delivering(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Keep a public function's call on its `sites` resumable until it has built its result."""
    parameters = signature(function)

    @wraps(function)
    def call(*positional: _P.args, **named: _P.kwargs) -> _T:
        given = parameters.bind(*positional, **named)
        sites = federation(given.arguments["sites"])
        with sites.until_delivered() as delivery:
            given.arguments["sites"] = sites.but(delivery=delivery)
            return function(*given.args, **given.kwargs)

    return call


def spend(
    sites: Sites, job: Job[_T], spending: Spending, progress: Progress | None = None
) -> tuple[_T, Guarantee]:
    """Check all that can be checked, charge every site or none, and run `job`.

    An InputError or BudgetExceeded means that this call charged nothing. After any other failure,
    repeating the call resumes its plan.
    """
    sites = federation(sites)
    spending = replace(spending, shared=spending.shared or sites.shared)
    request = request_for(sites, job, spending)
    attempt = Attempt(request, spending.resume, f"{job.name} {spending.shared}", job.key)
    attempt.divisible = job.query is not None and not spending.shared
    with sites.until_delivered() as delivery:
        delivery.enter_context(attempt)
        request = attempt.resumed(dry_run=sites.dry_run)
        quoted = request.quote()  # First, as a recovery both ends a study and leaves the roster.
        participants = Participants.of(request.sites) if spending.shared else None
        refuse_noise(request, quoted, job.query, participants)
        if sites.dry_run:
            raise Stopped(request, spending.shared)
        plan = attempt.reserve(quoted, progress)
        plan = participants.plan(plan) if participants else plan
        plan.schema = job.schema or sites.schema
        result = job.run(plan)
        plan.refund_unasked()
        return result, Guarantee.of(plan, request.requests)


def ask_once(sites: Sites, query: Query, name: str, spending: Spending) -> tuple[Answer, Guarantee]:
    """Spend a whole plan on one query."""
    sites = federation(sites)
    work = Work.of(query, sites.schema)
    job = Job(name, query.key, lambda plan: plan.ask(query, 1.0), work=work, query=query)
    return spend(sites, job, spending)


def request_for(sites: Federation, job: Job[_T], spending: Spending) -> PlanRequest:
    """What `spend` would ask of each site. Its `quote()` gives the charges, free."""
    if spending.shared and not job.totals_only:
        raise InputError(f"{job.name.removeprefix('train ')} {NEEDS_OWN_ANSWERS}")
    kept = Between(Draw(), job.holdout) if job.holdout else None
    where = All((kept, job.where)) if kept and job.where else kept or job.where
    # The plan adds the cohort, and one node that joins it, to every query.
    passes = job.work.passes + (len(where.walk()) + 1 if where else 0)
    return sites.request(
        spending.epsilon,
        spending.delta,
        spending.share,
        steps=job.steps,
        analyst=spending.analyst,
        purpose=spending.purpose or job.name,
        plan=spending.resume,
        where=where,
        work=replace(job.work, passes=passes),
    )
