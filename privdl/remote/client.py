"""The oracle of a site that runs in another process."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from privdl.core.member import shared_noise
from privdl.core.notions import notion_of
from privdl.core.oracle import Grant, PlanStatus, Request
from privdl.core.roster import Membership, Sharing
from privdl.core.schema import Strict
from privdl.core.sharing import SharingOracle
from privdl.errors import InputError, SiteUnavailable, require, validating
from privdl.queries import Answer, Noise, Query, SiteHalf
from privdl.queries.plan import RemoteOracle
from privdl.queries.status import Status
from privdl.queries.view import View
from privdl.remote import wire
from privdl.remote.credentials import address, credential
from privdl.remote.receipts import LatestReceipt

Transport = Callable[[str, bytes | None], bytes]  # From a call's name and body to its reply.
_M = TypeVar("_M", bound=Strict)


class RemoteGrant(Grant):
    """A grant with the terms that it answers, by which the site finds it in its ledger."""

    terms: wire.Terms


class RemoteSite(RemoteOracle, SharingOracle):
    """Made by `connect`. It holds no row and no balance: the site decides everything."""

    def __init__(self, url: str, transport: Transport, *, keeps_receipts: bool = True) -> None:
        self.url, self._transport = url, transport
        self.name = url
        description = self._call("site", None, wire.Description)
        self.name, self.schema = description.site, description.table
        self.schema_version, self._recoded = description.schema_version, description.recoded
        self._identity, self.privacy_facts = description.identity, description.privacy
        self.privacy = notion_of(description.privacy)
        self.holder = description.holder
        self._latest = LatestReceipt(description.identity if keeps_receipts else None)

    @property
    def recoded(self) -> tuple[str, ...] | None:
        return self._recoded

    @property
    def address(self) -> str:
        return self.url

    @property
    def identity(self) -> str:
        return self._identity

    def quote(self, request: Request) -> Grant:
        return self._grant("quote", request)

    def reserve(self, request: Request) -> Grant:
        return self._grant("reserve", request)

    def cancel(self, grant: Grant) -> None:
        self._call("cancel", wire.OnePlan(plan=grant.plan), wire.Receipt)

    def finish(self, grant: Grant) -> None:
        self._call("finish", wire.OnePlan(plan=grant.plan), wire.Receipt)

    def plans(self, analyst: str = "", plan: str | None = None) -> list[PlanStatus]:
        with validating("plan"):
            which = wire.ListPlans(plan=plan)
        return self._call("plans", which, wire.Plans).plans

    def noise(self, grant: Grant, query: Query, share: float) -> Noise:
        return self.privacy.noise(self.schema, grant.charge, query, share)

    def ask(self, grant: Grant, step: str, query: Query, share: float) -> Answer:
        query.validate(self.schema)
        with validating("query"):
            ask = wire.Ask(terms=self._terms(grant), step=step, query=query, share=share)
        answer = self._call("ask", ask, wire.AskReply)
        widths = tuple(query.widths(self.schema))
        if len(answer.values) != sum(widths):
            raise SiteUnavailable(f"{self.name} sent an answer that does not fit the query.")
        return Answer(np.array(answer.values), answer.noises, widths)

    def membership(self) -> Membership | None:
        return self._call("membership", None, wire.InRoster).membership

    def shared_noise(self, full: Noise, parts: int) -> tuple[Noise, ...]:
        return shared_noise(full, parts)

    def draw(self, grant: Grant, step: str, query: Query, share: float, sharing: Sharing) -> str:
        with validating("query"):
            terms = self._terms(grant)
            draw = wire.DrawRequest(
                terms=terms, step=step, query=query, share=share, sharing=sharing
            )
        return self._call("draw", draw, wire.Drawn).nonce

    def mask(self, grant: Grant, step: str, nonces: Sequence[str]) -> str:
        with validating("nonces"):
            mask = wire.Mask(terms=self._terms(grant), step=step, nonces=tuple(nonces))
        return self._call("mask", mask, wire.Masked).masked

    def run(
        self,
        grant: Grant,
        step: str,
        half: SiteHalf,
        message: Any,
        share: float,
        view: View | None = None,
    ) -> Any:
        with validating(half.name):
            terms = self._terms(grant)
            run = wire.Run(
                terms=terms, step=step, half=half.name, message=message, share=share, view=view
            )
        return self._call("run", run, wire.Replied).reply

    def receipt(self) -> str:
        return self._call("receipt", None, wire.Receipt).receipt

    def status(self) -> Status:
        return self._call("status", None, Status)

    def __repr__(self) -> str:
        return f"<RemoteSite {self.name} at {self.url}>"

    def __copy__(self) -> "RemoteSite":
        return self

    def __reduce__(self) -> Any:
        return connect, (self.url,)  # A pickle never holds a token.

    def _grant(self, call: str, request: Request) -> Grant:
        terms = wire.Terms.of(request)
        return RemoteGrant(**dict(self._call(call, self._showing(terms), Grant)), terms=terms)

    def _terms(self, grant: Grant) -> wire.Terms:
        if not isinstance(grant, RemoteGrant):
            raise InputError("This grant is not from a remote site. Reserve the plan there.")
        return self._showing(grant.terms)

    def _showing(self, terms: wire.Terms) -> wire.Terms:
        return terms.model_copy(update={"signed": self._latest.read()})

    def _call(self, call: str, message: Strict | None, kind: type[_M]) -> _M:
        with validating("request"):
            body = None if message is None else wire.encode(message)
        try:
            reply = _read(kind, self._transport(call, body), self.url)
        except SiteUnavailable as error:
            if self.name == self.url:
                raise
            raise SiteUnavailable(f"Site {self.name} at {error}") from None
        if isinstance(reply, wire.Signed):
            self._latest.keep(reply.signed)
        return reply


def connect(url: str, token: str | None = None) -> RemoteSite:
    """Open a served site.

    Parameters
    ----------
    url : str
        Its address. Off this machine it must start with https://.
    token : str, optional
        By default, the one in the credentials file, or else PRIVDL_TOKEN.

    Returns
    -------
    RemoteSite
        It serves wherever a `Site` does.

    Examples
    --------
    >>> from privdl.remote import connect
    >>> import privdl
    >>> from privdl.remote.server import Server
    >>> from privdl.remote.tokens import Tokens
    >>> schema = privdl.Schema.of({"age": {"range": [0, 100]}})
    >>> site = privdl.Site.create("north", {"age": [30]}, schema, privdl.Budget(2))
    >>> with Server.of("north") as server:
    ...     connect(server.url, Tokens("north").issue("ann")).name
    'north'
    """
    return RemoteSite(address(url), _transport(url, token))


def status(url: str, token: str | None = None) -> Status:
    """What the site at `url` has spent and has left. An auditor's token can fetch only this.

    Parameters
    ----------
    url, token : str
        As for `connect`.

    Returns
    -------
    Status

    Examples
    --------
    >>> from privdl.remote import status
    >>> import privdl
    >>> from privdl.remote.server import Server
    >>> from privdl.remote.tokens import Tokens
    >>> schema = privdl.Schema.of({"age": {"range": [0, 100]}})
    >>> site = privdl.Site.create("north", {"age": [30]}, schema, privdl.Budget(2))
    >>> with Server.of("north") as server:
    ...     status(server.url, Tokens("north").issue("ann")).left.epsilon
    2.0
    """
    return _read(Status, _transport(url, token)("status", None), url)


def _transport(url: str, token: str | None) -> Transport:
    require("serve", "httpx")
    from privdl.remote.transport import HttpTransport

    return HttpTransport(address(url), credential(address(url), token))


def _read(kind: type[_M], reply: bytes, url: str) -> _M:
    try:
        return wire.decode(kind, reply, f"{url} sent a reply that this privdl cannot read")
    except InputError as error:
        raise SiteUnavailable(f"{error}.") from None
