"""One plan for a whole study, divided among its calls as the analyst goes."""

import html
from collections.abc import Sequence
from contextlib import suppress
from numbers import Real
from pathlib import Path
from typing import Any, Literal, Self

from privdl.core.budget import Amount, Budget, Charge, NoiseKind
from privdl.core.oracle import PlanStatus, Portion
from privdl.core.schema import Strict
from privdl.errors import InputError, PrivdlError, validating
from privdl.queries.attempt import Attempt
from privdl.queries.federation import Federation, Sites, federation
from privdl.queries.plan import MIN_SHARE, Epsilon, PlanRequest, at_each
from privdl.queries.sharing import Participants, SharedGuarantee, fallback_epsilon, guarantee_of
from privdl.queries.spending import Stopped
from privdl.remote.credentials import check_one_site
from privdl.sites import Site
from privdl.writing import replacing

_MANY_STEPS = 1000  # Enough that Gaussian noise is the quieter at any delta above 0.
_CALL_COLUMNS = ["plan", "time", "purpose", "share", "state", "shared"]


class _Member(Strict):
    name: str
    address: str | None
    identity: str
    budget: Budget


class _Terms(Strict):
    """A study's file. It holds no token and no balance: the sites' ledgers decide everything."""

    format: Literal["privdl-study"] = "privdl-study"
    version: Literal[1] = 1
    plan: str
    noise: NoiseKind
    shared: SharedGuarantee | None  # With the roster as it was on opening.
    analyst: str
    purpose: str
    sites: tuple[_Member, ...]


