"""What an order would charge each site, and what that would leave."""

from dataclasses import dataclass
from fractions import Fraction

from privdl.accounting.admission import RULES, Spent
from privdl.accounting.budget import Charge
from privdl.errors import InputError
from privdl.ledger import Ledger
from privdl.ledger.entries import ENTRY, Cancelled, Reserved
from privdl.queries.oracle import Grant, Oracle, Request
from privdl.queries.plan import Order
from privdl.remote import RemoteSite, wire
from privdl.sites import Site


@dataclass(frozen=True)
class Preview:
    """What is left is the largest next plan: with Laplace noise, or with Gaussian and the delta."""

    site: str
    noise: str
    epsilon: float
    delta: float
    left_epsilon: float
    left_gaussian_epsilon: float
    left_delta: float
    note: str = ""


def preview(order: Order) -> list[Preview]:
    """Each site's charge, or the refusal that the order would meet. Writes nothing."""
    return list(map(_at, order.sites, order.requests, order.quote()))


def _at(site: Oracle, request: Request, grant: Grant) -> Preview:
    charge, note = grant.charge, ""
    if isinstance(site, Site):
        rule, budget = RULES[site.ledger.terms.composition], site.budget
        spent, paid = _state(site.ledger, request.plan)
        if paid:
            charge, note = Charge(charge.noise, Fraction(0)), "This plan is paid for."
        else:
            spent = rule.admit(budget, spent, request.budget, charge.noise)[1]
        after = rule.left(budget, spent)
        left = float(after.laplace_epsilon), float(after.gaussian_epsilon), float(after.delta)
    elif isinstance(site, RemoteSite):
        now = site._call("status", None, wire.Status).left
        epsilon = max(0.0, now.epsilon - float(charge.epsilon))
        delta = max(0.0, now.delta - float(charge.delta))
        left = epsilon, epsilon if delta else 0.0, delta
        note = "What is left assumes a new plan, and that this served site adds epsilons."
    else:
        raise InputError(f"{site.name} has no ledger, so there is no charge to show.")
    noise = "local" if grant.privacy["notion"] == "local" else charge.noise
    return Preview(grant.site, noise, float(charge.epsilon), float(charge.delta), *left, note)


def _state(ledger: Ledger, plan: str) -> tuple[Spent, bool]:
    """The rule's state, and whether `plan` stands already."""
    spent = None
    for body, _ in reversed(ledger.records()):
        if spent is not None and plan not in body:
            continue
        if isinstance(entry := ENTRY.validate_json(body), Reserved | Cancelled):
            spent = spent or entry.spent
            if entry.plan == plan:
                return spent, isinstance(entry, Reserved)
    return spent or Spent(), False
