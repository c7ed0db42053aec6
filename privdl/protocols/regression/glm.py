"""Generalised linear models and Cox's model, from sums over all sites."""

from dataclasses import replace
from functools import partial
from typing import ClassVar

from privdl.core.work import Work
from privdl.errors import InputError
from privdl.protocols.model import Hypothesis
from privdl.protocols.protocol import Columns, Protocol
from privdl.protocols.regression.descent import descend
from privdl.protocols.regression.design import Design
from privdl.protocols.regression.families import FamilyName, Poisson, family_for
from privdl.protocols.regression.inference import check_size, fit_formula, most_work
from privdl.protocols.regression.likelihoods import unit_sd
from privdl.protocols.regression.marginals import find_marginals
from privdl.protocols.regression.newton import solve_exactly
from privdl.protocols.regression.problem import Problem
from privdl.protocols.regression.summary import hypothesis
from privdl.protocols.regression.survey import (
    Survey,
    is_exact,
    is_spent,
    labelled,
    survey_features,
    survey_target,
    unsurveyed,
)
from privdl.protocols.regression.tuning import TUNING, Tuning
from privdl.queries import Plan, Schema
from privdl.queries.federation import Federation
from privdl.queries.filters import Where
from privdl.queries.formulas import Formula, every_column, parse_formula, whole_column
from privdl.queries.spending import Job

_UNSETTLED = "The fit did not settle: some terms may predict the target perfectly."
_LITTLE = "Little was learned: the noise hides any effect, so this model is about a constant."


class Regression(Protocol):
    """What the generalised linear protocols share. `family` defaults from the target's type."""

    family: FamilyName | None = None
    intercept: bool = True

    def check(self, schema: Schema) -> None:
        family_for(schema, self.family)
        Design.check(schema)

    def work(self, schema: Schema) -> Work:
        return Design.most_work(schema, information=self.family == "phase")

    def constant(self, schema: Schema, target: Survey) -> Hypothesis:
        """The model when the target's mean took the whole budget."""
        found = Survey(columns=unsurveyed(schema) | target.columns)
        family = family_for(schema, self.family)
        problem = Problem.of(schema, family, found, self.intercept, False, TUNING)
        return hypothesis(problem, problem.start, [_LITTLE])


class _WithFormula(Protocol):
    """A protocol whose `formula`, if it has one, names its outcome and its columns."""

    totals_only: ClassVar[bool] = True
    tuning: ClassVar[Tuning] = TUNING

    formula: str | None = None

    @property
    def has_intervals(self) -> bool:
        return True

    def parsed(self, sites: Federation) -> Formula:
        assert self.formula is not None
        intercept = getattr(self, "intercept", True)
        return parse_formula(self.formula, sites.schema, sites.identities, intercept)

    def view(self, sites: Federation, target: str | None, columns: Columns) -> Schema:
        if self.formula is None:
            return super().view(sites, target, columns)
        if target is not None or columns is not None:
            raise InputError("A formula names its own columns. Leave out target and columns.")
        self.check_formula(formula := self.parsed(sites))
        return formula.view(sites.schema)

    def job(
        self,
        sites: Federation,
        target: str | None = None,
        columns: Columns = None,
        where: Where = None,
        holdout: float = 0.0,
    ) -> Job[Hypothesis]:
        job = super().job(sites, target, columns, where, holdout)
        if self.formula is None:
            return job
        formula = self.parsed(sites)
        run, work = partial(self.fit_formula, formula), most_work(formula)
        return replace(job, key=f"{job.key} {formula.complete.key}", run=run, work=work)

    def learn(self, plan: Plan) -> Hypothesis:
        assert self.formula is not None
        return self.fit_formula(parse_formula(self.formula, plan.members[0][0].schema), plan)

    def check_formula(self, formula: Formula) -> None:
        check_size(formula.size)

    def fit_formula(self, formula: Formula, plan: Plan) -> Hypothesis:
        raise NotImplementedError


