"""What a site does for each call of a token's holder. It knows nothing of HTTP."""

import logging
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from typing import Any

from privdl.core.oracle import Grant, Request
from privdl.core.query import Query
from privdl.core.schema import Strict
from privdl.core.state import state_folder
from privdl.core.work import Work
from privdl.errors import BudgetExceeded, InputError, LedgerError, PlanLost, SiteStopped
from privdl.queries.status import Status
from privdl.remote import wire
from privdl.remote.halves import HalfRunners
from privdl.remote.limits import DAY_SECONDS, SMALL_QUERY, Limits, RateLimit
from privdl.remote.threads import Stopping, Turns
from privdl.remote.tokens import Holder
from privdl.sites import Site, refusals
from privdl.sites.budgets import status_of

log = logging.getLogger("privdl.remote")
_ENTRY_BYTES = 1000  # About what the ledger adds to a request and its answer.


class Service:
    def __init__(self, site: Site, limits: Limits, workers: HalfRunners | None = None) -> None:
        if not isinstance(site, Site) or not site.private or site.ledger.terms.simulated:
            raise InputError(
                "An exact or seeded oracle gives its rows away, so it cannot be served. Make a "
                "site with `privdl site init`."
            )
        if site.address is None:
            raise InputError(
                "A site in memory would start with a new budget at each restart, so it cannot be "
                "served. Store it with `privdl site init` or Site.create."
            )
        site.pad()
        _watch(site)
        self._site, self.limits = site, limits
        self.workers = workers or HalfRunners(limits)
        # A request takes these in this order, so no two can wait for each other.
        self.long_bodies, self._halves = Turns(limits.long_bodies), Turns(limits.halves)
        self._small, self._large = Turns(limits.small_queries), Turns(limits.large_queries)
        # For reading a request, and for calls that compute no sum. It is never held while another
        # is awaited, and long bodies cannot fill it.
        self.brief = Turns(limits.long_bodies + 1)
        self.stored: dict[str, RateLimit] = defaultdict(
            lambda: RateLimit(limits.daily_bytes / DAY_SECONDS, DAY_SECONDS)
        )

    def close(self) -> None:
        """Turn away the requests that wait, and end the processes that the site started."""
        for turns in (self.long_bodies, self._halves, self._small, self._large, self.brief):
            turns.close()
        self.workers.stop()
        self._site.close()

    def describe(self, holder: Holder, _: None) -> wire.Description:
        """The site's name, schema and notion of privacy."""
        (site := self._site).follow()
        return wire.Description(
            site=site.name,
            identity=site.identity,
            schema_version=site.schema_version,  # First: a change in between must not pass.
            table=site.schema,
            recoded=site.recoded,
            privacy=dict(site.privacy_facts),
            holder=holder.name,
        )

    def status(self, holder: Holder, _: None) -> Status:
        """What the site has spent, and what this holder has spent and has left."""
        return status_of(self._site.ledger, holder.name, holder.allowance)

    def signed(self, holder: Holder, reply: wire.Signed) -> wire.Signed:
        return reply.model_copy(update={"signed": self._site.signed_receipt(holder.name)})

    def receipt(self, holder: Holder, _: None) -> wire.Receipt:
        """The head of the ledger."""
        return wire.Receipt(receipt=self._site.receipt())

    def quote(self, holder: Holder, terms: wire.Terms) -> Grant:
        """What a plan holds if it is reserved, or else what reserving it would charge. Free."""
        return self._site.quote(self._request(holder, terms))

    def reserve(self, holder: Holder, terms: wire.Terms) -> Grant:
        """Charge a plan, once."""
        return self._site.reserve(self._request(holder, terms))

    def cancel(self, holder: Holder, cancel: wire.OnePlan) -> wire.Receipt:
        """Refund a plan that has taken no step."""
        self._site.ledger.cancel(cancel.plan, holder.name)
        return self.receipt(holder, None)

    def finish(self, holder: Holder, finish: wire.OnePlan) -> wire.Receipt:
        """Note that a plan's result is in hand, so that a refresh need not wait for it."""
        self._site.ledger.finish(finish.plan, holder.name)
        return self.receipt(holder, None)

    def plans(self, holder: Holder, which: wire.ListPlans) -> wire.Plans:
        """The holder's own plans, and whether each is open, finished or lost."""
        return wire.Plans(plans=self._site.plans(holder.name, which.plan))

    def ask(self, holder: Holder, ask: wire.Ask) -> wire.AskReply:
        """A noisy answer, for a share of a reserved plan."""
        with self._turn(holder, ask.query):
            answer = self._site.ask(self.quote(holder, ask.terms), ask.step, ask.query, ask.share)
        return wire.AskReply(values=answer.values.tolist(), noises=answer.noises)

    def membership(self, holder: Holder, _: None) -> wire.InRoster:
        """The roster with which the site shares noise, if any."""
        return wire.InRoster(membership=self._site.membership())

    def draw(self, holder: Holder, ask: wire.DrawRequest) -> wire.Drawn:
        """Spend as `ask` does, with a share of the noise, and keep the answer for `mask`."""
        with self._turn(holder, ask.query):
            grant = self.quote(holder, ask.terms)
            nonce = self._site.draw(grant, ask.step, ask.query, ask.share, ask.sharing)
        return wire.Drawn(nonce=nonce)

    def mask(self, holder: Holder, mask: wire.Mask) -> wire.Masked:
        """A drawn answer, under masks that cancel in the total of all participants."""
        grant = self.quote(holder, mask.terms)
        return wire.Masked(masked=self._site.mask(grant, mask.step, mask.nonces))

    def run(self, holder: Holder, run: wire.Run) -> wire.Replied:
        """The reply of an installed site half, which may spend a share of a reserved plan."""

        def answer(call: str, body: bytes) -> bytes:
            # A half can do nothing that its analyst could not do directly.
            return CALLS[call].answer(self, holder, body)

        with self._halves.turn(holder.name):
            return wire.Replied(reply=self.workers.run(run, answer))

    def _turn(self, holder: Holder, query: Query) -> AbstractContextManager[None]:
        """Refuses a query that is over the limits. Every sum is computed inside this."""
        with self.brief.turn(holder.name):
            self.limits.admit(work := Work.of(query, self._site.schema))
        return (self._small if work | SMALL_QUERY == SMALL_QUERY else self._large).turn(holder.name)

    def _request(self, holder: Holder, terms: wire.Terms) -> Request:
        self._site.check_receipt(terms.signed)
        try:
            self.limits.admit(terms.work)
        except InputError as error:
            refusals.note(self._site.ledger.storage, holder.name, terms.purpose, str(error))
            raise
        if terms.where is not None:
            terms.where.validate(self._site.schema)
        return terms.request(holder.name, holder.allowance)


