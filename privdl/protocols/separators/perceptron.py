"""The round-robin margin perceptron (Theorems 6 and 7 of Balcan and others, 2012).

Sites take turns with one vector w. Each updates it until its rows have label·(w·x) ≥ 1, and passes
it on. A statistical query cannot return a row, so an update is along u, the mean of label·x over
the rows that fall short, by η = (2 − w·u)/|u|². That counts as η of the paper's updates:

- with a target of margin γ, it adds at least ηγ to w along the target;
- it adds η(2 + w·u) < 3η to |w|², so the η add up to at most 3/γ²;
- on α-well-spread data, it takes at most ηα from the margin of another site's row.
"""

import math
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field, TypeAdapter

from privdl.core.work import Work
from privdl.protocols.messages import read_message, with_tuning
from privdl.protocols.model import Hypothesis
from privdl.protocols.protocol import Protocol
from privdl.protocols.separators.sphere import Packed, Sphere
from privdl.protocols.targets import binary_label
from privdl.queries import Between, Counts, Plan, Schema, SiteHalf


@dataclass(frozen=True)
class PerceptronTuning:
    exact_passes: int = 100
    noisy_passes: int = 2
    most_steps: int = 200  # In one turn.
    steps_per_signal: float = 0.5  # Times the root of rows / noise.
    size_share: float = 0.03  # Of a turn, to count the site's rows.
    count_share: float = 0.15  # Of a step, to count the rows that fall short.
    least_length: float = 0.01  # Of u in η, which is unbounded where no plane separates the rows.


Error = Annotated[float, Field(ge=0, lt=1)]
_MESSAGE = TypeAdapter(tuple[Packed, bool, Error])


class MarginPerceptron(Protocol):
    """For rows that a plane separates. Where none does, it averages the last pass's vectors."""

    name: ClassVar[str] = "perceptron"
    error: Error = 0.01  # The part of a site's rows that may fall short: 0 is Theorem 6.
    spread: float = Field(default=1.0, gt=0, le=1)  # α: no two rows have a larger cosine.
    intercept: bool = True
    # The budget is cut into this many turns a site. By default two, and 100 without noise.
    max_passes: int | None = Field(default=None, ge=1, le=10_000)
    tuning: PerceptronTuning = Field(default=PerceptronTuning(), exclude=True, repr=False)

    def check(self, schema: Schema) -> None:
        binary_label(schema)

    def work(self, schema: Schema) -> Work:
        return Sphere(schema, self.intercept).work()

    def learn(self, plan: Plan) -> Hypothesis:
        sphere, tuning = Sphere(plan.schema, self.intercept), self.tuning
        noisy_passes = min(tuning.noisy_passes, len(plan))
        passes = self.max_passes or (noisy_passes if plan.sd(Counts(), 1) else tuning.exact_passes)
        w, total = sphere.encode(np.zeros(sphere.size)), 0.0
        for done in range(passes):
            turns, updates, stuck = [], 0.0, False
            for site in range(len(plan)):
                message = with_tuning([w, self.intercept, self.error], tuning)
                [(w, made, finished)] = plan.run(SITE_HALF, message, 1 / passes, [site])
                turns.append(sphere.decode(*w))
                updates, stuck = updates + made, stuck or not finished
            total += updates
            if not stuck and updates < 1 / self.spread:
                return sphere.hypothesis(turns[-1], updates=total, converged=True)
            if stuck and done:
                break
        return sphere.hypothesis(np.mean(turns, axis=0), updates=total, converged=False)


def take_turn(plan: Plan, message: Any) -> list[Any]:
    """The site half: the new vector, the updates made, and whether few rows now fall short."""
    (packed, intercept, error), tuning = read_message(message, _MESSAGE, PerceptronTuning)
    sphere = Sphere(plan.schema, intercept)
    path, updates = [sphere.decode(*packed)], 0.0
    rows = plan.ask(Counts(where=Between(binary_label(plan.schema))), tuning.size_share).values[0]
    noise = plan.sd(sphere.total(plan.norm), 1) * math.sqrt(sphere.size)
    wanted = tuning.steps_per_signal * math.sqrt(max(rows, 0) / noise) if noise else math.inf
    for steps in range(round(np.clip(wanted, 1, tuning.most_steps)), 0, -1):
        w, share = path[-1], plan.left / steps
        short = Between(sphere.margin(w), high=1)
        count = plan.ask(Counts(where=short), share * tuning.count_share)
        query, share = sphere.total(plan.norm, short), share * (1 - tuning.count_share)
        if count.values[0] <= max(error * rows, 2 * count.sd):
            return [sphere.encode(w), round(updates, 1), True]
        u = plan.ask(query, share).values / count.values[0]
        size = (2 - min(w @ u, 1)) / max(u @ u, tuning.least_length**2)
        path.append(w + size * u)
        updates += size
    return [sphere.encode(np.mean(path[(len(path) + 1) // 2 :], axis=0)), round(updates, 1), False]


SITE_HALF = SiteHalf("perceptron-turn", take_turn)
