"""What a result cost, as every statistic and model records it."""

from collections.abc import Iterable, Sequence
from typing import Any

from privdl.core.budget import Charge, NoiseKind
from privdl.core.oracle import Grant, Oracle, Request
from privdl.core.schema import Strict
from privdl.errors import PrivdlError, warn
from privdl.queries.plan import Plan, at_each
from privdl.queries.sharing import SharedGuarantee, SharedPlan


class SiteGuarantee(Strict):
    site: str
    epsilon: float
    delta: float
    privacy: dict[str, Any]
    receipt: str  # The head of the site's ledger just afterwards, or empty if it was lost.
    schema_version: int = 0
    ledger: str = ""  # Its id, for a private site. Such a site has its own key for hold-outs.


class StudyShare(Strict):
    """The part of a study that a result took. The study's budget covers all of its results."""

    plan: str
    share: float
    epsilon: float
    delta: float


class Guarantee(Strict):
    """What a result cost. `epsilon` and `delta` protect a person who is at one site."""

    private: bool  # False if any site was exact or simulated.
    epsilon: float
    delta: float
    noise: NoiseKind
    plan: str
    sites: tuple[SiteGuarantee, ...]
    study: StudyShare | None = None
    scope: str = ""  # Which rows it protects, where those are not a site's.
    shared: SharedGuarantee | None = None

    @classmethod
    def of(cls, plan: Plan, requests: Sequence[Request] = ()) -> "Guarantee":
        grants = [grant for _, grant in plan.members]
        oracles = [site for site, _ in plan.members]
        receipts, study = at_each(oracles, lambda i: _receipt(oracles[i])), None
        study_charge = None
        if requests and (within := requests[0].within):
            whole = max((request.budget for request in requests), key=lambda each: each.epsilon)
            amounts = {"epsilon": float(whole.epsilon), "delta": float(whole.delta)}
            study = StudyShare(plan=within.study, share=within.share, **amounts)
            study_charge = Charge.of(grants[0].charge.noise, whole.epsilon, whole.delta)
        sites = tuple(
            SiteGuarantee(
                site=grant.site,
                epsilon=float(grant.charge.epsilon),
                delta=float(grant.charge.delta),
                privacy=grant.privacy,
                receipt=receipt,
                schema_version=site.schema_version,
                ledger=site.identity if grant.private else "",
            )
            for site, grant, receipt in zip(oracles, grants, receipts, strict=True)
        )
        return cls(
            private=all(grant.private for grant in grants),
            epsilon=max(site.epsilon for site in sites),
            delta=max(site.delta for site in sites),
            noise=grants[0].charge.noise,
            plan=grants[0].plan,
            sites=sites,
            shared=plan.guarantee(study_charge) if isinstance(plan, SharedPlan) else None,
            study=study,
        )

    def __str__(self) -> str:
        if not self.private:
            return "not private: exact or simulated sites"
        where = self.sites[0].site if len(self.sites) == 1 else f"each of {len(self.sites)} sites"
        local = all(site.privacy.get("notion") == "local" for site in self.sites)
        noise = "" if local else f"; {self.noise.title()} noise"
        titles = dict.fromkeys(str(site.privacy.get("title")) for site in self.sites)
        most = "at most " if any(site.epsilon != self.epsilon for site in self.sites) else ""
        whole = self.study or self
        if self.shared:
            noise += f", shared: {self.shared.text(whole.epsilon)}"
        part = f"a share of {self.study.share:g} of a study of " if self.study else ""
        return (
            f"{part}{most}epsilon {whole.epsilon:g}, delta {whole.delta:g} at {where} "
            f"({'; '.join(titles)}{noise}) {self.scope}"
        ).rstrip()

    def __repr__(self) -> str:
        return f"<Guarantee: {self}>"


def rows_per_person(sites: Iterable[Grant | SiteGuarantee]) -> int:
    """The most that any site uses.

    A person's rows are not independent draws. By Cauchy–Schwarz, the variance of a total over them
    is at most this many times that over independent rows.
    """
    return max(site.privacy.get("max_rows", 1) for site in sites)


def _receipt(site: Oracle) -> str:
    try:
        return site.receipt()
    except PrivdlError as error:  # The result is paid for, and is whole without it.
        warn(f"This result has no receipt from {site.name}: {error}")
        return ""
