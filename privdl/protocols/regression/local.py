"""The site half: fit a model through the site's own oracle, and send it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pydantic import Field

from privdl.core.columns import Bound
from privdl.core.expressions import Floats
from privdl.core.schema import Strict
from privdl.errors import InputError, validating
from privdl.protocols.regression.descent import NoisyFit, descend
from privdl.protocols.regression.design import MAX_TERMS, Design
from privdl.protocols.regression.families import FamilyName, family_for, minus
from privdl.protocols.regression.newton import solve_exactly
from privdl.protocols.regression.problem import MAX_CURVATURE_TERMS, Problem
from privdl.protocols.regression.survey import (
    Shares,
    Spread,
    Survey,
    at_least_noise,
    is_exact,
    is_spent,
    labelled,
    survey_target,
)
from privdl.protocols.regression.tuning import PredictionTuning
from privdl.protocols.targets import target_of
from privdl.queries import Bins, Clip, Counts, Draw, Lookup, Plan, Scalar, Schema, SiteHalf

MAX_LOCAL_STEPS = 200
_STRIPES = 20
_RADIUS = 10.0  # Of the parameter space: the root mean square of eta, in family units.
_SPECTRAL = 0.4  # The share of phase retrieval's start.


class Task(Strict):
    """What the centre sends. Without the target in `survey`, each site surveys its own."""

    family: FamilyName
    survey: Survey
    intercept: bool
    full_rank: bool
    peers: int = Field(ge=1, le=10**9)
    start: tuple[Bound, ...] | None = None
    steps: int | None = Field(default=None, ge=1, le=MAX_LOCAL_STEPS)  # None: as many as pay.
    subsample: float | None = Field(default=None, ge=0.01, le=0.99)  # Fit this fraction too.
    tuning: PredictionTuning = PredictionTuning()

    def problem(self, schema: Schema, target: Spread | None = None) -> Problem:
        found = self.survey if target is None else self.survey.but(target_of(schema), target)
        family = family_for(schema, self.family)
        return Problem.of(schema, family, found, self.intercept, self.full_rank, self.tuning)

    def check(self, schema: Schema) -> None:
        family_for(schema, self.family)
        Design.check(schema, MAX_CURVATURE_TERMS if self.family == "phase" else MAX_TERMS)
        for name in schema.features:
            column, cells = self.survey.columns.get(name), getattr(schema[name], "categories", ())
            sent = len(column.shares) - 1 if isinstance(column, Shares) else 0
            if column is None or sent != len(cells):
                raise InputError(f"The survey of {name!r} does not fit this site's schema.")
        if isinstance(self.survey.columns.get(target_of(schema)), Shares):
            raise InputError("The survey must give the target's centre and scale.")


class Reply(Strict):
    """What a site sends back. All of it follows from its oracle's answers."""

    beta: tuple[float, ...]
    rows: float
    rows_sd: float
    noise: float
    target: Spread | None = None
    on_subsample: tuple[float, ...] | None = None


@dataclass(frozen=True)
class LocalFits:
    """The sites' models, a line each, and each one's weight: about its part of the rows."""

    problem: Problem
    betas: Floats
    weights: Floats
    noises: Floats
    on_subsamples: Floats | None

    @classmethod
    def ask(cls, plan: Plan, task: Task, share: float) -> "LocalFits":
        sent = plan.run(LOCAL_FIT, task.model_dump(mode="json", exclude_defaults=True), share)
        with validating("a site's local fit"):
            replies = [Reply.model_validate(reply) for reply in sent]
        rows = _sizes(replies)
        weights, target = rows / rows.sum(), None
        if own := [(r.target.centre, r.target.scale) for r in replies if r.target]:
            centre, scale = weights @ np.array(own)
            target = Spread(centre=centre, scale=scale)
        problem = replace(task.problem(plan.schema, target), rows=max(float(rows.sum()), 1))
        betas = np.array([reply.beta for reply in replies])
        parts = np.array([r.on_subsample for r in replies]) if task.subsample else None
        if problem.family.symmetric:
            # Each site finds beta or −beta. Turn all toward the direction that they share.
            lengths = np.linalg.norm(betas, axis=1, keepdims=True) + 1e-300
            shared = np.linalg.svd(betas / lengths, full_matrices=False)[2][0]
            shared *= np.sign(shared[np.abs(shared).argmax()])
            for models in (betas,) if parts is None else (betas, parts):
                models[models @ shared < 0] *= -1
        noises = np.array([reply.noise for reply in replies])
        if len(replies) > 1 and not problem.family.symmetric:
            # Each site shrank little, counting on the average. Noise may still be most of that.
            # It is no more than the fits' own spread, which a cap on their moves may have cut.
            mean, rms = weights @ betas, problem.design.rms
            spreads = np.array([rms(beta - mean) ** 2 for beta in betas]) / (1 - weights + 1e-12)
            noise = min(weights**2 @ noises, weights**2 @ spreads)
            gap = mean - (problem.start if task.start is None else task.start)
            betas -= gap * min(noise / (rms(gap) ** 2 + 1e-300), 1)
        return cls(problem, betas, weights, noises, parts)

    @property
    def average(self) -> Floats:
        return self.weights @ self.betas


