"""Whether a budget admits one more plan. Every filter here holds against an adaptive analyst.

The proofs take plans one after another. A filter that is valid so stays valid when the plans' steps
are interleaved (Haney and others, 2023, "Concurrent composition for interactive differential
privacy with adaptive privacy-loss parameters").
"""

import math
from abc import ABC, abstractmethod
from dataclasses import astuple, dataclass, replace
from decimal import ROUND_DOWN, Context
from fractions import Fraction

from privdl.core.budget import (
    MIN_EPSILON,
    SLACK,
    Budget,
    Charge,
    NoiseKind,
    largest_mu_squared,
    trimmed,
)
from privdl.core.gaussian import largest_epsilon, pure_epsilon, pure_mu
from privdl.core.kinds import KINDS
from privdl.errors import BudgetExceeded, InputError


@dataclass(frozen=True)
class Spent:
    """All that a filter needs to know of the plans admitted so far. Its size is constant."""

    epsilon: Fraction = Fraction(0)
    delta: Fraction = Fraction(0)
    # For the tight filter:
    first_epsilon: Fraction = Fraction(0)  # Of the first plan, if that was a Laplace plan.
    mu_squared: Fraction = Fraction(0)  # Of every other plan.
    several: bool = False  # Whether a second plan was ever admitted.
    unpriced: bool = False  # Whether a release was declared whose cost the filter cannot tell.

    def at_most(self, share: Budget) -> "Spent":
        """An analyst's sums, cut to a share that may have been lowered since they were spent."""
        return Spent(min(self.epsilon, share.epsilon), min(self.delta, share.delta))

    def at_least(self, other: "Spent") -> "Spent":
        """The larger of each field. A filter admits no more in that state than in either."""
        return Spent(*map(max, astuple(self), astuple(other)))

    def folded(self) -> "Spent":
        """With the first plan counted as the later ones are: by the least mu that dominates it."""
        first = Fraction(pure_mu(float(self.first_epsilon))) if self.first_epsilon else 0
        return replace(self, first_epsilon=Fraction(0), mu_squared=self.mu_squared + first**2)

    def since(self, earlier: "Spent") -> Charge:
        """All that was added to `earlier`, as one plan."""
        delta = self.delta - earlier.delta
        mu_squared = self.folded().mu_squared - earlier.folded().mu_squared
        noise: NoiseKind = "gaussian" if delta else "laplace"
        return Charge(noise, self.epsilon - earlier.epsilon, delta, mu_squared)


@dataclass(frozen=True)
class Left:
    """The largest next plan: an epsilon with Laplace noise, or (epsilon, delta) with Gaussian."""

    laplace_epsilon: Fraction
    gaussian_epsilon: Fraction
    delta: Fraction


class PrivacyFilter(ABC):
    def admit(
        self, budget: Budget, spent: Spent, wanted: Budget, noise: NoiseKind
    ) -> tuple[Charge, Spent]:
        """The charge for a plan of at most `wanted` and the state after it, or BudgetExceeded."""
        self.check(budget, spent)
        return self._admit(budget, spent, wanted, noise)

    def add(self, budget: Budget, spent: Spent, charge: Charge | None) -> Spent:
        """The state after a charge from elsewhere, fit or not. None is one of unknown size."""
        return (
            self._add(budget, spent.folded(), charge) if charge else replace(spent, unpriced=True)
        )

    def left(self, budget: Budget, spent: Spent) -> Left:
        if self.stopped(budget, spent):
            return Left(Fraction(0), Fraction(0), Fraction(0))
        return self._left(budget, spent)

    def stopped(self, budget: Budget, spent: Spent) -> str | None:
        """Why nothing more may be answered. Only what `add` charges can bring that about."""
        if spent.unpriced:
            return "A release was declared whose cost is unknown, so the site answers no more."
        if self._within(budget, spent):
            return None
        return "More than the budget has been spent, so the site answers no more."

    def check(self, budget: Budget, spent: Spent) -> None:
        if reason := self.stopped(budget, spent):
            raise BudgetExceeded(reason)

    @abstractmethod
    def _add(self, budget: Budget, spent: Spent, charge: Charge) -> Spent: ...

    @abstractmethod
    def cancel(self, spent: Spent, charge: Charge) -> Spent:
        """The state after withdrawing a plan that took no step."""

    @abstractmethod
    def guarantee(self, budget: Budget, spent: Spent) -> tuple[Fraction, Fraction]:
        """The (epsilon, delta) that everything priced so far is guaranteed to meet."""

    @abstractmethod
    def _admit(
        self, budget: Budget, spent: Spent, wanted: Budget, noise: NoiseKind
    ) -> tuple[Charge, Spent]: ...

    @abstractmethod
    def _left(self, budget: Budget, spent: Spent) -> Left: ...

    def _within(self, budget: Budget, spent: Spent) -> bool:
        return spent.epsilon <= budget.epsilon and spent.delta <= budget.delta


