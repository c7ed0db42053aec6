"""Whether a budget admits one more plan. Every rule here holds against an adaptive analyst."""

from dataclasses import dataclass
from decimal import ROUND_DOWN, Context
from fractions import Fraction
from typing import Protocol

from privdl.accounting.budget import Budget, Charge, NoiseKind, trimmed
from privdl.errors import BudgetExceeded


@dataclass(frozen=True)
class Spent:
    """All that a rule needs to know of the plans admitted so far. Its size is constant."""

    epsilon: Fraction = Fraction(0)
    delta: Fraction = Fraction(0)


@dataclass(frozen=True)
class Left:
    """The largest next plan: an epsilon with Laplace noise, or (epsilon, delta) with Gaussian."""

    laplace_epsilon: Fraction
    gaussian_epsilon: Fraction
    delta: Fraction


class Rule(Protocol):
    def admit(
        self, budget: Budget, spent: Spent, wanted: Budget, noise: NoiseKind
    ) -> tuple[Charge, Spent]:
        """The charge for a plan of at most `wanted` and the state after it, or BudgetExceeded."""

    def cancel(self, spent: Spent, charge: Charge) -> Spent:
        """The state after withdrawing a plan that took no step."""

    def left(self, budget: Budget, spent: Spent) -> Left: ...

    def guarantee(self, budget: Budget, spent: Spent) -> tuple[Fraction, Fraction]:
        """The (epsilon, delta) that the plans so far are guaranteed to meet."""


class SumRule:
    """Epsilons add and deltas add: a valid filter (Rogers, Roth, Ullman and Vadhan, 2016)."""

    def admit(
        self, budget: Budget, spent: Spent, wanted: Budget, noise: NoiseKind
    ) -> tuple[Charge, Spent]:
        epsilon = _take("epsilon", wanted.epsilon, budget.epsilon - spent.epsilon)
        delta = Fraction(0)
        if noise == "gaussian":
            delta = _take("delta", wanted.delta, budget.delta - spent.delta)
        return Charge.of(noise, epsilon, delta), Spent(spent.epsilon + epsilon, spent.delta + delta)

    def cancel(self, spent: Spent, charge: Charge) -> Spent:
        return Spent(spent.epsilon - charge.epsilon, spent.delta - charge.delta)

    def left(self, budget: Budget, spent: Spent) -> Left:
        epsilon, delta = budget.epsilon - spent.epsilon, budget.delta - spent.delta
        return Left(epsilon, epsilon if delta else Fraction(0), delta)

    def guarantee(self, budget: Budget, spent: Spent) -> tuple[Fraction, Fraction]:
        return spent.epsilon, spent.delta


RULES: dict[str, Rule] = {"sum": SumRule()}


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
            way_out = "The budget is used up." if name == "epsilon" else "Ask with delta 0."
        raise BudgetExceeded(
            f"{rounded_down(left)} of {name} is left, and this needs {float(wanted):g}. {way_out}"
        )
    return granted
