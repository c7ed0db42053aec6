"""Decision lists by agreement on consistent rules (Theorem 5 of Balcan and others, 2012).

In each round every site announces the rules that have newly become consistent with its rows, and
the centre broadcasts those that all have announced. No rule crosses a link twice, and each takes
O(log d) bits. A round settles every rule down to the target list's next change of label.
"""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field, TypeAdapter

from privdl.core.expressions import Floats
from privdl.core.work import Work
from privdl.errors import SiteUnavailable
from privdl.protocols.messages import read_message, with_tuning
from privdl.protocols.model import Hypothesis
from privdl.protocols.protocol import Protocol
from privdl.protocols.rules.checking import checked_list
from privdl.protocols.rules.conditions import Axis, Condition, Mask, rulers
from privdl.protocols.rules.hypotheses import all_of, nominal, rule_list
from privdl.protocols.rules.tails import tail
from privdl.protocols.rules.tuning import ConsistentTuning
from privdl.protocols.survey import class_tables, tables_work
from privdl.protocols.targets import binary_label
from privdl.queries import Counts, Plan, Schema, SiteHalf
from privdl.queries.meter import pack, unpack

_MESSAGE = TypeAdapter(
    tuple[Annotated[int, Field(ge=0, le=10**7)], str] | Annotated[int, Field(ge=1, le=10**9)]
)


class Catalogue:
    """Every condition that a rule may have, numbered alike at all sites from the schema.

    Number 0 always holds. Each column adds each category, or each side of each round threshold;
    then missing. A set of rules is a mask with a line for each condition and a column each label.
    """

    def __init__(self, schema: Schema) -> None:
        edges = {name: r.at(range(1, r.ticks)) for name, r in rulers(schema, 1).items()}
        self.axes = [Axis.of(schema, name, edges.get(name, ())) for name in schema.features]
        sizes = [axis.size if axis.labels else 2 * len(axis.edges) + 1 for axis in self.axes]
        self._starts = np.cumsum([1, *sizes])

    def no_rules(self) -> Mask:
        return np.zeros((self._starts[-1], 2), bool)

    def totals(self, tables: list[Floats]) -> Floats:
        """Each condition's total, from each column's table of cells."""
        lines = [min(tables, key=len).sum(axis=0, keepdims=True)]
        for axis, table in zip(self.axes, tables, strict=True):
            below = table[:-1].cumsum(axis=0)
            lines += [table] if axis.labels else [below[:-1], below[-1] - below[:-1], table[-1:]]
        return np.concatenate(lines)

    def conditions(self, chosen: Mask) -> list[Condition]:
        """The chosen conditions other than number 0, joined into one a column."""
        found = []
        for axis, marks in zip(self.axes, np.split(chosen, self._starts)[1:], strict=False):
            if marks.any() and axis.labels:
                found.append(axis.among(marks))
            elif marks.any():
                below, above = np.split(marks[:-1], 2)
                cells = np.append(below[::-1].cumsum()[::-1], 0) + np.append(0, above.cumsum())
                found.append(axis.among(np.append(cells > 0, marks[-1])))
        return found

    def encode(self, rules: Mask) -> list[Any]:
        """The rules' numbers, or a bit for every rule where that is shorter."""
        numbers = np.flatnonzero(rules)
        listed, marked = pack(numbers, rules.size), pack(rules.ravel(), 2)
        if 0 < len(listed) < len(marked):
            return [len(numbers), listed]
        return [0, marked if rules.any() else ""]

    def decode(self, count: int, text: str) -> Mask:
        rules = self.no_rules()
        if count:
            rules.flat[unpack(text, np.full(count, rules.size))] = True
        elif text:
            rules.flat[:] = unpack(text, np.full(rules.size, 2))
        return rules


