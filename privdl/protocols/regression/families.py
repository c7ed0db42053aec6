"""How the expected outcome follows from a linear predictor, eta, and the loss that fits it.

Each family is written once, in the query language: sites evaluate it on their rows, and the
centre on bootstrap rows, through `Family.at`.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from privdl.core.expressions import Floats, Interval
from privdl.core.rows import Rows
from privdl.errors import InputError
from privdl.protocols.targets import binary_label, classes_of, target_of
from privdl.queries import Add, Apply, Clip, Column, Constant, Multiply, Scalar, Schema

FamilyName = Literal["linear", "logistic", "poisson", "phase"]
ETA, OUTCOME = Column("eta"), Column("outcome")
_NO_SCHEMA: Any = None  # Arithmetic on columns of numbers never consults it.


def times(*factors: Scalar | float) -> Scalar:
    return Multiply(tuple(Constant(f) if isinstance(f, float | int) else f for f in factors))


def minus(a: Scalar, b: Scalar | float) -> Scalar:
    return Add((a, Constant(-b) if isinstance(b, float | int) else Apply("negative", b)))


def outcome_of(schema: Schema) -> tuple[Scalar, Interval]:
    """The target as a number, and its range."""
    if classes_of(schema):
        return binary_label(schema), (0.0, 1.0)
    return Column(target_of(schema)), schema.numeric(target_of(schema)).range


@dataclass(frozen=True)
class Family(ABC):
    """A model of an outcome whose mean is about `centre` and whose spread is about `scale`."""

    centre: float
    scale: float

    name: ClassVar[FamilyName]
    link: ClassVar[Literal["identity", "logit", "log"]] = "identity"
    bounded: ClassVar[bool] = False  # Whether the score needs no clipping.
    symmetric: ClassVar[bool] = False  # Whether eta and −eta are one model.

    @property
    def unit(self) -> float:
        """A large change in eta."""
        return 1.0

    @property
    def baseline(self) -> float:
        """The eta of the best constant model."""
        return self.centre

    @abstractmethod
    def mean(self, eta: Scalar) -> Scalar:
        """The expected outcome."""

    @abstractmethod
    def slope(self, eta: Scalar) -> Scalar:
        """The loss's expected second derivative in eta."""

    @abstractmethod
    def envelope(self, eta: Scalar, reach: float) -> Scalar:
        """The most that `clipped` can be, whatever the outcome."""

    @abstractmethod
    def sample(self, eta: Floats, rng: np.random.Generator) -> Floats:
        """Outcomes drawn from the model."""

    def typical_slope(self, mean: float, eta: Floats) -> float:
        """A large `slope`, given its mean over the rows and some values of eta about its own."""
        return mean

    def score(self, outcome: Scalar, eta: Scalar) -> Scalar:
        """Minus the loss's derivative in eta."""
        return minus(outcome, self.mean(eta))

    def clipped(self, outcome: Scalar, eta: Scalar, reach: float) -> Scalar:
        """The score, cut off at `reach` times its usual size."""
        return Clip(self.score(outcome, eta), -reach * self.scale, reach * self.scale)

    def prediction(self, eta: Scalar) -> Scalar:
        """What `link` is applied to."""
        return eta

    @staticmethod
    def at(formula: Scalar, eta: Floats, **others: Floats) -> Floats:
        """The values of a formula in `ETA` and other named columns."""
        with np.errstate(all="ignore"):
            return formula.values(Rows(_NO_SCHEMA, {"eta": eta, **others}, len(eta)))


class Linear(Family):
    name = "linear"

    @property
    def unit(self) -> float:
        return self.scale

    def mean(self, eta: Scalar) -> Scalar:
        return eta

    def slope(self, eta: Scalar) -> Scalar:
        return Constant(1)

    def envelope(self, eta: Scalar, reach: float) -> Scalar:
        return Constant(reach * self.scale)

    def sample(self, eta: Floats, rng: np.random.Generator) -> Floats:
        return rng.normal(eta, self.scale)


