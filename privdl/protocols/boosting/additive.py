"""An additive model, boosted on clipped residuals along the directions that carry signal."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from privdl.protocols.model import Hypothesis
from privdl.protocols.protocol import Protocol
from privdl.protocols.targets import binary_label, target_of
from privdl.queries import (
    Add,
    Apply,
    Bins,
    Categorical,
    Categories,
    Cells,
    Column,
    Constant,
    Counts,
    Cross,
    Lookup,
    Plan,
    Scalar,
    Schema,
    Sum,
    Table,
)
from privdl.queries.expressions import Floats


@dataclass(frozen=True)
class Shape:
    """One column's cells, a first guess at its effect, and the directions left to learn."""

    cells: Cells
    guess: Floats
    directions: Floats  # Cells × directions, each of unit variance.
    strengths: Floats


class Boosting(Protocol):
    name: ClassVar[str] = "boosting"

    def check(self, schema: Schema) -> None:
        binary_label(schema)

    def learn(self, plan: Plan) -> Hypothesis:
        schema, laplace = plan.schema, plan.norm == 1
        label = Categories(target_of(schema))
        classes = plan.ask(Counts((label,)), 0.02)
        negative, positive = classes.values[:2].clip(min=max(1, classes.sd))
        rows, rate = negative + positive, positive / (negative + positive)
        sd = max(plan.sd(Counts((label,) * len(schema.features)), 1.0), 1e-9)
        signal = float(np.clip(rows / (100 * sd), 0.1, 20))

        share = min(0.75, (0.5 if laplace else 0.2) * signal**-0.15)
        bins = int(np.clip(rows / (5 * sd), 2, 24))
        cells = [_cells(schema, name, bins) for name in schema.features]
        counts = plan.ask(Counts(tuple(Cross((c, label)) for c in cells)), share)
        shapes = [
            _shape(c, part.reshape(-1, 3)[:, :2], rows, rate, counts.sd)
            for c, part in zip(cells, counts.parts(), strict=True)
        ]
        energy = np.array([shape.strengths.sum() for shape in shapes]) + 1e-12
        overlap = np.sqrt(energy.sum() ** 2 / (energy**2).sum())
        shapes.append(Shape(Cross(), np.zeros(1), np.ones((1, 1)), np.ones(1)))

        def score(moves: list[Floats]) -> Scalar:
            effects = (
                Lookup(s.cells, tuple(s.guess / overlap + s.directions @ move))
                for s, move in zip(shapes, moves, strict=True)
            )
            return Add((Constant(np.log(rate / (1 - rate))), *effects))

        rounds = max(1, round((2 if laplace else 8) * signal ** (1 / 3)))
        share, curvature = plan.left / rounds, rows * rate * (1 - rate) / 2
        bound = signal**0.1 * np.sqrt(rate * (1 - rate))
        strengths = np.concatenate([shape.strengths for shape in shapes])
        cuts = np.cumsum([len(shape.strengths) for shape in shapes])[:-1]
        sizes = strengths**0.25
        sizes[-1] = 0.6 * sizes[:-1].max(initial=1e-3)
        sizes /= np.linalg.norm(sizes, plan.norm) * (0.6 if laplace else 1)
        features = tuple(
            Table(s.cells, (s.directions * size).tolist())
            for s, size in zip(shapes, np.split(sizes, cuts), strict=True)
        )
        theta, velocity, average = (np.zeros(len(sizes)) for _ in range(3))
        for t in range(1, rounds + 1):
            fitted = Apply("sigmoid", score(np.split(theta, cuts)))
            residual = Add((binary_label(schema), Apply("negative", fitted)))
            answer = plan.ask(Sum((residual,), features, bound), share)
            ridge = 0.5 * (1 + (answer.sd / sizes) ** 2 / rounds / curvature) / strengths
            step = (answer.values / sizes - ridge * theta) / (curvature + ridge)
            velocity = 0.3 * velocity + (1.2 if laplace else 0.7) / overlap * step
            theta = theta + velocity
            average += 2 / (t + 1) * (theta - average)
        return Hypothesis(link="logit", scores=(score(np.split(average, cuts)),))


def _cells(schema: Schema, name: str, bins: int) -> Cells:
    spec = schema[name]
    if isinstance(spec, Categorical):
        return Categories(name)
    low, high = spec.range
    edges = low + (high - low) * np.append(1e-6, (np.arange(1, bins) / bins) ** 1.5)
    return Bins(Column(name), tuple(np.unique(edges)))


def _shape(cells: Cells, counts: Floats, rows: float, rate: float, sd: float) -> Shape:
    """Smooth a column's log-odds with a Gaussian process, from its noisy label counts."""
    mass = (counts.sum(axis=1) - sd).clip(min=0) + 1e-3 * max(sd, 1)
    mass /= mass.sum()
    kernel: Any = np.eye(len(mass))
    if isinstance(cells, Bins):
        place = np.arange(len(mass) - 1.0) - np.arange(len(mass) - 1.0) @ mass[:-1]
        place /= max(np.sqrt(place**2 @ mass[:-1]), 1)
        kernel[:-1, :-1] = 0.4 * np.outer(place, place) - 0.15 * abs(place[:, None] - place)
        kernel[1:-1, 1:-1] += 0.05 * np.eye(len(mass) - 2)
    centre = np.eye(len(mass)) - mass
    kernel = centre @ kernel @ centre.T
    spread = rate * (1 - rate)
    weight = rows * spread * mass
    observed = ((1 - rate) * counts[:, 1] - rate * counts[:, 0]) / weight
    noise = np.diag((weight + sd**2 * (1 - 2 * spread)) / weight**2)
    gain = np.linalg.solve(kernel + noise, kernel).T
    guess = gain @ observed
    moment = 0.5 * np.outer(guess, guess) + 0.7 * (kernel - gain @ kernel) + 0.03 * kernel
    root = np.sqrt(mass)
    values, vectors = np.linalg.eigh(root[:, None] * moment * root)
    keep = np.flatnonzero(values >= max(0.02 * values[-1], 0))[-14:]
    return Shape(cells, guess, vectors[:, keep] / root[:, None], values[keep].clip(min=1e-9))
