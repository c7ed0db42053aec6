"""Minimising a loss whose derivatives are exact: on the exact oracle, or on the centre's rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from privdl.core.expressions import Floats
from privdl.protocols.regression.curvature import Curvature
from privdl.protocols.regression.problem import MAX_CURVATURE_TERMS, Problem
from privdl.queries import Plan

_MOST_STEPS = 500
_FLAT = 1e-11  # Of the largest curvature: a direction that the rows say nothing of.
_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Solution:
    beta: Floats
    converged: bool


def minimise(
    problem: Problem,
    beta: Floats,
    gradient: Callable[[Floats], Floats],
    curvature: Callable[[Floats], Floats],
    radius: float = np.inf,
    tolerance: float = _TOLERANCE,
) -> Solution:
    """Quasi-Newton steps up `gradient`, a mean over rows, until eta settles or leaves `radius`.

    With few terms, `curvature` is asked at the start and whenever progress is slow.
    """
    design, unit, origin = problem.design, problem.family.unit, problem.start
    slope, last = gradient(beta), np.inf
    measure = curvature if design.size <= MAX_CURVATURE_TERMS else None
    guess = design.moments.ridged(1e-3, problem.slope(beta))
    matrix = Curvature.of(measure(beta)) if measure else guess
    first = float(np.abs(slope).max())
    for _ in range(_MOST_STEPS):
        move = matrix.ridged(max(_FLAT * matrix.entries.max(), 1e-200)).solve(slope)
        size = design.rms(move) / unit
        if size < tolerance:
            return Solution(beta + move, True)
        if design.rms(beta - origin) > radius * unit or np.abs(slope).max() < _FLAT * first:
            # The loss is flat, and yet the steps are not small: the classes are separable.
            return Solution(beta, size < 1e-5)
        move /= max(1, size / max(2, design.rms(beta - origin) / unit))
        for _ in range(30):  # Halve a step that lands far up the other side of the valley.
            if (after := gradient(beta + move)) @ move >= -0.6 * (slope @ move):
                break
            move /= 2
        beta = beta + move
        if measure and size > last / 3:
            matrix = Curvature.of(measure(beta))
        else:
            matrix = matrix.secant(move, slope - after)
        slope, last = after, size
    return Solution(beta, False)


def solve_exactly(
    plan: Plan,
    problem: Problem,
    beta: Floats,
    share: float,
    radius: float = np.inf,
    tolerance: float = _TOLERANCE,
) -> Solution:
    """The maximum likelihood estimate, from an oracle that adds no noise."""
    each = max(share / (40 * _MOST_STEPS), 1e-9)

    def gradient(beta: Floats) -> Floats:
        return problem.gradient(plan, beta, None, each)[0] / problem.rows

    def curvature(beta: Floats) -> Floats:
        return problem.curvature(plan, beta, None, each)[0] / problem.rows

    return minimise(problem, beta, gradient, curvature, radius, tolerance)
