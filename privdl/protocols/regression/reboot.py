"""ReBoot ("Distributed statistical learning via refitting bootstrap samples"), and its rivals.

All start from the same local fits, and differ in what the centre makes of them.
"""

import json
import math
from dataclasses import replace
from os import PathLike
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import BeforeValidator, ConfigDict, Field

from privdl.core.expressions import Floats
from privdl.core.work import Work
from privdl.errors import InputError
from privdl.protocols.model import Hypothesis
from privdl.protocols.regression.design import Columns, Design
from privdl.protocols.regression.families import family_for
from privdl.protocols.regression.glm import Regression
from privdl.protocols.regression.laws import (
    Normal,
    PublicTable,
    Uniform,
    check_law,
    describe,
    draw,
    law_of,
)
from privdl.protocols.regression.local import MAX_LOCAL_STEPS, LocalFits, Task
from privdl.protocols.regression.problem import MAX_CURVATURE_TERMS, Problem
from privdl.protocols.regression.refit import refit_sampled, refit_soft
from privdl.protocols.regression.summary import hypothesis
from privdl.protocols.regression.survey import (
    Shares,
    is_exact,
    is_spent,
    survey_features,
    survey_target,
)
from privdl.protocols.regression.tuning import PredictionTuning
from privdl.queries import Plan, Schema

Rounds = Annotated[int, Field(ge=1, le=100)]
LocalSteps = Annotated[int, Field(ge=1, le=MAX_LOCAL_STEPS)]


def _decoded(law: Any) -> Any:
    return json.loads(law) if isinstance(law, str) else law


def _public(table: Any) -> Any:
    if isinstance(table, str | PathLike):
        raise ValueError("give the table as a DataFrame, in Python; on the command line, set law")
    return table if table is None or isinstance(table, PublicTable) else PublicTable(table)


class Average(Regression):
    """The mean of the local fits, weighted by their rows.

    The sites share one scaling of the features. It comes from `law` or from a `public` table, and
    then the fit takes one round; otherwise from a survey, which takes about five more.
    """

    model_config = ConfigDict(arbitrary_types_allowed=True)
    name: ClassVar[str] = "average"
    tuning: ClassVar[PredictionTuning] = PredictionTuning()

    law: Annotated[dict[str, Normal | Uniform | Shares] | None, BeforeValidator(_decoded)] = None
    public: Annotated[PublicTable | None, BeforeValidator(_public), Field(exclude=True)] = None
    samples: int = Field(default=4096, ge=16, le=100_000)  # Rows of features that the centre draws.
    seed: int = Field(default=0, ge=0)  # Of those draws. It is public, and no part of any noise.

    def __hash__(self) -> int:
        return hash(self.model_dump_json())

    def check(self, schema: Schema) -> None:
        super().check(schema)
        if self.family == "phase":
            Design.check(schema, MAX_CURVATURE_TERMS, "Phase retrieval")
        if self.law is not None and self.public is not None:
            raise InputError("Give the features' law or a public table, not both.")
        self._known_rows(schema)

    def learn(self, plan: Plan) -> Hypothesis:
        task = self.task(plan)
        if is_spent(plan):
            return self.constant(plan.schema, task.survey)
        return hypothesis(*self.solve(plan, task))

    def solve(self, plan: Plan, task: Task) -> tuple[Problem, Floats]:
        fits = LocalFits.ask(plan, task, plan.left)
        return fits.problem, self.combine(fits)

    def combine(self, fits: LocalFits) -> Floats:
        return fits.average

    def task(self, plan: Plan, **more: Any) -> Task:
        schema = plan.schema
        if (rows := self._known_rows(schema)) is None:
            found = survey_target(plan, self.tuning)
            if not is_spent(plan):
                share = self.tuning.survey[plan.norm - 1] * plan.left
                found = survey_features(plan, found, share, self.tuning)
        else:
            found = describe(schema, rows)
        return Task(
            family=family_for(schema, self.family).name,
            survey=found,
            intercept=self.intercept,
            full_rank=is_exact(plan),
            peers=len(plan),
            tuning=self.tuning,
            **more,
        )

    def _known_rows(self, schema: Schema) -> Columns | None:
        rng = np.random.default_rng(self.seed)
        if self.law is not None:
            check_law(schema, self.law)
            return draw(schema, self.law, self.samples, rng)
        if self.public is None:
            return None
        rows = self.public.rows(schema)
        some = rng.permutation(len(next(iter(rows.values()))))[: self.samples]
        return {name: values[some] for name, values in rows.items()}


