"""A decision list for rows that no list fits exactly, grown a rule at a time from pooled counts.

Counting every column before every rule would spread the budget thin. So the centre keeps an
estimate of each column's label × cell table on the uncovered rows, with its variance, and before
a rule it counts again only the columns that look most promising.
"""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from pydantic import Field

from privdl.core.expressions import Floats
from privdl.core.work import Work
from privdl.protocols.model import Hypothesis
from privdl.protocols.protocol import Protocol
from privdl.protocols.rules.checking import checked_list
from privdl.protocols.rules.conditions import Condition
from privdl.protocols.rules.hypotheses import all_of
from privdl.protocols.rules.tables import Candidate, LabelTable
from privdl.protocols.rules.tuning import ListTuning
from privdl.protocols.survey import chance, class_tables, signal
from privdl.protocols.targets import binary_label
from privdl.queries import Counts, Plan, Schema


class DecisionList(Protocol):
    """Predicts by the first that holds of at most `max_rules` rules, each on one column."""

    name: ClassVar[str] = "decision-list"
    totals_only: ClassVar[bool] = True
    max_rules: int = Field(default=20, ge=1, le=200)
    tuning: ListTuning = Field(default=ListTuning(), exclude=True, repr=False)

    def check(self, schema: Schema) -> None:
        binary_label(schema)

    def work(self, schema: Schema) -> Work:
        return self.tuning.work(schema, self.max_rules)

    def learn(self, plan: Plan) -> Hypothesis:
        tuning = self.tuning
        sizes = tuning.class_sizes(plan)
        axes = tuning.axes(plan, sizes.sum())
        tables = [LabelTable(axis, sizes.sum(), tuning) for axis in axes]
        first_share, rounds, width = self._schedule(signal(plan, sizes.sum()), len(axes))
        sizes = left = _recount(plan, tables, [], first_share * (plan.left - tuning.exit_share))
        rules: list[Candidate] = []
        while len(rules) < self.max_rules:
            purity = float(np.interp(len(rules), [0, self.max_rules], tuning.purity))
            if rounds:
                chosen = sorted(tables, key=lambda table: -table.potential(left, purity))[:width]
                weight = tuning.front_loading
                share = (plan.left - tuning.exit_share) * weight / (rounds - 1 + weight)
                left = _recount(plan, chosen, [rule.condition for rule in rules], share)
                rounds -= 1
                for table in tables:
                    table.reconcile(left)
            best = max((table.best(left, purity) for table in tables), key=lambda rule: rule.score)
            if best.score > 0:
                rules.append(best)
                rest = np.maximum(left - best.covered, 0.02 * left)
                for table in tables:
                    table.remove(best.condition, rest / left)
                left = rest
            elif not rounds or not plan.sd(Counts(), 1):
                break
        conditions, rates = _joined(rules, sizes[1] / sizes.sum(), tuning)
        return checked_list(plan, conditions, [*rates, chance(left, 0, 0.5)], tuning)

    def _schedule(self, signal: float, columns: int) -> tuple[float, int, int]:
        """The first count's share, the number of recounts, and the columns in each."""
        tuning = self.tuning
        rounds = round(np.clip(tuning.rounds * signal**0.5, 1, self.max_rules))
        width = min(max(columns * signal / tuning.width / rounds, tuning.least_width), columns)
        first_share = max(tuning.first_share * (1 - width / columns), 1 / (rounds + 2))
        return first_share, rounds, round(width)


def _recount(
    plan: Plan, tables: Sequence[LabelTable], conditions: Sequence[Condition], share: float
) -> Floats:
    """Update `tables` from the rows that meet no condition, and estimate those rows by class."""
    uncovered = all_of([~condition for condition in conditions])
    found, sd = class_tables(plan, [table.axis.cells for table in tables], share, uncovered)
    for table, counts in zip(tables, found, strict=True):
        table.observe(counts, sd)
    totals = [table.counts.sum(axis=0) for table in tables]
    weights = [1 / (table.variances.sum() + 1e-9) for table in tables]
    return np.maximum(np.average(totals, axis=0, weights=weights), 0.5)


def _joined(
    rules: Sequence[Candidate], base: float, tuning: ListTuning
) -> tuple[list[Condition], list[float]]:
    """Conditions and expected rates, with neighbours that share a column and a label made one."""
    conditions: list[Condition] = []
    rates: list[float] = []
    for rule in rules:
        rate = chance(rule.covered, 0, 0.5)
        follows = conditions and conditions[-1].axis.column == rule.condition.axis.column
        if follows and tuning.alike(rates[-1], rate, base):
            conditions[-1] |= rule.condition
        else:
            conditions.append(rule.condition)
            rates.append(rate)
    return conditions, rates