class SumFilter(PrivacyFilter):
    """Epsilons add and deltas add: a valid filter (Rogers, Roth, Ullman and Vadhan, 2016)."""

    def _admit(
        self, budget: Budget, spent: Spent, wanted: Budget, noise: NoiseKind
    ) -> tuple[Charge, Spent]:
        epsilon = _take("epsilon", wanted.epsilon, budget.epsilon - spent.epsilon)
        delta = Fraction(0)
        if not KINDS[noise].pure:
            delta = _take("delta", wanted.delta, budget.delta - spent.delta)
        charge = Charge.of(noise, epsilon, delta)
        return charge, self._add(budget, spent, charge)

    def _add(self, budget: Budget, spent: Spent, charge: Charge) -> Spent:
        return _moved(spent, replace(charge, mu_squared=Fraction(0)), 1)

    def cancel(self, spent: Spent, charge: Charge) -> Spent:
        return _moved(spent, replace(charge, mu_squared=Fraction(0)), -1)

    def _left(self, budget: Budget, spent: Spent) -> Left:
        epsilon, delta = budget.epsilon - spent.epsilon, budget.delta - spent.delta
        return Left(epsilon, epsilon if delta else Fraction(0), delta)

    def guarantee(self, budget: Budget, spent: Spent) -> tuple[Fraction, Fraction]:
        return spent.epsilon, spent.delta


class DistributionalFilter(SumFilter):
    """The sum, where a Laplace plan also holds a delta: the chance of two samples far apart."""

    def _admit(
        self, budget: Budget, spent: Spent, wanted: Budget, noise: NoiseKind
    ) -> tuple[Charge, Spent]:
        if not wanted.delta:
            raise InputError("Distributional privacy needs delta > 0, as in --delta 1e-6.")
        charge, after = super()._admit(budget, spent, wanted, "gaussian")
        return Charge("laplace", charge.epsilon, charge.delta), after

    def _left(self, budget: Budget, spent: Spent) -> Left:
        left = super()._left(budget, spent)
        return Left(left.gaussian_epsilon, Fraction(0), left.delta)