class FedAvg(Average):
    """Averaging for several rounds, each of a few local steps from the last (McMahan et al.)."""

    name: ClassVar[str] = "fedavg"

    rounds: Rounds = 4
    local_steps: LocalSteps = 3

    def task(self, plan: Plan, **more: Any) -> Task:
        return super().task(plan, steps=self.local_steps if self.rounds > 1 else None, **more)

    def solve(self, plan: Plan, task: Task) -> tuple[Problem, Floats]:
        beta = last = None
        for rounds_left in range(self.rounds, 0, -1):
            fits = LocalFits.ask(plan, task, plan.left / rounds_left)
            before, beta = fits.problem.start if beta is None else beta, self.combine(fits)
            if last is not None and (beta - before) @ last < 0:  # The last round overshot.
                beta = (before + beta) / 2
            last = beta - before
            onward = {"start": tuple(beta.tolist()), "survey": fits.problem.design.survey}
            task = task.model_copy(update=onward)
        assert beta is not None
        return fits.problem, beta


class ReBoot(FedAvg):
    """Refit on bootstrap samples from the local models; with several rounds, FedReBoot.

    It minimises the paper's loss (7). With n rows a site and no noise, a generalised linear model
    is left with a bias of order n⁻², where averaging has n⁻¹.
    """

    name: ClassVar[str] = "reboot"

    rounds: Rounds = 1
    labels: Literal["soft", "sampled"] = "soft"

    def combine(self, fits: LocalFits) -> Floats:
        if len(fits.betas) == 1:  # Refitting one model gives it back.
            return fits.average
        design, rng = fits.problem.design, np.random.default_rng(self.seed)
        schema = design.schema
        rows = self._known_rows(schema)
        z = design.matrix(rows or draw(schema, law_of(schema, design.survey), self.samples, rng))
        return refit_soft(fits, z) if self.labels == "soft" else refit_sampled(fits, z, rng)


class SAVGM(Average):
    """Averaging, less the bias that a second fit on a subsample reveals (Zhang et al., 2013)."""

    name: ClassVar[str] = "savgm"

    subsample: float = Field(default=0.5, ge=0.01, le=0.99)

    def task(self, plan: Plan, **more: Any) -> Task:
        return super().task(plan, subsample=self.subsample, **more)

    def combine(self, fits: LocalFits) -> Floats:
        assert fits.on_subsamples is not None
        on_subsamples = fits.weights @ fits.on_subsamples
        return (fits.average - self.subsample * on_subsamples) / (1 - self.subsample)


class CSL(Average):
    """Averaging, then a Newton step on the surrogate likelihood (Jordan et al., 2019).

    The step takes all sites' gradient, and the curvature of the largest site alone.
    """

    name: ClassVar[str] = "csl"

    def check(self, schema: Schema) -> None:
        super().check(schema)
        Design.check(schema, MAX_CURVATURE_TERMS, "csl")

    def work(self, schema: Schema) -> Work:
        return Design.most_work(schema, information=True)

    def solve(self, plan: Plan, task: Task) -> tuple[Problem, Floats]:
        fits = LocalFits.ask(plan, task, plan.left / 2)
        return fits.problem, self.correct(plan, fits)

    def correct(self, plan: Plan, fits: LocalFits) -> Floats:
        problem, beta, share = fits.problem, fits.average, plan.left / 2
        design, family, exact = problem.design, problem.family, is_exact(plan)
        length = design.typical_length(plan.norm)
        bound = None if exact else 3 * family.scale * length
        gradient, sd = problem.gradient(plan, beta, bound, share)
        first = int(fits.weights.argmax())
        bound = None if exact else 2 * problem.slope(beta) * length**2
        curvature, blur = replace(problem, site=first).curvature(plan, beta, bound, share)
        values, vectors = np.linalg.eigh(curvature)
        # Trust no curvature that is below its noise, and shrink the step for the gradient's.
        values = np.maximum(values, 2 * math.sqrt(design.size) * blur) / fits.weights[first]
        ridge = (
            (sd / self.tuning.correction / family.unit) ** 2 + 1e-20 * values.max() ** 2 + 1e-200
        )
        return beta + vectors @ (values / (values**2 + ridge) * (gradient @ vectors))