def _sizes(replies: Sequence[Reply]) -> Floats:
    """The noisy row counts, drawn toward their mean as far as noise explains their spread."""
    rows, sds = np.array([(reply.rows, reply.rows_sd) for reply in replies]).T
    real = max(rows.var() - np.mean(sds**2), 0)
    kept = np.divide(real, real + sds**2, out=np.ones(len(rows)), where=sds > 0)
    return np.maximum(rows.mean() + kept * (rows - rows.mean()), 1e-9 + sds / 10)


def _fit_locally(plan: Plan, message: Any) -> Any:
    with validating("local fit"):
        task = Task.model_validate(message)
    task.check(plan.schema)
    count, target = plan.ask(Counts(where=labelled(plan.schema)), task.tuning.count), None
    if (name := target_of(plan.schema)) not in task.survey.columns:
        target = survey_target(plan, task.tuning, task.peers).columns[name]
    assert not isinstance(target, Shares)
    problem = task.problem(plan.schema, target)
    if task.start is not None and len(task.start) != problem.design.size:
        raise InputError(f"A start needs {problem.design.size} coefficients.")
    problem = replace(problem, rows=at_least_noise(float(count.values[0]), count.sd))
    fit, on_subsample = _fit(plan, problem, task, plan.left / (2 if task.subsample else 1)), None
    if task.subsample:
        part = replace(problem, rows=problem.rows * task.subsample, where=_some(task.subsample))
        on_subsample = tuple(_fit(plan, part, task, plan.left).beta.tolist())
    reply = Reply(
        beta=tuple(fit.beta.tolist()),
        rows=count.values[0],
        rows_sd=count.sd,
        noise=fit.noise,
        target=target,
        on_subsample=on_subsample,
    )
    return reply.model_dump(mode="json", exclude_none=True)


def _fit(plan: Plan, problem: Problem, task: Task, share: float) -> NoisyFit:
    start = problem.start if task.start is None else np.array(task.start)
    if is_spent(plan):
        return NoisyFit(start)
    if problem.family.symmetric and task.start is None:
        start = _spectral_start(plan, problem, share * _SPECTRAL)
        share *= 1 - _SPECTRAL
    if is_exact(plan) and task.steps is None:
        return NoisyFit(solve_exactly(plan, problem, start, share, _RADIUS, 1e-4).beta)
    return descend(plan, problem, start, share, task.steps, task.peers)


def _spectral_start(plan: Plan, problem: Problem, share: float) -> Floats:
    """The start of Wirtinger flow: the direction in which the outcome weights z·z′ most."""
    family = problem.family
    # Centring and capping the outcome keep the direction, and cut both noise and sampling error.
    weight = Clip(minus(problem.outcome, family.centre), -family.scale, family.scale)
    bound = family.scale * problem.design.typical_length(plan.norm) ** 2
    total, _ = problem.outer(plan, weight, None if is_exact(plan) else bound, share)
    direction = np.linalg.eigh(total)[1][:, -1]
    return direction * family.unit / max(problem.design.rms(direction), 1e-6)


def _some(fraction: float) -> Scalar:
    """A keyed subsample, in stripes, so that it is the same fraction of what a hold-out leaves."""
    edges = [(stripe + at) / _STRIPES for stripe in range(_STRIPES) for at in (0, fraction)]
    return Lookup(Bins(Draw(), tuple(edges)), (0.0, *(1.0, 0.0) * _STRIPES, 0.0))


LOCAL_FIT = SiteHalf("regression-fit", _fit_locally)