class TightFilter(PrivacyFilter):
    """Admit while either holds:

    (A) every plan is pure, and their epsilons add up to the budget's at most;
    (B) the first plan, composed with one Gaussian that has the later plans' summed mu², meets the
        budget. A later pure plan counts as the least Gaussian that dominates it.

    The first plan is picked before any answer exists, so it fixes a cap on mu² in advance, and
    plans picked adaptively under a cap on mu² are as private as one Gaussian at the cap (Smith and
    Thakurta, 2022). So a run that is stopped before it leaves (B) meets the budget. A run that
    does leave (B) ends in (A), where its loss is at most epsilon and adds nothing to delta. A third
    alternative with a delta of its own would add that delta.

    A release made elsewhere counts as a plan if it is pure or Gaussian-DP: the proof uses nothing
    else about a plan. A bare (epsilon, delta) has no finite mu, so it cannot be priced. But the
    first plan may have been picked after seeing that release, so `add` counts the first as a later
    one. That leaves no more room than before, and a cap that no answer can have moved.
    """

    def _admit(
        self, budget: Budget, spent: Spent, wanted: Budget, noise: NoiseKind
    ) -> tuple[Charge, Spent]:
        charge = None if KINDS[noise].pure else self._gaussian(budget, spent, wanted)
        charge = charge or self._laplace(budget, spent, wanted)
        if charge is None:
            raise BudgetExceeded(self._refusal(budget, spent, wanted, noise))
        return charge, self._add(budget, spent, charge)

    def _add(self, budget: Budget, spent: Spent, charge: Charge) -> Spent:
        if charge.pure:
            charge = self._pure(budget, spent, charge.epsilon)
        after = _moved(spent, charge, 1)
        if spent.epsilon:
            return replace(after, several=True)
        return replace(after, first_epsilon=Fraction(0) if charge.delta else charge.epsilon)

    def cancel(self, spent: Spent, charge: Charge) -> Spent:
        # While another plan stands, its answers may have prompted this, so the cap on mu² that the
        # first plan fixed must stay. When none stands, no answer was ever given.
        after = _moved(spent, charge, -1)
        return after if after.epsilon else Spent(unpriced=spent.unpriced)

    def _left(self, budget: Budget, spent: Spent) -> Left:
        gaussian = budget.epsilon if budget.delta else Fraction(0)
        if spent.epsilon:
            mu = math.sqrt(self._room(budget, spent))
            gaussian = _usable(largest_epsilon(mu, float(budget.delta)) if mu else 0.0)
        delta = budget.delta if gaussian else Fraction(0)
        return Left(self._laplace_left(budget, spent), gaussian, delta)

    def guarantee(self, budget: Budget, spent: Spent) -> tuple[Fraction, Fraction]:
        """The sum, for pure plans within (A) or for a lone first plan. Otherwise the budget.

        A filter vouches for its cap and not for the total at which the analyst chose to stop, so
        the smaller epsilon of the mu² spent so far is no guarantee. Past the cap, only the sum is.
        """
        if not self._within(budget, spent):
            return spent.epsilon, spent.delta
        adds_up = not (spent.delta and spent.several)
        if adds_up and spent.epsilon <= budget.epsilon and spent.delta <= budget.delta:
            return spent.epsilon, spent.delta
        return budget.epsilon, budget.delta

    def _within(self, budget: Budget, spent: Spent) -> bool:
        if not spent.delta and spent.epsilon <= budget.epsilon:
            return True
        if not budget.delta or spent.first_epsilon > budget.epsilon:
            return False
        # SLACK: on another machine, the last digits of the cap may differ from those admitted.
        cap = largest_mu_squared(budget.epsilon, budget.delta, after=spent.first_epsilon)
        return spent.mu_squared * (1 - SLACK) <= cap

    def _room(self, budget: Budget, spent: Spent) -> Fraction:
        """The mu² that (B) has left."""
        if not budget.delta:
            return Fraction(0)
        cap = largest_mu_squared(budget.epsilon, budget.delta, after=spent.first_epsilon)
        return max(cap - spent.mu_squared, Fraction(0))

    def _gaussian(self, budget: Budget, spent: Spent, wanted: Budget) -> Charge | None:
        charge = Charge.of("gaussian", wanted.epsilon, wanted.delta)
        granted = trimmed(charge.mu_squared, self._room(budget, spent))
        return replace(charge, mu_squared=granted) if granted else None

    def _laplace(self, budget: Budget, spent: Spent, wanted: Budget) -> Charge | None:
        epsilon = trimmed(wanted.epsilon, self._laplace_left(budget, spent))
        return None if epsilon is None else self._pure(budget, spent, epsilon)

    def _pure(self, budget: Budget, spent: Spent, epsilon: Fraction) -> Charge:
        if not (spent.epsilon and budget.delta):
            return Charge("laplace", epsilon)
        return Charge("laplace", epsilon, mu_squared=Fraction(pure_mu(float(epsilon))) ** 2)

    def _laplace_left(self, budget: Budget, spent: Spent) -> Fraction:
        by_sum = Fraction(0) if spent.delta else budget.epsilon - spent.epsilon
        if not (spent.epsilon and budget.delta):
            return by_sum
        return max(by_sum, _usable(pure_epsilon(math.sqrt(self._room(budget, spent)))))

    def _refusal(self, budget: Budget, spent: Spent, wanted: Budget, noise: NoiseKind) -> str:
        left, needs = self.left(budget, spent), f"this needs {float(wanted.epsilon):g}"
        ways = []
        if left.gaussian_epsilon and not KINDS[noise].pure:
            amounts = rounded_down(left.gaussian_epsilon), rounded_down(left.delta)
            ways.append("epsilon <= {} with delta {}".format(*amounts))
            needs += f" with delta {float(wanted.delta):g}"
        if left.laplace_epsilon:
            ways.append(f"epsilon <= {rounded_down(left.laplace_epsilon)} with delta 0")
        way_out = f"Ask for {', or '.join(ways)}." if ways else "The budget is used up."
        return f"Too little of the budget is left, and {needs}. {way_out}"


FILTERS: dict[str, PrivacyFilter] = {
    "sum": SumFilter(),
    "tight": TightFilter(),
    "distributional": DistributionalFilter(),
}


def rounded_down(amount: Fraction) -> str:
    """Six digits of `amount`, never above it, so that asking for what is shown succeeds."""
    digits = Context(prec=6, rounding=ROUND_DOWN).divide(amount.numerator, amount.denominator)
    return f"{float(digits):g}"


def _take(name: str, wanted: Fraction, left: Fraction) -> Fraction:
    granted = trimmed(wanted, left)
    if granted is None:
        if left:
            way_out = f"Ask for {name} <= {rounded_down(left)}."
        else:
            way_out = (
                "The budget is used up."
                if name == "epsilon"
                else "Only a plan with delta 0 could fit."
            )
        raise BudgetExceeded(
            f"{rounded_down(left)} of {name} is left, and this needs {float(wanted):g}. {way_out}"
        )
    return granted


def _moved(spent: Spent, charge: Charge, sign: int) -> Spent:
    return replace(
        spent,
        epsilon=spent.epsilon + sign * charge.epsilon,
        delta=spent.delta + sign * charge.delta,
        mu_squared=spent.mu_squared + sign * charge.mu_squared,
    )


def _usable(epsilon: float) -> Fraction:
    """`epsilon`, or 0 if it is less than any plan can ask for."""
    return Fraction(epsilon) if epsilon >= MIN_EPSILON else Fraction(0)
