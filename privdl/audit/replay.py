"""A ledger's privacy filter run again, with each step priced again from its noise."""

import math
from dataclasses import dataclass, field, replace
from fractions import Fraction

from privdl.audit.accounts import USUAL_DELTA, Figure
from privdl.audit.chain import Findings
from privdl.audit.noise import RECORDED
from privdl.audit.sharing import fault, joining
from privdl.core.budget import Charge
from privdl.core.gaussian import largest_epsilon
from privdl.core.ledger.entries import (
    WHOLE,
    Balance,
    Cancelled,
    Declared,
    Entry,
    Joined,
    Loaded,
    Opened,
    Raised,
    Recovered,
    Released,
    Reserved,
    Tracked,
    Within,
)
from privdl.core.privacy_filters import FILTERS, Spent
from privdl.errors import BudgetExceeded
from privdl.sites.declaring import understated
from privdl.sites.sharing_status import SharingHistory

_ZERO = Fraction(0)
_CLOSE = 1e-9  # Another machine's library functions may differ in the last digits of a mu².


@dataclass(slots=True)
class ReplayedPlan:
    name: str
    time: str
    analyst: str
    purpose: str
    charge: Charge
    steps: int = 0
    used: int = 0  # In parts of WHOLE.
    cost: float = 0.0  # What the noise gives: an epsilon, or a mu².
    next_entity: int = 0
    overdrawn: bool = False
    closed: bool = False  # By a recovery.
    source: str = ""  # "declared" or "recovered", for a charge that has no steps in this ledger.
    unpriced: bool = False
    study: bool = False
    within: str = ""  # The study that has paid for this call.
    share: Fraction = Fraction(0)  # Of that study; for a study, what its calls hold.

    def figure(self) -> Figure:
        """The charge, or what the noise gives if that is more."""
        if self.unpriced:
            return Figure(math.inf, 0.0)
        epsilon, delta = float(self.charge.epsilon), float(self.charge.delta)
        if not self.overdrawn:
            return Figure(0.0, 0.0) if self.within else Figure(epsilon, delta)
        if self.charge.pure or self.cost == math.inf:
            return Figure(max(epsilon, self.cost), delta)
        delta = delta or USUAL_DELTA
        return Figure(max(epsilon, largest_epsilon(math.sqrt(self.cost), delta)), delta)


