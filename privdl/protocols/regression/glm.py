"""Generalised linear models from gradients summed over all sites."""

from typing import ClassVar

from privdl.errors import InputError
from privdl.protocols.model import Hypothesis
from privdl.protocols.protocol import Protocol
from privdl.protocols.regression.descent import descend
from privdl.protocols.regression.design import Design
from privdl.protocols.regression.families import FamilyName, family_for
from privdl.protocols.regression.intervals import exact_intervals, noisy_intervals
from privdl.protocols.regression.newton import solve_exactly
from privdl.protocols.regression.problem import MAX_CURVATURE_TERMS, Problem
from privdl.protocols.regression.summary import hypothesis
from privdl.protocols.regression.survey import is_exact, survey
from privdl.protocols.regression.tuning import TUNING
from privdl.queries import Plan, Schema

_UNSETTLED = "The fit did not settle: some terms may predict the target perfectly."


class Regression(Protocol):
    """What the regression protocols share. `family` defaults from the target's type."""

    family: FamilyName | None = None
    intercept: bool = True

    def check(self, schema: Schema) -> None:
        family_for(schema, self.family)
        Design.check(schema)

    def surveyed(self, plan: Plan, full_rank: bool = False) -> Problem:
        """The problem on all sites' rows, scaled by a survey of them."""
        found = survey(plan, plan.schema.features, TUNING.survey[plan.norm - 1])
        family = family_for(plan.schema, self.family)
        return Problem.of(plan.schema, family, found, self.intercept, full_rank or is_exact(plan))


class GLM(Regression):
    """Linear, logistic or Poisson regression: survey the columns, then follow noisy gradients."""

    name: ClassVar[str] = "glm"

    intervals: bool = False

    def check(self, schema: Schema) -> None:
        super().check(schema)
        if self.family == "phase":
            raise InputError("glm fits linear, logistic and poisson. For phase, use reboot.")
        if self.intervals:
            Design.check(schema, MAX_CURVATURE_TERMS, "A fit with intervals")

    def learn(self, plan: Plan) -> Hypothesis:
        problem = self.surveyed(plan, full_rank=self.intervals)
        notes: list[str] = []
        if is_exact(plan):
            solution = solve_exactly(plan, problem, problem.start, plan.left / 2)
            notes += [] if solution.converged else [_UNSETTLED]
            if not self.intervals:
                return hypothesis(problem, solution.beta, notes=notes)
            found = exact_intervals(plan, problem, solution.beta)
        elif self.intervals:
            found = noisy_intervals(plan, problem)
        else:
            return hypothesis(problem, descend(plan, problem, problem.start, plan.left).beta)
        return hypothesis(problem, found.beta, found.errors, [*notes, found.note])