class GLM(_WithFormula, Regression):
    """Linear, logistic or Poisson regression. With a formula, `intervals` is on by default."""

    name: ClassVar[str] = "glm"

    intervals: bool | None = None

    @property
    def has_intervals(self) -> bool:
        return self.formula is not None if self.intervals is None else self.intervals

    def check(self, schema: Schema) -> None:
        if self.family == "phase":
            raise InputError("glm fits linear, logistic and poisson. For phase, use reboot.")
        if schema.target is None:
            raise InputError("The schema names no target. Give one, or a formula such as y ~ x.")
        family_for(schema, self.family)
        if self.formula is None:
            Design.check(schema)
            if self.intervals:
                check_size(Design.most_terms(schema))

    def work(self, schema: Schema) -> Work:
        if self.formula is None and (self.intervals or self._may_score(schema)):
            return most_work(every_column(schema, self.intercept)) | super().work(schema)
        return super().work(schema)

    def check_formula(self, formula: Formula) -> None:
        super().check_formula(formula)
        if formula.time:
            raise InputError("Surv(time, event) needs CoxRegression, or --protocol cox.")

    def fit_formula(self, formula: Formula, plan: Plan) -> Hypothesis:
        family = family_for(plan.schema, self.family)
        return fit_formula(plan, formula, family, self.tuning, self.has_intervals)

    def learn(self, plan: Plan) -> Hypothesis:
        if self.formula is not None:
            return super().learn(plan)
        schema, tuning = plan.schema, self.tuning
        if self.intervals:
            return self.fit_formula(every_column(schema, self.intercept), plan)
        target = survey_target(plan, tuning)
        if is_spent(plan):
            return self.constant(schema, target)
        if not (exact := is_exact(plan)) and self._can_see_information(plan, target.rows):
            return self.fit_formula(every_column(schema, self.intercept), plan)
        family, found = family_for(schema, self.family), self._survey(plan, target)
        problem = Problem.of(schema, family, found, self.intercept, exact, tuning)
        if exact:
            solution = solve_exactly(plan, problem, problem.start, plan.left)
            return hypothesis(problem, solution.beta, [] if solution.converged else [_UNSETTLED])
        fit = descend(plan, problem, problem.start, plan.left)
        little = problem.design.rms(fit.beta - problem.start) ** 2 < 2 * fit.noise
        return hypothesis(problem, fit.beta, [_LITTLE] * little, fit.noise)

    def _survey(self, plan: Plan, target: Survey) -> Survey:
        schema, tuning = plan.schema, self.tuning
        share = tuning.survey[plan.norm - 1] * plan.left
        noise = unit_sd(plan, share / len(schema.features))
        if target.rows > tuning.long and target.rows > 200 * noise > 0:
            # Histograms are noisier than a survey's sums, and much quicker.
            variables = [whole_column(name, schema) for name in schema.features]
            return find_marginals(plan, variables, labelled(schema), share / 2).survey(target)
        return survey_features(plan, target, share, tuning)

    def _may_score(self, schema: Schema) -> bool:
        linear = family_for(schema, self.family).name == "linear"
        return linear and Design.most_terms(schema) <= self.tuning.scoring_terms

    def _can_see_information(self, plan: Plan, rows: float) -> bool:
        """Whether Fisher scoring would predict better than the descent, which needs less signal."""
        noise = unit_sd(plan, plan.left) * Design.most_terms(plan.schema) ** (2 / plan.norm)
        return self._may_score(plan.schema) and rows > self.tuning.scoring_signal * noise


class Cox(_WithFormula):
    """Cox's proportional hazards model of `Surv(time, event) ~ terms`, always with intervals."""

    name: ClassVar[str] = "cox"

    intervals: bool = True

    def view(self, sites: Federation, target: str | None, columns: Columns) -> Schema:
        self.check(sites.schema)
        return super().view(sites, target, columns)

    def check(self, schema: Schema) -> None:
        if self.formula is None:
            raise InputError('cox needs a formula, such as "Surv(days, died) ~ arm + age".')
        if not self.intervals:
            raise InputError("A Cox model always has intervals. Leave out intervals=False.")

    def check_formula(self, formula: Formula) -> None:
        super().check_formula(formula)
        if not formula.time:
            raise InputError("The outcome of a Cox model is Surv(time, event).")
        if not formula.intercept or formula.size < 2:
            raise InputError("A Cox model needs a term, and has no intercept to take out.")

    def fit_formula(self, formula: Formula, plan: Plan) -> Hypothesis:
        return fit_formula(plan, formula, Poisson, self.tuning, intervals=True)
