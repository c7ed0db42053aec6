"""One ledger's account: what a replay of its entries found."""

import math
from collections import Counter
from dataclasses import replace

from privdl import accounting
from privdl.audit.accounts import Account, Figure, Protection, Spend
from privdl.audit.chain import Findings, verified_entries
from privdl.audit.records import Records
from privdl.audit.replay import Replay
from privdl.audit.sharing import SharingAccount
from privdl.core.budget import Budget
from privdl.core.ledger.entries import Opened
from privdl.core.notions import Local, Notion, notion_of
from privdl.core.privacy_filters import FILTERS
from privdl.errors import InputError

_UNKNOWN = Protection("unknown", "Unknown: the ledger's terms cannot be read.", (), None)


def ledger_account(records: Records, delta: float | None) -> Account:
    """`delta` is for the figure of a fixed schedule alone; by default it is the ledger's."""
    findings = Findings()
    replay, terms = _replayed(records, findings)
    name = terms.site if terms else records.name
    notion = _notion(terms, findings) if terms else None
    protection = _protection(notion) if notion else _UNKNOWN
    spends = []
    for plan in replay.plans.values():
        own = plan.figure()
        if plan.overdrawn and plan.charge.epsilon:
            findings.add(
                "plans with too little noise",
                f"plan {plan.name} claims epsilon {float(plan.charge.epsilon):g}, but its steps "
                f"take more than it holds: their noise gives {own.epsilon:g}.",
            )
        who = name, plan.time, plan.analyst, plan.purpose
        noise = plan.source or (
            notion.noise_name(plan.charge.noise) if notion else plan.charge.noise
        )
        spends.append(Spend(*who, noise, plan.steps, *own, plan.name))
    # A ledger of which nothing can be read bounds nothing.
    figure = replay.figure() if terms or spends else Figure(math.inf, 0.0)
    account = Account(
        site=name,
        basis="guaranteed",
        figure=figure,
        protection=protection,
        spends=spends,
        findings=findings.at(name),
        receipt=records.head,
        history=replay.history,
        notes=[f"{name}: {note}" for note in replay.notes + records.notes],
        events=replay.events,
    )
    if terms is None:
        return account
    budget = Figure.of(replay.budget)
    account = replace(
        account,
        budget=budget,
        budgets=replay.budgets,
        composition=terms.composition,
        ledger=terms.ledger,
        sharing=SharingAccount.of(replay.sharing, terms.ledger, figure, replay.budget),
    )
    if not replay.sound or records.unrecovered:
        return account
    left = replay.filter.left(replay.budget, replay.spent)
    account = replace(account, left=Figure(float(left.laplace_epsilon), float(left.delta)))
    if protection.differential and spends and not any(p.source for p in replay.plans.values()):
        delta = min(figure.delta or budget.delta, 0.5) if delta is None else delta
        account = replace(account, if_fixed=Figure(_if_fixed(replay, delta), delta))
    return account


def _replayed(records: Records, findings: Findings) -> tuple[Replay, Opened | None]:
    # Without terms, the plans are still added up, against a budget that refuses nothing.
    lost = Opened(ledger="", site="", budget=Budget(1e12, 0.01), composition="sum", privacy={})
    replay, terms, first = Replay(lost, findings, sound=False), None, True
    for number, entry in verified_entries(records, findings):
        try:
            if not isinstance(entry, Opened):
                replay.take(number, entry)
            elif first and entry.composition in FILTERS:
                replay, terms = Replay(entry, findings), entry
            else:
                findings.add("terms", f"entry {number} sets terms that it may not.")
        except (ValueError, ArithmeticError, TypeError, LookupError, AttributeError):
            replay.sound = False
            findings.add("impossible entries", f"entry {number} holds impossible amounts.")
        first = False
    if records.unrecovered:
        replay.take(len(records.rows) + 1, records.unrecovered)
        replay.events.pop()
    if terms and (reason := replay.filter.stopped(replay.budget, replay.spent)) and replay.sound:
        findings.add("stops", reason[0].lower() + reason[1:])
    if terms is None:
        findings.add("terms", "the ledger does not begin with its terms, so its budget is unknown.")
    elif terms.simulated:
        findings.add("terms", "this is a simulation. Its noise is seeded, and protects nobody.")
    return replay, terms


def _notion(terms: Opened, findings: Findings) -> Notion | None:
    try:
        return notion_of(terms.privacy)
    except InputError as error:
        findings.add("terms", f"the terms name no known kind of {error}")
        return None


def _protection(notion: Notion) -> Protection:
    relation = {"add-remove": "add/remove", "replace-one": "replace-one"}.get(notion.neighbours)
    if isinstance(notion, Local) and notion.entity != "site":
        relation = "replace-one"  # Who the entities are is public.
    return Protection(
        notion.title,
        notion.protects,
        tuple(notion.assumptions),
        relation,
        differential=notion.notion != "distributional",
        unit="person" if notion.person else "row",
    )


def _if_fixed(replay: Replay, delta: float) -> float:
    """Each plan is one pure release or one Gaussian, however its steps divided it."""
    charges = [plan.charge for plan in replay.plans.values() if not plan.within]
    pure = Counter(float(charge.epsilon) for charge in charges if charge.pure)
    releases: list[accounting.Release] = [accounting.Pure(e, count=n) for e, n in pure.items()]
    if mu_squared := math.fsum(float(c.mu_squared) for c in charges if not c.pure):
        releases.append(accounting.Gaussian(1, math.sqrt(mu_squared)))
    return accounting.epsilon(releases, delta)