class ConsistentDecisionList(Protocol):
    """For labels that some list gives exactly. Otherwise it stops short, at the majority label."""

    name: ClassVar[str] = "decision-list-consistent"
    # The budget is cut into this many parts. By default ten, and no limit without noise.
    max_rounds: int | None = Field(default=None, ge=1, le=10_000)
    tuning: ConsistentTuning = Field(default=ConsistentTuning(), exclude=True, repr=False)

    def check(self, schema: Schema) -> None:
        binary_label(schema)
        Catalogue(schema)

    def work(self, schema: Schema) -> Work:
        catalogue = Catalogue(schema)
        # A round adds at most one condition for each column and label, and none comes twice.
        added = 2 * len(catalogue.axes) * (self.max_rounds or self.tuning.noisy_rounds)
        conditions = min(added, len(catalogue.no_rules()))
        return tables_work(schema, sum(axis.size for axis in catalogue.axes), conditions)

    def learn(self, plan: Plan) -> Hypothesis:
        schema, catalogue = plan.schema, Catalogue(plan.schema)
        announced = [catalogue.no_rules() for _ in range(len(plan))]
        settled = catalogue.no_rules()
        noisy = plan.sd(Counts(), 1) > 0
        rounds = self.max_rounds or (self.tuning.noisy_rounds if noisy else len(settled))
        conditions: list[Condition] = []
        chances: list[float] = []
        default = 0.5
        message: Any = len(plan)
        for _ in range(rounds):
            share = (1 - self.tuning.exit_share) / rounds
            replies = plan.run(SITE_HALF, with_tuning(message, self.tuning), share)
            for rules, reply in zip(announced, replies, strict=True):
                rules |= catalogue.decode(*reply)
            agreed = np.all(announced, axis=0)
            # A condition that suits both labels covers no rows that the sites can see.
            new = agreed & ~agreed[:, ::-1] & ~settled.any(axis=1, keepdims=True)
            if new[0].any():
                default = nominal(new[0, 1])
                if not noisy:
                    return rule_list(schema, conditions, [*chances, default], measured=False)
            # Noise can hide a rule for a round, so a noisy round that finds none is not the last.
            if agreed[0].any() or not (noisy or new.any()):
                break
            for label in (0, 1):
                conditions += catalogue.conditions(new[:, label])
                chances += [nominal(bool(label))] * (len(conditions) - len(chances))
            settled |= new
            message = catalogue.encode(new)
        return checked_list(plan, conditions, [*chances, default], self.tuning)


@dataclass
class _Memory:
    """What a site keeps between rounds. All of it has already crossed the link."""

    sites: int = 0
    announced: Mask = field(default_factory=lambda: np.zeros(0, bool))
    settled: Mask = field(default_factory=lambda: np.zeros(0, bool))


@lru_cache(maxsize=2**14)
def _memory(site: str, plan: str, analyst: str) -> _Memory:
    return _Memory()


def newly_consistent(plan: Plan, message: Any) -> list[Any]:
    """The site half. The first message is the number of sites, and each later one the new rules."""
    message, tuning = read_message(message, _MESSAGE, ConsistentTuning)
    catalogue, (site, grant) = Catalogue(plan.schema), plan.members[0]
    memory = _memory(site.identity, grant.plan, grant.analyst)
    if isinstance(message, int):
        memory.sites = message
        memory.announced, memory.settled = catalogue.no_rules(), catalogue.no_rules()
    elif memory.sites:
        memory.settled |= catalogue.decode(*message)
    else:  # Resuming replays the rounds from the first, and so restores the memory.
        raise SiteUnavailable(f"{site.name} was restarted during this fit.")

    uncovered = all_of([~c for c in catalogue.conditions(np.any(memory.settled, axis=1))])
    tables, sd = class_tables(plan, [axis.cells for axis in catalogue.axes], 1, uncovered)
    for table in tables:  # Most columns have no missing value, so a small count there is noise.
        table[-1] *= table[-1].max() > tail(plan, tuning.false_missing) * sd
    mistakes = catalogue.totals(tables)[:, ::-1]
    cells = catalogue.totals([np.ones(table.shape) for table in tables])
    consistent = mistakes <= tail(plan, tuning.false_alarm / memory.sites) * sd * np.sqrt(cells)
    new = consistent & ~memory.announced & ~memory.settled.any(axis=1, keepdims=True)
    memory.announced |= new
    return catalogue.encode(new)


SITE_HALF = SiteHalf("consistent-rules", newly_consistent)
