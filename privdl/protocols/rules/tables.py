"""The centre's estimate of one column's label × cell table, and the best rule that it suggests."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from privdl.core.expressions import Floats
from privdl.protocols.rules.conditions import Axis, Condition, Mask
from privdl.protocols.rules.rounding import rounder
from privdl.protocols.rules.tuning import ListTuning


@dataclass(frozen=True)
class Candidate:
    condition: Condition
    score: float  # Not above 0 if the rule is no use.
    covered: Floats  # Rows of each class.


class LabelTable:
    """`counts` has a line for each cell and a column for each class, as has `variances`."""

    def __init__(self, axis: Axis, rows: float, tuning: ListTuning) -> None:
        self.axis, self.tuning = axis, tuning
        self.counts = np.zeros((axis.size, 2))
        self.variances = np.full((axis.size, 2), 1e6 * rows**2)

    def observe(self, counts: Floats, sd: float) -> None:
        """Weigh new counts against the estimate, each by its precision."""
        weight = self.variances / (self.variances + sd**2) if sd else 1.0
        self.counts += weight * (counts - self.counts)
        self.variances = weight * np.full(counts.shape, sd**2)

    def remove(self, condition: Condition, kept: Floats) -> None:
        """Take out the rows that meet `condition`, which leaves `kept` of each class."""
        if condition.axis.column == self.axis.column:
            covered = condition.on(self.axis)
            self.counts[covered] = self.variances[covered] = 0
        else:  # As if columns were independent within a class.
            drift = self.tuning.drift**2 * (self.counts**2 + self.variances) * kept * (1 - kept)
            self.variances = self.variances * kept**2 + drift
            self.counts *= kept

    def reconcile(self, sizes: Floats) -> None:
        """Make the totals agree with `sizes`, by moving the noisiest counts most."""
        parts = self.variances / (self.variances.sum(axis=0) + 1e-9)
        self.counts += parts * (sizes - self.counts.sum(axis=0))

    def potential(self, sizes: Floats, purity: float) -> float:
        """The best score if gains are not discounted for noise. It picks the columns to recount."""
        return self._search(sizes, purity, optimistic=True)[1]

    def best(self, sizes: Floats, purity: float) -> Candidate:
        """The rule that covers many rows with few mistakes, given the rows left in each class.

        Its score is divided by its error rate to the power `purity`.
        """
        mask, score = self._search(sizes, purity, optimistic=False)
        rows = self.counts.sum(axis=1).clip(min=0)
        mask = rounder(self.axis.edges, mask, rows, self.variances.sum(axis=1))
        return Candidate(self.axis.among(mask), score, self.counts[mask].sum(axis=0).clip(min=0))

    def _search(self, sizes: Floats, purity: float, optimistic: bool) -> tuple[Mask, float]:
        total, rate = sizes.sum(), sizes[1] / sizes.sum()
        mask, best = np.zeros(self.axis.size, bool), -np.inf
        for order in self._orders(rate):
            counts = self.counts[order].cumsum(axis=0).clip(0, sizes)
            variances = self.variances[order].cumsum(axis=0)
            rows, noise = counts.sum(axis=1), np.sqrt(variances.mean(axis=1))
            excess = counts @ [-rate, 1 - rate]
            balance = rows * (1 - rows / total).clip(min=0)
            se = np.sqrt(variances @ [rate**2, (1 - rate) ** 2] + rate * (1 - rate) * balance)
            gain = np.abs(excess) - (0 if optimistic else self.tuning.caution) * se
            if self.axis.labels:
                # Sorting puts first the cells whose mistakes the noise has pushed below zero.
                counts = self.counts[order].clip(min=0).cumsum(axis=0)
            wrong = np.where(excess > 0, counts[:, 0], counts[:, 1])
            slack = np.sqrt(np.where(excess > 0, variances[:, 0], variances[:, 1]))
            error = (wrong + slack + 1) / (rows + 2 * slack + 2)
            scores = gain / np.sqrt(balance + noise + 1) / error**purity
            least = 1 if optimistic else np.maximum(self.tuning.least * noise, 1)
            scores[(rows < least) | (total - rows < 1)] = -np.inf  # Such a rule divides nothing.
            if len(order) and scores.max() > best:
                mask = np.isin(np.arange(len(mask)), order[: scores.argmax() + 1])
                best = scores.max()
        return mask, float(best)

    def _orders(self, rate: float) -> list[NDArray[np.intp]]:
        """Orders of the cells. Each prefix of each order is a condition to try."""
        counts, sds = self.counts.clip(min=0), np.sqrt(self.variances.sum(axis=1))
        visible = self.counts.sum(axis=1) > self.tuning.visible * np.log(self.axis.size / 3) * sds
        visible[-1] = self.counts[-1].sum() > self.tuning.missing * sds[-1]
        if self.axis.labels:
            rates = (counts[:, 1] + rate * (sds + 1)) / (counts.sum(axis=1) + sds + 1)
            order = np.argsort(rates, kind="stable")
            return [order[visible[order]], order[visible[order]][::-1]]
        bins = np.arange(self.axis.size - 1)
        orders = [bins, bins[::-1]]
        return orders + [np.append(len(bins), order) for order in orders if visible[-1]]