class Logistic(Family):
    name = "logistic"
    link = "logit"
    bounded = True

    @property
    def baseline(self) -> float:
        rate = min(max(self.centre, 0.01), 0.99)
        return math.log(rate / (1 - rate))

    def mean(self, eta: Scalar) -> Scalar:
        return Apply("sigmoid", eta)

    def slope(self, eta: Scalar) -> Scalar:
        return times(self.mean(eta), self.mean(Apply("negative", eta)))

    def envelope(self, eta: Scalar, reach: float) -> Scalar:
        return self.mean(Apply("abs", eta))

    def typical_slope(self, mean: float, eta: Floats) -> float:
        return math.sqrt(mean) / 2  # Between the mean and the most, which is a quarter.

    def clipped(self, outcome: Scalar, eta: Scalar, reach: float) -> Scalar:
        return self.score(outcome, eta)

    def sample(self, eta: Floats, rng: np.random.Generator) -> Floats:
        return (rng.logistic(size=eta.shape) < eta).astype(float)


class Poisson(Family):
    name = "poisson"
    link = "log"

    @property
    def baseline(self) -> float:
        return math.log(max(self.centre, self.scale / 10))

    def mean(self, eta: Scalar) -> Scalar:
        return Apply("exp", Clip(eta, self.baseline - 40, self.baseline + 40))

    def slope(self, eta: Scalar) -> Scalar:
        return self.mean(eta)

    def envelope(self, eta: Scalar, reach: float) -> Scalar:
        return times(self.mean(eta), self._excess(reach))

    def typical_slope(self, mean: float, eta: Floats) -> float:
        means = np.exp(eta - eta.max())
        return mean * min(float(np.sum(means**3) / np.sum(means**2) / means.mean()), 20)

    def clipped(self, outcome: Scalar, eta: Scalar, reach: float) -> Scalar:
        # Cut in proportion to the mean, so that the bias falls mostly on the intercept.
        ratio = times(outcome, Apply("reciprocal", self.mean(eta)))
        return times(self.mean(eta), Clip(minus(ratio, 1), -1, self._excess(reach)))

    def sample(self, eta: Floats, rng: np.random.Generator) -> Floats:
        return rng.poisson(self.at(self.mean(ETA), eta).clip(max=1e15)).astype(float)

    def _excess(self, reach: float) -> float:
        return max(1.0, reach * self.scale / math.exp(self.baseline))


class Phase(Family):
    """Noisy phase retrieval: the outcome is eta² plus noise, and the loss is squared error."""

    name = "phase"
    symmetric = True

    @property
    def unit(self) -> float:
        return math.sqrt(max(self.centre, self.scale / 10))

    def mean(self, eta: Scalar) -> Scalar:
        return times(eta, eta)

    def score(self, outcome: Scalar, eta: Scalar) -> Scalar:
        return times(super().score(outcome, eta), eta)

    def slope(self, eta: Scalar) -> Scalar:
        return times(2.0, eta, eta)

    def envelope(self, eta: Scalar, reach: float) -> Scalar:
        return Constant(reach * self.scale * self.unit)

    def clipped(self, outcome: Scalar, eta: Scalar, reach: float) -> Scalar:
        return super().clipped(outcome, eta, reach * self.unit)

    def sample(self, eta: Floats, rng: np.random.Generator) -> Floats:
        # Noise of mean 0 leaves the expected loss's minimum where it is.
        return eta**2

    def prediction(self, eta: Scalar) -> Scalar:
        return self.mean(eta)


FAMILIES: dict[str, type[Family]] = {f.name: f for f in (Linear, Logistic, Poisson, Phase)}


def family_for(schema: Schema, name: FamilyName | None) -> type[Family]:
    """The named family, or the one that the target's type implies, if it suits the target."""
    _, (low, _) = outcome_of(schema)
    binary = bool(classes_of(schema))
    name = name or ("logistic" if binary else "linear")
    if name == "logistic" and not binary:
        raise InputError(
            f"Logistic regression needs a target with two categories, and {schema.target!r} holds "
            "numbers. Declare its categories, or choose the linear or poisson family."
        )
    if name == "poisson" and low < 0:
        raise InputError(
            f"Poisson regression needs a target that is never negative, and the range of "
            f"{schema.target!r} starts at {low:g}. Start it at 0, or choose the linear family."
        )
    if name == "phase" and binary:
        raise InputError(f"Phase retrieval needs numbers, and {schema.target!r} holds categories.")
    return FAMILIES[name]