class Study(Federation):
    """One budget for many calls. Give it in place of the sites, with `share=` for `epsilon=`.

    The whole budget is charged on opening. With a delta, the calls divide a Gaussian plan's mu²,
    so a call with a hundredth of it gets ten times the noise, and not a hundred times. A study
    never expires and outlives a refresh. Leaving a `with` block refunds one that was neither used
    nor saved.

    Parameters
    ----------
    sites : Site or list of Site
        Where to open it.
    epsilon : float or list of float
        The whole study's epsilon at each site.
    delta : float, default 0
        Above 0, every call gets Gaussian noise, if all the sites' privacy definitions have it.
    shared : bool, default False
        Share the noise among the sites in every call.
    analyst, purpose : str
        Who asks and why, for the ledgers.
    resume : str, optional
        The id of a study that is open already, as `privdl site plans` lists it.

    Examples
    --------
    >>> import privdl
    >>> schema = privdl.Schema.of({"age": {"range": [0, 100]}})
    >>> site = privdl.Site({"age": [30, 50] * 500}, schema, privdl.Budget(1, 1e-6))
    >>> with privdl.Study(site, epsilon=1, delta=1e-6) as study:
    ...     rows = privdl.count(study, share=0.25)
    >>> study.left
    0.75
    """

    def __init__(
        self,
        sites: Sites,
        epsilon: Epsilon,
        delta: Amount = 0,
        *,
        shared: bool = False,
        analyst: str = "",
        purpose: str = "",
        resume: str | None = None,
    ) -> None:
        if isinstance(given := federation(sites), Study):
            raise InputError("A study cannot be opened within another. Give each call a share.")
        super().__init__(given.sites)
        request = given.request(
            epsilon,
            delta,
            None,
            steps=_MANY_STEPS if delta else 1,
            analyst=analyst,
            purpose=purpose or "study",
            plan=resume,
        ).but(study=True)
        attempt = Attempt(request, resume)
        with given.until_delivered() as delivery:
            delivery.enter_context(attempt)
            request = attempt.resumed(given.dry_run)
            sharing = guarantee_of(request) if shared else None  # Or refuses the sites.
            if given.dry_run:
                raise Stopped(request, shared)
            grant = attempt.reserve(request.quote(), None).members[0][1]
            self.sites, self.shared, self._kept = request.sites, shared, resume is not None
            self._terms = _Terms(
                plan=grant.plan,
                noise=grant.charge.noise,
                shared=sharing,
                analyst=request.requests[0].analyst,
                purpose=request.requests[0].purpose,
                sites=tuple(
                    _Member(name=s.name, address=s.address, identity=s.identity, budget=r.budget)
                    for s, r in zip(request.sites, request.requests, strict=True)
                ),
            )

    @classmethod
    def open(cls, path: str | Path, sites: Sites | None = None) -> Self:
        """The study that `save` wrote. Free. Give `sites` if they have moved, or need a token."""
        with validating(f"{path} is not a study's file"):
            terms = _Terms.model_validate_json(Path(path).read_text("utf-8-sig"))
        if sites is None:
            check_one_site(addresses := [str(each.address) for each in terms.sites])
            sites = [Site.open(address) for address in addresses]
        given = federation(sites)
        found = {site.identity: site for site in given}
        if odd := [each.name for each in terms.sites if each.identity not in found]:
            raise InputError(f"{path}: none of these sites has the ledger that {odd[0]} had.")
        if len(found) > len(terms.sites):
            raise InputError(f"{path}: the study was opened at only {len(terms.sites)} site(s).")
        study = cls.__new__(cls)
        study.sites = tuple(found[each.identity] for each in terms.sites)
        study._terms, study.shared, study._kept = terms, bool(terms.shared), True
        return study

    def save(self, path: str | Path) -> None:
        """Write a file that stands for this study, in `Study.open` and on the command line."""
        with replacing(path, self.id) as file:
            file.write(self.to_json())
        self._kept = True

    def to_json(self) -> str:
        """The text of the study's file."""
        if odd := [site.name for site in self.sites if site.address is None]:
            raise InputError(f"{odd[0]} is in memory, so no file can name it. Use Site.create.")
        return self._terms.model_dump_json(indent=1)

    @property
    def id(self) -> str:
        """The study's plan in the ledgers."""
        return self._terms.plan

    @property
    def left(self) -> float:
        """The share that every site has left."""
        statuses = at_each(self.sites, lambda i: self.sites[i].plans(self._terms.analyst, self.id))
        # An exact site keeps no ledger, and a study that was refunded has nothing left.
        return min(
            (each[0].left or 0.0) if each else float(not site.privacy_facts)
            for site, each in zip(self.sites, statuses, strict=True)
        )

    def calls(self) -> list[PlanStatus]:
        """The calls that hold a share at any site, oldest first."""
        listed = at_each(self.sites, lambda i: self.sites[i].plans(self._terms.analyst))
        calls = [call for each in listed for call in each if call.within == self.id]
        # An interrupted call may have taken a shared step at only some of the sites.
        found = {call.plan: call for call in sorted(calls, key=lambda call: bool(call.shared))}
        return sorted(found.values(), key=lambda call: call.time)

    def cancel(self) -> None:
        """Refund the study. Once a call has taken a share, there are no refunds."""
        if self.calls():
            raise InputError(f"Study {self.id} has been used, so it cannot be refunded.")
        request = PlanRequest.of(self, **self._amounts(), analyst=self._terms.analyst, plan=self.id)
        for site, own in zip(self.sites, request.but(study=True).requests, strict=True):
            if site.plans(own.analyst, self.id):
                site.cancel(site.quote(own))

    def request(
        self, epsilon: Epsilon | None, delta: Amount, share: float | None, **terms: Any
    ) -> PlanRequest:
        if epsilon is not None or delta or share is None:
            raise InputError(
                "A study has its own epsilon and delta. In their place, give the part of it to "
                "spend, as in share=0.1 (--share 0.1)."
            )
        if isinstance(share, bool) or not (isinstance(share, Real) and MIN_SHARE <= share <= 1):
            raise InputError(f"share must be a number from {MIN_SHARE:g} to 1, not {share!r}.")
        if terms["analyst"] not in ("", self._terms.analyst):
            raise InputError(f"This is {self._terms.analyst!r}'s study. Leave out analyst.")
        terms |= self._amounts() | {"analyst": self._terms.analyst}
        within = Portion(study=self.id, share=float(share))
        return PlanRequest.of(self, **terms).but(within=within, noise=self._terms.noise)

    def to_dict(self) -> dict[str, Any]:
        """The study's terms, its calls and what is left, ready for JSON."""
        terms, calls = self._terms, self.calls()
        return {
            "study": self.id,
            "purpose": terms.purpose,
            "epsilon": float(max(each.budget.epsilon for each in terms.sites)),
            "delta": float(terms.sites[0].budget.delta),
            "noise": terms.noise,
            "shared": sharing.model_dump() if (sharing := self._sharing(calls)) else None,
            "sites": [each.name for each in terms.sites],
            "left": self.left,
            "calls": [
                call.model_dump(include=set(_CALL_COLUMNS)) | {"shared": bool(call.shared)}
                for call in calls
            ],
        }

    def to_frame(self) -> Any:
        """A row for each call."""
        import pandas as pd

        return pd.DataFrame(self.to_dict()["calls"], columns=_CALL_COLUMNS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        if not self._kept:
            with suppress(PrivdlError):  # It was used, or a fault is already on its way.
                self.cancel()

    def __repr__(self) -> str:
        facts = self.to_dict()
        noise = f"{'shared ' * self.shared}{self._terms.noise.title()} noise"
        if sharing := facts["shared"]:
            count = sum(call["shared"] for call in facts["calls"])
            noise += "" if self.shared else f", shared in {count} call(s)"
            noise += f": {SharedGuarantee(**sharing).text(facts['epsilon'])}"
        return (
            "Study {study} ({purpose}): epsilon {epsilon:g}, delta {delta:g} at {n} site(s), with "
            "{text}. A share of {left:g} is left."
        ).format(**facts, n=len(self), text=noise)

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(repr(self))}</p>{self.to_frame().to_html(index=False)}"

    def _sharing(self, calls: Sequence[PlanStatus]) -> SharedGuarantee | None:
        """The weakest guarantee of the calls that shared noise, and of those that are bound to."""
        terms = self._terms
        charges = [Charge.of(terms.noise, s.budget.epsilon, s.budget.delta) for s in terms.sites]
        found = []
        if terms.shared:
            found.append(terms.shared)
            with suppress(InputError):  # They may share no roster now.
                found.append(Participants.of(self.sites).guarantee(charges))
        whole = max(charges, key=lambda charge: charge.epsilon)
        used = [(call.share or 0, call.shared) for call in calls if call.shared]
        # Epsilons add, so only the shared calls cost more. A Gaussian study is priced as a whole.
        epsilon = float(whole.epsilon)
        added = sum(share * (fallback_epsilon(whole, each.parts) - epsilon) for share, each in used)
        for _, each in used:
            fallback = epsilon + added if whole.pure else fallback_epsilon(whole, each.parts)
            assumed = each.model_dump(exclude={"parts"})
            found.append(SharedGuarantee(**assumed, fallback_epsilon=fallback))
        if not found:
            return None
        worst = max(found, key=lambda each: each.fallback_epsilon)
        return worst.model_copy(update={"colluders": min(each.colluders for each in found)})

    def _amounts(self) -> dict[str, Any]:
        budgets = [each.budget for each in self._terms.sites]
        return {"epsilon": [budget.epsilon for budget in budgets], "delta": budgets[0].delta}