@dataclass
class Replay:
    """The state that the entries so far should have led to."""

    terms: Opened
    findings: Findings
    spent: Spent = field(default_factory=Spent)  # As worked out here.
    recorded: Spent = field(default_factory=Spent)  # The last balance that disagreed with that.
    # Each analyst's epsilon and delta.
    own: dict[str, tuple[Fraction, Fraction]] = field(default_factory=dict)
    plans: dict[str, ReplayedPlan] = field(default_factory=dict)
    history: list[tuple[str, float]] = field(default_factory=list)
    sound: bool = True  # Whether the filter's own guarantee applies.
    events: list[tuple[str, str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    data: str | None = None  # The digest of the rows that were last loaded.
    sharing: SharingHistory = field(default_factory=SharingHistory)

    def __post_init__(self) -> None:
        self.filter, self.budget = FILTERS[self.terms.composition], self.terms.budget
        self.budgets = [(self.terms.time, Figure.of(self.budget))]

    def take(self, number: int, entry: Entry) -> None:
        """Any entry but the first. An `Answered` bears only on the stored answers."""
        self.sharing.take(entry)
        match entry:
            case Joined():
                self.events.append((entry.time, "roster", joining(entry.roster)))
            case Released():
                if wrong := fault(entry, self.sharing.roster):
                    self._find("wrongly shared steps", f"entry {number} {wrong}.")
                self.release(number, entry)
            case Reserved(within=Within() as within):
                self.call(number, entry, within)
            case Reserved():
                self.reserve(number, entry)
            case Cancelled():
                self.cancel(number, entry)
            case Declared():
                self.declare(number, entry)
            case Recovered():
                self.recover(number, entry)
            case Raised():
                self.raise_budget(number, entry)
            case Loaded():
                if self.data not in (None, entry.data):
                    self.events.append((entry.time, "refresh", "The rows were refreshed."))
                self.data = entry.data
            case Tracked():
                self.track(entry)

    def reserve(self, number: int, entry: Reserved) -> None:
        charge = entry.charge
        try:
            due, self.spent = self.filter.admit(self.budget, self.spent, entry.wanted, charge.noise)
        except BudgetExceeded:
            self._find("plans over the budget", f"entry {number} goes over the budget.")
            due = Charge.of(charge.noise, entry.wanted.epsilon, entry.wanted.delta)
            epsilon, delta = self.spent.epsilon + due.epsilon, self.spent.delta + due.delta
            self.spent = replace(self.spent, epsilon=epsilon, delta=delta)
        if charge.entities:
            due = replace(due, entities=charge.entities)
        if not _agree(charge, due):
            self._find(
                "wrong charges",
                f"entry {number} records a charge other than the epsilon {float(due.epsilon):g}, "
                f"delta {float(due.delta):g} and noise that its request comes to.",
            )
            charge = due
        self._begin(number, entry, charge).study = bool(entry.study)
        self._settle(number, entry, charge.epsilon, charge.delta)

    def call(self, number: int, entry: Reserved, within: Within) -> None:
        """A call costs nothing more if its study has that share left, and it holds no more."""
        study, charge = self.plans.get(within.study), entry.charge
        plan = self._begin(number, entry, charge)
        if (
            study
            and study.study
            and not study.closed
            and charge.noise == study.charge.noise
            and 0 < within.share <= 1 - study.share
            and charge.total <= study.charge.total * within.share
            and (not charge.pure or charge.delta <= study.charge.delta * within.share)
        ):
            study.share += within.share
            plan.within, plan.share = within.study, within.share
            plan.purpose += f" (a share of {float(within.share):g} of study {within.study})"
        else:
            self._find("calls over a study", f"entry {number} takes more than its study has left.")
        self._settle(number, entry)

    def cancel(self, number: int, entry: Cancelled) -> None:
        plan = self.plans.get(entry.plan)
        if plan is None or plan.steps or plan.closed or (plan.study and plan.share):
            cause = "had already given answers" if plan else "was not reserved"
            cause = "a recovery had closed" if plan and plan.closed else cause
            return self._find("wrong refunds", f"entry {number} refunds a plan that {cause}.")
        del self.plans[entry.plan]
        if plan.within:
            self.plans[plan.within].share -= plan.share
            return self._settle(number, entry)
        self.spent = self.filter.cancel(self.spent, plan.charge)
        self._settle(number, entry, -plan.charge.epsilon, -plan.charge.delta)

    def release(self, number: int, entry: Released) -> None:
        noise, plan = RECORDED[entry.noise], self.plans.get(entry.plan)
        if not plan or plan.closed or plan.study or noise.charged_as != plan.charge.noise:
            plan = self._unpaid(number, entry)
        top, bottom = noise.cost(entry.scale, entry.sensitivity)
        cost, total = top / bottom if bottom else math.inf, plan.charge.total
        part = 2 * WHOLE
        if bottom and total:
            part = -(-top * total.denominator * WHOLE // (bottom * total.numerator))
        first, stop = entry.entities or (0, 0)
        if entry.entities and plan.next_entity <= first <= stop <= plan.charge.entities > 0:
            # Entities that no earlier step has asked, so each still pays for one step only.
            plan.next_entity, plan.cost = stop, max(plan.cost, cost)
            plan.used = max(plan.used, -(-stop * WHOLE // plan.charge.entities))
        else:
            plan.cost += cost
            plan.used += part + (WHOLE if plan.charge.entities else 0)
        plan.steps += 1
        if plan.overdrawn:
            return
        if plan.used > WHOLE or part > WHOLE:
            plan.overdrawn, self.sound = True, False
        elif plan.used != entry.used:
            self.findings.add(
                "steps that disagree with their noise",
                f"entry {number} records a share of its plan other than what the noise gives.",
            )

    def declare(self, number: int, entry: Declared) -> None:
        if understated(entry, self.terms.composition):
            self._find("wrong charges", f"entry {number} charges less than its releases cost.")
        self.spent = self.filter.add(self.budget, self.spent, entry.charge)
        self._outside(number, entry, entry.purpose, entry.charge)
        self._balance(number, entry)
        cost = self.plans[f"entry {number}"].figure() if entry.charge else "an unknown cost"
        text = f"The custodian declared releases made with other tools ({entry.purpose}): {cost}."
        self.events.append((entry.time, "declared", text))
        self.notes.append(
            f"the releases of entry {number} ({entry.purpose}) are declared: their noise is the "
            "custodian's word, and they are priced as if fixed in advance."
        )

    def recover(self, number: int, entry: Recovered) -> None:
        """The adopted totals cannot be recomputed, but they may only be higher."""
        before, self.spent = self.spent, self.spent.at_least(entry.spent)
        gap = Charge(
            "laplace", self.spent.epsilon - before.epsilon, self.spent.delta - before.delta
        )
        for plan in self.plans.values():
            plan.closed = True
        if gap.epsilon or gap.delta:
            self._outside(number, entry, "entries lost in a restore", gap)
        self.own = dict(entry.totals.own)
        self.raise_budget(number, entry)
        self._balance(number, entry)
        text = (
            "The ledger was recovered from a backup or copy. The entries that it lacked were "
            f"charged as {Figure.of(gap)}."
        )
        self.events.append((entry.time, "recovery", text))

    def raise_budget(self, number: int, entry: Raised | Recovered) -> None:
        old, new = self.budget, entry.budget
        if new == old:
            return
        if self.terms.composition != "sum" or new.epsilon < old.epsilon or new.delta < old.delta:
            return self._find("terms", f"entry {number} changes the budget as it may not.")
        self.budget = new
        self.budgets.append((entry.time, Figure.of(new)))
        self.events.append((entry.time, "budget", f"The budget was raised to {Figure.of(new)}."))

    def track(self, entry: Tracked) -> None:
        text = (
            "The record that exposes a restored ledger was started anew, as after a move or an "
            "upgrade. Only a receipt can expose an earlier restore."
            if entry.kept
            else "The record that exposes a restored ledger could not be kept from here on."
        )
        self.events.append((entry.time, "record", text))
        self.notes.append(f"on {entry.time[:10]}, {text[0].lower()}{text[1:]}")

    def figure(self) -> Figure:
        if self.spent.unpriced:
            return Figure(math.inf, 0.0)
        if self.sound:
            return Figure(*map(float, self.filter.guarantee(self.budget, self.spent)))
        found = Figure.added(plan.figure() for plan in self.plans.values())
        return Figure.worst([found, Figure.of(self.recorded)])

    def _begin(self, number: int, entry: Reserved, charge: Charge) -> ReplayedPlan:
        if earlier := self.plans.pop(entry.plan, None):
            self._find("repeated plans", f"entry {number} reserves plan {entry.plan} again.")
            self.plans[f"{entry.plan} before {number}"] = earlier
        plan = ReplayedPlan(entry.plan, entry.time, entry.analyst, entry.purpose, charge)
        return self.plans.setdefault(entry.plan, plan)

    def _outside(
        self, number: int, entry: Declared | Recovered, purpose: str, charge: Charge | None
    ) -> None:
        """Add a plan for a charge whose steps are not in this ledger."""
        name, priced = f"entry {number}", charge or Charge("laplace", _ZERO)
        plan = self.plans[name] = ReplayedPlan(name, entry.time, "", purpose, priced, closed=True)
        plan.source, plan.unpriced = entry.kind, not charge

    def _unpaid(self, number: int, entry: Released) -> ReplayedPlan:
        key = f"{entry.plan} unpaid {entry.noise}"
        if key not in self.plans:
            self._find("uncharged plans", f"entry {number} is a release that no plan pays for.")
            charge = Charge(RECORDED[entry.noise].charged_as, Fraction(0))
            self.plans[key] = ReplayedPlan(
                entry.plan, entry.time or "", "", "", charge, overdrawn=True
            )
        return self.plans[key]

    def _settle(
        self,
        number: int,
        entry: Reserved | Cancelled,
        epsilon: Fraction = _ZERO,
        delta: Fraction = _ZERO,
    ) -> None:
        """Add to the analyst's total, and check the entry's balances."""
        before = self.own.get(entry.analyst, (_ZERO, _ZERO))
        self.own[entry.analyst] = own = before[0] + epsilon, before[1] + delta
        self._balance(number, entry, own == entry.own)

    def _balance(self, number: int, entry: Balance, own_agrees: bool = True) -> None:
        if not (own_agrees and _agree(entry.spent, self.spent)):
            if self.sound:  # After one wrong balance, all that follow are wrong too.
                self._find(
                    "balances", f"entry {number} has a balance that the charges do not give."
                )
            if 0 <= entry.spent.delta <= 1 and 0 <= entry.spent.epsilon < 1e30:
                self.recorded = entry.spent
        total = self.filter.guarantee(self.budget, self.spent)[0]
        self.history.append((entry.time, float(total)))

    def _find(self, kind: str, text: str) -> None:
        self.sound = False
        self.findings.add(kind, text)


def _agree(recorded: Charge | Spent, due: Charge | Spent) -> bool:
    if recorded == due:
        return True
    close = abs(recorded.mu_squared - due.mu_squared) <= due.mu_squared * Fraction(_CLOSE)
    return close and replace(recorded, mu_squared=due.mu_squared) == due