def _watch(site: Site) -> None:
    """Take the ledger's head into memory, and tell the custodian what guards it from a restore."""
    try:
        started = site.ledger.guard.track()
    except LedgerError as error:
        return log.warning("%s", error)
    if started and started.kept:
        log.warning("This ledger had no record in %s, so one was started.", state_folder())
    elif started:
        log.warning(
            "No record of this ledger can be kept in %s, so a restore from a backup may go "
            "unnoticed after a restart. Set PRIVDL_STATE_DIR to a lasting folder outside the site.",
            state_folder(),
        )


@dataclass(frozen=True)
class Endpoint:
    method: Callable[[Service, Holder, Any], Strict]
    takes: type[Strict] | None
    gives: type[Strict]
    roles: tuple[str, ...] = ("analyst",)
    queued: bool = False  # Whether the method takes a turn of its own.

    def answer(self, service: Service, holder: Holder, body: bytes) -> bytes:
        with ExitStack() as brief:
            message = None
            if self.takes is not None:
                brief.enter_context(service.brief.turn(holder.name))
                message = wire.decode(self.takes, body, "request")
            if self.queued:
                brief.close()
            made = self.method(service, holder, message)
        reply = wire.encode(service.signed(holder, made) if isinstance(made, wire.Signed) else made)
        if self.takes is not None:  # The ledger may have kept both.
            service.stored[holder.name].count(len(body) + len(reply) + _ENTRY_BYTES)
        return reply


CALLS = {
    "status": Endpoint(Service.status, None, Status, ("analyst", "auditor")),
    "site": Endpoint(Service.describe, None, wire.Description),
    "receipt": Endpoint(Service.receipt, None, wire.Receipt),
    "quote": Endpoint(Service.quote, wire.Terms, Grant),
    "reserve": Endpoint(Service.reserve, wire.Terms, Grant),
    "cancel": Endpoint(Service.cancel, wire.OnePlan, wire.Receipt),
    "finish": Endpoint(Service.finish, wire.OnePlan, wire.Receipt),
    "plans": Endpoint(Service.plans, wire.ListPlans, wire.Plans),
    "ask": Endpoint(Service.ask, wire.Ask, wire.AskReply, queued=True),
    "membership": Endpoint(Service.membership, None, wire.InRoster),
    "draw": Endpoint(Service.draw, wire.DrawRequest, wire.Drawn, queued=True),
    "mask": Endpoint(Service.mask, wire.Mask, wire.Masked),
    "run": Endpoint(Service.run, wire.Run, wire.Replied, queued=True),
}


def refusal(error: BaseException) -> tuple[int, wire.Refusal]:
    """The HTTP status and all that the analyst is told. A fault's own text is for the custodian."""
    if isinstance(error, InputError):
        cause: wire.Cause = "lost" if isinstance(error, PlanLost) else "input"
        return 400, wire.Refusal(cause=cause, message=str(error)[:2000])
    if isinstance(error, BudgetExceeded):
        return 409, wire.Refusal(cause="budget", message=str(error))
    if isinstance(error, SiteStopped):
        log.error("%s", error)
        return 409, wire.Refusal(cause="ledger", message=str(error))
    if isinstance(error, Stopping):
        return 503, wire.Refusal(cause="fault", message="The site is stopping.")
    log.error("A request failed.", exc_info=error)
    return 500, wire.Refusal(
        cause="ledger" if isinstance(error, LedgerError) else "fault",
        message="The site has a fault. Its custodian will find the cause in the server's log.",
    )
