"""What a call would charge each site, and what that would leave."""

from dataclasses import asdict, dataclass
from fractions import Fraction
from typing import Any

from privdl.core.budget import Charge, exact
from privdl.core.notions import notion_of
from privdl.core.oracle import Grant, Oracle, Request
from privdl.core.privacy_filters import rounded_down
from privdl.errors import InputError
from privdl.queries.plan import PlanRequest
from privdl.remote import RemoteSite
from privdl.results import TableResult
from privdl.sites import Site


@dataclass(frozen=True)
class Preview:
    """One site's charge, and the largest plan that it could take afterwards.

    Attributes
    ----------
    site, noise : str
    epsilon, delta : float
        The charge.
    left_epsilon : float
        For a next plan with Laplace noise.
    left_gaussian_epsilon, left_delta : float
        For one with Gaussian noise.
    note : str
    """

    site: str
    noise: str
    epsilon: float
    delta: float
    left_epsilon: float
    left_gaussian_epsilon: float
    left_delta: float
    note: str = ""


class DryRun(TableResult, list[Preview]):
    """What `preview` returns: a list with a `Preview` for each site."""

    def records(self) -> list[dict[str, Any]]:
        """A line for each site."""
        return [asdict(each) for each in self]

    def to_dict(self) -> dict[str, Any]:
        """What `--dry-run --json` prints."""
        return {"dry_run": True, "sites": self.records()}

    def table(self) -> tuple[list[str], list[list[str]]]:
        """What is left is rounded down, so that it can be asked for."""
        lines = []
        for each in self:
            left = each.left_epsilon, each.left_gaussian_epsilon, each.left_delta
            shown = (rounded_down(exact(amount, "left")) for amount in left)
            lines.append([each.site, each.noise, f"{each.epsilon:g}", f"{each.delta:g}", *shown])
        charges = ["site", "noise", "epsilon", "delta"]
        return [*charges, "left, Laplace", "left, Gaussian", "left, delta"], lines

    @property
    def note(self) -> str:
        return "\n".join(f"{each.site}: {each.note}" for each in self if each.note)


def preview(order: PlanRequest) -> DryRun:
    """Each site's charge, or the refusal that the order would meet. Writes nothing.

    Parameters
    ----------
    order : PlanRequest
        From `Protocol.order(sites, epsilon, delta)`.

    Returns
    -------
    DryRun
        A list of `Preview`, with `to_frame` and `to_dict`.

    Examples
    --------
    >>> from privdl.planning import preview
    >>> import privdl
    >>> from privdl.protocols.registry import protocol_named
    >>> data = privdl.planted.box(5000)
    >>> site = privdl.Site(data.train, data.schema, privdl.Budget(3))
    >>> [each.left_epsilon for each in preview(protocol_named("box").order(site, epsilon=1))]
    [2.0]
    """
    return DryRun(map(_at, order.sites, order.requests, order.quote()))


def _at(site: Oracle, request: Request, grant: Grant) -> Preview:
    charge, note = grant.charge, ""
    paid = bool(site.plans(request.analyst, request.plan))
    if isinstance(site, Site):
        after = site.ledger.left_after(request.model_copy(update={"noise": charge.noise}))
        after = after or site.ledger.left()
        left = float(after.laplace_epsilon), float(after.gaussian_epsilon), float(after.delta)
    elif isinstance(site, RemoteSite):
        now, free = (status := site.status()).left, paid or request.within
        epsilon = max(0.0, now.epsilon - (0 if free else float(charge.epsilon)))
        delta = max(0.0, now.delta - (0 if free else float(charge.delta)))
        left = epsilon, epsilon if delta else 0.0, delta
        if not free and status.composition != "sum":
            note = "What is left is only an estimate at a served site with tight composition."
    else:
        raise InputError(f"{site.name} has no ledger, so there is no charge to show.")
    if paid:
        charge, note = Charge(charge.noise, Fraction(0)), "This plan is paid for."
    elif within := request.within:
        had = site.plans(request.analyst, within.study)[0].left or 0.0
        charge = Charge(charge.noise, Fraction(0))
        note = (
            f"The study has paid for this. A share of {within.share:g} would leave "
            f"{max(had - within.share, 0):.6g} of it."
        )
    noise = notion_of(grant.privacy).noise_name(charge.noise)
    return Preview(grant.site, noise, float(charge.epsilon), float(charge.delta), *left, note)
