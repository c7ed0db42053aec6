"""Any function's outputs as numbers, and the scores by which to tell two sets of them apart."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from decimal import Decimal
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np
from pydantic import BaseModel

from privdl.core.expressions import Floats
from privdl.errors import InputError

MAX_NUMBERS = 50_000_000  # Over all runs on one input.
SINGLES = 8  # How many of an output's numbers are also tried alone,
JOINT = 200  # and how many are weighed together.
_DECIMAL = re.compile(r"-?\d+\.\d+(e[-+]?\d+)?")


@dataclass(frozen=True)
class Failure:
    """An exception is an output like any other: whoever asked sees it."""

    error: str

    @classmethod
    def catching(cls, function: Callable[[Any], Any], data: Any) -> Any:
        try:
            return function(data)
        except (Exception, SystemExit) as error:
            return cls(f"{type(error).__name__}: {error}")


def flatten(output: Any) -> tuple[str, list[float]]:
    """An output's form, which is all of it but its finite numbers, and those numbers."""
    numbers: list[float] = []

    def form(part: Any) -> str:
        if isinstance(part, Integral) and abs(whole := int(part)) > 2**53:
            # A float would lose its last digits.
            return form([(whole >> 32) % 2**1000, whole % 2**32])
        if isinstance(part, Real | Decimal | np.bool_):
            numbers.append(float(part) if math.isfinite(part) else 0.0)
            return "#" if math.isfinite(part) else str(part)
        if isinstance(part, BaseModel):
            part = dict(part)
        elif is_dataclass(part):
            part = {field.name: getattr(part, field.name) for field in fields(part)}
        if isinstance(part, Mapping):
            return "{" + ", ".join(f"{key}: {form(value)}" for key, value in part.items()) + "}"
        if hasattr(part, "__array__") and not isinstance(part, str):
            return form(np.asarray(part).tolist())
        if isinstance(part, list | tuple | Iterator):
            return "[" + ", ".join(map(form, part)) + "]"
        if repr(part) == object.__repr__(part):
            raise InputError(f"Cannot look inside a {type(part).__name__}. Return its numbers.")
        # Noise makes each text unique, so the numbers in it are taken out and compared as such.
        return _DECIMAL.sub(lambda found: form(float(found[0])), repr(part))

    return form(output), numbers


@dataclass(frozen=True)
class Outputs:
    """A line of `numbers` for each run, padded with zeros to one length."""

    forms: Sequence[str]
    numbers: Floats

    @classmethod
    def of(cls, outputs: Any, runs: int) -> "Outputs":
        if isinstance(outputs, np.ndarray) and outputs.dtype.kind in "biuf":
            if np.isfinite(outputs).all():
                return cls(["#"] * runs, outputs.astype(float).reshape(runs, -1))
            outputs = outputs.tolist()
        forms: dict[str, str] = {}
        lines = []
        for output in outputs:
            form, numbers = flatten(output)
            if len(numbers) * runs > MAX_NUMBERS:
                raise InputError(f"The runs may give {MAX_NUMBERS:,} numbers in all. Make fewer.")
            lines.append((forms.setdefault(form, form), np.array(numbers)))
        table = np.zeros((runs, max(len(line) for _, line in lines)))
        for row, (_, line) in zip(table, lines, strict=True):
            row[: len(line)] = line
        return cls([form for form, _ in lines], table)

    def __getitem__(self, runs: slice) -> "Outputs":
        return Outputs(self.forms[runs], self.numbers[runs])

    def padded(self, width: int) -> "Outputs":
        room = max(width - self.numbers.shape[1], 0)
        return Outputs(self.forms, np.pad(self.numbers, ((0, 0), (0, room))))


Score = Callable[[Outputs], Floats]


def scores(first: Outputs, second: Outputs) -> Iterator[tuple[str, Score]]:
    """Named functions of one output, fitted to tell `first` from `second`."""
    yield "the odds of the output's form (errors, NaN, text, length)", _odds(_forms, first, second)
    a, b = first.numbers.clip(-1e100, 1e100), second.numbers.clip(-1e100, 1e100)
    if not a.shape[1]:
        return
    yield "the odds of the exact output", _odds(_values, first, second)
    yield "the lowest binary digit in the output", lambda o: _last_digit(o.numbers).min(axis=1)
    centres, spreads = np.median([a, b], axis=1), np.std([a, b], axis=1)
    unit = np.maximum(spreads.max(axis=0), 1e-12 * np.abs(centres).max(axis=0) + 1e-150)
    spreads = np.maximum(spreads / unit, 1e-6)
    shift = (a.mean(axis=0) - b.mean(axis=0)) / unit
    order = np.argsort(-(np.abs(shift) + np.abs(np.log(spreads[0] / spreads[1]))))
    for i in order[:SINGLES]:
        yield f"number {i + 1} of the output", partial(lambda i, o: o.numbers[:, i], i)
    top = order[:JOINT]

    def scaled(outputs: Outputs, side: int) -> Floats:
        return (outputs.numbers[:, top].clip(-1e100, 1e100) - centres[side, top]) / unit[top]

    def odds(outputs: Outputs) -> Floats:
        far = [np.abs(scaled(outputs, side)) / spreads[side, top] for side in (0, 1)]
        return (far[1] - far[0]).sum(axis=1)

    yield "the odds of the numbers as Laplace variables", odds
    if len(top) > 1:
        # Signs, as Laplace noise has heavy tails. Many small moves one way need no fitted weights.
        middle = np.median(np.concatenate([a, b]), axis=0)
        lean = np.sign(a - middle).mean(axis=0) - np.sign(b - middle).mean(axis=0)
        yield "the count of high numbers", lambda o: np.sign(o.numbers - middle).sum(axis=1)
        yield "a weighted count of high numbers", lambda o: np.sign(o.numbers - middle) @ lean
        # Fisher's discriminant, which also finds a combination in which the noise cancels.
        covariance = np.cov(scaled(first, 0).T) + np.cov(scaled(second, 1).T)
        weights = np.linalg.solve(covariance + 1e-9 * np.eye(len(top)), shift[top])
        yield "a weighted sum of the numbers", lambda o: scaled(o, 0) @ weights


def _forms(outputs: Outputs) -> Sequence[Any]:
    return outputs.forms


def _values(outputs: Outputs) -> Sequence[Any]:
    return [(form, n.tobytes()) for form, n in zip(outputs.forms, outputs.numbers, strict=True)]


def _odds(keys: Callable[[Outputs], Sequence[Any]], first: Outputs, second: Outputs) -> Score:
    ours, theirs = Counter(keys(first)), Counter(keys(second))
    odds = {key: (ours[key] + 1) / (theirs[key] + 1) for key in ours.keys() | theirs.keys()}
    return lambda outputs: np.array([odds.get(key, 1.0) for key in keys(outputs)])


def _last_digit(numbers: Floats) -> Floats:
    """The exponent of the lowest bit that is set. Adding float noise to 1 leaves none below −53."""
    fraction, exponent = np.frexp(numbers)
    digits = np.ldexp(fraction, 53).astype(np.int64)
    return np.where(digits == 0, 1024, exponent - 54 + np.frexp(digits & -digits)[1])
