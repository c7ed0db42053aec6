"""One try at a call: picking up its unfinished plan, and saying what is held if it fails."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Self

from privdl.core.oracle import Grant, PlanStatus
from privdl.core.schema import listing
from privdl.errors import (
    BudgetExceeded,
    InputError,
    LedgerError,
    PlanLost,
    PrivdlError,
    SiteUnavailable,
    Unfinished,
    warn,
)
from privdl.queries.journal import Call, Note, order_of, take_note
from privdl.queries.plan import Plan, PlanRequest, Progress, at_each

# What a site holds of a plan: its status, nothing, or the fault that kept the site from saying.
Holding = PlanStatus | None | PrivdlError
_MOST_NAMED = 6  # Sites, in a message.


class Attempt:
    """A context in which a call is noted as unfinished. Leaving it without a fault finishes it."""

    _dry_run = False
    divisible = False  # Whether some of the sites could finish the plan without the others.

    def __init__(
        self, request: PlanRequest, resume: str | None, name: str = "", arguments: str = ""
    ) -> None:
        self._request, self._resume = request, resume
        self._call = Call.of(request, name, arguments)
        self._before: list[Holding] = [None] * len(request.sites)
        self._grants: list[Grant] = []  # Set once any site may have charged.

    def __enter__(self) -> Self:
        self._take_note()
        return self

    def resumed(self, dry_run: bool) -> PlanRequest:
        """The request, under the id of the plan to pick up or else of a new one. Free."""
        self._dry_run = dry_run
        while self._note.earlier or self._resume:
            self._before = self._holdings()
            if faults := [each for each in self._before if isinstance(each, PrivdlError)]:
                raise faults[0]
            held = [each for each in self._before if isinstance(each, PlanStatus)]
            if self._resume and not held:
                raise InputError(
                    f"No site holds a plan {self._resume!r} of yours. `privdl site plans` lists "
                    "them. To start a new one, leave out --resume."
                )
            # A finished plan was finished by its id, from somewhere else.
            over = not self._resume and any(each.state == "finished" for each in held)
            if not over:
                self._refuse_if_lost(held)
            if over or self._note.outdated:
                self._note.close(False)
                self._take_note()
                continue
            if held and not dry_run:
                warn(f"Resuming plan {self._note.plan}: what it has paid for is not paid again.")
            return self._request
        self._before = [None] * len(self._before)
        return self._request

    def reserve(self, quoted: list[Grant], progress: Progress | None) -> Plan:
        """Charge every site, or none."""
        self._grants = quoted
        return self._request.reserve(progress, self._grants)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        keep = error is not None
        try:
            if error is not None and (self._grants or any(self._before)):
                holdings = self._holdings(refund=True) if self._grants else self._before
                lost = isinstance(error, PlanLost)
                ours = self._note.earlier or bool(self._grants)  # Not a mistaken `resume`.
                keep = ours and any(holdings) and (self._dry_run or not lost)
                if (ours or lost) and any(holdings) and isinstance(error, PrivdlError | OSError):
                    raise self._kind(error, holdings)(
                        f"{str(error).rstrip('.')}. {self._account(holdings, lost)}"
                    ) from None
                if ours and any(holdings):
                    error.add_note(self._account(holdings, lost))
            elif error is not None:
                keep = self._note.earlier
        finally:
            self._note.close(keep)
        if error is None:
            at_each(self._request.sites, self._finish)

    def _refuse_if_lost(self, held: Sequence[PlanStatus]) -> None:
        """Raise PlanLost, after refunding what can be, if a refresh or recovery closed the plan."""
        # Where every site has answered, the stored answers may be all that is needed. They are of
        # rows that have been replaced, though, so only the plan's id asks for them.
        outdated = self._note.outdated
        begun = not outdated and sum(each.steps > 0 for each in held) == len(self._before)
        lost = any(each.state == "lost" for each in held)
        if (begun and self._resume) or not (lost or (outdated and held)):
            return
        for site, each in zip(self._request.sites, self._before, strict=True):
            if isinstance(each, PlanStatus) and each.state == "open" and not self._dry_run:
                # This refunds a plan that has no step. A site reads only whose plan it is.
                site.cancel(Grant.model_construct(plan=each.plan, analyst=each.analyst))
        self._before = self._holdings()
        if not any(self._before) and not self._resume:
            return  # All of it was refunded, so nothing is lost.
        cause = ", as a site has changed its schema" if outdated else ""
        hint = f" If it had all its answers, --resume {self._note.plan} gives their result."
        raise PlanLost(f"Plan {self._note.plan} cannot go on{cause}.{hint if begun else ''}")

    def _take_note(self) -> None:
        order = order_of(self._resume) if self._resume else None
        self._note: Note = take_note(self._request.sites, self._call, self._resume)
        self._request = self._request.named(self._note.plan, order or self._note.order)

    def _finish(self, i: int) -> None:
        with suppress(PrivdlError):  # The result is delivered, and the site will stop waiting.
            self._request.sites[i].finish(self._grants[i])

    def _holdings(self, refund: bool = False) -> list[Holding]:
        def at(i: int) -> Holding:
            site, request = self._request.sites[i], self._request.requests[i]
            if refund:
                try:
                    site.cancel(self._grants[i])
                except SiteUnavailable as error:
                    return error
                except PrivdlError:
                    pass  # A ledger that cannot be written may still be read.
            try:
                return next(iter(site.plans(request.analyst, request.plan)), None)
            except PrivdlError as error:
                return error

        return at_each(self._request.sites, at)

    def _kind(self, error: Exception, holdings: Sequence[Holding]) -> type[PrivdlError]:
        """A refusal keeps its type only if this attempt has left no new charge."""
        if isinstance(error, SiteUnavailable | LedgerError):
            return type(error)
        charged = any(now and not then for now, then in zip(holdings, self._before, strict=True))
        refused = isinstance(error, InputError | BudgetExceeded)
        return type(error) if refused and not charged else Unfinished  # type: ignore[return-value]

    def _account(self, holdings: Sequence[Holding], lost: bool) -> str:
        """What each site holds, and the way on."""
        plan, sites = self._note.plan, self._request.sites
        groups: dict[str, list[str]] = {}
        for site, each in zip(sites, holdings, strict=True):
            groups.setdefault(_amount(each), []).append(site.name)
        amounts = "; ".join(
            f"{amount} at {listing(names, _MOST_NAMED)}" for amount, names in groups.items()
        )
        text = f"Plan {plan} has spent {amounts}."
        if lost:
            causes = [
                f" It was closed by a {each.lost_to} of {site.name}."
                for site, each in zip(sites, holdings, strict=True)
                if isinstance(each, PlanStatus) and each.lost_to
            ]
            return (
                f"{text}{''.join(causes[:3])} That cannot be refunded, and this call cannot finish "
                "on it. Repeating the call, without --resume, starts a new plan, and pays for that."
            )
        text += f" To finish it without paying again, repeat the call, or give --resume {plan}."
        gone = [s.name for s, h in zip(sites, holdings, strict=True) if isinstance(h, PrivdlError)]
        if 0 < len(gone) < len(sites):
            text += f" If {listing(gone, _MOST_NAMED)} is gone for good, leave it out: "
            text += (
                f"with --resume {plan}, the others give their part at no further cost."
                if self.divisible
                else "the others can start anew with what `privdl site status` shows is left."
            )
        return text


def _amount(holding: Holding) -> str:
    if not isinstance(holding, PlanStatus):
        return "nothing" if holding is None else "at most what was asked"
    if holding.within:
        return f"a share of {holding.share:g} of its study"
    return f"epsilon {holding.epsilon:g}, delta {holding.delta:g}"
